//! This module looks up passwords and keys as Hadoop's `Configuration.getPassword` does: first in the JCEKS credential
//! stores that the site names, and then among the site's properties. A store can be on HDFS, which is why the lookup is
//! in this crate.

use hive_acid_common::security::KeyStore;
use hive_acid_common::{At, Error, Result, Settings, Site, unless_missing};

use crate::{Location, Storage};

/// The property that lists the site's credential stores.
pub const PROVIDER_PATH: &str = "hadoop.security.credential.provider.path";
const PASSWORD_FILE: &str = "hadoop.security.credstore.java-keystore-provider.password-file";

/// The credential stores of a site, and the site's properties to fall back on.
pub struct Secrets<'a> {
    site: &'a Site,
    stores: Vec<(Location, KeyStore)>,
    password: String,
}

impl<'a> Secrets<'a> {
    /// Reads the stores that the site lists under `provider_properties`, and then those under [`PROVIDER_PATH`]. As in
    /// Hadoop, a store that does not exist is empty.
    pub fn load(settings: &'a Settings, provider_properties: &[String]) -> Result<Self> {
        let site = &settings.site;
        let properties = provider_properties.iter().map(String::as_str).chain([PROVIDER_PATH]);
        let lists = Vec::from_iter(properties.filter_map(|key| site.get(key)));
        let password = if lists.is_empty() { String::new() } else { store_password(site)? };
        let storage = Storage::new(settings);
        let mut stores = Vec::new();
        for uri in lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|uri| !uri.is_empty()) {
            let location = store_location(uri)?;
            let read = || KeyStore::parse(&storage.read_whole(&location)?, Some(&password)).at(&location);
            let store = unless_missing(read()).map_err(|error| error.context("cannot read this credential store"))?;
            stores.extend(store.map(|store| (location, store)));
        }
        Ok(Self { site, stores, password })
    }

    /// The locations of the stores that exist.
    pub fn stores(&self) -> impl Iterator<Item = &Location> {
        self.stores.iter().map(|(location, _)| location)
    }

    /// Returns the secret for the first of `keys` that has one.
    pub fn get(&self, keys: &[impl AsRef<str>]) -> Result<Option<String>> {
        for key in keys.iter().map(AsRef::as_ref) {
            for (location, store) in &self.stores {
                if let Some(secret) = store.secret(key, &self.password).at(location)? {
                    return Ok(Some(secret));
                }
            }
            if let Some(secret) = in_clear_text(self.site, key) {
                return Ok(Some(secret));
            }
        }
        Ok(None)
    }
}

/// Returns the secret for the first of `keys` that has one in the site's stores or properties.
pub fn secret(settings: &Settings, keys: &[&str]) -> Result<Option<String>> {
    // A site's store is often readable only by its services, so a property that is set makes up for it.
    let from_properties = || keys.iter().find_map(|key| in_clear_text(&settings.site, key));
    Secrets::load(settings, &[]).map_or_else(|error| from_properties().map(Some).ok_or(error), |all| all.get(keys))
}

/// Returns a secret that is a property, unless the site allows only those of its stores.
fn in_clear_text(site: &Site, key: &str) -> Option<String> {
    let fallback = site.get("hadoop.security.credential.clear-text-fallback");
    site.get(key).filter(|_| fallback.is_none_or(|value| !value.eq_ignore_ascii_case("false")))
}

/// Returns the password of the stores, which is `none` unless the site gives another.
fn store_password(site: &Site) -> Result<String> {
    match (std::env::var("HADOOP_CREDSTORE_PASSWORD"), site.get(PASSWORD_FILE)) {
        (Ok(password), _) => Ok(password),
        (_, Some(name)) => {
            let missing = || Error::invalid(format_args!("{PASSWORD_FILE} names {name}, which is beside no site file"));
            let path = site.resource(&name).ok_or_else(missing)?;
            Ok(std::fs::read_to_string(&path).at(path.display())?.trim().to_owned())
        }
        _ => Ok("none".to_owned()),
    }
}

/// Converts a provider's URI, such as `jceks://hdfs@namenode/keys.jceks`, to the location of its file.
fn store_location(uri: &str) -> Result<Location> {
    let nested = uri.strip_prefix("jceks://").or(uri.strip_prefix("localjceks://"));
    let parts = nested.and_then(|nested| nested.split_once('/')).map(|(authority, path)| {
        let (scheme, host) = authority.split_once('@').unwrap_or((authority, ""));
        (scheme, host, path)
    });
    match parts {
        Some((scheme @ ("file" | "hdfs" | "viewfs"), host, path)) => format!("{scheme}://{host}/{path}").parse(),
        _ => Err(Error::unsupported(format_args!(
            "the credential provider {uri}, rather than a JCEKS file on this machine or on HDFS,"
        ))),
    }
}
