//! Sorts the rows of a table that has `SORTED BY`, as Hive's joins of sorted buckets expect them.
//!
//! `write::spool` sorts each run of rows that fits in memory with [`sort`], and `write::writer` then passes a file's runs
//! through [`merge`]. A compaction does both with [`sorted`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, interleave, interleave_record_batch, lexsort_to_indices};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use hive_acid_common::Result;
use hive_acid_orc::Form;

use super::route::Target;
use super::spool::{BATCH_ROWS, Order, Position, Run, Spool};
use crate::table::{SortKey, TableSpec};

fn options(key: &SortKey) -> SortOptions {
    SortOptions { descending: key.is_descending, nulls_first: !key.is_descending }
}

/// Returns these `rows` of the `batches` in the order of `keys`.
pub fn sort(batches: &[RecordBatch], rows: &[Position], keys: &[SortKey]) -> Result<Vec<Position>> {
    let column = |key: &SortKey| {
        let arrays = Vec::from_iter(batches.iter().map(|batch| batch.column(key.column).as_ref()));
        Ok(SortColumn { values: interleave(&arrays, rows)?, options: Some(options(key)) })
    };
    let order = lexsort_to_indices(&keys.iter().map(column).collect::<Result<Vec<_>>>()?, None)?;
    Ok(order.values().iter().map(|&position| rows[position as usize]).collect())
}

/// A run, with the batch of it that is being merged.
struct Input {
    run: Run,
    batch: RecordBatch,
    keys: Rows,
}

/// The rows of several runs, each of which is in the table's order, in that order.
struct Merge {
    columns: Vec<usize>,
    converter: RowConverter,
    inputs: Vec<Input>,
    /// The key of each input's next row, with the positions of the input and of that row.
    next_rows: BinaryHeap<Reverse<(OwnedRow, usize, usize)>>,
}

impl Merge {
    fn read(&self, run: &mut Run) -> Result<Option<(RecordBatch, Rows)>> {
        let Some(batch) = run.next().transpose()? else { return Ok(None) };
        let columns: Vec<ArrayRef> = self.columns.iter().map(|&column| batch.column(column).clone()).collect();
        Ok(Some((batch, self.converter.convert_columns(&columns)?)))
    }

    /// Returns the next rows, up to the end of the first input's batch that is used up.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut chosen = Vec::new();
        let mut used_up = None;
        while used_up.is_none()
            && chosen.len() < BATCH_ROWS
            && let Some(Reverse((_, number, row))) = self.next_rows.pop()
        {
            chosen.push((number, row));
            match &self.inputs[number] {
                input if row + 1 == input.batch.num_rows() => used_up = Some(number),
                input => self.next_rows.push(Reverse((input.keys.row(row + 1).owned(), number, row + 1))),
            }
        }
        if chosen.is_empty() {
            return Ok(None);
        }
        let rows = interleave_record_batch(&Vec::from_iter(self.inputs.iter().map(|input| &input.batch)), &chosen)?;
        if let Some(number) = used_up {
            let mut run = std::mem::replace(&mut self.inputs[number].run, Box::new(std::iter::empty()));
            if let Some((batch, keys)) = self.read(&mut run)? {
                self.next_rows.push(Reverse((keys.row(0).owned(), number, 0)));
                self.inputs[number] = Input { run, batch, keys };
            }
        }
        Ok(Some(rows))
    }
}

/// Merges `runs`, each of which is in the table's order, into one.
pub fn merge(runs: Vec<Run>, spec: &TableSpec) -> Result<Run> {
    let field =
        |key: &SortKey| SortField::new_with_options(spec.columns[key.column].ty.to_arrow(Form::Stored), options(key));
    let mut merge = Merge {
        columns: spec.order.iter().map(|key| key.column).collect(),
        converter: RowConverter::new(spec.order.iter().map(field).collect())?,
        inputs: Vec::new(),
        next_rows: BinaryHeap::new(),
    };
    for mut run in runs {
        if let Some((batch, keys)) = merge.read(&mut run)? {
            merge.next_rows.push(Reverse((keys.row(0).owned(), merge.inputs.len(), 0)));
            merge.inputs.push(Input { run, batch, keys });
        }
    }
    Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
}

/// Returns `batches`, which have the table's columns, in the table's order. Rows beyond `memory` bytes wait in a
/// temporary file.
pub fn sorted(batches: impl Iterator<Item = Result<RecordBatch>>, spec: &TableSpec, memory: usize) -> Result<Run> {
    let target = Target::default();
    let mut spool = Spool::sorted_by(Order::Columns(spec.order.clone()));
    for batch in batches {
        let batch = batch?;
        spool.add(&batch, vec![(target.clone(), (0..batch.num_rows() as u32).collect())], memory)?;
    }
    merge(spool.take(&target), spec)
}
