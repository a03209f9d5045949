use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::snapshot::locate;
use super::{LISTING_THREADS, Table, TransactionBuilder};
use crate::blocking::{self, locked};
use crate::config::{Address, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::metastore::embedded::EmbeddedConnector;
use crate::metastore::hive::HiveConnector;
use crate::metastore::{Client, Connector, Constraints, DatabaseDefinition, LockComponent, TableDefinition, TableName};
use crate::storage::{Location, Storage};
use crate::table::{AcidFormat, TableSpec, check_new_table};
use crate::txn::Lease;

/// The tables of one Metastore. Clones share a connection. It prints as the Metastore's name.
#[derive(Clone, Debug)]
pub struct Warehouse {
    pub(super) client: Client,
    pub(super) storage: Storage,
    pub(super) is_embedded: bool,
    pub(super) settings: Arc<Settings>,
    /// The transactions whose commit was sent, and whose caller has not seen the answer.
    pub(super) unanswered: Arc<Mutex<BTreeSet<i64>>>,
    pub(super) commits: Arc<AtomicU64>,
    /// The compactions that commits have started.
    pub(super) background: Arc<Mutex<Vec<tokio::task::JoinHandle<()>>>>,
    /// The connections of the roles that have been taken over.
    pub(super) roles: Arc<Mutex<BTreeMap<String, Client>>>,
}

impl Warehouse {
    /// The embedded warehouse in `directory`, which is created on the first write.
    pub async fn embedded(directory: impl AsRef<Path>, settings: Settings) -> Result<Self> {
        let connector = Arc::new(EmbeddedConnector::new(directory.as_ref())?);
        Ok(Self { is_embedded: true, ..Self::new(connector, Settings { trust_buckets: true, ..settings }).await? })
    }

    /// Hive's Metastore at `thrift://HOST:PORT`, or at the first of several such URIs, joined by commas, that answers.
    pub async fn connect(uris: &str, settings: Settings) -> Result<Self> {
        Self::new(Arc::new(HiveConnector::new(uris, &settings)?), settings).await
    }

    /// Either kind.
    pub async fn open(address: &Address, settings: Settings) -> Result<Self> {
        match address {
            Address::Embedded(directory) => Self::embedded(directory, settings).await,
            Address::Cluster(uris) => Self::connect(uris, settings).await,
        }
    }

    async fn new(connector: Arc<dyn Connector>, mut settings: Settings) -> Result<Self> {
        settings.write_memory = settings.write_memory.min(settings.memory.map_or(usize::MAX, |memory| memory / 4));
        #[cfg(feature = "conformance")]
        let connector = match settings.metastore_hook.clone() {
            Some(hook) => Arc::new(crate::metastore::faulty::Faulty(connector, hook)),
            None => connector,
        };
        Ok(Self {
            client: Client::connect(connector).await?,
            storage: Storage::new(&settings),
            is_embedded: false,
            settings: Arc::new(settings),
            unanswered: Arc::default(),
            commits: Arc::default(),
            background: Arc::default(),
            roles: Arc::default(),
        })
    }

    /// The access to its files, which counts what is read.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// How many transactions have committed changes to rows through this warehouse and its clones.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    /// Whether a transactional table must have buckets, as on Hive 2.
    pub fn needs_buckets(&self) -> bool {
        !self.client.capabilities().write_ids
    }

    /// The names of its databases, sorted.
    pub async fn databases(&self) -> Result<Vec<String>> {
        self.client.call(|metastore| metastore.databases()).await
    }

    /// Looks a database up.
    pub async fn database(&self, name: &str) -> Result<DatabaseDefinition> {
        let name = TableName::identifier(name)?;
        self.client.call(move |metastore| metastore.database(&name)).await
    }

    /// Reads a location. In a cluster, a bare path is on the file system that has the default database, as in Hive.
    pub async fn location(&self, text: &str) -> Result<Location> {
        if self.is_embedded || text.contains(":/") {
            return text.parse();
        }
        match self.database("default").await?.location.filter(|_| text.starts_with('/')) {
            Some(usual) => format!("{}{text}", usual.root_and_path().0).parse(),
            None => Err(Error::invalid(format_args!("the location '{text}' must be a whole path or a URI"))),
        }
    }

    /// Creates a database.
    pub async fn create_database(&self, mut database: DatabaseDefinition) -> Result<()> {
        database.name = TableName::identifier(&database.name)?;
        self.check_not_read_only(&database.name)?;
        self.client.call(move |metastore| metastore.create_database(&database)).await
    }

    /// Drops a database that has no tables. Its directory goes too, if that is empty.
    pub async fn drop_database(&self, name: &str) -> Result<()> {
        let DatabaseDefinition { name, location, .. } = self.database(name).await?;
        self.check_not_read_only(&name)?;
        self.check_database_changeable(&name).await?;
        if name == "default" {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        self.client.call(move |metastore| metastore.drop_database(&name)).await?;
        // It stays if it is also where others have their files.
        let storage = self.storage.clone();
        blocking::run(move || Ok(location.and_then(|own| storage.remove_empty(&own).ok()))).await.map(drop)
    }

    async fn is_empty(&self, directory: Location) -> Result<bool> {
        let storage = self.storage.clone();
        blocking::run(move || Ok(storage.list_if_there(&directory)?.unwrap_or_default().is_empty())).await
    }

    /// The names of a database's tables, sorted.
    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let database = TableName::identifier(database)?;
        self.client.call(move |metastore| metastore.tables(&database)).await
    }

    /// Looks a table up. One that cannot be read is refused.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        let name = name.clone();
        let definition = self.client.call(move |metastore| metastore.table(&name)).await?;
        let spec = TableSpec::new(&definition, self.client.capabilities())?;
        Ok(Table { warehouse: self.clone(), definition, spec })
    }

    /// Creates a transactional table: a full ACID one if it is ORC, and otherwise an insert-only one.
    pub async fn create_table(&self, definition: TableDefinition) -> Result<Table> {
        self.create_table_with_constraints(definition, Constraints::default()).await
    }

    /// The same, with NOT NULL and DEFAULT constraints.
    pub async fn create_table_with_constraints(
        &self,
        definition: TableDefinition,
        constraints: Constraints,
    ) -> Result<Table> {
        let name = definition.name.clone();
        self.check_changeable(&name).await?;
        let definition = check_new_table(definition, &constraints, self.client.capabilities())?;
        // Files that are there would pass for writes of the new table, and be deleted with it.
        let taken = |location: &Location| Error::invalid("a new table needs an empty directory").at(location);
        let foreseen = self.directory_for(&definition).await?;
        if let Some(location) = &foreseen
            && !self.is_empty(location.clone()).await?
        {
            // A name that is taken gets the Metastore's own error.
            let name = name.clone();
            self.client.call(move |metastore| metastore.table(&name)).await.map_err(|_| taken(location))?;
        }
        self.client.call(move |metastore| metastore.create_table(&definition, &constraints)).await?;
        let table = self.table(&name).await?;
        let location = table.definition.directory()?;
        if foreseen.is_none() && !self.is_empty(location.clone()).await? {
            let lock = self.lock_to_drop(&table).await?;
            // The files may be those of someone who has written to the new table already.
            if table.write_ids().await?.high_watermark() > 0 {
                let message =
                    format!("{name} was created, and someone else has written to it before it was seen empty");
                return Err(Error::conflict(message).at(location));
            }
            self.client.call(move |metastore| metastore.drop_table(&name, false)).await?;
            return lock.release().await.and(Err(taken(location)));
        }
        Ok(table)
    }

    /// Where a new table would be, if that can be told.
    async fn directory_for(
        &self,
        TableDefinition { name, location, .. }: &TableDefinition,
    ) -> Result<Option<Location>> {
        match location {
            Some(location) => Ok(Some(location.clone())),
            // Hive 4 has a managed directory of its own for them.
            None if self.client.capabilities().compaction_txns => Ok(None),
            None => Ok(self.database(name.database()).await?.location.map(|own| own.join(name.table()))),
        }
    }

    /// Drops a transactional table and its files, once no one uses it. A registered table's files stay. The deleted keys
    /// that upserts have remembered for the table are dropped too.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.check_changeable(name).await?;
        let table = self.table(name).await?;
        let deleted_keys = table.table_of_deleted_keys().await?;
        for table in [Some(table), deleted_keys].into_iter().flatten() {
            let lock = self.lock_to_drop(&table).await?;
            self.drop_locked(&table, lock).await?;
        }
        Ok(())
    }

    /// Drops a table only if it has no data file. This undoes [`Self::create_table`] when the table could not be filled:
    /// others can write to a table from the moment that it exists, and their rows must stay.
    ///
    /// Fails as [`ErrorKind::Conflict`] if it has a file, or if its name now belongs to another table.
    pub async fn drop_table_if_empty(&self, table: &Table) -> Result<()> {
        self.check_changeable(table.name()).await?;
        let lock = self.lock_to_drop(table).await?;
        let mut directories = vec![table.definition.directory()?.clone()];
        if table.definition.is_partitioned() {
            let partitions = locate(&self.client, &table.definition, table.partitions().await?).await?;
            directories.extend(partitions.into_iter().map(|partition| partition.location));
        }
        let storage = self.storage.clone();
        let list =
            move |directory: Location| storage.visible_files(storage.list_if_there(&directory)?.unwrap_or_default());
        if blocking::map(directories, LISTING_THREADS, list).await?.iter().any(|files| !files.is_empty()) {
            return lock.release().await.and(Err(Error::conflict("someone else has written to it")));
        }
        self.drop_locked(table, lock).await
    }

    /// Waits until no one uses the table, and checks that its name has not gone to another table since it was `seen`.
    async fn lock_to_drop(&self, seen: &Table) -> Result<Lease> {
        let name = seen.name();
        if seen.acid_format() == AcidFormat::NotTransactional {
            return Err(Error::unsupported(format_args!("dropping {name}, which is not transactional,")));
        }
        if seen.definition.is_materialized_view {
            return Err(Error::invalid(format_args!("{name} is a materialized view: drop it in Hive")));
        }
        let lock =
            Lease::lock_alone(&self.client, vec![LockComponent::exclusive(name)], self.settings.lock_timeout).await?;
        let TableDefinition { name, created, location, .. } = self.table(name).await?.definition;
        if created != seen.definition.created || location != seen.definition.location {
            return Err(Error::conflict(format_args!("{name} became another table before it was locked")));
        }
        Ok(lock)
    }

    async fn drop_locked(&self, table: &Table, lock: Lease) -> Result<()> {
        table.check_no_table_within().await?;
        // Had the lock timed out during a long listing, someone else could have committed since.
        lock.confirm().await?;
        let name = table.name().clone();
        self.client.call(move |metastore| metastore.drop_table(&name, true)).await?;
        lock.release().await
    }

    /// Starts to describe a transaction.
    pub fn transaction(&self) -> TransactionBuilder {
        TransactionBuilder::new(self.clone())
    }

    /// Waits until the snapshots and transactions that were dropped so far have been released, and for
    /// [`Self::finish_compactions`]. Call it before exiting.
    ///
    /// Fails as [`ErrorKind::OutcomeUnknown`] if a commit was cancelled after it was sent, or is still under way.
    pub async fn flush(&self) -> Result<()> {
        self.finish_compactions().await;
        let silent = |_| Error::new(ErrorKind::Unavailable, format_args!("{self} does not answer"));
        let clients = Vec::from_iter(locked(&self.roles).values().chain([&self.client]).cloned());
        let drained = futures::future::try_join_all(clients.iter().map(Client::drain));
        let drained = tokio::time::timeout(self.settings.connect_timeout.saturating_mul(2), drained).await;
        let drained = drained.map_err(silent).flatten().map(drop);
        let unknown = |txn| {
            Error::new(
                ErrorKind::OutcomeUnknown,
                format_args!("transaction {txn} may or may not have committed: no one waited for the answer"),
            )
        };
        self.unanswered().pop_first().map_or(drained, |txn| Err(unknown(txn)))
    }

    pub(super) fn unanswered(&self) -> MutexGuard<'_, BTreeSet<i64>> {
        locked(&self.unanswered)
    }

    #[doc(hidden)]
    pub fn check_not_read_only(&self, target: impl fmt::Display) -> Result<()> {
        match self.settings.read_only {
            true => Err(Error::invalid(format_args!("{target} was not changed: {self} is opened read-only"))),
            false => self.client.capabilities().generation().map(drop),
        }
    }
}

impl fmt::Display for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.client.connector().fmt(f)
    }
}
