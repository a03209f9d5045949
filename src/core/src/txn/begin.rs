//! Opening a transaction: write ids first, then all locks in one request, then the snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Backoff, Lease, TableView, Txn};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::layout::ValidIds;
use crate::layout::select::View;
use crate::metastore::{
    Client, LockComponent, Metastore, Operation, REGISTERED_PROPERTY, TableDefinition, TableName, TableWrite,
};
use crate::predicate::Predicate;
use crate::table::{TableSpec, partition_matches};

const ATTEMPTS: usize = 12;
/// How often the snapshot is taken again because partitions appeared that are not locked yet.
const RELOCKS: usize = 3;

/// What a transaction will do with one table.
#[derive(Clone, Debug)]
pub struct Access {
    pub operation: Operation,
    /// The partitions that are read, if any are.
    pub reads: Option<Predicate>,
}

type Accesses = Arc<BTreeMap<TableName, Access>>;

pub async fn begin(client: &Client, accesses: BTreeMap<TableName, Access>, settings: &Settings) -> Result<Txn> {
    let accesses = Arc::new(accesses);
    let mut expected = look_up(client, &accesses).await?;

    // The Metastore aborts an update that opened before another one committed. So ours queue before they open.
    let updated = accesses.iter().filter(|(_, access)| access.operation >= Operation::Update);
    let queues: Vec<_> = updated.map(|(name, _)| LockComponent::exclusive(&name.companion("writers"))).collect();
    let turn =
        if queues.is_empty() { None } else { Some(Lease::lock_alone(client, queues, settings.lock_timeout).await?) };

    let (mut backoff, mut attempts) = (Backoff::new(), 1);
    loop {
        match attempt(client, &accesses, expected, settings).await {
            Ok(mut txn) => {
                txn.outer_locks.extend(turn);
                return Ok(txn);
            }
            Err(error) if error.kind() == ErrorKind::Conflict && attempts < ATTEMPTS => backoff.pause().await,
            Err(error) => return Err(error),
        }
        (expected, attempts) = (look_up(client, &accesses).await?, attempts + 1);
    }
}

struct Found {
    definition: TableDefinition,
    spec: TableSpec,
    partitions: Vec<String>,
}

async fn look_up(client: &Client, accesses: &Accesses) -> Result<Vec<Found>> {
    let accesses = Arc::clone(accesses);
    client.call(move |metastore| accesses.iter().map(|(name, access)| find(metastore, name, access)).collect()).await
}

fn find(metastore: &mut dyn Metastore, name: &TableName, access: &Access) -> Result<Found> {
    let definition = metastore.table(name)?;
    let spec = TableSpec::new(&definition, &metastore.capabilities()?)?;
    if access.operation != Operation::Read {
        spec.check_writable(&definition)?;
    }
    let mut partitions = Vec::new();
    if let Some(scope) = &access.reads {
        for name in if definition.is_partitioned() { metastore.partition_names(name)? } else { vec![String::new()] } {
            if partition_matches(&spec.partition_columns, &name, scope)? {
                partitions.push(name);
            }
        }
    }
    Ok(Found { definition, spec, partitions })
}

/// The cleaners of Hive 2 and 3 look only at locks on the very partition.
fn partition_locks<'a>(
    tables: &'a [Found],
    locked: &'a mut BTreeSet<(TableName, String)>,
) -> impl Iterator<Item = LockComponent> + 'a {
    let all =
        tables.iter().flat_map(|found| found.partitions.iter().map(|partition| (&found.definition.name, partition)));
    all.filter(|&(table, partition)| !partition.is_empty() && locked.insert((table.clone(), partition.clone())))
        .map(|(table, partition)| LockComponent::read(table, Some(partition)))
}

