//! This module writes ORC's "Byte Run Length Encoding" and "Boolean Run Length Encoding", as the specification calls
//! them. Bytes hold `tinyint` values and union tags. Booleans, packed eight to a byte, hold `boolean` values and the
//! `PRESENT` streams.

use arrow::buffer::BooleanBuffer;

use super::stream::{EncodedStream, OutStream, split_repeats};
use crate::compression::Codec;

const SHORTEST_RUN: usize = 3;
const LONGEST_RUN: usize = 130;
const LONGEST_LITERALS: usize = 128;
/// The number of bytes that are buffered before they are encoded.
const PENDING_LIMIT: usize = 64 * LONGEST_RUN;

/// The encoder of a stream of run-length encoded bytes.
pub struct ByteEncoder {
    stream: OutStream,
    pending: Vec<u8>,
}

impl ByteEncoder {
    pub fn new(codec: Codec) -> Self {
        Self { stream: OutStream::new(codec), pending: Vec::new() }
    }

    pub fn write(&mut self, bytes: impl IntoIterator<Item = u8>) {
        self.pending.extend(bytes);
        if self.pending.len() >= PENDING_LIMIT {
            self.flush();
        }
    }

    pub fn start_group(&mut self) {
        self.start_group_at(&[0]);
    }

    /// Ends the current run, and records that a row group starts at the position `inside_run` of the next.
    fn start_group_at(&mut self, inside_run: &[u64]) {
        self.flush();
        self.stream.start_group_at(inside_run);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.stream.buffered_bytes() + self.pending.len()
    }

    pub fn finish(&mut self, kind: u32) -> EncodedStream {
        self.flush();
        self.stream.finish(kind)
    }

    /// Encodes all pending bytes into the stream.
    fn flush(&mut self) {
        self.stream.append(|output| {
            split_repeats(&self.pending, SHORTEST_RUN, |bytes, repeated| {
                for run in bytes.chunks(if repeated { LONGEST_RUN } else { LONGEST_LITERALS }) {
                    if repeated && run.len() >= SHORTEST_RUN {
                        output.extend([(run.len() - SHORTEST_RUN) as u8, run[0]]);
                    } else {
                        output.push((256 - run.len()) as u8);
                        output.extend_from_slice(run);
                    }
                }
            });
        });
        self.pending.clear();
    }
}

/// The encoder of a stream of booleans.
pub struct BooleanEncoder {
    bytes: ByteEncoder,
    /// The bits that do not fill a byte yet, with the first in the lowest place. There are `waiting_bits` of them,
    /// which is fewer than eight.
    waiting: u128,
    waiting_bits: usize,
}

impl BooleanEncoder {
    pub fn new(codec: Codec) -> Self {
        Self { bytes: ByteEncoder::new(codec), waiting: 0, waiting_bits: 0 }
    }

    pub fn write(&mut self, bits: &BooleanBuffer) {
        let words = bits.bit_chunks();
        let fill_eight_bytes = |word: u64| {
            let all = self.waiting | u128::from(word) << self.waiting_bits;
            self.waiting = all >> 64;
            (all as u64).reverse_bits().to_be_bytes()
        };
        let packed = Vec::from_iter(words.iter().map(fill_eight_bytes));
        self.bytes.write(packed.into_flattened());
        self.push(words.remainder_bits(), words.remainder_len());
    }

    /// Appends the lowest `bits` bits of `word`. Each full byte is reversed, because ORC packs from the highest bit.
    fn push(&mut self, word: u64, bits: usize) {
        self.waiting |= u128::from(word) << self.waiting_bits;
        let whole_bytes = (self.waiting_bits + bits) / 8;
        self.bytes.write(self.waiting.to_le_bytes().into_iter().take(whole_bytes).map(u8::reverse_bits));
        self.waiting >>= 8 * whole_bytes;
        self.waiting_bits = (self.waiting_bits + bits) % 8;
    }

    pub fn start_group(&mut self) {
        self.bytes.start_group_at(&[0, self.waiting_bits as u64]);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.bytes.buffered_bytes()
    }

    /// Pads the last byte with zeros, and returns the stripe's stream.
    pub fn finish(&mut self, kind: u32) -> EncodedStream {
        self.push(0, (8 - self.waiting_bits) % 8);
        self.bytes.finish(kind)
    }
}
