//! Compacts a table: checks that doing so is safe, takes the table's compaction lock, and chooses the partitions.
//!
//! The [parent module](super) describes the whole protocol. `policy` makes the choice for each partition, and the
//! warehouse's `Publisher` then compacts the partition and publishes the output.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::CompactionKind;

use crate::api::Table;
use crate::catalog::protections::check_replica_compactable;
use crate::distributed::workers::Workers;
use crate::maintenance::job::{Survey, survey_snapshot};
use crate::maintenance::merge::verify::Verification;
use crate::maintenance::policy::Thresholds;
use crate::maintenance::publish::publisher;
use crate::maintenance::{for_maintenance, lock_compaction};
use crate::table::canonical_partition;
use crate::txn::{Lease, Purpose};

/// The options of [`Table::compact`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompactOptions {
    /// The kind of compaction. With `None`, Hive's thresholds choose a kind for each partition, or leave it alone.
    pub kind: Option<CompactionKind>,
    /// The only partition to compact, as `k=v/k=v`. With `None`, every partition is considered.
    pub partition: Option<String>,
    /// How the output is checked before it is published.
    pub verification: Verification,
    /// Whether only to report what would be compacted.
    pub dry_run: bool,
    /// Other processes that merge the files. With `None`, this process merges them.
    pub workers: Option<Workers>,
    /// Whether to leave out the request that hands a partition with aborted writes to the compactor of Hive 2 or 3. A
    /// purge sets this, because our cleaner skips a partition for which Hive has a compaction queued.
    pub(crate) without_hand_over: bool,
    /// Whether a minor compaction leaves large compacted deltas alone, as an automatic one does. See `tiers`.
    pub(crate) leaves_large_deltas: bool,
}

/// The compaction of one partition, as it was done or as a dry run would do it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compaction {
    /// The partition's name, which is empty if the table is not partitioned.
    pub partition: String,
    /// Whether the compaction is minor or major.
    pub kind: CompactionKind,
    /// The names of the new directories: a base, or a delta, a delete delta or both.
    pub directories: Vec<String>,
    /// How many directories and original files the new directories replace.
    pub replaced: usize,
    /// How many rows the new directories hold, where a delete event counts as a row. `None` in a dry run.
    pub rows: Option<u64>,
    /// How many of the rows were in stripes that were copied without being decoded. `None` in a dry run.
    pub copied_rows: Option<u64>,
}

/// Compacts the partitions that `options` names, by the kind that it gives or else by the kind that the thresholds
/// choose. [`compact_chosen`] has the steps.
pub(crate) async fn compact(table: &Table, options: &CompactOptions) -> Result<Vec<Compaction>> {
    let table = for_maintenance(table, options.dry_run).await?;
    let only = match &options.partition {
        Some(wanted) => Some(partitions_with_values(&table, wanted).await?),
        None => None,
    };
    let limits = thresholds(&table)?;
    let choose = |survey: &Survey| Ok(options.kind.or_else(|| possible_choice(&table, survey, &limits)));
    compact_chosen(&table, only, options, table.warehouse.settings.lock_timeout, choose).await
}

/// Runs a major compaction of each of these partitions, whatever the thresholds say.
pub(crate) async fn compact_into_bases(table: &Table, partitions: Vec<String>) -> Result<()> {
    let table = for_maintenance(table, false).await?;
    let major = |_: &Survey| Ok(Some(CompactionKind::Major));
    let lock_timeout = table.warehouse.settings.lock_timeout;
    compact_chosen(&table, Some(partitions), &CompactOptions::default(), lock_timeout, major).await.map(drop)
}

/// Returns the names of the partitions that have the values of `wanted`, and fails if there is none. There can be
/// several, since Hive keeps the spelling that a writer used, such as `p=01` beside `p=1`.
async fn partitions_with_values(table: &Table, wanted: &str) -> Result<Vec<String>> {
    let columns = &table.spec.partition_columns;
    let canonical = canonical_partition(columns, wanted)?;
    let mut names = table.partitions().await?;
    names.retain(|name| canonical_partition(columns, name).is_ok_and(|name| name == canonical));
    match names.is_empty() {
        true => Err(Error::new(ErrorKind::NotFound, format_args!("{} has no partition {wanted}", table.name()))),
        false => Ok(names),
    }
}

/// Returns the compaction thresholds of the site, with the table's overrides.
pub(crate) fn thresholds(table: &Table) -> Result<Thresholds> {
    Thresholds::new(&table.warehouse.settings.site, Some(&table.definition))
}

/// Returns the kind of compaction that the thresholds choose, but a major one in place of a minor one that could not be
/// published safely.
pub(crate) fn possible_choice(table: &Table, survey: &Survey, limits: &Thresholds) -> Option<CompactionKind> {
    let kind = survey.backlog.choose(limits)?;
    let publisher = publisher(&table.warehouse);
    let output = survey.output(kind, publisher);
    Some(if output.is_some_and(|output| publisher.check_output(table, kind, &output).is_err()) {
        CompactionKind::Major
    } else {
        kind
    })
}

