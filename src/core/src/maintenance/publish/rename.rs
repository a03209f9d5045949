//! Publishes a compaction by one rename: on Hive 2 and 3, and on the builds of CDP whose queue has no pools.
//!
//! The Metastore of those versions lets no outside worker take a chosen entry of its queue, so it does not know of our
//! compaction, and Hive's workers take no lock that could keep them out. The steps for one partition are:
//!
//! 1. In an object store, refuse an output of several data files, so that no reader sees a directory half copied. The
//!    file that marks a base as compacted follows the data file there, so also wait for the current readers, whose
//!    snapshots may be too old for the base.
//! 2. Open a transaction with a reader's lock on the partition. Hive's cleaner waits for that lock, so the inputs stay.
//! 3. Refuse an output of two directories. After the first rename, a delta would hide the delete deltas in its range,
//!    or the other way round, and a reader or a crash at that moment would get wrong rows. Also refuse a minor
//!    compaction of an insert-only table.
//! 4. Check that Hive has no compaction of the partition queued or running. `no_auto_compaction` stops Hive's
//!    initiator, but not an `ALTER TABLE … COMPACT`, and Hive's worker would publish the same writes. On CDP, none
//!    may be waiting for the cleaner either, which would remove our inputs without waiting for their readers.
//! 5. Write and verify the output under a hidden name that holds the transaction's id. If we die, our cleaner can tell
//!    from that id that the directory is abandoned.
//! 6. Check Hive's queue again, since writing can take hours.
//! 7. Confirm with the Metastore that the table's compaction lock and the transaction are still held. After a pause
//!    longer than their timeout, another compactor or a cleaner may have been at work.
//! 8. Rename the directory to its final name, and end the transaction.
//! 9. After a major compaction, hand a partition with aborted writes to Hive, if it has workers. Only Hive's cleaner
//!    can drop the records of those writes, and every snapshot carries them until it does.
//!
//! The embedded warehouse shares this code, and may rename two directories: see [`super::paired_renames`].

use std::time::SystemTime;

use async_trait::async_trait;
use hive_acid_common::{Error, ErrorKind, Result, blocking};
use hive_acid_metastore::{CompactionKind, CompactionRecord, Partition, state};

use super::{Publisher, publisher};
use crate::api::{Table, Warehouse};
use crate::layout::names::DirectoryKind;
use crate::layout::select::State;
use crate::maintenance::compact::{CompactOptions, Compaction};
use crate::maintenance::job::{Job, Survey};
use crate::maintenance::policy::Output;
use crate::maintenance::queue_entries;
use crate::table::AcidFormat;
use crate::txn::{Lease, Purpose, Readers};

/// The [`Publisher`] of Hive 2 and 3.
pub(super) struct SingleRename;

#[async_trait]
impl Publisher for SingleRename {
    async fn has_rival_workers(&self, warehouse: &Warehouse) -> Result<bool> {
        let has_hidden_workers = warehouse.dialect().has_workers_outside_metastore;
        Ok(has_hidden_workers || warehouse.client.call(|metastore| metastore.has_compactor_workers()).await?)
    }

