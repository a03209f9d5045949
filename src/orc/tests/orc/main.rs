//! The ORC crate, seen from outside.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod copies;
mod damage;
mod examples;
mod limits;
mod random;
mod round_trip;
mod values;
mod writer;
