//! A transaction or a lock in the Metastore, which is kept alive by heartbeats until it is ended or dropped.
//!
//! Every transaction and every lock that the library takes is held by a [`Lease`]. Dropping the lease ends it, so an
//! error or a cancelled future leaves nothing that would block others until the Metastore's timeout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::{Client, Heartbeat, HeldLock, Holder, LockComponent, LockMode, LockStatus, Metastore};

use super::Backoff;

/// Whether this process may end a lease. A lease can be shared with other processes through a `Ticket`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// This process sends heartbeats, and commits, aborts or unlocks.
    Owner,
    /// This process only sends heartbeats, and never ends the transaction or the lock.
    Borrower,
}

/// A transaction, or a lock outside any transaction, that this process keeps alive.
///
/// A new lease is built on the connection's thread, in the call that opens it. If the caller's future has been dropped
/// by then, the lease is dropped too, which ends it.
#[derive(Debug)]
pub struct Lease {
    client: Client,
    holder: Holder,
    ownership: Ownership,
    /// Whether releasing the lease must abort it. A transaction that only reads ends in a commit, because the Metastore
    /// has to remember every aborted one.
    writes: AtomicBool,
    /// Whether the end has been sent, or has been left to another process.
    ended: AtomicBool,
    heartbeat: Heartbeat,
}

impl Lease {
    /// Opens a transaction. If it `writes`, releasing or dropping it aborts it.
    pub async fn open_txn(client: &Client, writes: bool) -> Result<Self> {
        let lease_client = client.clone();
        client.call(move |metastore| Ok(Self::start(lease_client, Holder::Txn(metastore.open_txn()?), writes))).await
    }

    /// Opens a transaction whose commit publishes a compaction on Hive 4.
    pub async fn open_compaction_txn(client: &Client) -> Result<Self> {
        let lease_client = client.clone();
        client
            .call(move |metastore| Ok(Self::start(lease_client, Holder::Txn(metastore.open_compaction_txn()?), true)))
            .await
    }

    /// Takes a lock that belongs to no transaction. Fails as `Blocked` if it is not granted within `timeout`.
    pub async fn lock_outside_txn(client: &Client, components: Vec<LockComponent>, timeout: Duration) -> Result<Self> {
        let lease_client = client.clone();
        let request = components.clone();
        let ask = move |metastore: &mut dyn Metastore| {
            let status = metastore.lock(None, &request)?;
            Ok((Self::start(lease_client, Holder::Lock(status.id), false), status))
        };
        let (lease, status) = client.call(ask).await?;
        lease.wait_for(status, components, timeout).await?;
        Ok(lease)
    }

    /// Starts the heartbeats for a transaction or a lock that this process has just taken.
    fn start(client: Client, holder: Holder, writes: bool) -> Self {
        Self::join(&client, holder, writes, Ownership::Owner)
    }

    /// Starts the heartbeats for an existing transaction or lock, which another process may have taken.
    pub fn join(client: &Client, holder: Holder, writes: bool, ownership: Ownership) -> Self {
        let heartbeat = client.keep_alive(holder);
        Self { client: client.clone(), holder, ownership, writes: writes.into(), ended: false.into(), heartbeat }
    }

    /// Returns the transaction id, or `None` for a lock outside a transaction.
    pub fn txn(&self) -> Option<i64> {
        match self.holder {
            Holder::Txn(txn) => Some(txn),
            Holder::Lock(_) => None,
        }
    }

    pub fn holder(&self) -> Holder {
        self.holder
    }

    /// Lets the transaction or the lock outlive this process. The embedded warehouse would otherwise end it as soon as
    /// the process exits.
    pub async fn disown(&self) -> Result<()> {
        let holder = self.holder;
        self.client.call(move |metastore| metastore.disown(holder)).await
    }

    /// Stops the heartbeats, and keeps this lease from ever ending the transaction or the lock.
    pub fn forget(&self) {
        self.ended.store(true, Ordering::Relaxed);
        self.heartbeat.stop();
    }

    /// Marks the transaction as a writer, so that releasing or dropping it aborts it.
    pub fn note_write(&self) {
        self.writes.store(true, Ordering::Relaxed);
    }

    /// Adds locks to the transaction, and returns whether it had to wait for them. Fails as `Blocked` after `timeout`.
    pub async fn lock(&self, components: Vec<LockComponent>, timeout: Duration) -> Result<bool> {
        let txn = self.txn();
        let request = components.clone();
        let status = self.client.call(move |metastore| metastore.lock(txn, &request)).await?;
        self.wait_for(status, components, timeout).await?;
        Ok(!status.acquired)
    }

    /// Polls a lock request until it is granted or `timeout` has passed. A long wait is logged once.
    async fn wait_for(&self, mut status: LockStatus, components: Vec<LockComponent>, timeout: Duration) -> Result<()> {
        const LOG_AFTER: Duration = Duration::from_secs(2);
        let start = Instant::now();
        let mut backoff = Backoff::new(self.client.execution());
        let mut is_logged = false;
        while !status.acquired || self.was_granted_too_early(status.id, &components).await? {
            if start.elapsed() >= timeout {
                let blocker = self.describe_blocker(status.id, &components).await?;
                return Err(Error::new(
                    ErrorKind::Blocked,
                    format_args!("gave up after {timeout:?} of waiting for {blocker}"),
                ));
            }
            if start.elapsed() >= LOG_AFTER && !std::mem::replace(&mut is_logged, true) {
                tracing::info!("waiting for {}", self.describe_blocker(status.id, &components).await?);
            }
            backoff.pause().await;
            status = self.client.call(move |metastore| metastore.check_lock(status.id)).await?;
        }
        Ok(())
    }

