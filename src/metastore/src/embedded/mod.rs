//! This module implements [`Metastore`] without Hive, on one SQLite file in the warehouse's directory. The processes of
//! one machine can share the file.
//!
//! `store` opens the file, `definitions` and `constraints` hold the catalog, `ledger` the transactions, write ids and locks, and
//! `history` the finished compactions. `processes` detects that the owner of a transaction has died.

mod constraints;
mod definitions;
mod history;
mod ledger;
mod processes;
mod rename;
mod store;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use constraints::StoredConstraints;
use definitions::{check_name_is_free, insert_partitions, mark_format_of};
use hive_acid_common::At;
use hive_acid_storage::{Location, Storage};
use ledger::{Caller, rows};
use processes::ProcessLock;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use store::{SqlResult, require_version_2};

use super::catalog::DEFAULT_DATABASE;
use super::*;

/// How long a transaction lives without a heartbeat. This is Hive's default for `hive.txn.timeout`.
const TXN_TIMEOUT: Duration = Duration::from_secs(300);

/// Opens connections to the embedded metastore of a warehouse in a local directory.
#[derive(Clone, Debug)]
pub struct EmbeddedConnector {
    /// The warehouse's directory, which is also that of the default database.
    root: Location,
    /// The directory `.hive-acid` in `root`, which holds the SQLite file and the files of live processes.
    state_directory: PathBuf,
    /// The locked file that shows that this process is alive. All connections share it, and the first transaction or
    /// lock creates it.
    process_lock: Arc<OnceLock<Result<ProcessLock>>>,
    /// The file systems in which the directories of tables and partitions are created and removed.
    storage: Storage,
}

impl EmbeddedConnector {
    /// Creates a connector for the warehouse in `directory`. The directory need not exist, and is not created yet.
    pub fn new(directory: &std::path::Path) -> Result<Self> {
        let state_directory = std::path::absolute(directory).at(directory.display())?.join(".hive-acid");
        Ok(Self {
            root: Location::local(directory)?,
            state_directory,
            process_lock: Arc::default(),
            storage: Storage::default(),
        })
    }

    /// Has the connector reach tables through `storage`, which has the credentials for those that are not local.
    pub fn with_storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    /// The path of the SQLite file.
    fn file(&self) -> PathBuf {
        self.state_directory.join("metastore.db")
    }

    /// The directory that has one locked file for each live process.
    fn processes(&self) -> PathBuf {
        self.state_directory.join("processes")
    }

    /// The default directory of a database, named as in Hive.
    fn database_location(&self, name: &str) -> Location {
        if name == DEFAULT_DATABASE { self.root.clone() } else { self.root.join(format_args!("{name}.db")) }
    }

    fn default_location(&self, name: &TableName) -> Location {
        self.database_location(name.database()).join(name.directory_name())
    }

    /// Parses JSON that is stored in the SQLite file. A failure means that the file is damaged.
    fn parse<T: serde::de::DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(Error::damaged).at(self.file().display())
    }
}

impl Connector for EmbeddedConnector {
    fn connect(&self) -> Result<Box<dyn Metastore>> {
        Ok(Box::new(EmbeddedMetastore { warehouse: self.clone(), connection: None }))
    }
}

impl fmt::Display for EmbeddedConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the warehouse at {}", self.root)
    }
}

/// One connection to the embedded metastore.
struct EmbeddedMetastore {
    warehouse: EmbeddedConnector,
    /// The SQLite connection, which is opened by the first call that needs it.
    connection: Option<Connection>,
}

/// Returns the current time in seconds since 1970, as the SQLite file stores times.
fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs() as i64)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::external)
}

fn already_exists(what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::AlreadyExists, format_args!("{what} already exists"))
}

impl EmbeddedMetastore {
    /// Whether the SQLite file exists. Nothing is created on disk until a database or a table is, so calls that only
    /// read must check this first.
    fn exists(&self) -> Result<bool> {
        Ok(self.connection.is_some() || self.warehouse.file().try_exists().at(&self.warehouse.root)?)
    }

