//! Withdraws the mark that lets Hive answer from statistics.
//!
//! The `alter` calls replace the whole object, so it travels as a generic value, with every field that we do not know.

use hive_metastore_thrift::codes::client_capability::INSERT_ONLY_TABLES;
use hive_metastore_thrift::value::{Value, call};
use thrift::protocol::TType;

use super::convert::id_list;
use super::transport::Stub;
use crate::metastore::{Capabilities, TableWrite};

const MARK: &str = "COLUMN_STATS_ACCURATE";
const TABLE_PARAMETERS: i16 = 9;
const TABLE_WRITE_ID: i16 = 19;
const PARTITION_PARAMETERS: i16 = 7;
const PARTITION_WRITE_ID: i16 = 10;

pub fn invalidate_table(stub: &mut Stub, write: &TableWrite, capabilities: &Capabilities) -> thrift::Result<()> {
    let (database, name) = names(write);
    let client = Value::fields([(1, Value::List(TType::I32, vec![Value::I32(INSERT_ONLY_TABLES)]))]);
    let request = Value::fields([(1, database.clone()), (2, name.clone()), (3, client)]);
    let mut table =
        call(stub, "get_table_req", vec![request])?.and_then(|mut reply| reply.take_field(1)).ok_or("no table")?;

    let was_marked = unmark(&mut table, TABLE_PARAMETERS);
    // Hive 4 needs the call in any case: our write id makes it refuse the statistics of a writer that cannot see us.
    if capabilities.compaction_txns {
        table.set_field(TABLE_WRITE_ID, Value::I64(write.write_id));
        call(stub, "alter_table_req", vec![alter_request(write, table)])?;
    } else if was_marked {
        call(stub, "alter_table_with_environment_context", vec![database, name, table, context()])?;
    }
    Ok(())
}

pub fn invalidate_partitions(
    stub: &mut Stub,
    write: &TableWrite,
    partitions: &[String],
    capabilities: &Capabilities,
) -> thrift::Result<()> {
    let (database, name) = names(write);
    let wanted = Value::List(TType::String, partitions.iter().map(|name| Value::text(name)).collect());
    let Some(Value::List(_, mut partitions)) =
        call(stub, "get_partitions_by_names", vec![database.clone(), name.clone(), wanted])?
    else {
        return Err("no partitions".into());
    };

    partitions.retain_mut(|partition| unmark(partition, PARTITION_PARAMETERS) || capabilities.compaction_txns);
    if capabilities.compaction_txns {
        partitions.iter_mut().for_each(|partition| partition.set_field(PARTITION_WRITE_ID, Value::I64(write.write_id)));
        call(stub, "alter_partitions_req", vec![alter_request(write, Value::List(TType::Struct, partitions))])?;
    } else if !partitions.is_empty() {
        let arguments = vec![database, name, Value::List(TType::Struct, partitions), context()];
        call(stub, "alter_partitions_with_environment_context", arguments)?;
    }
    Ok(())
}

fn names(write: &TableWrite) -> (Value, Value) {
    (Value::text(write.table.database()), Value::text(write.table.table()))
}

fn unmark(object: &mut Value, parameters: i16) -> bool {
    object.field_mut(parameters).is_some_and(|parameters| parameters.remove_key(MARK))
}

/// Keeps the server from counting files afresh.
fn context() -> Value {
    let properties = vec![(Value::text("DO_NOT_UPDATE_STATS"), Value::text("true"))];
    Value::fields([(1, Value::Map(TType::String, TType::String, properties))])
}

/// The requests for a table and for partitions number their fields alike.
fn alter_request(write: &TableWrite, altered: Value) -> Value {
    let (database, name) = names(write);
    let write_ids = Value::text(&format!("{}:{}", write.table, id_list(&write.write_ids)));
    Value::fields([
        (2, database),
        (3, name),
        (4, altered),
        (5, context()),
        (6, Value::I64(write.write_id)),
        (7, write_ids),
    ])
}
