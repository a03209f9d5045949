//! Reads the visible events of one ORC file, with their rows in the table's columns.
//!
//! This module joins the choice of stripes (`stripes`), the choice of events (`visibility`) and the mapping of columns
//! (`file_columns`). The plain rows of an original file become insert events, so callers treat every file alike.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use hive_acid_common::blocking::each_item;
use hive_acid_common::{At, Error, Result};
use hive_acid_orc::{Calendar, Field, FileTail, Form, ReadOptions, Type};
use hive_acid_storage::Storage;

use super::file_columns::FileColumns;
use super::files::DataFile;
use super::read::{EventStream, Reading};
use super::source::checked;
use super::stripes::{Pruning, Readers, Request};
use super::visibility::{DenseStripe, Visibility};
use crate::events::{Events, INSERT, ROW, VERSION_KEY, header_projection, row_columns};
use crate::layout::RowId;
use crate::row_set::RowSet;
use crate::table::AcidFormat;

/// A read of one file, or of a part of it.
pub struct FileRead {
    pub file: DataFile,
    /// The byte range to read, as in [`Request::range`].
    pub range: Range<u64>,
    /// The numbers of the stripes to leave out.
    pub skipped: BTreeSet<usize>,
    /// Whether rows that do not meet the predicate may be skipped. This must be false for an ACID v1 delta: skipping
    /// one of its events would bring back the older version of the row.
    pub prune: bool,
    /// Whether the conditions of the reading are applied. This must be false for a file that is merged with others.
    pub filters: bool,
    /// The rows to leave out, because a delete delta removes them.
    pub deleted: Option<Arc<RowSet>>,
    /// Whether the caller needs the row ids. If not, only the events' operations and columns can be relied on.
    pub with_ids: bool,
}

impl FileRead {
    /// Reads every visible event of the file with its row id, and applies neither the predicate nor any deletes.
    pub fn whole(file: DataFile) -> Self {
        Self {
            file,
            range: 0..u64::MAX,
            skipped: BTreeSet::new(),
            prune: false,
            filters: false,
            deleted: None,
            with_ids: true,
        }
    }

    fn visibility(&self) -> Visibility {
        Visibility { after: self.file.after, deleted: self.deleted.clone() }
    }

    /// Returns the events that the snapshot sees, less those of deleted rows.
    pub fn events(self, storage: &Storage, reading: &Arc<Reading>) -> Result<EventStream> {
        let mut open = self.file.orc.open(storage);
        let location = self.file.orc.location.clone();
        let tail = self.file.orc.tail(&mut open)?;
        let (decoder, request) = EventDecoder::new(&self, &tail, reading).at(&location)?;

        let header = decoder.first_plain_row.is_none().then(|| header_projection(tail.schema())).transpose()?;
        let tail_for_keys = Arc::clone(&tail);
        let reading_for_keys = Arc::clone(reading);
        let visibility = self.visibility();
        let dense_stripes: Arc<[Option<DenseStripe>]> =
            (0..tail.stripes().len()).map(|stripe| DenseStripe::of(&tail, stripe)).collect();
        let dense_stripes_for_keys = Arc::clone(&dense_stripes);
        // A stripe's row ids are decoded only if the caller wants them, or if the statistics do not tell which events
        // are visible.
        let keys = move |stripe: usize| {
            let is_whole = || visibility.is_whole(&tail_for_keys, stripe, INSERT..=INSERT, &reading_for_keys.write_ids);
            header.clone().filter(|_| self.with_ids || dense_stripes_for_keys[stripe].is_none() && !is_whole())
        };
        let reading = Arc::clone(reading);
        let events = each_item(open.stripes(tail, request, keys), move |readers| {
            let rows = readers.upcoming()?;
            Some(decoder.events(readers, rows, dense_stripes[readers.stripe], &reading).at(&location))
        });
        Ok(Box::new(events.filter(|events| !events.as_ref().is_ok_and(|events| events.len() == 0))))
    }
}

/// Turns the ORC batches of one file into events.
struct EventDecoder {
    file: DataFile,
    /// The id of the first row in a file of plain rows. `None` for a file of events.
    first_plain_row: Option<RowId>,
    columns: FileColumns,
    visibility: Visibility,
    with_ids: bool,
}

