//! These tests use the ORC crate through its public interface. `random` and `values` are helpers, and `round_trip` has
//! the reading helpers that the other modules share.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod copies;
mod damage;
mod examples;
mod large_streams;
mod limits;
mod random;
mod round_trip;
mod values;
mod writer;
