//! An external sort for the index of keys and for bulk upserts. Entries come in any order, are buffered up to a memory
//! limit, and are then spilled as sorted runs, which are merged.

use std::hint::black_box;
use std::ops::Range;

use hive_acid_common::Result;

use super::run::{Entry, Run, RunWriter, merge, prefix_of, visit_in_order};
use crate::layout::RowId;

/// Once there are this many runs of one size they are merged into one, because each run holds a file open.
const FAN_IN: usize = 64;
/// How many sorted keys are brought into the CPU's cache at once.
const FETCHED_TOGETHER: usize = 128;

/// An entry that has not been spilled yet.
struct Waiting {
    /// The first eight bytes of the key, padded with zeros. Where they differ, the sort need not fetch the keys.
    prefix: u64,
    /// Where the key is in the sorter's bytes. The rank follows it, up to `rank_end`.
    key: Range<usize>,
    rank_end: usize,
    partition: i64,
    id: RowId,
}

/// Turns entries into sorted runs, buffering about `memory` bytes at most.
pub struct Sorter {
    memory: usize,
    /// The keys and the ranks of the buffered entries.
    bytes: Vec<u8>,
    waiting: Vec<Waiting>,
    runs: Vec<Run>,
    spills: usize,
}

impl Sorter {
    pub fn new(memory: usize) -> Self {
        Self { memory, bytes: Vec::new(), waiting: Vec::new(), runs: Vec::new(), spills: 0 }
    }

    pub fn add(&mut self, Entry { key, partition, id, rank }: Entry) -> Result<()> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(rank);
        let prefix = prefix_of(key);
        self.waiting.push(Waiting { prefix, key: start..start + key.len(), rank_end: self.bytes.len(), partition, id });
        if self.bytes.len() + size_of_val(&self.waiting[..]) > self.memory { self.spill() } else { Ok(()) }
    }

    /// Calls `visit` with each buffered entry in the order of the keys, and empties the buffer.
    fn drain_buffer(&mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let bytes = &self.bytes;
        self.waiting.sort_unstable_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| bytes[a.key.clone()].cmp(&bytes[b.key.clone()]))
        });
        for group in self.waiting.chunks(FETCHED_TOGETHER) {
            // The sorted keys lie all over the buffer. Touching several first lets the CPU fetch them at the same time.
            let touch = |at: usize| bytes.get(at).copied().unwrap_or(0);
            black_box(group.iter().fold(0, |all, entry| all ^ touch(entry.key.start) ^ touch(entry.rank_end)));
            for &Waiting { ref key, rank_end, partition, id, .. } in group {
                visit(Entry { rank: &bytes[key.end..rank_end], key: &bytes[key.clone()], partition, id })?;
            }
        }
        self.waiting.clear();
        self.bytes.clear();
        Ok(())
    }

    /// Writes the buffered entries as a run, and merges the runs of each size of which there are `FAN_IN`.
    fn spill(&mut self) -> Result<()> {
        let memory = self.memory / FAN_IN;
        let mut run = RunWriter::new(memory)?;
        self.drain_buffer(|entry| run.add(entry))?;
        self.runs.push(run.finish()?);
        self.spills += 1;
        let mut of_this_size = self.spills;
        while of_this_size.is_multiple_of(FAN_IN) {
            let inputs = self.runs.split_off(self.runs.len() - FAN_IN);
            self.runs.push(merge(&Vec::from_iter(&inputs), memory, |_, _| true)?);
            of_this_size /= FAN_IN;
        }
        Ok(())
    }

    /// Returns runs that hold every entry added so far, and leaves the sorter empty.
    pub fn take(&mut self) -> Result<Vec<Run>> {
        if !self.waiting.is_empty() {
            self.spill()?;
        }
        Ok(std::mem::replace(self, Self::new(self.memory)).runs)
    }

    /// Calls `visit` with every entry in the order of the keys. No file is written if the entries have fit in memory.
    pub fn drain(mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            return self.drain_buffer(visit);
        }
        let runs = self.take()?;
        visit_in_order(&Vec::from_iter(&runs), |_, entry| visit(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    type Row = (Vec<u8>, i64, RowId, Vec<u8>);

    fn owned(entry: Entry) -> Row {
        (entry.key.to_vec(), entry.partition, entry.id, entry.rank.to_vec())
    }

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![30 => prop::collection::vec(0..3_u8, 0..7), 1 => prop::collection::vec(any::<u8>(), 100..1500)]
    }

    fn rows() -> impl Strategy<Value = Vec<Row>> {
        let number = || prop_oneof![3 => 0..2_i64, 1 => any::<i64>()];
        let id = (number(), number(), number());
        let id = id.prop_map(|(write_id, bucket, row)| RowId { write_id, bucket: bucket as i32, row });
        prop::collection::vec((bytes(), number(), id, bytes()), 0..2500)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn merged_runs_find_what_a_plain_list_has(
            mut rows in rows(),
            asked in prop::collection::btree_set(bytes(), 1..300),
            memory in prop::sample::select(vec![300, 5000, 1 << 20]),
        ) {
            let mut sorter = Sorter::new(memory);
            for (key, partition, id, rank) in &rows {
                sorter.add(Entry { key, partition: *partition, id: *id, rank }).unwrap();
            }
            let run = merge(&Vec::from_iter(&sorter.take().unwrap()), memory, |_, _| true).unwrap();
            rows.sort();

            let keys = Vec::from_iter(asked.clone());
            let mut found = Vec::new();
            run.find(&keys, |entry| found.push(owned(entry))).unwrap();
            found.sort();
            prop_assert_eq!(found, Vec::from_iter(rows.iter().filter(|row| asked.contains(&row.0)).cloned()));

            let range = &keys[keys.len() / 3]..=&keys[keys.len() / 2];
            let mut found = BTreeSet::new();
            run.around(range.start(), range.end(), |entry| _ = found.insert(owned(entry))).unwrap();
            prop_assert!(rows.iter().filter(|row| range.contains(&&row.0)).all(|row| found.contains(row)));
        }
    }
}
