//! Upserts any number of records in one transaction, in bounded memory.
//!
//! The driver gives the records to a [`BulkUpserter`]. It begins the transaction only after the last record, so that no
//! lock is held while a slow source is read.

use arrow::array::{BooleanArray, RecordBatch};
use hive_acid::{
    BulkUpserter, Changes, Commit, Result, Table, Transaction, TransactionBuilder, UpsertSettings, Warehouse,
};

/// Runs one upsert of the records of some files or batches.
///
/// The caller passes a function that begins the transaction, because it may have to join one that its user has already
/// opened.
pub struct UpsertDriver {
    warehouse: Warehouse,
    settings: UpsertSettings,
    upserter: BulkUpserter,
}

impl UpsertDriver {
    /// Starts an upsert into `table`. A setting that is not `given` comes from the table's properties.
    pub async fn new(warehouse: &Warehouse, table: &Table, given: UpsertSettings) -> Result<Self> {
        let settings = given.or(UpsertSettings::of(table.definition())?);
        let upserter = table.upserter(&settings).await?.bulk();
        Ok(Self { warehouse: warehouse.clone(), settings, upserter })
    }

    /// Returns the settings that apply, including those from the table's properties.
    pub fn settings(&self) -> &UpsertSettings {
        &self.settings
    }

    /// Takes records as [`BulkUpserter::add`] does.
    pub async fn add(&mut self, records: &RecordBatch, deletes: Option<&BooleanArray>) -> Result<()> {
        self.upserter.add(records, deletes).await
    }

    /// Begins the transaction, and writes all the records. Returns the transaction, which has yet to commit, and what
    /// the upsert has changed.
    pub async fn finish(
        &mut self,
        begin: impl AsyncFnOnce(TransactionBuilder) -> Result<Transaction>,
    ) -> Result<(Transaction, Changes)> {
        let mut transaction = begin(self.upserter.declare(self.warehouse.transaction())?).await?;
        let changes = self.upserter.write(&mut transaction).await?;
        Ok((transaction, changes))
    }

    /// Commits the transaction that [`Self::finish`] has returned, as [`BulkUpserter::commit`] does.
    pub async fn commit(self, transaction: Transaction) -> Result<Commit> {
        self.upserter.commit(transaction).await
    }
}
