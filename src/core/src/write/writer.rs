//! Runs one write task: takes a statement's inserts, updates and deletes, and writes them to staged directories.
//!
//! New rows go straight to their files while the limit on open files allows it, and otherwise wait in a spool. Deletes,
//! and the updates of ACID v1, must be sorted by row id, so they are collected and written when the task finishes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use hive_acid_common::{Error, Result, Safeguard};
use hive_acid_orc::Form;
use hive_acid_storage::{Entry, Scratch, Storage};

use super::output::TaskFiles;
use super::route::{
    Target, {self},
};
use super::spool::{Order, Run, Spool};
use super::{WriteResult, WriteTask, order};
use crate::events::{DELETE, Events, UPDATE, row_id_at};
use crate::layout::{RowId, bucket_number};
use crate::row_set::RowSet;
use crate::scan::merge::{Input, Merge};
use crate::scan::read::EventStream;
use crate::table::AcidFormat;

const BATCH_ROWS: usize = 8192;

/// The rows that a statement deletes, by partition and bucket.
pub type Deleted = BTreeMap<Target, RowSet>;

/// The writer of one task. Dropping it before [`Self::finish`] has succeeded removes all that it has written.
pub struct Writer {
    output: TaskFiles,
    /// The new rows whose files could not be opened yet, and all those of a sorted table.
    inserts: Spool,
    /// The new versions of rows in ACID v1. Each has the table's columns, and then the row id.
    updates: Spool,
    /// The ids of the deleted rows. The sets sort them, and drop repeated ones.
    deletes: Deleted,
    /// Removes the staging directory when the writer is dropped.
    scratch: Scratch,
}

/// Returns the row id that a row of the `updates` spool has in its last column.
fn last_column_key(rows: &RecordBatch, row: usize) -> RowId {
    row_id_at(rows.column(rows.num_columns() - 1).as_struct(), row)
}

impl Writer {
    pub fn new(storage: &Storage, task: WriteTask) -> Self {
        let is_sorted = !task.spec.order.is_empty();
        Self {
            inserts: Spool::sorted_by(if is_sorted { Order::Columns(task.spec.order.clone()) } else { Order::Arrival }),
            scratch: Scratch::new(storage, task.staging()),
            output: TaskFiles::new(storage, task),
            updates: Spool::sorted_by(Order::RowIds(last_column_key)),
            deletes: BTreeMap::new(),
        }
    }

    pub fn task(&self) -> &WriteTask {
        &self.output.task
    }

    /// Returns the number of bytes that the open files may buffer together. Each spool may hold as much again, and only
    /// ACID v1 uses the second spool. An eighth of the task's memory is left for buffers that are not counted.
    fn share_of_memory(&self) -> usize {
        self.output.task.memory / 8 * 7 / if self.output.task.acid() == AcidFormat::V1 { 3 } else { 2 }
    }

