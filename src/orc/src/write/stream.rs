//! This module buffers the bytes of one stream of the open stripe, and records where each row group starts in them.
//!
//! Full blocks are compressed on the threads of `pool`, while the writer's thread goes on encoding. The module also has
//! the helpers that the run-length encoders share.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use crate::compression::Codec;
use crate::pool::POOL;

/// The maximum number of a stream's blocks that may wait to be compressed.
const WAITING_BLOCKS: usize = 2;

/// A full block that is to be compressed. Whichever thread asks first does the work, so the writer never waits for a
/// busy pool to start on it.
struct Block {
    plain: Vec<u8>,
    compressed: OnceLock<Vec<u8>>,
}

impl Block {
    fn compressed(&self, codec: Codec) -> &[u8] {
        self.compressed.get_or_init(|| {
            let mut chunk = Vec::new();
            codec.compress(&self.plain, &mut chunk);
            chunk
        })
    }
}

/// The buffer of one stream in the open stripe.
pub struct OutStream {
    codec: Codec,
    /// The compressed chunks, with their headers.
    chunks: Vec<Vec<u8>>,
    /// The full blocks that follow `chunks`, which the pool may or may not have compressed yet.
    waiting: VecDeque<Arc<Block>>,
    /// The bytes after the last full block. Without compression, this is the whole stream.
    pending: Vec<u8>,
    /// The size of `chunks`, plus the uncompressed size of `waiting`. It does not depend on the pool's progress, so the
    /// same rows always give the same stripes.
    earlier_bytes: usize,
    /// The row index positions of each row group. With compression, a group's first number counts chunks until `finish`
    /// turns it into a byte offset.
    positions: Vec<Vec<u64>>,
}

/// One stream of a finished stripe.
pub struct EncodedStream {
    pub kind: u32,
    pub chunks: Vec<Vec<u8>>,
    /// The row index positions of each row group. There are none for a stream that is always read whole.
    pub positions: Vec<Vec<u64>>,
}

impl OutStream {
    pub fn new(codec: Codec) -> Self {
        Self {
            codec,
            chunks: Vec::new(),
            waiting: VecDeque::new(),
            pending: Vec::new(),
            earlier_bytes: 0,
            positions: Vec::new(),
        }
    }

    /// Lets `fill` append bytes to the stream, and queues each block that becomes full for compression.
    pub fn append(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        fill(&mut self.pending);
        let codec = self.codec;
        if !codec.is_compressed() || self.pending.len() < codec.block_size {
            return;
        }
        let whole_blocks = self.pending.len() - self.pending.len() % codec.block_size;
        for start in (0..whole_blocks).step_by(codec.block_size) {
            let plain = self.pending[start..start + codec.block_size].to_vec();
            let block = Arc::new(Block { plain, compressed: OnceLock::new() });
            if let Some(pool) = &*POOL {
                let block = Arc::downgrade(&block);
                pool.spawn(move || block.upgrade().iter().for_each(|block| _ = block.compressed(codec)));
            }
            self.earlier_bytes += codec.block_size;
            self.waiting.push_back(block);
            self.collect_down_to(WAITING_BLOCKS);
        }
        self.pending.drain(..whole_blocks);
    }

    /// Moves the oldest blocks to `chunks` until at most `waiting` are left, and compresses any that the pool has not.
    fn collect_down_to(&mut self, waiting: usize) {
        for block in self.waiting.drain(..self.waiting.len().saturating_sub(waiting)) {
            let chunk = block.compressed(self.codec).to_vec();
            self.earlier_bytes = self.earlier_bytes + chunk.len() - block.plain.len();
            self.chunks.push(chunk);
        }
    }

    /// Records that a row group starts here, in a stream that is not run-length encoded.
    pub fn start_group(&mut self) {
        self.start_group_at(&[]);
    }

    /// Records that a row group starts here. `inside_run` holds the numbers of values and bits to skip in the next run.
    pub fn start_group_at(&mut self, inside_run: &[u64]) {
        let chunk = self.codec.is_compressed().then_some((self.chunks.len() + self.waiting.len()) as u64);
        self.positions.push(chunk.into_iter().chain([self.pending.len() as u64]).chain(inside_run.to_vec()).collect());
    }

    pub fn buffered_bytes(&self) -> usize {
        self.earlier_bytes + self.pending.len()
    }

    /// Returns the stripe's stream, and leaves this buffer empty for the next stripe.
    pub fn finish(&mut self, kind: u32) -> EncodedStream {
        self.collect_down_to(0);
        let Self { codec, mut chunks, pending, mut positions, .. } = std::mem::replace(self, Self::new(self.codec));
        if !codec.is_compressed() {
            return EncodedStream { kind, chunks: vec![pending], positions };
        }
        let mut starts = vec![0];
        chunks.iter().for_each(|chunk| starts.push(starts[starts.len() - 1] + chunk.len() as u64));
        positions.iter_mut().for_each(|position| position[0] = starts[position[0] as usize]);
        let mut last = Vec::new();
        codec.compress(&pending, &mut last);
        chunks.push(last);
        EncodedStream { kind, chunks, positions }
    }
}

/// Appends a varint to `output` ("Base 128 Varint" in the specification).
#[inline]
pub fn put_varint(mut value: u64, output: &mut Vec<u8>) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

/// Moves the sign to the lowest bit, so that small negative numbers have short encodings too.
#[inline]
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

/// Splits `values` into runs of at least `shortest` equal values and the literals between them. Calls `emit` with each
/// part in order, and with true if the part is a run.
pub fn split_repeats<T: PartialEq>(values: &[T], shortest: usize, mut emit: impl FnMut(&[T], bool)) {
    let mut literals_start = 0;
    let mut position = 1;
    let mut equal = 1;
    while position < values.len() {
        // The count is updated without a branch, which the CPU could not predict in a column of few distinct values.
        equal = 1 + equal * usize::from(values[position] == values[position - 1]);
        position += 1;
        if equal >= shortest {
            let start = position - equal;
            position += values[position..].iter().take_while(|&value| *value == values[start]).count();
            if literals_start < start {
                emit(&values[literals_start..start], false);
            }
            emit(&values[start..position], true);
            literals_start = position;
        }
    }
    if literals_start < values.len() {
        emit(&values[literals_start..], false);
    }
}
