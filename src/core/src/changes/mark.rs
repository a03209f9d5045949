//! Whether a partition's rows have changed, told from its directories alone. It needs no history, so it holds however
//! often the partition was compacted and cleaned in between.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::layout::ValidIds;
use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::storage::Entry;

const ORIGINALS: &str = "originals";

/// What a snapshot reads in one partition. Migrations store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// A hash of where the files are, and of how they are read.
    basis: u64,
    /// The writes that had ended, where a Metastore vouches for them.
    ended: Option<ValidIds>,
    /// For each live directory, a hash of its files and of how many of its writes count.
    directories: BTreeMap<String, u64>,
}

/// Whether the rows differ from those at an earlier [`Mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    /// They do not.
    None,
    /// Only reading them can tell.
    Possible,
    /// They have been written to.
    Certain,
}

fn hash(text: &str) -> u64 {
    XxHash64::oneshot(0, text.as_bytes())
}

fn write_ids(name: &DirectoryName) -> std::ops::RangeInclusive<i64> {
    (if name.kind == DirectoryKind::Base { 1 } else { name.min })..=name.max
}

fn replaces(new: &DirectoryName, old: Option<DirectoryName>) -> bool {
    match (new.kind, old) {
        (DirectoryKind::Base, old) => old.is_none_or(|old| old.max <= new.max),
        (_, Some(old)) => old.kind != DirectoryKind::Base && new.min <= old.min && old.max <= new.max,
        (_, None) => false,
    }
}

impl Mark {
    /// The original files have no directory name.
    pub(crate) fn new(
        basis: &str,
        ids: &ValidIds,
        has_metastore: bool,
        directories: &[(Option<DirectoryName>, Vec<Entry>)],
    ) -> Self {
        let entry = |(name, files): &(Option<DirectoryName>, Vec<Entry>)| {
            let files = Vec::from_iter(files.iter().map(|file| (file.location.as_str(), file.length, file.modified)));
            let valid = name.map(|name| ids.count_valid(name.write_ids()));
            (name.map_or(ORIGINALS.to_owned(), |name| name.to_string()), hash(&format!("{valid:?} {files:?}")))
        };
        Self {
            basis: hash(basis),
            ended: has_metastore.then(|| ValidIds::new(ids.high_watermark(), ids.open(), [])),
            directories: directories.iter().map(entry).collect(),
        }
    }

    fn names_lacking_in(&self, other: &Self) -> Vec<Option<DirectoryName>> {
        let lacking = self.directories.keys().filter(|name| !other.directories.contains_key(*name));
        lacking.map(|name| DirectoryName::parse(name).ok().flatten()).collect()
    }

    /// The highest write id that a live directory names, or 0.
    pub fn newest_write(&self) -> i64 {
        let names = self.directories.keys().filter_map(|name| DirectoryName::parse(name).ok().flatten());
        names.map(|name| name.max).max().unwrap_or(0)
    }

    /// Compares it with an `earlier` mark. `now` is the snapshot that this one is of.
    pub fn drift_from(&self, earlier: &Self, now: &ValidIds) -> Drift {
        let is_rewritten = |(name, files)| earlier.directories.get(name).is_some_and(|before| before != files);
        let (added, gone) = (self.names_lacking_in(earlier), earlier.names_lacking_in(self));
        if self.basis != earlier.basis || self.directories.iter().any(is_rewritten) {
            return Drift::Possible;
        }
        if added.is_empty() && gone.is_empty() {
            return Drift::None;
        }
        let (Some(ended), Some(_), Some(added)) =
            (&earlier.ended, &self.ended, added.into_iter().collect::<Option<Vec<_>>>())
        else {
            return Drift::Possible;
        };
        let has_new_write = |name: &DirectoryName| {
            let ids = write_ids(name);
            now.count_valid((*ids.start()).max(ended.high_watermark().saturating_add(1))..=name.max) > 0
                || ended.open().any(|id| ids.contains(&id) && now.is_valid(id))
        };
        let is_compacted = |name: &DirectoryName| name.statement.is_none() && !has_new_write(name);
        if added.iter().any(|name| name.statement.is_some() && has_new_write(name)) {
            Drift::Certain
        } else if added.iter().all(|new| is_compacted(new) && gone.iter().any(|old| replaces(new, *old)))
            && gone.iter().all(|old| added.iter().any(|new| replaces(new, *old)))
        {
            Drift::None
        } else {
            Drift::Possible
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each side is a snapshot, and then the live directories.
    fn drift(before: &str, after: &str) -> Drift {
        let [(before, _), (after, now)] = [before, after].map(|text| {
            let mut words = text.split(' ');
            let ids: ValidIds = words.next().unwrap().parse().unwrap();
            let directories = Vec::from_iter(words.map(|name| (DirectoryName::parse(name).unwrap(), Vec::new())));
            (Mark::new("", &ids, ids != ValidIds::all(), &directories), ids)
        });
        after.drift_from(&before, &now)
    }

    #[test]
    fn a_compaction_alone_is_no_change() {
        let before = "3 originals delta_1_1_0 delete_delta_2_2_0";
        for after in ["9 originals delta_1_1_0 delete_delta_2_2_0", "9 base_3_v70", "9 originals delta_1_2"] {
            assert_eq!(drift(before, after), Drift::None, "{after}");
        }
    }

    #[test]
    fn a_write_is_one_even_if_it_commits_late() {
        assert_eq!(drift("1 delta_1_1_0", "2 delta_1_1_0 delete_delta_2_2_0"), Drift::Certain);
        assert_eq!(drift("2:1 delta_2_2_0", "2 delta_1_1_0 delta_2_2_0"), Drift::Certain);
    }

    #[test]
    fn whatever_may_hide_a_change_is_read() {
        for (before, after) in [
            ("1 delta_1_1_0", "2 base_2"),
            ("2:1 delta_2_2_0", "2 base_2"),
            ("9:2,3 delta_1_3", "9:3 delta_1_3"),
            ("1 delta_1_1_0", "1"),
            ("2 delta_1_1_0 delta_2_2_0", "2 base_1"),
            ("2", "2 base_1"),
            ("1 delta_1_1_0", "1 originals delta_1_1_0"),
            ("all delta_1_1_0", "all base_2"),
        ] {
            assert_eq!(drift(before, after), Drift::Possible, "{before} to {after}");
        }
    }
}
