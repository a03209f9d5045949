//! Optimizes the binder's plans and runs them in DataFusion, within a limit on memory.
//!
//! A plan first uses hash tables for its joins and DISTINCT aggregates. If those do not fit, it sorts instead, since a
//! sort can spill to disk. `rules` lists the optimizer's rules, and the other submodules each rewrite the plan.

mod backlog;
mod barriers;
mod build_sides;
mod distinct;
mod estimates;
mod filters;
mod join_order;
mod joins;
mod parallel_scans;
mod pass_through;
pub mod rules;
mod runtime_filters;
pub mod sliding;
mod windows;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use estimates::Estimator;
use futures::stream::{
    BoxStream, {self},
};
use futures::{StreamExt, TryStreamExt};
use hive_acid::Result;
use rules::SkippedRules;

use crate::error::{cannot_run, from_datafusion, is_out_of_memory};

/// The least share of the memory pool that one of DataFusion's partitions gets for its sorts and groups. Each partition
/// runs on one core, so a small pool means fewer cores.
const MIN_POOL_PER_PARTITION: usize = 128 << 20;
/// When a plan sorts, its batches have one row for each this many bytes of the pool.
const POOL_PER_BATCH_ROW: usize = 256 << 10;

/// The limits and the optimizer rules with which one statement runs.
#[derive(Clone, Debug)]
pub struct Engine {
    /// What DataFusion's operators may reserve together, in bytes.
    pool: usize,
    max_partitions: usize,
    skipped: SkippedRules,
}

/// How a plan trades speed for memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strategy {
    /// Joins and DISTINCT aggregates use hash tables, which cannot spill.
    Hashing,
    /// Joins and DISTINCT aggregates sort their input, and a sort can spill.
    Sorting,
}

impl Engine {
    /// Creates an engine whose operators may reserve half of `memory`. The other half is for the scans, for the writer,
    /// and for the copies that operators do not reserve.
    pub fn new(memory: usize, cores: usize, skipped: SkippedRules) -> Self {
        Self { pool: memory / 2, max_partitions: if skipped.are_all() { 1 } else { cores }, skipped }
    }

    /// Creates an engine for a batch that is already in memory. It has one partition, so that the rows keep their
    /// order.
    pub fn for_one_batch() -> Self {
        Self { pool: usize::MAX, max_partitions: 1, skipped: SkippedRules::default() }
    }

