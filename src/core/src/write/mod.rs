//! Writing deltas, delete deltas and bases. A writer has no Metastore, and writes only under a hidden name.

mod event_file;
mod publish;
mod route;
mod spool;
mod writer;

use std::sync::Arc;

pub use event_file::{EventFile, create_acid_directory};
use hive_acid_orc::WriteOptions;
pub use publish::{check_not_hidden, existing_names, publish};
use serde::{Deserialize, Serialize};
pub use writer::{Deleted, Writer};

use crate::layout::names::{DirectoryName, staging_directory};
use crate::storage::Location;
use crate::table::TableSpec;

/// One writer's share of a statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteTask {
    pub spec: Arc<TableSpec>,
    pub options: WriteOptions,
    pub table: Location,
    pub txn: i64,
    pub write_id: i64,
    pub statement: u32,
    /// In a table with no buckets, the number of its files.
    pub writer: u32,
    pub attempt: u32,
    /// Whether the rows make up a base.
    pub overwrite: bool,
    pub memory: usize,
}

impl WriteTask {
    pub fn staging(&self) -> Location {
        self.table
            .join(staging_directory(self.txn, format_args!("{}_{}_{}", self.statement, self.writer, self.attempt)))
    }
}

/// A complete directory that is not visible yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    /// The partition, by the canonical name of its values.
    pub partition: String,
    pub name: DirectoryName,
    pub location: Location,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteResult {
    pub directories: Vec<Staged>,
    pub inserted: u64,
    pub deleted: u64,
}
