//! What the compactor service remembers about one adopted table, and what it does with that table in a pass.
//!
//! Listing files is the costly part of a pass, so a table is listed only after it has changed, or when work that was
//! put off is due. `service` finds the tables, and `compact` and `clean` do the work.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::{CompactionKind, TableDefinition, TableName, ValidIds};

use crate::api::{Table, Warehouse};
use crate::maintenance::clean::{CleaningPlan, CleaningRules, finish_cleaning, plan_cleaning};
use crate::maintenance::compact::{
    CompactOptions, check_compactable, has_work, lock_and_recover, possible_choice, survey_partitions, thresholds,
};
use crate::maintenance::for_maintenance;
use crate::maintenance::job::Survey;
use crate::maintenance::publish::publisher;
use crate::maintenance::schedule::{Backoff, pause_after_cleaning};
use crate::maintenance::service::{CompactorOptions, Pass};

/// The service's state for one table. It is kept only in memory: a new service lists every table once.
#[derive(Debug, Default)]
pub(crate) struct AdoptedTable {
    /// The table's definition and write ids, as the Metastore had them in the last pass.
    seen: Option<(TableDefinition, ValidIds)>,
    /// When the table must next be listed for compaction. With `None`, that waits until the table changes.
    compact_at: Option<SystemTime>,
    /// When the table must next be listed for cleaning. With `None`, that waits for a change or a compaction.
    clean_at: Option<SystemTime>,
    /// The end of the pause after the last cleaning, if that has kept many directories.
    clean_not_before: Option<SystemTime>,
    /// A cleaning that is waiting for readers. It is kept between passes, so that it waits for the same readers and not
    /// for ever new ones.
    cleaning: Option<CleaningPlan>,
    /// The pause after a failure of the table as a whole.
    backoff: Option<Backoff>,
    /// The pauses after failures of single partitions, by partition name.
    partition_backoffs: BTreeMap<String, Backoff>,
}

/// Sets `time` to `limit`, unless it is earlier already.
fn no_later_than(time: &mut Option<SystemTime>, limit: SystemTime) {
    *time = Some(time.map_or(limit, |existing| existing.min(limit)));
}

impl AdoptedTable {
    /// Makes compaction and cleaning due at once if the table has changed since the last pass, or if a request from
    /// Hive's queue has just compacted it.
    pub fn notice(&mut self, definition: TableDefinition, write_ids: ValidIds, was_compacted: bool) {
        let current = Some((definition, write_ids));
        if was_compacted || self.seen != current {
            self.seen = current;
            self.compact_at = Some(SystemTime::UNIX_EPOCH);
            self.clean_at = Some(SystemTime::UNIX_EPOCH);
        }
    }

    /// Does the work that is due, unless the table is pausing after a failure or the time is outside the windows.
    /// Errors are returned in the [`Pass`].
    pub async fn visit(&mut self, name: &TableName, warehouse: &Warehouse, options: &CompactorOptions) -> Pass {
        let now = SystemTime::now();
        let mut pass = Pass::default();
        let has_work =
            self.cleaning.is_some() || [self.compact_at, self.clean_at].iter().flatten().any(|&time| time <= now);
        if !has_work || self.backoff.is_some_and(|backoff| now < backoff.until) || !options.is_in_window() {
            return pass;
        }
        match self.work(name, warehouse, options, &mut pass).await {
            Ok(()) => self.backoff = None,
            Err(error) => self.backoff = record_error(error, name, self.backoff, options, &mut pass),
        }
        pass
    }

