//! Encodes keys and ordering values as bytes that compare as the values do, in Arrow's row format. Records, the table's
//! rows and remembered deletes all go through this encoding, so `pending` and the index compare only bytes. An encoded
//! ordering value is called a *rank*.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{filter, filter_record_batch, is_not_null};
use arrow::row::{RowConverter, Rows, SortField};
use hive_acid_common::{Error, OptionName, Result};
use hive_acid_orc::{Field, Type};

use super::pruning::{ColumnValues, among_all};
use super::{KeyScope, UpsertSettings};
use crate::predicate::Predicate;
use crate::schema::text::printed;
use crate::schema::{Conversion, convert};
use crate::table::{TableSpec, partition_values};
use crate::write::partitions_of_rows;

/// The key, ordering and partition columns of an upsert, checked against the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    key: Vec<Field>,
    order: Option<Field>,
    pub partition_columns: Vec<Field>,
    /// Whether a key's row can be in any partition. This is false if the key includes all the partition columns.
    is_table_wide: bool,
}

/// The encoded keys and ranks of one batch.
pub struct Encoded {
    /// The names of the batch's partitions, and for each row the position of its partition among them.
    partitions: (Vec<String>, Vec<usize>),
    /// The encoded key columns. `None` if the partition is the whole key.
    keys: Option<Rows>,
    ranks: Option<Rows>,
    is_table_wide: bool,
}

impl Encoded {
    /// Returns the canonical name of a row's partition.
    pub fn partition(&self, row: usize) -> &str {
        &self.partitions.0[self.partitions.1[row]]
    }

    /// Returns the canonical names of the batch's partitions.
    pub fn partition_names(&self) -> &[String] {
        &self.partitions.0
    }

    /// Returns the position of a row's partition in [`Self::partition_names`].
    pub fn partition_position(&self, row: usize) -> usize {
        self.partitions.1[row]
    }

    /// Replaces the contents of `bytes` with a row's key. Unless keys are table-wide, it starts with the partition's
    /// name.
    pub fn key(&self, row: usize, bytes: &mut Vec<u8>) {
        bytes.clear();
        if !self.is_table_wide {
            bytes.extend_from_slice(self.partition(row).as_bytes());
            bytes.push(0);
        }
        if let Some(keys) = &self.keys {
            bytes.extend_from_slice(keys.row(row).data());
        }
    }

    /// Returns a row's rank. Without an ordering column, every rank is empty.
    pub fn rank(&self, row: usize) -> &[u8] {
        self.ranks.as_ref().map_or(&[], |ranks| ranks.row(row).data())
    }
}

fn column(rows: &RecordBatch, field: &Field) -> Result<ArrayRef> {
    let values = rows.column_by_name(&field.name).cloned();
    values.ok_or_else(|| Error::invalid(format_args!("the rows lack column {}", field.name)))
}

/// Returns a column in the form in which it is compared. A `char` loses its padding, which files have and records lack.
fn comparable(rows: &RecordBatch, field: &Field) -> Result<ArrayRef> {
    let plain = if matches!(field.ty, Type::Char(_)) { &Type::String } else { &field.ty };
    convert(&column(rows, field)?, &field.ty, plain, Conversion::Exact).map_err(|bad| bad.error)
}

impl Keys {
    /// Finds the columns that `settings` name, and checks that their types can identify and order records.
    pub fn new(spec: &TableSpec, settings: &UpsertSettings) -> Result<Self> {
        let fields = spec.fields();
        let find = |name: &String, what: &str, is_fit: fn(&Type) -> bool| match fields
            .iter()
            .find(|field| field.name == name.trim().to_lowercase())
        {
            Some(field) if is_fit(&field.ty) => Ok(field.clone()),
            Some(field) => {
                Err(Error::invalid(format_args!("column {name} has the type {}, which cannot be {what}", field.ty)))
            }
            None => Err(Error::invalid(format_args!("there is no column {name} to be {what}"))),
        };
        if settings.key.is_empty() {
            return Err(Error::invalid(format_args!(
                "an upsert needs a key: give {}, or set hive-acid.upsert.key",
                OptionName("key")
            )));
        }
        let has_equality = |ty: &Type| !ty.is_nested() && !matches!(ty, Type::Float | Type::Double);
        let key: Vec<Field> =
            settings.key.iter().map(|name| find(name, "a key", has_equality)).collect::<Result<_>>()?;
        let order = settings
            .order_by
            .as_ref()
            .map(|name| find(name, "the ordering column", |ty| !ty.is_nested()))
            .transpose()?;
        let includes_partition = spec.partition_columns.iter().all(|column| key.contains(column));
        let is_table_wide = settings.scope == Some(KeyScope::Table) && !includes_partition;
        Ok(Self { key, order, partition_columns: spec.partition_columns.clone(), is_table_wide })
    }

    /// Returns the names of the columns that [`Self::encode`] needs, each once.
    pub fn columns(&self) -> Vec<String> {
        let all = self.key.iter().chain(&self.order).chain(&self.partition_columns);
        let mut seen = HashSet::new();
        all.filter(|field| seen.insert(&field.name)).map(|field| field.name.clone()).collect()
    }

