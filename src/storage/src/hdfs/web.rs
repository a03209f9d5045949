//! This module asks WebHDFS for what the native client cannot do.
//!
//! A NameNode redirects each request to a DataNode, which runs Hadoop's Java client for us. That client asks the
//! DataNodes how much of an open file is visible, and leaves dead DataNodes out of a pipeline. With Kerberos, requests
//! carry a delegation token, which the native client fetches.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hdfs_native::Client;
use hdfs_native::client::FileStatus;
use hive_acid_common::blocking::locked;
use hive_acid_common::security::{DelegationToken, TrustStore, simple_user};
use hive_acid_common::{Bridge, Error, ErrorKind, Result, Settings};
use reqwest::{Method, Response, StatusCode, Url};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{addresses, from_hdfs};
use crate::file_system::{already_exists, not_found};
use crate::{http, secrets};

/// How long a fetched token is used. A token that is not renewed lives for a day by default.
const TOKEN_LIFE: Duration = Duration::from_secs(3600);
/// How many DataNodes a NameNode may name that do not answer.
const MAX_REDIRECTS: usize = 20;

/// The WebHDFS servers of one name service or mount table.
pub struct WebHdfs {
    root: String,
    settings: Settings,
    /// The user to act as, if that is not the one who is logged in.
    user: Option<String>,
    rpc: Client,
    bridge: Bridge,
    http: OnceLock<Result<reqwest::Client>>,
    /// The token for each name service, with the time at which it was fetched.
    tokens: Mutex<HashMap<String, (String, Instant)>>,
}

/// A file that is being sent to a DataNode. If it is dropped, the file ends at any length.
pub struct Upload {
    chunks: mpsc::Sender<Bytes>,
    reply: JoinHandle<Result<Response>>,
    bridge: Bridge,
}

/// Passes on a reply that reports no failure, and converts the Java exception of any other.
async fn checked(reply: reqwest::Result<Response>) -> Result<Response> {
    let reply = reply.map_err(|error| {
        Error::new(ErrorKind::Unavailable, format_args!("cannot reach WebHDFS: {}", http::failure(error)))
    })?;
    let status = reply.status();
    if status.is_success() || status == StatusCode::TEMPORARY_REDIRECT {
        return Ok(reply);
    }
    let body = reply.json::<serde_json::Value>().await.unwrap_or_default();
    let message = body["RemoteException"]["message"].as_str().and_then(|message| message.lines().next());
    let explained = format!("WebHDFS says: {}", message.map_or_else(|| status.to_string(), str::to_owned));
    Err(match body["RemoteException"]["exception"].as_str().unwrap_or_default() {
        "FileNotFoundException" => not_found(),
        "FileAlreadyExistsException" => already_exists(),
        "EOFException" => Error::damaged(explained),
        "StandbyException" | "ObserverRetryOnActiveException" => Error::new(ErrorKind::Unavailable, explained),
        _ => Error::failed(explained),
    })
}

impl WebHdfs {
    /// Describes the servers of the file system `root`, and does not connect yet.
    pub fn new(root: &str, settings: &Settings, user: Option<String>, rpc: Client, bridge: Bridge) -> Self {
        let root = root.to_owned();
        Self { root, settings: settings.clone(), user, rpc, bridge, http: OnceLock::new(), tokens: Mutex::default() }
    }

    fn has_tls(&self) -> bool {
        self.settings.site.get("dfs.http.policy").is_some_and(|policy| policy.to_uppercase().contains("HTTPS"))
    }

    /// Fails if the site has turned WebHDFS off, or if WebHDFS would send in the clear what the site has HDFS protect.
    fn check_allowed(&self) -> Result<()> {
        let site = &self.settings.site;
        let protects = |key: &str| site.get(key).is_some_and(|levels| !levels.starts_with("authentication"));
        let is_protected = site.is_on("dfs.encrypt.data.transfer")
            || site.has_kerberos() && (protects("hadoop.rpc.protection") || protects("dfs.data.transfer.protection"));
        let reason = match site.get("dfs.webhdfs.enabled") {
            Some(enabled) if enabled.eq_ignore_ascii_case("false") => "dfs.webhdfs.enabled is false",
            _ if is_protected && !self.has_tls() => {
                "the site protects HDFS's traffic, and dfs.http.policy has no HTTPS"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, format_args!("that needs WebHDFS or libhdfs, but {reason}")))
    }

