//! This module encodes the values of numeric, date and timestamp columns, for the encoders of `column`. It converts
//! dates and timestamps to the file's calendar, and refuses any value that a reader would not get back unchanged.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};

use super::column::{ValueEncoder, streams};
use super::integer_rle::IntegerEncoder;
use super::stream::{EncodedStream, OutStream, put_varint, zigzag};
use super::{WriteOptions, statistics};
use crate::error::{Error, Result};
use crate::proto::ColumnStatistics;
use crate::proto::stream_kind::{DATA, SECONDARY};
use crate::time::{Calendar, NANOS_PER_SECOND, ORC_EPOCH, is_rounded_up};

/// The largest precision whose values fit in 56 bits with their sign, and so in a varint of eight bytes.
const SHORT_DECIMAL_DIGITS: u8 = 16;

/// The encoder of a `smallint`, `int`, `bigint` or `date` column.
pub struct IntegerColumnEncoder {
    data: IntegerEncoder,
    calendar: Calendar,
}

impl IntegerColumnEncoder {
    pub fn new(options: &WriteOptions) -> Self {
        Self { data: IntegerEncoder::new(options, true), calendar: options.calendar }
    }

    /// Encodes `values`, and returns their statistics.
    fn integers<T: Copy + Into<i64>>(&mut self, values: &[T]) -> ColumnStatistics {
        let values = values.iter().map(|&value| value.into());
        self.data.write(values.clone());
        statistics::of_integers(values)
    }
}

impl ValueEncoder for IntegerColumnEncoder {
    streams!(self: self.data => DATA);

    fn write(&mut self, values: &ArrayRef) -> Result<ColumnStatistics> {
        Ok(match values.data_type() {
            DataType::Int16 => self.integers(values.as_primitive::<Int16Type>().values()),
            DataType::Int32 => self.integers(values.as_primitive::<Int32Type>().values()),
            DataType::Int64 => self.integers(values.as_primitive::<Int64Type>().values()),
            _ => {
                let days = values.as_primitive::<Date32Type>().values();
                if self.calendar == Calendar::Proleptic {
                    self.data.write(days.iter().map(|&day| day.into()));
                    return Ok(statistics::of_dates(days));
                }
                let days = days.iter();
                let out_of_range = |_| Error::Invalid("a date is outside the range that ORC can store".into());
                let days = days.map(|&day| i32::try_from(self.calendar.stored_day(day.into())?).map_err(out_of_range));
                let days: Vec<i32> = days.collect::<Result<_>>()?;
                self.data.write(days.iter().map(|&day| day.into()));
                statistics::of_dates(&days)
            }
        })
    }
}

/// The encoder of a `float` or `double` column, whose values are stored as little-endian IEEE 754.
pub struct FloatEncoder(OutStream);

impl FloatEncoder {
    pub fn new(options: &WriteOptions) -> Self {
        Self(OutStream::new(options.codec()))
    }
}

impl ValueEncoder for FloatEncoder {
    streams!(self: self.0 => DATA);

    fn write(&mut self, values: &ArrayRef) -> Result<ColumnStatistics> {
        if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
            self.0.append(|output| output.extend(floats.values().iter().flat_map(|value| value.to_le_bytes())));
            return Ok(statistics::of_doubles(floats.values().iter().map(|&value| value.into())));
        }
        let doubles = values.as_primitive::<Float64Type>().values();
        self.0.append(|output| output.extend(doubles.iter().flat_map(|value| value.to_le_bytes())));
        Ok(statistics::of_doubles(doubles.iter().copied()))
    }
}

/// The encoder of a decimal column ("Decimal Columns" in the specification). Every value gets the column's scale.
pub struct DecimalEncoder {
    digits: OutStream,
    scales: IntegerEncoder,
}

impl DecimalEncoder {
    pub fn new(options: &WriteOptions) -> Self {
        Self { digits: OutStream::new(options.codec()), scales: IntegerEncoder::new(options, true) }
    }
}

impl ValueEncoder for DecimalEncoder {
    streams!(self: self.digits => DATA, self.scales => SECONDARY);

    fn write(&mut self, values: &ArrayRef) -> Result<ColumnStatistics> {
        let decimals = values.as_primitive::<Decimal128Type>();
        let precision = decimals.precision();
        let scale = decimals.scale();
        let limit = 10_u128.pow(precision.into());
        let largest = decimals.values().iter().fold(0, |all, &value| all | value ^ value >> 127) as u128;
        let suspects = if largest < limit - 1 { &[] } else { &decimals.values()[..] };
        if let Some(row) = suspects.iter().position(|value| value.unsigned_abs() >= limit) {
            let value = crate::decimal_text::WideDecimal::new(decimals.value(row), scale as u8);
            return Err(Error::Invalid(format!("{value} is too large for decimal({precision},{scale})")));
        }
        self.scales.write(std::iter::repeat_n(scale.into(), decimals.len()));
        if precision <= SHORT_DECIMAL_DIGITS {
            self.digits.append(|output| put_short_varints(decimals.values(), output));
            return Ok(statistics::of_short_decimals(decimals.values(), scale as u8));
        }
        self.digits.append(|output| {
            for &value in decimals.values() {
                let mut raw = (value << 1 ^ value >> 127) as u128;
                while raw > u128::from(u64::MAX) {
                    output.push(raw as u8 | 0x80);
                    raw >>= 7;
                }
                put_varint(raw as u64, output);
            }
        });
        Ok(statistics::of_decimals(decimals.values(), scale as u8))
    }
}

