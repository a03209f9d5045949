//! This module provides the TLS layer of a `Channel`.

use std::io;
use std::sync::Arc;

use hive_acid_common::security::TrustStore;
use hive_acid_common::{Error, Result};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConnection, StreamOwned};

use super::channel::LimitedSocket;

/// Completes the handshake with `host`, and returns the encrypted stream.
pub fn connect(
    trust: &TrustStore,
    host: &str,
    mut socket: LimitedSocket,
) -> Result<StreamOwned<ClientConnection, LimitedSocket>> {
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(Error::invalid)?;
    let mut connection = ClientConnection::new(Arc::clone(&trust.config), name).map_err(Error::external)?;
    while connection.is_handshaking() {
        connection.complete_io(&mut socket).map_err(|error| explain(trust, &error))?;
    }
    Ok(StreamOwned::new(connection, socket))
}

/// Converts the error of a failed handshake into one that names the cause.
fn explain(trust: &TrustStore, error: &io::Error) -> Error {
    Error::failed(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            format!("the server's certificate is not trusted: the issuer is not in {}", trust.origin)
        }
        Some(rustls::Error::InvalidCertificate(fault)) => format!("the server's certificate is refused: {fault}"),
        _ => format!("the server does not answer in TLS 1.2 or 1.3 ({error})"),
    })
}
