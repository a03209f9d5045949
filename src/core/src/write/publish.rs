//! Moves staged directories to their visible names, and checks beforehand that this is safe.
//!
//! The module `commit` calls these steps before it commits in the Metastore: [`existing_names`] finds the partition for
//! each staged directory, [`check_partition`] looks there for conflicting writes, and [`publish`] renames the
//! directory. Readers still ignore a published directory until its write id is committed.

use std::collections::HashMap;

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::partition_path::NULL_PARTITION;
use hive_acid_orc::Field;
use hive_acid_storage::{Entry, Location, Scratch, Storage, is_hidden};

use super::Staged;
use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::layout::select::View;
use crate::scan::current::{current_entries, up_to};
use crate::table::{AcidFormat, canonical_partition};
use crate::txn::TableView;

/// Groups partition names by the canonical name of their values, so that `month=01` and `month=1` fall together.
fn spellings<'a>(columns: &[Field], names: &'a [String]) -> Result<HashMap<String, Vec<&'a String>>> {
    let mut spellings: HashMap<String, Vec<&String>> = HashMap::new();
    for name in names {
        spellings.entry(canonical_partition(columns, name)?).or_default().push(name);
    }
    Ok(spellings)
}

fn same_values_error(first: &str, second: &str) -> Error {
    Error::unsupported(format_args!("changing rows of {first} and {second}, which have the same values,"))
}

/// Fails if two of these partitions have the same values, as `month=01` and `month=1` do. A change of a row finds its
/// partition by those values, so it could go to the wrong one.
pub fn check_one_spelling_each(columns: &[Field], names: &[String]) -> Result<()> {
    let shared = spellings(columns, names)?.into_values().filter(|names| names.len() > 1).min();
    shared.map_or(Ok(()), |names| Err(same_values_error(names[0], names[1])))
}

/// Returns the name of the partition that each staged directory goes to.
///
/// A staged directory has the canonical name of its values, but an `existing` partition may spell them differently, as
/// `month=01` does. If two existing partitions have the values, new rows may go to either, and an update, a delete or
/// an overwrite fails.
pub fn existing_names(
    columns: &[Field],
    existing: &[String],
    staged: &[Staged],
    overwrites: bool,
) -> Result<Vec<String>> {
    let spellings = spellings(columns, existing)?;
    let name = |staged: &Staged| match spellings.get(&staged.partition).map_or(&[][..], Vec::as_slice) {
        [first, second, ..] if overwrites || !staged.has_new_rows => Err(same_values_error(first, second)),
        // A partition whose name is no value of its type reads as null, but new rows with a null belong in Hive's
        // default partition.
        _ if staged.has_new_rows && staged.partition.contains(NULL_PARTITION) => Ok(staged.partition.clone()),
        names => Ok(names
            .iter()
            .find(|name| ***name == staged.partition)
            .or(names.first())
            .map_or(&staged.partition, |name| name)
            .clone()),
    };
    staged.iter().map(name).collect()
}

/// What a write does to a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The write only inserts rows.
    Adds,
    /// The write updates or deletes rows.
    Changes,
    /// The write overwrites the partition.
    Replaces,
}

