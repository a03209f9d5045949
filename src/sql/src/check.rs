//! Finds the statements of a script that would be refused, without running any.
//!
//! Queries and changes are planned as a session plans them, which needs no transaction and reads no row. DDL is applied
//! to the drafts in `catalog`, so that later statements find the tables that the script would have created by then.
//! Temporary tables are created, and stay empty, since they are no part of the warehouse.

use hive_acid::planning::TableDraft;
use hive_acid::{Error, ErrorKind, Result, TableName, Warehouse};
use hive_acid_common::unless_missing;

use crate::alter::{TableChange, table_change};
use crate::change::{Change, Checks};
use crate::define::DatabaseContents;
use crate::define::table::{add_constraints, create_empty, new_definition, plan_filling, undo_creation};
use crate::session::{Options, Session};
use crate::syntax::{
    Alter, CreateTable, CreateView, Ddl, Dml, DmlKind, FileStatement, ScriptStatement, Show, Statement,
    TransactionState, ViewMode,
};
use crate::views::parse_with_views;
use crate::{define, files, partitions, views};

/// A statement that would be refused, and why.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The statement, which knows its file and its line.
    pub statement: ScriptStatement,
    /// The error that running it would give.
    pub reason: Error,
}

/// Returns each statement that a new session on `warehouse` would refuse, and changes nothing.
///
/// A statement is checked as if the earlier ones had run, except those that are refused. What depends on the rows, such
/// as a value that does not fit its column, is not found. Fails if the warehouse cannot be asked.
pub async fn find_refusals(warehouse: &Warehouse, statements: &[ScriptStatement]) -> Result<Vec<Refusal>> {
    let mut session = Session::new(warehouse.clone());
    let mut transaction = TransactionState::default();
    let mut refusals = Vec::new();
    for statement in statements {
        let checked = async {
            let parsed = parse_with_views(&session.options, statement).await?;
            transaction.follow(&parsed, statement)?;
            check(&mut session, &parsed, transaction.open_begin.is_some()).await
        };
        let reason = match checked.await {
            Ok(()) => continue,
            Err(reason) if is_refusal(&reason) || statement.is_unreadable() => reason,
            Err(error) => return Err(error.context(statement)),
        };
        refusals.push(Refusal { statement: statement.clone(), reason });
    }
    if let Some(begin) = transaction.open_begin {
        refusals.push(Refusal { statement: begin, reason: Error::invalid("BEGIN has no COMMIT") });
    }
    Ok(refusals)
}

/// Whether the error is about the statement, and not about the state of a server.
fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::NotFound | ErrorKind::AlreadyExists)
}

async fn check(session: &mut Session, statement: &Statement, is_after_begin: bool) -> Result<()> {
    let options = &mut session.options;
    match statement {
        Statement::Query(query) => options.plan(query).await.map(drop),
        Statement::Dml(changes) => check_changes(options, changes, is_after_begin).await,
        Statement::Files(statement) => check_files(options, statement).await,
        Statement::Ddl(ddl) => follow_ddl(options, ddl).await,
        Statement::Show(show) => check_show(options, show).await,
        Statement::Explain(explained) => options.explain(explained).await.map(drop),
        Statement::Use(database) => {
            options.catalog().check_database(database).await?;
            options.database.clone_from(database);
            Ok(())
        }
        Statement::Set(setting) => session.set(setting.clone()).map(drop),
        Statement::Begin | Statement::Commit | Statement::Rollback => Ok(()),
    }
}

async fn check_changes(options: &Options, changes: &[Dml], is_after_begin: bool) -> Result<()> {
    let planned = options.plan_changes(changes).await?;
    planned.iter().filter(|_| is_after_begin).try_for_each(Change::check_transactional)?;
    for (change, planned) in changes.iter().zip(planned) {
        let target = options.catalog().table_with_constraints(&change.table).await?;
        target.check_writable().await?;
        if matches!(change.kind, DmlKind::Insert(_)) {
            target.check_takes_rows()?;
        }
        let checks = planned.checks()?;
        planned
            .rows_known_in_advance()?
            .iter()
            .try_for_each(|rows| target.check_rows(rows).and_then(|()| checks.test(rows)))?;
        if let DmlKind::Truncate(partition) = &change.kind {
            partitions::full_name(target.table(), partition)?;
        }
    }
    Ok(())
}