    /// Whether the Metastore has granted a write's lock although someone else holds one that conflicts with it.
    ///
    /// Before Hive 4, `TxnHandler.checkLock` looks only at the strongest lock that overlaps a request, and grants the
    /// request if that lock is the same transaction's. HDP 2.6 also counts the request's other components.
    async fn was_granted_too_early(&self, lock_id: i64, components: &[LockComponent]) -> Result<bool> {
        let is_for_writing = components.iter().any(|component| component.mode != LockMode::SharedRead);
        let may_overlap = self.txn().is_some() || components.len() > 1;
        if !(self.client.dialect().grants_past_other_holders && is_for_writing && may_overlap) {
            return Ok(false);
        }
        Ok(self.blockers(lock_id, components).await?.iter().any(|lock| lock.status.acquired))
    }

    /// Returns the locks of others that are earlier than the request `lock_id`, and conflict with it.
    async fn blockers(&self, lock_id: i64, components: &[LockComponent]) -> Result<Vec<HeldLock>> {
        let mut blockers = Vec::new();
        for on_table in components.chunk_by(|one, next| one.table == next.table) {
            let table = on_table[0].table.clone();
            let target = table.to_string();
            let locks = self.client.call(move |metastore| metastore.locks(Some(&table))).await?;
            let blocks = |lock: &HeldLock| {
                (lock.target == target || lock.mode == LockMode::Exclusive)
                    && on_table.iter().any(|wanted| lock.conflicts_with(wanted.partition.as_deref(), wanted.mode))
            };
            let is_earlier = |lock: &HeldLock| lock.status.id < lock_id && lock.holder() != self.holder;
            blockers.extend(locks.into_iter().filter(|lock| is_earlier(lock) && blocks(lock)));
        }
        Ok(blockers)
    }

    /// Describes, for a message, the earliest lock that blocks the request `lock_id`.
    async fn describe_blocker(&self, lock_id: i64, components: &[LockComponent]) -> Result<String> {
        let earliest = self.blockers(lock_id, components).await?.into_iter().min_by_key(|lock| lock.status.id);
        let describe = |lock: HeldLock| {
            let target = lock.target.replace("$writers", "").replace("$compaction", "'s compaction");
            format!("{target}, which is locked by {lock}")
        };
        Ok(earliest.map_or_else(|| "a lock".to_owned(), describe))
    }

    /// Fails if the lease has been ended, or if a heartbeat has found it gone. Makes no call to the Metastore.
    pub fn check(&self) -> Result<()> {
        match self.heartbeat.loss() {
            Some(error) => Err(error.clone()),
            None if self.ended.load(Ordering::Relaxed) => Err(Error::invalid("the snapshot's transaction has ended")),
            None => Ok(()),
        }
    }

    /// Sends a heartbeat and waits for the answer. Success means that the lease has been held from its start until now,
    /// since the Metastore never revives one that has ended.
    pub async fn confirm(&self) -> Result<()> {
        self.check()?;
        let holder = self.holder;
        self.client.call(move |metastore| metastore.heartbeat(holder)).await
    }

    /// Sends the commit at once. From then on, neither releasing nor dropping the lease aborts the transaction. `then`
    /// gets the outcome even if the future is dropped.
    pub fn commit<F: FnOnce(&Result<()>) + Send + 'static>(
        &self,
        then: F,
    ) -> impl Future<Output = Result<()>> + Send + use<F> {
        self.end(true, then)
    }

    /// Aborts a transaction that writes, commits one that only reads, or frees a lock. The call is sent at once.
    pub fn release(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end(!self.writes.load(Ordering::Relaxed), |_| {})
    }

    /// Queues the commit, the abort or the unlock, and runs `then` with its outcome on the connection's thread. Only an
    /// owner's first call reaches the Metastore; any other succeeds without doing anything.
    fn end<F: FnOnce(&Result<()>) + Send + 'static>(
        &self,
        commit: bool,
        then: F,
    ) -> impl Future<Output = Result<()>> + Send + use<F> {
        let holder = self.holder;
        let must_end = !self.ended.swap(true, Ordering::Relaxed) && self.ownership == Ownership::Owner;
        self.heartbeat.stop();
        self.client.call(move |metastore| {
            let outcome = match holder {
                _ if !must_end => Ok(()),
                Holder::Txn(txn) if commit => metastore.commit_txn(txn),
                Holder::Txn(txn) => metastore.abort_txn(txn),
                Holder::Lock(lock) => metastore.unlock(lock),
            };
            then(&outcome);
            outcome
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The call is queued without being awaited. If it fails, the Metastore's timeout ends the lease.
        drop(self.release());
    }
}
