//! Compacts and cleans the embedded warehouse in the background, after a commit.
//!
//! No initiator or cleaner runs beside the embedded warehouse, so each commit checks the partitions that it wrote
//! against Hive's thresholds, as `tiers` applies them. This work never waits for a lock or a reader, and its failure
//! never fails the write.

use std::time::{Duration, Instant, SystemTime};

use hive_acid_common::blocking::{self, locked};
use hive_acid_common::{ErrorKind, Result};
use hive_acid_metastore::{Partition, REGISTERED_PROPERTY, TableName};

use crate::api::snapshot::locate;
use crate::api::{Table, Warehouse};
use crate::layout::select::{History, View};
use crate::maintenance::clean::{CleaningRules, clean_by};
use crate::maintenance::compact::{CompactOptions, compact_chosen, thresholds};
use crate::maintenance::job::Survey;
use crate::maintenance::removable::removable;
use crate::maintenance::schedule::pause_after_cleaning;
use crate::maintenance::{AUTOMATIC_RETENTION, tiers};
use crate::scan::plan::list_partition;
use crate::txn::Txn;

/// Starts a background task for each table in `written`, which lists the partitions that `txn` has committed changes
/// to.
///
/// Nothing is started on a Hive cluster, if automatic compaction is off for the warehouse or the table, or for a
/// registered table, whose files are never changed unasked.
pub(crate) fn maintain_later(warehouse: &Warehouse, txn: &Txn, written: Vec<(TableName, Vec<String>)>) {
    let mut tasks = locked(&warehouse.background);
    tasks.retain(|task| !task.is_finished());
    for (name, partitions) in
        written.into_iter().filter(|_| warehouse.is_embedded && warehouse.settings.auto_compaction)
    {
        let Ok(txn_table) = txn.table(&name) else { continue };
        if txn_table.definition.is_on("no_auto_compaction")
            || txn_table.definition.property(REGISTERED_PROPERTY).is_some()
        {
            continue;
        }
        let table = Table {
            warehouse: warehouse.clone(),
            definition: txn_table.definition.clone(),
            spec: txn_table.spec.as_ref().clone(),
        };
        let view = txn_table.view.clone();
        tasks.push(tokio::spawn(async move {
            match maintain_partitions(&table, partitions, view).await {
                // Someone else is using or compacting the table, or it has been dropped. A later write tries again.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Blocked | ErrorKind::Conflict | ErrorKind::NotFound) => {}
                Err(error) => tracing::warn!("the write has committed, but compacting {name} after it failed: {error}"),
                Ok(()) => {}
            }
        }));
    }
}

/// Waits for the background tasks that commits have started so far.
pub(crate) async fn finish_compactions(warehouse: &Warehouse) {
    let tasks = std::mem::take(&mut *locked(&warehouse.background));
    futures::future::join_all(tasks).await;
}

/// Compacts those of `partitions` that are over a threshold, and cleans those that have something to remove.
///
/// The first look uses the writer's `view` and opens no transaction, because there is usually nothing to do. That look
/// only picks the partitions: compacting and cleaning list them again under locks.
async fn maintain_partitions(table: &Table, partitions: Vec<String>, view: View) -> Result<()> {
    let limits = thresholds(table)?;
    let shared = table.clone();
    let partitions = locate(&table.warehouse.client, &table.definition, partitions).await?;
    let find_work = move || {
        let storage = &shared.warehouse.storage;
        let mut to_compact = Vec::new();
        let mut to_clean = Vec::new();
        for partition in partitions {
            let survey = Survey::new(storage, partition, &view, shared.spec.acid)?;
            to_compact.extend(tiers::choose(&survey, &limits).map(|_| survey.partition.name.clone()));
            if needs_cleaning(&shared, &survey.partition, &survey.view)? {
                to_clean.push(survey.partition.name);
            }
        }
        Ok((to_compact, to_clean))
    };
    let (to_compact, to_clean) = blocking::run(find_work).await?;
    if !to_compact.is_empty() {
        let choose = |survey: &Survey| Ok(tiers::choose(survey, &limits));
        let options = CompactOptions { leaves_large_deltas: true, ..CompactOptions::default() };
        compact_chosen(table, Some(to_compact), &options, Duration::ZERO, choose).await?;
    }
    if !to_clean.is_empty() && !table.definition.is_on("no_cleanup") {
        let rules = CleaningRules { only: Some(to_clean), retain: Some(AUTOMATIC_RETENTION), keeps_aborted: false };
        clean_by(table, rules, false, Duration::ZERO).await?;
    }
    Ok(())
}

/// Whether a partition has something to remove under the compactor's `view`. Finding that out takes a listing of all
/// its directories, so a large partition counts as having nothing during the pause that follows such a listing.
fn needs_cleaning(table: &Table, partition: &Partition, view: &View) -> Result<bool> {
    let Warehouse { storage, cleaning_pauses, .. } = &table.warehouse;
    let now = Instant::now();
    if locked(cleaning_pauses).get(&partition.location).is_some_and(|&end| now < end) {
        return Ok(false);
    }
    let listing = list_partition(storage, partition, view, table.spec.acid)?;
    if listing.history != History::Whole {
        return Ok(false);
    }
    let unneeded = removable(&listing, view, Some(SystemTime::now() - AUTOMATIC_RETENTION)).len();
    if let Some(pause) = pause_after_cleaning(listing.directories.len().saturating_sub(unneeded)) {
        let mut pauses = locked(cleaning_pauses);
        pauses.retain(|_, end| now < *end);
        pauses.insert(partition.location.clone(), now + pause);
    }
    Ok(unneeded > 0)
}
