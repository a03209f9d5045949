//! Runs one write task.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int32Type, Int64Type};
use hive_acid_orc::Form;

use super::route::{self, Target};
use super::spool::Spool;
use super::{EventFile, Staged, WriteResult, WriteTask, create_acid_directory};
use crate::error::{Error, Result};
use crate::events::{DELETE, Events, RowSet};
use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::layout::{RowId, bucket_number, bucket_property};
use crate::storage::{Location, Scratch, Storage};

/// Rows for further files wait until these are done.
const MOST_OPEN_FILES: usize = 32;
const BATCH_ROWS: usize = 8192;

/// The rows that a statement deletes, by file.
pub type Deleted = BTreeMap<Target, RowSet>;

/// Dropping it removes what it wrote.
pub struct Writer {
    output: Output,
    spool: Spool,
    /// A set sorts the deletes of a file, and drops repeated ones.
    deletes: Deleted,
    scratch: Scratch,
}

struct Output {
    storage: Storage,
    task: WriteTask,
    open: BTreeMap<Target, EventFile>,
    directories: BTreeMap<(String, DirectoryKind), Location>,
}

impl Writer {
    pub fn new(storage: &Storage, task: WriteTask) -> Self {
        let scratch = Scratch::new(storage, task.staging());
        let output = Output { storage: storage.clone(), task, open: BTreeMap::new(), directories: BTreeMap::new() };
        Self { output, spool: Spool::default(), deletes: BTreeMap::new(), scratch }
    }

    /// `rows` has the table's columns and then the partition columns, in the stored form.
    pub fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let task = &self.output.task;
        let (targets, half) =
            (route::targets(&task.spec, rows.columns(), rows.num_rows(), task.writer)?, task.memory / 2);
        let rows = rows.project(&(0..task.spec.columns.len()).collect::<Vec<_>>())?;
        let mut waiting = Vec::new();
        for (target, own) in targets {
            let has_room = self.output.open.len() < MOST_OPEN_FILES && !self.spool.holds(&target);
            if !has_room && !self.output.open.contains_key(&target) {
                waiting.push((target, own));
            } else if own.len() == rows.num_rows() {
                self.output.insert(&target, &rows)?;
            } else {
                self.output.insert(&target, &take_record_batch(&rows, &UInt32Array::from(own))?)?;
            }
        }
        self.output.shrink_to(half)?;
        self.spool.add(&rows, waiting, half)
    }

    /// `ids` is a column of row ids, and `partition_values` are in the stored form.
    pub fn delete(&mut self, ids: &ArrayRef, partition_values: &[ArrayRef]) -> Result<()> {
        let (ids, task) = (ids.as_struct(), &self.output.task);
        if ids.null_count() > 0 || ids.columns().iter().any(|member| member.null_count() > 0) {
            return Err(Error::invalid("the id of a row to delete is null"));
        }
        let (write_id, row) = (ids.column(0).as_primitive::<Int64Type>(), ids.column(2).as_primitive::<Int64Type>());
        let bucket = ids.column(1).as_primitive::<Int32Type>();
        let (names, partition_of) = route::partitions(&task.spec, partition_values, ids.len())?;
        let mut groups: BTreeMap<(usize, u32), Vec<RowId>> = BTreeMap::new();
        for (at, partition) in partition_of.into_iter().enumerate() {
            let id = RowId { write_id: write_id.value(at), bucket: bucket.value(at), row: row.value(at) };
            if id.row < 0 || !(0..=task.write_id).contains(&id.write_id) {
                return Err(Error::invalid(format_args!(
                    "write {} cannot have seen a row with id {id}",
                    task.write_id
                )));
            }
            groups.entry((partition, bucket_number(id.bucket)?)).or_default().push(id);
        }
        for ((partition, bucket), ids) in groups {
            let rows = self.deletes.entry((names[partition].clone(), bucket)).or_default();
            ids.into_iter().for_each(|id| rows.insert(id));
        }
        Ok(())
    }

    /// Gives a partition a base, which may stay empty.
    pub fn replace(&mut self, partition: &str) -> Result<()> {
        self.output.directory(partition, DirectoryKind::Base).map(drop)
    }

    /// The caller removes the task's staging directory once it is done with the result.
    ///
    /// What `earlier` statements deleted is left out: Hive's vectorized reader loses deletes if two files share one.
    pub fn finish(mut self, earlier: &[Arc<Deleted>]) -> Result<(WriteResult, Deleted)> {
        self.deletes.retain(|target, rows| {
            earlier.iter().filter_map(|earlier| earlier.get(target)).for_each(|gone| rows.remove_all(gone));
            rows.iter().next().is_some()
        });
        let mut inserted = self.output.close_files()?;
        while self.spool.take_one(|target, rows| self.output.insert(target, &rows))? {
            inserted += self.output.close_files()?;
        }
        let deleted =
            self.deletes.iter().map(|(target, rows)| self.output.write_deletes(target, rows)).sum::<Result<u64>>()?;
        if self.output.task.overwrite && self.output.task.spec.partition_columns.is_empty() {
            self.replace("")?;
        }
        let Output { task, directories, .. } = self.output;
        let staged = |((partition, kind), location)| Staged {
            partition,
            name: DirectoryName::of_statement(kind, task.write_id, task.statement),
            location,
        };
        self.scratch.keep();
        Ok((
            WriteResult { directories: directories.into_iter().map(staged).collect(), inserted, deleted },
            self.deletes,
        ))
    }
}

