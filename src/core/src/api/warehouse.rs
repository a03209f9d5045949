//! [`Warehouse`], the entry point of the library.
//!
//! A warehouse joins a connection to a Metastore, Hive's or the embedded one, with the file systems and the settings.
//! Every table and transaction has a clone of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use hive_acid_common::blocking::locked;
use hive_acid_common::{Address, Error, ErrorKind, Result, Settings, blocking};
use hive_acid_metastore::{
    Bucketing, Client, CompactionRecord, Connector, Constraints, DatabaseDefinition, Dialect, DroppedFiles,
    EmbeddedConnector, HeldLock, HiveConnector, Metastore, TableDefinition, TableName, TxnInfo, ViewDefinition,
};
use hive_acid_storage::{Location, Storage};

use crate::api::{Snapshot, Table, TableDirectory, Transaction, TransactionBuilder};
use crate::catalog::activity::LockInfo;
use crate::catalog::{lifecycle, register, rename, views};
use crate::distributed::ticket::{Holders, KeepAlive, Ticket};
use crate::distributed::{roles, ticket};
use crate::format::avro;
use crate::maintenance::automatic;
use crate::table::TableSpec;
use crate::table::file_format;
use hive_acid_orc::Field;

/// The databases and tables of one Metastore: Hive's, or the embedded one.
///
/// Clones are cheap, and share one connection. `Display` gives the Metastore's name. Call [`Self::flush`] before the
/// process exits.
#[derive(Clone, Debug)]
pub struct Warehouse {
    pub(crate) client: Client,
    pub(crate) storage: Storage,
    pub(crate) is_embedded: bool,
    pub(crate) settings: Arc<Settings>,
    /// The transactions whose commit has been sent, but whose caller has not seen the answer.
    pub(crate) unanswered: Arc<Mutex<BTreeSet<i64>>>,
    /// How many transactions have committed changes to rows.
    pub(crate) commits: Arc<AtomicU64>,
    /// The automatic compactions that commits have started.
    pub(crate) background: Arc<Mutex<Vec<tokio::task::JoinHandle<()>>>>,
    /// Until when automatic cleaning does not list a large partition again, by the partition's directory.
    pub(crate) cleaning_pauses: Arc<Mutex<BTreeMap<Location, std::time::Instant>>>,
    /// The connection of each role that has been taken over, so that `flush` can wait for it too.
    pub(crate) roles: Arc<Mutex<BTreeMap<String, Client>>>,
}

impl Warehouse {
    /// Opens the embedded warehouse in `directory`, which needs no Hive. The directory is created at the first write.
    pub async fn embedded(directory: impl AsRef<Path>, settings: Settings) -> Result<Self> {
        Self::open(&Address::Embedded(directory.as_ref().to_owned()), settings).await
    }

    /// Connects to Hive's Metastore at `thrift://HOST:PORT`. If `uris` has several, joined by commas, the first that
    /// answers is used.
    pub async fn connect(uris: &str, settings: Settings) -> Result<Self> {
        Self::open(&Address::Cluster(uris.to_owned()), settings).await
    }

    /// Opens the embedded warehouse, or connects to the Metastore, that `address` names.
    pub async fn open(address: &Address, settings: Settings) -> Result<Self> {
        Self::new(Self::connector(address, &settings)?, settings).await
    }

    /// Waits for the work that goes on in the background. Call this before the process exits.
    ///
    /// Dropping a snapshot or a transaction only queues its release. This waits for those releases, without which their
    /// locks would stay until the Metastore's timeout, and for [`Self::finish_compactions`].
    ///
    /// Fails as [`ErrorKind::OutcomeUnknown`] if a commit was cancelled after it was sent, or is still under way.
    pub async fn flush(&self) -> Result<()> {
        self.finish_compactions().await;
        let timed_out = |_| Error::new(ErrorKind::Unavailable, format_args!("{self} does not answer"));
        let clients = Vec::from_iter(locked(&self.roles).values().chain([&self.client]).cloned());
        let drained = futures::future::try_join_all(clients.iter().map(Client::drain));
        let drained = tokio::time::timeout(self.settings.connect_timeout.saturating_mul(2), drained).await;
        let drained = drained.map_err(timed_out).flatten().map(drop);
        let unknown = |txn| {
            Error::new(
                ErrorKind::OutcomeUnknown,
                format_args!("transaction {txn} may or may not have committed: no one waited for the answer"),
            )
        };
        self.unanswered().pop_first().map_or(drained, |txn| Err(unknown(txn)))
    }

