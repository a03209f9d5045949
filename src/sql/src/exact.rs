//! Carries a column from its table to the top of a plan untouched, beside the presented one that expressions use.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SubqueryAlias, Union};
use hive_acid::Type;
use hive_acid::internal::row_id_field;

use crate::provider::{AcidTableProvider, stored_twin};

#[derive(Clone, Copy)]
pub enum Cargo {
    /// The column's own values, in the stored form.
    Stored,
    /// The ids of the rows that it is from.
    RowId,
}

/// The plan with one more column, named `name`, and its type; if column number `column` is a table's own.
pub fn carry(plan: &LogicalPlan, column: usize, cargo: Cargo, name: &str) -> Result<Option<(LogicalPlan, Type)>> {
    let below = |input: &LogicalPlan, column| carry(input, column, cargo, name);
    match plan {
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let Expr::Column(source) = expr[column].clone().unalias_nested().data else { return Ok(None) };
            let found = match input.as_ref() {
                LogicalPlan::TableScan(scan) => {
                    let provider = source_as_provider(&scan.source)?;
                    let field = provider
                        .downcast_ref::<AcidTableProvider>()
                        .and_then(|table| table.fields().iter().find(|field| field.name == source.name));
                    field.map(|field| match cargo {
                        Cargo::Stored => (input.as_ref().clone(), field.ty.clone(), stored_twin(&field.name)),
                        Cargo::RowId => (input.as_ref().clone(), row_id_field().ty, row_id_field().name),
                    })
                }
                input => below(input, input.schema().index_of_column(&source)?)?
                    .map(|(input, ty)| (input, ty, name.to_owned())),
            };
            let Some((input, ty, own_name)) = found else { return Ok(None) };
            let Ok(field) = input.schema().qualified_field_with_unqualified_name(&own_name) else { return Ok(None) };
            let expr = expr.iter().cloned().chain([Expr::Column(Column::from(field)).alias(name)]).collect();
            Ok(Some((LogicalPlan::Projection(Projection::try_new(expr, Arc::new(input))?), ty)))
        }
        LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. }) => {
            let Some((input, ty)) = below(input, column)? else { return Ok(None) };
            Ok(Some((LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(input), alias.clone())?), ty)))
        }
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Join(_) => {
            let wanted = Column::from(plan.schema().qualified_field(column));
            let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
            let place = inputs
                .iter()
                .enumerate()
                .find_map(|(side, input)| Some((side, input.schema().maybe_index_of_column(&wanted)?)));
            let Some((side, column)) = place else { return Ok(None) };
            let Some((input, ty)) = below(&inputs[side], column)? else { return Ok(None) };
            inputs[side] = input;
            Ok(Some((plan.with_new_exprs(plan.expressions(), inputs)?, ty)))
        }
        LogicalPlan::Union(union) => {
            let carried = union.inputs.iter().map(|input| below(input, column)).collect::<Result<Option<Vec<_>>>>()?;
            let (inputs, types): (Vec<_>, Vec<_>) =
                carried.into_iter().flatten().map(|(input, ty)| (Arc::new(input), ty)).unzip();
            let Some(ty) = types.first().filter(|first| types.iter().all(|ty| ty == *first)) else { return Ok(None) };
            Ok(Some((LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?), ty.clone())))
        }
        _ => Ok(None),
    }
}
