//! This module holds the bytes that the caller has read from a file, or the caller's function that reads them. The
//! reader does no I/O itself, so it looks up every range that it needs here.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::error::{Error, Result};

/// A stream that is read on demand asks for at least this many bytes at a time.
const MIN_READ: usize = 32 << 10;

type ReadRange = dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync;

/// The parts of a file that the caller has read. Collect it from pairs of an offset and the bytes at that offset.
///
/// Each range that the reader names must lie within one part. A part may cover several ranges, so the caller can fetch
/// neighbouring ranges in one request.
#[derive(Clone, Default)]
pub struct Fetched {
    /// The parts, sorted by offset. They may overlap.
    parts: Vec<(u64, Bytes)>,
    /// The function that reads any range, if the file is read on demand.
    read: Option<Arc<ReadRange>>,
}

impl fmt::Debug for Fetched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetched").field("parts", &self.parts).finish_non_exhaustive()
    }
}

impl FromIterator<(u64, Bytes)> for Fetched {
    fn from_iter<I: IntoIterator<Item = (u64, Bytes)>>(parts: I) -> Self {
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|(offset, _)| *offset);
        Self { parts, read: None }
    }
}

impl Fetched {
    /// Lets the reader call `read` for each compression block when it needs that block, so that a stripe is never in
    /// memory as a whole. That suits a file for which a small read is cheap. `read` must return exactly the range.
    pub fn on_demand(read: impl Fn(Range<u64>) -> Result<Bytes> + Send + Sync + 'static) -> Self {
        Self { parts: Vec::new(), read: Some(Arc::new(read)) }
    }

    /// Returns the bytes of `range` without copying them. Fails if no single part covers the range.
    pub(crate) fn get(&self, range: &Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some(read) = &self.read {
            return read(range.clone());
        }
        let candidates = &self.parts[..self.parts.partition_point(|(offset, _)| *offset <= range.start)];
        candidates
            .iter()
            .rev()
            .find(|(offset, bytes)| range.end - offset <= bytes.len() as u64)
            .map(|(offset, bytes)| bytes.slice((range.start - offset) as usize..(range.end - offset) as usize))
            .ok_or_else(|| Error::Invalid(format!("bytes {range:?} of the file were not fetched")))
    }

    /// Returns the bytes of `range`, to be consumed from the front.
    pub(super) fn stored(&self, range: &Range<u64>) -> Result<StoredBytes> {
        let held = if self.read.is_some() { Bytes::new() } else { self.get(range)? };
        Ok(StoredBytes { held, range: range.clone(), read: self.read.clone() })
    }
}

/// The stored bytes of a stream that have not been consumed.
pub(super) struct StoredBytes {
    /// The first of the bytes, or all of them unless they are read on demand.
    held: Bytes,
    /// Where the bytes are in the file.
    range: Range<u64>,
    read: Option<Arc<ReadRange>>,
}

impl StoredBytes {
    pub fn len(&self) -> usize {
        self.range.end.saturating_sub(self.range.start) as usize
    }

    /// Returns the next bytes. There are at least `wanted`, unless fewer are left.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&Bytes> {
        if self.held.len() < wanted.min(self.len())
            && let Some(read) = &self.read
        {
            self.held = read(self.range.start..self.range.start + wanted.max(MIN_READ).min(self.len()) as u64)?;
        }
        Ok(&self.held)
    }

    /// Consumes `count` of the bytes that [`Self::peek`] returned.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.held.advance(count);
        self.range.start += count as u64;
    }

    /// Drops all the bytes that are left.
    pub fn clear(&mut self) {
        self.held.clear();
        self.range.start = self.range.end;
    }
}
