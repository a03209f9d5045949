//! Reads files to load into a Hive table: CSV, TSV, JSON Lines, Parquet, ORC, Avro and Arrow, compressed or not.
//!
//! An [`InputFile`] detects its format, and streams its rows converted to the columns of a [`Destination`]. It can also
//! infer the columns for a new table. [`JsonRecords`] converts the JSON objects of a stream in the same way, and
//! [`UpsertDriver`] upserts any number of rows in one transaction.
//!
//! The encoding, the delimiter and the spelling of numbers and dates are detected. Text that is ambiguous, and a value
//! that would change in its column's type, is an error that names its place, and the flag of `hive-acid load` that
//! settles it. [`InputOptions`] has a field for each of those flags.

mod column_names;
mod columnar;
mod csv;
mod dates;
mod delimited;
mod destination;
mod flat_json;
mod header;
mod infer;
mod json_lines;
mod numbers;
mod paths;
mod records;
mod rejects;
mod source;
mod spelling;
mod storable;
mod upsert;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, RecordBatch};
pub use column_names::plain_name;
pub use dates::DateOrder;
use destination::ChunkConverter;
pub use destination::Destination;
use futures::stream::BoxStream;
use hive_acid_common::{At, Result, blocking};
use hive_acid_orc::{Field, Type};
pub use json_lines::members;
pub use numbers::DecimalMark;
pub use paths::input_paths;
pub use records::{JsonRecords, Objects, UnknownKey};
pub use rejects::Rejects;
use rejects::{BadRow, BadRowSink};
use source::Opened;
pub use upsert::UpsertDriver;

/// The format of an input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// Delimited text, TSV included.
    Csv,
    /// One JSON object on each line.
    Jsonl,
    /// Parquet.
    Parquet,
    /// Plain ORC, without the columns of an ACID file.
    Orc,
    /// An Arrow IPC file or stream.
    Arrow,
    /// An Avro container file.
    Avro,
}

/// Options for reading input files. Whatever is not given is detected in each file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InputOptions {
    /// The format. If `None`, it is detected from the first bytes.
    pub format: Option<InputFormat>,
    /// The encoding of text, as a label such as `windows-1252`. If `None`, text is UTF-8, or UTF-16 with a byte order
    /// mark.
    pub encoding: Option<String>,
    /// The delimiter of fields. If `None`, it is whichever of `,`, `;`, tab, `|` and Ctrl-A fits the first lines.
    pub delimiter: Option<u8>,
    /// The number of lines before the header. If `None`, a title above the header is detected and skipped.
    pub skip_lines: Option<usize>,
    /// Whether the first line is already a row. The fields are then the table's columns, in the table's order.
    pub no_header: bool,
    /// Texts that stand for null, besides an empty field and `\N`.
    pub nulls: Vec<String>,
    /// The decimal mark. If `None`, it is learned from the numbers that can be read in only one way.
    pub decimal_mark: Option<DecimalMark>,
    /// The order of day and month. If `None`, it is learned from the dates that can be read in only one way.
    pub date_order: Option<DateOrder>,
    /// Whether strings that are not UTF-8 are stored as they are, instead of being refused.
    pub keep_bytes: bool,
    /// The file that bad rows are written to. If `None`, the first bad row is an error.
    pub rejects: Option<Rejects>,
    /// A counter to which [`InputFile::read`] adds the bytes that it takes from its file.
    pub progress: Arc<AtomicU64>,
}

/// An input to load: a local file, a pipe, or standard input if the path is `-`.
#[derive(Clone, Debug)]
pub struct InputFile {
    path: PathBuf,
    /// A temporary copy of an input that can be read only once. If there is one, it is read in place of `path`.
    copy: Option<Arc<tempfile::NamedTempFile>>,
    options: InputOptions,
}

/// How the values of a `RawColumn` are represented.
#[derive(Clone, Debug, PartialEq)]
enum Encoding {
    /// Each value is the text of a delimited field.
    Text,
    /// Each value is JSON text. A null stands for a key that the object lacks.
    Json,
    /// The values are in the stored form of this type.
    Typed(Type),
}

