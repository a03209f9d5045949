//! Makes a source of rows into a DataFusion table. The source is a table's snapshot, a table's changes, local files,
//! or a batch in memory.
//!
//! Expressions see columns in the presented form, which has microseconds and only UTF-8. For a statement that writes,
//! each column whose stored form differs is offered a second time in that form, so that it can be copied exactly.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use hive_acid::planning::{BYTES_OF_A_VALUE, ScanEstimate, TableOutline, estimate};
use hive_acid::schema::row_id_field;
use hive_acid::{Error, ErrorKind, Feed, Field, Form, Snapshot};
use hive_acid_ingest::InputFile;

use crate::error::external;
use crate::feeds::FeedCall;
use crate::pruning::predicate;
use crate::scanning::{Origin, ScanExec, TableRead, can_run_in_scan, row_conditions};
use crate::semantics::presented_field;

/// Returns the name of the extra column that holds column `name` in the stored form. The name cannot clash with a
/// table's column, which never has a colon.
pub fn stored_column_name(name: &str) -> String {
    format!("{name}:stored")
}

/// A DataFusion table that reads one snapshot, in the presented form. Filters prune its partitions, buckets and
/// stripes.
#[derive(Debug)]
pub struct AcidTableProvider {
    /// The columns of the source, without the virtual one and without the extra columns in the stored form.
    fields: Vec<Field>,
    /// The column that Hive adds to those of the source: `ROW__ID` if the rows have ids, and in other tables
    /// `INPUT__FILE__NAME`.
    virtual_column: Option<Field>,
    /// Each column of the schema, with its form.
    columns: Vec<(Field, Form)>,
    schema: SchemaRef,
    /// The columns on which a scan can evaluate filters, by name.
    testable: HashMap<String, Field>,
    partition_column_count: usize,
    /// Whether DataFusion may leave to the scan the filters that it can evaluate. A user's session may not, because its
    /// optimizer can rewrite such a filter later, into one that the scan does not evaluate.
    is_trusted_to_filter: bool,
    /// Whether a value that the presented form cannot hold exactly is an error.
    strict: bool,
    /// The snapshot to read. A provider that the planner created has none until `bind` is called.
    snapshot: OnceLock<Snapshot>,
    source: Source,
}

/// Where a provider's rows come from.
#[derive(Debug)]
enum Source {
    Table,
    Files(Vec<InputFile>),
    Changes(FeedCall),
    /// A batch in the stored form.
    Memory(RecordBatch),
}

impl AcidTableProvider {
    /// Creates a provider for `snapshot`, which stays open as long as the provider, or a query on it, lives.
    pub fn new(snapshot: Snapshot) -> Self {
        let provider = Self {
            snapshot: snapshot.clone().into(),
            is_trusted_to_filter: false,
            ..Self::unbound(snapshot.fields(), None, false)
        };
        provider.with_partition_columns(TableOutline::of_snapshot(&snapshot).partition_column_count)
    }

    /// Creates a provider that can be planned with, but has no snapshot yet. The filters of the plan then tell which
    /// partitions the snapshot must lock.
    pub(crate) fn unbound(fields: Vec<Field>, virtual_column: Option<Field>, strict: bool) -> Self {
        let virtual_column = virtual_column.filter(|added| fields.iter().all(|field| field.name != added.name));
        let presented = fields.iter().cloned().chain(virtual_column.clone()).map(|field| (field, Form::Presented));
        let inexact = fields
            .iter()
            .filter(|field| strict && field.ty.to_arrow(Form::Stored) != field.ty.to_arrow(Form::Presented));
        let columns: Vec<_> = presented.chain(inexact.map(|field| (field.clone(), Form::Stored))).collect();
        let arrow = |(field, form): &(Field, Form)| match form {
            Form::Stored => field.to_arrow(Form::Stored).with_name(stored_column_name(&field.name)),
            _ => presented_field(field),
        };
        let schema = Arc::new(Schema::new(columns.iter().map(arrow).collect::<Vec<_>>()));
        Self {
            fields,
            virtual_column,
            columns,
            schema,
            testable: HashMap::new(),
            partition_column_count: 0,
            is_trusted_to_filter: true,
            strict,
            snapshot: OnceLock::new(),
            source: Source::Table,
        }
    }

    pub(crate) fn of_files(files: Vec<InputFile>, fields: Vec<Field>, strict: bool) -> Self {
        Self { source: Source::Files(files), ..Self::unbound(fields, None, strict) }
    }

