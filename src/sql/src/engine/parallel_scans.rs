//! Lets a table's scan feed all of DataFusion's partitions directly.
//!
//! DataFusion deals the batches of a single partition out to the others, which loses their order. Where it does that to
//! a scan, the scan need not keep its order either. It can then decode on all cores, and the dealing is dropped.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, replace_children_if_necessary};

use super::barriers::Barrier;
use super::pass_through::Plan;
use crate::scanning::ScanExec;

/// Replaces each round-robin repartition of a table's scan by a scan with as many partitions.
pub fn without_dealing(plan: Plan) -> Result<Plan> {
    let replace = |node: Plan| {
        if let Some(dealer) = node.downcast_ref::<RepartitionExec>()
            && let Partitioning::RoundRobinBatch(partitions) = *dealer.partitioning()
            && let Some(input) = with_partitions(dealer.input(), partitions)?
            && input.output_partitioning().partition_count() == partitions
        {
            return Ok(Transformed::yes(input));
        }
        Ok(Transformed::no(node))
    };
    Ok(plan.transform_up(replace)?.data)
}

/// Returns `plan` with this many partitions, if it only passes on the rows of a table's scan.
fn with_partitions(plan: &Plan, partitions: usize) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(scan.unordered(partitions).map(|scan| Arc::new(scan) as Plan));
    }
    let passes_rows_on = plan.is::<Barrier>() || plan.is::<CooperativeExec>() || plan.is::<ProjectionExec>();
    let Some(input) = plan.children().into_iter().next().filter(|_| passes_rows_on) else { return Ok(None) };
    let input = with_partitions(input, partitions)?;
    input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}
