//! Plain files, in and out: CSV, JSON lines, Arrow, Parquet and ORC.

mod csv;
mod infer;
mod input;
mod json;
pub(crate) mod lazy_text;
mod output;
pub(crate) mod parquet;

pub use input::{InputFile, InputOptions};
pub use output::{Encoder, OutputFormat, display_value};
