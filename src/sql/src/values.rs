//! `INSERT … VALUES`. Each value is converted for its column alone, so that none is bent to its neighbours' type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, StringArray};
use arrow::compute::concat;
use hive_acid::internal::{arrow_schema, batch, conform};
use hive_acid::{Conversion, Error, Field, Form, Result, Type};

use crate::binder::Binder;
use crate::semantics;
use crate::syntax::tree::{Expr, ExprKind, Literal, Operator};

/// A timestamp literal as its text, which keeps the nanoseconds that an expression cannot have.
pub fn keeping_digits(expr: &Expr, target: &Type) -> Expr {
    let text = match &expr.kind {
        ExprKind::Literal(Literal::Typed(Type::Timestamp, text)) => Some(text),
        ExprKind::Operation(Operator::Cast(Type::Timestamp), operands)
            if let ExprKind::Literal(Literal::String(text)) = &operands[0].kind =>
        {
            Some(text)
        }
        _ => None,
    };
    match text.filter(|_| *target == Type::Timestamp) {
        Some(text) => Expr { kind: ExprKind::Literal(Literal::String(text.clone())), ..expr.clone() },
        None => expr.clone(),
    }
}

pub fn text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

/// A literal goes straight to its column's type if that holds it exactly, so that it keeps all its digits.
fn value(binder: &mut Binder, expr: &Expr, target: &Type) -> Result<ArrayRef> {
    let exact = || conform(&text(&expr.literal_text()?), target, Conversion::Exact).ok();
    match &expr.kind {
        ExprKind::Literal(Literal::Null) => Ok(Arc::new(NullArray::new(1))),
        ExprKind::Literal(Literal::String(value)) => Ok(text(value)),
        _ if !target.is_text()
            && *target != Type::Binary
            && let Some(value) = exact() =>
        {
            Ok(value)
        }
        _ => {
            let value = binder.standalone(expr, Vec::new())?;
            semantics::evaluate(&binder.context().for_column(value, target)?.expr)
        }
    }
}

pub fn evaluate(binder: &mut Binder, rows: &[Vec<Expr>], targets: &[Field]) -> Result<RecordBatch> {
    if let Some((number, row)) = (1..).zip(rows).find(|(_, row)| row.len() != targets.len()) {
        return Err(Error::invalid(format_args!(
            "row {number} has {} values for {} columns",
            row.len(),
            targets.len()
        )));
    }
    let column = |(position, target): (usize, &Field)| -> Result<ArrayRef> {
        let stored = |(number, row): (usize, &Vec<Expr>)| {
            let value = value(binder, &keeping_digits(&row[position], &target.ty), &target.ty)?;
            conform(&value, &target.ty, Conversion::Rounding)
                .map_err(|bad| bad.error.context(format_args!("row {number}, column {}", target.name)))
        };
        let values = (1..).zip(rows).map(stored).collect::<Result<Vec<_>>>()?;
        Ok(concat(&values.iter().map(|value| value.as_ref() as &dyn Array).collect::<Vec<_>>())?)
    };
    let columns = targets.iter().enumerate().map(column).collect::<Result<_>>()?;
    batch(&arrow_schema(targets, Form::Stored), columns, rows.len())
}
