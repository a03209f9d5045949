//! Plans one query, tells what it reads, and runs it in a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::MemorySchemaProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hive_acid::{AcidFormat, Predicate, ROW_ID_COLUMN, Result, TableName, Transaction, Warehouse};

use crate::error::{from_datafusion, invalid};
use crate::provider::AcidTableProvider;
use crate::pushdown::predicate;
use crate::semantics::{self, CATALOG, rewrite};

pub struct Planner {
    warehouse: Warehouse,
    database: String,
    /// The query feeds a write.
    strict: bool,
    context: SessionContext,
    tables: BTreeMap<TableName, Arc<AcidTableProvider>>,
}

/// A plan that is ready to run.
pub struct Planned {
    plan: LogicalPlan,
    /// Once for each scan: the table, and what its rows must meet.
    pub reads: Vec<(TableName, Predicate)>,
}

impl Planned {
    pub fn schema(&self) -> &datafusion::common::DFSchema {
        self.plan.schema()
    }
}

impl Planner {
    pub fn new(warehouse: &Warehouse, database: &str, strict: bool) -> Result<Self> {
        let context = semantics::context(database, strict).map_err(from_datafusion)?;
        Ok(Self {
            warehouse: warehouse.clone(),
            database: database.to_owned(),
            strict,
            context,
            tables: BTreeMap::new(),
        })
    }

    pub async fn plan(&mut self, mut query: Box<ast::Query>) -> Result<LogicalPlan> {
        let shows_row_ids = rewrite(&mut query)?;
        let statement = Statement::Statement(Box::new(ast::Statement::Query(query)));
        for reference in self.context.state().resolve_table_references(&statement).map_err(from_datafusion)? {
            if reference.catalog().is_some() {
                return Err(invalid(format_args!("{reference} is not a table's name")));
            }
            let name = TableName::new(reference.schema().unwrap_or(&self.database), reference.table())?;
            if !self.tables.contains_key(&name) {
                let table = self.warehouse.table(&name).await?;
                let has_row_ids = table.acid_format() != AcidFormat::InsertOnly;
                let provider =
                    Arc::new(AcidTableProvider::unbound(table.definition().fields(), has_row_ids, self.strict));
                self.register(&name, &provider, shows_row_ids && has_row_ids).map_err(from_datafusion)?;
                self.tables.insert(name, provider);
            }
        }
        semantics::plan(&self.context, statement, self.strict).await.map_err(from_datafusion)
    }

    /// The query sees a view, which hides the columns that are only carried.
    fn register(
        &self,
        name: &TableName,
        provider: &Arc<AcidTableProvider>,
        row_ids: bool,
    ) -> datafusion::error::Result<()> {
        let visible = provider.fields().iter().map(|field| field.name.as_str()).chain(row_ids.then_some(ROW_ID_COLUMN));
        let scan = LogicalPlanBuilder::scan(
            TableReference::bare(name.to_string()),
            provider_as_source(Arc::clone(provider) as _),
            None,
        )?;
        let view = scan.project(visible.map(|column| Expr::Column(Column::new_unqualified(column))))?.build()?;
        if let Some(catalog) = self.context.catalog(CATALOG).filter(|catalog| catalog.schema(name.database()).is_none())
        {
            catalog.register_schema(name.database(), Arc::new(MemorySchemaProvider::new()))?;
        }
        self.context
            .register_table(
                TableReference::partial(name.database(), name.table()),
                Arc::new(ViewTable::new(view, None)),
            )
            .map(drop)
    }

    pub fn optimize(&self, plan: &LogicalPlan) -> Result<Planned> {
        let (plan, mut reads) = (self.context.state().optimize(plan).map_err(from_datafusion)?, Vec::new());
        let note = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node {
                let table = self.tables.iter().find(|(name, _)| name.to_string() == scan.table_name.table());
                reads.extend(table.map(|(name, provider)| (name.clone(), predicate(&scan.filters, provider.fields()))));
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(note).map_err(from_datafusion)?;
        Ok(Planned { plan, reads })
    }

    /// A plan that reads no table needs no transaction.
    pub async fn run(
        &self,
        planned: &Planned,
        transaction: Option<&Transaction>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        for (name, provider) in
            self.tables.iter().filter(|(name, _)| planned.reads.iter().any(|(read, _)| read == *name))
        {
            transaction.map(|transaction| provider.bind(transaction.snapshot(name)?)).transpose()?;
        }
        let state = self.context.state();
        let physical =
            state.query_planner().create_physical_plan(&planned.plan, &state).await.map_err(from_datafusion)?;
        Ok(execute_stream(physical, state.task_ctx()).map_err(from_datafusion)?.map_err(from_datafusion).boxed())
    }
}
