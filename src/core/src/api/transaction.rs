//! [`Transaction`] and its builder, through which rows are written.
//!
//! `crate::txn` explains how a transaction begins, and `crate::commit` how its statements become visible.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hive_acid_common::{Error, Result};
use hive_acid_metastore::{Operation, TableDefinition, TableName};

use crate::api::snapshot::Origin;
use crate::api::{Snapshot, Warehouse};
use crate::catalog::protections::check_changeable;
use crate::commit::statement::Statement;
use crate::commit::written::{Footprint, Written};
use crate::commit::{finish, written};
use crate::distributed::ticket::Ticket;
use crate::distributed::{shares, ticket};
use crate::predicate::Predicate;
use crate::txn::{Access, Purpose, Txn, WriteScope, begin, extend};

/// Declares the tables that a transaction will read and write.
///
/// [`Self::begin`] asks for all their locks in one request, so transactions that declare everything in advance cannot
/// deadlock.
#[derive(Debug)]
#[must_use]
pub struct TransactionBuilder {
    warehouse: Warehouse,
    accesses: BTreeMap<TableName, Access>,
    purpose: Purpose,
}

impl TransactionBuilder {
    /// Declares that the transaction reads all of `table`.
    pub fn read(self, table: &TableName) -> Self {
        self.read_where(table, Predicate::default())
    }

    /// Declares that the transaction reads the partitions of `table` in which a row can meet `scope`.
    pub fn read_where(self, table: &TableName, scope: Predicate) -> Self {
        self.with(table, Access::new(Operation::Read, Some(scope)))
    }

    /// Declares that the transaction changes `table` by `operation`. To read the table as well, as an update or a
    /// delete must, also call [`Self::read`] or [`Self::read_where`].
    pub fn write(self, table: &TableName, operation: Operation) -> Self {
        self.with(table, Access::new(operation, None))
    }

    /// As [`Self::write`], but only the partitions with these names, such as `day=1/city=x`, are locked and can be
    /// written. They need not exist.
    pub fn write_partitions(
        self,
        table: &TableName,
        operation: Operation,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let scope = WriteScope { named: names.into_iter().map(Into::into).collect(), includes_read: false };
        self.with(table, Access { scope: Some(scope), ..Access::new(operation, None) })
    }

    /// Declares that the transaction updates and deletes rows in the partitions of `table` that it reads. Only those
    /// are locked, unless the transaction is [open-ended](Self::open_ended).
    pub fn update_what_is_read(self, table: &TableName) -> Self {
        let scope = WriteScope { includes_read: true, ..WriteScope::default() };
        self.with(table, Access { scope: Some(scope), ..Access::new(Operation::Update, None) })
    }

    /// Declares that the transaction inserts into or overwrites `table`, which is not transactional.
    ///
    /// The table is locked exclusively, and its files are moved into place one by one when the transaction commits. A
    /// reader that takes no lock can therefore see a part of the write, and a crash can leave one. The transaction's
    /// snapshot does not show the write, and the write cannot [`join`](Self::join) a transaction that has begun.
    pub fn write_plain(self, table: &TableName, operation: Operation) -> Self {
        self.with(table, Access { plain_write: Some(operation), ..Access::new(Operation::Read, None) })
    }

    /// Lets a write [`join`](Self::join) the transaction later. Without this, a transaction that begins as a reader on
    /// Hive 2 has no transaction id, and cannot write.
    pub fn open_ended(self) -> Self {
        Self { purpose: Purpose::OpenEnded, ..self }
    }

    /// Opens the transaction, waits for its locks, and takes one snapshot of all its tables. Fails as
    /// [`ErrorKind::Blocked`](crate::ErrorKind::Blocked) if a lock is not granted within the lock timeout.
    pub async fn begin(self) -> Result<Transaction> {
        if self.accesses.is_empty() {
            return Err(Error::invalid("a transaction needs a table: declare a read or a write before it begins"));
        }
        self.check().await?;
        let Self { warehouse, accesses, purpose } = self;
        let txn = Arc::new(begin(&warehouse.client, accesses, purpose, &warehouse.settings).await?);
        Ok(Transaction { warehouse, txn, written: BTreeMap::new(), broken: false })
    }

