//! This module opens the embedded metastore's SQLite file. It creates the tables and indexes that a new or an older
//! file lacks, refuses a file of a newer format version, and converts SQLite's errors into ours.

use std::path::Path;
use std::time::{Duration, Instant};

use hive_acid_common::{Error, ErrorKind, Result};
use rusqlite::{Connection, ErrorCode, TransactionBehavior, ffi};

/// The newest format version. A file's version is SQLite's `user_version`, which is 0 while the file is empty.
const FORMAT_VERSION: i64 = 2;
/// How long to wait for another connection's lock on the file. No call holds that lock for long, so such a long wait
/// means that a process is stuck.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// An error of work on the SQLite file. It lets `?` take both SQLite's errors and ours.
pub struct SqlError(Error);

pub type SqlResult<T> = Result<T, SqlError>;

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        error.0
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Damaged,
            // In both cases nothing was changed, so the caller can safely try again.
            Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull) => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        };
        let cannot_grow =
            error.sqlite_error().is_some_and(|cause| cause.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE);
        let hint = if cannot_grow { "; perhaps the disk is full" } else { "" };
        Self(Error::new(kind, format_args!("the embedded metastore failed: {error}{hint}")).with_source(error))
    }
}

/// Opens the file, and creates the tables and indexes that it lacks. Fails if it has a newer format version.
pub fn open(file: &Path) -> SqlResult<Connection> {
    let mut connection = Connection::open(file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "foreign_keys", true)?;

    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
    let lacks_tables = |connection: &Connection| -> SqlResult<bool> {
        Ok((0..FORMAT_VERSION).contains(&version(connection)?) && !connection.table_exists(None, "views")?)
    };
    if lacks_tables(&connection)? {
        use_write_ahead_log(&connection)?;
        let creation = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Check again under the write lock, because another process may have created the tables meanwhile.
        if version(&creation)? == 0 {
            creation.execute_batch(include_str!("schema.sql"))?;
            creation.pragma_update(None, "user_version", 1)?;
        }
        if lacks_tables(&creation)? {
            creation.execute_batch(include_str!("version_2.sql"))?;
        }
        creation.commit()?;
    }
    match version(&connection)? {
        1..=FORMAT_VERSION => {
            add_indexes(&mut connection)?;
            Ok(connection)
        }
        other => Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("the warehouse has format version {other}, and this hive-acid reads up to {FORMAT_VERSION}"),
        )
        .into()),
    }
}

/// Creates the indexes of `indexes.sql`, unless the file has the last of them.
fn add_indexes(connection: &mut Connection) -> SqlResult<()> {
    let has_indexes =
        connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'tables_with_location'")?.exists([])?;
    if !has_indexes {
        let creation = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        creation.execute_batch(include_str!("indexes.sql"))?;
        creation.commit()?;
    }
    Ok(())
}

/// Marks the file as having format version 2. Call it in the transaction that stores what version 1 does not have.
pub fn require_version_2(db: &Connection) -> SqlResult<()> {
    Ok(db.pragma_update(None, "user_version", 2)?)
}

/// Switches the file to write-ahead logging. This needs a retry loop, because SQLite does not apply its busy timeout
/// when two processes make this change at once.
fn use_write_ahead_log(connection: &Connection) -> SqlResult<()> {
    let start = Instant::now();
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && start.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            other => return Ok(other?),
        }
    }
}
