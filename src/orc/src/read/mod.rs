//! This module is the ORC reader. Each step names the byte ranges that the next one needs, and the caller fetches them.
//!
//! [`FileTail`] gives the schema and the stripes. A [`Stripe`] gives its [`RowIndex`], from which the caller chooses
//! row groups. The resulting [`Selection`] is decoded by a [`StripeReader`], with one decoder for each column of the
//! [`Projection`].

mod ahead;
mod batches;
mod bitpack;
mod bytes_rle;
mod column;
mod decimals;
mod dictionary;
mod fetched;
mod index;
mod integer_rle;
mod kept;
mod long_bounds;
mod numbers;
mod projection;
mod scratch;
mod selection;
mod stream;
mod strings;
mod stripe;
mod tail;
mod varints;

use std::sync::Arc;

use arrow::array::RecordBatch;
pub use batches::{Batch, StripeReader};
use bytes::Bytes;
pub use fetched::Fetched;
pub use index::RowIndex;
pub use projection::Projection;
pub use selection::Selection;
pub use stripe::Stripe;
pub use tail::{FileTail, StripeInfo, TailStep};

use crate::error::{Result, corrupt};
use crate::form::Form;
use crate::time::Calendar;

/// The settings for decoding a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The form of the Arrow arrays that the reader returns.
    pub form: Form,
    /// The maximum number of rows in a batch. Batches of very long values have fewer.
    pub batch_rows: usize,
    /// The calendar to assume for a file whose footer names none.
    pub default_calendar: Calendar,
    /// Whether a string column with a small dictionary is returned as a dictionary array with 32-bit keys. The same
    /// column can then have another Arrow type in another stripe.
    pub keeps_dictionaries: bool,
    /// Whether other threads decompress the next block of each stream while the current one is decoded.
    pub decompresses_ahead: bool,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            form: Form::default(),
            batch_rows: 8192,
            default_calendar: Calendar::default(),
            keeps_dictionaries: false,
            decompresses_ahead: false,
        }
    }
}

/// Decodes a whole file that is in memory. `paths` are as for [`Projection::new`].
pub fn read_bytes(file: Bytes, paths: &[&[usize]], options: &ReadOptions) -> Result<Vec<RecordBatch>> {
    let TailStep::Done(tail) = FileTail::parse(file.len() as u64, &file)? else {
        return Err(corrupt("its footer is longer than the file"));
    };
    let tail = Arc::from(tail);
    let projection = Projection::new(FileTail::schema(&tail), paths)?;
    let fetched = Fetched::from_iter([(0, file)]);
    let mut batches = Vec::new();
    for index in 0..tail.stripes().len() {
        for batch in Stripe::parse(&tail, index, &fetched)?.select_all(&projection)?.decode(fetched.clone(), options) {
            batches.push(batch?.rows);
        }
    }
    Ok(batches)
}
