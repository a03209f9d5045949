//! Integration tests of the `hive-acid` library, through its public API. They run on the embedded warehouse in
//! temporary directories, so they need no Hive. `fixture` has the shared helpers. The tests against real Hive are in
//! `compat-tests`.
#![allow(clippy::unwrap_used)]

mod beside_a_cleaner;
mod changes;
mod compaction_faults;
mod copied_stripes;
mod fixture;
mod maintenance;
mod many_commits;
mod pruning;
mod replay;
mod scans;
mod service;
mod simulation;
mod stream_writer;
mod transactions;
mod upserts;
