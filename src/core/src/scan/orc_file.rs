//! An ORC file in storage.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hive_acid_orc::{Batch, Fetched, FileTail, Projection, ReadOptions, Stripe, StripeReader, TailStep};

use crate::error::{At, Error, Result};
use crate::events::{Events, ROW, row_columns};
use crate::layout::RowId;
use crate::predicate::{Facts, Predicate};
use crate::storage::{Location, OpenFile, Storage};

/// Ranges this close are read as one.
const SMALL_GAP: u64 = 4096;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct OrcFile {
    pub location: Location,
    /// For a file that is still being written, the length up to its last footer.
    pub length: u64,
    /// Read once for all the splits of the file.
    #[serde(skip)]
    tail: OnceLock<Result<Arc<FileTail>>>,
}

/// Where a column that a predicate names is in a file.
#[derive(Clone, Debug)]
pub enum Place {
    Path(Vec<usize>),
    /// It was added later, and is null.
    Absent,
}

/// A predicate, and the places of those of its columns whose statistics can be used.
#[derive(Clone, Debug, Default)]
pub struct Pruning {
    pub predicate: Predicate,
    pub places: Vec<(String, Place)>,
}

impl Pruning {
    fn may_match<'a>(&self, facts: impl Fn(&[usize]) -> Option<Facts<'a>>) -> bool {
        self.predicate.may_match(&|column| match &self.places.iter().find(|(name, _)| name == column)?.1 {
            Place::Path(path) => facts(path),
            Place::Absent => Some(Facts::of_value(None)),
        })
    }

    fn paths(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.places.iter().filter_map(|(name, place)| match place {
            Place::Path(path) => Some((name.as_str(), path.as_slice())),
            Place::Absent => None,
        })
    }
}

/// What to decode of a file.
pub struct Request {
    /// The stripes that start in these bytes.
    pub range: Range<u64>,
    pub projection: Projection,
    pub pruning: Pruning,
    pub options: ReadOptions,
}

impl OrcFile {
    pub fn new(location: Location, length: u64) -> Self {
        Self { location, length, tail: OnceLock::new() }
    }

    pub fn open(&self, storage: &Storage) -> OpenOrcFile {
        OpenOrcFile { storage: storage.clone(), location: self.location.clone(), file: None }
    }

    pub fn tail(&self, file: &mut OpenOrcFile) -> Result<Arc<FileTail>> {
        let read = || {
            let mut range = FileTail::range(self.length);
            loop {
                match FileTail::parse(self.length, &file.read(range)?).at(&self.location)? {
                    TailStep::Done(tail) => return Ok(Arc::from(tail)),
                    TailStep::Need(more) => range = more,
                }
            }
        };
        self.tail.get_or_init(read).clone()
    }

    /// The lowest row id, if this is a file of events and has any.
    pub fn first_key(&self, storage: &Storage) -> Result<Option<RowId>> {
        let mut file = self.open(storage);
        let tail = self.tail(&mut file)?;
        if row_columns(tail.schema()).is_none() {
            return Ok(None);
        }
        let header: Vec<[usize; 1]> = (0..ROW).map(|field| [field]).collect();
        let projection =
            Projection::new(tail.schema(), &header.iter().map(|path| path.as_slice()).collect::<Vec<_>>())?;
        let mut options = ReadOptions::default();
        options.batch_rows = 1;
        let first =
            file.batches(tail, Request { range: 0..u64::MAX, projection, pruning: Pruning::default(), options }).next();
        first.map(|batch| Ok(Events::new(batch?.rows.columns(), Vec::new()).at(&self.location)?.key(0))).transpose()
    }
}

/// A file that is opened when its first byte is needed.
pub struct OpenOrcFile {
    storage: Storage,
    location: Location,
    file: Option<OpenFile>,
}

impl OpenOrcFile {
    fn read(&mut self, range: Range<u64>) -> Result<bytes::Bytes> {
        let file = self.file.take().map_or_else(|| self.storage.open(&self.location), Ok)?;
        self.file.insert(file).read(range)
    }

    fn fetch(&mut self, mut ranges: Vec<Range<u64>>) -> Result<Fetched> {
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let close = next.start <= kept.end.saturating_add(SMALL_GAP);
            if close {
                kept.end = kept.end.max(next.end);
            }
            close
        });
        ranges.into_iter().map(|range| Ok((range.start, self.read(range)?))).collect()
    }

    /// Reads one stripe at a time.
    pub fn batches(
        mut self,
        tail: Arc<FileTail>,
        request: Request,
    ) -> impl Iterator<Item = Result<Batch>> + Send + use<> {
        let pruning = &request.pruning;
        let in_file = pruning.may_match(|path| Some(Facts::of_statistics(tail.statistics(path)?, None)));
        let wanted = |&stripe: &usize| {
            request.range.contains(&tail.stripes()[stripe].range.start)
                && pruning.may_match(|path| Some(Facts::of_statistics(tail.stripe_statistics(stripe, path)?, None)))
        };
        let stripes: Vec<usize> = (0..if in_file { tail.stripes().len() } else { 0 }).filter(wanted).collect();
        let (location, last) = (self.location.clone(), stripes.last().copied());
        let batches = stripes.into_iter().flat_map(move |stripe| {
            let reader = self.stripe(&tail, stripe, &request);
            // A merge keeps hundreds of small files going at once.
            if Some(stripe) == last {
                self.file = None;
            }
            let failure = reader.as_ref().err().cloned().map(Err);
            reader.into_iter().flatten().map(|batch| batch.map_err(Error::from)).chain(failure)
        });
        batches.map(move |batch| batch.at(&location))
    }

    fn stripe(&mut self, tail: &Arc<FileTail>, number: usize, request: &Request) -> Result<StripeReader> {
        let Request { projection, pruning, options, .. } = request;
        let info = &tail.stripes()[number];
        let stripe = Stripe::parse(tail, number, &self.fetch(vec![info.footer_range.clone()])?)?;
        let blooms: Vec<&[usize]> = pruning
            .paths()
            .filter(|(name, _)| pruning.predicate.tests_equality_of(name))
            .map(|(_, path)| path)
            .collect();
        let index = match pruning.paths().next() {
            Some(_) => stripe.row_index(projection, &blooms, &self.fetch(stripe.index_ranges(projection, &blooms))?)?,
            None => None,
        };
        let selection = match &index {
            Some(index) => stripe.select(projection, index, |group| {
                pruning.may_match(|path| {
                    Some(Facts::of_statistics(index.statistics(group, path)?, index.bloom_filter(group, path)))
                })
            })?,
            None => stripe.select_all(projection)?,
        };
        let fetched = self.fetch(selection.ranges())?;
        Ok(selection.decode(fetched, options))
    }
}
