//! This module decodes the columns whose Arrow values have a fixed width: numbers, dates and timestamps. `column` has
//! already read their nulls, and `decimals` does the work for decimal columns.
//!
//! Dates and timestamps are converted from the file's calendar and time zone here.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use super::bytes_rle::ByteDecoder;
use super::column::{StreamOpener, spread};
use super::decimals::DecimalDecoder;
use super::integer_rle::IntegerDecoder;
use super::kept::{KeptRows, kept_integers, map_kept, only_kept};
use super::stream::{InStream, with_capped_capacity};
use crate::error::{Result, corrupt};
use crate::form::{Form, Losses, present_timestamps, timestamp_array};
use crate::proto::stream_kind::{DATA, SECONDARY};
use crate::time::{Calendar, FIRST_GREGORIAN_DAY, NANOS_PER_SECOND, Zone, is_rounded_up};
use crate::types::Type;

/// The decoder of the values of a numeric, date or timestamp column.
pub enum NumberDecoder {
    Bytes(ByteDecoder),
    Integers(IntegerDecoder),
    Dates(IntegerDecoder, Calendar),
    Floats(InStream),
    Doubles(InStream),
    Decimals(DecimalDecoder),
    Timestamps(Box<TimestampDecoder>),
}

impl NumberDecoder {
    pub fn new(column: u32, ty: &Type, opener: &StreamOpener) -> Result<Self> {
        let calendar = opener.stripe.tail.calendar().unwrap_or(opener.options.default_calendar);
        Ok(match *ty {
            Type::TinyInt => Self::Bytes(opener.bytes(column, DATA)?),
            Type::Float => Self::Floats(opener.raw(column, DATA)?),
            Type::Double => Self::Doubles(opener.raw(column, DATA)?),
            Type::Date => Self::Dates(opener.integers(column, DATA, true)?, calendar),
            Type::Decimal { precision, scale } => {
                let digits = opener.raw(column, DATA)?;
                let scales = opener.integers(column, SECONDARY, true)?;
                Self::Decimals(DecimalDecoder { digits, scales, precision, scale })
            }
            Type::Timestamp | Type::Instant => Self::Timestamps(Box::new(TimestampDecoder {
                seconds: opener.integers(column, DATA, true)?,
                nanos: opener.integers(column, SECONDARY, false)?,
                zone: match opener.stripe.time_zone() {
                    Some(name) if *ty == Type::Timestamp => Zone::named(name)?,
                    _ => Zone::UTC,
                },
                calendar,
                form: opener.options.form,
            })),
            _ => Self::Integers(opener.integers(column, DATA, true)?),
        })
    }

    /// Decodes `count` non-null values into an array that has `nulls`. If `kept` is given, there must be no nulls.
    pub fn decode(
        &mut self,
        ty: &Type,
        count: usize,
        nulls: Option<NullBuffer>,
        kept: Option<&KeptRows>,
        losses: &mut Losses,
    ) -> Result<ArrayRef> {
        Ok(match self {
            Self::Bytes(bytes) => array::<Int8Type>(map_kept(&bytes.read(count)?, kept, |byte| byte as i8), nulls, ty),
            Self::Integers(integers) => match (ty, integers.read(count)?) {
                (Type::SmallInt, all) => array::<Int16Type>(narrow(&all, kept, ty, |value| value as i16)?, nulls, ty),
                (Type::Int, all) => array::<Int32Type>(narrow(&all, kept, ty, |value| value as i32)?, nulls, ty),
                (_, all) => array::<Int64Type>(kept_integers(all, kept), nulls, ty),
            },
            Self::Dates(days, calendar) => {
                let mut days = narrow(&days.read(count)?, kept, ty, |day| day as i32)?;
                let any_julian = |found, &day: &i32| found | (day < FIRST_GREGORIAN_DAY as i32);
                if *calendar == Calendar::Hybrid && days.iter().fold(false, any_julian) {
                    days.iter_mut().for_each(|day| *day = calendar.day_to_proleptic((*day).into()) as i32);
                }
                array::<Date32Type>(days, nulls, ty)
            }
            Self::Floats(stream) => {
                array::<Float32Type>(only_kept(fixed_width(stream, count, f32::from_le_bytes)?, kept), nulls, ty)
            }
            Self::Doubles(stream) => {
                array::<Float64Type>(only_kept(fixed_width(stream, count, f64::from_le_bytes)?, kept), nulls, ty)
            }
            Self::Decimals(decimals) => array::<Decimal128Type>(decimals.read(count, kept)?, nulls, ty),
            Self::Timestamps(timestamps) => timestamps.decode(ty, count, nulls, kept, losses)?,
        })
    }
}

