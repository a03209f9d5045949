//! The public [`BulkUpserter`], which upserts any number of records as one statement.
//!
//! Writing the records one buffer at a time would scan the table for each buffer, including all that the earlier
//! buffers have written, and so take quadratic time. Here the records wait in `spool` until the last has come. The
//! table's keys are then read once, `join` finds the winners, and those are written in the order in which they came.

use std::collections::BTreeSet;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use hive_acid_common::{Error, Result};
use hive_acid_orc::Form;

use super::Keys;
use super::deleted_keys::wins_ties;
use super::join::{KeyJoin, Outcome};
use super::pruning::{ColumnValues, among_all};
use super::replay::Request;
use super::spool::{RecordSpool, temporary_file_failed};
use super::upserter::{RecordMarks, Upserter, rows_to_delete};
use crate::api::{Commit, Transaction, TransactionBuilder};
use crate::commit::statement::Changes;
use crate::layout::RowId;
use crate::predicate::Predicate;

/// The most row ids that are passed to a statement at once.
const DELETE_BATCH_ROWS: usize = 8192;

/// Upserts any number of records as one statement of one transaction, and reads the table's keys only once.
///
/// Records and keys that do not fit in [`Settings::write_memory`](crate::Settings) go to temporary files. The rules are
/// those of an [`Upserter`], from which [`Upserter::bulk`] creates it. After an error it can only be dropped.
pub struct BulkUpserter {
    upserter: Upserter,
    /// The records. `None` while a blocking task has borrowed them, after an error, and once they have been written.
    records: Option<Records>,
    is_written: bool,
}

/// The records that have been added, and what must be known of them before the table is read.
struct Records {
    spool: RecordSpool,
    join: KeyJoin,
    /// The canonical names of the partitions that the records are for.
    partitions: BTreeSet<String>,
    key_values: Vec<ColumnValues>,
    order_values: Option<ColumnValues>,
    /// Whether a record writes a row, and so can lose to a remembered delete.
    has_upserts: bool,
    /// Whether there may be a delete to remember.
    has_ranked_deletes: bool,
}

impl Records {
    /// Adds `rows`, which have the table's columns in the stored form.
    fn add(&mut self, keys: &Keys, rows: RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        keys.check_key_values(&rows)?;
        deletes.map(|deletes| keys.check_partition_values(&rows, deletes)).transpose()?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let encoded = keys.encode(&rows)?;
        let is_unranked = keys.unranked(&rows)?;
        let request = |row: usize| match deletes.is_some_and(|mask| mask.is_valid(row) && mask.value(row)) {
            false => Request::Upsert,
            true if is_unranked(row) => Request::UnrankedDelete,
            true => Request::Delete,
        };
        let requests = Vec::from_iter((0..rows.num_rows()).map(request));
        self.has_upserts |= requests.iter().any(|request| matches!(request, Request::Upsert));
        self.has_ranked_deletes |= requests.iter().any(|request| matches!(request, Request::Delete));
        self.join.add_records(&encoded, &requests).map_err(temporary_file_failed)?;
        self.partitions.extend(encoded.partition_names().iter().cloned());
        self.key_values.iter_mut().chain(&mut self.order_values).for_each(|values| values.add_rows(&rows));
        self.spool.add(rows).map_err(temporary_file_failed)
    }
}

fn no_records() -> Error {
    Error::invalid("the bulk upsert has failed or has been written, so it cannot take or write records")
}

impl BulkUpserter {
    pub(super) fn new(upserter: Upserter) -> Self {
        // The spool and the join each take a quarter, which leaves room for the files that the statement writes.
        let memory = upserter.table.warehouse.settings.write_memory / 4;
        let records = Records {
            spool: RecordSpool::new(memory),
            join: KeyJoin::new(memory),
            partitions: BTreeSet::new(),
            key_values: upserter.keys.key_values(),
            order_values: upserter.keys.order_values(),
            has_upserts: false,
            has_ranked_deletes: false,
        };
        Self { upserter, records: Some(records), is_written: false }
    }

    /// Takes records as [`Upserter::add`] does. It needs no transaction, so a slow source holds no lock.
    pub async fn add(&mut self, records: &RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        let mut all = self.records.take().ok_or_else(no_records)?;
        let marks = RecordMarks { deletes: deletes.cloned(), ..RecordMarks::default() };
        self.upserter.check_marks(records, &marks)?;
        let records = records.clone();
        let shaper = self.upserter.shaper.clone();
        let keys = self.upserter.keys.clone();
        let add = move || all.add(&keys, shaper.whole_rows(&records)?, marks.deletes.as_ref()).map(|()| all);
        self.records = Some(self.upserter.worker.run(add).await?);
        Ok(())
    }

