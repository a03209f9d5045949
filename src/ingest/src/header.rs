//! Detects the delimiter and the header of a CSV file from its first lines, for `delimited`.

use hive_acid_common::{Error, OptionName, Result};
use hive_acid_orc::Field;

use super::InputOptions;
use crate::column_names::ColumnNames;
use crate::csv::{Record, Records};

const DELIMITERS: [u8; 5] = *b"|\t;,\x01";

/// Returns the column names in a header, without the empty ones at its end. Any other column with no name, such as the
/// index that pandas writes, is named `_cN` as in Hive.
pub fn names(record: &Record) -> Vec<String> {
    let name = |name: Option<&[u8]>| {
        String::from_utf8_lossy(name.unwrap_or_default()).trim_start_matches('\u{feff}').trim().to_owned()
    };
    let mut names: Vec<String> = record.fields().map(name).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    names.into_iter().enumerate().map(|(at, name)| if name.is_empty() { format!("_c{at}") } else { name }).collect()
}

/// What has been detected about a CSV file.
pub struct Layout {
    pub delimiter: u8,
    /// The number of records, such as a title, that come before the header.
    pub titles: usize,
}

/// The first lines of a file, split by one of the possible delimiters.
struct Candidate {
    delimiter: u8,
    records: Vec<Record>,
    /// The most common number of fields in a record.
    width: usize,
}

impl Candidate {
    fn new(sample: &[u8], delimiter: u8) -> Self {
        let mut input = Records::new(sample, delimiter, 0);
        // The sample is small enough without a limit. With one, a file that is too wide would seem to have another
        // delimiter, and would be loaded as a single column.
        input.most_fields = usize::MAX;
        let mut records = Vec::new();
        let mut record = Record::default();
        // The sample may end inside a quoted field.
        while let Ok(true) = input.read(&mut record) {
            records.push(record.clone());
        }
        let widths: Vec<usize> = records.iter().filter(|record| record.filled() > 0).map(Record::len).collect();
        let frequency = |width: usize| widths.iter().filter(|&&other| other == width).count();
        let width = widths.iter().copied().max_by_key(|&width| (frequency(width), width)).unwrap_or(1);
        Self { delimiter, records, width }
    }

    /// Scores the delimiter by how many records have the common number of fields, and then by that number. Records of
    /// one field do not count.
    fn regularity(&self) -> (usize, usize) {
        (self.records.iter().filter(|record| self.width > 1 && record.len() == self.width).count(), self.width)
    }

    /// Returns the position of the first record that names the most columns of `table`, and how many it names.
    fn best_header(&self, table: &ColumnNames) -> (usize, usize) {
        let known = |record: &Record| names(record).iter().filter(|name| table.find(name).is_some()).count();
        self.records.iter().map(known).enumerate().rev().max_by_key(|&(_, known)| known).unwrap_or_default()
    }

    /// Whether the records before `header` can be taken for a title, because each has fewer values than the header.
    fn has_only_titles_before(&self, header: usize) -> bool {
        self.records[..header].iter().all(|record| record.filled() < self.records[header].filled())
    }
}

/// Detects the delimiter and the header in a sample of a file's first lines.
///
/// The delimiter under which a record names the most columns of `table` wins. If none names a column, the one that
/// splits the lines most regularly wins. A tie between those is an error, and so is a first line that could be either a
/// title or the header.
pub fn find_layout(sample: &[u8], table: Option<&[Field]>, options: &InputOptions) -> Result<Layout> {
    let delimiters = options.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]);
    let candidates: Vec<Candidate> =
        delimiters.into_iter().map(|delimiter| Candidate::new(sample, delimiter)).collect();
    let is_settled = options.no_header || options.skip_lines.is_some();
    let columns = table.filter(|_| !options.no_header).map(ColumnNames::new);
    let named = candidates.iter().filter_map(|candidate| Some((candidate, candidate.best_header(columns.as_ref()?))));
    // If no delimiter occurs in the header, the one that occurs least below it splits the fewest values by mistake.
    let by_names = named
        .max_by_key(|(candidate, (header, known))| {
            (
                *known,
                candidate.records.get(*header).is_some_and(|record| record.len() > 1),
                std::cmp::Reverse(candidate.width),
            )
        })
        .filter(|(_, (_, known))| *known > 0);
    let fits = |candidate: &Candidate| options.no_header && table.is_some_and(|table| table.len() == candidate.width);
    let rank = |candidate: &&Candidate| (fits(candidate), candidate.regularity());
    let likeliest = candidates.iter().max_by_key(rank);
    if by_names.is_none()
        && let [first, second, ..] = Vec::from_iter(
            candidates
                .iter()
                .filter(|candidate| candidate.width > 1 && Some(rank(candidate)) == likeliest.as_ref().map(rank)),
        )[..]
    {
        let [first, second] = [first, second].map(|candidate| candidate.delimiter as char);
        return Err(Error::invalid(format_args!(
            "the delimiter can be {first:?} or {second:?}: give {}",
            OptionName("delimiter")
        )));
    }
    let (candidate, header) = match (by_names, likeliest) {
        (Some((candidate, (header, _))), _) => (candidate, header),
        (None, Some(candidate)) => {
            let widest = candidate.records.iter().map(Record::filled).max().unwrap_or(0).min(candidate.width);
            let is_header = |record: &Record| 2 * record.filled() > widest || names(record).len() == widest;
            (candidate, candidate.records.iter().position(is_header).unwrap_or(0))
        }
        (None, None) => return Err(Error::invalid("there is no delimiter to try")),
    };
    let titles = if is_settled || !candidate.has_only_titles_before(header) { 0 } else { header };
    let is_bare_line = titles == 1 && candidate.records[0].len() == 1 && candidate.records[1].line == 2;
    if by_names.is_none() && is_bare_line && candidate.width == 2 {
        let advice = format!(
            "give {} 1 if it is a title, or a {} that does not occur if it names the only column",
            OptionName("skip_lines"),
            OptionName("delimiter")
        );
        return Err(Error::invalid(format_args!("line 1 has one field and the next has two: {advice}")));
    }
    Ok(Layout { delimiter: candidate.delimiter, titles })
}
