//! Appends to a table in many small transactions.
//!
//! A [`StreamTransaction`] buffers its rows in memory. At its commit they go either to the shared files of a
//! `stream_batch`, or through an ordinary transaction into a new delta.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use hive_acid_common::{Error, ErrorKind, Result, blocking};
use hive_acid_metastore::Operation;
use tokio::sync::Mutex;

use crate::api::{Commit, Table, Transaction};
use crate::catalog::protections::check_changeable;
use crate::commit::rows::RowShaper;
use crate::commit::stream_batch::{MAX_OPEN_FILES, StreamBatch, route};
use crate::schema::Conversion;

/// At most how many transactions a batch has. By default, Hive's Metastore opens no more in one call
/// (`hive.txn.max.open.batch`).
const MAX_BATCH_SIZE: usize = 1000;

/// A writer that appends to a table in many small transactions. Hive sees each as soon as it has committed.
///
/// ```
/// # async fn append(table: &hive_acid::Table, rows: &arrow::array::RecordBatch) -> hive_acid::Result<()> {
/// let mut writer = table.stream_writer().await?.batch(10, std::time::Duration::from_secs(20));
/// let mut transaction = writer.begin();
/// transaction.write(rows).await?;
/// transaction.commit().await?;
/// writer.close().await
/// # }
/// ```
pub struct StreamWriter {
    table: Table,
    shaper: RowShaper,
    can_share_files: bool,
    batch_size: usize,
    batch_life: Duration,
    /// The current batch. It is shared with the task that closes it when `batch_life` has passed.
    batch: Arc<Mutex<Option<StreamBatch>>>,
}

/// One transaction of a [`StreamWriter`]: rows that become visible together. Dropping it aborts it.
///
/// No transaction is opened in the Metastore until this one commits, or has more rows than it may keep in memory.
pub struct StreamTransaction<'a> {
    writer: &'a mut StreamWriter,
    rows: Vec<RecordBatch>,
    /// How much memory `rows` takes.
    bytes: usize,
    /// The ordinary transaction that has the rows that did not fit in memory, if there were any.
    opened: Option<Transaction>,
    /// Whether writing rows out has failed or was cancelled. Some rows are then lost, so the rest must not commit.
    is_broken: bool,
}

/// Checks that the table can be written, and finds out whether transactions can share files in it. No transaction is
/// opened yet.
pub(crate) async fn stream_writer(table: &Table) -> Result<StreamWriter> {
    check_changeable(&table.warehouse, table.name()).await?;
    table.spec.check_writable(&table.definition)?;
    let storage = table.warehouse.storage.clone();
    let directory = table.definition.directory()?.clone();
    let spec = Arc::new(table.spec.clone());
    let constraints = Arc::new(table.constraints().await?);
    Ok(StreamWriter {
        table: table.clone(),
        shaper: RowShaper { spec, constraints, conversion: Conversion::Exact },
        can_share_files: table.acid_format().has_row_ids()
            && blocking::run(move || storage.can_sync(&directory)).await?,
        batch_size: 1,
        batch_life: Duration::ZERO,
        batch: Arc::default(),
    })
}

impl StreamWriter {
    /// Makes the writer open `size` transactions at a time, which share one file for each partition and bucket.
    ///
    /// Transactions that are still unused after `life` are ended, because open transactions hold up compaction. This
    /// setting has no effect unless [`Self::can_share_files`] is true.
    #[must_use]
    pub fn batch(self, size: usize, life: Duration) -> Self {
        Self { batch_size: size.min(MAX_BATCH_SIZE), batch_life: life, ..self }
    }

    /// Whether transactions can share files. That needs a full ACID table, and a file system that can sync an open
    /// file.
    pub fn can_share_files(&self) -> bool {
        self.can_share_files
    }

