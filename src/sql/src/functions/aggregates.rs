//! Hive's aggregate functions, built from DataFusion's with Hive's result types. The same definition serves for GROUP
//! BY and for OVER: the binder's `Aggregator` decides where the calls go.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use arrow::row::{RowConverter, SortField};
use datafusion::functions_aggregate::{average, correlation, count, covariance, min_max, stddev, sum, variance};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition, cast, lit};
use hive_acid::{Error, Form, Result, Type};

use super::{Entry, OverRows, only};
use crate::engine::sliding::without_subtraction;
use crate::semantics::{Context, Digits, MAX_DIGITS, Value};
use crate::syntax::tree::Arithmetic;

pub const ALL: &[Entry<OverRows>] = &[
    ("count([value, …])", "The number of rows in which no value is null. Several values need DISTINCT", count),
    ("sum(number)", "The sum", |aggregator, arguments| aggregator.sum(only(arguments)?)),
    ("avg(number)", "The mean", avg),
    ("min(value)", "The least value", |aggregator, arguments| {
        min_or_max(aggregator, min_max::min_udaf(), only(arguments)?)
    }),
    ("max(value)", "The greatest value", |aggregator, arguments| {
        min_or_max(aggregator, min_max::max_udaf(), only(arguments)?)
    }),
    ("stddev|std|stddev_pop(number)", "The standard deviation of a population", |aggregator, arguments| {
        aggregator.of_doubles(stddev::stddev_pop_udaf(), only(arguments)?)
    }),
    ("variance|var_pop(number)", "The variance of a population", |aggregator, arguments| {
        aggregator.of_doubles(variance::var_pop_udaf(), only(arguments)?)
    }),
    ("stddev_samp(number)", "The standard deviation of a sample", |aggregator, arguments| {
        of_sample(aggregator, stddev::stddev_udaf(), only(arguments)?)
    }),
    ("var_samp(number)", "The variance of a sample", |aggregator, arguments| {
        of_sample(aggregator, variance::var_samp_udaf(), only(arguments)?)
    }),
    ("covar_pop(number, number)", "The covariance of a population", |aggregator, arguments| {
        of_pairs(aggregator, covariance::covar_pop_udaf(), arguments)
    }),
    ("covar_samp(number, number)", "The covariance of a sample", |aggregator, arguments| {
        of_pairs(aggregator, covariance::covar_samp_udaf(), arguments)
    }),
    ("corr(number, number)", "Pearson's correlation", |aggregator, arguments| {
        of_pairs(aggregator, correlation::corr_udaf(), arguments)
    }),
];

/// The greatest precision that is summed in 128 bits, which hold a sum of 10¹⁴ such decimals. Wider ones use 256 bits.
const MAX_NARROW_DIGITS: u8 = 24;

/// Lets the definition of an aggregate or a window function add calls to the query. One of Hive's functions may need
/// several of DataFusion's over the same rows, as `avg` needs a sum and a count.
pub struct Aggregator<'a> {
    pub context: &'a Context,
    pub is_distinct: bool,
    /// Whether the function is called over a window whose frame loses rows as it moves.
    pub is_sliding: bool,
    /// Adds a call of one of DataFusion's functions to the query, and returns the column of its results.
    pub add_call: &'a mut dyn FnMut(WindowFunctionDefinition, Vec<Expr>) -> Expr,
}

impl Aggregator<'_> {
    pub(super) fn call(
        &mut self,
        function: impl Into<WindowFunctionDefinition>,
        arguments: Vec<Expr>,
        ty: Type,
    ) -> Value {
        Value::new((self.add_call)(function.into(), arguments), ty)
    }

    /// Returns the arguments for a call on `value`. Under DISTINCT, floats that Hive takes for equal are made equal.
    fn argument(&self, value: Value) -> Vec<Expr> {
        vec![if self.is_distinct { value.key() } else { value.expr }]
    }

    fn count(&mut self, value: Value) -> Value {
        self.call(count::count_udaf(), self.argument(value), Type::BigInt)
    }

    /// Calls `function` on `value` as a double.
    fn of_doubles(&mut self, function: Arc<AggregateUDF>, value: Value) -> Result<Value> {
        Ok(self.call_on_doubles(function, self.argument(self.context.double(value)?)))
    }

    fn call_on_doubles(&mut self, function: Arc<AggregateUDF>, arguments: Vec<Expr>) -> Value {
        let function = if self.is_sliding && !self.is_distinct { without_subtraction(function) } else { function };
        self.call(function, arguments, Type::Double)
    }

    /// Sums integers as a bigint, decimals with ten more digits, and anything else as a double.
    fn sum(&mut self, value: Value) -> Result<Value> {
        let number = self.context.number(value)?;
        match number.type_or(Type::Double) {
            Type::Decimal { precision, scale } => {
                let ty = Type::Decimal { precision: MAX_DIGITS.min(precision + 10), scale };
                if precision <= MAX_NARROW_DIGITS {
                    return Ok(self.call(sum::sum_udaf(), vec![number.expr], ty));
                }
                // Arrow's cast would check the precision of each value, which takes longer than the sum.
                let wide_type = DataType::Decimal256(precision + 10, scale as i8);
                let widened = self.context.kernel_of_arrow_type("widen", [number], wide_type.clone(), move |arrays| {
                    let values = arrays[0].as_primitive::<Decimal128Type>().unary::<_, Decimal256Type>(i256::from_i128);
                    Ok(Arc::new(values.with_data_type(wide_type.clone())))
                });
                let wide = self.call(sum::sum_udaf(), vec![widened], ty.clone());
                Ok(self.context.kernel("narrow", [wide], ty.clone(), move |arrays| {
                    let checked = CastOptions { safe: false, ..CastOptions::default() };
                    let narrow = cast_with_options(&arrays[0], &ty.to_arrow(Form::Presented), &checked);
                    narrow.map_err(|_| Error::invalid(format_args!("a sum does not fit {ty}")))
                }))
            }
            ty if ty.is_integer() => {
                Ok(self.call(sum::sum_udaf(), vec![self.context.bigint(number)?.expr], Type::BigInt))
            }
            _ => self.of_doubles(sum::sum_udaf(), number),
        }
    }
}