/// Compacts each partition in `only`, or of the whole table, by the kind that `choose` gives it.
///
/// 1. Check that the table can be compacted safely.
/// 2. Take the table's compaction lock before listing, so that no other compactor of ours acts on the same listing. A
///    dry run takes no lock.
/// 3. Choose for every partition before compacting any, so that nothing is compacted if one choice is refused.
/// 4. Compact the partitions, each in a separate transaction, and release the lock.
pub(crate) async fn compact_chosen(
    table: &Table,
    only: Option<Vec<String>>,
    options: &CompactOptions,
    lock_timeout: std::time::Duration,
    choose: impl Fn(&Survey) -> Result<Option<CompactionKind>>,
) -> Result<Vec<Compaction>> {
    check_compactable(table).await?;
    let compaction_lock = if options.dry_run { None } else { Some(lock_and_recover(table, lock_timeout).await?) };
    let publisher = publisher(&table.warehouse);
    let mut chosen = Vec::new();
    for (_, survey) in survey_partitions(table, only).await? {
        let survey = survey?;
        let Some(kind) = choose(&survey)?.filter(|&kind| has_work(table, &survey, kind)) else { continue };
        let output = survey.output(kind, publisher);
        output.iter().try_for_each(|output| {
            publisher.check_output(table, kind, output).map_err(|error| error.at(&survey.partition.location))
        })?;
        chosen.push((survey.partition.name.clone(), kind, output.map(|output| survey.describe(kind, &output, None))));
    }
    let Some(compaction_lock) = compaction_lock else {
        return Ok(chosen.into_iter().filter_map(|(.., planned)| planned).collect());
    };
    // After a failure no further partition is begun, but those under way are finished.
    let has_failed = &AtomicBool::new(false);
    let held_lock = &compaction_lock;
    let mut jobs = Vec::new();
    for (partition, kind, _) in chosen {
        jobs.push(async move {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let outcome = publisher.compact_partition(table, held_lock, &partition, kind, options).await;
            outcome.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        });
    }
    // A job that publishes by a rename in an object store waits for the table's readers, and so for every other job.
    let is_in_object_store = table.definition.location.as_ref().is_some_and(|location| location.is_in_object_store());
    let takes_turns = is_in_object_store && !publisher.publishes_by_commit();
    let at_once = options.workers.as_ref().filter(|_| !takes_turns).map_or(1, Workers::at_once);
    let outcomes: Vec<_> = stream::iter(jobs).buffer_unordered(at_once).collect().await;
    let mut done: Vec<Compaction> = outcomes.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    done.sort_by(|a, b| a.partition.cmp(&b.partition));
    compaction_lock.release().await.map(|()| done)
}

/// Lists the partitions in `only`, or all, under a snapshot that is closed again. Returns each partition's name with
/// its survey, or with the error that listing it gave.
pub(crate) async fn survey_partitions(
    table: &Table,
    only: Option<Vec<String>>,
) -> Result<Vec<(String, Result<Survey>)>> {
    let snapshot = table.snapshot_of(only, Purpose::Declared).await?;
    let surveys = survey_snapshot(&snapshot).await?;
    snapshot.close().await.map(|()| surveys)
}

/// Whether a compaction of this kind would achieve anything. A major one can do so with nothing to merge, because Hive
/// drops its records of aborted writes only when it cleans an entry of its queue.
pub(crate) fn has_work(table: &Table, survey: &Survey, kind: CompactionKind) -> bool {
    let publisher = publisher(&table.warehouse);
    survey.output(kind, publisher).is_some()
        || kind == CompactionKind::Major && publisher.may_have_aborted_records(table, survey)
}

/// Fails if the table cannot be compacted safely.
///
/// That is so if the table is sorted and its rows have ids, whose order a compaction must keep; if it is a replica
/// that awaits its first incremental load; or if a worker of Hive's may publish the same writes at the same time.
pub(crate) async fn check_compactable(table: &Table) -> Result<()> {
    let name = table.name();
    if !table.definition.sort_columns.is_empty() && table.acid_format().has_row_ids() {
        return Err(Error::unsupported(format_args!("compacting {name}, which is sorted and full ACID,")));
    }
    check_replica_compactable(table).await?;
    let publisher = publisher(&table.warehouse);
    if !table.definition.is_on("no_auto_compaction") && publisher.has_rival_workers(&table.warehouse).await? {
        let advice = format!("no lock keeps its workers out: run `hive-acid compactor adopt {name}` first");
        return Err(Error::invalid(format_args!("Hive may compact {name} at the same time, and {advice}")));
    }
    Ok(())
}

/// Takes the table's compaction lock, and ends the queue entries that a dead compactor of ours has left.
pub(crate) async fn lock_and_recover(table: &Table, lock_timeout: std::time::Duration) -> Result<Lease> {
    let compaction_lock = lock_compaction(table, lock_timeout).await?;
    publisher(&table.warehouse).recover(table).await.map(|()| compaction_lock)
}
