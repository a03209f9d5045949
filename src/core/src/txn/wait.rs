//! Waits for everyone who may still be reading a table's old files.
//!
//! Our cleaner must not remove a directory that an open snapshot has selected. After it has found what is obsolete, it
//! notes the table's [`Readers`] and waits until they are gone. Whoever comes later sees the compaction's output, and
//! does not need its inputs. `doctor` uses the same list to tell who holds up cleaning.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::{Client, HeldLock, Metastore, TableName, TxnInfo};

use super::Backoff;

/// The locks and transactions that may have had a snapshot of a table at one moment, and are not known to have ended.
#[derive(Debug)]
pub struct Readers {
    client: Client,
    table: TableName,
    /// The locks on the table and its partitions, one for each request.
    pub locks: Vec<HeldLock>,
    /// The open transactions that held no lock on the table, but may read it.
    pub txns: Vec<TxnInfo>,
}

impl Readers {
    /// Notes the table's current readers. Open transactions count as well as lock holders, because Hive takes its
    /// snapshot before its locks.
    pub async fn of(client: &Client, table: &TableName) -> Result<Self> {
        let name = table.clone();
        let (locks, txns) = client.call(move |metastore| current_readers(metastore, &name)).await?;
        Ok(Self { client: client.clone(), table: table.clone(), locks, txns })
    }

    /// Leaves out a transaction of the caller's, for which it would wait for ever.
    pub fn except(mut self, txn: i64) -> Self {
        self.locks.retain(|lock| lock.txn != Some(txn));
        self.txns.retain(|other| other.id != txn);
        self
    }

    /// Forgets the readers that have ended, and describes one that remains.
    async fn first_remaining(&mut self) -> Result<Option<String>> {
        if !self.locks.is_empty() || !self.txns.is_empty() {
            let now = Self::of(&self.client, &self.table).await?;
            self.locks.retain(|lock| now.locks.iter().any(|current| current.status.id == lock.status.id));
            // A transaction that has locked the table since it was noted still reads its earlier snapshot.
            let has_locked = |txn: &TxnInfo| now.locks.iter().any(|lock| lock.txn == Some(txn.id));
            self.txns.retain(|txn| has_locked(txn) || now.txns.iter().any(|current| current.id == txn.id));
        }
        let txn = self.txns.first().map(|txn| format!("transaction {} of {}", txn.id, txn.owner));
        Ok(self.locks.first().map(ToString::to_string).or(txn))
    }

    /// Waits until all these readers have ended, or fails as `Blocked` after `timeout`. A further call goes on waiting
    /// for the same readers. `undone` says for the error what the table then was not, such as "cleaned".
    pub async fn wait(&mut self, timeout: Duration, undone: &str) -> Result<()> {
        let start = Instant::now();
        let mut backoff = Backoff::new(self.client.execution());
        let mut is_logged = false;
        while let Some(reader) = self.first_remaining().await? {
            if start.elapsed() >= timeout {
                let message = format!("{} was not {undone}: {reader} may still be reading the old files", self.table);
                return Err(Error::new(ErrorKind::Blocked, message));
            }
            if !std::mem::replace(&mut is_logged, true) {
                tracing::info!("waiting for {reader}, which may still be reading the old files");
            }
            backoff.pause().await;
        }
        Ok(())
    }
}

/// Returns the locks on the table, and the other open transactions that may read it.
fn current_readers(metastore: &mut dyn Metastore, table: &TableName) -> Result<(Vec<HeldLock>, Vec<TxnInfo>)> {
    let mut txns = metastore.transactions()?;
    let mut locks = metastore.locks(Some(table))?;
    txns.retain(|txn| !txn.aborted);
    // Hive asks for all its locks at once, so a transaction that has locked only other tables does not read this one.
    // That does not hold on Hive 4, which can read without a lock.
    if !metastore.dialect()?.has_lockless_reads && !txns.is_empty() {
        let all = metastore.locks(None)?;
        let elsewhere: BTreeSet<i64> = all.iter().filter_map(|lock| lock.txn).collect();
        locks = all.into_iter().filter(|lock| lock.target == table.to_string()).collect();
        txns.retain(|txn| !elsewhere.contains(&txn.id));
    }
    txns.retain(|txn| locks.iter().all(|lock| lock.txn != Some(txn.id)));
    locks.dedup_by_key(|lock| lock.status.id);
    Ok((locks, txns))
}

#[cfg(test)]
mod tests {
    use hive_acid_common::Settings;
    use hive_acid_metastore::LockComponent;

    use super::*;
    use crate::Warehouse;

    #[tokio::test]
    async fn a_transaction_that_locks_the_table_after_it_was_noted_is_still_waited_for() {
        let directory = tempfile::tempdir().unwrap();
        let warehouse = Warehouse::embedded(directory.path(), Settings::default()).await.unwrap();
        let client = &warehouse.client;
        let table = TableName::new("default", "t").unwrap();
        let txn = client.call(|metastore| metastore.open_txn()).await.unwrap();
        let mut readers = Readers::of(client, &table).await.unwrap();

        let read = LockComponent::read(&table, None);
        client.call(move |metastore| metastore.lock(Some(txn), &[read])).await.unwrap();
        assert_eq!(
            readers.wait(Duration::ZERO, "cleaned").await.map_err(|error| error.kind()),
            Err(ErrorKind::Blocked)
        );

        client.call(move |metastore| metastore.commit_txn(txn)).await.unwrap();
        readers.wait(Duration::ZERO, "cleaned").await.unwrap();
    }
}
