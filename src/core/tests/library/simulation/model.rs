//! What the table holds after each commit, worked out without the library.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;

pub const COLUMNS: [&str; 3] = ["id", "value", "p"];
/// Ids are accounts that are updated, keys that are upserted, or else inserted once and deleted once.
pub const ACCOUNTS: Range<i64> = 0..4;
pub const KEYS: Range<i64> = 10..16;
pub const FIRST_INSERTED: i64 = 100;

pub type Row = [i64; 3];
pub type Rows = BTreeMap<i64, Row>;
pub type Effect = Box<dyn FnOnce(&mut Rows) + Send>;

pub fn accounts() -> Vec<Row> {
    ACCOUNTS.map(|id| [id, 100, id % 2]).collect()
}

/// In the order of the batches.
pub fn rows_of(batches: &[RecordBatch]) -> Vec<Row> {
    let row = |rows: &RecordBatch, row| [0, 1, 2].map(|at| rows.column(at).as_primitive::<Int64Type>().value(row));
    batches.iter().flat_map(|rows| (0..rows.num_rows()).map(move |at| row(rows, at))).collect()
}

pub struct Model {
    /// After each number of commits.
    history: Vec<Rows>,
    /// By transaction. It is taken when the Metastore commits that, whatever its client hears.
    intended: BTreeMap<i64, Effect>,
}

impl Model {
    pub fn new() -> Self {
        Self { history: vec![accounts().into_iter().map(|row| (row[0], row)).collect()], intended: BTreeMap::new() }
    }

    pub fn commits(&self) -> usize {
        self.history.len() - 1
    }

    pub fn intend(&mut self, txn: i64, effect: Effect) {
        self.intended.insert(txn, effect);
    }

    pub fn commit(&mut self, txn: i64) {
        if let Some(effect) = self.intended.remove(&txn) {
            let mut rows = self.history[self.commits()].clone();
            effect(&mut rows);
            self.history.push(rows);
        }
    }

    pub fn has_committed(&self, txn: i64) -> bool {
        !self.intended.contains_key(&txn)
    }

    /// The rows must be those after one of these numbers of commits.
    pub fn check_snapshot(&self, rows: &[Row], commits: RangeInclusive<usize>) -> Result<(), String> {
        let difference = |expected: &Rows| {
            let mut missing = expected.clone();
            let is_extra = |row: &&Row| missing.get(&row[0]) != Some(row) || missing.remove(&row[0]).is_none();
            let extra: Vec<Row> = rows.iter().filter(is_extra).copied().collect();
            (extra, Vec::from_iter(missing.into_values()))
        };
        let nearest = self.history[commits].iter().map(difference).min_by_key(|own| own.0.len() + own.1.len());
        match nearest.unwrap() {
            (extra, missing) if extra.is_empty() && missing.is_empty() => Ok(()),
            (extra, missing) => Err(format!("a snapshot is wrong; too many: {extra:?}, missing: {missing:?}")),
        }
    }
}
