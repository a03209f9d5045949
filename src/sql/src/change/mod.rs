//! Plans and runs INSERT, UPDATE, DELETE, MERGE and TRUNCATE.
//!
//! Each statement is planned as a source and its branches. The source is usually a query, and yields the new values and
//! the ids of the old rows. A branch maps the source's columns to the table's, and inserts, updates or deletes.
//! `insert`, `modify` and `merge` plan the statements, and `apply` runs them in a transaction.

mod apply;
mod checks;
mod insert;
mod merge;
mod modify;
mod target;

use std::collections::{BTreeSet, HashSet};

use arrow::array::{ArrayRef, RecordBatch};
pub use checks::Checks;
use hive_acid::{AcidFormat, Error, Field, Operation, Result, Table};
pub use insert::DynamicPartitionLimits;
pub use target::{Target, check_distinct};

use crate::binder::Relation;
use crate::outcome::ChangeKind;
use crate::partitions;
use crate::planner::{Planned, Planner};
use crate::session::Options;
use crate::syntax::tree::TableSource;
use crate::syntax::{Dml, DmlKind, PartitionSpec};
use crate::transactions::Accesses;

/// A planned DML statement.
pub struct Change {
    planner: Planner,
    target: Target,
    kind: ChangeKind,
    source: Source,
    /// What to do with the source's rows. A MERGE has one branch for each WHEN clause, and the first column of its
    /// source holds the number of each row's branch.
    branches: Vec<Branch>,
    /// For a truncation, or an overwrite without dynamic partitions: the values of the partitions that are replaced
    /// even if they get no row.
    replaces: Option<PartitionSpec>,
    /// For a MERGE with WHEN MATCHED: the positions in the source of the matched row's partition values and, last, of
    /// its row id.
    matched: Option<Vec<usize>>,
    written: Written,
}

/// The rows that drive a change.
enum Source {
    /// No rows, as for TRUNCATE.
    Nothing,
    /// The rows of `INSERT … VALUES`, already in the stored form of the table's columns.
    Values(RecordBatch),
    Query(Box<Planned>),
}

/// What a branch does with its rows. `Change::apply` indexes its counts by this order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Insert,
    Update,
    Delete,
}

/// One action on the table, and where the columns for it come from.
struct Branch {
    action: Action,
    /// The columns that come from the source, each with its position there.
    columns: Vec<(Field, usize)>,
    /// The columns that are the same in every row, each with that value: static partition values and defaults.
    fixed: Vec<(Field, ArrayRef)>,
}

/// Fails for a temporary external table. Its files may be another table's, whose lock a write would not take.
pub fn check_not_temporary_external(options: &Options, table: &Table) -> Result<()> {
    match options.catalog().is_temporary(table.name()) && table.definition().is_external() {
        true => Err(Error::unsupported(format_args!("writing to {}, a temporary external table,", table.name()))),
        false => Ok(()),
    }
}

/// The partitions that a statement can write, which are the ones that it locks.
#[derive(Clone)]
pub enum Written {
    /// Any partition, or the table if it has none.
    Any,
    /// Only the partition with this name.
    Named(String),
    /// Only those that the statement reads.
    Read,
}

/// Adds a write to a table of any kind to `accesses`.
pub fn declare_write<'a>(
    accesses: Accesses<'a>,
    table: &Table,
    operation: Operation,
    written: Written,
) -> Accesses<'a> {
    accesses.with(table.name(), |builder| match (table.acid_format(), written) {
        (AcidFormat::NotTransactional, _) => builder.write_plain(table.name(), operation),
        (_, Written::Named(name)) if !name.is_empty() => builder.write_partitions(table.name(), operation, [name]),
        (_, Written::Read) => builder.update_what_is_read(table.name()),
        _ => builder.write(table.name(), operation),
    })
}

