//! Lists a partition of the embedded warehouse without the directories that compactions have replaced.
//!
//! Replaced directories stay for a day, so a partition that gets a commit each second has about 100,000 of them. A
//! write, a compaction and a scan of the present need none of those. They get a listing as it would be after a cleaning
//! without retention, which storage keeps up to date from the kernel's events. Cleaning, earlier snapshots and change
//! feeds list the whole directory.

use hive_acid_common::Result;
use hive_acid_metastore::{Partition, ValidIds};
use hive_acid_storage::{Entry, Location, Storage};

use super::listing::{Listing, is_compacted};
use super::plan::list_partition;
use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::layout::select::{State, View};
use crate::table::AcidFormat;

/// How many of the latest writes keep their replaced directories in the listing. A snapshot that is a few writes old,
/// such as that of a background compaction, can then use the listing too.
const RECENT_WRITES: i64 = 8;

/// Lists a partition as [`list_partition`] does, but may leave out directories that are obsolete in `view`.
pub fn list_current(
    storage: &Storage,
    partition: &Partition,
    view: &View,
    acid: Option<AcidFormat>,
) -> Result<Listing> {
    match current_entries(storage, &partition.location, view, acid) {
        Some(entries) => Listing::new(storage, entries, view, acid),
        None => list_partition(storage, partition, view, acid),
    }
}

/// Returns the entries of a partition's directory, without some that are obsolete in `view`. Returns `None` if the
/// caller must list the whole directory, which also reports any error.
pub fn current_entries(
    storage: &Storage,
    directory: &Location,
    view: &View,
    acid: Option<AcidFormat>,
) -> Option<Vec<Entry>> {
    // Other machines may write to a bare directory, or to a table that is not transactional.
    let is_bare = view.committed.high_watermark() == i64::MAX;
    if is_bare || acid.is_none_or(|acid| acid == AcidFormat::NotTransactional) {
        return None;
    }
    let watches = storage.watches()?;
    let watched = watches.list(directory)?;
    if watched.forgotten_up_to.is_some_and(|last| !reads_replacements(storage, &watched.entries, view, last)) {
        return None;
    }
    let last = view.write_ids.settled().saturating_sub(RECENT_WRITES);
    let listing = Listing::new(storage, watched.entries.clone(), &up_to(view, last).for_compactor(), acid).ok()?;
    let replaced = listing.directories.iter().filter(|directory| directory.state == State::Obsolete);
    watches.forget(&watched, &Vec::from_iter(replaced.map(|directory| directory.entry.name.as_str())), last);
    Some(watched.entries)
}

/// Returns `view` without the writes above `last`.
pub fn up_to(view: &View, last: i64) -> View {
    View { write_ids: view.write_ids.intersect(&ValidIds::new(last, [], [])), ..view.clone() }
}

/// Whether `view` can read every base and compacted delta up to the write id `last`, and so needs nothing that those
/// have replaced. It cannot if one of those writes is open, or if it does not see the overwrite that made a base.
fn reads_replacements(storage: &Storage, entries: &[Entry], view: &View, last: i64) -> bool {
    let is_readable = |entry: &Entry| match DirectoryName::parse(&entry.name) {
        Ok(Some(name)) if name.kind == DirectoryKind::Base && name.max <= last => {
            view.write_ids.is_valid(name.max) || is_compacted(storage, entry, name.max).unwrap_or(false)
        }
        _ => true,
    };
    last <= view.write_ids.settled() && entries.iter().all(is_readable)
}
