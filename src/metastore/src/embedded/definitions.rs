//! This module stores and loads the embedded metastore's catalog: the definitions of databases, tables and views, as JSON, and
//! the names of partitions. The parent module builds the catalog's calls of the `Metastore` trait on it.

use hive_acid_common::{Error, Result};
use hive_acid_storage::Location;
use rusqlite::{Connection, OptionalExtension, params};

use super::ledger::rows;
use super::store::{SqlResult, require_version_2};
use super::{EmbeddedConnector, EmbeddedMetastore, already_exists, json};
use crate::catalog::DEFAULT_DATABASE;
use crate::{
    Constraints, DatabaseDefinition, FileFormat, TableDefinition, TableName, ViewDefinition, missing_database,
};

/// The condition of the index `tables_with_location`, which SQLite uses only for a query that repeats it.
const HAS_LOCATION: &str = "iif(json_valid(definition), json_extract(definition, '$.location'), 1) IS NOT NULL";

/// Stores the names of a table's partitions, and skips those that are stored already.
pub fn insert_partitions(db: &Connection, table: &TableName, names: &[String]) -> SqlResult<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO partitions VALUES (?1, ?2)")?;
    names.iter().try_for_each(|name| Ok(insert.execute([&table.to_string(), name]).map(drop)?))
}

/// Raises the file's format version if `table`, which is being stored, has something that version 1 does not.
pub fn mark_format_of(db: &Connection, table: &TableDefinition) -> SqlResult<()> {
    let has_old_format = matches!(table.format, FileFormat::Orc | FileFormat::Parquet | FileFormat::Text(_));
    let has_old_name = !table.name.table().contains('/');
    if has_old_format && has_old_name && table.sort_columns.is_empty() && table.skew.is_none() {
        Ok(())
    } else {
        require_version_2(db)
    }
}

/// Fails if a table or a view has this name.
pub fn check_name_is_free(db: &Connection, name: &TableName) -> SqlResult<()> {
    let sql = "SELECT 'table' FROM tables WHERE name = ?1 UNION ALL SELECT 'view' FROM views WHERE name = ?1";
    let kind: Option<String> = db.query_row(sql, [name.to_string()], |row| row.get(0)).optional()?;
    kind.map_or(Ok(()), |kind| Err(already_exists(format_args!("{kind} {name}")).into()))
}

impl EmbeddedConnector {
    /// Returns the directory of a table as it is stored, which has no location if it is at its default one.
    pub(super) fn directory_of(&self, table: &TableDefinition) -> Location {
        table.location.clone().unwrap_or_else(|| self.default_location(&table.name))
    }

    fn check_outside_catalog(&self, directory: &Location) -> Result<()> {
        match directory.overlaps(&Location::local(&self.state_directory)?) {
            true => Err(Error::invalid("a table's directory cannot overlap the warehouse's catalog").at(directory)),
            false => Ok(()),
        }
    }

    /// Fails if `table` cannot have files in `directory`, because that overlaps the catalog or another table's directory.
    ///
    /// Two tables must not share a directory, because each would read the other's deltas as if they were its writes, and
    /// would remove them when it is dropped. Only external tables may overlap each other, as they often do in Hive.
    pub(super) fn check_directory(
        &self,
        db: &Connection,
        table: &TableDefinition,
        directory: &Location,
    ) -> SqlResult<()> {
        self.check_outside_catalog(directory)?;
        // Two default locations cannot overlap, so one of them is compared only with the locations that are stored.
        let is_elsewhere = *directory != self.default_location(&table.name);
        let filter = if is_elsewhere { "TRUE" } else { HAS_LOCATION };
        let index = if is_elsewhere { "" } else { "INDEXED BY tables_with_location" };
        let sql = format!(
            "SELECT definition, NULL FROM tables {index} WHERE name <> ?1 AND {filter}
             UNION ALL SELECT definition, location FROM partition_locations CROSS JOIN tables ON tables.name = table_name
             WHERE NOT ?2"
        );
        let arguments = params![table.name.to_string(), table.keeps_files_when_dropped()];
        for (other, partition) in
            rows(db, &sql, arguments, |row| Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?)))?
        {
            let other: TableDefinition = self.parse(&other)?;
            let taken = partition.map_or_else(|| Ok(self.directory_of(&other)), |location| self.parse(&location))?;
            let may_share = table.keeps_files_when_dropped() && other.keeps_files_when_dropped();
            if !may_share && taken.overlaps(directory) {
                return Err(Error::invalid(format_args!("table {} has its files here", other.name))
                    .at(directory)
                    .into());
            }
        }
        Ok(())
    }
}

