//! This module defines the error type of every crate from `storage` up. An error's [`ErrorKind`] tells the caller what
//! to do next. As an error travels up, callers add the location of the file and the operation that failed.

use std::fmt::{self, Display};
use std::sync::Arc;

/// What went wrong, sorted by what the caller should do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, a value, a type or a setting is wrong. Fix the input.
    Invalid,
    /// A table, a database or a file does not exist. Fix the input.
    NotFound,
    /// The name of a new table, database or file is in use. Fix the input.
    AlreadyExists,
    /// The layout, the type or the server is not supported. Use another way.
    Unsupported,
    /// Another transaction came first, and nothing was changed. Try again at once.
    Conflict,
    /// Others held a lock or kept a transaction open for too long, and no row was changed. Try again later.
    Blocked,
    /// The Metastore cannot be reached, and nothing was committed. Try again once it answers.
    Unavailable,
    /// A commit was sent, and may or may not have happened. Find out which before repeating the work.
    OutcomeUnknown,
    /// The file or directory at [`Error::location`] is damaged. Repair it.
    Damaged,
    /// The file system or the Metastore refused or failed.
    Failed,
}

/// An error of `hive-acid`. It prints as one line: `LOCATION: message`, or only the message if it has no location.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    location: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Creates an error of the given kind. Line breaks in the message are escaped, so that it stays one line.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string().replace('\n', "\\n").replace('\r', "\\r");
        Self { kind, message, location: None, source: None }
    }

    /// Creates an error that has the message of another library's error, and keeps that error as its source.
    pub fn from_source(kind: ErrorKind, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(kind, &source).with_source(source)
    }

    /// Wraps another library's error as [`Self::from_source`] does, with the kind [`ErrorKind::Failed`].
    pub fn external(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::from_source(ErrorKind::Failed, source)
    }

    /// Keeps the error that has caused this one, for [`source`](std::error::Error::source). The message stays as it is.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// The kind of the error, which tells the caller what to do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file or directory that the error is about.
    pub fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    /// Sets the file or directory that the error is about, unless the error has one already.
    #[must_use]
    pub fn at(mut self, location: impl Display) -> Self {
        self.location.get_or_insert_with(|| location.to_string());
        self
    }

    /// Puts the operation that failed before the message, as `context: message`.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self { message: Self::new(self.kind, format_args!("{context}: {}", self.message)).message, ..self }
    }

    /// Removes the location, so that it is not printed or so that [`Self::at`] can set another.
    pub fn without_location(self) -> Self {
        Self { location: None, ..self }
    }

    /// Creates an error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Creates an error of the kind [`ErrorKind::Unsupported`], whose message is `what` and then "is not supported".
    pub fn unsupported(what: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, format_args!("{what} is not supported"))
    }

    /// Creates an error of the kind [`ErrorKind::Conflict`].
    pub fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Creates an error of the kind [`ErrorKind::Damaged`].
    pub fn damaged(message: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// Creates an error of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{location}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            _ => ErrorKind::Failed,
        };
        Self::from_source(kind, error)
    }
}

impl From<hive_acid_orc::Error> for Error {
    fn from(error: hive_acid_orc::Error) -> Self {
        let kind = match error {
            hive_acid_orc::Error::Read(cause) => {
                return cause.downcast::<Self>().map_or_else(|other| Self::failed(other.to_string()), |cause| *cause);
            }
            hive_acid_orc::Error::Corrupt(_) => ErrorKind::Damaged,
            hive_acid_orc::Error::Unsupported(_) => ErrorKind::Unsupported,
            _ => ErrorKind::Invalid,
        };
        Self::from_source(kind, error)
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, error) => error.into(),
            other => Self::from_source(ErrorKind::Invalid, other),
        }
    }
}

/// Turns an error of the kind [`ErrorKind::NotFound`] into `None`, and passes any other result on.
pub fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Runs `list_and_read` again each time that it fails because a file or directory has disappeared.
///
/// This is for work that lists a directory and then reads files that no lock protects, so that a cleaner or their
/// writer may remove them in between. A location that is not found twice is really missing, and its error is returned.
pub fn again_if_removed<T>(mut list_and_read: impl FnMut() -> Result<T>) -> Result<T> {
    let mut missed = std::collections::BTreeSet::new();
    loop {
        match list_and_read() {
            Err(error) if error.kind() == ErrorKind::NotFound && missed.insert(error.location().map(str::to_owned)) => {
            }
            outcome => return outcome,
        }
    }
}

/// Returns the message of the innermost source of `error`. The outer messages of an HTTP client say little, and can
/// repeat a URL that holds a token.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Adds a location to the error of a result.
pub trait At<T> {
    /// Converts the error, if there is one, and sets its location as [`Error::at`] does.
    fn at(self, location: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, location: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(location))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn the_source_outlasts_a_location_and_a_context() {
        let error = Error::from(io::Error::from(io::ErrorKind::StorageFull)).at("/t").context("cannot write");
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    }
}
