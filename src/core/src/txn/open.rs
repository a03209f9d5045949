//! An open transaction: its lease, its snapshot, and each of its tables as that snapshot has it.
//!
//! `begin` and `extend` build a [`Txn`]. The public `Snapshot` and `Transaction` both wrap one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hive_acid_common::{Error, Result};
use hive_acid_metastore::{Operation, TableDefinition, TableName, TableWrite, ValidIds};

use super::locks::Locked;
use super::{Access, Lease};
use crate::layout::select::View;
use crate::table::TableSpec;

/// One table as a transaction sees it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct TableView {
    /// What the transaction has declared that it will do with the table.
    pub access: Access,
    /// The table's definition, checked after the table was locked.
    pub definition: TableDefinition,
    /// What the definition means for the table's files.
    pub spec: Arc<TableSpec>,
    /// The write ids and transactions that the snapshot sees, including the write id in `write`.
    pub view: View,
    /// The names of the partitions that may be read. An unpartitioned table has one, whose name is empty.
    pub partitions: Vec<String>,
    /// The names of the partitions that the table had when the transaction first read it.
    #[serde(skip)]
    pub first_listed: Arc<Vec<String>>,
    /// The only partitions that may be written, if the transaction has not locked the whole table for its write.
    #[serde(default)]
    pub written: Option<BTreeSet<String>>,
    /// The transaction's write to the table. `None` if the table is only read.
    pub write: Option<TableWrite>,
}

/// An open transaction, or the locks of a reader on Hive 2. Clones share the leases.
#[derive(Clone, Debug)]
pub struct Txn {
    /// The Metastore's transaction. For a reader on Hive 2, this is its first lock.
    pub lease: Arc<Lease>,
    /// The transactions that had committed when the snapshot was taken.
    pub txns: ValidIds,
    /// The tables that the transaction has declared.
    pub tables: BTreeMap<TableName, TableView>,
    /// The tables and partitions that the transaction has locked.
    pub locked: Locked,
    /// Locks that are held outside the transaction, such as `TABLE$writers`. This field must come after `lease`: fields
    /// drop in order, and the next writer must not start before the transaction has ended.
    pub outer_locks: Vec<Arc<Lease>>,
}

impl Txn {
    /// Wraps a lease and a snapshot that have no tables yet.
    pub fn without_tables(lease: Lease, txns: ValidIds) -> Self {
        Self { lease: Arc::new(lease), txns, tables: BTreeMap::new(), locked: Locked::new(), outer_locks: Vec::new() }
    }

    /// Returns a table of the transaction. Fails if the table was not declared.
    pub fn table(&self, name: &TableName) -> Result<&TableView> {
        self.tables.get(name).ok_or_else(|| Error::invalid(format_args!("the transaction did not declare {name}")))
    }

    /// Returns the transaction's write to a table. Fails if no write to the table was declared.
    pub fn write(&self, name: &TableName) -> Result<&TableWrite> {
        let undeclared = || Error::invalid(format_args!("the transaction did not declare that it writes {name}"));
        self.table(name)?.write.as_ref().ok_or_else(undeclared)
    }

    /// As [`Self::write`], but also for a table that is not transactional, whose write has no write id.
    pub fn any_write(&self, name: &TableName) -> Result<TableWrite> {
        match self.table(name)?.access.plain_write {
            Some(operation) => Ok(self.without_write_id(name, operation)),
            None => self.write(name).cloned(),
        }
    }

    /// Describes a change to a table for which the transaction has no write id.
    pub fn without_write_id(&self, name: &TableName, operation: Operation) -> TableWrite {
        let txn = self.lease.txn().unwrap_or(0);
        TableWrite { table: name.clone(), txn, write_id: 0, operation, write_ids: ValidIds::all() }
    }

    /// Fails if the transaction or one of its outer locks is known to have ended. Makes no call to the Metastore.
    pub fn check(&self) -> Result<()> {
        self.lease.check().and_then(|()| self.outer_locks.iter().try_for_each(|lock| lock.check()))
    }

    /// Asks the Metastore whether the transaction and its outer locks are still held. Success means that they have been
    /// held without a gap since they were taken.
    pub async fn confirm(&self) -> Result<()> {
        self.check()?;
        for lease in self.outer_locks.iter().chain([&self.lease]) {
            lease.confirm().await?;
        }
        Ok(())
    }

    /// Stops the heartbeats without ending the transaction, so that another process can take it over.
    pub async fn leave(&self) -> Result<()> {
        self.confirm().await?;
        let leases = || self.outer_locks.iter().chain([&self.lease]);
        for lease in leases() {
            lease.disown().await?;
        }
        leases().for_each(|lease| lease.forget());
        Ok(())
    }

    /// Sends the commit at once, and then releases the outer locks. `then` gets the outcome even if the future is
    /// dropped.
    pub fn commit<F: FnOnce(&Result<()>) + Send + 'static>(
        &self,
        then: F,
    ) -> impl Future<Output = Result<()>> + Send + use<F> {
        self.with_outer_locks(self.lease.commit(then))
    }

    /// Sends the abort, or the end of a read, at once, and then releases the outer locks.
    pub fn release(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.with_outer_locks(self.lease.release())
    }

    /// Queues the release of the outer locks behind `end`, and returns the outcome of `end`.
    fn with_outer_locks<F: Future<Output = Result<()>> + Send>(
        &self,
        end: F,
    ) -> impl Future<Output = Result<()>> + Send + use<F> {
        let unlocks = futures::future::join_all(self.outer_locks.iter().map(|lock| lock.release()).collect::<Vec<_>>());
        // A failed unlock is ignored: the lock will time out, and the failure says nothing about the commit.
        async { futures::join!(end, unlocks).0 }
    }
}