impl EmbeddedMetastore {
    /// Loads the definition of a database, which has a location only if it was created with one.
    pub(super) fn stored_database(&mut self, name: &str) -> Result<DatabaseDefinition> {
        let sql = "SELECT definition FROM databases WHERE name = ?1";
        let found: Option<Option<String>> = match self.exists()? {
            true => self.read(|db| Ok(db.query_row(sql, [name], |row| row.get(0)).optional()?))?,
            false => (name == DEFAULT_DATABASE).then_some(None),
        };
        let json = found.ok_or_else(|| missing_database(name, &self.warehouse))?;
        json.map_or_else(|| DatabaseDefinition::new(name), |json| self.warehouse.parse(&json))
    }

    /// Stores a new table, unless its name is in use or its directory overlaps another table's or the catalog's.
    ///
    /// `finish` gets the table's directory, and runs inside the same SQLite transaction, so its error undoes the
    /// change.
    pub(super) fn add_table(
        &mut self,
        table: &TableDefinition,
        constraints: &Constraints,
        finish: impl FnOnce(&Connection, &Location) -> SqlResult<()>,
    ) -> Result<()> {
        let in_database = self
            .stored_database(table.name.database())?
            .location
            .map(|directory| directory.join(table.name.directory_name()));
        let location = table.location.clone().or(in_database);
        let created = Some(std::time::SystemTime::now());
        let table = &TableDefinition { location, created, ..table.clone() };
        let warehouse = self.warehouse.clone();
        let directory = warehouse.directory_of(table);
        // This check comes first, so that a table which it refuses does not create the warehouse.
        warehouse.check_outside_catalog(&directory)?;
        self.create()?;
        self.write(|db| {
            check_name_is_free(db, &table.name)?;
            warehouse.check_directory(db, table, &directory)?;
            let sql = "INSERT INTO tables (name, database, definition, constraints) VALUES (?1, ?2, ?3, ?4)";
            db.execute(sql, params![table.name.to_string(), table.name.database(), json(table)?, json(constraints)?])?;
            mark_format_of(db, table)?;
            finish(db, &directory)
        })
    }

    /// Loads the definition of a view, or returns `None` if no view has this name.
    pub(super) fn stored_view(&mut self, name: &TableName) -> Result<Option<ViewDefinition>> {
        let json = self.stored_text("SELECT definition FROM views WHERE name = ?1", name)?;
        json.map(|json| self.warehouse.parse(&json)).transpose()
    }

    /// Runs a query that selects at most one text for a name.
    fn stored_text(&mut self, sql: &str, name: &TableName) -> Result<Option<String>> {
        match self.exists()? {
            true => self.read(|db| Ok(db.query_row(sql, [name.to_string()], |row| row.get(0)).optional()?)),
            false => Ok(None),
        }
    }

    /// Loads and parses one JSON column of a table's row.
    pub(super) fn stored<T: serde::de::DeserializeOwned>(&mut self, column: &str, name: &TableName) -> Result<T> {
        match self.stored_text(&format!("SELECT {column} FROM tables WHERE name = ?1"), name)? {
            Some(json) => self.warehouse.parse(&json),
            None if self.stored_view(name)?.is_some() => Err(name.is_a_view()),
            None => Err(name.missing(&self.warehouse)),
        }
    }

    /// Loads the definition of a table, which has no location if the table is at its default one.
    pub(super) fn stored_definition(&mut self, name: &TableName) -> Result<TableDefinition> {
        self.stored("definition", name)
    }
}
