//! Publishes a compaction on Hive 4, by acting as a worker on the Metastore's compaction queue.
//!
//! Readers skip a directory whose name ends in `_v` and a transaction's id until that transaction has committed. The
//! commit therefore publishes any number of directories at once, on any file system. The steps for one partition are:
//!
//! 1. Request the compaction in a pool with a random name, and claim the entry from that pool. The Metastore accepts no
//!    second request for a partition while one is queued or running, which keeps Hive's workers out. The random pool
//!    ensures that we get this very entry. The service starts at step 2, with an entry of our shared pool.
//! 2. Open a transaction of the type `COMPACTION` with a reader's lock, and list the partition. Hive's cleaner waits
//!    for open transactions, so the inputs stay.
//! 3. Record the transaction and the highest write id in the entry, before anything is written. Without that record the
//!    Metastore would forget the transaction if it aborted, and the partial output of a crashed run would become
//!    visible.
//! 4. Write and verify the output under its final names.
//! 5. Check that the entry is still ours. The Metastore gives an entry that takes too long to another worker, and if
//!    both workers committed, Hive could read both outputs and double the rows.
//! 6. Commit the transaction. The output is removed only if the commit is known to have failed: if the reply is lost,
//!    readers may be using the output already.
//! 7. Mark the entry as compacted, which passes it to Hive's cleaner. This follows the commit, so that the cleaner
//!    never works on an entry whose output is not visible.
//!
//! If a compactor dies, the next one that takes the table's compaction lock ends its entry: as compacted if its
//! transaction committed, and as failed if it aborted ([`end_orphaned_entries`]). Hive's cleaner may be turned off, so
//! our cleaner also marks our entries as cleaned once nothing of theirs is left ([`close_cleaned_entries`]).

use async_trait::async_trait;
use hive_acid_common::{Error, ErrorKind, Result, blocking};
use hive_acid_metastore::{Client, CompactionKind, CompactionRecord, Ending, Metastore, POOL, TableName, state};
use hive_acid_storage::Scratch;

use super::Publisher;
use crate::api::{Table, Warehouse};
use crate::layout::select::State;
use crate::maintenance::compact::{CompactOptions, Compaction, survey_partitions};
use crate::maintenance::job::{Job, Survey};
use crate::maintenance::policy::aborted_writes;
use crate::maintenance::queue_entries;
use crate::txn::{Lease, Purpose};

/// The [`Publisher`] of Hive 4.
pub(super) struct QueueCommit;

#[async_trait]
impl Publisher for QueueCommit {
    fn publishes_by_commit(&self) -> bool {
        true
    }

    fn worker_pool(&self) -> Option<&'static str> {
        Some(POOL)
    }

    fn may_have_aborted_records(&self, _table: &Table, survey: &Survey) -> bool {
        survey.backlog.aborted > 0
    }

    async fn recover(&self, table: &Table) -> Result<()> {
        end_orphaned_entries(table).await
    }

    async fn compact_partition(
        &self,
        table: &Table,
        _compaction_lock: &Lease,
        partition: &str,
        kind: CompactionKind,
        options: &CompactOptions,
    ) -> Result<Option<Compaction>> {
        compact_by_queue(table, partition, kind, options).await
    }

    async fn after_cleaning(&self, table: &Table, _is_whole_table: bool) -> Result<()> {
        close_cleaned_entries(table).await
    }
}

/// An entry of Hive's queue that we have claimed as its worker.
///
/// Dropping the claim marks the entry as failed, unless it has been ended. An entry that stayed in the state `working`
/// would block every compaction of its partition for hours.
pub(crate) struct Claim {
    client: Client,
    pub entry: CompactionRecord,
    /// Whether the entry has been ended, or must be left as it is.
    is_ended: bool,
}

