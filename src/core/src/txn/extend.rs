//! Adds tables, partitions or stronger operations to a transaction that has already begun.
//!
//! The statements after SQL's `BEGIN` need this, since their tables are not known in advance. The steps are those of
//! `begin`, but the transaction keeps its snapshot, so the new locks are later than the snapshot. Each view records
//! what has committed since, which lets a scan notice a cleaning, and a statement notice a conflict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hive_acid_common::{Error, Result, Settings};
use hive_acid_metastore::{Client, HeldLock, LockComponent, Operation, TableName};

use super::begin::{Access, Accesses, ResolvedTable, allocate_write_ids, look_up, register_reader, views_of, widened};
use super::locks::missing_locks;
use super::overwrites::wait_for_lower_writes;
use super::{Lease, TableView, Txn};
use crate::table::partition_matches;

/// Returns `txn` with the accesses in `more` added. The new tables are seen as of the original snapshot.
///
/// Unlike [`begin`](super::begin()), this cannot start again. Two transactions can therefore wait for each other until
/// the lock timeout, and a conflict with a later write is found only when a statement finishes.
pub async fn extend(client: &Client, txn: &Txn, more: BTreeMap<TableName, Access>, settings: &Settings) -> Result<Txn> {
    let merged = |(name, access): (TableName, Access)| match txn.tables.get(&name) {
        Some(table) => (name, table.access.clone().and(access)),
        None => (name, access),
    };
    let more = widened(more, |scope| scope.includes_read);
    let accesses: Arc<BTreeMap<_, _>> = Arc::new(more.into_iter().map(merged).collect());
    let mut extended = txn.clone();
    let expected = look_up(client, &accesses).await?;
    check_nothing_was_dropped(txn, &accesses, &expected)?;
    let request = missing_locks(client.dialect(), &expected, &accesses, &mut extended.locked);
    // Everything is locked already, so only the declared accesses change.
    if request.is_empty() {
        for (found, (name, access)) in expected.into_iter().zip(accesses.iter()) {
            let table = TableView {
                access: access.for_table(&found.spec),
                partitions: found.partitions,
                written: found.written,
                ..txn.table(name)?.clone()
            };
            extended.tables.insert(name.clone(), table);
        }
        return Ok(extended);
    }

    check_no_one_waits_for(client, txn, &request).await?;
    let write_ids = allocate_write_ids(client, &txn.lease, &accesses).await?;
    match txn.lease.txn() {
        Some(_) => drop(txn.lease.lock(request, settings.lock_timeout).await?),
        None if accesses.values().all(|access| access.operation == Operation::Read) => {
            extended.outer_locks.push(Arc::new(Lease::lock_outside_txn(client, request, settings.lock_timeout).await?))
        }
        None => return Err(Error::invalid("on Hive 2, a transaction that will write must be begun as open-ended")),
    }

    wait_for_lower_writes(client, &txn.lease, &accesses, &expected, &write_ids, settings.lock_timeout).await?;
    register_reader(client, &txn.lease, &accesses).await?;
    let at_snapshot = views_of(client, &accesses, Some(txn.txns.clone())).await?.1;
    let now = views_of(client, &accesses, None).await?.1;
    let locked = look_up(client, &accesses).await?;
    check_nothing_was_dropped(txn, &accesses, &locked)?;
    for ((((before, found), mut view), now), (name, access)) in
        expected.into_iter().zip(locked).zip(at_snapshot).zip(now).zip(accesses.iter())
    {
        found.check_unchanged(&before, &now, write_ids.get(name).copied())?;
        let was_locked =
            |partition: &String| partition.is_empty() || txn.locked.contains_key(&(name.clone(), partition.clone()));
        let all_were_locked = txn.tables.get(name).is_some_and(|table| !table.view.locked_late)
            && before.partitions.iter().all(was_locked);
        // The writes that have committed since the snapshot are the ones that a statement can conflict with. A
        // partition that was not locked from the start may also have been compacted and cleaned meanwhile.
        view.committed = now.write_ids;
        view.locked_late = !all_were_locked;
        // The partitions from before the wait are enough: one that appeared later has no row that the snapshot sees.
        let mut table = before.into_view(access, view, &txn.lease, write_ids.get(name).copied());
        if let Some(earlier) = txn.tables.get(name).filter(|earlier| !earlier.first_listed.is_empty()) {
            table.first_listed = Arc::clone(&earlier.first_listed);
        }
        extended.tables.insert(name.clone(), table);
    }
    Ok(extended)
}

/// Fails as a conflict if a partition that is now to be read has been dropped since the transaction first read its
/// table. No lock of ours kept it, and its rows would be missing from the snapshot.
fn check_nothing_was_dropped(txn: &Txn, accesses: &Accesses, tables: &[ResolvedTable]) -> Result<()> {
    for (found, (name, access)) in tables.iter().zip(accesses.iter()) {
        let Some((earlier, scope)) = txn.tables.get(name).zip(access.for_table(&found.spec).reads) else { continue };
        let existing = BTreeSet::from_iter(&found.existing);
        for partition in earlier.first_listed.iter().filter(|partition| !existing.contains(partition)) {
            if partition_matches(&found.spec.partition_columns, partition, &scope)? {
                return Err(Error::conflict(format_args!(
                    "{partition} of {name} was dropped after the transaction began"
                )));
            }
        }
    }
    Ok(())
}

/// Fails as a conflict if `request` would deadlock with someone who is waiting for a lock that `txn` already holds.
///
/// The Metastore grants locks in the order of their requests, and detects no deadlocks. Our request would wait for one
/// of theirs, and theirs for our transaction to end.
async fn check_no_one_waits_for(client: &Client, txn: &Txn, request: &[LockComponent]) -> Result<()> {
    let held: BTreeSet<&TableName> =
        request.iter().map(|component| &component.table).filter(|name| txn.tables.contains_key(name)).collect();
    for name in held {
        let table = name.clone();
        let locks = client.call(move |metastore| metastore.locks(Some(&table))).await?;
        let holders = Vec::from_iter(txn.outer_locks.iter().chain([&txn.lease]).map(|lease| lease.holder()));
        let (ours, others): (Vec<_>, Vec<_>) = locks.iter().partition(|lock| holders.contains(&lock.holder()));
        let waits_for_us = |other: &&&HeldLock| {
            !other.status.acquired
                && ours.iter().any(|held| held.conflicts_with(other.partition.as_deref(), other.mode))
        };
        let blocks_request = |lock: &HeldLock| {
            let mut wanted = request.iter().filter(|wanted| wanted.table == *name);
            wanted.any(|wanted| lock.conflicts_with(wanted.partition.as_deref(), wanted.mode))
        };
        let blocks_us =
            |other: &&&HeldLock| others.iter().any(|lock| lock.holder() == other.holder() && blocks_request(lock));
        if let Some(other) = others.iter().filter(waits_for_us).find(blocks_us) {
            return Err(Error::conflict(format_args!(
                "cannot take another lock on {name}: {other} waits for our first lock, so we would deadlock"
            )));
        }
    }
    Ok(())
}