impl EventDecoder {
    /// Matches the file's schema with the table's, and returns the decoder and the request for the stripes to read.
    fn new(read: &FileRead, tail: &FileTail, reading: &Reading) -> Result<(Self, Request)> {
        let (fields, prefix, first_plain_row): (&[Field], &'static [usize], _) =
            match (row_columns(tail.schema()), tail.schema(), read.file.first_plain_row) {
                (Some(fields), ..) if read.file.directory.is_some() => (fields, &[ROW], None),
                (None, Type::Struct(fields), Some(first))
                    if read.file.directory.is_none_or(|name| name.min == name.max) =>
                {
                    (fields, &[], Some(first))
                }
                (Some(_), ..) => {
                    return Err(Error::damaged("the file holds ACID events, but is in no base or delta directory"));
                }
                _ => {
                    return Err(Error::damaged(
                        "the file does not hold ACID events, although its name and its directory call for them",
                    ));
                }
            };
        let columns = FileColumns::new(fields, prefix, reading, read.filters)?;
        let mut pruning =
            Pruning { ids: reading.only.clone().filter(|_| first_plain_row.is_none()), ..Pruning::default() };
        if read.prune {
            pruning.predicate = reading.predicate.clone();
            pruning.columns = columns.with_statistics(fields, reading);
        }

        let mut options = ReadOptions::default();
        options.form = if columns.converts() { Form::Stored } else { reading.form };
        options.decompresses_ahead = reading.decompresses_ahead;
        let from_hive_3 =
            tail.user_metadata(VERSION_KEY).is_some() || reading.spec.acid == Some(AcidFormat::InsertOnly);
        options.default_calendar =
            reading.spec.calendar.unwrap_or(if from_hive_3 { Calendar::Proleptic } else { Calendar::Hybrid });
        let projections = columns.projections(tail.schema(), &pruning)?;
        Ok((
            Self {
                file: read.file.clone(),
                first_plain_row,
                columns,
                visibility: read.visibility(),
                with_ids: read.with_ids,
            },
            Request { range: read.range.clone(), skipped: read.skipped.clone(), projections, pruning, options },
        ))
    }

    /// Decodes the next batch, which has these `rows` of the file. The row ids are decoded first, so that the other
    /// columns can skip the rows that are not visible.
    fn events(
        &self,
        readers: &mut Readers,
        rows: Range<u64>,
        dense: Option<DenseStripe>,
        reading: &Reading,
    ) -> Result<Events> {
        let count = (rows.end - rows.start) as usize;
        let all = BooleanBuffer::new_set(count);
        let keys = match (self.first_plain_row, &mut readers.keys) {
            (Some(first), _) => {
                let first = RowId { row: first.row.wrapping_add(rows.start as i64), ..first };
                Some(Events::inserts(first, count, Vec::new()))
            }
            (None, Some(keys)) => Some(Events::new(keys.read(&all)?.rows.columns(), Vec::new())?),
            (None, None) => None,
        };
        let mut seen = match (&keys, dense) {
            (Some(keys), _) => self.visibility.of(keys, &reading.write_ids),
            (None, Some(dense)) => self.visibility.of_dense_stripe(dense, rows, &reading.write_ids),
            (None, None) => all,
        };
        if let Some((only, keys)) = reading.only.as_ref().zip(keys.as_ref()) {
            seen = &seen & &only.mask(keys);
        }
        let are_inserts =
            keys.as_ref().is_none_or(|keys| keys.operation.iter().fold(0, |all, one| all | one) == INSERT);
        // The operations are checked here, because a condition would hide a misplaced event from the caller's check.
        if let Some(keys) = keys.as_ref().filter(|_| !are_inserts && self.columns.filters()) {
            checked(keys.clone().filter(seen.clone())?, &self.file)?;
        }
        let (columns, kept) = self.columns.decode(readers, seen, reading)?;
        Ok(match keys {
            Some(keys) if self.with_ids || !are_inserts => Events { columns, ..keys.filter(kept)? },
            _ => Events::without_ids(kept.count_set_bits(), columns),
        })
    }
}
