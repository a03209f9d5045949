//! This module reads the trust stores that a site gives its Java clients, so that its TLS settings work unchanged.

use std::sync::Arc;

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::KeyStore;
use crate::{At, Error, Result};

/// The certificates that a TLS client trusts. The server's certificate and its host name are always verified.
#[derive(Clone, Debug)]
pub struct TrustStore {
    /// The settings of a client that trusts these certificates.
    pub config: Arc<ClientConfig>,
    /// Where the certificates are from, for errors.
    pub origin: String,
}

impl TrustStore {
    /// Trusts the certificates in the file `store`, which is JKS, JCEKS, PKCS #12 or PEM, or with `None` those of the
    /// system. `password` is called only for a store that can have one.
    pub fn new(store: Option<&str>, password: impl FnOnce() -> Result<Option<String>>) -> Result<Self> {
        let certificates = match store {
            Some(path) => read_store(path, password).at(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        let origin = store.unwrap_or("the system's trust store").to_owned();
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(Error::invalid(format_args!("{origin} has no certificate to trust")));
        }
        // The object stores' client already depends on this provider. The provider lacks only post-quantum key
        // exchange, which Java 17 lacks too.
        #[allow(deprecated)]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(Error::external)?;
        Ok(Self { config: Arc::new(config.with_root_certificates(roots).with_no_client_auth()), origin })
    }
}

/// Reads the certificates of a trust store, whose format is detected from its contents.
fn read_store(path: &str, password: impl FnOnce() -> Result<Option<String>>) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path)?;
    let pem = CertificateDer::pem_slice_iter(&bytes).flatten().collect::<Vec<_>>();
    if !pem.is_empty() {
        return Ok(pem);
    }
    if KeyStore::is_one(&bytes) {
        // The certificates need no password, so a credential store that only Hive may read is no obstacle.
        let store = KeyStore::parse(&bytes, password().ok().flatten().as_deref())?;
        return Ok(store.certificates.into_iter().map(CertificateDer::from).collect());
    }
    let store = p12_keystore::KeyStore::from_pkcs12(&bytes, &password()?.unwrap_or_default(), Pkcs12ImportPolicy::Raw)
        .map_err(|_| Error::invalid("the trust store is damaged, or its password is wrong or not set"))?;
    let certificate = |(_, entry): (_, &KeyStoreEntry)| match entry {
        KeyStoreEntry::Certificate(certificate) => Some(certificate.as_der().to_vec().into()),
        _ => None,
    };
    Ok(store.entries().filter_map(certificate).collect())
}
