use arrow::error::ArrowError;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a whole, valid ORC file.
    #[error("damaged ORC file: {0}")]
    Corrupt(String),
    /// The file is valid, but uses something that this crate does not handle.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The caller gave a type, a value or an option that cannot be used.
    #[error("{0}")]
    Invalid(String),
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Invalid(error.to_string())
    }
}

#[cold]
pub(crate) fn corrupt(what: impl Into<String>) -> Error {
    Error::Corrupt(what.into())
}

#[cold]
pub(crate) fn ends_early() -> Error {
    corrupt("a stream ends before its last value")
}
