//! Plans a MERGE as a query that joins the source to the target. Its first column is the number of the WHEN clause that
//! applies to each joined row, and the others hold the values for every clause. Each clause becomes one branch.

use std::collections::HashMap;

use hive_acid::schema::row_id_field;
use hive_acid::{Error, Field, Result};

use super::{Action, Branch, Change};
use crate::outcome::ChangeKind;
use crate::syntax::tree::{Comparison, Expr, ExprKind, JoinKind, Literal, Operator};
use crate::syntax::{Merge, MergeAction};

/// The name of a hidden column that is true in each row of the target, and so null where a source row has no match.
const MATCHED: &str = ":matched";
/// The name of a hidden column with the number of the clause that applies to a joined row, or null if none does.
const CLAUSE: &str = ":clause";

fn literal(literal: Literal) -> Expr {
    Expr::generated(ExprKind::Literal(literal))
}

fn number(number: usize) -> Expr {
    literal(Literal::Number(number.to_string()))
}

/// Builds a CASE with these conditions and results, and no ELSE.
fn case(branches: impl IntoIterator<Item = [Expr; 2]>) -> Expr {
    Expr::operation(
        Operator::Case { has_subject: false },
        branches.into_iter().flatten().chain([literal(Literal::Null)]).collect(),
    )
}

fn is_insert(action: &MergeAction) -> bool {
    matches!(action, MergeAction::Insert { .. })
}

/// Builds the expression for the number of the first WHEN clause that applies to a joined row.
fn clause_number(merge: &Merge) -> Expr {
    let branch = |(position, (condition, action)): (usize, &(Option<Expr>, MergeAction))| {
        let is_new = Expr::operation(Operator::IsNull, vec![Expr::column(&[MATCHED])]);
        let applies = if is_insert(action) { is_new } else { Expr::operation(Operator::Not, vec![is_new]) };
        [Expr::operation(Operator::And, [applies].into_iter().chain(condition.clone()).collect()), number(position)]
    };
    case(merge.clauses.iter().enumerate().map(branch))
}

/// Makes `value` null outside the rows of `clause`, since evaluating it for other rows could fail.
fn guarded(value: Expr, clause: usize) -> Expr {
    if matches!(value.kind, ExprKind::Name(_) | ExprKind::Literal(_)) {
        return value;
    }
    case([[
        Expr::operation(Operator::Compare(Comparison::Equal), vec![Expr::column(&[CLAUSE]), number(clause)]),
        value,
    ]])
}

impl Change {
    pub(super) fn plan_merge(&mut self, merge: &Merge) -> Result<()> {
        let target = &self.target;
        let alias = merge.alias.as_deref().unwrap_or(target.table.name().table());
        let old_value = |field: &Field| Expr::column(&[alias, &field.name]);
        let mut binder = self.planner.binder();
        let mut values = vec![Expr::column(&[CLAUSE])];
        // A column that several clauses write to the same type is selected once. DataFusion's time to plan a projection
        // grows with the square of the columns that it repeats.
        let mut selected: HashMap<(Vec<String>, String), usize> = HashMap::new();
        let mut add_column = |field: &Field, value: Expr| {
            let position = match &value.kind {
                ExprKind::Name(path) => *selected.entry((path.clone(), field.ty.to_string())).or_insert(values.len()),
                _ => values.len(),
            };
            if position == values.len() {
                values.push(value);
            }
            (field.clone(), position)
        };

        let mut key: Vec<(Field, usize)> = Vec::new();
        if !merge.clauses.iter().all(|(_, action)| is_insert(action)) {
            target.check_has_row_ids()?;
            key.extend(
                target
                    .partition_fields()
                    .iter()
                    .chain([&row_id_field()])
                    .map(|field| add_column(field, old_value(field))),
            );
            self.matched = Some(key.iter().map(|(_, position)| *position).collect());
        }
        for (clause, (_, action)) in merge.clauses.iter().enumerate() {
            let mut given =
                |field: &Field, value: &Expr| Ok(add_column(field, guarded(target.value_for(field, value)?, clause)));
            self.branches.push(match action {
                MergeAction::Delete => Branch { action: Action::Delete, columns: key.clone(), fixed: Vec::new() },
                MergeAction::Update(assignments) => {
                    let assigned = target.assigned(assignments)?;
                    let column = |field: &Field| match assigned.get(field.name.as_str()) {
                        Some(&value) => given(field, value),
                        None => given(field, &old_value(field)),
                    };
                    let columns =
                        target.fields.iter().map(column).chain(key.last().cloned().map(Ok)).collect::<Result<_>>()?;
                    Branch { action: Action::Update, columns, fixed: Vec::new() }
                }
                MergeAction::Insert { columns, values } => {
                    let fields = target.listed(target.fields.clone(), columns)?;
                    if fields.len() != values.len() {
                        return Err(Error::invalid(format_args!(
                            "INSERT has {} values for {} columns",
                            values.len(),
                            fields.len()
                        )));
                    }
                    let columns =
                        fields.iter().zip(values).map(|(field, value)| given(field, value)).collect::<Result<_>>()?;
                    Branch { action: Action::Insert, columns, fixed: target.defaults(&mut binder, &fields)? }
                }
            });
        }

        let source = binder.source(&merge.source)?;
        let table = binder.source(&target.as_source(&merge.alias))?;
        let table = binder.with_hidden_column(table, MATCHED, &literal(Literal::Boolean(true)))?;
        let kind =
            if merge.clauses.iter().any(|(_, action)| is_insert(action)) { JoinKind::Left } else { JoinKind::Inner };
        let pairs = binder.join_on([source, table], kind, &merge.on)?;
        let pairs = binder.with_hidden_column(pairs, CLAUSE, &clause_number(merge))?;
        let relation = binder.row_by_row(pairs, None, values)?;
        self.kind = ChangeKind::Merge;
        self.read_from(relation)
    }
}
