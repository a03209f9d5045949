//! From DataFusion's filters to the predicates that prune a scan.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use hive_acid::internal::{scalar_at, store};
use hive_acid::{Comparison, Field, Form, Predicate, Scalar};

/// Every row that passes `filters` meets the result. What cannot be said in a predicate is left out.
pub fn predicate(filters: &[Expr], fields: &[Field]) -> Predicate {
    Predicate::And(filters.iter().filter_map(|filter| translate(filter, fields)).collect())
}

fn translate(filter: &Expr, fields: &[Field]) -> Option<Predicate> {
    let column =
        |expr: &Expr| fields.iter().find(|field| expr.try_as_col().is_some_and(|column| column.name == field.name));
    let is = |expr: &Expr, value: bool| Some(Predicate::In(column(expr)?.name.clone(), vec![Scalar::Boolean(value)]));
    match filter {
        Expr::Column(_) => is(filter, true),
        Expr::Not(inner) => is(inner, false),
        Expr::IsNull(inner) => Some(Predicate::IsNull(column(inner)?.name.clone())),
        Expr::IsNotNull(inner) => Some(Predicate::IsNotNull(column(inner)?.name.clone())),
        Expr::InList(list) if !list.negated => {
            let field = column(&list.expr)?;
            Some(Predicate::In(
                field.name.clone(),
                list.list.iter().map(|value| scalar(value, field)).collect::<Option<_>>()?,
            ))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            Some(Predicate::And([left, right].into_iter().filter_map(|part| translate(part, fields)).collect()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Predicate::Or(vec![translate(left, fields)?, translate(right, fields)?]))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (field, op, value) = match column(left) {
                Some(field) => (field, *op, right),
                None => (column(right)?, op.swap()?, left),
            };
            let (name, value) = (field.name.clone(), scalar(value, field)?);
            let compare = |comparison| Predicate::Compare(name.clone(), comparison, value.clone());
            Some(match op {
                Operator::Eq | Operator::IsNotDistinctFrom => Predicate::In(name, vec![value]),
                Operator::NotEq => Predicate::Or(vec![compare(Comparison::Less), compare(Comparison::Greater)]),
                Operator::Lt => compare(Comparison::Less),
                Operator::LtEq => compare(Comparison::LessOrEqual),
                Operator::Gt => compare(Comparison::Greater),
                Operator::GtEq => compare(Comparison::GreaterOrEqual),
                _ => return None,
            })
        }
        _ => None,
    }
}

fn scalar(expr: &Expr, field: &Field) -> Option<Scalar> {
    let value = expr
        .as_literal()
        .filter(|value| !value.is_null() && value.data_type() == field.ty.to_arrow(Form::Presented))?;
    // That character also stands for any bytes that are not UTF-8.
    if matches!(value, ScalarValue::Utf8(Some(text)) if text.contains(char::REPLACEMENT_CHARACTER)) {
        return None;
    }
    scalar_at(&store(&value.to_array().ok()?).ok()?.0, &field.ty, 0)
}
