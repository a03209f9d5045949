//! Honours the database and table properties with which Hive forbids writing, compacting or cleaning.
//!
//! Hive's statements and its compactor obey these properties, and this library goes through neither. Its writes,
//! alterations and maintenance therefore call these checks first.

use hive_acid_common::{Error, Result, unless_missing};
use hive_acid_metastore::{DatabaseDefinition, TableName};

use crate::api::{Table, Warehouse};

const READ_ONLY: &str = "readonly";
const REPLICATION_TARGET: &str = "repl.target.for";
const FIRST_INCREMENT_PENDING: &str = "hive.repl.first.inc.pending";

/// Whether a database property is `true`, in any case.
fn is_on(database: &DatabaseDefinition, key: &str) -> bool {
    database.property(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Fetches a database in order to check its properties. Returns `None` in the embedded warehouse, which has no
/// replication, and for a missing database, which the caller's next call will report.
pub(super) async fn hive_database(warehouse: &Warehouse, name: &str) -> Result<Option<DatabaseDefinition>> {
    if warehouse.is_embedded { Ok(None) } else { unless_missing(warehouse.database(name).await) }
}

/// Fails if this warehouse was opened read-only, or if the table's database takes no changes.
pub(crate) async fn check_changeable(warehouse: &Warehouse, table: &TableName) -> Result<()> {
    warehouse.check_not_read_only(table)?;
    check_database_changeable(warehouse, table.database()).await
}

/// Fails if the database is read-only, or is the target of replication.
pub(crate) async fn check_database_changeable(warehouse: &Warehouse, name: &str) -> Result<()> {
    let reason = match hive_database(warehouse, name).await? {
        Some(database) if is_on(&database, READ_ONLY) => format!("it has {READ_ONLY}=true"),
        Some(database) if database.property(REPLICATION_TARGET).is_some() => {
            format!("it is a replica ({REPLICATION_TARGET}), whose write ids must follow those of its source")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format_args!("database {name} takes no changes: {reason}")))
}

/// Fails if the table is a replica that has not had its first incremental load. Until then, replication tells from the
/// names of the directories which writes the replica has, and a compaction would change those names.
pub(crate) async fn check_replica_compactable(table: &Table) -> Result<()> {
    let database = hive_database(&table.warehouse, table.name().database()).await?;
    if table.definition.is_on(FIRST_INCREMENT_PENDING)
        || database.is_some_and(|database| is_on(&database, FIRST_INCREMENT_PENDING))
    {
        return Err(Error::invalid(format_args!(
            "{} cannot be compacted before replication's first incremental load ({FIRST_INCREMENT_PENDING})",
            table.name()
        )));
    }
    Ok(())
}
