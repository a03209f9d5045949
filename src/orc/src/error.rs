//! This module defines the crate's error type. Messages do not name the file, because only the caller knows its
//! location.

use arrow::error::ArrowError;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a whole, valid ORC file.
    #[error("damaged ORC file: {0}")]
    Corrupt(String),
    /// The file may be valid, but it uses a feature that this crate does not handle, or exceeds one of its limits.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The caller gave a type, a value or an option that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The caller's function could not read a range of the file. See [`Fetched::on_demand`](crate::Fetched::on_demand).
    #[error(transparent)]
    Read(Box<dyn std::error::Error + Send + Sync>),
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Returns an [`Error::Corrupt`]. `what` follows the words "damaged ORC file: ", so it may call the file "it".
#[cold]
pub(crate) fn corrupt(what: impl Into<String>) -> Error {
    Error::Corrupt(what.into())
}

/// Returns the error for a stream that holds fewer values than the stripe's rows need.
#[cold]
pub(crate) fn ends_early() -> Error {
    corrupt("a stream ends before its last value")
}
