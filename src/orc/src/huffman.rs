//! This module deflates a block as literals alone, with one dynamic Huffman code (RFC 1951, section 3.2.7). libdeflate
//! has no such mode, and `deflate` uses it for the blocks in which libdeflate would find no repeats.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The symbols are the 256 bytes and the end of the block.
const SYMBOLS: usize = 257;
const END_OF_BLOCK: usize = 256;
/// The length of the longest code. Deflate allows 15 bits, but four codes of 14 and a rest of 7 fit in one word.
const MAX_CODE_BITS: u8 = 14;
/// The header's bits: the kind of block, three counts, 19 lengths for the code of lengths, and 4 bits for the length of
/// each symbol and of two distances.
const HEADER_BITS: usize = 3 + 14 + 19 * 3 + (SYMBOLS + 2) * 4;

/// A Huffman code for the bytes of one block.
pub struct LiteralCode {
    counts: [u32; SYMBOLS],
    /// The length of each symbol's code, which is 0 for a byte that does not occur.
    lengths: [u8; SYMBOLS],
}

impl LiteralCode {
    /// Builds the code for `block`, which must not be empty.
    pub fn of(block: &[u8]) -> Self {
        // With one table, each increment of a frequent byte would wait for the one before.
        let mut tables = [[0_u32; 256]; 4];
        let (groups, rest) = block.as_chunks::<4>();
        for group in groups {
            tables.iter_mut().zip(group).for_each(|(table, &byte)| table[usize::from(byte)] += 1);
        }
        rest.iter().for_each(|&byte| tables[0][usize::from(byte)] += 1);
        let counts = std::array::from_fn(|symbol| match symbol {
            END_OF_BLOCK => 1,
            byte => tables.iter().map(|table| table[byte]).sum(),
        });
        // Raising the lowest counts flattens the tree, until no code is too long.
        let mut lowest = block.len() as u32 >> MAX_CODE_BITS;
        loop {
            let lengths = code_lengths(&counts, lowest);
            if lengths.iter().all(|&length| length <= MAX_CODE_BITS) {
                return Self { counts, lengths };
            }
            lowest = 2 * lowest + 1;
        }
    }

    /// Returns the length of the deflated block in bytes.
    pub fn deflated_length(&self) -> usize {
        let bits = self.counts.iter().zip(self.lengths).map(|(&count, length)| count as usize * usize::from(length));
        (HEADER_BITS + bits.sum::<usize>()).div_ceil(8)
    }

    /// Returns a byte of the block that is neither among its rarest nor among its most frequent.
    pub fn median_byte(&self) -> u8 {
        let mut bytes = Vec::from_iter((0..=u8::MAX).filter(|&byte| self.counts[usize::from(byte)] > 0));
        bytes.sort_by_key(|&byte| self.counts[usize::from(byte)]);
        bytes.get(bytes.len() / 2).copied().unwrap_or(0)
    }

    /// Deflates the block that this code was built for. Returns its length, or `None` unless `destination` has eight
    /// bytes more than that.
    pub fn deflate(&self, block: &[u8], destination: &mut [u8]) -> Option<usize> {
        let mut output =
            BitWriter { bytes: destination.get_mut(..self.deflated_length() + 8)?, end: 0, word: 0, bits: 0 };
        // The block is the last, and has a dynamic code of 257 symbols, 2 distances and 19 kinds of length.
        [(1, 1), (2, 2), (0, 5), (1, 5), (15, 4)].into_iter().for_each(|(value, bits)| output.put(value, bits));
        // The three kinds that repeat a length come first, and are not used. Each plain length has a code of 4 bits.
        (0..19).for_each(|kind| output.put(if kind < 3 { 0 } else { 4 }, 3));
        // No distance is used, but two codes of one bit form a complete code, which every decoder accepts.
        self.lengths.iter().chain(&[1, 1]).for_each(|&length| output.put(reversed(length.into(), 4), 4));

        let codes = self.codes();
        let (groups, rest) = block.as_chunks::<4>();
        for group in groups {
            let append = |(word, bits): (u64, u32), &byte: &u8| {
                let (code, length) = codes[usize::from(byte)];
                (word | u64::from(code) << bits, bits + u32::from(length))
            };
            let (word, bits) = group.iter().fold((0, 0), append);
            output.put(word, bits);
        }
        for symbol in rest.iter().map(|&byte| usize::from(byte)).chain([END_OF_BLOCK]) {
            output.put(codes[symbol].0.into(), codes[symbol].1.into());
        }
        Some(self.deflated_length())
    }