impl Claim {
    /// Claims the next entry of `pool`, if there is one.
    ///
    /// The claim is built on the connection's thread, so that it is dropped, and the entry ended, even if the caller
    /// has dropped this future before the reply came.
    pub async fn next(warehouse: &Warehouse, pool: &str, table: Option<TableName>) -> Result<Option<Self>> {
        let client = warehouse.client.clone();
        let pool = pool.to_owned();
        let claim = move |metastore: &mut dyn Metastore| {
            Ok(metastore.queue()?.claim(&pool, table.as_ref())?.map(|entry| Self { client, entry, is_ended: false }))
        };
        warehouse.client.call(claim).await
    }

    /// Ends the entry, unless it has been ended before. The call is sent at once, whether or not the future is awaited.
    pub fn end(&mut self, ending: Ending, error: Option<String>) -> impl Future<Output = Result<()>> + use<> {
        let mut entry = self.entry.clone();
        entry.error = error;
        let is_first = !std::mem::replace(&mut self.is_ended, true);
        self.client.call(move |metastore| if is_first { metastore.queue()?.end(&entry, ending) } else { Ok(()) })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        drop(self.end(Ending::Failed, Some("its worker was stopped".to_owned())));
    }
}

/// Queues a compaction of the partition, claims it and runs it. Returns `None` if there was nothing to merge.
///
/// Hive can refuse a request while the partition's last compaction is waiting to be cleaned. The error then says whose
/// cleaner has to run.
async fn compact_by_queue(
    table: &Table,
    partition: &str,
    kind: CompactionKind,
    options: &CompactOptions,
) -> Result<Option<Compaction>> {
    let refusal = match request_and_claim(table, partition, kind).await {
        Ok(claim) => return serve_claim(table, claim, options).await,
        Err(error) if error.kind() == ErrorKind::Blocked => error,
        Err(error) => return Err(error),
    };
    let mut entries = queue_entries(table).await?;
    entries.retain(|entry| entry.partition == partition);
    let uncleaned = entries.iter().rfind(|entry| entry.state == state::READY_FOR_CLEANING);
    let Some(uncleaned) = uncleaned.filter(|_| !entries.iter().any(CompactionRecord::is_pending)) else {
        return Err(refusal);
    };
    let survey = survey_partitions(table, Some(vec![partition.to_owned()]))
        .await?
        .pop()
        .map(|(_, survey)| survey)
        .transpose()?;
    if survey.and_then(|survey| survey.output(kind, &QueueCommit)).is_none() {
        // The request was only for the sake of aborted writes, whose records go when the earlier entry is cleaned.
        return Ok(None);
    }
    let advice = match uncleaned.is_in_our_pools() {
        true => format!("run `hive-acid clean {}` first", table.name()),
        false => "wait for Hive's cleaner".to_owned(),
    };
    Err(Error::new(ErrorKind::Blocked, format_args!("{refusal}: {advice}")))
}

