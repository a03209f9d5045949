//! Arithmetic on numbers, with Hive's result types, and the addition of intervals to dates and timestamps. Arithmetic
//! on decimals is in `decimals`.

use arrow::array::{AsArray, BooleanArray, IntervalMonthDayNanoArray};
use arrow::compute::kernels::numeric;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, IntervalMonthDayNano};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use hive_acid::{Error, Result, Type};

use super::types::{is_time, wider_number};
use super::{Context, Digits, Value};
use crate::syntax::tree::{Arithmetic, TimeUnit};

pub const MICROSECONDS_PER_DAY: i128 = 86_400_000_000;
/// The limit on the length of an interval. No two of Hive's dates are this far apart, and Arrow cannot add much more.
const MAX_INTERVAL_DAYS: i128 = 4_000_000;

impl Context {
    /// Applies a binary operator. As in Hive, `/` on integers gives a double, and dividing by zero gives null.
    pub fn arithmetic(&self, operator: Arithmetic, operands: [Value; 2]) -> Result<Value> {
        use Arithmetic::*;
        if operands.iter().any(|operand| operand.has_type(is_time)) {
            return Err(Error::unsupported("arithmetic on a date or a timestamp, other than with an interval,"));
        }
        // NULL takes the type of the other operand.
        let [left, right] = operands;
        let left = if left.ty.is_none() { self.convert(left, right.ty.as_ref())? } else { left };
        let right = if right.ty.is_none() { self.convert(right, left.ty.as_ref())? } else { right };
        let [left, right] = [self.number(left)?, self.number(right)?];

        let wider = wider_number(&left.type_or(Type::Double), &right.type_or(Type::Double));
        let has_literal = left.as_integer().is_some() || right.as_integer().is_some();
        let ty = match (operator, Digits::of_operand(&left).zip(Digits::of_operand(&right))) {
            (IntegerDivide | BitwiseAnd | BitwiseOr | BitwiseXor, _) if !wider.is_integer() => {
                return Err(Error::unsupported("DIV or a bitwise operator on a value that is not an integer"));
            }
            (_, Some(digits)) if !wider.is_integer() => {
                return self.decimal_arithmetic(operator, [left, right], digits.into());
            }
            (Divide, _) => Type::Double,
            (IntegerDivide, _) => Type::BigInt,
            // Hive would wrap around in 32 bits. We compute in 64 instead, so that the result is right.
            (Add | Subtract | Multiply, _) if has_literal && wider.is_integer() => Type::BigInt,
            _ => wider,
        };
        let [left, right] = [self.cast(left, &ty)?, self.cast(right, &ty)?];
        let (operator, right) = match operator {
            Add => (Operator::Plus, right),
            Subtract => (Operator::Minus, right),
            Multiply => (Operator::Multiply, right),
            Divide | IntegerDivide => (Operator::Divide, self.unless_zero(right, &ty)),
            Remainder => (Operator::Modulo, self.unless_zero(right, &ty)),
            BitwiseAnd => (Operator::BitwiseAnd, right),
            BitwiseOr => (Operator::BitwiseOr, right),
            BitwiseXor => (Operator::BitwiseXor, right),
        };
        Ok(Value::new(binary_expr(left.expr, operator, right.expr), ty))
    }

    /// Replaces zero by null, so that a division by zero gives null.
    fn unless_zero(&self, divisor: Value, ty: &Type) -> Value {
        self.kernel("unless_zero", [divisor], ty.clone(), |arrays| {
            let doubles = cast(&arrays[0], &DataType::Float64)?;
            let is_zero = BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), |number| number == 0.0);
            Ok(nullif(&arrays[0], &is_zero)?)
        })
    }

    pub fn negate(&self, operand: Value) -> Result<Value> {
        let number = self.number(operand)?;
        Ok(number.with_expr(Expr::Negative(Box::new(number.expr.clone()))))
    }

    /// Computes `time + INTERVAL count unit`, or the same with a minus. A date stays a date only if the unit is a month
    /// or a year, and otherwise becomes a timestamp.
    pub fn shift(&self, [time, count]: [Value; 2], unit: TimeUnit, is_subtracted: bool) -> Result<Value> {
        let ty = match &time.ty {
            Some(Type::Date) if matches!(unit, TimeUnit::Months(_)) => Type::Date,
            Some(Type::Instant) => Type::Instant,
            Some(ty) if !is_time(ty) && !ty.is_text() => {
                return Err(Error::invalid(format_args!(
                    "an interval cannot be added to a {ty}; if the unit is meant as an alias, write AS before it"
                )));
            }
            _ => Type::Timestamp,
        };
        let count = self.cast(count, &Type::decimal(18, 6)?)?;
        if count.expr.as_literal().is_some_and(|count| count.is_null()) {
            return Err(Error::invalid("the length of an interval must be a number"));
        }
        let sign = if is_subtracted { -1 } else { 1 };
        let interval = move |millionths: i128| {
            let (months, microseconds) = match unit {
                TimeUnit::Months(months) => (sign * millionths * i128::from(months) / 1_000_000, 0),
                TimeUnit::Seconds(seconds) => (0, sign * millionths * i128::from(seconds)),
            };
            let days = microseconds / MICROSECONDS_PER_DAY;
            let nanoseconds = microseconds % MICROSECONDS_PER_DAY * 1000;
            match days.abs().max(months.abs() * 28) <= MAX_INTERVAL_DAYS {
                true => Ok(IntervalMonthDayNano::new(months as i32, days as i32, nanoseconds as i64)),
                false => Err(Error::invalid("an interval is longer than 10,000 years")),
            }
        };
        let name = format!("shift by {sign} × {unit:?}").to_lowercase();
        Ok(self.kernel(name, [self.cast(time, &ty)?, count], ty, move |arrays| {
            let counts = arrays[1].as_primitive::<Decimal128Type>().iter();
            let intervals: IntervalMonthDayNanoArray =
                counts.map(|count| count.map(interval).transpose()).collect::<Result<_>>()?;
            Ok(numeric::add(&arrays[0], &intervals)?)
        }))
    }
}
