//! Lists the rules of DataFusion's optimizer that the engine uses. `compat-tests/random_sql` checks that they change no
//! result, and `SET hive-acid.optimizer.skip` turns them off by name.
//!
//! All other rules are left out. `simplify_expressions` mishandles nulls in lists and the casts of decimals, and the
//! rules for subqueries have nothing to do, because the binder has already turned subqueries into joins.

use std::sync::Arc;

use datafusion::optimizer::{
    OptimizerRule, {self},
};
use datafusion::physical_optimizer::{
    PhysicalOptimizerRule, {self},
};
use hive_acid::{Error, Result};

use super::Strategy;
use super::barriers::AddBarriers;
use super::filters::SafePushDownFilter;
use super::joins::ExtractPlainKeys;

/// The name of our rule that moves the conditions of a correlated subquery into its join.
pub const SUBQUERY_SHORTCUTS: &str = "subquery_shortcuts";
/// The name of our rule that makes the smaller side of a join the one that is held in memory.
pub const BUILD_ON_SMALL_SIDE: &str = "build_on_small_side";
/// The name of our rule that chooses the order of inner joins.
pub const JOIN_ORDER: &str = "join_order";
/// The name of our rule that gives the keys of a join's build side to the scans of its other side.
pub const RUNTIME_FILTERS: &str = "runtime_filters";
/// The name under which hash tables can be skipped, so that joins and DISTINCT aggregates always sort.
pub const HASH_TABLES: &str = "hash_tables";
const ALL: &str = "all";

type Logical = Arc<dyn OptimizerRule + Send + Sync>;
type Physical = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// The rules that `SET hive-acid.optimizer.skip` has named.
#[derive(Clone, Debug, Default)]
pub struct SkippedRules(Vec<String>);

impl SkippedRules {
    /// Parses a list of rule names with commas between them, or `all`.
    pub fn parse(list: &str) -> Result<Self> {
        let of_datafusion = logical(&Self::default());
        let known: Vec<&str> = of_datafusion
            .iter()
            .map(|rule| rule.name())
            .chain([SUBQUERY_SHORTCUTS, JOIN_ORDER, BUILD_ON_SMALL_SIDE, RUNTIME_FILTERS, HASH_TABLES, ALL])
            .collect();
        let names: Vec<String> = list.split(',').filter(|name| !name.is_empty()).map(str::to_lowercase).collect();
        match names.iter().find(|name| !known.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::invalid(format_args!("the optimizer has no rule {name}; it has {}", known.join(", "))))
            }
            None => Ok(Self(names)),
        }
    }

    pub fn are_all(&self) -> bool {
        self.0.iter().any(|name| name == ALL)
    }

    /// Whether `rule` is skipped. `all` covers every rule except `hash_tables`.
    pub fn has(&self, rule: &str) -> bool {
        self.0.iter().any(|name| name == rule) || self.are_all() && rule != HASH_TABLES
    }
}

/// Returns the logical optimizer's rules that are not skipped, in the order in which they run.
pub fn logical(skipped: &SkippedRules) -> Vec<Logical> {
    let mut rules: Vec<Logical> = vec![
        Arc::new(ExtractPlainKeys::default()),
        Arc::new(optimizer::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(optimizer::eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(optimizer::push_down_limit::PushDownLimit::new()),
        Arc::new(SafePushDownFilter::default()),
        Arc::new(optimizer::common_subexpr_eliminate::CommonSubexprEliminate::new()),
        Arc::new(optimizer::optimize_projections::OptimizeProjections::new()),
    ];
    rules.retain(|rule| !skipped.has(rule.name()));
    rules
}

/// Returns the physical optimizer's rules. All but three are needed to run a plan at all, since they add its sorts and
/// spread it over the cores. Only `all` skips those three.
pub(super) fn physical(skipped: &SkippedRules, strategy: Strategy) -> Vec<Physical> {
    use physical_optimizer::output_requirements::OutputRequirements;
    let needed: [Physical; 4] = [
        Arc::new(AddBarriers),
        Arc::new(OutputRequirements::new_add_mode()),
        Arc::new(physical_optimizer::ensure_requirements::EnsureRequirements::new()),
        Arc::new(OutputRequirements::new_remove_mode()),
    ];
    let mut faster: Vec<Physical> = vec![
        Arc::new(physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate::new()),
        Arc::new(physical_optimizer::limit_pushdown::LimitPushdown::new()),
    ];
    // This rule renumbers the columns below a sort-merge join, and leaves the join's condition with the old numbers.
    if strategy == Strategy::Hashing {
        faster.push(Arc::new(physical_optimizer::projection_pushdown::ProjectionPushdown::new()));
    }
    let last: [Physical; 2] = [
        Arc::new(physical_optimizer::ensure_coop::EnsureCooperative::new()),
        Arc::new(physical_optimizer::sanity_checker::SanityCheckPlan::new()),
    ];
    needed.into_iter().chain(faster.into_iter().filter(|_| !skipped.are_all())).chain(last).collect()
}
