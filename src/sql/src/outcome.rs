use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use hive_acid::{Commit, Compaction, Field, Result, TableName};

/// What a statement gave.
#[non_exhaustive]
pub enum Outcome {
    /// The result of a query.
    Rows(Rows),
    /// Rows were changed.
    Changed(Changed),
    /// Partitions of this table were compacted.
    Compacted(TableName, Vec<Compaction>),
    /// Something else was done, as this sentence says.
    Done(String),
}

/// The result of a query. Its snapshot is held until the stream ends or is dropped.
#[non_exhaustive]
pub struct Rows {
    /// Its columns.
    pub fields: Vec<Field>,
    /// Its rows, in the presented form.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

/// What a statement does to rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ChangeKind {
    Insert,
    Overwrite,
    Update,
    Delete,
}

/// A change of rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changed {
    /// The table.
    pub table: TableName,
    /// What was done.
    pub kind: ChangeKind,
    /// To how many rows.
    pub rows: u64,
    /// A dry run has none.
    pub commit: Option<Commit>,
}
