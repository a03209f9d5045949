use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::TryStreamExt;
use hive_acid_orc::Form;

use super::rows::RowShaper;
use super::{Changes, Commit, Snapshot, Table, Transaction, TransactionBuilder};
use crate::blocking::{Lane, locked};
use crate::error::{Error, Result};
use crate::events::{DELETE, Events, row_id_at};
use crate::layout::{RowId, ValidIds};
use crate::metastore::{Constraints, Operation};
use crate::predicate::Predicate;
use crate::schema::{Conversion, arrow_schema, batch, row_id_field};
use crate::table::{TableSpec, partition_matches, partition_values};
use crate::upsert::{Follower, Keys, Pending, UpsertSettings, Verdict};

/// Replaces and deletes the rows of a table by their keys. It serves any number of transactions, one after another.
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
    table: Table,
    settings: UpsertSettings,
    keys: Keys,
    shaper: RowShaper,
    is_indexed: bool,
    pending: Arc<Mutex<Pending>>,
    /// It is away while it works, and gone after an error.
    follower: Option<Follower>,
    lane: Lane,
}

impl Table {
    /// Checks the settings against the table.
    pub async fn upserter(&self, settings: &UpsertSettings) -> Result<Upserter> {
        if !self.acid_format().has_row_ids() {
            let (name, format) = (self.name(), self.acid_format());
            return Err(Error::invalid(format_args!("{name} is {format}, so its rows cannot be replaced")));
        }
        let keys = Keys::new(&self.spec, settings).map_err(|error| error.context(self.name()))?;
        if settings.copy_on_write {
            self.check_compactable().await.map_err(|error| error.context("copy-on-write"))?;
        }
        // A record that deletes has no other values. Those that are written are checked then.
        let constraints = Arc::new(Constraints { not_null: Vec::new(), ..self.constraints().await? });
        Ok(Upserter {
            table: self.clone(),
            settings: settings.clone(),
            keys,
            shaper: RowShaper { spec: Arc::new(self.spec.clone()), constraints, conversion: Conversion::Exact },
            is_indexed: false,
            pending: Arc::default(),
            follower: None,
            lane: Lane::new(),
        })
    }
}

impl Upserter {
    /// Keeps an index of the keys, in a temporary file. The first write to a partition reads all its keys, and later
    /// ones only what has changed, whoever did it.
    #[must_use]
    pub fn indexed(self) -> Self {
        Self { is_indexed: true, ..self }
    }

    /// Takes records, with columns as for [`Statement::insert`](super::Statement::insert). Those for which `deletes` is
    /// true delete their key, and one of those that has no ordering value never loses.
    pub async fn add(&mut self, records: &RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        if deletes.is_some_and(|deletes| deletes.len() != records.num_rows()) {
            return Err(Error::invalid("each record needs one value that tells whether it deletes"));
        }
        let (records, deletes, shaper) = (records.clone(), deletes.cloned(), self.shaper.clone());
        let (pending, keys) = (Arc::clone(&self.pending), self.keys.clone());
        self.lane.run(move || locked(&pending).add(&keys, shaper.whole_rows(&records)?, deletes.as_ref())).await
    }

    /// Whether the records that wait take their share of [`Settings::write_memory`](crate::Settings), and should be
    /// written before more are added.
    pub fn is_full(&self) -> bool {
        locked(&self.pending).bytes >= self.table.warehouse.settings.write_memory / 2
    }

    fn scope(&self) -> Result<Predicate> {
        self.keys.scope(locked(&self.pending).partitions.iter())
    }

    /// Adds what a transaction needs for the records that wait, or once it [is full](Self::is_full) for any. It is an
    /// update even if all keys are new, so that two writers cannot both add one.
    pub fn declare(&self, transaction: TransactionBuilder) -> Result<TransactionBuilder> {
        let scope = if self.is_full() { Predicate::default() } else { self.scope()? };
        Ok(transaction.read_where(self.table.name(), scope).write(self.table.name(), Operation::Update))
    }

