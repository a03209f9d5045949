//! Writes rows to a file or a pipe, in a format that other programs read.
//!
//! This is the output of scans and queries. The files of tables are written by the module `write`, which follows Hive's
//! conventions.

use std::io::Write;

use ::parquet::arrow::arrow_writer::ArrowWriterOptions;
use ::parquet::basic::Compression;
use ::parquet::file::properties::WriterProperties;
use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use hive_acid_common::{Error, Result};
use hive_acid_orc::{Field, Form, Losses, Type, WriteOptions, present};

use super::portable_parquet::PortableParquetWriter;
use super::{csv, json};
use crate::schema::{Conversion, arrow_schema, batch, conform};

/// A format that rows can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    /// CSV with a header line. A null is an empty field, and an empty string is `""`. Strings keep their bytes, even if
    /// those are not UTF-8.
    Csv,
    /// JSON Lines: one object on each line.
    Jsonl,
    /// An Arrow IPC stream.
    Arrow,
    /// Parquet, compressed with Snappy.
    Parquet,
    /// ORC without ACID events, compressed with zlib.
    Orc,
}

impl OutputFormat {
    /// Returns the form of rows that this format takes without a conversion.
    pub fn form(self) -> Form {
        if matches!(self, Self::Arrow | Self::Parquet) { Form::Presented } else { Form::Stored }
    }
}

/// The sink, with the writer of its format if that needs one.
enum FormatWriter<W: Write + Send> {
    Csv(W),
    Jsonl(W),
    Arrow(Box<StreamWriter<W>>),
    Parquet(Box<PortableParquetWriter<W>>),
    Orc(Box<hive_acid_orc::Writer>, W),
}

/// Writes batches of rows to a sink in one [`OutputFormat`]. All its methods block.
pub struct Encoder<W: Write + Send> {
    output: FormatWriter<W>,
    fields: Vec<Field>,
    form: Form,
    schema: SchemaRef,
}

impl<W: Write + Send> Encoder<W> {
    /// Starts a CSV file that has only rows.
    pub fn csv_without_header(fields: Vec<Field>, sink: W) -> Self {
        let form = OutputFormat::Csv.form();
        Self { output: FormatWriter::Csv(sink), schema: arrow_schema(&fields, form), fields, form }
    }

    /// Starts a file with these columns, and writes its header if the format has one.
    pub fn new(format: OutputFormat, fields: Vec<Field>, mut sink: W) -> Result<Self> {
        let schema = arrow_schema(&fields, format.form());
        let output = match format {
            OutputFormat::Csv => {
                let mut header = Vec::new();
                csv::write_record(fields.len(), &mut header, |at, text| {
                    text.write_all(fields[at].name.as_bytes()).ok()
                });
                sink.write_all(&header)?;
                FormatWriter::Csv(sink)
            }
            OutputFormat::Jsonl => FormatWriter::Jsonl(sink),
            OutputFormat::Arrow => FormatWriter::Arrow(Box::new(StreamWriter::try_new(sink, &schema)?)),
            OutputFormat::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let options = ArrowWriterOptions::new().with_properties(properties);
                FormatWriter::Parquet(Box::new(PortableParquetWriter::new(sink, schema.clone(), options)?))
            }
            OutputFormat::Orc => FormatWriter::Orc(
                Box::new(hive_acid_orc::Writer::new(Type::Struct(fields.clone()), WriteOptions::default())?),
                sink,
            ),
        };
        Ok(Self { output, fields, form: format.form(), schema })
    }

    /// Appends rows. Their columns are matched by position, and may be in any form.
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let given = rows.num_columns();
        let wanted = self.fields.len();
        if given != wanted {
            return Err(Error::invalid(format_args!("cannot write rows of {given} columns to an output of {wanted}")));
        }
        let columns =
            rows.columns().iter().zip(&self.fields).map(|(array, field)| in_form(array, &field.ty, self.form));
        let rows = batch(&self.schema, columns.collect::<Result<_>>()?, rows.num_rows())?;
        let fields = &self.fields;
        let columns = rows.columns();
        let mut text = Vec::new();
        match &mut self.output {
            FormatWriter::Csv(sink) => {
                for row in 0..rows.num_rows() {
                    let value = |at: usize, text: &mut Vec<u8>| {
                        columns[at].is_valid(row).then(|| json::unquoted(&columns[at], &fields[at].ty, row, text))
                    };
                    csv::write_record(fields.len(), &mut text, value);
                }
                sink.write_all(&text)?;
            }
            FormatWriter::Jsonl(sink) => {
                for row in 0..rows.num_rows() {
                    json::object(
                        fields.iter().map(|field| (field.name.as_str(), &field.ty)).zip(columns),
                        row,
                        &mut text,
                    );
                    text.push(b'\n');
                }
                sink.write_all(&text)?;
            }
            FormatWriter::Arrow(writer) => writer.write(&rows)?,
            FormatWriter::Parquet(writer) => writer.write(&rows)?,
            FormatWriter::Orc(writer, sink) => {
                writer.write(&rows)?;
                sink.write_all(&writer.take_output())?;
            }
        }
        Ok(())
    }

    /// Ends the file, flushes the sink, and returns it.
    pub fn finish(self) -> Result<W> {
        let mut sink = match self.output {
            FormatWriter::Csv(sink) | FormatWriter::Jsonl(sink) => sink,
            FormatWriter::Arrow(writer) => writer.into_inner()?,
            FormatWriter::Parquet(writer) => writer.finish()?,
            FormatWriter::Orc(writer, mut sink) => sink.write_all(&writer.finish()).map(|()| sink)?,
        };
        sink.flush()?;
        Ok(sink)
    }
}

/// Converts an array of any form to this `form` of `ty`.
fn in_form(array: &ArrayRef, ty: &Type, form: Form) -> Result<ArrayRef> {
    if *array.data_type() == ty.to_arrow(form) {
        return Ok(array.clone());
    }
    let stored = conform(array, ty, Conversion::Exact).map_err(|bad| bad.error)?;
    Ok(present(&stored, ty, form, &mut Losses::default())?)
}

/// Returns one value of a column as Hive prints it, or `None` for a null. A nested value is printed as JSON. The column
/// has the type `ty`, and may be in any form.
pub fn display_value(column: &ArrayRef, ty: &Type, row: usize) -> Result<Option<String>> {
    let value = in_form(&column.slice(row, 1), ty, Form::Stored)?;
    let mut text = Vec::new();
    Ok(value
        .is_valid(0)
        .then(|| json::unquoted(&value, ty, 0, &mut text))
        .map(|()| String::from_utf8_lossy(&text).into_owned()))
}
