//! Decides what our cleaner may remove from a partition, and in which order. `clean` decides when.
//!
//! [`removable`] and [`abandoned`] do no I/O. They choose:
//!
//! - An aborted directory, at any age, since no snapshot reads it.
//! - An obsolete directory, but only if it is obsolete to a compactor too. A compactor sees nothing from the lowest
//!   open write id on, so it still reads what an overwrite above that id has replaced.
//! - No other directory whose range reaches an open write id, since a streaming writer may still be adding to it.
//! - Under a retention, only what had been replaced before the cutoff, so that later snapshots stay readable.
//! - An original file, once a base that is no older than the file has replaced it. A file that another tool put there
//!   afterwards is in no base, so it is the only copy of its rows.
//! - A hidden directory of ours whose transaction has ended, and a staging directory of Hive's that is over an hour
//!   old.
//!
//! The order protects a reader that no lock protects, such as one of an earlier snapshot. Wherever the cleaner stops,
//! that reader must be able to tell from the listing that its history is gone, or it would return too few rows:
//!
//! 1. Bases go first. A reader that finds an old base trusts that the deltas after it are all there.
//! 2. Deltas follow, from the lowest write id up. A reader notices that the new base has rows which are older than
//!    every delta that remains.
//! 3. Original files go last, because nothing in a listing shows that one is missing.
//!
//! [`hide`] takes each entry out of the listing in one step, under a name that still tells what it was.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use hive_acid_common::Result;
use hive_acid_metastore::ValidIds;
use hive_acid_storage::{Entry, Location, Storage};

use crate::layout::names::{DirectoryKind, FileName, cleaning_directory, staging_txn};
use crate::layout::select::{State, View};
use crate::scan::listing::{Directory, Listing};

/// The prefix of the directories in which Hive's queries stage their output.
const HIVE_STAGING_PREFIX: &str = ".hive-staging";
/// How old a staging directory of Hive's must be to count as abandoned.
///
/// Our cleaner waits for the transaction of a running query, but Hive 2 creates the directory before it opens that
/// transaction. This period covers the time in between.
const STAGING_GRACE: Duration = Duration::from_secs(3600);

/// Why a directory or a file can be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A base or a compacted delta has replaced the directory or the original file.
    Obsolete,
    /// The transaction that wrote the directory was aborted.
    Aborted,
    /// The directory is the unfinished work of a transaction that has ended.
    Abandoned,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Obsolete => "obsolete",
            Self::Aborted => "aborted",
            Self::Abandoned => "abandoned",
        })
    }
}

/// Returns the directories and original files that neither `view` nor any later snapshot needs, in the order in which
/// they must be hidden. Whatever was replaced after `cutoff` is left out.
pub fn removable(listing: &Listing, view: &View, cutoff: Option<SystemTime>) -> Vec<(Entry, Reason)> {
    // Obsolescence is judged below the lowest open write id, because a compactor still reads what only a write above
    // that id has replaced.
    let settled = View::reader(view.write_ids.for_compactor(), view.txns.clone());
    let now = listing.clone().seen_by(&settled);
    // Without the directories that are newer than the cutoff, the listing shows what was obsolete at that time.
    let mut at_cutoff = listing.clone();
    at_cutoff.directories.retain(|directory| cutoff.is_none_or(|cutoff| directory.entry.modified <= cutoff));
    let at_cutoff = at_cutoff.seen_by(&settled);

    let obsolete_now = obsolete_names(&now);
    let obsolete_at_cutoff = obsolete_names(&at_cutoff);
    let is_obsolete = |name: &str| obsolete_now.contains(name) && obsolete_at_cutoff.contains(name);
    let reason = |directory: &Directory| match directory.state {
        State::Aborted => Some(Reason::Aborted),
        // The rest of a streaming batch may still be written, or may be hidden only until an open write ends.
        _ if directory.candidate.name.max > settled.write_ids.high_watermark() => None,
        _ => is_obsolete(&directory.entry.name).then_some(Reason::Obsolete),
    };
    let mut directories: Vec<_> =
        listing.directories.iter().filter_map(|directory| Some((directory, reason(directory)?))).collect();
    directories.sort_by_key(|(directory, _)| {
        (directory.candidate.name.kind != DirectoryKind::Base, directory.candidate.name.min)
    });
    let mut found: Vec<_> =
        directories.into_iter().map(|(directory, reason)| (directory.entry.clone(), reason)).collect();

    if let Some(base) = at_cutoff.base() {
        // A file is not known to be in the base if another tool put it there later, or if its name is not that of an
        // original file.
        let was_read = |entry: &&Entry| {
            entry.modified <= base.entry.modified && (entry.is_directory || FileName::parse(&entry.name).is_some())
        };
        found.extend(listing.originals.iter().filter(was_read).map(|entry| (entry.clone(), Reason::Obsolete)));
    }
    found
}

fn obsolete_names(listing: &Listing) -> HashSet<&str> {
    let obsolete = listing.directories.iter().filter(|directory| directory.state == State::Obsolete);
    obsolete.map(|directory| directory.entry.name.as_str()).collect()
}

/// Returns those of `entries` that are unfinished work which no one will finish.
///
/// A hidden directory of ours names its transaction, and is abandoned once that has ended. A staging directory of
/// Hive's does not, so its age only makes it a candidate: the caller must wait for the table's current lock holders and
/// open transactions before removing it, or a long query would lose its output.
pub fn abandoned<'a>(
    entries: &'a [Entry],
    txns: &'a ValidIds,
    now: SystemTime,
) -> impl Iterator<Item = (Entry, Reason)> + 'a {
    let has_ended = |txn: i64| txn <= txns.high_watermark() && !txns.is_open(txn);
    let is_old_hive_staging = move |entry: &Entry| {
        entry.is_directory
            && entry.name.starts_with(HIVE_STAGING_PREFIX)
            && now.duration_since(entry.modified).is_ok_and(|age| age > STAGING_GRACE)
    };
    entries
        .iter()
        .filter(move |entry| staging_txn(&entry.name).is_some_and(has_ended) || is_old_hive_staging(entry))
        .map(|entry| (entry.clone(), Reason::Abandoned))
}

/// Renames an entry to a hidden name that holds `txn`, and returns the location that is left to remove.
///
/// Removing a directory takes many steps, and a reader that listed it in between would miss rows without an error. The
/// rename takes one. An entry that has a hidden name of ours stays where it is, and one that another cleaner has taken
/// first is no error.
pub fn hide(storage: &Storage, entry: &Entry, txn: i64) -> Result<Location> {
    if staging_txn(&entry.name).is_some() {
        return Ok(entry.location.clone());
    }
    let hidden = entry.location.sibling(cleaning_directory(txn, &entry.name));
    match storage.rename(&entry.location, &hidden) {
        Err(error) if error.kind() != crate::ErrorKind::NotFound => Err(error),
        _ => Ok(hidden),
    }
}
