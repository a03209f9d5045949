//! INSERT, UPDATE and DELETE. Each is a query that yields the new rows, and the ids of the old ones.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::common::Column;
use datafusion::logical_expr::{self, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Expr, SelectItem, SetExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hive_acid::internal::{arrow_schema, batch, conform, convert, partition_name, row_id_field, store};
use hive_acid::{Conversion, Field, Form, Operation, Result, TableDefinition, Transaction, Type};

use crate::error::{from_datafusion, invalid};
use crate::exact::{Cargo, carry};
use crate::outcome::{ChangeKind, Changed};
use crate::planner::{Planned, Planner};
use crate::session::Session;
use crate::syntax::{Insert, Modify, identifier, parse_query};
use crate::values::{evaluate, keeping_digits, text};

pub struct Change {
    planner: Planner,
    table: TableDefinition,
    kind: ChangeKind,
    source: Source,
    /// The columns that the source gives. The row id is last, where there is one.
    targets: Vec<Field>,
    /// The partition columns that the statement itself sets, each with its text and its value.
    fixed: Vec<(Field, String, ArrayRef)>,
}

enum Source {
    Values(RecordBatch),
    /// With the type of each column that comes in the stored form.
    Query(Box<Planned>, Vec<Option<Type>>),
}

fn find(fields: &[Field], name: &str, table: &TableDefinition, what: &str) -> Result<Field> {
    fields
        .iter()
        .find(|field| field.name == name)
        .cloned()
        .ok_or_else(|| invalid(format_args!("{} has no {what} {name}", table.name)))
}

fn check_distinct<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    names
        .into_iter()
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(invalid(format_args!("column {name} is given twice"))))
}

impl Change {
    pub async fn insert(session: &Session, insert: &Insert) -> Result<Self> {
        let table = session.warehouse.table(&insert.table).await?.definition().clone();
        let (fields, mut fixed) = (table.fields(), Vec::new());
        check_distinct(insert.partition.iter().map(|(name, _)| name))?;
        for (name, value) in &insert.partition {
            let field = find(&fields[table.columns.len()..], name, &table, "partition column")?;
            let Some(value) = value else { continue };
            let stored = conform(&text(value), &field.ty, Conversion::Exact)
                .map_err(|bad| bad.error.context(format_args!("column {name}")))?;
            fixed.push((field, value.clone(), stored));
        }
        let position = |name: &String| table.partition_columns.iter().position(|column| column.name == *name);
        if !insert.partition.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| position(name)).is_sorted() {
            return Err(invalid(format_args!(
                "name the dynamic partition columns in the order that {} has them",
                table.name
            )));
        }
        let open: Vec<Field> = fields.into_iter().filter(|field| !fixed.iter().any(|(own, ..)| own == field)).collect();
        check_distinct(insert.columns.iter().flatten())?;
        let targets = match &insert.columns {
            Some(names) => {
                names.iter().map(|name| find(&open, name, &table, "settable column")).collect::<Result<_>>()?
            }
            None => open,
        };

