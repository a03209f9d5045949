//! The properties of databases and tables with which Hive forbids writing, compacting or cleaning.

use super::{Table, Warehouse};
use crate::error::{Error, Result, unless_missing};
use crate::metastore::{DatabaseDefinition, TableName};

const READ_ONLY: &str = "readonly";
const REPLICATION_TARGET: &str = "repl.target.for";
const REPLICATION_SOURCE: &str = "repl.source.for";
const FIRST_INCREMENT_PENDING: &str = "hive.repl.first.inc.pending";

fn is_on(database: &DatabaseDefinition, key: &str) -> bool {
    database.property(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

impl Warehouse {
    /// The embedded warehouse has no replication. A database that is missing is left to the error of the next call.
    async fn hives_database(&self, name: &str) -> Result<Option<DatabaseDefinition>> {
        if self.is_embedded { Ok(None) } else { unless_missing(self.database(name).await) }
    }

    /// Fails if this warehouse was opened read-only, or if the table's database takes no changes.
    pub(super) async fn check_changeable(&self, table: &TableName) -> Result<()> {
        self.check_not_read_only(table)?;
        self.check_database_changeable(table.database()).await
    }

    pub(super) async fn check_database_changeable(&self, name: &str) -> Result<()> {
        let reason = match self.hives_database(name).await? {
            Some(database) if is_on(&database, READ_ONLY) => format!("it has {READ_ONLY}=true"),
            Some(database) if database.property(REPLICATION_TARGET).is_some() => {
                format!("it is a replica ({REPLICATION_TARGET}), whose write ids must follow those of its source")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format_args!("database {name} takes no changes: {reason}")))
    }
}

impl Table {
    /// Until its first incremental load, a replica tells by the names of its directories which writes it has already.
    pub(super) async fn check_replica_compactable(&self) -> Result<()> {
        let database = self.warehouse.hives_database(self.name().database()).await?;
        if self.definition.is_on(FIRST_INCREMENT_PENDING)
            || database.is_some_and(|database| is_on(&database, FIRST_INCREMENT_PENDING))
        {
            return Err(Error::invalid(format_args!(
                "{} cannot be compacted before replication's first incremental load ({FIRST_INCREMENT_PENDING})",
                self.name()
            )));
        }
        Ok(())
    }

    /// Why we must remove none of the table's files, if that is so.
    pub(super) async fn reason_not_to_clean(&self) -> Result<Option<String>> {
        if self.definition.is_on("no_cleanup") {
            return Ok(Some(format!("{} has no_cleanup=true", self.name())));
        }
        let database = self.warehouse.hives_database(self.name().database()).await?;
        Ok(database.filter(|database| database.property(REPLICATION_SOURCE).is_some()).map(|_| {
            format!(
                "{} is a source of replication ({REPLICATION_SOURCE}): leave it to Hive's cleaner, which keeps the files \
                 that replicas still need",
                self.name()
            )
        }))
    }
}
