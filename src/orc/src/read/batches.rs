//! This module turns the fetched bytes of a [`Selection`] into record batches, which is the last step of a read. It
//! chooses the number of rows in a batch, and drives the column decoders of `column`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;

use super::ReadOptions;
use super::column::{ColumnDecoder, StreamOpener};
use super::dictionary::Dictionaries;
use super::fetched::Fetched;
use super::kept::KeptRows;
use super::selection::Selection;
use crate::error::{Error, Result};
use crate::form::Losses;
use crate::limits::MemoryBudget;
use crate::types::Type;

/// The approximate maximum size of the strings in a batch. Batches of longer strings get fewer rows.
const BATCH_STRING_BYTES: u64 = 16 << 20;
/// The approximate maximum number of values in a batch, counting the elements of arrays and maps.
const BATCH_VALUES: u64 = 1 << 24;

impl Selection {
    /// Returns a reader that decodes the selected rows a batch at a time. `fetched` must cover [`Self::ranges`].
    pub fn decode(self, fetched: Fetched, options: &ReadOptions) -> StripeReader {
        let tail = &self.stripe.tail;
        let info = &self.stripe.info;
        let nodes = self.projection.nodes();
        let strings = nodes.iter().filter(|node| node.ty.is_text() || node.ty == Type::Binary);
        let string_bytes = strings.map(|node| tail.string_bytes(node.id)).fold(0, u64::saturating_add);
        // If the statistics give no length of strings, the size of a row is estimated from the size of the stripe.
        let row_bytes = match string_bytes {
            0 => (info.range.end - info.range.start) / info.rows.max(1),
            _ => string_bytes / tail.rows().max(1),
        };
        let has_lists = nodes.iter().any(|node| matches!(node.ty, Type::Array(_) | Type::Map(..)));
        let values = nodes.iter().filter(|_| has_lists).map(|node| tail.values(node.id)).fold(0, u64::saturating_add);
        let row_values = (values / tail.rows().max(1)).max(nodes.len() as u64).max(1);
        let max_rows = (BATCH_VALUES / row_values).min(options.batch_rows as u64);
        let batch_rows = (BATCH_STRING_BYTES / row_bytes.max(1)).min(max_rows).max(1);
        let options = options.clone();
        StripeReader {
            selection: self,
            fetched,
            options,
            batch_rows,
            dictionaries: Dictionaries::default(),
            decoder: None,
        }
    }
}

/// Consecutive rows of a file, without those that the mask given to [`StripeReader::read`] dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The position in the file of the first row that was read, whether or not it was kept.
    pub first_row: u64,
    /// The decoded rows. If the file's root type is not a struct, they have one column, named `value`.
    pub rows: RecordBatch,
    /// The detail that was lost in converting the rows to the requested form.
    pub losses: Losses,
}

/// An iterator over the batches of a [`Selection`]. It ends after the first error.
pub struct StripeReader {
    /// The rows that are still to be read. Each batch is removed from the front of `group_ranges`.
    selection: Selection,
    fetched: Fetched,
    options: ReadOptions,
    batch_rows: u64,
    dictionaries: Dictionaries,
    /// The decoder of the first range of row groups, or `None` if none of its rows has been read.
    decoder: Option<ColumnDecoder>,
}

impl StripeReader {
    /// Returns the positions in the file of the next batch's rows, or `None` if all rows have been read.
    pub fn upcoming(&self) -> Option<Range<u64>> {
        let rows = &self.selection.group_ranges.front().filter(|groups| !groups.rows.is_empty())?.rows;
        let first = self.selection.stripe.info.first_row + rows.start;
        Some(first..first + self.batch_rows.min(rows.end - rows.start))
    }

    /// Reads one row for each bit of `keep`, and returns the rows whose bit is set. This is cheaper than filtering a
    /// decoded batch.
    ///
    /// The rows must be consecutive in the file, as those that [`Self::upcoming`] names are.
    pub fn read(&mut self, keep: &BooleanBuffer) -> Result<Batch> {
        let batch = self.decode(keep);
        if batch.is_err() {
            self.selection.group_ranges.clear();
        }
        batch
    }

    fn decode(&mut self, keep: &BooleanBuffer) -> Result<Batch> {
        let Self { selection: Selection { stripe, projection, group_ranges }, fetched, options, dictionaries, .. } =
            self;
        let groups = group_ranges.front_mut().filter(|groups| keep.len() as u64 <= groups.rows.end - groups.rows.start);
        let groups =
            groups.ok_or_else(|| Error::Invalid("cannot read past the end of the selected row groups".into()))?;
        let mut opener = StreamOpener { stripe, streams: &groups.streams, fetched, options, dictionaries };
        let mut decoder = self.decoder.take().map_or_else(|| ColumnDecoder::new(&projection.root, &mut opener), Ok)?;

        let first_row = stripe.info.first_row + groups.rows.start;
        let mut losses = Losses::default();
        let array = decoder.decode(
            keep.len(),
            None,
            KeptRows::unless_all(keep).as_ref(),
            &mut losses,
            &mut MemoryBudget::default(),
        )?;
        groups.rows.start += keep.len() as u64;
        match groups.rows.is_empty() {
            true => drop(group_ranges.pop_front()),
            false => self.decoder = Some(decoder),
        }
        let rows = match projection.schema() {
            Type::Struct(_) if array.null_count() > 0 => return Err(Error::Unsupported("a row that is null".into())),
            Type::Struct(_) => {
                let (fields, columns, _) = array.as_struct().clone().into_parts();
                let options = RecordBatchOptions::new().with_row_count(Some(array.len()));
                RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?
            }
            _ => RecordBatch::try_from_iter_with_nullable([("value", array, true)])?,
        };
        Ok(Batch { first_row, rows, losses })
    }
}

impl Iterator for StripeReader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.upcoming()?;
        Some(self.read(&BooleanBuffer::new_set((rows.end - rows.start) as usize)))
    }
}
