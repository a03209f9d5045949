//! Converts the columns of an input file to those of a table. It matches columns by name, parses or converts the
//! values, fills in defaults, and checks NOT NULL. Rows that fail are separated from the others, and go to `rejects`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, Scalar, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat_batches, is_not_null};
use hive_acid::format::write_json_value;
use hive_acid::schema::{BadValue, Conversion, arrow_schema, batch, convert, is_placeholder, print_column};
use hive_acid_common::{Error, OptionName, Result};
use hive_acid_orc::{Field, Form, Type};
use serde_json::Value;

use super::column_names::ColumnNames;
use super::rejects::{BadRow, BadRowSink};
use super::spelling::{Spelling, is_ambiguity};
use super::{Chunk, Encoding, InputOptions, RawColumn, json_lines, storable};

/// The most significant digits that the exact decimal value of a `double` can have.
const MOST_DIGITS: usize = 767;

/// Describes the table that a file is read for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Destination {
    /// The table's columns.
    pub fields: Vec<Field>,
    /// The names of the columns in which every row must have a value.
    pub not_null: Vec<String>,
    /// The names of the columns that a file must have, even if all their values are null.
    pub required: Vec<String>,
    /// The default of each column that has one, as a single value in the stored form. It is used where a file or a JSON
    /// object lacks the column.
    pub defaults: BTreeMap<String, ArrayRef>,
    /// The names of the columns that are written to ORC files, which cannot hold every timestamp.
    pub in_orc: Vec<String>,
}

/// Converts the chunks of one input to batches of the destination's columns.
pub(super) struct ChunkConverter {
    /// The table. Columns are added to it only by `add_field`, which keeps `names` up to date.
    pub destination: Destination,
    pub names: ColumnNames,
    /// The destination's lists of the same names, as sets, because they are searched for each column.
    not_null: HashSet<String>,
    in_orc: HashSet<String>,
    spelling: Spelling,
    sink: BadRowSink,
    /// The warnings that have been logged, so that none is repeated.
    warnings: BTreeSet<String>,
}

/// The name of a column, and what is wrong with a value in it.
type Fault = (String, BadValue);

impl ChunkConverter {
    pub fn new(destination: Destination, options: &InputOptions, delimiter: Option<u8>, sink: BadRowSink) -> Self {
        Self {
            names: ColumnNames::new(&destination.fields),
            not_null: destination.not_null.iter().cloned().collect(),
            in_orc: destination.in_orc.iter().cloned().collect(),
            destination,
            spelling: Spelling::new(options, delimiter),
            sink,
            warnings: BTreeSet::new(),
        }
    }

    /// Adds a column to the destination, after the existing ones.
    pub fn add_field(&mut self, field: Field) {
        self.names.push(&field.name);
        self.destination.fields.push(field);
    }

