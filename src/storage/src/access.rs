//! This module defines [`Storage`], through which all other code reaches files. `Storage` connects to each file system
//! on first use, passes calls on to its [`FileSystem`], adds the location to errors, and counts what is read.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use hive_acid_common::blocking::locked;
use hive_acid_common::{At, Error, Execution, Result, Settings, unless_missing};

use crate::{DirectoryWatches, Entry, FileSystem, Location, OpenFile, WriteFile, schemes};

/// Whether Hive skips a file or directory of this name: one that starts with `_` or `.`, or with `-tmp.` as Hive 4's
/// temporary directories do.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.starts_with("-tmp.")
}

/// Access to the file systems that tables are stored on. Clones share their connections and their counters.
#[derive(Clone, Default)]
pub struct Storage {
    settings: Arc<Settings>,
    /// The user to act as, if that is not the one who is logged in.
    user: Option<Arc<str>>,
    /// Whether new files and directories on HDFS follow Hadoop's umask. If not, they take the mode of their parent
    /// directory, as a table's files must.
    applies_umask: bool,
    /// The file systems that have been used, by `scheme://authority`.
    connected: Arc<Mutex<HashMap<String, Arc<dyn FileSystem>>>>,
    bytes_read: Arc<AtomicU64>,
    files_opened: Arc<AtomicU64>,
    watches: Option<Arc<DirectoryWatches>>,
    #[cfg(feature = "conformance")]
    hook: Option<crate::faulty::Hook>,
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Storage")
            .field("bytes_read", &self.bytes_read)
            .field("files_opened", &self.files_opened)
            .finish_non_exhaustive()
    }
}

impl Storage {
    /// Creates access with the cluster's configuration and credentials in `settings`. It does not connect yet.
    pub fn new(settings: &Settings) -> Self {
        Self { settings: Arc::new(settings.clone()), ..Self::default() }
    }

    /// Adds a hook with which a test can watch or fail each call.
    #[cfg(feature = "conformance")]
    #[must_use]
    pub fn with_hook(self, hook: Option<crate::faulty::Hook>) -> Self {
        Self { hook, ..self }
    }

    /// Returns a storage that has [`Self::watches`]. Use it only where no other machine changes the tables.
    #[must_use]
    pub fn with_watches(self) -> Self {
        Self { watches: Some(Arc::new(DirectoryWatches::new())), ..self }
    }

    /// The watches on the large local directories that have been listed, if [`Self::with_watches`] has asked for them.
    pub fn watches(&self) -> Option<&DirectoryWatches> {
        self.watches.as_deref()
    }

    /// The settings that this storage was created with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The threads that work on this storage may use.
    pub fn execution(&self) -> Execution {
        self.settings.execution
    }

    /// How many bytes of files have been read so far.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// How many times a file has been opened for reading so far.
    pub fn files_opened(&self) -> u64 {
        self.files_opened.load(Ordering::Relaxed)
    }

    /// Returns the file system that `location` is on, and connects to it on first use.
    fn file_system(&self, location: &Location) -> Result<Arc<dyn FileSystem>> {
        let root = location.root_and_path().0;
        let mut connected = locked(&self.connected);
        if !connected.contains_key(root) {
            let request = schemes::Request {
                root,
                settings: &self.settings,
                user: self.user(),
                applies_umask: self.applies_umask,
            };
            connected.insert(root.to_owned(), schemes::connect(location.scheme(), &request).at(location)?);
        }
        #[cfg(feature = "conformance")]
        if let Some(hook) = &self.hook {
            return Ok(Arc::new(crate::faulty::Faulty(Arc::clone(&connected[root]), hook.clone())));
        }
        Ok(Arc::clone(&connected[root]))
    }

