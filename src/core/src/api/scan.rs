//! [`Scan`], which describes a read of a snapshot and carries it out.
//!
//! This file resolves the caller's columns, and runs the splits. `crate::scan` lists the files, cuts them into splits
//! and decodes them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{
    BoxStream, {self},
};
use futures::{StreamExt, TryStreamExt, future};
use hive_acid_common::{Error, Result, blocking};
use hive_acid_orc::{Field, Form};
use hive_acid_storage::Storage;

use crate::api::Snapshot;
use crate::migration::parts;
use crate::migration::parts::Part;
use crate::predicate::Predicate;
use crate::scan::conditions::{Conditions, RowCondition};
use crate::scan::past::check_hive_is_not_cleaning;
use crate::scan::plan::{Planner, SPLIT_BYTES};
use crate::scan::read::Reading;
use crate::scan::split::{Plan, ResultColumn, Split};
use crate::schema::{FILE_NAME_COLUMN, ROW_ID_COLUMN};

/// In an ordered scan, how many batches a split may decode while an earlier split is still being returned.
const ORDERED_READ_AHEAD: usize = 6;

/// A read of a [`Snapshot`]. By default it has all rows and all columns.
///
/// Narrow it with the builder methods. Then call [`Self::stream`] for the rows, or [`Self::plan`] for splits that can
/// be read in other threads or processes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    snapshot: Snapshot,
    columns: Option<Vec<String>>,
    row_ids: bool,
    form: Form,
    predicate: Predicate,
    base_only: bool,
    ordered: bool,
    split_bytes: Option<u64>,
}

impl Scan {
    /// Reads only these columns, in this order. [`ROW_ID_COLUMN`] may be among them.
    pub fn columns(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { columns: Some(names.into_iter().map(|name| name.as_ref().to_lowercase()).collect()), ..self }
    }

    /// Sets whether [`ROW_ID_COLUMN`], Hive's `ROW__ID`, is added as the last column. Updates and deletes need it.
    pub fn row_ids(self, row_ids: bool) -> Self {
        Self { row_ids, ..self }
    }

    /// Sets the [`Form`] in which timestamps and strings are returned.
    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    /// Skips data in which no row can meet `predicate`. This is not a filter: rows that do not meet the predicate may
    /// still be returned.
    pub fn prune(self, predicate: Predicate) -> Self {
        Self { predicate, ..self }
    }

    /// Sets whether deltas are ignored. Each partition is then read as of its last major compaction or overwrite: from
    /// its base, or else from its original files.
    pub fn base_only(self, base_only: bool) -> Self {
        Self { base_only, ..self }
    }

    /// Sets whether [`Self::stream`] returns the rows in the order of their splits, which costs some parallelism.
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// Sets at most how many bytes of a file one split covers. A stripe is divided among splits only if it is longer
    /// than that.
    pub fn split_bytes(self, split_bytes: u64) -> Self {
        Self { split_bytes: Some(split_bytes), ..self }
    }

    /// Returns the columns of the result, with their Hive types. Fails if a requested column does not exist.
    pub fn fields(&self) -> Result<Vec<Field>> {
        Ok(self.resolve()?.fields())
    }

