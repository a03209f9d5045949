//! This module works out which bytes of a stripe hold the chosen row groups and columns. `batches` then decodes them.
//!
//! The row index gives a row group's start in a stream as up to four numbers: a byte offset; in a compressed file, an
//! offset inside the decompressed chunk; in a run-length encoded stream, the values to skip; and for booleans, the bits
//! to skip ("Row Group Index" in the specification). The index does not say where a group ends, so the end is estimated
//! from the positions of the groups after it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::index::RowIndex;
use super::integer_rle::MAX_RUN_BYTES;
use super::projection::{Node, Projection};
use super::stripe::Stripe;
use crate::compression::CHUNK_HEADER;
use crate::error::{Result, corrupt};
use crate::proto::stream_kind::{DATA, DICTIONARY_DATA, LENGTH, PRESENT, SECONDARY};
use crate::types::Type;

/// The most bytes by which a row group's values can reach past the position of the next group. They may end inside a
/// run that starts at that position.
const MAX_OVERRUN_BYTES: u64 = 2 * MAX_RUN_BYTES as u64;

/// The part of a stream that some row groups need, and the position of their first value in that part.
#[derive(Clone, Debug, Default)]
pub(super) struct StreamPart {
    /// The bytes to fetch, as offsets in the file.
    pub range: Range<u64>,
    /// The decompressed bytes to skip first.
    pub skip_bytes: u64,
    /// The run-length encoded values to skip after those bytes. For booleans, a value is a byte of eight.
    pub skip_values: u64,
    /// The booleans to skip after those values.
    pub skip_bits: u64,
}

/// Consecutive selected row groups, which are decoded without seeking.
#[derive(Debug)]
pub(super) struct GroupRange {
    /// The rows that are still to be read, counted from the start of the stripe.
    pub rows: Range<u64>,
    /// The part of each stream that holds the rows, by column id and stream kind.
    pub streams: HashMap<(u32, u32), StreamPart>,
}

/// The rows and columns of a stripe that have been chosen for decoding.
#[derive(Debug)]
pub struct Selection {
    pub(super) stripe: Stripe,
    pub(super) projection: Projection,
    pub(super) group_ranges: VecDeque<GroupRange>,
}

impl Stripe {
    /// Selects every row.
    pub fn select_all(&self, projection: &Projection) -> Result<Selection> {
        let group_ranges = [self.group_range(projection, 0..self.info.rows, None)?].into();
        Ok(Selection { stripe: self.clone(), projection: projection.clone(), group_ranges })
    }

    /// Selects the row groups for which `wanted` returns true. `index` must come from this stripe, and must have the
    /// columns of `projection`.
    pub fn select(
        &self,
        projection: &Projection,
        index: &RowIndex,
        wanted: impl FnMut(usize) -> bool,
    ) -> Result<Selection> {
        let wanted: Vec<bool> = (0..index.groups()).map(wanted).collect();
        let row = |group: usize| (group as u64).saturating_mul(self.tail.row_index_stride()).min(self.info.rows);
        let mut group_ranges = VecDeque::new();
        let mut first = 0;
        for consecutive in wanted.chunk_by(|a, b| a == b) {
            let end = first + consecutive.len();
            if consecutive[0] {
                group_ranges.push_back(self.group_range(
                    projection,
                    row(first)..row(end),
                    Some((index, first..end)),
                )?);
            }
            first = end;
        }
        Ok(Selection { stripe: self.clone(), projection: projection.clone(), group_ranges })
    }

    /// Returns the stored size of the projected columns' dictionaries, which are read whole however few rows are
    /// selected.
    pub fn dictionary_bytes(&self, projection: &Projection) -> u64 {
        let streams = projection.nodes().into_iter().filter_map(|node| self.stream(node.id, DICTIONARY_DATA));
        streams.map(|range| range.end - range.start).sum()
    }

