//! Hive's functions, in terms of DataFusion's. One that is not here is refused, since its namesake may differ.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array};
use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

/// Hive's name, and DataFusion's for the same.
const RENAMED: [(&str, &str); 8] = [
    ("array", "make_array"),
    ("nvl", "coalesce"),
    ("ucase", "upper"),
    ("lcase", "lower"),
    ("std", "stddev_pop"),
    ("stddev", "stddev_pop"),
    ("variance", "var_pop"),
    ("array_contains", "array_has"),
];

const SAME: &str = "abs avg coalesce count cume_dist current_date dense_rank first_value instr lag last_value lead lower map_keys \
    map_values max min named_struct ntile nullif percent_rank rank repeat replace reverse round row_number size stddev_pop \
    stddev_samp sum upper var_pop var_samp";

/// The names, the number of arguments, and the expression that they go into.
const TEMPLATES: [(&str, usize, &str); 28] = [
    ("if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("isnull", 1, "$1 IS NULL"),
    ("isnotnull", 1, "$1 IS NOT NULL"),
    ("length char_length character_length", 1, "character_length(hive_cast($1, 'string'))"),
    ("ltrim", 1, "ltrim($1)"),
    ("rtrim", 1, "rtrim($1)"),
    (
        "substr substring",
        2,
        "CASE WHEN $2 > 0 THEN substr($1, $2) WHEN $2 = 0 THEN $1 WHEN -$2 > character_length($1) THEN '' ELSE right($1, -$2) END",
    ),
    ("substr substring", 3, "left(hive_substr($1, $2), CASE WHEN $3 < 0 THEN 0 ELSE $3 END)"),
    ("pmod", 2, "($1 % $2 + $2) % $2"),
    ("pow power", 2, "power(hive_cast($1, 'double'), hive_cast($2, 'double'))"),
    ("sqrt", 1, "sqrt(CASE WHEN $1 >= 0 THEN hive_cast($1, 'double') END)"),
    ("ln log", 1, "ln(CASE WHEN $1 > 0 THEN hive_cast($1, 'double') END)"),
    ("exp", 1, "exp(hive_cast($1, 'double'))"),
    ("floor", 1, "hive_cast(`floor`($1), 'bigint')"),
    ("ceil ceiling", 1, "hive_cast(`ceil`($1), 'bigint')"),
    ("current_timestamp", 0, "hive_cast(date_trunc('millisecond', now()), 'timestamp')"),
    ("to_date", 1, "hive_cast($1, 'date')"),
    ("year", 1, "date_part('year', hive_cast($1, 'date'))"),
    ("quarter", 1, "date_part('quarter', hive_cast($1, 'date'))"),
    ("month", 1, "date_part('month', hive_cast($1, 'date'))"),
    ("day dayofmonth", 1, "date_part('day', hive_cast($1, 'date'))"),
    ("hour", 1, "date_part('hour', hive_cast($1, 'timestamp'))"),
    ("minute", 1, "date_part('minute', hive_cast($1, 'timestamp'))"),
    ("second", 1, "date_part('second', hive_cast($1, 'timestamp'))"),
    ("date_add", 2, "arrow_cast(arrow_cast(hive_cast($1, 'date'), 'Int32') + hive_cast($2, 'int'), 'Date32')"),
    ("date_sub", 2, "arrow_cast(arrow_cast(hive_cast($1, 'date'), 'Int32') - hive_cast($2, 'int'), 'Date32')"),
    ("datediff", 2, "arrow_cast(hive_cast($1, 'date'), 'Int32') - arrow_cast(hive_cast($2, 'date'), 'Int32')"),
    ("rlike regexp", 2, "regexp_like($1, $2)"),
];

pub enum Translation {
    Name(&'static str),
    Template(String),
}

pub fn translate(name: &str, arguments: usize) -> Option<Translation> {
    let placeholders = |first: usize, step: usize, separator: &str| {
        (first..=arguments).step_by(step).map(|n| format!("${n}")).collect::<Vec<_>>().join(separator)
    };
    let template = |name: &str, arguments| {
        TEMPLATES.iter().find(|(names, count, _)| *count == arguments && names.split(' ').any(|own| own == name))
    };
    let same = SAME
        .split(' ')
        .find(|same| *same == name)
        .or_else(|| RENAMED.iter().find(|(own, _)| *own == name).map(|(_, other)| *other));
    Some(match name {
        _ if let Some(name) = same => Translation::Name(name),
        "concat" if arguments > 0 => Translation::Template(format!("'' || {}", placeholders(1, 1, " || "))),
        "map" if arguments.is_multiple_of(2) => Translation::Template(format!(
            "`map`(make_array({}), make_array({}))",
            placeholders(1, 2, ", "),
            placeholders(2, 2, ", ")
        )),
        _ => {
            Translation::Template(template(name, arguments)?.2.replace("hive_substr($1, $2)", template("substr", 2)?.2))
        }
    })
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
