//! This module tells the Metastore's event listeners which files a write adds. Hive 2, 3 and 4 each take that in a
//! different struct, so the request is built as a generic Thrift value.

use hive_metastore_thrift::value::{Value, call};

use super::transport::Stub;
use crate::{AddedFiles, Dialect, TableWrite, partition_path};

/// Reports the files of one partition: to the write notification log if there is one and the table is transactional,
/// and otherwise as an insert event.
pub fn notify(stub: &mut Stub, write: &TableWrite, added: &AddedFiles, dialect: &Dialect) -> thrift::Result<()> {
    let database = Value::text(write.table.database());
    let table = Value::text(write.table.table());
    let files = Value::texts(added.files.iter().map(|file| file.as_str()));
    let checksums = added.checksums.iter().map(String::as_str).chain(std::iter::repeat(""));
    let checksums = Value::texts(checksums.take(added.files.len()));
    let values =
        partition_path::parse(&added.partition).map(|pairs| Value::texts(pairs.iter().map(|pair| pair.1.as_str())));
    let mut data = match dialect.events_tell_of_overwrites {
        true => Value::fields([(1, Value::Bool(added.replaces)), (2, files), (3, checksums)]),
        false => Value::fields([(1, files), (2, checksums)]),
    };
    let (method, request) = if dialect.has_write_notification_log && write.is_transactional() {
        data.set_field(4, Value::texts(added.files.iter().filter_map(|file| file.as_str().rsplit('/').nth(1))));
        ("add_write_notification_log", vec![Value::I64(write.txn), Value::I64(write.write_id), database, table, data])
    } else {
        ("fire_listener_event", vec![Value::Bool(true), Value::fields([(1, data)]), database, table])
    };
    call(stub, method, vec![Value::fields((1..).zip(request.into_iter().chain(values)))]).map(drop)
}
