//! Publishes a compaction in the embedded warehouse, by a rename for each of its directories.
//!
//! The steps are those of [`super::rename`], without the ones that guard against Hive. The difference is that a minor
//! compaction may write both a delta and a delete delta, which takes two renames. These rules make that safe:
//!
//! 1. Every reader of the embedded warehouse is ours, and skips a compacted delta or delete delta whose other half is
//!    missing (`is_half_of_a_pair`). Between the renames, or after a crash there, it reads the inputs.
//! 2. Our cleaner selects directories by the same rule, so it removes no input until both halves are in place.
//! 3. The next compaction removes a lone half before it publishes, because its output may have the same name.
//!
//! The embedded warehouse has no compaction queue, so our cleaner itself drops the records of aborted writes.

use std::collections::BTreeSet;

use async_trait::async_trait;
use hive_acid_common::Result;
use hive_acid_metastore::CompactionKind;

use super::Publisher;
use super::rename::compact_and_record;
use crate::api::Table;
use crate::maintenance::compact::{CompactOptions, Compaction};
use crate::maintenance::job::Survey;
use crate::maintenance::policy::aborted_writes;
use crate::txn::{Lease, Purpose};

/// The [`Publisher`] of the embedded warehouse.
pub(super) struct PairedRenames;

#[async_trait]
impl Publisher for PairedRenames {
    /// No compaction is needed for those records, since `after_cleaning` drops them.
    fn may_have_aborted_records(&self, _table: &Table, _survey: &Survey) -> bool {
        false
    }

    async fn compact_partition(
        &self,
        table: &Table,
        compaction_lock: &Lease,
        partition: &str,
        kind: CompactionKind,
        options: &CompactOptions,
    ) -> Result<Option<Compaction>> {
        compact_and_record(table, compaction_lock, partition, kind, options).await
    }

    async fn after_cleaning(&self, table: &Table, is_whole_table: bool) -> Result<()> {
        if is_whole_table { forget_aborted(table).await } else { Ok(()) }
    }
}

/// Drops the records of the aborted writes that have no rows left in any partition.
///
/// A write that is forgotten counts as committed, so its record must stay while any directory may hold its rows. A
/// write id belongs to the whole table, which is why every partition is listed.
async fn forget_aborted(table: &Table) -> Result<()> {
    let client = &table.warehouse.client;
    let name = table.name().clone();
    if table.write_ids().await?.aborted().next().is_none() {
        return Ok(());
    }
    let snapshot = table.snapshot_of(None, Purpose::Declared).await?;
    let listings = snapshot.listings().await?;
    let on_disk: BTreeSet<i64> =
        aborted_writes(listings.iter().flat_map(|(_, listing)| &listing.directories), &snapshot.view);
    let gone: Vec<i64> = snapshot.write_ids().aborted().filter(|id| !on_disk.contains(id)).collect();
    client.call(move |metastore| metastore.forget_aborted(&name, &gone)).await?;
    snapshot.close().await
}
