//! Scenarios about unusual settings, servers and other writers under which rows could be lost without an error. Each
//! one guards against a loss that has happened.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use futures::TryStreamExt;
use hive_acid::{CompactOptions, CompactionKind, Operation, Settings, Site, Snapshot, Warehouse};
use hive_acid_suite::hive::Generation::{Hive2, Hive3, Hive4};
use hive_acid_suite::hive::Hive;
use hive_acid_suite::steps::Player;
use hive_acid_suite::workspace::json_lines;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::judge::{Judge, Workspace};
use crate::probes::{assert_has, error_of, hive_count};
use crate::relay::Relay;
use crate::scenario::Scenario;
use crate::setup::Setup;
use crate::setup::Setup::{Hdfs, Hive42, Local, S3};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature {feature}"), test).only_on(setups)
    };
    vec![
        scenario(
            "dead-cleaner",
            "Read: an earlier snapshot is refused while Hive's cleaner of aborted transactions may be midway",
            &[Local(Hive4)],
            dead_cleaner,
        ),
        scenario(
            "min-history",
            "Read: a snapshot is whole, or fails, under the cleaner's setting that is Hive 4.2's default",
            &[Local(Hive4), Hive42],
            min_history,
        ),
        scenario(
            "no-pools",
            "Compact: no request of another table is taken, where a relay imitates a Metastore without pools",
            &[Local(Hive4)],
            no_pools,
        ),
        scenario("no-cleanup", "Compact: a partition with `no_cleanup` is not cleaned", &[Local(Hive3)], no_cleanup),
        scenario("observer", "Storage: no listing comes from an Observer NameNode", &[Hdfs], observer),
        scenario("s3-times", "Changes: a write on S3 has the time of its files", &[S3], s3_times),
        scenario("s3-commits", "Migrate: Delta and Iceberg commit on S3, step after step", &[S3], s3_commits),
        scenario(
            "cutover-signal",
            "Migrate: a signal after a cutover's swap does not give the status of a failure",
            &[Local(Hive2)],
            cutover_signal,
        ),
        scenario(
            "late-writer",
            "Migrate: a cutover fails if a writer without locks has added to the old table",
            &[Local(Hive3)],
            late_writer,
        ),
        scenario(
            "many-writers",
            "Write: Hive deletes from a partition that many tasks, as Spark's, have written",
            &[Local(Hive3), Local(Hive4)],
            many_writers,
        ),
    ]
}

/// Scans a snapshot, and returns its number of rows.
fn count(workspace: &Workspace, snapshot: &Snapshot) -> hive_acid::Result<usize> {
    workspace.runtime.block_on(snapshot.scan().stream().try_fold(0, async |count, rows| Ok(count + rows.num_rows())))
}

/// Takes a snapshot of a table through `warehouse`, which may have other settings than the workspace's.
fn snapshot_through(workspace: &Workspace, warehouse: &Warehouse, table: &str) -> Snapshot {
    let take = async { warehouse.table(&workspace.name(table)).await?.snapshot().await };
    workspace.runtime.block_on(take).unwrap()
}

/// Proves that a snapshot is either read whole or fails when `metastore.txn.use.minhistorywriteid` is on, as it is by
/// default in Hive 4.2. Hive 4.1 reads the setting when its Metastore starts, so there the scenario starts a separate
/// judge.
fn min_history(workspace: &mut Workspace) {
    if workspace.judge.setup == Hive42 {
        return read_across_a_cleaning(workspace);
    }
    let judge = Judge::start_with_site(Local(Hive4), "metastore.txn.use.minhistorywriteid=true").unwrap();
    read_across_a_cleaning(&mut judge.workspace("min-history"));
}

