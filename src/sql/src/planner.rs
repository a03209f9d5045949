//! Plans one statement and runs the plan. A `Planner` looks up the tables, provides the binder, and has the engine
//! optimize the result.
//!
//! Planning comes before the transaction takes its locks, because the filters of the optimized plan tell which
//! partitions must be locked. The tables get their snapshots only when the plan is run.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::stream::BoxStream;
use hive_acid::planning::{statement_memory, user_of};
use hive_acid::schema::{file_name_field, row_id_field};
use hive_acid::{Field, Predicate, Result, TableName, Type};
use hive_acid_ingest::{InputFile, InputOptions, input_paths};
use hive_acid_orc::Zone;

use crate::binder::{Binder, OpenTable, Relation, merge_renamings, plans};
use crate::catalog::Catalog;
use crate::engine::Engine;
use crate::engine::rules::SUBQUERY_SHORTCUTS;
use crate::error::from_datafusion;
use crate::provider::AcidTableProvider;
use crate::pruning::predicate;
use crate::semantics::{Context, Dialect, SessionValues};
use crate::session::Options;
use crate::syntax::tree::TableSource;
use crate::transactions::{Accesses, Transactions};

/// The tables, the dialect and the engine of one statement.
pub struct Planner {
    context: Context,
    engine: Engine,
    /// Whether the binder may move the conditions of a correlated subquery into its join.
    takes_shortcuts: bool,
    /// Whether projections are merged before the optimizer runs. Skipping `optimize_projections` turns that off too, so
    /// that the random statements check it.
    merges_renamings: bool,
    tables: Vec<OpenTable>,
}

/// A plan that is ready to run.
pub struct Planned {
    plan: LogicalPlan,
    /// The columns of the result. No two have the same name.
    pub fields: Vec<Field>,
    /// For each column, true if it is in the stored form, and false if it is in the presented form.
    pub is_stored: Vec<bool>,
    /// For each scan in the plan, its table and a predicate that all the rows it needs meet.
    pub reads: Vec<(TableName, Predicate)>,
}

impl Planned {
    /// Adds the plan's reads to `accesses`, so that the transaction locks the partitions that they can touch.
    pub fn declare<'a>(&self, accesses: Accesses<'a>) -> Accesses<'a> {
        self.reads.iter().fold(accesses, |accesses, (table, scope)| {
            accesses.with(table, |builder| builder.read_where(table, scope.clone()))
        })
    }

    /// Returns the lines that EXPLAIN prints.
    pub fn explain(&self) -> Vec<String> {
        self.plan.display_indent().to_string().lines().map(str::to_owned).collect()
    }
}

impl Planner {
    /// Looks up the tables that a statement names. `is_strict` says that the result will be written to a table, so that
    /// no digit or byte of a value may be lost.
    pub async fn new(options: &Options, sources: &[TableSource], is_strict: bool) -> Result<Self> {
        let mut tables = Vec::new();
        for source in sources {
            tables.push(open(options.catalog(), source, is_strict).await?);
        }
        let warehouse = &options.warehouse;
        let hive = warehouse.dialect().hive_version;
        let default_zone = || if hive.is_some() { warehouse.storage().settings().hive_zone() } else { Ok(Zone::UTC) };
        let session = SessionValues {
            zone: options.zone.clone().map_or_else(default_zone, Ok)?,
            user: Some(user_of(warehouse).to_owned()),
            database: Some(options.database.clone()),
        };
        Ok(Self {
            context: Context { session: Arc::new(session), ..Context::new(Dialect::of(hive), is_strict) },
            engine: Engine::new(
                statement_memory(warehouse),
                warehouse.storage().execution().cores(),
                options.skipped_rules.clone(),
            ),
            takes_shortcuts: !options.skipped_rules.has(SUBQUERY_SHORTCUTS),
            merges_renamings: !options.skipped_rules.has("optimize_projections"),
            tables,
        })
    }

    /// Creates a planner for a query over one batch that is already in memory.
    pub fn of_batch(table: OpenTable) -> Self {
        let context = Context::new(&Dialect::EMBEDDED, true);
        Self {
            context,
            engine: Engine::for_one_batch(),
            takes_shortcuts: true,
            merges_renamings: true,
            tables: vec![table],
        }
    }

    /// Makes CURRENT_TIMESTAMP and the other functions of the present time give what they give for `other`.
    pub fn share_time_with(&mut self, other: &Self) {
        self.context.now = other.context.now;
    }

