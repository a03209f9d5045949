//! Runs the scenarios that compare hive-acid with Hive.
//!
//! `script` parses a scenario file, `steps` runs its steps, and `hive` defines what they need from a Hive. Two programs
//! use this library: `tests/hive`, with Hives in containers, and `hive-acid-suite`, with a site's cluster. In this
//! crate, "we" and "our" mean hive-acid, as opposed to Hive.
// This is test code: a scenario fails by panicking, and its runner catches the panic.
#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compacted;
pub mod compare;
pub mod files;
pub mod hive;
pub mod hiveserver2;
mod jdbc_url;
mod replica;
pub mod report;
pub mod script;
pub mod site_cluster;
pub mod steps;
pub mod workspace;
