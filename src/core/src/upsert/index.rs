//! The live rows of some partitions, by their keys. They are in a temporary file, of which a cache stays in memory.
//!
//! Changing a large tree at random costs a page for each key. So rows are in sorted runs that never change, each less
//! than half as long as the one before, and a row that goes is only marked until its run is merged.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use rusqlite::{Connection, Row, params};
use twox_hash::XxHash64;

use super::keys::Encoded;
use crate::error::{Error, Result};
use crate::events::Events;
use crate::layout::RowId;
use crate::row_set::RowSet;

const COLUMNS: &str = "key BLOB, part INTEGER, write INTEGER, bucket INTEGER, row INTEGER, rank BLOB";
/// The table of the rows that are yet to be sorted.
const FRESH: u64 = 0;

pub struct KeyIndex {
    db: Connection,
    /// The oldest is first.
    runs: Vec<Run>,
    fresh: Run,
    partitions: HashMap<i64, Extent>,
    tables_made: u64,
}

#[derive(Default)]
struct Run {
    table: u64,
    rows: u64,
    writes: Option<RangeInclusive<i64>>,
    gone: HashMap<i64, RowSet>,
    /// No more of its rows than this are gone.
    marks: u64,
}

/// Of all the rows that a partition has had.
struct Extent {
    keys: RangeInclusive<Vec<u8>>,
    rows: u64,
}

struct Entry<'a> {
    key: &'a [u8],
    partition: i64,
    id: RowId,
    rank: &'a [u8],
}

fn failed(error: rusqlite::Error) -> Error {
    Error::failed(format_args!("the index of keys, a temporary file, has failed: {error}"))
}

pub fn digest(id: RowId, key: &[u8], rank: &[u8]) -> u64 {
    let mut hasher = XxHash64::default();
    (id, key, rank).hash(&mut hasher);
    hasher.finish()
}

impl<'a> Entry<'a> {
    fn of(row: &'a Row) -> rusqlite::Result<Self> {
        let id = RowId { write_id: row.get(2)?, bucket: row.get(3)?, row: row.get(4)? };
        Ok(Self { key: row.get_ref(0)?.as_blob()?, partition: row.get(1)?, id, rank: row.get_ref(5)?.as_blob()? })
    }
}

impl Run {
    fn add(&mut self, insert: &mut rusqlite::Statement, entry: &Entry) -> rusqlite::Result<()> {
        let Entry { key, partition, id: RowId { write_id, bucket, row }, rank } = *entry;
        let (first, last) = self.writes.take().map_or((write_id, write_id), RangeInclusive::into_inner);
        (self.writes, self.rows) = (Some(first.min(write_id)..=last.max(write_id)), self.rows + 1);
        insert.execute(params![key, partition, write_id, bucket, row, rank]).map(drop)
    }

    fn mark(&mut self, partition: i64, id: RowId) {
        if self.writes.as_ref().is_some_and(|writes| writes.contains(&id.write_id)) {
            self.marks += u64::from(self.gone.entry(partition).or_default().insert(id));
        }
    }
}

