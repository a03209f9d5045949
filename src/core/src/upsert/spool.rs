//! Holds the records of a bulk upsert until it is known which of them win. They stay in memory up to a limit, and
//! beyond it they all go to a temporary file as an Arrow IPC stream.
//!
//! The records keep the order in which they came, so a sorted input gives files whose statistics prune well.

use std::fs::File;
use std::io::{BufWriter, IntoInnerError, Seek};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::stream::BoxStream;
use hive_acid_common::{Error, Result, blocking};

/// An estimate of the memory that an array takes besides its values.
const ARRAY_OVERHEAD: usize = 256;

/// Adds to an error of a temporary file what the file is for, and its directory.
pub fn temporary_file_failed(error: Error) -> Error {
    Error::failed(error).context("cannot use a temporary file of the upsert").at(std::env::temp_dir().display())
}

/// Takes batches of records, which must all have one schema.
pub struct RecordSpool {
    memory: usize,
    /// An estimate of the size of all the batches.
    bytes: usize,
    /// The batches, until there is a file.
    batches: Vec<RecordBatch>,
    file: Option<StreamWriter<BufWriter<File>>>,
}

/// The records of a finished [`RecordSpool`].
#[derive(Clone)]
pub enum SpooledRecords {
    InMemory(Vec<RecordBatch>),
    InFile(Arc<File>),
}

impl RecordSpool {
    pub fn new(memory: usize) -> Self {
        Self { memory, bytes: 0, batches: Vec::new(), file: None }
    }

    pub fn add(&mut self, rows: RecordBatch) -> Result<()> {
        let size = |array: &ArrayRef| ARRAY_OVERHEAD + array.to_data().get_slice_memory_size().unwrap_or(0);
        self.bytes += rows.columns().iter().map(size).sum::<usize>();
        if self.file.is_none() && self.bytes > self.memory {
            self.file = Some(StreamWriter::try_new(BufWriter::new(tempfile::tempfile()?), rows.schema_ref())?);
        }
        self.batches.push(rows);
        if let Some(file) = &mut self.file {
            self.batches.drain(..).try_for_each(|rows| file.write(&rows))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<SpooledRecords> {
        let Some(file) = self.file else { return Ok(SpooledRecords::InMemory(self.batches)) };
        Ok(SpooledRecords::InFile(Arc::new(file.into_inner()?.into_inner().map_err(IntoInnerError::into_error)?)))
    }
}

impl SpooledRecords {
    /// Streams the records for which `mask` is set, with no empty batch. The mask has one bit for each record.
    ///
    /// Clones share the position in the file, so one stream must have ended before the next is asked for.
    pub fn select(self, mask: BooleanBuffer) -> BoxStream<'static, Result<RecordBatch>> {
        blocking::stream(1, move || {
            let batches = self.read().map_err(temporary_file_failed)?;
            let mut start = 0;
            let select = move |rows: Result<RecordBatch>| -> Result<RecordBatch> {
                let rows = rows.map_err(temporary_file_failed)?;
                let selected = BooleanArray::new(mask.slice(start, rows.num_rows()), None);
                start += rows.num_rows();
                Ok(filter_record_batch(&rows, &selected)?)
            };
            Ok(batches.map(select).filter(|rows| !matches!(rows, Ok(rows) if rows.num_rows() == 0)))
        })
    }

    fn read(self) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>>>> {
        match self {
            Self::InMemory(batches) => Ok(Box::new(batches.into_iter().map(Ok))),
            Self::InFile(mut file) => {
                file.rewind()?;
                Ok(Box::new(StreamReader::try_new_buffered(file, None)?.map(|rows| rows.map_err(Error::from))))
            }
        }
    }
}
