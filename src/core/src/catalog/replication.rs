//! Keeps Hive's replication working on a database that is its source.
//!
//! A replica copies the files that each event names, possibly days later. If a file has been removed by then, the
//! replica finds it in the change manager's directory, by its name and its checksum. Our events must therefore carry
//! checksums, and what we remove must go through `Metastore::recycle`.

use hive_acid_common::Result;
use hive_acid_metastore::TableName;
use hive_acid_storage::{Location, Storage};

use crate::api::Warehouse;
use crate::catalog::protections::hive_database;

/// Whether the table's database has a replication policy (`repl.source.for`).
pub(crate) async fn is_replication_source(warehouse: &Warehouse, table: &TableName) -> Result<bool> {
    let database = hive_database(warehouse, table.database()).await?;
    Ok(database.is_some_and(|database| database.property("repl.source.for").is_some()))
}

/// Returns the checksum of each file. One that cannot be had is empty, as on a file system without checksums: the
/// replica then copies the file unverified, and reports an error if the file is gone.
pub(crate) fn checksums(storage: &Storage, files: &[Location]) -> Vec<String> {
    let checksum =
        |file| storage.checksum(file).inspect_err(|error| tracing::warn!("replicas get no checksum: {error}"));
    let mut checksums =
        Vec::from_iter(files.iter().map_while(|file| checksum(file).ok()).map(Option::unwrap_or_default));
    checksums.resize(files.len(), String::new());
    checksums
}
