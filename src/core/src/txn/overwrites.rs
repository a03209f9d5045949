//! Keeps an overwrite on Hive 4 from hiding an insert that it has not seen.
//!
//! A base hides every delta with a lower write id, and on Hive 4 the locks alone do not put an insert and an overwrite
//! in a safe order. [`wait_for_lower_writes`] protects Hive's inserts from our overwrites, when a transaction begins.
//! [`record_for_waiting_overwrites`] protects our inserts from Hive's overwrites, just before a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::{Client, HeldLock, LockComponent, LockMode, Metastore, Operation, TableName, TableWrite};

use super::begin::{Accesses, ResolvedTable};
use super::locks::can_lock;
use super::{Backoff, Lease};

/// Makes an overwrite of ours, which already holds its lock, wait until every write with a lower write id has ended.
///
/// With `hive.txn.xlock.write=true`, Hive's inserts take only `SHARED_READ`, which our `EXCL_WRITE` does not block. Our
/// base would hide such an insert if its write id is lower. If a lower write may itself be waiting for our lock, this
/// fails as a conflict, so that the overwrite lets that write pass and starts again.
pub(super) async fn wait_for_lower_writes(
    client: &Client,
    lease: &Lease,
    accesses: &Accesses,
    tables: &[ResolvedTable],
    write_ids: &BTreeMap<TableName, i64>,
    timeout: Duration,
) -> Result<()> {
    if !client.dialect().has_exclusive_write_locks {
        return Ok(());
    }
    for (found, (name, access)) in tables.iter().zip(accesses.iter()) {
        let Some(&write_id) = write_ids.get(name).filter(|_| access.operation == Operation::Overwrite) else {
            continue;
        };
        let start = Instant::now();
        let mut backoff = Backoff::new(client.execution());
        // A transaction that opens after this call gets a higher write id than ours.
        let last_txn = client.call(|metastore| metastore.valid_txns()).await?.high_watermark();
        loop {
            let table = name.clone();
            let partitions = found.written.clone();
            let our_txn = lease.txn();
            let find_lower = move |metastore: &mut dyn Metastore| match partitions {
                Some(partitions) if are_all_elsewhere(metastore, &table, &partitions, our_txn, last_txn)? => Ok(None),
                _ => lower_open_write(metastore, &table, write_id, last_txn),
            };
            let Some(lower) = client.call(find_lower).await? else { break };
            if start.elapsed() >= timeout {
                let message =
                    format!("cannot overwrite {name}: gave up after {timeout:?} of waiting for open write {lower}");
                return Err(Error::new(ErrorKind::Blocked, message));
            }
            backoff.pause().await;
        }
    }
    Ok(())
}

/// Whether the locks of the other open transactions up to `last_txn` show that none writes to these partitions.
///
/// Hive asks for all of a statement's locks at once. A transaction of ours may ask for more, but it then waits for our
/// lock, and finds our base afterwards.
fn are_all_elsewhere(
    metastore: &mut dyn Metastore,
    table: &TableName,
    partitions: &BTreeSet<String>,
    our_txn: Option<i64>,
    last_txn: i64,
) -> Result<bool> {
    let txns = metastore.valid_txns()?;
    let locks = metastore.locks(None)?;
    let target = table.to_string();
    let is_ours = |name: &String| !can_lock(name) || partitions.iter().any(|ours| ours.eq_ignore_ascii_case(name));
    let is_here = |lock: &&HeldLock| lock.target == target && lock.partition.as_ref().is_none_or(is_ours);
    let with_locks = BTreeSet::from_iter(locks.iter().filter_map(|lock| lock.txn));
    let here = BTreeSet::from_iter(locks.iter().filter(is_here).filter_map(|lock| lock.txn));
    let mut others = txns.open().filter(|&txn| txn <= last_txn && Some(txn) != our_txn);
    Ok(others.all(|txn| with_locks.contains(&txn) && !here.contains(&txn)))
}

/// Returns the table's lowest open write id, if that is below `write_id`.
///
/// Fails as a conflict if a transaction up to `last_txn` is then waiting for a lock on the table. That transaction may
/// have the lower write id, in which case each would wait for the other.
fn lower_open_write(
    metastore: &mut dyn Metastore,
    table: &TableName,
    write_id: i64,
    last_txn: i64,
) -> Result<Option<i64>> {
    let txns = metastore.valid_txns()?;
    let Some(lower) = metastore.valid_write_ids(table, &txns)?.open().next().filter(|&lowest| lowest < write_id) else {
        return Ok(None);
    };
    let may_be_lower = |lock: &HeldLock| !lock.status.acquired && lock.txn.is_some_and(|txn| txn <= last_txn);
    match metastore.locks(Some(table))?.into_iter().find(may_be_lower) {
        Some(lock) => Err(Error::conflict(format_args!(
            "cannot overwrite {table} yet: {lock} is waiting to write to it, and must go first"
        ))),
        None => Ok(Some(lower)),
    }
}

/// Makes an overwrite of Hive's that is waiting for one of our inserts start again. Call this just before the commit,
/// with each write and its partitions.
///
/// Hive 4 takes its snapshot before its locks, and afterwards notices only an UPDATE or a DELETE that has committed
/// meanwhile (`LatestTxnIdInConflictHandler`). `INSERT OVERWRITE TABLE t SELECT … FROM t` would thus wait for our
/// insert, and then drop its rows. While such a statement may be waiting, the insert is therefore recorded as an update
/// too. It is not always recorded so, because the Metastore then aborts any update of Hive's that is running on the
/// same partition.
pub fn record_for_waiting_overwrites(
    metastore: &mut dyn Metastore,
    writes: &[(TableWrite, Vec<String>)],
) -> Result<()> {
    if !metastore.dialect()?.has_exclusive_write_locks {
        return Ok(());
    }
    let is_insert = |(write, _): &&(TableWrite, Vec<String>)| write.operation == Operation::Insert;
    for (write, partitions) in writes.iter().filter(is_insert) {
        if !metastore.locks(Some(&write.table))?.iter().any(|lock| may_be_waiting_overwrite(lock, partitions)) {
            continue;
        }
        if partitions.is_empty() {
            // The request records the update whether or not its lock is granted.
            let record = LockComponent::write(&write.table, Operation::Update, LockMode::SharedRead);
            metastore.lock(Some(write.txn), &[record])?;
        } else {
            metastore.record_partitions(&TableWrite { operation: Operation::Update, ..write.clone() }, partitions)?;
        }
        // A transaction that has only inserted must not be aborted for conflicting with a real update.
        if writes.iter().all(|write| is_insert(&write)) {
            metastore.waive_conflict_check(write.txn)?;
        }
    }
    Ok(())
}

/// Whether `lock` may belong to an overwrite of Hive's that waits for one of `partitions`. Our overwrites do not count,
/// since they take their snapshots after their locks.
fn may_be_waiting_overwrite(lock: &HeldLock, partitions: &[String]) -> bool {
    // Hive 4.0 escapes the partition name in a lock a second time, so a name with `%` may match any partition.
    let may_be_written =
        |name: &String| name.contains('%') || partitions.iter().any(|written| written.eq_ignore_ascii_case(name));
    !lock.status.acquired
        && !lock.mode.allows(LockMode::SharedWrite)
        && !lock.is_ours()
        && lock.partition.as_ref().is_none_or(may_be_written)
}
