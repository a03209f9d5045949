//! Compacting, cleaning, purging and repairing: when asked, after a write, and as a service.

mod adopt;
mod automatic;
mod clean;
mod compact;
mod job;
mod owner;
mod purge;
mod queue;
mod repair;
mod service;
mod visit;

use std::time::Duration;

pub use clean::{CleanOptions, Removal};
pub use compact::{CompactOptions, Compaction};
pub(super) use job::Survey;
pub use purge::{Purge, PurgeOptions};
pub use repair::{Repair, RepairOptions};
pub use service::{Compactor, CompactorOptions, Pass};

use super::{Snapshot, Table, Warehouse};
use crate::error::{Error, Result};
use crate::metastore::{CompactionRecord, LockComponent, Operation};
use crate::predicate::Predicate;
use crate::table::AcidFormat;
use crate::txn::{Access, Lease, Purpose};

/// How much history automatic cleaning keeps.
const AUTOMATIC_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// How a compaction becomes visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    /// Hive 4: by the commit of its transaction, as an entry of Hive's queue.
    Queue,
    /// Hive 2 and 3: by one rename.
    Rename,
    /// By a rename for each directory.
    Embedded,
}

impl Warehouse {
    pub(super) fn protocol(&self) -> Protocol {
        match self.client.capabilities() {
            own if own.compaction_txns => Protocol::Queue,
            own if own.paired_deltas => Protocol::Embedded,
            _ => Protocol::Rename,
        }
    }

    /// Whether Hive 2 or 3 has workers, which no lock keeps out, and which alone can have aborted records dropped.
    async fn has_rival_workers(&self) -> Result<bool> {
        Ok(self.protocol() == Protocol::Rename
            && self.client.call(|metastore| metastore.has_compactor_workers()).await?)
    }
}

impl Table {
    /// The table as it is defined now, reached as its owner where that is allowed.
    async fn for_maintenance(&self, dry_run: bool) -> Result<Self> {
        let table = self.warehouse.table(self.name()).await?;
        table.check_maintainable(dry_run)?;
        Ok(Self { warehouse: self.warehouse.as_owner_if_allowed(table.definition.directory()?).await, ..table })
    }

    fn check_maintainable(&self, dry_run: bool) -> Result<()> {
        match self.acid_format() {
            AcidFormat::NotTransactional => Err(Error::invalid(format_args!("{} is not transactional", self.name()))),
            _ if dry_run => Ok(()),
            _ => self.warehouse.check_not_read_only(self.name()),
        }
    }

    /// Keeps our other compactors away.
    async fn take_turn(&self, timeout: Duration) -> Result<Lease> {
        let turn = vec![LockComponent::exclusive(&self.name().companion("compaction"))];
        Lease::lock_alone(&self.warehouse.client, turn, timeout).await
    }

    /// A snapshot of these partitions, or of all.
    async fn snapshot_of(&self, only: Option<Vec<String>>, purpose: Purpose) -> Result<Snapshot> {
        self.snapshot_for(Access { only, ..Access::new(Operation::Read, Some(Predicate::default())) }, purpose).await
    }

    async fn queue_entries(&self) -> Result<Vec<CompactionRecord>> {
        match self.warehouse.protocol() {
            Protocol::Embedded => Ok(Vec::new()),
            _ => self.warehouse.compactions(Some(self.name())).await,
        }
    }
}

impl Snapshot {
    /// Hidden directories are named after it.
    fn txn_id(&self) -> Result<i64> {
        self.origin_table()?.0.lease.txn().ok_or_else(|| Error::unsupported("changing files outside a transaction"))
    }
}
