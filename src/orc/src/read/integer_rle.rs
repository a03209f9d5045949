//! This module decodes versions 1 and 2 of "Integer Run Length Encoding", as the specification calls it. ORC uses it
//! for integers, dates, timestamps, lengths, decimal scales and dictionary keys. Each run is decoded whole.

use super::bitpack::unpack;
use super::scratch::Integers;
use super::stream::{InStream, unzigzag, varint};
use crate::error::{Result, corrupt, ends_early};
use crate::widths::{WIDTHS, width_code};

const MAX_RUN_VALUES: usize = 512;
/// The encoded size of the longest run. That is a "Patched Base" run with a header, a base, 512 values and 31 patches
/// of 64 bits.
pub const MAX_RUN_BYTES: usize = 4 + 8 + (MAX_RUN_VALUES + 31) * 8;
/// The slots that a run may write to. Those past its last value get values without meaning.
const RUN_ROOM: usize = MAX_RUN_VALUES + 8;
/// The output grows by at most this many values before they are decoded, so that a false count cannot take all memory.
const VALUES_PER_STEP: usize = 1 << 16;

type Room = [i64; RUN_ROOM];

/// The decoder of a stream of run-length encoded integers.
pub struct IntegerDecoder {
    stream: InStream,
    version_2: bool,
    /// Whether the values are zigzag-encoded.
    signed: bool,
    /// The values of the last run that have been decoded but not yet returned.
    leftover: Vec<i64>,
}

impl IntegerDecoder {
    pub fn new(stream: InStream, version_2: bool, signed: bool) -> Self {
        Self { stream, version_2, signed, leftover: Vec::new() }
    }

    pub fn read(&mut self, count: usize) -> Result<Integers> {
        let mut values = Integers::new();
        let mut filled = self.leftover.len();
        values.make_room(count.min(filled + VALUES_PER_STEP).max(filled) + RUN_ROOM);
        values.buffer[..filled].copy_from_slice(&self.leftover);
        while filled < count {
            let end = count.min(filled + VALUES_PER_STEP) + RUN_ROOM;
            values.make_room(end);
            let available = self.stream.peek(MAX_RUN_BYTES)?;
            let mut rest = available;
            filled += decode_runs(&mut rest, self.version_2, self.signed, &mut values.buffer[filled..end])?;
            let used = available.len() - rest.len();
            self.stream.consume(used);
        }
        values.buffer[count..filled].clone_into(&mut self.leftover);
        values.count = count;
        Ok(values)
    }
}

for_each_cpu! {
    /// Decodes runs from the front of `bytes`, and returns the number of their values. It stops when `output` has no
    /// more than [`RUN_ROOM`] slots left, or when the next run might not be whole.
    fn decode_runs(bytes: &mut &[u8], version_2: bool, signed: bool, output: &mut [i64]) -> Result<usize> {
        let mut rest = *bytes;
        let mut filled = 0;
        while let Some(room) = output[filled..].first_chunk_mut() {
            filled += if version_2 { run_v2(&mut rest, signed, room)? } else { run_v1(&mut rest, signed, room)? };
            if output.len() - filled <= RUN_ROOM || rest.len() < MAX_RUN_BYTES {
                break;
            }
        }
        *bytes = rest;
        Ok(filled)
    }
}

/// Consumes `count` bytes from the front of `bytes`.
#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(ends_early)
}

/// Consumes one byte from the front of `bytes`.
#[inline(always)]
fn byte(bytes: &mut &[u8]) -> Result<usize> {
    bytes.split_off_first().map(|&byte| usize::from(byte)).ok_or_else(ends_early)
}

/// Consumes a big-endian number of 1 to 8 bytes from the front of `bytes`.
#[inline(always)]
fn big_endian(bytes: &mut &[u8], length: usize) -> Result<u64> {
    let by_word = bytes.first_chunk().map(|word| u64::from_be_bytes(*word) >> (64 - 8 * length));
    let taken = take(bytes, length)?;
    Ok(by_word.unwrap_or_else(|| taken.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))))
}

/// Converts a stored value to an integer, undoing the zigzag encoding of a signed stream.
#[inline(always)]
fn decoded(raw: u64, signed: bool) -> i64 {
    if signed { unzigzag(raw) } else { raw as i64 }
}

/// Puts `count` values into `output` that start at `first` and differ by `step`.
#[inline(always)]
fn sequence(first: i64, step: i64, count: usize, output: &mut Room) {
    let mut next = first;
    for slot in &mut output[..count] {
        *slot = next;
        next = next.wrapping_add(step);
    }
}

/// Decodes one run of version 1, which is either a sequence with a fixed step or a list of literals. Returns the number
/// of its values.
#[inline(always)]
fn run_v1(bytes: &mut &[u8], signed: bool, output: &mut Room) -> Result<usize> {
    let header = byte(bytes)?;
    if header < 128 {
        let step = byte(bytes)? as i8;
        sequence(decoded(varint(bytes)?, signed), step.into(), header + 3, output);
        return Ok(header + 3);
    }
    for slot in &mut output[..256 - header] {
        *slot = decoded(varint(bytes)?, signed);
    }
    Ok(256 - header)
}

