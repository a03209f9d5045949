//! Hive's rules for names, ids and directories. Nothing here does I/O.

pub mod bucketing;
pub mod names;
pub mod partition_path;
mod row_id;
pub mod select;
mod valid_ids;

pub use row_id::{MAX_BUCKET, MAX_STATEMENT, RowId, bucket_number, bucket_property, is_plain_bucket};
pub use valid_ids::ValidIds;
