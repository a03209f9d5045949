//! This module implements [`FileSystem`] for HDFS with Hadoop's Java client, which runs in a JVM inside this process.
//! This client needs the build feature `libhdfs`, and `hive-acid.hdfs.client=libhdfs` chooses it. Unlike the native
//! client, it needs no WebHDFS to read a file that a streaming writer has open, or to write around a dead DataNode.

mod raw;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hdrs::{Client, ClientBuilder, File, Metadata};
use hive_acid_common::{Error, Result, Settings};

use super::location::parent;
use super::observers::properties_without_observers;
use super::{Entry, FileSystem, Location, ReadFile, WriteFile};
use crate::file_system::{already_exists, not_found};

/// A connection to one HDFS name service, or to one viewfs mount table.
#[derive(Clone)]
pub struct Libhdfs {
    client: Arc<Client>,
    /// A second handle, for the calls that `hdrs` does not wrap.
    raw: raw::Client,
    /// Whether this is a viewfs. Its root seems to belong to whoever asks, so it cannot show who the superuser is.
    is_viewfs: bool,
    /// The umask for new files and directories. With `None`, each takes its parent's mode, and also its parent's owner
    /// where that is allowed.
    umask: Option<u32>,
}

/// Converts an error of libhdfs, with the Java exception behind it. Call it on the thread whose call has failed.
fn from_java(error: io::Error) -> Error {
    match (error.kind(), raw::last_exception()) {
        (io::ErrorKind::NotFound, _) => not_found(),
        (_, Some(cause)) => Error::failed(format_args!("HDFS says: {}", cause.lines().next().unwrap_or_default())),
        (_, None) => Error::failed(format_args!("libhdfs failed: {error}")),
    }
}

fn path(location: &Location) -> &str {
    location.root_and_path().1
}

impl Libhdfs {
    /// Connects to `root`, which is `hdfs://AUTHORITY` or `viewfs://AUTHORITY`. `user` is the user to act as.
    pub fn connect(root: &str, settings: &Settings, user: Option<&str>, umask: Option<u32>) -> Result<Self> {
        if settings.keytab.is_some() {
            return Err(Error::unsupported("a keytab with libhdfs, rather than a ticket from `kinit -kt`,"));
        }
        if std::env::var_os("CLASSPATH").is_none() {
            return Err(Error::invalid("libhdfs needs Hadoop's jars: export CLASSPATH=$(hadoop classpath --glob)"));
        }
        let properties = Vec::from_iter(properties_without_observers(&settings.site));
        let builder = user.into_iter().fold(ClientBuilder::new(root), ClientBuilder::with_user);
        let builder = properties.iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let client = Arc::new(builder.connect().map_err(from_java)?);
        let raw = raw::Client::connect(root, user, &properties).map_err(from_java)?;
        Ok(Self { client, raw, is_viewfs: root.starts_with("viewfs:"), umask })
    }

    fn status(&self, path: &str) -> Result<Metadata> {
        self.client.metadata(path).map_err(from_java)
    }

    /// Fails if `path` exists. Hadoop's `create` would replace a file there, and its `rename` would move the source
    /// into a directory there.
    fn check_absent(&self, path: &str) -> Result<()> {
        match hive_acid_common::unless_missing(self.status(path))? {
            Some(_) => Err(already_exists()),
            None => Ok(()),
        }
    }

    /// Sets the permissions of a new file or directory as the native client does, keeping only the bits in `mask`. With
    /// a umask, the mode follows that. Without one, the entry takes its directory's mode, and also its directory's
    /// owner if we are allowed to set that.
    fn set_mode_and_owner(&self, path: &str, mask: i16) -> Result<()> {
        if let Some(umask) = self.umask {
            return self.raw.set_mode(path, !umask as i16 & mask).map_err(from_java);
        }
        let directory = self.status(parent(path))?;
        self.raw.set_mode(path, directory.permissions() & mask).map_err(from_java)?;
        // libhdfs prints a stack trace for each refused call, so the owner is changed only if we seem to be the
        // superuser, that is, the owner of the root directory.
        let created = self.status(path)?;
        match !self.is_viewfs && created.owner() != directory.owner() && created.owner() == self.status("/")?.owner() {
            true => self.raw.set_owner(path, directory.owner()).map_err(from_java),
            false => Ok(()),
        }
    }
}

impl FileSystem for Libhdfs {
    fn has_atomic_rename(&self) -> bool {
        true
    }

    fn owner(&self, location: &Location) -> Result<Option<String>> {
        Ok(Some(self.status(path(location))?.owner().to_owned()))
    }

    fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        if !self.status(path(directory))?.is_dir() {
            return Err(Error::failed("the path is not a directory"));
        }
        let entry = |status: Metadata| {
            let name = status.path().rsplit('/').next().unwrap_or_default().to_owned();
            let is_directory = status.is_dir();
            let length = status.len();
            let modified = status.modified();
            Entry { location: directory.join(&name), name, is_directory, length, modified }
        };
        Ok(self.client.read_dir(path(directory)).map_err(from_java)?.into_inner().map(entry).collect())
    }

    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(Reader(self.client.open_file().read(true).open(path(file)).map_err(from_java)?)))
    }

    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        self.check_absent(path(file))?;
        // Check that the parent exists. Hadoop would otherwise create it again after a cleaner has removed it.
        self.status(parent(path(file)))?;
        let output = self.raw.create(path(file)).map_err(from_java)?;
        Ok(Box::new(Writer { output, file_system: self.clone(), file: file.clone() }))
    }

    fn create_directory(&self, directory: &Location) -> Result<()> {
        let mut missing = Vec::new();
        let mut next = path(directory);
        while next != "/" && hive_acid_common::unless_missing(self.status(next))?.is_none() {
            missing.push(next);
            next = parent(next);
        }
        missing.into_iter().rev().try_for_each(|path| {
            self.client.create_dir(path).map_err(from_java).and_then(|()| self.set_mode_and_owner(path, 0o777))
        })
    }

    fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.status(path(from)).and_then(|_| self.check_absent(path(to)))?;
        self.client.rename_file(path(from), path(to)).map_err(from_java)
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.status(path(location))?;
        self.client.remove_dir_all(path(location)).map_err(from_java)
    }
}

/// A file that is open for reading.
struct Reader(File);

impl ReadFile for Reader {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        // Read the last byte first, so that a length from a damaged footer cannot cause a huge allocation.
        if !range.is_empty() && self.0.read_at(&mut [0], range.end - 1).map_err(from_java)? == 0 {
            return Err(Error::damaged(format_args!("the file is cut short: it has fewer than {} bytes", range.end)));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut filled = 0;
        while filled < bytes.len() {
            match self.0.read_at(&mut bytes[filled..], range.start + filled as u64).map_err(from_java)? {
                0 => return Err(crate::file_system::cut_short(range.start + filled as u64, range.end)),
                more => filled += more,
            }
        }
        Ok(bytes.into())
    }

    fn read_to_end(&self, _: u64) -> Result<Bytes> {
        let mut bytes = Vec::new();
        Read::read_to_end(&mut &self.0, &mut bytes).map_err(from_java)?;
        Ok(bytes.into())
    }
}

/// A file that is being written. It gets its mode and its owner when it is closed.
struct Writer {
    output: raw::Output,
    file_system: Libhdfs,
    file: Location,
}

impl WriteFile for Writer {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.write_all(bytes).map_err(from_java)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.output.sync_and_close().map_err(from_java)?;
        self.file_system.set_mode_and_owner(path(&self.file), 0o666)
    }
}
