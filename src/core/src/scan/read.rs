//! The events of one file, in the table's columns.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, new_null_array};
use hive_acid_orc::{Batch, Calendar, Field, FileTail, Form, Losses, Projection, ReadOptions, Type, present};

use super::files::DataFile;
use super::orc_file::{Place, Pruning, Request};
use crate::error::{At, Error, Result};
use crate::events::{Events, ROW, RowSet, row_columns};
use crate::layout::{RowId, ValidIds};
use crate::predicate::Predicate;
use crate::schema::{Conversion, convert};
use crate::storage::Storage;
use crate::table::{AcidFormat, ColumnMatching, TableSpec};

pub type EventStream = Box<dyn Iterator<Item = Result<Events>> + Send>;

/// What is read from each file of a scan.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    pub spec: Arc<TableSpec>,
    pub write_ids: ValidIds,
    /// Positions among the table's columns.
    pub columns: Vec<usize>,
    pub form: Form,
    pub predicate: Predicate,
    #[serde(skip)]
    pub reported: Mutex<Losses>,
}

impl Reading {
    /// Every column, exactly.
    pub fn everything(spec: Arc<TableSpec>, write_ids: ValidIds) -> Self {
        let columns = (0..spec.columns.len()).collect();
        Self {
            spec,
            write_ids,
            columns,
            form: Form::Stored,
            predicate: Predicate::default(),
            reported: Mutex::default(),
        }
    }

    pub fn keys_only(&self) -> Self {
        Self { columns: Vec::new(), ..Self::everything(Arc::clone(&self.spec), self.write_ids.clone()) }
    }

    /// Warns once of each kind of loss.
    pub fn report(&self, losses: Losses) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if losses.timestamp_digits && !reported.timestamp_digits {
            tracing::warn!("timestamps are shown in microseconds, and some have more digits; `scan` prints them all");
        }
        *reported |= losses;
    }

    /// Turns a column of a file, in the stored form, into the table's type and the wanted form.
    pub fn adapt(&self, values: &ArrayRef, own_type: &Type, column: &Field, losses: &mut Losses) -> Result<ArrayRef> {
        let stored =
            convert(values, own_type, &column.ty, Conversion::Evolution { floats_by_text: self.spec.floats_by_text });
        let stored = stored.map_err(|bad| bad.error.context(format_args!("column {}", column.name)))?;
        Ok(present(&stored, &column.ty, self.form, losses)?)
    }
}

/// For each of the table's columns, its position among the file's.
pub fn match_columns(table: &[Field], file: &[Field], matching: ColumnMatching) -> Vec<Option<usize>> {
    let by_name: Vec<_> =
        table.iter().map(|column| file.iter().position(|own| own.name.eq_ignore_ascii_case(&column.name))).collect();
    let use_names = match matching {
        _ if file.iter().all(|own| is_placeholder(&own.name)) => false,
        ColumnMatching::Position => false,
        ColumnMatching::Name => true,
        ColumnMatching::NameIfComplete => by_name.iter().flatten().count() == table.len().min(file.len()),
    };
    if use_names {
        by_name
    } else {
        (0..table.len()).map(|position| (position < file.len()).then_some(position)).collect()
    }
}