    /// Finds the parts of the projected streams that hold `rows`. `groups` gives the row index and the row groups of
    /// those rows. Without it, the streams are taken whole.
    fn group_range(
        &self,
        projection: &Projection,
        rows: Range<u64>,
        groups: Option<(&RowIndex, Range<usize>)>,
    ) -> Result<GroupRange> {
        let mut streams = HashMap::new();
        for node in projection.nodes() {
            let whole = |kind| Some(StreamPart { range: self.stream(node.id, kind)?, ..StreamPart::default() });
            // Some writers leave the encoding unset for a column that has no use for one, such as a struct.
            let is_text = matches!(node.ty, Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary);
            let has_dictionary = is_text && self.encoding(node.id)?.dictionary_size.is_some();
            if has_dictionary {
                streams.extend(
                    [DICTIONARY_DATA, LENGTH].into_iter().filter_map(|kind| Some(((node.id, kind), whole(kind)?))),
                );
            }
            let mut position = 0;
            for (kind, run_positions) in positioned_streams(node, whole(PRESENT).is_some(), has_dictionary) {
                let count = 1 + usize::from(self.tail.codec.is_compressed()) + run_positions;
                let position_range = position..position + count;
                position += count;
                let Some(mut part) = whole(kind) else { continue };
                if let Some((index, groups)) = &groups {
                    let positions_of =
                        |group| index.positions(node.id, group).and_then(|all| all.get(position_range.clone()));
                    if groups.start > 0 {
                        part = self.starting_at(&part.range, positions_of(groups.start))?;
                    }
                    let stream_start = self.stream(node.id, kind).map_or(0, |range| range.start);
                    if let Some(length) = self.needed_before((groups.end..).map_while(positions_of)) {
                        part.range.end = stream_start.saturating_add(length).clamp(part.range.start, part.range.end);
                    }
                }
                streams.insert((node.id, kind), part);
            }
        }
        Ok(GroupRange { rows, streams })
    }

    /// Returns the part of `stream` from a row group's `positions` to the stream's end.
    fn starting_at(&self, stream: &Range<u64>, positions: Option<&[u64]>) -> Result<StreamPart> {
        let outside = || corrupt("a position in a row index is missing or outside its stream");
        let mut positions = positions.ok_or_else(outside)?.iter().copied();
        let mut next = || positions.next().unwrap_or(0);
        let start = stream.start.checked_add(next()).filter(|&start| start <= stream.end).ok_or_else(outside)?;
        let skip_bytes = if self.tail.codec.is_compressed() { next() } else { 0 };
        Ok(StreamPart { range: start..stream.end, skip_bytes, skip_values: next(), skip_bits: next() })
    }

    /// Returns a length of the stream that is sure to hold all values before a row group. `positions` yields the
    /// positions of that group and of each later one. Returns `None` if the stream must be read to its end.
    fn needed_before<'a>(&self, mut positions: impl Iterator<Item = &'a [u64]>) -> Option<u64> {
        let first = positions.next()?;
        let chunk = *first.first()?;
        if !self.tail.codec.is_compressed() {
            return Some(chunk.saturating_add(MAX_OVERRUN_BYTES));
        }
        let block = self.tail.codec.block_size as u64;
        let offset_in_chunk = *first.get(1)?;
        let at_most = chunk.saturating_add((2 + MAX_OVERRUN_BYTES / block) * (CHUNK_HEADER as u64 + block));
        // Later positions can give a tighter bound, because they show where chunks start. The last chunk needed is the
        // first with a position that is surely past the overrun, and it ends where the next known chunk starts.
        let mut later = positions.filter_map(|group| group.first_chunk::<2>().copied());
        let needed_offset = |later_chunk| {
            if later_chunk == chunk { offset_in_chunk.saturating_add(MAX_OVERRUN_BYTES) } else { MAX_OVERRUN_BYTES }
        };
        let last = later
            .find(|&[later_chunk, later_offset]| later_chunk >= chunk && later_offset >= needed_offset(later_chunk));
        let next = last.and_then(|[last, _]| later.find(|&[later_chunk, _]| later_chunk > last));
        Some(next.map_or(at_most, |[next, _]| next.min(at_most)))
    }
}

/// Returns the kinds of a column's streams in the order of their positions in the row index. Each comes with the number
/// of positions that its run-length encoding adds to the byte offsets.
fn positioned_streams(node: &Node, has_nulls: bool, has_dictionary: bool) -> impl Iterator<Item = (u32, usize)> {
    let values: &[(u32, usize)] = match node.ty {
        Type::Boolean => &[(DATA, 2)],
        Type::Float | Type::Double => &[(DATA, 0)],
        Type::Decimal { .. } => &[(DATA, 0), (SECONDARY, 1)],
        Type::Timestamp | Type::Instant => &[(DATA, 1), (SECONDARY, 1)],
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary if !has_dictionary => &[(DATA, 0), (LENGTH, 1)],
        Type::Array(_) | Type::Map(..) => &[(LENGTH, 1)],
        Type::Struct(_) => &[],
        _ => &[(DATA, 1)],
    };
    has_nulls.then_some((PRESENT, 2)).into_iter().chain(values.iter().copied())
}

impl Selection {
    /// Returns the ranges that [`Self::decode`] needs, in order and without overlaps.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let parts = self.group_ranges.iter().flat_map(|groups| groups.streams.values());
        let mut ranges: Vec<_> = parts.map(|part| part.range.clone()).filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        ranges
    }
}
