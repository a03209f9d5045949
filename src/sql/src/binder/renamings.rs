//! Merges the projections that only rename columns with their neighbours, before DataFusion sees the plan.
//!
//! The binder renames all columns after each scan and each SELECT. DataFusion's rule `optimize_projections` would merge
//! those projections too, but that rule and the analyzer before it spend on each projection a time that grows with the
//! square of its columns.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::plans;
use super::schema_index::SchemaIndex;

/// Merges each projection with the one below it, wherever that moves no computation into another and repeats none.
pub fn merge_renamings(plan: LogicalPlan) -> Result<LogicalPlan> {
    let merge = |node: LogicalPlan| {
        let merged = match &node {
            LogicalPlan::Projection(outer) => merge_with_input(outer)?,
            _ => None,
        };
        Ok(match merged {
            Some(merged) => Transformed::yes(LogicalPlan::Projection(merged)),
            None => Transformed::no(node),
        })
    };
    plan.transform_up(merge).data()
}

fn without_alias(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => alias.expr.as_ref(),
        other => other,
    }
}

/// Returns one projection that does the work of `outer` and of its input, or `None` if the two must stay apart.
fn merge_with_input(outer: &Projection) -> Result<Option<Projection>> {
    let LogicalPlan::Projection(inner) = outer.input.as_ref() else { return Ok(None) };
    // The merged expressions get names without a table.
    if outer.schema.iter().any(|(table, _)| table.is_some()) {
        return Ok(None);
    }
    let index = SchemaIndex::new(&outer.input);
    let mut is_used = vec![false; inner.expr.len()];
    for expr in outer.expr.iter().map(without_alias) {
        for column in expr.column_refs() {
            let Some(position) = index.position(column) else { return Ok(None) };
            let is_computed = without_alias(&inner.expr[position]).try_as_col().is_none();
            let is_repeated = std::mem::replace(&mut is_used[position], true);
            if is_computed && (is_repeated || expr.try_as_col().is_none()) {
                return Ok(None);
            }
        }
    }

    let substitute = |part: Expr| {
        Ok(match part.try_as_col().and_then(|column| index.position(column)) {
            Some(position) => Transformed::yes(without_alias(&inner.expr[position]).clone()),
            None => Transformed::no(part),
        })
    };
    let mut exprs = Vec::new();
    for (expr, field) in outer.expr.iter().zip(outer.schema.fields().iter()) {
        let merged = without_alias(expr).clone().transform_up(substitute).data()?;
        exprs.push(plans::named(field.name().clone(), merged));
    }
    Projection::try_new_with_schema(exprs, Arc::clone(&inner.input), Arc::clone(&outer.schema)).map(Some)
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::lit;

    use super::*;
    use crate::binder::plans::column;

    /// Builds these projections, the innermost first, over a row with the column `a`, and returns the expressions of
    /// the topmost one after merging.
    fn merged(projections: &[&[(&str, Expr)]]) -> Vec<Expr> {
        let row = plans::project(plans::one_row(), vec![("a".to_owned(), lit(1))]).unwrap();
        let mut plan = plans::filter(row, column("a").is_not_null()).unwrap();
        for columns in projections {
            let columns = columns.iter().map(|(name, expr)| ((*name).to_owned(), expr.clone())).collect();
            plan = plans::project(plan, columns).unwrap();
        }
        merge_renamings(plan).unwrap().expressions()
    }

    #[test]
    fn renamings_above_and_below_a_computation_are_merged_with_it() {
        let exprs = merged(&[&[("b", column("a"))], &[("c", column("b") + column("b"))], &[("d", column("c"))]]);
        assert_eq!(exprs, [(column("a") + column("a")).alias("d")]);
    }

    #[test]
    fn a_computation_is_not_repeated_or_moved_into_another() {
        let sum = [("b", column("a") + lit(1))];
        let twice = merged(&[&sum, &[("c", column("b")), ("d", column("b"))]]);
        assert_eq!(twice, [column("b").alias("c"), column("b").alias("d")]);
        assert_eq!(merged(&[&sum, &[("c", column("b") + lit(2))]]), [(column("b") + lit(2)).alias("c")]);
    }
}
