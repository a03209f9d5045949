//! What a SQL engine must know about a warehouse and its tables in order to plan a statement.
//!
//! The crate `hive-acid-sql` uses this module for the columns that a condition can name, for estimates of sizes, to
//! filter rows inside a scan, for its memory limit, and to check a script. A program that only reads and writes rows does not need it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::stream::BoxStream;
use hive_acid_common::{Error, Result};
use hive_acid_metastore::HiveVersion;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use sysinfo::System;

use crate::api::snapshot::Origin;
use crate::api::{Scan, Snapshot, Table, Warehouse};
pub use crate::catalog::draft::TableDraft;
use crate::layout::bucketing::{HashVersion, check_key, hashes};
pub use crate::scan::conditions::RowCondition;
pub use crate::scan::estimate::{BYTES_OF_A_VALUE, ScanEstimate, estimate};
pub use crate::write::SeenRows;
use crate::write::check_one_spelling_each;
use crate::{Field, Type};

/// What is needed to interpret a condition on a table's rows: the columns, and the Hive whose rules apply.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TableOutline {
    /// The data columns, and then the partition columns.
    pub fields: Vec<Field>,
    /// How many of the last fields are partition columns.
    pub partition_column_count: usize,
    /// The version of the Hive that has the table. `None` for a bare directory and for the embedded warehouse.
    pub hive: Option<HiveVersion>,
}

impl TableOutline {
    /// Returns the outline of rows that belong to no table.
    pub fn of_fields(fields: &[Field]) -> Self {
        Self { fields: fields.to_vec(), partition_column_count: 0, hive: None }
    }

    /// Returns the outline of a table as it was when it was looked up.
    pub fn of_table(table: &Table) -> Self {
        Self {
            fields: table.definition().fields(),
            partition_column_count: table.definition().partition_columns.len(),
            hive: table.warehouse.dialect().hive_version,
        }
    }

    /// Returns the outline of a snapshot's table or bare directory.
    pub fn of_snapshot(snapshot: &Snapshot) -> Self {
        let hive = match &snapshot.origin {
            Origin::Table { client, .. } => client.dialect().hive_version,
            Origin::Directory(_) => None,
        };
        Self { fields: snapshot.fields(), partition_column_count: snapshot.partition_column_count(), hive }
    }

    /// Returns the partition columns.
    pub fn partition_fields(&self) -> &[Field] {
        &self.fields[self.fields.len().saturating_sub(self.partition_column_count)..]
    }
}

/// Fails if two partitions of the snapshot have the same values, as `m=01` and `m=1` do. A row is identified by its row
/// id and its partition values, so rows of the two could not be told apart.
pub fn check_partitions_differ(snapshot: &Snapshot) -> Result<()> {
    match &snapshot.origin {
        Origin::Table { partitions, .. } => check_one_spelling_each(&snapshot.spec.partition_columns, partitions),
        Origin::Directory(_) => Ok(()),
    }
}

/// Returns how many bytes one statement may keep in memory: [`Settings::memory`](crate::Settings::memory), or else half
/// of what the machine, the cgroup and `ulimit -d` allow.
pub fn statement_memory(warehouse: &Warehouse) -> usize {
    warehouse.settings.memory.unwrap_or_else(|| {
        let mut system = System::new();
        system.refresh_memory();
        let of_cgroup = system.cgroup_limits().map(|limits| limits.total_memory);
        let limits = [Some(system.total_memory()), of_cgroup, getrlimit(Resource::Data).current];
        limits.into_iter().flatten().filter(|&bytes| bytes > 0).min().map_or(usize::MAX, |bytes| bytes as usize) / 2
    })
}

/// Returns the rows of `scan` that meet all the `conditions`, which are evaluated in this order. A condition can name
/// any data column of the table, but no partition column.
pub fn rows_where(scan: Scan, conditions: Vec<Arc<dyn RowCondition>>) -> BoxStream<'static, Result<RecordBatch>> {
    scan.stream_where(conditions)
}

/// Returns what Hive's function `hash` gives for each row of these columns, which are in the stored form.
pub fn java_hashes(columns: &[(&ArrayRef, &Type)]) -> Result<Vec<i32>> {
    hashes_of_version(columns, HashVersion::Java)
}

/// As [`java_hashes`], for Hive's function `murmur_hash`.
pub fn murmur_hashes(columns: &[(&ArrayRef, &Type)]) -> Result<Vec<i32>> {
    hashes_of_version(columns, HashVersion::Murmur)
}

fn hashes_of_version(columns: &[(&ArrayRef, &Type)], version: HashVersion) -> Result<Vec<i32>> {
    if let Some((_, ty)) = columns.iter().find(|(_, ty)| check_key(ty).is_err()) {
        return Err(Error::unsupported(format_args!("the hash of a {ty}")));
    }
    hashes(columns, version)
}

/// Returns the name under which the Metastore knows the warehouse's user.
pub fn user_of(warehouse: &Warehouse) -> &str {
    warehouse.client.user()
}
