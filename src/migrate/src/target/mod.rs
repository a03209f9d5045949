//! The kinds of destination.

mod acid;
#[cfg(feature = "delta")]
pub mod delta;
mod encoding;
mod files;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod footer;
#[cfg(feature = "iceberg")]
pub mod iceberg;
mod log;
pub mod plain;
mod stage;

use hive_acid::internal::Registry;
use hive_acid::{DatabaseDefinition, Error, ErrorKind, Location, Result, TableDefinition, TableName, Warehouse};

pub use self::log::check_built_with;
pub use self::stage::{MigrationOrder, StagedFiles};
use crate::options::Place;
use crate::plan::{Plan, Run};
use crate::state::{Receipt, State, Step};
use crate::{Destination, Format, MigrateOptions};

/// The destination's name in a Metastore.
#[derive(Clone, Debug)]
pub struct CatalogEntry {
    pub catalog: Warehouse,
    pub name: TableName,
    pub existing: Option<TableDefinition>,
}

/// Where the destination is.
pub struct Site {
    /// It is missing while the Metastore has yet to choose the directory.
    pub state: Option<State>,
    pub table: Option<CatalogEntry>,
}

impl Site {
    pub async fn find(destination: &Destination, options: &MigrateOptions) -> Result<Self> {
        let format = options.format;
        check_built_with(format)?;
        if format == Format::Hive && options.workers.is_some() {
            return Err(Error::unsupported("a migration to an ACID table on other processes"));
        }
        let (catalog, name, asked) = match &destination.0 {
            Place::Location(..) if format == Format::Hive => {
                return Err(Error::invalid("an ACID destination is a table, not a directory"));
            }
            Place::Location(storage, root) => {
                return Ok(Self {
                    state: Some(State { storage: storage.outside_tables(), root: root.clone() }),
                    table: None,
                });
            }
            Place::Table(..) if format == Format::Delta => {
                return Err(Error::invalid("a Delta destination is a directory, not a table"));
            }
            Place::Table(catalog, ..) if format != Format::Hive && !Registry(catalog).is_hive() => {
                return Err(Error::invalid(format_args!(
                    "only a Hive Metastore has {format} tables: give a directory"
                )));
            }
            Place::Table(catalog, name, asked) => (catalog, name, asked.clone()),
        };
        if !options.dry_run {
            catalog.check_not_read_only(name)?;
        }
        let database = database_directory(catalog, name.database(), !options.dry_run).await?;
        let existing = Registry(catalog).definition(name).await?;
        let root = match (existing.as_ref().and_then(|table| table.location.clone()), asked) {
            (Some(own), Some(asked)) if own != asked => {
                return Err(Error::invalid(format_args!("{name} is at {own}, not at {asked}")));
            }
            (None, None) => database.filter(|_| format != Format::Hive).map(|directory| directory.join(name.table())),
            (own, asked) => own.or(asked),
        };
        let storage =
            if format == Format::Hive { catalog.storage().clone() } else { catalog.storage().outside_tables() };
        Ok(Self {
            state: root.map(|root| State { storage, root }),
            table: Some(CatalogEntry { catalog: catalog.clone(), name: name.clone(), existing }),
        })
    }
}

async fn database_directory(catalog: &Warehouse, name: &str, creates: bool) -> Result<Option<Location>> {
    match catalog.database(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound && creates => {
            match catalog.create_database(DatabaseDefinition::new(name)?).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => Ok(catalog.database(name).await?.location),
            }
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => Ok(other?.location),
    }
}

/// A destination that is empty, or has just what an earlier step left.
pub struct Target {
    pub last: Step,
    pub receipts: Vec<Receipt>,
    kind: Kind,
}

enum Kind {
    Acid(Box<acid::AcidTarget>),
    Files(Box<files::FileTarget>),
    Nowhere,
}

impl Target {
    pub async fn open(site: Site, has_claim: bool, run: &Run<'_>) -> Result<Self> {
        match (site.state, site.table) {
            (state, Some(entry)) if run.options.format == Format::Hive => {
                let (target, last) = acid::AcidTarget::open(entry, state, has_claim, run).await?;
                Ok(Self { last, receipts: Vec::new(), kind: Kind::Acid(Box::new(target)) })
            }
            (Some(state), entry) => {
                let (target, last, receipts) = files::FileTarget::open(state, entry, has_claim, run).await?;
                Ok(Self { last, receipts, kind: Kind::Files(Box::new(target)) })
            }
            (None, _) => Ok(Self { last: Step::default(), receipts: Vec::new(), kind: Kind::Nowhere }),
        }
    }

    pub async fn take_step(self, run: &Run<'_>, plan: Plan) -> Result<Step> {
        match self.kind {
            Kind::Acid(target) => target.take_step(run, plan, self.last).await,
            Kind::Files(target) => target.take_step(run, plan, self.last, self.receipts).await,
            Kind::Nowhere => Err(Error::invalid("the destination's database has no directory: give --location")),
        }
    }
}
