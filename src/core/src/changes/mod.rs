//! What has changed between two snapshots, and which writes a table has had.

mod cursor;
mod diff;
mod footing;
mod history;
mod mark;
mod window;

pub use cursor::Cursor;
pub use diff::{Differ, PartitionChanges, Start, as_lost_history};
pub use footing::Footing;
pub use history::{Evidence, Point, WriteRecord, is_overwrite, merge_records, records_of_partition, writes_until};
pub use mark::{Drift, Mark};
pub use window::Window;

/// What cursors and marks store in place of a directory's name, for the files that are in none.
const ORIGINALS: &str = "originals";
