use bytes::{Buf, Bytes};

use crate::compression::Codec;
use crate::error::{Result, ends_early};

/// How much is reserved on the word of a length in the file. Beyond it, memory grows only as data really arrives.
pub const TRUSTED_BYTES: usize = 4 << 20;

/// The bytes of one stream, decompressed a chunk at a time.
pub struct InStream {
    source: Bytes,
    codec: Codec,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl InStream {
    pub fn new(source: Bytes, codec: Codec) -> Self {
        Self { source, codec, buffer: Vec::new(), start: 0, end: 0 }
    }

    /// The next bytes, in one piece: at least `wanted` of them, unless the stream ends first.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if !self.codec.is_compressed() {
            return Ok(&self.source);
        }
        if self.end - self.start < wanted && !self.source.is_empty() {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Moves past bytes that [`Self::peek`] has shown.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        if self.codec.is_compressed() { self.start += count } else { self.source.advance(count) }
    }

    fn refill(&mut self, wanted: usize) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < wanted {
            // A part of a stream may stop inside a chunk that its rows do not need.
            let Some((used, produced)) = self.codec.expand_chunk(&self.source, &mut self.buffer, self.end)? else {
                self.source.clear();
                break;
            };
            self.source.advance(used);
            self.end += produced;
        }
        Ok(())
    }

    /// Hands the next `count` items of `SIZE` bytes to `take`, in as few pieces as it can.
    pub fn read_items<const SIZE: usize>(
        &mut self,
        mut count: usize,
        mut take: impl FnMut(&[[u8; SIZE]]),
    ) -> Result<()> {
        while count > 0 {
            let (items, _) = self.peek(SIZE)?.as_chunks::<SIZE>();
            let taken = items.len().min(count);
            if taken == 0 {
                return Err(ends_early());
            }
            take(&items[..taken]);
            self.consume(taken * SIZE);
            count -= taken;
        }
        Ok(())
    }

    pub fn read_bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count.min(TRUSTED_BYTES));
        self.read_items::<1>(count, |piece| bytes.extend_from_slice(piece.as_flattened()))?;
        Ok(bytes)
    }
}

/// An empty vector with room for `count` items, as far as that count can be trusted.
pub fn with_room<T>(count: usize) -> Vec<T> {
    Vec::with_capacity(count.min(TRUSTED_BYTES / size_of::<T>()))
}

/// Takes a base-128 varint off the front of `bytes`.
#[inline]
pub fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(ends_early())
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