    /// Creates the state directory and the SQLite file, unless they exist.
    fn create(&mut self) -> Result<()> {
        Storage::default().create_directory(&Location::local(&self.warehouse.state_directory)?)?;
        self.connection().map(drop)
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        let file = self.warehouse.file();
        let connection = self.connection.take().map_or_else(|| store::open(&file).at(file.display()), Ok)?;
        Ok(self.connection.insert(connection))
    }

    /// Runs `work` in an SQLite transaction that only reads.
    fn read<T>(&mut self, work: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Runs `work` in an SQLite transaction that holds the write lock from its start, so that no other process can
    /// change anything in between.
    fn write<T>(&mut self, work: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    /// Runs `work` in an SQLite transaction, which is rolled back if `work` fails. An error that is about the SQLite
    /// file gets the file's path.
    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> SqlResult<T>,
    ) -> Result<T> {
        let run = || -> SqlResult<T> {
            let transaction = self.connection()?.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        run().map_err(Error::from).map_err(|error| match error.kind() {
            ErrorKind::Failed | ErrorKind::Damaged | ErrorKind::Unavailable => {
                error.at(self.warehouse.file().display())
            }
            _ => error,
        })
    }

    /// Runs `work` as [`Self::write`] does, after ending the transactions and locks that have timed out or whose
    /// process has died. This takes the place of the background task that Hive has for timeouts.
    fn write_after_expiry<T>(&mut self, work: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        let processes = self.warehouse.processes();
        self.write(|db| {
            ledger::expire_and_purge(db, now(), TXN_TIMEOUT.as_secs() as i64, |process| {
                processes::is_dead(&processes, process)
            })?;
            work(db)
        })
    }

    /// Returns the owner, the process and the time to store with a new transaction or lock.
    fn caller(&self) -> Result<Caller> {
        let process_lock =
            self.warehouse.process_lock.get_or_init(|| ProcessLock::acquire(&self.warehouse.processes()));
        let Identity { user, host, agent } = Identity::current();
        let process = process_lock.as_ref().map_err(Error::clone)?.name.clone();
        Ok(Caller { owner: owner(&user, &host, Some(&agent)), process, now: now() })
    }
}

impl Metastore for EmbeddedMetastore {
    fn dialect(&mut self) -> Result<Dialect> {
        Ok(Dialect::of_embedded(TXN_TIMEOUT))
    }

    fn user(&self) -> String {
        Identity::current().user
    }

    fn database(&mut self, name: &str) -> Result<DatabaseDefinition> {
        let mut database = self.stored_database(name)?;
        database.location.get_or_insert_with(|| self.warehouse.database_location(name));
        Ok(database)
    }

    fn create_database(&mut self, database: &DatabaseDefinition) -> Result<()> {
        self.create()?;
        self.write(|db| {
            match db.execute("INSERT OR IGNORE INTO databases VALUES (?1, ?2)", [&database.name, &json(database)?])? {
                0 => Err(already_exists(format_args!("database {}", database.name)).into()),
                _ => Ok(()),
            }
        })
    }

    fn drop_database(&mut self, name: &str) -> Result<()> {
        let sql = "DELETE FROM databases WHERE name = ?1 AND name NOT IN
                   (SELECT database FROM tables UNION SELECT database FROM views)";
        if self.write(|db| Ok(db.execute(sql, [name])?))? == 0 {
            return Err(Error::invalid(format_args!("database {name} is not empty")));
        }
        Ok(())
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        match self.exists()? {
            true => self.read(|db| rows(db, "SELECT name FROM databases ORDER BY name", [], |row| row.get(0))),
            false => Ok(vec![DEFAULT_DATABASE.into()]),
        }
    }

    fn tables(&mut self, database: &str) -> Result<Vec<String>> {
        self.stored_database(database)?;
        let sql = "SELECT substr(name, length(database) + 2) FROM
                   (SELECT name, database FROM tables UNION ALL SELECT name, database FROM views)
                   WHERE database = ?1 ORDER BY name";
        if self.exists()? { self.read(|db| rows(db, sql, [database], |row| row.get(0))) } else { Ok(Vec::new()) }
    }

    fn tables_with(&mut self, database: &str, property: &str) -> Result<Vec<TableDefinition>> {
        let names = self.tables(database)?;
        let table = |name: &String| self.table(&TableName::new(database, name)?);
        let is_dropped_or_view = |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported);
        let all = names.iter().map(table).filter(|found| !found.as_ref().is_err_and(is_dropped_or_view));
        Ok(all
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|table| table.properties.contains_key(property))
            .collect())
    }

