//! HiveQL on Hive ACID tables, run by DataFusion.
//!
//! A [`Session`] runs the statements of a script, alone or between BEGIN and COMMIT. An expression gives Hive's result,
//! or is refused. To query a table from another DataFusion context, register an [`AcidTableProvider`].
//!
//! Inside the crate, `syntax` parses a statement, `binder` turns it into a logical plan with the types and functions of
//! `semantics` and `functions`, and `engine` optimizes and runs the plan. For DML, `change` writes the resulting rows.
//!
//! ```
//! use futures::TryStreamExt;
//! use hive_acid::{Settings, Warehouse};
//! use hive_acid_sql::{Outcome, Session, split_script};
//!
//! # #[tokio::main]
//! # async fn main() -> hive_acid::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! let mut session = Session::new(Warehouse::embedded(&directory, Settings::default()).await?);
//! for statement in split_script("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2); SELECT * FROM t", &[])? {
//!     if let Outcome::Rows(rows) = session.execute(&statement).await? {
//!         let batches: Vec<_> = rows.batches.try_collect().await?;
//!         assert_eq!(batches[0].num_rows(), 2);
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod alter;
mod binder;
mod catalog;
mod change;
mod check;
mod define;
mod engine;
mod error;
mod feeds;
mod files;
mod filter;
mod functions;
mod outcome;
mod partitions;
mod planner;
mod provider;
mod pruning;
mod scanning;
mod selection;
mod semantics;
mod session;
mod show;
mod syntax;
mod temporary;
mod transactions;
mod transform;
mod values;
mod views;

pub use check::{Refusal, find_refusals};
/// The version of DataFusion that an [`AcidTableProvider`] is for.
pub use datafusion;
pub use filter::RowFilter;
pub use outcome::{ChangeKind, Changed, Outcome, Rows};
pub use provider::AcidTableProvider;
pub use selection::Selection;
pub use session::Session;
pub use syntax::{ScriptReader, ScriptStatement, check_script, ends_statement, split_script};
pub use transform::Transform;
