//! This module builds the HTTP client with which servers inside a cluster are reached, such as WebHDFS and a Metastore.

use std::time::Duration;

use hive_acid_common::security::TrustStore;
use hive_acid_common::{Error, Result, root_cause};
use reqwest::Client;
use reqwest::redirect::Policy;

/// Builds a client that follows no redirect, because its requests carry credentials. Like Java's clients, it ignores
/// the variable `HTTP_PROXY`.
pub fn client(trust: Option<&TrustStore>, connect_timeout: Duration) -> Result<Client> {
    let builder = Client::builder().no_proxy().redirect(Policy::none()).connect_timeout(connect_timeout);
    let builder = match trust {
        Some(trust) => builder.use_preconfigured_tls(rustls::ClientConfig::clone(&trust.config)),
        None => builder.tls_built_in_root_certs(false),
    };
    builder.build().map_err(failure)
}

/// Converts an error of the client, and leaves out its URL, which can hold a token.
pub fn failure(error: reqwest::Error) -> Error {
    Error::failed(root_cause(&error.without_url()))
}
