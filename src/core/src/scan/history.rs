//! Checks that the directories which a snapshot needs are all still there.
//!
//! A listing does not show what a cleaner has removed, so a scan of a half-cleaned partition would return wrong rows
//! and no error. A snapshot of the present is normally safe, because cleaners wait for its locks or its transaction. An
//! earlier snapshot, or one that was locked late, is not. A caller that reads such a snapshot takes these steps:
//!
//! 1. [`Listing::check_history`] examines the listing. Our cleaner renames directories to hidden names before it
//!    removes them, so the listing shows it at work. Hive's cleaner leaves no mark, so the check reads the compaction's
//!    output, and looks for a write that has events there but no directory any more.
//! 2. The caller lists the files of the live directories.
//! 3. [`Listing::check_again`] confirms that no live directory has disappeared in the meantime.
//! 4. Where a removal would leave no trace in the files, `scan::past` asks the Metastore whether a cleaner is due.
//!
//! A file that is removed after these steps makes its read fail, so it cannot be missed silently.

use std::collections::{BTreeSet, HashSet};

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_storage::{Entry, Location, Storage};

use super::listing::{Directory, Listing, is_compacted};
use super::orc_file::OrcFile;
use crate::events::event_counts;
use crate::layout::names::{DirectoryKind, DirectoryName, FileName, name_before_cleaning};
use crate::layout::select::{History, State, View};
use crate::table::AcidFormat;

/// The error for a snapshot whose directories were cleaned after `replacement` had made them obsolete.
fn history_gone(view: &View, replacement: &Directory) -> Error {
    let kind = if replacement.candidate.name.kind == DirectoryKind::Base { "base" } else { "delta" };
    let message = format!("the history of snapshot {} is gone: this {kind} has replaced it", view.write_ids);
    Error::new(ErrorKind::NotFound, message).at(&replacement.entry.location)
}

/// Lists the `bucket_N` files of a directory that are not empty.
fn event_files(storage: &Storage, directory: &Directory) -> Result<Vec<OrcFile>> {
    let mut files = storage.visible_files(storage.list(&directory.entry.location)?)?;
    files.retain(|file| file.length > 0 && matches!(FileName::parse(&file.name), Some(FileName::Events { .. })));
    Ok(files.into_iter().map(|file| OrcFile::new(file.location, file.length)).collect())
}

/// Returns the write ids of the rows that a delta or a delete delta updates or deletes. A file whose footer counts only
/// inserts is not read.
fn writes_changed_by(storage: &Storage, delta: &Directory) -> Result<BTreeSet<i64>> {
    let mut writes = BTreeSet::new();
    for file in event_files(storage, delta)? {
        let tail = file.tail(&mut file.open(storage))?;
        if matches!(event_counts(&tail), Some([_, 0, 0])) {
            continue;
        }
        for events in file.headers(storage, None)? {
            writes.extend(events?.write_id.chunk_by(i64::eq).map(|run| run[0]));
        }
    }
    Ok(writes)
}

/// Returns the write ids that occur in a compaction's output. Unless `reads_all_events` is set, only the first event of
/// each file is read, which has the file's lowest write id.
///
/// The base of an overwrite gives no ids, because all its rows come from the overwrite itself.
fn writes_in(storage: &Storage, output: &Directory, reads_all_events: bool) -> Result<BTreeSet<i64>> {
    let name = output.candidate.name;
    let mut writes = BTreeSet::new();
    if name.visibility.is_none() && !output.candidate.compacted && !is_compacted(storage, &output.entry, name.max)? {
        return Ok(writes);
    }
    for file in event_files(storage, output)? {
        if !reads_all_events {
            writes.extend(file.first_key(storage)?.map(|key| key.write_id));
            continue;
        }
        for events in file.headers(storage, None)? {
            let events = events?;
            writes.extend(events.current.chunk_by(i64::eq).map(|run| run[0]));
            if name.kind == DirectoryKind::Base {
                writes.extend(events.write_id.chunk_by(i64::eq).map(|run| run[0]));
            }
        }
    }
    Ok(writes)
}

