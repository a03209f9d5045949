//! Filters the rows of a scan while they are read.
//!
//! A SQL engine gives its conditions to the scan, which evaluates them on the threads that decode the files. In an ORC
//! file the tested columns are decoded first, and the other columns only for the rows that pass (`file_read`). The rows
//! of any other source are filtered after they have been decoded.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::Int32Type;
use hive_acid_common::Result;

use crate::events::Events;

/// If at most one row in this many is left, the next condition is evaluated on a copy of only those rows.
const FEW_ROWS_ONE_IN: usize = 8;

/// A condition on some data columns of a table.
///
/// The condition is also evaluated on deleted rows and on the entries of dictionaries, so it must not fail on any
/// value, and its answer for a row must depend on that row alone.
pub trait RowCondition: Debug + Send + Sync {
    /// Returns the names of the columns that the condition needs, in lower case. There must be at least one.
    fn columns(&self) -> &[String];

    /// Returns a bit for each row, which is set if the row meets the condition. `columns` are those that
    /// [`Self::columns`] names, in the scan's form.
    fn passes(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer>;
}

/// The conditions of a scan.
#[derive(Debug)]
pub struct Conditions {
    /// Each condition, with the positions of its columns in [`Reading::columns`](super::read::Reading::columns).
    pub each: Vec<(Arc<dyn RowCondition>, Vec<usize>)>,
    /// How many of the first columns that are read belong to the result. The others are read only to be tested.
    pub returned: usize,
}

impl Conditions {
    /// Returns, for each of the `count` columns that are read, whether a condition needs it.
    pub fn tested(&self, count: usize) -> Vec<bool> {
        let mut tested = vec![false; count];
        self.each.iter().flat_map(|(_, columns)| columns).for_each(|&column| tested[column] = true);
        tested
    }

    /// Clears the bits of `rows` whose rows fail a condition. `column` returns the values of a tested column for all
    /// the rows, which may be a dictionary array.
    pub fn narrow(&self, mut rows: BooleanBuffer, column: impl Fn(usize) -> ArrayRef) -> Result<BooleanBuffer> {
        for (condition, positions) in &self.each {
            let left = rows.count_set_bits();
            if left == 0 {
                break;
            }
            let columns: Vec<ArrayRef> = positions.iter().map(|&position| column(position)).collect();
            if let [only] = columns.as_slice()
                && let Some(passing) = passes_by_dictionary(condition.as_ref(), only)?
            {
                rows = &rows & &passing;
            } else if left * FEW_ROWS_ONE_IN <= rows.len() {
                rows = among(&rows, &condition.passes(&kept_values(&columns, &rows)?)?);
            } else {
                let columns = columns.into_iter().map(without_dictionary).collect::<Result<Vec<_>>>()?;
                rows = &rows & &condition.passes(&columns)?;
            }
        }
        Ok(rows)
    }

    /// Filters events that have all their columns decoded, and drops the columns that are only tested.
    pub fn apply(&self, mut events: Events) -> Result<Events> {
        let passing = self.narrow(BooleanBuffer::new_set(events.len()), |column| events.columns[column].clone())?;
        events.columns.truncate(self.returned);
        events.filter(passing)
    }
}

/// Evaluates a condition once for each entry of a dictionary, and returns its answer for each row. Returns `None` if
/// `column` is not a dictionary array.
fn passes_by_dictionary(condition: &dyn RowCondition, column: &ArrayRef) -> Result<Option<BooleanBuffer>> {
    let Some(column) = column.as_dictionary_opt::<Int32Type>() else { return Ok(None) };
    let entries: Vec<bool> = condition.passes(&[column.values().clone()])?.iter().collect();
    let keys = column.keys().values();
    let passing = BooleanBuffer::collect_bool(keys.len(), |row| entries.get(keys[row] as usize) == Some(&true));
    let Some(nulls) = column.nulls() else { return Ok(Some(passing)) };
    Ok(Some(match condition.passes(&[new_null_array(column.values().data_type(), 1)])?.value(0) {
        true => &passing | &!nulls.inner(),
        false => &passing & nulls.inner(),
    }))
}

/// Keeps those set bits of `rows` that `passing` chooses. `passing` has one bit for each set bit of `rows`.
pub fn among(rows: &BooleanBuffer, passing: &BooleanBuffer) -> BooleanBuffer {
    let mut chosen = BooleanBufferBuilder::new(rows.len());
    chosen.append_n(rows.len(), false);
    rows.set_indices().zip(passing).for_each(|(row, passes)| chosen.set_bit(row, passes));
    chosen.finish()
}

/// Returns the values of the rows whose bit is set, as plain arrays.
pub fn kept_values(columns: &[ArrayRef], rows: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let filter = FilterBuilder::new(&BooleanArray::new(rows.clone(), None));
    let filter = if columns.len() > 1 { filter.optimize() } else { filter }.build();
    columns.iter().map(|column| without_dictionary(filter.filter(column)?)).collect()
}

fn without_dictionary(column: ArrayRef) -> Result<ArrayRef> {
    match column.as_dictionary_opt::<Int32Type>() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(column),
    }
}
