//! Our cleaner, which removes obsolete, aborted and abandoned files once no reader can need them.
//!
//! The cleaner takes only a reader's locks, so it runs beside readers, writers, compactors and other cleaners.
//! `removable` decides what may go, and this module decides when. [`plan_cleaning`] takes steps 1 to 5,
//! [`CleaningPlan::wait`] step 6, and [`finish_cleaning`] the rest, so that the service can spread a wait over several
//! passes.
//!
//! 1. Take a snapshot, and refuse a table that has `no_cleanup=true`.
//! 2. List the partitions. Before Hive 4, skip any for which Hive has a compaction queued or running, either before or
//!    after the listing. Hive 3 publishes a minor compaction by two renames, and after the first, delete deltas that
//!    are still needed look obsolete.
//! 3. Check that nothing to be removed holds the directory of another table, which would be taken for original files.
//! 4. Compare each compaction's output with its inputs. Hive's compactor can lose rows and report success, and the
//!    inputs are then their only copy, so such a partition is not cleaned.
//! 5. Close the snapshot, and note who holds a lock on the table or has a transaction open. Anyone whose snapshot is
//!    too old for the replacing directories is among them, because they are noted after the listing. Transactions count
//!    because Hive takes its snapshot before its locks.
//! 6. Wait until all of those have ended. Later readers are not waited for, since they read the replacing directories,
//!    so a busy table is cleaned too. We hold no lock meanwhile, or we would wait for ourselves, and hold up a DROP.
//!    There is no wait if only aborted directories and our hidden ones are to go, which no reader uses.
//! 7. Take a new snapshot, list again, and keep only the entries that both listings found, with the same modification
//!    time. During the wait the table may have been repaired, or dropped and created again with the same directory
//!    names. What only the second listing finds has readers for whom we have not waited.
//! 8. Rename every entry to a hidden name, one at a time and in the order that `removable` gives, so that no reader
//!    finds a directory half empty. The transaction is checked before each rename, since the listing holds only while
//!    its locks do. In an object store, and on a source of replication, `in_place` takes over this step and the next.
//! 9. Remove the hidden entries, but only when all are hidden. If the cleaner stops midway, their names tell a reader
//!    of an earlier snapshot that its history is going, and the next run removes them as abandoned.
//! 10. Let the Metastore drop its records of what is gone. This comes last, because the rows of an aborted write would
//!     count as committed if its record went first.
//!
//! A partition that is damaged does not hold up the others. It is skipped, and its error takes the place of step 10.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use hive_acid_common::{Error, ErrorKind, Result, Safeguard, blocking, unless_missing};
use hive_acid_metastore::Partition;
use hive_acid_storage::{Entry, Location, Storage, is_hidden};

use crate::api::{Snapshot, Table};
use crate::catalog::nested_tables::check_no_table_among;
use crate::catalog::replication::is_replication_source;
use crate::check::{CompactionAudit, entries_above_partitions};
use crate::layout::names::{name_before_cleaning, staging_txn};
use crate::layout::select::State;
use crate::maintenance::publish::publisher;
use crate::maintenance::removable::{Reason, abandoned, hide, removable};
use crate::maintenance::{for_maintenance, in_place};
use crate::predicate::Predicate;
use crate::scan::listing::Listing;
use crate::txn::{Purpose, Readers};

/// The options of [`Table::clean`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CleanOptions {
    /// Keeps what was replaced less than this long ago, so that earlier snapshots can still be read.
    pub retain: Option<Duration>,
    /// Whether only to report what would be removed.
    pub dry_run: bool,
}

/// A directory or a file that cleaning removes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removal {
    /// Where the directory or the file was before cleaning.
    pub location: Location,
    /// Why no reader needs it.
    pub reason: Reason,
}

/// The scope of one run of our cleaner.
#[derive(Clone, Debug, Default)]
pub(crate) struct CleaningRules {
    /// The partitions to clean, or `None` for all.
    pub only: Option<Vec<String>>,
    /// Keeps what was replaced less than this long ago.
    pub retain: Option<Duration>,
    /// Whether to leave aborted directories. On Hive 2 and 3 they are what shows the service which partitions it must
    /// hand to Hive's cleaner, so that the records of their writes are dropped.
    pub keeps_aborted: bool,
}