    /// Starts the next transaction.
    pub fn begin(&mut self) -> StreamTransaction<'_> {
        StreamTransaction { writer: self, rows: Vec::new(), bytes: 0, opened: None, is_broken: false }
    }

    /// Closes the files of the current batch, and ends its unused transactions.
    pub async fn close(self) -> Result<()> {
        close(&mut *self.batch.lock().await).await
    }

    /// Commits `rows` in the current batch, or in a new one if that has no room. Returns `None`, having committed
    /// nothing, if the rows must go through an ordinary transaction instead.
    async fn commit_in_batch(&mut self, rows: &[RecordBatch]) -> Result<Option<Commit>> {
        if self.batch_size < 2 || !self.can_share_files {
            return Ok(None);
        }
        let spec = Arc::clone(&self.shaper.spec);
        let rows = rows.to_vec();
        let routed = blocking::run(move || route(&spec, &rows)).await?;
        let mut slot = self.batch.lock().await;
        if !slot.as_ref().is_some_and(|batch| batch.has_room_for(&routed)) {
            close(&mut slot).await?;
            if routed.len() <= MAX_OPEN_FILES {
                *slot = StreamBatch::open(&self.table, self.batch_size).await?;
                slot.iter().for_each(|batch| self.close_later(batch));
            }
        }
        let Some(batch) = slot.take() else { return Ok(None) };
        let (batch, commit) = match batch.commit(&self.table, routed).await {
            // The batch's transactions have timed out, or the table was overwritten or altered after they opened.
            Err(error) if error.kind() == ErrorKind::Conflict => return Ok(None),
            // The file system cannot sync these files, as with erasure coding or a dead DataNode.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::warn!("each further transaction of the stream gets a delta: {error}");
                self.can_share_files = false;
                return Ok(None);
            }
            other => other?,
        };
        if slot.insert(batch).is_used_up() {
            close_or_warn(&mut slot).await;
        }
        Ok(Some(commit))
    }

    /// Spawns a task that closes `batch` after `batch_life`, if it is still the current batch then.
    fn close_later(&self, batch: &StreamBatch) {
        let slot = Arc::clone(&self.batch);
        let name = batch.name;
        let life = self.batch_life;
        tokio::spawn(async move {
            tokio::time::sleep(life).await;
            let mut slot = slot.lock().await;
            if slot.as_ref().is_some_and(|batch| batch.name == name) {
                close_or_warn(&mut slot).await;
            }
        });
    }
}

async fn close(slot: &mut Option<StreamBatch>) -> Result<()> {
    match slot.take() {
        Some(batch) => batch.close().await,
        None => Ok(()),
    }
}

/// Closes the batch, and only logs a failure, which must not look like the failure of a commit.
async fn close_or_warn(slot: &mut Option<StreamBatch>) {
    if let Err(error) = close(slot).await {
        tracing::warn!(
            "a batch of streaming transactions could not be closed, but its commits are not affected: {error}"
        );
    }
}

impl StreamTransaction<'_> {
    /// Adds rows, as [`Statement::insert`](crate::Statement::insert) does. If a row does not fit the table, the whole
    /// batch is refused, and the transaction can go on.
    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let shaper = self.writer.shaper.clone();
        let rows = rows.clone();
        let rows = blocking::run(move || shaper.whole_rows(&rows)).await?;
        self.bytes += rows.get_array_memory_size();
        self.rows.extend((rows.num_rows() > 0).then_some(rows));
        if self.bytes < self.writer.table.warehouse.settings.write_memory / 2 {
            return Ok(());
        }
        self.opened = Some(self.write_out().await?);
        Ok(())
    }

    /// Writes the buffered rows as one statement of an ordinary transaction, which it begins if there is none yet, and
    /// returns that transaction.
    async fn write_out(&mut self) -> Result<Transaction> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(Error::invalid("the transaction can only abort, since one of its writes has failed"));
        }
        let Table { warehouse, .. } = &self.writer.table;
        let name = self.writer.table.name();
        let mut transaction = match self.opened.take() {
            Some(transaction) => transaction,
            None => warehouse.transaction().write(name, Operation::Insert).begin().await?,
        };
        let mut statement = transaction.statement(name).await?;
        for rows in std::mem::take(&mut self.rows) {
            statement.insert(&rows).await?;
        }
        statement.finish().await?;
        self.bytes = 0;
        self.is_broken = false;
        Ok(transaction)
    }

    /// Commits the rows, with the guarantees of [`Transaction::commit`]. Returns `None` if there were no rows.
    pub async fn commit(mut self) -> Result<Option<Commit>> {
        if self.opened.is_none() && !self.is_broken {
            if self.rows.is_empty() {
                return Ok(None);
            }
            if let Some(commit) = self.writer.commit_in_batch(&self.rows).await? {
                return Ok(Some(commit));
            }
        }
        self.write_out().await?.commit().await.map(Some)
    }

    /// Aborts the transaction. No reader ever sees its rows.
    pub async fn abort(self) -> Result<()> {
        match self.opened {
            Some(transaction) => transaction.abort().await,
            None => Ok(()),
        }
    }
}
