//! This module defines the contract of a file system: [`FileSystem`], [`ReadFile`] and [`WriteFile`].
//!
//! To add a file system, implement the three traits, register its URI scheme in the module `schemes`, and run
//! `conformance::check_file_system` against it. Other crates reach it only through [`Storage`](crate::Storage).

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use hive_acid_common::{Error, ErrorKind, Result};

use crate::Location;

/// A file or a directory in a listing.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The last component of its path.
    pub name: String,
    /// The location of the listed directory, joined with `name`.
    pub location: Location,
    /// Whether the entry is a directory.
    pub is_directory: bool,
    /// The length of a file in bytes. It can lag behind while a writer has the file open.
    pub length: u64,
    /// The time of the last change, or `UNIX_EPOCH` for a directory of an object store, which has no such time.
    pub modified: SystemTime,
}

/// One file system, such as an HDFS name service or an S3 bucket.
///
/// All methods block, and many threads may call them at once. Every location that a method gets has this file system's
/// scheme and authority. Callers act on the [`ErrorKind`] of an error, so an implementation must use the kinds that are
/// named below. [`Storage`](crate::Storage) adds the location to each error.
///
/// "Durable" means that the change survives a crash of the machine. A transaction commits in the Metastore only after
/// its files are closed and renamed, so a change that is not durable by then could lose committed rows.
pub trait FileSystem: Send + Sync {
    /// Whether [`Self::rename`] moves a whole directory in one step. If not, it must move the visible files one by
    /// one, each in one step, and before the hidden ones. Callers then publish only what a reader cannot see half of.
    fn has_atomic_rename(&self) -> bool;
    /// Whether the files that [`Self::create`] returns support [`WriteFile::sync`].
    fn can_sync(&self) -> bool {
        false
    }
    /// Whether this client can read what another has synced to a file below `directory`. The default is that it can.
    fn can_read_open_files(&self, _directory: &Location) -> bool {
        true
    }
    /// Makes the names of the files in a directory durable. The default does nothing, which is right where creating a
    /// file already makes its name durable.
    fn sync_names(&self, _: &Location) -> Result<()> {
        Ok(())
    }
    /// Returns the user who owns a file or a directory, so that a compactor can act as the owner of a table. A file
    /// system whose client cannot act as another user returns `None`, as the default does.
    fn owner(&self, _: &Location) -> Result<Option<String>> {
        Ok(None)
    }
    /// Returns the checksum of a closed file as Hadoop's `getFileChecksum` gives it, in hexadecimal. A file system that
    /// has no checksums returns `None`, as the default does.
    fn checksum(&self, _file: &Location) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns the files and directories directly inside `directory`, hidden ones included, in any order.
    ///
    /// The listing must have everything that any process has finished creating or renaming before the call, or a reader
    /// would miss a committed delta. Fails as [`ErrorKind::NotFound`] if the directory does not exist, and with any
    /// kind if it is a file.
    fn list(&self, directory: &Location) -> Result<Vec<Entry>>;
    /// Opens a file for reading. Fails as [`ErrorKind::NotFound`] if it does not exist.
    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>>;
    /// Creates a file in a directory that exists. Fails as [`ErrorKind::AlreadyExists`] if the file exists.
    ///
    /// On an object store, the file may not appear until [`WriteFile::close`]. Writers that may compete for one name
    /// must use [`Self::commit_file`].
    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>>;
    /// Creates a directory and its missing parents, durably. Succeeds if the directory exists.
    fn create_directory(&self, directory: &Location) -> Result<()>;
    /// Renames a file or a directory. Both `from` itself and its new name are durable afterwards.
    ///
    /// Fails as [`ErrorKind::AlreadyExists`] if `to` exists: a rename must never replace `to`, nor move `from` into it
    /// as Hadoop's does. Fails as [`ErrorKind::NotFound`] if `from` does not exist.
    fn rename(&self, from: &Location, to: &Location) -> Result<()>;
    /// Renames the small file `draft` to a name that other writers may be giving their drafts at the same moment.
    ///
    /// Exactly one of the writers must succeed, and `file` must then have that writer's bytes. The default is right
    /// only if [`Self::rename`] checks its target and renames in one step.
    fn commit_file(&self, draft: &Location, file: &Location) -> Result<()> {
        self.rename(draft, file)
    }
    /// Removes a file, or a directory with everything in it. A symbolic link is removed, and never followed. If nothing
    /// is at `location`, the method may either succeed or fail as [`ErrorKind::NotFound`].
    fn remove(&self, location: &Location) -> Result<()>;
    /// Removes a directory if it is empty, and fails if it is not.
    ///
    /// A file that another writer has just added must never be removed. A file system that cannot check and remove in
    /// one step therefore leaves the directory in place and succeeds, as the default does.
    fn remove_empty(&self, _directory: &Location) -> Result<()> {
        Ok(())
    }
}

/// A file that is open for reading. Many threads may read from it at once.
pub trait ReadFile: Send + Sync {
    /// Reads exactly the bytes in `range`. A range that passes the end of the file must fail as [`ErrorKind::Damaged`],
    /// and must do so before memory is allocated for it, because it may come from a damaged footer.
    fn read(&self, range: Range<u64>) -> Result<Bytes>;
    /// Reads each of `ranges` as [`Self::read`] does, and returns the bytes in the same order.
    fn read_each(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read(range.clone())).collect()
    }
    /// Reads all that has been flushed to a file that a writer may still have open. `listed` is its length in a listing.
    /// A file system on which that can lag behind must read to the real end, or fail.
    fn read_to_end(&self, listed: u64) -> Result<Bytes> {
        self.read(0..listed)
    }
}

/// A new file that is being written. If it is dropped without [`Self::close`], any part of its contents may be missing.
pub trait WriteFile: Send {
    /// Adds all of `bytes` to the end of the file. They may be buffered. After an error, the file must not be used.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    /// Does part of the work of [`Self::close`] early, such as writing buffers to disk, so that closing takes less
    /// time. It guarantees nothing, and the default does nothing.
    fn catch_up(&mut self) -> Result<()> {
        Ok(())
    }
    /// Makes all that has been appended durable, and visible to other readers, while the file stays open. The default
    /// fails as [`ErrorKind::Unsupported`]; see [`FileSystem::can_sync`].
    fn sync(&mut self) -> Result<()> {
        Err(Error::unsupported("syncing a file that is open"))
    }
    /// Finishes the file. Its contents are durable and visible afterwards.
    fn close(self: Box<Self>) -> Result<()>;
}

/// The error for a read up to offset `needed` in a file that has only `length` bytes.
pub(crate) fn cut_short(length: u64, needed: u64) -> Error {
    Error::damaged(format_args!("the file is cut short: it has {length} bytes of at least {needed}"))
}

/// The error for using a [`WriteFile`] after one of its calls has failed.
pub(crate) fn failed_earlier() -> Error {
    Error::failed("an earlier write to the file has failed")
}

pub(crate) fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "the file or directory does not exist")
}

pub(crate) fn already_exists() -> Error {
    Error::new(ErrorKind::AlreadyExists, "the file or directory exists already")
}