    /// Returns the canonical code of each symbol, with its first bit lowest, and its length.
    fn codes(&self) -> [(u16, u16); SYMBOLS] {
        let mut codes = [(0, 0); SYMBOLS];
        let mut next = 0;
        for length in 1..=MAX_CODE_BITS {
            next *= 2;
            for (code, _) in codes.iter_mut().zip(self.lengths).filter(|(_, of_symbol)| *of_symbol == length) {
                *code = (reversed(next, length.into()) as u16, length.into());
                next += 1;
            }
        }
        codes
    }
}

/// Returns the lowest `bits` bits of `code` in reverse order, as deflate stores a Huffman code.
fn reversed(code: u64, bits: u32) -> u64 {
    code.reverse_bits() >> (64 - bits)
}

/// Returns the depth of each symbol that occurs in a Huffman tree, in which no symbol counts less than `lowest`.
fn code_lengths(counts: &[u32; SYMBOLS], lowest: u32) -> [u8; SYMBOLS] {
    let leaves = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let mut trees: BinaryHeap<_> = leaves.map(|(symbol, &count)| Reverse((count.max(lowest), symbol))).collect();
    let mut parents = vec![None; SYMBOLS];
    while let Some((Reverse(first), Reverse(second))) = trees.pop().zip(trees.pop()) {
        let parent = parents.len();
        parents[first.1] = Some(parent);
        parents[second.1] = Some(parent);
        parents.push(None);
        trees.push(Reverse((first.0 + second.0, parent)));
    }
    std::array::from_fn(|symbol| std::iter::successors(parents[symbol], |&node| parents[node]).count() as u8)
}

/// Appends bits to a buffer, the lowest first.
struct BitWriter<'a> {
    bytes: &'a mut [u8],
    /// The number of whole bytes that have been written.
    end: usize,
    /// The fewer than eight bits after those bytes, and their number.
    word: u64,
    bits: u32,
}

impl BitWriter<'_> {
    /// Appends up to 56 bits. The whole word is stored each time, which avoids a branch.
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        self.word |= value << self.bits;
        self.bits += bits;
        self.bytes[self.end..][..8].copy_from_slice(&self.word.to_le_bytes());
        self.end += self.bits as usize / 8;
        self.word >>= self.bits & 56;
        self.bits %= 8;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;

    use super::*;

    fn check(block: &[u8]) {
        let mut deflated = vec![0xff; 2 * block.len() + 200];
        let length = LiteralCode::of(block).deflate(block, &mut deflated).unwrap();
        let mut decoder = flate2::bufread::DeflateDecoder::new(&deflated[..length]);
        let mut inflated = Vec::new();
        decoder.read_to_end(&mut inflated).unwrap();
        assert_eq!((inflated.as_slice(), decoder.total_in()), (block, length as u64));
        assert_eq!(
            libdeflater::Decompressor::new().deflate_decompress(&deflated[..length], &mut inflated),
            Ok(block.len())
        );
    }

    proptest! {
        #[test]
        fn zlib_inflates_what_is_deflated(block in prop::collection::vec(any::<u8>(), 1..3000), kept_bits in any::<u8>()) {
            check(&Vec::from_iter(block.into_iter().map(|byte| byte & kept_bits)));
        }
    }

    /// Counts that follow the Fibonacci numbers give the deepest tree.
    #[test]
    fn no_code_is_too_long() {
        let counts =
            std::iter::successors(Some((1, 2)), |&(one, next)| Some((next, one + next))).map(|(count, _)| count);
        for bytes in [16, 25] {
            check(&Vec::from_iter((0..bytes).zip(counts.clone()).flat_map(|(byte, count)| vec![byte; count])));
        }
    }
}