    /// Waits for the automatic compactions that commits to the embedded warehouse have started. No data is lost if the
    /// process exits in the middle of one.
    pub async fn finish_compactions(&self) {
        automatic::finish_compactions(self).await
    }

    /// Returns the file systems through which the tables' files are reached, with their counts of what has been read.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Returns how this warehouse behaves in the matters in which Hive's builds differ.
    pub fn dialect(&self) -> &Dialect {
        self.client.dialect()
    }

    /// Whether a transactional table must have buckets, as on Hive 2.
    pub fn needs_buckets(&self) -> bool {
        self.client.dialect().requires_buckets
    }

    /// Returns how many transactions have committed changes to rows through this warehouse and its clones.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    /// Parses a path or a URI. In a cluster, a path with no scheme must be absolute and, as in Hive, is on the file
    /// system of the default database.
    pub async fn location(&self, text: &str) -> Result<Location> {
        if self.is_embedded || text.contains(":/") {
            return text.parse();
        }
        match self.database("default").await?.location.filter(|_| text.starts_with('/')) {
            Some(default_location) => format!("{}{text}", default_location.root_and_path().0).parse(),
            None => Err(Error::invalid(format_args!("the location '{text}' must be an absolute path or a URI"))),
        }
    }

    /// Returns the columns of the Avro schema that a table's properties name, or `None` if they name none. Hive gives such a
    /// table those columns, whatever its CREATE TABLE lists.
    pub async fn columns_of_avro_schema(&self, table: &TableDefinition) -> Result<Option<Vec<Field>>> {
        let format = file_format(&table.format, table);
        if !avro::has_schema(&format) {
            return Ok(None);
        }
        let near = match &table.location {
            Some(location) => location.clone(),
            None => self.location("/").await?,
        };
        let storage = self.storage.clone();
        blocking::run(move || {
            avro::TableSchema::load(&format, &storage, &near)?.map(|schema| schema.table_columns()).transpose()
        })
        .await
    }

    /// Fails if this warehouse takes no changes: because it was opened read-only, or because its Metastore has a mix of
    /// capabilities with which writing has not been tested. `target` names what was to be changed, for the error.
    pub fn check_not_read_only(&self, target: impl fmt::Display) -> Result<()> {
        match self.settings.read_only {
            true => Err(Error::invalid(format_args!("{target} was not changed: {self} is opened read-only"))),
            false => self.client.dialect().capabilities.generation().map(drop),
        }
    }

    /// Fetches the sorted names of the databases.
    pub async fn databases(&self) -> Result<Vec<String>> {
        self.client.call(|metastore| metastore.databases()).await
    }

    /// Fetches a database's definition.
    pub async fn database(&self, name: &str) -> Result<DatabaseDefinition> {
        let name = TableName::identifier(name)?;
        self.client.call(move |metastore| metastore.database(&name)).await
    }

    /// Creates a database.
    pub async fn create_database(&self, mut database: DatabaseDefinition) -> Result<()> {
        database.name = TableName::identifier(&database.name)?;
        self.check_not_read_only(&database.name)?;
        self.client.call(move |metastore| metastore.create_database(&database)).await
    }

    /// Drops a database that has no tables. Its directory is removed too, if that is empty.
    pub async fn drop_database(&self, name: &str) -> Result<()> {
        lifecycle::drop_database(self, name).await
    }

