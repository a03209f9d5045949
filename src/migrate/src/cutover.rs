//! The last step, with the source locked, and the swap of the two names.

use hive_acid::Result;

use crate::migration::Migration;
use crate::source::OpenSource;
use crate::swap::Swap;
use crate::{Action, Report};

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
