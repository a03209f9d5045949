//! Resolves a name such as `db.t.column.member` to a column or an alias. The current SELECT is searched first, and then
//! the enclosing queries from the inside out. A column of an enclosing query becomes an outer reference, which
//! `correlation` removes later.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use hive_acid::schema::FILE_NAME_COLUMN;
use hive_acid::{Error, ROW_ID_COLUMN, Result};

use super::{Binder, Block, Clause, NamedColumn, Visibility};
use crate::functions::nested::member;
use crate::semantics::Value;

/// How many of the existing columns the error for an unknown one lists at most.
const MAX_LISTED_COLUMNS: usize = 20;

/// Returns the value of the column that `path` names, if there is one. Fails if the name is ambiguous.
fn find(columns: &[&NamedColumn], path: &[String]) -> Result<Option<Value>> {
    let matches = |column: &&NamedColumn| match path {
        [name] => column.name == *name && column.visibility != Visibility::Merged,
        [table, name] => column.name == *name && column.table.as_ref() == Some(table),
        [database, table, name] => {
            column.name == *name && column.table.as_ref() == Some(table) && column.database.as_ref() == Some(database)
        }
        _ => false,
    };
    let mut found = columns.iter().copied().filter(matches).map(|column| &column.value);
    let first = found.next();
    match found.all(|other| first.is_some_and(|first| first.expr == other.expr)) {
        true => Ok(first.cloned()),
        false => Err(Error::invalid(format_args!("more than one column is named {}", path.join(".")))),
    }
}

/// Returns the column that `path` starts with, and the rest of the path, which names struct members. A table's name
/// takes precedence over a struct column's.
fn find_start<'p>(columns: &[&NamedColumn], path: &'p [String]) -> Result<Option<(Value, &'p [String])>> {
    for length in (1..=path.len().min(3)).rev() {
        if let Some(value) = find(columns, &path[..length])? {
            return Ok(Some((value, &path[length..])));
        }
    }
    Ok(None)
}

impl Block {
    /// Creates the scope of a SELECT whose FROM clause has these columns.
    pub(super) fn new(columns: Vec<NamedColumn>) -> Self {
        let mut positions: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, column) in columns.iter().enumerate() {
            positions.entry(column.name.clone()).or_default().push(position);
        }
        Self { columns, positions, ..Self::default() }
    }

    /// Returns the columns that `path` can start with, which are those that have the name of one of its parts.
    fn candidates(&self, path: &[String]) -> Vec<&NamedColumn> {
        let positions = path.iter().filter_map(|name| self.positions.get(name)).flatten();
        positions.map(|&position| &self.columns[position]).collect()
    }

    /// Looks `path` up among the columns and the aliases of this scope. The current clause decides which come first.
    fn resolve<'p>(&self, path: &'p [String]) -> Result<Option<(Value, &'p [String])>> {
        let column = find_start(&self.candidates(path), path);
        let is_group_key = matches!(&column, Ok(Some((value, _))) if self.group_keys.contains(&value.expr));
        let prefers_alias = match self.clause {
            Clause::OrderBy => path.len() == 1,
            Clause::Having => path.len() == 1 && !is_group_key,
            _ => false,
        };
        match (prefers_alias || matches!(column, Ok(None))).then(|| find_start(&Vec::from_iter(&self.aliases), path)) {
            None | Some(Ok(None)) => column,
            Some(alias) => alias,
        }
    }
}

impl Binder<'_> {
    pub(super) fn resolve(&self, path: &[String]) -> Result<Value> {
        let mut found = self.block.resolve(path)?;
        for block in self.outer_blocks.iter().rev() {
            if found.is_none() {
                found = find_start(&block.candidates(path), path)?
                    .map(|(value, members)| (from_outer_query(&value), members));
            }
        }
        let (value, members) = found.ok_or_else(|| self.no_such_column(path))?;
        members.iter().try_fold(value, |value, name| member(&self.context, value, name))
    }

    fn no_such_column(&self, path: &[String]) -> Error {
        if path.iter().any(|name| name == ROW_ID_COLUMN) {
            return Error::invalid("only the rows of a full ACID table have a ROW__ID, and a subquery must select it");
        }
        if path.iter().any(|name| name == FILE_NAME_COLUMN) {
            return Error::invalid(
                "only a table that is not full ACID has an INPUT__FILE__NAME, and a subquery must select it",
            );
        }
        let shown = self.block.columns.iter().filter(|column| column.visibility != Visibility::Hidden);
        let qualified = |column: &NamedColumn| match column.table.as_ref().filter(|_| path.len() > 1) {
            Some(table) => format!("{table}.{}", column.name),
            None => column.name.clone(),
        };
        let mut names: Vec<String> = shown.map(qualified).take(MAX_LISTED_COLUMNS + 1).collect();
        names.get_mut(MAX_LISTED_COLUMNS).into_iter().for_each(|name| *name = "…".to_owned());
        let known = if names.is_empty() { String::new() } else { format!("; the columns are {}", names.join(", ")) };
        Error::invalid(format_args!("there is no column {}{known}", path.join(".")))
    }
}

/// Turns a column of an enclosing query into an outer reference.
fn from_outer_query(value: &Value) -> Value {
    match &value.expr {
        Expr::Column(column) => {
            let field = Arc::new(Field::new(&column.name, value.arrow_type(), true));
            value.with_expr(Expr::OuterReferenceColumn(field, column.clone()))
        }
        _ => value.clone(),
    }
}
