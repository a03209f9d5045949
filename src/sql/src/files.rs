//! Runs LOAD DATA and INSERT OVERWRITE DIRECTORY.

use futures::TryStreamExt;
use hive_acid::format::DirectoryWriter;
use hive_acid::schema::{arrow_schema, batch, convert, store};
use hive_acid::{Conversion, Error, FileFormat, Form, Location, Operation, Result, SourceFiles, Table, TableName};

use crate::change::{Written, check_not_temporary_external, declare_write};
use crate::outcome::{ChangeKind, Changed, Outcome};
use crate::partitions;
use crate::planner::Planner;
use crate::session::Options;
use crate::syntax::tree::Query;
use crate::syntax::{FileStatement, PartitionSpec, Path};
use crate::transactions::Accesses;

pub async fn run(options: &Options, statement: &FileStatement) -> Result<Outcome> {
    match statement {
        FileStatement::Load { path, overwrites, table, partition } => {
            load(options, path, *overwrites, table, partition).await
        }
        FileStatement::Export { path, format, query } => export(options, path, format, query).await,
    }
}

pub async fn location(options: &Options, Path { text, is_local }: &Path) -> Result<Location> {
    if text.is_empty() {
        return Err(Error::invalid("the path is empty"));
    }
    let location = if *is_local { text.parse() } else { options.warehouse.location(text).await }?;
    match *is_local && location.is_remote() {
        true => Err(Error::invalid("a LOCAL path must be on this machine").at(location)),
        false => Ok(location),
    }
}

/// Returns the name of the partition that a LOAD DATA fills, which is empty if the table has none.
pub fn loaded_partition(options: &Options, table: &Table, partition: &PartitionSpec) -> Result<String> {
    check_not_temporary_external(options, table)?;
    let name = partitions::full_name(table, partition)?;
    match partition.len() == table.definition().partition_columns.len() {
        true => Ok(name),
        false => {
            Err(Error::invalid(format_args!("LOAD DATA needs a value for each partition column of {}", table.name())))
        }
    }
}

/// Adds files to a table. Unless the path is LOCAL, the files are removed afterwards, since Hive moves them.
async fn load(
    options: &Options,
    path: &Path,
    overwrites: bool,
    name: &TableName,
    partition: &PartitionSpec,
) -> Result<Outcome> {
    let table = options.catalog().table(name).await?;
    let partition = loaded_partition(options, &table, partition)?;
    let location = location(options, path).await?;
    let mut files = SourceFiles::find(options.warehouse.storage(), location.clone()).await?;
    if options.dry_run {
        return Ok(Outcome::Done(format!("would load {location} into {name}")));
    }
    if overwrites && options.max_affected_rows.is_some() {
        return Err(Error::invalid(
            "LOAD DATA does not count the rows that it overwrites, so it cannot run under a limit on them",
        ));
    }
    if !path.is_local {
        options.warehouse.check_not_read_only(&location)?;
        files.check_removable().await?;
    }
    let operation = if overwrites { Operation::Overwrite } else { Operation::Insert };
    let mut transactions =
        declare_write(Accesses::new(options), &table, operation, Written::Named(partition.clone())).begin().await?;
    let transaction = transactions.of_mut(name)?;
    let mut changed = Changed::of_nothing(
        options,
        name,
        if overwrites { ChangeKind::Overwrite } else { ChangeKind::Insert },
        transaction,
    );
    let mut statement = if overwrites { transaction.overwrite(name).await } else { transaction.statement(name).await }?;
    changed.inserted = statement.load(&partition, &mut files).await?;
    if let Some(limit) = options.max_affected_rows.filter(|&limit| changed.inserted > limit) {
        return Err(Error::invalid(format_args!(
            "more than {limit} rows of {name} would be affected, so nothing was changed"
        )));
    }
    statement.finish().await?;
    transactions.commit().await?;
    // A failure here is only a warning. The rows are in the table, and an error would get them loaded again.
    if !path.is_local
        && let Err(error) = files.remove().await
    {
        tracing::warn!("the files have been loaded into {name}, but not all of them could be removed: {error}");
    }
    Ok(Outcome::Changed(Changed { is_committed: true, ..changed }))
}

/// Replaces the files of a directory with the rows of a query.
async fn export(options: &Options, path: &Path, format: &FileFormat, query: &Query) -> Result<Outcome> {
    let directory = location(options, path).await?;
    let planner = Planner::new(options, &query.tables, true).await?;
    let planned = planner.finish(planner.binder().query(query)?)?;
    if options.dry_run {
        return Ok(Outcome::Done(format!("would replace the files in {directory}")));
    }
    if options.max_affected_rows.is_some() {
        return Err(Error::invalid(
            "the rows in a directory are not counted, so they cannot be replaced under a limit on affected rows",
        ));
    }
    let mut writer =
        DirectoryWriter::create(&options.warehouse, directory.clone(), format.clone(), &planned.fields).await?;
    let transactions = planned.declare(Accesses::new(options)).begin().await?;
    let mut batches = planner.run(&planned, &transactions)?;
    let schema = arrow_schema(&planned.fields, Form::Stored);
    let mut count = 0;
    while let Some(rows) = batches.try_next().await? {
        let stored = |(position, field): (usize, &hive_acid::Field)| match planned.is_stored[position] {
            true => Ok(rows.column(position).clone()),
            false => {
                let (values, ty) = store(rows.column(position))?;
                convert(&values, &ty, &field.ty, Conversion::Exact).map_err(|bad| bad.error)
            }
        };
        let columns = planned.fields.iter().enumerate().map(stored).collect::<Result<_>>()?;
        writer = writer.write(batch(&schema, columns, rows.num_rows())?).await?;
        count += rows.num_rows();
    }
    transactions.commit().await?;
    writer.finish().await?;
    Ok(Outcome::Done(format!("wrote {count} {} to {directory}", if count == 1 { "row" } else { "rows" })))
}
