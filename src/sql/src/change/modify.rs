//! Plans UPDATE and DELETE as a query over the target table. For each row that meets the condition, the query yields
//! its `ROW__ID` and either all its new values or, for a DELETE, only its partition values.

use hive_acid::schema::row_id_field;
use hive_acid::{Field, ROW_ID_COLUMN, Result};

use super::{Action, Branch, Change};
use crate::outcome::ChangeKind;
use crate::syntax::tree::Expr;

impl Change {
    /// Plans an UPDATE, or a DELETE if there are no assignments.
    pub(super) fn plan_modify(
        &mut self,
        alias: &Option<String>,
        assignments: &[(String, Expr)],
        condition: Option<&Expr>,
    ) -> Result<()> {
        let target = &self.target;
        target.check_has_row_ids()?;
        let assigned = target.assigned(assignments)?;
        let (kind, action, fields) = match assignments {
            [] => (ChangeKind::Delete, Action::Delete, target.partition_fields()),
            _ => (ChangeKind::Update, Action::Update, target.fields.as_slice()),
        };
        let value = |field: &Field| match assigned.get(field.name.as_str()) {
            Some(&value) => target.value_for(field, value),
            None => Ok(Expr::column(&[&field.name])),
        };
        let values = fields.iter().map(value).chain([Ok(Expr::column(&[ROW_ID_COLUMN]))]).collect::<Result<_>>()?;
        let columns = fields.iter().cloned().chain([row_id_field()]).zip(0..).collect();

        let mut binder = self.planner.binder();
        let table = binder.source(&target.as_source(alias))?;
        let relation = binder.row_by_row(table, condition.cloned(), values)?;
        self.kind = kind;
        self.branches.push(Branch { action, columns, fixed: Vec::new() });
        self.read_from(relation)
    }
}