        let (mut planner, query) = (Planner::new(&session.warehouse, &session.database, true)?, &insert.source);
        let source = match query.body.as_ref() {
            SetExpr::Values(values) if query.limit_clause.is_none() && query.fetch.is_none() => {
                let rows: Vec<&[Expr]> = values.rows.iter().map(|row| row.as_slice()).collect();
                Source::Values(evaluate(&mut planner, &rows, &targets).await?)
            }
            _ => {
                let plan = planner.plan(query.clone()).await?;
                if plan.schema().fields().len() != targets.len() {
                    return Err(invalid(format_args!(
                        "the query gives {} columns for {} of {}",
                        plan.schema().fields().len(),
                        targets.len(),
                        table.name
                    )));
                }
                exact_source(&planner, plan, vec![Cargo::Stored; targets.len()])?
            }
        };
        Ok(Self {
            planner,
            table,
            kind: if insert.overwrite { ChangeKind::Overwrite } else { ChangeKind::Insert },
            source,
            targets,
            fixed,
        })
    }

    pub async fn modify(session: &Session, modify: &Modify) -> Result<Self> {
        let table = session.warehouse.table(&modify.table).await?.definition().clone();
        let fields = table.fields();
        check_distinct(modify.assignments.iter().map(|(name, _)| name))?;
        for (name, _) in &modify.assignments {
            find(&fields, name, &table, "column")?;
            let is_key = table.bucketing.as_ref().is_some_and(|bucketing| bucketing.columns.contains(name));
            if is_key || table.partition_columns.iter().any(|column| column.name == *name) {
                return Err(invalid(format_args!(
                    "{name} is a {} column, which UPDATE cannot change",
                    if is_key { "bucket" } else { "partition" }
                )));
            }
        }
        let kind = if modify.assignments.is_empty() { ChangeKind::Delete } else { ChangeKind::Update };
        let mut targets =
            if kind == ChangeKind::Delete { fields[table.columns.len()..].to_vec() } else { fields.clone() };
        let own = |field: &Field| Expr::Identifier(identifier(&field.name));
        let value = |field: &Field| {
            modify
                .assignments
                .iter()
                .find(|(name, _)| *name == field.name)
                .map_or_else(|| own(field), |(_, value)| keeping_digits(value, &field.ty))
        };
        // Any column of the table leads the way to its row ids.
        let values = targets.iter().map(value).chain(fields.first().map(own));

        let alias = modify.alias.as_deref().map_or(String::new(), |alias| format!("AS {}", identifier(alias)));
        let mut query =
            parse_query(&format!("SELECT 1 FROM `{}`.`{}` {alias}", table.name.database(), table.name.table()))?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.projection = values
                .enumerate()
                .map(|(at, expr)| SelectItem::ExprWithAlias { expr, alias: identifier(&format!(":{at}")) })
                .collect();
            select.selection = modify.condition.clone();
        }
        let mut planner = Planner::new(&session.warehouse, &session.database, true)?;
        let plan = planner.plan(query).await?;
        let source =
            exact_source(&planner, plan, targets.iter().map(|_| Cargo::Stored).chain([Cargo::RowId]).collect())?;
        targets.push(row_id_field());
        Ok(Self { planner, table, kind, source, targets, fixed: Vec::new() })
    }

    pub async fn run(self, session: &Session) -> Result<Changed> {
        let (name, mut builder) = (&self.table.name, session.warehouse.transaction());
        if let Source::Query(planned, _) = &self.source {
            builder =
                planned.reads.iter().fold(builder, |builder, (table, scope)| builder.read_where(table, scope.clone()));
        }
        let operation = match self.kind {
            _ if session.dry_run => Operation::Read,
            ChangeKind::Insert => Operation::Insert,
            ChangeKind::Overwrite => Operation::Overwrite,
            ChangeKind::Update | ChangeKind::Delete => Operation::Update,
        };
        let mut transaction = builder.write(name, operation).begin().await?;
        match self.apply(session, &mut transaction).await {
            Ok(rows) => Ok(Changed {
                table: name.clone(),
                kind: self.kind,
                rows,
                commit: Some(transaction.commit().await?).filter(|_| !session.dry_run),
            }),
            Err(error) => transaction.abort().await.map_or(Err(error.clone()), |()| Err(error)),
        }
    }

    async fn apply(&self, session: &Session, transaction: &mut Transaction) -> Result<u64> {
        let (mut batches, types): (BoxStream<Result<RecordBatch>>, _) = match &self.source {
            Source::Values(rows) => (
                stream::iter([Ok(rows.clone())]).boxed(),
                self.targets.iter().map(|target| Some(target.ty.clone())).collect(),
            ),
            Source::Query(planned, types) => (self.planner.run(planned, Some(transaction)).await?, types.clone()),
        };
        let mut statement = if session.dry_run { None } else { Some(transaction.statement(&self.table.name).await?) };
        let whole_partition = !self.fixed.is_empty() && self.fixed.len() == self.table.partition_columns.len();
        if let Some(statement) = statement.as_mut().filter(|_| self.kind == ChangeKind::Overwrite && whole_partition) {
            let values = self
                .table
                .partition_columns
                .iter()
                .filter_map(|column| self.fixed.iter().find(|(own, ..)| own.name == column.name));
            statement
                .replace_partition(&partition_name(values.map(|(field, text, _)| (field.name.as_str(), text.as_str()))))
                .await?;
        }

        let mut count = 0;
        while let Some(rows) = batches.try_next().await? {
            count += rows.num_rows() as u64;
            if let Some(most) = session.max_affected_rows.filter(|&most| count > most) {
                return Err(invalid(format_args!(
                    "more than {most} rows of {} would be affected, so none was",
                    self.table.name
                )));
            }
            let mut rows = self.stored(&rows, &types)?;
            let Some(statement) = &mut statement else { continue };
            if matches!(self.kind, ChangeKind::Update | ChangeKind::Delete) {
                statement.delete(&rows).await?;
                rows.remove_column(self.targets.len() - 1);
            }
            if self.kind != ChangeKind::Delete {
                statement.insert(&rows).await?;
            }
        }
        if let Some(statement) = statement {
            statement.finish().await?;
        }
        Ok(count)
    }

    /// The source's columns in their targets' types, then the fixed ones.
    fn stored(&self, rows: &RecordBatch, types: &[Option<Type>]) -> Result<RecordBatch> {
        let column = |((array, ty), target): ((&ArrayRef, &Option<Type>), &Field)| {
            let (array, ty) = ty.clone().map_or_else(|| store(array), |ty| Ok((array.clone(), ty)))?;
            convert(&array, &ty, &target.ty, Conversion::Rounding)
                .map_err(|bad| bad.error.context(format_args!("column {}", target.name)))
        };
        let repeated =
            self.fixed.iter().map(|(.., value)| Ok(take(value, &UInt32Array::from(vec![0; rows.num_rows()]), None)?));
        let columns =
            rows.columns().iter().zip(types).zip(&self.targets).map(column).chain(repeated).collect::<Result<_>>()?;
        let fields: Vec<Field> =
            self.targets.iter().chain(self.fixed.iter().map(|(field, ..)| field)).cloned().collect();
        batch(&arrow_schema(&fields, Form::Stored), columns, rows.num_rows())
    }
}

/// Replaces each column of `plan` that is a table's own by its cargo.
fn exact_source(planner: &Planner, mut plan: LogicalPlan, cargo: Vec<Cargo>) -> Result<Source> {
    let (mut outputs, mut types) = (Vec::new(), Vec::new());
    for (position, cargo) in cargo.into_iter().enumerate() {
        let name = format!(":carried{position}");
        let (column, ty) = match (carry(&plan, position, cargo, &name).map_err(from_datafusion)?, cargo) {
            (Some((wider, ty)), _) => {
                plan = wider;
                (Column::new_unqualified(name), Some(ty))
            }
            (None, Cargo::Stored) => (Column::from(plan.schema().qualified_field(position)), None),
            (None, Cargo::RowId) => {
                return Err(invalid("the rows have no ids: the table is insert-only, or a value is an aggregate"));
            }
        };
        outputs.push(logical_expr::Expr::Column(column));
        types.push(ty);
    }
    let plan =
        LogicalPlanBuilder::from(plan).project(outputs).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
    Ok(Source::Query(Box::new(planner.optimize(&plan)?), types))
}
