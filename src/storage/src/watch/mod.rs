//! This module lists a large local directory again and again without reading all of it each time.
//!
//! The names of the directory are read once, and then kept up to date from the kernel's `events`. The caller says which
//! names it no longer needs, and later listings leave those out, so their cost depends only on the rest. Whenever the
//! events leave a doubt, the names are read again.
//!
//! The kernel reports only what processes of this machine do. That is enough for the embedded warehouse, whose SQLite
//! file has the same limit, and no other warehouse uses this module.

mod events;

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use events::{Event, Events, WatchId};
use hive_acid_common::blocking::locked;

use crate::{Entry, Location, is_hidden, local};

/// The number of entries from which a directory is worth watching.
const LARGE_DIRECTORY: usize = 128;
/// At most how many directories are watched. One more ends all watches, and those still in use then start again.
const MAX_DIRECTORIES: usize = 4096;

/// A listing of a watched directory, without the names that [`DirectoryWatches::forget`] was given.
#[derive(Debug)]
pub struct WatchedListing {
    /// The entries, sorted by name. Hidden entries are included.
    pub entries: Vec<Entry>,
    /// The highest number that was given with the names that are left out, or `None` if none are.
    pub forgotten_up_to: Option<i64>,
    watch: WatchId,
    generation: u64,
}

/// The large local directories that a [`Storage`](crate::Storage) has listed, with the names in those that it watches.
pub struct DirectoryWatches {
    /// The process that reads the events. A child that was forked from it shares the queue, and must not take any.
    process: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    large: HashSet<Location>,
    /// The kernel's queue, which is created for the first watch.
    events: Option<Events>,
    watched: HashMap<WatchId, Names>,
    last_generation: u64,
}

/// The names in one watched directory that have not been forgotten.
struct Names {
    names: BTreeSet<String>,
    forgotten_up_to: Option<i64>,
    /// A number that changes whenever the names are read again, so that a choice made before then is not applied.
    generation: u64,
}

fn read_names(directory: &Path) -> Option<BTreeSet<String>> {
    std::fs::read_dir(directory).ok()?.map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
}

fn apply(watched: &mut HashMap<WatchId, Names>, event: Event<'_>) {
    match event {
        Event::Added(watch, name) => {
            if let Some(directory) = watched.get_mut(&watch) {
                directory.names.insert(name.to_owned());
            }
        }
        Event::Removed(watch, name) => {
            // A visible entry may be the reason why others were forgotten, so they must come back when it goes.
            if watched.get_mut(&watch).is_some_and(|directory| directory.names.remove(name)) && !is_hidden(name) {
                watched.remove(&watch);
            }
        }
        Event::Ended(watch) => {
            watched.remove(&watch);
        }
        Event::Lost => watched.clear(),
    }
}

impl DirectoryWatches {
    pub(crate) fn new() -> Self {
        Self { process: std::process::id(), state: Mutex::default() }
    }

    /// Notes that a whole listing of `directory` had this many entries.
    pub(crate) fn note_size(&self, directory: &Location, entries: usize) {
        if entries < LARGE_DIRECTORY || directory.local_path().is_none() || self.process != std::process::id() {
            return;
        }
        let mut state = locked(&self.state);
        if state.large.insert(directory.clone()) && state.large.len() > MAX_DIRECTORIES {
            *state = State { last_generation: state.last_generation, ..State::default() };
        }
    }

