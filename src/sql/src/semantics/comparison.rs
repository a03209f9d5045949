//! The type in which Hive compares values of different types.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use hive_acid::Type;

use super::cast::Cast;
use super::type_of;

#[derive(Debug)]
pub struct Comparisons(pub Cast);

/// The type that mixed operands are brought to, where DataFusion would choose another.
pub fn common_type(types: &[DataType]) -> Option<Type> {
    let any = |test: fn(&DataType) -> bool| types.iter().any(test);
    let (text, date) = (any(DataType::is_string), any(|ty| *ty == DataType::Date32));
    if any(|ty| matches!(ty, DataType::Timestamp(_, None))) && (text || date) {
        Some(Type::Timestamp)
    } else if date && text {
        Some(Type::Date)
    } else if text && any(DataType::is_numeric) {
        Some(Type::Double)
    } else if any(DataType::is_floating) && any(DataType::is_decimal) {
        Some(if any(|ty| *ty == DataType::Float64) { Type::Double } else { Type::Float })
    } else {
        None
    }
}

impl FunctionRewrite for Comparisons {
    fn name(&self) -> &str {
        "hive_comparisons"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let mut operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                vec![&mut binary.left, &mut binary.right]
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(list) => [list.expr.as_mut()].into_iter().chain(&mut list.list).collect(),
            _ => return Ok(Transformed::no(expr)),
        };
        let Ok(fields) = operands.iter().map(|operand| Ok(operand.to_field(schema)?.1)).collect::<Result<Vec<_>>>()
        else {
            return Ok(Transformed::no(expr));
        };
        let types: Vec<DataType> = fields.iter().map(|field| field.data_type().clone()).collect();
        let has_char = fields.iter().any(|field| matches!(type_of(field), Ok(Type::Char(_))));
        let mut common = common_type(&types);
        // A double cannot hold every bigint, and Hive, too, reads such a literal as one.
        let is_whole = |(operand, ty): (&&mut Expr, &DataType)| match operand {
            Expr::Literal(ScalarValue::Utf8(Some(text)), _) => text.parse::<i64>().is_ok(),
            _ => ty.is_integer(),
        };
        if common.is_some() && operands.iter().zip(&types).all(is_whole) {
            common = Some(Type::BigInt);
        }
        for (operand, ty) in operands.iter_mut().zip(&types) {
            match (&common, &mut **operand) {
                (Some(common), operand) => *operand = self.0.to(std::mem::take(operand), ty, common),
                (None, Expr::Literal(ScalarValue::Utf8(Some(text)), _)) if has_char => {
                    text.truncate(text.trim_end_matches(' ').len())
                }
                _ => {}
            }
        }
        Ok(Transformed::new_transformed(expr, common.is_some() || has_char))
    }
}
