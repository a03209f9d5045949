//! This module describes the Metastore's locks: their modes, the mode that each operation takes, and the values with
//! which [`Metastore::lock`](super::Metastore::lock) requests them and [`Metastore::locks`](super::Metastore::locks)
//! lists them.

use super::{Dialect, Holder, TableName};

/// The mode of a lock. The embedded metastore stores these numbers, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum LockMode {
    /// Hive's `SHARED_READ`, which conflicts only with an exclusive lock.
    #[strum(to_string = "shared")]
    SharedRead = 0,
    /// A lock that lets readers in, and conflicts with every other mode and with itself. It is `SHARED_WRITE` in Hive 2
    /// and 3, and `EXCL_WRITE` in Hive 4.
    SemiShared = 1,
    /// Hive's `EXCLUSIVE`, which conflicts with every other lock.
    Exclusive = 2,
    /// Hive 4's `SHARED_WRITE`, the lock of an insert. It lets readers and other inserts in, and keeps semi-shared
    /// locks out.
    SharedWrite = 3,
}

impl LockMode {
    /// Whether two holders can have locks of these modes on the same table or partition at once.
    pub fn allows(self, other: Self) -> bool {
        match (self, other) {
            (Self::Exclusive, _) | (_, Self::Exclusive) => false,
            (Self::SharedRead, _) | (_, Self::SharedRead) | (Self::SharedWrite, Self::SharedWrite) => true,
            _ => false,
        }
    }

    /// Returns the mode of the lock that an operation takes on its table.
    ///
    /// Hive 4 chooses its locks by `hive.txn.xlock.write`, a setting of each session that no client can see, so our
    /// modes must be safe under both values:
    ///
    /// - Hive's overwrite may take only `EXCL_WRITE`, which does not wait for `SHARED_READ`. Our insert takes
    ///   `SHARED_WRITE`, so that such an overwrite cannot run beside it and hide its rows.
    /// - Hive's readers may fail at once behind `EXCLUSIVE` instead of waiting, so our overwrite takes `EXCL_WRITE`.
    pub fn of(operation: Operation, dialect: &Dialect) -> Self {
        match (operation, dialect.has_exclusive_write_locks) {
            (Operation::Read, _) | (Operation::Insert, false) => Self::SharedRead,
            (Operation::Insert, true) => Self::SharedWrite,
            (Operation::Update, _) | (Operation::Overwrite, true) => Self::SemiShared,
            (Operation::Overwrite, false) => Self::Exclusive,
        }
    }
}

/// What a transaction does with a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// Reads the table.
    Read,
    /// Adds rows. Inserts never wait for each other. On Hive 4, inserts and updates wait for each other.
    Insert,
    /// Adds, updates and deletes rows. One such transaction runs at a time.
    Update,
    /// Does all that an update does, and can replace the table or its partitions. Except on Hive 4, readers wait too.
    Overwrite,
}

/// One table or partition in a lock request, like Hive's `LockComponent`.
#[derive(Clone, Debug)]
pub struct LockComponent {
    /// The table to lock, or a name from [`TableName::companion`].
    pub table: TableName,
    /// The partition to lock, or `None` for the whole table.
    pub partition: Option<String>,
    /// The mode that is requested.
    pub mode: LockMode,
    /// What the transaction does under the lock. The Metastore records a write together with the lock. `None` means
    /// that the lock is not for reading or writing rows.
    pub operation: Option<Operation>,
    /// Whether the written partitions are not known yet. The writer must then record them later, with
    /// [`Metastore::record_partitions`](super::Metastore::record_partitions).
    pub dynamic_partitions: bool,
}

impl LockComponent {
    /// Returns a reader's lock on a partition, or on the table if `partition` is `None` or empty.
    pub fn read(table: &TableName, partition: Option<&str>) -> Self {
        let partition = partition.filter(|name| !name.is_empty()).map(str::to_owned);
        Self { partition, mode: LockMode::SharedRead, operation: Some(Operation::Read), ..Self::exclusive(table) }
    }

    /// Returns a writer's lock on a whole table.
    pub fn write(table: &TableName, operation: Operation, mode: LockMode) -> Self {
        Self { mode, operation: Some(operation), ..Self::exclusive(table) }
    }

    /// Returns an exclusive lock on a whole table, which records no write.
    pub fn exclusive(table: &TableName) -> Self {
        Self {
            table: table.clone(),
            partition: None,
            mode: LockMode::Exclusive,
            operation: None,
            dynamic_partitions: false,
        }
    }
}

/// The Metastore's answer to a lock request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockStatus {
    /// The lock id, which all components of the request share.
    pub id: i64,
    /// Whether the lock is granted. If not, it is still waiting.
    pub acquired: bool,
}

/// One component of a granted or waiting lock of any client, as `SHOW LOCKS` lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldLock {
    /// The id of the lock, and whether it is granted.
    pub status: LockStatus,
    /// The locked table as `db.table`, or only `db` for a lock on a database.
    pub target: String,
    /// The locked partition, if the lock is on one. Hive may have changed the case or the escaping of the name.
    pub partition: Option<String>,
    /// The transaction that the lock belongs to, if any.
    pub txn: Option<i64>,
    /// The mode of this component.
    pub mode: LockMode,
    /// Who requested the lock, as `user@host (agent)`.
    pub owner: String,
    /// When the lock was granted, or in the embedded metastore when it was requested.
    pub since: Option<std::time::SystemTime>,
}

impl HeldLock {
    /// Returns the lock's transaction, or the lock itself if it has none.
    pub fn holder(&self) -> Holder {
        self.txn.map_or(Holder::Lock(self.status.id), Holder::Txn)
    }

    /// Whether this lock and one of `mode` on a partition of the same table, or with `None` on all of that table, keep
    /// each other out.
    pub fn conflicts_with(&self, partition: Option<&str>, mode: LockMode) -> bool {
        let overlaps =
            self.partition.as_ref().zip(partition).is_none_or(|(one, other)| one.eq_ignore_ascii_case(other));
        overlaps && !self.mode.allows(mode)
    }

    /// Whether `hive-acid`, in this process or another, has requested the lock.
    pub fn is_ours(&self) -> bool {
        self.owner.contains("(hive-acid ")
    }
}

impl std::fmt::Display for HeldLock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.txn {
            Some(txn) => write!(f, "transaction {txn} of {}", self.owner),
            None => write!(f, "lock {} of {}", self.status.id, self.owner),
        }
    }
}