    fn warn_once(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            tracing::warn!("{}: {warning}", self.sink.file);
        }
    }

    /// Returns the message for a column of the input that the table lacks.
    fn unknown_column(&self, name: &str) -> String {
        let known = self.destination.fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ");
        format!("the input names a column '{name}', but the table has only {known}")
    }

    /// Returns the position in the table of each of the chunk's columns.
    ///
    /// A column that the table lacks is an error, except in JSON. There its position is `None`, and only the rows that
    /// have that key are bad.
    fn positions(&mut self, chunk: &Chunk) -> Result<Vec<Option<usize>>> {
        let fields = self.destination.fields.clone();
        let by_position =
            chunk.columns.len() <= fields.len() && chunk.columns.iter().all(|input| is_placeholder(&input.name));
        let find = |(at, input): (usize, &RawColumn)| self.names.find(&input.name).or(by_position.then_some(at));
        let positions: Vec<Option<usize>> = chunk.columns.iter().enumerate().map(find).collect();
        let mut is_given = vec![false; fields.len()];
        for (input, &position) in chunk.columns.iter().zip(&positions) {
            let is_repeated = position.is_some_and(|field| std::mem::replace(&mut is_given[field], true));
            match position {
                _ if input.encoding == Encoding::Json => {}
                None if input.encoding == Encoding::Text && positions.iter().all(Option::is_none) => {
                    return Err(Error::invalid(format_args!(
                        "{}: if the file has no header, give {}",
                        self.unknown_column(&input.name),
                        OptionName("no_header")
                    )));
                }
                None => return Err(Error::invalid(self.unknown_column(&input.name))),
                Some(field) if is_repeated => {
                    return Err(Error::invalid(format_args!("the file has two columns named {}", fields[field].name)));
                }
                Some(_) => {}
            }
        }
        for (_, field) in fields.iter().enumerate().filter(|(at, _)| !chunk.columns.is_empty() && !is_given[*at]) {
            if self.destination.required.contains(&field.name) {
                return Err(Error::invalid(format_args!("the input lacks column {}", field.name)));
            }
            if !self.destination.defaults.contains_key(&field.name) {
                self.warn_once(format!("the input has no column {}, so its rows get null there", field.name));
            }
        }
        Ok(positions)
    }

    /// Converts a chunk, and returns its good rows. A bad row goes to the file of rejects, or is an error if there is
    /// none.
    pub fn convert_chunk(&mut self, chunk: Chunk) -> Result<RecordBatch> {
        let (rows, bad) = self.separate_rows(chunk, self.sink.rejects.is_some())?;
        // An ambiguous number or date puts the whole file in doubt, and its row may well be good, so it is not
        // rejected.
        if let Some(row) = bad.iter().find(|row| is_ambiguity(&row.cause)) {
            return Err(self.sink.failure(row.clone()));
        }
        bad.into_iter().try_for_each(|row| self.sink.reject(row)).map(|()| rows)
    }

    /// Converts a chunk, and returns its good rows and its bad rows. Unless `finds_all` is set, the conversion stops at
    /// the first row that fails.
    pub fn separate_rows(&mut self, mut chunk: Chunk, finds_all: bool) -> Result<(RecordBatch, Vec<BadRow>)> {
        let positions = self.positions(&chunk)?;
        // The whole chunk is searched for its decimal mark and date order before any value is parsed.
        let mut spelled = Vec::new();
        for (input, field) in chunk
            .columns
            .iter()
            .zip(&positions)
            .filter_map(|(input, at)| Some((input, self.destination.fields.get((*at)?)?)))
        {
            match input.encoding {
                _ if field.ty.is_text() => {}
                Encoding::Text => spelled.push((input.values.as_binary().clone(), field.ty.clone())),
                Encoding::Json => spelled
                    .extend(json_lines::strings(&cells(&input.values)).ok().map(|texts| (texts, field.ty.clone()))),
                Encoding::Typed(_) => {}
            }
        }
        spelled.iter().for_each(|(texts, ty)| self.spelling.learn(texts, ty));
        spelled.iter().for_each(|(texts, ty)| self.spelling.assume_defaults(texts, ty));

        let mut good = Vec::new();
        let mut bad = std::mem::take(&mut chunk.malformed);
        self.bisect(&chunk, &positions, 0..chunk.places.len(), finds_all, &mut good, &mut bad)?;
        bad.sort_by_key(|row| row.place);
        Ok((concat_batches(&arrow_schema(&self.destination.fields, Form::Stored), &good)?, bad))
    }

    /// Converts a range of rows. A conversion fails as a whole, so a range that fails is halved until each part is
    /// either all good or a single bad row.
    fn bisect(
        &mut self,
        chunk: &Chunk,
        positions: &[Option<usize>],
        rows: Range<usize>,
        finds_all: bool,
        good: &mut Vec<RecordBatch>,
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        match self.convert(chunk, positions, rows.clone()) {
            Ok(batch) => good.push(batch),
            Err((column, BadValue { row: None, error })) => return Err(error.context(format_args!("column {column}"))),
            Err((column, BadValue { error, .. })) if rows.len() == 1 => {
                let place = chunk.places[rows.start];
                let record = record(chunk, rows.start);
                bad.push(BadRow { place, column: Some(column), cause: error.to_string(), record });
            }
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                let before = bad.len();
                self.bisect(chunk, positions, rows.start..middle, finds_all, good, bad)?;
                if bad.len() == before || finds_all {
                    self.bisect(chunk, positions, middle..rows.end, finds_all, good, bad)?;
                }
            }
        }
        Ok(())
    }

    /// Converts a range of rows to a batch of the table's columns, or fails at a bad value.
    fn convert(
        &mut self,
        chunk: &Chunk,
        positions: &[Option<usize>],
        rows: Range<usize>,
    ) -> Result<RecordBatch, Fault> {
        let fields = self.destination.fields.clone();
        let count = rows.len();
        let mut sources: Vec<Option<RawColumn>> = vec![None; fields.len()];
        for (input, position) in chunk.columns.iter().zip(positions) {
            let input = RawColumn { values: input.values.slice(rows.start, count), ..input.clone() };
            let fault = |row, cause: String| (input.name.clone(), BadValue::in_row(row, cause));
            let has = |column: &RawColumn, row: usize| column.values.is_valid(row);
            match position.map(|at| &mut sources[at]) {
                None => (0..count)
                    .find(|&row| has(&input, row))
                    .map_or(Ok(()), |row| Err(fault(row, self.unknown_column(&input.name))))?,
                // JSON objects can spell one column's key in several ways, but each object may use only one of them.
                Some(Some(other)) => match (0..count).find(|&row| has(&input, row) && has(other, row)) {
                    Some(row) => {
                        return Err(fault(
                            row,
                            format!("the object also has the key '{}' for the same column", other.name),
                        ));
                    }
                    None => {
                        other.values =
                            coalesce(&input.values, &other.values).map_err(|bad| (input.name.clone(), bad))?
                    }
                },
                Some(free) => *free = Some(input),
            }
        }
        let column = |(field, source): (&Field, Option<RawColumn>)| {
            self.column(field, source, count).map_err(|bad| (field.name.clone(), bad))
        };
        let columns = fields.iter().zip(sources).map(column).collect::<Result<_, _>>()?;
        batch(&arrow_schema(&fields, Form::Stored), columns, count).map_err(|error| (String::new(), error.into()))
    }

    /// Converts one column to the stored form of `field`, fills in its default, and checks that the table can hold the
    /// values. `source` is `None` if the input lacks the column.
    fn column(&mut self, field: &Field, source: Option<RawColumn>, count: usize) -> Result<ArrayRef, BadValue> {
        let ty = &field.ty;
        let absent = || new_null_array(&arrow::datatypes::DataType::Binary, count);
        let RawColumn { encoding, values: raw, .. } =
            source.unwrap_or_else(|| RawColumn { name: String::new(), encoding: Encoding::Json, values: absent() });
        let read = |ty: &Type| match &encoding {
            Encoding::Text if !ty.is_nested() => self.spelling.parse(raw.as_binary(), ty, &|_| true),
            Encoding::Text | Encoding::Json => json_lines::column(&cells(&raw), ty, &self.spelling),
            Encoding::Typed(declared) => convert(&raw, declared, ty, Conversion::Exact),
        };
        let mut values = read(ty)?;
        if matches!(ty, Type::Float | Type::Double)
            && encoding != Encoding::Typed(ty.clone())
            && encoding != Encoding::Typed(Type::Float)
        {
            let given = match &encoding {
                Encoding::Typed(declared) => print_column(&raw, declared),
                _ => raw.as_binary().clone(),
            };
            if loses_digits(&given, &values, ty) {
                self.warn_once(format!("column {} is a {ty}, which rounds some of these values", field.name));
            }
        }
        if let Some(default) = self.destination.defaults.get(&field.name).filter(|_| encoding == Encoding::Json) {
            values = zip(&is_not_null(&raw)?, &values, &Scalar::new(default))?;
        }
        storable::check(&values, ty, self.in_orc.contains(&field.name))?;
        let nulls = values.nulls().filter(|_| self.not_null.contains(&field.name));
        match nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
            Some(row) => Err(BadValue::in_row(row, "the column is NOT NULL, but the row has no value for it")),
            None => Ok(values),
        }
    }
}

