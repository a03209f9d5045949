//! The public [`Upserter`], which joins the parts of an upsert to a transaction. It declares the locks, finds the
//! existing rows and the remembered deletes of the buffered keys, lets `pending` decide, and writes the outcome as one
//! statement of deletes and inserts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt};
use hive_acid_common::blocking::{WorkerThread, locked};
use hive_acid_common::{Error, Result};
use hive_acid_metastore::{Operation, ValidIds};
use hive_acid_orc::Form;

use super::deleted_keys::wins_ties;
use super::replay::Tombstone;
use crate::api::{Commit, Snapshot, Table, Transaction, TransactionBuilder};
use crate::commit::rows::RowShaper;
use crate::commit::statement::Changes;
use crate::events::{DELETE, Events, row_id_at};
use crate::layout::RowId;
use crate::maintenance::compact::{check_compactable, compact_into_bases};
use crate::predicate::Predicate;
use crate::schema::{Conversion, arrow_schema, batch, row_id_field};
use crate::table::{TableSpec, partition_matches, partition_values};
use crate::upsert::deleted_keys::DeletedKeys;
use crate::upsert::{BulkUpserter, Decision, Follower, Keys, Pending, UpsertSettings};

/// Replaces and deletes the rows of a table by their keys. An upserter serves any number of transactions in turn.
///
/// ```
/// # use hive_acid::{Result, Table, UpsertSettings, Warehouse};
/// # async fn upsert(warehouse: &Warehouse, table: &Table, records: &arrow::array::RecordBatch) -> Result<()> {
/// let mut upserter = table.upserter(&UpsertSettings::of(table.definition())?).await?;
/// upserter.add(records, None).await?;
/// let mut transaction = upserter.declare(warehouse.transaction())?.begin().await?;
/// let changes = upserter.write(&mut transaction).await?;
/// upserter.commit(transaction).await?;
/// # Ok(())
/// # }
/// ```
pub struct Upserter {
    pub(super) table: Table,
    settings: UpsertSettings,
    pub(super) keys: Keys,
    pub(super) shaper: RowShaper,
    /// Whether rows are found through the index of keys where possible, instead of by a scan.
    is_indexed: bool,
    pending: Arc<Mutex<Pending>>,
    /// The index of keys. `None` before the first look-up, while a blocking task has borrowed it, and after a failed
    /// look-up.
    follower: Option<Follower>,
    /// The remembered deletes. `None` without an ordering column, or if the settings remember no deletes.
    pub(super) deleted_keys: Option<DeletedKeys>,
    /// The condition under which a record deletes its key, from the settings or else from the table's properties.
    delete_when: Option<String>,
    /// Runs the blocking work on the buffer and on the index.
    pub(super) worker: WorkerThread,
}

/// What [`Upserter::add_marked`] is told about the records of a batch, besides their values. Each mask has one value
/// for each record.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecordMarks {
    /// The records that delete their key.
    pub deletes: Option<BooleanArray>,
    /// The inserts and deletes that come from a database's change log, whose order takes precedence over the ordering
    /// column.
    ///
    /// Such a delete always wins, and is remembered with the highest ordering value that its key has had. A later
    /// update must have a higher one. Such an insert wins over every earlier delete, because the database may start a key's ordering values again.
    pub logged: Option<BooleanArray>,
    /// For each column that some records leave unchanged, a mask of those records. The key of such a record must have a
    /// row or an earlier record, or else [`Upserter::write`] fails.
    pub unchanged: BTreeMap<String, BooleanArray>,
}

