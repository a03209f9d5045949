//! This module collects the distinct strings of one column in a stripe, and the key of each value. Keys are numbered in
//! order of first appearance, and `strings` sorts the entries when the stripe ends.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::BinaryArray;
use hashbrown::{DefaultHashBuilder, HashTable};

/// The number of slots in the cache of recent values.
const RECENT_SLOTS: usize = 256;
/// The length, in 64-bit words, of the longest value that the cache can match.
const RECENT_WORDS: usize = 3;
/// The multiplier of Fibonacci hashing, which chooses a value's slot in the cache.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Returns the range of each value in the array's data buffer.
pub fn ranges(values: &BinaryArray) -> impl Iterator<Item = Range<usize>> {
    values.value_offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

/// Returns the first bytes of `data[value]` as little-endian words, padded with zeros. `WORDS` must not exceed
/// [`RECENT_WORDS`].
#[inline(always)]
pub fn prefix_words<const WORDS: usize>(data: &[u8], value: Range<usize>) -> [u64; WORDS] {
    let Some(bytes) = data[value.start..].get(..8 * WORDS) else {
        let mut padded = [[0; 8]; WORDS];
        padded.as_flattened_mut()[..value.len()].copy_from_slice(&data[value]);
        return padded.map(u64::from_le_bytes);
    };
    // The mask of a word comes from a table, since a branch on the length of the value could not be predicted.
    const MASKS: [[u8; 8 * RECENT_WORDS]; 2] = [[0xff; 8 * RECENT_WORDS], [0; 8 * RECENT_WORDS]];
    let masks = &MASKS.as_flattened()[8 * RECENT_WORDS - value.len().min(8 * RECENT_WORDS)..];
    let word = |bytes: &[u8], at: usize| bytes[8 * at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    std::array::from_fn(|at| word(bytes, at) & word(masks, at))
}

/// The dictionary of one column in the open stripe, and the column's values as keys into it.
#[derive(Default)]
pub struct Dictionary {
    /// The entries, concatenated in the order of their keys.
    pub bytes: Vec<u8>,
    /// The end of each entry in `bytes`.
    pub ends: Vec<usize>,
    /// The keys, found by the hash of their entries.
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The key of each value that has been written.
    pub keys: Vec<u32>,
    /// The position in `keys` at which each row group starts.
    pub group_starts: Vec<usize>,
}

fn entry<'a>(bytes: &'a [u8], ends: &[usize], key: u32) -> &'a [u8] {
    let key = key as usize;
    &bytes[key.checked_sub(1).map_or(0, |previous| ends[previous])..ends[key]]
}

impl Dictionary {
    pub fn entry(&self, key: u32) -> &[u8] {
        entry(&self.bytes, &self.ends, key)
    }

    /// Appends the key of each of `values`, adding entries as needed. Returns the lowest and the highest of the values.
    pub fn push_all<'a>(&mut self, values: &'a BinaryArray) -> Option<(&'a [u8], &'a [u8])> {
        // This cache holds the words, length and key of recent values. A short value that is found in it needs no table
        // lookup, no comparison of bytes and no update of the bounds.
        let mut recent = [([0; RECENT_WORDS], usize::MAX, 0); RECENT_SLOTS];
        let data = values.value_data();
        let mut bounds: Option<(&[u8], &[u8])> = None;
        let mut keys = std::mem::take(&mut self.keys);
        keys.extend(ranges(values).map(|range| {
            let [first, second, third] = prefix_words::<RECENT_WORDS>(data, range.clone());
            let mixed = (first ^ second.rotate_left(20) ^ third.rotate_left(40)).wrapping_mul(GOLDEN_RATIO);
            let (words, length, key) = &mut recent[(mixed >> (64 - RECENT_SLOTS.ilog2())) as usize];
            let differences = (words[0] ^ first) | (words[1] ^ second) | (words[2] ^ third);
            if differences != 0 || *length != range.len() || range.len() > size_of_val(words) {
                let value = &data[range];
                *words = [first, second, third];
                *length = value.len();
                *key = self.key_of(value);
                bounds = Some(bounds.map_or((value, value), |(low, high)| (low.min(value), high.max(value))));
            }
            *key
        }));
        self.keys = keys;
        bounds
    }

    /// Returns the key of `value`, and adds an entry if the value is new.
    #[inline(never)]
    fn key_of(&mut self, value: &[u8]) -> u32 {
        let Self { bytes, ends, table, hasher, .. } = self;
        let hash = hasher.hash_one(value);
        table.find(hash, |&key| entry(bytes, ends, key) == value).copied().unwrap_or_else(|| {
            let key = ends.len() as u32;
            bytes.extend_from_slice(value);
            ends.push(bytes.len());
            table.insert_unique(hash, key, |&key| hasher.hash_one(entry(bytes, ends, key)));
            key
        })
    }

    /// Returns the keys of each row group.
    pub fn groups(&self) -> impl Iterator<Item = &[u32]> {
        let ends = self.group_starts.iter().skip(1).copied().chain([self.keys.len()]);
        self.group_starts.iter().zip(ends).map(|(&start, end)| &self.keys[start..end])
    }
}
