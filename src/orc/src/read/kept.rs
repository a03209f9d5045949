//! This module filters the rows of a batch while it is decoded, which is how a scan drops deleted rows. Dropping values
//! while they are still plain integers is cheaper than building Arrow arrays and filtering those.

use std::cell::OnceCell;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;

use super::scratch::Integers;
use crate::error::Result;

/// The rows of a batch that the caller wants. Decoders take an `Option` of it, where `None` means all rows.
pub struct KeptRows {
    mask: BooleanBuffer,
    /// The positions of the kept rows in the batch, in ascending order.
    pub rows: Vec<u32>,
    runs: OnceCell<Vec<Range<usize>>>,
}

impl KeptRows {
    /// Returns the rows whose bit is set in `mask`, or `None` if that is every row.
    pub fn unless_all(mask: &BooleanBuffer) -> Option<Self> {
        let count = mask.count_set_bits();
        (count < mask.len()).then(|| {
            let mut rows = Vec::with_capacity(count);
            rows.extend(mask.set_indices_u32());
            Self { mask: mask.clone(), rows, runs: OnceCell::new() }
        })
    }

    /// Returns the kept rows as ranges of consecutive rows.
    pub fn runs(&self) -> &[Range<usize>] {
        self.runs.get_or_init(|| self.mask.set_slices().map(|(start, end)| start..end).collect())
    }

    /// Filters an array that was decoded with all of its rows.
    pub fn filter(&self, all: &ArrayRef) -> Result<ArrayRef> {
        Ok(filter(all, &BooleanArray::new(self.mask.clone(), None))?)
    }
}

/// Applies `convert` to the values of the kept rows. `values` must have one value for each row of the batch.
#[inline]
pub fn map_kept<T: Copy, U>(values: &[T], kept: Option<&KeptRows>, convert: impl Fn(T) -> U) -> Vec<U> {
    match kept {
        None => values.iter().map(|&value| convert(value)).collect(),
        Some(kept) => kept.rows.iter().map(|&row| convert(values[row as usize])).collect(),
    }
}

/// Returns the values of the kept rows, without a copy if all rows are kept.
pub fn only_kept<T: Copy>(values: Vec<T>, kept: Option<&KeptRows>) -> Vec<T> {
    if kept.is_some() { map_kept(&values, kept, |value| value) } else { values }
}

/// Does what [`only_kept`] does for decoded integers.
pub fn kept_integers(values: Integers, kept: Option<&KeptRows>) -> Vec<i64> {
    if kept.is_some() { map_kept(&values, kept, |value| value) } else { values.into_vec() }
}