impl Listing {
    /// Fails if a cleaner has removed, or may have removed, a directory that the snapshot needs.
    ///
    /// The error is a conflict if a transaction took its lock after its snapshot, and a compaction or an overwrite came
    /// in between: no cleaner had to wait for that lock. In every other case the error has the kind `NotFound`.
    pub fn check_history(&self, storage: &Storage, view: &View) -> Result<()> {
        let is_newer = |directory: &&Directory| {
            let name = directory.candidate.name;
            (name.kind == DirectoryKind::Base || name.visibility.is_some())
                && directory.state == State::Unseen
                && name.max <= view.committed.high_watermark()
        };
        if let Some(output) = self.directories.iter().filter(|_| view.locked_late).find(is_newer) {
            let message = "the partition was compacted or overwritten between the transaction's snapshot and its \
                           lock: run the transaction again";
            return Err(Error::conflict(message).at(&output.entry.location));
        }
        let marked = self.marked_names();
        if !view.is_protected() && self.needed().any(|entry| marked.contains(entry.name.as_str())) {
            self.check_nothing_later(view)?;
        }
        match self.history {
            History::Whole => {}
            History::Uncleaned { base, first_write }
                if self.seems_untouched(storage, view, &self.directories[base], first_write)? => {}
            History::Uncleaned { base, .. } | History::Gone { base } => {
                return Err(history_gone(view, &self.directories[base]));
            }
        }
        // Before Hive 4, a cleaner waits for the locks of a snapshot of the present, so such a snapshot needs no check.
        // Hive 4, whose outputs have `_v` names, does not consult locks.
        let may_be_cleaned = |output: &&Directory| output.candidate.name.visibility.is_some() || !view.is_protected();
        for output in self.later_outputs().filter(may_be_cleaned) {
            if let Some(write) = self.missing_write_of(storage, view, output)? {
                let lost = if write == 0 { "an original file".to_owned() } else { format!("write {write}") };
                let message = format!("the history is gone: {lost} has been cleaned away");
                return Err(Error::new(ErrorKind::NotFound, message).at(&output.entry.location));
            }
        }
        Ok(())
    }

    /// Fails if the names of the directories alone show that a cleaner has removed the snapshot's history.
    pub fn check_not_gone(&self, view: &View) -> Result<()> {
        match self.history {
            History::Gone { base } => Err(history_gone(view, &self.directories[base])),
            History::Whole | History::Uncleaned { .. } => Ok(()),
        }
    }

    /// Lists the partition a second time, and fails if a directory or an original file that the snapshot reads has
    /// disappeared. Call this after listing the files of the live directories.
    ///
    /// A cleaner removes a directory file by file. Listing a directory during its removal gives too few files and no
    /// error, so the scan would lose rows.
    pub fn check_again(&self, storage: &Storage, view: &View, partition: &Location) -> Result<()> {
        let Some(output) = self.later_outputs().next() else { return Ok(()) };
        let names: HashSet<String> = storage.list(partition)?.into_iter().map(|entry| entry.name).collect();
        let marked: HashSet<&str> = names.iter().filter_map(|name| name_before_cleaning(name)).collect();
        let is_whole = |entry: &Entry| names.contains(&entry.name) && !marked.contains(entry.name.as_str());
        if self.needed().all(is_whole) { Ok(()) } else { Err(history_gone(view, output)) }
    }

    /// Returns the live directories, and the original files if no base has replaced them.
    fn needed(&self) -> impl Iterator<Item = &Entry> {
        let originals = self.originals.iter().filter(|_| self.base().is_none());
        self.live().map(|(directory, _)| &directory.entry).chain(originals)
    }

    /// Fails if the partition has a directory that is later than the snapshot, and may have replaced what it reads.
    fn check_nothing_later(&self, view: &View) -> Result<()> {
        let later = self.directories.iter().find(|directory| directory.state == State::Unseen);
        later.map_or(Ok(()), |later| Err(history_gone(view, later)))
    }

    /// Whether [`Self::check_history`] would notice that Hive's cleaner is midway through this partition.
    ///
    /// Hive's cleaner leaves no mark. It removes old bases, then original files, then deltas from the oldest on, which
    /// is the order in which `AcidUtils.getAcidState` collects them. The rows of a removed write show in the compacted
    /// base, or in the deletes that remain. There is no such trace where rows have no ids, where an overwrite has
    /// replaced them, or where every directory of the snapshot has been removed. Nor is there one in an object store,
    /// where a cleaner can stop with half of a directory's files removed.
    pub fn would_show_cleaning(&self, storage: &Storage, acid: Option<AcidFormat>) -> Result<bool> {
        let History::Uncleaned { base, .. } = self.history else { return Ok(true) };
        let Directory { candidate, entry, .. } = &self.directories[base];
        Ok(acid.is_none_or(AcidFormat::has_row_ids)
            && storage.has_atomic_rename(&entry.location)?
            && self.live().next().is_some()
            && (candidate.compacted
                || candidate.name.visibility.is_some()
                || is_compacted(storage, entry, candidate.name.max)?))
    }

    /// Whether a compaction or an overwrite that is newer than the snapshot allows a cleaner to remove what it reads.
    pub fn has_later_output(&self) -> bool {
        self.later_outputs().next().is_some()
    }

    /// Returns the bases and the `_v` deltas that are too new for the snapshot. Each of them allows a cleaner to remove
    /// directories that the snapshot reads.
    fn later_outputs(&self) -> impl Iterator<Item = &Directory> {
        self.directories.iter().filter(|directory| {
            let name = directory.candidate.name;
            directory.state == State::Unseen && (name.kind == DirectoryKind::Base || name.visibility.is_some())
        })
    }