/// Decodes one run of version 2, and returns the number of its values. The header's two highest bits choose "Short
/// Repeat", "Direct", "Patched Base" or "Delta".
#[inline(always)]
fn run_v2(bytes: &mut &[u8], signed: bool, output: &mut Room) -> Result<usize> {
    let header = byte(bytes)?;
    if header >> 6 == 0 {
        // A "Short Repeat" has 3 to 10 values. Hive writes millions of them, and always storing 12 avoids a loop.
        output[..12].fill(decoded(big_endian(bytes, (header >> 3) + 1)?, signed));
        return Ok(3 + (header & 7));
    }
    let code = header >> 1 & 31;
    let count = ((header & 1) << 8 | byte(bytes)?) + 1;
    match header >> 6 {
        1 => unpack(bytes, WIDTHS[code], count, signed, output)?,
        2 => patched_run(bytes, WIDTHS[code], count, output)?,
        _ => delta_run(bytes, code, count, signed, output)?,
    }
    Ok(count)
}

/// Decodes a "Patched Base" run after its first two header bytes. Its values are offsets from a base, and a list of
/// patches supplies the high bits of the few that are wider than `width`.
fn patched_run(bytes: &mut &[u8], width: usize, count: usize, output: &mut Room) -> Result<()> {
    let third = byte(bytes)?;
    let fourth = byte(bytes)?;
    let base_bytes = (third >> 5) + 1;
    let patch_width = WIDTHS[third & 31];
    let gap_width = (fourth >> 5) + 1;
    let patch_count = fourth & 31;
    let damaged = || corrupt("a run of integers has a patch that does not fit");
    if patch_width + gap_width > 64 {
        return Err(damaged());
    }
    let raw_base = big_endian(bytes, base_bytes)?;
    let sign = 1 << (base_bytes * 8 - 1);
    let base = if raw_base & sign == 0 { raw_base as i64 } else { -((raw_base ^ sign) as i64) };

    let mut patches = [0; 32];
    unpack_unsigned(bytes, width, count, output)?;
    unpack_unsigned(bytes, WIDTHS[width_code(patch_width + gap_width)], patch_count, &mut patches)?;
    let values = &mut output[..count];
    let mut position = 0_usize;
    for &patch in &patches[..patch_count] {
        position = position.saturating_add((patch as u64 >> patch_width) as usize);
        let high_bits = patch as u64 & ((1 << patch_width) - 1);
        *values.get_mut(position).ok_or_else(damaged)? |= high_bits.unbounded_shl(width as u32) as i64;
    }
    values.iter_mut().for_each(|value| *value = value.wrapping_add(base));
    Ok(())
}

for_each_cpu! {
    /// Does what [`unpack`] does, without being inlined into the loop over the runs a second time.
    fn unpack_unsigned(bytes: &mut &[u8], width: usize, count: usize, output: &mut [i64]) -> Result<()> {
        unpack(bytes, width, count, false, output)
    }
}

/// Decodes a "Delta" run after its header. A width `code` of 0 means a fixed step. With any other code, the first step
/// gives the direction and the later ones are bit-packed magnitudes.
#[inline(always)]
fn delta_run(bytes: &mut &[u8], code: usize, count: usize, signed: bool, output: &mut Room) -> Result<()> {
    let first = decoded(varint(bytes)?, signed);
    let step = unzigzag(varint(bytes)?);
    if code == 0 {
        sequence(first, step, count, output);
        return Ok(());
    }
    let rest = count.checked_sub(2).ok_or_else(|| corrupt("a delta run of integers has fewer than two values"))?;
    let mut previous = first.wrapping_add(step);
    output[0] = first;
    output[1] = previous;
    unpack_unsigned(bytes, WIDTHS[code], rest, &mut output[2..])?;
    for value in &mut output[2..count] {
        previous = if step < 0 { previous.wrapping_sub(*value) } else { previous.wrapping_add(*value) };
        *value = previous;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Unpacks one bit at a time.
    fn unpack_plainly(bytes: &[u8], width: usize, count: usize) -> Vec<u64> {
        let bit = |at: usize| u64::from(bytes[at / 8] >> (7 - at % 8) & 1);
        (0..count).map(|value| (0..width).fold(0, |all, at| all << 1 | bit(value * width + at))).collect()
    }

    proptest! {
        #[test]
        fn a_direct_run_is_unpacked_alike_with_and_without_vectors(
            bytes in prop::collection::vec(any::<u8>(), MAX_RUN_BYTES - 2),
            code in 0..WIDTHS.len(),
            count in 1..=MAX_RUN_VALUES,
            signed in any::<bool>(),
            ends_with_run in any::<bool>(),
        ) {
            let length = if ends_with_run { (count * WIDTHS[code]).div_ceil(8) } else { bytes.len() };
            let run = [&[(1 << 6 | code << 1 | (count - 1) >> 8) as u8, (count - 1) as u8], &bytes[..length]].concat();
            let expected = Vec::from_iter(unpack_plainly(&bytes, WIDTHS[code], count).into_iter().map(|raw| decoded(raw, signed)));

            let mut output = [0; RUN_ROOM];
            prop_assert_eq!(decode_runs(&mut run.as_slice(), true, signed, &mut output).unwrap(), count);
            prop_assert_eq!(&output[..count], &expected);
            let mut baseline = [0; RUN_ROOM];
            prop_assert_eq!(run_v2(&mut run.as_slice(), signed, &mut baseline).unwrap(), count);
            prop_assert_eq!(&baseline[..count], &expected);
        }
    }
}
