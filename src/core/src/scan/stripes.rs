//! Chooses the stripes and row groups of an ORC file to read, and fetches their bytes.
//!
//! The choice goes by a split's byte range, and by testing a predicate against ORC's statistics and bloom filters. The
//! crate `hive-acid-orc` decodes the bytes, and `scan::file_read` turns its batches into events.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use hive_acid_common::blocking::each_item;
use hive_acid_common::{At, Result};
use hive_acid_orc::{Batch, FileTail, Projection, ReadOptions, Scalar, Selection, StripeReader};

use super::orc_file::OpenOrcFile;
use crate::predicate::{ColumnSummary, Predicate};
use crate::row_set::RowSet;

/// Each split that shares a stripe reads the stripe's dictionaries again. A stripe is therefore divided only if a split
/// is at least this many times as large as the dictionaries.
const BYTES_PER_DICTIONARY_BYTE: u64 = 8;

/// Where a file has a column that the predicate names.
#[derive(Clone, Debug)]
pub enum FileColumn {
    /// The positions of the struct fields that lead to the column.
    Path(Vec<usize>),
    /// The column was added to the table after the file was written, so all its values are null.
    Absent,
}

/// The conditions by which a file, a stripe or a row group can be skipped.
#[derive(Clone, Debug, Default)]
pub struct Pruning {
    pub predicate: Predicate,
    /// The name and the file's column of each column in the predicate whose ORC statistics can be used for pruning.
    pub columns: Vec<(String, FileColumn)>,
    /// In a file of events, the only rows that are wanted.
    pub ids: Option<Arc<RowSet>>,
}

impl Pruning {
    /// Returns false only if no wanted row can be among the rows that `summary` describes for each column path.
    fn may_match<'a>(&self, summary: impl Fn(&[usize]) -> Option<ColumnSummary<'a>>) -> bool {
        let bounds = |field: usize| match summary(&[field])?.bounds? {
            (Scalar::Integer(low), Scalar::Integer(high)) => Some(low..=high),
            _ => None,
        };
        let has_ids = |ids: &RowSet| Some(ids.has_any(&bounds(1)?, &bounds(2)?, &bounds(3)?));
        self.ids.as_deref().and_then(has_ids).unwrap_or(true)
            && self.predicate.may_match(&|column| match &self.columns.iter().find(|(name, _)| name == column)?.1 {
                FileColumn::Path(path) => summary(path),
                FileColumn::Absent => Some(ColumnSummary::of_value(None)),
            })
    }

    /// Returns the name and the path of each of the predicate's columns that the file has.
    pub fn paths(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.columns.iter().filter_map(|(name, column)| match column {
            FileColumn::Path(path) => Some((name.as_str(), path.as_slice())),
            FileColumn::Absent => None,
        })
    }
}

/// The columns of a file that a read needs.
#[derive(Clone, Debug)]
pub struct Projections {
    /// The columns that are decoded only for the rows that are kept.
    pub rows: Projection,
    /// The columns that are decoded before those, because they decide which rows are kept.
    pub tested: Option<Projection>,
    /// The columns whose row indexes are read: those of the other two projections, and those of the predicate.
    pub indexed: Projection,
}

/// The stripes and the columns to decode from one file.
pub struct Request {
    /// The stripes that start in this byte range are read. A stripe that is longer than the range is divided among
    /// several requests by its row groups. All the ranges of one file must therefore have the same length, or the
    /// requests would disagree on which stripes are divided.
    pub range: Range<u64>,
    /// The numbers of the stripes to leave out.
    pub skipped: BTreeSet<usize>,
    pub projections: Projections,
    pub pruning: Pruning,
    pub options: ReadOptions,
}

impl Request {
    /// Requests every row of the file.
    pub fn whole(projection: Projection, options: ReadOptions) -> Self {
        let projections = Projections { rows: projection.clone(), tested: None, indexed: projection };
        Self { range: 0..u64::MAX, skipped: BTreeSet::new(), projections, pruning: Pruning::default(), options }
    }

    /// Whether the request's range is shorter than this stripe, which may then be divided among requests.
    fn is_shorter_than(&self, stripe: &Range<u64>) -> bool {
        stripe.end - stripe.start > self.range.end - self.range.start
    }

    /// Returns the numbers of the stripes that belong to the request, and that their statistics do not rule out.
    fn stripes(&self, tail: &FileTail) -> Vec<usize> {
        let Self { range, pruning, .. } = self;
        let file_may_match = pruning.may_match(|path| Some(ColumnSummary::of_statistics(tail.statistics(path)?, None)));
        let wanted = |&stripe: &usize| {
            let bytes = &tail.stripes()[stripe].range;
            (range.contains(&bytes.start) || self.is_shorter_than(bytes) && bytes.contains(&range.start))
                && !self.skipped.contains(&stripe)
                && pruning
                    .may_match(|path| Some(ColumnSummary::of_statistics(tail.stripe_statistics(stripe, path)?, None)))
        };
        (0..if file_may_match { tail.stripes().len() } else { 0 }).filter(wanted).collect()
    }
}

