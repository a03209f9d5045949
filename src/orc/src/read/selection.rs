//! From rows and columns of a stripe to the bytes that hold them, and on to batches.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;

use super::ReadOptions;
use super::column::{ColumnDecoder, Sources};
use super::fetched::Fetched;
use super::index::RowIndex;
use super::integer_rle::MAX_RUN_BYTES;
use super::projection::{Node, Projection};
use super::strings::Dictionary;
use super::stripe::Stripe;
use crate::compression::CHUNK_HEADER;
use crate::error::{Error, Result, corrupt};
use crate::form::Losses;
use crate::proto::stream_kind::{DATA, DICTIONARY_DATA, LENGTH, PRESENT, SECONDARY};
use crate::types::Type;

/// Batches shrink so that their strings take about this much.
const BATCH_STRING_BYTES: u64 = 16 << 20;

/// The part of a stream that some rows need, and where in that part they start.
#[derive(Clone, Debug, Default)]
pub(super) struct StreamPart {
    pub range: Range<u64>,
    pub skip_bytes: u64,
    pub skip_values: u64,
    pub skip_bits: u64,
}

/// Neighbouring row groups.
#[derive(Debug)]
struct Run {
    /// Counted from the start of the stripe.
    rows: Range<u64>,
    /// By column and stream kind.
    streams: HashMap<(u32, u32), StreamPart>,
}

/// Some rows and columns of a stripe.
#[derive(Debug)]
pub struct Selection {
    stripe: Stripe,
    projection: Projection,
    runs: VecDeque<Run>,
}

impl Stripe {
    /// Selects every row.
    pub fn select_all(&self, projection: &Projection) -> Result<Selection> {
        let runs = [self.run(projection, 0..self.info.rows, None)?].into();
        Ok(Selection { stripe: self.clone(), projection: projection.clone(), runs })
    }

    /// Selects the row groups for which `wanted` holds. `index` must be of this stripe and this projection.
    pub fn select(
        &self,
        projection: &Projection,
        index: &RowIndex,
        wanted: impl FnMut(usize) -> bool,
    ) -> Result<Selection> {
        let wanted: Vec<bool> = (0..index.groups()).map(wanted).collect();
        let row = |group: usize| (group as u64).saturating_mul(self.tail.row_index_stride()).min(self.info.rows);
        let (mut runs, mut first) = (VecDeque::new(), 0);
        for alike in wanted.chunk_by(|a, b| a == b) {
            let end = first + alike.len();
            if alike[0] {
                runs.push_back(self.run(projection, row(first)..row(end), Some((index, first..end)))?);
            }
            first = end;
        }
        Ok(Selection { stripe: self.clone(), projection: projection.clone(), runs })
    }

    fn run(&self, projection: &Projection, rows: Range<u64>, groups: Option<(&RowIndex, Range<usize>)>) -> Result<Run> {
        let mut streams = HashMap::new();
        for node in projection.nodes() {
            let whole = |kind| Some(StreamPart { range: self.stream(node.id, kind)?, ..StreamPart::default() });
            let has_dictionary = self.encoding(node.id)?.dictionary_size.is_some();
            if has_dictionary {
                streams.extend([DICTIONARY_DATA, LENGTH].into_iter().filter_map(|k| Some(((node.id, k), whole(k)?))));
            }
            let mut position = 0;
            for (kind, run_positions) in positioned_streams(node, whole(PRESENT).is_some(), has_dictionary) {
                let count = 1 + usize::from(self.tail.codec.is_compressed()) + run_positions;
                let own = position..position + count;
                position += count;
                let Some(mut part) = whole(kind) else { continue };
                if let Some((index, groups)) = &groups {
                    let at = |group| index.positions(node.id, group).and_then(|all| all.get(own.clone()));
                    if groups.start > 0 {
                        part = self.starting_at(&part.range, at(groups.start))?;
                    }
                    let stream_start = self.stream(node.id, kind).map_or(0, |range| range.start);
                    if let Some(&[offset, ..]) = at(groups.end) {
                        let end = stream_start.saturating_add(offset).saturating_add(self.overrun());
                        part.range.end = end.clamp(part.range.start, part.range.end);
                    }
                }
                streams.insert((node.id, kind), part);
            }
        }
        Ok(Run { rows, streams })
    }