    /// Adds the declared tables to a transaction that has already begun. They are seen as of that transaction's
    /// snapshot.
    ///
    /// Two transactions that add tables in opposite orders can wait for each other until the lock timeout. After an
    /// error, the transaction can only abort.
    pub async fn join(self, transaction: &mut Transaction) -> Result<()> {
        self.check().await.and_then(|()| transaction.check_not_broken())?;
        if let Some((name, _)) = self.accesses.iter().find(|(_, access)| access.plain_write.is_some()) {
            return Err(Error::invalid(format_args!(
                "a write to {name} must be declared before its transaction begins"
            )));
        }
        transaction.broken = true;
        let Warehouse { client, settings, .. } = &transaction.warehouse;
        transaction.txn = Arc::new(extend(client, &transaction.txn, self.accesses, settings).await?);
        transaction.broken = false;
        Ok(())
    }

    pub(crate) fn new(warehouse: Warehouse) -> Self {
        Self { warehouse, accesses: BTreeMap::new(), purpose: Purpose::Declared }
    }

    /// Makes the transaction keep readers out too, as one that removes files must.
    pub(crate) fn exclusive(self) -> Self {
        Self { purpose: Purpose::Exclusive, ..self }
    }

    /// Adds an access, and merges it with any earlier access to the same table.
    fn with(mut self, table: &TableName, access: Access) -> Self {
        let access = self.accesses.remove(table).into_iter().fold(access, Access::and);
        self.accesses.insert(table.clone(), access);
        self
    }

    /// Fails if the warehouse, or the database of a table that is to be written, takes no changes.
    async fn check(&self) -> Result<()> {
        for (name, access) in &self.accesses {
            if access.operation != Operation::Read || access.plain_write.is_some() {
                check_changeable(&self.warehouse, name).await?;
            }
        }
        Ok(())
    }
}

/// Changes to one or more tables that become visible together or not at all.
///
/// Begin one with [`Warehouse::transaction`], make the changes through [`Self::statement`] or [`Self::overwrite`], and
/// then call [`Self::commit`]. Dropping a transaction aborts it.
#[derive(Debug)]
pub struct Transaction {
    pub(crate) warehouse: Warehouse,
    pub(crate) txn: Arc<Txn>,
    /// What the finished statements have written to each table.
    pub(crate) written: BTreeMap<TableName, Written>,
    /// Whether a step has failed or was cancelled midway. The transaction can then only abort.
    pub(crate) broken: bool,
}

/// The ids of a transaction that has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The transaction id. On Hive 2, a transaction that only reads has none.
    pub txn: Option<i64>,
    /// The write id in each table that the transaction declared that it writes.
    pub write_ids: BTreeMap<TableName, i64>,
}

impl Transaction {
    /// Returns the transaction id, as `SHOW TRANSACTIONS` lists it. On Hive 2, a transaction that only reads has none.
    pub fn id(&self) -> Option<i64> {
        self.txn.lease.txn()
    }

    /// Returns the transaction's write id in `table`, or `None` if it has not declared a write to that table.
    pub fn write_id(&self, table: &TableName) -> Option<i64> {
        self.txn.write(table).ok().map(|write| write.write_id)
    }

    /// Returns the definition that one of the transaction's tables had when it was locked.
    pub fn definition(&self, table: &TableName) -> Result<&TableDefinition> {
        Ok(&self.txn.table(table)?.definition)
    }

