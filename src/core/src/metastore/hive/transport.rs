//! Connections to Hive's Metastore, and what their failures mean.

use std::fmt;
use std::io::{BufReader, BufWriter};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use hive_metastore_thrift::{self as wire, MetastoreSyncClient, TMetastoreSyncClient};
use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TOutputProtocol};

use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::metastore::Identity;

const DEFAULT_PORT: u16 = 9083;

pub type Stub = MetastoreSyncClient<Box<dyn TInputProtocol + Send>, Box<dyn TOutputProtocol + Send>>;

/// The instances of one Metastore. They share their transactions and locks, so any of them will do.
#[derive(Clone, Debug)]
pub struct Endpoints {
    addresses: Vec<String>,
    connect_timeout: Duration,
    call_timeout: Duration,
}

impl Endpoints {
    pub fn parse(uris: &str, settings: &Settings) -> Result<Self> {
        let address = |uri: &str| match uri.trim().strip_prefix("thrift://").map(|rest| rest.trim_end_matches('/')) {
            Some(host) if host.ends_with(']') || !host.is_empty() && !host.contains(':') => {
                Ok(format!("{host}:{DEFAULT_PORT}"))
            }
            Some(address) if address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
                Ok(address.into())
            }
            _ => Err(Error::invalid(format_args!("'{uri}' is not a Metastore URI: give thrift://HOST:PORT"))),
        };
        let addresses = uris.split(',').map(address).collect::<Result<_>>()?;
        Ok(Self { addresses, connect_timeout: settings.connect_timeout, call_timeout: settings.call_timeout })
    }

    pub fn open(&self, identity: &Identity) -> Result<Stub> {
        let mut reasons = Vec::new();
        for address in &self.addresses {
            match self.open_one(address, identity) {
                Ok(stub) => return Ok(stub),
                Err(error) => reasons.push(reason(&error)),
            }
        }
        Err(Error::new(ErrorKind::Unavailable, format_args!("cannot reach {self}: {}", reasons.join("; "))))
    }

    fn open_one(&self, address: &str, identity: &Identity) -> thrift::Result<Stub> {
        let mut socket = Err(std::io::Error::other("its name has no address"));
        for candidate in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, self.connect_timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(self.call_timeout))?;
        let input = TBinaryInputProtocol::new(BufReader::new(socket.try_clone()?), true);
        let output = TBinaryOutputProtocol::new(BufWriter::new(socket.try_clone()?), true);
        let mut stub: Stub = MetastoreSyncClient::new(Box::new(input), Box::new(output));

        // A port that accepts and then says nothing must not take the long timeout of a real call.
        socket.set_read_timeout(Some(self.connect_timeout))?;
        stub.set_ugi(identity.user.clone(), Vec::new())?;
        socket.set_read_timeout(Some(self.call_timeout))?;
        Ok(stub)
    }

    pub fn error(&self, error: thrift::Error) -> Error {
        let thrift::Error::User(exception) = &error else {
            let kind = if breaks_connection(&error) { ErrorKind::Unavailable } else { ErrorKind::Failed };
            return Error::new(kind, format_args!("{self} failed: {}", reason(&error)));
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
            TxnAbortedException => Conflict,
            NoSuchTxnException => Conflict,
            NoSuchLockException => Conflict,
            TxnOpenException => Invalid,
            MetaException => Failed
        );
        let (kind, message) = known.unwrap_or_else(|| (ErrorKind::Failed, format!("{exception:?}")));
        // What follows the first line is a Java stack trace.
        Error::new(kind, format_args!("{self} says: {}", message.lines().next().unwrap_or_default()))
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Metastore at thrift://{}", self.addresses.join(",thrift://"))
    }
}

/// Whether a reply may have been left half read.
pub fn breaks_connection(error: &thrift::Error) -> bool {
    use thrift::ApplicationErrorKind::{BadSequenceId, InvalidMessageType, WrongMethodName};
    match error {
        thrift::Error::Transport(_) | thrift::Error::Protocol(_) => true,
        thrift::Error::Application(error) => matches!(error.kind, BadSequenceId | InvalidMessageType | WrongMethodName),
        thrift::Error::User(_) => false,
    }
}

pub fn is_unknown_method(error: &thrift::Error) -> bool {
    matches!(error, thrift::Error::Application(error) if error.kind == thrift::ApplicationErrorKind::UnknownMethod)
}

fn reason(error: &thrift::Error) -> String {
    let would_block = std::io::Error::from(rustix::io::Errno::AGAIN).to_string();
    match error {
        thrift::Error::Transport(error) if error.kind == thrift::TransportErrorKind::EndOfFile => {
            "it closed the connection".into()
        }
        thrift::Error::Transport(error) if error.message == would_block => "it did not answer in time".into(),
        thrift::Error::Transport(error) => error.message.clone(),
        thrift::Error::Protocol(error) => format!("its answer is not plain binary Thrift ({})", error.message),
        thrift::Error::Application(error) => error.message.lines().next().unwrap_or_default().to_owned(),
        thrift::Error::User(exception) => format!("{exception:?}"),
    }
}
