//! This crate holds what the other crates of `hive-acid` build on: the error type, the settings, Hadoop's
//! credentials, and helpers that run blocking work from async code.
//!
//! Programs get the error type and the settings from the `hive-acid` crate, which re-exports them.

pub mod blocking;
mod bridge;
mod config;
mod error;
mod execution;
mod option_name;
pub mod security;

pub use bridge::Bridge;
pub use config::{Address, HIVE_ZONE_PROPERTY, Keytab, Settings, Site};
pub use error::{At, Error, ErrorKind, Result, again_if_removed, root_cause, unless_missing};
pub use execution::{Execution, Safeguard};
pub use option_name::OptionName;
