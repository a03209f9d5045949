//! This module carries Thrift over HTTP, as the Metastore of Hive 4 and HiveServer2 can take it. Each call is one POST,
//! which has the login in its headers.

use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hive_acid_common::blocking::locked;
use hive_acid_common::{Bridge, Error, Result};
use hive_acid_storage::http::{client, failure};
use reqwest::{RequestBuilder, StatusCode};

use super::channel::{Channel, MAX_REPLY_BYTES, host_of};
use super::login::Login;

const CONTENT_TYPE: &str = "application/x-thrift";

/// The path and the further headers of a server's HTTP transport. Its `Debug` output leaves the headers out.
#[derive(Clone)]
pub struct Http {
    /// The path of the URL.
    pub path: String,
    /// The names and the values of headers that every request has.
    pub headers: Vec<(String, String)>,
}

impl std::fmt::Debug for Http {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Http").field("path", &self.path).finish_non_exhaustive()
    }
}

/// A stream that posts what has been written when it is flushed, and then reads the reply.
pub struct HttpStream {
    client: reqwest::Client,
    url: String,
    host: String,
    headers: Vec<(String, String)>,
    login: Option<Login>,
    pub timeout: Arc<Mutex<Duration>>,
    request: Vec<u8>,
    reply: Cursor<Vec<u8>>,
}

impl HttpStream {
    pub fn new(channel: &Channel, http: &Http, address: &str) -> Result<Self> {
        let scheme = if channel.tls.is_some() { "https" } else { "http" };
        Ok(Self {
            client: client(channel.tls.as_ref(), channel.connect_timeout)?,
            url: format!("{scheme}://{address}/{}", http.path.trim_start_matches('/')),
            host: host_of(address).to_owned(),
            headers: http.headers.clone(),
            login: channel.login.clone(),
            timeout: Arc::new(Mutex::new(channel.connect_timeout)),
            request: Vec::new(),
            reply: Cursor::default(),
        })
    }

    fn with_login(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match &self.login {
            None => request,
            Some(Login::Password { user, password }) => request.basic_auth(user, Some(password)),
            Some(Login::Jwt(token)) => request.bearer_auth(token),
            Some(Login::Token(token)) => request.header("X-Hive-Delegation-Token", token.to_text()),
            // The server refuses a Kerberos token that it has seen before, so each request gets a new one.
            Some(Login::Kerberos(kerberos)) => {
                let token = BASE64_STANDARD.encode(kerberos.first_token(&self.host)?);
                request.header("Authorization", format!("Negotiate {token}"))
            }
        })
    }

    fn post(&mut self) -> Result<Vec<u8>> {
        let request = self.client.post(&self.url).header("Content-Type", CONTENT_TYPE).header("Accept", CONTENT_TYPE);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = self.with_login(request)?.body(std::mem::take(&mut self.request));
        let exchange = async {
            let mut reply = request.send().await.map_err(failure)?;
            // The body of a refusal is left out, because a server may repeat the request's credentials in it.
            match reply.status() {
                StatusCode::OK => {}
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    return Err(Error::failed(format_args!("the server refuses the login, with HTTP {status}")));
                }
                status => return Err(Error::failed(format_args!("the server answers HTTP {status}"))),
            }
            let mut body = Vec::new();
            while let Some(chunk) = reply.chunk().await.map_err(failure)? {
                body.extend_from_slice(&chunk);
                if body.len() > MAX_REPLY_BYTES as usize {
                    return Err(Error::failed("the server's answer is too long"));
                }
            }
            Ok(body)
        };
        let timeout = *locked(&self.timeout);
        Bridge::new(timeout)?.run(exchange, |error| error)
    }
}

impl Read for HttpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reply.read(buffer)
    }
}

impl Write for HttpStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.request.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.reply = Cursor::new(self.post().map_err(io::Error::other)?);
        Ok(())
    }
}
