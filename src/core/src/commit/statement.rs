//! One statement of a transaction: the rows that it inserts, updates, deletes or overwrites in one table.
//!
//! A [`Statement`] checks the caller's rows with `rows`, and passes them to a writer, which puts them under a hidden
//! directory. When the statement finishes, `written` makes the directories part of the transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use hive_acid_common::blocking::WorkerThread;
use hive_acid_common::{Error, Result};
use hive_acid_metastore::partition_path::NULL_PARTITION;
use hive_acid_metastore::{Operation, TableName, TableWrite};
use hive_acid_orc::{Calendar, Form};
use hive_acid_storage::{Location, Scratch};

use crate::api::Transaction;
use crate::commit::load::{SourceFiles, load_file};
use crate::commit::plain;
use crate::commit::rows::RowShaper;
use crate::commit::written::add_statement;
use crate::distributed::shares::{Share, SharePlan, gather};
use crate::layout::MAX_STATEMENT;
use crate::schema::{Conversion, ROW_ID_COLUMN};
use crate::table::{AcidFormat, canonical_partition, file_format, write_options};
use crate::write::{WriteTask, Writer};

/// A set of changes to one table, within a [`Transaction`].
///
/// The changes become part of the transaction at [`Self::finish`]. Dropping the statement before then undoes them.
/// After a failed write, the statement can only be dropped.
///
/// The columns of a batch are matched with the table's by name, and may have any Arrow type whose values fit the
/// column's type.
pub struct Statement<'a> {
    transaction: &'a mut Transaction,
    write: TableWrite,
    overwrites: bool,
    shaper: RowShaper,
    /// The hidden directory in which the writer puts its files.
    staging: Location,
    /// How many rows have been passed to `update`.
    updated: u64,
    /// The writer. `None` while a blocking task has borrowed it, and after a failed write.
    writer: Option<Writer>,
    /// Keeps the writer's blocking work on one thread.
    worker: WorkerThread,
}

/// How many rows a statement has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// The number of rows inserted.
    pub inserted: u64,
    /// The number of rows updated.
    pub updated: u64,
    /// The number of rows deleted by their row ids. Rows that an overwrite replaces are not counted.
    pub deleted: u64,
}

impl std::ops::AddAssign for Changes {
    fn add_assign(&mut self, more: Self) {
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
    }
}

impl<'a> Statement<'a> {
    /// Starts a statement, and reserves its statement ids. The ids keep its directories and row ids apart from those of
    /// the transaction's other statements.
    pub(crate) async fn new(transaction: &'a mut Transaction, name: &TableName, overwrites: bool) -> Result<Self> {
        let warehouse = &transaction.warehouse;
        let table = transaction.txn.table(name)?;
        let write = transaction.txn.any_write(name)?;
        let table_name = name.clone();
        let constraints = Arc::new(warehouse.client.call(move |metastore| metastore.constraints(&table_name)).await?);
        let written = transaction.written.entry(name.clone()).or_default();
        let mut task = WriteTask {
            spec: Arc::clone(&table.spec),
            format: file_format(&table.definition.format, &table.definition),
            options: write_options(&table.definition, &table.spec)?,
            table: table.definition.directory()?.clone(),
            txn: write.txn,
            write_id: write.write_id,
            statement: written.statements,
            writer: 0,
            attempt: 0,
            earlier_rows: written.inserted.clone(),
            first_row: 0,
            memory: warehouse.settings.write_memory,
        };
        if !write.is_transactional() {
            task.spec = Arc::new(table.spec.for_plain_write(&table.definition, warehouse.dialect())?);
            if !warehouse.dialect().reads_file_calendar {
                task.options.calendar = Calendar::Hybrid;
            }
            // Tables can share a directory, and on Hive 2 this write has no transaction id to name its files after.
            task.attempt = uuid::Uuid::new_v4().as_fields().0;
        }
        if written.statements + task.statements() > MAX_STATEMENT + 1 {
            return Err(Error::invalid(format_args!(
                "a transaction can have no more statements on {name}: it has used up its statement ids"
            )));
        }
        written.statements += task.statements();
        let shaper = RowShaper { spec: Arc::clone(&task.spec), constraints, conversion: Conversion::Exact };
        let staging = task.staging();
        let writer = Some(Writer::new(&warehouse.storage, task));
        let mut statement =
            Self { transaction, write, overwrites, shaper, staging, updated: 0, writer, worker: WorkerThread::new() };
        if overwrites {
            statement.require(Operation::Overwrite, "overwrites")?;
            // An unpartitioned table is replaced even if the statement gets no rows.
            if statement.shaper.spec.partition_columns.is_empty() {
                statement.with_writer(|writer, _| writer.touch("")).await?;
            }
        }
        Ok(statement)
    }

