//! The live rows of some partitions, by their keys. They are in a temporary file, of which a cache stays in memory.

use std::hash::{Hash, Hasher};

use rusqlite::{Connection, params};
use twox_hash::XxHash64;

use super::keys::Encoded;
use crate::error::{Error, Result};
use crate::events::Events;
use crate::layout::RowId;

const ROWS: &str = "CREATE TABLE rows (
    part INTEGER, write INTEGER, bucket INTEGER, row INTEGER, key BLOB, rank BLOB, PRIMARY KEY (part, write, bucket, row)
) WITHOUT ROWID";

pub struct KeyIndex(Connection);

fn failed(error: rusqlite::Error) -> Error {
    Error::failed(format_args!("the index of keys, a temporary file, has failed: {error}"))
}

pub fn digest(id: RowId, key: &[u8], rank: &[u8]) -> u64 {
    let mut hasher = XxHash64::default();
    (id, key, rank).hash(&mut hasher);
    hasher.finish()
}

impl KeyIndex {
    pub fn new(memory: usize) -> Result<Self> {
        let (db, kib) = (Connection::open("").map_err(failed)?, memory >> 10);
        // It dies with its process, so nothing is ever committed or rolled back.
        let setup =
            format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{kib}; BEGIN; {ROWS}");
        db.execute_batch(&setup).map_err(failed)?;
        Ok(Self(db))
    }

    /// A row that is there gets the new key.
    pub fn put(&self, partition: i64, events: &Events, keys: &Encoded, wanted: impl Fn(usize) -> bool) -> Result<()> {
        let mut put = self.0.prepare_cached("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)").map_err(failed)?;
        let mut key = Vec::new();
        for event in (0..events.len()).filter(|&event| wanted(event)) {
            let RowId { write_id, bucket, row } = events.key(event);
            keys.key(event, &mut key);
            put.execute(params![partition, write_id, bucket, row, key, keys.rank(event)]).map_err(failed)?;
        }
        Ok(())
    }

    pub fn remove(&self, partition: i64, RowId { write_id, bucket, row }: RowId) -> Result<()> {
        let sql = "DELETE FROM rows WHERE part = ? AND write = ? AND bucket = ? AND row = ?";
        let removed =
            self.0.prepare_cached(sql).and_then(|mut own| own.execute(params![partition, write_id, bucket, row]));
        removed.map(drop).map_err(failed)
    }

    pub fn clear(&self, partition: i64) -> Result<()> {
        self.0.execute("DELETE FROM rows WHERE part = ?", [partition]).map(drop).map_err(failed)
    }

    /// The sum of the [`digest`]s of a partition's rows.
    pub fn checksum(&self, partition: i64) -> Result<u64> {
        let read = || {
            let mut select = self.0.prepare("SELECT write, bucket, row, key, rank FROM rows WHERE part = ?")?;
            let (mut rows, mut sum) = (select.query([partition])?, 0_u64);
            while let Some(row) = rows.next()? {
                let id = RowId { write_id: row.get(0)?, bucket: row.get(1)?, row: row.get(2)? };
                sum = sum.wrapping_add(digest(id, row.get_ref(3)?.as_blob()?, row.get_ref(4)?.as_blob()?));
            }
            Ok(sum)
        };
        read().map_err(failed)
    }

    /// Calls `found` with the key, the rank, the partition and the id of each row that has one of `keys`.
    pub fn find(&self, keys: &[Vec<u8>], mut found: impl FnMut(&[u8], &[u8], i64, RowId)) -> Result<()> {
        let mut find = || {
            // Sorting the first rows all at once is much faster than adding each to it.
            self.0.execute_batch("CREATE INDEX IF NOT EXISTS by_key ON rows (key, rank)")?;
            let mut select = self.0.prepare_cached("SELECT rank, part, write, bucket, row FROM rows WHERE key = ?")?;
            for key in keys {
                let mut rows = select.query([key])?;
                while let Some(row) = rows.next()? {
                    let id = RowId { write_id: row.get(2)?, bucket: row.get(3)?, row: row.get(4)? };
                    found(key, &row.get::<_, Vec<u8>>(0)?, row.get(1)?, id);
                }
            }
            Ok(())
        };
        find().map_err(failed)
    }
}
