//! Decoders of numbers, dates and timestamps.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use super::bytes_rle::ByteDecoder;
use super::column::{Sources, spread};
use super::integer_rle::IntegerDecoder;
use super::stream::{InStream, unzigzag, with_room};
use crate::error::{Result, corrupt, ends_early};
use crate::form::{Form, Losses, present_timestamps, timestamp_array};
use crate::proto::stream_kind::{DATA, SECONDARY};
use crate::time::{Calendar, NANOS_PER_SECOND, Zone, is_rounded_up};
use crate::types::Type;

/// 128 bits, at seven to a byte.
const MAX_DECIMAL_BYTES: usize = 19;

pub enum NumberDecoder {
    Bytes(ByteDecoder),
    Integers(IntegerDecoder),
    Dates(IntegerDecoder, Calendar),
    Floats(InStream),
    Doubles(InStream),
    Decimals { digits: InStream, scales: IntegerDecoder, precision: u8, scale: u8 },
    Timestamps(Box<TimestampDecoder>),
}

impl NumberDecoder {
    pub fn new(column: u32, ty: &Type, sources: &Sources) -> Result<Self> {
        let calendar = sources.stripe.tail.calendar().unwrap_or(sources.options.default_calendar);
        Ok(match *ty {
            Type::TinyInt => Self::Bytes(sources.bytes(column, DATA)?),
            Type::Float => Self::Floats(sources.raw(column, DATA)?),
            Type::Double => Self::Doubles(sources.raw(column, DATA)?),
            Type::Date => Self::Dates(sources.integers(column, DATA, true)?, calendar),
            Type::Decimal { precision, scale } => {
                let (digits, scales) = (sources.raw(column, DATA)?, sources.integers(column, SECONDARY, true)?);
                Self::Decimals { digits, scales, precision, scale }
            }
            Type::Timestamp | Type::Instant => Self::Timestamps(Box::new(TimestampDecoder {
                seconds: sources.integers(column, DATA, true)?,
                nanos: sources.integers(column, SECONDARY, false)?,
                zone: match sources.stripe.time_zone() {
                    Some(name) if *ty == Type::Timestamp => Zone::named(name)?,
                    _ => Zone::UTC,
                },
                calendar,
                form: sources.options.form,
            })),
            _ => Self::Integers(sources.integers(column, DATA, true)?),
        })
    }

    pub fn decode(
        &mut self,
        ty: &Type,
        count: usize,
        nulls: Option<NullBuffer>,
        losses: &mut Losses,
    ) -> Result<ArrayRef> {
        Ok(match self {
            Self::Bytes(bytes) => {
                array::<Int8Type>(bytes.read(count)?.into_iter().map(|b| b as i8).collect(), nulls, ty)
            }
            Self::Integers(integers) => match (ty, integers.read(count)?) {
                (Type::SmallInt, values) => array::<Int16Type>(narrow(&values, ty, |value| value as i16)?, nulls, ty),
                (Type::Int, values) => array::<Int32Type>(narrow(&values, ty, |value| value as i32)?, nulls, ty),
                (_, values) => array::<Int64Type>(values, nulls, ty),
            },
            Self::Dates(days, calendar) => {
                let mut days = narrow(&days.read(count)?, ty, |day| day as i32)?;
                if *calendar == Calendar::Hybrid {
                    days.iter_mut().for_each(|day| *day = calendar.day_to_proleptic((*day).into()) as i32);
                }
                array::<Date32Type>(days, nulls, ty)
            }
            Self::Floats(stream) => array::<Float32Type>(fixed_width(stream, count, f32::from_le_bytes)?, nulls, ty),
            Self::Doubles(stream) => array::<Float64Type>(fixed_width(stream, count, f64::from_le_bytes)?, nulls, ty),
            Self::Decimals { digits, scales, precision, scale } => {
                let scales = scales.read(count)?;
                let mut values = decimal_digits(digits, count)?;
                rescale(&mut values, &scales, *precision, *scale)?;
                array::<Decimal128Type>(values, nulls, ty)
            }
            Self::Timestamps(timestamps) => timestamps.decode(ty, count, nulls, losses)?,
        })
    }
}

fn array<T: ArrowPrimitiveType>(values: Vec<T::Native>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
    let values = spread(values, nulls.as_ref());
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.to_arrow(Form::Stored)))
}

fn narrow<T: Copy + Into<i64>>(values: &[i64], ty: &Type, cut: impl Fn(i64) -> T) -> Result<Vec<T>> {
    match values.iter().fold(0, |lost, &value| lost | (cut(value).into() ^ value)) {
        0 => Ok(values.iter().map(|&value| cut(value)).collect()),
        _ => Err(corrupt(format!("a value is too large for {ty}"))),
    }
}

