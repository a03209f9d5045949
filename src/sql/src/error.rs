//! Our errors pass through DataFusion and come out as they went in.

use std::fmt::Display;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use hive_acid::{Error, ErrorKind};

pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

pub fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("{what} is not supported"))
}

pub fn external(error: impl Into<Error>) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    let root = error.find_root();
    if let DataFusionError::External(inner) = root
        && let Some(own) = inner.downcast_ref::<Error>()
    {
        return own.clone();
    }
    let kind = match root {
        DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
        DataFusionError::IoError(_) | DataFusionError::ResourcesExhausted(_) => ErrorKind::Failed,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, root.message().lines().next().unwrap_or_default())
}

pub fn from_parser(error: ParserError) -> Error {
    match error {
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            invalid(format_args!("syntax error: {message}"))
        }
        ParserError::RecursionLimitExceeded => invalid("the statement is nested too deeply"),
    }
}
