//! The last step, with the source locked, and the swap of the two names.

use std::collections::BTreeMap;

use hive_acid::internal::Drift;
use hive_acid::{Error, Result};

use crate::migration::Migration;
use crate::source::{Group, OpenSource, groups};
use crate::swap::Swap;
use crate::{Action, Report, Source};

pub async fn run(migration: &Migration<'_>) -> Result<Report> {
    let swap = Swap::new(migration.source, migration.destination).await?;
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
        let before = partitions_of(&source).await?;
        let last = migration.step(&source).await?;
        source.snapshot.confirm().await?;
        Ok((Report { cutover: Some(swap.describe(false, swap.run().await?)), ..combine(first, last) }, before))
    };
    let outcome: Result<_> = finish.await;
    // The swap stands even if the release fails.
    let _ = source.snapshot.clone().close().await;
    let (report, before) = outcome?;
    let checked = check_nothing_came_late(&swap.old_table(), before).await;
    checked.map(|()| report).map_err(|error| error.context("the names were swapped, but"))
}

async fn partitions_of(source: &OpenSource) -> Result<BTreeMap<String, Group>> {
    groups(&source.snapshot, source.snapshot.scan(), |name| Ok(name.to_owned())).await
}

/// Spark, Trino and `hdfs dfs -put` write to a table that is not transactional without a lock. What they have written since
/// the last step began is only in the old table.
async fn check_nothing_came_late(old_table: &Source, mut before: BTreeMap<String, Group>) -> Result<()> {
    let old = OpenSource::new(old_table, false).await?;
    // A transactional table's directories also change when it is compacted, which takes no lock before Hive 4.
    let is_transactional = old.definition.as_ref().is_some_and(|table| table.is_on("transactional"));
    let harmless = if is_transactional { Drift::Possible } else { Drift::None };
    let mut changed = Vec::new();
    for (name, now) in partitions_of(&old).await? {
        let earlier = before.remove(&name);
        if earlier.is_none_or(|earlier| now.drift_from(&earlier.marks, old.snapshot.write_ids()) > harmless) {
            changed.push(name);
        }
    }
    changed.extend(before.into_keys());
    old.snapshot.close().await?;
    let place = match changed.as_slice() {
        [] => return Ok(()),
        [whole] if whole.is_empty() => String::new(),
        [first, ..] => format!(" in {} of its partitions, first in {first}", changed.len()),
    };
    Err(Error::failed(format_args!(
        "a writer that takes no lock has changed the old table, now {old_table}, during the cutover{place}: stop that \
         writer, and bring over what `hive-acid diff` finds between the two tables"
    )))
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
