//! This module finds the [`Capabilities`] of a Metastore, from which its [`Dialect`] follows. The version number does
//! not tell them: Hive 2.3 and 3.1 report the same one, and vendors' builds mix features. The probe therefore reads
//! settings and tries calls that change nothing.

use std::time::Duration;

use hive_acid_common::{Error, Result};
use hive_metastore_thrift::codes::{lock_level, lock_mode, operation};
use hive_metastore_thrift::value::{Value, call};
use hive_metastore_thrift::{self as wire, TMetastoreSyncClient};

use super::errors::{breaks_connection, is_malformed_request, is_unknown_method};
use super::transport::Stub;
use super::{HiveMetastore, convert};
use crate::{Capabilities, Dialect, Identity, POSITIONAL_PROPERTY, ValidIds, hive_duration};

/// Hive's default for `hive.txn.timeout`.
const DEFAULT_TXN_TIMEOUT: Duration = Duration::from_secs(300);
/// A name that no database and no table can have.
const NO_NAME: &str = "hive-acid-probe";

impl HiveMetastore {
    /// Whether the server has the method that `probe` calls. Any reply but "unknown method" counts, even an exception.
    /// `probe` must change nothing.
    fn has_method<T>(&mut self, probe: impl Fn(&mut Stub) -> thrift::Result<T>) -> Result<bool> {
        let outcome = self.repeatable(|stub| match probe(stub) {
            Err(error) if breaks_connection(&error) && !is_malformed_request(&error) => Err(error),
            outcome => Ok(outcome.err()),
        })?;
        if outcome.as_ref().is_some_and(breaks_connection) {
            self.disconnect();
        }
        Ok(!outcome.as_ref().is_some_and(is_unknown_method))
    }

    /// Returns one of the server's settings, or `fallback` if it is not set.
    pub(super) fn setting(&mut self, name: &str, fallback: &str) -> Result<String> {
        self.repeatable(|stub| stub.get_config_value(name.into(), fallback.into()))
    }

    /// Whether the server has a method that changes something, and whose request has a required field. The request is
    /// sent empty, so the server refuses it before the method runs, and the next call connects again.
    fn has_writing_method(&mut self, method: &str) -> Result<bool> {
        self.has_method(|stub| call(stub, method, vec![Value::fields([])]))
    }

    /// Whether the server knows the lock type `EXCL_WRITE`. Early builds of CDP have it without the call that Apache
    /// added with it, so there a lock of that type is taken on a name that no table can have.
    fn has_exclusive_write_locks(&mut self, may_lack_call: bool) -> Result<bool> {
        let has_call = self.has_method(|stub| call(stub, "get_latest_txnid_in_conflict", vec![Value::I64(0)]))?;
        if has_call || !may_lack_call {
            return Ok(has_call);
        }
        let Identity { user, host, agent } = self.identity.clone();
        let no_txn = operation::NO_TXN;
        let (mode, level) = (lock_mode::EXCLUSIVE_WRITE, lock_level::TABLE);
        let component =
            wire::LockComponent::new(mode, level, NO_NAME.into(), NO_NAME.to_owned(), None, no_txn, false, false);
        let request = wire::LockRequest::new(vec![component], None, user, host, agent);
        let mut is_known = true;
        let outcome = self.once(|stub| {
            let reply = stub.lock(request).inspect_err(|error| is_known = !is_malformed_request(error))?;
            stub.unlock(wire::LockId::new(reply.lock_id))
        });
        if is_known { outcome.map(|()| true) } else { Ok(false) }
    }

    /// Probes each capability, applies the site's overrides, and returns the resulting dialect. A call that takes write
    /// ids is probed only on a server that has those.
    pub(super) fn probe(&mut self) -> Result<Dialect> {
        let no_name = || Value::text(NO_NAME);
        let no_table = || vec![Value::fields([(1, no_name()), (2, no_name())])];
        let no_tables = || wire::ValidWriteIdsRequest::new(Vec::new(), convert::id_list(&ValidIds::new(0, [], [])));
        let write_ids = self.has_method(|stub| stub.get_valid_write_ids(no_tables()))?;
        // `find_columns_with_stats` was added with the calls of Hive 4's compactor, and unlike those it only reads.
        let entry =
            || Value::fields([(1, Value::I64(0)), (2, Value::text("")), (3, Value::text("")), (5, Value::I32(1))]);
        let compaction_txns = self.has_method(|stub| call(stub, "find_columns_with_stats", vec![entry()]))?;
        let is_true = |value: String| value.trim().eq_ignore_ascii_case("true");
        let probed = Capabilities {
            write_ids,
            compaction_txns,
            exclusive_write_locks: self.has_exclusive_write_locks(compaction_txns)?,
            min_history_write_ids: compaction_txns && is_true(self.setting("metastore.txn.use.minhistorywriteid", "")?),
            // Any call that claims an entry could take one of another table. A server that has pools knows the default
            // of this setting.
            compaction_pools: compaction_txns && !self.setting("hive.compactor.worker.pool.timeout", "")?.is_empty(),
            table_requests: write_ids || self.has_method(|stub| call(stub, "get_table_req", no_table()))?,
            keys: write_ids || self.has_method(|stub| call(stub, "get_primary_keys", no_table()))?,
            transactional_statistics: write_ids && self.has_writing_method("alter_table_req")?,
            create_requests: write_ids && self.has_writing_method("create_table_req")?,
            write_notification_log: write_ids && self.has_writing_method("add_write_notification_log")?,
            dml_events: self.site.metastore_has("dml.events")
                || is_true(self.setting("hive.metastore.dml.events", "")?),
            positional_evolution: self.site.get(POSITIONAL_PROPERTY).map(is_true),
            partition_limit: self.setting("hive.metastore.limit.partition.request", "")?.trim().parse().ok(),
            txn_timeout: hive_duration(&self.setting("hive.txn.timeout", "")?).unwrap_or(DEFAULT_TXN_TIMEOUT),
        };
        // Apache Hive 1.2 has the catalog calls of HDP 2.6, but cannot read our deltas, and detects no write conflicts.
        if !probed.table_requests && !self.has_writing_method("compact2")? {
            return Err(Error::unsupported("the Metastore of Hive 1"));
        }
        probed.overridden(&self.site).map(Dialect::of_hive)
    }
}
