//! Upserts replace and delete the rows of a full ACID table by a key, as delete events and inserts in one statement.
//!
//! A *record* is an input, and a *row* is what the table holds. `upserter` is the entry point. It buffers records in
//! `pending`, and `replay` decides which record of a key wins. The existing rows of those keys come from a pruned scan, or
//! from an index of keys (`index`, `sorter`, `run`) that `follow` keeps up to date. `deleted_keys` remembers deletes
//! across commits, so that a late record does not bring a deleted row back.
//!
//! `bulk` is the entry point for records that need not fit in memory. It keeps them in `spool`, and `join` sorts their
//! keys together with the table's, for the same `replay`.

mod bulk;
pub(crate) mod deleted_keys;
mod follow;
mod index;
mod join;
mod keys;
mod pending;
mod pruning;
mod replay;
mod run;
mod settings;
mod sorter;
mod spool;
mod unchanged;
pub(crate) mod upserter;

pub use bulk::BulkUpserter;
pub use follow::Follower;
pub use keys::Keys;
pub use pending::{Decision, Pending};
pub use settings::{DELETES_SUFFIX, KeyScope, UpsertSettings};
