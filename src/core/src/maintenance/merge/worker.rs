//! Writes one file of a compaction's output, and reads it back.
//!
//! A [`CompactionTask`] is plain data that needs no Metastore, so it can run on a thread or in another process. `job`
//! plans the tasks, and a publisher makes their files visible.

use std::sync::Arc;

use arrow::array::RecordBatch;
use hive_acid_common::{Error, Result, blocking};
use hive_acid_metastore::{FileFormat, ValidIds};
use hive_acid_orc::{Form, WriteOptions};
use hive_acid_storage::{Location, Storage};
use serde::{Deserialize, Serialize};

use crate::events::Events;
use crate::layout::RowId;
use crate::layout::names::{BASE_MARKER_FILE, DirectoryKind, DirectoryName, bucket_file, plain_file};
use crate::maintenance::merge::copy::Copies;
use crate::maintenance::merge::input::Input;
use crate::maintenance::merge::verify::{Counter, Expected, Tally, Verification};
use crate::scan::file_read::FileRead;
use crate::scan::files::DataFile;
use crate::scan::insert_only::PlainFile;
use crate::scan::orc_file::OrcFile;
use crate::scan::read::{EventStream, Reading};
use crate::scan::source::StripeNumbers;
use crate::schema::{arrow_schema, batch};
use crate::table::AcidFormat;
use crate::write::{DataFile as _, EventFile, PlainRows, create_acid_directory, sorted};

/// Creates `directory` for the output `name`, with the marker files that Hive expects in it and no data yet.
pub fn create_output(storage: &Storage, directory: &Location, name: DirectoryName, acid: AcidFormat) -> Result<()> {
    create_acid_directory(storage, directory, acid)?;
    if name.kind != DirectoryKind::Base || name.visibility.is_some() || acid.is_hive_2() {
        return Ok(());
    }
    // Without this marker, Hive 3 takes the base for that of an overwrite. It is written before the base is published,
    // so that no reader finds the base without it.
    storage.write_all(&directory.join(BASE_MARKER_FILE), br#"{"thisFileVersion":"0","dataFormat":"compacted"}"#)
}

/// Returns the error for an output file that a listing does not show after it was written.
pub fn output_disappeared(file: Location) -> Error {
    Error::failed("cannot verify the compaction: this output file disappeared after it was written").at(file)
}

/// Everything that is needed to write one file of a compaction's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactionTask {
    pub input: Input,
    pub reading: Arc<Reading>,
    pub format: FileFormat,
    pub options: WriteOptions,
    /// The name under which the file's directory is published.
    pub name: DirectoryName,
    /// The directory into which the file is written, which may have a hidden name.
    pub directory: Location,
    pub bucket: u32,
    /// About how many bytes of the open stripe the task may keep in memory.
    pub memory: usize,
}

/// What a task has put into its file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Written {
    pub tally: Tally,
    /// How many of the rows were in stripes that were copied without being decoded.
    pub copied_rows: u64,
}

/// A check that a task calls between batches. It stops the task by returning an error.
pub type CancellationCheck<'a> = &'a dyn Fn() -> Result<()>;

impl CompactionTask {
    /// Whether the rows have ids, which those of an insert-only table do not.
    fn has_ids(&self) -> bool {
        !matches!(self.input, Input::Plain(_))
    }

    /// Returns the location of the file that the task writes.
    pub fn file(&self) -> Location {
        self.directory.join(if self.has_ids() { bucket_file(self.bucket) } else { plain_file(self.bucket) })
    }

    /// Returns the input's events, without the stripes in `copied`. Another thread decodes them while the caller
    /// encodes the earlier ones.
    fn events(&self, storage: &Storage, copied: &StripeNumbers) -> Result<EventStream> {
        let mut events = self.input.clone().events(storage, &self.reading, copied)?;
        let spec = &self.reading.spec;
        if !spec.order.is_empty() && !self.has_ids() {
            // The files are sorted anew, and not merged, because nothing has checked the order of one from LOAD DATA.
            let schema = arrow_schema(&spec.columns, Form::Stored);
            let rows =
                events.map(|events| events.and_then(|events| batch(&schema, events.columns.clone(), events.len())));
            let as_events =
                |rows: RecordBatch| Events::inserts(RowId::default(), rows.num_rows(), rows.columns().to_vec());
            events = Box::new(sorted(rows, spec, self.memory)?.map(move |rows| rows.map(as_events)));
        }
        if storage.execution().is_parallel() { blocking::ahead(events) } else { Ok(events) }
    }

