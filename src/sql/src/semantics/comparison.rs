//! Comparisons, IN and BETWEEN, and the keys by which rows are sorted, grouped and joined. The operands are converted
//! to the common type that `types` finds. Where it can, a column stays unconverted, so that `pruning` recognizes it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    Expr, Operator, binary_expr, lit, {self},
};
use hive_acid::partitions::NULL_PARTITION;
use hive_acid::{Error, Result, Type};

use super::arithmetic::MICROSECONDS_PER_DAY;
use super::{Context, Digits, MixedList, Value, choice_type, comparison_type, kernel};
use crate::syntax::tree::{Comparison, Place};

/// The name of the function that `canonical` calls, by which `pruning` recognizes it.
pub const CANONICAL_FLOAT: &str = "canonical";
/// The name of the function that replaces null by `__HIVE_DEFAULT_PARTITION__`, by which `pruning` recognizes it.
pub const DEFAULT_PARTITION_NAME: &str = "or_default_partition";
/// A precision that holds any two of Hive's decimals at a common scale.
const WIDE_DIGITS: u8 = 76;

/// If `expr` is a float, turns -0.0 into 0.0 and every NaN into the same NaN. Arrow compares floats by their bits, and
/// Hive does not.
pub fn canonical(expr: Expr, ty: &DataType) -> Expr {
    if !ty.is_floating() {
        return expr;
    }
    let run = |arrays: &[ArrayRef]| -> Result<ArrayRef> {
        // Adding zero turns -0.0 into 0.0.
        Ok(match arrays[0].as_primitive_opt::<Float32Type>() {
            Some(floats) => Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 })),
            None => {
                let doubles = arrays[0].as_primitive::<Float64Type>();
                Arc::new(doubles.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
            }
        })
    };
    kernel::call(CANONICAL_FLOAT.to_owned(), vec![expr], ty.clone(), Place::default(), Box::new(run))
}

/// Joins `operands` by `operator` in a balanced tree, so that a long chain needs little stack.
fn balanced(mut operands: Vec<Expr>, operator: Operator, if_empty: bool) -> Expr {
    if operands.len() < 2 {
        return operands.pop().unwrap_or(lit(if_empty));
    }
    let right = operands.split_off(operands.len() / 2);
    binary_expr(balanced(operands, operator, if_empty), operator, balanced(right, operator, if_empty))
}

pub fn conjunction(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    balanced(conditions.into_iter().collect(), Operator::And, true)
}

pub fn disjunction(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    balanced(conditions.into_iter().collect(), Operator::Or, false)
}

/// If the first value is a date and the others are timestamp literals at midnight, returns them all as dates. The first
/// then needs no cast, so that `day >= current_date - INTERVAL 7 DAY` can prune a scan.
fn as_dates(values: &[Value]) -> Option<Vec<Expr>> {
    let (tested, others) = values.split_first().filter(|(tested, _)| tested.ty == Some(Type::Date))?;
    let as_date = |other: &Value| match *other.expr.as_literal()? {
        ScalarValue::TimestampMicrosecond(Some(time), None) if i128::from(time) % MICROSECONDS_PER_DAY == 0 => {
            Some(lit(ScalarValue::Date32(Some((i128::from(time) / MICROSECONDS_PER_DAY) as i32))))
        }
        _ => None,
    };
    [Some(tested.expr.clone())].into_iter().chain(others.iter().map(as_date)).collect()
}

impl Value {
    /// Returns a partition column as Hive shows it, with the name of the default partition in place of null. Any other
    /// value is returned unchanged.
    pub fn naming_default_partition(self) -> Self {
        self.with_default_name.clone().map_or(self.clone(), |named| self.with_expr(*named))
    }

    /// The expression by which rows are sorted, grouped or joined.
    pub fn key(&self) -> Expr {
        canonical(self.expr.clone(), &self.arrow_type())
    }
}

impl Context {
    pub fn compare(&self, comparison: Comparison, left: Value, right: Value) -> Result<Value> {
        let ty = self.pair_type(&left, &right)?;
        self.compare_as(comparison, left, right, ty.as_ref())
    }

