//! Decides whether a partition needs a compaction, of which kind, and what the output's directories are called.
//!
//! The rules and the settings are those of Hive's initiator. Apart from measuring file sizes, everything here is a
//! function of a listing and a view, so `inspect` and dry runs report what a compaction would really do.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use hive_acid_common::{Error, Result, Site};
use hive_acid_metastore::{CompactionKind, TableDefinition};
use hive_acid_storage::{Entry, Storage};

use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::layout::select::{State, View};
use crate::scan::listing::{Directory, Listing};

/// The thresholds above which Hive's initiator queues a compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    /// `hive.compactor.delta.num.threshold`: the number of deltas and delete deltas.
    pub deltas: u64,
    /// `hive.compactor.delta.pct.threshold`: the size of the deltas, as a fraction of the size of the base.
    pub share_of_base: f64,
    /// `hive.compactor.abortedtxn.threshold`: the number of aborted writes.
    pub aborted: u64,
}

impl Thresholds {
    /// Reads each threshold from the table's property `compactorthreshold.SETTING`, else from the site's setting, else
    /// takes Hive's default.
    pub fn new(site: &Site, table: Option<&TableDefinition>) -> Result<Self> {
        fn get<T: FromStr>(site: &Site, table: Option<&TableDefinition>, name: &str, default: T) -> Result<T> {
            let key = format!("hive.compactor.{name}.threshold");
            let of_table = table.and_then(|table| table.property(&format!("compactorthreshold.{key}")));
            let parse = |text: String| {
                text.trim().parse().map_err(|_| Error::invalid(format_args!("{key} cannot be '{text}'")))
            };
            of_table.map(str::to_owned).or_else(|| site.get(&key)).map_or(Ok(default), parse)
        }
        Ok(Self {
            deltas: get(site, table, "delta.num", 10)?,
            share_of_base: get(site, table, "delta.pct", 0.1)?,
            aborted: get(site, table, "abortedtxn", 1000)?,
        })
    }
}

/// The measures of a partition that are compared with the [`Thresholds`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// The number of live deltas and delete deltas.
    pub deltas: u64,
    pub delta_bytes: u64,
    /// The size of the base, or of the original files if there is none. It is left at 0 if there are no deltas.
    pub base_bytes: u64,
    /// The number of aborted writes that may have rows in the partition.
    pub aborted: u64,
}

impl Backlog {
    /// Measures a partition. `listing` and `view` must be a compactor's.
    pub fn measure(storage: &Storage, listing: &Listing, delta_sizes: &DeltaSizes, view: &View) -> Result<Self> {
        let base = listing.base().map_or_else(|| listing.originals.clone(), |base| vec![base.entry.clone()]);
        Ok(Self {
            deltas: live_deltas(listing).count() as u64,
            base_bytes: if delta_sizes.is_empty() { 0 } else { size_of_files(storage, base)? },
            delta_bytes: delta_sizes.values().sum(),
            aborted: aborted_writes(listing.directories.iter(), view).len() as u64,
        })
    }

    /// Returns the ratio of each measure to its threshold: the deltas, their share of the base, and the aborted writes.
    fn ratios(&self, limits: &Thresholds) -> [f64; 3] {
        let ratio = |value: f64, limit: f64| if value > 0.0 { value / limit } else { 0.0 };
        let share = if self.base_bytes == 0 { 0.0 } else { self.delta_bytes as f64 / self.base_bytes as f64 };
        [
            ratio(self.deltas as f64, limits.deltas as f64),
            ratio(share, limits.share_of_base),
            ratio(self.aborted as f64, limits.aborted as f64),
        ]
    }

    /// Returns the highest ratio of a measure to its threshold. Above 1, a compaction is due.
    pub fn need(&self, limits: &Thresholds) -> f64 {
        self.ratios(limits).into_iter().fold(0.0, f64::max)
    }

    /// Returns the compaction that is due, if any. It is minor only if there is a base, or original files, and the
    /// number of deltas is the only measure over its threshold.
    pub fn choose(&self, limits: &Thresholds) -> Option<CompactionKind> {
        match self.ratios(limits).map(|ratio| ratio > 1.0) {
            [false, false, false] => None,
            [true, false, false] if self.base_bytes > 0 => Some(CompactionKind::Minor),
            _ => Some(CompactionKind::Major),
        }
    }
}

/// The bytes in a partition's live deltas and delete deltas, by their lowest and their highest write id.
pub type DeltaSizes = BTreeMap<(i64, i64), u64>;

/// Lists the live deltas and delete deltas, and adds up the sizes of their files.
pub fn delta_sizes(storage: &Storage, listing: &Listing) -> Result<DeltaSizes> {
    let mut sizes = DeltaSizes::new();
    for delta in live_deltas(listing) {
        let name = delta.candidate.name;
        *sizes.entry((name.min, name.max)).or_default() += size_of_files(storage, vec![delta.entry.clone()])?;
    }
    Ok(sizes)
}

