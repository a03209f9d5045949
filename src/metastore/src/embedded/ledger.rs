//! This module keeps the embedded metastore's transactions, write ids and locks, by the rules of Hive 3. The parent
//! module runs each function inside one SQLite transaction, so each is atomic across processes. `schema.sql` describes
//! the tables.
//!
//! A transaction that has no row counts as committed. A row is therefore deleted only when no snapshot can be misled by
//! that: see [`expire_and_purge`] and [`forget_aborted`].

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hive_acid_common::Error;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::json;
use super::store::SqlResult;
use crate::{HeldLock, Holder, LockComponent, LockMode, LockStatus, Operation, TableName, TxnInfo, ValidIds};

/// The lock modes, by their stored numbers. The embedded dialect never asks for [`LockMode::SharedWrite`].
const MODES: [LockMode; 3] = [LockMode::SharedRead, LockMode::SemiShared, LockMode::Exclusive];
/// For how many seconds after its last heartbeat an aborted transaction is kept, at least.
const ABORT_RETENTION: i64 = 3600;

/// The details that are stored with a new transaction or lock.
pub struct Caller {
    /// The caller, as `user@host (agent)`.
    pub owner: String,
    /// The name of the locked file that shows that the caller's process is alive.
    pub process: String,
    /// The current time, in seconds since 1970.
    pub now: i64,
}

/// Runs a query, and converts each of its rows with `read`.
pub fn rows<T>(
    db: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> SqlResult<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(parameters, read)?.collect::<Result<_, _>>()?)
}

/// Converts a stored time, which is in seconds since 1970.
pub fn time(seconds: i64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
}

/// Returns the highest transaction id that has ever been given out, even if its row has been deleted.
fn highest_txn(db: &Connection) -> SqlResult<i64> {
    Ok(db.query_row("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'txns'", [], |row| row.get(0))?)
}

/// Ends the transactions and locks whose process has died, or that have had no heartbeat for `timeout` seconds. Then
/// deletes the rows of the transactions that nobody needs any more.
///
/// A committed transaction must stay while any transaction that was open at its commit is still open: the snapshot of
/// that one must not see its write ids, and the conflict check needs its updates. An aborted transaction must stay
/// while it has write ids, or its files would count as committed.
pub fn expire_and_purge(db: &Connection, now: i64, timeout: i64, is_dead: impl Fn(&str) -> bool) -> SqlResult<()> {
    let holders = "SELECT process FROM txns WHERE state = 'open' UNION SELECT process FROM locks";
    let mut dead = rows(db, holders, [], |row| row.get::<_, String>(0))?;
    dead.retain(|process| !process.is_empty() && is_dead(process));
    // The last round names no process, so that the timeout applies even if none has died.
    for process in dead.into_iter().map(Some).chain([None]) {
        let expired = params![process, now - timeout];
        db.execute(
            "UPDATE txns SET state = 'aborted' WHERE state = 'open' AND (process = ?1 OR heartbeat < ?2)",
            expired,
        )?;
        db.execute("DELETE FROM locks WHERE txn IS NULL AND (process = ?1 OR heartbeat < ?2)", expired)?;
    }
    db.execute("DELETE FROM locks WHERE (SELECT state FROM txns WHERE id = locks.txn) != 'open'", [])?;
    let sql = "SELECT min(id) FROM txns INDEXED BY txns_by_state WHERE state = 'open'";
    let oldest_open: Option<i64> = db.query_row(sql, [], |row| row.get(0))?;
    let sql = "DELETE FROM txns WHERE state = 'committed' AND last_concurrent_txn < ?1";
    db.execute(sql, [oldest_open.unwrap_or(i64::MAX)])?;
    db.execute(
        "DELETE FROM txns
         WHERE state = 'aborted' AND heartbeat < ?1 AND NOT EXISTS (SELECT 1 FROM write_ids WHERE txn = txns.id)",
        [now - ABORT_RETENTION],
    )?;
    Ok(())
}