/// Creates the upserter for [`Table::upserter`].
///
/// The table's format, the key and the support for copy-on-write are checked first, so that bad settings fail before
/// any record is read. The table of remembered deletes is then looked up, because [`Upserter::declare`] must know
/// whether to lock it.
pub(crate) async fn upserter(table: &Table, settings: &UpsertSettings) -> Result<Upserter> {
    if !table.acid_format().has_row_ids() {
        let name = table.name();
        let format = table.acid_format();
        return Err(Error::invalid(format_args!(
            "cannot upsert into {name}: the table is {format}, so its rows cannot be replaced"
        )));
    }
    let keys = Keys::new(&table.spec, settings).map_err(|error| error.context(table.name()))?;
    if settings.copy_on_write {
        check_compactable(table).await.map_err(|error| error.context("copy-on-write"))?;
    }
    // A record that deletes needs no values besides its key, so NOT NULL is checked only when rows are inserted.
    let mut constraints = table.constraints().await?;
    constraints.not_null.clear();
    let constraints = Arc::new(constraints);
    let deleted_keys = match settings.delete_retention() {
        Some(retention) => Some(DeletedKeys::open(table, &keys, retention).await?),
        None => None,
    };
    Ok(Upserter {
        deleted_keys,
        delete_when: settings.delete_when.clone().or(UpsertSettings::of(&table.definition)?.delete_when),
        table: table.clone(),
        settings: settings.clone(),
        keys,
        shaper: RowShaper { spec: Arc::new(table.spec.clone()), constraints, conversion: Conversion::Exact },
        is_indexed: false,
        pending: Arc::default(),
        follower: None,
        worker: WorkerThread::new(),
    })
}

impl Upserter {
    /// Makes the upserter keep an index of the keys in temporary files. The first write to a partition reads all its
    /// keys. Later writes read only what has changed, whoever changed it.
    #[must_use]
    pub fn indexed(self) -> Self {
        Self { is_indexed: true, ..self }
    }

    /// Turns a new upserter into one for a single upsert of any number of records, such as those of a file.
    pub fn bulk(self) -> BulkUpserter {
        BulkUpserter::new(self)
    }

    /// Buffers records, which have columns as for [`Statement::insert`](crate::Statement::insert). A record for which
    /// `deletes` is true deletes its key. A delete with no ordering value never loses.
    ///
    /// If the settings or the table have a [`delete_when`](UpsertSettings::delete_when), `deletes` must be given.
    pub async fn add(&mut self, records: &RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        self.add_marked(records, &RecordMarks { deletes: deletes.cloned(), ..RecordMarks::default() }).await
    }

    /// Buffers records as [`Self::add`] does. The records may come from a change log, and may leave columns unchanged.
    pub async fn add_marked(&mut self, records: &RecordBatch, marks: &RecordMarks) -> Result<()> {
        self.check_marks(records, marks)?;
        let RecordMarks { deletes, logged, unchanged } = marks.clone();
        let fields = self.table.spec.fields();
        let identifying = self.keys.columns();
        let position =
            |(name, mask): (&String, &BooleanArray)| match fields.iter().position(|field| field.name == *name) {
                Some(column) if !identifying.contains(name) => Ok((column, mask.clone())),
                Some(_) => Err(Error::invalid(format_args!(
                    "column {name} identifies or orders a record, so it cannot be marked as unchanged"
                ))),
                None => Err(Error::invalid(format_args!("there is no column {name} to leave unchanged"))),
            };
        let unchanged = unchanged.iter().map(position).collect::<Result<Vec<_>>>()?;
        let records = records.clone();
        let shaper = self.shaper.clone();
        let add = move |pending: &mut Pending, keys: &Keys| {
            pending.add(keys, shaper.whole_rows(&records)?, deletes.as_ref(), logged.as_ref(), &unchanged)
        };
        self.with_pending(add).await
    }

    /// Fails if a mask has another length than `records`, or if the deletes must be marked and are not.
    pub(super) fn check_marks(&self, records: &RecordBatch, marks: &RecordMarks) -> Result<()> {
        let RecordMarks { deletes, logged, unchanged } = marks;
        if let (None, Some(condition)) = (deletes, &self.delete_when) {
            return Err(Error::invalid(format_args!(
                "a record of {} deletes its key when {condition}, and the library cannot evaluate that: pass which \
                 records delete, as hive_acid_sql::RowFilter finds them",
                self.table.name()
            )));
        }
        if deletes.iter().chain(logged).chain(unchanged.values()).any(|mask| mask.len() != records.num_rows()) {
            return Err(Error::invalid(
                "cannot add the records: each mask of their marks must have one value for each record",
            ));
        }
        Ok(())
    }

