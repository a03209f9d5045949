//! This module implements [`FileSystem`] for `hdfs:` and `viewfs:` locations with the `hdfs-native` crate, which needs
//! no JVM. It is the default HDFS client, and the module `libhdfs` is the alternative.
//!
//! The crate lacks three things, for which `web` asks WebHDFS: it cannot read the last block of an open file, leave a
//! dead DataNode out of a new block's pipeline, or get a file's checksum.

mod addresses;
mod web;
mod writer;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use hive_acid_common::security::proxy_user;
use hive_acid_common::{Bridge, Error, ErrorKind, Result, Settings};
use web::WebHdfs;

use super::location::parent;
use super::observers::properties_without_observers;
use super::{Entry, FileSystem, Location, ReadFile, WriteFile};
use crate::file_system::{already_exists, cut_short, not_found};

const KEY_PROVIDER: &str = "hadoop.security.key.provider.path";

/// A connection to one HDFS name service, or to one viewfs mount table.
#[derive(Clone)]
pub struct Hdfs {
    client: Client,
    web: Arc<WebHdfs>,
    bridge: Bridge,
    /// The mount points of a viewfs that has no fallback, outside which no path is valid. Empty for anything else.
    mounts: Vec<String>,
    /// The umask for new files and directories. With `None`, each takes its parent's mode, and also its parent's owner
    /// where that is allowed.
    umask: Option<u32>,
}

/// Converts an error of the client, and leaves the Java stack trace out of the message.
fn from_hdfs(error: HdfsError) -> Error {
    let first_line = |message: &str| message.lines().next().unwrap_or_default().to_owned();
    let explained = match &error {
        HdfsError::FileNotFound(_) => not_found(),
        HdfsError::RPCError(class, _) if class.ends_with(".FileNotFoundException") => not_found(),
        HdfsError::AlreadyExists(_) => already_exists(),
        HdfsError::RPCError(_, message) | HdfsError::FatalRPCError(_, message) => {
            Error::failed(format_args!("HDFS says: {}", first_line(message)))
        }
        HdfsError::UnsupportedFeature(message) => Error::new(ErrorKind::Unsupported, message),
        HdfsError::PermissionDenied(message) | HdfsError::OperationFailed(message) => {
            Error::failed(format_args!("HDFS says: {}", first_line(message)))
        }
        HdfsError::GSSAPIError(_, _, message) => {
            Error::failed(format_args!("logging in to HDFS failed: Kerberos says: {message}"))
        }
        HdfsError::IOError(error) => Error::failed(format_args!("cannot reach HDFS: {error}")),
        HdfsError::ChecksumError => Error::damaged("the file's HDFS checksum is wrong"),
        other => Error::failed(format_args!("HDFS failed: {other:?}")),
    };
    explained.with_source(error)
}

impl Hdfs {
    /// Connects to `root`, which is `hdfs://AUTHORITY` or `viewfs://AUTHORITY`. `user` is the user to act as. With
    /// Kerberos, the principal that is logged in acts as a proxy for that user.
    pub fn connect(root: &str, settings: &Settings, user: Option<&str>, umask: Option<u32>) -> Result<Self> {
        let bridge = Bridge::new(settings.call_timeout)?;
        let mut properties = properties_without_observers(&settings.site);
        // The modes that this module passes have had the umask applied, where it applies.
        properties.insert("fs.permissions.umask-mode".to_owned(), "000".to_owned());
        // Any other provider than a KMS would keep the client from starting, even for files that are not encrypted.
        properties.retain(|key, value| key != KEY_PROVIDER || value.starts_with("kms://"));
        for (_, target) in properties.iter_mut().filter(|(key, _)| key.starts_with("fs.viewfs.mounttable.")) {
            *target = addresses::with_port(&settings.site, target);
        }
        let user = user.map(str::to_owned).or_else(proxy_user);
        let mut mounts = Vec::new();
        if let Some(name) = root.strip_prefix("viewfs://") {
            let link = format!("fs.viewfs.mounttable.{name}.link.");
            let fallback = format!("fs.viewfs.mounttable.{name}.linkFallback");
            // The client requires a fallback, so it gets the target of the first link. `Self::path` refuses every path
            // that would reach the fallback.
            let first = properties.iter().find(|(key, _)| key.starts_with(&link)).map(|(_, target)| target.clone());
            if let Some(target) = first.filter(|_| !properties.contains_key(&fallback)) {
                mounts = properties.keys().filter_map(|key| key.strip_prefix(&link)).map(str::to_owned).collect();
                properties.insert(fallback, target);
            }
        }
        // `properties` already has the site's files with their includes, so the client must not read them again.
        let url = addresses::with_port(&settings.site, root);
        // The client would also wait minutes for a failover of a NameNode that is named by its port, and has no standby.
        if url.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) {
            properties.insert("dfs.client.failover.max.attempts".to_owned(), "4".to_owned());
        }
        let mut builder = ClientBuilder::new().with_url(url).with_config_dir("/dev/null").with_config(properties);
        if let Some(keytab) = &settings.keytab {
            builder =
                builder.with_kerberos_principal(&keytab.principal).with_kerberos_keytab(keytab.path.to_string_lossy());
        }
        let builder = user.iter().fold(builder, ClientBuilder::with_user);
        let client = bridge.run(async { builder.build() }, from_hdfs)?;
        let web = Arc::new(WebHdfs::new(root, settings, user, client.clone(), bridge));
        Ok(Self { client, web, bridge, mounts, umask })
    }

    /// Runs a request of the client on the path of `location`, and waits for its result.
    fn call<T: Send + 'static, F>(&self, location: &Location, work: impl FnOnce(Client, String) -> F) -> Result<T>
    where
        F: Future<Output = hdfs_native::Result<T>> + Send + 'static,
    {
        self.bridge.run(work(self.client.clone(), self.path(location)?), from_hdfs)
    }

    /// Returns the path of `location`, and fails if the path is outside every mount point.
    fn path(&self, location: &Location) -> Result<String> {
        let path = location.root_and_path().1;
        match self.mounts.is_empty() || self.mounts.iter().any(|mount| Path::new(path).starts_with(mount)) {
            true => Ok(path.to_owned()),
            false => Err(Error::failed("the path is in no link of the viewfs mount table")),
        }
    }
}

