//! Scenarios about what a request to the Metastore covers of a partitioned table: which partitions are locked, and how
//! many are asked for at once.

use std::time::Duration;

use hive_acid::{ErrorKind, Settings};
use hive_acid_suite::hive::Generation::{self, Hive3, Hive4};
use serde_json::json;

use crate::cluster::PARTITION_LIMIT;
use crate::judge::Workspace;
use crate::probes::{assert_has, play};
use crate::relay::Relay;
use crate::scenario::Scenario;
use crate::setup::Setup::{HdfsWith, Local};
use crate::writing::{run, session};

pub fn scenarios() -> Vec<Scenario> {
    let head = "feature Write: a write to one partition holds up no one in the others\nalso postgres vendors";
    let wider = "feature Write: a transaction that goes on to other partitions loses no one's rows";
    let limit = "feature Metastore: no call asks for more partitions than the server allows";
    vec![
        Scenario::of_code("partition-locks", head, locks),
        Scenario::of_code("wider-locks", wider, wider_locks).only_on(&[Local(Hive3), Local(Hive4)]),
        Scenario::of_code("partition-limit", limit, many_partitions).only_on(&[HdfsWith(Hive4)]),
    ]
}

/// Creates the table `t`, with the id 1 in `p=1` and 2 in `p=2`. Returns its qualified name.
fn create_two_partitions(workspace: &mut Workspace) -> String {
    workspace.sql("CREATE TABLE t (id int) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 1 BUCKETS");
    workspace.sql("INSERT INTO t VALUES (1, 1), (2, 2)");
    workspace.name("t").to_string()
}

/// Proves that Hive and we read and change other partitions while we overwrite one, and that neither can change that
/// partition or drop the table.
fn locks(workspace: &mut Workspace) {
    let table = create_two_partitions(workspace);
    let mut session = session(workspace, Settings::default());
    run(workspace, &mut session, "BEGIN; INSERT OVERWRITE TABLE t PARTITION (p = 1) VALUES (10)").unwrap();

    let impatient = json!({"hive.lock.numretries": "1"});
    let ours = |workspace: &Workspace, statement: &str| workspace.try_run(&["--lock-timeout=1s", "sql", statement]);
    for statement in [
        "SELECT id FROM $t WHERE p = 2",
        "INSERT INTO $t PARTITION (p = 2) VALUES (3)",
        "DELETE FROM $t WHERE p = 2 AND id = 3",
    ] {
        let statement = statement.replace("$t", &table);
        ours(workspace, &statement).unwrap();
        // A query of Hive 2 or 3 also locks the table, and so waits for an exclusive lock on any partition.
        if workspace.generation() == Generation::Hive4 || statement.starts_with("INSERT") {
            workspace.hive.try_sql(&statement, &impatient).unwrap();
        }
    }
    for statement in [format!("DELETE FROM {table} WHERE p = 1"), format!("DROP TABLE {table}")] {
        assert_has(&ours(workspace, &statement).unwrap_err(), "lock");
        assert_has(&workspace.hive.try_sql(&statement, &impatient).unwrap_err(), "ock");
    }
    run(workspace, &mut session, "COMMIT").unwrap();
    play(workspace, "holds t [[10, 1], [2, 2]]");
}

/// Proves that an overwrite of the whole table waits for an insert into one partition, although Hive 3 grants the lock
/// to a transaction that has overwritten another. A read fails if a partition has been dropped since an earlier one.
fn wider_locks(workspace: &mut Workspace) {
    create_two_partitions(workspace);
    let mut settings = Settings::default();
    settings.lock_timeout = Duration::from_secs(1);
    let [mut first, mut second] = [(); 2].map(|()| session(workspace, settings.clone()));
    run(workspace, &mut first, "BEGIN; INSERT INTO t PARTITION (p = 2) VALUES (3)").unwrap();
    run(workspace, &mut second, "BEGIN; INSERT OVERWRITE TABLE t PARTITION (p = 1) VALUES (10)").unwrap();
    let error = run(workspace, &mut second, "INSERT OVERWRITE TABLE t PARTITION (p) VALUES (20, 2)").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Blocked, "{error}");
    drop(second);
    run(workspace, &mut first, "COMMIT").unwrap();
    play(workspace, "holds t [[1, 1], [2, 2], [3, 2]]");

    run(workspace, &mut first, "BEGIN; SELECT id FROM t WHERE p = 1").unwrap();
    workspace.hive.sql("ALTER TABLE t DROP PARTITION (p = 2)");
    assert_has(&run(workspace, &mut first, "SELECT id FROM t").unwrap_err().to_string(), "was dropped");
}

/// Proves that a table with more partitions than `metastore.limit.partition.request` is written, read and compacted.
fn many_partitions(workspace: &mut Workspace) {
    let count = PARTITION_LIMIT + 2;
    let rows = Vec::from_iter((0..count).map(|p| format!("({p}, {p})"))).join(", ");
    workspace.sql(&format!(
        "CREATE TABLE t (id int) PARTITIONED BY (p int); INSERT INTO t VALUES {rows}; UPDATE t SET id = 1"
    ));
    // The server does refuse a client that has not been told of the limit.
    let relay = Relay::to(&workspace.judge.metastore());
    relay.replace(b"limit.partition.request", b"limit.partition.unknown");
    let scan = ["scan", &workspace.name("t").to_string(), "--metastore", &relay.uri];
    assert_has(&workspace.try_run(&scan).unwrap_err(), "exceeds limit");
    play(workspace, "run compact $db.t --major\nrun clean $db.t\nsame t 3 where p < 3");
    assert_eq!(workspace.sql("SELECT sum(id) AS total FROM t"), [json!({"total": count})]);
}
