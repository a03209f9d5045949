//! The native part of the Python package `hive_acid`. That has the interface: here, plain values come and go as JSON.

mod catalog;
mod connection;
mod errors;
mod input;
mod jobs;
mod log;
mod maintenance;
mod rows;
mod session;
mod snapshot;
mod waiting;

#[pyo3::pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        catalog::{create_table, databases, describe, drop_table, drop_table_if_empty, partitions, tables},
        connection::Connection,
        jobs::{abort_shares, begin_shares, commit_shares, compact_file, migrate_files, read_split, write_share},
        maintenance::{clean, compact, migrate},
        rows::{Batch, Rows, close_all_rows},
        session::Session,
        snapshot::{Snapshot, save_cursor},
    };

    #[pymodule_init]
    fn start(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::log::start();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
