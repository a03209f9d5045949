//! Keeps DataFusion from changing the meaning of a join.
//!
//! A join has one flag that says whether nulls in its keys are equal. DataFusion sets it when it makes keys of `<=>`.
//! Its rules later add the keys of `=` to such a join, or merge it with other joins, and so turn one operator into the
//! other. The keys of `<=>` are therefore extracted only after all other rules have run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, resources_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::replace_children_if_necessary;

use super::pass_through::{PassThrough, Plan};

/// `ExtractEquijoinPredicate`, for `=` alone.
#[derive(Debug, Default)]
pub struct ExtractPlainKeys(ExtractEquijoinPredicate);

impl OptimizerRule for ExtractPlainKeys {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(_) = plan else { return Ok(Transformed::no(plan)) };
        let rewritten = self.0.rewrite(plan.clone(), config)?;
        match &rewritten.data {
            LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => Ok(Transformed::no(plan)),
            _ => Ok(rewritten),
        }
    }
}

/// Makes keys of `<=>` in each join that has no other keys. No rule may run after this.
pub fn extract_null_safe_keys(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    Ok(plan.transform_up(|node| ExtractEquijoinPredicate.rewrite(node, config))?.data)
}

/// Makes the condition of each join with keys name a column, by adding a test that is always true. DataFusion's
/// sort-merge join ignores a condition that names none, such as FALSE.
pub fn with_column_in_each_condition(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |mut node: LogicalPlan| {
        if let LogicalPlan::Join(join) = &mut node
            && let Some((key, _)) = join.on.first()
            && let Some(condition) = join.filter.take_if(|condition| !condition.any_column_refs())
        {
            join.filter = Some(condition.and(key.clone().is_null().or(key.clone().is_not_null())));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    };
    Ok(plan.transform_up(rewrite)?.data)
}

/// Makes a join without keys fail if its left side does not fit in memory.
///
/// DataFusion would execute that side a second time and spill it. With several partitions, it then returns a left row
/// without a match once for each of them, and a scan that they share would go on where it had stopped.
pub fn without_second_attempts(plan: Plan) -> Result<Plan> {
    let guard = |node: Plan| {
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else { return Ok(Transformed::no(node)) };
        let has_started = AtomicBool::new(false);
        let left = PassThrough::above(join.left(), move |input, partition, context| {
            match has_started.swap(true, Ordering::Relaxed) {
                false => input.execute(partition, context),
                true => resources_err!("the smaller side of a join without keys does not fit"),
            }
        });
        let right = Arc::clone(join.right());
        replace_children_if_necessary(node, vec![left, right]).map(Transformed::yes)
    };
    Ok(plan.transform_up(guard)?.data)
}