    fn http(&self) -> Result<reqwest::Client> {
        let build = || {
            let mut settings = self.settings.clone();
            let trust = self.has_tls().then(|| {
                settings.site = settings.site.with_resource("ssl-client.xml")?;
                let store = settings.site.get("ssl.client.truststore.location");
                TrustStore::new(store.as_deref(), || secrets::secret(&settings, &["ssl.client.truststore.password"]))
            });
            http::client(trust.transpose()?.as_ref(), self.settings.connect_timeout)
        };
        self.http.get_or_init(build).clone()
    }

    /// Returns the parameter with which a request to the NameNodes of `authority` logs in.
    fn login(&self, authority: &str) -> Result<(&'static str, String)> {
        let site = &self.settings.site;
        if !site.has_kerberos() {
            return Ok(("user.name", self.user.clone().unwrap_or_else(simple_user)));
        }
        let mut tokens = locked(&self.tokens);
        if let Some((token, _)) = tokens.get(authority).filter(|(_, fetched)| fetched.elapsed() < TOKEN_LIFE) {
            return Ok(("delegation", token.clone()));
        }
        let address = addresses::with_port(site, &format!("hdfs://{authority}")).replace("hdfs://", "");
        let resolved = std::net::ToSocketAddrs::to_socket_addrs(&address).into_iter().flatten();
        let mut services = Vec::from_iter(resolved.map(|resolved| resolved.to_string()));
        services.extend([format!("ha-hdfs:{authority}"), address]);
        let is_wanted = |service: &str| services.iter().any(|wanted| wanted == service);
        let token = match DelegationToken::find(DelegationToken::HDFS, is_wanted)? {
            Some(token) if self.settings.keytab.is_none() => token,
            _ => {
                let rpc = self.rpc.clone();
                let issued = self.bridge.run(async move { rpc.get_delegation_tokens("").await }, from_hdfs)?;
                let token = issued.into_iter().find(|token| is_wanted(token.service()));
                DelegationToken(token.ok_or_else(|| Error::failed("the NameNode issues no token for WebHDFS"))?)
            }
        };
        tokens.insert(authority.to_owned(), (token.to_text(), Instant::now()));
        Ok(("delegation", token.to_text()))
    }

    /// Sends a request to each NameNode in turn, and returns the reply of the active one.
    fn ask_name_node(&self, method: &Method, path: &str, query: &[(&str, String)]) -> Result<Response> {
        let site = &self.settings.site;
        let unknown = || Error::failed("the path is on no HDFS that the site names");
        let (authority, path) = addresses::resolve(site, &self.root, path).ok_or_else(unknown)?;
        let login = self.login(&authority)?;
        let scheme = if self.has_tls() { "https" } else { "http" };
        let mut failure = unknown();
        for server in addresses::web_servers(site, &authority, self.has_tls()) {
            let mut url = Url::parse(&format!("{scheme}://{server}/webhdfs/v1")).map_err(Error::invalid)?;
            url.path_segments_mut().map_err(|()| unknown())?.extend(path.split('/').skip(1));
            url.query_pairs_mut().extend_pairs(query.iter().chain([&login]));
            let request = self.http()?.request(method.clone(), url);
            match self.bridge.run(async { checked(request.send().await).await }, |error| error) {
                Err(error) if error.kind() == ErrorKind::Unavailable => failure = error,
                reply => return reply,
            }
        }
        // `Unavailable` would tell the caller that the Metastore is down.
        Err(Error::failed(failure))
    }

    /// Returns the URL to which the active NameNode redirects a request.
    fn redirect(&self, method: &Method, path: &str, query: &[(&str, String)]) -> Result<Url> {
        let reply = self.ask_name_node(method, path, query)?;
        let target = reply.headers().get("Location").and_then(|url| Url::parse(url.to_str().ok()?).ok());
        let target = target.filter(|url| url.scheme() == reply.url().scheme());
        target.ok_or_else(|| Error::failed("WebHDFS names no DataNode for the request"))
    }

