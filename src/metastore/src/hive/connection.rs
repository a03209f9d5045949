//! This module holds a connection to Hive's Metastore, which connects again after a failure, and its connector.
//!
//! Each call goes through `once` or `repeatable`, depending on whether it is safe to send again after a lost reply.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use hive_acid_common::{ErrorKind, Result, Settings, Site};

use super::errors::{self, breaks_connection};
use super::rate_limit::RateLimiter;
use super::transport::{Endpoints, Stub};
use crate::{Connector, Dialect, Identity, Metastore};

/// Opens connections to Hive's Metastore. The connections share one limit on the rate of calls.
#[derive(Clone, Debug)]
pub struct HiveConnector {
    endpoints: Endpoints,
    site: Site,
    rate_limiter: Arc<RateLimiter>,
    /// Text that is appended to the agent of our transactions and locks. See [`Connector::marked`].
    mark: Option<String>,
}

impl HiveConnector {
    /// Creates a connector for `uris`, which is one `thrift://HOST:PORT` or several separated by commas. This checks
    /// the site's transport settings, but does not connect yet.
    pub fn new(uris: &str, settings: &Settings) -> Result<Self> {
        Ok(Self {
            endpoints: Endpoints::parse(uris, settings)?,
            site: settings.site.clone(),
            rate_limiter: Arc::new(RateLimiter::new(settings.metastore_calls_per_second)),
            mark: None,
        })
    }
}

impl Connector for HiveConnector {
    fn connect(&self) -> Result<Box<dyn Metastore>> {
        let mut identity = Identity::current();
        identity.agent.extend(self.mark.iter().map(|mark| format!(" {mark}")));
        let stub = Some(self.endpoints.open(&mut identity)?);
        Ok(Box::new(HiveMetastore {
            endpoints: self.endpoints.clone(),
            site: self.site.clone(),
            rate_limiter: Arc::clone(&self.rate_limiter),
            identity,
            stub,
            dialect: None,
            waived_txns: BTreeSet::new(),
        }))
    }

    fn marked(&self, mark: &str) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self { mark: Some(mark.to_owned()), ..self.clone() }))
    }
}

impl fmt::Display for HiveConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoints.fmt(f)
    }
}

/// One connection to Hive's Metastore, which connects again after a failure.
pub(super) struct HiveMetastore {
    pub endpoints: Endpoints,
    pub site: Site,
    rate_limiter: Arc<RateLimiter>,
    pub identity: Identity,
    /// The Thrift client. `None` after the connection has broken, until the next call connects again.
    stub: Option<Stub>,
    /// The server's dialect, once it has been probed.
    pub dialect: Option<Dialect>,
    /// The transactions that are to commit without the check for conflicts.
    pub waived_txns: BTreeSet<i64>,
}

impl HiveMetastore {
    /// Makes a call once, and connects first if necessary. Use it for a call that must not be sent twice.
    pub(super) fn once<T>(&mut self, call: impl FnOnce(&mut Stub) -> thrift::Result<T>) -> Result<T> {
        std::thread::sleep(self.rate_limiter.reserve(Instant::now()));
        let mut stub = self.stub.take().map_or_else(|| self.endpoints.open(&mut self.identity), Ok)?;
        let result = call(&mut stub);
        if !result.as_ref().is_err_and(breaks_connection) {
            self.stub = Some(stub);
        }
        result.map_err(|error| errors::of_call(&self.endpoints, error))
    }

    /// Closes the connection. The next call opens another.
    pub(super) fn disconnect(&mut self) {
        self.stub = None;
    }

    /// Makes a call that is safe to repeat. If the connection breaks, the call is sent once more on a new one.
    pub(super) fn repeatable<T>(&mut self, call: impl Fn(&mut Stub) -> thrift::Result<T>) -> Result<T> {
        match self.once(&call) {
            Err(error) if error.kind() == ErrorKind::Unavailable => self.once(&call),
            other => other,
        }
    }
}