/// A directory or a file that a listing shows to be removable.
#[derive(Debug)]
struct RemovableEntry {
    entry: Entry,
    reason: Reason,
}

/// What a listing has found to be removable, and the readers who must end before it is removed.
#[derive(Debug)]
pub(crate) struct CleaningPlan {
    rules: CleaningRules,
    /// The entries, in the order in which they must be hidden.
    found: Vec<RemovableEntry>,
    /// Who may still be reading the entries. `None` if no reader can be using any of them.
    readers: Option<Readers>,
    /// The error of the first partition that cannot be listed, is behind a symbolic link, or has a compaction that lost
    /// rows. It is reported after the other partitions have been cleaned.
    damage: Option<Error>,
    /// The earliest time at which something that the retention has kept may become removable.
    pub more_at: Option<SystemTime>,
    /// The largest number of directories that the cleaning keeps in one partition.
    pub most_kept: usize,
}

impl CleaningPlan {
    fn removals(&self) -> Vec<Removal> {
        self.found
            .iter()
            .map(|found| Removal { location: found.entry.location.clone(), reason: found.reason })
            .collect()
    }

    /// Waits until the noted readers have ended, and fails as `Blocked` after `timeout`. Another call goes on waiting
    /// for the same readers.
    pub async fn wait(&mut self, timeout: Duration) -> Result<()> {
        match &mut self.readers {
            Some(readers) => readers.wait(timeout, "cleaned").await,
            None => Ok(()),
        }
    }
}

/// Cleans every partition of the table, as the owner of its directory, and waits for readers for up to the lock
/// timeout. The module's documentation has the steps.
pub(crate) async fn clean(table: &Table, options: &CleanOptions) -> Result<Vec<Removal>> {
    let rules = CleaningRules { retain: options.retain, ..CleaningRules::default() };
    let table = for_maintenance(table, options.dry_run).await?;
    clean_by(&table, rules, options.dry_run, table.warehouse.settings.lock_timeout).await
}

/// Runs all steps of the protocol under `rules`. A dry run returns what the first listing found, and does not wait.
pub(crate) async fn clean_by(
    table: &Table,
    rules: CleaningRules,
    dry_run: bool,
    lock_timeout: Duration,
) -> Result<Vec<Removal>> {
    let mut plan = plan_cleaning(table, rules).await?;
    if dry_run {
        return plan.damage.take().map_or_else(|| Ok(plan.removals()), Err);
    }
    plan.wait(lock_timeout).await?;
    finish_cleaning(table, plan).await
}

/// Finds what can be removed, and notes who may still be reading it: steps 1 to 5 of the protocol.
pub(crate) async fn plan_cleaning(table: &Table, rules: CleaningRules) -> Result<CleaningPlan> {
    let snapshot = table.snapshot_of(rules.only.clone(), Purpose::Declared).await?;
    let (mut plan, replaced) = find_removable(table, &snapshot, rules).await?;
    check_no_table_among(table, plan.found.iter().map(|found| found.entry.clone()).collect()).await?;
    for (partition, error) in find_lossy_compactions(&snapshot, replaced).await? {
        plan.found.retain(|found| found.entry.location != partition.join(&found.entry.name));
        plan.damage.get_or_insert(error);
    }
    snapshot.close().await?;
    let may_be_in_use =
        |found: &RemovableEntry| found.reason != Reason::Aborted && staging_txn(&found.entry.name).is_none();
    if plan.found.iter().any(may_be_in_use) && table.warehouse.storage.execution().keeps(Safeguard::CleanersWait) {
        plan.readers = Some(Readers::of(&table.warehouse.client, table.name()).await?);
    }
    Ok(plan)
}