    /// Declares the reads and writes that the records need. Call it after the last of them has been added.
    pub fn declare(&self, transaction: TransactionBuilder) -> Result<TransactionBuilder> {
        let records = self.records.as_ref().ok_or_else(no_records)?;
        let scope = self.upserter.keys.scope(records.partitions.iter())?;
        Ok(self.upserter.declare_scope(transaction, scope, records.has_ranked_deletes))
    }

    /// Writes all the records as one statement. It can be called once. The returned changes count keys, not rows.
    pub async fn write(&mut self, transaction: &mut Transaction) -> Result<Changes> {
        let Records { spool, mut join, partitions, key_values, order_values, has_upserts, has_ranked_deletes } =
            self.records.take().ok_or_else(no_records)?;
        let snapshot = transaction.snapshot(self.upserter.table.name())?;
        self.upserter.check_declared(transaction, &snapshot, &partitions)?;
        if !join.has_records() {
            self.is_written = true;
            return Ok(Changes::default());
        }
        if let Some(deleted_keys) = &mut self.upserter.deleted_keys {
            deleted_keys.join(transaction, has_ranked_deletes).await?;
        }
        let Upserter { table, keys, deleted_keys, worker, .. } = &self.upserter;

        let matching = among_all(key_values);
        let scope = keys.scope(partitions.iter())?;
        let scan = snapshot.scan().columns(keys.columns()).row_ids(true).form(Form::Stored);
        let mut batches = scan.prune(Predicate::And(vec![scope, matching.clone()])).stream();
        while let Some(rows) = batches.try_next().await? {
            let keys = keys.clone();
            let add = move || {
                let ids = rows.column(rows.num_columns() - 1).as_struct();
                join.add_rows(&keys.encode(&rows)?, ids).map_err(temporary_file_failed).map(|()| join)
            };
            join = worker.run(add).await?;
        }
        if let Some(deleted_keys) = deleted_keys
            && has_upserts
        {
            let newer = order_values.map(ColumnValues::at_least_lowest).unwrap_or_default();
            let mut batches = deleted_keys.read(transaction, Predicate::And(vec![newer, matching]))?;
            while let Some(deletes) = batches.try_next().await? {
                let keys = keys.clone();
                let add = move || {
                    let added = join.add_remembered_deletes(&keys.encode(&deletes)?, wins_ties(&deletes)?);
                    added.map_err(temporary_file_failed).map(|()| join)
                };
                join = worker.run(add).await?;
            }
        }
        let finish = move || Ok((spool.finish()?, join.finish()?));
        let (records, Outcome { winners, ranked_deletes, old_rows, changes }) =
            worker.run(finish).await.map_err(temporary_file_failed)?;

        // Only a delete from a change log wins ties, and a bulk upsert takes none.
        if let Some(deleted_keys) = deleted_keys
            && deleted_keys.exist()
            && has_ranked_deletes
        {
            let deletes = records.clone().select(ranked_deletes).map_ok(|rows| (rows, false)).boxed();
            deleted_keys.remember(transaction, deletes).await?;
        }
        let mut statement = transaction.statement(table.name()).await?;
        for (partition, rows) in old_rows {
            let mut ids: Box<dyn Iterator<Item = RowId> + Send> = Box::new(rows.into_ids());
            loop {
                let chunk = Vec::from_iter(ids.by_ref().take(DELETE_BATCH_ROWS));
                if chunk.is_empty() {
                    break;
                }
                statement.delete(&rows_to_delete(&table.spec, &partition, &chunk)?).await?;
            }
        }
        let mut new_rows = records.select(winners);
        while let Some(rows) = new_rows.try_next().await? {
            statement.insert(&rows).await?;
        }
        statement.finish().await?;
        self.is_written = true;
        Ok(changes)
    }

    /// Commits the transaction as [`Upserter::commit`] does. Fails unless [`Self::write`] has succeeded.
    pub async fn commit(mut self, transaction: Transaction) -> Result<Commit> {
        if !self.is_written {
            return Err(Error::invalid("cannot commit the bulk upsert before it has been written: call write first"));
        }
        self.upserter.commit(transaction).await
    }
}
