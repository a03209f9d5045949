//! Joins the records of a bulk upsert with the table's rows and its remembered deletes, by an external sort of their
//! keys.
//!
//! Only keys and ranks are sorted. A *sort key* is a hash of the encoded key, that key, and a tag. The hash lets the
//! sorter tell most keys apart by their first bytes. The tag puts the rows and the remembered deletes of a key before
//! its records, and those in the order in which they came, as `replay` needs them. No encoded key is a prefix of
//! another, so the entries of one key are adjacent.

use std::collections::BTreeMap;

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder, StructArray};
use arrow::buffer::BooleanBuffer;
use hive_acid_common::{Error, Result};
use twox_hash::XxHash3_64;

use super::keys::Encoded;
use super::replay::{KeyState, Record, Request, Tombstone};
use super::run::Entry;
use super::sorter::Sorter;
use crate::commit::statement::Changes;
use crate::events::row_ids;
use crate::layout::RowId;
use crate::row_set::RowSet;

/// The tag of a row of the table.
const ROW: u64 = 0;
/// The tag of a remembered delete that loses to a record of the same rank.
const DELETE_LOSING_TIES: u64 = 1;
/// The tag of a remembered delete that wins against a record of the same rank.
const DELETE_WINNING_TIES: u64 = 2;
/// The lowest tag of a record. Each record has two tags, of which the higher means that it deletes its key.
const FIRST_RECORD: u64 = 4;

/// Collects the records, and then the rows and the remembered deletes that may have their keys.
pub struct KeyJoin {
    sorter: Sorter,
    /// A bloom filter of the records' keys, with one bit for each. It keeps most other rows of a large table out of the
    /// sort.
    filter: Vec<u64>,
    /// How many records have been added.
    records: usize,
    /// The number by which the sorted entries know each partition of the table.
    partitions: BTreeMap<String, usize>,
    /// The encoded key that is being added.
    key: Vec<u8>,
    sort_key: Vec<u8>,
}

/// What a bulk upsert must write. Each mask has one bit for each record, in the order in which they came.
pub struct Outcome {
    /// The records to insert.
    pub winners: BooleanBuffer,
    /// The records whose deletes must be remembered.
    pub ranked_deletes: BooleanBuffer,
    /// The rows to delete, by partition.
    pub old_rows: Vec<(String, RowSet)>,
    /// How many keys are inserted, updated and deleted.
    pub changes: Changes,
}

impl KeyJoin {
    /// Starts a join that takes about `memory` bytes at most.
    pub fn new(memory: usize) -> Self {
        Self {
            sorter: Sorter::new(memory / 8 * 7),
            filter: vec![0; (memory / 8 / size_of::<u64>()).clamp(1, 1 << 22)],
            records: 0,
            partitions: BTreeMap::new(),
            key: Vec::new(),
            sort_key: Vec::new(),
        }
    }

    pub fn has_records(&self) -> bool {
        self.records > 0
    }

    /// Adds a batch of records, each with its request. All the records must be added before any row or remembered
    /// delete.
    pub fn add_records(&mut self, encoded: &Encoded, requests: &[Request]) -> Result<()> {
        let mut hashes = Vec::with_capacity(requests.len());
        for (row, request) in requests.iter().enumerate() {
            let tag = FIRST_RECORD + 2 * self.records as u64 + u64::from(!matches!(request, Request::Upsert));
            self.records += 1;
            // A delete without an ordering value is sorted with an empty rank, which no ordering value has.
            let rank: &[u8] = if matches!(request, Request::UnrankedDelete) { &[] } else { encoded.rank(row) };
            let hash = self.read_key(encoded, row);
            self.sort(hash, tag, rank, 0, RowId::default())?;
            hashes.push(hash);
        }
        // The filter is larger than the CPU's cache. In a loop that does nothing else, its words are fetched together.
        for hash in hashes {
            let (word, bit) = self.place_in_filter(hash);
            self.filter[word] |= bit;
        }
        Ok(())
    }

    /// Adds a batch of the table's rows, which have these `ids`.
    pub fn add_rows(&mut self, encoded: &Encoded, ids: &StructArray) -> Result<()> {
        let mut numbers = Vec::new();
        for name in encoded.partition_names() {
            let next = self.partitions.len();
            numbers.push(*self.partitions.entry(name.clone()).or_insert(next));
        }
        let id_at = row_ids(ids);
        for (row, hash) in self.rows_that_may_match(encoded, ids.len()) {
            encoded.key(row, &mut self.key);
            self.sort(hash, ROW, encoded.rank(row), numbers[encoded.partition_position(row)], id_at(row))?;
        }
        Ok(())
    }

    /// Adds a batch of the deletes that earlier statements have remembered.
    pub fn add_remembered_deletes(&mut self, encoded: &Encoded, wins_ties: &BooleanArray) -> Result<()> {
        for (row, hash) in self.rows_that_may_match(encoded, wins_ties.len()) {
            let tag = if wins_ties.value(row) { DELETE_WINNING_TIES } else { DELETE_LOSING_TIES };
            encoded.key(row, &mut self.key);
            self.sort(hash, tag, encoded.rank(row), 0, RowId::default())?;
        }
        Ok(())
    }

