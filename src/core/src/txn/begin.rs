//! Begins a transaction: the write ids first, then all locks in one request, then the snapshot.
//!
//! The parent module lists the steps, and the race that each prevents. [`begin`] queues behind our other writers and
//! retries after conflicts, and `attempt` takes the remaining steps once. `extend` reuses the helpers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hive_acid_common::{Error, ErrorKind, Result, Safeguard, Settings};
use hive_acid_metastore::{
    Client, Dialect, LockComponent, LockMode, Metastore, Operation, REGISTERED_PROPERTY, TableDefinition, TableName,
    TableWrite, ValidIds,
};

use super::locks::{Locked, WriteScope, can_lock, exclusive_locks, missing_locks, writers_queues};
use super::overwrites::wait_for_lower_writes;
use super::{Backoff, Lease, TableView, Txn};
use crate::layout::select::View;
use crate::predicate::Predicate;
use crate::table::{TableSpec, canonical_partition, partition_matches};

/// How many times `begin` tries before it returns a conflict to its caller.
const MAX_ATTEMPTS: usize = 12;
/// After how many attempts a write to some partitions locks its whole table. Writes to the other partitions could
/// otherwise keep committing first.
const ATTEMPTS_ON_PARTITIONS: usize = 4;
/// At most how many times the snapshot is taken again because partitions have appeared that are not locked yet.
const MAX_RELOCKS: usize = 3;

/// What a transaction will do with one table.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Access {
    /// The strongest operation, which decides the lock mode.
    pub operation: Operation,
    /// A condition that selects the partitions to read. `None` if the table is only written.
    pub reads: Option<Predicate>,
    /// The names of the partitions to consider, if the caller knows them. This saves listing all of the table's.
    pub only: Option<Vec<String>>,
    /// The write to a table that is not transactional. Such a write has an exclusive lock and no write id, so
    /// `operation` stays a read.
    #[serde(default)]
    pub plain_write: Option<Operation>,
    /// The partitions that are written. With `None`, a write may change any.
    #[serde(default)]
    pub scope: Option<WriteScope>,
}

/// What a transaction is for, which decides how it is opened and locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The transaction does only what its accesses declare.
    Declared,
    /// The transaction may be extended with a write later, so it gets a transaction id even on Hive 2.
    OpenEnded,
    /// The transaction's commit publishes a compaction on Hive 4.
    Compaction,
    /// The transaction takes `EXCLUSIVE` locks, which keep out everyone else, readers too.
    Exclusive,
}

impl Access {
    pub fn new(operation: Operation, reads: Option<Predicate>) -> Self {
        Self { operation, reads, only: None, plain_write: None, scope: None }
    }

    /// Combines two accesses to one table: the stronger operation, and the partitions that either reads.
    pub fn and(self, other: Self) -> Self {
        let scopes: Vec<Predicate> = self.reads.into_iter().chain(other.reads).collect();
        // The `Or` is kept flat, because a long transaction adds a condition for each statement.
        let parts = |scope| if let Predicate::Or(parts) = scope { parts } else { vec![scope] };
        let reads = (!scopes.is_empty()).then(|| Predicate::Or(scopes.into_iter().flat_map(parts).collect()));
        let scope = match (self.scope, other.scope) {
            (scope, _) if other.operation == Operation::Read => scope,
            (_, scope) if self.operation == Operation::Read => scope,
            (one, another) => one.zip(another).map(|(one, another)| WriteScope {
                named: &one.named | &another.named,
                includes_read: one.includes_read || another.includes_read,
            }),
        };
        Self {
            scope,
            plain_write: self.plain_write.max(other.plain_write),
            ..Self::new(self.operation.max(other.operation), reads)
        }
    }

    /// Returns what this access amounts to on `table`. An overwrite that deletes the rows that it replaces must be able
    /// to read them.
    pub(super) fn for_table(&self, table: &TableSpec) -> Self {
        match self.operation == Operation::Overwrite && table.overwrites_by_deleting {
            true => Self { scope: self.scope.clone(), ..Self::new(self.operation, Some(Predicate::default())) },
            false => self.clone(),
        }
    }
}

/// Makes the writes for which `is_widened` holds lock their whole tables.
pub(super) fn widened(
    mut accesses: BTreeMap<TableName, Access>,
    is_widened: impl Fn(&WriteScope) -> bool,
) -> BTreeMap<TableName, Access> {
    accesses.values_mut().for_each(|access| drop(access.scope.take_if(|scope| is_widened(scope))));
    accesses
}

