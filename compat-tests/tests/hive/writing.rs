//! Scenarios about what can go wrong around a write: concurrent writers, storage faults, and a Metastore that loses
//! replies or hangs. The scenarios cover faults that other clients of Hive ACID have had, and the rules of our
//! transactions.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use hive_acid::conformance::{Call, Faults, Hook};
use hive_acid::{Address, Error, ErrorKind, Settings};
use hive_acid_sql::{Outcome, Session, split_script};
use hive_acid_suite::compare::vectorized;
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::probes::{assert_has, create_table_with_row};
use crate::relay::Relay;
use crate::scenario::Scenario;

const PARTITIONED: &str = "CREATE TABLE t (id int, n int) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 2 BUCKETS";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, test| Scenario::of_code(name, &format!("feature Write: {feature}"), test);
    vec![
        scenario(
            "parallel-updates",
            "two writers update every row at once, and no id repeats\nalso postgres vendors",
            parallel_updates,
        ),
        scenario("storage-faults", "a MERGE whose storage fails at any call changes all or nothing", storage_faults),
        scenario("lost-replies", "no lock outlives a lost reply, and a commit's outcome is found out", lost_replies),
        scenario("hangs", "a Metastore that hangs gives an error, or at a commit an unknown outcome", hangs),
        scenario("others-files", "no new table and no DROP DATABASE takes files that are another's", others_files),
        scenario("initiator", "Hive's initiator sees a write to a partition that exists", initiator),
        scenario("events", "the Metastore's listeners get our files, if events are on", events),
        scenario("idle", "an idle `load` and an empty BEGIN hold no transaction", idle),
        scenario(
            "blocks",
            "Hive sees all of a BEGIN or none; a conflict or a timeout ends it\nalso postgres",
            begin_blocks,
        ),
    ]
}

/// Opens a session of our SQL engine in this process, with the workspace's database as its current one.
pub fn session(workspace: &Workspace, settings: Settings) -> Session {
    session_with_faults(workspace, settings, Faults::default())
}

fn session_with_faults(workspace: &Workspace, settings: Settings, faults: Faults) -> Session {
    let address = Address::Cluster(workspace.judge.metastore());
    let warehouse = workspace.runtime.block_on(faults.open(&address, settings)).unwrap();
    let mut session = Session::new(warehouse);
    run(workspace, &mut session, &format!("USE {}", workspace.database)).unwrap();
    session
}

/// Runs a script in one of our sessions, and returns how many rows its last query had.
pub fn run(workspace: &Workspace, session: &mut Session, script: &str) -> hive_acid::Result<usize> {
    workspace.runtime.block_on(async {
        let mut count = 0;
        for statement in split_script(script, &[])? {
            if let Outcome::Rows(rows) = session.execute(&statement).await? {
                count = rows.batches.try_fold(0, async |count, rows| Ok(count + rows.num_rows())).await?;
            }
        }
        Ok(count)
    })
}

/// Sends the judge the request `op`, `candidates` or `events`, and returns the names that belong to this database.
fn names(workspace: &mut Workspace, op: &str) -> Vec<String> {
    let all: Vec<String> =
        serde_json::from_value(workspace.hive.request(json!({"op": op})).unwrap()["names"].take()).unwrap();
    all.into_iter().filter(|name| name.contains(&format!("{}.", workspace.database))).collect()
}

/// Returns how many of our locks Hive shows in this database.
fn our_locks(workspace: &mut Workspace) -> usize {
    let is_ours = |lock: &&Value| lock[1] == *workspace.database && lock.to_string().contains("hive-acid");
    workspace.hive.sql("SHOW LOCKS").iter().filter(is_ours).count()
}

/// Proves that two processes which update every row at once lose no update and repeat no `ROW__ID`, as Hive sees the
/// table after each kind of compaction.
fn parallel_updates(workspace: &mut Workspace) {
    workspace.sql(&format!(
        "{PARTITIONED}; INSERT INTO t VALUES (1, 0, 1), (2, 0, 1); INSERT INTO t VALUES (3, 0, 1), (4, 0, 1)"
    ));
    let update = format!("UPDATE {0} SET n = n + 1; UPDATE {0} SET n = n + 1", workspace.name("t"));
    for mut writer in [(); 2].map(|()| workspace.command(&["sql", &update]).stderr(Stdio::null()).spawn().unwrap()) {
        assert!(writer.wait().unwrap().success());
    }
    for compaction in ["minor", "major"] {
        workspace.hive_compacts("t", compaction);
        workspace.hive.request(json!({"op": "cleaner"})).unwrap();
        let rows = workspace.hive_objects("t", Some("n = 4"), true, &vectorized(false));
        let ids: BTreeSet<String> = rows.iter().map(|row| row["row__id"].to_string()).collect();
        assert_eq!((ids.len(), workspace.hive.sql("SELECT count(*) FROM t")), (4, vec![json!([4])]));
    }
}