    fn check_output(&self, table: &Table, kind: CompactionKind, output: &Output) -> Result<()> {
        let reason = match table.acid_format() {
            _ if kind == CompactionKind::Major => return Ok(()),
            AcidFormat::InsertOnly => "Hive 3 would show the later rows of an insert-only table to earlier snapshots",
            _ if output.directories.len() > 1 => {
                "its delta and its delete delta need two renames, and a reader or a crash between them would lose rows"
            }
            _ => return Ok(()),
        };
        let message = format!(
            "a minor compaction is not supported here without the worker pools of Hive 4, since {reason}: run a major one"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn may_have_aborted_records(&self, table: &Table, survey: &Survey) -> bool {
        match table.warehouse.dialect().has_write_ids {
            // Hive 3 does not tell the partition of an aborted write that has left no directory, so any aborted write
            // of the table counts.
            true => survey.view.write_ids.aborted().next().is_some(),
            false => survey.backlog.aborted > 0,
        }
    }

    async fn compact_partition(
        &self,
        table: &Table,
        compaction_lock: &Lease,
        partition: &str,
        kind: CompactionKind,
        options: &CompactOptions,
    ) -> Result<Option<Compaction>> {
        compact_and_record(table, compaction_lock, partition, kind, options).await
    }

    /// Every queued or running compaction counts, because a worker of Hive 3 publishes a minor one by two renames.
    async fn unfinished_compactions(&self, table: &Table) -> Result<Vec<CompactionRecord>> {
        let mut entries = queue_entries(table).await?;
        entries.retain(CompactionRecord::is_pending);
        Ok(entries)
    }
}

/// Compacts one partition, and adds the outcome to the history of compactions if the Metastore keeps ours, as only the
/// embedded one does. A failure to record the outcome is logged, and does not fail the compaction.
pub(super) async fn compact_and_record(
    table: &Table,
    compaction_lock: &Lease,
    partition: &str,
    kind: CompactionKind,
    options: &CompactOptions,
) -> Result<Option<Compaction>> {
    let mut record = CompactionRecord::new(table.name().clone(), partition.to_owned(), Some(kind), state::SUCCEEDED);
    record.started = Some(SystemTime::now());
    let outcome = compact_by_rename(table, compaction_lock, partition, kind, options).await;
    match &outcome {
        Ok(None) => return outcome,
        Ok(Some(_)) => {}
        Err(error) => {
            record.state = state::FAILED.to_owned();
            record.error = Some(error.to_string());
        }
    }
    if let Err(error) = table.warehouse.client.call(move |metastore| metastore.record_compaction(&record)).await {
        tracing::warn!("the compaction was not recorded: {error}");
    }
    outcome
}

/// Fails as `Blocked` if Hive has a compaction of the partition queued or running.
async fn check_no_hive_compaction(table: &Table, partition: &Partition) -> Result<()> {
    let is_here = |entry: &CompactionRecord| entry.partition.eq_ignore_ascii_case(&partition.name);
    let mut entries = publisher(&table.warehouse).unfinished_compactions(table).await?;
    if table.warehouse.dialect().cleaner_ignores_locks {
        entries
            .extend(queue_entries(table).await?.into_iter().filter(|entry| entry.state == state::READY_FOR_CLEANING));
    }
    match entries.iter().any(is_here) {
        true => {
            let message = "cannot compact, since Hive has queued a compaction here: try again once that has ended";
            Err(Error::new(ErrorKind::Blocked, message).at(&partition.location))
        }
        false => Ok(()),
    }
}

/// Makes sure that a base can do without `_metadata_acid`, which a crash can keep from following its data file.
///
/// Hive 3 takes such a base for an overwrite's, and uses it if its last write has committed. That is right for every
/// snapshot from now on, unless that write has aborted.
async fn prepare_for_object_store(table: &Table, job: &Job, output: &Output) -> Result<()> {
    if output.directories.len() > 1 {
        return Err(Error::unsupported("a minor compaction of deltas and delete deltas, in an object store,"));
    }
    let Some(base) = output.directories.iter().find(|name| name.kind == DirectoryKind::Base) else { return Ok(()) };
    if !table.warehouse.dialect().has_write_ids {
        return Ok(());
    }
    if job.survey.view.write_ids.is_aborted(base.max) {
        let message =
            format!("cannot compact into {base} in an object store, since that write has aborted: clean first");
        return Err(Error::new(ErrorKind::Blocked, message).at(&job.survey.partition.location));
    }
    let readers = Readers::of(&table.warehouse.client, table.name()).await?;
    readers.except(job.snapshot.txn_id()?).wait(table.warehouse.settings.lock_timeout, "compacted").await
}

/// Runs steps 1 to 9 of the module's protocol. Returns `None` if there was nothing to merge.
async fn compact_by_rename(
    table: &Table,
    compaction_lock: &Lease,
    partition: &str,
    kind: CompactionKind,
    options: &CompactOptions,
) -> Result<Option<Compaction>> {
    let publisher = publisher(&table.warehouse);
    let mut job = Job::start(table, partition, kind).await?;
    if options.leaves_large_deltas && kind == CompactionKind::Minor {
        job = job.leaving_large_deltas(publisher);
    }
    let Survey { partition, listing, view, .. } = &job.survey;
    let mut done = None;
    if let Some(output) = &job.output {
        publisher.check_output(table, kind, output)?;
        check_no_hive_compaction(table, partition).await?;
        if partition.location.is_in_object_store() {
            prepare_for_object_store(table, &job, output).await?;
        }
        let (staged, counts) = job.write(output, options).await?;
        check_no_hive_compaction(table, partition).await?;
        compaction_lock.confirm().await?;
        job.snapshot.confirm().await?;

        // A compactor of the embedded warehouse that died between two renames has left half of a pair. No reader uses
        // that directory, and it is removed because it may have the name of one of ours.
        let halves = listing.directories.iter().filter(|directory| directory.candidate.is_withheld && view.whole_pairs);
        let halves = halves.filter(|directory| directory.candidate.name.max <= view.write_ids.high_watermark());
        let halves: Vec<_> = halves.map(|directory| directory.entry.location.clone()).collect();
        let targets: Vec<_> = output.directories.iter().map(|name| partition.location.join(name)).collect();
        let storage = job.snapshot.storage.clone();
        blocking::run(move || {
            halves.iter().try_for_each(|half| storage.remove(half))?;
            staged.iter().zip(targets).try_for_each(|(from, to)| storage.rename(from.location(), &to))
        })
        .await?;
        done = Some(job.survey.describe(kind, output, Some(counts)));
    }
    job.snapshot.close().await?;
    let hands_over = kind == CompactionKind::Major && !options.without_hand_over;
    if hands_over
        && publisher.may_have_aborted_records(table, &job.survey)
        && publisher.has_rival_workers(&table.warehouse).await?
    {
        hand_over(table, partition).await?;
    }
    Ok(done)
}

/// Queues a major compaction for Hive's workers, so that Hive's cleaner then drops the records of the partition's
/// aborted writes. Hive's worker finds nothing to merge unless there are new deltas.
async fn hand_over(table: &Table, partition: &Partition) -> Result<()> {
    // Aborted bases are removed first. Hive 3's cleaner selects directories as if every write had committed, so it
    // would take the base of an aborted overwrite for the table's contents, and remove everything else.
    let snapshot = table.snapshot_of(Some(vec![partition.name.clone()]), Purpose::Declared).await?;
    let directories = snapshot.listings().await?.into_iter().flat_map(|(_, listing)| listing.directories);
    let aborted = directories.filter(|directory| directory.state == State::Aborted);
    let bases: Vec<_> = aborted.filter(|directory| directory.candidate.name.kind == DirectoryKind::Base).collect();
    let storage = snapshot.storage.clone();
    blocking::run(move || bases.iter().try_for_each(|base| storage.remove(&base.entry.location))).await?;
    snapshot.close().await?;

    let table_name = table.name().clone();
    let name = partition.name.clone();
    let kind = CompactionKind::Major;
    table.warehouse.client.call(move |metastore| metastore.queue()?.request(&table_name, &name, kind, None)).await?;
    tracing::info!("{}: handed to Hive's cleaner, which drops the records of its aborted writes", partition.location);
    Ok(())
}
