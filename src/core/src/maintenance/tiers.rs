//! Puts off those automatic compactions of the embedded warehouse whose cost would grow with the table.
//!
//! Hive's initiator runs every few minutes, but here the thresholds are applied after each commit. Followed to the
//! letter, they would have a stream rewrite its old rows every few commits, in two ways:
//!
//! - A minor compaction would merge every delta since the base, including the output of the one before. Here it leaves
//!   alone a compacted delta that is larger than all later deltas together. The deltas that are left alone at least
//!   halve in size from one to the next, so they are few.
//! - Small deltas consist mostly of ORC footers, so two of them can pass a tenth of a base whose many rows compress
//!   well. Here small deltas call for a major compaction only if their writes also pass that share of the base's.

use hive_acid_metastore::CompactionKind;

use crate::layout::names::DirectoryKind;
use crate::layout::select::State;
use crate::maintenance::job::Survey;
use crate::maintenance::policy::{DeltaSizes, Thresholds, live_deltas};

/// The total size below which the size of deltas says little about their rows.
const SMALL_DELTAS: u64 = 64 << 10;

/// Returns the automatic compaction that is due, if any. A minor one must merge only [`without_large_deltas`].
pub(super) fn choose(survey: &Survey, limits: &Thresholds) -> Option<CompactionKind> {
    let mut backlog = survey.backlog;
    let base = survey.listing.base().map_or(0, |base| base.candidate.name.max);
    let last = live_deltas(&survey.listing).map(|delta| delta.candidate.name.max).fold(base, i64::max);
    if backlog.delta_bytes < SMALL_DELTAS && last.saturating_sub(base) as f64 <= base as f64 * limits.share_of_base {
        backlog.delta_bytes = 0;
    }
    if backlog.choose(limits) == Some(CompactionKind::Minor)
        && let Some(last) = last_write_to_leave(&survey.delta_sizes)
    {
        backlog.deltas = live_deltas(&survey.listing).filter(|delta| delta.candidate.name.min > last).count() as u64;
    }
    backlog.choose(limits)
}

/// Takes the oldest compacted deltas out of a survey's listing, for as long as each is larger than all later deltas
/// together. A delta and its delete delta count as one.
pub(super) fn without_large_deltas(mut survey: Survey) -> Survey {
    if let Some(last) = last_write_to_leave(&survey.delta_sizes) {
        // The directories that the compactor cannot see stay, since they decide whether its output is safe.
        survey.listing.directories.retain(|directory| {
            let name = directory.candidate.name;
            name.min > last || name.kind == DirectoryKind::Base || directory.state == State::Unseen
        });
    }
    survey
}

/// Returns the last write id of the deltas to leave alone.
fn last_write_to_leave(sizes: &DeltaSizes) -> Option<i64> {
    let mut later_bytes: u64 = sizes.values().sum();
    let mut last = None;
    for ((&(min, max), &bytes), &(next_min, _)) in sizes.iter().zip(sizes.keys().skip(1)) {
        later_bytes -= bytes;
        if min == max || bytes <= later_bytes || next_min <= max {
            break;
        }
        last = Some(max);
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The commits are the last tenth of a day at one a second. Merging all deltas whenever there are eleven would
    /// write each byte over 400 times on average.
    #[test]
    fn each_byte_is_rewritten_a_few_times_and_few_deltas_are_left() {
        const COMMITS: i64 = 8640;
        let mut sizes = DeltaSizes::new();
        let mut rewritten = 0;
        for write in 1..=COMMITS {
            sizes.insert((write, write), 1_u64);
            let first = last_write_to_leave(&sizes).unwrap_or(0) + 1;
            if sizes.range((first, first)..).count() > 10 {
                let bytes: u64 = sizes.split_off(&(first, first)).into_values().sum();
                sizes.insert((first, write), bytes);
                rewritten += bytes;
            }
            assert!(sizes.len() <= 10 + COMMITS.ilog2() as usize, "{sizes:?}");
        }
        assert!(rewritten <= COMMITS as u64 * u64::from(COMMITS.ilog2()), "{rewritten}");
    }
}