/// Removes what `planned` found and is still removable: steps 7 to 10 of the protocol.
///
/// [`CleaningPlan::wait`] must have succeeded, or a running query may lose its files.
pub(crate) async fn finish_cleaning(table: &Table, planned: CleaningPlan) -> Result<Vec<Removal>> {
    let only = planned.rules.only.clone();
    let mut removals = Vec::new();
    let mut damage = planned.damage;
    if !planned.found.is_empty() {
        // We have held no lock since the first listing, so the table may have changed, or even be another of the same
        // name. The modification time tells a new directory from an old one of the same name.
        let before: HashSet<_> =
            planned.found.into_iter().map(|found| (found.entry.location, found.entry.modified)).collect();
        let snapshot = table.snapshot_of(only.clone(), Purpose::OpenEnded).await?;
        let (mut plan, _) = find_removable(table, &snapshot, planned.rules).await?;
        plan.found.retain(|found| before.contains(&(found.entry.location.clone(), found.entry.modified)));
        removals = plan.removals();
        damage = damage.or(plan.damage.take());

        let entries = Vec::from_iter(plan.found.into_iter().map(|found| found.entry));
        let recycles = is_replication_source(&table.warehouse, table.name()).await?;
        let (unrenamed, renamed) =
            entries.into_iter().partition(|entry| recycles || entry.location.is_in_object_store());
        in_place::remove(&table.warehouse.client, &snapshot, unrenamed, recycles).await?;
        hide_and_remove(&snapshot, renamed).await?;
        snapshot.close().await?;
    }
    if let Some(damage) = damage {
        return Err(damage.context("this directory was not cleaned, but any other partitions were"));
    }
    let is_whole_table = only.is_none() || !table.definition.is_partitioned();
    publisher(&table.warehouse).after_cleaning(table, is_whole_table).await?;
    Ok(removals)
}

/// Takes steps 8 and 9 of the protocol. Everything is hidden before anything is removed, so that a run that stops
/// midway leaves hidden names, from which a reader can tell what is missing.
async fn hide_and_remove(snapshot: &Snapshot, entries: Vec<Entry>) -> Result<()> {
    let shared = snapshot.clone();
    let txn = snapshot.txn_id()?;
    let hide_one = move |entry: Entry| shared.check().and_then(|()| hide(&shared.storage, &entry, txn));
    let hidden = blocking::map(entries, 1, hide_one).await?;
    let storage = snapshot.storage.clone();
    let threads = storage.execution().listing_threads();
    blocking::map(hidden, threads, move |location| storage.remove(&location)).await.map(drop)
}

/// Lists the snapshot's partitions, and returns a plan that has no readers yet.
///
/// The second result is for `find_lossy_compactions`: each partition that has something obsolete to remove, with its
/// directories that are older than the retention. The snapshot is confirmed at the end, since a listing that was made
/// without its locks cannot be trusted.
async fn find_removable(
    table: &Table,
    snapshot: &Snapshot,
    rules: CleaningRules,
) -> Result<(CleaningPlan, Vec<(Partition, Listing)>)> {
    let (txn, definition) = snapshot.origin_table()?;
    let now = SystemTime::now();
    if definition.is_on("no_cleanup") {
        return Err(Error::invalid(format_args!("{} has no_cleanup=true", table.name())));
    }
    let cutoff = rules.retain.map(|retain| now.checked_sub(retain).unwrap_or(SystemTime::UNIX_EPOCH));
    let storage = snapshot.storage.clone();
    let root = definition.directory()?.clone();
    let partitions = snapshot.partitions(&Predicate::default()).await?;
    let is_partitioned = definition.is_partitioned();
    let known_partitions = partitions.clone();
    let above = blocking::run(move || {
        let mut above =
            if is_partitioned { entries_above_partitions(&storage, &root, &known_partitions)? } else { Vec::new() };
        above.retain(|entry| is_hidden(&entry.name) && entry.location.check_unlinked_below(&root).is_ok());
        above.iter_mut().try_for_each(|entry| set_time(&storage, entry)).map(|()| above)
    })
    .await?;
    let publisher = publisher(&table.warehouse);
    let mut busy = publisher.unfinished_compactions(table).await?;
    let listings = snapshot.try_listings(partitions).await?;
    // Hive 3 publishes a minor compaction by two renames, and after the first the delete deltas look obsolete. The
    // queue is read on both sides of the listing, to catch a compaction that ended or began meanwhile.
    busy.extend(publisher.unfinished_compactions(table).await?);

    let mut plan = CleaningPlan { rules, found: Vec::new(), readers: None, damage: None, more_at: None, most_kept: 0 };
    let mut add = |found: Vec<(Entry, Reason)>| {
        let wanted = found.into_iter().filter(|(_, reason)| *reason != Reason::Aborted || !plan.rules.keeps_aborted);
        plan.found.extend(wanted.map(|(entry, reason)| RemovableEntry { entry, reason }));
    };
    add(abandoned(&above, &txn.txns, now).collect());
    let mut replaced_at = Vec::new();
    let mut replaced = Vec::new();
    for (partition, listing) in listings {
        if partition.no_cleanup {
            tracing::info!("{}: not cleaned, since the partition has no_cleanup=true", partition.location);
            continue;
        }
        if let Err(error) = partition.location.check_unlinked_below(definition.directory()?) {
            plan.damage.get_or_insert(error);
            continue;
        }
        let mut listing = match listing {
            Err(error) if is_partitioned && error.kind() == ErrorKind::Damaged => {
                plan.damage.get_or_insert(error);
                continue;
            }
            other => other?,
        };
        if busy.iter().any(|entry| entry.partition.eq_ignore_ascii_case(&partition.name)) {
            tracing::warn!("{}: not cleaned, since Hive has queued a compaction here", partition.location);
            continue;
        }
        if partition.location.is_in_object_store() {
            let storage = snapshot.storage.clone();
            listing = blocking::run(move || with_times(&storage, listing)).await?;
        }
        let unneeded = removable(&listing, &snapshot.view, cutoff);
        let has_obsolete = unneeded.iter().any(|(_, reason)| *reason == Reason::Obsolete);
        plan.most_kept = plan.most_kept.max(listing.directories.len().saturating_sub(unneeded.len()));
        // A mark must outlast what it marks, which a retention can keep.
        let marked = listing.marked_names();
        let mut hidden = listing.hidden.clone();
        let goes = |name: &str| !marked.contains(name) || unneeded.iter().any(|(entry, _)| entry.name == name);
        hidden.retain(|entry| name_before_cleaning(&entry.name).is_none_or(goes));
        add(unneeded);
        add(abandoned(&hidden, &txn.txns, now).collect());
        let has_replaced = listing.has_obsolete();
        let times = listing.directories.iter().filter(|_| has_replaced).map(|directory| directory.entry.modified);
        replaced_at.extend(times.filter(|&time| cutoff.is_some_and(|cutoff| time > cutoff)).min());
        if has_obsolete {
            listing.directories.retain(|directory| cutoff.is_none_or(|cutoff| directory.entry.modified <= cutoff));
            replaced.push((partition, listing));
        }
    }
    plan.more_at =
        replaced_at.into_iter().min().zip(plan.rules.retain).and_then(|(time, retain)| time.checked_add(retain));
    snapshot.confirm().await.map(|()| (plan, replaced))
}

