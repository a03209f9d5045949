//! Counts the rows that wait inside a streaming window against the memory limit.
//!
//! DataFusion's `BoundedWindowAggExec` returns a row once its frame is complete, and reserves no memory for the rows
//! that wait. With `sum(x) OVER (ORDER BY k)`, all the rows with one `k` wait together. An operator before the window
//! and one after it therefore count the rows that have gone in and not yet come out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt};

use super::pass_through::{PassThrough, Plan};

/// How many times the waiting rows are in memory, since the window copies them to append the next batch.
const COPIES: usize = 2;

/// How many rows are inside a window, for each of its streams.
type Waiting = Arc<[AtomicUsize]>;

/// Puts an operator that counts rows before and after each `BoundedWindowAggExec` in `plan`.
pub fn counted(plan: Plan) -> Result<Plan> {
    let surround = |node: Plan| {
        let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() else { return Ok(Transformed::no(node)) };
        let streams = window.input().properties().output_partitioning().partition_count();
        let waiting: Waiting = (0..streams).map(|_| AtomicUsize::new(0)).collect();
        let input = count_entering_rows(window.input(), Arc::clone(&waiting));
        let window = replace_children_if_necessary(node, vec![input])?;
        Ok(Transformed::yes(count_leaving_rows(&window, waiting)))
    };
    Ok(plan.transform_up(surround)?.data)
}

/// Returns the operator above the window's input, which also holds the reservation.
fn count_entering_rows(input: &Plan, waiting: Waiting) -> Plan {
    PassThrough::above(input, move |input, partition, context| {
        let waiting = Arc::clone(&waiting);
        let reservation = MemoryConsumer::new("WindowBacklog").register(context.memory_pool());
        let mut all_bytes = 0;
        let mut all_rows = 0;
        let mut reserve = move |rows: RecordBatch| {
            all_bytes += rows.get_array_memory_size();
            all_rows += rows.num_rows();
            let earlier_rows = waiting[partition].fetch_add(rows.num_rows(), Ordering::Relaxed);
            reservation.try_resize(COPIES * earlier_rows * (all_bytes / all_rows.max(1))).map(|()| rows)
        };
        let batches = input.execute(partition, context)?.map(move |rows| rows.and_then(&mut reserve));
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
    })
}

/// Returns the operator above the window.
fn count_leaving_rows(window: &Plan, waiting: Waiting) -> Plan {
    PassThrough::above(window, move |window, partition, context| {
        let waiting = Arc::clone(&waiting);
        let batches = window.execute(partition, context)?.inspect_ok(move |rows| {
            waiting[partition].fetch_sub(rows.num_rows(), Ordering::Relaxed);
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(window.schema(), batches)))
    })
}
