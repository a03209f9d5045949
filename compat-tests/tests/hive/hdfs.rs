//! Scenarios about what HDFS does beyond a plain file system: files that are still open, encryption zones, erasure
//! coding, the loss of a node, and the change manager of Hive's replication.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use hive_acid::{Settings, Site, Warehouse};
use hive_acid_suite::hive::Generation::{Hive2, Hive4};
use hive_acid_suite::hive::Hive;
use hive_acid_suite::steps::Player;
use serde_json::json;

use crate::cluster::CHANGE_MANAGER;
use crate::judge::Workspace;
use crate::probes::{
    ROWS, assert_has, create_table_with_row, entries, error_of, hive_count, load_with_fault, output_of, play,
    with_settings,
};
use crate::relay::Relay;
use crate::scenario::Scenario;
use crate::setup::Setup::{self, Hdfs, HdfsWith, Kerberos, Libhdfs};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Storage: {feature}"), test).only_on(setups)
    };
    let with_logins = [Hdfs, Kerberos, Libhdfs];
    vec![
        scenario("open-stream", "a file that Hive's streaming client has open is read", &with_logins, open_stream),
        scenario(
            "synced-batch",
            "Hive and we read the open files of our batch",
            &[Hdfs, HdfsWith(Hive2)],
            synced_batch,
        )
        .long(),
        scenario("encryption-zone", "an encryption zone, with its key in a KMS", &with_logins, encryption_zone),
        scenario(
            "dead-data-node",
            "one dead DataNode of four fails none of 100 inserts",
            &[HdfsWith(Hive2)],
            dead_data_node,
        ),
        scenario("default-port", "a location without a port means 8020", &[Hdfs], default_port),
        scenario(
            "replication",
            "a source of replication gets checksums, and keeps removed files",
            &[HdfsWith(Hive4)],
            replication,
        ),
        scenario("erasure-coding", "erasure coding", &[Hdfs, Libhdfs], erasure_coding),
        scenario("name-node-failover", "the active NameNode is killed during a write", &with_logins, failover),
    ]
}

/// Proves that we read the committed rows of a file which Hive's streaming client still has open. The native client
/// needs WebHDFS for that, and refuses the table without it.
fn open_stream(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let mut streamer = workspace.judge.session();
    let metastore = match workspace.judge.setup.has_kerberos() {
        true => {
            let server = json!({"server": "kerberos", "protection": "privacy,authentication"});
            format!("thrift://{}", workspace.judge.start_server(server))
        }
        false => workspace.judge.metastore(),
    };
    let mut request = json!({"op": "stream", "metastore": metastore, "database": workspace.database, "table": "t"});
    request["columns"] = json!(["id", "name"]);
    let mut stream = |steps: &[&str]| {
        request["steps"] = json!(steps);
        streamer.request(request.clone()).unwrap();
    };
    let scan = ["scan", &table, "--format", "csv"];
    let rows = "id,name\n0,hive\n1,flushed\n2,later\n";
    stream(&["begin", "1,flushed", "commit", "begin", "2,later", "commit", "begin", "3,open"]);
    assert_eq!(workspace.run(&scan), rows);
    if workspace.judge.setup != Libhdfs {
        let error = error_of(&mut with_settings(workspace.command(&scan), &["dfs.webhdfs.enabled=false"]));
        assert_has(&error, "dfs.webhdfs.enabled is false");
    }
    stream(&["abort", "close"]);
    assert_eq!(workspace.run(&scan), rows);
}

/// Proves that each transaction of our streaming batch is visible once it has committed, while its file stays open.
fn synced_batch(workspace: &mut Workspace) {
    play(workspace, "hive CREATE TABLE t (id int) CLUSTERED BY (id) INTO 1 BUCKETS $acid");
    let mut settings = Settings::default();
    settings.site = Site::load(Some(&workspace.judge.cluster().conf_dir())).unwrap();
    let warehouse = workspace.runtime.block_on(Warehouse::connect(&workspace.judge.metastore(), settings)).unwrap();
    let table = workspace.runtime.block_on(warehouse.table(&workspace.name("t"))).unwrap();
    let mut writer = workspace.runtime.block_on(table.stream_writer()).unwrap().batch(5, Duration::from_secs(600));
    for (id, expected) in [(1, "[[1]]"), (2, "[[1], [2]]"), (3, "[[1], [2], [3]]")] {
        let rows = RecordBatch::try_from_iter([("id", Arc::new(Int32Array::from(vec![id])) as ArrayRef)]).unwrap();
        let mut transaction = writer.begin();
        workspace.runtime.block_on(async { transaction.write(&rows).await.and(transaction.commit().await) }).unwrap();
        play(workspace, &format!("holds t {expected}"));
    }
    play(workspace, "layout t delta_*");
    workspace.runtime.block_on(writer.close()).unwrap();
    play(workspace, "holds t [[1], [2], [3]]");
}

/// Applies a request of `Hdfs.java`, such as `encrypt`, to the database's directory, and then has Hive create `t` with
/// one row below it. Returns the table's qualified name.
fn in_special_directory(workspace: &mut Workspace, request: &str) -> String {
    workspace.judge.cluster().ask_hdfs(&format!("{request} {}", workspace.location("").display()));
    create_table_with_row(workspace)
}

