//! Defines the split, a piece of a scan that can be read on any thread or in any process.
//!
//! `scan::plan` makes the splits. Reading one takes the events of its files, adds the partition values and the row ids
//! that the scan asks for, and gives Arrow batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use hive_acid_common::{Result, blocking};
use hive_acid_orc::{Field, Losses, present};
use hive_acid_storage::Storage;
use serde::{Deserialize, Serialize};

use super::insert_only::PlainFile;
use super::orc_file::OrcFile;
use super::read::Reading;
use super::source::{Source, StripeNumbers};
use crate::events::Events;
use crate::schema::{arrow_schema, batch, file_name_field, row_id_field};
use crate::table::partition_values;

/// Filtered batches are joined until they have this many rows, or [`JOINED_BYTES`].
const JOINED_ROWS: usize = 4096;
const JOINED_BYTES: usize = 4 << 20;

/// Where a column of the result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultColumn {
    /// A column of the files, by its position in [`Reading::columns`].
    Read(usize),
    /// A partition column, by its position among the partition columns.
    Partition(usize),
    /// Hive's `ROW__ID`.
    RowId,
    /// Hive's `INPUT__FILE__NAME`.
    FileName,
}

/// The description of a scan that all its splits share: what is read, and the columns of the result.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub reading: Arc<Reading>,
    pub outputs: Vec<ResultColumn>,
}

impl Plan {
    /// Returns the columns of the result.
    pub fn fields(&self) -> Vec<Field> {
        let Reading { spec, columns, .. } = self.reading.as_ref();
        let field = |output: &ResultColumn| match *output {
            ResultColumn::Read(at) => spec.columns[columns[at]].clone(),
            ResultColumn::Partition(at) => spec.partition_columns[at].clone(),
            ResultColumn::RowId => row_id_field(),
            ResultColumn::FileName => file_name_field(),
        };
        self.outputs.iter().map(field).collect()
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields(), self.reading.form)
    }
}

/// The files that a split reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    Acid(Source),
    /// A part of a file of an insert-only table, or of a table that is not transactional.
    InsertOnly(PlainFile),
}

/// A piece of a scan. It holds no connection, so any thread or process can read it while its snapshot stays open.
///
/// Its serialized form is for the same version of this library only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub(super) plan: Arc<Plan>,
    pub(super) partition: Arc<str>,
    pub(super) work: Work,
    pub(crate) is_remote: bool,
}

impl Split {
    /// Returns the name of the split's partition, which is empty if the table is not partitioned.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// Returns roughly how many bytes of files the split covers. Delete deltas are not counted.
    pub fn bytes(&self) -> u64 {
        match &self.work {
            Work::Acid(Source::Stripes { file, range, .. }) => {
                range.end.min(file.orc.length).saturating_sub(range.start)
            }
            Work::Acid(Source::Bucket { files, .. }) => files.iter().map(|file| file.orc.length).sum(),
            Work::InsertOnly(file) => file.bytes(),
        }
    }

    /// Returns the split's largest file, or `None` if that is empty or not an ORC file.
    pub(super) fn largest_orc_file(&self) -> Option<&OrcFile> {
        let file = match &self.work {
            Work::Acid(Source::Stripes { file, .. }) => Some(&file.orc),
            Work::Acid(Source::Bucket { files, .. }) => {
                files.iter().map(|file| &file.orc).max_by_key(|file| file.length)
            }
            Work::InsertOnly(file) => file.is_orc().then_some(&file.orc),
        };
        file.map(Arc::as_ref).filter(|file| file.length > 0)
    }

    /// Starts to read the split on a dedicated thread, and returns its batches.
    pub fn read(self, storage: &Storage) -> BoxStream<'static, Result<RecordBatch>> {
        self.read_ahead(storage, blocking::READ_AHEAD)
    }

    /// Works as [`Self::read`] does, with this many `batches` read ahead of the consumer.
    pub(crate) fn read_ahead(self, storage: &Storage, batches: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let storage = storage.clone();
        blocking::stream(batches, move || self.batches(&storage))
    }

    /// Reads the split on the calling thread.
    pub(crate) fn batches(self, storage: &Storage) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let schema = self.plan.reading.conditions.is_some().then(|| self.plan.schema());
        let batches = self.events_and_rows(storage)?.map(|pair| Ok(pair?.1));
        Ok(match schema {
            Some(schema) => Box::new(joined(batches, schema)) as Box<dyn Iterator<Item = _>>,
            None => Box::new(batches),
        })
    }

    /// Reads the split on the calling thread, and returns each batch together with the events that it was made from.
    pub(crate) fn events_and_rows(
        self,
        storage: &Storage,
    ) -> Result<impl Iterator<Item = Result<(Events, RecordBatch)>> + use<>> {
        let Self { plan, partition, work, .. } = self;
        let schema = plan.schema();
        let columns = &plan.reading.spec.partition_columns;
        let in_wanted_form = |(value, column): (ArrayRef, &Field)| {
            present(&value, &column.ty, plan.reading.form, &mut Losses::default())
        };
        let values = partition_values(columns, &partition)?
            .into_iter()
            .zip(columns)
            .map(in_wanted_form)
            .collect::<Result<Vec<_>, _>>()?;
        let file = if let Work::InsertOnly(file) = &work { Some(file.orc.location.as_str().as_bytes()) } else { None };
        let file_name = in_wanted_form((Arc::new(BinaryArray::from(vec![file])), &file_name_field()))?;
        let events = match work {
            Work::Acid(source) => source.events(storage, &plan.reading, &StripeNumbers::new())?,
            Work::InsertOnly(file) => file.rows(storage, &plan.reading)?,
        };
        let rows = move |events: Events| {
            let column = |output: &ResultColumn| -> Result<ArrayRef> {
                Ok(match *output {
                    ResultColumn::Read(at) => events.columns[at].clone(),
                    ResultColumn::Partition(at) => take(&values[at], &UInt32Array::from(vec![0; events.len()]), None)?,
                    ResultColumn::FileName => take(&file_name, &UInt32Array::from(vec![0; events.len()]), None)?,
                    ResultColumn::RowId => {
                        row_id_field().ty.assemble(events.header()[1..4].to_vec(), None, None, events.len())?
                    }
                })
            };
            let rows = batch(&schema, plan.outputs.iter().map(column).collect::<Result<_>>()?, events.len())?;
            Ok((events, rows))
        };
        Ok(events
            .filter(|events| !events.as_ref().is_ok_and(|events| events.len() == 0))
            .map(move |events| rows(events?)))
    }
}

/// Joins the small batches that a selective condition leaves, since each batch costs a hand-over to another thread.
///
/// The last batch comes even if it is empty. The thread that sends it thus learns, at least once for each split,
/// whether anyone still waits for rows.
fn joined(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut batches = Some(batches);
    std::iter::from_fn(move || {
        let mut parts = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < JOINED_ROWS && bytes < JOINED_BYTES {
            match batches.as_mut()?.next() {
                Some(Ok(part)) => {
                    rows += part.num_rows();
                    bytes += part.get_array_memory_size();
                    parts.push(part);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => {
                    batches = None;
                    break;
                }
            }
        }
        Some(if parts.len() == 1 { Ok(parts.remove(0)) } else { concat_batches(&schema, &parts).map_err(Into::into) })
    })
}
