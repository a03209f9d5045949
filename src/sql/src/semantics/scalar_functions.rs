//! Hive's functions that cannot be put together from DataFusion's.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, Int32Array, StringArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
    create_udf, lit,
};

/// `hive_substr(text, position, length)`. Positions 0 and 1 are both the first, and a negative one counts from the end.
pub fn substr() -> Arc<ScalarUDF> {
    let part = |text: &str, position: i64, length: i64| -> Option<String> {
        let start = if position < 0 {
            usize::try_from(text.chars().count() as i64 + position).ok()?
        } else {
            (position.max(1) - 1) as usize
        };
        Some(text.chars().skip(start).take(length.try_into().ok()?).collect())
    };
    let run = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let rows = arrays[0]
            .as_string::<i32>()
            .iter()
            .zip(arrays[1].as_primitive::<Int64Type>())
            .zip(arrays[2].as_primitive::<Int64Type>());
        let parts: StringArray =
            rows.map(|((text, position), length)| Some(part(text?, position?, length?).unwrap_or_default())).collect();
        Ok(ColumnarValue::Array(Arc::new(parts)))
    };
    let arguments = vec![DataType::Utf8, DataType::Int64, DataType::Int64];
    Arc::new(create_udf("hive_substr", arguments, DataType::Utf8, Volatility::Immutable, Arc::new(run)))
}

/// Hive rounds a float's shortest text, half up, so that 1.005 gives 1.01.
pub fn round_float(arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
    let [value, digits @ ..] = arguments else { return plan_err!("round needs a value") };
    let round = |value: f64, digits: i64| -> Option<f64> {
        let text = format!("{:e}", value.abs());
        let (mantissa, exponent) = text.split_once('e')?;
        let (figures, kept) =
            (mantissa.replace('.', ""), exponent.parse::<i64>().ok()?.checked_add(digits)?.checked_add(1)?);
        let Ok(kept) = usize::try_from(kept) else { return Some(0.0) };
        let up = u64::from(*figures.as_bytes().get(kept)? >= b'5');
        let whole = figures[..kept].parse::<u64>().unwrap_or(0) + up;
        Some(if whole == 0 { 0.0 } else { format!("{whole}e{}", -digits).parse::<f64>().ok()?.copysign(value) })
    };
    let run = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let rows = arrays[0].as_primitive::<Float64Type>().iter().zip(arrays[1].as_primitive::<Int64Type>());
        let rounded: Float64Array = rows.map(|(value, digits)| round(value?, digits?).or(value)).collect();
        Ok(ColumnarValue::Array(Arc::new(rounded)))
    };
    let function = create_udf(
        "round_float",
        vec![DataType::Float64, DataType::Int64],
        DataType::Float64,
        Volatility::Immutable,
        Arc::new(run),
    );
    let (own_type, digits) = (value.get_type(schema)?, digits.first().cloned().unwrap_or(lit(0)));
    let wide = if own_type == DataType::Float64 {
        value.clone()
    } else {
        cast(cast(value.clone(), DataType::Utf8), DataType::Float64)
    };
    Ok(cast(function.call(vec![wide, cast(digits, DataType::Int64)]), own_type))
}

/// The number of elements of an array or a map, and -1 for a null.
pub fn size() -> Arc<ScalarUDF> {
    Arc::new(Size(Signature::any(1, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Size(Signature);

impl ScalarUDFImpl for Size {
    fn name(&self) -> &str {
        "size"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int32)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        let offsets = match values.data_type() {
            DataType::List(_) => values.as_list::<i32>().offsets(),
            DataType::Map(..) => values.as_map().offsets(),
            _ => return plan_err!("size needs an array or a map"),
        };
        let sizes =
            offsets.lengths().enumerate().map(|(row, length)| if values.is_null(row) { -1 } else { length as i32 });
        Ok(ColumnarValue::Array(Arc::new(Int32Array::from_iter_values(sizes))))
    }
}