/// Runs Hive's compactor and cleaner while a snapshot is open. A snapshot that has registered its write ids with the
/// Metastore must keep its files, and one that has not must fail instead of returning too few rows.
fn read_across_a_cleaning(workspace: &mut Workspace) {
    // Hive 4.1's cleaner fails while a reader's transaction is open, unless there is an older aborted transaction.
    Player::new(workspace).play("ours CREATE TABLE other (id int)");
    let aborted = workspace.warehouse.transaction().write(&workspace.name("other"), Operation::Insert).begin();
    workspace.runtime.block_on(async { aborted.await?.abort().await }).unwrap();

    let mut unaware = Settings::default();
    unaware.site.set("hive-acid.capability.min_history_write_ids", "false");
    let unaware = workspace.runtime.block_on(Warehouse::connect(&workspace.judge.metastore(), unaware)).unwrap();
    for (table, warehouse) in [("registered", workspace.warehouse.clone()), ("unregistered", unaware)] {
        workspace.sql(&format!(
            "CREATE TABLE {table} (id int); INSERT INTO {table} VALUES (1); INSERT INTO {table} VALUES (2)"
        ));
        let snapshot = snapshot_through(workspace, &warehouse, table);
        workspace.hive_compacts(table, "major");
        workspace.hive.request(json!({"op": "cleaner"})).unwrap();
        match table {
            "registered" => assert_eq!(count(workspace, &snapshot).unwrap(), 2),
            _ => assert_has(&count(workspace, &snapshot).unwrap_err().to_string(), "is gone"),
        }
        workspace.runtime.block_on(snapshot.close()).unwrap();
    }
    Player::new(workspace).play("layout registered base_0000002_v*");
}

/// Proves that an earlier snapshot is refused if a cleaner that leaves no trace may have died midway. The removal of one
/// directory stands for the cleaner's work, and a relay lowers the number of aborted transactions that sets it off.
fn dead_cleaner(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)");
    workspace.sql("INSERT OVERWRITE TABLE t VALUES (3)");
    let aborted = workspace.warehouse.transaction().write(&workspace.name("t"), Operation::Insert).begin();
    workspace.runtime.block_on(async { aborted.await?.abort().await }).unwrap();
    let relay = Relay::to(&workspace.judge.metastore());
    let table = workspace.name("t").to_string();
    let scan = ["scan", &table, "--snapshot", "2", "--format", "jsonl", "--metastore", &relay.uri];
    assert_eq!(json_lines(&workspace.run(&scan)).len(), 2);

    std::fs::remove_dir_all(workspace.location("t/delta_0000001_0000001_0000")).unwrap();
    // The request then names an unknown setting, for which the Metastore returns the default that the request gives.
    relay.replace(b"threshold\x0b\x00\x02\x00\x00\x00\x041000", b"unknown00\x0b\x00\x02\x00\x00\x00\x040000");
    assert_has(&workspace.try_run(&scan).unwrap_err(), "Hive's cleaner is due");
}

/// Proves that our compaction fails on a Metastore that ignores worker pools, instead of claiming the request of
/// another table.
fn no_pools(workspace: &mut Workspace) {
    for table in ["other", "t"] {
        workspace.sql(&format!(
            "CREATE TABLE {table} (id int); INSERT INTO {table} VALUES (1); INSERT INTO {table} VALUES (2)"
        ));
    }
    workspace.hive.sql("ALTER TABLE other COMPACT 'major'");
    let relay = Relay::to(&workspace.judge.metastore());
    // The relay gives an unknown id to the pool's field in a compaction request and in a worker's claim. A Thrift
    // server skips such a field, so the Metastore acts as one without pools.
    relay.replace(b"\x0b\x00\x09\x00\x00\x00\x12hive-acid-", b"\x0b\x00\x63\x00\x00\x00\x12hive-acid-");
    relay.replace(b"\x0b\x00\x03\x00\x00\x00\x12hive-acid-", b"\x0b\x00\x63\x00\x00\x00\x12hive-acid-");
    let compact = ["compact", &workspace.name("t").to_string(), "--major", "--metastore", &relay.uri];
    let outcome = workspace.try_run(&compact);

    let entries = workspace.runtime.block_on(workspace.warehouse.compactions(Some(&workspace.name("other")))).unwrap();
    workspace.hive.request(json!({"op": "worker"})).unwrap();
    assert_eq!(entries[0].state, "initiated");
    assert_has(&outcome.unwrap_err(), "this Metastore has no worker pools");
}