/// Appends values of at most [`SHORT_DECIMAL_DIGITS`] digits as zigzag-encoded varints. Each is spread over a 64-bit
/// word and stored whole, which avoids a branch on its length.
fn put_short_varints(values: &[i128], output: &mut Vec<u8>) {
    if values.iter().all(|value| (-64..64).contains(value)) {
        return output.extend(values.iter().map(|&value| zigzag(value as i64) as u8));
    }
    let mut end = output.len();
    output.resize(end + 8 * values.len(), 0);
    let bytes = output.as_mut_slice();
    for &value in values {
        let raw = zigzag(value as i64);
        let mut word = (raw & 0x0fff_ffff) | (raw & 0x00ff_ffff_f000_0000) << 4;
        word = (word & 0x0000_3fff_0000_3fff) | (word & 0x0fff_c000_0fff_c000) << 2;
        word = (word & 0x007f_007f_007f_007f) | (word & 0x3f80_3f80_3f80_3f80) << 1;
        let more_bytes = (word | 1).ilog2() as usize / 8;
        word |= 0x8080_8080_8080_8080 & ((1 << (8 * more_bytes)) - 1);
        bytes[end..end + 8].copy_from_slice(&word.to_le_bytes());
        end += more_bytes + 1;
    }
    output.truncate(end);
}

/// The encoder of a timestamp column ("Timestamp Columns" in the specification). The writer's time zone is always UTC.
pub struct TimestampEncoder {
    seconds: IntegerEncoder,
    nanos: IntegerEncoder,
    calendar: Calendar,
}

impl TimestampEncoder {
    pub fn new(options: &WriteOptions) -> Self {
        let seconds = IntegerEncoder::new(options, true);
        let nanos = IntegerEncoder::new(options, false);
        Self { seconds, nanos, calendar: options.calendar }
    }

    /// Splits nanoseconds since 1970 into seconds in the file's calendar and a fraction in nanoseconds. Fails for a
    /// time that ORC cannot store.
    fn split(&self, total: i128) -> Result<(i64, i64)> {
        /// The limit on seconds, with a margin. Java counts milliseconds in 64 bits.
        const LIMIT: i128 = (i64::MAX / 2000) as i128;
        let (seconds, nanos) = match i64::try_from(total) {
            Ok(total) => (total.div_euclid(NANOS_PER_SECOND).into(), total.rem_euclid(NANOS_PER_SECOND)),
            Err(_) => (total.div_euclid(NANOS_PER_SECOND.into()), total.rem_euclid(NANOS_PER_SECOND.into()) as i64),
        };
        if !(-LIMIT..LIMIT).contains(&seconds) {
            return Err(Error::Invalid("a timestamp is outside the range that ORC can store".into()));
        }
        // This time would be rounded up to second 0, and readers undo the rounding only for negative seconds.
        if seconds == -1 && is_rounded_up(-1, nanos) {
            return Err(Error::Invalid(format!(
                "ORC cannot store 1969-12-31 23:59:59.{nanos:09}: every reader would give it back a second late"
            )));
        }
        self.calendar.stored_day((seconds as i64).div_euclid(86_400))?;
        Ok((self.calendar.second_from_proleptic(seconds as i64), nanos))
    }
}

impl ValueEncoder for TimestampEncoder {
    streams!(self: self.seconds => DATA, self.nanos => SECONDARY);

    fn write(&mut self, values: &ArrayRef) -> Result<ColumnStatistics> {
        let totals = values.as_primitive::<Decimal128Type>().values();
        let parts = totals.iter().map(|&total| self.split(total)).collect::<Result<Vec<_>>>()?;
        self.seconds.write(
            parts.iter().map(|&(seconds, nanos)| seconds + i64::from(is_rounded_up(seconds, nanos)) - ORC_EPOCH),
        );
        self.nanos.write(parts.iter().map(|&(_, nanos)| encode_nanos(nanos)));
        Ok(statistics::of_timestamps(&parts))
    }
}

/// Encodes nanoseconds for the `SECONDARY` stream. Two or more trailing decimal zeros are dropped, and the lowest three
/// bits hold one less than their number.
fn encode_nanos(nanos: i64) -> i64 {
    if nanos == 0 || nanos % 100 != 0 {
        return nanos << 3;
    }
    let mut digits = nanos / 100;
    let mut code = 1;
    while digits % 10 == 0 && code < 7 {
        digits /= 10;
        code += 1;
    }
    digits << 3 | code
}
