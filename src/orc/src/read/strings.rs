//! This module decodes string and binary columns, whose nulls `column` has already read.
//!
//! A column stores either its values and their lengths directly, or keys into a dictionary that covers the whole stripe
//! ("String, Char, and VarChar Columns" in the specification). Both become plain Arrow arrays, unless
//! [`ReadOptions::keeps_dictionaries`](super::ReadOptions::keeps_dictionaries) is set.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, DictionaryArray, Int32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::column::{StreamOpener, offsets, spread};
use super::dictionary::{Dictionary, bad_key};
use super::integer_rle::IntegerDecoder;
use super::kept::{KeptRows, kept_integers, map_kept};
use super::stream::{InStream, with_capped_capacity};
use crate::error::Result;
use crate::form::{Form, Losses, present, present_strings, span};
use crate::limits::MemoryBudget;
use crate::proto::stream_kind::{DATA, LENGTH};
use crate::types::Type;

/// A dictionary is small enough to be returned as such if it has at most this many entries, and [`MAX_KEPT_BYTES`].
/// The caller goes through all the entries for each batch.
const MAX_KEPT_ENTRIES: usize = 1024;
const MAX_KEPT_BYTES: usize = 64 << 10;

/// The decoder of the values of a string or binary column.
pub struct StringDecoder {
    /// The lengths of the values in direct encoding, or else their keys in the dictionary.
    integers: IntegerDecoder,
    contents: Contents,
    form: Form,
}

/// The source of the bytes of a column's values.
enum Contents {
    Direct(InStream),
    Dictionary(Arc<Dictionary>),
    /// The entries of a dictionary that is returned as such, in the wanted form.
    KeptDictionary(ArrayRef),
}

impl StringDecoder {
    /// Creates the decoder of a column of the type `ty`.
    pub fn new(column: u32, ty: &Type, opener: &mut StreamOpener) -> Result<Self> {
        let form = opener.options.form;
        let Some(size) = opener.stripe.encoding(column)?.dictionary_size else {
            let contents = Contents::Direct(opener.raw(column, DATA)?);
            return Ok(Self { integers: opener.integers(column, LENGTH, false)?, contents, form });
        };
        let dictionary = Dictionary::of(column, size, opener)?;
        let is_small = (1..=MAX_KEPT_ENTRIES).contains(&dictionary.len()) && dictionary.size() <= MAX_KEPT_BYTES;
        let mut contents = Contents::Dictionary(Arc::clone(&dictionary));
        if opener.options.keeps_dictionaries && is_small {
            let mut losses = Losses::default();
            let entries = present(&dictionary.to_array()?, ty, form, &mut losses)?;
            // A loss must be reported only for an entry that a row has, so such a dictionary is not kept.
            if losses == Losses::default() {
                contents = Contents::KeptDictionary(entries);
            }
        }
        Ok(Self { integers: opener.integers(column, DATA, false)?, contents, form })
    }

    /// Decodes `count` non-null values into an array that has `nulls`. If `kept` is given, there must be no nulls.
    pub fn decode(
        &mut self,
        ty: &Type,
        count: usize,
        nulls: Option<NullBuffer>,
        kept: Option<&KeptRows>,
        losses: &mut Losses,
        budget: &mut MemoryBudget,
    ) -> Result<ArrayRef> {
        let integers = self.integers.read(count)?;
        let (offsets, bytes) = match &mut self.contents {
            Contents::KeptDictionary(entries) => {
                // A key that does not fit in 32 bits must stay out of range.
                let keys = map_kept(&integers, kept, |key| i32::try_from(key).unwrap_or(-1));
                let keys = Int32Array::new(spread(keys, nulls.as_ref()).into(), nulls);
                return Ok(Arc::new(DictionaryArray::try_new(keys, Arc::clone(entries)).map_err(|_| bad_key())?));
            }
            Contents::Dictionary(dictionary) if kept.is_none() => {
                dictionary.look_up(&integers, nulls.as_ref(), budget)?
            }
            Contents::Dictionary(dictionary) => dictionary.look_up(&kept_integers(integers, kept), None, budget)?,
            Contents::Direct(data) => {
                let all = match nulls.as_ref() {
                    None => offsets(&integers)?,
                    some => offsets(&spread(integers.to_vec(), some))?,
                };
                budget.reserve(span(&all).end)?;
                match kept {
                    None => (all.clone(), data.read_bytes(span(&all).end)?),
                    Some(rows) => (offsets(&kept_integers(integers, kept))?, kept_bytes(data, &all, rows)?),
                }
            }
        };
        let stored = BinaryArray::try_new(offsets, bytes.into(), nulls)?;
        Ok(if ty.is_text() && self.form != Form::Stored {
            present_strings(&stored, ty, losses)?
        } else {
            Arc::new(stored)
        })
    }
}

/// Consumes the bytes of the values that have these `offsets`, and returns those of the kept rows.
fn kept_bytes(data: &mut InStream, offsets: &OffsetBuffer<i32>, kept: &KeptRows) -> Result<Vec<u8>> {
    let ranges = || kept.runs().iter().map(|run| offsets[run.start] as usize..offsets[run.end] as usize);
    let mut bytes = with_capped_capacity(ranges().map(|range| range.len()).sum());
    let mut ranges = ranges().peekable();
    let mut start = 0;
    data.read_items::<1>(span(offsets).end, |piece| {
        let piece = piece.as_flattened();
        let end = start + piece.len();
        while let Some(range) = ranges.peek().filter(|range| range.start < end) {
            bytes.extend_from_slice(&piece[range.start.saturating_sub(start)..range.end.min(end) - start]);
            if range.end > end {
                break;
            }
            ranges.next();
        }
        start = end;
    })?;
    Ok(bytes)
}
