//! The records that wait to be written, and what each does to the rows of its key.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::Keys;
use crate::error::Result;
use crate::layout::RowId;

/// What the map takes for a record, besides its key and its rank.
const ENTRY_BYTES: usize = 192;

/// The record of one key that has beaten the others.
struct Winner {
    /// A batch, and a row in it.
    place: (usize, usize),
    rank: Vec<u8>,
    deletes: bool,
    /// It is, or comes after, a delete with no ordering value, which no row outlasts.
    is_forced: bool,
    /// A row of the table is newer.
    is_late: bool,
    rows: Vec<(String, RowId)>,
}

#[derive(Default)]
pub struct Pending {
    pub batches: Vec<RecordBatch>,
    pub partitions: BTreeSet<String>,
    pub bytes: usize,
    winners: HashMap<Vec<u8>, Winner>,
    /// The ranks of the deletes that the transaction has written already. They leave no row for a record to lose to.
    tombstones: HashMap<Vec<u8>, Vec<u8>>,
}

#[derive(Default)]
pub struct Verdict {
    pub new_rows: Vec<RecordBatch>,
    /// By partition.
    pub old_rows: BTreeMap<String, Vec<RowId>>,
    /// The keys that get a first row, get another row, and lose theirs.
    pub counts: [u64; 3],
}

impl Pending {
    pub fn add(&mut self, keys: &Keys, rows: RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        keys.check_present(&rows)?;
        deletes.map(|deletes| keys.check_placed(&rows, deletes)).transpose()?;
        let (encoded, is_unranked, mut key) = (keys.encode(&rows)?, keys.unranked(&rows)?, Vec::new());
        for row in 0..rows.num_rows() {
            encoded.key(row, &mut key);
            let (rank, deletes) = (encoded.rank(row), deletes.is_some_and(|all| all.is_valid(row) && all.value(row)));
            let (forces, before) = (deletes && is_unranked(row), self.winners.get(&key));
            let rival = before.map(|own| &own.rank).or_else(|| self.tombstones.get(&key));
            if !forces && rival.is_some_and(|rival| rank < rival.as_slice()) {
                continue;
            }
            let (place, is_forced) = ((self.batches.len(), row), forces || before.is_some_and(|own| own.is_forced));
            let winner = Winner { place, rank: rank.to_vec(), deletes, is_forced, is_late: false, rows: Vec::new() };
            self.winners.insert(key.clone(), winner);
            self.bytes += ENTRY_BYTES + key.len() + rank.len();
            if !self.partitions.contains(encoded.partition(row)) {
                self.partitions.insert(encoded.partition(row).to_owned());
            }
        }
        self.bytes += rows.columns().iter().filter_map(|own| own.to_data().get_slice_memory_size().ok()).sum::<usize>();
        self.batches.push(rows);
        Ok(())
    }

    /// Sorted.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys: Vec<_> = self.winners.keys().cloned().collect();
        keys.sort_unstable();
        keys
    }

    /// Notes a row of the table, which may have no record.
    pub fn meet(&mut self, key: &[u8], rank: &[u8], partition: &str, id: RowId) {
        if let Some(winner) = self.winners.get_mut(key) {
            winner.is_late |= !winner.is_forced && rank > winner.rank.as_slice();
            winner.rows.push((partition.to_owned(), id));
        }
    }

    /// Call it once all the rows that have these keys have been met. It leaves no record waiting.
    pub fn decide(&mut self) -> Result<Verdict> {
        let Self { batches, winners, mut tombstones, .. } = std::mem::take(self);
        let mut kept: Vec<Vec<bool>> = batches.iter().map(|rows| vec![false; rows.num_rows()]).collect();
        let mut verdict = Verdict::default();
        for (key, Winner { place: (batch, row), rank, deletes, rows, .. }) in
            winners.into_iter().filter(|own| !own.1.is_late)
        {
            kept[batch][row] = !deletes;
            match (deletes, rows.is_empty()) {
                (false, is_new) => verdict.counts[usize::from(!is_new)] += 1,
                (true, is_new) => verdict.counts[2] += u64::from(!is_new),
            }
            rows.into_iter().for_each(|(partition, id)| verdict.old_rows.entry(partition).or_default().push(id));
            match deletes && !rank.is_empty() {
                true => tombstones.insert(key, rank),
                false => tombstones.remove(&key),
            };
        }
        self.tombstones = tombstones;
        for (rows, kept) in batches.iter().zip(kept) {
            verdict.new_rows.push(filter_record_batch(rows, &BooleanArray::from(kept))?);
        }
        verdict.new_rows.retain(|rows| rows.num_rows() > 0);
        Ok(verdict)
    }
}
