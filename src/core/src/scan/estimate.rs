//! Estimates the size of a scan and the ranges of its columns, from the lengths of its files and a few ORC footers. A
//! SQL engine orders its joins by these estimates, and no result depends on them.

use std::collections::HashMap;
use std::sync::Arc;

use hive_acid_common::{Result, blocking};
use hive_acid_orc::{FileTail, Scalar, Type};
use hive_acid_storage::Storage;

use super::orc_file::OrcFile;
use super::read::{Reading, match_columns};
use super::split::Split;
use crate::api::Scan;
use crate::events::{ROW, row_columns};

/// How many bytes one value is assumed to take, in order to estimate the rows of a file that does not state their
/// number.
pub const BYTES_OF_A_VALUE: u64 = 8;
/// The footers of this many splits are read besides the largest one's. They are spread evenly over the scan.
const SAMPLED_SPLITS: usize = 4;
/// Only this many columns get a range, because finding one in a footer takes a time that grows with their number.
const MAX_RANGES: usize = 500;

/// What a few footers tell about the rows of a scan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScanEstimate {
    /// The number of rows in the scan's files. Deleted rows are counted too.
    pub rows: u64,
    /// The lowest and the highest value that the footers give for a column of integers, dates or decimals, by the
    /// column's name. A decimal is unscaled, and a date is in days since 1970.
    pub ranges: HashMap<String, (i128, i128)>,
}

/// Lists the files of a scan, and estimates what they hold.
pub async fn estimate(scan: &Scan) -> Result<ScanEstimate> {
    let splits = scan.plan().await?;
    let storage = scan.snapshot().storage().clone();
    let columns = scan.snapshot().fields().len().max(1) as u64;
    blocking::run(move || {
        let bytes: u64 = splits.iter().map(Split::bytes).sum();
        let mut estimate = ScanEstimate { rows: bytes / BYTES_OF_A_VALUE / columns, ranges: HashMap::new() };
        let Some(largest) = splits.iter().max_by_key(|split| split.bytes()) else { return Ok(estimate) };
        if let Some(file) = largest.largest_orc_file() {
            estimate.rows = (bytes as f64 * tail_of(file, &storage)?.rows() as f64 / file.length as f64) as u64;
        }
        let sampled = (0..SAMPLED_SPLITS).map(|number| &splits[number * (splits.len() - 1) / (SAMPLED_SPLITS - 1)]);
        for file in sampled.chain([largest]).filter_map(Split::largest_orc_file) {
            estimate.widen_ranges(&*tail_of(file, &storage)?, &largest.plan.reading);
        }
        Ok(estimate)
    })
    .await
}

fn tail_of(file: &OrcFile, storage: &Storage) -> Result<Arc<FileTail>> {
    file.tail(&mut file.open(storage))
}

impl ScanEstimate {
    /// Widens the range of each column of `reading` to the bounds in a file's footer.
    fn widen_ranges(&mut self, tail: &FileTail, reading: &Reading) {
        let (fields, prefix): (_, &[usize]) = match (row_columns(tail.schema()), tail.schema()) {
            (Some(fields), _) => (fields, &[ROW]),
            (None, Type::Struct(fields)) => (fields.as_slice(), &[]),
            _ => return,
        };
        let positions = match_columns(&reading.spec.columns, fields, reading.spec.matching);
        for &column in reading.columns.iter().take(MAX_RANGES) {
            let bounds = positions[column].and_then(|at| tail.statistics(&[prefix, &[at]].concat())?.bounds);
            let (low, high) = match bounds {
                Some((Scalar::Integer(low), Scalar::Integer(high))) => (low.into(), high.into()),
                Some((Scalar::Decimal(low), Scalar::Decimal(high))) => (low, high),
                _ => continue,
            };
            let range = self.ranges.entry(reading.spec.columns[column].name.clone()).or_insert((low, high));
            *range = (range.0.min(low), range.1.max(high));
        }
    }
}