    /// Compares two values after converting both to `ty`.
    fn compare_as(&self, comparison: Comparison, left: Value, right: Value, ty: Option<&Type>) -> Result<Value> {
        let operator = match comparison {
            Comparison::Equal => Operator::Eq,
            Comparison::NotEqual => Operator::NotEq,
            Comparison::Less => Operator::Lt,
            Comparison::LessOrEqual => Operator::LtEq,
            Comparison::Greater => Operator::Gt,
            Comparison::GreaterOrEqual => Operator::GtEq,
            Comparison::NullSafeEqual => Operator::IsNotDistinctFrom,
        };
        // DataFusion's rules expect a literal on the right.
        let (operator, operands) = match operator.swap() {
            Some(swapped) if left.expr.as_literal().is_some() => (swapped, vec![right, left]),
            _ => (operator, vec![left, right]),
        };
        let keys = self.comparable(operands, ty)?;
        Ok(Value::condition(
            keys.into_iter().reduce(|left, right| binary_expr(left, operator, right)).unwrap_or_default(),
        ))
    }

    /// Returns the type in which two values are compared. A double cannot hold every bigint, so an integer and a string
    /// literal that spells an integer are compared as bigints, as they are in Hive.
    fn pair_type(&self, left: &Value, right: &Value) -> Result<Option<Type>> {
        let is_whole = |value: &Value| {
            value.has_type(Type::is_integer) || value.as_text().is_some_and(|text| text.parse::<i64>().is_ok())
        };
        let ty = comparison_type([left, right])?;
        Ok(if ty == Some(Type::Double) && is_whole(left) && is_whole(right) { Some(Type::BigInt) } else { ty })
    }

    /// Returns expressions of one Arrow type that compare as `values` do in `ty`. The first value is the tested one.
    fn comparable(&self, mut values: Vec<Value>, ty: Option<&Type>) -> Result<Vec<Expr>> {
        if let Some(ty @ (Type::Map(..) | Type::Union(_))) = ty {
            return Err(Error::unsupported(format_args!("comparing values of {ty}")));
        }
        if values.iter().any(|value| value.as_text() == Some(NULL_PARTITION)) {
            values = values.into_iter().map(Value::naming_default_partition).collect();
        }
        if values.iter().any(|value| matches!(value.ty, Some(Type::Char(_)))) {
            let unpadded =
                |value: Value| value.as_text().map_or(value.clone(), |text| Value::text(text.trim_end_matches(' ')));
            values = values.into_iter().map(unpadded).collect();
        }
        let digits = values.iter().filter_map(|value| Digits::of(value.ty.as_ref()?)).reduce(Digits::widest);
        let is_exact = ty.and_then(Digits::of).is_some();
        if is_exact && let Some(keys) = self.in_type_of_first(&values, ty) {
            return Ok(keys);
        }
        if ty == Some(&Type::Timestamp)
            && let Some(keys) = as_dates(&values)
        {
            return Ok(keys);
        }
        let key = |value: Value| match digits.filter(|digits| is_exact && !digits.fits()) {
            Some(digits) => {
                let number = if value.has_type(Type::is_number) { value } else { self.convert(value, ty)? };
                Ok(logical_expr::cast(number.expr, DataType::Decimal256(WIDE_DIGITS, digits.scale as i8)))
            }
            None => Ok(self.convert(value, ty)?.key()),
        };
        values.into_iter().map(key).collect()
    }

    /// Converts the other values to the type of the first, if they are literals which that type holds exactly. The
    /// first value then needs no cast, so the comparison can prune a scan.
    fn in_type_of_first(&self, values: &[Value], common: Option<&Type>) -> Option<Vec<Expr>> {
        let (tested, others) =
            values.split_first().filter(|(tested, _)| tested.has_type(|ty| Digits::of(ty).is_some()))?;
        let narrowed = |other: &Value| {
            let wide = if other.has_type(Type::is_number) {
                other.clone()
            } else {
                self.convert(other.clone(), common).ok()?
            };
            let literal = wide.expr.as_literal()?;
            let narrow = literal.cast_to(&tested.arrow_type()).ok()?;
            (narrow.cast_to(&literal.data_type()).ok()? == *literal).then(|| lit(narrow))
        };
        [Some(tested.expr.clone())].into_iter().chain(others.iter().map(narrowed)).collect()
    }

    /// Marks `value` as a partition column, which is null in the default partition and yet compares equal to that
    /// partition's name. Hive gives the name only to a text column that is long enough for it.
    pub fn partition_column(&self, value: Value) -> Value {
        let ty = match value.ty.clone() {
            Some(ty @ (Type::Varchar(length) | Type::Char(length))) if length as usize >= NULL_PARTITION.len() => ty,
            Some(Type::String) => Type::String,
            _ => return value,
        };
        let named = self.kernel(DEFAULT_PARTITION_NAME, [value.clone()], ty, |arrays| {
            let names = arrays[0].as_string::<i32>().iter().map(|name| Some(name.unwrap_or(NULL_PARTITION)));
            Ok(Arc::new(names.collect::<StringArray>()))
        });
        Value { with_default_name: Some(Box::new(named.expr)), ..value }
    }

