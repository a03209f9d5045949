//! Files to load into a table.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch};
use futures::stream::BoxStream;
use hive_acid_orc::{Calendar, Field, Form, Type};

use super::csv::{Records, TextBatch};
use super::infer::Guess;
use super::parquet::ParquetFile;
use crate::blocking;
use crate::error::{At, Error, Result};
use crate::schema::text::parse_column;
use crate::schema::{BadValue, Conversion, arrow_schema, batch, convert};
use crate::storage::{Location, Storage};

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// How CSV is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InputOptions {
    /// With none, it is the commonest of `,`, `;`, tab and `|` in the first line.
    pub delimiter: Option<u8>,
    /// The first line is a row, and the columns are the table's in their order.
    pub no_header: bool,
    /// Strings that are not UTF-8 are stored as they are, instead of being refused.
    pub keep_bytes: bool,
}

/// A local CSV or Parquet file. Its first bytes tell which.
#[derive(Clone, Debug)]
pub struct InputFile {
    path: PathBuf,
    options: InputOptions,
}

enum Opened {
    Csv(Box<Records<BufReader<File>>>),
    Parquet(ParquetFile),
}

impl InputFile {
    /// Nothing is read yet.
    pub fn new(path: impl AsRef<Path>, options: &InputOptions) -> Self {
        Self { path: path.as_ref().to_owned(), options: options.clone() }
    }

    fn open(&self) -> Result<Opened> {
        let file = File::open(&self.path)?;
        let (length, mut reader) = (file.metadata()?.len(), BufReader::with_capacity(1 << 16, file));
        match reader.fill_buf()? {
            [b'P', b'A', b'R', b'1', ..] => {
                Ok(Opened::Parquet(ParquetFile::open(&Storage::default(), &Location::local(&self.path)?, length)?))
            }
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
                Err(Error::invalid("it is compressed or a workbook: give plain CSV or Parquet"))
            }
            _ => Ok(Opened::Csv(Box::new(Records::new(reader, self.options.delimiter)?))),
        }
    }

    /// The columns that a new table needs for all of `files`. CSV is read through, so that every value fits.
    pub async fn infer_columns(files: Vec<Self>) -> Result<Vec<Field>> {
        blocking::run(move || {
            let mut guesses: Vec<(String, Guess)> = Vec::new();
            for file in &files {
                if let Some(fields) = file.guess(&mut guesses).at(file.path.display())? {
                    return Ok(fields);
                }
            }
            Ok(guesses.into_iter().map(|(name, guess)| Field::new(name, guess.ty())).collect())
        })
        .await
    }

    /// Gives the columns of a file that declares them.
    fn guess(&self, guesses: &mut Vec<(String, Guess)>) -> Result<Option<Vec<Field>>> {
        if !std::fs::metadata(&self.path)?.is_file() || self.options.no_header {
            return Err(Error::invalid("columns can be inferred only from a regular file with a header"));
        }
        let mut records = match self.open()? {
            Opened::Parquet(file) => return Ok(Some(file.fields().to_vec())),
            Opened::Csv(records) => records,
        };
        let names = header(&mut records)?;
        for name in &names {
            if !guesses.iter().any(|(known, _)| known == name) {
                guesses.push((name.clone(), Guess::new()));
            }
        }
        while let Some(texts) = records.next_batch(names.len())? {
            for (name, guess) in guesses.iter_mut() {
                names
                    .iter()
                    .zip(&texts.columns)
                    .filter(|(own, _)| *own == name)
                    .for_each(|(_, column)| guess.see(column));
            }
        }
        Ok(None)
    }

    /// The rows, in the stored form of those of `table` that the file has. A value that would change is an error.
    pub fn read(self, table: Vec<Field>) -> BoxStream<'static, Result<RecordBatch>> {
        blocking::stream(blocking::READ_AHEAD, move || {
            let batches = self.open().and_then(|opened| match opened {
                Opened::Csv(records) => csv_rows(*records, &table, &self.options),
                Opened::Parquet(file) => parquet_rows(&file, &table),
            });
            Ok(batches.at(self.path.display())?.map(move |rows| rows.at(self.path.display())))
        })
    }
}

