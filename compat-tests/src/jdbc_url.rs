//! Reads a JDBC URL of HiveServer2 as Hive's driver does: which servers it names, by which transport they are reached,
//! and how to log in. No error may repeat the URL, because it can hold passwords.

use std::collections::HashMap;

use hive_acid::Settings;
use hive_acid_common::security::{DelegationToken, TrustStore, simple_user};
use hive_acid_metastore::{Channel, Http, Kerberos, Login, Registry};

/// The settings that a server publishes in ZooKeeper, after `hive.server2.`, each with its key in a URL.
const PUBLISHED_KEYS: [(&str, &str); 4] = [
    ("transport.mode", "transportMode"),
    ("thrift.http.path", "httpPath"),
    ("use.SSL", "ssl"),
    ("authentication.kerberos.principal", "principal"),
];
const ZOOKEEPER_PORT: u16 = 2181;
const SERVER_PORT: u16 = 10_000;

type Options = HashMap<String, String>;

/// The servers that a JDBC URL names.
#[derive(Clone)]
pub struct Server {
    /// The URL's hosts, separated by commas: the servers, or the members of a ZooKeeper ensemble.
    hosts: String,
    options: Options,
    pub settings: Settings,
}

/// One HiveServer2, and the way to log in to it.
pub struct Instance {
    pub address: String,
    pub channel: Channel,
    pub user: String,
}

fn pairs(text: &str) -> Options {
    text.split(';').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

fn is(options: &Options, key: &str, value: &str) -> bool {
    options.get(key).is_some_and(|given| given.eq_ignore_ascii_case(value))
}

impl Server {
    pub fn parse(url: &str, settings: &Settings) -> Result<Self, String> {
        let rest = url
            .strip_prefix("jdbc:hive2://")
            .ok_or("the JDBC URL must have the form jdbc:hive2://HOST:PORT/[;KEY=VALUE…]")?;
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let hosts = rest.split(['/', ';']).next().unwrap_or_default().to_owned();
        Ok(Self { hosts, options: pairs(rest), settings: settings.clone() })
    }

    /// Returns the servers to try, after asking ZooKeeper for them if the URL says so.
    pub fn instances(&self) -> Result<Vec<Instance>, String> {
        let with_port = |host: &str| if host.contains(':') { host.to_owned() } else { format!("{host}:{SERVER_PORT}") };
        match self.options.get("serviceDiscoveryMode") {
            None => self.hosts.split(',').map(|host| self.instance(with_port(host), &self.options)).collect(),
            Some(mode) if mode.eq_ignore_ascii_case("zooKeeper") => {
                let namespace = self.options.get("zooKeeperNamespace").map_or("hiveserver2", String::as_str);
                let registry = Registry::new(&self.hosts, ZOOKEEPER_PORT, namespace, self.settings.connect_timeout);
                let servers =
                    registry.servers().map_err(|error| format!("cannot find HiveServer2 under {registry}: {error}"))?;
                servers.into_iter().map(|published| self.registered(published)).collect()
            }
            Some(mode) => {
                Err(format!("serviceDiscoveryMode={mode} is not supported: give zooKeeper, or name a server"))
            }
        }
    }

    /// Describes a server by what it has published, which is `HOST:PORT` or its settings. The URL's settings win.
    fn registered(&self, published: String) -> Result<Instance, String> {
        let settings = pairs(&published);
        let get = |key: &str| settings.get(&format!("hive.server2.{key}")).cloned();
        let mut options =
            Options::from_iter(PUBLISHED_KEYS.iter().filter_map(|(key, name)| Some(((*name).into(), get(key)?))));
        options.extend(
            get("authentication")
                .filter(|kind| kind.eq_ignore_ascii_case("NOSASL"))
                .map(|_| ("auth".into(), "noSasl".into())),
        );
        options.extend(self.options.clone());
        let address = get("thrift.bind.host").zip(get("thrift.port").or(get("thrift.http.port")));
        self.instance(address.map_or(published.clone(), |(host, port)| format!("{host}:{port}")), &options)
    }

    fn instance(&self, address: String, options: &Options) -> Result<Instance, String> {
        let option = |key: &str| options.get(key).cloned();
        let trust = || TrustStore::new(option("sslTrustStore").as_deref(), || Ok(option("trustStorePassword")));
        let tls = is(options, "ssl", "true").then(trust).transpose().map_err(|error| error.to_string())?;
        let http = is(options, "transportMode", "http").then(|| {
            let given = options
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix("http.header.")?.into(), value.clone())));
            let headers = given.chain([("X-XSRF-HEADER".to_owned(), "true".to_owned())]).collect();
            Http { path: option("httpPath").unwrap_or_default(), headers }
        });
        let user = option("user").unwrap_or_else(simple_user);
        let login = match option("principal") {
            _ if is(options, "auth", "noSasl") && http.is_none() => None,
            _ if is(options, "auth", "delegationToken") => Some(Login::Token(delegation_token()?)),
            _ if is(options, "auth", "jwt") || options.contains_key("jwt") => {
                Some(Login::Jwt(option("jwt").or(std::env::var("JWT").ok()).ok_or("auth=jwt needs a token in JWT")?))
            }
            Some(principal) => Some(Login::Kerberos(Kerberos::new(principal, self.settings.keytab.clone()))),
            None => {
                Some(Login::Password { user: user.clone(), password: option("password").unwrap_or("anonymous".into()) })
            }
        };
        Ok(Instance {
            address,
            channel: Channel { tls, login, http, connect_timeout: self.settings.connect_timeout },
            user,
        })
    }
}

/// Finds the token that Oozie or a JDBC client has fetched from HiveServer2.
fn delegation_token() -> Result<DelegationToken, String> {
    let found = DelegationToken::find(DelegationToken::HIVE, |service| service == "hiveserver2ClientToken");
    found.map_err(|error| error.to_string())?.ok_or("HADOOP_TOKEN_FILE_LOCATION has no token of HiveServer2".into())
}
