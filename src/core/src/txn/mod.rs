//! The Metastore's side of a transaction: its ids, its locks, its snapshot, its heartbeats and its end.
//!
//! This module touches no files. It covers the first half of a write, up to the snapshot, and all of a read.
//! `crate::commit` covers the second half of a write, from the first row to the commit.
//!
//! # How a write begins
//!
//! 1. **Queue behind our other writers.** An update or an overwrite first takes an exclusive lock on the made-up table
//!    `TABLE$writers`, outside any transaction. The Metastore aborts an update that opened before another update of the
//!    same partition committed, so writers that waited inside their transactions would abort each other, and some would
//!    starve. For the same reason, an update that finds the table locked by Hive gives its transaction up, and waits
//!    for the lock outside one.
//! 2. **Open the transaction, and allocate its write ids.** The write ids come before the locks, because the lock
//!    request also records the write in `TXN_COMPONENTS`, and a record made earlier would have no write id. Without any
//!    record, the Metastore would forget the transaction after an abort, and its files would then count as committed.
//!    A write to a partitioned table is recorded later, when each statement finishes.
//! 3. **Ask for all locks in one request.** The Metastore grants a request whole or not at all, so two transactions
//!    cannot each hold a lock that the other waits for. `locks` chooses between a table and its partitions.
//! 4. **Wait for lower write ids**, in an overwrite on Hive 4. Its lock does not keep out every insert of Hive's, and
//!    its base would hide an insert that has a lower write id and commits later.
//! 5. **Register as a reader**, where Hive 4's cleaner waits only for transactions that have done so.
//! 6. **Take the snapshot.** It comes after the locks and, unlike Hive's, is not cut off at our transaction id. It thus
//!    has everything that committed while we waited. With an older snapshot, an update would change row versions that
//!    are already deleted, which loses updates or doubles rows.
//! 7. **Look the tables up again.** Partitions that have appeared are locked, and the snapshot is taken anew. If a
//!    table was altered or recreated before we had its lock, the transaction starts again.
//! 8. **Check the order of the write ids.** If a higher write id than ours has committed, an update, an overwrite, or
//!    an insert that had to wait starts again with a new write id. A base with the higher id would hide our delta, and
//!    a compaction can lose a delete event whose row has a higher write id than the event.
//!    An overwrite also starts again if any write to the table committed while it waited for its lock.
//!
//! A read skips steps 1, 4 and 8, and has no write id. On Hive 2 it has locks but no transaction.
//!
//! # While it is open
//!
//! A [`Lease`] sends heartbeats, and ends its transaction or lock when it is dropped. If the heartbeats stop for too
//! long, the Metastore aborts the transaction and frees its locks, after which a cleaner may remove the files that it
//! reads. [`Txn::confirm`] therefore follows a scan's listings, and precedes each step that gives files visible names.
//!
//! [`extend()`] adds tables to an open transaction. [`Readers`] is the other side of these locks: our cleaner uses it
//! to wait for everyone who may still read the files that it is about to remove.

mod begin;
mod extend;
mod lease;
mod locks;
mod open;
mod overwrites;
mod wait;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
pub use begin::{Access, Purpose, begin};
pub use extend::extend;
use hive_acid_common::Execution;
pub use lease::{Lease, Ownership};
pub use locks::WriteScope;
pub use open::{TableView, Txn};
pub use overwrites::record_for_waiting_overwrites;
pub use wait::Readers;

/// Pauses between attempts. They grow, and have random jitter, so that processes that collide once do not collide
/// again.
struct Backoff {
    pauses: ExponentialBackoff,
    execution: Execution,
}

impl Backoff {
    fn new(execution: Execution) -> Self {
        // The jitter can double a pause.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(7))
            .with_factor(1.5)
            .with_max_delay(Duration::from_millis(700))
            .with_jitter()
            .without_max_times();
        Self { pauses: pauses.build(), execution }
    }

    /// Sleeps for the next pause.
    async fn pause(&mut self) {
        if let Some(pause) = self.pauses.next() {
            self.execution.sleep(pause).await;
        }
    }
}