    pub fn binder(&self) -> Binder<'_> {
        Binder::new(self.context.clone(), &self.tables, self.takes_shortcuts)
    }

    /// Names the result columns of `relation` and optimizes its plan. A result that is merely a table's column comes in
    /// the stored form where that is available, so that it is copied exactly.
    pub fn finish(&self, relation: Relation) -> Result<Planned> {
        let mut fields: Vec<Field> = Vec::new();
        let mut is_stored = Vec::new();
        let mut outputs: Vec<(String, Expr)> = Vec::new();
        let mut names = HashSet::new();
        for (position, column) in relation.columns.into_iter().enumerate() {
            // Neither a JSON object nor a Parquet file can have a name twice.
            let mut name = column.name;
            while !names.insert(name.clone()) {
                name = format!("{name}_{position}");
            }
            is_stored.push(column.value.stored.is_some());
            let (expr, ty) = match column.value.stored.clone() {
                Some((stored, ty)) => (stored.into(), ty),
                None => {
                    let ty = column.value.type_or(Type::String);
                    (self.context.cast(column.value, &ty)?.expr, ty)
                }
            };
            outputs.push((name.clone(), expr));
            fields.push(Field::new(name, ty));
        }
        let mut plan = plans::project(relation.plan, outputs)?;
        if self.merges_renamings {
            plan = merge_renamings(plan).map_err(from_datafusion)?;
        }
        let plan = self.engine.optimize(&plan)?;
        Ok(Planned { reads: self.reads(&plan)?, plan, fields, is_stored })
    }

    /// Finds the scans of tables in `plan`, and translates the filters that were pushed down to each.
    fn reads(&self, plan: &LogicalPlan) -> Result<Vec<(TableName, Predicate)>> {
        let mut reads = Vec::new();
        let visit = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(table) =
                    self.tables.iter().find(|table| table.source.to_string() == scan.table_name.table())
            {
                reads.extend(
                    table_of(&table.source)
                        .map(|name| (name.clone(), predicate(&scan.filters, table.provider.fields()))),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply(visit).map_err(from_datafusion)?;
        Ok(reads)
    }

    /// Returns the rows of a plan from [`Self::of_batch`], whose one table needs no snapshot.
    pub fn run_on_batch(&self, planned: &Planned) -> BoxStream<'static, Result<RecordBatch>> {
        self.engine.run(&planned.plan)
    }

    /// Binds each table that the plan reads to its snapshot in `transactions`, and returns the plan's rows. A plan that
    /// reads no table needs no transaction.
    pub fn run(
        &self,
        planned: &Planned,
        transactions: &Transactions,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        for table in &self.tables {
            let name = table_of(&table.source).filter(|name| planned.reads.iter().any(|(read, _)| read == *name));
            if let Some(name) = name {
                table.provider.bind(transactions.of(name)?.snapshot(name)?)?;
            }
        }
        Ok(self.engine.run(&planned.plan))
    }
}

/// The table that `source` reads, or `None` for a local file.
fn table_of(source: &TableSource) -> Option<&TableName> {
    match source {
        TableSource::Table(name) => Some(name),
        TableSource::Changes(call) => Some(&call.table),
        TableSource::File(_) => None,
    }
}

/// Looks up the columns of `source` and creates its provider, which has no snapshot yet.
async fn open(catalog: Catalog<'_>, source: &TableSource, is_strict: bool) -> Result<OpenTable> {
    let mut definition = None;
    let provider = match source {
        TableSource::Table(name) => {
            let table = catalog.table(name).await?;
            let fields = definition.insert(table.definition().clone()).fields();
            let virtual_column = if table.acid_format().has_row_ids() { row_id_field() } else { file_name_field() };
            AcidTableProvider::unbound(fields, Some(virtual_column), is_strict)
                .with_partition_columns(table.definition().partition_columns.len())
        }
        TableSource::Changes(call) => AcidTableProvider::of_changes(
            call.clone(),
            catalog.table(&call.table).await?.definition().fields(),
            is_strict,
        ),
        TableSource::File(path) => {
            let options = InputOptions::default();
            let mut files =
                Vec::from_iter(input_paths(path.as_ref())?.iter().map(|path| InputFile::new(path, &options)));
            let fields = InputFile::infer_columns(&mut files).await?;
            AcidTableProvider::of_files(files, fields, is_strict)
        }
    };
    Ok(OpenTable { source: source.clone(), provider: Arc::new(provider), definition })
}