/// Opens a transaction, and returns its id.
pub fn open(db: &Connection, caller: &Caller) -> SqlResult<i64> {
    let sql = "INSERT INTO txns (state, owner, process, started, heartbeat) VALUES ('open', ?1, ?2, ?3, ?3)";
    db.execute(sql, params![caller.owner, caller.process, caller.now])?;
    Ok(db.last_insert_rowid())
}

/// Detaches a transaction with its locks, or a single lock, from its process, so that only heartbeats keep it alive.
pub fn disown(db: &Connection, holder: Holder) -> SqlResult<()> {
    let (txn, lock) = match holder {
        Holder::Txn(txn) => (Some(txn), None),
        Holder::Lock(lock) => (None, Some(lock)),
    };
    db.execute("UPDATE txns SET process = '' WHERE id = ?1", [txn])?;
    db.execute("UPDATE locks SET process = '' WHERE txn = ?1 OR id = ?2", [txn, lock])?;
    Ok(())
}

/// Fails as a conflict unless the transaction is open.
fn require_open(db: &Connection, txn: i64) -> SqlResult<()> {
    match db.prepare_cached("SELECT 1 FROM txns WHERE id = ?1 AND state = 'open'")?.exists([txn])? {
        true => Ok(()),
        false => Err(Error::conflict(format_args!("transaction {txn} is no longer open")).into()),
    }
}

