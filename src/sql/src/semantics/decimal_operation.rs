//! Computes `+`, `-`, `*`, `/` and `%` on the unscaled values of decimals. `decimals` has chosen the type of the result.
//!
//! A batch whose results can neither overflow nor need rounding is computed without a check for each value. Any other
//! value is tried in 128 bits, and in 256 bits if an intermediate result does not fit.

use arrow::array::{Array, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeTypeOp, i256};

use super::MAX_DIGITS;
use crate::syntax::tree::Arithmetic;

/// The greatest number of zeros that can be appended to any 64-bit value, so that two such values add up to fewer than
/// 38 digits.
const MAX_ZEROS_AFTER_LONG: u8 = 18;

/// An operator, with the scales of its operands and the type of its result.
#[derive(Clone, Copy, Debug)]
pub struct DecimalOperation {
    pub operator: Arithmetic,
    pub left_scale: u8,
    pub right_scale: u8,
    pub precision: u8,
    pub scale: u8,
    /// Whether the type of the result holds every exact result.
    pub always_fits: bool,
}

impl DecimalOperation {
    /// Returns the unscaled results, or `None` if one does not fit. A division by zero gives null.
    pub fn apply(self, left: &Decimal128Array, right: &Decimal128Array) -> Option<Decimal128Array> {
        if let Some(results) = self.unchecked(left.values(), right.values()) {
            return Some(Decimal128Array::new(results.into(), NullBuffer::union(left.nulls(), right.nulls())));
        }
        let divides = matches!(self.operator, Arithmetic::Divide | Arithmetic::Remainder);
        let limit = 10_u128.pow(self.precision.into());
        let result = |pair: (Option<i128>, Option<i128>)| match pair {
            (Some(left), Some(right)) if right != 0 || !divides => {
                let wide = || self.checked(i256::from_i128(left), i256::from_i128(right))?.to_i128();
                self.checked(left, right).or_else(wide).filter(|result| result.unsigned_abs() < limit).map(Some)
            }
            _ => Some(None),
        };
        left.iter().zip(right).map(result).collect()
    }

    /// Returns the results if none can overflow or need rounding. That is so for the narrow types, and for values that
    /// fit in 64 bits.
    fn unchecked(self, left: &[i128], right: &[i128]) -> Option<Vec<i128>> {
        let are_long = |values: &[i128]| {
            values.iter().fold(0, |high_bits, &value| high_bits | (value >> 64) as i64 ^ value as i64 >> 63) == 0
        };
        let both_are_long = || self.precision == MAX_DIGITS && are_long(left) && are_long(right);
        let pairs = left.iter().zip(right);
        let sign = match self.operator {
            Arithmetic::Multiply if self.scale == self.left_scale + self.right_scale => {
                let products = pairs.map(|(left, right)| left.wrapping_mul(*right));
                return (self.always_fits || both_are_long()).then(|| products.collect());
            }
            Arithmetic::Add => 1,
            Arithmetic::Subtract => -1,
            _ => return None,
        };
        let left_zeros = self.scale.checked_sub(self.left_scale)?;
        let right_zeros = self.scale.checked_sub(self.right_scale)?;
        let left_factor = 10_i128.pow(left_zeros.into());
        let right_factor = sign * 10_i128.pow(right_zeros.into());
        let sums =
            pairs.map(|(left, right)| left.wrapping_mul(left_factor).wrapping_add(right.wrapping_mul(right_factor)));
        (self.always_fits || left_zeros.max(right_zeros) <= MAX_ZEROS_AFTER_LONG && both_are_long())
            .then(|| sums.collect())
    }

    /// Returns the rounded result, or `None` if a step overflows `T`.
    fn checked<T: ArrowNativeTypeOp>(self, left: T, right: T) -> Option<T> {
        let Self { left_scale, right_scale, scale, .. } = self;
        let common = left_scale.max(right_scale);
        let aligned = |apply: fn(T, T) -> Option<T>| {
            rescaled(apply(rescaled(left, left_scale, common)?, rescaled(right, right_scale, common)?)?, common, scale)
        };
        match self.operator {
            Arithmetic::Multiply => rescaled(left.mul_checked(right).ok()?, left_scale + right_scale, scale),
            Arithmetic::Divide if scale + right_scale >= left_scale => {
                rounded_quotient(rescaled(left, left_scale, scale + right_scale)?, right)
            }
            Arithmetic::Divide => rounded_quotient(left, rescaled(right, scale + right_scale, left_scale)?),
            Arithmetic::Remainder => aligned(|left, right| left.mod_checked(right).ok()),
            Arithmetic::Subtract => aligned(|left, right| left.sub_checked(right).ok()),
            _ => aligned(|left, right| left.add_checked(right).ok()),
        }
    }
}

/// Divides, and rounds a half away from zero. Returns `None` on overflow or for a divisor of zero.
fn rounded_quotient<T: ArrowNativeTypeOp>(dividend: T, divisor: T) -> Option<T> {
    let doubled = dividend.add_checked(dividend).ok()?.div_checked(divisor).ok()?;
    let away = if doubled.is_lt(T::ZERO) { doubled.sub_checked(T::ONE) } else { doubled.add_checked(T::ONE) };
    away.ok()?.div_checked(T::usize_as(2)).ok()
}

/// Converts the unscaled value of a decimal from one scale to another, with rounding.
fn rescaled<T: ArrowNativeTypeOp>(value: T, from: u8, to: u8) -> Option<T> {
    let factor = || T::usize_as(10).pow_checked(from.abs_diff(to).into()).ok();
    match to.cmp(&from) {
        std::cmp::Ordering::Equal => Some(value),
        std::cmp::Ordering::Greater => value.mul_checked(factor()?).ok(),
        std::cmp::Ordering::Less => rounded_quotient(value, factor()?),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Values near zero, near the limits of 64 bits, and of up to 38 digits.
    fn values() -> impl Strategy<Value = i128> {
        let limit = 10_i128.pow(38);
        let near_long = (any::<bool>(), -2..=2_i128).prop_map(|(is_negative, offset)| match is_negative {
            true => i128::from(i64::MIN) + offset,
            false => i128::from(i64::MAX) + offset,
        });
        prop_oneof![-1000..1000_i128, near_long, any::<i64>().prop_map(i128::from), 1 - limit..limit]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn the_shortcuts_give_what_256_bits_give(
            operator in prop::sample::select(
                &[Arithmetic::Add, Arithmetic::Subtract, Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder]
            ),
            [left, right] in [values(), values()],
            [left_scale, right_scale] in [0..20_u8, 0..20_u8],
            dropped_digits in prop_oneof![Just(0), 0..8_u8],
        ) {
            let exact = if operator == Arithmetic::Multiply { left_scale + right_scale } else { left_scale.max(right_scale) };
            let scale = exact.saturating_sub(dropped_digits);
            let operation = DecimalOperation { operator, left_scale, right_scale, precision: 38, scale, always_fits: false };
            prop_assume!(right != 0);
            let wide = operation.checked(i256::from_i128(left), i256::from_i128(right)).and_then(i256::to_i128);
            let found = operation.apply(&vec![left].into(), &vec![right].into()).map(|results| results.value(0));
            prop_assert_eq!(found, wide.filter(|result| result.unsigned_abs() < 10_u128.pow(38)));
        }
    }
}
