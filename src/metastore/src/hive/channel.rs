//! This module opens the layers below Thrift: TCP, then TLS and SASL if they are configured, or else HTTP. The module
//! `transport` puts the Metastore's protocol on top. The compatibility suite reaches HiveServer2 through the same
//! layers.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hive_acid_common::blocking::locked;
use hive_acid_common::security::TrustStore;
use hive_acid_common::{Error, Result};

use super::http::{Http, HttpStream};
use super::login::Login;
use super::{sasl, tls};

/// The most bytes that one reply may have, so that a faulty server cannot exhaust our memory.
pub const MAX_REPLY_BYTES: u32 = 512 << 20;

/// A stream that can be both read and written, as each of the layers can.
pub trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

/// The settings with which a Thrift server is reached.
#[derive(Clone, Debug)]
pub struct Channel {
    /// The certificates to trust, or `None` for a connection without TLS.
    pub tls: Option<TrustStore>,
    /// How to log in, or `None` for no login.
    pub login: Option<Login>,
    /// Where the calls are posted, if the server takes Thrift over HTTP.
    pub http: Option<Http>,
    /// How long to wait for the connection, and for each reply until [`Timeout::set`] is called.
    pub connect_timeout: Duration,
}

/// An open connection whose handshakes are complete.
pub struct Connection {
    /// The buffered stream of the server's replies.
    pub input: Box<dyn Read + Send>,
    /// The buffered stream of requests. Flush it at the end of each request.
    pub output: Box<dyn Write + Send>,
    /// The principal or the user who has logged in with SASL, or `None` without SASL.
    pub user: Option<String>,
    /// How long a reply may take.
    pub timeout: Timeout,
}

/// The handle that sets how long a connection waits for each reply.
pub struct Timeout(Box<dyn Fn(Duration) -> io::Result<()> + Send>);

impl Timeout {
    /// Sets the timeout of all later calls.
    pub fn set(&self, timeout: Duration) -> io::Result<()> {
        self.0(timeout)
    }
}

impl Connection {
    fn new(stream: Box<dyn Duplex>, user: Option<String>, timeout: Timeout) -> Self {
        let stream = Arc::new(Mutex::new(stream));
        let input = Box::new(BufReader::new(SharedStream(Arc::clone(&stream))));
        Self { input, output: Box::new(BufWriter::new(SharedStream(stream))), user, timeout }
    }
}

impl Channel {
    /// Connects to `address`, which is `HOST:PORT`, and completes the TLS and SASL handshakes. Each IP address of the
    /// host is tried until one accepts. Over HTTP, nothing is sent before the first call.
    pub fn open(&self, address: &str) -> Result<Connection> {
        if let Some(http) = &self.http {
            let stream = HttpStream::new(self, http, address)?;
            let timeout = Arc::clone(&stream.timeout);
            let set = move |new| {
                *locked(&timeout) = new;
                Ok(())
            };
            return Ok(Connection::new(Box::new(stream), None, Timeout(Box::new(set))));
        }
        let mut socket = Err(io::Error::other("the host name has no address"));
        for candidate in address.to_socket_addrs().map_err(Error::external)? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, self.connect_timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        // The handshakes keep the short timeout, so that a port that accepts and never answers does not hold us for the
        // long timeout of a real call.
        let limited = LimitedSocket { socket: socket.try_clone()?, received: 0, deadline: None };
        let set = move |timeout| socket.set_read_timeout(Some(timeout)).and(socket.set_write_timeout(Some(timeout)));
        set(self.connect_timeout)?;
        let mut stream: Box<dyn Duplex> = match &self.tls {
            Some(trust) => Box::new(tls::connect(trust, host_of(address), limited)?),
            None => Box::new(limited),
        };
        let mut user = None;
        if let Some(login) = &self.login {
            let wrapped = sasl::log_in(login, host_of(address), stream)?;
            user = Some(wrapped.user.clone());
            stream = Box::new(wrapped);
        }
        Ok(Connection::new(stream, user, Timeout(Box::new(set))))
    }
}

/// Returns the host of `HOST:PORT`.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

/// A socket that fails a reply which has too many bytes or takes too long in all. The socket's read timeout detects
/// only silence, and would let a server that keeps sending hold a call for ever.
pub struct LimitedSocket {
    socket: TcpStream,
    /// The bytes that have been read since the last write.
    received: usize,
    /// The time by which the reply to the last write must be complete.
    deadline: Option<Instant>,
}

impl Read for LimitedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received > MAX_REPLY_BYTES as usize {
            return Err(io::Error::other(format!("the server's answer is longer than {} MiB", MAX_REPLY_BYTES >> 20)));
        }
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return Err(rustix::io::Errno::AGAIN.into());
        }
        self.socket.read(buffer).inspect(|length| self.received += length)
    }
}

impl Write for LimitedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.socket.write(bytes)?;
        self.received = 0;
        self.deadline = self.socket.read_timeout()?.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

/// One half of a stream. Thrift needs separate halves for reading and writing, and never uses both at once.
struct SharedStream(Arc<Mutex<Box<dyn Duplex>>>);

impl Read for SharedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        locked(&self.0).read(buffer)
    }
}

impl Write for SharedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        locked(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        locked(&self.0).flush()
    }
}