    /// Inserts rows. `rows` has the table's columns and then the partition columns, in the stored form.
    pub fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let task = &self.output.task;
        let share = self.share_of_memory();
        let targets = route::targets(&task.spec, rows.columns(), rows.num_rows(), task.writer)?;
        let rows = rows.project(&(0..task.spec.columns.len()).collect::<Vec<_>>())?;
        if !task.spec.order.is_empty() {
            return self.inserts.add(&rows, targets, share);
        }
        let mut waiting = Vec::new();
        for (target, positions) in targets {
            let has_room = self.output.has_room() && !self.inserts.holds(&target);
            if !has_room && !self.output.is_open(&target) {
                waiting.push((target, positions));
            } else if positions.len() == rows.num_rows() {
                self.output.insert(&target, &rows)?;
            } else {
                self.output.insert(&target, &take_record_batch(&rows, &UInt32Array::from(positions))?)?;
            }
        }
        self.output.shrink_to(share)?;
        self.inserts.add(&rows, waiting, share)
    }

    /// Adds a file to a partition as it is. It must be in the table's format, and have this many `rows`.
    pub fn copy(&mut self, partition: &str, file: &Entry, rows: u64) -> Result<()> {
        self.output.copy(partition, file, rows)
    }

    /// Checks the `ids` of rows to change, and groups their positions by the file that their events go to.
    fn targets_of(&self, ids: &ArrayRef, partition_values: &[ArrayRef]) -> Result<Vec<(Target, Vec<u32>)>> {
        let ids = ids.as_struct();
        let task = &self.output.task;
        if ids.null_count() > 0 || ids.columns().iter().any(|member| member.null_count() > 0) {
            return Err(Error::invalid("the id of a row to change is null"));
        }
        let (names, partition_of) = route::partitions(&task.spec.partition_columns, partition_values, ids.len())?;
        let mut groups: BTreeMap<(usize, u32), Vec<u32>> = BTreeMap::new();
        for (row, partition) in partition_of.into_iter().enumerate() {
            let id = row_id_at(ids, row);
            if id.row < 0 || id.write_id < 0 {
                return Err(Error::invalid(format_args!("no row has the id {id}")));
            }
            if id.write_id > task.write_id && self.output.execution().keeps(Safeguard::Recheck) {
                // Hive ignores a change whose write id is lower than that of its row, so the change would be lost.
                return Err(Error::conflict(format_args!("write {} cannot change the later row {id}", task.write_id)));
            }
            groups.entry((partition, bucket_number(id.bucket)?)).or_default().push(row as u32);
        }
        Ok(groups.into_iter().map(|((partition, bucket), rows)| ((names[partition].clone(), bucket), rows)).collect())
    }

    /// Deletes rows. `ids` is a column of row ids, and `partition_values` are in the stored form.
    pub fn delete(&mut self, ids: &ArrayRef, partition_values: &[ArrayRef]) -> Result<()> {
        for (target, rows) in self.targets_of(ids, partition_values)? {
            let deleted = self.deletes.entry(target).or_default();
            rows.into_iter().for_each(|row| _ = deleted.insert(row_id_at(ids.as_struct(), row as usize)));
        }
        Ok(())
    }

    /// Replaces the rows that have these `ids` by `rows`, which has the columns that [`Self::insert`] takes. In ACID v1
    /// a row keeps its id. In ACID v2 an update is a delete and an insert.
    pub fn update(&mut self, ids: &ArrayRef, rows: &RecordBatch) -> Result<()> {
        let (table_columns, partition_values) = rows.columns().split_at(self.output.task.spec.columns.len());
        if self.output.task.acid() != AcidFormat::V1 {
            return self.delete(ids, partition_values).and_then(|()| self.insert(rows));
        }
        let targets = self.targets_of(ids, partition_values)?;
        let share = self.share_of_memory();
        let columns =
            table_columns.iter().chain([ids]).enumerate().map(|(at, values)| (at.to_string(), values.clone(), true));
        self.updates.add(&RecordBatch::try_from_iter_with_nullable(columns)?, targets, share)
    }

    /// Stages a directory for a partition, even if no row goes to it.
    pub fn touch(&mut self, partition: &str) -> Result<()> {
        self.output.directory_of_inserts(partition).map(drop)
    }

    /// Returns the partitions that have received new rows, or have been passed to [`Self::touch`].
    pub fn partitions(&self) -> BTreeSet<String> {
        self.output.partitions().chain(self.inserts.targets().map(|(partition, _)| partition)).cloned().collect()
    }

    /// Writes the spooled rows and the deletes, and closes all files. Returns the staged directories and the deleted
    /// rows. The caller must remove the task's staging directory once it is done with the result.
    ///
    /// Rows that `earlier` statements have deleted are left out, because Hive's vectorized reader loses deletes if two
    /// files delete the same row.
    pub fn finish(mut self, earlier: &[Arc<Deleted>]) -> Result<(WriteResult, Deleted)> {
        self.deletes.retain(|target, rows| {
            earlier
                .iter()
                .filter_map(|earlier| earlier.get(target))
                .for_each(|already_deleted| rows.remove_all(already_deleted));
            !rows.is_empty()
        });
        let share = self.share_of_memory();
        self.output.close_files()?;
        let spec = Arc::clone(&self.output.task.spec);
        for target in self.inserts.targets().cloned().collect::<Vec<_>>() {
            let runs = self.inserts.take(&target);
            let rows: Run =
                if spec.order.is_empty() { Box::new(runs.into_iter().flatten()) } else { order::merge(runs, &spec)? };
            for rows in rows {
                self.output.insert(&target, &rows?).and_then(|()| self.output.shrink_to(share))?;
            }
            self.output.close_files()?;
        }
        if self.output.task.acid() == AcidFormat::NotTransactional {
            self.output.add_empty_buckets()?;
        }
        let changed: BTreeSet<Target> = self.deletes.keys().chain(self.updates.targets()).cloned().collect();
        let deleted = changed.iter().map(|target| self.write_changes(target)).sum::<Result<u64>>()?;
        let result = WriteResult { directories: self.output.staged(), inserted: self.output.inserted, deleted };
        self.scratch.keep();
        Ok((result, self.deletes))
    }

    /// Writes a target's deletes and ACID v1 updates, merged by row id. Returns the number of deletes.
    fn write_changes(&mut self, target: &Target) -> Result<u64> {
        let mut file = self.output.create_changes(target)?;
        let share = self.share_of_memory();
        let spec = Arc::clone(&self.output.task.spec);
        let current = self.output.task.write_id;
        let mut ids = self.deletes.get(target).cloned().unwrap_or_default().into_ids().peekable();
        let deletes = std::iter::from_fn(move || {
            ids.peek()?;
            let ids: Vec<RowId> = ids.by_ref().take(BATCH_ROWS).collect();
            let nulls = spec.columns.iter().map(|column| new_null_array(&column.ty.to_arrow(Form::Stored), ids.len()));
            Some(Ok(Events::changes(DELETE, &ids, current, nulls.collect())))
        });
        let updates = self.updates.take(target).into_iter().map(|run: Run| -> EventStream {
            Box::new(run.map(move |rows| {
                let rows = rows?;
                let ids: Vec<RowId> = (0..rows.num_rows()).map(|row| last_column_key(&rows, row)).collect();
                Ok(Events::changes(UPDATE, &ids, current, rows.columns()[..rows.num_columns() - 1].to_vec()))
            }))
        });
        let input = |events: EventStream| Input {
            lowest: RowId::LOWEST,
            location: self.output.task.staging(),
            open: Box::new(|| Ok(events)),
        };
        for events in Merge::new(updates.chain([Box::new(deletes) as EventStream]).map(input).collect()) {
            file.write(&events?)?;
            if file.buffered_bytes() > share {
                file.shrink()?;
            }
        }
        let deleted = file.deletes();
        file.finish().map(|()| deleted)
    }
}
