//! This module builds the tree of decoders for a projection, with one decoder for each column.
//!
//! A decoder here reads the column's `PRESENT` stream, which marks its nulls, and assembles the nested types. Most
//! primitive values are left to `numbers` and `strings`. See "Column Encodings" in the specification.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, Int8Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

use super::ReadOptions;
use super::bytes_rle::{BooleanDecoder, ByteDecoder};
use super::dictionary::Dictionaries;
use super::fetched::Fetched;
use super::integer_rle::IntegerDecoder;
use super::kept::KeptRows;
use super::numbers::NumberDecoder;
use super::projection::Node;
use super::selection::StreamPart;
use super::stream::InStream;
use super::strings::StringDecoder;
use super::stripe::Stripe;
use crate::byte_arrays::ascending;
use crate::error::{Result, corrupt};
use crate::form::{Losses, span};
use crate::limits::MemoryBudget;
use crate::proto::stream_kind::{DATA, LENGTH, PRESENT};
use crate::types::Type;

/// The maximum number of values that a row index may ask to skip. A valid position never needs more, even if the writer
/// had several runs buffered when it recorded the position.
const MAX_SKIPPED_VALUES: u64 = 1 << 16;

/// Opens the streams of a range of row groups, each positioned at the range's first value.
pub struct StreamOpener<'a> {
    pub stripe: &'a Stripe,
    pub streams: &'a HashMap<(u32, u32), StreamPart>,
    pub fetched: &'a Fetched,
    pub options: &'a ReadOptions,
    pub dictionaries: &'a mut Dictionaries,
}

impl StreamOpener<'_> {
    /// Returns the part of a stream to read. A missing stream counts as empty, because writers leave out a stream that
    /// has no values.
    fn part(&self, column: u32, kind: u32) -> Result<StreamPart> {
        let part = self.streams.get(&(column, kind)).cloned().unwrap_or_default();
        match part.skip_values <= MAX_SKIPPED_VALUES && part.skip_bits <= 8 {
            true => Ok(part),
            false => Err(corrupt("a position in a row index skips more values than a run can hold")),
        }
    }

    /// Opens a stream that is not run-length encoded.
    pub fn raw(&self, column: u32, kind: u32) -> Result<InStream> {
        let part = self.part(column, kind)?;
        let mut stream =
            InStream::new(self.fetched.stored(&part.range)?, self.stripe.tail.codec, self.options.decompresses_ahead);
        stream.read_items::<1>(part.skip_bytes as usize, |_| ())?;
        Ok(stream)
    }

    pub fn integers(&self, column: u32, kind: u32, signed: bool) -> Result<IntegerDecoder> {
        let mut decoder = IntegerDecoder::new(self.raw(column, kind)?, self.stripe.encoding(column)?.rle_v2, signed);
        decoder.read(self.part(column, kind)?.skip_values as usize)?;
        Ok(decoder)
    }

    pub fn bytes(&self, column: u32, kind: u32) -> Result<ByteDecoder> {
        let mut decoder = ByteDecoder::new(self.raw(column, kind)?);
        decoder.read(self.part(column, kind)?.skip_values as usize)?;
        Ok(decoder)
    }

    fn booleans(&self, column: u32, kind: u32) -> Result<BooleanDecoder> {
        Ok(BooleanDecoder::new(self.bytes(column, kind)?, self.part(column, kind)?.skip_bits as usize))
    }
}

/// The decoder of one column and of the columns nested in it.
pub struct ColumnDecoder {
    ty: Type,
    /// The decoder of the `PRESENT` stream, which a stripe omits for a column without nulls.
    present: Option<BooleanDecoder>,
    values: Values,
    children: Vec<ColumnDecoder>,
}

/// The decoder of a column's streams other than `PRESENT`.
enum Values {
    Booleans(BooleanDecoder),
    Numbers(NumberDecoder),
    Strings(StringDecoder),
    /// The number of elements in each array or map.
    Lengths(IntegerDecoder),
    /// The variant of each union value.
    Tags(ByteDecoder),
    /// A struct has no such streams. Its values are all in its children.
    Members,
}