async fn check_files(options: &Options, statement: &FileStatement) -> Result<()> {
    match statement {
        FileStatement::Load { path, table, partition, .. } => {
            let target = options.catalog().table_with_constraints(table).await?;
            target.check_writable().await?;
            files::loaded_partition(options, target.table(), partition)?;
            files::location(options, path).await.map(drop)
        }
        FileStatement::Export { path, query, .. } => {
            options.warehouse.check_not_read_only(files::location(options, path).await?)?;
            options.plan(query).await.map(drop)
        }
    }
}

async fn check_show(options: &Options, show: &Show) -> Result<()> {
    let catalog = options.catalog();
    match show {
        Show::Database(database)
        | Show::Tables { database, .. }
        | Show::Views { database, .. }
        | Show::TableDetails { database, .. } => catalog.check_database(database).await,
        Show::Columns(name)
        | Show::Description { table: name, .. }
        | Show::CreateTable(name)
        | Show::Properties(name, _) => {
            if catalog.view(name).await?.is_some() {
                Ok(())
            } else {
                catalog.table(name).await.map(drop)
            }
        }
        Show::Partitions(name, partition) => match catalog.table(name).await? {
            table if table.definition().is_partitioned() => partitions::full_name(&table, partition).map(drop),
            _ => Err(Error::invalid(format_args!("{name} has no partition columns"))),
        },
        Show::Databases { .. } | Show::Transactions | Show::Compactions(_) | Show::Locks(_) => Ok(()),
    }
}

/// Checks a DDL statement, and records in the drafts what it would do.
async fn follow_ddl(options: &mut Options, ddl: &Ddl) -> Result<()> {
    let catalog = options.catalog();
    match ddl {
        Ddl::CreateTable(create) if create.is_temporary => return create_temporary_table(options, create).await,
        Ddl::DropTable { name, .. } | Ddl::RenameTable { from: name, .. } | Ddl::AlterTable(name, _)
            if catalog.is_temporary(name)
                && !matches!(ddl, Ddl::AlterTable(_, Alter::AddPartitions { .. } | Alter::DropPartitions { .. })) =>
        {
            return define::run(options, ddl).await.map(drop);
        }
        _ => options.warehouse.check_not_read_only("the catalog")?,
    }
    match ddl {
        Ddl::CreateTable(create) => follow_create_table(options, create).await?,
        Ddl::DropTable { name, if_exists: true, .. } if catalog.view(name).await?.is_some() => {}
        Ddl::DropTable { name, .. } => follow_drops(options, [name.clone()]).await?,
        Ddl::RenameTable { from, to } => {
            let draft = catalog.table_with_constraints(from).await?;
            draft.tables_to_drop().await?;
            if catalog.has(to).await? {
                return Err(already_exists("table", to));
            }
            options.drafts.tables.extend([(from.clone(), None), (to.clone(), Some(draft.renamed(to.clone())))]);
        }
        Ddl::CreateView(create) => follow_create_view(options, create).await?,
        Ddl::DropView { name, if_exists } => {
            if catalog.view(name).await?.is_some() {
                options.drafts.views.insert(name.clone(), None);
            } else if !if_exists && unless_missing(catalog.table(name).await)?.is_some() {
                return Err(Error::invalid(format_args!("{name} is a table, which DROP TABLE drops")));
            }
        }
        Ddl::Analyze { table, partition, .. } => drop(partitions::full_name(&catalog.table(table).await?, partition)?),
        Ddl::RepairPartitions { table, .. } => drop(catalog.table(table).await?),
        Ddl::CreateDatabase { database, location, if_not_exists } => {
            if let Some(text) = location {
                options.warehouse.location(text).await?;
            }
            match unless_missing(catalog.check_database(&database.name).await)? {
                Some(()) if *if_not_exists => {}
                Some(()) => return Err(already_exists("database", &database.name)),
                None => drop(options.drafts.databases.insert(database.name.clone(), true)),
            }
        }
        Ddl::DropDatabase { name, if_exists, cascade } => {
            let contents = DatabaseContents::to_drop(options, name, *cascade).await;
            let contents = if *if_exists { unless_missing(contents)?.unwrap_or_default() } else { contents? };
            for name in contents.temporary_tables {
                define::run(options, &Ddl::DropTable { name, if_exists: false, skips_trash: false }).await?;
            }
            follow_drops(options, contents.tables).await?;
            options.drafts.views.extend(contents.views.into_iter().map(|name| (name, None)));
            options.drafts.databases.insert(name.clone(), false);
        }
        Ddl::AlterTable(name, alter) => {
            let draft = catalog.table_with_constraints(name).await?;
            draft.check_writable().await?;
            let altered = match table_change(draft.table(), alter)? {
                TableChange::Columns(columns) => draft.with_columns(columns)?,
                TableChange::Properties(changes) => draft.with_properties(changes)?,
                TableChange::Format(format) => draft.with_format(format)?,
                TableChange::AddConstraint(constraint) => draft.with_constraint(&constraint)?,
                // A draft does not know its constraints by name. Without any, it refuses no row that the table would take.
                TableChange::DropConstraint(_) => draft.without_constraints(),
                TableChange::AddPartitions { .. } | TableChange::DropPartitions { .. } => return Ok(()),
            };
            options.drafts.tables.insert(name.clone(), Some(altered));
        }
        Ddl::Compact(name, partition, _) => {
            let draft = catalog.table_with_constraints(name).await?;
            partitions::full_name(draft.table(), partition)?;
            draft.check_compactable().await?;
        }
        Ddl::Abort(_) => {}
    }
    Ok(())
}