/// Fails if this write must not be published in the partition. The check goes by the names in the partition's
/// directory, and refuses these cases:
///
/// - The partition has a base with a higher write id that has not been aborted. Readers would skip this write's delta,
///   so its rows would be lost although it has committed.
/// - This write overwrites the partition, and another write has committed there that it has not seen, or that has a
///   higher write id. The overwrite would undo the first without knowing of it, and could not replace the second.
/// - This write changes rows, and such another write has changed or replaced rows too. Both may have changed the same
///   row. In ACID v1 any delta can hold changes, so every delta counts.
/// - The table has `immutable=true`, the partition has another write's files, and this write is not an overwrite.
/// - This write changes or replaces rows of an ACID v1 partition that has an original file named `_copy_N` and no base.
///   Hive 2 cannot tell that file's rows apart from those of the bucket's other original files.
pub fn check_partition(
    storage: &Storage,
    partition: &Location,
    table: &TableView,
    write_id: i64,
    effect: Effect,
) -> Result<()> {
    let view = &table.view;
    let is_v1 = table.spec.acid == Some(AcidFormat::V1);
    let mut has_base = false;
    let mut copy_file = None;
    let must_be_empty = table.definition.is_on("immutable") && effect != Effect::Replaces;
    // A directory that was replaced before this write began cannot conflict with it.
    let entries = match current_entries(storage, partition, &up_to(view, write_id - 1), table.spec.acid) {
        Some(entries) => entries,
        None => storage.list_if_there(partition)?.unwrap_or_default(),
    };
    for entry in entries {
        if must_be_empty && is_of_another_write(&entry, view, write_id) {
            let table = &table.definition.name;
            let message = format!("{table} has immutable=true, so only an overwrite can change what has been written");
            return Err(Error::invalid(message).at(partition));
        }
        let Ok(Some(name)) = DirectoryName::parse(&entry.name) else {
            copy_file =
                copy_file.or((entry.name.contains("_copy_") && !is_hidden(&entry.name)).then_some(entry.location));
            continue;
        };
        has_base |= name.kind == DirectoryKind::Base;
        if name.kind == DirectoryKind::Base && name.max > write_id && !view.committed.is_aborted(name.max) {
            return Err(
                Error::conflict(format_args!("a later overwrite would hide write {write_id}")).at(&entry.location)
            );
        }
        let can_conflict =
            effect == Effect::Replaces || effect == Effect::Changes && (is_v1 || name.kind != DirectoryKind::Delta);
        let is_unseen = view.committed.count_valid(name.write_ids()) > view.write_ids.count_valid(name.write_ids());
        if can_conflict && (is_unseen || view.committed.count_valid(name.min.max(write_id + 1)..=name.max) > 0) {
            return Err(Error::conflict("another transaction has changed this partition first").at(&entry.location));
        }
    }
    match copy_file.filter(|_| is_v1 && !has_base && effect != Effect::Adds) {
        Some(file) => {
            Err(Error::unsupported("changing rows beside this file, whose rows Hive 2 cannot tell apart,").at(file))
        }
        None => Ok(()),
    }
}

/// Whether an entry of a partition is an original file, or a directory of another write that has not been aborted.
fn is_of_another_write(entry: &Entry, view: &View, write_id: i64) -> bool {
    match DirectoryName::parse(&entry.name) {
        Ok(Some(name)) => name.min != write_id && !view.committed.all_aborted(name.write_ids()),
        _ => !is_hidden(&entry.name),
    }
}

/// Fails unless a reader would find all of a directory's rows as soon as it finds the directory under its new name.
/// That holds for an atomic rename, and in an object store for a directory of at most one data file. `work` names what
/// has written the directory, for the error.
pub fn check_appears_whole(storage: &Storage, directory: &Location, work: &str) -> Result<()> {
    if storage.has_atomic_rename(directory)? {
        return Ok(());
    }
    check_one_file(storage.visible_files(storage.list(directory)?)?.len(), work)
}

/// Fails if `work` would have an object store show this many data files one after the other.
pub fn check_one_file(files: usize, work: &str) -> Result<()> {
    if files <= 1 {
        return Ok(());
    }
    let message = format!(
        "{work} into {files} files is not supported in an object store with this Hive, whose readers would take the \
         first file for the whole directory"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Renames a staged directory to `name` in the partition. Dropping the returned guard removes the published directory
/// again, so the caller must keep the directory once the write may have committed.
pub fn publish(storage: &Storage, from: &Location, partition: &Location, name: DirectoryName) -> Result<Scratch> {
    storage.create_directory(partition)?;
    // The guard is made first, because a rename that reports an error may still have happened.
    let target = Scratch::new(storage, partition.join(name));
    match storage.rename(from, target.location()) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            // The directory that has this name already is not ours to remove.
            target.keep();
            Err(error)
        }
        renamed => renamed.map(|()| target),
    }
}
