//! This module lists a directory of an object store, and tells the markers of empty directories from files.
//!
//! An empty base is what TRUNCATE and an overwrite without rows leave, so a reader that missed one would show the rows
//! that it has replaced. Each connector marks a directory in another way:
//!
//! | Writer | The marker of the directory `d` |
//! |---|---|
//! | S3A and the GCS connector | The key `d/`, which the client lists as `d` |
//! | EMRFS | The key `d_$folder$` |
//! | ABFS without a hierarchical namespace | The empty blob `d`, with the metadata `hdi_isfolder` |
//! | hive-acid | The key `d/_directory`, which Hive skips as hidden |

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use hive_acid_common::{Result, unless_missing};
use object_store::{Attribute, GetOptions, ObjectStore};

use super::{ObjectFileSystem, key};
use crate::file_system::not_found;
use crate::{Entry, Location};

pub const OUR_MARKER: &str = "_directory";
pub const EMR_MARKER_SUFFIX: &str = "_$folder$";

impl ObjectFileSystem {
    /// Lists a directory, with each marker as the directory that it stands for.
    pub(super) fn list_with_markers(&self, directory: &Location) -> Result<Vec<Entry>> {
        if let Some(entries) = self.entries(directory)? {
            return Ok(entries);
        }
        // Nothing is below the directory, so only its parent can show that it exists.
        let siblings = self.entries(&directory.sibling(""))?.unwrap_or_default();
        let exists = siblings.iter().any(|entry| entry.is_directory && entry.location == *directory);
        if exists { Ok(Vec::new()) } else { Err(not_found()) }
    }

    /// Returns the entries below a directory, or `None` if no key starts with it.
    fn entries(&self, directory: &Location) -> Result<Option<Vec<Entry>>> {
        let found = self.call(directory, async |store, key| store.list_with_delimiter(Some(&key)).await)?;
        if found.objects.is_empty() && found.common_prefixes.is_empty() {
            return Ok(None);
        }
        let directory_key = key(directory)?;
        let as_directory = |name: &str| {
            let location = directory.join(name);
            Entry { location, name: name.to_owned(), is_directory: true, length: 0, modified: UNIX_EPOCH }
        };
        let inner = found.common_prefixes.iter().filter(|key| **key != directory_key).filter_map(|key| key.filename());
        let mut entries = BTreeMap::from_iter(inner.map(|name| (name.to_owned(), as_directory(name))));
        for object in found.objects.iter().filter(|object| object.location != directory_key) {
            let name = object.location.filename().unwrap_or_default();
            let is_empty = object.size == 0;
            let entry = match name.strip_suffix(EMR_MARKER_SUFFIX).filter(|_| is_empty) {
                _ if name == OUR_MARKER || is_empty && entries.contains_key(name) => continue,
                Some(marked) => as_directory(marked),
                None if is_empty && self.is_folder_object(&directory.join(name))? => as_directory(name),
                None => Entry {
                    is_directory: false,
                    length: object.size,
                    modified: object.last_modified.into(),
                    ..as_directory(name)
                },
            };
            entries.insert(entry.name.clone(), entry);
        }
        Ok(Some(entries.into_values().collect()))
    }

    fn is_folder_object(&self, object: &Location) -> Result<bool> {
        if !self.has_folder_objects {
            return Ok(false);
        }
        let head = GetOptions { head: true, ..GetOptions::default() };
        let attributes = self.call(object, async |store, key| Ok(store.get_opts(&key, head).await?.attributes));
        let mark = Attribute::Metadata("hdi_isfolder".into());
        Ok(unless_missing(attributes)?.is_some_and(|attributes| attributes.get(&mark).is_some()))
    }
}
