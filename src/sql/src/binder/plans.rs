//! Constructors for the nodes of a logical plan. They refer to columns without a table qualifier, which is safe because
//! the binder gives every column a unique name.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, EmptyRelation, Expr, ExprSchemable, Filter, Join, JoinConstraint, JoinType, LogicalPlan,
    LogicalPlanBuilder, Projection, Union, Window, lit,
};
use hive_acid::Result;

use super::factoring::factored;
use super::schema_index::SchemaIndex;
use crate::error::from_datafusion;
use crate::semantics::conjunction;

pub fn column_named(name: &str) -> Column {
    Column::new_unqualified(name)
}

pub fn column(name: &str) -> Expr {
    column_named(name).into()
}

/// Returns each column of `plan` with its name, as `project` takes them.
pub fn columns_of(plan: &LogicalPlan) -> Vec<(String, Expr)> {
    plan.schema().columns().into_iter().map(|column| (column.name.clone(), column.into())).collect()
}

/// A plan of one row with no column, for a SELECT without FROM.
pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

/// A plan with the columns of `plan`, and no row.
pub fn no_rows(plan: &LogicalPlan) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::clone(plan.schema()) })
}

pub fn values(names: &[String], rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
    let plan = LogicalPlanBuilder::values(rows).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
    let columns = names.iter().cloned().zip(plan.schema().columns().into_iter().map(Expr::from)).collect();
    project(plan, columns)
}

/// Returns `expr` as the column `name` of a projection.
pub(super) fn named(name: String, expr: Expr) -> Expr {
    if expr == column(&name) { expr } else { expr.alias(name) }
}

pub fn project(plan: LogicalPlan, columns: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    let exprs = columns.into_iter().map(|(name, expr)| named(name, expr)).collect();
    projection(exprs, plan).map(LogicalPlan::Projection).map_err(from_datafusion)
}

/// Gives the result of `Projection::try_new`, which searches all of the input's columns for each one that is used.
fn projection(exprs: Vec<Expr>, input: LogicalPlan) -> datafusion::error::Result<Projection> {
    // Only DataFusion can carry the functional dependencies of a grouping through a projection.
    if !input.schema().functional_dependencies().is_empty() {
        return Projection::try_new(exprs, Arc::new(input));
    }
    let index = SchemaIndex::new(&input);
    let fields = exprs.iter().map(|expr| expr.to_field(&index)).collect::<datafusion::error::Result<_>>()?;
    let schema = DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?;
    Projection::try_new_with_schema(exprs, Arc::new(input), Arc::new(schema))
}

/// Adds computed columns to those of `plan`.
pub fn extend(plan: LogicalPlan, more: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(plan);
    }
    let columns = [columns_of(&plan), more].concat();
    project(plan, columns)
}

pub fn filter(plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    if condition == lit(true) {
        return Ok(plan);
    }
    // The optimizer moves no filter with a random value, so the other conditions get a filter that it can move.
    let (random, others): (Vec<_>, Vec<_>) =
        split_conjunction_owned(condition.clone()).into_iter().partition(Expr::is_volatile);
    if !random.is_empty() && !others.is_empty() {
        return filter(filter(plan, conjunction(others))?, conjunction(random));
    }
    Filter::try_new(factored(condition), Arc::new(plan)).map(LogicalPlan::Filter).map_err(from_datafusion)
}

pub fn join(left: LogicalPlan, right: LogicalPlan, kind: JoinType, condition: Expr) -> Result<LogicalPlan> {
    let condition = (condition != lit(true)).then(|| factored(condition));
    let [left, right] = [left, right].map(Arc::new);
    Join::try_new(left, right, Vec::new(), condition, kind, JoinConstraint::On, NullEquality::NullEqualsNothing, false)
        .map(LogicalPlan::Join)
        .map_err(from_datafusion)
}

/// Builds a call for [`aggregate`], whose result is the column `name`.
pub fn aggregate_call(name: &str, function: Arc<AggregateUDF>, arguments: Vec<Expr>, is_distinct: bool) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(function, arguments, is_distinct, None, Vec::new(), None))
        .alias(name)
}

pub fn aggregate(plan: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(plan), keys, calls).map(LogicalPlan::Aggregate).map_err(from_datafusion)
}

/// Adds a column for each call of a window function. The calls must have the same partition keys and sort keys.
pub fn window(plan: LogicalPlan, calls: Vec<(String, WindowFunction)>) -> Result<LogicalPlan> {
    let calls = calls.into_iter().map(|(name, call)| Expr::from(call).alias(name)).collect();
    Window::try_new(calls, Arc::new(plan)).map(LogicalPlan::Window).map_err(from_datafusion)
}

/// Adds the column `name`, which counts from 1 among the rows that have equal `keys`.
pub fn number_rows(plan: LogicalPlan, keys: Vec<Expr>, name: &str) -> Result<LogicalPlan> {
    let mut call = WindowFunction::new(datafusion::functions_window::row_number::row_number_udwf(), Vec::new());
    call.params.partition_by = keys;
    window(plan, vec![(name.to_owned(), call)])
}

/// Builds a UNION ALL. The branches must have the same column names and types.
pub fn union(branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Union::try_new(branches.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union).map_err(from_datafusion)
}
