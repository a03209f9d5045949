//! An ORC reader and writer for Arrow. The crate knows nothing of ACID and does no I/O: `hive-acid` adds both.
//!
//! The reader names the byte ranges that it needs and decodes the bytes that it is given, in three steps:
//! [`FileTail`], then [`Stripe`], then [`Selection`]. [`read_bytes`] does all three for a file in memory.
//! The [`Writer`] takes record batches and hands back the bytes to append.
//!
//! A *path* names a column by the positions of the children that lead to it from the root type. `[5, 0]` is the first
//! member of the sixth column, and the empty path is the whole row.
//!
//! "The specification" in this crate's comments is [ORC Specification v1](https://orc.apache.org/specification/ORCv1/).
//! "Java's writer" and "Java's reader" are those of the Apache ORC library, which Hive uses.
//!
//! ```
//! use std::sync::Arc;
//! use arrow::array::{ArrayRef, Int32Array, RecordBatch};
//! use hive_acid_orc::{ReadOptions, WriteOptions, Writer, read_bytes};
//!
//! let rows = RecordBatch::try_from_iter([("id", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef)])?;
//! let mut writer = Writer::new("struct<id:int>".parse()?, WriteOptions::default())?;
//! writer.write(&rows)?;
//! let file = writer.finish();
//!
//! let batches = read_bytes(file.into(), &[&[]], &ReadOptions::default())?;
//! assert_eq!(batches[0].columns(), rows.columns());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

/// Compiles a function a second time for x86-64 CPUs that have AVX2, and chooses between the two when it is called. The
/// loops that it calls must be inlined into it, or they keep the baseline's instructions.
macro_rules! for_each_cpu {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
        $function
    };
}

mod bloom;
mod byte_arrays;
mod compression;
mod decimal_text;
mod deflate;
mod error;
mod form;
mod huffman;
mod limits;
mod pool;
mod proto;
mod read;
mod statistics;
mod time;
mod types;
mod widths;
mod write;

pub use bloom::BloomFilter;
pub use compression::Compression;
pub use error::{Error, Result};
pub use form::{Form, Losses, present};
pub use pool::map_on_pool;
pub use read::{
    Batch, Fetched, FileTail, Projection, ReadOptions, RowIndex, Selection, Stripe, StripeInfo, StripeReader, TailStep,
    read_bytes,
};
pub use statistics::{Scalar, Statistics};
pub use time::{Calendar, Zone};
pub use types::{Field, Type};
pub use write::{WriteOptions, Writer};