    /// Fails unless WebHDFS answers, and may carry the contents of what is at `path`. A DataNode decrypts the files of an
    /// encryption zone for WebHDFS, so those need HTTPS.
    pub fn check_may_carry(&self, path: &str) -> Result<()> {
        self.check_allowed()?;
        let reply = self.ask_name_node(&Method::GET, path, &[("op", "GETFILESTATUS".to_owned())])?;
        let status: serde_json::Value = self.bridge.run(reply.json(), http::failure)?;
        if status["FileStatus"]["encBit"] == true && !self.has_tls() {
            let message =
                "that needs WebHDFS or libhdfs, but this is an encryption zone, and dfs.http.policy has no HTTPS";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// Returns the URL at which a DataNode that accepts connections serves a request.
    fn data_node(&self, method: &Method, path: &str, query: &[(&str, String)]) -> Result<Url> {
        self.check_allowed()?;
        let mut dead = Vec::new();
        for attempt in 0..MAX_REDIRECTS {
            // An exclusion names a host, which may have other DataNodes, so every second attempt goes without.
            let excluded = (attempt % 2 == 1).then(|| ("excludedatanodes", dead.join(",")));
            let url = self.redirect(method, path, &Vec::from_iter(query.iter().cloned().chain(excluded)))?;
            let host = url.host_str().unwrap_or_default().to_owned();
            let connect = TcpStream::connect(format!("{host}:{}", url.port_or_known_default().unwrap_or_default()));
            if Bridge::new(self.settings.connect_timeout)?.run(connect, Error::from).is_ok() {
                return Ok(url);
            }
            dead.extend((!dead.contains(&host)).then_some(host));
        }
        Err(Error::failed(format_args!("cannot reach WebHDFS on the DataNodes {}", dead.join(", "))))
    }

    fn get(&self, url: Url) -> Result<Bytes> {
        let request = self.http()?.get(url);
        let read = async { checked(request.send().await).await?.bytes().await.map_err(http::failure) };
        self.bridge.run(read, |error| if error.kind() == ErrorKind::Unavailable { Error::failed(error) } else { error })
    }

    /// Reads at most `length` bytes from `offset`, or all that have been flushed.
    pub fn read(&self, path: &str, offset: u64, length: Option<u64>) -> Result<Bytes> {
        self.check_may_carry(path)?;
        // Only the DataNode is told the range. The NameNode would refuse an offset past the length that it knows.
        let mut url = self.data_node(&Method::GET, path, &[("op", "OPEN".to_owned())])?;
        let others = Vec::from_iter(url.query_pairs().into_owned().filter(|(key, _)| key != "offset"));
        let range = [("offset", offset)].into_iter().chain(length.map(|length| ("length", length)));
        url.query_pairs_mut().clear().extend_pairs(others).extend_pairs(range.map(|(key, n)| (key, n.to_string())));
        self.get(url)
    }

    /// Returns a file's checksum in hexadecimal.
    pub fn checksum(&self, path: &str) -> Result<String> {
        let reply = self.get(self.data_node(&Method::GET, path, &[("op", "GETFILECHECKSUM".to_owned())])?)?;
        let reply: serde_json::Value = serde_json::from_slice(&reply).unwrap_or_default();
        // The bytes are a whole buffer, of which the checksum is the start.
        let parts = reply["FileChecksum"]["bytes"].as_str().zip(reply["FileChecksum"]["length"].as_u64());
        let checksum = parts.and_then(|(digits, length)| digits.get(..usize::try_from(length).ok()?.checked_mul(2)?));
        checksum.map(str::to_owned).ok_or_else(|| Error::failed("WebHDFS gives no checksum for the file"))
    }

    /// Creates a file with the mode, the replication and the block size of `like`. The DataNodes sync each block as it
    /// ends.
    pub fn create(&self, path: &str, like: &FileStatus) -> Result<Upload> {
        let fixed = [("op", "CREATE"), ("createflag", "CREATE,SYNC_BLOCK"), ("createparent", "false")];
        let query = fixed.map(|(key, value)| (key, value.to_owned())).into_iter();
        let mut query = Vec::from_iter(query.chain([("permission", format!("{:o}", like.permission & 0o777))]));
        query.extend(like.replication.filter(|&copies| copies > 0).map(|copies| ("replication", copies.to_string())));
        query.extend(like.blocksize.map(|bytes| ("blocksize", bytes.to_string())));
        let url = self.data_node(&Method::PUT, path, &query)?;
        let (chunks, mut receiver) = mpsc::channel(2);
        let body =
            futures::stream::poll_fn(move |context| receiver.poll_recv(context).map(|next| next.map(Ok::<_, Error>)));
        let request = self.http()?.put(url).body(reqwest::Body::wrap_stream(body));
        let reply = self.bridge.spawn(async { checked(request.send().await).await });
        Ok(Upload { chunks, reply, bridge: self.bridge })
    }
}

impl Upload {
    /// Sends more bytes, and gives the upload back unless it has failed.
    pub fn send(self, bytes: Bytes) -> Result<Self> {
        let chunks = self.chunks.clone();
        match self.bridge.run(async move { Ok(chunks.send(bytes).await.is_ok()) }, |error| error)? {
            true => Ok(self),
            false => self.finish().and(Err(Error::failed("WebHDFS has ended the upload early"))),
        }
    }

    /// Ends the file, and waits until the DataNode has closed it.
    pub fn finish(self) -> Result<()> {
        drop(self.chunks);
        self.bridge.run(self.reply, Error::external)?.map(drop).map_err(Error::failed)
    }
}
