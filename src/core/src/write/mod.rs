//! Writes the deltas, delete deltas and bases of a table.
//!
//! A [`Writer`] runs one [`WriteTask`]. It has no Metastore, so it can run in any process, and it writes only below a
//! hidden staging directory that readers skip. The module `commit` then checks each partition with [`check_partition`],
//! and renames the staged directories into place with [`publish()`]. A streaming writer appends to open files through
//! [`SharedFiles`] instead, and a compaction writes through [`EventFile`].

mod behind;
mod data_file;
mod event_file;
mod fold;
mod order;
mod output;
mod publish;
pub(crate) mod replace;
mod route;
mod shared;
mod spool;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use behind::WriteBehind;
pub use data_file::{DataFile, PlainRows};
pub use event_file::{EventFile, create_acid_directory};
pub use fold::fold;
use hive_acid_metastore::FileFormat;
use hive_acid_orc::WriteOptions;
use hive_acid_storage::Location;
pub use order::sorted;
pub use publish::{
    Effect, check_appears_whole, check_one_file, check_one_spelling_each, check_partition, existing_names, publish,
};
pub use route::{SeenRows, Target, partitions as partitions_of_rows, targets};
use serde::{Deserialize, Serialize};
pub use shared::SharedFiles;
pub use writer::{Deleted, Writer};

use crate::layout::names::{DirectoryName, staging_directory};
use crate::table::{AcidFormat, TableSpec};

/// One writer's share of a statement. The value holds no connection, so it can be sent to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteTask {
    pub spec: Arc<TableSpec>,
    pub format: FileFormat,
    pub options: WriteOptions,
    /// The table's directory, in which the staging directory is made.
    pub table: Location,
    pub txn: i64,
    pub write_id: i64,
    /// The first of the statement ids that the task uses.
    pub statement: u32,
    /// The writer's number. In a table without buckets, this is the bucket number of the files that it writes.
    pub writer: u32,
    /// The number of this attempt at the task. Each attempt has a separate staging directory.
    pub attempt: u32,
    /// How many rows the transaction's earlier statements have inserted into each partition and bucket.
    #[serde(with = "pairs")]
    pub earlier_rows: BTreeMap<Target, u64>,
    /// In ACID v1, the row number at which each file starts, before `earlier_rows` is added.
    pub first_row: i64,
    /// How many bytes of rows the writer may buffer.
    pub memory: usize,
}

impl WriteTask {
    /// Returns the hidden directory that holds all that the task writes.
    pub fn staging(&self) -> Location {
        self.table
            .join(staging_directory(self.txn, format_args!("{}_{}_{}", self.statement, self.writer, self.attempt)))
    }

    fn acid(&self) -> AcidFormat {
        self.spec.acid.unwrap_or(AcidFormat::V2)
    }

    /// Returns how many statement ids the task uses. In ACID v1 the new rows get a second id, and thus a second delta,
    /// because the updates and deletes of older rows would have to precede them in a shared file.
    pub fn statements(&self) -> u32 {
        if self.acid() == AcidFormat::V1 { 2 } else { 1 }
    }
}

/// A complete delta or delete delta in a staging directory, where no reader sees it yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    /// The partition, by the canonical name of its values.
    pub partition: String,
    /// The name that the directory gets when it is published.
    pub name: DirectoryName,
    /// Where the directory is until then.
    pub location: Location,
    /// True if the directory holds inserted rows, and false if it updates or deletes existing rows.
    pub has_new_rows: bool,
}

/// What a finished write task has staged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteResult {
    pub directories: Vec<Staged>,
    /// The number of rows inserted into each partition and bucket.
    #[serde(with = "pairs")]
    pub inserted: BTreeMap<Target, u64>,
    /// The number of delete events.
    pub deleted: u64,
}

/// Serializes a map as a list of pairs, because the keys of a JSON object can only be strings.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(counts: &BTreeMap<Target, u64>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(counts)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Target, u64>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