pub fn is_placeholder(name: &str) -> bool {
    name.strip_prefix("_col").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// One part of a file to read.
pub struct FileRead {
    pub file: DataFile,
    pub range: Range<u64>,
    /// Whether rows that do not meet the predicate may be skipped. They may not if they can replace other rows.
    pub prune: bool,
    pub deleted: Option<Arc<RowSet>>,
}

impl FileRead {
    pub fn whole(file: DataFile) -> Self {
        Self { file, range: 0..u64::MAX, prune: false, deleted: None }
    }

    /// The events that the snapshot sees, less those of deleted rows.
    pub fn events(self, storage: &Storage, reading: &Arc<Reading>) -> Result<EventStream> {
        let mut open = self.file.orc.open(storage);
        let tail = self.file.orc.tail(&mut open)?;
        let (shape, request) = Shape::new(&self, &tail, reading).at(&self.file.orc.location)?;
        let reading = Arc::clone(reading);
        let events = open
            .batches(tail, request)
            .map(move |batch| shape.events(batch?, &self, &reading).at(&self.file.orc.location));
        Ok(Box::new(events.filter(|events| !events.as_ref().is_ok_and(|events| events.len() == 0))))
    }
}

/// How the batches of one file become events.
struct Shape {
    /// A file of events has none.
    first_plain_row: Option<RowId>,
    /// For each wanted column, its position among the decoded ones and its type there.
    sources: Vec<Option<(usize, Type)>>,
    /// The columns are decoded in the stored form, and then converted.
    converts: bool,
}

impl Shape {
    fn new(read: &FileRead, tail: &FileTail, reading: &Reading) -> Result<(Self, Request)> {
        let (own, prefix, first_plain_row): (&[Field], &[usize], _) =
            match (row_columns(tail.schema()), tail.schema(), read.file.first_plain_row) {
                (Some(own), ..) if read.file.directory.is_some() => (own, &[ROW], None),
                (None, Type::Struct(own), Some(first))
                    if read.file.directory.is_none_or(|name| name.min == name.max) =>
                {
                    (own, &[], Some(first))
                }
                (Some(_), ..) => {
                    return Err(Error::damaged("it holds ACID events, but is in no base or delta directory"));
                }
                _ => {
                    return Err(Error::damaged(
                        "it does not hold ACID events, which its name and its directory call for",
                    ));
                }
            };
        let table = &reading.spec.columns;
        let positions = match_columns(table, own, reading.spec.matching);
        let path = |position: usize| [prefix, &[position]].concat();

        let mut pruning = Pruning::default();
        let mut decoded: Vec<usize> = reading.columns.iter().filter_map(|&column| positions[column]).collect();
        if read.prune {
            pruning.predicate = reading.predicate.clone();
            for (column, position) in
                table.iter().zip(&positions).filter(|(column, _)| reading.predicate.names(&column.name))
            {
                let same_order = |own: &Type| *own == column.ty || own.is_integer() && column.ty.is_integer();
                match *position {
                    None => pruning.places.push((column.name.clone(), Place::Absent)),
                    Some(position) if same_order(&own[position].ty) && !column.ty.is_nested() => {
                        pruning.places.push((column.name.clone(), Place::Path(path(position))));
                        decoded.push(position);
                    }
                    Some(_) => {}
                }
            }
        }
        decoded.sort_unstable();
        decoded.dedup();

        let source = |&column: &usize| {
            positions[column].map(|at| (decoded.partition_point(|&other| other < at), own[at].ty.clone()))
        };
        let sources: Vec<_> = reading.columns.iter().map(source).collect();
        let converts = sources
            .iter()
            .zip(&reading.columns)
            .any(|(source, &column)| source.as_ref().is_some_and(|(_, ty)| *ty != table[column].ty));

        let header = (0..if prefix.is_empty() { 0 } else { ROW }).map(|field| vec![field]);
        let paths: Vec<Vec<usize>> = header.chain(decoded.iter().map(|&position| path(position))).collect();
        let projection = Projection::new(tail.schema(), &paths.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let mut options = ReadOptions::default();
        options.form = if converts { Form::Stored } else { reading.form };
        let from_hive_3 =
            tail.user_metadata("hive.acid.version").is_some() || reading.spec.acid == Some(AcidFormat::InsertOnly);
        options.default_calendar =
            reading.spec.calendar.unwrap_or(if from_hive_3 { Calendar::Proleptic } else { Calendar::Hybrid });
        Ok((
            Self { first_plain_row, sources, converts },
            Request { range: read.range.clone(), projection, pruning, options },
        ))
    }

    fn events(&self, batch: Batch, read: &FileRead, reading: &Reading) -> Result<Events> {
        let (arrays, mut losses) = (batch.rows.columns(), batch.losses);
        let events = match self.first_plain_row {
            Some(first) => Events::inserts(
                RowId { row: first.row.wrapping_add(batch.first_row as i64), ..first },
                batch.rows.num_rows(),
                arrays.to_vec(),
            ),
            None => {
                Events::new(arrays, arrays.get(ROW).map(|row| row.as_struct().columns().to_vec()).unwrap_or_default())?
            }
        };

        let (keys, mut is_deleted) = (events.clone(), read.deleted.as_deref().map(RowSet::tester));
        let mut last = None;
        let mut events = events.retain(|event| {
            let write = keys.current[event];
            let seen = |write| write > read.file.after && (write <= 0 || reading.write_ids.is_valid(write));
            let (_, seen) =
                *last.insert(last.filter(|&(known, _)| known == write).unwrap_or_else(|| (write, seen(write))));
            seen && !is_deleted.as_mut().is_some_and(|is_deleted| is_deleted(keys.key(event)))
        })?;

        let column = |(source, &column): (&Option<(usize, Type)>, &usize)| {
            let column = &reading.spec.columns[column];
            match source {
                None => Ok(new_null_array(&column.ty.to_arrow(reading.form), events.len())),
                Some((at, own_type)) if self.converts => {
                    reading.adapt(&events.columns[*at], own_type, column, &mut losses)
                }
                Some((at, _)) => Ok(events.columns[*at].clone()),
            }
        };
        events.columns = self.sources.iter().zip(&reading.columns).map(column).collect::<Result<_>>()?;
        reading.report(losses);
        Ok(events)
    }
}
