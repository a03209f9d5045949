//! CSV records. Unlike most readers, this tells a null from an empty string, and refuses a quote that is not closed.

use std::io::BufRead;

use arrow::array::{BinaryArray, BinaryBuilder};
use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::error::{Error, Result};

const NULL: &[u8] = br"\N";
const DELIMITERS: [u8; 4] = *b"|\t;,";
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 32 << 20;
/// A longer field means a stray quote.
const LONGEST_FIELD: usize = 256 << 20;

/// `value` appends a field's text, or gives nothing for a null.
pub fn write_record(fields: usize, output: &mut Vec<u8>, mut value: impl FnMut(usize, &mut Vec<u8>) -> Option<()>) {
    for field in 0..fields {
        let start = output.len();
        match value(field, output).map(|()| &output[start..]) {
            // A blank line would be no record.
            None if fields == 1 => output.extend_from_slice(NULL),
            Some(text) if text.is_empty() || text == NULL || text.iter().any(|byte| b",\"\r\n".contains(byte)) => {
                let text = output.split_off(start);
                output.push(b'"');
                text.into_iter()
                    .for_each(|byte| output.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 })));
                output.push(b'"');
            }
            _ => {}
        }
        output.push(if field + 1 == fields { b'\n' } else { b',' });
    }
}

/// The commonest of the usual delimiters outside quotes in the first line, or a comma.
fn sniff_delimiter(start: &[u8]) -> u8 {
    let line = start.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let unquoted: Vec<u8> = line.split(|&byte| byte == b'"').step_by(2).flatten().copied().collect();
    DELIMITERS
        .into_iter()
        .max_by_key(|delimiter| unquoted.iter().filter(|byte| *byte == delimiter).count())
        .unwrap_or(b',')
}

pub struct Records<R> {
    input: R,
    parser: csv_core::Reader,
    delimiter: u8,
    raw: Vec<u8>,
    field: Vec<u8>,
    /// The line on which the last record started.
    line: u64,
    /// The line of the first row that has only nulls. Spreadsheets leave such lines behind.
    pub first_empty_row: Option<u64>,
}

/// Columns of text, and the line of each row.
pub struct TextBatch {
    pub columns: Vec<BinaryArray>,
    pub lines: Vec<u64>,
}

impl<R: BufRead> Records<R> {
    pub fn new(mut input: R, delimiter: Option<u8>) -> Result<Self> {
        let start = input.fill_buf()?;
        if start.starts_with(b"\xff\xfe")
            || start.starts_with(b"\xfe\xff")
            || start.iter().take(4).any(|&byte| byte == 0)
        {
            return Err(Error::invalid("it is UTF-16 or binary: save it as CSV in UTF-8"));
        }
        let mark = if start.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let delimiter = delimiter.unwrap_or_else(|| sniff_delimiter(start));
        input.consume(mark);
        Ok(Self {
            input,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            raw: Vec::new(),
            field: vec![0; 1024],
            line: 0,
            first_empty_row: None,
        })
    }

    /// Hands each field of the next record to `each`, and counts them. Gives 0 at the end.
    pub fn next_record(&mut self, mut each: impl FnMut(usize, Option<&[u8]>)) -> Result<usize> {
        let mut fields = 0;
        loop {
            self.raw.clear();
            let (mut length, line) = (0, self.parser.line());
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
                    ReadFieldResult::End => return Ok(fields),
                }
            };
            let skipped = self.raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
            if fields == 0 {
                self.line = line + self.raw[..skipped].iter().filter(|&&byte| byte == b'\n').count() as u64;
            }
            let (raw, text) = (&self.raw[skipped..], &self.field[..length]);
            let quoted = raw.starts_with(b"\"");
            let closed = || raw.strip_suffix(&[self.delimiter]).unwrap_or(raw).trim_ascii_end().ends_with(b"\"");
            if quoted && !(closed() && raw.iter().filter(|&&byte| byte == b'"').count() % 2 == 0) {
                return Err(Error::invalid(format_args!(
                    "line {}: a quote is not closed at the end of its field",
                    self.line
                )));
            }
            each(fields, (quoted || !(text.is_empty() || text == NULL)).then_some(text));
            fields += 1;
            if record_end {
                return Ok(fields);
            }
        }
    }

    /// Fields after the first `width` must be empty, as those are that a delimiter at the end of each line makes.
    pub fn next_batch(&mut self, width: usize) -> Result<Option<TextBatch>> {
        let mut columns: Vec<_> = (0..width).map(|_| BinaryBuilder::new()).collect();
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while lines.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            // The first field is held back until the line is known to be more than spaces.
            let (mut first, mut used) = (None, 0);
            let append = |field: usize, text: Option<&[u8]>| {
                bytes += text.map_or(0, <[u8]>::len);
                used = if text.is_some() { field + 1 } else { used };
                match columns.get_mut(field) {
                    _ if field == 0 => first = text.map(<[u8]>::to_vec),
                    column => column.into_iter().for_each(|column| column.append_option(text)),
                }
            };
            match self.next_record(append)? {
                0 => break,
                1 if width > 1 && first.as_ref().is_some_and(|text| text.trim_ascii().is_empty()) => continue,
                fields if fields >= width && used <= width => lines.push(self.line),
                fields => {
                    return Err(Error::invalid(format_args!(
                        "line {}: it has {fields} fields where {width} are expected",
                        self.line
                    )));
                }
            }
            self.first_empty_row = self.first_empty_row.or((used == 0 && width > 1).then_some(self.line));
            columns.iter_mut().take(1).for_each(|column| column.append_option(first.take()));
        }
        Ok((!lines.is_empty())
            .then(|| TextBatch { columns: columns.iter_mut().map(BinaryBuilder::finish).collect(), lines }))
    }
}