/// Queues a compaction in a new pool that no other worker serves, and claims it.
///
/// Fails as `Blocked` if the partition has an entry already, or if another worker has taken ours.
async fn request_and_claim(table: &Table, partition: &str, kind: CompactionKind) -> Result<Claim> {
    let pool = format!("{POOL}-{:08x}", uuid::Uuid::new_v4().as_fields().0);
    let table_name = table.name().clone();
    let name = partition.to_owned();
    let requested_pool = pool.clone();
    let request = move |metastore: &mut dyn Metastore| {
        metastore.queue()?.request(&table_name, &name, kind, Some(&requested_pool))
    };
    let refusal = table.warehouse.client.call(request).await?;
    // The claim is tried even after a refusal. A request that was sent again after a lost reply is refused because of
    // the entry that it made the first time.
    if let Some(claim) = Claim::next(&table.warehouse, &pool, Some(table.name().clone())).await? {
        return Ok(claim);
    }
    let target = format!("{} {partition}", table.name());
    let target = target.trim_end();
    let has_pool = queue_entries(table).await?.iter().any(|entry| entry.pool.as_ref() == Some(&pool));
    if refusal.is_none() && !has_pool {
        let message = format!(
            "the compaction of {target} is left in the queue for Hive's workers: this Metastore has no worker \
             pools, without which we cannot take one particular request"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let reason = refusal.unwrap_or_else(|| "another worker has taken it".to_owned());
    Err(Error::new(ErrorKind::Blocked, format_args!("Hive has queued a compaction of {target} already: {reason}")))
}

/// Runs the compaction of a claimed entry, and marks the entry as failed after an error. The caller holds the table's
/// compaction lock.
pub(crate) async fn serve_claim(
    table: &Table,
    mut claim: Claim,
    options: &CompactOptions,
) -> Result<Option<Compaction>> {
    let outcome = compact_and_commit(table, &mut claim, options).await;
    match &outcome {
        // The transaction may have committed. The entry is left for the next compactor, which can see whether it did.
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => claim.is_ended = true,
        Err(error) => drop(claim.end(Ending::Failed, Some(error.to_string())).await),
        Ok(_) => {}
    }
    outcome
}

/// Runs steps 2 to 7 of the module's protocol, or refuses an entry that we cannot serve.
async fn compact_and_commit(table: &Table, claim: &mut Claim, options: &CompactOptions) -> Result<Option<Compaction>> {
    let partition = claim.entry.partition.clone();
    let client = &table.warehouse.client;
    let Some(kind) = claim.entry.kind else {
        return claim
            .end(Ending::Refused, Some("hive-acid runs only minor and major compactions".into()))
            .await
            .map(|()| None);
    };
    if partition.is_empty() && table.definition.is_partitioned() {
        let reason = "the table is partitioned, but the request names no partition";
        return claim.end(Ending::Refused, Some(reason.into())).await.map(|()| None);
    }
    let job = Job::start(table, &partition, kind).await?;
    let (txn, _) = job.snapshot.origin_table()?;
    claim.entry.txn = txn.lease.txn();
    claim.entry.highest_write_id = Some(job.survey.view.write_ids.high_watermark());
    let storage = job.snapshot.storage.clone();
    let location = job.survey.partition.location.clone();
    let entry = claim.entry.clone();
    let owner = blocking::run(move || storage.owner(&location)).await?.unwrap_or_else(|| client.user().to_owned());
    client.call(move |metastore| metastore.queue()?.start(&entry, &owner)).await?;

    let (directories, done) = match &job.output {
        Some(output) => {
            let (directories, counts) = job.write(output, options).await?;
            (directories, Some(job.survey.describe(kind, output, Some(counts))))
        }
        None => (Vec::new(), None),
    };
    // The entry may no longer be ours: the Metastore lets anyone end an entry, and gives one that takes too long to
    // another worker. We must then neither commit nor end it.
    let is_our_entry = |entry: &CompactionRecord| {
        (entry.id, &entry.worker, entry.txn) == (claim.entry.id, &claim.entry.worker, claim.entry.txn)
    };
    if !queue_entries(table).await?.iter().any(|entry| entry.state == state::WORKING && is_our_entry(entry)) {
        claim.is_ended = true;
        let cause = "its queue entry was ended, or given to another worker, while it ran";
        return Err(Error::conflict(format_args!("compaction {} was not published: {cause}", claim.entry.id)));
    }
    // Once the commit is sent, only its outcome can tell how the entry must end. If this future is dropped while it
    // waits, the claim must not mark a committed compaction as failed.
    claim.is_ended = true;
    let committed = txn.commit(move |outcome| {
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            directories.into_iter().for_each(Scratch::keep);
        }
    });
    let committed = committed.await;
    claim.is_ended = false;
    committed?;

    // Even with no output, an entry that is marked as compacted makes Hive's cleaner visit the partition.
    let needs_cleaning = job.survey.backlog.aborted > 0 || job.survey.listing.has_obsolete();
    match done.is_some() || needs_cleaning {
        true => claim.end(Ending::Compacted, None).await?,
        false => claim.end(Ending::Refused, Some("there is nothing to compact".into())).await?,
    }
    Ok(done)
}

/// Ends the entries of compactors of ours that have died, which Hive would leave for hours.
///
/// The caller holds the table's compaction lock. An entry is left alone if one of Hive's workers has it, or if its
/// transaction is still open, since the outcome is not known until that transaction ends.
async fn end_orphaned_entries(table: &Table) -> Result<()> {
    let client = &table.warehouse.client;
    let mut entries = queue_entries(table).await?;
    entries.retain(|entry| entry.is_pending() && entry.is_in_our_pools());
    for mut entry in entries {
        let txns = client.call(|metastore| metastore.valid_txns()).await?;
        let age = entry.started.and_then(|started| started.elapsed().ok()).unwrap_or_default();
        let ending = match entry.txn {
            _ if entry.worker.as_ref().is_some_and(|worker| !worker.starts_with(POOL)) => continue,
            Some(txn) if txns.is_valid(txn) => Ending::Compacted,
            Some(txn) if txns.is_aborted(txn) => Ending::Failed,
            // An entry of a random pool is only pending while its compactor holds the compaction lock, so that
            // compactor is dead. An entry of the shared pool may belong to a service that is waiting for the lock that
            // we hold, so it is ended only when that wait must be over.
            None if entry.pool.as_deref() != Some(POOL)
                || age > table.warehouse.settings.lock_timeout.max(client.dialect().txn_timeout).saturating_mul(2) =>
            {
                Ending::Failed
            }
            _ => continue,
        };
        entry.error = Some("its worker has died".to_owned());
        client.call(move |metastore| metastore.queue()?.end(&entry, ending)).await?;
    }
    Ok(())
}

/// Marks as cleaned those of our entries of which nothing is left to remove. Hive 4's cleaner would do so, but it may
/// be turned off.
///
/// Marking an entry drops the records of the aborted writes up to its highest write id, after which any rows of theirs
/// would count as committed. An entry therefore stays while its partition has an aborted directory, has an obsolete
/// directory or an aborted write at or below that id, or has another compaction queued or running.
async fn close_cleaned_entries(table: &Table) -> Result<()> {
    let all = queue_entries(table).await?;
    let is_ready = |entry: &&CompactionRecord| {
        let is_busy = all.iter().any(|other| other.is_pending() && other.partition == entry.partition);
        entry.state == state::READY_FOR_CLEANING && entry.is_in_our_pools() && !is_busy
    };
    let ready: Vec<&CompactionRecord> = all.iter().filter(is_ready).collect();
    if ready.is_empty() {
        return Ok(());
    }
    let mut names = if table.definition.is_partitioned() { table.partitions().await? } else { vec![String::new()] };
    names.retain(|name| ready.iter().any(|entry| entry.partition == *name));
    let snapshot = table.snapshot_of(Some(names), Purpose::Declared).await?;
    for (partition, listing) in snapshot.listings().await? {
        let has_aborted_output = listing.directories.iter().any(|directory| directory.state == State::Aborted);
        let first_aborted = aborted_writes(listing.directories.iter(), &snapshot.view).pop_first();
        let obsolete = listing
            .directories
            .iter()
            .filter(|directory| directory.state == State::Obsolete)
            .map(|directory| directory.candidate.name.max);
        let first_left = obsolete.chain(first_aborted).min();
        for &entry in ready.iter().filter(|entry| entry.partition == partition.name && !has_aborted_output) {
            if entry
                .highest_write_id
                .is_some_and(|highest| highest > 0 && first_left.is_none_or(|first| first > highest))
            {
                let entry = entry.clone();
                table.warehouse.client.call(move |metastore| metastore.queue()?.end(&entry, Ending::Cleaned)).await?;
            }
        }
    }
    snapshot.close().await
}
