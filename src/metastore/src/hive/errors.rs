//! This module converts Thrift's errors and Hive's exceptions into errors of the right kind, and tells which of them
//! leave a connection unusable.

use std::fmt::Display;

use hive_acid_common::{Error, ErrorKind};
use hive_metastore_thrift as wire;

/// Converts the error of a call. A broken connection is `Unavailable`, and each of Hive's exceptions has its kind.
pub fn of_call(metastore: impl Display, error: thrift::Error) -> Error {
    let thrift::Error::User(exception) = &error else {
        let kind = if breaks_connection(&error) { ErrorKind::Unavailable } else { ErrorKind::Failed };
        return Error::new(kind, format_args!("{metastore} failed: {}", reason(&error)));
    };
    macro_rules! by_exception {
            ($($exception:ident => $kind:ident),+) => {
                None$(.or_else(|| Some((ErrorKind::$kind, exception.downcast_ref::<wire::$exception>()?.message.clone()?))))+
            };
        }
    let known = by_exception!(
        NoSuchObjectException => NotFound,
        AlreadyExistsException => AlreadyExists,
        InvalidObjectException => Invalid,
        InvalidOperationException => Invalid,
        TxnAbortedException => Conflict,
        NoSuchTxnException => Conflict,
        NoSuchLockException => Conflict,
        TxnOpenException => Invalid,
        MetaException => Failed
    );
    let (kind, message) = known.unwrap_or_else(|| (ErrorKind::Failed, format!("{exception:?}")));
    // Keep only the first line, because the rest is a Java stack trace.
    Error::new(kind, format_args!("{metastore} says: {}", message.lines().next().unwrap_or_default()))
}

/// Whether the connection must be dropped after this error, because a reply or a request may have been left half read.
pub fn breaks_connection(error: &thrift::Error) -> bool {
    use thrift::ApplicationErrorKind::{BadSequenceId, InvalidMessageType, ProtocolError, WrongMethodName};
    match error {
        thrift::Error::Transport(_) | thrift::Error::Protocol(_) => true,
        thrift::Error::Application(error) => {
            matches!(error.kind, BadSequenceId | InvalidMessageType | WrongMethodName | ProtocolError)
        }
        thrift::Error::User(_) => false,
    }
}

/// Whether the server does not have the method that was called. The connection stays usable after this error.
pub fn is_unknown_method(error: &thrift::Error) -> bool {
    matches!(error, thrift::Error::Application(error) if error.kind == thrift::ApplicationErrorKind::UnknownMethod)
}

/// Whether the server has the method, but could not read the request, and so has not run the method.
pub fn is_malformed_request(error: &thrift::Error) -> bool {
    matches!(error, thrift::Error::Application(error) if error.kind == thrift::ApplicationErrorKind::ProtocolError)
}

/// Describes a Thrift error in one line.
pub fn reason(error: &thrift::Error) -> String {
    let would_block = std::io::Error::from(rustix::io::Errno::AGAIN).to_string();
    match error {
        thrift::Error::Transport(error) if error.kind == thrift::TransportErrorKind::EndOfFile => {
            "the server closed the connection".into()
        }
        thrift::Error::Transport(error) if error.message == would_block => "the server did not answer in time".into(),
        thrift::Error::Transport(error) => error.message.clone(),
        thrift::Error::Protocol(error) => {
            format!("the server's answer is not Thrift as it is configured here ({})", error.message)
        }
        thrift::Error::Application(error) => error.message.lines().next().unwrap_or_default().to_owned(),
        thrift::Error::User(exception) => format!("{exception:?}"),
    }
}
