//! Lists a partition's directory, and classifies each entry for one snapshot.
//!
//! This module is the counterpart of Hive's `AcidUtils.getAcidState`. It gathers the facts that need storage, such as
//! whether a compaction wrote a base, and leaves the choice of directories to `layout::select`. Scans, compactions and
//! our cleaner all start from a [`Listing`].

use std::collections::HashSet;

use hive_acid_common::{At, Error, ErrorKind, Result, unless_missing};
use hive_acid_storage::{Entry, Storage, is_hidden};

use super::orc_file::OrcFile;
use crate::layout::is_plain_bucket;
use crate::layout::names::{BASE_MARKER_FILE, DirectoryKind, DirectoryName, name_before_cleaning};
use crate::layout::select::{Candidate, History, State, View, is_half_of_a_pair, select};
use crate::table::AcidFormat;

/// A base, a delta or a delete delta, with its state in the snapshot.
#[derive(Clone, Debug)]
pub struct Directory {
    pub candidate: Candidate,
    pub entry: Entry,
    pub state: State,
    /// Whether a write in the directory's range is still open, so that its files may still grow.
    pub has_open_write: bool,
}

/// The entries of one partition's directory, as one snapshot sees them.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The bases, and then the deltas and delete deltas, each in the order of their write ids.
    pub directories: Vec<Directory>,
    /// The original files and directories, which date from before the table was ACID.
    pub originals: Vec<Entry>,
    /// The entries that readers skip by their names, such as staging directories.
    pub hidden: Vec<Entry>,
    /// What the directory names tell about whether a cleaner has removed part of the snapshot.
    pub history: History,
}

impl Listing {
    /// Classifies the `entries` of a partition's directory for `view`. `acid` is `None` if the table's format is
    /// unknown.
    pub fn new(storage: &Storage, entries: Vec<Entry>, view: &View, acid: Option<AcidFormat>) -> Result<Self> {
        let mut listing = Self::default();
        for entry in entries {
            if is_hidden(&entry.name) {
                listing.hidden.push(entry);
            } else if entry.is_directory
                && let Some(name) = DirectoryName::parse(&entry.name).at(&entry.location)?
            {
                let origin_matters =
                    name.kind == DirectoryKind::Base && name.visibility.is_none() && view.depends_on_origin(&name);
                // Hive 2 has no overwrite of ACID tables, so all its bases are compacted. No lock protects a base that
                // is already obsolete, so a base may disappear while it is examined.
                let compacted = acid.is_some_and(AcidFormat::is_hive_2)
                    || origin_matters && unless_missing(is_compacted(storage, &entry, name.max))? == Some(true);
                listing.directories.push(Directory {
                    candidate: Candidate { name, compacted, is_withheld: false },
                    entry,
                    state: State::Unseen,
                    has_open_write: view.committed.open().any(|id| name.write_ids().contains(&id)),
                });
            } else {
                listing.originals.push(entry);
            }
        }
        listing.directories.sort_by_key(|directory| {
            let name = directory.candidate.name;
            (name.kind != DirectoryKind::Base, name.min, name.max, name.statement, name.kind)
        });
        let names = listing.directories.iter().map(|directory| directory.candidate.name);
        let deltas = Vec::from_iter(names.filter(|name| name.kind != DirectoryKind::Base));
        // Only the deltas that start within a delta's range tell whether it is half of a pair.
        let starting_in = |range: DirectoryName| {
            let start = deltas.partition_point(|delta| delta.min < range.min);
            &deltas[start..deltas.partition_point(|delta| delta.min <= range.max)]
        };
        // The rows of an insert-only table carry no write id, so a compacted delta with later writes cannot be
        // filtered. A snapshot that has held its locks from the start reads that delta's inputs instead.
        let is_protected = acid == Some(AcidFormat::InsertOnly) && view.is_protected();
        for Candidate { name, is_withheld, .. } in
            listing.directories.iter_mut().map(|directory| &mut directory.candidate)
        {
            *is_withheld = view.whole_pairs && is_half_of_a_pair(name, starting_in(*name), view)
                || is_protected && name.min < name.max && name.max > view.write_ids.settled();
        }
        Ok(listing.seen_by(view))
    }

    /// Classifies the same entries for another view, which must see no more than the view that they were listed for.
    pub fn seen_by(mut self, view: &View) -> Self {
        let selection = select(&self.directories.iter().map(|directory| directory.candidate).collect::<Vec<_>>(), view);
        self.directories.iter_mut().zip(selection.states).for_each(|(directory, state)| directory.state = state);
        self.history = selection.history;
        self
    }

    /// Returns the directories to read, each with the write id up to which its events are skipped.
    pub fn live(&self) -> impl Iterator<Item = (&Directory, i64)> {
        self.directories.iter().filter_map(|directory| match directory.state {
            State::Live { after } => Some((directory, after)),
            _ => None,
        })
    }

    /// Whether a live directory has replaced another directory or an original file that is still there.
    pub fn has_obsolete(&self) -> bool {
        self.directories.iter().any(|directory| directory.state == State::Obsolete)
            || self.base().is_some() && !self.originals.is_empty()
    }

    /// Returns the names of the directories and original files that our cleaner has marked, and may have removed in
    /// part.
    pub fn marked_names(&self) -> HashSet<&str> {
        let entries = self.directories.iter().map(|directory| &directory.entry).chain(&self.originals);
        let marks =
            HashSet::<&str>::from_iter(self.hidden.iter().filter_map(|entry| name_before_cleaning(&entry.name)));
        entries.map(|entry| entry.name.as_str()).filter(|name| marks.contains(name)).collect()
    }

    /// Returns the base that the snapshot reads, if there is one.
    pub fn base(&self) -> Option<&Directory> {
        self.live()
            .map(|(directory, _)| directory)
            .find(|directory| directory.candidate.name.kind == DirectoryKind::Base)
    }
}

/// Whether a compaction, and not an overwrite, wrote the base with this `write_id`.
///
/// The file `_metadata_acid` tells, if it is there. Hive 2 never writes that file, and Hive 3 writes it only after the
/// base has become visible. Without it, the base counts as compacted if it has a row of an earlier write, or a bucket
/// number in the form of Hive 2.
pub fn is_compacted(storage: &Storage, base: &Entry, write_id: i64) -> Result<bool> {
    let entries = storage.list(&base.location)?;
    if let Some(marker) = entries.iter().find(|entry| entry.name == BASE_MARKER_FILE && entry.length > 0) {
        let json: serde_json::Value =
            serde_json::from_slice(&storage.read_all(marker)?).map_err(Error::damaged).at(&marker.location)?;
        return Ok(json["dataFormat"] == "compacted");
    }
    for file in entries.iter().filter(|entry| !entry.is_directory && !is_hidden(&entry.name)) {
        match OrcFile::new(file.location.clone(), file.length).first_key(storage) {
            Ok(Some(key)) if key.write_id < write_id || is_plain_bucket(key.bucket) => return Ok(true),
            // An overwrite that is running, or was killed, has files without a footer. Such files are skipped.
            Err(error) if !matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}
