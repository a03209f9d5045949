//! SQL statements, and writes of Arrow data, for the Python classes `Statements` and `Transaction`. In an ordinary
//! session, each statement or write commits by itself. In a block, which is the session of a `Transaction`, they all
//! share the transaction that the SQL session began with BEGIN.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use hive_acid::schema::{arrow_schema, batch, store};
use hive_acid::{
    Changes, Error, Field, Form, Operation, Result, Table, Transaction, TransactionBuilder, UpsertSettings, Warehouse,
};
use hive_acid_ingest::UpsertDriver;
use hive_acid_sql::{RowFilter, ScriptStatement, check_script, split_script};
use pyo3::prelude::*;
use serde::Serialize;

use crate::catalog::UpsertArguments;
use crate::connection::Connection;
use crate::errors::Outcome;
use crate::input::Input;
use crate::rows::Rows;
use crate::values::Dict;
use crate::waiting::{block, wait};

/// A session for statements and writes.
#[pyclass]
pub struct Session {
    connection: Py<Connection>,
    inner: Inner,
}

/// The part of a session that works without the GIL.
struct Inner {
    warehouse: Warehouse,
    sql: hive_acid_sql::Session,
    /// Whether the session was made for one transaction. It must refuse work once that has ended, or a later write
    /// would commit by itself.
    is_block: bool,
}

/// The fields of a Python `Change`.
#[derive(Serialize)]
struct Counts {
    inserted: u64,
    updated: u64,
    deleted: u64,
    write_id: Option<i64>,
}

fn counts(changes: Changes, write_id: Option<i64>) -> Counts {
    Counts { inserted: changes.inserted, updated: changes.updated, deleted: changes.deleted, write_id }
}

impl Inner {
    /// Fails if this is a block whose transaction has ended.
    fn check_open(&self) -> Result<()> {
        if self.is_block && !self.sql.is_in_transaction() {
            Err(Error::invalid("the transaction has ended"))
        } else {
            Ok(())
        }
    }

    /// Returns the transaction for a write: the block's, with `accesses` added, or else a new one. The block counts as
    /// failed until `take_for_commit` gives its transaction back, so a write that fails midway cannot be committed.
    async fn begin(&mut self, accesses: TransactionBuilder) -> Result<Transaction> {
        if self.is_block { self.sql.lend(accesses).await } else { accesses.begin().await }
    }

    /// Returns the transaction if the caller must commit it. In a block, it goes back to the SQL session instead.
    fn take_for_commit(&mut self, transaction: Transaction) -> Option<Transaction> {
        if !self.is_block {
            return Some(transaction);
        }
        self.sql.give_back(transaction);
        None
    }

    /// Runs a script, and returns the rows of its last statement and the changes of all. Earlier queries are read to
    /// their end, so that their errors are not lost.
    async fn run(&mut self, statements: &[ScriptStatement]) -> Result<(Rows, Vec<Counts>)> {
        // A block needs no check in advance, because a statement that fails there undoes those before it.
        if !self.is_block {
            check_script(statements)?;
        }
        let mut last = None::<hive_acid_sql::Rows>;
        let mut changes = Vec::new();
        for statement in statements {
            if let Some(earlier) = last.take() {
                earlier.batches.try_for_each(async |_| Ok(())).await?;
            }
            self.check_open()?;
            let outcome = self.sql.execute(statement).await;
            match outcome.map_err(|error| if statements.len() > 1 { error.context(statement) } else { error })? {
                hive_acid_sql::Outcome::Rows(rows) => last = Some(rows),
                other => changes.extend(other.changes().iter().map(|changed| {
                    let mut totals = Changes::default();
                    totals.inserted = changed.inserted;
                    totals.updated = changed.updated;
                    totals.deleted = changed.deleted.unwrap_or(0);
                    counts(totals, changed.write_id)
                })),
            }
        }
        let Some(rows) = last else { return Ok((Rows::none(arrow_schema(&[], Form::Presented)), changes)) };
        let schema = arrow_schema(&rows.fields, Form::Presented);
        let batch_schema = Arc::clone(&schema);
        // The C interface passes only buffers, so each batch must have exactly the types of the schema.
        let typed = rows.batches.map(move |rows| rows.and_then(|rows| cast_to_schema(&batch_schema, &rows)));
        Ok((Rows::new(schema, typed.boxed()), changes))
    }

    /// Inserts the input into a table, or overwrites with it, and returns the counts. The first batch is read before
    /// the transaction begins, so that a slow producer holds no lock until it has rows.
    fn add(&mut self, table: &Table, overwrite: Option<bool>, mut input: Input) -> Outcome<Counts> {
        let name = table.name();
        let mut next = input.next()?;
        let operation = if overwrite.is_some() { Operation::Overwrite } else { Operation::Insert };
        let mut transaction = block(self.begin(self.warehouse.transaction().write(name, operation)))?;
        let mut statement = match overwrite {
            Some(_) => block(transaction.overwrite(name))?,
            None => block(transaction.statement(name))?,
        };
        if overwrite == Some(true) {
            block(statement.replace_all_partitions())?;
        }
        while let Some(rows) = next {
            block(statement.insert(&rows))?;
            next = input.next()?;
        }
        let changes = counts(block(statement.finish())?, transaction.write_id(name));
        self.take_for_commit(transaction).map(|transaction| block(transaction.commit())).transpose().map(|_| changes)
    }

