//! Turns the filters of a scan into conditions that the scan evaluates while it decodes its files.
//!
//! A scan evaluates a condition on rows that are deleted, or that another filter would have dropped first. Only filters
//! that cannot fail are therefore given to it, and DataFusion applies the others to the rows that come out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use hive_acid::planning::RowCondition;
use hive_acid::schema::batch;
use hive_acid::{Field, Result};

use crate::error::from_datafusion;
use crate::semantics::{CANONICAL_FLOAT, compile, conjunction, presented_field};

/// Whether a scan can evaluate `filter`: it only compares literals and some of the `testable` columns.
pub fn can_run_in_scan(filter: &Expr, testable: &HashMap<String, Field>) -> bool {
    use Operator::*;
    let is_simple = |part: &Expr| match part {
        Expr::Column(column) => testable.contains_key(&column.name),
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::Like(like) => like.pattern.as_literal().is_some(),
        Expr::ScalarFunction(call) => call.name() == CANONICAL_FLOAT,
        Expr::Literal(..) | Expr::InList(_) | Expr::Not(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsFalse(_) => true,
        _ => false,
    };
    filter.any_column_refs() && filter.exists(|part| Ok(!is_simple(part))).is_ok_and(|has_other| !has_other)
}

/// Returns the conditions for those of the `filters` that a scan can evaluate. Filters on the same columns become one
/// condition. Those on strings come last, because they cost the most for each row.
pub fn row_conditions(filters: &[Expr], testable: &HashMap<String, Field>) -> Result<Vec<Arc<dyn RowCondition>>> {
    let mut by_columns: BTreeMap<(bool, BTreeSet<&str>), Vec<Expr>> = BTreeMap::new();
    for filter in filters.iter().filter(|filter| can_run_in_scan(filter, testable)) {
        let names: BTreeSet<&str> = filter.column_refs().into_iter().map(|column| column.name.as_str()).collect();
        let has_text = names.iter().any(|&name| testable[name].ty.is_text());
        by_columns.entry((has_text, names)).or_default().push(unnormalize_col(filter.clone()));
    }
    let condition = |((_, names), filters): ((bool, BTreeSet<&str>), Vec<Expr>)| {
        let schema = Schema::new(names.iter().map(|&name| presented_field(&testable[name])).collect::<Vec<_>>());
        let filter = compile(conjunction(filters), schema.clone())?;
        let columns = names.into_iter().map(str::to_owned).collect();
        Ok(Arc::new(FilterCondition { columns, schema: Arc::new(schema), filter }) as _)
    };
    by_columns.into_iter().map(condition).collect()
}

/// A compiled filter on the columns of `schema`.
#[derive(Debug)]
struct FilterCondition {
    columns: Vec<String>,
    schema: SchemaRef,
    filter: Arc<dyn PhysicalExpr>,
}

impl RowCondition for FilterCondition {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn passes(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer> {
        let count = columns.first().map_or(0, |column| column.len());
        let rows = batch(&self.schema, columns.to_vec(), count)?;
        let answers = self.filter.evaluate(&rows).and_then(|value| value.into_array(count)).map_err(from_datafusion)?;
        // An answer without a type is null in every row.
        let Some(answers) = answers.as_boolean_opt() else { return Ok(BooleanBuffer::new_unset(count)) };
        Ok(answers.nulls().map_or_else(|| answers.values().clone(), |nulls| answers.values() & nulls.inner()))
    }
}
