use super::{LISTING_THREADS, Snapshot};
use crate::blocking;
use crate::error::Result;
use crate::layout::select::State;
use crate::metastore::Partition;
use crate::predicate::Predicate;
use crate::scan::plan::list_partition;
use crate::storage::Entry;

/// What a snapshot makes of a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectoryState {
    /// It is read.
    Live,
    /// A live directory has replaced it.
    Obsolete,
    /// Its write was aborted.
    Aborted,
    /// Its write is open, or later than the snapshot.
    Unseen,
    /// Its name marks it as work in progress, or as litter.
    Hidden,
}

impl std::fmt::Display for DirectoryState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Live => "live",
            Self::Obsolete => "obsolete",
            Self::Aborted => "aborted",
            Self::Unseen => "unseen",
            Self::Hidden => "hidden",
        })
    }
}

/// A directory, or an original file, of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirectoryReport {
    /// The partition's name, which is empty if the table has none.
    pub partition: String,
    /// Its own name.
    pub name: String,
    /// Whether it is read, and why not.
    pub state: DirectoryState,
    /// How many files it has that are not hidden.
    pub files: u64,
    /// How long those are together.
    pub bytes: u64,
}

impl Snapshot {
    /// What is in each partition's directory. No file is read, so this works on a damaged table too.
    pub async fn inspect(&self) -> Result<Vec<DirectoryReport>> {
        let (partitions, snapshot) = (self.partitions(&Predicate::default()).await?, self.clone());
        Ok(blocking::map(partitions, LISTING_THREADS, move |partition| snapshot.inspect_partition(&partition))
            .await?
            .concat())
    }

    fn inspect_partition(&self, partition: &Partition) -> Result<Vec<DirectoryReport>> {
        let listing = list_partition(&self.storage, partition, &self.view, self.spec.acid)?;
        let of_originals = if listing.base().is_none() { DirectoryState::Live } else { DirectoryState::Obsolete };
        let originals = listing.originals.iter().map(|entry| (entry, of_originals));
        let directories = listing.directories.iter().map(|directory| {
            let state = match directory.state {
                State::Live { .. } => DirectoryState::Live,
                State::Obsolete => DirectoryState::Obsolete,
                State::Aborted => DirectoryState::Aborted,
                State::Unseen => DirectoryState::Unseen,
            };
            (&directory.entry, state)
        });
        let hidden =
            listing.hidden.iter().filter(|entry| entry.is_directory).map(|entry| (entry, DirectoryState::Hidden));
        let report = |(entry, state): (&Entry, DirectoryState)| {
            let inside = if entry.is_directory {
                self.storage.list_if_there(&entry.location)?.unwrap_or_default()
            } else {
                vec![entry.clone()]
            };
            let files = self.storage.visible_files(inside)?;
            let (name, bytes) = (entry.name.clone(), files.iter().map(|file| file.length).sum());
            Ok(DirectoryReport { partition: partition.name.clone(), name, state, files: files.len() as u64, bytes })
        };
        originals.chain(directories).chain(hidden).map(report).collect()
    }
}
