//! This module injects storage faults in tests. [`Storage::with_hook`](crate::Storage::with_hook) wraps each file
//! system so that a [`Hook`] sees its calls. The hook can fail a call, pause it, corrupt its bytes, or lose its reply.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hive_acid_common::Result;

use super::{Entry, FileSystem, Location, ReadFile, WriteFile};

/// The call that a [`Hook`] is being told about.
#[derive(Debug)]
pub enum Call<'a> {
    /// A directory is about to be listed.
    List,
    /// A file is about to be opened for reading.
    Open,
    /// A file is about to be created.
    Create,
    /// A directory is about to be created.
    CreateDirectory,
    /// A file or a directory is about to be renamed. The hook gets its new location.
    Rename,
    /// A file or a directory is about to be removed.
    Remove,
    /// Bytes of a file are about to be read.
    Read,
    /// These bytes are about to be appended to a file. The hook may change them.
    Append(&'a mut Vec<u8>),
    /// An open file, or the names in a directory, are about to be made durable.
    Sync,
    /// A written file is about to be closed.
    Close,
    /// A call that changes something has just succeeded. An error here imitates a lost reply: the change has happened,
    /// but the caller sees a failure.
    Reply,
}

type Callback = dyn Fn(Call, &Location) -> Result<()> + Send + Sync;

/// A test's callback, which runs before each call that opens, lists, reads or changes something, and again after a
/// change. If the callback returns an error, the call fails with that error.
#[derive(Clone)]
pub struct Hook(Arc<Callback>);

impl Hook {
    /// Creates a hook that sees only the kind of each call.
    pub fn new(hook: impl Fn(Call) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::located(move |call, _| hook(call))
    }

    /// Creates a hook that also sees the location of each call.
    pub fn located(hook: impl Fn(Call, &Location) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(hook))
    }

    /// Makes a change, and runs the hook before it and after its success.
    fn around<T>(&self, call: Call, location: &Location, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0(call, location)?;
        change().and_then(|done| self.0(Call::Reply, location).map(|()| done))
    }
}

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hook")
    }
}

/// A file system whose calls go through a hook.
pub(super) struct Faulty(pub Arc<dyn FileSystem>, pub Hook);

/// An open file whose calls go through a hook, with the location to tell the hook.
struct FaultyFile<T>(T, Hook, Location);

impl FileSystem for Faulty {
    fn checksum(&self, file: &Location) -> Result<Option<String>> {
        self.0.checksum(file)
    }

    fn has_atomic_rename(&self) -> bool {
        self.0.has_atomic_rename()
    }

    fn can_sync(&self) -> bool {
        self.0.can_sync()
    }

    fn can_read_open_files(&self, directory: &Location) -> bool {
        self.0.can_read_open_files(directory)
    }

    fn sync_names(&self, directory: &Location) -> Result<()> {
        self.1.around(Call::Sync, directory, || self.0.sync_names(directory))
    }

    fn owner(&self, location: &Location) -> Result<Option<String>> {
        self.0.owner(location)
    }

    fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        self.1.0(Call::List, directory).and_then(|()| self.0.list(directory))
    }

    fn open(&self, file: &Location) -> Result<Box<dyn ReadFile>> {
        self.1.0(Call::Open, file)?;
        Ok(Box::new(FaultyFile(self.0.open(file)?, self.1.clone(), file.clone())))
    }

    fn create(&self, file: &Location) -> Result<Box<dyn WriteFile>> {
        let created = self.1.around(Call::Create, file, || self.0.create(file))?;
        Ok(Box::new(FaultyFile(created, self.1.clone(), file.clone())))
    }

    fn create_directory(&self, directory: &Location) -> Result<()> {
        self.1.around(Call::CreateDirectory, directory, || self.0.create_directory(directory))
    }

    fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.1.around(Call::Rename, to, || self.0.rename(from, to))
    }

    fn commit_file(&self, draft: &Location, file: &Location) -> Result<()> {
        self.1.around(Call::Rename, file, || self.0.commit_file(draft, file))
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.1.around(Call::Remove, location, || self.0.remove(location))
    }

    fn remove_empty(&self, directory: &Location) -> Result<()> {
        self.1.around(Call::Remove, directory, || self.0.remove_empty(directory))
    }
}

impl ReadFile for FaultyFile<Box<dyn ReadFile>> {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.1.0(Call::Read, &self.2).and_then(|()| self.0.read(range))
    }

    fn read_to_end(&self, listed: u64) -> Result<Bytes> {
        self.1.0(Call::Read, &self.2).and_then(|()| self.0.read_to_end(listed))
    }
}

impl WriteFile for FaultyFile<Box<dyn WriteFile>> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let Self(file, hook, location) = self;
        let mut bytes = bytes.to_vec();
        hook.0(Call::Append(&mut bytes), location)?;
        file.append(&bytes).and_then(|()| hook.0(Call::Reply, location))
    }

    fn catch_up(&mut self) -> Result<()> {
        self.0.catch_up()
    }

    fn sync(&mut self) -> Result<()> {
        self.1.around(Call::Sync, &self.2, || self.0.sync())
    }

    fn close(self: Box<Self>) -> Result<()> {
        let Self(file, hook, location) = *self;
        hook.around(Call::Close, &location, || file.close())
    }
}
