//! Chooses the locks of a transaction.
//!
//! A lock on a table overlaps the locks on all its partitions. An access to a partitioned table therefore locks only
//! partitions wherever it can tell which, so that an overwrite of one partition holds up no one in the others. Each of
//! those locks still keeps out whoever drops or alters the table.

use std::collections::{BTreeMap, BTreeSet};

use hive_acid_metastore::{Dialect, LockComponent, LockMode, Operation, TableName};

use super::begin::{Accesses, ResolvedTable};

/// The made-up partition that an access locks if it has no other, so that the table cannot be dropped or altered.
const NO_PARTITION: &str = "hive-acid=none";

/// The strongest operation for which a transaction has locked each partition, or under the empty name each table.
pub type Locked = BTreeMap<(TableName, String), Operation>;

/// The partitions that a write is confined to.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct WriteScope {
    /// The names of partitions, which need not exist.
    pub named: BTreeSet<String>,
    /// Whether the write may also change each partition that the transaction reads.
    pub includes_read: bool,
}

/// Whether Hive's locks are sure to spell a partition's name as ours do. Hive 4.0 escapes the name a second time.
pub(super) fn can_lock(partition: &str) -> bool {
    !partition.contains('%')
}

/// Returns the locks that `accesses` need and that are not in `locked` yet, and adds them to `locked`.
///
/// Each partition that is read gets a lock even if the table has one, because the cleaners of Hive 2 and 3 wait only
/// for locks on the very partition that they clean. A lock for a write to a partitioned table is marked as dynamic,
/// because the partitions are recorded only when a statement finishes.
pub(super) fn missing_locks(
    dialect: &Dialect,
    tables: &[ResolvedTable],
    accesses: &Accesses,
    locked: &mut Locked,
) -> Vec<LockComponent> {
    let mut request = Vec::new();
    for (found, (table, access)) in tables.iter().zip(accesses.iter()) {
        let is_partitioned = !found.spec.partition_columns.is_empty();
        let mut wanted = BTreeMap::from_iter(found.partitions.iter().map(|name| (name.as_str(), Operation::Read)));
        if access.plain_write.is_some() || !is_partitioned || !found.partitions.iter().all(|name| can_lock(name)) {
            wanted.insert("", Operation::Read);
        }
        match &found.written {
            None if access.operation != Operation::Read => drop(wanted.insert("", access.operation)),
            Some(names) if !names.is_empty() => {
                wanted.extend(names.iter().map(|name| (name.as_str(), access.operation)))
            }
            Some(_) => drop(wanted.insert(NO_PARTITION, access.operation)),
            None if wanted.is_empty() => drop(wanted.insert(NO_PARTITION, Operation::Read)),
            None => {}
        }
        for (name, operation) in wanted {
            let key = (table.clone(), name.to_owned());
            if locked.get(&key).is_some_and(|held| *held >= operation) {
                continue;
            }
            locked.insert(key, operation);
            request.push(match access.plain_write {
                Some(_) if name.is_empty() => LockComponent::exclusive(table),
                _ => LockComponent {
                    partition: (!name.is_empty()).then(|| name.to_owned()),
                    dynamic_partitions: is_partitioned && operation != Operation::Read,
                    ..LockComponent::write(table, operation, found.lock_mode(operation, dialect))
                },
            });
        }
    }
    request
}

/// Returns the exclusive locks on whole tables that keep out everyone else, and that still record the writes.
pub(super) fn exclusive_locks(
    tables: &[ResolvedTable],
    accesses: &Accesses,
    locked: &mut Locked,
) -> Vec<LockComponent> {
    let lock = |(found, (table, access)): (&ResolvedTable, (&TableName, &super::Access))| {
        locked.insert((table.clone(), String::new()), access.operation);
        match access.operation {
            Operation::Read => LockComponent::exclusive(table),
            operation => LockComponent {
                dynamic_partitions: !found.spec.partition_columns.is_empty(),
                ..LockComponent::write(table, operation, LockMode::Exclusive)
            },
        }
    };
    tables.iter().zip(accesses.iter()).map(lock).collect()
}

/// Returns the locks on `TABLE$writers`, or on its partitions, behind which updates and overwrites queue.
pub(super) fn writers_queues(tables: &[ResolvedTable], accesses: &Accesses) -> Vec<LockComponent> {
    let mut request = Vec::new();
    for (found, (table, access)) in tables.iter().zip(accesses.iter()) {
        let queue = LockComponent::exclusive(&table.companion("writers"));
        match &found.written {
            _ if access.operation < Operation::Update => {}
            Some(names) => request
                .extend(names.iter().map(|name| LockComponent { partition: Some(name.clone()), ..queue.clone() })),
            None => request.push(queue),
        }
    }
    request
}
