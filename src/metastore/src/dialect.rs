//! This module holds every difference between Hive's builds, and between them and the embedded warehouse, in one value.
//!
//! Each field of [`Dialect`] is named for what it decides. Code that behaves differently on some build reads a field,
//! and never asks which version it is connected to. To support another build, derive its fields in
//! [`Dialect::of_hive`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Capabilities;
use crate::hive::BATCH_SIZE;

/// The major version of Hive, as far as the calls of its Metastore show it. CDP's Hive 3 has the calls of Hive 4.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum HiveVersion {
    /// Hive 2.
    Two,
    /// Hive 3.
    Three,
    /// Hive 4.
    Four,
}

/// How the output of a compaction becomes visible to readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publication {
    /// The compaction is an entry of the compaction queue, and the commit of its transaction publishes it. Hive 4 works
    /// this way, if its queue has pools.
    QueueCommit,
    /// The rename of one directory into place publishes the compaction. Hive 2 and 3 work this way, and we do
    /// on a build of CDP whose queue has no pools.
    SingleRename,
    /// Each output directory is renamed into place, and readers ignore the delta and the delete delta of a minor
    /// compaction until both are there. The embedded warehouse works this way.
    PairedRenames,
}

/// How the warehouse that we are connected to behaves.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dialect {
    /// What probing the Metastore has found. Only `doctor`, and the check that refuses writes to an untested mix of
    /// features, should read this.
    pub capabilities: Capabilities,
    /// The version of Hive whose results our SQL must match, or `None` in the embedded warehouse.
    pub hive_version: Option<HiveVersion>,

    /// Each table has separate write ids, and is ACID v2. In Hive 2, transaction ids serve as write ids.
    pub has_write_ids: bool,
    /// A reader opens a transaction. In Hive 2 it does not, because that would hold back the compaction of every table.
    pub readers_open_transactions: bool,
    /// One of Hive's readers may hold no lock on a table that it reads, even if it holds locks on other tables.
    pub has_lockless_reads: bool,
    /// Inserts and updates have the lock modes `SHARED_WRITE` and `EXCL_WRITE`.
    pub has_exclusive_write_locks: bool,
    /// The Metastore can grant a lock that conflicts with another holder's, if it also overlaps one of the requester's.
    pub grants_past_other_holders: bool,
    /// The locks of a transactional table move with it when it is renamed.
    pub locks_follow_renames: bool,
    /// Hive's cleaner waits for open transactions, and removes files whoever holds a lock.
    pub cleaner_ignores_locks: bool,
    /// Hive's cleaner waits only for readers that have registered the write ids that they need.
    pub cleaner_needs_registered_readers: bool,
    /// Hive cleans a partition that has aborted transactions without an entry in the compaction queue.
    pub has_abort_cleaner: bool,
    /// How long a transaction lives without a heartbeat.
    pub txn_timeout: Duration,

    /// A transactional table must have buckets.
    pub requires_buckets: bool,
    /// Tables are fetched by `get_table_req`, and not by `get_table`.
    pub has_table_requests: bool,
    /// The most partitions that one call may name.
    pub max_partitions_in_request: usize,
    /// Tables can have primary and foreign keys.
    pub has_keys: bool,
    /// Tables can have other constraints than primary and foreign keys.
    pub has_constraints: bool,
    /// Managed tables are in a directory of the Metastore's choice, and not in that of their database.
    pub has_managed_directory: bool,
    /// A client must declare which kinds of table it can read and write in order to create one.
    pub checks_client_capabilities: bool,
    /// A change to a transactional table's definition or statistics must name the writer's write ids.
    pub alterations_have_write_ids: bool,
    /// The SerDe parameter for the separator of a collection's items is spelled `colelction.delim` (HIVE-16922).
    pub misspells_collection_delimiter: bool,
    /// Writers tell the Metastore's listeners which files they add.
    pub has_dml_events: bool,
    /// An insert event starts with whether it replaces the rows, as in Hive 3 and HDP 2.6.
    pub events_tell_of_overwrites: bool,
    /// Writers report their files to the transaction's write notification log, and not in an insert event.
    pub has_write_notification_log: bool,
    /// Hive has a storage handler for Iceberg tables.
    pub has_iceberg_handler: bool,

    /// How a compaction is published.
    pub publication: Publication,
    /// Hive's compactor workers can run in HiveServer2, where the Metastore does not know of them.
    pub has_workers_outside_metastore: bool,
    /// A reader uses the delta of a minor compaction only together with its delete delta.
    pub reads_delta_pairs_whole: bool,
    /// A reader can take the base of an aborted overwrite for the table's contents.
    pub may_read_aborted_base: bool,
    /// Files can be removed with no sign that a past snapshot has lost them. Hive's cleaner does that, and so can
    /// Hive's TRUNCATE.
    pub removes_files_unmarked: bool,
    /// Hive's DELETE fails in a partition whose files have gaps in their bucket numbers.
    pub delete_needs_consecutive_files: bool,

    /// Whether ORC columns are matched by position and not by name, if the site's files say either.
    pub stated_positional_evolution: Option<bool>,
    /// ORC columns are matched by position if neither the site nor the table says how to match them.
    pub matches_by_position_by_default: bool,
    /// That default is certain. Before Hive 4 it is a vendor's choice, which no call reveals.
    pub knows_default_matching: bool,
    /// An ORC file that names no calendar has the proleptic Gregorian one.
    pub assumes_proleptic_calendar: bool,
    /// Hive reads the calendar that an ORC file names. If it does not, we must write the hybrid calendar.
    pub reads_file_calendar: bool,
    /// A column whose type has changed is converted by the rules of Hive 2 and 3.
    pub evolves_like_hive_3: bool,
    /// Parquet's INT96 timestamps are read with the defaults of Hive 3.1, and not those of 2.3 and 4.
    pub int96_like_hive_3: bool,
    /// Dates and timestamps in Avro and RCFile are those of `java.sql`: instants in the JVM's zone, in the hybrid calendar,
    /// whatever a file says.
    pub has_java_sql_times: bool,
}

