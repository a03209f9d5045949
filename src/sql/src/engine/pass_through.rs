//! An operator that passes the rows of its input on, and lets a rule decide how that input is started.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

pub type Plan = Arc<dyn ExecutionPlan>;

/// Executes one partition of an input.
type Start = dyn Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync;

pub struct PassThrough {
    input: Plan,
    start: Arc<Start>,
}

impl PassThrough {
    /// Returns an operator that calls `start` in place of the `execute` of `input`. `start` must give the same rows.
    pub fn above(
        input: &Plan,
        start: impl Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync + 'static,
    ) -> Plan {
        Arc::new(Self { input: Arc::clone(input), start: Arc::new(start) })
    }
}

impl fmt::Debug for PassThrough {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for PassThrough {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PassThrough {
    fn name(&self) -> &str {
        "PassThrough"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), start: Arc::clone(&self.start) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        (self.start)(&self.input, partition, context)
    }
}