impl ColumnDecoder {
    pub fn new(node: &Node, opener: &mut StreamOpener) -> Result<Self> {
        let id = node.id;
        let values = match node.ty {
            Type::Boolean => Values::Booleans(opener.booleans(id, DATA)?),
            Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
                Values::Strings(StringDecoder::new(id, &node.ty, opener)?)
            }
            Type::Array(_) | Type::Map(..) => Values::Lengths(opener.integers(id, LENGTH, false)?),
            Type::Union(_) => Values::Tags(opener.bytes(id, DATA)?),
            Type::Struct(_) => Values::Members,
            _ => Values::Numbers(NumberDecoder::new(id, &node.ty, opener)?),
        };
        let present = opener.streams.contains_key(&(id, PRESENT)).then(|| opener.booleans(id, PRESENT)).transpose()?;
        let children = node.children.iter().map(|child| Self::new(child, opener)).collect::<Result<_>>()?;
        Ok(Self { ty: node.ty.clone(), present, values, children })
    }

    /// Decodes the next `rows` rows, and returns the kept ones.
    ///
    /// `parent` marks the rows in which the enclosing struct is null, or the enclosing union has another variant. This
    /// column's streams, `PRESENT` included, hold nothing for those rows.
    pub fn decode(
        &mut self,
        rows: usize,
        parent: Option<&NullBuffer>,
        kept: Option<&KeptRows>,
        losses: &mut Losses,
        budget: &mut MemoryBudget,
    ) -> Result<ArrayRef> {
        // Memory is reserved first, because a few bytes of run-length encoding can declare billions of elements.
        budget.reserve(rows.saturating_mul(MemoryBudget::BYTES_PER_VALUE))?;
        let nulls = match &mut self.present {
            None => parent.cloned(),
            Some(present) => {
                let nulls = NullBuffer::new(spread_bits(present.read(value_count(rows, parent))?, parent));
                (nulls.null_count() > 0).then_some(nulls)
            }
        };
        let can_filter_early =
            nulls.is_none() && matches!(self.values, Values::Numbers(_) | Values::Strings(_) | Values::Members);
        match kept {
            Some(kept) if !can_filter_early => kept.filter(&self.decode_values(rows, nulls, None, losses, budget)?),
            _ => self.decode_values(rows, nulls, kept, losses, budget),
        }
    }

    /// Decodes the values of `rows` rows whose nulls are known. `kept` may be given only if there are no nulls, and
    /// only for numbers, strings and structs.
    fn decode_values(
        &mut self,
        rows: usize,
        nulls: Option<NullBuffer>,
        kept: Option<&KeptRows>,
        losses: &mut Losses,
        budget: &mut MemoryBudget,
    ) -> Result<ArrayRef> {
        let count = value_count(rows, nulls.as_ref());
        match &mut self.values {
            Values::Booleans(booleans) => {
                Ok(Arc::new(BooleanArray::new(spread_bits(booleans.read(count)?, nulls.as_ref()), nulls)))
            }
            Values::Numbers(numbers) => numbers.decode(&self.ty, count, nulls, kept, losses),
            Values::Strings(strings) => strings.decode(&self.ty, count, nulls, kept, losses, budget),
            Values::Members => {
                let members =
                    self.children.iter_mut().map(|child| child.decode(rows, nulls.as_ref(), kept, losses, budget));
                let members = members.collect::<Result<_>>()?;
                self.ty.assemble(members, None, nulls, kept.map_or(rows, |kept| kept.rows.len()))
            }
            Values::Lengths(lengths) => {
                let offsets = offsets(&spread(lengths.read(count)?.into_vec(), nulls.as_ref()))?;
                let elements = span(&offsets).end;
                let children = self.children.iter_mut().map(|child| child.decode(elements, None, None, losses, budget));
                self.ty.assemble(children.collect::<Result<_>>()?, Some(offsets), nulls, rows)
            }
            Values::Tags(tags) => {
                let tags = tags.read(count)?;
                if tags.iter().any(|&tag| usize::from(tag) >= self.children.len()) {
                    return Err(corrupt("a union value has a tag that matches none of the union's types"));
                }
                let tags: Vec<i8> = spread(tags.into_iter().map(|tag| tag as i8).collect(), nulls.as_ref());
                let mut members = Vec::with_capacity(self.children.len() + 1);
                for (variant, child) in self.children.iter_mut().enumerate() {
                    let chosen = BooleanBuffer::collect_bool(rows, |row| tags[row] as usize == variant);
                    let chosen = NullBuffer::union(Some(&NullBuffer::new(chosen)), nulls.as_ref());
                    members.push(child.decode(rows, chosen.as_ref(), None, losses, budget)?);
                }
                members.insert(0, Arc::new(Int8Array::new(tags.into(), nulls.clone())));
                self.ty.assemble(members, None, nulls, rows)
            }
        }
    }
}

/// Returns how many of `rows` rows are not null.
fn value_count(rows: usize, nulls: Option<&NullBuffer>) -> usize {
    rows - nulls.map_or(0, NullBuffer::null_count)
}

/// Spreads non-null values over their rows, with zero in each null row. ORC stores nothing for a null, but Arrow needs
/// a slot for it.
pub fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut slots = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| slots[row] = value);
    slots
}

/// Does for booleans what [`spread`] does for other values.
fn spread_bits(bits: BooleanBuffer, nulls: Option<&NullBuffer>) -> BooleanBuffer {
    let Some(nulls) = nulls else { return bits };
    let mut slots = BooleanBufferBuilder::new(nulls.len());
    slots.append_n(nulls.len(), false);
    nulls.valid_indices().zip(&bits).for_each(|(row, bit)| slots.set_bit(row, bit));
    slots.finish()
}

/// Converts lengths to Arrow offsets. Fails if a length is negative, or if the total does not fit in an `i32`.
pub fn offsets(lengths: &[i64]) -> Result<OffsetBuffer<i32>> {
    let mut total = 0_i64;
    let mut all_bits = 0;
    let mut offsets = Vec::with_capacity(lengths.len() + 1);
    offsets.push(0);
    offsets.extend(lengths.iter().map(|&length| {
        total = total.wrapping_add(length);
        all_bits |= length | total;
        total as i32
    }));
    let too_long = || corrupt("the lengths in a batch add up to more than 2 GiB, the limit even for a valid file");
    ascending(offsets).filter(|_| matches!(i32::try_from(all_bits), Ok(0..))).ok_or_else(too_long)
}