    fn create_table(&mut self, table: &TableDefinition, constraints: &Constraints) -> Result<()> {
        let storage = self.warehouse.storage.clone();
        self.add_table(table, constraints, |_, location| Ok(storage.create_directory(location)?))
    }

    fn register(&mut self, table: &TableDefinition, registration: &Registration) -> Result<()> {
        self.add_table(table, &Constraints::default(), |db, _| {
            insert_partitions(db, &table.name, &registration.partitions)?;
            ledger::register_write_ids(db, &table.name.to_string(), &registration.write_ids)
        })
    }

    fn table(&mut self, name: &TableName) -> Result<TableDefinition> {
        let mut table = self.stored_definition(name)?;
        table.location.get_or_insert_with(|| self.warehouse.default_location(name));
        Ok(table)
    }

    fn alter_table(&mut self, write: &TableWrite, alteration: &Alteration) -> Result<()> {
        let mut table = self.stored_definition(&write.table)?;
        alteration.apply(&mut table);
        let sql = "UPDATE tables SET definition = ?2 WHERE name = ?1";
        self.write(|db| {
            db.execute(sql, [table.name.to_string(), json(&table)?])?;
            mark_format_of(db, &table)
        })
    }

    fn constraints(&mut self, name: &TableName) -> Result<Constraints> {
        self.stored("constraints", name).map(StoredConstraints::enforced)
    }

    fn named_constraints(&mut self, table: &TableName) -> Result<Vec<Constraint>> {
        Ok(self.stored::<StoredConstraints>("constraints", table)?.named)
    }

    fn add_constraint(&mut self, table: &TableName, constraint: &Constraint) -> Result<()> {
        self.change_constraints(table, |constraints| constraints.add(constraint.clone()))
    }

    fn drop_constraint(&mut self, table: &TableName, name: &str) -> Result<()> {
        self.change_constraints(table, |constraints| constraints.remove(name))
    }

    fn drop_table(&mut self, name: &TableName, files: DroppedFiles) -> Result<()> {
        let table = self.table(name)?;
        self.write(|db| Ok(db.execute("DELETE FROM tables WHERE name = ?1", [name.to_string()])?))?;
        if files == DroppedFiles::Kept || table.property(REGISTERED_PROPERTY).is_some() {
            Ok(())
        } else {
            self.warehouse.storage.remove(table.directory()?)
        }
    }

    fn rename_table(&mut self, from: &TableName, to: &TableName, location: &Location) -> Result<()> {
        self.rename(from, to, location)
    }

    fn view(&mut self, name: &TableName) -> Result<Option<ViewDefinition>> {
        match self.stored_view(name)? {
            None => self.stored_definition(name).map(|_| None),
            found => Ok(found),
        }
    }

    fn views(&mut self, database: &str) -> Result<Vec<String>> {
        self.stored_database(database)?;
        let sql = "SELECT substr(name, length(database) + 2) FROM views WHERE database = ?1 ORDER BY name";
        if self.exists()? { self.read(|db| rows(db, sql, [database], |row| row.get(0))) } else { Ok(Vec::new()) }
    }

    fn create_view(&mut self, view: &ViewDefinition) -> Result<()> {
        self.stored_database(view.name.database())?;
        self.create()?;
        let row = [view.name.to_string(), view.name.database().to_owned(), json(view)?];
        self.write(|db| {
            check_name_is_free(db, &view.name)?;
            require_version_2(db)?;
            Ok(db.execute("INSERT INTO views VALUES (?1, ?2, ?3)", row).map(drop)?)
        })
    }

    fn replace_view(&mut self, view: &ViewDefinition) -> Result<()> {
        let mut properties =
            self.stored_view(&view.name)?.ok_or_else(|| view.name.missing(&self.warehouse))?.properties;
        properties.extend(view.properties.clone());
        let row = [view.name.to_string(), json(&ViewDefinition { properties, ..view.clone() })?];
        self.write(|db| Ok(db.execute("UPDATE views SET definition = ?2 WHERE name = ?1", row).map(drop)?))
    }

