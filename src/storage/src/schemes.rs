//! This module is the registry of file systems. It maps the scheme of a location's URI to the function that connects to
//! a [`FileSystem`], which [`Storage`](crate::Storage) calls on first use. A new file system needs a line in
//! `SCHEMES`, or in `OBJECT_STORES`.

use std::sync::Arc;

use hive_acid_common::{Error, Result, Settings};

use crate::objects::{ObjectFileSystem, azure, gcs, s3};
use crate::{FileSystem, hdfs, local, umask};

/// The site's property that chooses between the native HDFS client and Hadoop's Java client.
const HDFS_CLIENT_PROPERTY: &str = "hive-acid.hdfs.client";

/// The arguments for connecting to a file system.
pub(crate) struct Request<'a> {
    /// The location's `scheme://authority`.
    pub root: &'a str,
    pub settings: &'a Settings,
    /// The user to act as, if that is not the one who is logged in.
    pub user: Option<&'a str>,
    /// Whether new files follow the site's umask. If not, they take the mode of their directory, as a table's files
    /// must.
    pub applies_umask: bool,
}

type Connect = fn(&Request) -> Result<Arc<dyn FileSystem>>;
type ConnectToBucket = fn(&str, &Settings) -> Result<ObjectFileSystem>;

/// Each scheme that has real directories, with the function that connects to a file system of it.
const SCHEMES: &[(&str, Connect)] =
    &[("file", |_| Ok(Arc::new(local::LocalFileSystem))), ("hdfs", connect_to_hdfs), ("viewfs", connect_to_hdfs)];

/// Each scheme of an object store, with the function that builds the client for one of its buckets.
const OBJECT_STORES: &[(&str, ConnectToBucket)] = &[
    ("s3", s3::connect),
    ("s3a", s3::connect),
    ("abfs", azure::connect),
    ("abfss", azure::connect),
    ("gs", gcs::connect),
];

pub(crate) fn is_object_store(scheme: &str) -> bool {
    OBJECT_STORES.iter().any(|(known, _)| *known == scheme)
}

/// Connects to a file system of the given scheme. An unknown scheme is not supported.
pub(crate) fn connect(scheme: &str, request: &Request) -> Result<Arc<dyn FileSystem>> {
    if let Some((_, connect)) = OBJECT_STORES.iter().find(|(known, _)| *known == scheme) {
        return Ok(Arc::new(connect(request.root, request.settings)?));
    }
    match SCHEMES.iter().find(|(known, _)| *known == scheme) {
        Some((_, connect)) => connect(request),
        None => Err(Error::unsupported(format_args!("the file system '{scheme}'"))),
    }
}

/// Connects to HDFS or to a viewfs, with the client that the site has chosen.
fn connect_to_hdfs(request: &Request) -> Result<Arc<dyn FileSystem>> {
    let &Request { root, settings, user, applies_umask } = request;
    let umask = applies_umask.then(|| umask::of_site(&settings.site)).transpose()?;
    match settings.site.get(HDFS_CLIENT_PROPERTY).as_deref() {
        None | Some("native") => Ok(Arc::new(hdfs::Hdfs::connect(root, settings, user, umask)?)),
        #[cfg(feature = "libhdfs")]
        Some("libhdfs") => Ok(Arc::new(crate::libhdfs::Libhdfs::connect(root, settings, user, umask)?)),
        #[cfg(not(feature = "libhdfs"))]
        Some("libhdfs") => Err(Error::unsupported("libhdfs, in a build without that feature,")),
        Some(other) => {
            Err(Error::invalid(format_args!("{HDFS_CLIENT_PROPERTY} cannot be '{other}': give native or libhdfs")))
        }
    }
}
