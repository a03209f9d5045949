//! Compaction and cleaning. The policy and the cleaner decide from a listing; the worker writes.

pub mod cleaner;
pub mod policy;
pub mod worker;
