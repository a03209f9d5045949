//! The scenarios that compare hive-acid with Hive, and what plays them on any Hive.
// This is test code: a panic is how a scenario fails, and whoever runs it catches that.
#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compacted;
pub mod compare;
pub mod files;
pub mod hive;
pub mod hiveserver2;
pub mod own_cluster;
mod replica;
pub mod report;
pub mod script;
pub mod steps;
pub mod workspace;