    /// Encodes the keys and the ranks of `rows`, which are in the stored form.
    pub fn encode(&self, rows: &RecordBatch) -> Result<Encoded> {
        let columns = |fields: &[Field]| fields.iter().map(|field| column(rows, field)).collect::<Result<Vec<_>>>();
        let bytes = |fields: &[Field]| -> Result<Rows> {
            let values = fields.iter().map(|field| comparable(rows, field)).collect::<Result<Vec<_>>>()?;
            let sorts = values.iter().map(|array| SortField::new(array.data_type().clone())).collect();
            Ok(RowConverter::new(sorts)?.convert_columns(&values)?)
        };
        // Where the partition's name is part of the key, it stands in for the partition columns. The name treats an
        // empty string as null, as the table does.
        let key_fields = self.key.iter().filter(|field| self.is_table_wide || !self.partition_columns.contains(field));
        let key_fields: Vec<Field> = key_fields.cloned().collect();
        Ok(Encoded {
            partitions: partitions_of_rows(
                &self.partition_columns,
                &columns(&self.partition_columns)?,
                rows.num_rows(),
            )?,
            keys: (!key_fields.is_empty()).then(|| bytes(&key_fields)).transpose()?,
            ranks: self.order.as_ref().map(|order| bytes(std::slice::from_ref(order))).transpose()?,
            is_table_wide: self.is_table_wide,
        })
    }

    /// Replaces the ordering values of `rows` with those that `ranks` encode, and leaves out the rows that get a null.
    pub fn with_ranks<'a>(&self, rows: &RecordBatch, ranks: impl Iterator<Item = &'a [u8]>) -> Result<RecordBatch> {
        let Some(order) = &self.order else { return Ok(rows.slice(0, 0)) };
        let position = rows.schema_ref().index_of(&order.name)?;
        let converter = RowConverter::new(vec![SortField::new(rows.column(position).data_type().clone())])?;
        let parser = converter.parser();
        let mut columns = rows.columns().to_vec();
        columns[position] = converter.convert_rows(ranks.map(|rank| parser.parse(rank)))?.remove(0);
        let has_value = is_not_null(&columns[position])?;
        Ok(filter_record_batch(&RecordBatch::try_new(rows.schema(), columns)?, &has_value)?)
    }

    /// Fails if a key column has a null.
    pub fn check_key_values(&self, rows: &RecordBatch) -> Result<()> {
        for field in &self.key {
            if column(rows, field)?.null_count() > 0 {
                return Err(Error::invalid(format_args!("column {} is part of the key, but has no value", field.name)));
            }
        }
        Ok(())
    }

    /// Fails if a delete lacks a partition value and keys are not table-wide. Such a delete would look for its key in
    /// the null partition, and silently find nothing.
    pub fn check_partition_values(&self, rows: &RecordBatch, deletes: &BooleanArray) -> Result<()> {
        for field in self.partition_columns.iter().filter(|_| !self.is_table_wide) {
            if filter(&column(rows, field)?, deletes)?.null_count() > 0 {
                let fault = format!("a record that deletes has no {}", field.name);
                return Err(Error::invalid(format_args!(
                    "{fault}, which it needs without {} table",
                    OptionName("key_scope")
                )));
            }
        }
        Ok(())
    }

    /// Returns a function that tells whether a row has no ordering value.
    pub fn unranked(&self, rows: &RecordBatch) -> Result<impl Fn(usize) -> bool + use<>> {
        let values = self.order.as_ref().map(|order| column(rows, order)).transpose()?;
        Ok(move |row| values.as_ref().is_none_or(|values| values.is_null(row)))
    }

    /// Prints the key of one row for an error message.
    pub fn describe(&self, rows: &RecordBatch, row: usize) -> Result<String> {
        let part = |field: &Field| Ok(format!("{}={}", field.name, printed(&column(rows, field)?, &field.ty, row)));
        Ok(self.key.iter().map(part).collect::<Result<Vec<_>>>()?.join(", "))
    }

    /// Returns an empty collection of values for each key column that is not a partition column.
    pub fn key_values(&self) -> Vec<ColumnValues> {
        self.key.iter().filter(|field| !self.partition_columns.contains(field)).map(ColumnValues::new).collect()
    }

    /// Returns an empty collection of values for the ordering column, if there is one.
    pub fn order_values(&self) -> Option<ColumnValues> {
        self.order.as_ref().map(ColumnValues::new)
    }

    /// Returns a condition for pruning, which is met by every row that outranks at least one record of `batches`.
    pub fn newer_than_any(&self, batches: &[RecordBatch]) -> Predicate {
        let Some(mut values) = self.order_values() else { return Predicate::default() };
        batches.iter().for_each(|rows| values.add_rows(rows));
        values.at_least_lowest()
    }

    /// Returns a condition for pruning, which is met by every partition that can have rows for records of `partitions`.
    pub fn scope<'a>(&self, partitions: impl Iterator<Item = &'a String>) -> Result<Predicate> {
        if self.is_table_wide {
            return Ok(Predicate::default());
        }
        let mut columns = Vec::from_iter(self.partition_columns.iter().map(ColumnValues::new));
        for name in partitions {
            let values = partition_values(&self.partition_columns, name)?;
            columns.iter_mut().zip(&values).for_each(|(column, value)| column.add(value));
        }
        Ok(among_all(columns))
    }

    /// Returns a condition for pruning, which is met by every row that has the key of a record of `batches`.
    pub fn matching(&self, batches: &[RecordBatch]) -> Predicate {
        let mut columns = self.key_values();
        for values in &mut columns {
            batches.iter().for_each(|rows| values.add_rows(rows));
        }
        among_all(columns)
    }
}
