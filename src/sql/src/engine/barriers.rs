//! A physical optimizer rule that hides from each sorting or grouping operator what DataFusion has inferred about its
//! input.
//!
//! DataFusion leaves out a sort key that it takes to be constant, and moves sorts below unions and joins. Those
//! inferences can give wrong rows: a column can be constant in only one branch of a union, or until an outer join adds
//! nulls.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};

/// The rule that puts a `Barrier` below each operator that sorts, starts a grouping or needs sorted input.
#[derive(Debug)]
pub struct AddBarriers;

impl PhysicalOptimizerRule for AddBarriers {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let add = |node: Arc<dyn ExecutionPlan>| {
            let starts_grouping =
                node.downcast_ref::<AggregateExec>().is_some_and(|groups| *groups.mode() == AggregateMode::Partial);
            let needs_order = node.required_input_ordering().iter().any(Option::is_some);
            if !starts_grouping && !needs_order && node.downcast_ref::<SortExec>().is_none() {
                return Ok(Transformed::no(node));
            }
            node.map_children(|input| Ok(Transformed::yes(Barrier::above(input))))
        };
        Ok(plan.transform_up(add)?.data)
    }

    fn name(&self) -> &str {
        "add_barriers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// An operator that passes its input through, and declares nothing about the order or the values of the rows.
#[derive(Debug)]
pub struct Barrier {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl Barrier {
    fn above(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Arc::new(Self { input, properties: Arc::new(properties) })
    }
}

impl DisplayAs for Barrier {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Barrier {
    fn name(&self) -> &str {
        "Barrier"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::above(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
