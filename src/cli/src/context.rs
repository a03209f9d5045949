//! Which warehouse a command works on.

use std::path::PathBuf;

use hive_acid::{
    Field, FileFormat, Location, Predicate, Result, Settings, Snapshot, TableDirectory, Warehouse, site_metastore,
};
use tokio::sync::OnceCell;

use crate::args::{Description, Global, PlainFormat, Target, misuse};

pub struct Context {
    global: Global,
    warehouse: OnceCell<Warehouse>,
}

enum Choice {
    Embedded(PathBuf),
    Metastore(String),
}

impl Context {
    pub fn new(global: Global) -> Self {
        Self { global, warehouse: OnceCell::new() }
    }

    /// Any flag goes before any variable, so that what is typed is never overruled by what was forgotten.
    fn choose(&self) -> Result<Choice> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        let Global { mut warehouse, mut metastore, mut conf_dir, .. } = self.global.clone();
        if warehouse.is_none() && metastore.is_none() && conf_dir.is_none() {
            warehouse = variable("HIVE_ACID_WAREHOUSE").map(PathBuf::from);
            metastore = variable("HIVE_ACID_METASTORE").map(|uris| uris.to_string_lossy().into_owned());
            conf_dir = variable("HIVE_CONF_DIR").map(PathBuf::from);
        }
        Ok(match (warehouse, metastore) {
            (Some(_), Some(_)) => misuse("both a warehouse and a Metastore are given: choose one"),
            (Some(directory), None) => Choice::Embedded(directory),
            (None, Some(uris)) => Choice::Metastore(uris),
            (None, None) => site_metastore(conf_dir.as_deref())?
                .map_or_else(|| Choice::Embedded("warehouse".into()), Choice::Metastore),
        })
    }

    pub async fn warehouse(&self) -> Result<&Warehouse> {
        let mut settings = Settings::default();
        (settings.read_only, settings.lock_timeout) = (self.global.read_only, self.global.lock_timeout);
        settings.trust_buckets = self.global.trust_buckets;
        let open = async || match self.choose()? {
            Choice::Embedded(directory) => Warehouse::embedded(directory, settings).await,
            Choice::Metastore(uris) => Warehouse::connect(&uris, settings).await,
        };
        self.warehouse.get_or_try_init(open).await
    }

    pub async fn flush(&self) -> Result<()> {
        match self.warehouse.get() {
            Some(warehouse) => warehouse.flush().await,
            None => Ok(()),
        }
    }

    /// `scope` gets a table's columns, and tells which of its partitions are needed.
    pub async fn snapshot(
        &self,
        target: Target,
        description: Description,
        scope: impl AsyncFnOnce(&[Field]) -> Result<Predicate>,
    ) -> Result<Snapshot> {
        match target {
            Target::Directory(location) => directory(location, description).snapshot().await,
            Target::Table(_)
                if description.schema.is_some()
                    || description.partitioned_by.is_some()
                    || description.insert_only.is_some() =>
            {
                misuse("--schema, --partitioned-by and --insert-only are for a directory; write ./NAME for one")
            }
            Target::Table(name) => {
                let table = self.warehouse().await?.table(&name).await?;
                let snapshot = table.snapshot_where(scope(&table.definition().fields()).await?).await?;
                Ok(description.snapshot.iter().fold(snapshot, Snapshot::at))
            }
        }
    }
}

pub fn directory(location: Location, description: Description) -> TableDirectory {
    let Some(write_ids) = description.snapshot else {
        misuse(
            "files cannot tell which writes were aborted: give --snapshot HWM[:OPEN,…[:ABORTED,…]], or --snapshot all",
        );
    };
    let mut directory = TableDirectory::new(location, write_ids);
    directory.columns = description.schema.map(|columns| columns.0);
    directory.partition_columns = description.partitioned_by.map(|columns| columns.0);
    directory.insert_only = description.insert_only.map(|format| match format {
        PlainFormat::Orc => FileFormat::Orc,
        PlainFormat::Parquet => FileFormat::Parquet,
        PlainFormat::Text => FileFormat::Text(description.serde.into_iter().collect()),
    });
    directory
}