    /// Returns the type in which each of `listed` is compared with `tested`. `is_range` is true for BETWEEN, and false
    /// for IN.
    fn list_types(&self, tested: &Value, listed: &[Value], is_range: bool) -> Result<Vec<Option<Type>>> {
        let all = || [tested].into_iter().chain(listed);
        let mixes =
            all().any(|value| value.has_type(Type::is_text)) && all().any(|value| value.has_type(Type::is_number));
        let lists_text = listed.iter().any(|value| value.has_type(Type::is_text));
        let as_text = match self.dialect.mixed_list {
            MixedList::AsText => mixes && !is_range,
            MixedList::AsTestedValue => mixes && !is_range && tested.has_type(Type::is_text),
            MixedList::PairwiseIfCertain if mixes && !is_range && tested.has_type(Type::is_text) && lists_text => {
                return Err(Error::invalid(
                    "in Hive 3, a string IN a list of strings and numbers has no certain result: quote the numbers",
                ));
            }
            MixedList::Pairwise | MixedList::PairwiseIfCertain => false,
        };
        match as_text {
            true => Ok(vec![comparison_type(all()).and_then(|_| choice_type(all()))?; listed.len()]),
            false => listed.iter().map(|value| self.pair_type(tested, value)).collect(),
        }
    }

    /// Builds `tested IN (listed)`. Literals that are compared in the same type share one list, and any other value is
    /// compared by `=`.
    pub fn in_list(&self, tested: Value, listed: Vec<Value>) -> Result<Value> {
        let mut lists: Vec<(Option<Type>, Vec<Value>)> = Vec::new();
        let mut tests = Vec::new();
        for (ty, value) in self.list_types(&tested, &listed, false)?.into_iter().zip(listed) {
            match lists.iter_mut().find(|(known, _)| *known == ty) {
                _ if value.expr.as_literal().is_none() || value.has_type(Type::is_nested) => {
                    tests.push(self.compare_as(Comparison::Equal, tested.repeated()?, value, ty.as_ref())?.expr)
                }
                Some((_, list)) => list.push(value),
                None => lists.push((ty, vec![tested.repeated()?, value])),
            }
        }
        for (ty, values) in lists {
            let mut keys = self.comparable(values, ty.as_ref())?;
            let list = keys.split_off(1);
            tests.extend(keys.pop().map(|tested| tested.in_list(list, false)));
        }
        Ok(Value::condition(disjunction(tests)))
    }

    pub fn between(&self, [tested, low, high]: [Value; 3]) -> Result<Value> {
        let types = self.list_types(&tested, &[low.clone(), high.clone()], true)?;
        let is_above = self.compare_as(Comparison::GreaterOrEqual, tested.repeated()?, low, types[0].as_ref())?;
        let is_below = self.compare_as(Comparison::LessOrEqual, tested, high, types[1].as_ref())?;
        Ok(Value::condition(is_above.expr.and(is_below.expr)))
    }

    /// Compares `(a, b)` with `(c, d)`. The first pair that differs decides their order.
    pub fn compare_rows(&self, comparison: Comparison, left: &[Value], right: &[Value]) -> Result<Value> {
        use Comparison::*;
        if left.len() != right.len() {
            return Err(Error::invalid(format_args!("{} values are compared with {}", left.len(), right.len())));
        }
        let pairs = |comparison: Comparison| -> Result<Vec<Expr>> {
            left.iter()
                .zip(right)
                .map(|(left, right)| Ok(self.compare(comparison, left.repeated()?, right.repeated()?)?.expr))
                .collect()
        };
        let strict = match comparison {
            Equal | NullSafeEqual => return Ok(Value::condition(conjunction(pairs(comparison)?))),
            NotEqual => return Ok(Value::condition(disjunction(pairs(comparison)?))),
            Less | LessOrEqual => Less,
            Greater | GreaterOrEqual => Greater,
        };
        let from_the_end = pairs(strict)?.into_iter().zip(pairs(Equal)?).rev();
        let decide = |later: Expr, (decides, is_equal): (Expr, Expr)| decides.or(is_equal.and(later));
        Ok(Value::condition(from_the_end.fold(lit(comparison != strict), decide)))
    }
}