    /// Whether the buffered records have reached half of [`Settings::write_memory`](crate::Settings), and should be
    /// written before more are added. Each such write scans the table again, so [`Self::bulk`] is faster for many
    /// records.
    pub fn is_full(&self) -> bool {
        locked(&self.pending).bytes >= self.table.warehouse.settings.write_memory / 2
    }

    /// Returns a condition on the partitions in which the buffered keys can have rows.
    fn scope(&self) -> Result<Predicate> {
        self.keys.scope(locked(&self.pending).partitions.iter())
    }

    /// Declares the reads and writes that the buffered records need. Once the buffer [is full](Self::is_full), more
    /// records may follow in the same transaction, so the whole table is declared.
    ///
    /// The write is declared as an update even if all the keys are new. Two inserts would not conflict, and could both
    /// add a row for the same key.
    pub fn declare(&self, transaction: TransactionBuilder) -> Result<TransactionBuilder> {
        let scope = if self.is_full() { Predicate::default() } else { self.scope()? };
        let has_deletes = self.is_full() || locked(&self.pending).has_ranked_deletes();
        Ok(self.declare_scope(transaction, scope, has_deletes))
    }

    /// Declares an upsert into the partitions that meet `scope`. If it `has_deletes`, it may have to remember them.
    pub(super) fn declare_scope(
        &self,
        transaction: TransactionBuilder,
        scope: Predicate,
        has_deletes: bool,
    ) -> TransactionBuilder {
        let transaction = transaction.read_where(self.table.name(), scope).write(self.table.name(), Operation::Update);
        self.deleted_keys.iter().fold(transaction, |transaction, keys| keys.declare(transaction, has_deletes))
    }

    /// Writes the buffered records as one statement. The returned changes count keys, not rows.
    ///
    /// If this or the commit fails, call [`Self::discard`], and add the records again.
    pub async fn write(&mut self, transaction: &mut Transaction) -> Result<Changes> {
        let snapshot = transaction.snapshot(self.table.name())?;
        self.check_declared(transaction, &snapshot, &locked(&self.pending).partitions)?;
        if locked(&self.pending).batches.is_empty() {
            return Ok(Changes::default());
        }
        let has_deletes = locked(&self.pending).has_ranked_deletes();
        if let Some(deleted_keys) = &mut self.deleted_keys {
            deleted_keys.join(transaction, has_deletes).await?;
        }
        // The index holds only committed writes, so it cannot be used once this transaction has written to the table.
        match transaction.write_id(self.table.name()) {
            Some(write_id) if self.is_indexed && !transaction.written.contains_key(self.table.name()) => {
                self.look_up(snapshot.clone().at(&ValidIds::new(i64::MAX, [write_id], []))).await?
            }
            _ => self.scan_for_keys(&snapshot).await?,
        }
        self.observe_remembered_deletes(transaction).await?;
        self.with_pending(|pending, _| {
            pending.replay();
            Ok(())
        })
        .await?;
        self.fetch_unchanged_values(&snapshot).await?;
        let Decision { new_rows, ranked_deletes, old_rows, counts } = self.with_pending(Pending::decide).await?;
        if let Some(deleted_keys) = &self.deleted_keys {
            let deletes = futures::stream::iter(ranked_deletes).map(Ok).boxed();
            deleted_keys.remember(transaction, deletes).await?;
        }
        let mut statement = transaction.statement(self.table.name()).await?;
        for (partition, ids) in old_rows {
            statement.delete(&rows_to_delete(&self.table.spec, &partition, &ids)?).await?;
        }
        for rows in &new_rows {
            statement.insert(rows).await?;
        }
        let [inserted, updated, deleted] = counts;
        statement.finish().await.map(|_| Changes { inserted, updated, deleted })
    }

