//! This module opens Thrift connections to Hive's Metastore, on top of a [`Channel`]. It finds the Metastore's
//! instances, fails over between them, and establishes which user the connection acts as.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use hive_acid_common::blocking::locked;
use hive_acid_common::security::{DelegationToken, TrustStore, local_user, proxy_user, simple_user};
use hive_acid_common::{Error, ErrorKind, Result, Settings};
use hive_acid_storage::secrets::secret;
use hive_metastore_thrift::value::{Value, call};
use hive_metastore_thrift::{MetastoreSyncClient, TMetastoreSyncClient};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TCompactInputProtocol, TCompactOutputProtocol, TInputProtocol,
    TOutputProtocol,
};
use thrift::transport::{TFramedReadTransport, TFramedWriteTransport};

use super::channel::{Channel, Connection};
use super::errors::reason;
use super::http::Http;
use super::login::{Login, uses_http};
use super::zookeeper::{self, Registry};
use crate::{Identity, without_quotes};

const DEFAULT_PORT: u16 = 9083;

/// The generated Thrift client, on whichever protocol the site has configured.
pub type Stub = MetastoreSyncClient<Box<dyn TInputProtocol + Send>, Box<dyn TOutputProtocol + Send>>;

/// The instances of one Metastore, and how to reach them. They share their transactions and locks through their
/// database, so any instance can serve any call.
#[derive(Clone, Debug)]
pub struct Endpoints {
    instances: Instances,
    channel: Channel,
    settings: Settings,
    /// What the connections have learned, which they share.
    known: Arc<Mutex<Known>>,
}

#[derive(Clone, Debug)]
enum Instances {
    /// The `HOST:PORT` of each instance.
    Listed(Vec<String>),
    Registered(Registry),
}

#[derive(Debug, Default)]
struct Known {
    /// The instance that last accepted a connection, which is tried first.
    address: Option<String>,
    /// The token that the Metastore has issued for `HADOOP_PROXY_USER`.
    proxy_token: Option<DelegationToken>,
}

/// Converts a Metastore's URI to `HOST:PORT`.
fn address(uri: &str) -> Result<String> {
    let schemes = ["thrift://", "http://", "https://"];
    match schemes.iter().find_map(|scheme| uri.trim().strip_prefix(scheme)).map(|rest| rest.trim_end_matches('/')) {
        Some(host) if host.ends_with(']') || !host.is_empty() && !host.contains(':') => {
            Ok(format!("{host}:{DEFAULT_PORT}"))
        }
        Some(address) if address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
            Ok(address.into())
        }
        _ => Err(Error::invalid(format_args!("'{uri}' is not a Metastore URI: give thrift://HOST:PORT"))),
    }
}

/// Reads `uris` as the Metastore's instances or, if the site discovers those and no URI has a scheme, as a quorum.
fn instances(uris: &str, settings: &Settings) -> Result<Instances> {
    let site = &settings.site;
    match site.metastore("service.discovery.mode").filter(|_| !uris.contains("://")) {
        None => Ok(Instances::Listed(uris.split(',').map(address).collect::<Result<_>>()?)),
        Some(mode) if mode.eq_ignore_ascii_case("zookeeper") => {
            let get = |key: &str| {
                site.get(&format!("metastore.zookeeper.{key}")).or(site.get(&format!("hive.zookeeper.{key}")))
            };
            if get("ssl.client.enable").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
                return Err(Error::unsupported("TLS to ZooKeeper"));
            }
            let port = get("client.port").and_then(|port| port.parse().ok()).unwrap_or(zookeeper::DEFAULT_PORT);
            let namespace = get("namespace").unwrap_or_else(|| "hive_metastore".to_owned());
            Ok(Instances::Registered(Registry::new(uris, port, &namespace, settings.connect_timeout)))
        }
        Some(mode) => Err(Error::unsupported(format_args!("hive.metastore.service.discovery.mode={mode}"))),
    }
}

/// Returns the user that requests over HTTP name, unless a JSON Web Token does.
fn http_user(settings: &Settings) -> String {
    settings.site.metastore("client.plain.username").unwrap_or_else(simple_user)
}

fn http(settings: &Settings) -> Http {
    let site = &settings.site;
    // Hive's client reads the server's property, and Hive's server reads the client's.
    let path = site.metastore("server.thrift.http.path").or(site.metastore("client.thrift.http.path"));
    let listed = site.metastore("client.http.additional.headers").unwrap_or_default();
    let listed = listed.split(',').filter_map(|pair| pair.split_once('='));
    let listed = listed.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    let headers = listed.chain([("x-actor-username".to_owned(), http_user(settings))]).collect();
    Http { path: path.unwrap_or_else(|| "metastore".to_owned()), headers }
}

/// Returns the user that a JSON Web Token names. The server checks the token's signature.
fn jwt_subject(token: &str) -> Option<String> {
    let claims = base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, token.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["sub"].as_str()?.to_owned())
}

impl Endpoints {
    /// Parses URIs that are separated by commas, and reads the site's settings for the transport and the login.
    pub fn parse(uris: &str, settings: &Settings) -> Result<Self> {
        let site = &settings.site;
        let password = || secret(settings, &["metastore.truststore.password", "hive.metastore.truststore.password"]);
        let trust = || TrustStore::new(site.metastore("truststore.path").as_deref(), password);
        Ok(Self {
            instances: instances(uris, settings)?,
            channel: Channel {
                tls: (site.metastore_has("use.SSL") || uris.contains("https://")).then(trust).transpose()?,
                login: Login::for_metastore(settings)?,
                http: uses_http(settings)?.then(|| http(settings)),
                connect_timeout: settings.connect_timeout,
            },
            settings: settings.clone(),
            known: Arc::default(),
        })
    }