    /// Fetches the sorted names of a database's tables and views.
    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let database = TableName::identifier(database)?;
        self.client.call(move |metastore| metastore.tables(&database)).await
    }

    /// Looks a table up. Fails as [`ErrorKind::Unsupported`] if it is of a kind that this library cannot read.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        let name = name.clone();
        let definition = self.client.call(move |metastore| metastore.table(&name)).await?;
        let spec = TableSpec::new(&definition, self.client.dialect())?;
        Ok(Table { warehouse: self.clone(), definition, spec })
    }

    /// Creates a transactional table: a full ACID table if its format is ORC, and otherwise an insert-only table. The
    /// table's directory must be missing or empty.
    ///
    /// With the property `transactional=false`, the table is not transactional. With `EXTERNAL=TRUE` in place of that
    /// property, it is an external table, whose directory may have files.
    pub async fn create_table(&self, definition: TableDefinition) -> Result<Table> {
        self.create_table_with_constraints(definition, Constraints::default()).await
    }

    /// Creates a table, as [`Self::create_table`] does, with NOT NULL and DEFAULT constraints.
    pub async fn create_table_with_constraints(
        &self,
        definition: TableDefinition,
        constraints: Constraints,
    ) -> Result<Table> {
        lifecycle::create_table_with_constraints(self, definition, constraints).await
    }

    /// Makes an existing table directory a table of the embedded warehouse, without moving its files. The table keeps
    /// its ACID format.
    ///
    /// Writes on disk that `directory` does not count as committed are recorded as aborted, so cleaning removes them.
    /// If the table has buckets, all its bucket keys are read once, to learn which of Hive's two hash functions placed
    /// the rows.
    pub async fn register(
        &self,
        name: &TableName,
        directory: TableDirectory,
        bucketing: Option<Bucketing>,
    ) -> Result<Table> {
        register::register(self, name, directory, bucketing).await
    }

    /// Waits until no one uses a table, and drops it with its files. The files of an external or a
    /// [registered](Self::register) table stay. The deleted keys that upserts have remembered for the table are dropped
    /// too.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        lifecycle::drop_table(self, name, DroppedFiles::Trashed).await
    }

    /// As [`Self::drop_table`], but the files do not go to Hadoop's trash, as with `PURGE`.
    pub async fn drop_table_without_trash(&self, name: &TableName) -> Result<()> {
        lifecycle::drop_table(self, name, DroppedFiles::Purged).await
    }

    /// Waits until no one uses a table, and renames it. A managed table at its default location takes its directory
    /// along.
    pub async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        rename::rename_table(self, from, to).await
    }

    /// Looks a view up. Returns `None` if a table has this name, and fails as [`ErrorKind::NotFound`] if nothing has.
    pub async fn view(&self, name: &TableName) -> Result<Option<ViewDefinition>> {
        let name = name.clone();
        self.client.call(move |metastore| metastore.view(&name)).await
    }

    /// Fetches the sorted names of a database's views.
    pub async fn views(&self, database: &str) -> Result<Vec<String>> {
        let database = TableName::identifier(database)?;
        self.client.call(move |metastore| metastore.views(&database)).await
    }

    /// Stores a view, without checking its query. With `replaces`, it takes the place of a view of the same name.
    pub async fn create_view(&self, view: ViewDefinition, replaces: bool) -> Result<()> {
        views::create_view(self, view, replaces).await
    }

    /// Drops a view. Fails if the name is that of a table.
    pub async fn drop_view(&self, name: &TableName) -> Result<()> {
        views::drop_view(self, name).await
    }

    /// Drops a table only if it has no data file. An external table is dropped in any case, and its directory stays.
    ///
    /// Use this to undo [`Self::create_table`] when the table could not be filled. Others can write to a table from the
    /// moment that it exists, and their rows must stay.
    ///
    /// Fails as [`ErrorKind::Conflict`] if the table has a file, or if its name has passed to another table.
    pub async fn drop_table_if_empty(&self, table: &Table) -> Result<()> {
        lifecycle::drop_table_if_empty(self, table).await
    }

    /// Returns a builder on which to declare the tables of a new transaction.
    pub fn transaction(&self) -> TransactionBuilder {
        TransactionBuilder::new(self.clone())
    }

    /// Fetches the open and the aborted transactions, as `SHOW TRANSACTIONS` does, in the order of their ids.
    pub async fn transactions(&self) -> Result<Vec<TxnInfo>> {
        let mut all = self.client.call(|metastore| metastore.transactions()).await?;
        all.sort_by_key(|txn| txn.id);
        Ok(all)
    }

    /// Fetches the locks on `table` and its partitions, or all locks, in the order in which they were requested. Locks
    /// that are still waiting are included.
    pub async fn locks(&self, table: Option<&TableName>) -> Result<Vec<LockInfo>> {
        let table = table.cloned();
        let mut all = self.client.call(move |metastore| metastore.locks(table.as_ref())).await?;
        all.sort_by_key(|lock| lock.status.id);
        let info = |HeldLock { status, target, partition, txn, mode, owner, .. }| LockInfo {
            id: status.id,
            target,
            partition,
            mode: mode.to_string(),
            acquired: status.acquired,
            txn,
            owner,
        };
        Ok(all.into_iter().map(info).collect())
    }

    /// Fetches the compactions of `table`, or of all tables, that the Metastore remembers, oldest first. Hive 2 and 3
    /// know only those that went through Hive's queue, and so none of ours.
    pub async fn compactions(&self, table: Option<&TableName>) -> Result<Vec<CompactionRecord>> {
        let table = table.cloned();
        self.client.call(move |metastore| metastore.compactions(table.as_ref())).await
    }

    /// Aborts transactions, whoever they belong to, as `ABORT TRANSACTIONS` does. If one of `ids` is neither open nor
    /// aborted, this fails and aborts none.
    pub async fn abort_transactions(&self, ids: &[i64]) -> Result<()> {
        self.check_not_read_only("the list of transactions")?;
        let ids = ids.to_vec();
        let abort = move |metastore: &mut dyn Metastore| {
            let listed = metastore.transactions()?;
            match ids.iter().find(|&&id| !listed.iter().any(|txn| txn.id == id)) {
                Some(id) => Err(Error::new(ErrorKind::NotFound, format_args!("transaction {id} is not open"))),
                None => ids.iter().try_for_each(|&id| metastore.abort_txn(id)),
            }
        };
        self.client.call(abort).await
    }

    /// Takes over a role that only one process may have at a time, such as writing one stream, and returns the
    /// warehouse to use in that role.
    ///
    /// The transactions and locks of everyone who took the role before are ended, whether their processes are dead or
    /// alive. The embedded warehouse is returned as it is, since it frees those of a dead process by itself.
    pub async fn take_over(&self, role: &str) -> Result<Self> {
        roles::take_over(self, role).await
    }

    /// Gives up a role from [`Self::take_over`]: waits until the snapshots and transactions that were dropped in that
    /// role have been released, and lets go of its connection.
    pub async fn give_up(&self, role: &str) -> Result<()> {
        roles::give_up(self, role).await
    }

    /// Sends heartbeats for another process's transaction until the result is dropped. Fails if the transaction has
    /// already ended.
    pub async fn keep_alive(&self, holders: Holders) -> Result<KeepAlive> {
        ticket::keep_alive(self, holders).await
    }

    /// Opens another process's snapshot from its [`Snapshot::ticket`]. Closing or dropping the result does not release
    /// the snapshot.
    pub fn borrow_snapshot(&self, ticket: Ticket) -> Result<Snapshot> {
        ticket::borrow_snapshot(self, ticket)
    }

    /// Takes over a transaction from its [`Transaction::leave`], in order to finish its statement and commit it, or to
    /// abort it.
    pub fn resume(&self, ticket: Ticket) -> Result<Transaction> {
        ticket::resume(self, ticket)
    }

    /// Returns the connector for the kind of Metastore that `address` names.
    pub(crate) fn connector(address: &Address, settings: &Settings) -> Result<Arc<dyn Connector>> {
        Ok(match address {
            Address::Embedded(directory) => {
                Arc::new(EmbeddedConnector::new(directory)?.with_storage(Storage::new(settings)))
            }
            Address::Cluster(uris) => Arc::new(HiveConnector::new(uris, settings)?),
        })
    }

    /// Connects through `connector`, and adjusts the settings that depend on the Metastore or on each other.
    pub(crate) async fn new(connector: Arc<dyn Connector>, mut settings: Settings) -> Result<Self> {
        let client = Client::connect(connector, settings.execution).await?;
        let is_embedded = client.dialect().hive_version.is_none();
        // Only Hive can put a row into the wrong bucket, and Hive never writes to the embedded warehouse.
        settings.trust_buckets |= is_embedded;
        settings.write_memory = settings.write_memory.min(settings.memory.map_or(usize::MAX, |memory| memory / 4));
        let storage = Storage::new(&settings);
        Ok(Self {
            client,
            storage: if is_embedded { storage.with_watches() } else { storage },
            is_embedded,
            settings: Arc::new(settings),
            unanswered: Arc::default(),
            commits: Arc::default(),
            background: Arc::default(),
            cleaning_pauses: Arc::default(),
            roles: Arc::default(),
        })
    }

    /// Locks the set of transactions whose commit has been sent, but whose caller has not seen the answer.
    pub(crate) fn unanswered(&self) -> MutexGuard<'_, BTreeSet<i64>> {
        locked(&self.unanswered)
    }
}

impl fmt::Display for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.client.connector().fmt(f)
    }
}