/// Builds `avg`. The average of a decimal has four more fraction digits, and is rounded.
fn avg(aggregator: &mut Aggregator, arguments: Vec<Value>) -> Result<Value> {
    let value = only(arguments)?;
    let Some(Type::Decimal { precision, scale }) = value.ty else {
        return aggregator.of_doubles(average::avg_udaf(), value);
    };
    let context = aggregator.context;
    let operands = [aggregator.sum(value.repeated()?)?, context.cast(aggregator.count(value), &Type::decimal(19, 0)?)?];
    Ok(context.compute_decimals(
        Arithmetic::Divide,
        operands,
        Digits { whole: precision - scale, scale: scale + 4 }.decimal(0),
        false,
    ))
}

/// Builds `min` or `max`, whichever `function` is.
fn min_or_max(aggregator: &mut Aggregator, function: Arc<AggregateUDF>, value: Value) -> Result<Value> {
    if value.has_type(|ty| matches!(ty, Type::Map(..) | Type::Union(_))) {
        return Err(Error::unsupported(format_args!("comparing values of {}", value.type_name())));
    }
    if !value.arrow_type().is_floating() {
        return Ok(value.with_expr((aggregator.add_call)(function.into(), vec![value.expr.clone()])));
    }
    // DataFusion's result for floats depends on where in a group a NaN comes. Floats are therefore mapped to integers
    // of the same order, and the result is mapped back.
    let context = aggregator.context;
    let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let double = context.double(value.clone())?;
    let ranks = context.kernel("rank_of_double", [double.with_expr(double.key())], Type::BigInt, move |arrays| {
        Ok(Arc::new(arrays[0].as_primitive::<Float64Type>().unary::<_, Int64Type>(|x| flip(x.to_bits() as i64))))
    });
    let rank = aggregator.call(function, vec![ranks.expr], Type::BigInt);
    let result = context.kernel("double_of_rank", [rank], Type::Double, move |arrays| {
        Ok(Arc::new(
            arrays[0].as_primitive::<Int64Type>().unary::<_, Float64Type>(|rank| f64::from_bits(flip(rank) as u64)),
        ))
    });
    Ok(value.with_expr(cast(result.expr, value.arrow_type())))
}

/// Builds `stddev_samp` or `var_samp`. For a single value, the dialect decides between 0 and null.
fn of_sample(aggregator: &mut Aggregator, function: Arc<AggregateUDF>, value: Value) -> Result<Value> {
    let context = aggregator.context;
    let result = aggregator.of_doubles(function, value.repeated()?)?;
    if !context.dialect.one_value_has_variance {
        return Ok(result);
    }
    let has_one_value = aggregator.count(context.double(value)?).expr.eq(lit(1_i64));
    context.choose(vec![(has_one_value, Value::integer(0))], result)
}

/// Builds `count`. Several values are encoded as one, which is null if any of them is.
fn count(aggregator: &mut Aggregator, mut arguments: Vec<Value>) -> Result<Value> {
    if arguments.len() < 2 {
        return Ok(aggregator.count(arguments.pop().unwrap_or(Value::condition(lit(true)))));
    }
    if !aggregator.is_distinct {
        return Err(Error::invalid("count takes several values only with DISTINCT"));
    }
    let keys = arguments.iter().map(|argument| argument.with_expr(argument.key()));
    let encoded = aggregator.context.kernel("encoded_row", keys, Type::Binary, |arrays| {
        let converter =
            RowConverter::new(arrays.iter().map(|array| SortField::new(array.data_type().clone())).collect())?;
        let rows = converter.convert_columns(arrays)?;
        let encoded = |row: usize| arrays.iter().all(|array| array.is_valid(row)).then(|| rows.row(row).data());
        Ok(Arc::new((0..rows.num_rows()).map(encoded).collect::<BinaryArray>()))
    });
    Ok(aggregator.count(encoded))
}

/// Calls `function` on two values as doubles.
fn of_pairs(aggregator: &mut Aggregator, function: Arc<AggregateUDF>, arguments: Vec<Value>) -> Result<Value> {
    if aggregator.is_distinct {
        return Err(Error::unsupported("DISTINCT in an aggregate of pairs"));
    }
    let doubles = arguments.into_iter().map(|argument| Ok(aggregator.context.double(argument)?.expr));
    let doubles = doubles.collect::<Result<_>>()?;
    Ok(aggregator.call_on_doubles(function, doubles))
}