    /// Writes the file. Every event is written unchanged, so every row keeps its id.
    pub fn write(&self, storage: &Storage, check_cancelled: CancellationCheck) -> Result<Written> {
        if self.has_ids() {
            self.write_events(storage, check_cancelled)
        } else {
            self.write_rows(storage, check_cancelled)
        }
    }

    /// Writes the plain rows of an insert-only table, in the partition's file format.
    fn write_rows(&self, storage: &Storage, check_cancelled: CancellationCheck) -> Result<Written> {
        let spec = &self.reading.spec;
        let mut file = Box::new(PlainRows::create(storage, self.file(), &self.format, spec, &self.options)?);
        let schema = arrow_schema(&spec.columns, Form::Stored);
        let tally = Tally::of(self.events(storage, &StripeNumbers::new())?, false, |events| {
            check_cancelled().and_then(|()| file.write(&batch(&schema, events.columns.clone(), events.len())?))?;
            if file.buffered_bytes() > self.memory { file.shrink() } else { Ok(()) }
        })?;
        file.finish().map(|()| Written { tally, copied_rows: 0 })
    }

    /// Writes the merged events, and copies each unchanged stripe when the merge reaches its first row id.
    fn write_events(&self, storage: &Storage, check_cancelled: CancellationCheck) -> Result<Written> {
        let mut file = EventFile::create(storage, &self.directory, self.bucket, &self.reading.spec, &self.options)?;
        file.takes_versions = self.input.has_versions();
        let stripe_size = self.options.stripe_size.min(self.memory) as u64;
        let mut copies = Copies::find(storage, &self.input, &self.reading, &file, stripe_size)?;
        let mut counter = Counter::default();
        let copied_rows = copies.rows();
        for events in self.events(storage, &copies.stripes)? {
            let events = events?;
            let mut start = 0;
            while start < events.len() {
                check_cancelled()?;
                let next_copy = |key| (start..events.len()).find(|&event| events.key(event) >= key);
                let end = copies.next_key().and_then(next_copy).unwrap_or(events.len());
                if end == start {
                    copies.copy_next(&mut file, |keys| counter.add(keys))?;
                    continue;
                }
                let before = events.slice(std::mem::replace(&mut start, end)..end)?;
                counter.add(&before);
                file.write(&before)?;
            }
            if file.buffered_bytes() > self.memory {
                file.shrink()?;
            }
        }
        while copies.next_key().is_some() {
            check_cancelled().and_then(|()| copies.copy_next(&mut file, |keys| counter.add(keys)))?;
        }
        file.finish().map(|()| Written { tally: counter.tally(), copied_rows })
    }

    /// Reads the file back, and fails as `Damaged` unless it holds what was `written`.
    ///
    /// The file is read as a reader would read it, at the `length` that a listing gives it, so that a file system that
    /// reports a wrong length is noticed too.
    pub fn verify(
        &self,
        storage: &Storage,
        length: u64,
        written: Tally,
        verification: Verification,
        check_cancelled: CancellationCheck,
    ) -> Result<()> {
        let mut reading = Reading::everything(Arc::clone(&self.reading.spec), ValidIds::all());
        // A delete event stores no values to compare.
        let compares_values = verification == Verification::Full && !matches!(self.input, Input::Deletes(..));
        if !compares_values {
            reading = reading.keys_only();
        }
        let reading = Arc::new(reading);
        let orc = Arc::new(OrcFile::new(self.file(), length));
        let found = match self.has_ids() {
            true => {
                let file = DataFile {
                    orc,
                    directory: Some(self.name),
                    after: i64::MIN,
                    bucket: self.bucket,
                    first_plain_row: None,
                };
                FileRead::whole(file).events(storage, &reading)?
            }
            false => PlainFile::whole(orc, Arc::new(self.format.clone())).rows(storage, &reading)?,
        };
        let input = compares_values.then(|| self.events(storage, &StripeNumbers::new())).transpose()?;
        let mut expected = input.map(Expected::new);
        let mismatch = |what: String| {
            Error::damaged(format_args!("the compaction's output was not published, since {what}")).at(self.file())
        };
        let found = Tally::of(found, self.has_ids(), |events| {
            check_cancelled()?;
            match expected.as_mut().map(|expected| expected.first_difference(events)).transpose()?.flatten() {
                Some(column) => {
                    Err(mismatch(format!("a value of {} is not the input's", reading.spec.columns[column].name)))
                }
                None => Ok(()),
            }
        })?;
        match found {
            _ if found.rows != written.rows => {
                Err(mismatch(format!("it has {} rows, not {}", found.rows, written.rows)))
            }
            _ if found != written => Err(mismatch("its row ids are not the input's".to_owned())),
            _ => Ok(()),
        }
    }
}