impl Change {
    /// Plans `dml`. `earlier` are the changes that the same statement makes before this one.
    pub async fn plan(options: &Options, dml: &Dml, earlier: &[Self]) -> Result<Self> {
        let target = Target::new(options, &dml.table).await?;
        check_not_temporary_external(options, &target.table)?;
        let mut sources = dml.sources.clone();
        let changed = TableSource::Table(dml.table.clone());
        if matches!(dml.kind, DmlKind::Modify { .. } | DmlKind::Merge(_)) && !sources.contains(&changed) {
            sources.push(changed);
        }
        let mut planner = Planner::new(options, &sources, true).await?;
        if let Some(first) = earlier.first() {
            planner.share_time_with(&first.planner);
        }
        let source = Source::Nothing;
        let branches = Vec::new();
        let replaces = None;
        let matched = None;
        let mut change = Self {
            planner,
            target,
            kind: ChangeKind::Truncate,
            source,
            branches,
            replaces,
            matched,
            written: Written::Any,
        };
        match &dml.kind {
            DmlKind::Insert(insert) => change.plan_insert(insert, options.dynamic_partitions)?,
            DmlKind::Modify { alias, assignments, condition } => {
                change.plan_modify(alias, assignments, condition.as_deref())?
            }
            DmlKind::Merge(merge) => change.plan_merge(merge)?,
            DmlKind::Truncate(_) if change.target.table.definition().keeps_files_when_dropped() => {
                return Err(Error::invalid(format_args!(
                    "{} is an external table, which Hive does not truncate",
                    dml.table
                )));
            }
            DmlKind::Truncate(partition) => change.replaces = Some(partition.clone()),
        }
        change.written = match &dml.kind {
            DmlKind::Insert(insert) => change.written_by(&insert.partition)?,
            DmlKind::Truncate(partition) => change.written_by(partition)?,
            DmlKind::Modify { .. } => Written::Read,
            DmlKind::Merge(_) => Written::Any,
        };
        Ok(change)
    }

    /// Returns what a statement with this PARTITION clause can write.
    fn written_by(&self, partition: &PartitionSpec) -> Result<Written> {
        let given = partition.iter().filter(|(_, value)| value.is_some()).map(|(column, _)| column);
        let is_static = BTreeSet::from_iter(given).len() == self.target.partition_fields().len();
        Ok(if is_static { Written::Named(partitions::full_name(&self.target.table, partition)?) } else { Written::Any })
    }

    /// The operation to declare to the transaction, which decides the lock and the check for conflicts.
    fn operation(&self) -> Operation {
        match self.kind {
            ChangeKind::Insert => Operation::Insert,
            ChangeKind::Overwrite | ChangeKind::Truncate => Operation::Overwrite,
            // A MERGE that only inserts still counts as an update, because it depends on which rows the table has.
            ChangeKind::Update | ChangeKind::Delete | ChangeKind::Merge | ChangeKind::Upsert => Operation::Update,
        }
    }

    /// Whether to count the rows that an overwrite replaces. That takes a scan, so it is done only in a dry run or
    /// under a limit on affected rows.
    fn counts_replaced_rows(&self, options: &Options) -> bool {
        self.operation() == Operation::Overwrite && (options.dry_run || options.max_affected_rows.is_some())
    }

    /// Adds all that the change reads and writes to `accesses`. A dry run only reads its target.
    pub fn declare<'a>(&self, options: &Options, mut accesses: Accesses<'a>) -> Accesses<'a> {
        let name = self.target.table.name();
        if let Source::Query(planned) = &self.source {
            accesses = planned.declare(accesses);
        }
        if self.counts_replaced_rows(options) {
            accesses = accesses.with(name, |builder| builder.read(name));
        }
        match options.dry_run {
            true => accesses.with(name, |builder| builder.write(name, Operation::Read)),
            false => declare_write(accesses, &self.target.table, self.operation(), self.written.clone()),
        }
    }

    /// Fails if a ROLLBACK could not undo the change.
    pub fn check_transactional(&self) -> Result<()> {
        match self.target.table.acid_format() {
            AcidFormat::NotTransactional => Err(Error::unsupported(format_args!(
                "between BEGIN and COMMIT, changing {}, which is not transactional,",
                self.target.table.name()
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the lines that EXPLAIN prints.
    pub fn explain(&self) -> Vec<String> {
        let head = format!("{:?}: {} ({})", self.kind, self.target.table.name(), self.target.table.acid_format());
        let below = match &self.source {
            Source::Nothing => Vec::new(),
            Source::Values(rows) => vec![format!("Values: {} rows", rows.num_rows())],
            Source::Query(planned) => planned.explain(),
        };
        [head].into_iter().chain(below.into_iter().map(|line| format!("  {line}"))).collect()
    }

    /// Makes `relation` the source. The branches must have been planned, since they tell each column's target type.
    fn read_from(&mut self, mut relation: Relation) -> Result<()> {
        let binder = self.planner.binder();
        let mut prepared = HashSet::new();
        let columns = self.branches.iter().flat_map(|branch| &branch.columns);
        for (field, position) in columns.filter(|(_, position)| prepared.insert(*position)) {
            let value = &mut relation.columns[*position].value;
            *value = binder.context().for_column(value.clone(), &field.ty)?;
        }
        self.source = Source::Query(Box::new(self.planner.finish(relation)?));
        Ok(())
    }
}