    /// Runs `work` on the buffered records, off the async runtime's threads.
    async fn with_pending<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Pending, &Keys) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pending = Arc::clone(&self.pending);
        let keys = self.keys.clone();
        self.worker.run(move || work(&mut locked(&pending), &keys)).await
    }

    /// Finds the remembered deletes of the buffered keys. Those are read only if a record could lose to one.
    async fn observe_remembered_deletes(&self, transaction: &Transaction) -> Result<()> {
        let Some(deleted_keys) = self.deleted_keys.as_ref().filter(|keys| keys.exist()) else { return Ok(()) };
        let wanted = |pending: &mut Pending, keys: &Keys| {
            let conditions = || vec![keys.newer_than_any(&pending.batches), keys.matching(&pending.batches)];
            Ok(pending.needs_remembered_deletes().then(conditions))
        };
        let Some(conditions) = self.with_pending(wanted).await? else { return Ok(()) };
        let mut batches = deleted_keys.read(transaction, Predicate::And(conditions))?;
        while let Some(deletes) = batches.try_next().await? {
            let observe = move |pending: &mut Pending, keys: &Keys| {
                let encoded = keys.encode(&deletes)?;
                let wins_ties = wins_ties(&deletes)?;
                let mut key = Vec::new();
                for row in 0..deletes.num_rows() {
                    encoded.key(row, &mut key);
                    let tombstone = Tombstone { rank: encoded.rank(row).to_vec(), wins_ties: wins_ties.value(row) };
                    pending.observe_remembered_delete(&key, tombstone);
                }
                Ok(())
            };
            self.with_pending(observe).await?;
        }
        Ok(())
    }

    /// Reads from the table the values of the columns that the winning records leave unchanged.
    async fn fetch_unchanged_values(&self, snapshot: &Snapshot) -> Result<()> {
        let wanted = |pending: &mut Pending, keys: &Keys| {
            let (columns, records) = pending.wanted_from_table();
            Ok((columns, keys.matching(&records)))
        };
        let (columns, matching) = self.with_pending(wanted).await?;
        if columns.is_empty() {
            return Ok(());
        }
        let scan = snapshot.scan().columns(self.keys.columns().into_iter().chain(columns)).form(Form::Stored);
        let mut batches = scan.prune(Predicate::And(vec![self.scope()?, matching])).stream();
        while let Some(rows) = batches.try_next().await? {
            self.with_pending(move |pending, keys| pending.take_values(keys, &rows)).await?;
        }
        Ok(())
    }

    /// Fails unless the transaction has declared an update, and a read of every partition in which records of
    /// `partitions` can have rows. A row outside the declared partitions would be missed, and its key would get a
    /// second row.
    ///
    /// Also fails if the table or its key columns are not those that this upserter was created for.
    pub(super) fn check_declared(
        &self,
        transaction: &Transaction,
        snapshot: &Snapshot,
        partitions: &BTreeSet<String>,
    ) -> Result<()> {
        let name = self.table.name();
        let view = transaction.txn.table(self.table.name())?;
        if view.definition.created != self.table.definition.created
            || Keys::new(&snapshot.spec, &self.settings).ok().as_ref() != Some(&self.keys)
        {
            return Err(Error::invalid(format_args!(
                "cannot upsert into {name}: the table was replaced, or its key columns altered, after the upsert began"
            )));
        }
        let declared = view.access.reads.clone().unwrap_or_default();
        let is_read =
            |partition: &String| partition_matches(&self.keys.partition_columns, partition, &declared).unwrap_or(false);
        let is_covered = match self.keys.scope(partitions.iter())?.is_trivial() {
            true => declared.is_trivial(),
            false => partitions.iter().all(is_read),
        };
        match is_covered && view.access.operation >= Operation::Update {
            true => Ok(()),
            false => Err(Error::invalid(format_args!(
                "the transaction did not declare an upsert of these records into {name}"
            ))),
        }
    }

    /// Finds the rows of the buffered keys by scanning the key and ordering columns. Partitions, buckets, statistics
    /// and bloom filters prune the scan.
    async fn scan_for_keys(&self, snapshot: &Snapshot) -> Result<()> {
        let matching = self.with_pending(|pending, keys| Ok(keys.matching(&pending.batches))).await?;
        let scan = snapshot.scan().columns(self.keys.columns()).row_ids(true).form(Form::Stored);
        let mut batches = scan.prune(Predicate::And(vec![self.scope()?, matching])).stream();
        while let Some(rows) = batches.try_next().await? {
            let observe = move |pending: &mut Pending, keys: &Keys| {
                let encoded = keys.encode(&rows)?;
                let ids = rows.column(rows.num_columns() - 1).as_struct();
                let mut key = Vec::new();
                for row in 0..rows.num_rows() {
                    encoded.key(row, &mut key);
                    pending.observe_row(&key, encoded.rank(row), encoded.partition(row), row_id_at(ids, row));
                }
                Ok(())
            };
            self.with_pending(observe).await?;
        }
        Ok(())
    }

    /// Finds the rows of the buffered keys in the index, after bringing it up to the `committed` snapshot.
    ///
    /// The index is kept only if the snapshot's locks have held throughout. A cleaner could otherwise have removed
    /// files during the listing, and the index would lack their rows in every later transaction.
    async fn look_up(&mut self, committed: Snapshot) -> Result<()> {
        let partitions = committed.partitions(&self.scope()?).await?;
        let planner = committed.scan().columns(self.keys.columns()).row_ids(true).form(Form::Stored).planner()?;
        let pending = Arc::clone(&self.pending);
        let keys = self.keys.clone();
        let follower = self.follower.take();
        let memory = self.table.warehouse.settings.write_memory / 4;
        let look_up = move || {
            let mut follower = follower.unwrap_or_else(|| Follower::new(keys, memory));
            follower.look_up(&planner, &partitions, &mut locked(&pending)).map(|()| follower)
        };
        let follower = self.worker.run(look_up).await?;
        committed.confirm().await?;
        self.follower = Some(follower);
        Ok(())
    }

    /// Forgets the buffered records, and the deletes of a transaction that has not committed.
    pub fn discard(&mut self) {
        *locked(&self.pending) = Pending::default();
    }

    /// Commits the transaction. With copy-on-write, it then runs a major compaction of the changed partitions. A
    /// failure of that compaction is only logged as a warning, because the commit stands.
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Commit> {
        if !locked(&self.pending).batches.is_empty() {
            return Err(Error::invalid(
                "cannot commit the upsert while records are waiting to be written: call write first",
            ));
        }
        self.discard();
        let name = self.table.name();
        let written = transaction.written.get(self.table.name());
        let partitions: Vec<String> = written.iter().flat_map(|table| table.partitions.keys().cloned()).collect();
        let commit = transaction.commit().await?;
        if self.settings.copy_on_write
            && !partitions.is_empty()
            && let Err(error) = compact_into_bases(&self.table, partitions).await
        {
            tracing::warn!("the write stands, but {name} was not compacted into a new base: {error}");
        }
        Ok(commit)
    }
}

/// Builds the batch that a statement's `delete` takes for rows of one partition: the partition values and the row ids.
pub(super) fn rows_to_delete(spec: &TableSpec, partition: &str, ids: &[RowId]) -> Result<RecordBatch> {
    let first = UInt32Array::from(vec![0; ids.len()]);
    let values = partition_values(&spec.partition_columns, partition)?;
    let mut columns = values.iter().map(|value| take(value, &first, None)).collect::<Result<Vec<_>, _>>()?;
    let members = Events::changes(DELETE, ids, 0, Vec::new()).header()[1..4].to_vec();
    columns.push(row_id_field().ty.assemble(members, None, None, ids.len())?);
    let fields = [spec.partition_columns.clone(), vec![row_id_field()]].concat();
    batch(&arrow_schema(&fields, Form::Stored), columns, ids.len())
}
