//! This module prints a command's results to standard output or to a file: as a grid for people, or through one of the
//! library's encoders for programs. Batches are written as they arrive. Messages about the work go through `log`
//! instead.

use std::fs::File;
use std::io::{
    BufWriter, IsTerminal, Write, {self},
};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use futures::stream::{
    BoxStream, {self},
};
use futures::{StreamExt, TryStreamExt};
use hive_acid::format::{Encoder, OutputFormat, display_value};
use hive_acid::schema::hive_type;
use hive_acid::{Error, Field, Form, Result};
use hive_acid_common::blocking;
use hive_acid_storage::{draft_for, replace_with_draft};
use tokio::sync::mpsc;

use crate::args::{Format, Output, misuse};

/// How many rows one grid holds. The widths of its columns depend on all its rows, so a long result is printed as
/// several grids to bound the memory.
const ROWS_PER_TABLE: usize = 1000;

/// The format and the destination of results.
pub struct Printer {
    format: Format,
    /// The output file, or `None` for standard output.
    file: Option<PathBuf>,
    /// Whether the grid and CSV start with the names of the columns.
    pub has_header: bool,
}

impl Printer {
    /// Chooses the format: `--format`, or else the one that the file's extension names, or else the grid. An unknown
    /// extension, or a binary format on a terminal, is a usage error.
    pub fn new(output: &Output, file: Option<PathBuf>) -> Self {
        let format_of = |file: &Path| match file.extension()?.to_str()?.to_lowercase().as_str() {
            "json" | "ndjson" => Some(Format::Jsonl),
            "arrows" => Some(Format::Arrow),
            other => Format::from_str(other, false).ok(),
        };
        let format = match (output.format, &file) {
            (None, Some(file)) => {
                format_of(file).unwrap_or_else(|| misuse("the file's extension names no format: give --format"))
            }
            (format, _) => format.unwrap_or_default(),
        };
        if file.is_none()
            && matches!(format, Format::Arrow | Format::Parquet | Format::Orc)
            && io::stdout().is_terminal()
        {
            misuse("this format is binary: send it to a file or a pipe");
        }
        Self { format, file, has_header: true }
    }

    /// Returns a printer for a command that only calls [`Self::lines`].
    pub fn text() -> Self {
        Self { format: Format::Table, file: None, has_header: true }
    }

    /// Returns the library's format for the results, or `None` for the grid, which is drawn here.
    fn encoding(&self) -> Option<OutputFormat> {
        match self.format {
            Format::Table => None,
            Format::Csv => Some(OutputFormat::Csv),
            Format::Jsonl => Some(OutputFormat::Jsonl),
            Format::Arrow => Some(OutputFormat::Arrow),
            Format::Parquet => Some(OutputFormat::Parquet),
            Format::Orc => Some(OutputFormat::Orc),
        }
    }

    /// Returns the form in which batches must be given to this printer.
    pub fn form(&self) -> Form {
        self.encoding().map_or(Form::Stored, OutputFormat::form)
    }

    /// Returns whether the format is the grid. A command may then print free text instead.
    pub fn is_for_people(&self) -> bool {
        self.format == Format::Table
    }

    /// Prints lines to standard output, for text that a grid would make harder to read. A closed pipe is not an error.
    pub async fn lines(&self, lines: Vec<String>) -> Result<()> {
        let pipe_closed = Arc::new(AtomicBool::new(false));
        let mut pipe = io::LineWriter::new(Pipe::new(&pipe_closed)?);
        let written = blocking::run(move || Ok(lines.iter().try_for_each(|line| writeln!(pipe, "{line}"))?)).await;
        if pipe_closed.load(Ordering::Relaxed) { Ok(()) } else { written }
    }

    /// Returns whether several results can be printed in a row and still be read as one, as `changes --follow` needs.
    pub fn can_append_results(&self) -> bool {
        self.file.is_none() && matches!(self.format, Format::Table | Format::Jsonl)
    }

    /// Returns whether a second result after the first would make a file that cannot be read.
    pub fn holds_one_result(&self) -> bool {
        matches!(self.format, Format::Parquet | Format::Orc)
    }

    /// Prints what a writing command has done, but only for programs that ask for JSON Lines. People get a summary on
    /// standard error.
    pub async fn report<const N: usize>(&self, columns: [(&str, ArrayRef); N]) -> Result<()> {
        if self.format == Format::Jsonl { self.columns(columns).await } else { Ok(()) }
    }

    /// Prints a small result that is given as named columns.
    pub async fn columns<const N: usize>(&self, columns: [(&str, ArrayRef); N]) -> Result<()> {
        let fields = columns
            .iter()
            .map(|(name, values)| Ok(Field::new(*name, hive_type(values.data_type())?)))
            .collect::<Result<_>>()?;
        self.rows(fields, stream::iter([RecordBatch::try_from_iter(columns).map_err(Error::from)]).boxed()).await
    }

    /// Prints a result. An output file appears only once it is complete. A pipe that its reader has closed, as `head`
    /// does, ends the result early and is not an error.
    pub async fn rows(&self, fields: Vec<Field>, batches: BoxStream<'_, Result<RecordBatch>>) -> Result<()> {
        self.deliver(fields, batches).await.map(drop)
    }

