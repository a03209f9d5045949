//! Finds the rows of one partition that only one of two snapshots has, and plans the splits that `feed` reads them
//! from.
//!
//! Both snapshots are read in the ordinary way, and compared by their row ids. Compactions keep row ids, so they need
//! no special handling. If both snapshots have the same base, only the rows that the writes in between name are
//! compared. A difference that no such write explains means that a cleaner has removed files, and is an error instead
//! of a change.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use hive_acid_common::{Error, ErrorKind, Result, again_if_removed};
use hive_acid_metastore::Partition;
use hive_acid_orc::Form;
use hive_acid_storage::Storage;

use super::history::is_overwrite;
use super::{ReadDirectories, Window};
use crate::events::{DELETE, Events};
use crate::layout::names::DirectoryKind;
use crate::layout::select::View;
use crate::row_set::RowSet;
use crate::scan::files::PartitionFiles;
use crate::scan::listing::Listing;
use crate::scan::plan::{Planner, SPLIT_BYTES};
use crate::scan::read::Reading;
use crate::scan::split::{Plan, ResultColumn, Split};
use crate::table::TableSpec;

/// What is known about the partition's files in the earlier snapshot.
pub enum Start {
    /// The consumer has no rows of the partition, so every row is an insert.
    Nothing,
    /// The cursor has no rows of the partition, and `max_commits` ends this step early. If the partition cannot be read
    /// as of that end, a later step can bring all its rows.
    NothingYet,
    /// The feed starts at a point, so only the listing can tell whether the earlier files are all there.
    Unrecorded,
    /// The cursor has recorded the directories that it read.
    Recorded(ReadDirectories),
}

/// Compares the `old` and the `new` snapshot of a table, one partition at a time.
pub struct Differ {
    pub storage: Storage,
    pub spec: Arc<TableSpec>,
    pub form: Form,
    pub old: View,
    pub new: View,
}

/// The changes of one partition. Its splits return all the table's columns, and then the row id.
#[derive(Default)]
pub struct PartitionChanges {
    pub deletes: Vec<Split>,
    pub inserts: Vec<Split>,
    pub labels: Arc<Labels>,
    /// The directories that the later snapshot reads, for the next cursor.
    pub directories: ReadDirectories,
}

/// What is needed to fill in the columns `_change` and `_write_id` for the changed rows of a partition.
#[derive(Default)]
pub struct Labels {
    /// The rows that each write has deleted, by write id.
    deleted_by: BTreeMap<i64, RowSet>,
    /// The write id of the first overwrite, which has removed every row that no delete event names.
    overwrite: Option<i64>,
    /// The rows that keep their ids and have new values, which happens only in ACID v1.
    updated: RowSet,
}

impl Labels {
    /// Returns the columns `_change` and `_write_id` for a batch of changed rows.
    pub fn columns(&self, events: &Events, are_deleted: bool) -> [ArrayRef; 2] {
        let mut kinds = vec![if are_deleted { "delete" } else { "insert" }; events.len()];
        let mut writes = events.current.to_vec();
        if are_deleted {
            writes.fill(self.overwrite.unwrap_or(0));
            for (&write, rows) in self.deleted_by.iter().rev() {
                rows.find_in(events, |event| writes[event] = write);
            }
        } else if !self.updated.is_empty() {
            self.updated.find_in(events, |event| kinds[event] = "update");
        }
        [Arc::new(StringArray::from(kinds)), Arc::new(Int64Array::from(writes))]
    }
}

/// Rewords the error for a missing file to say that the history is gone. The earlier snapshot can need directories that
/// were obsolete before the feed took its locks, and no lock keeps a cleaner from removing those.
pub fn as_lost_history(error: Error) -> Error {
    match error.kind() == ErrorKind::NotFound && !error.to_string().contains("is gone") {
        true => error.context("the history is gone"),
        false => error,
    }
}

/// Returns the error for a partition whose history is gone.
fn gone(why: impl std::fmt::Display, partition: &Partition) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("the history is gone: {why}")).at(&partition.location)
}

impl Differ {
    /// Returns the changes of one partition. If a file disappears meanwhile, it lists the partition and starts again.
    pub fn changes(&self, partition: &Partition, start: &Start) -> Result<PartitionChanges> {
        again_if_removed(|| self.list_and_compare(partition, start))
    }

    /// Lists the partition once for both snapshots, checks that neither has lost files, and compares them if the
    /// listing has a write in between.
    fn list_and_compare(&self, partition: &Partition, start: &Start) -> Result<PartitionChanges> {
        let storage = &self.storage;
        let acid = self.spec.acid;
        let entries = storage.list_if_there(&partition.location)?.unwrap_or_default();
        let new = Listing::new(storage, entries.clone(), &self.new, acid)?;
        match new.check_history(storage, &self.new) {
            // The partition's first write may be a base that is later than this step's end, so nothing need be lost.
            Err(error) if error.kind() == ErrorKind::NotFound && matches!(start, Start::NothingYet) => {
                return Ok(PartitionChanges::default());
            }
            checked => checked?,
        }
        let directories_of =
            |listing| PartitionFiles::new(storage, listing, acid).map(|files| ReadDirectories::of(&files));
        if matches!(start, Start::Nothing | Start::NothingYet) {
            let inserts = self.splits(partition, &new, &self.new, None, true)?;
            return Ok(PartitionChanges { inserts, directories: directories_of(&new)?, ..PartitionChanges::default() });
        }

        let old = Listing::new(storage, entries, &self.old, acid)?;
        let window = self.window();
        let has_no_writes = window.directories(&new, &self.new).next().is_none();
        match start {
            Start::Recorded(recorded) if has_no_writes && recorded.is_live_in(&new) => {
                return Ok(PartitionChanges { directories: recorded.clone(), ..PartitionChanges::default() });
            }
            Start::Recorded(recorded) => {
                if let Some(lost) = recorded.first_lost(&old, &directories_of(&old)?) {
                    return Err(gone(format_args!("{lost}, which the cursor has read, has lost files"), partition));
                }
            }
            _ => old.check_history(storage, &self.old)?,
        }
        let changes = if has_no_writes { PartitionChanges::default() } else { self.compare(partition, &old, &new)? };
        Ok(PartitionChanges { directories: directories_of(&new)?, ..changes })
    }

