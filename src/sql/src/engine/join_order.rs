//! Chooses the order of three or more tables that inner joins connect.
//!
//! The method is greedy operator ordering: of all the pairs of inputs that have a key in common, the pair with the
//! smallest estimated result is joined first. Keys that are equal to each other form a class, so that two inputs can be
//! joined even if the statement connects them only through a third.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Projection};

use super::estimates::{Estimate, Estimator, share_passing};
use crate::semantics::conjunction;

/// The most inputs that are reordered, since the search takes cubic time. Further ones are joined as they are written.
const MAX_INPUTS: usize = 32;

/// Reorders each tree of inner joins in `plan`. The result carries columns that it does not need, so the projections
/// must be optimized again.
pub fn reordered(plan: LogicalPlan, estimator: &Estimator) -> Result<Transformed<LogicalPlan>> {
    let mut tree = JoinTree::default();
    if let LogicalPlan::Join(_) = plan {
        tree.add(&plan);
    }
    if !tree.can_be_reordered() {
        return plan.map_children(|input| reordered(input, estimator));
    }
    let mut parts = Vec::new();
    for input in std::mem::take(&mut tree.inputs) {
        let plan = reordered(input, estimator)?.data;
        let keys = tree.keys.iter().filter(|(key, _)| is_within(key, &[&plan]));
        let keys = keys.map(|(key, class)| (key.clone(), *class)).collect();
        parts.push(Part { estimate: estimator.estimate(&plan), plan, keys });
    }
    while let Some((first, second)) = best_pair(&parts, &tree.conditions) {
        let right = parts.remove(second);
        let joined = parts.remove(first).join(right, &mut tree.conditions)?;
        parts.insert(first, joined);
    }
    let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, Arc::new(parts.remove(0).plan)).map(LogicalPlan::Projection).map(Transformed::yes)
}

/// Whether every column of `expr` is in one of the `plans`.
fn is_within(expr: &Expr, plans: &[&LogicalPlan]) -> bool {
    expr.column_refs().into_iter().all(|column| plans.iter().any(|plan| plan.schema().has_column(column)))
}

/// Inner joins that directly follow each other, taken apart.
#[derive(Default)]
struct JoinTree {
    inputs: Vec<LogicalPlan>,
    /// Each key, with the number of its class.
    keys: Vec<(Expr, usize)>,
    /// The conditions of the joins other than their keys.
    conditions: Vec<Expr>,
}

impl JoinTree {
    /// Adds the inputs, keys and conditions of `plan`. A projection between two joins is dropped if it computes nothing.
    fn add(&mut self, plan: &LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if is_plain_inner(join) => {
                self.add(&join.left);
                self.add(&join.right);
                join.on.iter().for_each(|(left, right)| self.add_equality(left, right));
                self.conditions.extend(join.filter.clone().into_iter().flat_map(split_conjunction_owned));
            }
            LogicalPlan::Projection(projection)
                if matches!(&*projection.input, LogicalPlan::Join(join) if is_plain_inner(join))
                    && projection.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
            {
                self.add(&projection.input)
            }
            _ => self.inputs.push(plan.clone()),
        }
    }

    /// Puts two keys, and all the keys that they are equal to, into one class.
    fn add_equality(&mut self, left: &Expr, right: &Expr) {
        let [kept, merged] = [left, right].map(|key| {
            let known = self.keys.iter().find(|(known, _)| known == key).map(|(_, class)| *class);
            known.unwrap_or_else(|| {
                self.keys.push((key.clone(), self.keys.len()));
                self.keys.len() - 1
            })
        });
        self.keys.iter_mut().filter(|(_, class)| *class == merged).for_each(|(_, class)| *class = kept);
    }

    /// Whether there is a choice, and each key belongs to exactly one input.
    fn can_be_reordered(&self) -> bool {
        let mut seen: HashSet<Column> = HashSet::new();
        let has_one_input = |key: &Expr| self.inputs.iter().filter(|input| is_within(key, &[input])).count() == 1;
        (3..=MAX_INPUTS).contains(&self.inputs.len())
            && self.inputs.iter().flat_map(|input| input.schema().columns()).all(|column| seen.insert(column))
            && self.keys.iter().all(|(key, _)| has_one_input(key))
    }
}

