//! Gives the keys of each hash join's build side to the scans below its probe side.
//!
//! The probe side starts only when the build side has been read. Its scans then leave out rows whose key has no match,
//! before those rows are decoded, joined or grouped.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use futures::{TryStreamExt, stream};

use super::barriers::Barrier;
use super::pass_through::{PassThrough, Plan};
use crate::error::external;
use crate::scanning::{KeyCollector, LateKeys, ScanExec};

/// Connects each hash join in `plan` to the scans that its keys can restrict.
pub fn connected(plan: Plan) -> Result<Plan> {
    let connect = |node: Plan| {
        let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| drops_unmatched_probe_rows(join)) else {
            return Ok(Transformed::no(node));
        };
        let mut collected = Vec::new();
        for (build_key, probe_key) in &join.on {
            let keys = LateKeys::default();
            let has_summary =
                !is_volatile(build_key) && KeyCollector::takes(&build_key.data_type(&join.left.schema())?);
            if has_summary && column_in(probe_key, &join.right).is_some_and(|at| restrict(&join.right, at, &keys)) {
                collected.push((Arc::clone(build_key), keys));
            }
        }
        if collected.is_empty() {
            return Ok(Transformed::no(node));
        }
        let sides = vec![collecting(&join.left, collected), started_late(&join.right)];
        replace_children_if_necessary(node, sides).map(Transformed::yes)
    };
    Ok(plan.transform_up(connect)?.data)
}

/// Whether a row of the probe side without a match has no effect on the join's result.
fn drops_unmatched_probe_rows(join: &HashJoinExec) -> bool {
    use JoinType::*;
    matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi)
        && join.mode == PartitionMode::CollectLeft
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
}

/// Returns the position of the column of `input` that `expr` is, or that it only widens to a `bigint`.
fn column_in(expr: &Arc<dyn PhysicalExpr>, input: &Plan) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Some(expr.downcast_ref::<Column>()?.index()) };
    let widens =
        *cast.cast_type() == DataType::Int64 && cast.expr().data_type(&input.schema()).ok()?.is_signed_integer();
    widens.then(|| column_in(cast.expr(), input))?
}

/// Tells the scans below `plan` that its rows are wanted only if their value in `column` is among `keys`. Returns
/// whether any scan was reached.
///
/// The keys pass only through operators in which a row cannot change the results for rows with another value. A limit
/// or a window is not such an operator.
fn restrict(plan: &Plan, column: usize, keys: &LateKeys) -> bool {
    if plan.fetch().is_some() {
        return false;
    }
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        scan.restrict(column, keys);
        return true;
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return restrict_join(join, column, keys);
    }
    let restrict_input = |input: &Plan| column_below(plan, input, column).is_some_and(|at| restrict(input, at, keys));
    plan.children().into_iter().map(restrict_input).filter(|&is_reached| is_reached).count() > 0
}

/// Returns the column of `input` from which its parent `plan` takes `column`, if keys can pass through `plan`.
fn column_below(plan: &Plan, input: &Plan, column: usize) -> Option<usize> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let is_random = projection.expr().iter().any(|each| is_volatile(&each.expr));
        return column_in(&projection.expr().get(column).filter(|_| !is_random)?.expr, input);
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|filter| !is_volatile(filter.predicate())) {
        return filter.projection().as_ref().map_or(Some(column), |projection| projection.get(column).copied());
    }
    if let Some(groups) = plan.downcast_ref::<AggregateExec>() {
        let is_plain = groups.group_expr().is_single() && groups.limit_options().is_none();
        return column_in(&groups.group_expr().expr().get(column).filter(|_| is_plain)?.0, input);
    }
    let keeps_columns = plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<UnionExec>()
        || plan.is::<Barrier>()
        || plan.is::<PassThrough>();
    keeps_columns.then_some(column)
}

/// Passes keys to the side of `join` that supplies `column`, unless the join pads that side with nulls. If the column is
/// a key of an inner join or a semi-join, the keys also go to the other side.
fn restrict_join(join: &HashJoinExec, column: usize, keys: &LateKeys) -> bool {
    use JoinType::*;
    let column = join.projection.as_ref().map_or(column, |projection| projection[column]);
    let left_columns = join.left.schema().fields().len();
    let (is_left, column) = match join.join_type {
        Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left_columns => (true, column),
        Inner | Right if column >= left_columns => (false, column - left_columns),
        RightSemi | RightAnti | RightMark if column < join.right.schema().fields().len() => (false, column),
        _ => return false,
    };
    let (side, other_side) = if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let mut is_reached = restrict(side, column, keys);
    for (left_key, right_key) in join.on.iter().filter(|_| matches!(join.join_type, Inner | LeftSemi | RightSemi)) {
        let (key, other_key) = if is_left { (left_key, right_key) } else { (right_key, left_key) };
        if column_in(key, side) == Some(column) {
            is_reached |= column_in(other_key, other_side).is_some_and(|at| restrict(other_side, at, keys));
        }
    }
    is_reached
}

/// Starts a join's probe side only when the join first asks for a row, which it does after its build side has ended.
fn started_late(probe: &Plan) -> Plan {
    PassThrough::above(probe, |input, partition, context| {
        let schema = input.schema();
        let input = Arc::clone(input);
        let batches = stream::once(async move { input.execute(partition, context) }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    })
}

/// Collects the values of each of the `collected` expressions on a join's build side, and sets their summaries when
/// that side ends. An error ends the stream before that, so a scan never gets a part of the keys.
fn collecting(build: &Plan, collected: Vec<(Arc<dyn PhysicalExpr>, LateKeys)>) -> Plan {
    PassThrough::above(build, move |input, partition, context| {
        let collectors = Vec::from_iter(collected.iter().map(|each| (each.clone(), KeyCollector::default())));
        let start = (input.execute(partition, context)?, collectors);
        let batches = stream::try_unfold(start, async |(mut batches, mut collectors)| {
            let Some(rows) = batches.try_next().await? else {
                for ((_, keys), collector) in collectors {
                    collector.finish().into_iter().for_each(|summary| _ = keys.set(Arc::new(summary)));
                }
                return Ok(None);
            };
            for ((key, _), collector) in &mut collectors {
                collector.add(&key.evaluate(&rows)?.into_array(rows.num_rows())?).map_err(external)?;
            }
            Ok(Some((rows, (batches, collectors))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
    })
}
