//! The rows of one SELECT on their way through WHERE, GROUP BY, HAVING, the windows and DISTINCT.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use hive_acid::{Error, Result};

use super::correlation::outer_references;
use super::subquery::Subquery;
use super::{Binder, label_of, plans};
use crate::error::from_datafusion;
use crate::semantics::conjunction;
use crate::syntax::tree::Place;

pub struct Rows {
    pub plan: LogicalPlan,
    /// The plan before the latest subqueries were joined to it. It has every value that a subquery can be asked for.
    base: LogicalPlan,
    /// The columns that FROM has given.
    from: DFSchemaRef,
    /// The keys of the last grouping, each with the column that now has it.
    keys: HashMap<Expr, Expr>,
    /// Each is joined to the plan when an expression first needs its result.
    subqueries: Vec<Subquery>,
}

impl Rows {
    pub fn new(plan: LogicalPlan, subqueries: Vec<Subquery>) -> Self {
        Self { from: plan.schema().clone(), base: plan.clone(), plan, keys: HashMap::new(), subqueries }
    }

    /// Goes on with the groups that `plan` has made of the rows.
    pub fn grouped(&mut self, plan: LogicalPlan, keys: HashMap<Expr, Expr>) {
        self.base = plan.clone();
        self.plan = plan;
        self.keys = keys;
    }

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

    fn subquery_of(&self, column: &Column) -> Option<Subquery> {
        self.subqueries.iter().find(|subquery| subquery.result == column.name).cloned()
    }
}

fn not_grouped(column: &Column, place: &Place) -> Error {
    let name = label_of(&column.name);
    place.blame(Error::invalid(format_args!(
        "{name} cannot be used here: GROUP BY and DISTINCT leave only their keys and the aggregates"
    )))
}

impl Binder<'_> {
    /// `expr` in terms of the columns that the rows have now, after the subqueries that it needs have been joined to them.
    pub(super) fn prepare(&mut self, rows: &mut Rows, expr: Expr, place: &Place) -> Result<Expr> {
        self.prepare_beside(rows, expr, None, place)
    }

    fn prepare_beside(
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
            if !rows.plan.schema().has_column(column) && !other.is_some_and(|other| other.schema().has_column(column)) {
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
            .map(|condition| self.prepare_beside(rows, condition, Some(&subquery.plan), &subquery.place))
            .transpose()?;
        rows.plan = self.attach(rows.plan.clone(), &rows.base, subquery, must_exist)?;
        Ok(())
    }

    /// Applies WHERE or HAVING. The conditions without a subquery come first, since they leave the subqueries fewer rows.
    pub(super) fn keep(&mut self, rows: &mut Rows, condition: Expr, place: &Place) -> Result<()> {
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
