//! A stripe's row groups: their statistics, their bloom filters, and where each starts in the streams.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::fetched::Fetched;
use super::projection::Projection;
use super::stripe::{Stripe, message};
use super::tail::FileTail;
use crate::bloom::BloomFilter;
use crate::error::{Error, Result};
use crate::proto::{self, stream_kind, writer_id};
use crate::statistics::Statistics;
use crate::types::Type;

/// The row groups of one stripe.
#[derive(Debug)]
pub struct RowIndex {
    tail: Arc<FileTail>,
    groups: usize,
    entries: HashMap<u32, Vec<proto::RowIndexEntry>>,
    bloom_filters: HashMap<u32, Vec<Option<BloomFilter>>>,
}

impl Stripe {
    /// The bytes that [`Self::row_index`] needs: the index of each projected column, and some bloom filters.
    pub fn index_ranges(&self, projection: &Projection, bloom_paths: &[&[usize]]) -> Vec<Range<u64>> {
        let indexes = projection.nodes().into_iter().filter_map(|node| self.stream(node.id, stream_kind::ROW_INDEX));
        indexes.chain(bloom_paths.iter().filter_map(|path| Some(self.bloom_stream(path)?.1))).collect()
    }

    /// The row groups, if every projected column has an index.
    pub fn row_index(
        &self,
        projection: &Projection,
        bloom_paths: &[&[usize]],
        fetched: &Fetched,
    ) -> Result<Option<RowIndex>> {
        let stride = self.tail.row_index_stride();
        if stride == 0 {
            return Ok(None);
        }
        let groups = self.info.rows.div_ceil(stride) as usize;
        let mut entries = HashMap::new();
        for node in projection.nodes() {
            let Some(range) = self.stream(node.id, stream_kind::ROW_INDEX) else { return Ok(None) };
            let index: proto::RowIndex = match message(&self.tail, fetched, &range, "row index") {
                // An index only saves work, so the stripe is read whole if its index is past a limit.
                Err(Error::Unsupported(_)) => return Ok(None),
                other => other?,
            };
            if index.groups.len() != groups {
                return Ok(None);
            }
            entries.insert(node.id, index.groups);
        }
        let mut bloom_filters = HashMap::new();
        for (column, range) in bloom_paths.iter().filter_map(|path| self.bloom_stream(path)) {
            // Hive wrote them in another encoding before 1.2 was released.
            if let Ok(index) = message::<proto::BloomFilterIndex>(&self.tail, fetched, &range, "bloom filter")
                && index.groups.len() == groups
            {
                bloom_filters.insert(column, index.groups.into_iter().map(BloomFilter::new).collect());
            }
        }
        Ok(Some(RowIndex { tail: Arc::clone(&self.tail), groups, entries, bloom_filters }))
    }

    fn bloom_stream(&self, path: &[usize]) -> Option<(u32, Range<u64>)> {
        // The C++ and Presto writers have each hashed values wrongly in some releases.
        if self.tail.provenance.writer != writer_id::JAVA && !self.tail.provenance.is_ours {
            return None;
        }
        let (column, ty) = self.tail.schema().locate(path)?;
        let current = self.stream(column, stream_kind::BLOOM_FILTER_UTF8);
        let range = match ty {
            Type::String | Type::Varchar(_) => current,
            // The first kind of filter hashed strings in the JVM's own charset, but integers as today.
            _ if ty.is_integer() => current.or_else(|| self.stream(column, stream_kind::BLOOM_FILTER)),
            _ => None,
        };
        Some((column, range?))
    }
}

impl RowIndex {
    /// How many row groups there are.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The statistics of the column at `path`, if it was projected.
    pub fn statistics(&self, group: usize, path: &[usize]) -> Option<Statistics> {
        let (column, ty) = self.tail.schema().locate(path)?;
        Statistics::decode(self.entries.get(&column)?.get(group)?.statistics.as_ref()?, ty, self.tail.provenance)
    }

    /// The bloom filter of the column at `path`, if it was asked for and can be trusted.
    pub fn bloom_filter(&self, group: usize, path: &[usize]) -> Option<&BloomFilter> {
        self.bloom_filters.get(&self.tail.schema().locate(path)?.0)?.get(group)?.as_ref()
    }

    pub(super) fn positions(&self, column: u32, group: usize) -> Option<&[u64]> {
        Some(&self.entries.get(&column)?.get(group)?.positions)
    }
}
