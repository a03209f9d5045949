//! This module deflates a block for ORC's `ZLIB`, with or without a search for repeats.
//!
//! Bit-packed numbers seldom repeat, and the search takes several times as long as the Huffman code that does all the
//! good. A block that shows no repeats in two cheap tests therefore goes to `huffman`, and any other to libdeflate.

use std::cell::RefCell;

use libdeflater::{CompressionLvl, Compressor};

use crate::huffman::LiteralCode;

/// The fastest level of zlib, which Hive also uses for its data.
const ZLIB_LEVEL: i32 = 1;
/// This many bytes of a block are deflated first, to learn whether the search finds repeats that lie close together.
const SAMPLE: usize = 12 << 10;
/// The greatest distance of a repeat that deflate can use.
const WINDOW: usize = 32 << 10;

thread_local! {
    static DEFLATER: RefCell<Compressor> = RefCell::new(Compressor::new(CompressionLvl::new(ZLIB_LEVEL).unwrap_or_default()));
}

/// Deflates a block, and returns the length of the result if that fits in `destination`.
pub fn deflate(block: &[u8], destination: &mut [u8]) -> Option<usize> {
    match code_that_suffices(block, destination) {
        Some(code) => code.deflate(block, destination),
        None => with_repeats(block, destination),
    }
}

fn with_repeats(block: &[u8], destination: &mut [u8]) -> Option<usize> {
    DEFLATER.with_borrow_mut(|zlib| zlib.deflate_compress(block, destination).ok())
}

/// Returns the block's Huffman code if the search gains under 2% on a sample, the rest of the block has bytes like the
/// sample's, and no repeats lie further apart than the sample is long.
fn code_that_suffices(block: &[u8], scratch: &mut [u8]) -> Option<LiteralCode> {
    let sample = block[block.len() / 2..].get(..SAMPLE).filter(|_| block.len() >= 4 * SAMPLE)?;
    let without_repeats = LiteralCode::of(sample).deflated_length();
    if without_repeats * 100 > with_repeats(sample, scratch)? * 102 {
        return None;
    }
    let code = LiteralCode::of(block);
    let expected = without_repeats * block.len() / SAMPLE;
    let is_like_sample = code.deflated_length().abs_diff(expected) <= expected / 16;
    (is_like_sample && !has_distant_repeats(block, &code)).then_some(code)
}

/// Whether over 2% of the places that hold a certain byte go on as an earlier one within the window does. Places that are
/// chosen by their contents find a repeat at any distance.
fn has_distant_repeats(block: &[u8], code: &LiteralCode) -> bool {
    const SLOTS: usize = 1024;
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    // The bytes that are compared after the first hold about three bytes of information, so they seldom match by chance.
    let compared = (1 + (3 * block.len()).div_ceil(code.deflated_length())).clamp(4, 8);
    let mask = u64::MAX >> (64 - 8 * compared);
    let mut latest: [Option<(u64, usize)>; SLOTS] = [None; SLOTS];
    let mut places = 0;
    let mut repeats = 0;
    for place in memchr::memchr_iter(code.median_byte(), block) {
        let Some(word) = block[place..].first_chunk().map(|word| u64::from_le_bytes(*word) & mask) else { break };
        let earlier = latest[(word.wrapping_mul(GOLDEN_RATIO) >> (64 - SLOTS.ilog2())) as usize].replace((word, place));
        places += 1;
        repeats += usize::from(earlier.is_some_and(|(earlier, at)| earlier == word && place - at <= WINDOW));
    }
    repeats * 50 > places
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn no_block_is_much_larger_than_libdeflate_makes_it() {
        const LENGTH: usize = 256 << 10;
        let mut rng = StdRng::seed_from_u64(1);
        let doubles = Vec::from_iter((0..LENGTH / 8).flat_map(|_| rng.random::<f64>().to_le_bytes()));
        let cycle = |period: usize| Vec::from_iter(doubles[..period].iter().copied().cycle().take(LENGTH));
        let drawn = |values: usize, rng: &mut StdRng| {
            Vec::from_iter((0..LENGTH / 8).flat_map(|_| doubles.as_chunks::<8>().0[rng.random_range(0..values)]))
        };
        let blocks = [
            ("random", doubles.clone()),
            ("a short cycle", cycle(800)),
            ("a cycle that is longer than the sample", cycle(16_000)),
            ("a cycle that is nearly as long as the window", cycle(32_000)),
            ("a cycle in the first third", [&cycle(4000)[..LENGTH / 3], &doubles[LENGTH / 3..]].concat()),
            ("zeros in the last third", [&doubles[LENGTH / 3..], &[0; LENGTH / 3]].concat()),
            ("3,000 values", drawn(3000, &mut rng)),
            ("30,000 values", drawn(30_000, &mut rng)),
        ];
        let mut output = vec![0; 2 * LENGTH];
        assert!(code_that_suffices(&doubles, &mut output).is_some());
        for (name, block) in blocks {
            let ours = deflate(&block, &mut output).unwrap();
            assert!(ours * 100 <= with_repeats(&block, &mut output).unwrap() * 104, "{name}");
        }
    }
}
