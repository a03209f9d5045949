use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, StringArray};
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt, stream};
use hive_acid::internal::{arrow_schema, batch, partition_name};
use hive_acid::{CompactOptions, ErrorKind, Field, Form, Result, TableName, Type, Warehouse};

use crate::change::Change;
use crate::error::invalid;
use crate::outcome::{Outcome, Rows};
use crate::planner::Planner;
use crate::semantics::type_of;
use crate::syntax::{ScriptStatement, Statement, parse};

const ATTEMPTS: u32 = 5;

/// Runs statements on one warehouse, each in a transaction of its own.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) warehouse: Warehouse,
    pub(crate) database: String,
    pub(crate) dry_run: bool,
    pub(crate) max_affected_rows: Option<u64>,
}

impl Session {
    /// A session in the default database.
    pub fn new(warehouse: Warehouse) -> Self {
        Self { warehouse, database: "default".to_owned(), dry_run: false, max_affected_rows: None }
    }

    /// Makes statements tell what they would change, and change nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Makes a statement fail, with nothing changed, if it would insert, update or delete more rows than this.
    #[must_use]
    pub fn max_affected_rows(self, max_affected_rows: Option<u64>) -> Self {
        Self { max_affected_rows, ..self }
    }

    /// Runs one statement. One that loses a conflict is run again, a few times.
    pub async fn execute(&mut self, statement: &ScriptStatement) -> Result<Outcome> {
        let (statement, mut attempt) = (parse(statement, &self.database)?, 1);
        loop {
            match self.attempt(&statement).await {
                Err(error) if error.kind() == ErrorKind::Conflict && attempt < ATTEMPTS => {
                    tracing::info!("trying again: {error}")
                }
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(50) * attempt).await;
            attempt += 1;
        }
    }

    async fn attempt(&mut self, statement: &Statement) -> Result<Outcome> {
        let warehouse = &self.warehouse;
        match statement {
            Statement::Query(query) => self.query(query.clone()).await.map(Outcome::Rows),
            Statement::Insert(insert) => Change::insert(self, insert).await?.run(self).await.map(Outcome::Changed),
            Statement::Modify(modify) => Change::modify(self, modify).await?.run(self).await.map(Outcome::Changed),
            Statement::CreateTable { table, if_not_exists } => {
                let create = async { warehouse.create_table(table.as_ref().clone()).await.map(drop) };
                self.define(
                    ["create", "created"],
                    format!("table {}", table.name),
                    if_not_exists.then_some(ErrorKind::AlreadyExists),
                    create,
                )
                .await
            }
            Statement::DropTable { table, if_exists } => {
                self.define(
                    ["drop", "dropped"],
                    format!("table {table}"),
                    if_exists.then_some(ErrorKind::NotFound),
                    warehouse.drop_table(table),
                )
                .await
            }
            Statement::CreateDatabase { name, if_not_exists } => {
                let excused = if_not_exists.then_some(ErrorKind::AlreadyExists);
                self.define(["create", "created"], format!("database {name}"), excused, warehouse.create_database(name))
                    .await
            }
            Statement::Compact { table, partition } => self.compact(table, partition).await,
            Statement::Use(database) => {
                warehouse.tables(database).await?;
                self.database.clone_from(database);
                Ok(Outcome::Done(format!("using database {database}")))
            }
            Statement::ShowDatabases => listing([("database_name", warehouse.databases().await?)]),
            Statement::ShowTables(database) => {
                listing([("tab_name", warehouse.tables(database.as_ref().unwrap_or(&self.database)).await?)])
            }
            Statement::Describe(table) => {
                let table = warehouse.table(table).await?;
                let columns = || table.definition().columns.iter().chain(&table.definition().partition_columns);
                listing([
                    ("col_name", columns().map(|column| column.name.clone()).collect()),
                    ("data_type", columns().map(|column| column.ty.to_string()).collect()),
                    ("comment", columns().map(|column| column.comment.clone().unwrap_or_default()).collect()),
                ])
            }
        }
    }

    async fn define(
        &self,
        [verb, done]: [&str; 2],
        what: String,
        excused: Option<ErrorKind>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Outcome> {
        if self.dry_run {
            return Ok(Outcome::Done(format!("would {verb} {what} in {}", self.warehouse)));
        }
        match work.await {
            Ok(()) => Ok(Outcome::Done(format!("{done} {what} in {}", self.warehouse))),
            Err(error) if Some(error.kind()) == excused => Ok(Outcome::Done(format!("nothing to {verb}: {error}"))),
            Err(error) => Err(error),
        }
    }

    async fn compact(&self, name: &TableName, partition: &[(String, Option<String>)]) -> Result<Outcome> {
        let table = self.warehouse.table(name).await?;
        let mut pairs = Vec::new();
        for (column, value) in partition {
            pairs.push((
                column.as_str(),
                value.as_deref().ok_or_else(|| invalid(format_args!("partition column {column} needs a value")))?,
            ));
        }
        pairs
            .sort_by_key(|(column, _)| table.definition().partition_columns.iter().position(|own| own.name == *column));
        let mut options = CompactOptions::default();
        (options.partition, options.dry_run) = ((!pairs.is_empty()).then(|| partition_name(pairs)), self.dry_run);
        Ok(Outcome::Compacted(name.clone(), table.compact_major(&options).await?))
    }

    async fn query(&self, query: Box<Query>) -> Result<Rows> {
        let mut planner = Planner::new(&self.warehouse, &self.database, false)?;
        let plan = planner.plan(query).await?;
        let planned = planner.optimize(&plan)?;
        let fields = planned
            .schema()
            .fields()
            .iter()
            .map(|field| Ok(Field::new(field.name(), type_of(field)?)))
            .collect::<Result<_>>()?;
        let builder = planned
            .reads
            .iter()
            .fold(self.warehouse.transaction(), |builder, (table, scope)| builder.read_where(table, scope.clone()));
        let transaction = if planned.reads.is_empty() { None } else { Some(builder.begin().await?) };
        let batches = planner.run(&planned, transaction.as_ref()).await?;
        let end = stream::iter(transaction).then(|transaction| transaction.commit()).try_filter_map(async |_| Ok(None));
        Ok(Rows { fields, batches: batches.chain(end).boxed() })
    }
}

fn listing<const N: usize>(columns: [(&str, Vec<String>); N]) -> Result<Outcome> {
    let fields: Vec<Field> = columns.iter().map(|(name, _)| Field::new(*name, Type::String)).collect();
    let rows = columns.first().map_or(0, |(_, values)| values.len());
    let arrays = columns.map(|(_, values)| Arc::new(StringArray::from(values)) as ArrayRef);
    let batches = stream::iter([batch(&arrow_schema(&fields, Form::Presented), arrays.into(), rows)]).boxed();
    Ok(Outcome::Rows(Rows { fields, batches }))
}
