//! Reads CSV and TSV into chunks of text columns. `header` detects the delimiter and the header from a sample of the
//! first lines, and `csv` splits the records. This module skips the records that are not rows, and sets aside those
//! that have the wrong number of fields.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use arrow::array::BinaryBuilder;
use hive_acid_common::{Error, OptionName, Result};
use hive_acid_orc::Field;

use super::header::{Layout, find_layout, names};
use super::rejects::BadRow;
use super::source::Text;
use super::{Chunk, Contents, Encoding, InputOptions, RawColumn};
use crate::csv::{Record, Records};

const SAMPLE_LINES: usize = 40;
const SAMPLE_BYTES: u64 = 1 << 20;
/// A chunk of text ends at this many rows, or at `BATCH_BYTES`.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 32 << 20;

/// Reads the records after the header.
struct Rows {
    records: Records<Text>,
    names: Vec<String>,
    has_header: bool,
    nulls: Vec<String>,
    file: String,
    /// The number of records that were skipped. Spreadsheets leave rows of empty fields behind, and concatenated files
    /// repeat their header.
    skipped: u64,
}

/// Detects the layout, reads the header, and returns the rows in chunks. `table` is `None` while columns are being
/// inferred, and warnings are then left to the load that follows. `file` is the name that warnings give.
pub fn read(mut text: Text, table: Option<&[Field]>, options: &InputOptions, file: String) -> Result<Contents> {
    let skipped = options.skip_lines.unwrap_or(0);
    for _ in 0..skipped {
        if text.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut sample = Vec::new();
    let mut start = text.by_ref().take(SAMPLE_BYTES);
    (0..SAMPLE_LINES).try_for_each(|_| start.read_until(b'\n', &mut sample).map(drop))?;
    let Layout { delimiter, titles } = find_layout(&sample, table, options)?;

    let text: Text = Box::new(BufReader::with_capacity(1 << 16, Cursor::new(sample).chain(text)));
    let mut records = Records::new(text, delimiter, skipped as u64);
    let mut record = Record::default();
    let names = match (options.no_header, table) {
        (true, Some(table)) => table.iter().map(|field| field.name.clone()).collect(),
        (true, None) => return Err(Error::invalid("columns can be inferred only from a file with a header")),
        (false, _) => {
            if !(0..=titles).try_fold(true, |_, _| records.read(&mut record))? {
                return Err(Error::invalid("the file is empty, and has no header"));
            }
            if record.fields().flatten().any(|name| str::from_utf8(name).is_err()) && !options.keep_bytes {
                return Err(Error::invalid(format_args!(
                    "the header is not UTF-8: give its {}, such as windows-1252",
                    OptionName("encoding")
                )));
            }
            records.skips_space =
                record.len() > 1 && record.fields().skip(1).all(|name| name.is_some_and(|name| name.starts_with(b" ")));
            names(&record)
        }
    };
    if titles > 0 && table.is_some() {
        tracing::warn!("{file}: the header is on line {}, and what is above it is skipped", record.line);
    }
    let mut rows =
        Rows { records, names, has_header: !options.no_header, nulls: options.nulls.clone(), file, skipped: 0 };
    let first = rows.chunk(0, 0);
    let warns = table.is_some();
    let rest = std::iter::from_fn(move || match rows.chunk(BATCH_ROWS, BATCH_BYTES) {
        Ok(chunk) if chunk.places.is_empty() && chunk.malformed.is_empty() => {
            // An empty line can be meant as a row only if there is a single column, so only then is it reported.
            rows.skipped += if rows.names.len() == 1 { std::mem::take(&mut rows.records.empty_lines) } else { 0 };
            if rows.skipped > 0 && warns {
                tracing::warn!(
                    "{}: rows that are blank or repeat the header were skipped: {}",
                    rows.file,
                    rows.skipped
                );
            }
            None
        }
        other => Some(other),
    });
    Ok(Contents { chunks: Box::new(std::iter::once(first).chain(rest)), unit: "line", delimiter: Some(delimiter) })
}

impl Rows {
    /// Reads up to `most` rows, or until they have `most_bytes`. Fields beyond the header's must be null, as is the one
    /// that a delimiter at the end of each line makes.
    fn chunk(&mut self, most: usize, most_bytes: usize) -> Result<Chunk> {
        let width = self.names.len();
        let mut chunk = Chunk::default();
        let mut record = Record::default();
        let mut bytes = 0;
        let mut columns: Vec<_> = (0..width).map(|_| BinaryBuilder::new()).collect();
        while chunk.places.len() + chunk.malformed.len() < most
            && bytes < most_bytes
            && self.records.read(&mut record)?
        {
            let ends_like_header = || {
                let last = record.fields().nth(width - 1).flatten();
                last.is_some_and(|last| last.trim_ascii() == self.names[width - 1].as_bytes())
            };
            if record.is_blank() || self.has_header && width > 1 && ends_like_header() && names(&record) == self.names {
                // A skipped record must not fill the chunk, because an empty chunk stands for the end of the file.
                self.skipped += 1;
                continue;
            }
            bytes += record.bytes();
            if record.len() < width || record.fields().skip(width).any(|field| field.is_some()) {
                let cause = format!("the row has {} fields where {width} are expected", record.len());
                let fields =
                    serde_json::Value::from_iter(record.fields().map(|field| field.map(String::from_utf8_lossy)))
                        .to_string();
                chunk.malformed.push(BadRow { place: record.line, column: None, cause, record: fields });
            } else {
                let is_value = |text: &&[u8]| !self.nulls.iter().any(|null| null.as_bytes() == *text);
                columns
                    .iter_mut()
                    .zip(record.fields())
                    .for_each(|(column, text)| column.append_option(text.filter(is_value)));
                chunk.places.push(record.line);
            }
        }
        let column = |(name, mut texts): (&String, BinaryBuilder)| RawColumn {
            name: name.clone(),
            encoding: Encoding::Text,
            values: Arc::new(texts.finish()),
        };
        Ok(Chunk { columns: self.names.iter().zip(columns).map(column).collect(), ..chunk })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_of(text: &'static str) -> Rows {
        let text: Text = Box::new(Cursor::new(text));
        Rows {
            records: Records::new(text, b',', 0),
            names: vec!["id".to_owned(), "name".to_owned()],
            has_header: true,
            nulls: Vec::new(),
            file: String::new(),
            skipped: 0,
        }
    }

    #[test]
    fn only_the_records_that_are_kept_fill_a_chunk() {
        let mut rows = rows_of("   ,   \nid,name\n1,\n2,\n3,\n");
        // Each row counts as two bytes, one for each of its fields.
        assert_eq!(rows.chunk(10, 4).unwrap().places, [3, 4]);
        assert_eq!(rows.chunk(10, 4).unwrap().places, [5]);
        assert_eq!(rows.skipped, 2);
    }

    #[test]
    fn a_row_with_more_text_than_fields_counts_only_its_text() {
        let mut rows = rows_of("1,ann\n2,bob\n3,eve\n4,joe\n");
        assert_eq!(rows.chunk(10, 12).unwrap().places, [1, 2, 3]);
    }
}