    /// Sets what may be lost when values are converted to their columns' types. By default nothing may be lost, and a
    /// value that does not fit is an error.
    #[must_use]
    pub fn conversion(mut self, conversion: Conversion) -> Self {
        self.shaper.conversion = conversion;
        self
    }

    /// Declares that the caller tests every row against these conditions of CHECK constraints. The library evaluates no
    /// HiveQL, so it refuses rows for a table that has any other CHECK.
    #[must_use]
    pub fn with_checks_evaluated(mut self, conditions: &[String]) -> Self {
        Arc::make_mut(&mut self.shaper.constraints).checks.retain(|check| !conditions.contains(check));
        self
    }

    /// Runs `work` with the writer on a blocking thread. If `work` fails, the writer is dropped, so that a statement
    /// with some of its rows missing cannot be finished.
    async fn with_writer<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Writer, &RowShaper) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.take_writer()?;
        let shaper = self.shaper.clone();
        let (result, writer) = self.worker.run(move || Ok((work(&mut writer, &shaper)?, writer))).await?;
        self.writer = Some(writer);
        Ok(result)
    }

    /// Takes the writer out of the statement. Fails if the transaction has ended or an earlier write has failed.
    fn take_writer(&mut self) -> Result<Writer> {
        self.transaction.txn.check()?;
        self.writer.take().ok_or_else(|| Error::invalid("the statement has failed, and can only be dropped"))
    }

    /// Fails unless the transaction has declared `operation`, or a stronger one, and so holds the lock that it needs.
    fn require(&self, operation: Operation, verb: &str) -> Result<()> {
        match self.write.operation < operation {
            true => {
                Err(Error::invalid(format_args!("the transaction did not declare that it {verb} {}", self.write.table)))
            }
            false => Ok(()),
        }
    }

    /// Fails unless this statement may update and delete rows.
    fn check_can_change_rows(&self) -> Result<()> {
        match self.shaper.spec.acid {
            Some(format) if !format.has_row_ids() => Err(Error::invalid(format_args!(
                "{} is {format}, so its rows cannot be updated or deleted",
                self.write.table
            ))),
            _ if self.overwrites => Err(Error::invalid("a statement that overwrites can only insert")),
            _ => self.require(Operation::Update, "updates"),
        }
    }

    /// Inserts rows. A column that the batch lacks is null, except that partition columns and columns with a DEFAULT
    /// must be present.
    pub async fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let rows = rows.clone();
        self.with_writer(move |writer, shaper| writer.insert(&shaper.whole_rows(&rows)?)).await
    }

    /// Adds the rows of files that are in the table's format to one partition, as LOAD DATA does, and returns their
    /// number. The name of the partition is empty if the table has none.
    ///
    /// Every file is read in full, so that one in another format is refused. It is then copied as it is, unless its rows
    /// need row ids or buckets.
    pub async fn load(&mut self, partition: &str, files: &mut SourceFiles) -> Result<u64> {
        files.check_outside(self.transaction.definition(&self.write.table)?)?;
        let partition = self.canonical_name(partition)?;
        let mut rows = 0;
        for file in Vec::from(files.entries()) {
            let storage = self.transaction.warehouse.storage.clone();
            let partition = partition.clone();
            let entry = file.clone();
            let (count, is_exact) =
                self.with_writer(move |writer, shaper| load_file(&storage, writer, shaper, &partition, &entry)).await?;
            rows += count;
            if !is_exact {
                files.mark_inexact(file);
            }
        }
        Ok(rows)
    }

    /// Gives new values to rows that were read from the transaction's snapshot.
    ///
    /// The batch must have [`ROW_ID_COLUMN`] and every column of the table. A row must keep its partition values and
    /// its bucket key, and may be updated only once.
    pub async fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        self.check_can_change_rows()?;
        let count = rows.num_rows() as u64;
        let mut rows = rows.clone();
        self.with_writer(move |writer, shaper| {
            let (ids, _) = shaper.keys(&rows)?;
            rows.remove_column(
                rows.schema_ref()
                    .fields()
                    .iter()
                    .position(|field| field.name().eq_ignore_ascii_case(ROW_ID_COLUMN))
                    .unwrap_or(0),
            );
            shaper.check_complete(&rows)?;
            writer.update(&ids, &shaper.whole_rows(&rows)?)
        })
        .await?;
        self.updated += count;
        Ok(())
    }

    /// Deletes rows that were read from the transaction's snapshot. The batch must have [`ROW_ID_COLUMN`] and the
    /// partition columns.
    pub async fn delete(&mut self, rows: &RecordBatch) -> Result<()> {
        self.check_can_change_rows()?;
        self.delete_unchecked(rows.clone()).await
    }

    /// Writes delete events without checking the kind of statement, as an overwrite without a base must.
    async fn delete_unchecked(&mut self, rows: RecordBatch) -> Result<()> {
        self.with_writer(move |writer, shaper| {
            shaper.keys(&rows).and_then(|(ids, values)| writer.delete(&ids, &values))
        })
        .await
    }

    /// Makes an overwrite replace the partition with this name, even if no row goes to it.
    pub async fn replace_partition(&mut self, name: &str) -> Result<()> {
        if !self.overwrites {
            return Err(Error::invalid("only a statement that overwrites can replace a partition"));
        }
        let canonical = self.canonical_name(name)?;
        self.with_writer(move |writer, _| writer.touch(&canonical)).await
    }

    /// Returns the canonical name of a partition that the caller has named.
    fn canonical_name(&self, name: &str) -> Result<String> {
        let canonical = canonical_partition(&self.shaper.spec.partition_columns, name)?;
        // A value that does not parse becomes null, and must not cause the null partition to be written.
        if canonical.matches(NULL_PARTITION).count() > name.matches(NULL_PARTITION).count() {
            return Err(Error::invalid(format_args!("partition {name} has a value that is not of its column's type")));
        }
        Ok(canonical)
    }

    /// Deletes the old rows of the partitions that an overwrite replaces, where it cannot write a base.
    async fn delete_replaced_rows(&mut self) -> Result<()> {
        let (replaced, columns): (BTreeSet<String>, _) =
            self.with_writer(|writer, shaper| Ok((writer.partitions(), shaper.spec.partition_columns.clone()))).await?;
        let mut snapshot = self.transaction.snapshot(&self.write.table)?;
        snapshot
            .retain_partitions(|name| canonical_partition(&columns, name).is_ok_and(|name| replaced.contains(&name)));
        let scan = snapshot.scan().columns(columns.iter().map(|column| &column.name)).row_ids(true);
        let mut batches = scan.form(Form::Stored).stream();
        while let Some(rows) = batches.try_next().await? {
            self.delete_unchecked(rows).await?;
        }
        Ok(())
    }

    /// Makes an overwrite replace every partition of the table, whether or not rows go to it.
    pub async fn replace_all_partitions(&mut self) -> Result<()> {
        if self.shaper.spec.partition_columns.is_empty() {
            return Ok(());
        }
        let table = self.write.table.clone();
        let client = &self.transaction.warehouse.client;
        for name in client.call(move |metastore| metastore.partition_names(&table)).await? {
            self.replace_partition(&name).await?;
        }
        Ok(())
    }

    /// Turns the statement into a plan with which other processes write its rows.
    ///
    /// Their results go to [`Self::finish_with`]. The [`distributed`](crate::distributed) module describes the whole
    /// sequence.
    pub fn share_out(mut self) -> Result<SharePlan> {
        let spec = &self.shaper.spec;
        let warehouse = &self.transaction.warehouse;
        let writes_base = self.overwrites && self.write.is_transactional() && !spec.overwrites_by_deleting;
        if writes_base && warehouse.dialect().may_read_aborted_base {
            warehouse
                .storage
                .check_atomic_rename(&self.staging, "an overwrite by several processes, before Hive 4,")?;
        }
        // In a partitioned table with no buckets, Hive 3.1.3's DELETE fails with a NullPointerException if it has rows
        // in `bucket_00002` and none in `bucket_00001` (`FileSinkOperator.createDynamicBucket`).
        let needs_one_file_name = warehouse.dialect().delete_needs_consecutive_files
            && spec.acid == Some(AcidFormat::V2)
            && !spec.partition_columns.is_empty();
        // In a bucketed table a file is named after its bucket, so shares cannot be told apart by file name.
        let has_statement_each = spec.buckets.is_some() || needs_one_file_name;
        let task = self.take_writer()?.task().clone();
        Ok(SharePlan { task, constraints: self.shaper.constraints, has_statement_each })
    }

    /// Closes the statement's files, and makes them part of the transaction. Others see them once that commits.
    ///
    /// Fails as [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if another transaction has changed or overwritten
    /// one of its partitions first.
    pub async fn finish(self) -> Result<Changes> {
        self.finish_with(Vec::new()).await
    }

    /// Finishes the statement, as [`Self::finish`] does, with the rows that other processes have written.
    ///
    /// `shares` has one attempt at each share. This statement must be of the same kind, and on the same table, as the
    /// one on which [`Self::share_out`] was called, and must not have been given any rows itself.
    pub async fn finish_with(mut self, shares: Vec<Share>) -> Result<Changes> {
        let is_v1 = self.shaper.spec.acid == Some(AcidFormat::V1);
        if self.overwrites && self.shaper.spec.overwrites_by_deleting {
            let staged = shares.iter().flat_map(|share| &share.result.directories);
            let partitions = BTreeSet::from_iter(staged.map(|staged| staged.partition.clone()));
            self.with_writer(move |writer, _| partitions.iter().try_for_each(|name| writer.touch(name))).await?;
            self.delete_replaced_rows().await?;
        }
        let writer = self.take_writer()?;
        let Self { transaction, write, overwrites, staging, updated, worker, .. } = self;
        let staging = Scratch::new(&transaction.warehouse.storage, staging);
        let earlier = transaction.written.entry(write.table.clone()).or_default().deleted.clone();
        let ((result, deleted), staging) = worker.run(move || Ok((writer.finish(&earlier)?, staging))).await?;
        let result = gather(&transaction.warehouse.storage, result, shares).await?;
        // In ACID v2 the writer counts each update as a delete and an insert.
        let split_updates = if is_v1 { 0 } else { updated };
        let changes = Changes {
            inserted: result.inserted.values().sum::<u64>() - split_updates,
            updated,
            deleted: if overwrites { 0 } else { result.deleted },
        };
        // The writer keeps deletes in a set, so fewer deletes than updates means that a row id came twice. Two
        // partitions with the same values can cause that too, and get a more exact error.
        let Some(only_deleted) = changes.deleted.checked_sub(split_updates) else {
            crate::planning::check_partitions_differ(&transaction.snapshot(&write.table)?)?;
            return Err(Error::invalid("a row was updated twice, or after it was deleted"));
        };
        let changes = Changes { deleted: only_deleted, ..changes };
        match write.is_transactional() {
            true => add_statement(transaction, &write, result, deleted, staging, overwrites).await?,
            false => plain::add_statement(transaction, write, result, staging, overwrites).await?,
        }
        Ok(changes)
    }
}