/// A transaction's accesses by table, shared so that calls on the connection's thread can hold them.
pub(super) type Accesses = Arc<BTreeMap<TableName, Access>>;

/// Where a transaction waits for its locks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LockWait {
    /// The transaction opens first, and then waits for its locks. Reads, inserts and overwrites do this.
    InsideTxn,
    /// The transaction fails as a conflict unless its locks are free. An update tries this first.
    Never,
    /// The locks are awaited and held outside the transaction, which opens afterwards. The lock request inside the
    /// transaction then only records the write. An update does this after a conflict.
    BeforeTxn,
}

/// Opens a transaction that has `accesses`, waits for its locks, and takes its snapshot. An attempt that ends in a
/// conflict is aborted, and made again after a pause.
pub async fn begin(
    client: &Client,
    accesses: BTreeMap<TableName, Access>,
    purpose: Purpose,
    settings: &Settings,
) -> Result<Txn> {
    // Transactions that update one partition after another would deadlock whenever their orders differ.
    let mut accesses = Arc::new(widened(accesses, |scope| scope.includes_read && purpose == Purpose::OpenEnded));
    let mut expected = look_up(client, &accesses).await?;

    // The Metastore aborts an update that opened before another one committed, so an update that waited inside its
    // transaction could starve. Our writers therefore queue on `TABLE$writers` before they open a transaction.
    let queues = writers_queues(&expected, &accesses);
    let writers_lock = if queues.is_empty() {
        None
    } else {
        Some(Lease::lock_outside_txn(client, queues, settings.lock_timeout).await?)
    };
    let strongest = accesses.values().map(|access| access.operation).max();
    let mut lock_wait = if strongest == Some(Operation::Update) { LockWait::Never } else { LockWait::InsideTxn };

    let mut backoff = Backoff::new(client.execution());
    let mut attempts = 1;
    loop {
        match attempt(client, &accesses, expected, lock_wait, purpose, settings).await {
            Ok(mut txn) => {
                txn.outer_locks.extend(writers_lock.map(Arc::new));
                return Ok(txn);
            }
            Err(error) if error.kind() == ErrorKind::Conflict && attempts < MAX_ATTEMPTS => backoff.pause().await,
            Err(error) => return Err(error),
        }
        lock_wait = if lock_wait == LockWait::Never { LockWait::BeforeTxn } else { lock_wait };
        if attempts == ATTEMPTS_ON_PARTITIONS {
            accesses = Arc::new(widened(Arc::unwrap_or_clone(accesses), |_| true));
        }
        expected = look_up(client, &accesses).await?;
        attempts += 1;
    }
}

/// A table as the Metastore described it at one moment, with the partitions that an access reads.
pub(super) struct ResolvedTable {
    definition: TableDefinition,
    pub spec: TableSpec,
    /// The names of the table's partitions, or none if the access did not need them.
    pub existing: Vec<String>,
    pub partitions: Vec<String>,
    /// The partitions that are locked for the access's write, or `None` if that locks the whole table.
    pub written: Option<BTreeSet<String>>,
}

impl ResolvedTable {
    /// Returns the mode of the lock for an operation on this table.
    ///
    /// Hive 4 reads the base of the lowest open write id (`AcidUtils.isValidBase`). On an object store, where a base
    /// appears file by file, an overwrite must therefore keep readers out.
    pub fn lock_mode(&self, operation: Operation, dialect: &Dialect) -> LockMode {
        let is_in_object_store =
            self.definition.location.as_ref().is_some_and(|location| location.is_in_object_store());
        match operation {
            Operation::Overwrite if is_in_object_store && !self.spec.overwrites_by_deleting => LockMode::Exclusive,
            _ => LockMode::of(operation, dialect),
        }
    }