impl KeyIndex {
    pub fn new(memory: usize) -> Result<Self> {
        let (db, kib) = (Connection::open("").map_err(failed)?, memory >> 10);
        // It dies with its process, so nothing is ever committed or rolled back.
        let setup = format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{kib}; BEGIN;
             CREATE TABLE run{FRESH} ({COLUMNS})"
        );
        db.execute_batch(&setup).map_err(failed)?;
        Ok(Self { db, runs: Vec::new(), fresh: Run::default(), partitions: HashMap::new(), tables_made: FRESH })
    }

    /// A row that is there gets the new key. Between two reads, a row is put once at most, and before it is removed.
    pub fn put(
        &mut self,
        partition: i64,
        events: &Events,
        keys: &Encoded,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (mut insert, mut key) = (self.db.prepare_cached(&insertion(FRESH)).map_err(failed)?, Vec::new());
        for event in (0..events.len()).filter(|&event| wanted(event)) {
            keys.key(event, &mut key);
            let entry = Entry { key: &key, partition, id: events.key(event), rank: keys.rank(event) };
            self.runs.iter_mut().for_each(|run| run.mark(partition, entry.id));
            self.fresh.add(&mut insert, &entry).map_err(failed)?;
            let first = || Extent { keys: key.clone()..=key.clone(), rows: 0 };
            let extent = self.partitions.entry(partition).or_insert_with(first);
            if !extent.keys.contains(&key) {
                extent.keys = extent.keys.start().min(&key).clone()..=extent.keys.end().max(&key).clone();
            }
            extent.rows += 1;
        }
        Ok(())
    }

    pub fn remove(&mut self, partition: i64, id: RowId) {
        self.runs.iter_mut().chain([&mut self.fresh]).for_each(|run| run.mark(partition, id));
    }

    /// Its number must not be used again.
    pub fn clear(&mut self, partition: i64) {
        let rows = self.partitions.remove(&partition).map_or(0, |extent| extent.rows);
        for run in &mut self.runs {
            run.gone.remove(&partition);
            run.marks += rows;
        }
    }

    /// The sum of the [`digest`]s of a partition's rows.
    pub fn checksum(&mut self, partition: i64) -> Result<u64> {
        self.settle().map_err(failed)?;
        let (Some(Extent { keys, .. }), mut sum) = (self.partitions.get(&partition), 0_u64) else { return Ok(0) };
        let values = std::iter::once((keys.start(), keys.end(), partition));
        let add = |entry: Entry| sum = sum.wrapping_add(digest(entry.id, entry.key, entry.rank));
        self.select("key BETWEEN ? AND ? AND part = ?", values, add).map_err(failed)?;
        Ok(sum)
    }

    /// Calls `found` with the key, the rank, the partition and the id of each row that has one of `keys`.
    pub fn find(&mut self, keys: &[Vec<u8>], mut found: impl FnMut(&[u8], &[u8], i64, RowId)) -> Result<()> {
        self.settle().map_err(failed)?;
        let found = |entry: Entry| found(entry.key, entry.rank, entry.partition, entry.id);
        self.select("key = ?", keys.iter().map(|key| [key]), found).map_err(failed)
    }

    /// Gives the live rows that meet `condition` with each of `values`.
    fn select(
        &self,
        condition: &str,
        values: impl Iterator<Item = impl rusqlite::Params> + Clone,
        mut found: impl FnMut(Entry),
    ) -> rusqlite::Result<()> {
        for run in &self.runs {
            let mut select = self.db.prepare(&format!("SELECT * FROM run{} WHERE {condition}", run.table))?;
            for values in values.clone() {
                let mut rows = select.query(values)?;
                while let Some(entry) = rows.next()?.map(Entry::of).transpose()? {
                    if self.is_live(run, &entry) {
                        found(entry);
                    }
                }
            }
        }
        Ok(())
    }

    fn is_live(&self, run: &Run, Entry { partition, id, .. }: &Entry) -> bool {
        self.partitions.contains_key(partition) && !run.gone.get(partition).is_some_and(|gone| gone.contains(*id))
    }

    /// Makes one run of the fresh rows, and of all from the oldest on that is too short or may be half gone.
    fn settle(&mut self) -> rusqlite::Result<()> {
        let (mut kept, mut newer) = (self.runs.len(), self.fresh.rows);
        for (position, run) in self.runs.iter().enumerate().rev() {
            if run.rows <= 2 * newer.max(run.marks) {
                kept = position;
            }
            newer += run.rows;
        }
        if kept == self.runs.len() && self.fresh.rows == 0 {
            return Ok(());
        }
        let mut inputs = self.runs.split_off(kept);
        inputs.push(std::mem::take(&mut self.fresh));
        self.tables_made += 1;
        let merged = self.merge(&inputs, self.tables_made)?;
        self.runs.push(merged);
        for Run { table, .. } in inputs {
            let verb = if table == FRESH { "DELETE FROM" } else { "DROP TABLE" };
            self.db.execute_batch(&format!("{verb} run{table}"))?;
        }
        Ok(())
    }

    fn merge(&self, inputs: &[Run], table: u64) -> rusqlite::Result<Run> {
        let order = "PRIMARY KEY (key, part, write, bucket, row)";
        self.db.execute_batch(&format!("CREATE TABLE run{table} ({COLUMNS}, {order}) WITHOUT ROWID"))?;
        let each = inputs.iter().enumerate().map(|(at, run)| format!("SELECT *, {at} FROM run{}", run.table));
        let mut select = self.db.prepare(&(each.collect::<Vec<_>>().join(" UNION ALL ") + " ORDER BY key"))?;
        let (mut insert, mut rows) = (self.db.prepare(&insertion(table))?, select.query([])?);
        let mut merged = Run { table, ..Run::default() };
        while let Some(row) = rows.next()? {
            let entry = Entry::of(row)?;
            if self.is_live(&inputs[row.get::<_, u32>(6)? as usize], &entry) {
                merged.add(&mut insert, &entry)?;
            }
        }
        Ok(merged)
    }
}

fn insertion(table: u64) -> String {
    format!("INSERT INTO run{table} VALUES (?, ?, ?, ?, ?, ?)")
}