    /// Creates a provider for a table's changes. `fields` are the table's columns, to which the feed's are added.
    pub(crate) fn of_changes(call: FeedCall, mut fields: Vec<Field>, strict: bool) -> Self {
        fields.extend(Feed::change_fields());
        Self { source: Source::Changes(call), ..Self::unbound(fields, Some(row_id_field()), strict) }
    }

    /// Creates a provider for a batch in the stored form. Reading a value that cannot be presented exactly is an error.
    pub(crate) fn of_rows(rows: RecordBatch, fields: Vec<Field>) -> Self {
        Self { source: Source::Memory(rows), strict: true, ..Self::unbound(fields, None, false) }
    }

    pub(crate) fn virtual_column(&self) -> Option<&Field> {
        self.virtual_column.as_ref()
    }

    pub(crate) fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Says how many of the table's last columns are partition columns. The others can be tested inside a scan.
    pub(crate) fn with_partition_columns(self, count: usize) -> Self {
        let is_exact = |field: &Field| field.ty.to_arrow(Form::Stored) == field.ty.to_arrow(Form::Presented);
        let data_columns = self.fields.iter().take(self.fields.len().saturating_sub(count));
        let testable = data_columns.filter(|field| !field.ty.is_nested() && (!self.strict || is_exact(field)));
        let testable = testable.map(|field| (field.name.clone(), field.clone())).collect();
        Self { testable, partition_column_count: count, ..self }
    }

    /// Whether `name` is a partition column, so that a filter on it has already chosen the files of an estimate.
    pub(crate) fn is_partition_column(&self, name: &str) -> bool {
        self.fields.iter().rev().take(self.partition_column_count).any(|field| field.name == name)
    }

    /// Estimates what the files of a scan with these filters hold. A table's changes are assumed to be half of its
    /// rows.
    pub(crate) async fn estimate(&self, filters: &[Expr]) -> hive_acid::Result<ScanEstimate> {
        let mut found = match self.snapshot.get() {
            Some(snapshot) => estimate(&snapshot.scan().prune(predicate(filters, &self.fields))).await?,
            None => ScanEstimate::default(),
        };
        found.rows = match &self.source {
            Source::Files(files) => {
                let bytes: u64 = files.iter().filter_map(InputFile::length).sum();
                bytes / BYTES_OF_A_VALUE / self.fields.len().max(1) as u64
            }
            Source::Memory(rows) => rows.num_rows() as u64,
            Source::Table => found.rows,
            Source::Changes(_) => found.rows / 2,
        };
        Ok(found)
    }

    /// Sets the snapshot to read. The plan was made before the table was locked, so the columns may have been altered
    /// since. That fails as a conflict, which makes a session plan the statement again.
    pub(crate) fn bind(&self, snapshot: Snapshot) -> hive_acid::Result<()> {
        let fields =
            if matches!(self.source, Source::Changes(_)) { snapshot.changes().fields() } else { snapshot.fields() };
        if fields != self.fields {
            return Err(Error::new(
                ErrorKind::Conflict,
                "a table's columns were altered while the statement was planned: run it again",
            ));
        }
        self.snapshot.get_or_init(|| snapshot);
        Ok(())
    }
}

#[async_trait]
impl TableProvider for AcidTableProvider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.is_trusted_to_filter && can_run_in_scan(filter, &self.testable) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let columns: Vec<_> = projection.iter().map(|&column| self.columns[column].clone()).collect();
        let form = if self.strict { Form::Stored } else { Form::Presented };
        let origin = match (&self.source, self.snapshot.get()) {
            (Source::Files(files), _) => Origin::Files(files.clone(), self.fields.clone()),
            (Source::Memory(rows), _) => Origin::Memory(rows.clone()),
            (Source::Changes(call), Some(snapshot)) => {
                Origin::Changes(Box::new(call.feed(snapshot).row_ids(true).form(form)))
            }
            (Source::Table, Some(snapshot)) => {
                let names = columns.iter().map(|(field, _)| &field.name);
                Origin::Table(Box::new(TableRead {
                    scan: snapshot.scan().columns(names.clone()).form(form),
                    predicate: predicate(filters, &self.fields),
                    conditions: row_conditions(filters, &self.testable).map_err(external)?,
                    is_testable: names.clone().map(|name| self.testable.contains_key(name)).collect(),
                    is_partition_column: names.map(|name| self.is_partition_column(name)).collect(),
                }))
            }
            (_, None) => return Err(internal_datafusion_err!("a table is read outside its transaction")),
        };
        let schema = Arc::new(self.schema.project(&projection)?);
        Ok(Arc::new(ScanExec::new(origin, columns, schema, self.strict)))
    }
}