    /// Fails as a conflict if the table was altered or recreated between `before` and the grant of its lock.
    ///
    /// `now` is a view from after the lock. A table that was dropped and created again may have the same definition,
    /// but does not list our write id as open. Writing under that id could collide with a write to the new table.
    pub fn check_unchanged(&self, before: &Self, now: &View, write_id: Option<i64>) -> Result<()> {
        let ids = &now.write_ids;
        // While Hive 4 has no record of a committed write, it ends the list at the first write id that is not valid.
        // Ours can then be above the high watermark although the table is the same.
        let is_cut_off = |id| id > ids.high_watermark() && ids.open().chain(ids.aborted()).eq([ids.high_watermark()]);
        match self.spec == before.spec && write_id.is_none_or(|id| ids.is_open(id) || is_cut_off(id)) {
            true => Ok(()),
            false => Err(Error::conflict(format_args!("{} was altered before it was locked", self.definition.name))),
        }
    }

    /// Builds the transaction's view of the table. A writer's view includes its write id, so that later statements see
    /// the rows of earlier ones.
    pub fn into_view(self, access: &Access, mut view: View, lease: &Lease, write_id: Option<i64>) -> TableView {
        let Self { definition, spec, existing, partitions, written } = self;
        if definition.property(REGISTERED_PROPERTY).is_some() {
            // The `_v` suffixes in a registered table name the transactions of another Metastore, so all count as
            // committed.
            view.txns = ValidIds::all();
        }
        let write = lease.txn().zip(write_id).map(|(txn, write_id)| {
            view.write_ids = view.write_ids.clone().including(write_id);
            view.committed = view.committed.clone().including(write_id);
            TableWrite {
                table: definition.name.clone(),
                txn,
                write_id,
                operation: access.operation,
                write_ids: view.write_ids.clone(),
            }
        });
        TableView {
            access: access.for_table(&spec),
            definition,
            spec: Arc::new(spec),
            view,
            partitions,
            first_listed: Arc::new(existing),
            written,
            write,
        }
    }
}

/// Fetches the table of each access, in the order of `accesses`.
pub(super) async fn look_up(client: &Client, accesses: &Accesses) -> Result<Vec<ResolvedTable>> {
    let accesses = Arc::clone(accesses);
    client
        .call(move |metastore| accesses.iter().map(|(name, access)| resolve_table(metastore, name, access)).collect())
        .await
}

/// Fetches one table and the partitions that `access` reads. Refuses a table that does not support the access.
fn resolve_table(metastore: &mut dyn Metastore, name: &TableName, access: &Access) -> Result<ResolvedTable> {
    let definition = metastore.table(name)?;
    let spec = TableSpec::new(&definition, &metastore.dialect()?)?;
    if access.operation != Operation::Read {
        spec.check_writable(&definition)?;
    }
    if access.plain_write.is_some() {
        spec.check_plain(&definition)?;
    }
    let access = access.for_table(&spec);
    let existing = match &access.only {
        _ if !definition.is_partitioned() => vec![String::new()],
        Some(names) => names.clone(),
        None if access.reads.is_none() && access.scope.is_none() => Vec::new(),
        None => metastore.partition_names(name)?,
    };
    let mut partitions = Vec::new();
    if let Some(scope) = &access.reads {
        for name in &existing {
            if partition_matches(&spec.partition_columns, name, scope)? {
                partitions.push(name.clone());
            }
        }
    }
    let scope = access.scope.as_ref().filter(|_| definition.is_partitioned());
    let written = scope.map(|scope| written_partitions(&spec, scope, &existing, &partitions)).transpose()?;
    let written = written.filter(|names| names.iter().all(|name| can_lock(name)));
    Ok(ResolvedTable { definition, spec, existing, partitions, written })
}

/// Returns the names of the partitions in `scope`, in each spelling that exists and in the one that a new partition
/// would get: Hive keeps `month=01` as it was written, and would create `month=1`.
fn written_partitions(
    spec: &TableSpec,
    scope: &WriteScope,
    existing: &[String],
    read: &[String],
) -> Result<BTreeSet<String>> {
    let canonical = |name: &String| canonical_partition(&spec.partition_columns, name);
    let named = scope.named.iter().map(canonical).collect::<Result<BTreeSet<_>>>()?;
    let mut names = BTreeSet::from_iter(read.iter().filter(|_| scope.includes_read).cloned());
    for name in existing.iter().filter(|_| !named.is_empty()) {
        names.extend(named.contains(&canonical(name)?).then(|| name.clone()));
    }
    Ok(&names | &named)
}

