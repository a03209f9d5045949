//! Scenarios about the layouts that only Hive on Tez writes. Each shows that Hive wrote the layout, and then that we
//! read, change and compact the table.

use hive_acid_suite::hive::Generation::{Hive3, Hive4};

use crate::judge::Workspace;
use crate::probes::play;
use crate::scenario::Scenario;
use crate::setup::Setup::{self, Tez};

/// The steps that change the table `t`, compact it, and have Hive go on with it.
const CHANGES: &str = "ours DELETE FROM t WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2
    same t
    run compact $db.t --major
    run clean $db.t
    unchanged t
    hive DELETE FROM t WHERE id = 20
    same t";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Tez: {feature}"), test).only_on(setups)
    };
    vec![
        scenario("unions", "what a UNION ALL writes", &[Tez(Hive3), Tez(Hive4)], unions),
        scenario("direct-inserts", "direct inserts, with attempt ids in their names", &[Tez(Hive4)], direct_inserts),
        scenario("query-compactions", "query-based and rebalance compactions", &[Tez(Hive4)], query_compactions),
    ]
}

/// Proves that we read the branches of a union: in an ACID table, in an insert-only one, and as the subdirectories of a
/// table that is made transactional afterwards.
fn unions(workspace: &mut Workspace) {
    play(
        workspace,
        &format!(
            "numbers 6
            hive CREATE TABLE acid (id int) $acid
            hive INSERT INTO acid SELECT n FROM numbers WHERE n < 3 UNION ALL SELECT max(n) FROM numbers
            same acid 4
            hive CREATE TABLE appended (id int) STORED AS ORC TBLPROPERTIES ('transactional' = 'true', 'transactional_properties' = 'insert_only')
            hive INSERT INTO appended SELECT n FROM numbers WHERE n < 3 UNION ALL SELECT max(n) FROM numbers
            ours INSERT INTO appended VALUES (9)
            same appended 5
            run compact $db.appended --major
            unchanged appended
            hive CREATE TABLE t (id int) STORED AS ORC TBLPROPERTIES ('transactional' = 'false')
            hive INSERT INTO t SELECT n FROM numbers WHERE n < 3 UNION ALL SELECT max(n) FROM numbers
            layout t HIVE_UNION_SUBDIR_1 HIVE_UNION_SUBDIR_2
            same-by-name t 4
            hive ALTER TABLE t SET TBLPROPERTIES ('EXTERNAL' = 'false', 'transactional' = 'true')
            same t 4
            {CHANGES}"
        ),
    );
}

/// Proves that we read and change the files that Hive 4's tasks write straight into a delta.
fn direct_inserts(workspace: &mut Workspace) {
    play(
        workspace,
        &format!(
            "set hive.acid.direct.insert.enabled true
            hive CREATE TABLE t (id int) $acid
            hive INSERT INTO t VALUES (1), (2), (3), (4)
            layout t/delta_0000001_0000001_0000 bucket_00000_0
            hive UPDATE t SET id = 5 WHERE id = 4
            hive-aborts INSERT INTO t VALUES (6)
            holds t [[1], [2], [3], [5]]
            {CHANGES}"
        ),
    );
}

/// Proves that we read and change what Hive's query-based compactor writes, including a rebalance, which gives the rows
/// new ids.
fn query_compactions(workspace: &mut Workspace) {
    play(
        workspace,
        &format!(
            "hive CREATE TABLE t (id int) $acid
            hive INSERT INTO t VALUES (1), (2), (3), (4)
            ours INSERT INTO t VALUES (5), (6), (7), (8); DELETE FROM t WHERE id = 8
            same t 7
            hive-compacts t minor
            hive-cleans
            layout t delete_delta_0000001_0000003_v* delta_0000001_0000003_v*
            unchanged t
            hive-compacts t major
            hive-cleans
            layout t base_0000003_v*
            unchanged t
            hive INSERT INTO t VALUES (9)
            hive ALTER TABLE t COMPACT 'rebalance' CLUSTERED INTO 3 BUCKETS
            hive-works
            hive-cleans
            shell t test $(ls base_*/ | grep -c bucket_) = 3
            holds t [[1], [2], [3], [4], [5], [6], [7], [9]]
            {CHANGES}"
        ),
    );
}
