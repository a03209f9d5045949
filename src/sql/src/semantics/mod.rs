//! Where DataFusion and Hive differ, this gives Hive's result or refuses the expression.

mod arithmetic;
mod cast;
mod comparison;
mod decimal_division;
mod functions;
mod rewrite;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Field as ArrowField;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::prelude::{SessionConfig, SessionContext};
use hive_acid::internal::hive_type;
use hive_acid::{Field, Form, Type};
pub use rewrite::rewrite;

/// Names a column's Hive type where its Arrow type does not tell it.
const TYPE_KEY: &str = "hive.type";

pub const CATALOG: &str = "hive";

/// In a `strict` context, a cast that would drop a timestamp's digits fails.
pub fn context(database: &str, strict: bool) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_default_catalog_and_schema(CATALOG, database);
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    // It trips over the metadata of fields.
    options.execution.skip_physical_aggregate_schema_check = true;

    let cast = cast::Cast::new(strict);
    let own: Arc<dyn ExprPlanner> = Arc::new(arithmetic::Arithmetic(cast.clone()));
    let planners = [own].into_iter().chain(SessionStateDefaults::default_expr_planners()).collect();
    let mut state =
        SessionStateBuilder::new().with_config(config).with_default_features().with_expr_planners(planners).build();
    state.register_udf(cast.function())?;
    state.register_udf(functions::size())?;
    state.register_function_rewrite(Arc::new(comparison::Comparisons(cast)))?;
    Ok(SessionContext::new_with_state(state))
}

pub fn presented_field(field: &Field) -> ArrowField {
    let arrow = field.to_arrow(Form::Presented);
    match hive_type(arrow.data_type()).is_ok_and(|ty| ty == field.ty) || matches!(field.ty, Type::Varchar(_)) {
        true => arrow,
        false => arrow.with_metadata(HashMap::from([(TYPE_KEY.to_owned(), field.ty.to_string())])),
    }
}

/// The Hive type of a column or an expression.
pub fn type_of(field: &ArrowField) -> hive_acid::Result<Type> {
    let declared = field.metadata().get(TYPE_KEY).and_then(|ty| ty.parse::<Type>().ok());
    declared
        .filter(|ty| ty.to_arrow(Form::Presented) == *field.data_type())
        .map_or_else(|| hive_type(field.data_type()), Ok)
}