/// The readers of one stripe. All go through the same rows.
pub struct Readers {
    /// The stripe's number in its file.
    pub stripe: usize,
    /// Decodes [`Projections::rows`].
    pub rows: StripeReader,
    /// Decodes [`Projections::tested`]. A string column with a small dictionary comes as a dictionary array.
    pub tested: Option<StripeReader>,
    /// Decodes the event fields before `row`, if the caller has asked for them.
    pub keys: Option<StripeReader>,
}

impl Readers {
    /// Returns the positions in the file of the next batch's rows, or `None` if all rows have been read.
    pub fn upcoming(&self) -> Option<Range<u64>> {
        let each = std::iter::once(&self.rows).chain(&self.tested).filter_map(StripeReader::upcoming);
        each.min_by_key(|rows| rows.end)
    }
}

impl OpenOrcFile {
    /// Returns the batches of all the requested stripes.
    pub fn batches(self, tail: Arc<FileTail>, request: Request) -> impl Iterator<Item = Result<Batch>> + Send + use<> {
        let location = self.location.clone();
        each_item(self.stripes(tail, request, |_| None), move |readers| Some(readers.rows.next()?.at(&location)))
    }

    /// Returns the readers of the requested stripes, and fetches one stripe at a time. Given a stripe's number, `keys`
    /// returns the columns that need a separate reader there.
    pub fn stripes<K: Fn(usize) -> Option<Projection> + Send>(
        mut self,
        tail: Arc<FileTail>,
        request: Request,
        keys: K,
    ) -> impl Iterator<Item = Result<Readers>> + Send + use<K> {
        let stripes = request.stripes(&tail);
        let last = stripes.last().copied();
        stripes.into_iter().filter_map(move |stripe| {
            let readers = self.readers(&tail, stripe, &request, keys(stripe)).at(&self.location);
            // A merge reads hundreds of small files at once, so each is closed as soon as its bytes are fetched.
            if Some(stripe) == last {
                self.close();
            }
            readers.transpose()
        })
    }

    /// Fetches the wanted row groups of one stripe, and returns their readers. A stripe that cannot be divided is left
    /// to the request in whose range it starts, and gives `None` for the others.
    fn readers(
        &mut self,
        tail: &Arc<FileTail>,
        number: usize,
        request: &Request,
        keys: Option<Projection>,
    ) -> Result<Option<Readers>> {
        let Request { range, projections: Projections { rows, tested, indexed }, pruning, options, .. } = request;
        let stripe = self.stripe(tail, number)?;
        let bytes = &tail.stripes()[number].range;
        let is_divided = request.is_shorter_than(bytes)
            && stripe.dictionary_bytes(indexed) <= (range.end - range.start) / BYTES_PER_DICTIONARY_BYTE;
        let projections: Vec<&Projection> = std::iter::once(indexed).chain(&keys).collect();
        let mut indexes = None;
        if is_divided || (pruning.ids.is_some() || pruning.paths().next().is_some()) && range.contains(&bytes.start) {
            let tested = pruning.paths().filter(|(name, _)| pruning.predicate.tests_equality_of(name));
            let blooms: Vec<&[usize]> = tested.map(|(_, path)| path).collect();
            let fetched = self
                .fetch(projections.iter().flat_map(|projection| stripe.index_ranges(projection, &blooms)).collect())?;
            let each = projections.iter().zip([&blooms[..], &[]]);
            indexes = each
                .map(|(projection, blooms)| stripe.row_index(projection, blooms, &fetched))
                .collect::<Result<Option<Vec<_>>, _>>()?;
        }
        let mut wanted = Vec::new();
        match &indexes {
            None if !range.contains(&bytes.start) => return Ok(None),
            None => {}
            Some(indexes) => {
                let index = &indexes[0];
                // To assign each row group to one request, the groups are taken to be of equal size.
                let group_bytes = if is_divided { (bytes.end - bytes.start) / index.groups().max(1) as u64 } else { 0 };
                let is_wanted = |group: usize| {
                    range.contains(&(bytes.start + group as u64 * group_bytes))
                        && pruning.may_match(|path| {
                            let statistics = indexes.iter().find_map(|row_index| row_index.statistics(group, path))?;
                            Some(ColumnSummary::of_statistics(statistics, index.bloom_filter(group, path)))
                        })
                };
                wanted.extend((0..index.groups()).map(is_wanted));
            }
        }
        let select = |projection: &Projection, index: usize| match &indexes {
            Some(indexes) => stripe.select(projection, &indexes[index], |group| wanted[group]),
            None => stripe.select_all(projection),
        };
        let rows = select(rows, 0)?;
        let tested = tested.as_ref().map(|tested| select(tested, 0)).transpose()?;
        let keys = keys.as_ref().map(|keys| select(keys, 1)).transpose()?;
        let selections = std::iter::once(&rows).chain(&tested).chain(&keys);
        let fetched = self.streams(selections.flat_map(Selection::ranges).collect())?;
        let mut with_dictionaries = options.clone();
        with_dictionaries.keeps_dictionaries = true;
        Ok(Some(Readers {
            stripe: number,
            tested: tested.map(|tested| tested.decode(fetched.clone(), &with_dictionaries)),
            keys: keys.map(|keys| keys.decode(fetched.clone(), options)),
            rows: rows.decode(fetched, options),
        }))
    }
}