impl Dialect {
    /// Returns the dialect of a Hive with these capabilities.
    pub fn of_hive(capabilities: Capabilities) -> Self {
        let version = match (capabilities.write_ids, capabilities.compaction_txns) {
            (false, _) => HiveVersion::Two,
            (true, false) => HiveVersion::Three,
            (true, true) => HiveVersion::Four,
        };
        let since_hive_3 = capabilities.write_ids;
        let since_hive_4 = capabilities.compaction_txns;
        let is_hive_3 = version == HiveVersion::Three;
        Self {
            hive_version: Some(version),

            has_write_ids: since_hive_3,
            readers_open_transactions: since_hive_3,
            has_lockless_reads: since_hive_4,
            has_exclusive_write_locks: capabilities.exclusive_write_locks,
            grants_past_other_holders: !capabilities.exclusive_write_locks,
            locks_follow_renames: since_hive_3,
            cleaner_ignores_locks: since_hive_4,
            cleaner_needs_registered_readers: capabilities.min_history_write_ids,
            has_abort_cleaner: since_hive_4,
            txn_timeout: capabilities.txn_timeout,

            requires_buckets: !since_hive_3,
            has_table_requests: capabilities.table_requests,
            max_partitions_in_request: capabilities.partition_limit.unwrap_or(BATCH_SIZE).clamp(1, BATCH_SIZE),
            has_keys: capabilities.keys,
            has_constraints: since_hive_3,
            has_managed_directory: since_hive_4,
            checks_client_capabilities: capabilities.create_requests,
            alterations_have_write_ids: capabilities.transactional_statistics,
            misspells_collection_delimiter: !since_hive_3,
            has_dml_events: capabilities.dml_events,
            events_tell_of_overwrites: since_hive_3 || !capabilities.table_requests,
            has_write_notification_log: capabilities.write_notification_log,
            has_iceberg_handler: since_hive_4,

            publication: match since_hive_4 && capabilities.compaction_pools {
                true => Publication::QueueCommit,
                false => Publication::SingleRename,
            },
            has_workers_outside_metastore: since_hive_4,
            reads_delta_pairs_whole: false,
            may_read_aborted_base: !since_hive_4,
            removes_files_unmarked: true,
            delete_needs_consecutive_files: is_hive_3,

            stated_positional_evolution: capabilities.positional_evolution,
            // HDP 3 is the Hive 3 that has transactional statistics.
            matches_by_position_by_default: since_hive_4 || capabilities.transactional_statistics,
            knows_default_matching: since_hive_4,
            assumes_proleptic_calendar: is_hive_3,
            reads_file_calendar: since_hive_3,
            evolves_like_hive_3: !since_hive_4,
            int96_like_hive_3: is_hive_3,
            has_java_sql_times: !since_hive_3,

            capabilities,
        }
    }

    /// Returns the dialect of the embedded warehouse. It follows Hive 3, except where it can do better because no Hive
    /// reads or cleans its tables.
    pub fn of_embedded(txn_timeout: Duration) -> Self {
        let hive_3 = Self::of_hive(Capabilities {
            write_ids: true,
            compaction_txns: false,
            exclusive_write_locks: false,
            min_history_write_ids: false,
            compaction_pools: false,
            table_requests: true,
            keys: true,
            transactional_statistics: false,
            create_requests: false,
            write_notification_log: false,
            dml_events: false,
            partition_limit: None,
            positional_evolution: Some(false),
            txn_timeout,
        });
        Self {
            hive_version: None,
            grants_past_other_holders: false,
            publication: Publication::PairedRenames,
            reads_delta_pairs_whole: true,
            removes_files_unmarked: false,
            delete_needs_consecutive_files: false,
            int96_like_hive_3: false,
            ..hive_3
        }
    }
}
