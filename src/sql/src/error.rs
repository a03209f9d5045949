//! Our errors pass through DataFusion and come out as they went in. DataFusion's errors are put into words that a user can act on.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use hive_acid::{Error, ErrorKind};

pub fn external(error: impl Into<Error>) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

pub fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    tracing::debug!("DataFusion has failed: {error}");
    match error.find_root() {
        DataFusionError::External(inner) if let Some(ours) = inner.downcast_ref::<Error>() => ours.clone(),
        DataFusionError::ResourcesExhausted(_) => Error::failed(
            "a step of the statement needs more memory than its limit, and cannot spill to disk: raise --memory",
        ),
        DataFusionError::IoError(cause) => Error::failed(format_args!("a temporary file has failed: {cause}")),
        DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::IoError(_, cause) => Error::failed(format_args!("a temporary file has failed: {cause}")),
            ArrowError::ArithmeticOverflow(_) | ArrowError::ComputeError(_) => {
                Error::invalid("a result does not fit its type")
            }
            _ => cannot_run(),
        },
        // These are about a value, such as a length for `repeat` that is too great.
        DataFusionError::Execution(message) => Error::invalid(message),
        _ => cannot_run(),
    }
}

/// DataFusion's message would be about its plan, and not about the user's statement.
fn cannot_run() -> Error {
    Error::new(ErrorKind::Unsupported, "hive-acid cannot run this combination of clauses and types")
}