/// Proves that Hive and we read each other's files in an encryption zone.
fn encryption_zone(workspace: &mut Workspace) {
    in_special_directory(workspace, "encrypt");
    play(workspace, "ours INSERT INTO t VALUES (1, 'ours')\nholds t [[0, \"hive\"], [1, \"ours\"]]");
    if workspace.judge.setup == Hdfs {
        // This HDFS has no HTTPS, so WebHDFS would send the rows of an open file in the clear.
        let mut player = Player::new(workspace);
        player.play("hive-streams t begin 2,open commit");
        player.play("fails 'this is an encryption zone' scan $db.t");
        player.play("hive-streams t close");
    }
}

/// Proves that writes succeed while the NameNode still puts a dead DataNode in three of four pipelines: 100 small ones,
/// and one of several blocks.
fn dead_data_node(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let cluster = workspace.judge.cluster();
    cluster.ask_hdfs("stop-data-node");
    let small = (1..=100).map(|id| format!("INSERT INTO {table} VALUES ({id}, 'ours');"));
    let large = format!(
        "INSERT INTO {table} SELECT pos + 101, sha2(concat('', pos), 512) \
         FROM (SELECT posexplode(split(space(49999), ' '))) n"
    );
    let command = workspace.command(&["sql", &(String::from_iter(small) + &large)]);
    let outcome = with_settings(command, &["dfs.replication=3", "dfs.blocksize=1048576"]).output().unwrap();
    cluster.ask_hdfs("start-data-node");

    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    assert_eq!(workspace.hive.sql("SELECT count(*), count(DISTINCT id) FROM t"), [json!([50_101, 50_101])]);
}

/// Proves that a NameNode without a port is asked at 8020. A relay listens there, on a loopback address of no other use.
fn default_port(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let site = Site::load(Some(&workspace.judge.cluster().conf_dir())).unwrap();
    Relay::at("127.0.80.20:8020", &site.get("dfs.namenode.rpc-address.cluster.n0").unwrap());
    let location = workspace.location("t").display().to_string().replace("//cluster/", "//127.0.80.20/");
    assert_eq!(workspace.run(&["scan", &location, "--snapshot", "all", "--format=csv"]), "id,name\n0,hive\n");
}

/// Proves that our events carry the checksums that Hadoop computes, and that the files which our cleaner removes are
/// kept by Hive's change manager, under those checksums.
fn replication(workspace: &mut Workspace) {
    play(
        workspace,
        "hive ALTER DATABASE $db SET DBPROPERTIES ('repl.source.for' = 'policy')\nhive CREATE TABLE t (id int) $acid",
    );
    let table = workspace.name("t").to_string();
    let insert =
        workspace.command(&["sql", &format!("INSERT INTO {table} VALUES (1); INSERT INTO {table} VALUES (2)")]);
    output_of(&mut with_settings(insert, &["hive.metastore.dml.events=true"]));

    let reported = workspace.hive.request(json!({"op": "checksums"})).unwrap();
    let ours = reported.as_object().unwrap().iter().filter(|(file, _)| file.contains(&workspace.database));
    let ours = Vec::from_iter(ours);
    assert_eq!(ours.len(), 2, "{reported}");
    for (file, checksum) in &ours {
        assert_eq!(workspace.hive.request(json!({"op": "checksum", "path": file})).unwrap()["names"][0], **checksum);
    }
    play(workspace, "run compact $db.t --major\nrun clean $db.t\nlayout t base_*\nholds t [[1], [2]]");
    let kept = entries(workspace, &format!("hdfs://cluster{CHANGE_MANAGER}"));
    for (_, checksum) in ours {
        assert!(kept.contains_key(&format!("bucket_00000_{}", checksum.as_str().unwrap())), "{kept:?}");
    }
}

/// Proves that Hive and we read each other's files in an erasure-coded directory.
fn erasure_coding(workspace: &mut Workspace) {
    in_special_directory(workspace, "erasure-code");
    // The rows are some megabytes that do not compress, so that a file spans the cells of both data blocks.
    workspace.hive.sql(
        "INSERT INTO t SELECT pos + 1, sha2(concat('', pos), 512) FROM (SELECT posexplode(split(space(49999), ' '))) n",
    );
    workspace.sql("INSERT INTO t SELECT id + 100000, reverse(name) FROM t");

    let query = "SELECT count(*), count(DISTINCT name), sum(length(name)), max(name) FROM t";
    let ours: Vec<_> = workspace.sql(query)[0].as_object().unwrap().values().cloned().collect();
    assert_eq!(ours[0], 100_002);
    assert_eq!(workspace.hive.sql(query), [json!(ours)]);
}

/// Proves that a load commits all its rows or none if the active NameNode is killed while it writes, and that the next
/// write succeeds.
fn failover(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    // The cluster has two NameNodes, so it can fail over only once.
    workspace.judge.stop_after_this_run();
    let kill = |workspace: &mut Workspace| workspace.judge.cluster().ask_hdfs("failover");
    let rows = if load_with_fault(workspace, workspace.command(&[""; 0]), kill) { ROWS + 1 } else { 1 };
    assert_eq!(hive_count(workspace), rows);

    workspace.sql("DELETE FROM t WHERE id = 0");
    assert_eq!(hive_count(workspace), rows - 1);
}
