//! Tracks the plan of one SELECT while WHERE, GROUP BY, HAVING, the windows and DISTINCT are added to it. Expressions
//! are bound against the columns of FROM, so each is rewritten here for the step at which it is evaluated, and the
//! subqueries that it uses are joined in.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use hive_acid::{Error, Result};

use super::correlation::outer_references;
use super::schema_index::SchemaIndex;
use super::subquery::Subquery;
use super::{Binder, label_of, plans};
use crate::error::from_datafusion;
use crate::semantics::conjunction;
use crate::syntax::tree::Place;

/// The plan of one SELECT so far, and what is needed to evaluate an expression on its rows.
pub struct Rows {
    pub plan: LogicalPlan,
    /// The columns that `plan` had when `has_column` last looked at it.
    index: SchemaIndex,
    /// The plan before the latest subqueries were joined to it. A correlated subquery takes its domain from here.
    base: LogicalPlan,
    /// The columns of the FROM clause.
    from: DFSchemaRef,
    /// The key expressions of the last grouping, each with the column that holds it after the grouping.
    keys: HashMap<Expr, Expr>,
    /// The subqueries of the SELECT. Each is joined to the plan when an expression first needs its result.
    subqueries: Vec<Subquery>,
}

impl Rows {
    pub fn new(plan: LogicalPlan, subqueries: Vec<Subquery>) -> Self {
        let index = SchemaIndex::new(&plan);
        Self { from: plan.schema().clone(), base: plan.clone(), plan, index, keys: HashMap::new(), subqueries }
    }

    /// Whether the plan has `column` at this step.
    fn has_column(&mut self, column: &Column) -> bool {
        self.index.follow(&self.plan);
        self.index.has_column(column)
    }

    /// Continues with `plan`, which has grouped the rows by `keys`.
    pub fn grouped(&mut self, plan: LogicalPlan, keys: HashMap<Expr, Expr>) {
        self.base = plan.clone();
        self.plan = plan;
        self.keys = keys;
    }

    /// Adds `expr` as the column `name`, which later expressions use in its place. A random result is thus sorted by
    /// the value that it shows.
    pub fn compute_once(&mut self, expr: Expr, name: String) -> Result<()> {
        self.keys.insert(expr.clone(), plans::column(&name));
        self.plan = plans::extend(self.plan.clone(), vec![(name, expr)])?;
        Ok(())
    }

    /// Replaces each part of `expr` that is a grouping key by the column that holds it.
    fn with_keys(&self, expr: Expr) -> Result<Expr> {
        if self.keys.is_empty() {
            return Ok(expr);
        }
        let replace = |part: Expr| {
            Ok(match self.keys.get(&part) {
                Some(key) => Transformed::new(key.clone(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        };
        expr.transform_down(replace).data().map_err(from_datafusion)
    }

    /// Returns the subquery whose result is `column`, if there is one.
    fn subquery_of(&self, column: &Column) -> Option<Subquery> {
        self.subqueries.iter().find(|subquery| subquery.result == column.name).cloned()
    }
}

fn not_grouped(column: &Column, place: &Place) -> Error {
    let name = label_of(&column.name);
    place.annotate(Error::invalid(format_args!(
        "{name} cannot be used here: GROUP BY and DISTINCT leave only their keys and the aggregates"
    )))
}

impl Binder<'_> {
    /// Rewrites `expr` in terms of the columns that `rows` has, and joins in the subqueries that it needs. Fails if it
    /// uses a column that a grouping has removed.
    pub(super) fn prepare(&mut self, rows: &mut Rows, expr: Expr, place: &Place) -> Result<Expr> {
        self.prepare_for_join(rows, expr, None, place)
    }

    /// As `prepare`, for a join condition that may also use the columns of `other`.
    fn prepare_for_join(
        &mut self,
        rows: &mut Rows,
        expr: Expr,
        other: Option<&LogicalPlan>,
        place: &Place,
    ) -> Result<Expr> {
        let expr = rows.with_keys(expr)?;
        let mut columns = Vec::from_iter(expr.column_refs());
        columns.sort();
        for column in columns {
            if !rows.has_column(column) && !other.is_some_and(|other| other.schema().has_column(column)) {
                let subquery = rows.subquery_of(column).ok_or_else(|| not_grouped(column, place))?;
                self.join_subquery(rows, subquery, None)?;
            }
        }
        Ok(expr)
    }

    fn join_subquery(&mut self, rows: &mut Rows, mut subquery: Subquery, must_exist: Option<bool>) -> Result<()> {
        let is_gone = |column: &Column| rows.from.has_column(column) && !rows.base.schema().has_column(column);
        if let Some(column) = outer_references(&subquery.plan).into_iter().find(is_gone) {
            return Err(not_grouped(&column, &subquery.place));
        }
        let condition = subquery.condition.take();
        subquery.condition = condition
            .map(|condition| self.prepare_for_join(rows, condition, Some(&subquery.plan), &subquery.place))
            .transpose()?;
        rows.plan = self.attach(rows.plan.clone(), &rows.base, subquery, must_exist)?;
        Ok(())
    }

    /// Applies WHERE, HAVING or QUALIFY. The conditions without a subquery come first, since they leave the subqueries
    /// fewer rows. A condition that is only a test for a subquery's rows becomes a semi-join or an anti-join.
    pub(super) fn apply_filter(&mut self, rows: &mut Rows, condition: Expr, place: &Place) -> Result<()> {
        if rows.subqueries.is_empty() {
            let condition = self.prepare(rows, condition, place)?;
            rows.plan = plans::filter(rows.plan.clone(), condition)?;
            return Ok(());
        }
        let is_plain =
            |condition: &Expr| condition.column_refs().iter().all(|column| rows.subquery_of(column).is_none());
        let (plain, others): (Vec<_>, Vec<_>) =
            split_conjunction_owned(rows.with_keys(condition)?).into_iter().partition(is_plain);
        let plain = self.prepare(rows, conjunction(plain), place)?;
        rows.plan = plans::filter(rows.plan.clone(), plain)?;
        rows.base = rows.plan.clone();
        for condition in others {
            let (tested, must_exist) = match &condition {
                Expr::Not(tested) => (tested.as_ref(), false),
                tested => (tested, true),
            };
            match tested
                .try_as_col()
                .and_then(|column| rows.subquery_of(column))
                .filter(|subquery| subquery.condition.is_some())
            {
                Some(subquery) => self.join_subquery(rows, subquery, Some(must_exist))?,
                None => {
                    let condition = self.prepare(rows, condition, place)?;
                    rows.plan = plans::filter(rows.plan.clone(), condition)?;
                }
            }
        }
        Ok(())
    }
}
