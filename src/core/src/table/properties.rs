//! The checks and the properties of a table that is created, and what its properties say about new files.

use std::str::FromStr;

use hive_acid_orc::{Type, WriteOptions, Writer};

use super::TableSpec;
use crate::error::{Error, Result};
use crate::metastore::{Capabilities, REGISTERED_PROPERTY, TableDefinition};

/// Refuses a table that we or Hive could not use, and adds the properties that Hive's own SQL layer would.
pub fn check_new_table(mut table: TableDefinition, capabilities: &Capabilities) -> Result<TableDefinition> {
    for (key, value) in [("transactional", "true"), ("transactional_properties", "default"), ("bucketing_version", "2")]
    {
        table.properties.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    if !capabilities.write_ids {
        return Err(Error::unsupported("creating a table through the Metastore of Hive 2"));
    }
    if table.properties.contains_key(REGISTERED_PROPERTY) {
        return Err(Error::invalid(format_args!("the property {REGISTERED_PROPERTY} cannot be set")));
    }
    check_columns(&table).map_err(|error| error.context(&table.name))?;
    TableSpec::new(&table, capabilities)?.check_writable(&table)?;
    write_options(&table)?;
    Ok(table)
}

pub fn check_columns(table: &TableDefinition) -> Result<()> {
    if table.columns.is_empty() {
        return Err(Error::invalid("a table needs a column that is not a partition column"));
    }
    TableSpec::bare(table.fields(), Vec::new()).check_names()?;
    for field in table.fields() {
        let name = &field.name;
        // Hive joins names with these in its own settings.
        if name.is_empty() || name.contains(|c: char| c.is_control() || ".:,;".contains(c)) {
            return Err(Error::invalid(format_args!("Hive cannot have a column named '{name}'")));
        }
        check_type(&field.ty).map_err(|error| error.context(format_args!("column {name}")))?;
    }
    match table.partition_columns.iter().find(|column| column.ty.is_nested() || column.ty == Type::Binary) {
        Some(column) => {
            Err(Error::invalid(format_args!("{} cannot be a partition column: it is {}", column.name, column.ty)))
        }
        None => Ok(()),
    }
}

fn check_type(ty: &Type) -> Result<()> {
    let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match ty {
        Type::Map(key, _) if key.is_nested() => Err(Error::invalid("the key of a map must be of a primitive type")),
        Type::Struct(members) if members.is_empty() || !members.iter().all(|member| is_plain(&member.name)) => {
            Err(Error::invalid("a struct needs members, named with letters, digits and underscores"))
        }
        _ => ty.children().into_iter().try_for_each(check_type),
    }
}

/// The table's `orc.*` properties.
pub fn write_options(table: &TableDefinition) -> Result<WriteOptions> {
    fn set<T: FromStr>(option: &mut T, table: &TableDefinition, key: &str) -> Result<()> {
        if let Some(value) = table.property(key) {
            *option =
                value.parse().map_err(|_| Error::invalid(format_args!("{}: {key} cannot be '{value}'", table.name)))?;
        }
        Ok(())
    }
    let mut options = WriteOptions::default();
    set(&mut options.compression, table, "orc.compress")?;
    set(&mut options.block_size, table, "orc.compress.size")?;
    set(&mut options.stripe_size, table, "orc.stripe.size")?;
    set(&mut options.row_index_stride, table, "orc.row.index.stride")?;
    set(&mut options.dictionary_threshold, table, "orc.dictionary.key.threshold")?;
    Writer::new(Type::Struct(Vec::new()), options.clone()).map_err(|error| Error::from(error).context(&table.name))?;
    Ok(options)
}
