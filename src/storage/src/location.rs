//! This module defines [`Location`], the URI of a file or a directory. Locations come from the Metastore, from users
//! and from stored tasks. [`Storage`](crate::Storage) picks a file system by their scheme and authority.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use hive_acid_common::{At, Error, Result};

/// The URI of a file or a directory, as Hadoop spells it: `scheme://authority/path`, with nothing percent-decoded.
///
/// A location parses from such a URI or from a local path. A local location prints as a plain path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Location(#[serde(deserialize_with = "whole_uri")] String);

/// Deserializes a location. It must have a scheme, and must not have `..`, which could lead out of a table's directory.
fn whole_uri<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = <String as serde::Deserialize>::deserialize(input)?;
    match text.contains(":/") && !text.split('/').any(|name| name == "..") {
        true => Ok(text),
        false => Err(serde::de::Error::custom(format_args!("'{text}' is not a whole URI"))),
    }
}

impl Location {
    /// Returns the location of a local path, made absolute and with each `..` resolved.
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(path.as_ref()).at(path.as_ref().display())?;
        // The path must exist up to its last `..`. After a directory that has yet to be created, `..` would lead to a
        // place that no check has looked at.
        let path = match path.ancestors().find(|ancestor| ancestor.ends_with("..")) {
            Some(ancestor) => {
                ancestor.canonicalize().at(path.display())?.join(path.strip_prefix(ancestor).unwrap_or(&path))
            }
            None => path,
        };
        let text = path.to_str().ok_or_else(|| Error::unsupported("a path that is not UTF-8").at(path.display()))?;
        Ok(Self(format!("file:{}", without_last_slash(text))))
    }

    /// The whole URI.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn scheme(&self) -> &str {
        self.0.split_once(':').map_or("", |(scheme, _)| scheme)
    }

    /// Splits the URI into `scheme://authority` and the path below that.
    pub fn root_and_path(&self) -> (&str, &str) {
        let start = self.0.find("://").map_or(self.scheme().len() + 1, |at| at + 3);
        self.0[start..].find('/').map_or((&self.0, "/"), |path| self.0.split_at(start + path))
    }

    /// Whether the location is on another machine, so that each read costs a round trip.
    pub fn is_remote(&self) -> bool {
        self.local_path().is_none()
    }

    /// Whether the location is in an object store, which cannot rename a directory in one step.
    pub fn is_in_object_store(&self) -> bool {
        crate::schemes::is_object_store(self.scheme())
    }

    /// Returns the path on this machine, or `None` if the location is remote.
    pub fn local_path(&self) -> Option<&Path> {
        self.0.strip_prefix("file:").map(Path::new)
    }

    /// Whether the two locations are the same, or one is inside the other. Local symbolic links are resolved first.
    pub fn overlaps(&self, other: &Self) -> bool {
        // A path may not exist yet, so resolve its longest prefix that does, and append the rest.
        let real = |path: &Path| {
            path.ancestors()
                .find_map(|ancestor| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?)))
        };
        let resolved = |location: &Self| location.local_path().and_then(real).unwrap_or(location.0.clone().into());
        let this = resolved(self);
        let other = resolved(other);
        this.starts_with(&other) || other.starts_with(&this)
    }

    /// Fails if the local path from `root` down to this location passes through a symbolic link.
    ///
    /// Call it before removing files. What is behind a link may belong to another table, and must not be removed as if
    /// it were part of `root`.
    pub fn check_unlinked_below(&self, root: &Self) -> Result<()> {
        let Some((path, root)) = self.local_path().zip(root.local_path()) else { return Ok(()) };
        let mut below_root = path.ancestors().take_while(|ancestor| ancestor.starts_with(root) && *ancestor != root);
        match below_root.find(|ancestor| ancestor.is_symlink()) {
            Some(link) => Err(Error::unsupported("removing files behind a symbolic link").at(link.display())),
            None => Ok(()),
        }
    }

    /// Returns the location of `name` in the same directory as this one.
    pub fn sibling(&self, name: impl fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0.rsplit_once('/').map_or("", |(parent, _)| parent)))
    }

    /// Returns the location of `name`, which may be a relative path, inside this directory.
    pub fn join(&self, name: impl fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0.trim_end_matches('/')))
    }
}

/// Returns the parent directory of a path. The parent of `/` is `/`.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty()).unwrap_or("/")
}

fn without_last_slash(path: &str) -> &str {
    if path.len() > 1 { path.trim_end_matches('/') } else { path }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_scheme =
            |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
        match text.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) {
            None => Self::local(text),
            Some(("file", rest)) => {
                match rest.strip_prefix('/').map(|rest| rest.strip_prefix("localhost").unwrap_or(rest)) {
                    None => Self::local(format!("/{rest}")),
                    Some(path) if path.starts_with('/') => Self::local(path),
                    Some(_) => Err(Error::invalid(format_args!("{text} names a host, which a local path cannot"))),
                }
            }
            Some((_, path)) if path.split('/').any(|name| name == "..") => {
                Err(Error::invalid(format_args!("{text} has .. in it: give the path that it stands for")))
            }
            Some(_) => Ok(Self(without_last_slash(text).to_owned())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.strip_prefix("file:").unwrap_or(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_are_equal() {
        for text in ["/a/b%2F c", "file:/a/b%2F c/", "file:///a/b%2F c", "file://localhost/a/b%2F c"] {
            assert_eq!(text.parse::<Location>().unwrap().as_str(), "file:/a/b%2F c");
        }
        assert_eq!("hdfs://nn:8020/t/".parse::<Location>().unwrap().join("p=1").as_str(), "hdfs://nn:8020/t/p=1");
        assert!("file://elsewhere/t".parse::<Location>().is_err());
        assert!("hdfs://nn:8020/t/../u".parse::<Location>().is_err());
        let stored = |text: &str| serde_json::from_value::<Location>(text.into()).is_ok();
        assert_eq!(["file:/a", "", "a", "file:/a/../b"].map(stored), [true, false, false, false]);
    }
}
