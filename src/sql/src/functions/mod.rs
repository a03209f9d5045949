//! Hive's functions. One that is not in these tables is refused.

pub mod aggregates;
mod conditions;
mod dates;
mod java_regex;
pub mod nested;
mod numbers;
pub mod patterns;
mod strings;
mod windows;

use std::ops::RangeInclusive;

use aggregates::Aggregator;
use hive_acid::{Error, Result};

use crate::semantics::{Context, Value};
use crate::syntax::tree::Call;

/// The upper end of the number of arguments, for a function that takes any number.
const ANY: usize = usize::MAX;

type Scalar = fn(&Context, Vec<Value>) -> Result<Value>;
type OverRows = fn(&mut Aggregator, Vec<Value>) -> Result<Value>;

/// A function's names with spaces between them, how many arguments it takes, and what makes its value from them.
type Entry<Definition> = (&'static str, RangeInclusive<usize>, Definition);

#[derive(Clone, Copy)]
pub enum Function {
    Scalar(Scalar),
    /// An aggregate is computed for each group, or with OVER for each row's frame.
    Aggregate(OverRows),
    /// A window function needs OVER.
    Window(OverRows),
}

pub fn find(call: &Call) -> Result<Function> {
    fn look_up<Definition: Copy>(table: &[Entry<Definition>], call: &Call) -> Option<Definition> {
        let has_name = |names: &str| names.split(' ').any(|name| name == call.name);
        let entry = table.iter().find(|(names, count, _)| has_name(names) && count.contains(&call.arguments.len()));
        entry.map(|(.., definition)| *definition)
    }
    let scalars = [conditions::ALL, dates::ALL, nested::ALL, numbers::ALL, patterns::ALL, strings::ALL];
    let function = (scalars.into_iter().find_map(|table| look_up(table, call)).map(Function::Scalar))
        .or_else(|| look_up(aggregates::ALL, call).map(Function::Aggregate))
        .or_else(|| look_up(windows::ALL, call).map(Function::Window));
    let name = &call.name;
    match function {
        None => {
            Err(Error::unsupported(format_args!("the function {name}({})", vec!["…"; call.arguments.len()].join(", "))))
        }
        Some(Function::Scalar(_) | Function::Window(_)) if call.is_distinct => {
            Err(Error::invalid(format_args!("{name} is no aggregate, and takes no DISTINCT")))
        }
        Some(_) if call.ignores_nulls && !["first_value", "last_value"].contains(&name.as_str()) => {
            Err(Error::unsupported(format_args!("{name} with IGNORE NULLS")))
        }
        Some(Function::Scalar(_)) if call.window.is_some() => Err(Error::invalid(format_args!("{name} takes no OVER"))),
        Some(Function::Window(_)) if call.window.is_none() => Err(Error::invalid(format_args!("{name} needs OVER"))),
        Some(function) => Ok(function),
    }
}

/// The argument of a function that takes one.
fn only(arguments: Vec<Value>) -> Result<Value> {
    crate::semantics::exactly(arguments).map(|[argument]| argument)
}