/// Proves that a `MERGE` changes nothing if any one of its storage calls fails. Each attempt fails one call later than
/// the previous one, until the statement succeeds.
fn storage_faults(workspace: &mut Workspace) {
    const MERGE: &str = "MERGE INTO t USING (SELECT 1 AS id UNION ALL SELECT 2 UNION ALL SELECT 3) s ON t.id = s.id \
        WHEN MATCHED AND t.id = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 9, 2)";
    workspace.sql(&format!("{PARTITIONED}; INSERT INTO t VALUES (1, 0, 1), (2, 0, 1)"));
    let countdown = Arc::new(AtomicI64::new(-1));
    let left = Arc::clone(&countdown);
    let fault = move |_: Call| match left.fetch_sub(1, Ordering::Relaxed) {
        0 => Err(Error::new(ErrorKind::Failed, "an injected fault")),
        _ => Ok(()),
    };
    let mut session = session_with_faults(workspace, Settings::default(), Faults::of_storage(Hook::new(fault)));
    let read_in_hive = |workspace: &mut Workspace| Value::from(workspace.hive.sql("SELECT id, n FROM t ORDER BY id"));

    let mut faults = 0;
    loop {
        countdown.store(faults, Ordering::Relaxed);
        let Err(error) = run(workspace, &mut session, MERGE) else { break };
        assert_has(&error.to_string(), "an injected fault");
        countdown.store(-1, Ordering::Relaxed);
        let unchanged = run(
            workspace,
            &mut session,
            "SELECT id FROM t WHERE n = 0 UNION ALL SELECT id FROM t WHERE id = 1 OR n > 0",
        );
        assert_eq!(unchanged.unwrap(), 3, "after a fault at call {faults}");
        faults += 1;
    }
    assert!(faults > 20, "{faults} calls");
    assert_eq!((read_in_hive(workspace), our_locks(workspace)), (json!([[2, 1], [3, 9]]), 0));
}

/// Proves that no lock is left behind if the reply to a lock request is lost, and that a commit whose reply is lost is
/// found to have succeeded.
fn lost_replies(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let relay = Relay::to(&workspace.judge.metastore());
    let update = format!("UPDATE {table} SET name = concat(name, '!')");
    for (call, statement) in [(&b"\x04lock"[..], format!("SELECT * FROM {table}")), (b"\x04lock", update.clone())] {
        relay.lose_reply_to(call);
        let output = workspace.command(&["sql", "--metastore", &relay.uri, &statement]).output().unwrap();
        assert_eq!(
            (relay.has_lost_reply(), output.status.code(), our_locks(workspace)),
            (true, Some(1), 0),
            "{output:?}"
        );
    }
    relay.lose_reply_to(b"commit_txn");
    workspace.run(&["sql", "--metastore", &relay.uri, &update]);
    assert!(relay.has_lost_reply());
    assert_eq!((workspace.hive.sql("SELECT name FROM t"), our_locks(workspace)), (vec![json!(["hive!"])], 0));
}

