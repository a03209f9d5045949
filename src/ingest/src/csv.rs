//! Splits CSV text into records, for `header` and `delimited`. Unlike most CSV readers, this one tells a null from an
//! empty string, and refuses a quote that is not closed.

use std::io::BufRead;
use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use hive_acid_common::{Error, Result};

const NULL: &[u8] = br"\N";
/// The most bytes in a field. A longer one is taken for the result of a stray quote.
const LONGEST_FIELD: usize = 256 << 20;
/// The most fields in a record. Even an empty field takes memory, so a line of delimiters must end somewhere. This is
/// twice the columns that an ORC file may have, and six times those of an Excel worksheet.
const MOST_FIELDS: usize = 100_000;

/// The fields of one CSV record. An empty field or `\N` is null, unless it is quoted.
#[derive(Clone, Default)]
pub struct Record {
    /// The line on which the record starts.
    pub line: u64,
    text: Vec<u8>,
    /// Where each field is in `text`, or `None` for a null.
    fields: Vec<Option<Range<usize>>>,
    /// Whether the record has a quoted field or a `\N`, which shows that it is meant as a row even if it has no text.
    is_explicit: bool,
}

impl Record {
    /// Returns the number of fields.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Returns the total length of the fields' text, but at least a byte for each field, because an empty one takes
    /// memory too.
    ///
    /// This decides where a chunk of long rows ends, and so which values can settle the file's decimal mark and date
    /// order. Counting more would refuse files that earlier releases have loaded.
    pub fn bytes(&self) -> usize {
        self.text.len().max(self.fields.len())
    }

    pub fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.fields.iter().map(|range| range.clone().map(|range| &self.text[range]))
    }

    /// Returns the number of fields that have more than white space.
    pub fn filled(&self) -> usize {
        self.fields().flatten().filter(|text| !text.trim_ascii().is_empty()).count()
    }

    /// Whether the record has only delimiters and white space.
    pub fn is_blank(&self) -> bool {
        !self.is_explicit && self.text.trim_ascii().is_empty()
    }
}

/// A reader of CSV records.
pub struct Records<R> {
    input: R,
    parser: csv_core::Reader,
    delimiter: u8,
    /// The current field as the input has it, with its quotes and its delimiter.
    raw: Vec<u8>,
    /// The buffer into which the parser unquotes the current field.
    field: Vec<u8>,
    /// Whether the last field ended in a carriage return.
    after_return: bool,
    /// The number of empty lines that have been skipped.
    pub empty_lines: u64,
    /// Whether the file has a space after each delimiter, which is not part of the next field.
    pub skips_space: bool,
    /// The number of fields beyond which a record is an error.
    pub most_fields: usize,
}

impl<R: BufRead> Records<R> {
    /// Creates a reader. `lines_before` is the number of the file's lines that come before `input`.
    pub fn new(input: R, delimiter: u8, lines_before: u64) -> Self {
        let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
        parser.set_line(lines_before + 1);
        Self {
            input,
            parser,
            delimiter,
            raw: Vec::new(),
            field: vec![0; 1024],
            after_return: false,
            empty_lines: 0,
            skips_space: false,
            most_fields: MOST_FIELDS,
        }
    }

    /// Reads the next record into `record`. Returns false at the end of the input.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.text.clear();
        record.fields.clear();
        record.is_explicit = false;
        loop {
            self.raw.clear();
            if self.skips_space && !record.fields.is_empty() && self.input.fill_buf()?.starts_with(b" ") {
                self.input.consume(1);
            }
            let mut length = 0;
            let line = self.parser.line();
            let record_end = loop {
                let input = self.input.fill_buf()?;
                let (result, read, written) = self.parser.read_field(input, &mut self.field[length..]);
                self.raw.extend_from_slice(&input[..read]);
                self.input.consume(read);
                length += written;
                match result {
                    ReadFieldResult::InputEmpty => {}
                    ReadFieldResult::OutputFull if length < LONGEST_FIELD => self.field.resize(2 * length, 0),
                    ReadFieldResult::OutputFull => {
                        return Err(Error::invalid(format_args!("line {line}: a field is too long")));
                    }
                    ReadFieldResult::Field { record_end } => break record_end,
                    ReadFieldResult::End => return Ok(record.len() > 0),
                }
            };
            let skipped = self.raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
            if record.fields.is_empty() {
                record.line = line + self.raw[..skipped].iter().filter(|&&byte| byte == b'\n').count() as u64;
            }
            self.empty_lines += match &self.raw[..skipped] {
                // The parser leaves the line feed of a CRLF for the next record, and that is not an empty line.
                [b'\n', rest @ ..] if self.after_return => rest,
                all => all,
            }
            .iter()
            .filter(|&&byte| byte == b'\n' && record.fields.is_empty())
            .count() as u64;
            self.after_return = self.raw.ends_with(b"\r");
            let raw = &self.raw[skipped..];
            let text = &self.field[..length];
            let quoted = raw.starts_with(b"\"");
            let closed = || raw.strip_suffix(&[self.delimiter]).unwrap_or(raw).trim_ascii_end().ends_with(b"\"");
            if quoted && !(closed() && raw.iter().filter(|&&byte| byte == b'"').count() % 2 == 0) {
                return Err(Error::invalid(format_args!(
                    "line {}: a quote is not closed at the end of its field",
                    record.line
                )));
            }
            let quotes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'"').count();
            if quoted && quotes(raw) != 2 + 2 * quotes(text) {
                return Err(Error::invalid(format_args!(
                    "line {}: a quote inside a quoted field must be doubled",
                    record.line
                )));
            }
            let start = record.text.len();
            record.is_explicit |= quoted || text == NULL;
            record.text.extend_from_slice(text);
            record.fields.push((quoted || !(text.is_empty() || text == NULL)).then_some(start..record.text.len()));
            if record_end {
                return Ok(true);
            }
            if record.len() >= self.most_fields {
                return Err(Error::invalid(format_args!(
                    "line {}: the row has more than {} fields, which is the limit",
                    record.line, self.most_fields
                )));
            }
        }
    }
}
