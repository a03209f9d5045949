//! Takes the conditions that all branches of an OR have in common out of that OR.
//!
//! `(a AND b) OR (a AND c)` has the same value as `a AND (b OR c)`, even with nulls. In the second form, `a` can become
//! the key of a join or the filter of a scan.

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};

use crate::semantics::{conjunction, disjunction};

/// Factors each OR among the parts of the condition of a filter or a join.
pub fn factored(condition: Expr) -> Expr {
    let parts = split_conjunction(&condition);
    let factored_parts: Vec<Option<Expr>> = parts.iter().map(|part| factored_disjunction(part)).collect();
    if factored_parts.iter().all(Option::is_none) {
        return condition;
    }
    conjunction(factored_parts.into_iter().zip(parts).map(|(factored, part)| factored.unwrap_or_else(|| part.clone())))
}

/// Whether `condition` calls a function. That may be random, or may fail on a row that its branch guards it from.
fn calls_function(condition: &Expr) -> bool {
    condition.exists(|part| Ok(matches!(part, Expr::ScalarFunction(_)))).unwrap_or(true)
}

/// Returns `None` unless `condition` is an OR whose branches have a condition in common.
fn factored_disjunction(condition: &Expr) -> Option<Expr> {
    let branches: Vec<Vec<&Expr>> = split_binary(condition, Operator::Or).into_iter().map(split_conjunction).collect();
    let [first, others @ ..] = branches.as_slice() else { return None };
    let mut is_common: HashSet<&Expr> = first.iter().copied().filter(|part| !calls_function(part)).collect();
    for branch in others {
        is_common = branch.iter().copied().filter(|part| is_common.contains(part)).collect();
    }
    if others.is_empty() || is_common.is_empty() {
        return None;
    }
    let only = |parts: &[&Expr], common: bool| {
        conjunction(parts.iter().copied().filter(|part| is_common.contains(part) == common).cloned())
    };
    Some(only(first, true).and(disjunction(branches.iter().map(|branch| only(branch, false)))))
}