    /// Compacts the table if that is due, and then plans a cleaning or goes on with one that is waiting.
    async fn work(
        &mut self,
        name: &TableName,
        warehouse: &Warehouse,
        options: &CompactorOptions,
        pass: &mut Pass,
    ) -> Result<()> {
        let table = for_maintenance(&warehouse.table(name).await?, false).await?;
        // The table may have been released since the pass began.
        if !table.is_adopted() {
            return Ok(());
        }
        if self.compact_at.is_some_and(|time| time <= SystemTime::now()) {
            self.compact(&table, options, pass).await?;
        }
        if (self.cleaning.is_some() || self.clean_at.is_some()) && table.definition.is_on("no_cleanup") {
            self.cleaning = None;
            self.clean_at = None;
        }
        self.clean_at = self.clean_at.and(self.clean_at.max(self.clean_not_before));
        if self.cleaning.is_none() && self.clean_at.is_some_and(|time| time <= SystemTime::now()) {
            let keeps_aborted = publisher(warehouse).has_rival_workers(warehouse).await?;
            let cleaning =
                plan_cleaning(&table, CleaningRules { only: None, retain: Some(options.retain), keeps_aborted })
                    .await?;
            pass.listed = 1;
            self.clean_at = cleaning.more_at;
            self.clean_not_before = pause_after_cleaning(cleaning.most_kept).map(|pause| SystemTime::now() + pause);
            self.cleaning = Some(cleaning);
        }
        if let Some(cleaning) = &mut self.cleaning {
            cleaning.wait(options.patience).await?;
        }
        if let Some(cleaning) = self.cleaning.take() {
            pass.removed += finish_cleaning(&table, cleaning)
                .await
                .inspect_err(|_| self.clean_at = Some(SystemTime::UNIX_EPOCH))?
                .len();
        }
        Ok(())
    }

    /// Compacts each partition that is over a threshold. A partition that fails pauses, and does not hold up the
    /// others.
    ///
    /// The table's compaction lock is not waited for, since its holder is another compactor that is doing this work.
    async fn compact(&mut self, table: &Table, options: &CompactorOptions, pass: &mut Pass) -> Result<()> {
        check_compactable(table).await?;
        let limits = thresholds(table)?;
        let compaction_lock = lock_and_recover(table, Duration::ZERO).await?;
        let surveys = survey_partitions(table, None).await?;
        let mut partition_backoffs = std::mem::take(&mut self.partition_backoffs);
        let compact_options = CompactOptions { verification: options.verification, ..CompactOptions::default() };
        pass.listed = 1;
        self.compact_at = None;
        for (partition, survey) in surveys {
            let backoff = partition_backoffs.remove(&partition);
            let now = SystemTime::now();
            let kind = survey.as_ref().ok().and_then(|survey| {
                possible_choice(table, survey, &limits).filter(|&kind| has_work(table, survey, kind))
            });
            if survey.is_ok() && kind.is_none() {
                continue;
            }
            // A major compaction costs far more than a refused minor one that it stands in for, so it waits until the
            // base is `major_interval` old.
            let stands_in = |survey: &&Survey| {
                survey.backlog.choose(&limits) == Some(CompactionKind::Minor) && kind == Some(CompactionKind::Major)
            };
            let base = survey.as_ref().ok().filter(stands_in).and_then(|survey| survey.listing.base());
            let base_old_enough_at = base.and_then(|base| base.entry.modified.checked_add(options.major_interval));
            let ready_at = base_old_enough_at.max(backoff.map(|backoff| backoff.until)).unwrap_or(now);
            if ready_at > now || !options.is_in_window() {
                no_later_than(&mut self.compact_at, ready_at);
                self.partition_backoffs.extend(backoff.map(|backoff| (partition, backoff)));
                continue;
            }
            let outcome = match kind {
                Some(kind) => {
                    publisher(&table.warehouse)
                        .compact_partition(table, &compaction_lock, &partition, kind, &compact_options)
                        .await
                }
                None => survey.map(|_| None),
            };
            match outcome {
                Ok(done) => {
                    pass.compactions.extend(done.map(|done| (table.name().clone(), done)));
                    self.clean_at = Some(now);
                }
                Err(error) => {
                    let backoff = record_error(error, table.name(), backoff, options, pass);
                    no_later_than(&mut self.compact_at, backoff.map_or(now, |backoff| backoff.until));
                    self.partition_backoffs.extend(backoff.map(|backoff| (partition, backoff)));
                }
            }
        }
        compaction_lock.release().await
    }
}

/// Adds an error to the pass, and returns the pause that follows it. Being blocked by others, or a conflict with them,
/// is not a failure and causes no pause.
fn record_error(
    error: Error,
    name: &TableName,
    earlier: Option<Backoff>,
    options: &CompactorOptions,
    pass: &mut Pass,
) -> Option<Backoff> {
    if matches!(error.kind(), ErrorKind::Blocked | ErrorKind::Conflict) {
        pass.blocked.push((name.clone(), error));
        return None;
    }
    pass.failures.push((name.clone(), error));
    Some(Backoff::after_failure(earlier, options.backoff, SystemTime::now()))
}
