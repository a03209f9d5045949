//! This module implements [`FileSystem`] for `file:` locations, where an embedded warehouse has its tables. A change is
//! made durable by syncing the file, and the directory that holds its name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Bytes, BytesMut};
use hive_acid_common::{At, Error, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{Entry, FileSystem, Location, ReadFile, WriteFile};

/// The file system of this machine.
pub struct LocalFileSystem;

fn path(location: &Location) -> Result<&Path> {
    location.local_path().ok_or_else(|| Error::invalid("the location is not a local path"))
}

/// Flushes a file or a directory to disk.
fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes the name of `path` durable, by flushing the directory that holds it.
fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), sync)
}

/// Describes the entry of `directory` that has this name, or returns `None` if it has been removed since it was listed.
/// A dangling link is an error instead, because it may stand for data that a reader would otherwise miss.
pub(crate) fn entry(directory: &Location, name: String) -> Result<Option<Entry>> {
    let path = path(directory)?.join(&name);
    let metadata = match fs::metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        other => other.map_err(Error::external).at(path.display())?,
    };
    let is_directory = metadata.is_dir();
    let length = metadata.len();
    let modified = metadata.modified()?;
    Ok(Some(Entry { location: directory.join(&name), name, is_directory, length, modified }))
}

impl FileSystem for LocalFileSystem {
    fn has_atomic_rename(&self) -> bool {
        true
    }

    fn can_sync(&self) -> bool {
        true
    }

    fn sync_names(&self, directory: &Location) -> Result<()> {
        Ok(sync(path(directory)?)?)
    }

    fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for found in fs::read_dir(path(directory)?)? {
            let found = found?;
            let name = found.file_name().into_string();
            let name = name.map_err(|_| Error::unsupported("a name that is not UTF-8").at(found.path().display()))?;
            entries.extend(entry(directory, name)?);
        }
        Ok(entries)
    }

    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(File::open(path(file)?)?))
    }

    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(File::create_new(path(file)?)?))
    }

    fn create_directory(&self, directory: &Location) -> Result<()> {
        let directory = path(directory)?;
        let missing: Vec<&Path> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        fs::create_dir_all(directory)?;
        Ok(missing.into_iter().try_for_each(sync_parent)?)
    }

    fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let from = path(from)?;
        let to = path(to)?;
        sync(from)?;
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS and old kernels lack `RENAME_NOREPLACE`. Checking first leaves a race, but even a plain rename never
            // replaces a directory that has files.
            Err(Errno::INVAL | Errno::NOSYS) if !to.exists() => fs::rename(from, to)?,
            Err(Errno::INVAL | Errno::NOSYS) => return Err(io::Error::from(Errno::EXIST).into()),
            other => other.map_err(io::Error::from)?,
        }
        Ok(sync_parent(to)?)
    }

    fn remove(&self, location: &Location) -> Result<()> {
        let path = path(location)?;
        Ok(if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?)
    }

    fn remove_empty(&self, directory: &Location) -> Result<()> {
        Ok(fs::remove_dir(path(directory)?)?)
    }
}

impl ReadFile for File {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_each(&[range])?.pop().unwrap_or_default())
    }

    /// Reads all the ranges into one allocation. Many smaller allocations would go back to the kernel after each ORC
    /// stripe, and would be faulted in again for the next.
    fn read_each(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let length = self.metadata()?.len();
        if let Some(range) = ranges.iter().find(|range| range.end > length) {
            return Err(crate::file_system::cut_short(length, range.end));
        }
        let size = |range: &Range<u64>| (range.end - range.start) as usize;
        let mut all = BytesMut::zeroed(ranges.iter().map(size).sum());
        let read = |range: &Range<u64>| {
            let mut buffer = all.split_to(size(range));
            self.read_exact_at(&mut buffer, range.start)?;
            Ok(buffer.freeze())
        };
        ranges.iter().map(read).collect()
    }
}

impl WriteFile for File {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.write_all(bytes)?)
    }

    fn catch_up(&mut self) -> Result<()> {
        Ok(self.sync_data()?)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.sync_data()?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(self.sync_all()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Storage;
    use crate::conformance::check_file_system;

    #[test]
    fn the_local_file_system_conforms() {
        let folder = tempfile::tempdir().unwrap();
        check_file_system(&Storage::default(), &Location::local(folder.path().join("root")).unwrap());
    }

    #[test]
    fn removing_a_link_leaves_its_target() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::default();
        let root = Location::local(&folder).unwrap();
        storage.create_directory(&root.join("target")).unwrap();
        storage.write_all(&root.join("target/file"), b"kept").unwrap();
        std::os::unix::fs::symlink(folder.path().join("target"), folder.path().join("link")).unwrap();

        storage.remove(&root.join("link")).unwrap();

        assert_eq!(storage.visible_files(storage.list(&root).unwrap()).unwrap()[0].location, root.join("target/file"));
    }
}
