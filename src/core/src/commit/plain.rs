//! Finishes the statements that write to a table that is not transactional.
//!
//! Such a table has no write ids, so its readers see each file as soon as it has a visible name. The files therefore stay
//! hidden until every statement of the transaction has succeeded, and `write::replace` then moves them under the
//! transaction's exclusive lock.

use std::sync::atomic::Ordering;

use hive_acid_common::{Error, Result, blocking};
use hive_acid_metastore::{AddedFiles, Metastore, Partition, TableWrite};
use hive_acid_storage::{Location, Scratch};

use crate::api::Transaction;
use crate::catalog::replication::{checksums, is_replication_source};
use crate::commit::written::register_partitions;
use crate::write::WriteResult;
use crate::write::replace::{Delivery, Moves, check_no_log, visible_contents};

/// A finished statement whose files are still hidden. Dropping it removes them.
#[derive(Debug)]
pub(crate) struct StagedStatement {
    pub write: TableWrite,
    overwrites: bool,
    /// The hidden directory that holds all the statement's files.
    staging: Scratch,
    /// Each directory in `staging`, with the partition that its files go to.
    directories: Vec<(Location, Partition)>,
}

/// Makes a finished statement part of the transaction: creates its missing partitions, and checks that each can take
/// the files.
pub(crate) async fn add_statement(
    transaction: &mut Transaction,
    write: TableWrite,
    result: WriteResult,
    staging: Scratch,
    overwrites: bool,
) -> Result<()> {
    let table = transaction.txn.table(&write.table)?.clone();
    let storage = transaction.warehouse.storage.clone();
    let partitions = register_partitions(transaction, &table, &write, &result.directories, overwrites).await?;
    let mut locations = Vec::from_iter(partitions.iter().map(|partition| partition.location.clone()));
    locations.sort();
    if let Some([shared, _]) = locations.array_windows().find(|[one, other]| overwrites && one == other) {
        return Err(Error::invalid("two partitions have this directory, so one would overwrite the other").at(shared));
    }
    locations.push(table.definition.directory()?.clone());
    blocking::run(move || check_no_log(&storage, &locations)).await?;
    let storage = transaction.warehouse.storage.clone();
    let must_be_empty = table.definition.is_on("immutable") && !overwrites;
    let name = write.table.clone();
    let check = move |partition: Partition| match visible_contents(&storage, &partition.location)? {
        contents if must_be_empty && !contents.is_empty() => {
            let message = format!("{name} has immutable=true, so only an overwrite can change what has been written");
            Err(Error::invalid(message).at(&partition.location))
        }
        _ => Ok(()),
    };
    blocking::map(partitions.clone(), transaction.warehouse.storage.execution().listing_threads(), check).await?;
    let directories = result.directories.into_iter().map(|staged| staged.location).zip(partitions).collect();
    let written = transaction.written.entry(write.table.clone()).or_default();
    written.plain.push(StagedStatement { write, overwrites, staging, directories });
    Ok(())
}

/// Moves the files of all the statements into their partitions, or of none.
///
/// The statistics go first, since Hive would answer `count(*)` from them. The connection's thread does the work, so that
/// it ends before the lock is released, even if this future is dropped.
pub(crate) async fn publish(transaction: &Transaction, mut statements: Vec<StagedStatement>) -> Result<()> {
    statements.retain(|statement| !statement.directories.is_empty());
    if statements.is_empty() {
        return Ok(());
    }
    transaction.txn.confirm().await?;
    let warehouse = &transaction.warehouse;
    let storage = warehouse.storage.clone();
    let mut replicated = Vec::new();
    for StagedStatement { write, .. } in &statements {
        replicated.extend(is_replication_source(warehouse, &write.table).await?.then(|| write.table.clone()));
    }
    let publish_all = move |metastore: &mut dyn Metastore| {
        for StagedStatement { write, directories, .. } in &statements {
            let names = directories.iter().map(|(_, partition)| partition.name.clone());
            metastore.invalidate_statistics(write, &Vec::from_iter(names.filter(|name| !name.is_empty())))?;
        }
        let notifies = metastore.dialect()?.has_dml_events;
        let mut moves = Moves::new(&storage);
        let mut events = Vec::new();
        let mut to_recycle = Vec::new();
        let mut outcome = Ok(());
        for StagedStatement { write, overwrites, staging, directories } in statements {
            for (staged, Partition { name, location, .. }) in directories {
                let delivery = Delivery { staged: &staged, directory: &location, replaces: overwrites };
                outcome = outcome.and_then(|()| moves.deliver(&delivery)).map(|files| {
                    let is_replicated = replicated.contains(&write.table);
                    let checksums = if is_replicated && notifies { checksums(&storage, &files) } else { Vec::new() };
                    to_recycle.extend((is_replicated && overwrites).then(|| delivery.replaced()));
                    events.push((write.clone(), AddedFiles { partition: name, replaces: overwrites, files, checksums }))
                });
            }
            moves.remove_at_end(staging);
        }
        let announce =
            |()| events.iter().filter(|_| notifies).try_for_each(|(write, added)| metastore.notify(write, added));
        let outcome = outcome.and_then(announce);
        // Recycled files could not be moved back, so this comes last, and its failure does not undo the write.
        for replaced in to_recycle.iter().filter(|_| outcome.is_ok()) {
            let exists = storage.list_if_there(replaced).is_ok_and(|entries| entries.is_some());
            if exists && let Err(error) = metastore.recycle(replaced) {
                tracing::warn!("the replaced files were not kept for the replicas: {error}");
            }
        }
        moves.finish(outcome)
    };
    // If the caller drops this future, the id stays in the set, and `Warehouse::flush` reports the unknown outcome.
    let txn = transaction.id().unwrap_or(0);
    warehouse.unanswered().insert(txn);
    let outcome = warehouse.client.call(publish_all).await;
    warehouse.unanswered().remove(&txn);
    warehouse.commits.fetch_add(u64::from(outcome.is_ok() && transaction.written.is_empty()), Ordering::Relaxed);
    outcome
}
