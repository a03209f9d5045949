//! Finds the columns of a plan by their names. DataFusion's schema compares a name with every column, so looking up each
//! column of a wide table takes a time that grows with the square of their number.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{Column, DFSchemaRef, ExprSchema};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

/// The most columns for which searching the schema is left to DataFusion, because an index would save nothing.
const MAX_UNINDEXED_COLUMNS: usize = 32;

/// The schema of a plan, with an index of its names. It gives the same answers as the schema.
#[derive(Debug)]
pub struct SchemaIndex {
    schema: DFSchemaRef,
    /// The position of the column with each name, or `None` if several have it. A narrow schema has no entries.
    positions: HashMap<String, Option<usize>>,
}

impl SchemaIndex {
    pub fn new(plan: &LogicalPlan) -> Self {
        let schema = Arc::clone(plan.schema());
        let mut positions: HashMap<String, Option<usize>> = HashMap::new();
        if schema.fields().len() > MAX_UNINDEXED_COLUMNS {
            for (position, field) in schema.fields().iter().enumerate() {
                positions.entry(field.name().clone()).and_modify(|known| *known = None).or_insert(Some(position));
            }
        }
        Self { schema, positions }
    }

    /// Makes this the index of `plan`, unless it already is.
    pub fn follow(&mut self, plan: &LogicalPlan) {
        if !Arc::ptr_eq(&self.schema, plan.schema()) {
            *self = Self::new(plan);
        }
    }

    /// Returns the position of `column`, if the index alone can tell it.
    fn indexed(&self, column: &Column) -> Option<usize> {
        let position = self.positions.get(&column.name).copied().flatten()?;
        let (table, _) = self.schema.qualified_field(position);
        (column.relation.is_none() || column.relation.as_ref() == table).then_some(position)
    }

    /// Returns the position of `column`, or `None` if the plan lacks it.
    pub fn position(&self, column: &Column) -> Option<usize> {
        self.indexed(column).or_else(|| self.schema.maybe_index_of_column(column))
    }

    pub fn has_column(&self, column: &Column) -> bool {
        let may_be_there = self.positions.is_empty() || self.positions.contains_key(&column.name);
        may_be_there && (self.indexed(column).is_some() || self.schema.has_column(column))
    }
}

impl ExprSchema for SchemaIndex {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        match self.indexed(column) {
            Some(position) => Ok(self.schema.field(position)),
            None => self.schema.field_from_column(column),
        }
    }
}
