//! Makes a compaction's output visible to readers, in one of three ways behind the trait [`Publisher`].
//!
//! Choosing what to compact, merging and verifying are the same everywhere. What differs is the last step, and the
//! bookkeeping that goes with it. The warehouse's [`Dialect`](crate::Dialect) chooses the publisher.
//!
//! | Module | Warehouse | The output is written under | It becomes visible by |
//! |---|---|---|---|
//! | [`queue`] | Hive 4 | Its final names, which end in `_v` and a transaction's id | That transaction's commit |
//! | [`rename`] | Hive 2 and 3, and CDP without pools | A hidden name | One rename |
//! | [`paired_renames`] | Embedded | Hidden names | A rename for each directory |
//!
//! Each module lists the steps of its protocol. All three keep these rules:
//!
//! - A reader must never see part of an output. The output hides its inputs by its name alone, so a base that lacks a
//!   bucket loses rows, and a compacted delta without its delete delta brings deleted rows back.
//! - Two compactors must never publish the same writes. Hive can read both outputs, which doubles the rows.
//! - A compactor whose transaction has timed out must not publish. A cleaner may have removed inputs that it had not
//!   listed yet, and another compactor may have taken its place.
//! - The Metastore must not forget an aborted write while a reader could find its rows, because a write id that is not
//!   listed as open or aborted counts as committed.

mod paired_renames;
pub(crate) mod queue;
mod rename;

use async_trait::async_trait;
use hive_acid_common::Result;
use hive_acid_metastore::{CompactionKind, CompactionRecord, Publication};

use crate::api::{Table, Warehouse};
use crate::maintenance::compact::{CompactOptions, Compaction};
use crate::maintenance::job::Survey;
use crate::maintenance::policy::Output;
use crate::txn::Lease;

/// One way to publish a compaction. A reader must see either all of a compaction's output or none of it.
#[async_trait]
pub(crate) trait Publisher: Sync {
    /// Whether the commit of the compaction's transaction publishes the output. If so, the output is written in place,
    /// under names that end in `_v` and that transaction's id. If not, it is written under hidden names.
    fn publishes_by_commit(&self) -> bool {
        false
    }

    /// Returns the pool of Hive's queue from which our service takes requests, if the Metastore has pools.
    fn worker_pool(&self) -> Option<&'static str> {
        None
    }

    /// Whether Hive has workers that may compact a partition while we do, since no lock or queue keeps them out.
    async fn has_rival_workers(&self, _warehouse: &Warehouse) -> Result<bool> {
        Ok(false)
    }

    /// Fails if this output could not be published safely.
    fn check_output(&self, _table: &Table, _kind: CompactionKind, _output: &Output) -> Result<()> {
        Ok(())
    }

    /// Whether the Metastore may hold records of aborted writes to this partition, which only a compaction lets it
    /// drop.
    fn may_have_aborted_records(&self, table: &Table, survey: &Survey) -> bool;

    /// Ends the queue entries of compactors of ours that have died. The caller holds the table's compaction lock.
    async fn recover(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Compacts one partition and publishes the output. Returns `None` if there was nothing to merge.
    ///
    /// `compaction_lock` is the table's compaction lock, which the caller holds throughout.
    async fn compact_partition(
        &self,
        table: &Table,
        compaction_lock: &Lease,
        partition: &str,
        kind: CompactionKind,
        options: &CompactOptions,
    ) -> Result<Option<Compaction>>;

    /// Returns the compactions of Hive's that may have published half of their output. Their partitions must be neither
    /// compacted nor cleaned, since the listing of such a partition shows needed directories as obsolete.
    async fn unfinished_compactions(&self, _table: &Table) -> Result<Vec<CompactionRecord>> {
        Ok(Vec::new())
    }

    /// Lets the Metastore drop its records of what our cleaner has removed, from the whole table or from some of its
    /// partitions.
    async fn after_cleaning(&self, _table: &Table, _is_whole_table: bool) -> Result<()> {
        Ok(())
    }
}

/// Returns the publisher that this warehouse's dialect calls for.
pub(crate) fn publisher(warehouse: &Warehouse) -> &'static dyn Publisher {
    match warehouse.dialect().publication {
        Publication::QueueCommit => &queue::QueueCommit,
        Publication::SingleRename => &rename::SingleRename,
        Publication::PairedRenames => &paired_renames::PairedRenames,
    }
}