fn header(records: &mut Records<impl BufRead>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    match records
        .next_record(|_, name| names.push(String::from_utf8_lossy(name.unwrap_or_default()).trim().to_lowercase()))?
    {
        0 => Err(Error::invalid("it is empty, and has not even a header")),
        _ => {
            while names.len() > 1 && names.pop_if(|name| name.is_empty()).is_some() {}
            Ok(names)
        }
    }
}

fn match_names<'a>(names: impl Iterator<Item = &'a str>, table: &[Field]) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for name in names.map(str::to_lowercase) {
        let Some(field) = table.iter().find(|field| field.name == name) else {
            let known = table.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(format_args!("it names a column '{name}', but the table has only {known}")));
        };
        if fields.contains(field) {
            return Err(Error::invalid(format_args!("it has two columns named {name}")));
        }
        fields.push(field.clone());
    }
    Ok(fields)
}

fn locate(bad: BadValue, field: &Field, place: impl Fn(usize) -> String) -> Error {
    bad.error.context(format_args!("{}column {}", bad.row.map(|row| place(row) + ", ").unwrap_or_default(), field.name))
}

fn csv_rows(mut records: Records<BufReader<File>>, table: &[Field], options: &InputOptions) -> Result<Batches> {
    let fields = if options.no_header {
        table.to_vec()
    } else {
        match_names(header(&mut records)?.iter().map(String::as_str), table)?
    };
    let (schema, width, keep_bytes) = (arrow_schema(&fields, Form::Stored), fields.len(), options.keep_bytes);
    let rows = move |TextBatch { columns, lines }: TextBatch| {
        let column = |(texts, field): (&BinaryArray, &Field)| {
            parse_field(texts, &field.ty, keep_bytes)
                .map_err(|bad| locate(bad, field, |row| format!("line {}", lines[row])))
        };
        batch(&schema, columns.iter().zip(&fields).map(column).collect::<Result<_>>()?, lines.len())
    };
    let next = move || {
        let texts = records.next_batch(width).transpose();
        if let (None, Some(line)) = (&texts, records.first_empty_row) {
            tracing::warn!("line {line} has only empty fields, and is a row of nulls");
        }
        texts
    };
    Ok(Box::new(std::iter::from_fn(next).map(move |texts| rows(texts?))))
}

fn parse_field(texts: &BinaryArray, ty: &Type, keep_bytes: bool) -> Result<ArrayRef, BadValue> {
    if !ty.is_text() && *ty != Type::Binary {
        // Tools that quote every field write a missing number as "".
        return parse_column(&texts.iter().map(|text| text.filter(|text| !text.is_empty())).collect(), ty);
    }
    match (0..texts.len()).find(|&row| !keep_bytes && str::from_utf8(texts.value(row)).is_err()) {
        Some(row) => Err(BadValue::in_row(row, "the text is not UTF-8: convert the file, or ask to keep its bytes")),
        None => parse_column(texts, ty),
    }
}

fn parquet_rows(file: &ParquetFile, table: &[Field]) -> Result<Batches> {
    let own = file.fields().to_vec();
    let fields = match_names(own.iter().map(|field| field.name.as_str()), table)?;
    let (schema, mut before) = (arrow_schema(&fields, Form::Stored), 0);
    let mut rows = move |(columns, rows): (Vec<ArrayRef>, usize)| {
        let column = |((array, own), field): ((&ArrayRef, &Field), &Field)| {
            convert(array, &own.ty, &field.ty, Conversion::Exact)
                .map_err(|bad| locate(bad, field, |row| format!("row {}", before + row + 1)))
        };
        let columns = columns.iter().zip(&own).zip(&fields).map(column).collect::<Result<_>>()?;
        before += rows;
        batch(&schema, columns, rows)
    };
    Ok(Box::new(
        file.read(&(0..file.fields().len()).collect::<Vec<_>>(), 0..u64::MAX, Calendar::Proleptic)?
            .map(move |columns| rows(columns?)),
    ))
}