/// Builds an array of `ty` in the stored form from its non-null values.
fn array<T: ArrowPrimitiveType>(values: Vec<T::Native>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
    let values = spread(values, nulls.as_ref());
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.to_arrow(Form::Stored)))
}

/// Casts the kept values to a narrower integer type. Fails if any value, kept or not, is outside that type's range.
fn narrow<T>(values: &[i64], kept: Option<&KeptRows>, ty: &Type, cast: impl Fn(i64) -> T) -> Result<Vec<T>> {
    match fit_in(values, 8 * size_of::<T>()) {
        true => Ok(map_kept(values, kept, cast)),
        false => Err(corrupt(format!("a value is too large for {ty}"))),
    }
}

for_each_cpu! {
    /// Whether all the values fit in a signed integer of this many bits, which must be fewer than 64.
    fn fit_in(values: &[i64], bits: usize) -> bool {
        let mut all_bits = 0;
        for &value in values {
            all_bits |= value.wrapping_add(1 << (bits - 1));
        }
        all_bits >> bits == 0
    }
}

/// Reads `count` values of `SIZE` bytes each, which is how floats and doubles are stored.
fn fixed_width<T, const SIZE: usize>(
    stream: &mut InStream,
    count: usize,
    parse: impl Fn([u8; SIZE]) -> T,
) -> Result<Vec<T>> {
    let mut values = with_capped_capacity(count);
    stream.read_items(count, |items| values.extend(items.iter().map(|&item| parse(item))))?;
    Ok(values)
}

/// The decoder of a timestamp column, which has one stream of seconds and one of nanoseconds ("Timestamp Columns" in
/// the specification).
pub struct TimestampDecoder {
    seconds: IntegerDecoder,
    nanos: IntegerDecoder,
    /// The writer's time zone. It is UTC for a `timestamp with local time zone`, and if the stripe names no zone.
    zone: Zone,
    calendar: Calendar,
    form: Form,
}

impl TimestampDecoder {
    fn decode(
        &mut self,
        ty: &Type,
        count: usize,
        nulls: Option<NullBuffer>,
        kept: Option<&KeptRows>,
        losses: &mut Losses,
    ) -> Result<ArrayRef> {
        // The lowest three bits of the stored nanoseconds choose the factor that restores their trailing zeros.
        const FACTORS: [i64; 8] = [1, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        let mut seconds = kept_integers(self.seconds.read(count)?, kept);
        let mut nanos = kept_integers(self.nanos.read(count)?, kept);
        let epoch = self.zone.epoch();
        for (second, nano) in seconds.iter_mut().zip(&mut nanos) {
            *nano = (*nano >> 3).saturating_mul(FACTORS[(*nano & 7) as usize]);
            if !(1 - NANOS_PER_SECOND..NANOS_PER_SECOND).contains(nano) {
                return Err(corrupt("the fraction of a timestamp is a second or more"));
            }
            let mut instant = second.saturating_add(epoch);
            // Times before 1970 can be stored one second late: Java's writer rounds them up, and some C++ writers
            // stored a negative fraction instead.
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