    /// Prints a result as [`Self::rows`] does, and returns `false` if the pipe was closed before all of it was written.
    pub async fn deliver(&self, fields: Vec<Field>, batches: BoxStream<'_, Result<RecordBatch>>) -> Result<bool> {
        let Some(path) = &self.file else {
            let pipe_closed = Arc::new(AtomicBool::new(false));
            let written = self.write(fields, batches, Pipe::new(&pipe_closed)?).await;
            return if pipe_closed.load(Ordering::Relaxed) { Ok(false) } else { written.map(|_| true) };
        };
        let at_path = |error: io::Error| Error::from(error).at(path.display());
        // A device or a named pipe is written in place, because renaming a draft over it would replace it.
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return self.write(fields, batches, File::create(path).map_err(at_path)?).await.map(|_| true);
        }
        let draft = self.write(fields, batches, draft_for(path).map_err(at_path)?).await?;
        replace_with_draft(path, draft).map(|()| true).map_err(at_path)
    }

    /// Writes all batches to `sink` on a blocking thread, and returns the flushed sink.
    async fn write<W: Write + Send + 'static>(
        &self,
        fields: Vec<Field>,
        mut batches: BoxStream<'_, Result<RecordBatch>>,
        sink: W,
    ) -> Result<W> {
        // Most failures come before the first batch. Fetching it first keeps them from leaving a header in the output.
        let mut next = batches.try_next().await?;
        let mut sink = match self.encoding() {
            Some(OutputFormat::Csv) if !self.has_header => {
                Sink::Encoder(Encoder::csv_without_header(fields, BufWriter::new(sink)))
            }
            Some(format) => Sink::Encoder(Encoder::new(format, fields, BufWriter::new(sink))?),
            None => Sink::Grid(Grid {
                fields,
                has_header: self.has_header,
                rows: Vec::new(),
                printed: false,
                output: BufWriter::new(sink),
            }),
        };
        // `None` says that the result is complete. Without it, the output gets no footer.
        let (sender, mut receiver) = mpsc::channel::<Option<RecordBatch>>(1);
        let write = blocking::run(move || {
            while let Some(rows) = receiver.blocking_recv().ok_or_else(|| Error::failed("cancelled"))? {
                sink.write(&rows)?;
            }
            Ok(sink.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?)
        });
        let read = async move {
            while next.is_some() && sender.send(next).await.is_ok() {
                next = tokio::select! {
                    rows = batches.try_next() => rows?,
                    () = sender.closed() => None,
                };
            }
            // If the writer has failed, its error is returned below.
            let _ = sender.send(None).await;
            Ok::<_, Error>(())
        };
        let (read, written) = tokio::join!(read, write);
        read.and(written)
    }
}

/// Lays out rows as indented, aligned lines with no borders. Without rows it returns nothing, not even the header.
pub fn aligned<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.lines().filter(|_| !table.is_empty()).map(|line| format!(" {}", line.trim_end())).collect()
}

/// A writer to standard output. It sets its flag when the reader has closed the pipe, so that the caller can tell that
/// from other failures after an encoder has wrapped the error.
struct Pipe {
    /// Standard output without Rust's buffer, which would search all binary output for line ends.
    output: File,
    is_closed: Arc<AtomicBool>,
}

impl Pipe {
    fn new(is_closed: &Arc<AtomicBool>) -> Result<Self> {
        Ok(Self { output: io::stdout().as_fd().try_clone_to_owned()?.into(), is_closed: Arc::clone(is_closed) })
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let note =
            |error: &io::Error| self.is_closed.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
        self.output.write(bytes).inspect_err(note)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The writer of one result, in an encoded format or as a grid.
enum Sink<W: Write + Send> {
    Encoder(Encoder<W>),
    Grid(Grid<W>),
}

impl<W: Write + Send> Sink<W> {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        match self {
            Self::Encoder(encoder) => encoder.write(rows),
            Self::Grid(grid) => (0..rows.num_rows()).try_for_each(|row| grid.add(rows, row)),
        }
    }

    fn finish(self) -> Result<W> {
        match self {
            Self::Encoder(encoder) => encoder.finish(),
            Self::Grid(grid) if grid.printed && grid.rows.is_empty() => Ok(grid.output),
            Self::Grid(mut grid) => grid.print().map(|()| grid.output),
        }
    }
}

/// A writer that collects rows as text, and prints a grid for every `ROWS_PER_TABLE` of them.
struct Grid<W> {
    fields: Vec<Field>,
    has_header: bool,
    /// The cells of the rows that have not been printed yet.
    rows: Vec<Vec<String>>,
    /// Whether a grid has been printed. An empty result still gets one, to show its header.
    printed: bool,
    output: W,
}

impl<W: Write> Grid<W> {
    /// Adds row number `row` of a batch. Control characters are escaped, so that a value cannot break the layout.
    fn add(&mut self, rows: &RecordBatch, row: usize) -> Result<()> {
        let escape_controls = |text: String| {
            text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
        };
        let cell = |(column, field): (&ArrayRef, &Field)| {
            Ok(display_value(column, &field.ty, row)?.map_or_else(|| "NULL".to_owned(), escape_controls))
        };
        self.rows.push(rows.columns().iter().zip(&self.fields).map(cell).collect::<Result<_>>()?);
        if self.rows.len() == ROWS_PER_TABLE { self.print() } else { Ok(()) }
    }

    /// Prints the collected rows as one grid, with numbers aligned to the right.
    fn print(&mut self) -> Result<()> {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_FULL_CONDENSED).add_rows(self.rows.drain(..));
        if self.has_header {
            table.set_header(self.fields.iter().map(|field| &field.name));
        }
        for (column, _) in table.column_iter_mut().zip(&self.fields).filter(|(_, field)| field.ty.is_number()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        self.printed = true;
        Ok(writeln!(self.output, "{table}")?)
    }
}
