//! Finds the column that a name means.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use hive_acid::{Error, ROW_ID_COLUMN, Result};

use super::{Binder, Block, Clause, NamedColumn, Visibility};
use crate::functions::nested::member;
use crate::semantics::Value;

/// An error lists at most this many of the columns that there are.
const MOST_LISTED: usize = 20;

/// The value of the column with this qualified name, if `columns` have it.
fn find(columns: &[NamedColumn], path: &[String]) -> Result<Option<Value>> {
    let matches = |column: &&NamedColumn| match path {
        [name] => column.name == *name && column.visibility != Visibility::Merged,
        [table, name] => column.name == *name && column.table.as_ref() == Some(table),
        [database, table, name] => {
            column.name == *name && column.table.as_ref() == Some(table) && column.database.as_ref() == Some(database)
        }
        _ => false,
    };
    let mut found = columns.iter().filter(matches).map(|column| &column.value);
    let first = found.next();
    match found.all(|other| first.is_some_and(|first| first.expr == other.expr)) {
        true => Ok(first.cloned()),
        false => Err(Error::invalid(format_args!("more than one column is named {}", path.join(".")))),
    }
}

/// The column that `path` starts with, and the rest of the path. A table's name takes precedence over a struct's.
fn find_start<'p>(columns: &[NamedColumn], path: &'p [String]) -> Result<Option<(Value, &'p [String])>> {
    for length in (1..=path.len().min(3)).rev() {
        if let Some(value) = find(columns, &path[..length])? {
            return Ok(Some((value, &path[length..])));
        }
    }
    Ok(None)
}

impl Block {
    fn resolve<'p>(&self, path: &'p [String]) -> Result<Option<(Value, &'p [String])>> {
        let column = find_start(&self.columns, path);
        let is_group_key = matches!(&column, Ok(Some((value, _))) if self.group_keys.contains(&value.expr));
        let prefers_alias = match self.clause {
            Clause::OrderBy => path.len() == 1,
            Clause::Having => path.len() == 1 && !is_group_key,
            _ => false,
        };
        match (prefers_alias || matches!(column, Ok(None))).then(|| find_start(&self.aliases, path)) {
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
                found = find_start(&block.columns, path)?.map(|(value, members)| (from_outer_query(&value), members));
            }
        }
        let (value, members) = found.ok_or_else(|| self.no_such_column(path))?;
        members.iter().try_fold(value, |value, name| member(&self.context, value, name))
    }

    fn no_such_column(&self, path: &[String]) -> Error {
        if path.iter().any(|name| name == ROW_ID_COLUMN) {
            return Error::invalid("only the rows of a full ACID table have a ROW__ID, and a subquery must select it");
        }
        let shown = self.block.columns.iter().filter(|column| column.visibility != Visibility::Hidden);
        let qualified = |column: &NamedColumn| match column.table.as_ref().filter(|_| path.len() > 1) {
            Some(table) => format!("{table}.{}", column.name),
            None => column.name.clone(),
        };
        let mut names: Vec<String> = shown.map(qualified).take(MOST_LISTED + 1).collect();
        names.get_mut(MOST_LISTED).into_iter().for_each(|name| *name = "…".to_owned());
        let known = if names.is_empty() { String::new() } else { format!("; the columns are {}", names.join(", ")) };
        Error::invalid(format_args!("there is no column {}{known}", path.join(".")))
    }
}

fn from_outer_query(value: &Value) -> Value {
    match &value.expr {
        Expr::Column(column) => {
            let field = Arc::new(Field::new(&column.name, value.arrow_type(), true));
            value.with_expr(Expr::OuterReferenceColumn(field, column.clone()))
        }
        _ => value.clone(),
    }
}
