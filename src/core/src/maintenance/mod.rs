//! Compacts and cleans tables: the work of Hive's initiator, workers and cleaner.
//!
//! A compaction adds directories that replace others, and removes none that a reader uses. Cleaning is a separate
//! operation, which removes the replaced directories once no reader can need them. Both run beside Hive's readers and
//! writers, and either can be killed at any point without changing a row of the table.
//!
//! **Compaction**
//!
//! 1. Read the table's definition again, and act as the owner of its directory where that is allowed ([`owner`]). Files
//!    of another user might be ones that Hive's cleaner cannot remove.
//! 2. Refuse a table that cannot be compacted safely. Above all, no lock keeps out the workers of Hive 2 and 3, so
//!    where there are any, the table must have `no_auto_compaction=true` ([`adopt`]).
//! 3. Take the table's compaction lock, an exclusive lock on the made-up table `TABLE$compaction`. Two of our
//!    compactors must not publish the same writes, since Hive can read both outputs and double the rows. No reader or
//!    writer asks for this lock, so it blocks none. Then end the queue entries of compactors that have died.
//! 4. List the partitions, and choose a kind of compaction for each ([`policy`]). If one choice cannot be published
//!    safely, fail before anything is written.
//! 5. For each partition, open a transaction with a reader's locks, and list the partition again ([`job`]). The
//!    transaction and its locks keep cleaners from removing the inputs, and a DROP from removing the partition. No
//!    write id is allocated, because the output is named after the writes that it holds.
//! 6. Take only the writes below the lowest open write id. Readers skip every delta within the output's range of write
//!    ids, so the rows of a write in that range that committed later would be lost.
//! 7. Merge each bucket's files by row id, into directories that readers skip ([`merge`]). Every row keeps its id,
//!    because a concurrent UPDATE or DELETE names its rows by the ids that it has already read.
//! 8. Read the output back, and compare it with what went in. Once it is published, readers no longer see the inputs.
//! 9. Publish the output, so that a reader sees all of it or none of it. This step differs between Hive 2 and 3, Hive 4
//!    and the embedded warehouse, and [`publish`] has each protocol.
//!
//! **Cleaning**
//!
//! 1. List what is obsolete, aborted or abandoned ([`removable`]).
//! 2. Compare each compaction's output with its inputs. If the output has lost rows, the inputs are their only copy,
//!    and stay.
//! 3. Wait for everyone who may have taken a snapshot before the listing, and so may be reading the old files.
//! 4. List again, and keep what both listings agree on, since the table was not locked during the wait.
//! 5. Rename all of that to hidden names, and only then remove it, so that no reader finds a directory half empty.
//!
//! [`clean`] has the details of each step.
//!
//! **Entry points**
//!
//! [`compact`] and [`clean`] run when they are called, [`automatic`] after a commit to the embedded warehouse, and
//! [`service`] in passes over the adopted tables. [`purge`] combines both to take deleted rows off the disk, and
//! [`repair`] undoes a compaction that has lost rows.

pub(crate) mod adopt;
pub(crate) mod automatic;
pub(crate) mod clean;
pub(crate) mod compact;
mod in_place;
pub(crate) mod job;
pub(crate) mod merge;
pub(crate) mod owner;
pub(crate) mod policy;
pub(crate) mod publish;
pub(crate) mod purge;
pub(crate) mod removable;
pub(crate) mod repair;
pub(crate) mod schedule;
pub(crate) mod service;
mod tiers;
pub(crate) mod visit;

use std::time::Duration;

use hive_acid_common::{Error, Result};
use hive_acid_metastore::{CompactionRecord, LockComponent};

use crate::api::Table;
use crate::maintenance::owner::as_owner_if_allowed;
use crate::table::AcidFormat;
use crate::txn::Lease;

/// How long replaced directories are kept by the cleaning that follows a commit, and by default by the service.
const AUTOMATIC_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// Returns the table with its current definition, and with access to its files as their owner where that is allowed.
async fn for_maintenance(table: &Table, dry_run: bool) -> Result<Table> {
    let table = table.warehouse.table(table.name()).await?;
    check_maintainable(&table, dry_run)?;
    Ok(Table { warehouse: as_owner_if_allowed(&table.warehouse, table.definition.directory()?).await, ..table })
}

/// Fails if the table is not transactional, or if the warehouse is read-only and this is not a dry run.
pub(crate) fn check_maintainable(table: &Table, dry_run: bool) -> Result<()> {
    match table.acid_format() {
        AcidFormat::NotTransactional => {
            Err(Error::invalid(format_args!("cannot compact or clean {}: it is not transactional", table.name())))
        }
        _ if dry_run => Ok(()),
        _ => table.warehouse.check_not_read_only(table.name()),
    }
}

/// Takes the table's compaction lock, which keeps our other compactors and repairs out. Hive never asks for it.
async fn lock_compaction(table: &Table, timeout: Duration) -> Result<Lease> {
    let components = vec![LockComponent::exclusive(&table.name().companion("compaction"))];
    Lease::lock_outside_txn(&table.warehouse.client, components, timeout).await
}

/// Returns the table's entries in `SHOW COMPACTIONS`, oldest first.
async fn queue_entries(table: &Table) -> Result<Vec<CompactionRecord>> {
    table.warehouse.compactions(Some(table.name())).await
}