    fn drop_view(&mut self, name: &TableName) -> Result<()> {
        self.write(|db| Ok(db.execute("DELETE FROM views WHERE name = ?1", [name.to_string()]).map(drop)?))
    }

    fn partition_names(&mut self, table: &TableName) -> Result<Vec<String>> {
        let sql = "SELECT name FROM partitions WHERE table_name = ?1 ORDER BY name";
        self.read(|db| rows(db, sql, [table.to_string()], |row| row.get(0)))
    }

    fn partitions(&mut self, table: &TableDefinition, names: &[String]) -> Result<Vec<Partition>> {
        let directory = table.directory()?;
        let mut found = std::collections::BTreeMap::<&String, Option<String>>::new();
        self.read(|db| {
            let mut lookup = db.prepare_cached(
                "SELECT location FROM partitions LEFT JOIN partition_locations USING (table_name, name)
                 WHERE table_name = ?1 AND name = ?2",
            )?;
            for name in names {
                let location = lookup.query_row([&table.name.to_string(), name], |row| row.get(0)).optional()?;
                found.extend(location.map(|location| (name, location)));
            }
            Ok(())
        })?;
        let partition = |(name, location): (&String, Option<String>)| {
            let location = location.map_or_else(|| Ok(directory.join(name)), |json| self.warehouse.parse(&json))?;
            Ok(Partition::new(name.clone(), location, table.format.clone()))
        };
        found.into_iter().map(partition).collect()
    }

    fn add_partitions(&mut self, table: &TableDefinition, names: &[String]) -> Result<()> {
        let directory = table.directory()?;
        names.iter().try_for_each(|name| self.warehouse.storage.create_directory(&directory.join(name)))?;
        self.write(|db| insert_partitions(db, &table.name, names))
    }

    /// Refuses a table whose files are removed when it is dropped, since a drop here removes only what is below the
    /// table's directory.
    fn add_partition_at(&mut self, table: &TableDefinition, name: &str, location: &Location) -> Result<()> {
        if !table.keeps_files_when_dropped() {
            return Err(Error::unsupported("a partition with a LOCATION, in a table whose files are dropped with it,"));
        }
        let warehouse = self.warehouse.clone();
        self.write(|db| {
            warehouse.check_directory(db, table, location)?;
            let row = [table.name.to_string(), name.to_owned(), json(location)?];
            if db.execute("INSERT OR IGNORE INTO partitions VALUES (?1, ?2)", [&row[0], &row[1]])? == 0 {
                return Err(already_exists(format_args!("partition {name}")).into());
            }
            db.execute("INSERT INTO partition_locations VALUES (?1, ?2, ?3)", row)?;
            require_version_2(db)?;
            Ok(warehouse.storage.create_directory(location)?)
        })
    }

    /// Removes the files before the partition's record, so that a partition that is added again cannot find old rows.
    /// The files of a registered table must stay, so its partitions cannot be dropped.
    fn drop_partition(&mut self, table: &TableDefinition, name: &str, files: DroppedFiles) -> Result<()> {
        if table.property(REGISTERED_PROPERTY).is_some() {
            return Err(Error::unsupported("dropping a partition of a registered table, whose files must stay,"));
        }
        if files != DroppedFiles::Kept {
            self.warehouse.storage.remove(&table.directory()?.join(name))?;
        }
        let sql = "DELETE FROM partitions WHERE table_name = ?1 AND name = ?2";
        self.write(|db| Ok(db.execute(sql, [&table.name.to_string(), name]).map(drop)?))
    }

    /// This metastore has no listeners.
    fn notify(&mut self, _: &TableWrite, _: &AddedFiles) -> Result<()> {
        Ok(())
    }

