//! This module implements the client's side of Thrift's SASL transport, with the mechanisms GSSAPI (RFC 4752), PLAIN
//! (RFC 4616) and DIGEST-MD5 (RFC 2831). `channel` puts it on top of TCP or TLS.
//!
//! During the login, each message is a status byte, a 4-byte length and a token. Afterwards each is a length and a
//! body, which is signed or encrypted if the negotiated quality of protection says so.

use std::io::{self, Cursor, Read, Write};

use hadoop_native::security::DigestSaslSession;
use hadoop_native::security::sasl::SaslSession;
use hive_acid_common::security::DelegationToken;
use hive_acid_common::{Error, Result};

use super::channel::{Duplex, MAX_REPLY_BYTES};
use super::login::{Kerberos, Login, PROTECTIONS};
use crate::SecurityContext;

// The status bytes of the login's messages.
const START: u8 = 1;
const OK: u8 = 2;
const COMPLETE: u8 = 5;
/// The most bytes that the server's token may have during the login.
const MAX_TOKEN_BYTES: u32 = 1 << 20;

type Socket = Box<dyn Duplex>;

/// Logs in to the server `host` over `socket`, and returns the stream for the calls that follow.
pub fn log_in(login: &Login, host: &str, mut socket: Socket) -> Result<SaslStream> {
    let stream = match login {
        Login::Kerberos(kerberos) => return kerberos.with_context(host, |context| gssapi(kerberos, context, socket)),
        Login::Password { user, password } => send(&mut socket, START, b"PLAIN")
            .and_then(|()| send(&mut socket, COMPLETE, format!("\0{user}\0{password}").as_bytes()))
            .and_then(|()| receive(&mut socket, COMPLETE))
            .map(|_| SaslStream::new(user.clone(), socket, Protection::None)),
        Login::Token(token) => digest_md5(token, socket),
        Login::Jwt(_) => Err(Error::unsupported("a JSON Web Token, without the HTTP transport,")),
    };
    stream.map_err(|error| error.context(format_args!("logging in with {login} failed")))
}

/// Proves that we know the token's password, and takes the strongest protection that the server offers.
fn digest_md5(token: &DelegationToken, mut socket: Socket) -> Result<SaslStream> {
    // Hive names no protocol, which Java spells as `null` in the URI that both sides hash.
    let mut session = DigestSaslSession::from_token("null".to_owned(), "default".to_owned(), &token.0);
    send(&mut socket, START, b"DIGEST-MD5")?;
    send(&mut socket, OK, &[])?;
    let (response, _) = session.step(Some(&receive(&mut socket, OK)?)).map_err(Error::external)?;
    send(&mut socket, OK, &response)?;
    session.step(Some(&receive(&mut socket, COMPLETE)?)).map_err(Error::external)?;
    let protection =
        if session.has_security_layer() { Protection::Digest(Box::new(session)) } else { Protection::None };
    Ok(SaslStream::new(token.owner().unwrap_or_default(), socket, protection))
}

/// Establishes the security context, and then chooses one of the qualities of protection that the server offers.
fn gssapi(kerberos: &Kerberos, mut context: SecurityContext, mut socket: Socket) -> Result<SaslStream> {
    let mut challenge = Vec::new();
    send(&mut socket, START, b"GSSAPI")?;
    loop {
        let (token, established) = context.step(&challenge)?;
        send(&mut socket, OK, &token)?;
        challenge = receive(&mut socket, OK)?;
        if established {
            break;
        }
    }
    let offered = context.unwrap(&challenge, false)?.first().copied().unwrap_or(0);
    let Some(&(_, chosen)) = kerberos.protections.iter().find(|(_, bit)| offered & bit != 0) else {
        let names: Vec<&str> =
            PROTECTIONS.iter().filter(|(_, bit)| offered & bit != 0).map(|(name, _)| *name).collect();
        return Err(Error::failed(format_args!(
            "the server offers only {}, which hadoop.rpc.protection does not allow",
            names.join(",")
        )));
    };
    let max_size_byte = if chosen == 1 { 0 } else { 0xff };
    send(&mut socket, COMPLETE, &context.wrap(&[chosen, max_size_byte, max_size_byte, max_size_byte], false)?)?;
    receive(&mut socket, COMPLETE)?;
    let principal = context.principal()?;
    let protection =
        if chosen == 1 { Protection::None } else { Protection::Kerberos { context, encrypts: chosen == 4 } };
    Ok(SaslStream::new(principal, socket, protection))
}

/// Sends `prefix`, the length of `body` in 4 bytes, and `body`.
fn write_frame(socket: &mut Socket, prefix: &[u8], body: &[u8]) -> io::Result<()> {
    socket.write_all(&[prefix, &u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes(), body].concat())?;
    socket.flush()
}

/// Reads a length and then that many bytes, at most `max_length`. The buffer grows only with the bytes that arrive, so
/// a false length cannot cause a large allocation.
fn read_frame(socket: &mut Socket, max_length: u32) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    let mut body = Vec::new();
    socket.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > max_length {
        return Err(io::Error::other("the server's answer is not SASL"));
    }
    match socket.take(length.into()).read_to_end(&mut body)? == length as usize {
        true => Ok(body),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Sends one message of the login.
fn send(socket: &mut Socket, status: u8, token: &[u8]) -> Result<()> {
    Ok(write_frame(socket, &[status], token)?)
}

/// Receives one message of the login, and returns its token. With any status but `expected`, the message holds the
/// server's reason for refusing.
fn receive(socket: &mut Socket, expected: u8) -> Result<Vec<u8>> {
    let mut status = [0];
    let body = socket.read_exact(&mut status).and_then(|()| read_frame(socket, MAX_TOKEN_BYTES));
    let body = body.map_err(|error| Error::failed(format_args!("the server does not answer in SASL ({error})")))?;
    if status == [expected] {
        Ok(body)
    } else {
        Err(Error::failed(format_args!("the server says: {}", String::from_utf8_lossy(&body))))
    }
}

/// What signs or encrypts the frames after the login.
enum Protection {
    None,
    Kerberos { context: SecurityContext, encrypts: bool },
    Digest(Box<DigestSaslSession>),
}

/// The stream after a SASL login. Each flush sends the bytes written so far as one frame.
pub struct SaslStream {
    /// The principal or the user who has logged in.
    pub user: String,
    socket: Socket,
    protection: Protection,
    incoming: Cursor<Vec<u8>>,
    outgoing: Vec<u8>,
}

impl SaslStream {
    fn new(user: String, socket: Socket, protection: Protection) -> Self {
        Self { user, socket, protection, incoming: Cursor::default(), outgoing: Vec::new() }
    }
}

impl Read for SaslStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.position() == self.incoming.get_ref().len() as u64 {
            let frame = read_frame(&mut self.socket, MAX_REPLY_BYTES)?;
            self.incoming = Cursor::new(match &mut self.protection {
                Protection::None => frame,
                Protection::Kerberos { context, encrypts } => {
                    context.unwrap(&frame, *encrypts).map_err(io::Error::other)?
                }
                Protection::Digest(session) => session.decode(&frame).map_err(io::Error::other)?,
            });
        }
        self.incoming.read(buffer)
    }
}

impl Write for SaslStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let message = std::mem::take(&mut self.outgoing);
        let frame = match &mut self.protection {
            Protection::None => message,
            Protection::Kerberos { context, encrypts } => {
                context.wrap(&message, *encrypts).map_err(io::Error::other)?
            }
            Protection::Digest(session) => session.encode(&message).map_err(io::Error::other)?,
        };
        write_frame(&mut self.socket, &[], &frame)
    }
}
