//! Runs a planned `Change` in a transaction. It streams the source's batches, splits each among the branches, and
//! passes the rows to the core library's `Statement`, which writes the files. The caller commits or aborts.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, filter_record_batch, is_not_null, take};
use arrow::datatypes::{DataType, Int64Type};
use futures::{StreamExt, TryStreamExt, stream};
use hive_acid::partitions::{canonical_partition, partitions_of_rows};
use hive_acid::planning::{SeenRows, check_partitions_differ};
use hive_acid::schema::{arrow_schema, batch, convert, store};
use hive_acid::{Conversion, Error, Field, Form, Operation, Result};

use super::{Action, Branch, Change, Checks, Source};
use crate::outcome::{ChangeKind, Changed};
use crate::partitions;
use crate::session::Options;
use crate::transactions::Transactions;

impl Change {
    /// Writes the change in its table's transaction, and returns its counts. A dry run only counts. `earlier` are the counts of
    /// the same statement's earlier changes, which share the limit on affected rows with this one.
    pub async fn apply(
        &self,
        options: &Options,
        transactions: &mut Transactions,
        earlier: &[Changed],
    ) -> Result<Changed> {
        let name = self.target.table.name();
        let partition_fields = self.target.partition_fields();
        let mut batches = match &self.source {
            Source::Nothing => stream::empty().boxed(),
            Source::Values(rows) => stream::iter([Ok(rows.clone())]).boxed(),
            Source::Query(planned) => self.planner.run(planned, transactions)?,
        };
        let transaction = transactions.of_mut(name)?;
        let snapshot_to_count = self.counts_replaced_rows(options).then(|| transaction.snapshot(name)).transpose()?;
        let overwrites = self.operation() == Operation::Overwrite;
        let mut replaced = self.named_partitions().await?;
        let changed = Changed::of_nothing(options, name, self.kind, transaction);
        let checks = self.checks()?;
        let statement = match overwrites {
            _ if options.dry_run => None,
            true => Some(transaction.overwrite(name).await?),
            false => Some(transaction.statement(name).await?),
        };
        let mut statement = statement.map(|statement| statement.with_checks_evaluated(&checks.conditions()));
        for partition in replaced.iter().filter(|partition| !partition.is_empty()) {
            if let Some(statement) = &mut statement {
                statement.replace_partition(partition).await?;
            }
        }

        let affected_earlier: u64 =
            earlier.iter().map(|changed| changed.inserted.max(changed.deleted.unwrap_or_default())).sum();
        let check_limit = |rows: u64| match options.max_affected_rows.filter(|&limit| affected_earlier + rows > limit) {
            Some(limit) if affected_earlier > 0 => Err(Error::invalid(format_args!(
                "the statement's inserts would affect more than {limit} rows together, so nothing was changed"
            ))),
            Some(limit) => Err(Error::invalid(format_args!(
                "more than {limit} rows of {name} would be affected, so nothing was changed"
            ))),
            None => Ok(()),
        };
        let max_partitions = options
            .dynamic_partitions
            .max_count
            .filter(|_| matches!(self.kind, ChangeKind::Insert | ChangeKind::Overwrite));
        let mut counts = [0; 3];
        let mut seen = SeenRows::default();
        while let Some(rows) = batches.try_next().await? {
            if let Err(error) = self.check_matched_once(&rows, &mut seen) {
                drop(statement);
                // Two partitions with the same values, such as `m=01` and `m=1`, can make two rows look like one. If
                // that is the cause, report it instead.
                return check_partitions_differ(&transaction.snapshot(name)?).and(Err(error));
            }
            for (number, branch) in self.branches.iter().enumerate() {
                let rows = branch.stored(&self.rows_of_branch(&rows, number)?, &self.source)?;
                if branch.action != Action::Delete {
                    checks.test(&rows)?;
                }
                counts[branch.action as usize] += rows.num_rows() as u64;
                check_limit(counts.iter().sum())?;
                if snapshot_to_count.is_some() || max_partitions.is_some() {
                    let values: Vec<_> =
                        partition_fields.iter().filter_map(|field| rows.column_by_name(&field.name).cloned()).collect();
                    replaced.extend(partitions_of_rows(partition_fields, &values, rows.num_rows())?.0);
                }
                if let Some(limit) = max_partitions.filter(|&limit| replaced.len() > limit.max(1)) {
                    return Err(Error::invalid(format_args!(
                        "the insert into {name} has more than hive.exec.max.dynamic.partitions={limit} partitions, so nothing was changed"
                    )));
                }
                match (statement.as_mut().filter(|_| rows.num_rows() > 0), branch.action) {
                    (None, _) => {}
                    (Some(statement), Action::Insert) => statement.insert(&rows).await?,
                    (Some(statement), Action::Update) => statement.update(&rows).await?,
                    (Some(statement), Action::Delete) => statement.delete(&rows).await?,
                }
            }
        }
        let [inserted, updated, deleted] = counts;
        let mut deleted = (!overwrites).then_some(deleted);
        if let Some(snapshot) = snapshot_to_count {
            let replaced = replaced
                .iter()
                .map(|partition| canonical_partition(partition_fields, partition))
                .collect::<Result<BTreeSet<_>>>()?;
            let mut splits = snapshot.scan().columns([""; 0]).plan().await?;
            splits.retain(|split| {
                canonical_partition(partition_fields, split.partition())
                    .is_ok_and(|partition| replaced.contains(&partition))
            });
            let rows = stream::iter(splits).flat_map(|split| split.read(snapshot.storage()));
            check_limit(
                *deleted.insert(rows.try_fold(0, async |count, rows| Ok(count + rows.num_rows() as u64)).await?),
            )?;
        }
        if let Some(statement) = statement {
            statement.finish().await?;
        }
        Ok(Changed { inserted, updated, deleted, ..changed })
    }

