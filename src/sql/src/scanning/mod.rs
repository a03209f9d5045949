//! The operator that reads rows for DataFusion, and the filters that it applies while it reads.
//!
//! `provider` creates a [`ScanExec`] for each scan of a plan. `conditions` turns the simple parts of a WHERE clause into
//! conditions of the scan, and `join_keys` does the same for the keys that a join has found on its other side.

mod conditions;
mod join_keys;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
pub use conditions::{can_run_in_scan, row_conditions};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hive_acid::planning::{RowCondition, rows_where};
use hive_acid::schema::batch;
use hive_acid::{Error, Feed, FeedStep, Field, Form, Predicate, Scan};
use hive_acid_common::blocking::locked;
use hive_acid_ingest::{Destination, InputFile};
use hive_acid_orc::{Losses, present};
pub use join_keys::{JoinKeys, KeyCollector};

use crate::error::external;
use crate::semantics::renamed;

type Batches = BoxStream<'static, hive_acid::Result<RecordBatch>>;
/// The keys of a join's build side, which are set once that side has been read.
pub type LateKeys = Arc<OnceLock<Arc<JoinKeys>>>;

/// What a `ScanExec` reads.
#[derive(Clone, Debug)]
pub enum Origin {
    Table(Box<TableRead>),
    Changes(Box<Feed>),
    Memory(RecordBatch),
    /// Local files, and all their columns.
    Files(Vec<InputFile>, Vec<Field>),
}

/// The read of a table's snapshot.
#[derive(Clone, Debug)]
pub struct TableRead {
    pub scan: Scan,
    pub predicate: Predicate,
    pub conditions: Vec<Arc<dyn RowCondition>>,
    /// For each column of the result, whether a condition of the scan can test it.
    pub is_testable: Vec<bool>,
    pub is_partition_column: Vec<bool>,
}

/// The operator that reads a table, a table's changes, local files or a batch.
///
/// With one partition, it returns a table's rows in the order of its files. With several, the partitions take turns at
/// one scan that has no order.
pub struct ScanExec {
    origin: Origin,
    /// Each column of the result, with its form.
    columns: Vec<(Field, Form)>,
    /// Whether a value that the presented form cannot hold exactly is an error.
    strict: bool,
    properties: Arc<PlanProperties>,
    /// The keys of joins that drop every row whose value in a column is not among them, with that column's position.
    join_keys: Mutex<Vec<(usize, LateKeys)>>,
    /// The scan that several partitions share.
    shared: OnceLock<Arc<tokio::sync::Mutex<Batches>>>,
}

