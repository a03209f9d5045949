//! Operators whose result, or its type, is another in Hive.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator::*;
use hive_acid::Type;

use super::cast::Cast;
use super::comparison::common_type;
use super::decimal_division::divide_decimals;
use crate::error::{external, unsupported};

#[derive(Debug)]
pub struct Arithmetic(pub Cast);

/// Dividing by zero gives null.
fn unless_zero(divisor: Expr) -> Result<Expr> {
    when(
        datafusion::functions::math::expr_fn::iszero(datafusion::logical_expr::cast(
            divisor.clone(),
            DataType::Float64,
        ))
        .is_false(),
        divisor,
    )
    .end()
}

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide | StringConcat) {
            return Ok(PlannerResult::Original(expr));
        }
        let RawBinaryExpr { op, left, right } = expr;
        let types = [left.get_type(schema)?, right.get_type(schema)?];
        if types.iter().any(DataType::is_temporal) && op != StringConcat {
            return match types.iter().any(|ty| matches!(ty, DataType::Interval(_))) {
                true => Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
                false => Err(external(unsupported(format_args!(
                    "{op} on a date or a timestamp, other than with an interval,"
                )))),
            };
        }
        let is_exact = types.iter().all(|ty| ty.is_decimal() || ty.is_integer());
        let common = match op {
            StringConcat => {
                let text = |operand| self.0.function().call(vec![operand, lit("string")]);
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left: text(left), right: text(right) }));
            }
            Divide if is_exact && types.iter().any(DataType::is_decimal) => {
                return divide_decimals([left, right], &types).map(PlannerResult::Planned);
            }
            Divide => Some(Type::Double),
            MyIntegerDivide if types.iter().all(DataType::is_integer) => Some(Type::BigInt),
            MyIntegerDivide => return Err(external(unsupported("DIV on other than integers"))),
            _ if types.iter().any(DataType::is_string) => Some(Type::Double),
            _ => common_type(&types),
        };
        let (left, right) = match &common {
            Some(common) => (self.0.to(left, &types[0], common), self.0.to(right, &types[1], common)),
            None => (left, right),
        };
        Ok(match op {
            Divide | MyIntegerDivide => PlannerResult::Planned(left / unless_zero(right)?),
            Modulo => PlannerResult::Planned(left % unless_zero(right)?),
            _ => PlannerResult::Original(RawBinaryExpr { op, left, right }),
        })
    }

    /// Arrays count from 0.
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match (&access.field_access, access.expr.get_type(schema)?) {
            (GetFieldAccess::ListIndex { key }, DataType::List(_)) => {
                let position = when(key.clone().gt_eq(lit(0)), *key.clone() + lit(1_i64)).end()?;
                Ok(PlannerResult::Planned(array_element(access.expr, position)))
            }
            _ => Ok(PlannerResult::Original(access)),
        }
    }
}