    /// Configures a DataFusion session for `strategy`, with a new memory pool.
    fn state(&self, strategy: Strategy) -> DataFusionResult<SessionState> {
        let partitions = (self.pool / MIN_POOL_PER_PARTITION).clamp(1, self.max_partitions);
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        // DataFusion chooses a sort-merge join only if it has several partitions.
        options.execution.target_partitions =
            if strategy == Strategy::Sorting { partitions.max(2) } else { partitions };
        if strategy == Strategy::Sorting {
            // An operator that spills must still hold a few batches in its share of the pool.
            options.execution.batch_size =
                ConfigNonZeroUsize::try_new((self.pool / POOL_PER_BATCH_ROW).clamp(128, 2048))?;
        }
        options.optimizer.prefer_hash_join = strategy == Strategy::Hashing;
        options.optimizer.repartition_joins = strategy == Strategy::Sorting;
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(self.pool / 32);
        // DataFusion's check would fail where a column is nullable in the logical plan but not in the physical one.
        options.execution.skip_physical_aggregate_schema_check = true;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(self.pool)))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX));
        Ok(SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime.build_arc()?)
            .with_optimizer_rules(rules::logical(&self.skipped))
            .with_physical_optimizer_rules(rules::physical(&self.skipped, strategy))
            .build())
    }

    pub fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let optimize = || {
            let state = self.state(Strategy::Hashing)?;
            let plan = state.optimize(plan)?;
            let extracts_keys = !self.skipped.has(joins::ExtractPlainKeys::default().name());
            if extracts_keys { joins::extract_null_safe_keys(plan, &state) } else { Ok(plan) }
        };
        catch_unwind(AssertUnwindSafe(optimize)).map_err(|_| cannot_run())?.map_err(from_datafusion)
    }

    /// Returns the rows of an optimized plan whose tables have their snapshots. Nothing runs until the stream is
    /// polled. A panic in DataFusion ends the stream with an error.
    pub fn run(&self, plan: &LogicalPlan) -> BoxStream<'static, Result<RecordBatch>> {
        let batches = stream::once(self.clone().start_within_memory(plan.clone())).try_flatten();
        AssertUnwindSafe(batches).catch_unwind().map(|batch| batch.map_err(|_| cannot_run())?).boxed()
    }

    /// Starts the plan with hash tables, unless they are estimated not to fit. Hash tables are built before the first
    /// row comes out, so if one does not fit after all, the plan can start again with sorts.
    async fn start_within_memory(self, plan: LogicalPlan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (plan, build_side_bytes) = self.arrange_joins(plan).await?;
        let strategy = if build_side_bytes > self.pool || self.skipped.has(rules::HASH_TABLES) {
            Strategy::Sorting
        } else {
            Strategy::Hashing
        };
        let batches = match self.start(&plan, strategy).await {
            Err(error) if strategy == Strategy::Hashing && is_out_of_memory(&error) => {
                tracing::info!("the statement's hash tables did not fit in memory, so it starts again with sorts");
                self.start(&plan, Strategy::Sorting).await
            }
            started => started,
        };
        Ok(batches.map_err(from_datafusion)?.map_err(from_datafusion).boxed())
    }

    /// Chooses the order of the joins and their build sides. Also returns the estimated bytes of the largest build side.
    async fn arrange_joins(&self, mut plan: LogicalPlan) -> Result<(LogicalPlan, usize)> {
        let has_join = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).map_err(from_datafusion)?;
        if !has_join || self.skipped.are_all() {
            return Ok((plan, 0));
        }
        let estimator = Estimator::of(&plan).await?;
        let arrange = || {
            if !self.skipped.has(rules::JOIN_ORDER) {
                let reordered = join_order::reordered(plan, &estimator)?;
                plan = reordered.data;
                if reordered.transformed && !self.skipped.has(OptimizeProjections::new().name()) {
                    plan = OptimizeProjections::new().rewrite(plan, &OptimizerContext::new())?.data;
                }
            }
            match self.skipped.has(rules::BUILD_ON_SMALL_SIDE) {
                true => Ok((plan, 0)),
                false => build_sides::build_on_small_side(plan, &estimator),
            }
        };
        arrange().map_err(from_datafusion)
    }

    /// Starts the plan and waits for its first batch, so that an error up to that point is returned from here.
    async fn start(
        &self,
        plan: &LogicalPlan,
        strategy: Strategy,
    ) -> DataFusionResult<BoxStream<'static, DataFusionResult<RecordBatch>>> {
        let plan = match strategy {
            Strategy::Sorting => joins::with_column_in_each_condition(distinct::by_sorting(plan.clone())?)?,
            Strategy::Hashing => plan.clone(),
        };
        let state = self.state(strategy)?;
        let mut physical = windows::in_pieces(state.query_planner().create_physical_plan(&plan, &state).await?)?;
        physical = joins::without_second_attempts(parallel_scans::without_dealing(physical)?)?;
        if !self.skipped.has(rules::RUNTIME_FILTERS) {
            physical = runtime_filters::connected(physical)?;
        }
        let mut batches = execute_stream(interruptible(backlog::counted(physical)?)?, state.task_ctx())?;
        Ok(match batches.try_next().await? {
            Some(first) => stream::iter([Ok(first)]).chain(batches).boxed(),
            None => stream::empty().boxed(),
        })
    }
}

/// Makes each operator with two inputs yield to the runtime regularly, so that a signal can end the statement.
/// DataFusion yields only when it reads a table, and a join can work for hours on the rows of one read.
fn interruptible(plan: Arc<dyn ExecutionPlan>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| match node.children().len() {
        2 => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(wrap)?.data)
}
