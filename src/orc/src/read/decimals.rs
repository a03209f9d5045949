//! This module decodes decimal columns for `numbers`. Each value is a zigzag-encoded varint of its digits, with its
//! scale in a second stream ("Decimal Columns" in the specification).
//!
//! Nearly all values fit in 64 bits, so a fast path handles those. A batch falls back to 128 bits when it has to.

use super::integer_rle::IntegerDecoder;
use super::kept::{KeptRows, map_kept, only_kept};
use super::stream::InStream;
use super::varints::{MAX_VARINT_BYTES, long_varint, short_varints};
use crate::error::{Result, corrupt, ends_early};

const POWERS_OF_TEN: [i64; 16] = {
    let mut powers = [1; 16];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// The decoder of a column of `decimal(precision,scale)`.
pub struct DecimalDecoder {
    pub digits: InStream,
    /// The scale of each value. It can differ from the column's scale, because Hive drops trailing zeros.
    pub scales: IntegerDecoder,
    pub precision: u8,
    pub scale: u8,
}

impl DecimalDecoder {
    /// Decodes `count` values, and returns the kept ones as unscaled integers at the column's scale.
    pub fn read(&mut self, count: usize, kept: Option<&KeptRows>) -> Result<Vec<i128>> {
        let scales = self.scales.read(count)?;
        let mut short = short_varints(&mut self.digits, count)?;
        if short.len() == count && self.rescale_short(&mut short, &scales) {
            return Ok(map_kept(&short, kept, i128::from));
        }
        let mut values = map_kept(&short, None, i128::from);
        while values.len() < count {
            let available = self.digits.peek(MAX_VARINT_BYTES)?;
            let (value, used) = long_varint(available).ok_or_else(ends_early)?;
            values.push(value);
            self.digits.consume(used);
        }
        self.rescale(&mut values, &scales)?;
        Ok(only_kept(values, kept))
    }

    /// Converts `values` to the column's scale in 64 bits, and returns true. If it cannot be sure that every result
    /// fits the column's precision, or if a value needs rounding, it changes nothing and returns false.
    fn rescale_short(&self, values: &mut [i64], scales: &[i64]) -> bool {
        let missing_zeros = |value_scale: i64| i64::from(self.scale).wrapping_sub(value_scale) as u64;
        let (most_zeros, largest) = upper_bounds(values, scales, self.scale.into());
        let bound = POWERS_OF_TEN.get(most_zeros as usize).and_then(|&factor| factor.checked_mul(largest));
        let fits = bound.is_some_and(|bound| i128::from(bound) < 10_i128.pow(self.precision.into()));
        if fits && most_zeros > 0 {
            let factors = scales
                .iter()
                .map(|&value_scale| POWERS_OF_TEN[missing_zeros(value_scale) as usize % POWERS_OF_TEN.len()]);
            values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
        fits
    }

    /// Converts `values` to the column's scale, rounding half away from zero. Fails if a result exceeds the precision.
    fn rescale(&self, values: &mut [i128], scales: &[i64]) -> Result<()> {
        let &Self { precision, scale, .. } = self;
        let too_large = || corrupt(format!("a value is too large for decimal({precision},{scale})"));
        let limit = 10_u128.pow(precision.into());
        for (value, &value_scale) in values.iter_mut().zip(scales) {
            if value_scale != i64::from(scale) {
                let shift = u32::try_from(value_scale.abs_diff(scale.into())).ok();
                let factor = shift.and_then(|shift| 10_i128.checked_pow(shift)).ok_or_else(too_large)?;
                *value = match value_scale < i64::from(scale) {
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
}

for_each_cpu! {
    /// Returns upper bounds of the zeros that a value lacks at `scale`, and of the magnitudes of the values. The first
    /// is huge if a value has more digits than `scale`.
    fn upper_bounds(values: &[i64], scales: &[i64], scale: i64) -> (u64, i64) {
        let mut most_zeros = 0;
        let mut largest = 0;
        for (&value, &value_scale) in values.iter().zip(scales) {
            most_zeros |= scale.wrapping_sub(value_scale) as u64;
            largest |= value ^ value >> 63;
        }
        (most_zeros, largest + 1)
    }
}
