//! Ends a transaction: the steps of its commit, and its abort.
//!
//! By then `written` holds the directories of all finished statements. The parent module lists the steps, and the race
//! that each prevents.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hive_acid_common::{Error, ErrorKind, Result, blocking};
use hive_acid_metastore::{Metastore, TableName};
use hive_acid_storage::Scratch;

use crate::api::{Commit, Transaction, Warehouse};
use crate::catalog::replication::is_replication_source;
use crate::commit::plain;
use crate::maintenance::automatic::maintain_later;
use crate::txn::record_for_waiting_overwrites;

/// Prepares the transaction, sends its commit, and keeps or removes its directories according to the outcome.
///
/// A failure before the commit is sent aborts the transaction. Once it is sent, the directories are removed only if the
/// transaction has certainly not committed.
pub(crate) async fn commit(mut transaction: Transaction) -> Result<Commit> {
    let writes =
        transaction.txn.tables.iter().filter_map(|(name, table)| Some((name.clone(), table.write.as_ref()?.write_id)));
    let commit = Commit { txn: transaction.id(), write_ids: writes.collect() };
    let plain_statements = Vec::from_iter(transaction.written.values_mut().flat_map(|written| written.plain.drain(..)));
    let plain_table = plain_statements.first().map(|statement| statement.write.table.clone());
    let prepared = async {
        prepare(&mut transaction).await?;
        plain::publish(&transaction, plain_statements).await
    };
    if let Err(error) = prepared.await {
        // If the abort fails too, the Metastore aborts the transaction when it times out.
        let _ = transaction.abort().await;
        return Err(error);
    }
    let touched: Vec<(TableName, Vec<String>)> = transaction
        .written
        .iter()
        .map(|(name, written)| (name.clone(), written.partitions.keys().cloned().collect()))
        .collect();
    let partitions =
        std::mem::take(&mut transaction.written).into_values().flat_map(|written| written.partitions.into_values());
    let visible: Vec<Scratch> = partitions.flat_map(|partition| partition.visible).collect();
    // If the caller drops this future, the id stays in the set, and `Warehouse::flush` reports the unknown outcome.
    let writing_txn = commit.txn.filter(|_| !commit.write_ids.is_empty());
    transaction.warehouse.unanswered().extend(writing_txn);
    // The closure runs on the connection's thread, so the directories follow the outcome even if no one awaits it.
    // Unless they are kept, dropping `visible` removes them.
    let outcome = transaction.txn.commit(move |outcome| {
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            visible.into_iter().for_each(Scratch::keep);
        }
    });
    let outcome = match (outcome.await, plain_table) {
        // The commit had only a lock to release, and the Metastore releases that by itself.
        (Err(_), Some(_)) if commit.write_ids.is_empty() => Ok(()),
        // This must not count as a conflict, after which a caller would write the same rows again.
        (Err(error), Some(table)) => Err(Error::new(
            ErrorKind::OutcomeUnknown,
            format_args!("{table} has been written, but the commit to the transactional tables has failed: {error}"),
        )),
        (outcome, _) => outcome,
    };
    transaction.warehouse.unanswered().retain(|&txn| Some(txn) != writing_txn);
    if outcome.is_ok() {
        transaction.warehouse.commits.fetch_add(u64::from(!touched.is_empty()), Ordering::Relaxed);
        maintain_later(&transaction.warehouse, &transaction.txn, touched);
    }
    outcome.map(|()| commit).map_err(|error| match error.kind() {
        ErrorKind::OutcomeUnknown => error.context(describe_writes(&transaction)),
        _ => error,
    })
}

/// Lists the write id in each table, with which a user can find out whether the commit happened.
fn describe_writes(transaction: &Transaction) -> String {
    let writes = transaction.txn.tables.values().filter_map(|table| table.write.as_ref());
    writes.map(|write| format!("write {} of {}", write.write_id, write.table)).collect::<Vec<_>>().join(", ")
}

/// Takes the steps that precede the commit: invalidates the statistics, confirms the transaction, finalizes the
/// partitions, notifies the listeners, and makes Hive's waiting overwrites start again.
async fn prepare(transaction: &mut Transaction) -> Result<()> {
    transaction.check_not_broken().and_then(|()| transaction.txn.check())?;
    transaction.written.retain(|_, written| !written.partitions.is_empty());
    if transaction.written.is_empty() {
        return Ok(());
    }
    let Warehouse { client, storage, .. } = transaction.warehouse.clone();
    let mut writes = Vec::new();
    for (name, written) in &transaction.written {
        let write = transaction.txn.write(name)?.clone();
        let partitions: Vec<String> = written.partitions.keys().filter(|name| !name.is_empty()).cloned().collect();
        writes.push((write.clone(), partitions.clone()));
        client.call(move |metastore| metastore.invalidate_statistics(&write, &partitions)).await?;
    }
    transaction.txn.confirm().await?;
    let txn = Arc::clone(&transaction.txn);
    let mut written = std::mem::take(&mut transaction.written);
    let dialect = client.dialect().clone();
    let mut replicated = Vec::new();
    for name in written.keys().filter(|_| dialect.has_dml_events) {
        replicated.extend(is_replication_source(&transaction.warehouse, name).await?.then(|| name.clone()));
    }
    let finalize = move || {
        let mut events = Vec::new();
        for (name, of_table) in &mut written {
            let write = txn.write(name)?;
            of_table.finalize(&storage, txn.table(name)?, write, &dialect)?;
            let added = if dialect.has_dml_events {
                of_table.added_files(&storage, replicated.contains(name))?
            } else {
                Vec::new()
            };
            events.extend(added.into_iter().map(|added| (write.clone(), added)));
        }
        Ok((written, events))
    };
    let events;
    (transaction.written, events) = blocking::run(finalize).await?;
    let announce = move |metastore: &mut dyn Metastore| {
        events.iter().try_for_each(|(write, added)| metastore.notify(write, added))?;
        record_for_waiting_overwrites(metastore, &writes)
    };
    client.call(announce).await
}

/// Removes the transaction's directories, and then aborts it. In the other order, the Metastore could forget the
/// aborted transaction while its files are still there, and they would count as committed.
pub(crate) async fn abort(mut transaction: Transaction) -> Result<()> {
    let files = std::mem::take(&mut transaction.written);
    blocking::run(move || {
        drop(files);
        Ok(())
    })
    .await?;
    transaction.txn.release().await
}