fn fixed_width<T, const SIZE: usize>(
    stream: &mut InStream,
    count: usize,
    parse: impl Fn([u8; SIZE]) -> T,
) -> Result<Vec<T>> {
    let mut values = with_room(count);
    stream.read_items(count, |items| values.extend(items.iter().map(|&item| parse(item))))?;
    Ok(values)
}

fn decimal_digits(stream: &mut InStream, count: usize) -> Result<Vec<i128>> {
    let mut values = with_room(count);
    while values.len() < count {
        let available = stream.peek(MAX_DECIMAL_BYTES)?;
        let mut rest = available;
        loop {
            values.push(decimal_varint(&mut rest)?);
            if values.len() == count || rest.len() < MAX_DECIMAL_BYTES {
                break;
            }
        }
        let used = available.len() - rest.len();
        stream.consume(used);
    }
    Ok(values)
}

#[inline]
fn decimal_varint(bytes: &mut &[u8]) -> Result<i128> {
    // Most decimals end within eight bytes, and those are gathered from one load with no branch per byte.
    if let Some(word) = bytes.first_chunk().map(|word| u64::from_le_bytes(*word)) {
        let last_bytes = !word & 0x8080_8080_8080_8080;
        if last_bytes != 0 {
            let mut digits = word & (last_bytes ^ (last_bytes - 1));
            digits = (digits & 0x007f_007f_007f_007f) | (digits & 0x7f00_7f00_7f00_7f00) >> 1;
            digits = (digits & 0x0000_3fff_0000_3fff) | (digits & 0x3fff_0000_3fff_0000) >> 2;
            digits = (digits & 0x0000_0000_0fff_ffff) | (digits & 0x0fff_ffff_0000_0000) >> 4;
            *bytes = &bytes[last_bytes.trailing_zeros() as usize / 8 + 1..];
            return Ok(unzigzag(digits).into());
        }
    }
    let mut digits = 0_u128;
    for (index, &byte) in bytes.iter().take(MAX_DECIMAL_BYTES).enumerate() {
        digits |= u128::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok((digits >> 1) as i128 ^ -((digits & 1) as i128));
        }
    }
    Err(ends_early())
}

/// Each value has a scale of its own, since Hive drops trailing zeros.
fn rescale(values: &mut [i128], scales: &[i64], precision: u8, scale: u8) -> Result<()> {
    let too_large = || corrupt(format!("a value is too large for decimal({precision},{scale})"));
    let limit = 10_u128.pow(precision.into());
    for (value, &own_scale) in values.iter_mut().zip(scales) {
        if own_scale != i64::from(scale) {
            let shift = u32::try_from(own_scale.abs_diff(scale.into())).ok();
            let factor = shift.and_then(|shift| 10_i128.checked_pow(shift)).ok_or_else(too_large)?;
            *value = match own_scale < i64::from(scale) {
                true => value.checked_mul(factor).ok_or_else(too_large)?,
                false => *value / factor + *value % factor / (factor / 2),
            };
        }
        if value.unsigned_abs() >= limit {
            return Err(too_large());
        }
    }
    Ok(())
}

pub struct TimestampDecoder {
    seconds: IntegerDecoder,
    nanos: IntegerDecoder,
    zone: Zone,
    calendar: Calendar,
    form: Form,
}

impl TimestampDecoder {
    fn decode(&mut self, ty: &Type, count: usize, nulls: Option<NullBuffer>, losses: &mut Losses) -> Result<ArrayRef> {
        const ZEROS: [i64; 8] = [1, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        let (mut seconds, mut nanos) = (self.seconds.read(count)?, self.nanos.read(count)?);
        let epoch = self.zone.epoch();
        for (second, nano) in seconds.iter_mut().zip(&mut nanos) {
            *nano = (*nano >> 3).saturating_mul(ZEROS[(*nano & 7) as usize]);
            if !(1 - NANOS_PER_SECOND..NANOS_PER_SECOND).contains(nano) {
                return Err(corrupt("a timestamp has more than a second of nanoseconds"));
            }
            let mut instant = second.saturating_add(epoch);
            // Some C++ writers stored a negative fraction instead.
            if is_rounded_up(instant, *nano) || *nano < 0 {
                instant = instant.saturating_sub(1);
                *nano = nano.rem_euclid(NANOS_PER_SECOND);
            }
            *second = self.calendar.second_to_proleptic(instant.saturating_add(self.zone.offset(instant)));
        }

        let parts = seconds.into_iter().zip(nanos);
        if self.form == Form::Stored {
            let exact =
                parts.map(|(second, nano)| i128::from(second) * i128::from(NANOS_PER_SECOND) + i128::from(nano));
            return Ok(array::<Decimal128Type>(exact.collect(), nulls, ty));
        }
        let values = spread(present_timestamps(parts, self.form, losses)?, nulls.as_ref());
        Ok(timestamp_array(values, nulls, ty, self.form))
    }
}