/// Whether `join` is an inner join whose conditions can be evaluated at any other point.
fn is_plain_inner(join: &Join) -> bool {
    let mut exprs = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    join.join_type == JoinType::Inner
        && join.null_equality == NullEquality::NullEqualsNothing
        && !exprs.any(Expr::is_volatile)
}

/// An input, or several that have been joined.
struct Part {
    plan: LogicalPlan,
    estimate: Estimate,
    /// The part's keys with their classes. Of the keys that its joins have made equal, only one is listed.
    keys: Vec<(Expr, usize)>,
}

impl Part {
    /// Returns the pairs of keys on which this part joins `other`.
    fn keys_with(&self, other: &Self) -> Vec<(Expr, Expr)> {
        let pairs = self.keys.iter().flat_map(|one| other.keys.iter().map(move |two| (one, two)));
        pairs.filter(|(one, two)| one.1 == two.1).map(|(one, two)| (one.0.clone(), two.0.clone())).collect()
    }

    /// Joins the two parts, and takes from `conditions` those that need no other part.
    fn join(self, other: Self, conditions: &mut Vec<Expr>) -> Result<Self> {
        let on = self.keys_with(&other);
        let applied = Vec::from_iter(conditions.extract_if(.., |each| is_within(each, &[&self.plan, &other.plan])));
        let filter = (!applied.is_empty()).then(|| conjunction(applied));
        let rows = self.estimate.join_rows(&other.estimate, &on) * filter.as_ref().map_or(1.0, share_passing);

        // The join makes all the keys of a class equal, if both parts have that class.
        let in_other: HashSet<usize> = other.keys.iter().map(|(_, class)| *class).collect();
        let shared = self.keys.iter().map(|(_, class)| *class).filter(|class| in_other.contains(class));
        let mut is_listed: HashMap<usize, bool> = shared.map(|class| (class, false)).collect();
        let mut keys = [self.keys, other.keys].concat();
        keys.retain(|(_, class)| is_listed.get_mut(class).is_none_or(|is_listed| !std::mem::replace(is_listed, true)));

        let [left, right] = [self.plan, other.plan].map(Arc::new);
        let nulls = NullEquality::NullEqualsNothing;
        let join = Join::try_new(left, right, on, filter, JoinType::Inner, JoinConstraint::On, nulls, false)?;
        Ok(Self { plan: LogicalPlan::Join(join), estimate: self.estimate.beside(other.estimate, rows), keys })
    }
}

/// Returns the positions of the two parts to join next, in ascending order. Parts with a common key come first, then
/// those that another of the `conditions` connects, and cross joins last.
fn best_pair(parts: &[Part], conditions: &[Expr]) -> Option<(usize, usize)> {
    let pairs = (0..parts.len()).flat_map(|first| (first + 1..parts.len()).map(move |second| (first, second)));
    let with_cost = |pair: (usize, usize)| {
        let [first, second] = [&parts[pair.0], &parts[pair.1]];
        let keys = first.keys_with(second);
        let connects = |condition: &Expr| {
            is_within(condition, &[&first.plan, &second.plan])
                && [first, second].iter().all(|part| !is_within(condition, &[&part.plan]))
        };
        let rank = (keys.is_empty(), keys.is_empty() && !conditions.iter().any(connects));
        (pair, rank, first.estimate.join_rows(&second.estimate, &keys))
    };
    pairs.map(with_cost).min_by(|one, two| one.1.cmp(&two.1).then(one.2.total_cmp(&two.2))).map(|(pair, ..)| pair)
}
