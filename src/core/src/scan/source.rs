//! Reads the live rows of a full ACID table from its files, as batches of events.
//!
//! A [`Source`] is either a part of one file, less the deleted rows, or all the files of a bucket merged by row id.
//! Splits, compactions and the folding of a transaction's deltas all read through it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use hive_acid_common::blocking::{self, each_item};
use hive_acid_common::{Error, Result};
use hive_acid_storage::{Location, Storage};
use serde::{Deserialize, Serialize};

use super::file_read::FileRead;
use super::files::{DataFile, PartitionFiles};
use super::merge::{Input, Merge};
use super::read::{EventStream, Reading};
use crate::events::{DELETE, Events, INSERT, UPDATE, is_uniform};
use crate::layout::RowId;
use crate::layout::names::DirectoryKind;
use crate::row_set::RowSet;
use crate::table::AcidFormat;

/// Delete deltas of at least this many bytes are decoded on one thread, while another adds their row ids to the set. A
/// scan returns no row until that set is complete, so the other cores would be idle.
const MIN_DELETE_BYTES_AHEAD: u64 = 256 << 10;

/// The files of delete deltas that apply to some rows. Only their row ids are read, and only once for all the splits
/// that share this value.
#[derive(Debug, Serialize, Deserialize)]
pub struct Deletes {
    files: Vec<DataFile>,
    /// If set, a delete counts only if the same write inserted its row. A minor compaction drops just those rows.
    same_write_only: bool,
    #[serde(skip)]
    rows: OnceLock<Result<Arc<RowSet>>>,
}

impl Deletes {
    /// Returns a function that gives the deletes for a bucket number.
    ///
    /// Only in a bucketed table is a delete sure to be in the file with its row's number. In any other table, every
    /// bucket gets all the deletes.
    pub fn of_buckets(
        files: &PartitionFiles,
        bucketed: bool,
        same_write_only: bool,
    ) -> impl Fn(u32) -> Arc<Self> + use<> {
        let new = |files| Arc::new(Self { files, same_write_only, rows: OnceLock::new() });
        let (bucket_files, shared) =
            if bucketed { (files.deletes.as_slice(), Vec::new()) } else { (&[][..], files.deletes.clone()) };
        let of_bucket: std::collections::HashMap<_, _> =
            PartitionFiles::by_bucket(bucket_files).into_iter().map(|(bucket, files)| (bucket, new(files))).collect();
        let shared = new(shared);
        move |bucket| Arc::clone(of_bucket.get(&bucket).unwrap_or(&shared))
    }

    /// Returns the ids of the deleted rows, or `None` if there are no delete files. The first call reads the files.
    pub fn rows(&self, storage: &Storage, reading: &Reading) -> Result<Option<Arc<RowSet>>> {
        let load = || {
            let keys_only = Arc::new(reading.keys_only());
            let bytes: u64 = self.files.iter().map(|file| file.orc.length).sum();
            let is_worth_a_thread = bytes >= MIN_DELETE_BYTES_AHEAD && storage.execution().is_parallel();
            let storage = storage.clone();
            let open = move |file| live_rows(FileRead::whole(file), &storage, &keys_only);
            let mut deletes: EventStream =
                Box::new(each_item(self.files.clone().into_iter().map(open), Iterator::next));
            if is_worth_a_thread {
                deletes = blocking::ahead(deletes)?;
            }
            let mut rows = RowSet::default();
            for events in deletes {
                let events = events?;
                let is_same_write = |event| events.current[event] == events.write_id[event];
                rows.insert_all(&if self.same_write_only { events.clone().retain(is_same_write)? } else { events });
            }
            Ok(Arc::new(rows))
        };
        (!self.files.is_empty()).then(|| self.rows.get_or_init(load).clone()).transpose()
    }
}

/// Returns the operations that a file may hold in a table with split updates. There a delta holds only inserts, and a
/// delete delta only deletes. A base may also hold updates, because it may date from before an upgrade from ACID v1.
pub fn allowed_operations(file: &DataFile) -> RangeInclusive<i32> {
    match file.directory.map_or(DirectoryKind::Base, |name| name.kind) {
        DirectoryKind::Base => INSERT..=UPDATE,
        DirectoryKind::Delta => INSERT..=INSERT,
        DirectoryKind::DeleteDelta => DELETE..=DELETE,
    }
}