    /// Compiles the CHECK constraints that the change must obey, which are none if it only removes rows.
    pub fn checks(&self) -> Result<Checks> {
        match self.branches.iter().all(|branch| branch.action == Action::Delete) {
            true => Checks::new(&self.target.table, &[]),
            false => self.target.checks(),
        }
    }

    /// Returns a batch for each branch that writes rows, for a check that runs nothing. The batch has the rows of a
    /// VALUES, and otherwise only the columns.
    pub fn rows_known_in_advance(&self) -> Result<Vec<RecordBatch>> {
        let rows = |branch: &Branch| match (&self.source, branch.action) {
            (Source::Values(rows), _) => branch.stored(rows, &self.source),
            (_, Action::Insert) => Ok(RecordBatch::new_empty(arrow_schema(&branch.fields(), Form::Stored))),
            _ => Ok(RecordBatch::new_empty(arrow_schema(&self.target.fields, Form::Stored))),
        };
        self.branches.iter().filter(|branch| branch.action != Action::Delete).map(rows).collect()
    }

    /// Returns the partitions that the statement replaces even if they get no row. The empty name stands for a table
    /// without partitions. They are locked before this is called, so none can be added after the listing.
    async fn named_partitions(&self) -> Result<BTreeSet<String>> {
        let (table, Some(wanted)) = (&self.target.table, &self.replaces) else { return Ok(BTreeSet::new()) };
        Ok(match self.kind {
            _ if self.target.partition_fields().is_empty() && wanted.is_empty() => [String::new()].into(),
            ChangeKind::Truncate => {
                partitions::matching(table, wanted, !wanted.is_empty()).await?.into_iter().collect()
            }
            _ => [partitions::full_name(table, wanted)?].into(),
        })
    }

    /// Fails if a row of a MERGE's target has matched more than one row of the source, in this batch or an earlier one.
    fn check_matched_once(&self, rows: &RecordBatch, seen: &mut SeenRows) -> Result<()> {
        let Some(positions) = &self.matched else { return Ok(()) };
        let key = rows.project(positions)?;
        let key = filter_record_batch(&key, &is_not_null(key.column(positions.len() - 1))?)?;
        let stored = |values: &ArrayRef| Ok(store(values)?.0);
        let (values, ids) = key.columns().split_at(positions.len() - 1);
        match seen.first_repeated(
            &ids[0],
            self.target.partition_fields(),
            &values.iter().map(stored).collect::<Result<Vec<_>>>()?,
        )? {
            Some(id) => Err(Error::invalid(format_args!(
                "more than one row of the source matches the row {id} of {}",
                self.target.table.name()
            ))),
            None => Ok(()),
        }
    }

    /// Returns the rows that belong to one branch. Outside a MERGE, that is all of them.
    fn rows_of_branch(&self, rows: &RecordBatch, branch: usize) -> Result<RecordBatch> {
        if self.kind != ChangeKind::Merge {
            return Ok(rows.clone());
        }
        let numbers = cast(rows.column(0), &DataType::Int64)?;
        Ok(filter_record_batch(
            rows,
            &BooleanArray::from_unary(numbers.as_primitive::<Int64Type>(), |number| number == branch as i64),
        )?)
    }
}

impl Branch {
    /// Builds the batch that the branch writes, in the stored form: its columns from `rows`, converted to the table's
    /// types, and then its fixed columns.
    fn stored(&self, rows: &RecordBatch, source: &Source) -> Result<RecordBatch> {
        let column = |(field, position): &(Field, usize)| {
            let values = rows.column(*position);
            let (values, ty) = match source {
                Source::Query(planned) if planned.is_stored[*position] => {
                    (values.clone(), planned.fields[*position].ty.clone())
                }
                Source::Query(_) => store(values)?,
                Source::Values(_) | Source::Nothing => return Ok(values.clone()),
            };
            convert(&values, &ty, &field.ty, Conversion::Rounding)
                .map_err(|bad| bad.error.context(format_args!("column {}", field.name)))
        };
        let repeated =
            self.fixed.iter().map(|(_, value)| Ok(take(value, &UInt32Array::from(vec![0; rows.num_rows()]), None)?));
        let columns = self.columns.iter().map(column).chain(repeated).collect::<Result<_>>()?;
        batch(&arrow_schema(&self.fields(), Form::Stored), columns, rows.num_rows())
    }

    /// Returns the columns of the batches that the branch writes.
    fn fields(&self) -> Vec<Field> {
        let from_source = self.columns.iter().map(|(field, _)| field);
        from_source.chain(self.fixed.iter().map(|(field, _)| field)).cloned().collect()
    }
}