/// Tells the Metastore which tables the transaction reads, if Hive's cleaner waits only for registered readers
/// (`metastore.txn.use.minhistorywriteid`). This must precede the snapshot.
pub(super) async fn register_reader(client: &Client, lease: &Lease, accesses: &Accesses) -> Result<()> {
    let Some(txn) = lease.txn().filter(|_| client.dialect().cleaner_needs_registered_readers) else { return Ok(()) };
    let accesses = Arc::clone(accesses);
    let register = move |metastore: &mut dyn Metastore| {
        let mut read = accesses.iter().filter(|(_, access)| access.reads.is_some());
        read.try_for_each(|(name, _)| metastore.register_reader(txn, name))
    };
    client.call(register).await
}

/// Turns a lock that was not granted into a conflict, on which `begin` starts again.
fn blocked_as_conflict(error: Error) -> Error {
    if error.kind() == ErrorKind::Blocked { Error::conflict(error) } else { error }
}

/// Makes one attempt to begin. `expected` has the tables as they were before any lock was held. On an error the leases
/// are dropped, which aborts the transaction and frees the locks.
async fn attempt(
    client: &Client,
    accesses: &Accesses,
    expected: Vec<ResolvedTable>,
    lock_wait: LockWait,
    purpose: Purpose,
    settings: &Settings,
) -> Result<Txn> {
    let mut locked = Locked::new();
    let mut outer_locks = Vec::new();
    let mut request =
        if purpose == Purpose::Exclusive { exclusive_locks(&expected, accesses, &mut locked) } else { Vec::new() };
    request.extend(missing_locks(client.dialect(), &expected, accesses, &mut locked));
    if lock_wait == LockWait::BeforeTxn {
        // These locks have the same modes, but no operation, so they record no write.
        let unrecorded =
            request.iter().map(|lock| LockComponent { operation: None, dynamic_partitions: false, ..lock.clone() });
        let lock = Lease::lock_outside_txn(client, unrecorded.collect(), settings.lock_timeout).await?;
        if purpose == Purpose::OpenEnded {
            // An outer lock would block the locks that this transaction adds later, so it serves only to wait.
            lock.release().await?;
        } else {
            outer_locks.push(Arc::new(lock));
            // The outer lock keeps other writers out, and would also block a write lock inside the transaction.
            request.iter_mut().for_each(|component| component.mode = LockMode::SharedRead);
        }
    }

    // In Hive 2 an open transaction holds back the compaction of every table, so a reader takes only locks there.
    let writes = accesses.values().any(|access| access.operation != Operation::Read);
    let mut before_waiting = Vec::new();
    let (lease, write_ids, waited) =
        if writes || purpose != Purpose::Declared || client.dialect().readers_open_transactions {
            let lease = match purpose {
                Purpose::Compaction => Lease::open_compaction_txn(client).await?,
                _ => Lease::open_txn(client, writes).await?,
            };
            let write_ids = allocate_write_ids(client, &lease, accesses).await?;
            if accesses.values().any(|access| access.operation == Operation::Overwrite) {
                before_waiting = views_of(client, accesses, None).await?.1;
            }
            let waited = match lock_wait {
                LockWait::InsideTxn => lease.lock(request, settings.lock_timeout).await?,
                _ => lease.lock(request, Duration::ZERO).await.map_err(blocked_as_conflict)?,
            };
            if purpose != Purpose::Exclusive {
                wait_for_lower_writes(client, &lease, accesses, &expected, &write_ids, settings.lock_timeout).await?;
            }
            (lease, write_ids, waited)
        } else {
            (Lease::lock_outside_txn(client, request, settings.lock_timeout).await?, BTreeMap::new(), false)
        };

    // A compaction need not register. Hive's queue has one entry for a partition at a time, so Hive's cleaner does not
    // remove what the compaction reads.
    if purpose != Purpose::Compaction {
        register_reader(client, &lease, accesses).await?;
    }

    // Take the snapshot, and then list the partitions again. A partition that has appeared is not locked, so Hive's
    // cleaner could be removing its files. Lock it, and take a new snapshot.
    let mut relocks = 0;
    let (txns, views, tables) = loop {
        let mut txns = client.call(|metastore| metastore.valid_txns()).await?;
        if let Some(txn_id) = lease.txn().filter(|_| purpose == Purpose::Compaction) {
            // Every reader that sees the compaction's output must also see all the writes in it. Hive cuts a reader's
            // snapshot off at the reader's transaction id, so leave out the transactions after ours.
            txns = txns.intersect(&ValidIds::new(txn_id, [], []));
        }
        let (txns, mut views) = views_of(client, accesses, Some(txns)).await?;
        let tables = look_up(client, accesses).await?;
        let more = missing_locks(client.dialect(), &tables, accesses, &mut locked);
        let done = more.is_empty() || relocks == MAX_RELOCKS;
        // If this is the last snapshot, these locks come after it, so the scan must check for a compaction in between.
        views.iter_mut().for_each(|view| view.locked_late = !more.is_empty());
        // Do not wait for these locks: whoever is ahead of us may be waiting for our first lock, which would deadlock.
        // Start again instead.
        let relocked = match lease.txn() {
            _ if more.is_empty() => Ok(()),
            Some(_) => lease.lock(more, Duration::ZERO).await.map(drop),
            None => {
                Lease::lock_outside_txn(client, more, Duration::ZERO).await.map(|lock| outer_locks.push(Arc::new(lock)))
            }
        };
        relocked.map_err(blocked_as_conflict)?;
        if done {
            break (txns, views, tables);
        }
        relocks += 1;
    };

    let mut opened = BTreeMap::new();
    let mut before_waiting = before_waiting.into_iter();
    for (((found, before), view), (name, access)) in tables.into_iter().zip(expected).zip(views).zip(accesses.iter()) {
        let write_id = write_ids.get(name).copied();
        found.check_unchanged(&before, &view, write_id)?;
        // A higher write id has committed. If it wrote a base, that would hide our write. If we deleted one of its
        // rows, a compaction could lose the delete, because the row would be later than the delete event.
        let has_later_commit =
            write_id.is_some_and(|id| view.write_ids.count_valid(id.saturating_add(1)..=i64::MAX) > 0);
        // If an overwrite has waited for an update, the Metastore would abort it at its commit, so start again before
        // any row is written.
        let committed = |view: &View| view.write_ids.count_valid(1..=i64::MAX);
        let would_be_aborted =
            before_waiting.next().is_some_and(|before| waited && committed(&before) != committed(&view));
        let is_stale = has_later_commit && (waited || access.operation >= Operation::Update);
        if is_stale && settings.execution.keeps(Safeguard::Recheck) || would_be_aborted && write_id.is_some() {
            return Err(Error::conflict(format_args!("other writes to {name} keep committing first")));
        }
        opened.insert(name.clone(), found.into_view(access, view, &lease, write_id));
    }
    Ok(Txn { lease: Arc::new(lease), txns, tables: opened, locked, outer_locks })
}

