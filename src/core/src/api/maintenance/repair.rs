//! Setting aside the output of a compaction that has lost rows, so that readers take its inputs again.

use crate::api::{Snapshot, Table};
use crate::blocking;
use crate::check::CompactionAudit;
use crate::error::{Error, ErrorKind, Result, unless_missing};
use crate::layout::names::set_aside_directory;
use crate::metastore::Partition;
use crate::scan::listing::Listing;
use crate::storage::Location;
use crate::txn::Purpose;

/// How to repair.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// Only tells what would be set aside.
    pub dry_run: bool,
}

/// A directory that a compaction wrote, and that a repair takes out of its table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The partition's name, which is empty if the table has none.
    pub partition: String,
    /// Where the directory was.
    pub location: Location,
    /// The hidden name under which it is kept. Nothing removes it from there.
    pub kept_at: Location,
    /// What the compaction had lost.
    pub detail: String,
}

impl Table {
    /// Sets aside each compaction's output that lacks rows or deletes of its inputs, and the later outputs that were made
    /// from it. Every reader, Hive too, then reads the inputs again. The table is locked only if there is such an output.
    ///
    /// Fails as [`ErrorKind::Damaged`], and changes nothing, if some of those inputs have been cleaned already.
    pub async fn repair(&self, options: &RepairOptions) -> Result<Vec<Repair>> {
        let table = self.for_maintenance(options.dry_run).await?;
        let snapshot = table.snapshot_of(None, Purpose::Declared).await?;
        let foreseen = snapshot.repairs().await?;
        snapshot.close().await?;
        if options.dry_run || foreseen.is_empty() {
            return Ok(foreseen);
        }

        let mut partitions = Vec::from_iter(foreseen.into_iter().map(|repair| repair.partition));
        partitions.dedup();
        let turn = table.take_turn(self.warehouse.settings.lock_timeout).await?;
        let snapshot = table.snapshot_of(Some(partitions), Purpose::Alone).await?;
        let repairs = snapshot.repairs().await?;
        snapshot.confirm().await?;
        let storage = snapshot.storage.clone();
        let set_aside = move || {
            for Repair { location, kept_at, .. } in &repairs {
                // Hive 4's cleaner takes no lock, and may have removed an output that a later one replaces.
                unless_missing(storage.rename(location, kept_at))?;
            }
            Ok(repairs)
        };
        let repairs = blocking::run(set_aside).await?;
        snapshot.close().await?;
        turn.release().await.map(|()| repairs)
    }
}

impl Snapshot {
    async fn repairs(&self) -> Result<Vec<Repair>> {
        let snapshot = self.clone();
        let of_partition = move |(partition, listing)| repairs_of(&snapshot, &partition, &listing);
        Ok(blocking::map(self.listings().await?, blocking::cores(), of_partition).await?.concat())
    }
}

fn repairs_of(snapshot: &Snapshot, partition: &Partition, listing: &Listing) -> Result<Vec<Repair>> {
    let Snapshot { storage, view, spec, .. } = snapshot;
    let audit = CompactionAudit::new(storage, partition, listing, view, spec)?;
    let lossy = audit.lossy()?;
    let Some(first) = lossy.first() else { return Ok(Vec::new()) };
    partition.location.check_unlinked_below(snapshot.origin_table()?.1.directory()?)?;
    storage.check_atomic_rename(&partition.location, "repairing")?;
    let Some(outputs) = audit.to_set_aside(&lossy)? else {
        let message = format!(
            "{}, but it also has rows that are nowhere else, so nothing was repaired: copy the partition's directory \
             before anyone cleans it",
            first.detail
        );
        return Err(Error::new(ErrorKind::Damaged, message).at(&first.output.location));
    };
    // Before Hive 4, a later compaction of the same writes has the same name, and may be set aside too.
    let last_txn = snapshot.origin_table()?.0.txns.high_watermark();
    let repairs = outputs.into_iter().map(|output| Repair {
        partition: partition.name.clone(),
        kept_at: output.location.sibling(set_aside_directory(last_txn, &output.name)),
        location: output.location,
        detail: first.detail.clone(),
    });
    Ok(repairs.collect())
}
