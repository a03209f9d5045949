//! The Hive Metastore's Thrift calls for ACID tables.
//!
//! This crate is internal to `hive-acid`, and makes no promise of a stable API.

pub mod codes;
#[rustfmt::skip]
#[allow(missing_docs, clippy::all, clippy::expect_used, clippy::unwrap_used)]
mod generated;
pub mod value;

pub use generated::*;