    fn starting_at(&self, stream: &Range<u64>, positions: Option<&[u64]>) -> Result<StreamPart> {
        let outside = || corrupt("a row index points outside its stream");
        let mut positions = positions.ok_or_else(outside)?.iter().copied();
        let mut next = || positions.next().unwrap_or(0);
        let start = stream.start.checked_add(next()).filter(|&start| start <= stream.end).ok_or_else(outside)?;
        let skip_bytes = if self.tail.codec.is_compressed() { next() } else { 0 };
        Ok(StreamPart { range: start..stream.end, skip_bytes, skip_values: next(), skip_bits: next() })
    }

    /// How far past the next group's position the values of this one can reach: they may end in a run that starts
    /// there.
    fn overrun(&self) -> u64 {
        let (block, runs) = (self.tail.codec.block_size, 2 * MAX_RUN_BYTES);
        (if self.tail.codec.is_compressed() { (2 + runs / block) * (CHUNK_HEADER + block) } else { runs }) as u64
    }
}

/// A column's streams in the order of its index positions, each with how many positions its run-length coding adds.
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
    /// The bytes that [`Self::decode`] needs, in order and not overlapping.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let parts = self.runs.iter().flat_map(|run| run.streams.values());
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

    /// Decodes the selected rows, a batch at a time.
    pub fn decode(self, fetched: Fetched, options: &ReadOptions) -> StripeReader {
        let tail = &self.stripe.tail;
        let strings = self.projection.nodes().into_iter().filter(|node| node.ty.is_text() || node.ty == Type::Binary);
        let string_bytes = strings.map(|node| tail.string_bytes(node.id)).fold(0, u64::saturating_add);
        let fitting = BATCH_STRING_BYTES / (string_bytes / tail.rows().max(1)).max(1);
        let batch_rows = fitting.min(options.batch_rows as u64).max(1);
        let options = options.clone();
        StripeReader { selection: self, fetched, options, batch_rows, dictionaries: HashMap::new(), current: None }
    }
}

/// Rows that follow each other in a file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The position in the file of the first of them.
    pub first_row: u64,
    /// The rows. If the file's rows are not structs, they are one column, named `value`.
    pub rows: RecordBatch,
    /// What the form could not hold.
    pub losses: Losses,
}

/// The batches of a [`Selection`]. It ends after an error.
pub struct StripeReader {
    selection: Selection,
    fetched: Fetched,
    options: ReadOptions,
    batch_rows: u64,
    dictionaries: HashMap<u32, Arc<Dictionary>>,
    current: Option<(ColumnDecoder, Range<u64>)>,
}

impl StripeReader {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (mut decoder, rows) = loop {
            if let Some(current) = self.current.take().filter(|(_, rows)| !rows.is_empty()) {
                break current;
            }
            let Some(run) = self.selection.runs.pop_front() else { return Ok(None) };
            let mut sources = Sources {
                stripe: &self.selection.stripe,
                streams: &run.streams,
                fetched: &self.fetched,
                options: &self.options,
                dictionaries: &mut self.dictionaries,
            };
            self.current = Some((ColumnDecoder::new(&self.selection.projection.root, &mut sources)?, run.rows));
        };

        let count = self.batch_rows.min(rows.end - rows.start);
        let mut losses = Losses::default();
        let array = decoder.decode(count as usize, None, &mut losses)?;
        self.current = Some((decoder, rows.start + count..rows.end));
        let batch = match self.selection.projection.schema() {
            Type::Struct(_) if array.null_count() > 0 => return Err(Error::Unsupported("a row that is null".into())),
            Type::Struct(_) => {
                let (fields, columns, _) = array.as_struct().clone().into_parts();
                let options = RecordBatchOptions::new().with_row_count(Some(array.len()));
                RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?
            }
            _ => RecordBatch::try_from_iter_with_nullable([("value", array, true)])?,
        };
        Ok(Some(Batch { first_row: self.selection.stripe.info.first_row + rows.start, rows: batch, losses }))
    }
}

impl Iterator for StripeReader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        if batch.is_err() {
            self.selection.runs.clear();
            self.current = None;
        }
        batch.transpose()
    }
}
