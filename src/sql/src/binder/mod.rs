//! Turns a syntax tree into one of DataFusion's logical plans. It takes the types and the meaning of expressions from
//! `semantics` and `functions`, and its plans go to `engine`.
//!
//! The binder resolves every name to a column whose name in the plan is unique, such as `id#7`, so that no rule of the
//! optimizer can mistake one table's column for another's. Its plans have only scans, values, projections, filters,
//! joins, plain aggregates, windows, unnests, unions, sorts and limits. It rewrites subqueries and everything else into those.

mod correlation;
mod expression;
mod factoring;
mod from;
mod grouping;
mod lateral;
mod names;
pub mod plans;
mod query;
mod renamings;
mod rows;
mod sample;
mod schema_index;
mod set_operations;
mod subquery;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use grouping::{AggregateCall, GroupingCall};
use hive_acid::{Error, Result, TableDefinition};
pub use renamings::merge_renamings;
use schema_index::SchemaIndex;
use subquery::Subquery;
use windows::WindowCall;

use crate::provider::AcidTableProvider;
use crate::semantics::{Context, Value};
use crate::syntax::tree::{TableSource, Window};

/// The limit on the columns of all the nodes of a plan. A query that WITH names is planned again at each use, so a plan
/// can grow much faster than its statement.
const MAX_COLUMNS: usize = 2_000_000;

/// A table that a statement names, ready to be scanned.
pub struct OpenTable {
    pub source: TableSource,
    pub provider: Arc<AcidTableProvider>,
    /// The definition, if the source is a table.
    pub definition: Option<TableDefinition>,
}

/// A plan, and the names by which a statement refers to its columns.
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<NamedColumn>,
}

/// A column that an expression can name, with the database and the table or alias that can qualify it.
#[derive(Clone)]
pub struct NamedColumn {
    pub database: Option<String>,
    pub table: Option<String>,
    pub name: String,
    /// The column's type, and the expression that refers to it in the plan.
    pub value: Value,
    pub visibility: Visibility,
}

/// How a query can select a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Shown,
    /// The column can be named, but `*` leaves it out. `ROW__ID` is such a column.
    Hidden,
    /// The column must be qualified by its table, because USING has merged it with the other side's column of that
    /// name.
    Merged,
}

impl NamedColumn {
    pub fn new(name: &str, value: Value) -> Self {
        Self { database: None, table: None, name: name.to_owned(), value, visibility: Visibility::Shown }
    }
}

/// The clause that is being bound, which decides whether an expression may have aggregates and windows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Clause {
    /// WHERE, ON, GROUP BY, or the argument of an aggregate.
    #[default]
    PerRow,
    Having,
    /// The arguments and the keys of a window, which may have aggregates.
    InWindow,
    Select,
    /// ORDER BY, where an alias takes precedence over a column.
    OrderBy,
}

/// The scope of one SELECT: what its expressions can name, and the subqueries, aggregates and windows that they use.
/// Such uses are collected while the expressions are bound, and added to the plan afterwards.
#[derive(Default)]
struct Block {
    /// The columns of the FROM clause.
    columns: Vec<NamedColumn>,
    /// The positions in `columns` of those with each name.
    positions: HashMap<String, Vec<usize>>,
    /// The results of the SELECT list, which the later clauses can name.
    aliases: Vec<NamedColumn>,
    /// The keys of GROUP BY. HAVING prefers them to an alias.
    group_keys: Vec<Expr>,
    named_windows: Vec<(String, Window)>,
    clause: Clause,
    subqueries: Vec<Subquery>,
    aggregates: Vec<AggregateCall>,
    groupings: Vec<GroupingCall>,
    windows: Vec<WindowCall>,
}

/// Binds the queries and expressions of one statement.
pub struct Binder<'a> {
    context: Context,
    tables: &'a [OpenTable],
    /// Whether a correlated subquery's conditions may be moved into its join. If not, the subquery is computed for each
    /// distinct outer value. That is slower, and the random statements check the shortcut against it.
    takes_shortcuts: bool,
    /// How many column names have been generated, which is also the number in the latest name.
    columns_made: usize,
    /// The scope of the SELECT that is being bound.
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

    /// Generates a name that no other column of the plan has.
    fn new_name(&mut self, label: &str) -> String {
        self.columns_made += 1;
        format!("{}#{}", label_of(label), self.columns_made)
    }

    fn check_size(&self) -> Result<()> {
        match self.columns_made > MAX_COLUMNS {
            true => Err(Error::invalid(format_args!(
                "the statement is too large: its queries have more than {MAX_COLUMNS} columns in total"
            ))),
            false => Ok(()),
        }
    }

    /// Runs `bind` in a new scope that has these columns. Also returns the scope, with what the expressions added to
    /// it.
    fn in_block<T>(
        &mut self,
        columns: Vec<NamedColumn>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Block)> {
        let outer = std::mem::replace(&mut self.block, Block::new(columns));
        self.outer_blocks.push(outer);
        let bound = bind(self);
        let block = std::mem::replace(&mut self.block, self.outer_blocks.pop().unwrap_or_default());
        Ok((bound?, block))
    }

    /// Runs `bind` with `clause` as the current clause.
    fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.block.clause, clause);
        let bound = bind(self);
        self.block.clause = before;
        bound
    }

    /// Projects `plan` to `outputs`, under new names. A value keeps its stored form and its variant with the default
    /// partition's name, if `plan` still has the columns for them.
    fn output(&mut self, plan: LogicalPlan, outputs: Vec<NamedColumn>) -> Result<Relation> {
        let index = SchemaIndex::new(&plan);
        let mut projected = Vec::new();
        let mut columns = Vec::new();
        for mut output in outputs {
            let mut renamed = |expr: Expr| {
                let name = self.new_name(&output.name);
                projected.push((name.clone(), expr));
                plans::column_named(&name)
            };
            let is_there = |column: &_| index.has_column(column);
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

/// Strips the number from a column's name in the plan, which leaves the name that the statement uses.
fn label_of(name: &str) -> &str {
    name.rsplit_once('#').map_or(name, |(label, _)| label)
}
