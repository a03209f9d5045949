//! Tables that the Metastore only points to, and the names of tables.

use super::{Alteration, TableDefinition, TableName};
use crate::error::Result;

/// What a migration needs of Hive's Metastore. None of it moves or removes a file.
pub trait Registry {
    fn is_view(&mut self, name: &TableName) -> Result<bool>;
    /// `classes` are an input format, an output format and a SerDe, in place of those of the table's format.
    fn create_external(&mut self, table: &TableDefinition, classes: Option<[&str; 3]>) -> Result<()>;
    /// Fails unless the property `expected.0` still has the value `expected.1`, where the server can check that.
    fn alter_external(&mut self, name: &TableName, change: &Alteration, expected: (&str, &str)) -> Result<()>;
    /// The table keeps its directory.
    fn rename(&mut self, from: &TableName, to: &TableName) -> Result<()>;
}
