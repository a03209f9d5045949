//! This module reads the dictionary of a string column, which covers one stripe, and turns keys into their entries.
//! `strings` decodes the keys.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::column::{StreamOpener, offsets, spread};
use crate::byte_arrays::ascending;
use crate::error::{Error, Result, corrupt};
use crate::form::span;
use crate::limits::MemoryBudget;
use crate::proto::stream_kind::{DICTIONARY_DATA, LENGTH};

/// Entries up to this length are copied as a fixed number of bytes. A copy of a fixed size takes a few instructions,
/// whereas one of a variable size is a function call.
const SHORT_ENTRY: usize = 32;
/// The number of entries that are read between two checks of the dictionary's size.
const DICTIONARY_STEP: usize = 1 << 16;

/// The dictionary of one column in one stripe.
pub struct Dictionary {
    /// The start and the length of each entry in `bytes`.
    entries: Vec<(u32, u32)>,
    /// The entries, then `SHORT_ENTRY` bytes of padding.
    bytes: Vec<u8>,
    /// The length of the longest entry.
    longest: usize,
}

/// The dictionaries of one stripe that have been read. Each is read once, and shared by all selected row groups.
#[derive(Default)]
pub struct Dictionaries {
    /// The dictionaries by column id.
    by_column: HashMap<u32, Arc<Dictionary>>,
    budget: MemoryBudget,
}

pub fn bad_key() -> Error {
    corrupt("a string's key is beyond the end of its column's dictionary")
}

impl Dictionary {
    /// Returns a column's dictionary of `size` entries, and reads it if that has not been done.
    pub fn of(column: u32, size: usize, opener: &mut StreamOpener) -> Result<Arc<Self>> {
        if let Some(known) = opener.dictionaries.by_column.get(&column) {
            return Ok(Arc::clone(known));
        }
        let mut lengths = opener.integers(column, LENGTH, false)?;
        let mut data = opener.raw(column, DICTIONARY_DATA)?;
        let mut entries = Vec::new();
        let mut bytes = Vec::new();
        for first in (0..size).step_by(DICTIONARY_STEP) {
            let step = offsets(&lengths.read(DICTIONARY_STEP.min(size - first))?)?;
            // The budget is below 2 GiB, so every start fits in 32 bits.
            opener.dictionaries.budget.reserve(span(&step).end + step.len() * size_of::<usize>())?;
            let start = bytes.len() as u32;
            entries.extend(step.windows(2).map(|ends| (start + ends[0] as u32, (ends[1] - ends[0]) as u32)));
            data.read_items::<1>(span(&step).end, |piece| bytes.extend_from_slice(piece.as_flattened()))?;
            // Entries are distinct, so at most one is empty. This check keeps a false `size` from taking all memory.
            if entries.len() >= bytes.len() + DICTIONARY_STEP {
                return Err(corrupt("a dictionary has more entries than bytes"));
            }
        }
        bytes.extend([0; SHORT_ENTRY]);
        let longest = entries.iter().map(|&(_, length)| length as usize).max().unwrap_or(0);
        let dictionary = Arc::new(Self { entries, bytes, longest });
        opener.dictionaries.by_column.insert(column, Arc::clone(&dictionary));
        Ok(dictionary)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the total length of the entries.
    pub fn size(&self) -> usize {
        self.bytes.len() - SHORT_ENTRY
    }

    /// Returns all entries, in the order of their keys.
    pub fn to_array(&self) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(self.entries.iter().map(|&(_, length)| length as usize));
        Ok(Arc::new(BinaryArray::try_new(offsets, self.bytes[..self.size()].into(), None)?))
    }

    /// Returns the Arrow offsets and bytes of the entries that `keys` name. There is one key for each non-null row.
    pub fn look_up(
        &self,
        keys: &[i64],
        nulls: Option<&NullBuffer>,
        budget: &mut MemoryBudget,
    ) -> Result<(OffsetBuffer<i32>, Vec<u8>)> {
        if nulls.is_none() && self.longest <= SHORT_ENTRY {
            budget.reserve(keys.len().saturating_mul(self.longest))?;
            return match self.longest {
                1 if self.size() == self.len() => self.look_up_letters(keys),
                ..=8 => self.look_up_short::<8>(keys),
                9..=16 => self.look_up_short::<16>(keys),
                _ => self.look_up_short::<SHORT_ENTRY>(keys),
            };
        }
        let entry = |&key: &i64| self.entries.get(usize::try_from(key).ok()?).copied();
        let entries: Vec<(u32, u32)> = keys.iter().map(entry).collect::<Option<_>>().ok_or_else(bad_key)?;
        let offsets = offsets(&spread(entries.iter().map(|&(_, length)| length.into()).collect(), nulls))?;
        budget.reserve(span(&offsets).end)?;

        let mut bytes = vec![0; span(&offsets).end + SHORT_ENTRY];
        let mut end = 0;
        for (start, length) in entries {
            let start = start as usize;
            let length = length as usize;
            if length <= SHORT_ENTRY {
                bytes[end..end + SHORT_ENTRY].copy_from_slice(&self.bytes[start..start + SHORT_ENTRY]);
            } else {
                bytes[end..end + length].copy_from_slice(&self.bytes[start..start + length]);
            }
            end += length;
        }
        bytes.truncate(end);
        Ok((offsets, bytes))
    }

    /// Does what [`Self::look_up`] does in one pass, if no row is null and no entry is longer than `COPIED` bytes.
    fn look_up_short<const COPIED: usize>(&self, keys: &[i64]) -> Result<(OffsetBuffer<i32>, Vec<u8>)> {
        let mut bytes = vec![0; keys.len() * self.longest + COPIED];
        let mut offsets = vec![0; keys.len() + 1];
        let entries = self.entries.as_slice();
        let stored = self.bytes.as_slice();
        let mut end = 0;
        for (&key, offset) in keys.iter().zip(&mut offsets[1..]) {
            let &(start, length) = usize::try_from(key).ok().and_then(|key| entries.get(key)).ok_or_else(bad_key)?;
            let start = start as usize;
            bytes[end..end + COPIED].copy_from_slice(&stored[start..start + COPIED]);
            end += length as usize;
            *offset = end as i32;
        }
        bytes.truncate(end);
        Ok((ascending(offsets).ok_or_else(bad_key)?, bytes))
    }

    /// Does what [`Self::look_up`] does, if no row is null and every entry is one byte.
    fn look_up_letters(&self, keys: &[i64]) -> Result<(OffsetBuffer<i32>, Vec<u8>)> {
        let letters = &self.bytes[..self.size()];
        let mut bytes = vec![0; keys.len()];
        for (&key, byte) in keys.iter().zip(&mut bytes) {
            *byte = *usize::try_from(key).ok().and_then(|key| letters.get(key)).ok_or_else(bad_key)?;
        }
        Ok((ascending((0..keys.len() as i32 + 1).collect()).ok_or_else(bad_key)?, bytes))
    }
}