async fn attempt(client: &Client, accesses: &Accesses, expected: Vec<Found>, settings: &Settings) -> Result<Txn> {
    let writes = accesses.values().any(|access| access.operation != Operation::Read);
    let mut locked = BTreeSet::new();
    let table_lock = |(found, access): (&Found, &Access)| {
        let dynamic = access.operation != Operation::Read && found.definition.is_partitioned();
        LockComponent::write(&found.definition.name, access.operation, dynamic)
    };
    let request =
        expected.iter().zip(accesses.values()).map(table_lock).chain(partition_locks(&expected, &mut locked)).collect();

    // In Hive 2 an open transaction holds back the compaction of every table, so a reader has none.
    let (lease, write_ids, waited) = if writes || client.capabilities().write_ids {
        let lease = Lease::open_txn(client, writes).await?;
        let write_ids = allocate(client, lease.txn(), accesses).await?;
        let waited = lease.lock(request, settings.lock_timeout).await?;
        (lease, write_ids, waited)
    } else {
        (Lease::lock_alone(client, request, settings.lock_timeout).await?, BTreeMap::new(), false)
    };

    let (mut outer_locks, mut relocks) = (Vec::new(), 0);
    let (txns, views, tables) = loop {
        let (txns, views) = snapshot(client, lease.txn(), accesses).await?;
        let tables = look_up(client, accesses).await?;
        let more: Vec<_> = partition_locks(&tables, &mut locked).collect();
        let done = more.is_empty() || relocks == RELOCKS;
        // Waiting here could be for one who waits for our first lock, so we would rather start again.
        let relocked = match lease.txn() {
            _ if more.is_empty() => Ok(()),
            Some(_) => lease.lock(more, Duration::ZERO).await.map(drop),
            None => Lease::lock_alone(client, more, Duration::ZERO).await.map(|lock| outer_locks.push(lock)),
        };
        relocked.map_err(|error| if error.kind() == ErrorKind::Blocked { Error::conflict(error) } else { error })?;
        if done {
            break (txns, views, tables);
        }
        relocks += 1;
    };

    let mut opened = BTreeMap::new();
    for (((found, before), mut view), (name, access)) in
        tables.into_iter().zip(expected).zip(views).zip(accesses.iter())
    {
        if found.spec != before.spec {
            return Err(Error::conflict(format_args!("{name} was altered while the transaction began")));
        }
        if found.definition.property(REGISTERED_PROPERTY).is_some() {
            // Its `_v` names are of another Metastore's transactions.
            view.txns = ValidIds::all();
        }
        let mut write = None;
        if let Some((txn, &write_id)) = lease.txn().zip(write_ids.get(name)) {
            // A later base would hide this write, and a compaction can lose the delete of a row that is later than it.
            let overtaken = view.write_ids.count_valid(write_id.saturating_add(1)..=i64::MAX) > 0;
            if overtaken && (waited || access.operation >= Operation::Update) {
                return Err(Error::conflict(format_args!("later writes to {name} keep committing first")));
            }
            view = View::reader(view.write_ids.including(write_id), view.txns);
            write = Some(TableWrite {
                table: name.clone(),
                txn,
                write_id,
                operation: access.operation,
                write_ids: view.write_ids.clone(),
            });
        }
        let Found { definition, spec, partitions } = found;
        opened.insert(name.clone(), TableView { definition, spec: Arc::new(spec), view, partitions, write });
    }
    Ok(Txn { lease, txns, tables: opened, outer_locks })
}

async fn allocate(client: &Client, txn: Option<i64>, accesses: &Accesses) -> Result<BTreeMap<TableName, i64>> {
    let accesses = Arc::clone(accesses);
    let allocate = move |metastore: &mut dyn Metastore| {
        let written = accesses
            .iter()
            .filter(|(_, access)| access.operation != Operation::Read)
            .filter_map(|(name, _)| Some((name, txn?)));
        written.map(|(name, txn)| Ok((name.clone(), metastore.allocate_write_id(txn, name)?))).collect()
    };
    client.call(allocate).await
}

/// Unlike Hive's, it is not cut off at our own transaction: it sees all that committed while we waited for the locks.
async fn snapshot(client: &Client, txn: Option<i64>, accesses: &Accesses) -> Result<(ValidIds, Vec<View>)> {
    let accesses = Arc::clone(accesses);
    let take = move |metastore: &mut dyn Metastore| {
        let txns = metastore.valid_txns()?;
        let views =
            accesses.keys().map(|name| Ok(View::reader(metastore.valid_write_ids(name, &txns, txn)?, txns.clone())));
        Ok((txns.clone(), views.collect::<Result<_>>()?))
    };
    client.call(take).await
}