/// Proves that a Metastore call which gets no answer times out. The exit status is 1, or 4 for a commit, because its
/// outcome is unknown.
fn hangs(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let relay = Relay::to(&workspace.judge.metastore());
    let insert = format!("INSERT INTO {table} SELECT * FROM {table}");
    for (call, status, words) in [
        (&b"open_txns"[..], 1, "the server did not answer in time"),
        (b"commit_txn", 4, "may or may not have committed"),
    ] {
        relay.hang_at(call);
        let arguments = ["sql", "--metastore", &relay.uri, "--call-timeout", "5s", &insert];
        let output = workspace.command(&arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert_has(&String::from_utf8_lossy(&output.stderr), words);
        assert_eq!(workspace.hive.sql("SELECT name FROM t"), [json!(["hive"])]);
    }
}

/// Proves that `CREATE TABLE` refuses a directory which holds another table's files, and that `DROP DATABASE` does not
/// delete the tables of another database in its directory.
fn others_files(workspace: &mut Workspace) {
    workspace.sql(&format!("{PARTITIONED}; INSERT INTO t VALUES (1, 0, 1)"));
    // The table `v` gets the default directory of the name `u`, as a table can after a cutover.
    let directory = workspace.location("t");
    let database = workspace.database.clone();
    let parent = directory.parent().unwrap();
    let other = directory.with_file_name("u");
    workspace.sql(&format!("{} LOCATION '{}'", PARTITIONED.replace(" t ", " v "), other.display()));
    workspace.sql("INSERT INTO v VALUES (2, 0, 1)");

    assert_has(&workspace.try_sql(&PARTITIONED.replace(" t ", " u ")).unwrap_err(), "needs an empty directory");
    workspace.sql(&format!("CREATE DATABASE {database}_2 LOCATION '{}'; DROP DATABASE {database}_2", parent.display()));

    assert_eq!(workspace.hive.sql("SHOW TABLES"), [json!(["t"]), json!(["v"])]);
    assert_eq!(
        ["t", "v"].map(|name| workspace.hive.sql(&format!("SELECT id FROM {name}"))),
        [[json!([1])], [json!([2])]]
    );
}

/// Proves that our write to an existing partition makes that partition, and no other, a candidate for Hive's initiator.
fn initiator(workspace: &mut Workspace) {
    workspace.sql(PARTITIONED);
    workspace.hive.sql("ALTER TABLE t ADD PARTITION (p = 1) PARTITION (p = 2)");
    let before = names(workspace, "candidates");
    let written = format!("{}.p=1", workspace.name("t"));
    workspace.sql("INSERT INTO t VALUES (1, 0, 1)");
    let after = names(workspace, "candidates");
    assert_eq!(Vec::from_iter(after.iter().filter(|name| !before.contains(name))), [&written], "{before:?}");
}

/// Proves that the Metastore's listeners are told our new files if `hive.metastore.dml.events` is on, and only then.
fn events(workspace: &mut Workspace) {
    workspace.sql(&format!("{PARTITIONED}; INSERT INTO t VALUES (1, 0, 1)"));
    assert_eq!(names(workspace, "events"), [""; 0]);

    let insert = format!("INSERT INTO {} VALUES (2, 0, 2)", workspace.name("t"));
    workspace.run(&["sql", "--conf", "hive.metastore.dml.events=true", &insert]);
    let [file] = &names(workspace, "events")[..] else { panic!("{:?}", names(workspace, "events")) };
    let path = file.trim_start_matches("file:").split('#').next().unwrap();
    assert!(path.contains("/t/p=2/delta_") && std::path::Path::new(path).is_file(), "{file}");
}

/// Proves that neither a `load` that waits for input nor a `BEGIN` that has touched no table holds a transaction or a
/// lock, which would hold up compaction.
fn idle(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let open_transactions_and_locks = |workspace: &mut Workspace| {
        let is_open = |txn: &&Value| txn[1] == "OPEN";
        (workspace.hive.sql("SHOW TRANSACTIONS").iter().filter(is_open).count(), our_locks(workspace))
    };
    let before = open_transactions_and_locks(workspace);
    let mut session = session(workspace, Settings::default());
    run(workspace, &mut session, "BEGIN; SELECT 1").unwrap();
    let mut load = workspace.command(&["load", &table]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(open_transactions_and_locks(workspace), before);

    load.stdin.take().unwrap().write_all(b"id,name\n1,late\n").unwrap();
    assert!(load.wait().unwrap().success());
    assert_eq!(workspace.hive.sql("SELECT count(*) FROM t"), [json!([2])]);
}

/// Proves that Hive sees all of a `BEGIN` block or none of it, that the block reads one snapshot and its own writes,
/// and that a lock timeout or a write conflict rolls the whole block back.
fn begin_blocks(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    workspace.sql("CREATE TABLE u LIKE t");
    let mut settings = Settings::default();
    settings.lock_timeout = Duration::from_millis(500);
    let mut first = session(workspace, settings.clone());
    let mut second = session(workspace, settings);
    let read_in_hive = |workspace: &mut Workspace| {
        Value::from(
            ["t", "u"].map(|table| Value::from(workspace.hive.sql(&format!("SELECT name FROM {table}")))).to_vec(),
        )
    };

    run(workspace, &mut first, "BEGIN; UPDATE t SET name = 'ours'; INSERT INTO u SELECT * FROM t").unwrap();
    assert_eq!(read_in_hive(workspace), json!([[["hive"]], []]));
    assert_eq!(run(workspace, &mut second, "BEGIN; INSERT INTO u VALUES (5, 'second'); SELECT * FROM u").unwrap(), 1);
    let timeout = run(workspace, &mut second, "DELETE FROM t").unwrap_err();
    assert_eq!(timeout.kind(), ErrorKind::Blocked, "{timeout}");
    assert_has(&timeout.to_string(), &format!("pid {}", std::process::id()));
    assert_has(&run(workspace, &mut second, "COMMIT").unwrap_err().to_string(), "nothing was committed");
    run(workspace, &mut first, "COMMIT").unwrap();
    assert_eq!(read_in_hive(workspace), json!([[["ours"]], [["ours"]]]));

    assert_eq!(run(workspace, &mut first, "BEGIN; DELETE FROM u; SELECT * FROM t").unwrap(), 1);
    workspace.hive.sql("UPDATE t SET name = 'again'");
    assert_eq!(run(workspace, &mut first, "SELECT * FROM t WHERE name = 'ours'").unwrap(), 1);
    assert_eq!(
        run(workspace, &mut first, "UPDATE t SET name = 'lost'; COMMIT").unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!((read_in_hive(workspace), our_locks(workspace)), (json!([[["again"]], [["ours"]]]), 0));
}
