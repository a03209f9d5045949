//! What is refused, so that a few bytes cannot claim all memory or time. `docs/guarantees.md` lists these.

use crate::error::{Error, Result};

/// The most that a footer, a stripe footer or a row index may expand to.
pub const MAX_METADATA: usize = 64 << 20;
/// The most that a footer may expand to if all but [`MAX_METADATA`] of it is the bounds of strings, which are passed over.
pub const MAX_FOOTER_WITH_BOUNDS: u64 = 4 << 30;
/// Of a footer, a stripe footer or a row index. An entry of two bytes can take a hundred once it is decoded.
pub const MAX_METADATA_ENTRIES: usize = 1 << 21;
/// Hive's own limit on nesting in text tables is 24; no real schema comes near this.
pub const MAX_DEPTH: usize = 64;
/// Nested ones count too.
pub const MAX_COLUMNS: usize = 50_000;
/// Each value is padded to it. This is Trino's limit; Hive's is 255.
pub const MAX_CHAR_LENGTH: u32 = 65_536;
/// With no column to read, nothing else would show that a count is false.
pub const MAX_STRIPE_ROWS: u64 = 1 << 32;

/// The memory that one batch, or the dictionaries of one stripe, may still take. It is taken before it is allocated.
pub struct Room(usize);

impl Default for Room {
    /// As much as Arrow's offsets can span.
    fn default() -> Self {
        Self(i32::MAX as usize)
    }
}

impl Room {
    /// No value of a fixed size takes more.
    pub const VALUE: usize = 16;

    pub fn take(&mut self, bytes: usize) -> Result<()> {
        let refusal =
            || Error::Unsupported("a batch of rows, or the dictionaries of a stripe, of 2 GiB or more".into());
        self.0.checked_sub(bytes).map(|left| self.0 = left).ok_or_else(refusal)
    }
}
