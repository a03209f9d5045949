//! A file system that fails, pauses or garbles when a test says so.
#![allow(missing_docs)]

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Entry, FileSystem, Location, ReadFile, WriteFile};
use crate::error::Result;

#[derive(Debug)]
pub enum Call<'a> {
    List,
    Open,
    Create,
    CreateDirectory,
    Rename,
    /// A rename can also fail after it has happened.
    Renamed,
    Remove,
    Read,
    Append(&'a mut Vec<u8>),
    Sync,
    Close,
}

/// It is asked before each call, which fails with it.
#[derive(Clone)]
pub struct Hook(Arc<dyn Fn(Call) -> Result<()> + Send + Sync>);

impl Hook {
    pub fn new(hook: impl Fn(Call) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(hook))
    }
}

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hook")
    }
}

pub(super) struct Faulty<T>(pub T, pub Hook);

impl<T> Faulty<T> {
    fn after(&self, call: Call) -> Result<&T> {
        self.1.0(call).map(|()| &self.0)
    }
}

impl FileSystem for Faulty<Arc<dyn FileSystem>> {
    fn knows_length_of_open_files(&self) -> bool {
        self.0.knows_length_of_open_files()
    }

    fn has_atomic_rename(&self) -> bool {
        self.0.has_atomic_rename()
    }

    fn can_sync(&self) -> bool {
        self.0.can_sync()
    }

    fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        self.after(Call::List)?.list(directory)
    }

    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(Faulty(self.after(Call::Open)?.open(file)?, self.1.clone())))
    }

    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(Faulty(self.after(Call::Create)?.create(file)?, self.1.clone())))
    }

    fn create_directory(&self, directory: &Location) -> Result<()> {
        self.after(Call::CreateDirectory)?.create_directory(directory)
    }

    fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.after(Call::Rename)?.rename(from, to).and_then(|()| self.after(Call::Renamed).map(drop))
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.after(Call::Remove)?.remove(location)
    }
}

impl ReadFile for Faulty<Box<dyn ReadFile>> {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.after(Call::Read)?.read(range)
    }
}

impl WriteFile for Faulty<Box<dyn WriteFile>> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut bytes = bytes.to_vec();
        self.after(Call::Append(&mut bytes))?;
        self.0.append(&bytes)
    }

    fn sync(&mut self) -> Result<()> {
        self.after(Call::Sync)?;
        self.0.sync()
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.after(Call::Close)?;
        self.0.close()
    }
}
