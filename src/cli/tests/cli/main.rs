//! The binary, on the embedded warehouse and on directories.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cases;
mod changes;
mod check;
mod compactor;
mod confinement;
mod errors;
mod faults;
mod fixtures;
mod help;
mod limits;
mod load;
mod long_values;
mod maintain;
mod migrate;
mod modes;
mod processes;
mod prompt;
mod register;
mod sandbox;
mod sql;
mod stream;
mod tour;
mod upsert;
