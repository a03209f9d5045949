//! Removes what our cleaner has chosen without renaming it first. An object store has no atomic rename, and on a source
//! of replication the files must keep their names until the change manager has them.
//!
//! No snapshot of the present reads these entries, so Hive's readers need no protection from a directory that is half
//! removed. An earlier snapshot of ours would miss rows, and so would the comparison of a compaction with its inputs.
//! Each entry therefore first gets a mark beside it: a file with the hidden name that a rename would have given the
//! entry. `Listing::marked_names` finds those, and they go last.

use hive_acid_common::{Result, blocking};
use hive_acid_metastore::Client;
use hive_acid_storage::Entry;

use crate::api::Snapshot;
use crate::layout::names::{cleaning_directory, name_before_cleaning, staging_txn};

/// Removes `entries` in their order. With `recycles`, replication's change manager first gets the files that were
/// visible.
pub(super) async fn remove(client: &Client, snapshot: &Snapshot, entries: Vec<Entry>, recycles: bool) -> Result<()> {
    let txn = snapshot.txn_id()?;
    let (hidden, visible): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| staging_txn(&entry.name).is_some());
    let shared = snapshot.clone();
    let mark = move |entry: Entry| {
        let mark = entry.location.sibling(cleaning_directory(txn, &entry.name));
        shared.check().and_then(|()| shared.storage.write_all(&mark, b"")).map(|()| mark)
    };
    let marks = blocking::map(visible.clone(), 1, mark).await?;
    // A directory that a cleaner has renamed, before the database was replicated, has files that replicas may need.
    let (renamed, others): (Vec<_>, Vec<_>) =
        hidden.into_iter().partition(|entry| entry.is_directory && name_before_cleaning(&entry.name).is_some());
    for Entry { location, .. } in visible.into_iter().chain(renamed) {
        snapshot.check()?;
        if recycles {
            let recycled = location.clone();
            let outcome = client.call(move |metastore| metastore.recycle(&recycled)).await;
            outcome.map_err(|error| error.context("cannot keep these files for the replicas").at(&location))?;
        }
        let storage = snapshot.storage.clone();
        blocking::run(move || storage.remove(&location)).await?;
    }
    let storage = snapshot.storage.clone();
    let last = others.into_iter().map(|entry| entry.location).chain(marks).collect();
    blocking::map(last, storage.execution().listing_threads(), move |location| storage.remove(&location))
        .await
        .map(drop)
}
