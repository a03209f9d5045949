use std::sync::Arc;

use super::Snapshot;
use super::snapshot::Origin;
use crate::blocking;
use crate::error::Result;
use crate::layout::ValidIds;
use crate::layout::select::View;
use crate::metastore::Column;
use crate::scan::bare::{find_columns, find_partitions, holds_parquet};
use crate::storage::{Location, Storage};
use crate::table::{AcidFormat, TableSpec};

/// A table's directory, with no Metastore.
///
/// Files cannot tell which writes were aborted, so the caller does. Nothing keeps a cleaner away while it is read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableDirectory {
    /// Where it is.
    pub location: Location,
    /// The writes that committed.
    pub write_ids: ValidIds,
    /// With none, the columns are those of the newest files.
    pub columns: Option<Vec<Column>>,
    /// With none, they are strings, named after the directories.
    pub partition_columns: Option<Vec<Column>>,
}

impl TableDirectory {
    /// A directory whose columns come from its files.
    pub fn new(location: Location, write_ids: ValidIds) -> Self {
        Self { location, write_ids, columns: None, partition_columns: None }
    }

    /// Finds its partitions and its columns.
    pub async fn snapshot(self) -> Result<Snapshot> {
        blocking::run(move || {
            let fields = |columns: Vec<Column>| columns.iter().map(Column::field).collect();
            let (storage, view) = (Storage::default(), View::reader(self.write_ids, ValidIds::all()));
            let (partition_columns, mut partitions) =
                find_partitions(&storage, &self.location, self.partition_columns.map(fields))?;
            let parquet = holds_parquet(&storage, &mut partitions)?;
            let columns = match (self.columns, &parquet) {
                (Some(columns), _) => fields(columns),
                (None, Some(columns)) => columns.clone(),
                (None, None) => find_columns(&storage, &self.location, &partitions, &view)?,
            };
            let spec = TableSpec {
                acid: parquet.map(|_| AcidFormat::InsertOnly),
                ..TableSpec::bare(columns, partition_columns)
            };
            spec.check_names()?;
            Ok(Snapshot {
                storage,
                spec: Arc::new(spec),
                view: Arc::new(view),
                origin: Origin::Directory(partitions.into()),
            })
        })
        .await
    }
}
