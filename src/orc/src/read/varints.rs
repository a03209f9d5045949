//! This module decodes the zigzag-encoded varints that hold the digits of decimals ("Base 128 Varint" in the
//! specification).
//!
//! Varints of up to eight bytes are decoded in two passes without a branch for each value. The first finds where each
//! starts, and stores the word that starts there. The second turns the words into values with vector instructions.

use super::scratch::Integers;
use super::stream::{InStream, unzigzag};
use crate::error::Result;

/// The length of the longest varint, which holds 128 bits at seven to a byte.
pub const MAX_VARINT_BYTES: usize = 19;
/// The number of bytes in which the ends of all varints are found at once.
const WINDOW: usize = 64;
/// The values are decoded in steps of at most this many, so that both passes find them in the CPU's first cache.
const VALUES_PER_STEP: usize = 2048;
/// The continuation bit of each byte in a word. It is clear in the last byte of a varint.
const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// Reads up to `count` varints, and stops before the first that is longer than eight bytes, or 56 bits.
pub fn short_varints(stream: &mut InStream, count: usize) -> Result<Integers> {
    let mut values = Integers::new();
    while values.count < count {
        let end = count.min(values.count + VALUES_PER_STEP);
        values.make_room(end);
        let available = stream.peek(WINDOW + 8)?;
        let (mut decoded, mut used) = decode_windows(available, &mut values.buffer[values.count..end]);
        if decoded == 0 {
            let Some((value, length @ ..=8)) = long_varint(available) else { break };
            values.buffer[values.count] = value as i64;
            decoded = 1;
            used = length;
        }
        values.count += decoded;
        stream.consume(used);
    }
    Ok(values)
}

for_each_cpu! {
    /// Decodes varints from the front of `bytes` into `output`, and returns their number and their length. It stops
    /// near the end of either, before a window with a varint of more than eight bytes, and where a start of varints of
    /// one byte ends.
    fn decode_windows(bytes: &[u8], output: &mut [i64]) -> (usize, usize) {
        let mut filled = 0;
        // Many columns have only values of one byte, which need no second pass.
        for (window, slots) in bytes.as_chunks::<WINDOW>().0.iter().zip(output.as_chunks_mut::<WINDOW>().0) {
            if !window.is_ascii() {
                break;
            }
            for (slot, &byte) in slots.iter_mut().zip(window) {
                *slot = unzigzag(byte.into());
            }
            filled += WINDOW;
        }
        if filled > 0 {
            return (filled, filled);
        }
        let mut used = 0;
        while let Some(window) = bytes[used..].first_chunk()
            && let Some(words) = output[filled..].first_chunk_mut()
            && let Some((count, length)) = split_window(window, words)
        {
            filled += count;
            used += length;
        }
        for slot in &mut output[..filled] {
            *slot = value_of(*slot as u64);
        }
        (filled, used)
    }
}

/// For each varint that ends in the first `WINDOW` bytes, stores a word that starts with it. Returns their number and
/// their length, or `None` if one is longer than eight bytes.
#[inline(always)]
fn split_window(window: &[u8; WINDOW + 8], words: &mut [i64; WINDOW]) -> Option<(usize, usize)> {
    let mut continuation_bits = 0;
    for (at, word) in window[..WINDOW].as_chunks().0.iter().enumerate() {
        // The multiplication gathers the high bit of each of a word's bytes.
        continuation_bits |=
            (u64::from_le_bytes(*word) & HIGH_BITS).wrapping_mul(0x0002_0408_1020_4081) >> 56 << (8 * at);
    }
    if continuation_bits == 0 {
        for (slot, &byte) in words.iter_mut().zip(window) {
            *slot = byte.into();
        }
        return Some((WINDOW, WINDOW));
    }
    // Eight continuation bits in a row mean a varint of more than eight bytes.
    if [1, 2, 4].into_iter().fold(continuation_bits, |bits: u64, shift| bits & bits >> shift) != 0 {
        return None;
    }
    let mut ends = !continuation_bits;
    let found = (ends.count_ones() as usize, WINDOW - ends.leading_zeros() as usize);
    let mut start = 0;
    for group in words.as_chunks_mut::<4>().0.iter_mut().take(found.0.div_ceil(4)) {
        for slot in group {
            *slot = window[start % WINDOW..].first_chunk().map_or(0, |word| i64::from_le_bytes(*word));
            start = ends.trailing_zeros() as usize + 1;
            ends &= ends.wrapping_sub(1);
        }
    }
    Some(found)
}

/// Returns the value of the varint with which a little-endian word starts.
#[inline(always)]
fn value_of(word: u64) -> i64 {
    let last_bytes = !word & HIGH_BITS;
    // Mask off the bytes after this varint, then close the gaps between its groups of seven bits.
    let mut digits = word & (last_bytes ^ last_bytes.wrapping_sub(1));
    digits = (digits & 0x007f_007f_007f_007f) | (digits & 0x7f00_7f00_7f00_7f00) >> 1;
    digits = (digits & 0x0000_3fff_0000_3fff) | (digits & 0x3fff_0000_3fff_0000) >> 2;
    unzigzag((digits & 0x0000_0000_0fff_ffff) | (digits & 0x0fff_ffff_0000_0000) >> 4)
}

/// Returns the value and the length of the varint at the front of `bytes`, or `None` if it does not end in time.
pub fn long_varint(bytes: &[u8]) -> Option<(i128, usize)> {
    let mut digits = 0_u128;
    for (index, &byte) in bytes.iter().take(MAX_VARINT_BYTES).enumerate() {
        digits |= u128::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(((digits >> 1) as i128 ^ -((digits & 1) as i128), index + 1));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn windows_give_what_single_varints_give(
            bytes in prop::collection::vec(any::<u8>(), 200..600),
            kept_bits in prop::sample::select(vec![0x7f, 0xff]),
        ) {
            let bytes = Vec::from_iter(bytes.into_iter().map(|byte| byte & kept_bits));
            let mut output = [0; 300];
            let (count, length) = decode_windows(&bytes, &mut output);
            let mut rest = bytes.as_slice();
            for &found in &output[..count] {
                let (expected, used) = long_varint(rest).unwrap();
                prop_assert_eq!(i128::from(found), expected);
                rest = &rest[used..];
            }
            prop_assert_eq!(length, bytes.len() - rest.len());
            let has_long_varint = bytes.windows(8).any(|word| word.iter().all(|&byte| byte >= 0x80));
            prop_assert!(has_long_varint || count == length && count > 0 || rest.len() < WINDOW + 8 || output.len() - count < WINDOW);
        }
    }
}
