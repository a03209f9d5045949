//! Estimates how many rows each node of a plan gives, and how many distinct values its columns have.
//!
//! The estimates start from the sizes and footers of the snapshots' files, so they are made after the tables are locked.
//! They assume that conditions are independent, that values are spread evenly, and that the keys on one side of a join
//! are among those on the other.

use std::collections::{BTreeMap, HashMap};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, TableScan};
use hive_acid::Result;
use hive_acid::planning::ScanEstimate;

use crate::error::from_datafusion;
use crate::provider::AcidTableProvider;

/// The share of rows that is assumed to pass `=` with a literal, or LIKE, if nothing is known of the column.
const EQUALITY_SELECTIVITY: f64 = 0.1;
/// The share of rows that is assumed to pass any other condition.
const DEFAULT_SELECTIVITY: f64 = 0.5;
/// The bytes that a string or a nested value is assumed to take.
const VARIABLE_WIDTH: usize = 32;

/// The estimate for one node of a plan.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    pub rows: f64,
    /// The number of distinct values that a column has in the table that it comes from, before any filter.
    distinct: HashMap<Column, f64>,
}

impl Estimate {
    fn new(rows: f64, distinct: HashMap<Column, f64>) -> Self {
        Self { rows: rows.max(1.0), distinct }
    }

    /// Returns the number of values that `expr` can take. If nothing is known, each row is assumed to have another.
    fn domain(&self, expr: &Expr) -> f64 {
        let known = expr.column_refs().into_iter().map(|column| self.distinct.get(column).copied());
        known.product::<Option<f64>>().unwrap_or(self.rows).max(1.0)
    }

    /// Returns the rows of the inner join of two inputs on these pairs of keys.
    pub fn join_rows(&self, other: &Self, keys: &[(Expr, Expr)]) -> f64 {
        let matching_pairs: f64 = keys.iter().map(|(one, two)| self.domain(one).min(other.domain(two))).product();
        // The columns of a composite key are seldom independent. Together they have at most as many values as the
        // smaller of their tables has rows.
        let table_rows = |side: &Self| side.distinct.values().fold(side.rows, |most, &values| most.max(values));
        self.rows * other.rows / matching_pairs.min(table_rows(self).min(table_rows(other)))
    }

    /// Returns the estimate for `rows` rows that have the columns of both inputs.
    pub fn beside(mut self, other: Self, rows: f64) -> Self {
        self.distinct.extend(other.distinct);
        Self::new(rows, self.distinct)
    }

    /// Returns the bytes of a hash table that holds the rows of `plan`, which this estimate describes.
    pub fn bytes(&self, plan: &LogicalPlan) -> f64 {
        let widths =
            plan.schema().fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VARIABLE_WIDTH));
        // A hash table's overhead for each row is about the width of one string.
        self.rows * (VARIABLE_WIDTH + widths.sum::<usize>()) as f64
    }
}

/// Estimates the nodes of one plan.
#[derive(Default)]
pub struct Estimator {
    /// What the files of each scan hold, and the share of their rows that passes the scan's filters.
    scans: HashMap<(String, Vec<Expr>), (ScanEstimate, f64)>,
}

/// Identifies a scan by its table and its filters, so that equal scans are estimated once.
fn key_of(scan: &TableScan) -> (String, Vec<Expr>) {
    (scan.table_name.to_string(), scan.filters.clone())
}

impl Estimator {
    /// Lists the files of each scan in `plan`.
    pub async fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut scans = Vec::new();
        let visit = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push(scan.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply(visit).map_err(from_datafusion)?;

        let mut estimator = Self::default();
        for scan in scans {
            let provider = source_as_provider(&scan.source).map_err(from_datafusion)?;
            let is_new = !estimator.scans.contains_key(&key_of(&scan));
            if let Some(table) = provider.downcast_ref::<AcidTableProvider>().filter(|_| is_new) {
                let files = table.estimate(&scan.filters).await?;
                let tests_rows =
                    |filter: &&Expr| filter.column_refs().iter().any(|column| !table.is_partition_column(&column.name));
                let share = share_passing_all(scan.filters.iter().filter(tests_rows), &files);
                estimator.scans.insert(key_of(&scan), (files, share));
            }
        }
        Ok(estimator)
    }

    pub fn estimate(&self, plan: &LogicalPlan) -> Estimate {
        self.estimate_from(plan, plan.inputs().into_iter().map(|input| self.estimate(input)).collect())
    }

    /// Estimates a node from the estimates of its inputs.
    fn estimate_from(&self, plan: &LogicalPlan, mut inputs: Vec<Estimate>) -> Estimate {
        let all_rows: f64 = inputs.iter().map(|input| input.rows).sum();
        let last = inputs.pop().unwrap_or_default();
        let derived = |exprs: &[Expr]| {
            let domain = |expr: &Expr| if expr.any_column_refs() { last.domain(expr) } else { last.rows };
            plan.schema().columns().into_iter().zip(exprs.iter().map(domain)).collect()
        };
        match plan {
            LogicalPlan::TableScan(scan) => {
                let (files, share) = self.scans.get(&key_of(scan)).cloned().unwrap_or_default();
                let with_count = |column: Column| {
                    let count = values_in_range(&files, &column.name).unwrap_or(files.rows as f64);
                    (column, count)
                };
                Estimate::new(files.rows as f64 * share, plan.schema().columns().into_iter().map(with_count).collect())
            }
            LogicalPlan::Values(values) => Estimate::new(values.values.len() as f64, HashMap::new()),
            LogicalPlan::Projection(projection) => Estimate::new(last.rows, derived(&projection.expr)),
            // The scan has the same filters, and its estimate has counted them.
            LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::TableScan(_)) => last,
            LogicalPlan::Filter(filter) => Estimate::new(last.rows * share_passing(&filter.predicate), last.distinct),
            LogicalPlan::Aggregate(groups) => {
                let combinations: f64 = groups.group_expr.iter().map(|key| last.domain(key)).product();
                Estimate::new(combinations.min(last.rows / 2.0), derived(&groups.group_expr))
            }
            LogicalPlan::Limit(limit) if let Ok(FetchType::Literal(Some(fetch))) = limit.get_fetch_type() => {
                Estimate::new(last.rows.min(fetch as f64), last.distinct)
            }
            LogicalPlan::Join(join) => of_join(join, inputs.pop().unwrap_or_default(), last),
            _ if inputs.is_empty() => Estimate::new(last.rows, last.distinct),
            _ => Estimate::new(all_rows, HashMap::new()),
        }
    }
}