impl ScanExec {
    pub fn new(origin: Origin, columns: Vec<(Field, Form)>, schema: SchemaRef, strict: bool) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties);
        Self { origin, columns, strict, properties, join_keys: Mutex::default(), shared: OnceLock::new() }
    }

    /// Returns the same scan with this many partitions, or `None` unless it reads a table.
    pub fn unordered(&self, partitions: usize) -> Option<Self> {
        let Origin::Table(_) = self.origin else { return None };
        let properties =
            self.properties.as_ref().clone().with_partitioning(Partitioning::UnknownPartitioning(partitions));
        let copy = Self::new(self.origin.clone(), self.columns.clone(), self.schema(), self.strict);
        Some(Self { properties: Arc::new(properties), ..copy })
    }

    /// Lets the scan leave out the rows whose value in `column` is not among `keys`, if those are set when it starts.
    pub fn restrict(&self, column: usize, keys: &LateKeys) {
        locked(&self.join_keys).push((column, Arc::clone(keys)));
    }

    /// Starts to read. A table's scan gets the keys of joins as further predicates and conditions.
    fn start(&self, ordered: bool) -> Batches {
        let read = match self.origin.clone() {
            Origin::Table(read) => *read,
            Origin::Changes(feed) => return stream::once(feed.plan()).map_ok(FeedStep::stream).try_flatten().boxed(),
            Origin::Memory(rows) => return stream::iter([Ok(rows)]).boxed(),
            Origin::Files(files, fields) => {
                let mut destination = Destination::default();
                destination.fields = fields;
                return stream::iter(files).flat_map(move |file| file.read(destination.clone())).boxed();
            }
        };
        let mut predicates = vec![read.predicate];
        let mut conditions = Vec::new();
        for (column, keys) in locked(&self.join_keys).iter().filter_map(|(column, keys)| Some((*column, keys.get()?))) {
            let name = &self.columns[column].0.name;
            if read.is_testable[column] || read.is_partition_column[column] {
                predicates.push(keys.predicate(name));
            }
            if read.is_testable[column] {
                conditions.push(keys.condition(name));
            }
        }
        conditions.extend(read.conditions);
        rows_where(read.scan.prune(Predicate::And(predicates)).ordered(ordered), conditions)
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = match self.properties.partitioning.partition_count() {
            1 => self.start(true),
            _ => {
                let shared = self.shared.get_or_init(|| Arc::new(self.start(false).fuse().boxed().into()));
                let next = async |shared: Arc<tokio::sync::Mutex<Batches>>| {
                    let rows = shared.lock().await.next().await?;
                    Some((rows, shared))
                };
                stream::unfold(Arc::clone(shared), next).fuse().boxed()
            }
        };
        let columns = self.columns.clone();
        let schema = self.schema();
        let strict = self.strict;
        let to_schema = move |rows: RecordBatch| {
            let columns = columns.iter().zip(schema.fields()).enumerate().map(|(at, ((field, form), shown))| {
                // A table's scan has the columns in this order. Only the other origins need a search by name.
                let in_place = rows.columns().get(at).filter(|_| *rows.schema_ref().field(at).name() == field.name);
                let values = in_place
                    .or_else(|| rows.column_by_name(&field.name))
                    .ok_or_else(|| Error::invalid(format_args!("column {} was not read", field.name)))?;
                renamed(&in_form(values, field, *form, strict)?, shown.data_type())
            });
            batch(&schema, columns.collect::<hive_acid::Result<_>>()?, rows.num_rows())
        };
        let max_rows = context.session_config().batch_size();
        let batches = batches
            .map(move |rows| rows.and_then(&to_schema).map(|rows| stream::iter(split_large_batch(rows, max_rows))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten().map_err(external))))
    }
}

/// Splits a batch that has more than twice `max_rows` rows. The pieces are copies, because DataFusion counts a slice as
/// its whole batch against the memory limit.
fn split_large_batch(rows: RecordBatch, max_rows: usize) -> Vec<hive_acid::Result<RecordBatch>> {
    if rows.num_rows() <= 2 * max_rows || rows.num_columns() == 0 {
        return vec![Ok(rows)];
    }
    let piece = |start: usize| {
        let positions = UInt64Array::from_iter_values(start as u64..rows.num_rows().min(start + max_rows) as u64);
        Ok(take_record_batch(&rows, &positions)?)
    };
    (0..rows.num_rows()).step_by(max_rows).map(piece).collect()
}

/// Converts `array` to `form`, unless it already is in that form. With `strict`, losing a digit or a byte is an error.
fn in_form(array: &ArrayRef, field: &Field, form: Form, strict: bool) -> hive_acid::Result<ArrayRef> {
    if *array.data_type() == field.ty.to_arrow(form) {
        return Ok(array.clone());
    }
    let mut losses = Losses::default();
    let presented = present(array, &field.ty, form, &mut losses)?;
    let what =
        if losses.invalid_utf8 { "text that is not UTF-8" } else { "a timestamp with digits below a microsecond" };
    match losses == Losses::default() || !strict {
        true => Ok(presented),
        false => Err(Error::invalid(format_args!(
            "column {} has {what}, which a statement that writes can copy but not compute with",
            field.name
        ))),
    }
}
