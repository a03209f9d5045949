//! Which file each row goes to.

use std::collections::{BTreeMap, HashMap};

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};

use crate::error::Result;
use crate::layout::bucketing::{bucket_of, hashes};
use crate::table::{TableSpec, partition_names};

/// A partition and a bucket.
pub type Target = (String, u32);

/// The partitions among some rows, and for each row the position of its own.
pub fn partitions(spec: &TableSpec, values: &[ArrayRef], rows: usize) -> Result<(Vec<String>, Vec<usize>)> {
    if values.is_empty() {
        return Ok((vec![String::new()], vec![0; rows]));
    }
    let converter = RowConverter::new(values.iter().map(|array| SortField::new(array.data_type().clone())).collect())?;
    let keys = converter.convert_columns(values)?;
    let (mut known, mut first_rows) = (HashMap::new(), Vec::new());
    let position = |(row, key)| {
        *known.entry(key).or_insert_with(|| {
            first_rows.push(row);
            first_rows.len() - 1
        })
    };
    let of_row = keys.iter().enumerate().map(position).collect();
    Ok((partition_names(&spec.partition_columns, values, first_rows.into_iter())?, of_row))
}

/// The rows of each target. `columns` are the table's, then the partition columns.
pub fn targets(spec: &TableSpec, columns: &[ArrayRef], rows: usize, writer: u32) -> Result<Vec<(Target, Vec<u32>)>> {
    let (names, partition_of) = partitions(spec, &columns[spec.columns.len()..], rows)?;
    let bucket_of: Vec<u32> = match &spec.buckets {
        None => vec![writer; rows],
        Some(buckets) => {
            let key: Vec<_> = buckets.key.iter().map(|&column| (&columns[column], &spec.columns[column].ty)).collect();
            hashes(&key, buckets.version)?.into_iter().map(|hash| bucket_of(hash, buckets.count)).collect()
        }
    };
    let mut groups: BTreeMap<(usize, u32), Vec<u32>> = BTreeMap::new();
    for (row, target) in partition_of.into_iter().zip(bucket_of).enumerate() {
        groups.entry(target).or_default().push(row as u32);
    }
    Ok(groups.into_iter().map(|((partition, bucket), rows)| ((names[partition].clone(), bucket), rows)).collect())
}