    /// Lists a directory without its forgotten names. Returns `None` if no earlier listing has shown the directory to
    /// be large, if it cannot be watched, or on any error. The caller must then list it in the usual way.
    pub fn list(&self, directory: &Location) -> Option<WatchedListing> {
        let path = directory.local_path().filter(|_| self.process == std::process::id())?;
        let (names, mut listing) = {
            let mut guard = locked(&self.state);
            let State { large, events, watched, last_generation } = &mut *guard;
            if !large.contains(directory) {
                return None;
            }
            if events.is_none() {
                *events = Events::new();
            }
            let events = events.as_ref()?;
            // The watch precedes the reading of the names, so that no change falls between the two.
            let watch = events.watch(path)?;
            events.drain(|event| apply(watched, event));
            let known = match watched.entry(watch) {
                Slot::Occupied(known) => known.into_mut(),
                Slot::Vacant(unknown) => {
                    *last_generation += 1;
                    let names = read_names(path)?;
                    unknown.insert(Names { names, forgotten_up_to: None, generation: *last_generation })
                }
            };
            let listing = WatchedListing {
                entries: Vec::new(),
                forgotten_up_to: known.forgotten_up_to,
                watch,
                generation: known.generation,
            };
            (known.names.clone(), listing)
        };
        for name in names {
            let may_vanish = is_hidden(&name);
            match local::entry(directory, name).ok()? {
                Some(entry) => listing.entries.push(entry),
                None if may_vanish => {}
                None => return None,
            }
        }
        Some(listing)
    }

    /// Leaves these names of `listing` out of the later listings of its directory, until one of the remaining entries
    /// that is not hidden is removed or renamed. `up_to` is for the caller, which gets it back with those listings.
    pub fn forget(&self, listing: &WatchedListing, names: &[&str], up_to: i64) {
        let mut state = locked(&self.state);
        let known = state.watched.get_mut(&listing.watch);
        if let Some(known) = known.filter(|known| known.generation == listing.generation && !names.is_empty()) {
            for name in names {
                known.names.remove(*name);
            }
            known.forgotten_up_to = known.forgotten_up_to.max(Some(up_to));
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs;

    use super::*;

    /// Returns a watched directory that had `kept` and `old`, of which `old` has been forgotten.
    fn watched() -> (tempfile::TempDir, Location, DirectoryWatches) {
        let folder = tempfile::tempdir().unwrap();
        let directory = Location::local(folder.path().join("t")).unwrap();
        fs::create_dir_all(folder.path().join("t/kept")).unwrap();
        fs::create_dir_all(folder.path().join("t/old")).unwrap();
        let watches = DirectoryWatches::new();
        assert!(watches.list(&directory).is_none());
        watches.note_size(&directory, LARGE_DIRECTORY);
        watches.forget(&watches.list(&directory).unwrap(), &["old"], 7);
        (folder, directory, watches)
    }

    fn listed(watches: &DirectoryWatches, directory: &Location) -> (String, Option<i64>) {
        let listing = watches.list(directory).unwrap();
        (Vec::from_iter(listing.entries.into_iter().map(|entry| entry.name)).join(" "), listing.forgotten_up_to)
    }

    #[test]
    fn a_listing_follows_the_changes_and_leaves_out_what_was_forgotten() {
        let (folder, directory, watches) = watched();
        fs::create_dir(folder.path().join("t/_staged")).unwrap();
        assert_eq!(listed(&watches, &directory), ("_staged kept".to_owned(), Some(7)));

        fs::rename(folder.path().join("t/_staged"), folder.path().join("t/new")).unwrap();
        fs::remove_dir(folder.path().join("t/old")).unwrap();
        assert_eq!(listed(&watches, &directory), ("kept new".to_owned(), Some(7)));
    }

    #[test]
    fn forgotten_names_come_back_when_another_visible_entry_goes() {
        let (folder, directory, watches) = watched();
        let earlier = watches.list(&directory).unwrap();
        fs::rename(folder.path().join("t/kept"), folder.path().join("t/_aside")).unwrap();
        assert_eq!(listed(&watches, &directory), ("_aside old".to_owned(), None));

        watches.forget(&earlier, &["old"], 8);
        assert_eq!(listed(&watches, &directory), ("_aside old".to_owned(), None));
    }

    #[test]
    fn another_directory_at_the_same_path_is_read_again() {
        let (folder, directory, watches) = watched();
        fs::rename(folder.path().join("t"), folder.path().join("renamed")).unwrap();
        assert!(watches.list(&directory).is_none());

        fs::create_dir_all(folder.path().join("t/old")).unwrap();
        assert_eq!(listed(&watches, &directory), ("old".to_owned(), None));
    }
}
