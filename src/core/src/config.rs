//! Settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{At, Error, Result};

/// How a warehouse is used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Refuses every change.
    pub read_only: bool,
    /// How long to wait for a lock, or for the readers that hold up cleaning.
    pub lock_timeout: Duration,
    /// How long to wait for a Metastore to accept a connection and give its first answer.
    pub connect_timeout: Duration,
    /// How long to wait for any later answer.
    pub call_timeout: Duration,
    /// About how many bytes one writer keeps in memory. The rest goes to a temporary file.
    pub write_memory: usize,
    /// Lets filters skip buckets of Hive's tables. That misses rows where Hive has let them into another bucket, as
    /// LOAD DATA and a change of the buckets or of their key's type can. The embedded warehouse always skips them.
    pub trust_buckets: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            read_only: false,
            lock_timeout: Duration::from_secs(300),
            connect_timeout: Duration::from_secs(5),
            call_timeout: Duration::from_secs(600),
            write_memory: 256 << 20,
            trust_buckets: false,
        }
    }
}

/// The Metastore URIs in a site's `hive-site.xml`, which is in `conf_dir` or else in `/etc/hive/conf`.
///
/// Gives nothing only when `conf_dir` is not given and the machine has no such file. A site whose configuration cannot
/// be used is an error, so that work meant for a cluster never lands somewhere else.
pub fn site_metastore(conf_dir: Option<&Path>) -> Result<Option<String>> {
    let path = conf_dir.map_or_else(|| PathBuf::from("/etc/hive/conf"), Path::to_owned).join("hive-site.xml");
    if conf_dir.is_none() && !path.try_exists().at(path.display())? {
        return Ok(None);
    }
    let text = std::fs::read_to_string(&path).at(path.display())?;
    let site = roxmltree::Document::parse(&text).map_err(Error::invalid).at(path.display())?;
    let property = |wanted: &str| {
        site.descendants().filter(|node| node.has_tag_name("property")).rev().find_map(|property| {
            let part = |tag| property.children().find(|node| node.has_tag_name(tag))?.text().map(str::trim);
            part("value").filter(|value| part("name") == Some(wanted) && !value.is_empty())
        })
    };
    if property("hive.metastore.sasl.enabled").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(Error::unsupported("a Metastore behind Kerberos").at(path.display()));
    }
    let uris = property("metastore.thrift.uris").or_else(|| property("hive.metastore.uris"));
    uris.map(|uris| Some(uris.to_owned()))
        .ok_or_else(|| Error::invalid("hive.metastore.uris is not set").at(path.display()))
}
