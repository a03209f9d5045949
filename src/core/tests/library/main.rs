//! The library, on the embedded warehouse.
#![allow(clippy::unwrap_used)]

mod fixture;
mod maintenance;
mod pruning;
mod scans;
mod transactions;
