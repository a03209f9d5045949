//! This module holds the features that probing a Metastore has found, and applies the site's overrides to them.
//!
//! Vendors' builds mix the features of several versions, so each capability is probed separately. The rest of the code
//! does not read the capabilities: it reads the [`Dialect`](super::Dialect) that follows from them.

use std::time::Duration;

use hive_acid_common::{Error, Result, Site};

/// The prefix of the properties that override a capability, as in `hive-acid.capability.write_ids`.
pub const OVERRIDE_PREFIX: &str = "hive-acid.capability.";
/// The property of a table or a site that has Hive match the columns of an ORC file by their position.
pub const POSITIONAL_PROPERTY: &str = "orc.force.positional.evolution";

/// The features that a Metastore has been found to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Each table has separate write ids, and is ACID v2. Without this, transaction ids serve instead, as in Hive 2.
    pub write_ids: bool,
    /// Each compaction runs in a transaction and writes `_v` names, as in Hive 4 and CDP.
    pub compaction_txns: bool,
    /// `SHARED_WRITE` locks do not keep each other out, and there is the mode `EXCL_WRITE`, which does, as in Hive 4.
    pub exclusive_write_locks: bool,
    /// Hive's cleaner waits only for readers that have registered the write ids that they need
    /// (`metastore.txn.use.minhistorywriteid`).
    pub min_history_write_ids: bool,
    /// The compaction queue has pools, so that a worker can claim one particular request.
    pub compaction_pools: bool,
    /// The server has `get_table_req`, which HDP 2.6 lacks.
    pub table_requests: bool,
    /// The server has primary and foreign keys, which HDP 2.6 lacks.
    pub keys: bool,
    /// The server has `alter_table_req`, and changes statistics only for a caller with a write id, as from HDP 3 on.
    pub transactional_statistics: bool,
    /// The server has `create_table_req`, which takes the capabilities of the client, as from HDP 3.1.5 on.
    pub create_requests: bool,
    /// The server has `add_write_notification_log`, as from HDP 3 on.
    pub write_notification_log: bool,
    /// Writers tell the Metastore's listeners which files they add.
    pub dml_events: bool,
    /// The value of `orc.force.positional.evolution` in the site's files, if they set it.
    pub positional_evolution: Option<bool>,
    /// The most partitions that one call may ask for (`metastore.limit.partition.request`), if there is a limit.
    pub partition_limit: Option<usize>,
    /// How long a transaction lives without a heartbeat.
    pub txn_timeout: Duration,
}

impl Capabilities {
    /// Returns each boolean capability that can be overridden, with its name.
    fn flags(&mut self) -> [(&'static str, &mut bool); 11] {
        [
            ("write_ids", &mut self.write_ids),
            ("compaction_txns", &mut self.compaction_txns),
            ("exclusive_write_locks", &mut self.exclusive_write_locks),
            ("min_history_write_ids", &mut self.min_history_write_ids),
            ("compaction_pools", &mut self.compaction_pools),
            ("table_requests", &mut self.table_requests),
            ("keys", &mut self.keys),
            ("transactional_statistics", &mut self.transactional_statistics),
            ("create_requests", &mut self.create_requests),
            ("write_notification_log", &mut self.write_notification_log),
            ("dml_events", &mut self.dml_events),
        ]
    }

    /// Returns the name and the value of each capability that can be overridden, as an override spells them.
    pub fn listed(&self) -> Vec<(&'static str, String)> {
        let flags = self.clone().flags().map(|(name, flag)| (name, flag.to_string()));
        flags.into_iter().chain([("txn_timeout", format!("{}s", self.txn_timeout.as_secs()))]).collect()
    }

    /// Applies the site's properties that start with [`OVERRIDE_PREFIX`]. Fails on an unknown name or a bad value.
    pub fn overridden(mut self, site: &Site) -> Result<Self> {
        for (key, value) in site.all() {
            let Some(name) = key.strip_prefix(OVERRIDE_PREFIX) else { continue };
            let bad_value = |expected: &str| Error::invalid(format_args!("{key} cannot be '{value}': give {expected}"));
            if name == "txn_timeout" {
                self.txn_timeout = hive_duration(&value).ok_or_else(|| bad_value("a time such as 300s"))?;
            } else if let Some((_, flag)) = self.flags().into_iter().find(|(known, _)| *known == name) {
                *flag = value.to_lowercase().parse().map_err(|_| bad_value("true or false"))?;
            } else {
                let known = self.listed().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
                return Err(Error::invalid(format_args!("there is no capability {name}: give one of {known}")));
            }
        }
        Ok(self)
    }

    /// Returns the name of the Hive version that has this combination of capabilities. Fails for any other combination,
    /// because a write is known to be safe only by the rules of a version that we have tested.
    pub fn generation(&self) -> Result<&'static str> {
        match (self.write_ids, self.compaction_txns, self.exclusive_write_locks, self.min_history_write_ids) {
            (false, false, false, false) => Ok("Hive 2"),
            (true, false, false, false) => Ok("Hive 3"),
            (true, true, true, _) => Ok("Hive 4"),
            _ => {
                let flags = self.listed().into_iter().take(4).map(|(name, value)| format!("{name}={value}"));
                let flags = flags.collect::<Vec<_>>().join(", ");
                Err(Error::unsupported(format_args!("writing through a Metastore with the capabilities {flags}")))
            }
        }
    }
}

/// Parses a positive duration as Hive spells it, such as `300`, `300s` or `5min`. The default unit is seconds.
pub fn hive_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let number: u64 = number.parse().ok().filter(|&number| number > 0)?;
    let millis = match unit.trim().to_ascii_lowercase().as_str() {
        unit if unit == "ms" || unit.starts_with("msec") => 1,
        unit if unit.is_empty() || unit.starts_with('s') => 1000,
        unit if unit.starts_with('m') => 60_000,
        unit if unit.starts_with('h') => 3_600_000,
        unit if unit.starts_with('d') => 86_400_000,
        _ => return None,
    };
    Some(Duration::from_millis(number.checked_mul(millis)?))
}
