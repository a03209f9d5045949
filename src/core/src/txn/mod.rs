//! Transactions: ids, locks, snapshots, heartbeats, commit and abort. No files.

mod begin;
mod extend;
mod lease;
mod open;
mod overwrites;
mod wait;

use std::time::Duration;

pub use begin::{Access, Purpose, begin};
pub use extend::extend;
pub use lease::{Lease, Tenure};
pub use open::{TableView, Txn};
pub use overwrites::record_for_waiting_overwrites;
pub use wait::Readers;

/// Pauses that grow, and differ between processes, so that those that collide once do not collide again.
struct Backoff(Duration);

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(1);

    fn new() -> Self {
        Self(Duration::from_millis(10))
    }

    async fn pause(&mut self) {
        if crate::simulated::is_simulated() {
            return;
        }
        let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 256.0;
        tokio::time::sleep(self.0.mul_f64(0.5 + jitter)).await;
        self.0 = Self::LONGEST.min(self.0 * 3 / 2);
    }
}
