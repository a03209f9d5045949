//! Holds the rows of files that cannot all be open at once, in memory and then in a temporary file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom};

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::route::Target;
use crate::error::{At, Result};

const BATCH_ROWS: usize = 8192;

#[derive(Default)]
struct Waiting {
    /// Where its runs start in the temporary file.
    spilled: Vec<u64>,
    /// Pairs of a batch and a row.
    in_memory: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Spool {
    batches: Vec<RecordBatch>,
    bytes: usize,
    targets: BTreeMap<Target, Waiting>,
    file: Option<File>,
}

fn gather<'a>(
    batches: &'a [RecordBatch],
    rows: &'a [(usize, usize)],
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    let batches: Vec<&RecordBatch> = batches.iter().collect();
    rows.chunks(BATCH_ROWS).map(move |rows| Ok(interleave_record_batch(&batches, rows)?))
}

impl Spool {
    pub fn holds(&self, target: &Target) -> bool {
        self.targets.contains_key(target)
    }

    pub fn add(&mut self, batch: &RecordBatch, groups: Vec<(Target, Vec<u32>)>, memory: usize) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        for (target, rows) in groups {
            self.targets
                .entry(target)
                .or_default()
                .in_memory
                .extend(rows.iter().map(|&row| (self.batches.len(), row as usize)));
        }
        self.bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
        self.batches.push(batch.clone());
        if self.bytes > memory { self.spill().at(std::env::temp_dir().display()) } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let (file, schema) = (self.file.insert(file), self.batches[0].schema());
        for waiting in self.targets.values_mut().filter(|waiting| !waiting.in_memory.is_empty()) {
            waiting.spilled.push(file.stream_position()?);
            let mut run = StreamWriter::try_new(BufWriter::new(&*file), &schema)?;
            gather(&self.batches, &std::mem::take(&mut waiting.in_memory))
                .try_for_each(|batch| Result::<()>::Ok(run.write(&batch?)?))?;
            run.into_inner()?.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        }
        (self.batches, self.bytes) = (Vec::new(), 0);
        Ok(())
    }

    /// Takes out one target, with its rows in the order in which they came.
    pub fn take_one(&mut self, mut write: impl FnMut(&Target, RecordBatch) -> Result<()>) -> Result<bool> {
        let Some((target, waiting)) = self.targets.pop_first() else { return Ok(false) };
        for (mut file, start) in self.file.iter().cycle().zip(waiting.spilled) {
            file.seek(SeekFrom::Start(start))?;
            StreamReader::try_new(BufReader::new(file), None)?.try_for_each(|batch| write(&target, batch?))?;
        }
        gather(&self.batches, &waiting.in_memory).try_for_each(|batch| write(&target, batch?))?;
        Ok(true)
    }
}