fn of_join(join: &Join, left: Estimate, right: Estimate) -> Estimate {
    let inner = left.join_rows(&right, &join.on) * join.filter.as_ref().map_or(1.0, share_passing);
    let with_match = |side: &Estimate, keys: Vec<&Expr>, other_rows: f64| {
        let most_values = keys.into_iter().map(|key| side.domain(key)).fold(1.0, f64::max);
        side.rows * (other_rows / most_values).min(1.0)
    };
    let rows = match join.join_type {
        JoinType::Inner => inner,
        JoinType::Left => inner.max(left.rows),
        JoinType::Right => inner.max(right.rows),
        JoinType::Full => inner.max(left.rows + right.rows),
        JoinType::LeftSemi => with_match(&left, join.on.iter().map(|(key, _)| key).collect(), right.rows),
        JoinType::RightSemi => with_match(&right, join.on.iter().map(|(_, key)| key).collect(), left.rows),
        JoinType::LeftAnti | JoinType::LeftMark => left.rows,
        JoinType::RightAnti | JoinType::RightMark => right.rows,
    };
    left.beside(right, rows)
}

/// Returns how many distinct values a column can have, given its range and the number of rows.
fn values_in_range(files: &ScanEstimate, column: &str) -> Option<f64> {
    files.ranges.get(column).map(|&(low, high)| (high as f64 - low as f64 + 1.0).clamp(1.0, files.rows.max(1) as f64))
}

/// Estimates the share of rows that pass `condition`, where nothing is known of its columns.
pub fn share_passing(condition: &Expr) -> f64 {
    share_passing_all(split_conjunction(condition).into_iter(), &ScanEstimate::default())
}

/// Estimates the share of the rows of `files` that pass all the conditions. The bounds on one column form one range.
fn share_passing_all<'a>(conditions: impl Iterator<Item = &'a Expr>, files: &ScanEstimate) -> f64 {
    let mut share = 1.0;
    let mut bounded: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for condition in conditions {
        match position_of_bound(condition, files) {
            Some((column, is_lower, position)) => {
                let (low, high) = bounded.entry(column).or_insert((0.0, 1.0));
                if is_lower { *low = low.max(position) } else { *high = high.min(position) }
            }
            None => share *= share_passing_one(condition, files),
        }
    }
    // The footers are a sample, so a range that they seem to rule out still has some rows.
    bounded.values().fold(share, |all, (low, high)| all * (high - low).max(0.01))
}

/// If `condition` bounds a column whose range is known, returns the column, whether the bound is a lower one, and where
/// it lies in the range, from 0 to 1.
fn position_of_bound<'a>(condition: &'a Expr, files: &ScanEstimate) -> Option<(&'a str, bool, f64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let is_lower = match op {
        Operator::Gt | Operator::GtEq => true,
        Operator::Lt | Operator::LtEq => false,
        _ => return None,
    };
    let bound = match *right.as_literal()? {
        ScalarValue::Int8(value) => value?.into(),
        ScalarValue::Int16(value) => value?.into(),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value?.into(),
        ScalarValue::Int64(value) => value? as f64,
        ScalarValue::Decimal128(value, ..) => value? as f64,
        _ => return None,
    };
    let column = left.try_as_col()?.name.as_str();
    let &(low, high) = files.ranges.get(column)?;
    let is_past_bound = matches!(op, Operator::Gt | Operator::LtEq);
    let position = (bound + f64::from(is_past_bound) - low as f64) / (high as f64 - low as f64 + 1.0).max(1.0);
    Some((column, is_lower, position.clamp(0.0, 1.0)))
}

fn share_passing_one(condition: &Expr, files: &ScanEstimate) -> f64 {
    let of_one_value = |tested: &Expr| {
        let count = tested.try_as_col().and_then(|column| values_in_range(files, &column.name));
        count.map_or(EQUALITY_SELECTIVITY, f64::recip)
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => share_passing_all(split_conjunction(condition).into_iter(), files),
            Operator::Or => (share_passing_one(left, files) + share_passing_one(right, files)).min(1.0),
            Operator::Eq if right.as_literal().is_some() => of_one_value(left),
            Operator::NotEq => 1.0 - EQUALITY_SELECTIVITY,
            _ => DEFAULT_SELECTIVITY,
        },
        Expr::InList(list) if !list.negated => (of_one_value(&list.expr) * list.list.len() as f64).min(1.0),
        Expr::Like(like) if !like.negated => EQUALITY_SELECTIVITY,
        Expr::IsNull(_) => EQUALITY_SELECTIVITY,
        Expr::IsNotNull(_) => 1.0,
        Expr::Not(inner) => (1.0 - share_passing_one(inner, files)).max(EQUALITY_SELECTIVITY),
        _ => DEFAULT_SELECTIVITY,
    }
}
