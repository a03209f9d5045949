//! The last step, with the source locked, and the swap of the two names.
//!
//! A swap is three renames, through a third name. That name tells a later run how far one that was cut off had come.

use std::time::Duration;

use hive_acid::internal::Registry;
use hive_acid::{Result, TableName, Warehouse};

use crate::error::invalid;
use crate::migration::Migration;
use crate::options::Place;
use crate::source::OpenSource;
use crate::state::State;
use crate::{Action, Cutover, Report, Source};

const ASIDE_SUFFIX: &str = "_hive_acid_cutover";
const LONGEST_STEM: usize = 128 - ASIDE_SUFFIX.len();
const NAME_PATIENCE: Duration = Duration::from_secs(2);
/// Hive plans a statement before it asks for its locks.
const PLANNING_TIME: Duration = Duration::from_secs(5);

struct Swap<'a> {
    warehouse: &'a Warehouse,
    name: &'a TableName,
    other: &'a TableName,
    aside: TableName,
}

pub async fn run(migration: &Migration<'_>) -> Result<Report> {
    let swap = Swap::new(migration).await?;
    if !migration.options.dry_run {
        swap.recover().await?;
    }
    if swap.is_done().await? {
        return Ok(Report { cutover: Some(swap.describe(true, Vec::new())), ..migration.empty_report() });
    }
    // Most of the work is done while others can still use the table.
    let first = migration.catch_up().await?;
    if migration.options.dry_run {
        return Ok(first);
    }
    let source = OpenSource::new(migration.source, true).await?;
    let finish = async {
        let last = migration.step(&source).await?;
        source.snapshot.confirm().await?;
        Ok(Report { cutover: Some(swap.describe(false, swap.run().await?)), ..combine(first, last) })
    };
    let outcome = finish.await;
    // The swap stands even if the release fails.
    let _ = source.snapshot.clone().close().await;
    outcome
}

/// Both steps as one.
fn combine(first: Report, mut last: Report) -> Report {
    for earlier in first.partitions.into_iter().filter(|own| own.action != Action::Unchanged) {
        match last.partitions.binary_search_by(|own| own.name.cmp(&earlier.name)) {
            Ok(at) if last.partitions[at].action == Action::Unchanged => last.partitions[at].action = earlier.action,
            Ok(_) => {}
            Err(at) => last.partitions.insert(at, earlier),
        }
    }
    last.losses.extend(first.losses);
    last.losses.sort();
    last.losses.dedup();
    last
}

impl<'a> Swap<'a> {
    async fn new(migration: &Migration<'a>) -> Result<Self> {
        let misuse = || invalid("a cutover swaps two names, so both tables must be in one Hive Metastore");
        let (Source::Table(warehouse, name), Place::Table(catalog, other, _)) =
            (migration.source, &migration.destination.0)
        else {
            return Err(misuse());
        };
        // One Metastore can have several addresses.
        let is_same = warehouse.to_string() == catalog.to_string()
            || Registry(warehouse).definition(name).await? == Registry(catalog).definition(name).await?;
        if !is_same || !Registry(warehouse).is_hive() {
            return Err(misuse());
        }
        let stem = &name.table()[..name.table().len().min(LONGEST_STEM)];
        Ok(Self { warehouse, name, other, aside: TableName::new(name.database(), &format!("{stem}{ASIDE_SUFFIX}"))? })
    }

    fn registry(&self) -> Registry<'a> {
        Registry(self.warehouse)
    }

    /// Whether the table under our name is a migration of the one named `old`.
    async fn is_migration_of(&self, old: &TableName) -> Result<bool> {
        let new = self.registry().definition(self.name).await?.and_then(|own| own.location);
        let (Some(root), Some(old)) = (new, self.registry().definition(old).await?) else { return Ok(false) };
        let state = State { storage: self.warehouse.storage().clone(), root };
        Ok(state.with(State::claim).await?.is_some_and(|claim| Some(claim.source) == old.location))
    }

    async fn is_done(&self) -> Result<bool> {
        self.is_migration_of(self.other).await
    }

    /// Undoes a swap that was cut off after its first rename, and finishes one that was after its second.
    async fn recover(&self) -> Result<()> {
        let registry = self.registry();
        if registry.definition(&self.aside).await?.is_none() {
            Ok(())
        } else if registry.definition(self.name).await?.is_none() {
            registry.rename(&self.aside, self.name).await
        } else if self.is_migration_of(&self.aside).await? {
            registry.rename(&self.aside, self.other).await
        } else {
            Err(invalid(format_args!("a cutover needs the name {}, which is taken", self.aside)))
        }
    }

    /// Gives the transactions that it has aborted.
    async fn run(&self) -> Result<Vec<i64>> {
        let registry = self.registry();
        let mut lock = None;
        let renames = async {
            registry.rename(self.name, &self.aside).await?;
            lock = registry.lock_free_name(self.name, NAME_PATIENCE).await?;
            registry.rename(self.other, self.name).await?;
            registry.rename(&self.aside, self.other).await
        };
        if let Err(error) = renames.await {
            if let Err(stuck) = self.recover().await {
                let advice =
                    format!("the old table may be named {} until --cutover is run again ({stuck})", self.aside);
                return Err(error.context(advice));
            }
            if !self.is_done().await? {
                return Err(error.context("the names were not swapped"));
            }
        }
        // They were planned on the old table, and would write to its files under the new one's name.
        tokio::time::sleep(PLANNING_TIME).await;
        let waiting = registry.abort_waiting(vec![self.name.clone(), self.other.clone()]).await;
        drop(lock);
        Ok(Vec::from_iter(waiting.map_err(|error| error.context("the names were swapped, but"))?))
    }

    fn describe(&self, was_done_before: bool, aborted: Vec<i64>) -> Cutover {
        let quoted = |name: &TableName| format!("`{}`.`{}`", name.database(), name.table());
        let rename = |(from, to)| format!("ALTER TABLE {} RENAME TO {}", quoted(from), quoted(to));
        let undo = [(self.name, &self.aside), (self.other, self.name), (&self.aside, self.other)].map(rename).into();
        Cutover { old_table: self.other.to_string(), was_done_before, aborted, undo }
    }
}
