//! Remembers the deletes of upserts, so that an older record in a later commit does not bring a deleted key back.
//!
//! The deletes are rows of a second ACID table, `TABLE__deletes`, and are written in the transaction of the upsert, so
//! both tables change together. Each has the key, ordering and partition columns of its record, whether it wins a tie, and
//! the time at which it expires. The table that is upserted into is called the *target* here.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hive_acid_common::{Error, ErrorKind, Result, unless_missing};
use hive_acid_metastore::Operation;
use hive_acid_orc::{Field, Form, Scalar, Type};

use crate::api::{Table, Transaction, TransactionBuilder};
use crate::catalog::new_table::NewTable;
use crate::predicate::{Comparison, Predicate};
use crate::upsert::{Keys, UpsertSettings};

/// The property that marks a table of remembered deletes, and holds the version of its format.
pub(crate) const FORMAT_PROPERTY: &str = "hive-acid.deletes";
const FORMAT: &str = "1";
/// The property that holds the target's creation time. The deletes of an earlier target of the same name do not count.
const CREATED_PROPERTY: &str = "hive-acid.deletes.table-created";
/// The column that holds when a delete expires, in milliseconds since 1970.
const EXPIRY_COLUMN: &str = "hive_acid_expires_at";
/// The column that is true where a record with the same ordering value loses to the delete too.
const WINS_TIES_COLUMN: &str = "hive_acid_wins_ties";

/// Returns which of these remembered deletes win against a record with the same ordering value.
pub(super) fn wins_ties(deletes: &RecordBatch) -> Result<&BooleanArray> {
    let values = deletes.column_by_name(WINS_TIES_COLUMN).and_then(|column| column.as_boolean_opt());
    values.ok_or_else(|| Error::failed(format_args!("the remembered deletes lack the column {WINS_TIES_COLUMN}")))
}

fn milliseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}

/// Returns the rows whose expiry time is `wanted`.
fn by_expiry(rows: &RecordBatch, wanted: impl Fn(i64) -> bool) -> Result<RecordBatch> {
    let expiries = rows.column_by_name(EXPIRY_COLUMN).and_then(|column| column.as_primitive_opt::<Int64Type>());
    let expiries = expiries
        .ok_or_else(|| Error::failed(format_args!("the remembered deletes lack the column {EXPIRY_COLUMN}")))?;
    Ok(filter_record_batch(rows, &BooleanArray::from_unary(expiries, wanted))?)
}

/// Returns the table that remembers deletes under this table's name, if there is one. It may belong to an earlier table
/// of that name.
pub(crate) async fn table_of_deleted_keys(table: &Table) -> Result<Option<Table>> {
    let Ok(name) = UpsertSettings::table_of_deletes(table.name()) else { return Ok(None) };
    let table = match table.warehouse.table(&name).await {
        // A view, or a table that we cannot read, was not created by an upsert.
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        other => unless_missing(other)?,
    };
    Ok(table.filter(|table| table.definition.property(FORMAT_PROPERTY).is_some()))
}

/// The remembered deletes of one table, for upserts by one key.
pub(crate) struct DeletedKeys {
    target: Table,
    /// The columns of a remembered delete. The expiry time is the last.
    fields: Vec<Field>,
    retention: Duration,
    /// The table of deletes. `None` until one is found, or is created for the first delete that must be remembered.
    table: Option<Table>,
}

impl DeletedKeys {
    /// Looks for the target's table of deletes, without creating one.
    pub async fn open(target: &Table, keys: &Keys, retention: Duration) -> Result<Self> {
        // The columns are in the table's order, so the order in which a key is given does not matter.
        let mut fields = target.spec.fields();
        let wanted = keys.columns();
        fields.retain(|field| wanted.contains(&field.name));
        fields.push(Field::new(WINS_TIES_COLUMN, Type::Boolean));
        fields.push(Field::new(EXPIRY_COLUMN, Type::BigInt));
        let mut deleted_keys = Self { target: target.clone(), fields, retention, table: None };
        deleted_keys.look_up(false).await.map(|()| deleted_keys)
    }

    /// Returns the target's creation time as `CREATED_PROPERTY` stores it.
    fn target_created(&self) -> String {
        self.target.definition.created.map_or(0, milliseconds).to_string()
    }

    /// Finds the table of deletes, checks its format and its columns, and widens those that the target has widened.
    ///
    /// If the table `is_needed`, a missing one is created, one of an earlier target is replaced, and one with other
    /// columns is an error. If it is not needed, all three count as no table.
    async fn look_up(&mut self, is_needed: bool) -> Result<()> {
        let warehouse = self.target.warehouse.clone();
        let mut found = table_of_deleted_keys(&self.target).await?;
        let is_stale = |table: &mut Table| table.definition.property(CREATED_PROPERTY) != Some(&self.target_created());
        if let Some(stale) = found.take_if(is_stale).filter(|_| is_needed) {
            warehouse.drop_table(stale.name()).await?;
        }
        let table = match found {
            Some(table) => table,
            None if is_needed => self.create().await.map_err(|error| {
                error.context(
                    "cannot make the table that remembers deletes (with hive-acid.upsert.remember-deletes=0s none is \
                     needed)",
                )
            })?,
            None => return Ok(()),
        };
        let name = table.name().clone();
        if let Some(format) = table.definition.property(FORMAT_PROPERTY).filter(|format| *format != FORMAT) {
            return Err(Error::unsupported(format_args!("{name}, which has deletes of format {format},")));
        }
        let stored = table.definition.fields();
        if !stored.iter().map(|field| &field.name).eq(self.fields.iter().map(|field| &field.name)) {
            let message = format!(
                "{name} remembers deletes by other columns: drop it, or set hive-acid.upsert.remember-deletes=0s"
            );
            return if is_needed { Err(Error::invalid(message)) } else { Ok(()) };
        }
        if stored != self.fields {
            // A column of the target has been widened.
            let mut columns = table.definition.columns.clone();
            columns.iter_mut().zip(&self.fields).for_each(|(column, field)| column.ty = field.ty.clone());
            table.set_columns(columns).await?;
        }
        self.table = Some(table);
        Ok(())
    }