    /// Upserts the input by key, and returns the counts. With `deletes_all`, every record deletes its key.
    fn upsert(&mut self, table: &Table, given: UpsertSettings, deletes_all: bool, mut input: Input) -> Outcome<Counts> {
        let fields = input.fields()?;
        let mut driver = block(UpsertDriver::new(&self.warehouse, table, given))?;
        let settings = driver.settings();
        let has = |fields: &[Field], name: &String| fields.iter().any(|field| field.name == *name);
        if let Some(name) = settings.order_by.iter().find(|name| !deletes_all && !has(&fields, name)) {
            return Err(
                Error::invalid(format_args!("the rows lack column {name}, by which the upsert orders them")).into()
            );
        }
        let text = settings.delete_when.as_deref().filter(|_| !deletes_all);
        let condition = text.map(|text| block(RowFilter::new(text, &fields))).transpose()?;
        let condition_names = text.map(RowFilter::names_in).transpose()?.unwrap_or_default();
        let table_fields = table.definition().fields();
        // A field that the table lacks is left out only if the condition names it. Any other is passed on, to be
        // refused.
        let is_kept =
            |index: &usize| has(&table_fields, &fields[*index].name) || !condition_names.contains(&fields[*index].name);
        let kept = Vec::from_iter((0..fields.len()).filter(is_kept));

        while let Some(rows) = input.next()? {
            let deletes = match &condition {
                Some(condition) => condition.test(&to_stored_form(&rows, &fields)?)?,
                None => BooleanArray::from(vec![deletes_all; rows.num_rows()]),
            };
            block(driver.add(&rows.project(&kept)?, Some(&deletes)))?;
        }
        let (transaction, changes) = block(driver.finish(async |accesses| self.begin(accesses).await))?;
        let changes = counts(changes, transaction.write_id(table.name()));
        self.take_for_commit(transaction)
            .map(|transaction| block(driver.commit(transaction)))
            .transpose()
            .map(|_| changes)
    }
}

/// Converts a batch of the caller's Arrow types to the stored form, so that the delete condition can be tested on it.
fn to_stored_form(rows: &RecordBatch, fields: &[Field]) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(|column| Ok(store(column)?.0)).collect::<Result<_>>()?;
    batch(&arrow_schema(fields, Form::Stored), columns, rows.num_rows())
}

/// Casts each column of a batch to its type in `schema`.
fn cast_to_schema(schema: &arrow::datatypes::SchemaRef, rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| arrow::compute::cast(column, field.data_type()));
    batch(schema, columns.collect::<Result<_, _>>()?, rows.num_rows())
}

#[pymethods]
impl Session {
    /// Opens a session. With `is_block`, it begins the transaction that all its work shares.
    #[new]
    fn new(py: Python, connection: Py<Connection>, is_block: bool) -> Outcome<Self> {
        let borrowed = connection.get();
        let inner = wait(py, || async {
            let warehouse = borrowed.warehouse().await?.clone();
            let mut sql = hive_acid_sql::Session::new(warehouse.clone());
            for begin in split_script(if is_block { "BEGIN" } else { "" }, &[])? {
                sql.execute(&begin).await?;
            }
            Ok(Inner { warehouse, sql, is_block })
        })?;
        Ok(Self { connection, inner })
    }

    fn is_in_transaction(&self) -> bool {
        self.inner.sql.is_in_transaction()
    }

    /// Runs a script, and returns the last statement's rows and the changes of all. `Table.delete` pastes its
    /// condition into a statement, and sets `is_single` so that the condition cannot add a second one.
    fn sql(
        &mut self,
        py: Python,
        script: &str,
        variables: Vec<(String, String)>,
        is_single: bool,
    ) -> Outcome<(Rows, Dict<Vec<Counts>>)> {
        let statements = split_script(script, &variables)?;
        let Self { connection, inner } = self;
        if is_single && statements.len() != 1 {
            return Err(Error::invalid("the condition must be one expression").into());
        }
        let outcome = connection.get().committing(py, || block(inner.run(&statements)));
        if !inner.is_block {
            // Replacing the SQL session aborts a transaction that the script has left open. A traceback can keep this
            // object alive, and the transaction would stay open with it.
            py.detach(|| inner.sql = hive_acid_sql::Session::new(inner.warehouse.clone()));
        }
        let (rows, changes) = outcome?;
        Ok((rows, Dict(changes)))
    }

    /// Writes the Arrow stream `data` to a table, and returns the counts. `overwrite` is `None` for an insert.
    /// For an overwrite, it tells whether the partitions that get no rows are emptied too.
    fn add(&mut self, py: Python, table: &str, data: &Bound<PyAny>, overwrite: Option<bool>) -> Outcome<Dict<Counts>> {
        let input = Input::of(data)?;
        let connection = self.connection.get();
        let inner = &mut self.inner;
        inner.check_open()?;
        connection.committing(py, || inner.add(&block(connection.table(table))?, overwrite, input)).map(Dict)
    }

    /// Upserts the Arrow stream `data`, and returns the counts. With `deletes`, every record deletes its key.
    fn upsert(
        &mut self,
        py: Python,
        table: &str,
        data: &Bound<PyAny>,
        settings: Dict<UpsertArguments>,
        deletes: bool,
    ) -> Outcome<Dict<Counts>> {
        let input = Input::of(data)?;
        let connection = self.connection.get();
        let inner = &mut self.inner;
        let settings = inner.check_open().and_then(|()| settings.0.settings())?;
        let work = || inner.upsert(&block(connection.table(table))?, settings, deletes, input);
        connection.committing(py, work).map(Dict)
    }
}
