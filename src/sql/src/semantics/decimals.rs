//! Arithmetic on decimals, with Hive's rules for the precision and scale of a result. If a result would need more than
//! 38 digits, Hive gives up fraction digits before whole ones, and rounds half up. `decimal_operation` computes the
//! values.

use std::sync::Arc;

use arrow::array::AsArray;
use hive_acid::{Error, Form, Result, Type};

use super::decimal_operation::DecimalOperation;
use super::{Context, Value};
use crate::syntax::tree::Arithmetic;

/// The greatest precision of a decimal in Hive.
pub const MAX_DIGITS: u8 = 38;
/// A result that is too wide keeps at least this many fraction digits.
const MIN_SCALE: u8 = 6;

/// How many digits an integer or a decimal has before its point and after it.
#[derive(Clone, Copy, Debug)]
pub struct Digits {
    pub whole: u8,
    pub scale: u8,
}

impl Digits {
    /// Returns the digits of an integer or a decimal type, and `None` for any other type.
    pub fn of(ty: &Type) -> Option<Self> {
        let (whole, scale) = match *ty {
            Type::TinyInt => (3, 0),
            Type::SmallInt => (5, 0),
            Type::Int => (10, 0),
            Type::BigInt => (19, 0),
            Type::Decimal { precision, scale } => (precision - scale, scale),
            _ => return None,
        };
        Some(Self { whole, scale })
    }

    /// Returns the digits of an operand's type, except that an integer literal has only the digits that are written.
    pub fn of_operand(value: &Value) -> Option<Self> {
        let written = |number: i64| Self { whole: number.unsigned_abs().to_string().len() as u8, scale: 0 };
        value.as_integer().map(written).or_else(|| Self::of(value.ty.as_ref()?))
    }

    /// Whether a Hive decimal can have all these digits.
    pub fn fits(self) -> bool {
        self.whole + self.scale <= MAX_DIGITS
    }

    /// Returns the decimal type with these digits. If they are too many, the fraction is cut, but not below
    /// `min_scale`.
    pub fn decimal(self, min_scale: u8) -> Type {
        let scale = self.scale.min(min_scale.max(MAX_DIGITS.saturating_sub(self.whole)));
        Type::Decimal { precision: (self.whole + scale).clamp(1, MAX_DIGITS), scale }
    }

    pub fn widest(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }
}

/// Returns the common decimal type of two numbers. It gives up fraction digits if it cannot hold both.
pub fn holding_both(left: Digits, right: Digits) -> Type {
    left.widest(right).decimal(0)
}

impl Context {
    /// Applies `+`, `-`, `*`, `/` or `%` to two values that have these digits.
    pub(super) fn decimal_arithmetic(
        &self,
        operator: Arithmetic,
        operands: [Value; 2],
        digits: [Digits; 2],
    ) -> Result<Value> {
        let [left, right] = digits;
        let exact = match operator {
            Arithmetic::Multiply => Digits { whole: left.whole + right.whole + 1, scale: left.scale + right.scale },
            Arithmetic::Divide => Digits {
                whole: left.whole + right.scale,
                scale: MIN_SCALE.max(left.scale + right.whole + right.scale + 1),
            },
            Arithmetic::Remainder => Digits { whole: left.whole.min(right.whole), ..left.widest(right) },
            _ => Digits { whole: left.whole.max(right.whole) + 1, ..left.widest(right) },
        };
        let ty = exact.decimal(MIN_SCALE);
        let [left_value, right_value] = operands;
        let operands = [self.cast(left_value, &left.decimal(0))?, self.cast(right_value, &right.decimal(0))?];
        Ok(self.compute_decimals(operator, operands, ty, exact.fits()))
    }

    /// Applies `operator` to two decimals, and rounds the result to `ty`. Dividing by zero gives null, and a result that
    /// does not fit is an error. `always_fits` says that `ty` holds every exact result.
    pub fn compute_decimals(&self, operator: Arithmetic, operands: [Value; 2], ty: Type, always_fits: bool) -> Value {
        let scale_of = |ty: Option<&Type>| ty.and_then(Digits::of).map_or(0, |digits| digits.scale);
        let [left_scale, right_scale] = operands.each_ref().map(|operand| scale_of(operand.ty.as_ref()));
        let Digits { whole, scale } = Digits::of(&ty).unwrap_or(Digits { whole: 0, scale: 0 });
        let operation =
            DecimalOperation { operator, left_scale, right_scale, precision: whole + scale, scale, always_fits };
        self.kernel(format!("{operator:?} decimals").to_lowercase(), operands, ty.clone(), move |arrays| {
            let results = operation.apply(arrays[0].as_primitive(), arrays[1].as_primitive());
            let results = results.ok_or_else(|| Error::invalid(format_args!("a result does not fit {ty}")))?;
            Ok(Arc::new(results.with_data_type(ty.to_arrow(Form::Presented))))
        })
    }
}
