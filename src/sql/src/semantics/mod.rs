//! Hive's types and operators, as expressions that DataFusion evaluates. The binder and `functions` build all their
//! expressions through the `Context` defined here.
//!
//! Every [`Value`] has its Hive type, and every operand is converted here, so DataFusion never chooses a type.

mod arithmetic;
mod cast;
mod comparison;
mod decimal_operation;
mod decimals;
mod dialect;
mod kernel;
mod literals;
mod operators;
mod presented;
mod time_text;
mod types;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::datatypes::DataType;
pub use comparison::{CANONICAL_FLOAT, DEFAULT_PARTITION_NAME, canonical, conjunction, disjunction};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, lit};
pub use decimals::{Digits, MAX_DIGITS};
pub use dialect::{Dialect, MixedList, TimeOfDay};
use hive_acid::{Error, Form, Result, Type};
use hive_acid_orc::Zone;
pub use kernel::{compile, evaluate};
pub use presented::{in_lower_case, presented_field, renamed};
pub use time_text::{TimeUse, complete_local_time, without_offset};
pub use types::{choice_type, comparison_type};

use crate::syntax::tree::Place;

/// The limit on the nodes of an operand that is copied. An operator that uses an operand twice doubles the size of the
/// expression at each level of nesting.
const MAX_COPIED_NODES: usize = 20_000;

/// An expression and its Hive type.
#[derive(Clone, Debug)]
pub struct Value {
    pub expr: Expr,
    /// The Hive type, or `None` for a bare NULL, whose type Hive calls void. DataFusion sees that as a null boolean.
    pub ty: Option<Type>,
    /// If the value is a table's column: the column of the plan that holds it in the stored form, with every digit and
    /// byte, and its type in the table.
    pub stored: Option<(Column, Type)>,
    /// If the value is a partition column of a text type: the same values, with `__HIVE_DEFAULT_PARTITION__` for null.
    pub with_default_name: Option<Box<Expr>>,
}

impl Value {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty: Some(ty), stored: None, with_default_name: None }
    }

    pub fn null() -> Self {
        Self { ty: None, ..Self::condition(lit(ScalarValue::Boolean(None))) }
    }

    /// Creates a boolean value.
    pub fn condition(expr: Expr) -> Self {
        Self::new(expr, Type::Boolean)
    }

    pub fn text(text: &str) -> Self {
        Self::new(lit(text), Type::String)
    }

    pub fn integer(number: i32) -> Self {
        Self::new(lit(number), Type::Int)
    }

    /// Creates a value of the same type from another expression.
    pub fn with_expr(&self, expr: Expr) -> Self {
        Self { expr, ty: self.ty.clone(), stored: None, with_default_name: None }
    }

    pub fn has_type(&self, test: impl FnOnce(&Type) -> bool) -> bool {
        self.ty.as_ref().is_some_and(test)
    }

    pub fn type_or(&self, type_of_null: Type) -> Type {
        self.ty.clone().unwrap_or(type_of_null)
    }

    pub fn type_name(&self) -> String {
        self.ty.as_ref().map_or("NULL".to_owned(), Type::to_string)
    }

    pub fn arrow_type(&self) -> DataType {
        self.type_or(Type::Boolean).to_arrow(Form::Presented)
    }

    /// Returns the string, if the value is a string literal.
    pub fn as_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    /// Returns the number, if the value is an integer literal.
    pub fn as_integer(&self) -> Option<i64> {
        let literal = self.expr.as_literal().filter(|_| self.has_type(Type::is_integer))?;
        literal.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    /// Returns a copy, for an operator that needs its operand more than once. Fails if the expression is too large,
    /// or if it is random, since each copy would then get another value.
    pub fn repeated(&self) -> Result<Self> {
        if self.expr.is_volatile() {
            return Err(Error::unsupported(
                "a random value that an operator needs twice, unless a subquery selects it,",
            ));
        }
        let mut nodes = 0;
        let count = |_: &Expr| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        };
        match self.expr.apply(count).is_ok() && nodes <= MAX_COPIED_NODES {
            true => Ok(self.clone()),
            false => Err(Error::invalid(
                "operators that repeat an operand, such as BETWEEN and coalesce, are nested too deeply",
            )),
        }
    }
}

/// What an expression can learn of the session. Outside a statement there is no user and no database.
#[derive(Clone, Debug)]
pub struct SessionValues {
    /// The zone of `current_timestamp`, and of the functions of Unix time.
    pub zone: Zone,
    pub user: Option<String>,
    pub database: Option<String>,
}

/// What the meaning of an expression depends on, besides its operands.
#[derive(Clone, Debug)]
pub struct Context {
    pub dialect: &'static Dialect,
    /// Whether the values will be written to a table, so that an expression must not drop a digit or a byte of them.
    pub is_strict: bool,
    /// When the statement began, as the time since 1970.
    pub now: Duration,
    /// The text that an error quotes if it happens while rows are computed.
    pub place: Place,
    pub session: Arc<SessionValues>,
    /// The name of the function that is being bound, which names its kernel.
    pub function: &'static str,
}

impl Context {
    pub fn new(dialect: &'static Dialect, is_strict: bool) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let session = Arc::new(SessionValues { zone: Zone::UTC, user: None, database: None });
        Self { dialect, is_strict, now, place: Place::default(), session, function: "" }
    }

    /// Returns the context for a call of `function`.
    pub fn calling(&self, function: &'static str) -> Self {
        Self { function, ..self.clone() }
    }

    /// Returns the context for the expression at `place`.
    pub fn at(&self, place: &Place) -> Self {
        Self { place: place.clone(), ..self.clone() }
    }
}

/// Turns the operands of an operator or a function into an array. The parser has already checked their number.
pub fn exactly<const N: usize>(operands: Vec<Value>) -> Result<[Value; N]> {
    operands.try_into().map_err(|_| Error::invalid(format_args!("{N} operands are needed")))
}