    /// Connects to the first instance that answers, and fails as unavailable if none does. This sets the user of
    /// `identity` to the one who has logged in.
    pub fn open(&self, identity: &mut Identity) -> Result<Stub> {
        let mut reasons = Vec::new();
        let mut try_to_open = |address: &str| {
            let stub = self.open_as_user(address, identity).map_err(|error| reasons.push(reason(&error))).ok()?;
            locked(&self.known).address = Some(address.to_owned());
            Some(stub)
        };
        let last = locked(&self.known).address.clone();
        if let Some(stub) = last.as_deref().and_then(&mut try_to_open) {
            return Ok(stub);
        }
        let addresses = match &self.instances {
            Instances::Listed(addresses) => Ok(addresses.clone()),
            Instances::Registered(registry) => registry.servers(),
        };
        let mut others = addresses.iter().flatten().filter(|address| Some(*address) != last.as_ref());
        others.find_map(|address| try_to_open(address)).ok_or_else(|| {
            reasons.extend(addresses.as_ref().err().map(ToString::to_string));
            Error::new(ErrorKind::Unavailable, format_args!("cannot reach {self}: {}", reasons.join("; ")))
        })
    }

    /// Connects to one instance, as `HADOOP_PROXY_USER` if that is set. Hive's SASL has no proxy users, so the real
    /// user asks for a delegation token of the proxy user, with which we log in again.
    fn open_as_user(&self, address: &str, identity: &mut Identity) -> thrift::Result<Stub> {
        let Some(proxy) = proxy_user().filter(|_| self.channel.login.is_some()) else {
            return self.open_one(&self.channel, address, identity);
        };
        let with_token = |token| Channel { login: Some(Login::Token(token)), ..self.channel.clone() };
        // A token that has expired, or that another instance has issued, is replaced.
        let earlier = locked(&self.known).proxy_token.clone();
        if let Some(stub) = earlier.and_then(|token| self.open_one(&with_token(token), address, identity).ok()) {
            return Ok(stub);
        }
        let mut stub = self.open_one(&self.channel, address, identity)?;
        if identity.user == proxy {
            return Ok(stub);
        }
        let refused = |cause: String| format!("{} cannot act as HADOOP_PROXY_USER={proxy}: {cause}", identity.user);
        if !matches!(self.channel.login, Some(Login::Kerberos(_))) {
            return Err(refused("only a Kerberos login can".to_owned()).into());
        }
        let issued = call(&mut stub, "get_delegation_token", vec![Value::text(&proxy), Value::text(&proxy)]);
        let Some(Value::Bytes(text)) = issued.map_err(|error| refused(reason(&error)))? else {
            return Err(refused("the Metastore has issued no token".to_owned()).into());
        };
        let token = DelegationToken::from_text(&String::from_utf8_lossy(&text)).map_err(io::Error::other)?;
        locked(&self.known).proxy_token = Some(token.clone());
        self.open_one(&with_token(token), address, identity)
    }

    /// Connects to one instance. Without a login, it names the user with `set_ugi`, so that the server creates
    /// directories as that user.
    fn open_one(&self, channel: &Channel, address: &str, identity: &mut Identity) -> thrift::Result<Stub> {
        let site = &self.settings.site;
        let Connection { input, output, user, timeout } = channel.open(address).map_err(io::Error::other)?;
        let is_framed =
            site.metastore_has("thrift.framed.transport.enabled") && user.is_none() && channel.http.is_none();
        let (input, output): (Box<dyn Read + Send>, Box<dyn Write + Send>) = match is_framed {
            true => (Box::new(TFramedReadTransport::new(input)), Box::new(TFramedWriteTransport::new(output))),
            false => (input, output),
        };
        let mut stub: Stub = match site.metastore_has("thrift.compact.protocol.enabled") {
            true => MetastoreSyncClient::new(
                Box::new(TCompactInputProtocol::new(input)),
                Box::new(TCompactOutputProtocol::new(output)),
            ),
            false => MetastoreSyncClient::new(
                Box::new(TBinaryInputProtocol::new(input, true)),
                Box::new(TBinaryOutputProtocol::new(output, true)),
            ),
        };
        if channel.http.is_some() {
            // Only a call shows whether this instance answers and takes the login.
            stub.get_config_value("hive.txn.timeout".into(), String::new())?;
        }
        let user = match (&channel.login, user) {
            (Some(Login::Jwt(token)), _) => jwt_subject(token).unwrap_or_default(),
            (Some(Login::Password { user, .. }), _) => user.clone(),
            (_, Some(principal)) => local_user(site, &principal).map_err(io::Error::other)?,
            _ if channel.http.is_some() => http_user(&self.settings),
            _ => stub.set_ugi(identity.user.clone(), Vec::new()).map(|_| identity.user.clone())?,
        };
        identity.user = without_quotes(&user);
        timeout.set(self.settings.call_timeout)?;
        Ok(stub)
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.instances {
            Instances::Listed(addresses) => write!(f, "the Metastore at thrift://{}", addresses.join(",thrift://")),
            Instances::Registered(registry) => write!(f, "the Metastore under {registry}"),
        }
    }
}
