//! Converts a caller's batches to the stored form of a table's columns, and checks them against its constraints.
//!
//! Statements, stream writers, upserters and the writers of shares all pass their rows through a [`RowShaper`], so the
//! code that encodes files gets only complete rows of the right types.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use hive_acid_common::{Error, Result};
use hive_acid_metastore::Constraints;
use hive_acid_orc::{Field, Form};

use crate::schema::{Conversion, arrow_schema, batch, conform, row_id_field};
use crate::table::TableSpec;

/// Matches a batch's columns with a table's by name, and converts their values to the stored form.
#[derive(Clone)]
pub struct RowShaper {
    pub spec: Arc<TableSpec>,
    pub constraints: Arc<Constraints>,
    /// What may be lost in converting a value.
    pub conversion: Conversion,
}

fn missing_column(field: &Field) -> Error {
    Error::invalid(format_args!("the rows lack column {}", field.name))
}

/// The columns of a batch, under their names in lower case.
type Columns<'a> = HashMap<String, &'a ArrayRef>;

/// Indexes the columns of `rows`. Of two with the same name, the first is kept.
fn by_name(rows: &RecordBatch) -> Columns<'_> {
    rows.schema_ref().fields().iter().map(|column| column.name().to_lowercase()).zip(rows.columns()).rev().collect()
}

/// Returns the values of `field` in the stored form, or `None` if the batch has no such column.
fn stored_column(columns: &Columns<'_>, field: &Field, conversion: Conversion) -> Result<Option<ArrayRef>> {
    let stored = columns.get(&field.name).map(|&values| conform(values, &field.ty, conversion)).transpose();
    stored.map_err(|bad| bad.error.context(format_args!("column {}", field.name)))
}

impl RowShaper {
    /// Returns the row ids and the values of the partition columns, which together identify rows to change.
    pub fn keys(&self, rows: &RecordBatch) -> Result<(ArrayRef, Vec<ArrayRef>)> {
        let columns = by_name(rows);
        let required =
            |field: &Field| stored_column(&columns, field, Conversion::Exact)?.ok_or_else(|| missing_column(field));
        Ok((required(&row_id_field())?, self.spec.partition_columns.iter().map(required).collect::<Result<_>>()?))
    }

    /// Fails unless the batch has every data column. In an update, a missing column would become null.
    pub fn check_complete(&self, rows: &RecordBatch) -> Result<()> {
        let columns = by_name(rows);
        self.spec
            .columns
            .iter()
            .find(|field| !columns.contains_key(&field.name))
            .map_or(Ok(()), |field| Err(missing_column(field)))
    }

    /// Returns the rows with all of the table's columns, in the table's order and in the stored form. Fails if they
    /// have an unknown column, or do not meet the table's constraints.
    pub fn whole_rows(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let Self { spec, constraints, conversion } = self;
        if let Some(check) = constraints.checks.first() {
            return Err(Error::unsupported(format_args!(
                "except by INSERT, UPDATE or MERGE, adding rows to a table with the constraint CHECK ({check})"
            )));
        }
        let fields = spec.fields();
        let mut unused: BTreeSet<&str> = fields.iter().map(|field| field.name.as_str()).collect();
        if let Some(extra) =
            rows.schema_ref().fields().iter().find(|column| !unused.remove(column.name().to_lowercase().as_str()))
        {
            return Err(Error::invalid(format_args!(
                "the table has no column {}, or the rows have it twice",
                extra.name()
            )));
        }
        let columns = by_name(rows);
        let values = |field: &Field| {
            let values = match stored_column(&columns, field, *conversion)? {
                Some(values) => values,
                None if spec.partition_columns.contains(field) => return Err(missing_column(field)),
                None if constraints.defaults.contains_key(&field.name) => {
                    return Err(
                        missing_column(field).context("a DEFAULT is HiveQL, which the library does not evaluate")
                    );
                }
                None => new_null_array(&field.ty.to_arrow(Form::Stored), rows.num_rows()),
            };
            match values.null_count() > 0 && constraints.not_null.contains(&field.name) {
                true => Err(Error::invalid(format_args!(
                    "column {} is NOT NULL, but a row has no value for it",
                    field.name
                ))),
                false => Ok(values),
            }
        };
        batch(&arrow_schema(&fields, Form::Stored), fields.iter().map(values).collect::<Result<_>>()?, rows.num_rows())
    }
}