/// Allocates a write id in each table that `accesses` writes. A table for which the transaction has one already gives
/// the same id again.
pub(super) async fn allocate_write_ids(
    client: &Client,
    lease: &Lease,
    accesses: &Accesses,
) -> Result<BTreeMap<TableName, i64>> {
    let txn = lease.txn();
    let accesses = Arc::clone(accesses);
    if accesses.values().any(|access| access.operation != Operation::Read) {
        lease.note_write();
    }
    let allocate = move |metastore: &mut dyn Metastore| {
        let written = accesses
            .iter()
            .filter(|(_, access)| access.operation != Operation::Read)
            .filter_map(|(name, _)| Some((name, txn?)));
        written.map(|(name, txn)| Ok((name.clone(), metastore.allocate_write_id(txn, name)?))).collect()
    };
    client.call(allocate).await
}

/// Returns a list of committed transactions, and the view that it gives of each table, in the order of `accesses`.
///
/// The list is `txns`, or else the current one. Unlike Hive's, the current list is not cut off at our transaction id,
/// so it has everything that committed while we waited for the locks.
pub(super) async fn views_of(
    client: &Client,
    accesses: &Accesses,
    txns: Option<ValidIds>,
) -> Result<(ValidIds, Vec<View>)> {
    let accesses = Arc::clone(accesses);
    let take = move |metastore: &mut dyn Metastore| {
        let txns = txns.map_or_else(|| metastore.valid_txns(), Ok)?;
        let whole_pairs = metastore.dialect()?.reads_delta_pairs_whole;
        let view =
            |name| Ok(View { whole_pairs, ..View::reader(metastore.valid_write_ids(name, &txns)?, txns.clone()) });
        let views = accesses.keys().map(view);
        Ok((txns.clone(), views.collect::<Result<_>>()?))
    };
    client.call(take).await
}