/// Proves that our cleaner leaves a partition with the property `no_cleanup` alone, and still cleans the others. HiveQL
/// cannot set a partition's property, so a relay adds it to our request that creates the partition.
fn no_cleanup(workspace: &mut Workspace) {
    let relay = Relay::to(&workspace.judge.metastore());
    relay.replace(
        b"\x0d\x00\x07\x0b\x0b\x00\x00\x00\x00",
        b"\x0d\x00\x07\x0b\x0b\x00\x00\x00\x01\x00\x00\x00\x0ano_cleanup\x00\x00\x00\x04true",
    );
    let mut player = Player::new(workspace);
    for step in [
        "ours CREATE TABLE t (id int) PARTITIONED BY (p int)",
        &format!("run sql --metastore {} 'ALTER TABLE $db.t ADD PARTITION (p = 1)'", relay.uri),
        "ours INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO t VALUES (3, 1), (4, 2)",
        "run compact $db.t --major",
        "run clean $db.t",
        "layout t/p=1 base_0000002 delta_0000001_0000001_0000 delta_0000002_0000002_0000",
        "layout t/p=2 base_0000002",
    ] {
        player.play(step);
    }
}

/// Proves that we do not list files on an Observer NameNode, whose stale listing would miss a committed delta. `changes
/// --follow` lists the table once while the observer is up to date, and again after a commit that the observer has not
/// seen. A compaction through a connection that is as old must keep that commit's row.
fn observer(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    workspace.judge.cluster().ask_hdfs("observer");
    let provider = "dfs.client.failover.proxy.provider.cluster=org.apache.hadoop.hdfs.server.namenode.ha.ObserverReadProxyProvider";
    let mut follow = workspace.command(&["changes", &workspace.name("t").to_string(), "--conf", provider]);
    follow.args(["--since", "0", "--follow", "--interval", "200ms", "--format", "jsonl"]);
    let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
    let (sender, lines) = std::sync::mpsc::channel();
    let output = BufReader::new(follower.stdout.take().unwrap());
    std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let next_id = || lines.recv_timeout(Duration::from_secs(30)).ok().map(|line| json_lines(&line)[0]["id"].clone());

    let (uris, mut settings) = workspace.judge.access();
    settings.site = Site::load(Some(&workspace.judge.cluster().conf_dir())).unwrap();
    provider.split_once('=').into_iter().for_each(|(key, value)| settings.site.set(key, value));
    let compactor = workspace.runtime.block_on(Warehouse::connect(&uris, settings)).unwrap();
    let rows_before = count(workspace, &snapshot_through(workspace, &compactor, "t"));

    let first = next_id();
    workspace.sql("INSERT INTO t VALUES (2)");
    let second = next_id();
    follower.kill().and_then(|()| follower.wait()).unwrap();
    let mut major = CompactOptions::default();
    major.kind = Some(CompactionKind::Major);
    let compacted =
        workspace.runtime.block_on(async { compactor.table(&workspace.name("t")).await?.compact(&major).await });
    workspace.judge.cluster().ask_hdfs("standby");
    assert_eq!([first, second], [1, 2].map(|id| Some(json!(id))));
    assert_eq!((rows_before.unwrap(), compacted.unwrap()[0].rows), (1, Some(2)));
    assert_eq!(workspace.hive.sql("SELECT id FROM t ORDER BY id"), [json!([1]), json!([2])]);
}

/// Proves that `changes --since DATE` works on S3. Directories have no time there, so a write has that of its files.
fn s3_times(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let changes =
        |since: &str| workspace.run(&["changes", &workspace.name("t").to_string(), "--since", since, "--format=jsonl"]);
    assert_eq!([changes("2020-01-01"), changes("2999-01-01")].map(|text| text.lines().count()), [1, 0]);
}

