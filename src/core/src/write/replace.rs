//! Moves staged files into a directory that has no write ids, beside its files or in their place.
//!
//! No single step can do that, so [`Moves`] records each rename, and undoes them all if one fails. Files that are
//! replaced are first renamed into the staging directory, and are removed only with it. After a crash they are still
//! there.

use std::collections::HashSet;
use std::path::Path;

use hive_acid_common::{Error, ErrorKind, Result, unless_missing};
use hive_acid_storage::{Entry, Location, Scratch, Storage, is_hidden};

use crate::layout::names::{DirectoryName, MIGRATION_DIRECTORY};

/// The hidden directories in which other writers list a table's files. They would not see ours, and would miss theirs.
const LOG_DIRECTORIES: [&str; 5] = ["_delta_log", ".hoodie", "_spark_metadata", MIGRATION_DIRECTORY, ".hive-acid"];

/// Fails if a log of another writer keeps track of the files in one of `directories`, or if one is inside a base or a
/// delta. The log of a partition's directory is in the table's, above the last `column=value`.
pub fn check_no_log(storage: &Storage, directories: &[Location]) -> Result<()> {
    let mut checked = HashSet::new();
    for directory in directories {
        check_outside_acid_directories(directory)?;
        let mut next = Some(resolved(directory));
        while let Some(directory) = next.take().filter(|directory| checked.insert(directory.clone())) {
            let entries = storage.list_if_there(&directory)?.unwrap_or_default();
            if let Some(log) = entries.iter().find(|entry| LOG_DIRECTORIES.contains(&entry.name.as_str())) {
                return Err(
                    Error::unsupported(format_args!("changing files that {} keeps track of", log.name)).at(directory)
                );
            }
            let above = directory.as_str().rsplit_once('/').filter(|(_, name)| name.contains('='));
            next = above.and_then(|(parent, _)| parent.parse().ok());
        }
    }
    Ok(())
}

/// Fails if `location` is a base or a delta, or is inside one. Only a transaction may change those.
pub fn check_outside_acid_directories(location: &Location) -> Result<()> {
    match resolved(location).as_str().split('/').any(|name| DirectoryName::parse(name).is_ok_and(|name| name.is_some()))
    {
        true => Err(Error::invalid("the path is among the files of a transactional table").at(location)),
        false => Ok(()),
    }
}

/// Follows the symbolic links of a local location, as far as it exists.
fn resolved(location: &Location) -> Location {
    let real = |path: &Path| {
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)))
    };
    location.local_path().and_then(real).and_then(|path| Location::local(path).ok()).unwrap_or_else(|| location.clone())
}

/// Returns what readers see in `directory`. Fails if that includes a directory, other than those that Tez makes for the
/// sides of a UNION: it may be another table's, or one of list bucketing, and must be neither removed nor bypassed.
pub fn visible_contents(storage: &Storage, directory: &Location) -> Result<Vec<Entry>> {
    let mut entries = storage.list_if_there(directory)?.unwrap_or_default();
    entries.retain(|entry| !is_hidden(&entry.name));
    match entries.iter().find(|entry| entry.is_directory && !entry.name.starts_with("HIVE_UNION_SUBDIR_")) {
        Some(other) => {
            Err(Error::unsupported(format_args!("writing to a directory that has the subdirectory {}", other.name))
                .at(directory))
        }
        None => Ok(entries),
    }
}

/// The files of one staged directory, and where they go.
pub struct Delivery<'a> {
    pub staged: &'a Location,
    pub directory: &'a Location,
    /// Whether the files that `directory` has are removed.
    pub replaces: bool,
}

impl Delivery<'_> {
    /// Returns the directory that keeps the replaced files until the write has succeeded.
    pub fn replaced(&self) -> Location {
        self.staged.join("_replaced")
    }
}

/// The renames of one write so far.
pub struct Moves<'a> {
    storage: &'a Storage,
    /// The old and the new location of each rename that may have happened.
    renamed: Vec<(Location, Location)>,
    staging: Vec<Scratch>,
}

impl<'a> Moves<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        Self { storage, renamed: Vec::new(), staging: Vec::new() }
    }

    /// Moves the files of a delivery, and returns their new locations. As in Hive, a file whose name is taken gets the
    /// suffix `_copy_N`.
    pub fn deliver(
        &mut self,
        delivery @ &Delivery { staged, directory, replaces }: &Delivery,
    ) -> Result<Vec<Location>> {
        self.storage.create_directory(directory)?;
        let new_files = self.storage.visible_files(self.storage.list_if_there(staged)?.unwrap_or_default())?;
        let mut existing = visible_contents(self.storage, directory)?;
        if replaces && !existing.is_empty() {
            let replaced = delivery.replaced();
            self.storage.create_directory(&replaced)?;
            existing.drain(..).try_for_each(|old| self.rename(old.location, replaced.join(old.name)))?;
        }
        let mut taken: HashSet<String> = existing.into_iter().map(|entry| entry.name).collect();
        let mut delivered = Vec::new();
        for file in new_files {
            let (stem, extension) = file.name.split_at(file.name.rfind('.').unwrap_or(file.name.len()));
            let mut name = file.name.clone();
            let mut copy = 0;
            while !taken.insert(name.clone()) {
                copy += 1;
                name = format!("{stem}_copy_{copy}{extension}");
            }
            delivered.push(directory.join(&name));
            self.rename(file.location, directory.join(name))?;
        }
        Ok(delivered)
    }

    fn rename(&mut self, from: Location, to: Location) -> Result<()> {
        let outcome = self.storage.rename(&from, &to);
        // A rename that reports an error may still have happened, unless it was refused.
        if !outcome
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::Unsupported))
        {
            self.renamed.push((from, to));
        }
        outcome
    }

    /// Takes over a staging directory, which must stay as long as a replaced file in it may be needed.
    pub fn remove_at_end(&mut self, staging: Scratch) {
        self.staging.push(staging);
    }

    /// Ends the write, whose steps have had this outcome. After an error, every file is moved back.
    pub fn finish(self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        let undo = |(from, to): &(Location, Location)| unless_missing(self.storage.rename(to, from)).map(drop);
        let Err(cause) = self.renamed.iter().rev().try_for_each(undo) else { return Err(error) };
        let kept = Vec::from_iter(self.staging.iter().map(|staging| staging.location().to_string())).join(" and ");
        self.staging.into_iter().for_each(Scratch::keep);
        Err(Error::new(
            ErrorKind::OutcomeUnknown,
            format_args!(
                "only a part of the files was moved: {error}; moving them back has failed too: {cause}; \
                 the other new files, and the replaced ones, are in {kept}"
            ),
        ))
    }
}