    /// Creates the table of deletes, and adopts it if the target is adopted.
    async fn create(&self) -> Result<Table> {
        let warehouse = &self.target.warehouse;
        let name = UpsertSettings::table_of_deletes(self.target.name())?;
        let mut definition = NewTable::default().definition(warehouse, &name, &self.fields, None)?;
        let properties = [(FORMAT_PROPERTY, FORMAT.to_owned()), (CREATED_PROPERTY, self.target_created())];
        definition.properties.extend(properties.map(|(key, value)| (key.to_owned(), value)));
        // On Hive 2 the table has one bucket. A bucketing column cannot be widened, so the expiry column is used.
        definition.bucketing.iter_mut().for_each(|bucketing| bucketing.columns = vec![EXPIRY_COLUMN.to_owned()]);
        let table = warehouse.create_table(definition).await?;
        if self.target.is_adopted() {
            table.adopt().await?;
        }
        Ok(table)
    }

    /// Whether a table of deletes has been found or created.
    pub fn exist(&self) -> bool {
        self.table.is_some()
    }

    /// Declares a read of the table of deletes, if there is one, and also an update if the upsert `has_deletes`.
    pub fn declare(&self, transaction: TransactionBuilder, has_deletes: bool) -> TransactionBuilder {
        match &self.table {
            Some(table) if has_deletes => transaction.read(table.name()).write(table.name(), Operation::Update),
            Some(table) => transaction.read(table.name()),
            None => transaction,
        }
    }

    /// Adds to an open transaction the access that [`Self::declare`] could not foresee, and creates the table of
    /// deletes if it is needed. The transaction holds the target's write lock, so no other upsert is creating or
    /// writing that table.
    pub async fn join(&mut self, transaction: &mut Transaction, has_deletes: bool) -> Result<()> {
        if self.table.is_none() {
            self.look_up(has_deletes).await?;
        }
        let Some(table) = &self.table else { return Ok(()) };
        let needed = if has_deletes { Operation::Update } else { Operation::Read };
        let declared = transaction.txn.tables.get(table.name()).map(|view| &view.access);
        if declared.is_some_and(|access| access.reads.is_some() && access.operation >= needed) {
            return Ok(());
        }
        self.declare(self.target.warehouse.transaction(), has_deletes).join(transaction).await
    }

    /// Streams unexpired deletes in the stored form. `wanted` only prunes, so deletes that do not meet it can come too.
    pub fn read(
        &self,
        transaction: &Transaction,
        wanted: Predicate,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Some(table) = &self.table else { return Ok(futures::stream::empty().boxed()) };
        let now = milliseconds(SystemTime::now());
        let batches = transaction.snapshot(table.name())?.scan().form(Form::Stored).prune(wanted).stream();
        Ok(batches.map(move |rows| by_expiry(&rows?, |expiry| expiry > now)).boxed())
    }

    /// Inserts a remembered delete for each row of `records`, whose batches come with whether their deletes win a tie.
    /// If there are any, it also deletes those that have expired.
    pub async fn remember(
        &self,
        transaction: &mut Transaction,
        mut records: BoxStream<'static, Result<(RecordBatch, bool)>>,
    ) -> Result<()> {
        let mut next = records.try_next().await?;
        let Some(table) = self.table.as_ref().filter(|_| next.is_some()) else { return Ok(()) };
        let now = milliseconds(SystemTime::now());
        let is_expired = Predicate::Compare(EXPIRY_COLUMN.to_owned(), Comparison::LessOrEqual, Scalar::Integer(now));
        let scan = transaction.snapshot(table.name())?.scan().columns([EXPIRY_COLUMN]).row_ids(true);
        let mut old = scan.prune(is_expired).stream();
        let mut statement = transaction.statement(table.name()).await?;
        while let Some(rows) = old.try_next().await? {
            let expired = by_expiry(&rows, |expiry| expiry <= now)?;
            if expired.num_rows() > 0 {
                statement.delete(&expired.project(&[1])?).await?;
            }
        }
        let expiry = now.saturating_add(self.retention.as_millis().try_into().unwrap_or(i64::MAX));
        while let Some((rows, wins_ties)) = next {
            let ties: ArrayRef = Arc::new(BooleanArray::from(vec![wins_ties; rows.num_rows()]));
            let expiries: ArrayRef = Arc::new(Int64Array::from_value(expiry, rows.num_rows()));
            let of_record = |field: &Field| Some((field.name.clone(), rows.column_by_name(&field.name)?.clone()));
            let added = [(WINS_TIES_COLUMN.to_owned(), ties), (EXPIRY_COLUMN.to_owned(), expiries)];
            statement
                .insert(&RecordBatch::try_from_iter(self.fields.iter().filter_map(of_record).chain(added))?)
                .await?;
            next = records.try_next().await?;
        }
        statement.finish().await.map(drop)
    }
}