    /// Returns the transaction's snapshot of a table that it has declared that it reads.
    ///
    /// The snapshot includes the changes of the statements that have finished. Read it before the next statement
    /// finishes, or it may show that statement's changes too.
    pub fn snapshot(&self, table: &TableName) -> Result<Snapshot> {
        self.check_not_broken()?;
        if self.txn.table(table)?.access.reads.is_none() {
            return Err(Error::invalid(format_args!("the transaction did not declare that it reads {table}")));
        }
        let mut snapshot = Snapshot::of_table(&self.warehouse, &self.txn, table, false)?;
        if self.txn.table(table)?.access.operation >= Operation::Update {
            snapshot = snapshot.for_rewrite();
        }
        if let (Origin::Table { partitions, replaced, .. }, Some(written)) =
            (&mut snapshot.origin, self.written.get(table))
        {
            // Add the partitions that the transaction has written, and read those that it has overwritten from their
            // hidden directories.
            let names: BTreeSet<&String> = partitions.iter().chain(written.partitions.keys()).collect();
            *partitions = names.into_iter().cloned().collect();
            let hidden =
                written.partitions.iter().filter_map(|(name, partition)| Some((name, partition.replacement.as_ref()?)));
            *replaced =
                Arc::new(hidden.map(|(name, directory)| (name.clone(), directory.location().clone())).collect());
        }
        Ok(snapshot)
    }

    /// Starts a statement that inserts, updates and deletes rows of a table that the transaction writes.
    pub async fn statement(&mut self, table: &TableName) -> Result<Statement<'_>> {
        self.check_not_broken()?;
        Statement::new(self, table, false).await
    }

    /// Starts a statement whose rows replace the table, or the partitions that they go to, as INSERT OVERWRITE does.
    ///
    /// With no rows, it truncates an unpartitioned table. To empty partitions, use [`Statement::replace_partition`] or
    /// [`Statement::replace_all_partitions`]. The transaction must have declared [`Operation::Overwrite`].
    pub async fn overwrite(&mut self, table: &TableName) -> Result<Statement<'_>> {
        self.check_not_broken()?;
        Statement::new(self, table, true).await
    }

    /// Counts the partitions, files and bytes that the finished statements have written to `table`.
    pub async fn footprint(&self, table: &TableName) -> Result<Footprint> {
        written::footprint(self, table).await
    }

    /// Commits the transaction, which makes all its changes visible at once.
    ///
    /// After [`ErrorKind::OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown), or if this future is dropped, the
    /// transaction may or may not have committed: find out before repeating its work. After any other error it has not
    /// committed.
    pub async fn commit(self) -> Result<Commit> {
        finish::commit(self).await
    }

    /// Removes the transaction's files, aborts it, and waits until its locks are free.
    pub async fn abort(self) -> Result<()> {
        finish::abort(self).await
    }

    /// Lets go of the transaction without ending it, and returns the ticket for [`Warehouse::resume`]. Fails if a
    /// statement has already written to a table.
    ///
    /// The Metastore aborts the transaction once no [`KeepAlive`](crate::distributed::KeepAlive) has sent a heartbeat
    /// for the length of its transaction timeout.
    pub async fn leave(self) -> Result<Ticket> {
        ticket::leave_transaction(self).await
    }

    /// Returns a future that removes the hidden directories that other processes' attempts at shares have left.
    ///
    /// Get the future before the commit or the abort, and await it afterwards. [`Table::clean`](crate::Table::clean)
    /// also removes those directories.
    pub fn sweeper(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        shares::sweeper(self)
    }

    /// Fails if an earlier step was left half done.
    pub(crate) fn check_not_broken(&self) -> Result<()> {
        match self.broken {
            true => Err(Error::invalid("the transaction can only abort, since one of its steps failed midway")),
            false => Ok(()),
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // Removing the files blocks, so the connection's thread does it. That thread runs its calls in order, so the
        // files are gone before the abort is sent. The Metastore may forget an aborted transaction, and files that were
        // still there would then count as committed.
        let files = std::mem::take(&mut self.written);
        if !files.is_empty() {
            drop(self.warehouse.client.call(move |_| {
                drop(files);
                Ok(())
            }));
        }
        // Abort explicitly, because snapshots may still share the lease and keep it from being dropped.
        drop(self.txn.release());
    }
}