/// One column of an input file, under the file's name for it, and not yet converted.
#[derive(Clone)]
struct RawColumn {
    name: String,
    encoding: Encoding,
    values: ArrayRef,
}

/// A batch of rows as their file has them, before they are matched to the table's columns.
#[derive(Clone, Default)]
struct Chunk {
    columns: Vec<RawColumn>,
    /// The line number or the row number of each row, for errors.
    places: Vec<u64>,
    /// The lines that could not be split into these columns.
    malformed: Vec<BadRow>,
}

/// An opened input of any format.
struct Contents {
    /// The rows. Except in JSON Lines, the first chunk has the file's columns even if the file has no rows.
    chunks: Box<dyn Iterator<Item = Result<Chunk>>>,
    /// The word for what the chunks' places count, such as `line` or `row`.
    unit: &'static str,
    /// The delimiter, if the input is delimited text.
    delimiter: Option<u8>,
}

impl InputFile {
    /// Describes an input. The file is not opened until it is read.
    pub fn new(path: impl AsRef<Path>, options: &InputOptions) -> Self {
        Self { path: path.as_ref().to_owned(), copy: None, options: options.clone() }
    }

    /// Returns the input's length in bytes, or `None` if it is not a regular file.
    pub fn length(&self) -> Option<u64> {
        let path = self.copy.as_ref().map_or(self.path.as_path(), |copy| copy.path());
        path.metadata().ok().filter(|file| file.is_file() && path != Path::new("-")).map(|file| file.len())
    }

    /// Opens the input with the reader for its format. The columns of the `table`, if given, help to find a CSV header.
    fn contents(&self, table: Option<&[Field]>) -> Result<Contents> {
        let name = self.to_string();
        match source::open(self)? {
            Opened::Csv(text) => delimited::read(text, table, &self.options, name),
            Opened::Jsonl(text) => Ok(json_lines::read(text)),
            Opened::ArrowStream(bytes) => columnar::arrow_stream(bytes),
            Opened::Avro(bytes) => columnar::avro(bytes),
            Opened::Seekable(format, file) => columnar::seekable(format, file, &self.options),
        }
    }

    /// Infers the columns that a new table needs to hold all of `files`.
    ///
    /// Text is read to its end, so that every value fits. A pipe is first copied to a temporary file, which its
    /// `InputFile` keeps, so that it can still be read afterwards.
    pub async fn infer_columns(files: &mut [Self]) -> Result<Vec<Field>> {
        let mut inputs = files.to_vec();
        let (fields, inputs) = blocking::run(move || {
            let mut columns = infer::Columns::default();
            for file in &mut inputs {
                if file.length().is_none() {
                    file.copy = Some(Arc::new(source::copy(&mut source::raw(file).at(&file)?)?));
                }
                let options = InputOptions { progress: Arc::default(), ..file.options.clone() };
                Self { options, ..file.clone() }
                    .contents(None)
                    .and_then(|contents| columns.observe(contents, &file.options))
                    .at(&file)?;
            }
            Ok((columns.fields(), inputs))
        })
        .await?;
        files.clone_from_slice(&inputs);
        Ok(fields)
    }

    /// Streams the rows, converted to the stored form of the destination's columns.
    pub fn read(self, destination: Destination) -> BoxStream<'static, Result<RecordBatch>> {
        blocking::stream(blocking::READ_AHEAD, move || {
            let Contents { chunks, unit, delimiter } = self.contents(Some(&destination.fields)).at(&self)?;
            let sink = BadRowSink { file: self.to_string(), unit, rejects: self.options.rejects.clone() };
            let mut converter = ChunkConverter::new(destination, &self.options, delimiter, sink);
            let batches = chunks.map(move |chunk| chunk.and_then(|chunk| converter.convert_chunk(chunk)).at(&self));
            Ok(batches.filter(|rows| !rows.as_ref().is_ok_and(|rows| rows.num_rows() == 0)))
        })
    }
}

impl std::fmt::Display for InputFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.path == Path::new("-") { f.write_str("standard input") } else { self.path.display().fmt(f) }
    }
}