/// Gives a directory of an object store the time of its newest file, because the store keeps none for the directory.
fn set_time(storage: &Storage, entry: &mut Entry) -> Result<()> {
    entry.modified = unless_missing(storage.time_of(entry))?.unwrap_or_else(SystemTime::now);
    Ok(())
}

/// Sets the times by which `removable` and `abandoned` judge a listing, unless nothing in it could be removed.
fn with_times(storage: &Storage, mut listing: Listing) -> Result<Listing> {
    let has_aborted = listing.directories.iter().any(|directory| directory.state == State::Aborted);
    if listing.has_obsolete() || has_aborted || listing.base().is_some() && !listing.originals.is_empty() {
        let directories = listing.directories.iter_mut().map(|directory| &mut directory.entry);
        directories.chain(&mut listing.originals).try_for_each(|entry| set_time(storage, entry))?;
    }
    listing.hidden.iter_mut().try_for_each(|entry| set_time(storage, entry)).map(|()| listing)
}

/// Returns the directory of each of these partitions that must not be cleaned, with the reason: a compaction's output
/// lacks rows or deletes of its inputs, or cannot be compared with them.
async fn find_lossy_compactions(
    snapshot: &Snapshot,
    partitions: Vec<(Partition, Listing)>,
) -> Result<Vec<(Location, Error)>> {
    let Snapshot { storage, view, spec, .. } = snapshot.clone();
    let audit = move |(partition, listing): (Partition, Listing)| {
        let lossy = match CompactionAudit::new(&storage, &partition, &listing, &view, &spec)?.lossy() {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Ok(Some((partition.location, error.context("cannot check a compaction's output"))));
            }
            other => other?,
        };
        Ok(lossy.into_iter().next().map(|lossy| {
            let error = Error::damaged(format_args!("{}: run `hive-acid repair`", lossy.detail));
            (partition.location, error.at(lossy.output.location))
        }))
    };
    Ok(blocking::map(partitions, snapshot.storage.execution().cores(), audit).await?.into_iter().flatten().collect())
}
