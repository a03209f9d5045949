//! This module decodes string and binary columns, whose nulls `column` has already read.
//!
//! A column stores either its values and their lengths directly, or keys into a dictionary that covers the whole stripe
//! ("String, Char, and VarChar Columns" in the specification). Both become plain Arrow arrays, unless
//! [`ReadOptions::keeps_dictionaries`](super::ReadOptions::keeps_dictionaries) is set.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, DictionaryArray, Int32Array};
use arrow::buffer::NullBuffer;

use super::column::{StreamOpener, offsets, spread};
use super::dictionary::{Dictionary, bad_key};
use super::integer_rle::IntegerDecoder;
use super::kept::{KeptRows, map_kept, only_kept};
use super::stream::InStream;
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
            Contents::Dictionary(dictionary) => {
                dictionary.look_up(&only_kept(integers, kept), nulls.as_ref(), budget)?
            }
            Contents::Direct(data) => {
                let lengths = spread(integers, nulls.as_ref());
                let all = offsets(&lengths)?;
                budget.reserve(span(&all).end)?;
                let mut bytes = data.read_bytes(span(&all).end)?;
                let mut end = 0;
                // The bytes of the kept rows are moved to the front of the buffer.
                for run in kept.map_or(&[][..], KeptRows::runs) {
                    let kept_bytes = all[run.start] as usize..all[run.end] as usize;
                    bytes.copy_within(kept_bytes.clone(), end);
                    end += kept_bytes.len();
                }
                match kept {
                    None => (all, bytes),
                    Some(_) => {
                        bytes.truncate(end);
                        (offsets(&only_kept(lengths, kept))?, bytes)
                    }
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