    /// Writes the records that wait, as one statement. The changes count keys.
    ///
    /// If it or the commit fails, call [`Self::discard`], and add the records again.
    pub async fn write(&mut self, transaction: &mut Transaction) -> Result<Changes> {
        let snapshot = transaction.snapshot(self.table.name())?;
        self.check_covered(transaction, &snapshot)?;
        if locked(&self.pending).batches.is_empty() {
            return Ok(Changes::default());
        }
        match transaction.write_id(self.table.name()) {
            Some(own) if self.is_indexed && !transaction.written.contains_key(self.table.name()) => {
                self.look_up(snapshot.at(&ValidIds::new(i64::MAX, [own], []))).await?
            }
            _ => self.search(snapshot).await?,
        }
        let pending = Arc::clone(&self.pending);
        let Verdict { new_rows, old_rows, counts } = self.lane.run(move || locked(&pending).decide()).await?;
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

    fn check_covered(&self, transaction: &Transaction, snapshot: &Snapshot) -> Result<()> {
        let (name, view) = (self.table.name(), transaction.txn.table(self.table.name())?);
        if view.definition.created != self.table.definition.created
            || Keys::new(&snapshot.spec, &self.settings).ok().as_ref() != Some(&self.keys)
        {
            return Err(Error::invalid(format_args!(
                "{name} has been replaced, or its key's columns have been altered"
            )));
        }
        let declared = view.access.reads.clone().unwrap_or_default();
        let is_read =
            |partition: &String| partition_matches(&self.keys.partition_columns, partition, &declared).unwrap_or(false);
        let is_covered = match self.scope()?.is_trivial() {
            true => declared.is_trivial(),
            false => locked(&self.pending).partitions.iter().all(is_read),
        };
        match is_covered && view.access.operation >= Operation::Update {
            true => Ok(()),
            false => Err(Error::invalid(format_args!(
                "the transaction did not declare an upsert of these records into {name}"
            ))),
        }
    }

    /// Reads the key columns, where partitions, buckets, statistics and bloom filters do not rule the keys out.
    async fn search(&self, snapshot: Snapshot) -> Result<()> {
        let (pending, keys) = (Arc::clone(&self.pending), self.keys.clone());
        let matching = self.lane.run(move || Ok(keys.matching(&locked(&pending).batches))).await?;
        let scan = snapshot.scan().columns(self.keys.columns()).row_ids(true).form(Form::Stored);
        let mut batches = scan.prune(Predicate::And(vec![self.scope()?, matching])).stream();
        while let Some(rows) = batches.try_next().await? {
            let (pending, keys) = (Arc::clone(&self.pending), self.keys.clone());
            let meet = move || {
                let (encoded, ids) = (keys.encode(&rows)?, rows.column(rows.num_columns() - 1).as_struct());
                let (mut pending, mut key) = (locked(&pending), Vec::new());
                for row in 0..rows.num_rows() {
                    encoded.key(row, &mut key);
                    pending.meet(&key, encoded.rank(row), encoded.partition(row), row_id_at(ids, row));
                }
                Ok(())
            };
            self.lane.run(meet).await?;
        }
        Ok(())
    }

    async fn look_up(&mut self, committed: Snapshot) -> Result<()> {
        let partitions = committed.partitions(&self.scope()?).await?;
        let planner = committed.scan().columns(self.keys.columns()).row_ids(true).form(Form::Stored).planner()?;
        let (pending, keys, follower) = (Arc::clone(&self.pending), self.keys.clone(), self.follower.take());
        let memory = self.table.warehouse.settings.write_memory / 4;
        let look_up = move || {
            let mut follower = follower.unwrap_or_else(|| Follower::new(keys, memory));
            follower.look_up(&planner, &partitions, &mut locked(&pending)).map(|()| follower)
        };
        let follower = self.lane.run(look_up).await?;
        committed.confirm().await?;
        self.follower = Some(follower);
        Ok(())
    }

    /// Forgets the records that wait, and those of a transaction that has not committed.
    pub fn discard(&mut self) {
        *locked(&self.pending) = Pending::default();
    }

    /// Commits, and then copies on write if the settings say so. A failure of that is a warning, since the commit stands.
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Commit> {
        if !locked(&self.pending).batches.is_empty() {
            return Err(Error::invalid("records are waiting to be written, so nothing was committed"));
        }
        self.discard();
        let (name, written) = (self.table.name(), transaction.written.get(self.table.name()));
        let partitions: Vec<String> = written.iter().flat_map(|own| own.partitions.keys().cloned()).collect();
        let commit = transaction.commit().await?;
        if self.settings.copy_on_write
            && !partitions.is_empty()
            && let Err(error) = self.table.fold_into_bases(partitions).await
        {
            tracing::warn!("the write stands, but {name} was not folded into a new base: {error}");
        }
        Ok(commit)
    }
}

fn rows_to_delete(spec: &TableSpec, partition: &str, ids: &[RowId]) -> Result<RecordBatch> {
    let first = UInt32Array::from(vec![0; ids.len()]);
    let values = partition_values(&spec.partition_columns, partition)?;
    let mut columns = values.iter().map(|value| take(value, &first, None)).collect::<Result<Vec<_>, _>>()?;
    let members = Events::changes(DELETE, ids, 0, Vec::new()).header()[1..4].to_vec();
    columns.push(row_id_field().ty.assemble(members, None, None, ids.len())?);
    let fields = [spec.partition_columns.clone(), vec![row_id_field()]].concat();
    batch(&arrow_schema(&fields, Form::Stored), columns, ids.len())
}
