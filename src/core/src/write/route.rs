//! Routes rows to their files, by partition and by bucket.
//!
//! The partition comes from a row's partition values, and the bucket from Hive's hash of its bucket columns. Both
//! `write::writer` and the streaming writer route their rows here. [`SeenRows`] uses the same grouping to find a row
//! that a statement changes twice.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{ArrayRef, AsArray};
use arrow::row::{RowConverter, SortField};
use hive_acid_common::Result;
use hive_acid_orc::Field;

use crate::events::row_id_at;
use crate::layout::bucketing::{bucket_of, hashes};
use crate::row_set::RowSet;
use crate::table::{TableSpec, partition_names};

/// Identifies a file within a write: the canonical name of a partition, and a bucket number.
pub type Target = (String, u32);

/// Groups rows by partition. `values` has an array in the stored form for each of the partition `columns`.
///
/// Returns the names of the distinct partitions, and for each row the position of its partition among them.
pub fn partitions(columns: &[Field], values: &[ArrayRef], rows: usize) -> Result<(Vec<String>, Vec<usize>)> {
    if values.is_empty() {
        return Ok((vec![String::new()], vec![0; rows]));
    }
    let converter = RowConverter::new(values.iter().map(|array| SortField::new(array.data_type().clone())).collect())?;
    let keys = converter.convert_columns(values)?;
    let mut known = HashMap::new();
    let mut first_rows = Vec::new();
    let position = |(row, key)| {
        *known.entry(key).or_insert_with(|| {
            first_rows.push(row);
            first_rows.len() - 1
        })
    };
    let of_row = keys.iter().enumerate().map(position).collect();
    Ok((partition_names(columns, values, first_rows.into_iter())?, of_row))
}

/// Returns the positions of the rows that go to each target. `columns` has the table's columns, and then the partition
/// columns. In a table without buckets, `writer` is the bucket number.
pub fn targets(spec: &TableSpec, columns: &[ArrayRef], rows: usize, writer: u32) -> Result<Vec<(Target, Vec<u32>)>> {
    if rows > 0 && spec.partition_columns.is_empty() && spec.buckets.is_none() {
        return Ok(vec![((String::new(), writer), (0..rows as u32).collect())]);
    }
    let (names, partition_of) = partitions(&spec.partition_columns, &columns[spec.columns.len()..], rows)?;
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

/// The rows of a table that a statement has met so far, by partition and row id.
#[derive(Default)]
pub struct SeenRows(HashMap<String, RowSet>);

impl SeenRows {
    /// Records rows by their `ids`, which must not be null, and by their partition `values` in the stored form. Returns
    /// the id and the partition of the first row that was recorded before, as text for a message.
    pub fn first_repeated(&mut self, ids: &ArrayRef, columns: &[Field], values: &[ArrayRef]) -> Result<Option<String>> {
        let (names, partition_of) = partitions(columns, values, ids.len())?;
        let mut sets: Vec<RowSet> = names.iter().map(|name| self.0.remove(name).unwrap_or_default()).collect();
        let mut rows =
            partition_of.into_iter().enumerate().map(|(row, partition)| (row_id_at(ids.as_struct(), row), partition));
        let repeated = rows.find(|&(id, partition)| !sets[partition].insert(id));
        let repeated = repeated.map(|(id, partition)| format!("{id} {}", names[partition]).trim_end().to_owned());
        self.0.extend(names.into_iter().zip(sets));
        Ok(repeated)
    }
}
