//! The command `load`. The crate `hive-acid-ingest` reads the input files and converts them to the table's columns.
//! This module creates the table if asked to, and appends, overwrites or upserts all the rows in one transaction.

use std::io::IsTerminal;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use futures::stream::{
    BoxStream, Fuse, {self},
};
use futures::{StreamExt, TryStreamExt};
use hive_acid::{Error, ErrorKind, Operation, Result, Table, TransactionBuilder, UpsertSettings, Warehouse};
use hive_acid_ingest::{Destination, InputFile, InputOptions, UpsertDriver};
use hive_acid_sql::{ChangeKind, Changed, RowFilter, Session};

use super::report;
use crate::args::{Load, Mode, misuse};
use crate::context::Context;
use crate::log::{
    count, {self},
};
use crate::print::Printer;
use crate::progress::Progress;

/// Runs `load`.
pub async fn run(mut arguments: Load, context: &Context) -> Result<()> {
    if arguments.files.is_empty() {
        if std::io::stdin().is_terminal() {
            misuse("give files, or rows on standard input");
        }
        arguments.files.push(PathBuf::from("-"));
    }
    arguments.files =
        arguments.files.iter().map(|path| hive_acid_ingest::input_paths(path)).collect::<Result<Vec<_>>>()?.concat();
    let mode = arguments.writing.mode(false);
    let settings = arguments.writing.upsert();
    let printer = Printer::new(&arguments.output, None);
    let warehouse = context.warehouse().await?;
    let name = &arguments.table;
    let options = arguments.options()?;
    let mut files: Vec<InputFile> = arguments.files.iter().map(|path| InputFile::new(path, &options)).collect();

    let (table, is_new) = match (warehouse.table(name).await, arguments.writing.new_table()) {
        (Err(error), Some(new)) if error.kind() == ErrorKind::NotFound => {
            let fields = if new.columns.is_empty() { InputFile::infer_columns(&mut files).await? } else { Vec::new() };
            let definition = new.definition(warehouse, name, &fields, (mode == Mode::Upsert).then_some(&settings))?;
            (warehouse.create_table(definition).await?, true)
        }
        (found, _) => (found?, false),
    };
    context.expect_last_commit(warehouse);
    let loaded = async {
        let destination = Session::new(warehouse.clone()).destination(name).await?;
        match mode {
            Mode::Upsert => upsert(warehouse, &table, settings, files, destination, &options).await,
            _ => insert(warehouse, &table, mode == Mode::Overwrite, Input::new(files, destination, &options)).await,
        }
    };
    let changed = match loaded.await {
        // The new table is dropped again, because its columns came from a reading of the files that has turned out
        // wrong. It must stay if the commit may have happened.
        Err(error) if is_new && error.kind() != ErrorKind::OutcomeUnknown => {
            let not_dropped =
                |cause: Error| Error::new(error.kind(), format_args!("{error}; the table {name} stays: {cause}"));
            return warehouse.drop_table_if_empty(&table).await.map_err(not_dropped).and(Err(error));
        }
        other => other?,
    };
    if is_new {
        let columns: Vec<_> =
            table.definition().fields().iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
        log::line(format_args!("created table {name} ({}) in {warehouse}", columns.join(", ")));
    }
    report::change(&printer, warehouse, &changed).await
}

/// The batches of all input files, one file after the other, with a progress bar.
struct Input<'a> {
    batches: Fuse<BoxStream<'static, Result<RecordBatch>>>,
    options: &'a InputOptions,
    progress: Progress,
    /// How many rows have been read, not counting rejected ones.
    rows: usize,
}

impl<'a> Input<'a> {
    fn new(files: Vec<InputFile>, destination: Destination, options: &'a InputOptions) -> Self {
        let progress = Progress::of_bytes(files.iter().map(InputFile::length).sum(), &options.progress);
        let batches = stream::iter(files).flat_map(move |file| file.read(destination.clone())).boxed().fuse();
        Self { batches, options, progress, rows: 0 }
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = self.batches.try_next().await?;
        self.rows += next.as_ref().map_or(0, RecordBatch::num_rows);
        self.progress.update(count(self.rows, "row"));
        Ok(next)
    }