async fn follow_create_table(options: &mut Options, create: &CreateTable) -> Result<()> {
    let name = &create.table.name;
    let (definition, query_columns) = new_definition(options, create).await?;
    let mut draft = TableDraft::new(&options.warehouse, definition, create.constraints.clone())?;
    for constraint in &create.added_constraints {
        Checks::check_evaluable(draft.table(), constraint)?;
        draft = draft.with_constraint(constraint)?;
    }
    draft.check_writable().await?;
    if options.catalog().has(name).await? {
        return if create.if_not_exists { Ok(()) } else { Err(already_exists("table", name)) };
    }
    options.drafts.tables.insert(name.clone(), Some(draft));
    let filling = plan_filling(options, create, query_columns).await;
    if filling.is_err() {
        options.drafts.tables.insert(name.clone(), None);
    }
    filling.map(drop)
}

async fn create_temporary_table(options: &Options, create: &CreateTable) -> Result<()> {
    let (mut definition, query_columns) = new_definition(options, create).await?;
    // Creating an external table would create its directory.
    definition.location = None;
    let table = match create_empty(options, create, definition).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && create.if_not_exists => return Ok(()),
        created => created?,
    };
    match add_constraints(&table, create).await.and(plan_filling(options, create, query_columns).await) {
        Ok(_) => Ok(()),
        Err(error) => undo_creation(options, &table).await.and(Err(error)),
    }
}

async fn follow_create_view(options: &mut Options, create: &CreateView) -> Result<()> {
    let name = &create.name;
    let view = views::new_definition(options, create).await?;
    let catalog = options.catalog();
    let replaces = matches!(create.mode, ViewMode::OrReplace | ViewMode::Alter) && catalog.view(name).await?.is_some();
    if !replaces && catalog.has(name).await? {
        return if create.mode == ViewMode::IfNotExists {
            Ok(())
        } else {
            Err(already_exists("a table or a view", name))
        };
    }
    options.drafts.views.insert(name.clone(), Some(view));
    Ok(())
}

/// Records that these tables are dropped, unless one of them may not be. A table that does not exist is no error.
async fn follow_drops(options: &mut Options, names: impl IntoIterator<Item = TableName>) -> Result<()> {
    let mut dropped = Vec::new();
    for name in names {
        if let Some(draft) = unless_missing(options.catalog().table_with_constraints(&name).await)? {
            dropped.extend(draft.tables_to_drop().await?.into_iter().map(|name| (name, None)));
        }
    }
    options.drafts.tables.extend(dropped);
    Ok(())
}

fn already_exists(kind: &str, name: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::AlreadyExists, format_args!("{kind} {name} already exists"))
}
