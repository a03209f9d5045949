//! Chooses the build side of each join. DataFusion holds the left side in memory, so the side that is estimated to be
//! smaller goes there.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use super::estimates::Estimator;

/// Returns the plan with the smaller side of each join on the left, and the estimated bytes of the largest build side.
pub fn build_on_small_side(plan: LogicalPlan, estimator: &Estimator) -> Result<(LogicalPlan, usize)> {
    let mut largest: f64 = 0.0;
    let choose = |node: LogicalPlan| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let [left, right] = [&join.left, &join.right].map(|side| estimator.estimate(side).bytes(side));
        largest = largest.max(left.min(right));
        if left <= right { Ok(Transformed::no(node)) } else { swapped(join).map(Transformed::yes) }
    };
    let plan = plan.transform_up(choose)?.data;
    Ok((plan, largest as usize))
}

/// Swaps the sides of a join. A projection then restores the order of the columns.
fn swapped(join: &Join) -> Result<LogicalPlan> {
    let keys = join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect();
    let [left, right] = [&join.right, &join.left].map(Arc::clone);
    let kind = join.join_type.swap();
    let swapped =
        Join::try_new(left, right, keys, join.filter.clone(), kind, join.join_constraint, join.null_equality, false)?;
    let columns = join.schema.columns().into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, Arc::new(LogicalPlan::Join(swapped))).map(LogicalPlan::Projection)
}
