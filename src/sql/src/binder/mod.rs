//! From a syntax tree to one of DataFusion's logical plans.
//!
//! The binder resolves every name to a column whose name in the plan is unique, such as `id#7`, so that no rule of the
//! optimizer can mistake one table's column for another's. Its plans have only scans, values, projections, filters,
//! joins, plain aggregates, windows, unions, sorts and limits: it turns subqueries and the rest into those itself.

mod correlation;
mod expression;
mod from;
mod grouping;
mod names;
pub mod plans;
mod query;
mod rows;
mod set_operations;
mod subquery;
mod windows;

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use grouping::AggregateCall;
use hive_acid::{Error, Result};
use subquery::Subquery;
use windows::WindowCall;

use crate::provider::AcidTableProvider;
use crate::semantics::{Context, Value};
use crate::syntax::tree::{TableSource, Window};

/// A named query is planned anew at each use, so a plan can grow much faster than its statement.
const MOST_COLUMNS: usize = 2_000_000;

/// A table that a statement names, ready to be scanned.
pub struct OpenTable {
    pub source: TableSource,
    pub provider: Arc<AcidTableProvider>,
    /// The names of its partition columns.
    pub partition_columns: Vec<String>,
}

/// A plan, and what a statement calls its columns.
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<NamedColumn>,
}

#[derive(Clone)]
pub struct NamedColumn {
    pub database: Option<String>,
    pub table: Option<String>,
    pub name: String,
    /// The value's expression is a column of the plan.
    pub value: Value,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Shown,
    /// `*` leaves it out, as it does `ROW__ID`.
    Hidden,
    /// The column needs its table's name, because USING has merged it with its namesake.
    Merged,
}

impl NamedColumn {
    pub fn new(name: &str, value: Value) -> Self {
        Self { database: None, table: None, name: name.to_owned(), value, visibility: Visibility::Shown }
    }
}

/// The clause that is being bound, which decides what an expression may have.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Clause {
    /// WHERE, ON, GROUP BY, or the argument of an aggregate.
    #[default]
    OfRows,
    Having,
    /// The arguments and the keys of a window, which may have aggregates.
    OfWindow,
    Select,
    /// Here an alias takes precedence over a column.
    OrderBy,
}

/// What the expressions of one SELECT can name, and what they have asked to be computed before them.
#[derive(Default)]
struct Block {
    columns: Vec<NamedColumn>,
    aliases: Vec<NamedColumn>,
    /// The keys of GROUP BY. HAVING prefers them to an alias.
    group_keys: Vec<Expr>,
    named_windows: Vec<(String, Window)>,
    clause: Clause,
    subqueries: Vec<Subquery>,
    aggregates: Vec<AggregateCall>,
    windows: Vec<WindowCall>,
}

pub struct Binder<'a> {
    context: Context,
    tables: &'a [OpenTable],
    /// Whether a correlated subquery's conditions may be moved into its join. If not, the subquery is computed for each
    /// distinct outer value, which is slower and is what the random statements compare with.
    takes_shortcuts: bool,
    columns_made: usize,
    block: Block,
    /// The blocks of the enclosing queries, the outermost first.
    outer_blocks: Vec<Block>,
}

impl<'a> Binder<'a> {
    pub fn new(context: Context, tables: &'a [OpenTable], takes_shortcuts: bool) -> Self {
        Self { context, tables, takes_shortcuts, columns_made: 0, block: Block::default(), outer_blocks: Vec::new() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A name that no other column of the plan has.
    fn new_name(&mut self, label: &str) -> String {
        self.columns_made += 1;
        format!("{}#{}", label_of(label), self.columns_made)
    }

    fn check_size(&self) -> Result<()> {
        match self.columns_made > MOST_COLUMNS {
            true => {
                Err(Error::invalid(format_args!("the statement has more than {MOST_COLUMNS} columns in all its parts")))
            }
            false => Ok(()),
        }
    }

    /// Runs `bind` with these columns in scope, and gives what its expressions have asked for.
    fn in_block<T>(
        &mut self,
        columns: Vec<NamedColumn>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Block)> {
        let outer = std::mem::replace(&mut self.block, Block { columns, ..Block::default() });
        self.outer_blocks.push(outer);
        let bound = bind(self);
        let block = std::mem::replace(&mut self.block, self.outer_blocks.pop().unwrap_or_default());
        Ok((bound?, block))
    }

    fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.block.clause, clause);
        let bound = bind(self);
        self.block.clause = before;
        bound
    }

    /// A relation with only these values as its columns. Each keeps the columns that accompany it.
    fn output(&mut self, plan: LogicalPlan, outputs: Vec<NamedColumn>) -> Result<Relation> {
        let mut projected = Vec::new();
        let mut columns = Vec::new();
        for mut output in outputs {
            let mut renamed = |expr: Expr| {
                let name = self.new_name(&output.name);
                projected.push((name.clone(), expr));
                plans::column_named(&name)
            };
            let is_there = |column: &_| plan.schema().has_column(column);
            let Value { expr, ty, stored, with_default_name } = output.value;
            output.value = Value {
                expr: renamed(expr).into(),
                ty,
                stored: stored.filter(|(column, _)| is_there(column)).map(|(column, ty)| (renamed(column.into()), ty)),
                with_default_name: with_default_name
                    .filter(|named| named.column_refs().into_iter().all(is_there))
                    .map(|named| Box::new(renamed(*named).into())),
            };
            columns.push(output);
        }
        self.check_size()?;
        Ok(Relation { plan: plans::project(plan, projected)?, columns })
    }
}

/// What the statement calls a column of the plan.
fn label_of(name: &str) -> &str {
    name.rsplit_once('#').map_or(name, |(label, _)| label)
}
