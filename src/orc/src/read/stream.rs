//! This module reads the bytes of one stream, and decompresses them a chunk at a time. The run-length decoders and the
//! decoders of plain values are built on it.

use bytes::Bytes;

use super::ahead::ChunkAhead;
use super::fetched::StoredBytes;
use super::integer_rle::MAX_RUN_BYTES;
use crate::compression::{CHUNK_HEADER, Codec};
use crate::error::{Result, ends_early};

/// The maximum number of bytes to preallocate for a length that the file declares. Beyond this, a buffer grows only as
/// data is decoded, so a false length cannot cause a huge allocation.
pub const MAX_PREALLOCATED_BYTES: usize = 4 << 20;

/// A chunk that is decompressed ahead starts this far into its buffer. That leaves room for the unconsumed bytes of the
/// chunk before it, which are fewer than any decoder peeks at.
const ROOM_FOR_REST: usize = MAX_RUN_BYTES;
/// A stream's last stored bytes are not worth another thread if they are fewer than this.
const MIN_BYTES_AHEAD: usize = 4 << 10;

/// A reader of one stream's decompressed bytes.
pub struct InStream {
    /// The stored bytes that have not been decompressed or, in an uncompressed file, consumed.
    source: StoredBytes,
    codec: Codec,
    /// Decompressed bytes, of which `start..end` have not been consumed.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    decompresses_ahead: bool,
    /// The first chunk of `source`, if it is being decompressed ahead.
    ahead: Option<ChunkAhead>,
}

impl InStream {
    pub(super) fn new(source: StoredBytes, codec: Codec, decompresses_ahead: bool) -> Self {
        Self { source, codec, buffer: Vec::new(), start: 0, end: 0, decompresses_ahead, ahead: None }
    }

    /// Returns the next bytes without consuming them. There are at least `wanted`, unless the stream ends first.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if !self.codec.is_compressed() {
            return Ok(self.source.peek(wanted)?);
        }
        if self.end - self.start < wanted && self.source.len() > 0 {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Consumes `count` of the bytes that [`Self::peek`] returned.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        if self.codec.is_compressed() { self.start += count } else { self.source.consume(count) }
    }

    /// Decompresses chunks until the buffer holds `wanted` unconsumed bytes, or no whole chunk is left.
    fn refill(&mut self, wanted: usize) -> Result<()> {
        let spare = self.take_chunk_ahead()?;
        if self.end - self.start < wanted {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        while self.end - self.start < wanted {
            let chunk = self.next_chunk()?;
            // An incomplete chunk is not an error: the fetched range may end in a chunk that its rows do not need.
            let Some((used, produced)) = self.codec.decompress_chunk(&chunk, &mut self.buffer, self.end)? else {
                self.source.clear();
                break;
            };
            self.source.consume(used);
            self.end += produced;
        }
        if self.decompresses_ahead && self.source.len() >= MIN_BYTES_AHEAD {
            self.ahead = ChunkAhead::start(self.next_chunk()?, self.codec, spare, ROOM_FOR_REST);
        }
        Ok(())
    }

    /// Returns the stored bytes from the next chunk on, with at least that chunk if it is whole.
    fn next_chunk(&mut self) -> Result<Bytes> {
        let length = Codec::chunk_length(self.source.peek(CHUNK_HEADER)?).unwrap_or(0);
        // The header after the chunk is read with it, which saves a read.
        self.source.peek(length + CHUNK_HEADER).cloned()
    }

    /// Goes on in the buffer of the chunk that was decompressed ahead, if there is one. Returns a buffer that is free.
    fn take_chunk_ahead(&mut self) -> Result<Vec<u8>> {
        let Some((mut buffer, outcome)) = self.ahead.take().map(ChunkAhead::finish) else { return Ok(Vec::new()) };
        let rest = &self.buffer[self.start..self.end];
        let Some(((used, produced), start)) = outcome?.zip(ROOM_FOR_REST.checked_sub(rest.len())) else {
            return Ok(buffer);
        };
        buffer[start..ROOM_FOR_REST].copy_from_slice(rest);
        self.source.consume(used);
        self.start = start;
        self.end = ROOM_FOR_REST + produced;
        Ok(std::mem::replace(&mut self.buffer, buffer))
    }

    /// Passes the next `count` items of `SIZE` bytes each to `take`, in as few slices as possible.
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
        let mut bytes = Vec::with_capacity(count.min(MAX_PREALLOCATED_BYTES));
        self.read_items::<1>(count, |piece| bytes.extend_from_slice(piece.as_flattened()))?;
        Ok(bytes)
    }
}

/// Returns an empty vector with capacity for `count` items, but for no more than [`MAX_PREALLOCATED_BYTES`].
pub fn with_capped_capacity<T>(count: usize) -> Vec<T> {
    Vec::with_capacity(count.min(MAX_PREALLOCATED_BYTES / size_of::<T>()))
}

/// Consumes a varint from the front of `bytes` ("Base 128 Varint" in the specification).
#[inline(always)]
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

/// Decodes a zigzag-encoded integer, whose lowest bit is its sign.
#[inline(always)]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
