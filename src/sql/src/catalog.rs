//! Looks up the tables, the views and the databases that a statement names. A temporary table hides anything else of its
//! name.
//!
//! A session that runs statements sees the warehouse as it is. `check` runs none, so it records here what each DDL
//! statement would do, and the statements after it are planned against those drafts.

use std::collections::{BTreeMap, BTreeSet};

use hive_acid::planning::TableDraft;
use hive_acid::{Error, ErrorKind, Result, Table, TableName, ViewDefinition, Warehouse};
use hive_acid_common::unless_missing;

use crate::temporary::TemporaryTables;

/// The changes that a checked script would have made to the warehouse's catalog so far.
#[derive(Debug, Default)]
pub struct Drafts {
    /// The tables that it has created or altered, and as `None` those that it has dropped.
    pub tables: BTreeMap<TableName, Option<TableDraft>>,
    /// The views that it has created or replaced, and as `None` those that it has dropped.
    pub views: BTreeMap<TableName, Option<ViewDefinition>>,
    /// True for each database that it has created, and false for each that it has dropped.
    pub databases: BTreeMap<String, bool>,
}

/// The warehouse's catalog with the drafts and the temporary tables laid over it.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub warehouse: &'a Warehouse,
    pub drafts: &'a Drafts,
    pub temporary: &'a TemporaryTables,
}

impl<'a> Catalog<'a> {
    /// Returns the draft of a table, or `None` if the script has not touched it. Fails if the script has dropped it.
    fn draft(self, name: &TableName) -> Result<Option<&'a TableDraft>> {
        let dropped = |kind| Err(Error::new(ErrorKind::NotFound, format_args!("the script has dropped {kind} {name}")));
        match (self.drafts.tables.get(name), self.drafts.views.get(name)) {
            _ if self.is_temporary(name) => Ok(None),
            (Some(Some(draft)), _) => Ok(Some(draft)),
            (_, Some(Some(_))) => Err(Error::unsupported(format_args!("using the view {name} as a table"))),
            (Some(None), _) => dropped("table"),
            (None, Some(None)) => dropped("view"),
            (None, None) => Ok(None),
        }
    }

    pub fn is_temporary(self, name: &TableName) -> bool {
        self.temporary.store_of(name).is_some()
    }

    /// Returns the warehouse that has the table: the private one if the table is temporary.
    pub fn warehouse_of(self, name: &TableName) -> &'a Warehouse {
        self.temporary.store_of(name).map_or(self.warehouse, |store| &store.warehouse)
    }

    /// Returns the definition of a view, or `None` if no view has this name.
    pub async fn view(self, name: &TableName) -> Result<Option<ViewDefinition>> {
        match self.drafts.views.get(name) {
            _ if self.is_temporary(name) => Ok(None),
            Some(draft) => Ok(draft.clone()),
            None if self.drafts.tables.contains_key(name) => Ok(None),
            None => Ok(unless_missing(self.warehouse.view(name).await)?.flatten()),
        }
    }

    pub async fn table(self, name: &TableName) -> Result<Table> {
        match self.draft(name)? {
            Some(draft) => Ok(draft.table().clone()),
            None => self.warehouse_of(name).table(name).await,
        }
    }

    pub async fn table_with_constraints(self, name: &TableName) -> Result<TableDraft> {
        match self.draft(name)? {
            Some(draft) => Ok(draft.clone()),
            None => TableDraft::of(self.warehouse_of(name).table(name).await?).await,
        }
    }

    /// Fails if the database does not exist.
    pub async fn check_database(self, name: &str) -> Result<()> {
        match self.drafts.databases.get(name) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::new(ErrorKind::NotFound, format_args!("the script has dropped database {name}"))),
            None => self.warehouse.database(name).await.map(drop),
        }
    }

    /// Whether a permanent table or a view has this name. Fails if its database does not exist.
    pub async fn has(self, name: &TableName) -> Result<bool> {
        self.check_database(name.database()).await?;
        match (self.drafts.tables.get(name), self.drafts.views.get(name)) {
            (None, None) if self.drafts.databases.contains_key(name.database()) => Ok(false),
            (None, None) => Ok(unless_missing(self.warehouse.view(name).await)?.is_some()),
            (table, view) => Ok(table.is_some_and(Option::is_some) || view.is_some_and(Option::is_some)),
        }
    }

    /// Returns the names of the permanent tables and the views in a database.
    pub async fn tables(self, database: &str) -> Result<BTreeSet<TableName>> {
        self.check_database(database).await?;
        let is_drafted = self.drafts.databases.contains_key(database);
        let stored = if is_drafted { Vec::new() } else { self.warehouse.tables(database).await? };
        let mut names = stored.iter().map(|table| TableName::new(database, table)).collect::<Result<BTreeSet<_>>>()?;
        let tables = self.drafts.tables.iter().map(|(name, draft)| (name, draft.is_some()));
        let drafted = tables.chain(self.drafts.views.iter().map(|(name, draft)| (name, draft.is_some())));
        let (created, dropped): (Vec<_>, Vec<_>) =
            drafted.filter(|(name, _)| name.database() == database).partition(|(_, exists)| *exists);
        dropped.into_iter().for_each(|(name, _)| _ = names.remove(name));
        names.extend(created.into_iter().map(|(name, _)| name.clone()));
        Ok(names)
    }
}
