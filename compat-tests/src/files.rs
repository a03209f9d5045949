//! Local directories.

use std::fs;
use std::path::{Path, PathBuf};

/// The checkout that this was built in.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn sorted_entries(directory: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

/// The folders of the tables that Hive wrote.
pub fn hive_fixtures() -> impl Iterator<Item = PathBuf> {
    sorted_entries(&repository().join("fixtures")).into_iter().filter(|path| path.join("steps.txt").exists())
}

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in
        sorted_entries(from).into_iter().filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.'))
    {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { fs::write(target, fs::read(path).unwrap()).unwrap() }
    }
}
