//! Compaction and cleaning. The policy and the cleaner decide from a listing; the worker writes.

pub mod attempt;
pub mod cleaner;
pub mod copy;
pub mod input;
pub mod policy;
pub mod schedule;
pub mod verify;
pub mod worker;