    fn window(&self) -> Window {
        Window::new(&self.old.write_ids, &self.new.write_ids)
    }

    /// Reads the row ids of both snapshots, and plans splits for the rows that differ.
    ///
    /// Every row that has appeared must come from a write in between, and every row that has disappeared must have a
    /// delete event or an overwrite there. Any other difference is a file that a cleaner has removed, and reporting it
    /// would give the consumer a change that never happened.
    fn compare(&self, partition: &Partition, old: &Listing, new: &Listing) -> Result<PartitionChanges> {
        let window = self.window();
        let (mut labels, named) = self.writes_between(new)?;
        let base = |listing: &Listing| listing.base().map(|base| base.candidate.name);
        let scope = (base(old) == base(new)).then(|| Arc::new(named));

        let mut before = RowSet::default();
        let mut after = RowSet::default();
        let mut written = RowSet::default();
        for events in self.keys(partition, old, &self.old, scope.clone())? {
            before.insert_all(&events?);
        }
        for events in self.keys(partition, new, &self.new, scope)? {
            let events = events?;
            let was_there = before.mask(&events);
            let current = &events.current;
            after.insert_all(&events);
            let unexplained_row = (0..events.len()).find(|&at| !was_there.value(at) && !window.has(current[at]));
            if let Some(at) = unexplained_row {
                return Err(gone(format_args!("write {} has been cleaned away", current[at]), partition));
            }
            let new_events = window.filter_events(events.clone())?;
            written.insert_all(&new_events);
            labels.updated.insert_all(&new_events.clone().filter(before.mask(&new_events))?);
        }
        before.remove_all(&after);
        let mut unexplained = before.clone();
        labels.deleted_by.values().for_each(|rows| unexplained.remove_all(rows));
        if let Some(id) = unexplained.into_ids().next().filter(|_| labels.overwrite.is_none()) {
            return Err(gone(format_args!("the write that deleted row {id} has been cleaned away"), partition));
        }
        let rows = |listing, view, only: RowSet| match only.is_empty() {
            true => Ok(Vec::new()),
            false => self.splits(partition, listing, view, Some(Arc::new(only)), true),
        };
        let deletes = rows(old, &self.old, before)?;
        let inserts = rows(new, &self.new, written)?;
        Ok(PartitionChanges { deletes, inserts, labels: Arc::new(labels), directories: ReadDirectories::default() })
    }

    /// Reads the deltas of the writes between the two snapshots. Returns what those writes have deleted and
    /// overwritten, and the ids of all the rows that their events name.
    fn writes_between(&self, listing: &Listing) -> Result<(Labels, RowSet)> {
        let window = self.window();
        let mut labels = Labels::default();
        let mut named = RowSet::default();
        for directory in window.directories(listing, &self.new) {
            let name = directory.candidate.name;
            if name.kind != DirectoryKind::Base {
                for events in window.keys_in(&self.storage, &self.spec, directory)? {
                    let events = events?;
                    named.insert_all(&events);
                    for event in (0..events.len()).filter(|&event| events.operation[event] == DELETE) {
                        labels.deleted_by.entry(events.current[event]).or_default().insert(events.key(event));
                    }
                }
            } else if labels.overwrite.is_none()
                && window.has(name.max)
                && is_overwrite(&self.storage, &self.spec, directory)?
            {
                labels.overwrite = Some(name.max);
            }
        }
        Ok((labels, named))
    }

    /// Reads the events of the rows that are live in `view`, without their values. `only` limits the read to some row
    /// ids.
    fn keys(
        &self,
        partition: &Partition,
        listing: &Listing,
        view: &View,
        only: Option<Arc<RowSet>>,
    ) -> Result<impl Iterator<Item = Result<Events>>> {
        let splits = self.splits(partition, listing, view, only, false)?.into_iter();
        let each = splits.map(|split| split.events_and_rows(&self.storage));
        Ok(hive_acid_common::blocking::each_item(each, Iterator::next).map(|read| Ok(read?.0)))
    }

    /// Plans a read of the rows that are live in `view`, or of `only` some of them. The splits return the row ids,
    /// after all the columns if `with_values` is set.
    fn splits(
        &self,
        partition: &Partition,
        listing: &Listing,
        view: &View,
        only: Option<Arc<RowSet>>,
        with_values: bool,
    ) -> Result<Vec<Split>> {
        let all =
            Reading { only, form: self.form, ..Reading::everything(Arc::clone(&self.spec), view.write_ids.clone()) };
        let data_columns = 0..self.spec.columns.len();
        let partitions = 0..self.spec.partition_columns.len();
        let values =
            data_columns.map(ResultColumn::Read).chain(partitions.map(ResultColumn::Partition)).filter(|_| with_values);
        let outputs = values.chain([ResultColumn::RowId]).collect();
        let planner = Planner {
            storage: self.storage.clone(),
            plan: Arc::new(Plan { reading: Arc::new(if with_values { all } else { all.keys_only() }), outputs }),
            view: view.clone(),
            base_only: false,
            trust_buckets: false,
            split_bytes: if with_values { SPLIT_BYTES } else { u64::MAX },
            splits_per_local_file: None,
        };
        planner.splits_of(partition, listing)
    }
}
