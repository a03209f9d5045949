//! This module unpacks the big-endian, bit-packed integers inside the runs that `integer_rle` decodes. The inner loop
//! is compiled once for each bit width, so that its shifts are constants and it can use vector instructions.

use crate::error::{Result, ends_early};

/// Consumes `count` values of `width` bits from the front of `source`, and puts them at the front of `output`. If
/// `signed` is set, the values are zigzag-encoded.
///
/// Values are unpacked eight at a time, so `output` must have room for `count` rounded up to that.
#[inline(always)]
pub fn unpack(source: &mut &[u8], width: usize, count: usize, signed: bool, output: &mut [i64]) -> Result<()> {
    let length = (count * width).div_ceil(8);
    let (packed, rest) = source.split_at_checked(length).ok_or_else(ends_early)?;

    // The 64-bit loads read past the last value. Input that ends too soon for that is copied and padded.
    let groups = &mut output.as_chunks_mut().0[..count.div_ceil(8)];
    let readable = groups.len() * width + 8;
    let mut padded = Vec::new();
    let bytes = source.get(..readable).unwrap_or_else(|| {
        padded.extend_from_slice(packed);
        padded.resize(readable, 0);
        &padded
    });

    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_groups::<$width>(bytes, signed, groups),)*
                _ => unpack_groups::<64>(bytes, signed, groups),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 26 28 30 32 40 48 56);
    *source = rest;
    Ok(())
}

/// Unpacks groups of eight values. Each group takes `WIDTH` bytes, and eight more must follow the last.
#[inline(always)]
fn unpack_groups<const WIDTH: usize>(bytes: &[u8], signed: bool, groups: &mut [[i64; 8]]) {
    let sign_bits = u64::from(signed);
    for (index, group) in groups.iter_mut().enumerate() {
        let window = &bytes[index * WIDTH..][..WIDTH + 8];
        for (position, slot) in group.iter_mut().enumerate() {
            let bit = position * WIDTH;
            let word_at = |byte: usize| window[byte..].first_chunk().map_or(0, |word| u64::from_be_bytes(*word));
            let raw = match WIDTH {
                ..8 => word_at(0) << bit >> (64 - WIDTH),
                8 => window[position].into(),
                16 => u16::from_be_bytes([window[2 * position], window[2 * position + 1]]).into(),
                _ => word_at(bit / 8) << (bit % 8) >> (64 - WIDTH),
            };
            *slot = (raw >> sign_bits) as i64 ^ -((raw & sign_bits) as i64);
        }
    }
}
