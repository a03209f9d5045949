//! Encodes the columns of a Parquet row group in parallel.
//!
//! Parquet encodes and compresses each column separately, so both Parquet writers give the columns to the threads of
//! the writers' pool. Each column still gets its values in order, and the file does not depend on the number of cores.

use std::cmp::Reverse;

use arrow::array::{Array, ArrayRef, RecordBatch};
use hive_acid_common::Result;
use hive_acid_orc::map_on_pool;
use parquet::schema::types::SchemaDescriptor;

/// Rows are encoded once they take this much memory. That is no more than a scan reads ahead, so the scan can keep a
/// core busy while the last column is being encoded.
const FULL_BYTES: usize = 4 << 20;
/// Rows that take less memory than this are encoded on the calling thread, because waking the pool would take longer.
const MIN_PARALLEL_BYTES: usize = 256 << 10;

/// The rows that a writer has taken, but has not encoded yet.
#[derive(Default)]
pub struct WaitingRows {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl WaitingRows {
    pub fn push(&mut self, rows: RecordBatch) {
        self.bytes += rows.get_array_memory_size();
        self.batches.push(rows);
    }

    /// Returns the memory that the rows take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether enough rows are waiting to be worth encoding.
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Passes the arrays of each column, in order, to `write` with that column's encoder, and forgets the rows.
    pub fn encode<C: Send>(
        &mut self,
        encoders: &mut [C],
        write: impl Fn(&mut C, &ArrayRef) -> Result<()> + Sync,
    ) -> Result<()> {
        let Self { batches, bytes } = std::mem::take(self);
        let encode_column = |(position, encoder): (usize, &mut C)| -> Result<()> {
            for rows in &batches {
                write(&mut *encoder, rows.column(position))?;
            }
            Ok(())
        };
        let mut columns = Vec::from_iter(encoders.iter_mut().enumerate());
        if bytes < MIN_PARALLEL_BYTES {
            return columns.into_iter().try_for_each(encode_column);
        }
        // The largest column starts first, so that the other threads do not wait for it at the end.
        let size = |position: usize| -> usize {
            batches.iter().map(|rows| rows.column(position).get_array_memory_size()).sum()
        };
        columns.sort_by_cached_key(|column| Reverse(size(column.0)));
        map_on_pool(columns, encode_column).into_iter().collect()
    }
}

/// Takes one item for each leaf of `schema`, and groups the items by the top-level column that has the leaf.
pub fn by_column<T>(schema: &SchemaDescriptor, leaves: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let mut columns = Vec::from_iter(schema.root_schema().get_fields().iter().map(|_| Vec::new()));
    for (leaf, item) in leaves.into_iter().enumerate() {
        columns[schema.get_column_root_idx(leaf)].push(item);
    }
    columns
}