impl Output {
    fn directory(&mut self, partition: &str, kind: DirectoryKind) -> Result<Location> {
        let key = (partition.to_owned(), kind);
        if let Some(location) = self.directories.get(&key) {
            return Ok(location.clone());
        }
        let location = self.task.staging().join(self.directories.len());
        create_acid_directory(&self.storage, &location)?;
        Ok(self.directories.entry(key).or_insert(location).clone())
    }

    fn create(&mut self, (partition, bucket): &Target, kind: DirectoryKind) -> Result<EventFile> {
        let directory = self.directory(partition, kind)?;
        EventFile::create(&self.storage, &directory, *bucket, &self.task.spec.columns, &self.task.options)
    }

    fn insert(&mut self, target: &Target, rows: &RecordBatch) -> Result<()> {
        let kind = if self.task.overwrite { DirectoryKind::Base } else { DirectoryKind::Delta };
        let (target, mut file) = match self.open.remove_entry(target) {
            Some(open) => open,
            None => (target.clone(), self.create(target, kind)?),
        };
        let first = RowId {
            write_id: self.task.write_id,
            bucket: bucket_property(target.1, self.task.statement),
            row: file.events() as i64,
        };
        file.write(&Events::inserts(first, rows.num_rows(), rows.columns().to_vec()))?;
        self.open.insert(target, file);
        Ok(())
    }

    fn shrink_to(&mut self, memory: usize) -> Result<()> {
        let mut files: Vec<_> = self.open.values_mut().map(|file| (file.buffered_bytes(), file)).collect();
        files.sort_by_key(|(bytes, _)| *bytes);
        let mut total: usize = files.iter().map(|(bytes, _)| bytes).sum();
        while total > memory
            && let Some((bytes, largest)) = files.pop()
        {
            largest.end_stripe()?;
            total -= bytes;
        }
        Ok(())
    }

    fn close_files(&mut self) -> Result<u64> {
        let events = self.open.values().map(EventFile::events).sum();
        std::mem::take(&mut self.open).into_values().try_for_each(EventFile::finish)?;
        Ok(events)
    }

    fn write_deletes(&mut self, target: &Target, rows: &RowSet) -> Result<u64> {
        let mut file = self.create(target, DirectoryKind::DeleteDelta)?;
        let mut ids = rows.iter().peekable();
        while ids.peek().is_some() {
            let ids: Vec<RowId> = ids.by_ref().take(BATCH_ROWS).collect();
            file.write(&Events {
                operation: vec![DELETE; ids.len()].into(),
                write_id: ids.iter().map(|id| id.write_id).collect(),
                bucket: ids.iter().map(|id| id.bucket).collect(),
                row: ids.iter().map(|id| id.row).collect(),
                current: vec![self.task.write_id; ids.len()].into(),
                columns: self
                    .task
                    .spec
                    .columns
                    .iter()
                    .map(|column| new_null_array(&column.ty.to_arrow(Form::Stored), ids.len()))
                    .collect(),
            })?;
        }
        let events = file.events();
        file.finish().map(|()| events)
    }
}