/// Gives a new file or directory the owner of `directory`, if HDFS allows that.
///
/// A new entry in a table takes the mode of its directory, and HDFS gives it the directory's group. Whoever can read or
/// clean the table can therefore do the same to our files. Only a superuser can change the owner as well, and only a
/// superuser needs to, so a refusal is ignored.
async fn inherit_owner(client: &Client, path: &str, directory: &FileStatus) -> hdfs_native::Result<()> {
    if client.get_file_info(path).await?.owner == directory.owner {
        return Ok(());
    }
    match client.set_owner(path, Some(&directory.owner), None).await {
        Err(HdfsError::PermissionDenied(_)) => Ok(()),
        Err(HdfsError::RPCError(class, _)) if class.ends_with(".AccessControlException") => Ok(()),
        other => other,
    }
}

/// Returns the mode for a new entry of `directory`: what the umask allows, or without one the directory's mode.
fn mode_for_child(directory: &FileStatus, umask: Option<u32>) -> u32 {
    umask.map_or(directory.permission.into(), |umask| !umask)
}

impl FileSystem for Hdfs {
    fn has_atomic_rename(&self) -> bool {
        true
    }

    fn can_sync(&self) -> bool {
        true
    }

    fn can_read_open_files(&self, directory: &Location) -> bool {
        self.path(directory).and_then(|path| self.web.check_may_carry(&path)).is_ok()
    }

    fn checksum(&self, file: &Location) -> Result<Option<String>> {
        self.web.checksum(&self.path(file)?).map(Some)
    }

    fn owner(&self, location: &Location) -> Result<Option<String>> {
        Ok(Some(self.call(location, async |client, path| client.get_file_info(&path).await)?.owner))
    }

    fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        let entry = |status: FileStatus| {
            if status.path == directory.root_and_path().1 {
                return Err(Error::failed("the path is not a directory"));
            }
            let name = status.path.rsplit('/').next().unwrap_or_default().to_owned();
            let modified = UNIX_EPOCH + Duration::from_millis(status.modification_time);
            Ok(Entry {
                location: directory.join(&name),
                name,
                is_directory: status.isdir,
                length: status.length as u64,
                modified,
            })
        };
        self.call(directory, async |client, path| client.list_status(&path, false).await)?
            .into_iter()
            .map(entry)
            .collect()
    }

    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>> {
        let path = self.path(file)?;
        let file = Arc::new(self.call(file, async |client, path| client.read(&path).await)?);
        Ok(Box::new(Reader { file, path, bridge: self.bridge, web: Arc::clone(&self.web) }))
    }

    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(writer::Writer::create(self.clone(), self.path(file)?)?))
    }

    fn create_directory(&self, directory: &Location) -> Result<()> {
        let umask = self.umask;
        self.call(directory, async move |client, path| {
            let mut missing = vec![path.as_str()];
            let existing = loop {
                let next = missing[missing.len() - 1];
                match client.get_file_info(next).await {
                    Err(HdfsError::FileNotFound(_)) if next != "/" => missing.push(parent(next)),
                    found => break found?,
                }
            };
            for path in missing.into_iter().rev().skip(1) {
                client.mkdirs(path, mode_for_child(&existing, umask) & 0o777, false).await?;
                if umask.is_none() {
                    inherit_owner(&client, path, &existing).await?;
                }
            }
            Ok(())
        })
    }

    fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let to = self.path(to)?;
        self.call(from, async move |client, from| client.rename(&from, &to, false).await)
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.call(location, async |client, path| client.delete(&path, true).await).map(drop)
    }

    fn remove_empty(&self, directory: &Location) -> Result<()> {
        self.call(directory, async |client, path| client.delete(&path, false).await).map(drop)
    }
}

/// A file that is open for reading.
struct Reader {
    file: Arc<FileReader>,
    path: String,
    bridge: Bridge,
    web: Arc<WebHdfs>,
}

impl ReadFile for Reader {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let file = Arc::clone(&self.file);
        let length = file.file_length() as u64;
        if range.is_empty() && range.end <= length {
            return Ok(Bytes::new());
        }
        if range.end <= length {
            let read = async move { file.read_range(range.start as usize, (range.end - range.start) as usize).await };
            return self.bridge.run(read, from_hdfs);
        }
        // The file is either cut short, or open, in which case the NameNode's length leaves out its last block.
        match self.web.read(&self.path, range.start, Some(range.end - range.start)) {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Err(error) if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Damaged) => Err(error.context(
                format_args!("cannot read up to byte {} of a file that is open or has only {length}", range.end),
            )),
            _ => Err(cut_short(length, range.end)),
        }
    }

    fn read_to_end(&self, _listed: u64) -> Result<Bytes> {
        let bytes = self.web.read(&self.path, 0, None);
        bytes.map_err(|error| error.context("cannot read a file that a streaming writer has open"))
    }
}
