//! Decimals as statistics spell them.

use arrow::datatypes::i256;

/// Enough for any decimal of any column, so that values of different scales compare and add.
const SCALE: u32 = 38;

fn power_of_ten(exponent: u32) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent)
}

/// A decimal with 38 digits after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WideDecimal(i256);

impl WideDecimal {
    pub fn new(unscaled: i128, scale: u8) -> Self {
        Self(i256::from_i128(unscaled).wrapping_mul(power_of_ten(SCALE - u32::from(scale))))
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Arrow's parser recurses for each 38 digits.
        let text = Some(text).filter(|text| text.len() <= 3 * SCALE as usize)?;
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let missing = SCALE.checked_sub(u32::try_from(fraction.len()).ok()?)?;
        i256::from_string(&format!("{whole}{fraction}"))?.checked_mul(power_of_ten(missing)).map(Self)
    }

    /// The value at `scale`, if that is exact.
    pub fn unscaled(self, scale: u8) -> Option<i128> {
        let divisor = power_of_ten(SCALE - u32::from(scale));
        (self.0.wrapping_rem(divisor) == i256::ZERO).then(|| self.0.wrapping_div(divisor).to_i128())?
    }

    /// The sum, if it has no more than Hive's 38 digits.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let sum = Self(self.0.checked_add(other.0)?);
        (sum.to_string().bytes().filter(u8::is_ascii_digit).count() <= SCALE as usize).then_some(sum)
    }
}

impl std::fmt::Display for WideDecimal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = format!("{:0>39}", self.0.to_string().trim_start_matches('-'));
        let (whole, fraction) = digits.split_at(digits.len() - SCALE as usize);
        let sign = if self.0.is_negative() { "-" } else { "" };
        match fraction.trim_end_matches('0') {
            "" => write!(f, "{sign}{whole}"),
            fraction => write!(f, "{sign}{whole}.{fraction}"),
        }
    }
}
