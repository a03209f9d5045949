//! Hive divides decimals to more digits than DataFusion, and rounds them half up.

use std::sync::Arc;

use arrow::array::{AsArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, i256};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, cast, create_udf};

use crate::error::{external, unsupported};

const MOST_DIGITS: i32 = 38;
const LEAST_SCALE: i32 = 6;

fn precision_and_scale(operand: &Expr, ty: &DataType) -> Result<(i32, i32)> {
    Ok(match (operand, ty) {
        (Expr::Literal(ScalarValue::Int64(Some(value)), _), _) => (value.unsigned_abs().to_string().len() as i32, 0),
        (_, DataType::Decimal128(precision, scale @ 0..)) => ((*precision).into(), (*scale).into()),
        (_, DataType::Int8) => (3, 0),
        (_, DataType::Int16) => (5, 0),
        (_, DataType::Int32) => (10, 0),
        (_, DataType::Int64) => (19, 0),
        _ => return Err(external(unsupported(format_args!("dividing a {ty}")))),
    })
}

pub fn divide_decimals([left, right]: [Expr; 2], types: &[DataType; 2]) -> Result<Expr> {
    let (dividend, divisor) = (precision_and_scale(&left, &types[0])?, precision_and_scale(&right, &types[1])?);
    let whole = dividend.0 - dividend.1 + divisor.1;
    let wanted = LEAST_SCALE.max(dividend.1 + divisor.0 + 1);
    let scale = wanted.min(LEAST_SCALE.max(MOST_DIGITS - whole));
    let precision = MOST_DIGITS.min(whole + scale);

    let decimal = |(precision, scale): (i32, i32)| DataType::Decimal128(precision as u8, scale as i8);
    let (result, shift) = (decimal((precision, scale)), (scale + divisor.1 - dividend.1) as u32);
    let quotient = move |dividend: i128, divisor: i128| {
        let doubled = i256::from_i128(dividend)
            .checked_mul(i256::from_i128(10).checked_pow(shift)?)?
            .checked_mul(i256::from_i128(2))?;
        let doubled = doubled.checked_div(i256::from_i128(divisor))?;
        let rounded = doubled.checked_add(doubled.signum())?.checked_div(i256::from_i128(2))?.to_i128()?;
        (rounded.unsigned_abs() < 10_u128.pow(precision as u32)).then_some(rounded)
    };
    let own_result = result.clone();
    let divide = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let pairs = arrays[0].as_primitive::<Decimal128Type>().iter().zip(arrays[1].as_primitive::<Decimal128Type>());
        let quotients: Decimal128Array = pairs.map(|(dividend, divisor)| quotient(dividend?, divisor?)).collect();
        Ok(ColumnarValue::Array(Arc::new(quotients.with_data_type(own_result.clone()))))
    };
    let function = create_udf(
        "divide",
        vec![decimal(dividend), decimal(divisor)],
        result,
        Volatility::Immutable,
        Arc::new(divide),
    );
    Ok(function.call(vec![cast(left, decimal(dividend)), cast(right, decimal(divisor))]))
}