    /// Returns the Arrow schema of the result. Fails if a requested column does not exist.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.resolve()?.schema())
    }

    /// Plans the scan, reads its splits on all cores, and returns the rows. The stream keeps the snapshot open, and
    /// ends after its first error.
    pub fn stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        self.stream_where(Vec::new())
    }

    /// Works as [`Self::stream`] does, but returns only the rows that meet all the `conditions`.
    pub(crate) fn stream_where(
        self,
        conditions: Vec<Arc<dyn RowCondition>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let rows = async move {
            let mut plan = self.resolve_where(conditions)?;
            // The splits of an ordered scan wait for each other, so the idle cores decompress for the first one.
            if let Some(reading) = Arc::get_mut(&mut plan.reading) {
                reading.decompresses_ahead = self.ordered && self.snapshot.storage.execution().is_parallel();
            }
            let mut planner = self.planner_of(plan);
            let splits_per_file = if self.ordered { 1 } else { 2 * self.snapshot.storage.execution().cores() as u64 };
            planner.splits_per_local_file = self.split_bytes.is_none().then_some(splits_per_file);
            let splits = self.splits(planner).await?;
            let snapshot = self.snapshot;
            // On a remote file system, a second split for each core fetches its bytes while the first is decoded.
            let at_once =
                snapshot.storage.execution().cores() * if splits.iter().any(|split| split.is_remote) { 2 } else { 1 };
            let storage = snapshot.storage.clone();
            let rows = match self.ordered {
                true => read_in_order(&splits, at_once, storage),
                false => blocking::share_out(splits, at_once, move |split| split.batches(&storage)),
            };
            let rows = rows.map(move |rows| snapshot.check().and(rows));
            Ok::<_, Error>(rows.try_filter(|rows| future::ready(rows.num_rows() > 0)))
        };
        blocking::until_error(stream::once(rows).try_flatten())
    }

    /// Lists the files, and cuts them into splits. Keep the snapshot open until the splits have been read, since it
    /// keeps cleaners away from their files.
    pub async fn plan(&self) -> Result<Vec<Split>> {
        self.splits(self.planner()?).await
    }

    async fn splits(&self, planner: Planner) -> Result<Vec<Split>> {
        let partitions = self.snapshot.partitions(&self.predicate).await?;
        let list = move |partition| planner.splits(&partition);
        let splits = blocking::map(partitions.clone(), self.snapshot.storage.execution().listing_threads(), list).await;
        // If the locks were lost, a cleaner may have been at work, and a listing can lack files without any sign of it.
        // The snapshot is therefore confirmed after the listing, and before any error of the listing is returned.
        self.snapshot.confirm().await?;
        let splits = splits?.concat();
        check_hive_is_not_cleaning(&self.snapshot, partitions).await.map(|()| splits)
    }

    /// Plans the scan partition by partition, for a migration. Unlike [`Self::plan`], this also shows the partitions
    /// that are empty.
    pub async fn parts(&self) -> Result<Vec<Part>> {
        parts::parts(self).await
    }

    pub(crate) fn new(snapshot: Snapshot) -> Self {
        let form = Form::default();
        let predicate = Predicate::default();
        Self {
            snapshot,
            columns: None,
            row_ids: false,
            form,
            predicate,
            base_only: false,
            ordered: false,
            split_bytes: None,
        }
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Returns the same scan of [`Snapshot::for_rewrite`].
    pub(crate) fn for_rewrite(&self) -> Self {
        Self { snapshot: self.snapshot.clone().for_rewrite(), ..self.clone() }
    }

    /// Returns the planner that cuts one partition at a time into splits for this scan.
    pub(crate) fn planner(&self) -> Result<Planner> {
        Ok(self.planner_of(self.resolve()?))
    }

    fn planner_of(&self, plan: Plan) -> Planner {
        let Snapshot { storage, view, .. } = &self.snapshot;
        Planner {
            storage: storage.clone(),
            plan: Arc::new(plan),
            view: view.as_ref().clone(),
            base_only: self.base_only,
            trust_buckets: self.snapshot.trust_buckets,
            split_bytes: self.split_bytes.unwrap_or(SPLIT_BYTES),
            splits_per_local_file: None,
        }
    }

    fn resolve(&self) -> Result<Plan> {
        self.resolve_where(Vec::new())
    }

    /// Works out which columns to decode for the result and for the `conditions`, and where each column of the result
    /// comes from: a file, the partition or the row id.
    fn resolve_where(&self, conditions: Vec<Arc<dyn RowCondition>>) -> Result<Plan> {
        let Snapshot { spec, view, .. } = &self.snapshot;
        let all: Vec<String> = spec.fields().into_iter().map(|field| field.name).collect();
        let positions: HashMap<&str, usize> = all.iter().map(String::as_str).zip(0..).collect();
        let mut columns = Vec::new();
        let mut read_as = vec![None; spec.columns.len()];
        let mut source = |name: &str| match positions.get(name).copied() {
            Some(at) if at >= spec.columns.len() => Ok(ResultColumn::Partition(at - spec.columns.len())),
            Some(at) => Ok(ResultColumn::Read(*read_as[at].get_or_insert_with(|| {
                columns.push(at);
                columns.len() - 1
            }))),
            None if name == ROW_ID_COLUMN && self.snapshot.has_row_ids() => Ok(ResultColumn::RowId),
            None if name == FILE_NAME_COLUMN && !self.snapshot.has_row_ids() => Ok(ResultColumn::FileName),
            None if name == ROW_ID_COLUMN => Err(Error::invalid("only the rows of a full ACID table have ids")),
            None => Err(Error::invalid(format_args!("there is no column {name}; the columns are {}", all.join(", ")))),
        };
        let names = self.columns.as_ref().unwrap_or(&all).iter().map(String::as_str);
        let outputs: Vec<_> =
            names.chain(self.row_ids.then_some(ROW_ID_COLUMN)).map(&mut source).collect::<Result<_>>()?;
        let read = |output: &ResultColumn| if let ResultColumn::Read(at) = *output { Some(at) } else { None };
        let returned = outputs.iter().filter_map(read).max().map_or(0, |last| last + 1);
        let mut each = Vec::new();
        for condition in conditions {
            let tested = |name: &String| {
                read(&source(name)?).ok_or_else(|| Error::invalid(format_args!("a scan cannot filter by {name}")))
            };
            let tested = condition.columns().iter().map(tested).collect::<Result<_>>()?;
            each.push((condition, tested));
        }
        let reading = Reading {
            columns,
            form: self.form,
            predicate: self.predicate.clone(),
            conditions: (!each.is_empty()).then_some(Conditions { each, returned }),
            ..Reading::everything(Arc::clone(spec), view.write_ids.clone())
        };
        Ok(Plan { reading: Arc::new(reading), outputs })
    }
}

/// Returns the batches of the splits in their order, and reads up to `at_once` splits at a time.
///
/// A large local split is read alone. The next split could decode only a few batches meanwhile, but would hold a block
/// of each of its streams in memory.
fn read_in_order(splits: &[Split], at_once: usize, storage: Storage) -> BoxStream<'static, Result<RecordBatch>> {
    let is_read_alone = |split: &Split| !split.is_remote && split.bytes() > SPLIT_BYTES;
    let groups = splits.chunk_by(|split, next| !is_read_alone(split) && !is_read_alone(next));
    let read_group = move |group: Vec<Split>| {
        let storage = storage.clone();
        let start = move |split: Split| future::ready(split.read_ahead(&storage, ORDERED_READ_AHEAD));
        stream::iter(group).map(start).buffered(at_once).flatten()
    };
    stream::iter(Vec::from_iter(groups.map(<[Split]>::to_vec))).flat_map(read_group).boxed()
}
