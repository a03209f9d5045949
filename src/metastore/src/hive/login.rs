//! This module describes the ways to log in to a Thrift server, and chooses the Metastore's from the site's settings as
//! Hive's client does. `sasl` and `http` carry the login out.

use hive_acid_common::security::DelegationToken;
use hive_acid_common::{Error, Keytab, Result, Settings};
use hive_acid_storage::secrets::secret;

use crate::SecurityContext;

/// The environment variable from which Hive's client takes a JSON Web Token for the Metastore.
const JWT_VARIABLE: &str = "HMS_JWT";
/// The qualities of protection, by their names in `hadoop.rpc.protection`, each with its bit in RFC 4752.
pub const PROTECTIONS: [(&str, u8); 3] = [("authentication", 1), ("integrity", 2), ("privacy", 4)];

/// A way to log in, with its credentials. Its `Display` and `Debug` output shows no secret.
#[derive(Clone)]
pub enum Login {
    /// A Kerberos ticket: GSSAPI in SASL, and `Negotiate` over HTTP.
    Kerberos(Kerberos),
    /// A user name and a password: PLAIN in SASL, and `Basic` over HTTP.
    Password {
        /// The user to log in as.
        user: String,
        /// The password, which is sent as it is.
        password: String,
    },
    /// A delegation token: DIGEST-MD5 in SASL, and a header over HTTP.
    Token(DelegationToken),
    /// A JSON Web Token, which only HTTP can carry.
    Jwt(String),
}

impl std::fmt::Display for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Kerberos(_) => f.write_str("Kerberos"),
            Self::Password { user, .. } => write!(f, "the password of {user}"),
            Self::Token(token) => write!(f, "the delegation token of {}", token.owner().unwrap_or_default()),
            Self::Jwt(_) => f.write_str("a JSON Web Token"),
        }
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// Whether the site reaches the Metastore over HTTP.
pub fn uses_http(settings: &Settings) -> Result<bool> {
    match settings.site.metastore("client.thrift.transport.mode").map(|mode| mode.to_lowercase()).as_deref() {
        None | Some("binary") => Ok(false),
        Some("http") => Ok(true),
        Some(other) => Err(Error::unsupported(format_args!("hive.metastore.client.thrift.transport.mode={other}"))),
    }
}

impl Login {
    /// Returns the login that the site's settings choose for the Metastore, or `None` if it takes the user's word.
    pub fn for_metastore(settings: &Settings) -> Result<Option<Self>> {
        let site = &settings.site;
        let mode = site.metastore("client.auth.mode").unwrap_or_default().to_uppercase();
        match (mode.as_str(), uses_http(settings)?) {
            ("JWT", true) => {
                let token = std::env::var(JWT_VARIABLE).ok().filter(|token| !token.trim().is_empty());
                let missing = || Error::invalid(format_args!("the Metastore needs a JSON Web Token in {JWT_VARIABLE}"));
                Ok(Some(Self::Jwt(token.ok_or_else(missing)?.trim().to_owned())))
            }
            (_, true) => Ok(None),
            ("PLAIN", false) => {
                let user = site.metastore("client.plain.username");
                let user = user.ok_or_else(|| Error::invalid("hive.metastore.client.plain.username is not set"))?;
                // Hive's client looks the password up under the user's name.
                let password = secret(settings, &[&user])?.ok_or_else(|| {
                    Error::invalid(format_args!(
                        "no credential store has the Metastore's password, under the alias {user}"
                    ))
                })?;
                Ok(Some(Self::Password { user, password }))
            }
            ("" | "NONE" | "NOSASL" | "KERBEROS", false) if !site.metastore_has("sasl.enabled") => Ok(None),
            ("" | "NONE" | "NOSASL" | "KERBEROS", false) => {
                let signature = site.metastore("token.signature").unwrap_or_default();
                match DelegationToken::find(DelegationToken::HIVE, |service| service == signature)? {
                    Some(token) if settings.keytab.is_none() => Ok(Some(Self::Token(token))),
                    _ => Ok(Some(Self::Kerberos(Kerberos::for_metastore(settings)?))),
                }
            }
            _ => Err(Error::unsupported(format_args!("hive.metastore.client.auth.mode={mode}, with binary Thrift,"))),
        }
    }
}

/// The settings of a Kerberos login to one service.
#[derive(Clone, Debug)]
pub struct Kerberos {
    /// The service's principal, in which `_HOST` stands for the server's name.
    principal: String,
    /// The qualities of protection that we accept, with the preferred one first.
    pub(super) protections: Vec<(&'static str, u8)>,
    keytab: Option<Keytab>,
}

impl Kerberos {
    /// Describes a login to the service `principal` that accepts any quality of protection. Without a keytab, the
    /// ticket cache is used.
    pub fn new(principal: String, keytab: Option<Keytab>) -> Self {
        Self { principal, protections: PROTECTIONS.into(), keytab }
    }

    /// Describes the login to the Metastore, by `hive.metastore.kerberos.principal` and `hadoop.rpc.protection`.
    fn for_metastore(settings: &Settings) -> Result<Self> {
        let principal = settings.site.metastore("kerberos.principal");
        let known = |name: &str| {
            let found = PROTECTIONS.into_iter().find(|(known, _)| name.trim().eq_ignore_ascii_case(known));
            found.ok_or_else(|| Error::invalid(format_args!("hadoop.rpc.protection cannot be '{name}'")))
        };
        // Inside TLS, Hive uses SASL only to authenticate, so `hadoop.rpc.protection` does not apply.
        let listed = settings.site.get("hadoop.rpc.protection").filter(|_| !settings.site.metastore_has("use.SSL"));
        let protections = listed.map(|names| names.split(',').map(known).collect());
        Ok(Self {
            principal: principal
                .ok_or_else(|| Error::invalid("SASL is on, but hive.metastore.kerberos.principal is not set"))?,
            protections: protections.unwrap_or_else(|| Ok(PROTECTIONS.into()))?,
            keytab: settings.keytab.clone(),
        })
    }

    /// Runs the steps of a login to the service on `host`, and adds the principal to their error.
    pub(super) fn with_context<T>(&self, host: &str, steps: impl FnOnce(SecurityContext) -> Result<T>) -> Result<T> {
        let principal = self.principal.replace("_HOST", &host.to_lowercase());
        let source = if self.keytab.is_some() { "the keytab" } else { "the ticket from kinit" };
        let outcome = SecurityContext::new(&principal, self.keytab.as_ref()).and_then(steps);
        outcome.map_err(|error| error.context(format_args!("logging in to {principal} with {source} failed")))
    }

    /// Returns the token that opens a new security context with the service on `host`.
    pub(super) fn first_token(&self, host: &str) -> Result<Vec<u8>> {
        self.with_context(host, |mut context| Ok(context.step(&[])?.0))
    }
}
