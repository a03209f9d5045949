//! The metrics of a stream's commits.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use hive_acid::{Result, TableName};
use hive_acid_stream::StreamCommit;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// A name, what it is, and its value in a commit.
type Metric<T> = (&'static str, &'static str, fn(&StreamCommit) -> T);

/// Those that add up.
pub const COUNTS: [Metric<u64>; 9] = [
    ("commits", "Commits", |_| 1),
    ("records", "Records taken", |own| own.records),
    ("rejected", "Records sent to the dead letters", |own| own.rejected),
    ("inserted", "Rows inserted", |own| own.changes.inserted),
    ("updated", "Rows updated", |own| own.changes.updated),
    ("deleted", "Rows deleted", |own| own.changes.deleted),
    ("partitions", "Partitions written to", |own| own.footprint.partitions),
    ("files", "Files written", |own| own.footprint.files),
    ("bytes", "Bytes written", |own| own.footprint.bytes),
];

pub const LEVELS: [Metric<Option<f64>>; 3] = [
    ("commit_timestamp_seconds", "When the last commit ended", |own| {
        Some(own.time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    }),
    ("commit_duration_seconds", "How long it took", |own| Some(own.duration.as_secs_f64())),
    ("lag", "Offsets of the topic that it left to read", |own| own.lag.map(|lag| lag as f64)),
];

#[derive(Default)]
pub struct StreamMonitor {
    counts: [Counter; COUNTS.len()],
    levels: [Gauge<f64, AtomicU64>; LEVELS.len()],
}

impl StreamMonitor {
    pub fn record(&self, commit: &StreamCommit) {
        self.counts.iter().zip(COUNTS).for_each(|(counter, (.., value))| _ = counter.inc_by(value(commit)));
        self.levels.iter().zip(LEVELS).for_each(|(gauge, (.., value))| _ = value(commit).map(|value| gauge.set(value)));
    }

    pub fn serve(&self, address: SocketAddr, table: &TableName, stream: &str) -> Result<SocketAddr> {
        let labels = [("table", table.to_string()), ("stream", stream.to_owned())];
        let labels = labels.into_iter().map(|(name, value)| (name.into(), value.into()));
        let mut all = Registry::with_prefix_and_labels("hive_acid_stream", labels);
        self.counts.iter().zip(COUNTS).for_each(|(own, (name, help, _))| all.register(name, help, own.clone()));
        self.levels.iter().zip(LEVELS).for_each(|(own, (name, help, _))| all.register(name, help, own.clone()));
        super::serve(address, all, || None)
    }
}