fn size_of_files(storage: &Storage, entries: Vec<Entry>) -> Result<u64> {
    Ok(storage.visible_files(entries)?.iter().map(|file| file.length).sum())
}

/// Returns the live deltas and delete deltas.
pub(super) fn live_deltas(listing: &Listing) -> impl Iterator<Item = &Directory> {
    listing
        .live()
        .map(|(directory, _)| directory)
        .filter(|directory| directory.candidate.name.kind != DirectoryKind::Base)
}

/// Returns the aborted write ids that may have rows in these directories.
///
/// A compaction leaves aborted rows out, so a live base or a `_v` directory has none. Any other delta may have some,
/// because a streaming batch has the same kind of name as a compacted delta.
pub fn aborted_writes<'a>(directories: impl Iterator<Item = &'a Directory>, view: &View) -> BTreeSet<i64> {
    let may_hold = |directory: &&Directory| {
        let name = directory.candidate.name;
        directory.state == State::Aborted || name.kind != DirectoryKind::Base && name.visibility.is_none()
    };
    directories
        .filter(may_hold)
        .flat_map(|directory| view.write_ids.aborted_in(directory.candidate.name.write_ids()))
        .collect()
}

/// The directories that a compaction writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// A base, or a delta, a delete delta or both.
    pub directories: Vec<DirectoryName>,
    /// How many directories and original files the output replaces.
    pub replaced: usize,
}

/// Returns what a compaction of this kind writes, or `None` if there is nothing to gain or no safe range of write ids.
/// `listing` and `view` must be a compactor's.
///
/// With `covers_aborted`, the output's range also takes in the aborted deltas. Hive 2 and 3 remove an aborted delta
/// only once a compaction's range covers it.
pub fn output(kind: CompactionKind, listing: &Listing, view: &View, covers_aborted: bool) -> Option<Output> {
    let deltas: Vec<DirectoryName> = live_deltas(listing).map(|directory| directory.candidate.name).collect();
    let base = listing.base().map(|base| base.candidate.name.max);
    let aborted = listing.directories.iter().filter(|directory| covers_aborted && directory.state == State::Aborted);
    let aborted = aborted.map(|directory| directory.candidate.name).filter(|name| {
        name.kind != DirectoryKind::Base && Some(name.min) > base && name.max <= view.write_ids.high_watermark()
    });
    let covered: Vec<DirectoryName> = deltas.iter().copied().chain(aborted).collect();
    let max = covered.iter().map(|name| name.max).max().unwrap_or(i64::MIN);

    // The output's range must not end inside a streaming batch that is still open. The output would hide the rest of
    // the batch, or readers would count the first part twice.
    let cuts_through = |directory: &Directory| {
        let name = directory.candidate.name;
        // The lone half of a pair is no obstacle, since it is removed before the output is published.
        let is_lone_half =
            directory.candidate.is_withheld && view.whole_pairs && name.max <= view.write_ids.high_watermark();
        let is_unseen = directory.state == State::Unseen && name.visibility.is_none();
        is_unseen && !is_lone_half && name.min <= max && max < name.max
    };
    if listing.directories.iter().any(cuts_through) {
        return None;
    }
    if kind == CompactionKind::Major {
        let originals =
            listing.originals.iter().filter(|entry| base.is_none() && (entry.is_directory || entry.length > 0)).count();
        let replaced = listing.live().count() + originals;
        return (!deltas.is_empty() || originals > 0)
            .then(|| Output { directories: vec![DirectoryName::base(max)], replaced });
    }
    // A delta and a delete delta of one statement, or of one minor compaction, are a single part, which merging would
    // only write again.
    let parts: BTreeSet<_> = deltas.iter().map(|name| (name.min, name.max, name.statement)).collect();
    let min = covered.iter().map(|name| name.min).min()?;
    let kinds = BTreeSet::from_iter(deltas.iter().map(|name| name.kind));
    let name = |kind| DirectoryName { kind, min, max, statement: None, visibility: None };
    (parts.len() > 1).then(|| Output { directories: kinds.into_iter().map(name).collect(), replaced: deltas.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thresholds_are_hives() {
        let limits = Thresholds::new(&Site::default(), None).unwrap();
        for ((deltas, delta_bytes, base_bytes, aborted), expected) in [
            ((10, 100, 1000, 1000), None),
            ((11, 100, 1000, 0), Some(CompactionKind::Minor)),
            ((1, 101, 1000, 0), Some(CompactionKind::Major)),
            ((10, 999, 0, 0), None),
            ((11, 999, 0, 0), Some(CompactionKind::Major)),
            ((0, 0, 0, 1001), Some(CompactionKind::Major)),
        ] {
            let backlog = Backlog { deltas, delta_bytes, base_bytes, aborted };
            assert_eq!(backlog.choose(&limits), expected, "{backlog:?}");
        }
    }
}