    /// This metastore keeps no statistics.
    fn invalidate_statistics(&mut self, _: &TableWrite, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn store_statistics(&mut self, _: &TableWrite, _: &[(String, BasicStatistics)]) -> Result<()> {
        Ok(())
    }

    fn open_txn(&mut self) -> Result<i64> {
        let caller = self.caller()?;
        self.write_after_expiry(|db| ledger::open(db, &caller))
    }

    fn commit_txn(&mut self, txn: i64) -> Result<()> {
        match self.write(|db| ledger::commit(db, txn)) {
            Ok(conflict) => conflict.map_or(Ok(()), Err),
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Unavailable) => Err(error),
            // The commit may have reached the disk even though its sync has failed.
            Err(error) => Err(Error::new(
                ErrorKind::OutcomeUnknown,
                format_args!("transaction {txn} may or may not have committed: {error}"),
            )),
        }
    }

    fn abort_txn(&mut self, txn: i64) -> Result<()> {
        self.write(|db| ledger::abort(db, txn))
    }

    fn disown(&mut self, holder: Holder) -> Result<()> {
        self.write(|db| ledger::disown(db, holder))
    }

    fn heartbeat(&mut self, holder: Holder) -> Result<()> {
        self.write(|db| ledger::heartbeat(db, holder, now()))
    }

    fn valid_txns(&mut self) -> Result<ValidIds> {
        self.write_after_expiry(ledger::valid_txns)
    }

    fn transactions(&mut self) -> Result<Vec<TxnInfo>> {
        if self.exists()? { self.write_after_expiry(ledger::transactions) } else { Ok(Vec::new()) }
    }

    fn allocate_write_id(&mut self, txn: i64, table: &TableName) -> Result<i64> {
        self.stored_definition(table)?;
        self.write(|db| ledger::allocate_write_id(db, txn, &table.to_string()))
    }

    fn valid_write_ids(&mut self, table: &TableName, txns: &ValidIds) -> Result<ValidIds> {
        self.stored_definition(table)?;
        self.read(|db| ledger::valid_write_ids(db, &table.to_string(), txns))
    }

    fn current_write_ids(&mut self, tables: &[TableName]) -> Result<Vec<ValidIds>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let txns = self.valid_txns()?;
        self.read(|db| tables.iter().map(|table| ledger::valid_write_ids(db, &table.to_string(), &txns)).collect())
    }

    fn record_partitions(&mut self, write: &TableWrite, partitions: &[String]) -> Result<()> {
        self.write(|db| {
            partitions
                .iter()
                .try_for_each(|name| ledger::record_write(db, write.txn, &write.table, name, write.operation))
        })
    }

    fn lock(&mut self, txn: Option<i64>, components: &[LockComponent]) -> Result<LockStatus> {
        let caller = self.caller()?;
        self.write_after_expiry(|db| ledger::lock(db, txn, components, &caller))
    }

    fn check_lock(&mut self, lock: i64) -> Result<LockStatus> {
        self.write_after_expiry(|db| ledger::check_lock(db, lock, now()))
    }

    fn unlock(&mut self, lock: i64) -> Result<()> {
        self.write(|db| Ok(db.execute("DELETE FROM locks WHERE id = ?1 AND txn IS NULL", [lock]).map(drop)?))
    }

    fn locks(&mut self, table: Option<&TableName>) -> Result<Vec<HeldLock>> {
        if self.exists()? {
            self.write_after_expiry(|db| ledger::locks(db, table.map(ToString::to_string)))
        } else {
            Ok(Vec::new())
        }
    }

    fn has_compactor_workers(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn has_initiator(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn compactions(&mut self, table: Option<&TableName>) -> Result<Vec<CompactionRecord>> {
        if self.exists()? { self.read(|db| history::list(db, table)) } else { Ok(Vec::new()) }
    }

    fn record_compaction(&mut self, entry: &CompactionRecord) -> Result<()> {
        let caller = self.caller()?;
        self.write(|db| history::add(db, entry, &caller.owner))
    }

    fn forget_aborted(&mut self, table: &TableName, write_ids: &[i64]) -> Result<()> {
        self.write(|db| ledger::forget_aborted(db, &table.to_string(), write_ids, now()))
    }

    fn queue(&mut self) -> Result<&mut dyn CompactionQueue> {
        Err(Error::unsupported("a queue of compactions in the embedded warehouse"))
    }

    fn external_tables(&mut self) -> Result<&mut dyn ExternalTables> {
        Err(Error::unsupported("making a migration's destination a table of the embedded warehouse"))
    }
}

#[cfg(test)]
mod tests;