    /// Makes the file of rejects durable, and fails if every row was rejected. Call it before the commit, so that a
    /// crash cannot lose the rejects of a load that has committed.
    fn finish(&self) -> Result<()> {
        match self.options.rejects.as_ref().map_or(Ok(0), |rejects| rejects.finish())? {
            0 => {}
            rejected if self.rows == 0 => {
                let message = format!("nothing was loaded: all {} were rejected", count(rejected, "row"));
                return Err(Error::invalid(message));
            }
            rejected => tracing::warn!("rejected: {}", count(rejected, "row")),
        }
        Ok(())
    }
}

/// Appends the input to the table, or overwrites the table with it, and commits.
async fn insert(warehouse: &Warehouse, table: &Table, overwrites: bool, mut input: Input<'_>) -> Result<Changed> {
    let name = table.name();
    // The first batch is read before the transaction begins, so that a pipe which has sent nothing yet holds no lock.
    let mut next = input.next().await?;
    let (operation, kind) = match overwrites {
        false => (Operation::Insert, ChangeKind::Insert),
        true => (Operation::Overwrite, ChangeKind::Overwrite),
    };
    let mut transaction = warehouse.transaction().write(name, operation).begin().await?;
    let mut statement =
        if overwrites { transaction.overwrite(name).await? } else { transaction.statement(name).await? };
    while let Some(rows) = next {
        statement.insert(&rows).await?;
        next = input.next().await?;
    }
    input.finish()?;
    let changes = statement.finish().await?;
    Ok(Changed::committed(name.clone(), kind, changes, &transaction.commit().await?))
}

/// Compiles the condition of `--delete-when`. Input fields that the condition names and the table lacks are added to
/// `destination`, so that they are read too.
async fn delete_condition(text: &str, files: &mut [InputFile], destination: &mut Destination) -> Result<RowFilter> {
    let mut extra_names = RowFilter::names_in(text)?;
    extra_names.retain(|name| !destination.fields.iter().any(|field| field.name == *name));
    if !extra_names.is_empty() {
        let fields = InputFile::infer_columns(files).await?;
        destination.fields.extend(fields.into_iter().filter(|field| extra_names.contains(&field.name)));
    }
    // A record that deletes needs values only for its key, so the other columns may be null in the input.
    destination.not_null.clear();
    RowFilter::new(text, &destination.fields).await
}

/// Upserts the rows of `files` by key, and commits. The table's properties supply the settings that are not `given`.
async fn upsert(
    warehouse: &Warehouse,
    table: &Table,
    given: UpsertSettings,
    mut files: Vec<InputFile>,
    mut destination: Destination,
    options: &InputOptions,
) -> Result<Changed> {
    let mut driver = UpsertDriver::new(warehouse, table, given).await?;
    let settings = driver.settings();
    let table_columns = Vec::from_iter(0..destination.fields.len());
    let mut condition = None;
    if let Some(text) = &settings.delete_when {
        let compiled = delete_condition(text, &mut files, &mut destination).await;
        condition = Some(compiled.map_err(|error| error.context("the delete condition"))?);
    }
    destination.not_null.extend(settings.key.iter().cloned());
    destination.required.extend(settings.key.iter().chain(&settings.order_by).cloned());

    let mut input = Input::new(files, destination, options);
    while let Some(rows) = input.next().await? {
        let deletes = condition.as_ref().map(|condition| condition.test(&rows)).transpose()?;
        driver.add(&rows.project(&table_columns)?, deletes.as_ref()).await?;
    }
    input.finish()?;
    let (transaction, changes) = driver.finish(TransactionBuilder::begin).await?;
    Ok(Changed::committed(table.name().clone(), ChangeKind::Upsert, changes, &driver.commit(transaction).await?))
}