/// Commits a transaction, or aborts it if another has committed an update of the same partition since it was opened.
///
/// The conflict is returned as a value, because an `Err` would roll back the SQLite transaction and so undo the abort.
pub fn commit(db: &Connection, txn: i64) -> SqlResult<Option<Error>> {
    require_open(db, txn)?;
    let winner: Option<(i64, String)> = db
        .query_row(
            "SELECT other.id, ours.table_name
             FROM txns other CROSS JOIN updates theirs CROSS JOIN updates ours USING (table_name, partition)
             WHERE other.state = 'committed' AND other.last_concurrent_txn >= ?1
               AND theirs.txn = other.id AND ours.txn = ?1",
            [txn],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
        .optional()?;
    if let Some((winner, table)) = winner {
        abort(db, txn)?;
        return Ok(Some(Error::conflict(format_args!(
            "transaction {txn} was aborted: transaction {winner} changed {table} first"
        ))));
    }
    db.execute("UPDATE txns SET state = 'committed', last_concurrent_txn = ?2 WHERE id = ?1", [txn, highest_txn(db)?])?;
    db.execute("DELETE FROM locks WHERE txn = ?1", [txn])?;
    Ok(None)
}

/// Aborts a transaction and releases its locks. Fails as a conflict if the transaction has committed or is unknown.
pub fn abort(db: &Connection, txn: i64) -> SqlResult<()> {
    if db.execute("UPDATE txns SET state = 'aborted' WHERE id = ?1 AND state != 'committed'", [txn])? == 0 {
        return Err(Error::conflict(format_args!("transaction {txn} has ended")).into());
    }
    db.execute("DELETE FROM locks WHERE txn = ?1", [txn])?;
    Ok(())
}

/// Stores the time of a heartbeat. Fails as a conflict if the transaction or the lock has ended.
pub fn heartbeat(db: &Connection, holder: Holder, now: i64) -> SqlResult<()> {
    match holder {
        Holder::Txn(txn) => {
            require_open(db, txn)?;
            db.execute("UPDATE txns SET heartbeat = ?2 WHERE id = ?1", [txn, now])?;
        }
        Holder::Lock(lock) => {
            if db.execute("UPDATE locks SET heartbeat = ?2 WHERE id = ?1", [lock, now])? == 0 {
                return Err(Error::conflict(format_args!("lock {lock} is gone")).into());
            }
        }
    }
    Ok(())
}

/// Returns the open and the aborted transactions, by id.
pub fn transactions(db: &Connection) -> SqlResult<Vec<TxnInfo>> {
    let sql = "SELECT id, state = 'aborted', owner, started, heartbeat FROM txns INDEXED BY txns_by_state
               WHERE state IN ('open', 'aborted') ORDER BY id";
    rows(db, sql, [], |row| {
        let started = time(row.get(3)?);
        let last_heartbeat = time(row.get(4)?);
        Ok(TxnInfo { id: row.get(0)?, aborted: row.get(1)?, owner: row.get(2)?, started, last_heartbeat })
    })
}

pub fn valid_txns(db: &Connection) -> SqlResult<ValidIds> {
    let txns = transactions(db)?;
    Ok(ValidIds::new(
        highest_txn(db)?,
        txns.iter().map(|txn| txn.id),
        txns.iter().filter(|txn| txn.aborted).map(|txn| txn.id),
    ))
}

/// Returns a transaction's write id for a table, and allocates the table's next one on the first call.
pub fn allocate_write_id(db: &Connection, txn: i64, table: &str) -> SqlResult<i64> {
    require_open(db, txn)?;
    let sql = "SELECT write_id FROM write_ids WHERE txn = ?1 AND table_name = ?2";
    if let Some(write_id) = db.query_row(sql, params![txn, table], |row| row.get(0)).optional()? {
        return Ok(write_id);
    }
    let sql = "UPDATE tables SET last_write_id = last_write_id + 1 WHERE name = ?1 RETURNING last_write_id";
    let write_id = db.query_row(sql, [table], |row| row.get(0))?;
    db.execute("INSERT INTO write_ids VALUES (?1, ?2, ?3)", params![table, txn, write_id])?;
    Ok(write_id)
}

/// Gives a registered table the high watermark of its files. Each aborted write id gets a made-up aborted transaction,
/// because a write id without one would count as committed.
pub fn register_write_ids(db: &Connection, table: &str, write_ids: &ValidIds) -> SqlResult<()> {
    db.execute("UPDATE tables SET last_write_id = ?2 WHERE name = ?1", params![table, write_ids.high_watermark()])?;
    for write_id in write_ids.aborted() {
        db.execute(
            "INSERT INTO txns (state, owner, process, started, heartbeat) VALUES ('aborted', 'register', '', 0, 0)",
            [],
        )?;
        db.execute("INSERT INTO write_ids VALUES (?1, ?2, ?3)", params![table, db.last_insert_rowid(), write_id])?;
    }
    Ok(())
}

/// Returns a table's write ids, of which each is open or aborted if its transaction is so in `txns`. The write id of a
/// transaction that began after `txns` was taken counts as open.
pub fn valid_write_ids(db: &Connection, table: &str, txns: &ValidIds) -> SqlResult<ValidIds> {
    let sql = "SELECT coalesce(max(last_write_id), 0) FROM tables WHERE name = ?1";
    let highest = db.query_row(sql, [table], |row| row.get(0))?;
    let sql = "SELECT txn, write_id FROM write_ids WHERE table_name = ?1 AND txn > ?2
               UNION ALL SELECT txn, write_id FROM write_ids
               WHERE table_name = ?1 AND txn IN (SELECT value FROM json_each(?3))";
    let uncommitted = json(&Vec::from_iter(txns.open().chain(txns.aborted())))?;
    let arguments = params![table, txns.high_watermark(), uncommitted];
    let writes: Vec<(i64, i64)> = rows(db, sql, arguments, |row| Ok((row.get(0)?, row.get(1)?)))?;
    let aborted = writes.iter().filter(|(txn, _)| txns.is_aborted(*txn));
    Ok(ValidIds::new(highest, writes.iter().map(|write| write.1), aborted.map(|write| write.1)))
}

/// Deletes the records of aborted write ids whose files are gone.
///
/// The record of a recently aborted transaction stays. Its process may not know of the abort yet and may still add
/// files, which would count as committed without the record.
pub fn forget_aborted(db: &Connection, table: &str, write_ids: &[i64], now: i64) -> SqlResult<()> {
    let mut forget = db.prepare_cached(
        "DELETE FROM write_ids WHERE table_name = ?1 AND write_id = ?2
         AND txn IN (SELECT id FROM txns WHERE state = 'aborted' AND heartbeat < ?3)",
    )?;
    write_ids.iter().try_for_each(|id| Ok(forget.execute(params![table, id, now - ABORT_RETENTION]).map(drop)?))
}

/// Records an update or an overwrite of a partition, for the conflict check in [`commit`]. An insert needs no record.
/// An empty `partition` stands for a table that has no partitions.
pub fn record_write(
    db: &Connection,
    txn: i64,
    table: &TableName,
    partition: &str,
    operation: Operation,
) -> SqlResult<()> {
    require_open(db, txn)?;
    if operation >= Operation::Update {
        db.prepare_cached("INSERT OR IGNORE INTO updates VALUES (?1, ?2, ?3)")?.execute(params![
            txn,
            table.to_string(),
            partition
        ])?;
    }
    Ok(())
}

/// Queues a lock, records the writes that its components declare, and grants the lock if nothing blocks it.
pub fn lock(db: &Connection, txn: Option<i64>, components: &[LockComponent], caller: &Caller) -> SqlResult<LockStatus> {
    txn.map(|txn| require_open(db, txn)).transpose()?;
    let sql = "INSERT INTO locks (txn, owner, process, started, heartbeat) VALUES (?1, ?2, ?3, ?4, ?4)";
    db.execute(sql, params![txn, caller.owner, caller.process, caller.now])?;
    let lock = db.last_insert_rowid();
    for LockComponent { table, partition, mode, operation, dynamic_partitions } in components {
        let component = params![lock, table.to_string(), partition, *mode as i64];
        db.prepare_cached("INSERT INTO lock_components VALUES (?1, ?2, ?3, ?4)")?.execute(component)?;
        if let (Some(txn), Some(operation), false) = (txn, *operation, dynamic_partitions) {
            record_write(db, txn, table, partition.as_deref().unwrap_or_default(), operation)?;
        }
    }
    check_lock(db, lock, caller.now)
}

/// Grants a lock unless an earlier request of another holder conflicts with it, and counts as the lock's heartbeat.
/// Requests are granted in the order of their ids, so one that is waiting also blocks those after it.
pub fn check_lock(db: &Connection, lock: i64, now: i64) -> SqlResult<LockStatus> {
    heartbeat(db, Holder::Lock(lock), now)?;
    // Two modes conflict if their numbers add up to 2 or more: exclusive (2) with any mode, and semi-shared (1) with
    // semi-shared.
    let mut blockers = db.prepare_cached(
        "SELECT 1 FROM locks request JOIN lock_components wanted ON wanted.lock = request.id
         JOIN lock_components held ON held.table_name = wanted.table_name AND held.mode >= 2 - wanted.mode
         JOIN locks other ON other.id = held.lock
         WHERE request.id = ?1 AND other.id < request.id AND (request.txn IS NULL OR other.txn IS NOT request.txn)
           AND (wanted.partition IS NULL OR held.partition IS NULL OR wanted.partition = held.partition)",
    )?;
    let acquired = !blockers.exists([lock])?;
    db.execute("UPDATE locks SET acquired = ?2 WHERE id = ?1", params![lock, acquired])?;
    Ok(LockStatus { id: lock, acquired })
}

/// Returns every component of the granted and the waiting locks on a table, or on all tables.
pub fn locks(db: &Connection, table: Option<String>) -> SqlResult<Vec<HeldLock>> {
    let sql =
        "SELECT id, acquired, txn, mode, owner, table_name, partition, started FROM locks JOIN lock_components ON lock = id
         WHERE ?1 IS NULL OR table_name = ?1";
    rows(db, sql, [table], |row| {
        let mode = MODES.get(usize::from(row.get::<_, u8>(3)?)).copied().unwrap_or(LockMode::Exclusive);
        Ok(HeldLock {
            status: LockStatus { id: row.get(0)?, acquired: row.get(1)? },
            target: row.get(5)?,
            partition: row.get(6)?,
            txn: row.get(2)?,
            mode,
            owner: row.get(4)?,
            since: time(row.get(7)?),
        })
    })
}