/// Returns the events unchanged, or fails if one has an operation that does not belong in the file's directory.
pub fn checked(events: Events, file: &DataFile) -> Result<Events> {
    let allowed = allowed_operations(file);
    let distinct = if is_uniform(&events.operation) { 1 } else { events.len() };
    let message = match events.operation.iter().take(distinct).find(|operation| !allowed.contains(operation)) {
        None => return Ok(events),
        Some(&(UPDATE | DELETE)) if file.is_in(DirectoryKind::Delta) => {
            "the file holds ACID v1 updates or deletes, which needed a major compaction on Hive 2 before the upgrade"
                .to_owned()
        }
        Some(other) => format!("an event with operation {other} does not belong in this directory"),
    };
    Err(Error::damaged(message).at(&file.orc.location))
}

/// Files, or a part of one file, that can be read independently of the rest of the partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// A byte range of one file, whose rows only deletes can change. The row ids are reliable only if `with_ids` is
    /// set.
    Stripes { file: DataFile, range: Range<u64>, deletes: Arc<Deletes>, with_ids: bool },
    /// All the files of one bucket, in the order of their directories. The rows come in the order of their ids.
    Bucket { files: Vec<DataFile>, deletes: Arc<Deletes>, acid: AcidFormat },
}

/// The numbers of some stripes, by the location of their file.
pub type StripeNumbers = BTreeMap<Location, BTreeSet<usize>>;

impl Source {
    /// Opens the source, and returns the events of its live rows. The `skipped` stripes are left out.
    pub fn events(self, storage: &Storage, reading: &Arc<Reading>, skipped: &StripeNumbers) -> Result<EventStream> {
        let whole = |file: DataFile| FileRead {
            skipped: skipped.get(&file.orc.location).cloned().unwrap_or_default(),
            ..FileRead::whole(file)
        };
        match self {
            Self::Stripes { file, range, deletes, with_ids } => {
                let deleted = deletes.rows(storage, reading)?;
                let read = FileRead { range, prune: true, filters: true, deleted, with_ids, ..whole(file) };
                live_rows(read, storage, reading)
            }
            Self::Bucket { files, deletes, acid } => {
                let deleted = deletes.rows(storage, reading)?;
                let input = |file: DataFile| {
                    let storage = storage.clone();
                    let reading = Arc::clone(reading);
                    let location = file.orc.location.clone();
                    let replaces_rows = acid == AcidFormat::V1 && file.is_in(DirectoryKind::Delta);
                    let lowest = lowest_key(&file, replaces_rows);
                    let read = FileRead { prune: !replaces_rows, deleted: deleted.clone(), ..whole(file) };
                    let open = move || {
                        if replaces_rows {
                            read.events(&storage, &reading)
                        } else {
                            live_rows(read, &storage, &reading)
                        }
                    };
                    Input { lowest, location, open: Box::new(open) }
                };
                let merge = Merge::new(files.into_iter().map(input).collect());
                let is_v1 = acid == AcidFormat::V1;
                Ok(reading.filtered(if is_v1 { Box::new(merge.latest_versions()) } else { Box::new(merge) }))
            }
        }
    }
}

/// Reads one file, and checks that its operations belong in its directory.
fn live_rows(read: FileRead, storage: &Storage, reading: &Arc<Reading>) -> Result<EventStream> {
    let file = read.file.clone();
    Ok(Box::new(read.events(storage, reading)?.map(move |events| checked(events?, &file))))
}

/// Returns a lower bound for the row ids in a file, from its name alone. `replaces_rows` is set for an ACID v1 delta,
/// which can update or delete the rows of any earlier write.
fn lowest_key(file: &DataFile, replaces_rows: bool) -> RowId {
    let of_write = |write_id| RowId { write_id, ..RowId::LOWEST };
    match (file.directory, file.first_plain_row) {
        (None, Some(first)) => first,
        (Some(name), _) if name.kind == DirectoryKind::Delta && !replaces_rows => of_write(name.min),
        _ => of_write(i64::MIN),
    }
}