/// Returns the values of a binary array as slices.
fn cells(values: &ArrayRef) -> Vec<Option<&[u8]>> {
    values.as_binary::<i32>().iter().collect()
}

/// Returns the values of `first`, with those of `second` in place of its nulls.
fn coalesce(first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef, BadValue> {
    Ok(zip(&is_not_null(first)?, first, second)?)
}

/// Whether storing one of the `given` numbers as a `float` or a `double` has changed it. Each stored value is printed
/// with as many significant digits as its text has, and the digits are compared.
fn loses_digits(given: &BinaryArray, stored: &ArrayRef, ty: &Type) -> bool {
    let significant = |text: &[u8]| {
        let digits: String = text
            .iter()
            .take_while(|byte| !b"eE".contains(byte))
            .filter(|byte| byte.is_ascii_digit())
            .map(|&digit| digit as char)
            .collect();
        digits.trim_matches('0').to_owned()
    };
    let safe = if *ty == Type::Float { f32::DIGITS } else { f64::DIGITS } as usize;
    let wide = arrow::compute::cast(stored, &arrow::datatypes::DataType::Float64);
    let Ok(wide) = wide else { return false };
    given.iter().zip(wide.as_primitive::<arrow::datatypes::Float64Type>()).any(|pair| match pair {
        (Some(text), Some(value)) if text.len() > safe || value == 0.0 => {
            let digits = significant(text);
            digits.len() > MOST_DIGITS
                || digits != significant(format!("{value:.*e}", digits.len().saturating_sub(1)).as_bytes())
        }
        _ => false,
    })
}

/// Returns a row, with its file's names and values, as a JSON object for the file of rejects.
fn record(chunk: &Chunk, row: usize) -> String {
    let member = |input: &RawColumn| {
        let mut text = Vec::new();
        match &input.encoding {
            Encoding::Json if input.values.is_null(row) => return None,
            Encoding::Json => text.extend(input.values.as_binary::<i32>().value(row)),
            Encoding::Text => write_json_value(&input.values, &Type::String, row, &mut text),
            Encoding::Typed(ty) => write_json_value(&input.values, ty, row, &mut text),
        }
        Some(format!("{}:{}", Value::from(input.name.as_str()), String::from_utf8_lossy(&text)))
    };
    format!("{{{}}}", chunk.columns.iter().filter_map(member).collect::<Vec<_>>().join(","))
}
