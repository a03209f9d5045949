//! The table that a statement changes. This module checks the columns that the statement names, and supplies the
//! defaults of those that it leaves out. Loads get the same columns and defaults, as a `Destination`.

use std::collections::{HashMap, HashSet};

use arrow::array::ArrayRef;
use hive_acid::{Constraints, Error, Field, Result, Table, TableName};
use hive_acid_ingest::Destination;

use super::Checks;
use crate::binder::Binder;
use crate::session::Options;
use crate::syntax::parse_expression;
use crate::syntax::tree::{Alias, Expr, ExprKind, Literal, Source, TableSource};
use crate::values::{evaluate, keeping_nanoseconds};

/// The table that a statement changes, with its columns and constraints.
pub struct Target {
    pub table: Table,
    /// The data columns, followed by the partition columns.
    pub fields: Vec<Field>,
    constraints: Constraints,
}

/// Fails if a column is named twice.
pub fn check_distinct<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    names
        .into_iter()
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(Error::invalid(format_args!("column {name} is given twice"))))
}

impl Target {
    pub async fn new(options: &Options, name: &TableName) -> Result<Self> {
        let found = options.catalog().table_with_constraints(name).await?;
        let table = found.table().clone();
        Ok(Self { fields: table.definition().fields(), constraints: found.constraints().clone(), table })
    }

    /// Compiles the table's CHECK constraints.
    pub fn checks(&self) -> Result<Checks> {
        Checks::new(&self.table, &self.constraints.checks)
    }

    /// Returns the table as a FROM clause would name it, under `alias` or else under its name.
    pub fn as_source(&self, alias: &Option<String>) -> Source {
        let table = self.table.name();
        let name = alias.clone().unwrap_or_else(|| table.table().to_owned());
        Source::Table(TableSource::Table(table.clone()), Alias { name: Some(name), ..Alias::default() })
    }

    pub fn partition_fields(&self) -> &[Field] {
        &self.fields[self.table.definition().columns.len()..]
    }

    /// Finds the column `name` in `among`. `what` is the kind of column, for the error.
    pub fn find(&self, among: &[Field], name: &str, what: &str) -> Result<Field> {
        let found = among.iter().find(|field| field.name == name).cloned();
        found.ok_or_else(|| self.no_such(what, name))
    }

    fn no_such(&self, what: &str, name: &str) -> Error {
        Error::invalid(format_args!("{} has no {what} {name}", self.table.name()))
    }

    /// Returns the columns that an INSERT lists, which must be among `settable`, or all of `settable` if it has no
    /// list.
    pub fn listed(&self, settable: Vec<Field>, names: &Option<Vec<String>>) -> Result<Vec<Field>> {
        check_distinct(names.iter().flatten())?;
        let Some(names) = names else { return Ok(settable) };
        let by_name: HashMap<&String, &Field> = settable.iter().map(|field| (&field.name, field)).collect();
        let find =
            |name: &String| by_name.get(name).copied().cloned().ok_or_else(|| self.no_such("settable column", name));
        names.iter().map(find).collect()
    }

    pub fn check_has_row_ids(&self) -> Result<()> {
        match self.table.acid_format() {
            format if format.has_row_ids() => Ok(()),
            format => Err(Error::invalid(format_args!(
                "{} is {format}, so its rows cannot be updated or deleted",
                self.table.name()
            ))),
        }
    }

    /// Returns the new value of each column that SET names. Checks that it names existing columns, each once, and no
    /// bucket or partition column.
    pub fn assigned<'a>(&self, assignments: &'a [(String, Expr)]) -> Result<HashMap<&'a str, &'a Expr>> {
        check_distinct(assignments.iter().map(|(name, _)| name))?;
        let columns: HashSet<&String> = self.fields.iter().map(|field| &field.name).collect();
        for (name, _) in assignments {
            if !columns.contains(name) {
                return Err(self.no_such("column", name));
            }
            let is_key =
                self.table.definition().bucketing.as_ref().is_some_and(|bucketing| bucketing.columns.contains(name));
            if is_key || self.partition_fields().iter().any(|field| field.name == *name) {
                let kind = if is_key { "bucket" } else { "partition" };
                return Err(Error::invalid(format_args!("{name} is a {kind} column, which UPDATE cannot change")));
            }
        }
        Ok(assignments.iter().map(|(name, value)| (name.as_str(), value)).collect())
    }

    /// Parses the DEFAULT of a column, which is NULL if it has none.
    fn default_of(&self, field: &Field) -> Result<Expr> {
        let parsed = self.constraints.defaults.get(&field.name).map(|text| parse_expression(text));
        parsed
            .unwrap_or(Ok(Expr::generated(ExprKind::Literal(Literal::Null))))
            .map_err(|error| error.context(format_args!("the DEFAULT of {}", field.name)))
    }

    /// Returns the expression to evaluate where a statement gives `field` this value, which may be the word DEFAULT.
    pub fn value_for(&self, field: &Field, value: &Expr) -> Result<Expr> {
        match value.kind {
            ExprKind::Default => self.default_of(field),
            _ => Ok(value.clone()),
        }
        .map(|value| keeping_nanoseconds(&value, &field.ty))
    }

    fn default_value(&self, binder: &mut Binder, field: &Field) -> Result<ArrayRef> {
        let row = evaluate(binder, &[vec![self.default_of(field)?]], std::slice::from_ref(field));
        Ok(row.map_err(|error| error.context(format_args!("the DEFAULT of {}", field.name)))?.column(0).clone())
    }

    /// Evaluates the defaults of the columns that have one and are not `given`.
    pub fn defaults(&self, binder: &mut Binder, given: &[Field]) -> Result<Vec<(Field, ArrayRef)>> {
        let mut values = Vec::new();
        for field in self
            .fields
            .iter()
            .filter(|field| self.constraints.defaults.contains_key(&field.name) && !given.contains(field))
        {
            values.push((field.clone(), self.default_value(binder, field)?));
        }
        Ok(values)
    }

    /// Describes the table to a load: its columns, which of them need a value, and their defaults.
    pub fn destination(&self, binder: &mut Binder) -> Destination {
        let mut destination = Destination::default();
        destination.fields = self.fields.clone();
        destination.not_null = self.constraints.not_null.clone();
        destination.required = self.partition_fields().iter().map(|field| field.name.clone()).collect();
        if self.table.definition().format == hive_acid::FileFormat::Orc {
            destination.in_orc = self.table.definition().columns.iter().map(|column| column.name.clone()).collect();
        }
        for field in self.fields.iter().filter(|field| self.constraints.defaults.contains_key(&field.name)) {
            match self.default_value(binder, field) {
                Ok(value) => drop(destination.defaults.insert(field.name.clone(), value)),
                // A default that cannot be evaluated makes its column required. Rows that have a value can still be
                // loaded.
                Err(_) => [&mut destination.required, &mut destination.not_null]
                    .into_iter()
                    .for_each(|names| names.push(field.name.clone())),
            }
        }
        destination
    }
}