/// Proves that both formats' commits go through S3's conditional put, and that a second step builds on the first. That only
/// one of several such puts wins is in the file system's conformance suite.
fn s3_commits(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int)");
    let source = workspace.name("t").to_string();
    for step in 1..=2 {
        workspace.sql(&format!("INSERT INTO t VALUES ({step})"));
        for format in ["delta", "iceberg"] {
            let destination = format!("s3a://tables/{}-{format}", workspace.database);
            workspace.run(&["migrate", &source, &destination, "--to", format]);
            assert_has(&workspace.run(&["diff", &source, &destination]), &format!("are equal: {step} row"));
        }
    }
}

/// Proves that a cutover which gets a signal after its swap still finishes, and exits with 0.
fn cutover_signal(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int) CLUSTERED BY (id) INTO 1 BUCKETS; INSERT INTO t VALUES (1)");
    let directory = workspace.location("t");
    let [old, new] = ["t", "new"].map(|name| workspace.name(name).to_string());
    let mut command = workspace.command(&["migrate", &old, &new, "--to", "hive", "--cutover"]);
    let mut cutover = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while workspace.location("t") == directory {
        assert_eq!(cutover.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(50));
    }
    kill_process(Pid::from_child(&cutover), Signal::TERM).unwrap();
    let output = cutover.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    assert_has(&String::from_utf8(output.stderr).unwrap(), "the migration is committing");
    assert_eq!(hive_count(workspace), 1);
}

/// Proves that a cutover fails, also when it is repeated, if a writer that takes no lock adds a file to the old table.
/// The file arrives after the names are swapped, while the cutover waits for statements that Hive has already planned.
fn late_writer(workspace: &mut Workspace) {
    workspace.hive.sql("CREATE TABLE t (id int)");
    let directory = workspace.location("t");
    std::fs::write(directory.join("early"), "1\n").unwrap();
    let [old, new] = ["t", "new"].map(|name| workspace.name(name).to_string());
    let mut cutover = workspace.command(&["migrate", &old, &new, "--to", "hive", "--cutover"]);
    let error = std::thread::scope(|scope| {
        let run = scope.spawn(|| error_of(&mut cutover));
        while !run.is_finished() && workspace.location("t") == directory {
            std::thread::sleep(Duration::from_millis(50));
        }
        std::fs::write(directory.join("late"), "2\n").unwrap();
        run.join().unwrap()
    });
    assert_has(&error, "the names were swapped, but: a writer that takes no lock has changed the old table");
    assert_has(&error_of(&mut cutover), "a writer that takes no lock");
    assert_eq!(hive_count(workspace), 1);
    assert_eq!(workspace.hive.sql("SELECT * FROM new").len(), 2);
}

/// Proves that Hive deletes the right row from a partition that several tasks wrote in one statement, as Spark's do.
fn many_writers(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int) PARTITIONED BY (p int)");
    let name = workspace.name("t");
    for operation in [Operation::Insert, Operation::Overwrite] {
        let write = async {
            let mut transaction = workspace.warehouse.transaction().write(&name, operation).begin().await?;
            let plan = start_statement(&mut transaction, &name, operation).await?.share_out()?;
            let mut shares = Vec::new();
            for task in 0..4 {
                let column = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
                let mut writer = plan.writer(workspace.warehouse.storage(), i32::unsigned_abs(task), 0)?;
                writer.insert(&RecordBatch::try_from_iter([("id", column(task)), ("p", column(1))])?)?;
                shares.push(writer.finish()?);
            }
            start_statement(&mut transaction, &name, operation).await?.finish_with(shares).await?;
            transaction.commit().await
        };
        workspace.runtime.block_on(write).unwrap();
        workspace.hive.sql("DELETE FROM t WHERE id = 3");
        Player::new(workspace).play("holds t [[0, 1], [1, 1], [2, 1]]");
    }
}

/// Starts an overwrite or an ordinary statement on a table, as `operation` requires.
async fn start_statement<'a>(
    transaction: &'a mut hive_acid::Transaction,
    table: &hive_acid::TableName,
    operation: Operation,
) -> hive_acid::Result<hive_acid::Statement<'a>> {
    if operation == Operation::Overwrite {
        transaction.overwrite(table).await
    } else {
        transaction.statement(table).await
    }
}