    /// The user that [`Self::as_user`] has set, if any.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// Returns a storage that acts as another user. It shares the counters, but not the connections.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: Some(user.into()), connected: Arc::default(), ..self.clone() }
    }

    /// Returns a storage for files that are not in an ACID table, which applies Hadoop's umask to what it creates.
    ///
    /// Such files must not take the mode of their directory, which says nothing about who should read them: the
    /// directory can be `/tmp`.
    pub fn outside_tables(&self) -> Self {
        Self { applies_umask: true, connected: Arc::default(), ..self.clone() }
    }

    /// Returns the user who owns a file or a directory. See [`FileSystem::owner`].
    pub fn owner(&self, location: &Location) -> Result<Option<String>> {
        self.file_system(location)?.owner(location).at(location)
    }

    /// Returns a file's checksum. See [`FileSystem::checksum`].
    pub fn checksum(&self, file: &Location) -> Result<Option<String>> {
        self.file_system(file)?.checksum(file).at(file)
    }

    /// Whether a file below `location` can be synced, and then read while it is open.
    pub fn can_sync(&self, location: &Location) -> Result<bool> {
        self.file_system(location).map(|files| files.can_sync() && files.can_read_open_files(location))
    }

    /// Makes the names of the files in a directory durable.
    pub fn sync_names(&self, directory: &Location) -> Result<()> {
        self.file_system(directory)?.sync_names(directory).at(directory)
    }

    /// Whether the file system of `location` can rename a directory in one step. An object store cannot.
    pub fn has_atomic_rename(&self, location: &Location) -> Result<bool> {
        Ok(self.file_system(location)?.has_atomic_rename())
    }

    /// Fails unless the file system of `location` can rename a directory in one step. `work` names the operation that
    /// needs this, for the error.
    pub fn check_atomic_rename(&self, location: &Location, work: &str) -> Result<()> {
        match self.has_atomic_rename(location)? {
            true => Ok(()),
            false => {
                Err(Error::unsupported(format_args!("{work} where a directory cannot be renamed in one step"))
                    .at(location))
            }
        }
    }

    /// Lists a directory, sorted by name. Hidden entries are included.
    pub fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        let mut entries = self.file_system(directory)?.list(directory).at(directory)?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(watches) = &self.watches {
            watches.note_size(directory, entries.len());
        }
        Ok(entries)
    }

    /// Lists a directory as [`Self::list`] does, or returns `None` if it does not exist.
    pub fn list_if_there(&self, directory: &Location) -> Result<Option<Vec<Entry>>> {
        unless_missing(self.list(directory))
    }

    /// Returns the files among and below `entries`, sorted by their whole path. Hidden files and hidden directories are
    /// skipped.
    pub fn visible_files(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let mut files = Vec::new();
        while let Some(entry) = entries.pop() {
            match (is_hidden(&entry.name), entry.is_directory) {
                (true, _) => {}
                (false, true) => entries.extend(self.list(&entry.location)?),
                (false, false) => files.push(entry),
            }
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// Returns when an entry was last changed. A directory of an object store has no such time, so the time of its
    /// newest file is used.
    pub fn time_of(&self, entry: &Entry) -> Result<SystemTime> {
        if !entry.is_directory || entry.modified != SystemTime::UNIX_EPOCH {
            return Ok(entry.modified);
        }
        self.list(&entry.location)?
            .iter()
            .try_fold(entry.modified, |newest, inner| Ok(newest.max(self.time_of(inner)?)))
    }

    /// Whether `entry` is a file that is not empty, or has such a file below it. Hidden files count.
    pub fn has_contents(&self, entry: &Entry) -> Result<bool> {
        let mut pending = vec![entry.clone()];
        while let Some(entry) = pending.pop() {
            match entry.is_directory {
                true => pending.extend(self.list_if_there(&entry.location)?.unwrap_or_default()),
                false if entry.length > 0 => return Ok(true),
                false => {}
            }
        }
        Ok(false)
    }

    /// Opens a file for reading.
    pub fn open(&self, file: &Location) -> Result<OpenFile> {
        self.files_opened.fetch_add(1, Ordering::Relaxed);
        let inner = self.file_system(file)?.open(file).at(file)?;
        Ok(OpenFile { inner, location: file.clone(), bytes_read: Arc::clone(&self.bytes_read) })
    }

    /// Reads the whole of a listed file.
    pub fn read_all(&self, file: &Entry) -> Result<Bytes> {
        self.open(&file.location)?.read(0..file.length)
    }

    /// Reads the whole of a file whose length is not known.
    pub(crate) fn read_whole(&self, file: &Location) -> Result<Bytes> {
        if let Some(path) = file.local_path() {
            return std::fs::read(path).map(Bytes::from).at(file);
        }
        let entry = self.list(&file.sibling(""))?.into_iter().find(|entry| entry.location == *file);
        self.read_all(&entry.ok_or_else(crate::file_system::not_found).at(file)?)
    }

    /// Reads all that has been flushed to a listed file, which a streaming writer may still have open.
    pub fn read_flushed(&self, file: &Entry) -> Result<Bytes> {
        self.bytes_read.fetch_add(file.length, Ordering::Relaxed);
        self.open(&file.location)?.inner.read_to_end(file.length).at(&file.location)
    }

    /// Creates a file, and fails if it exists. See [`FileSystem::create`].
    pub fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        self.file_system(file)?.create(file).at(file)
    }

    /// Creates a file with these contents and closes it. Fails if the file exists.
    pub fn write_all(&self, file: &Location, bytes: &[u8]) -> Result<()> {
        let mut output = self.create(file)?;
        output.append(bytes).and_then(|()| output.close()).at(file)
    }

    /// Creates a directory and its missing parents, durably. Succeeds if the directory exists.
    pub fn create_directory(&self, directory: &Location) -> Result<()> {
        self.file_system(directory)?.create_directory(directory).at(directory)
    }

    /// Renames a file or a directory within one file system, and fails if `to` exists. See [`FileSystem::rename`].
    pub fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        if from.root_and_path().0 != to.root_and_path().0 {
            return Err(Error::unsupported(format_args!("moving files from {from} to another file system")).at(to));
        }
        self.file_system(from)?.rename(from, to).at(to)
    }

    /// Renames a small file to a name that other writers may want too, so that only one of them gets it. See
    /// [`FileSystem::commit_file`].
    pub fn commit_file(&self, draft: &Location, file: &Location) -> Result<()> {
        self.file_system(draft)?.commit_file(draft, file).at(file)
    }

    /// Removes a directory only if it is empty. See [`FileSystem::remove_empty`].
    pub fn remove_empty(&self, directory: &Location) -> Result<()> {
        self.file_system(directory)?.remove_empty(directory).at(directory)
    }

    /// Removes a file, or a directory with everything in it. Succeeds if nothing is at `location`.
    pub fn remove(&self, location: &Location) -> Result<()> {
        unless_missing(self.file_system(location)?.remove(location).at(location)).map(drop)
    }
}