    /// Returns those of a batch's `count` rows whose key a record may have, each with the hash of its key.
    fn rows_that_may_match(&mut self, encoded: &Encoded, count: usize) -> Vec<(usize, u64)> {
        let mut rows = Vec::from_iter((0..count).map(|row| (row, self.read_key(encoded, row))));
        rows.retain(|&(_, hash)| {
            let (word, bit) = self.place_in_filter(hash);
            self.filter[word] & bit != 0
        });
        rows
    }

    /// Sets `key` to that of `row`, and returns its hash.
    fn read_key(&mut self, encoded: &Encoded, row: usize) -> u64 {
        encoded.key(row, &mut self.key);
        XxHash3_64::oneshot(&self.key)
    }

    /// Returns the position of a hash's word in the filter, and its bit.
    fn place_in_filter(&self, hash: u64) -> (usize, u64) {
        ((hash >> 6) as usize % self.filter.len(), 1 << (hash % 64))
    }

    /// Gives the sorter an entry for `key`, which has this hash. Only a row of the table has a partition and an id.
    fn sort(&mut self, hash: u64, tag: u64, rank: &[u8], partition: usize, id: RowId) -> Result<()> {
        self.sort_key.clear();
        self.sort_key.extend_from_slice(&hash.to_be_bytes()[..4]);
        self.sort_key.extend_from_slice(&self.key);
        self.sort_key.extend_from_slice(&tag.to_be_bytes());
        self.sorter.add(Entry { key: &self.sort_key, partition: partition as i64, id, rank })
    }

    /// Replays the records of each key, and returns what must be written.
    pub fn finish(self) -> Result<Outcome> {
        let mut replay = Replay::new(self.records, self.partitions.len());
        self.sorter.drain(|entry| replay.add(entry))?;
        replay.finish_key();
        let Replay { mut winners, mut ranked_deletes, mut old_rows, changes, .. } = replay;
        let named = self.partitions.into_iter().map(|(name, number)| (name, std::mem::take(&mut old_rows[number])));
        Ok(Outcome {
            winners: winners.finish(),
            ranked_deletes: ranked_deletes.finish(),
            old_rows: named.collect(),
            changes,
        })
    }
}

/// Builds an [`Outcome`] from the sorted entries, one key at a time.
struct Replay {
    /// The current key, with its hash.
    key: Vec<u8>,
    state: KeyState,
    /// The partition's number and the id of each row that the current key has in the table.
    rows: Vec<(usize, RowId)>,
    winners: BooleanBufferBuilder,
    ranked_deletes: BooleanBufferBuilder,
    /// The rows to delete, by the number of their partition.
    old_rows: Vec<RowSet>,
    changes: Changes,
}

impl Replay {
    fn new(records: usize, partitions: usize) -> Self {
        let empty_mask = || {
            let mut mask = BooleanBufferBuilder::new(records);
            mask.append_n(records, false);
            mask
        };
        Self {
            key: Vec::new(),
            state: KeyState::default(),
            rows: Vec::new(),
            winners: empty_mask(),
            ranked_deletes: empty_mask(),
            old_rows: vec![RowSet::default(); partitions],
            changes: Changes::default(),
        }
    }

    fn add(&mut self, Entry { key, partition, id, rank }: Entry) -> Result<()> {
        let (key, tag) = key.split_last_chunk::<8>().ok_or_else(|| Error::failed("a sorted key has lost its tag"))?;
        if key != self.key.as_slice() {
            self.finish_key();
            key.clone_into(&mut self.key);
        }
        match u64::from_be_bytes(*tag) {
            ROW => {
                self.state.observe_row(rank);
                self.rows.push((partition as usize, id));
            }
            tag if tag < FIRST_RECORD => {
                self.state.observe_delete(Tombstone { rank: rank.to_vec(), wins_ties: tag == DELETE_WINNING_TIES });
            }
            tag => {
                let request = match (tag.is_multiple_of(2), rank.is_empty()) {
                    (true, _) => Request::Upsert,
                    (false, true) => Request::UnrankedDelete,
                    (false, false) => Request::Delete,
                };
                // The records count as one batch, so a record's row is its position in the masks.
                let place = (0, ((tag - FIRST_RECORD) / 2) as usize);
                self.state.apply(Record { place, rank: rank.to_vec(), request, unchanged: Box::default() });
            }
        }
        Ok(())
    }

    /// Notes what the records of the current key have done to it, and forgets the key.
    fn finish_key(&mut self) {
        let state = std::mem::take(&mut self.state);
        if let Some(((_, record), _)) = state.tombstone_to_remember() {
            self.ranked_deletes.set_bit(record, true);
        }
        if state.is_changed() {
            match (&state.winner, self.rows.is_empty()) {
                (Some(_), true) => self.changes.inserted += 1,
                (Some(_), false) => self.changes.updated += 1,
                (None, false) => self.changes.deleted += 1,
                (None, true) => {}
            }
            if let Some(winner) = &state.winner {
                self.winners.set_bit(winner.place.1, true);
            }
            for &(partition, id) in &self.rows {
                self.old_rows[partition].insert(id);
            }
        }
        self.rows.clear();
    }
}