    /// Finds a write whose directory a cleaner has removed. The evidence is that the compaction's `output` has events
    /// of the write, or that an input of the compaction deletes its rows, while no directory covers its id.
    ///
    /// Write id 0 stands for the original files.
    fn missing_write_of(&self, storage: &Storage, view: &View, output: &Directory) -> Result<Option<i64>> {
        let name = output.candidate.name;
        let base = self.base().map(|base| base.candidate.name.max);
        let deltas = self.live().map(|(directory, _)| directory.candidate.name);
        let deltas = Vec::from_iter(deltas.filter(|delta| delta.kind != DirectoryKind::Base));

        // A write need not touch every partition, so a gap among the directories' write ids proves nothing. A gap only
        // means that all the events must be read.
        let lowest = if name.kind == DirectoryKind::Base { 1 } else { name.min };
        let mut next = base.map_or(lowest, |base| lowest.max(base.saturating_add(1)));
        let mut has_gap = false;
        for delta in deltas.iter().filter(|delta| delta.min <= name.max) {
            has_gap |= view.write_ids.count_valid(next..=delta.min - 1) > 0;
            next = next.max(delta.max.saturating_add(1));
        }
        has_gap |= view.write_ids.count_valid(next..=name.max) > 0;
        let has_originals = base.is_some() || !self.originals.is_empty();
        if !has_gap && (has_originals || name.kind != DirectoryKind::Base) {
            return Ok(None);
        }

        // Another base covers every write up to its id. The output is no evidence for the earlier writes in it.
        let covers_write = |input: &Directory, write: i64| {
            let input = input.candidate.name;
            match input.kind {
                DirectoryKind::Base => write == input.max || write < input.max && input != name,
                _ => input.write_ids().contains(&write),
            }
        };
        // These are the deltas that went into a major compaction, and that the snapshot does not read.
        let is_unseen_input = |input: &Directory| {
            name.kind == DirectoryKind::Base
                && input.candidate.name.kind != DirectoryKind::Base
                && input.candidate.name.max <= name.max
                && input.state == State::Unseen
                && !input.has_open_write
        };
        let is_missing = |write: i64| match write {
            0 => !has_originals,
            _ if base.is_some_and(|base| write <= base) => false,
            _ if view.write_ids.is_valid(write) => !deltas.iter().any(|delta| delta.write_ids().contains(&write)),
            // The snapshot does not need this write, but a cleaner that has removed it is at work on the others too.
            _ => {
                name.kind == DirectoryKind::Base
                    && view.committed.is_valid(write)
                    && !self.directories.iter().any(|input| covers_write(input, write))
            }
        };
        let traced_writes = writes_in(storage, output, has_gap).and_then(|mut writes| {
            // A major compaction leaves no row of a write whose rows have all been deleted. Only the deletes still name
            // such a write.
            for input in self.directories.iter().filter(|input| has_gap && is_unseen_input(input)) {
                match writes_changed_by(storage, input) {
                    Ok(changed) => writes.extend(changed),
                    Err(error) if error.kind() == ErrorKind::Failed => return Err(error),
                    // The input is being removed. What the output shows still counts.
                    Err(_) => {}
                }
            }
            Ok(writes)
        });
        match traced_writes {
            Ok(writes) => Ok(writes.into_iter().find(|&write| is_missing(write))),
            Err(error) if error.kind() == ErrorKind::Failed => Err(error),
            // A file that is missing or has no footer is taken to mean that the output is unfinished, or is being
            // removed. No cleaner removes the inputs of such an output.
            Err(_) => Ok(None),
        }
    }

    /// Whether nothing shows that a cleaner has begun to remove what `base` has replaced. `first_write` is the lowest
    /// write id among the replaced deltas that remain.
    ///
    /// There are two signs of a cleaner: the base has a row that is older than every remaining directory, or a
    /// directory has the hidden name that our cleaner gives it before the removal.
    fn seems_untouched(&self, storage: &Storage, view: &View, base: &Directory, first_write: i64) -> Result<bool> {
        let lowest_remaining_write = if self.originals.is_empty() { first_write } else { 0 };
        for file in storage
            .visible_files(storage.list(&base.entry.location)?)?
            .into_iter()
            .filter(|file| file.name.starts_with("bucket_"))
        {
            if OrcFile::new(file.location, file.length)
                .first_key(storage)?
                .is_some_and(|key| key.write_id < lowest_remaining_write)
            {
                return Ok(false);
            }
        }
        // Our cleaner removes aborted writes without waiting for any reader, so their hidden names are no danger to a
        // snapshot that has its locks.
        let was_needed = |name: &str| match DirectoryName::parse(name) {
            Ok(Some(name)) if name.kind != DirectoryKind::Base && view.is_protected() => {
                view.write_ids.count_valid(name.write_ids()) > 0
            }
            _ => true,
        };
        Ok(!self.hidden.iter().filter_map(|entry| name_before_cleaning(&entry.name)).any(was_needed))
    }
}
