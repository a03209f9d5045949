//! Scenarios about reaching a cluster: its transports, its failovers and its guards.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hive_acid::conformance::check_file_system;
use hive_acid::{Settings, Site, Storage};
use serde_json::{Value, json};

use crate::judge::{Generation, Setup};
use crate::scenario::{Body, Scenario};
use crate::workspace::Workspace;

const ROWS: usize = 20_000;
const CREATE: &str = "CREATE TABLE t (id int, name string) CLUSTERED BY (id) INTO 1 BUCKETS STORED AS ORC \
    TBLPROPERTIES ('transactional' = 'true', 'orc.stripe.size' = '1024')";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| Scenario {
        body: Body::Code(test),
        setups: setups.to_vec(),
        ..Scenario::parse(name, &format!("feature Cluster: {feature}"))
    };
    let (local, clusters) = (Generation::ALL.map(Setup::Local), [Setup::Hdfs, Setup::Kerberos]);
    vec![
        scenario("framed-compact", "a Metastore that is framed and compact", &local, framed_and_compact),
        scenario(
            "metastore-failover",
            "one of two Metastore addresses goes away during a write",
            &local[1..],
            metastore_failover,
        ),
        scenario("name-node-failover", "the active NameNode stops during a write", &clusters, name_node_failover),
        scenario("file-system", "HDFS does what a local file system does", &clusters[..1], file_system),
        scenario("modes", "our files get the table's group and mode, and a stranger is refused", &clusters[..1], modes),
        scenario(
            "open-stream",
            "a file that a stream has open is an error until it is closed",
            &clusters[..1],
            open_stream,
        ),
        scenario(
            "logins",
            "a keytab works; no ticket, an expired one and a wrong principal are told apart",
            &clusters[1..],
            logins,
        ),
    ]
}

fn with_row(workspace: &mut Workspace) -> String {
    workspace.hive.sql(CREATE);
    workspace.hive.sql("INSERT INTO t VALUES (0, 'hive')");
    workspace.name("t").to_string()
}

fn hives_count(workspace: &mut Workspace) -> Value {
    workspace.hive.sql("SELECT count(DISTINCT id) FROM t")[0][0].clone()
}

fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && error.lines().count() == 1, "{error}");
    error
}

fn entries(workspace: &mut Workspace, path: &str) -> serde_json::Map<String, Value> {
    workspace.hive.request(json!({"op": "list", "path": path})).unwrap().as_object().unwrap().clone()
}

/// Runs `fault` when a load has begun to write its file, and tells whether the load succeeded.
fn load_around(workspace: &mut Workspace, mut command: Command, fault: impl FnOnce(&Workspace)) -> bool {
    let mut load: Child = command
        .args(["load", &workspace.name("t").to_string(), "/dev/stdin", "--no-header"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = load.stdin.take().unwrap();
    let rows = |ids: std::ops::RangeInclusive<usize>| ids.map(|id| format!("{id},name {id}\n")).collect::<String>();
    input.write_all(rows(1..=ROWS / 2).as_bytes()).unwrap();
    let table = workspace.location("t").display().to_string();
    let is_writing = (0..300).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        entries(workspace, &table).keys().any(|name| name.starts_with("_hive_acid_txn"))
    });
    assert!(is_writing);
    fault(workspace);
    let _ = input.write_all(rows(ROWS / 2 + 1..=ROWS).as_bytes());
    drop(input);
    load.wait().unwrap().success()
}

fn framed_and_compact(workspace: &mut Workspace) {
    let (table, uri) = (with_row(workspace), workspace.judge.other_metastore());
    let flags =
        ["hive.metastore.thrift.framed.transport.enabled=true", "metastore.thrift.compact.protocol.enabled=true"];
    let scan = ["scan", &table, "--format", "csv", "--metastore", &uri];

    assert_eq!(workspace.run(&[&scan[..], &["--conf", flags[0], "--conf", flags[1]]].concat()), "id,name\n0,hive\n");
    assert!(error_of(&mut workspace.command(&[&scan[..], &["--conf", flags[0]]].concat())).contains(&uri));
}

/// Both addresses lead to Hive's one Metastore, as two instances lead to one database.
fn metastore_failover(workspace: &mut Workspace) {
    with_row(workspace);
    let (first, second) = (TcpListener::bind("127.0.0.1:0").unwrap(), workspace.judge.metastore());
    let uris = format!("thrift://{},{second}", first.local_addr().unwrap());
    let relayed = Arc::new(Mutex::new(Some(Vec::<TcpStream>::new())));
    let open = Arc::clone(&relayed);
    std::thread::spawn(move || {
        for client in first.incoming().map(Result::unwrap) {
            let mut open = open.lock().unwrap();
            let Some(open) = open.as_mut() else { return };
            let server = TcpStream::connect(second.trim_start_matches("thrift://")).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
            open.extend([client, server]);
        }
    });

    let loaded = load_around(workspace, workspace.command(&["--metastore", &uris]), |_| {
        let sockets = relayed.lock().unwrap().take().unwrap();
        assert!(!sockets.is_empty());
        sockets.iter().for_each(|socket| socket.shutdown(Shutdown::Both).unwrap());
    });

    assert_eq!((loaded, hives_count(workspace)), (true, json!(ROWS + 1)));
}

fn name_node_failover(workspace: &mut Workspace) {
    with_row(workspace);
    let stop = |workspace: &Workspace| workspace.judge.cluster.as_ref().unwrap().stop_active_name_node();
    let rows = if load_around(workspace, workspace.command(&[""; 0]), stop) { ROWS + 1 } else { 1 };
    assert_eq!(hives_count(workspace), rows);

    workspace.sql("DELETE FROM t WHERE id = 0");
    assert_eq!(hives_count(workspace), rows - 1);
}

fn file_system(workspace: &mut Workspace) {
    let mut settings = Settings::default();
    settings.site = Site::load(Some(&workspace.judge.directory().join("conf"))).unwrap();
    check_file_system(&Storage::new(&settings), &"hdfs://cluster/tmp/conformance".parse().unwrap());
}

fn modes(workspace: &mut Workspace) {
    let (name, table) = (with_row(workspace), workspace.location("t").display().to_string());
    workspace.sql("INSERT INTO t VALUES (1, 'etl')");
    assert!(
        workspace.command(&["compact", &name, "--major"]).env("HADOOP_USER_NAME", "hdfs").status().unwrap().success()
    );

    for (directory, owner) in [("delta_0000002_0000002_0000", "etl"), ("base_0000002", "hive")] {
        assert_eq!(entries(workspace, &table)[directory], format!("rwxrwx--- {owner} users"));
        assert_eq!(
            entries(workspace, &format!("{table}/{directory}"))["bucket_00000"],
            format!("rw-rw---- {owner} users")
        );
    }
    let error = error_of(workspace.command(&["scan", &name]).env("HADOOP_USER_NAME", "stranger"));
    assert!(error.contains(&table) && error.contains("Permission denied: user=stranger"), "{error}");
}

fn open_stream(workspace: &mut Workspace) {
    let (table, mut streamer) = (with_row(workspace), workspace.judge.session());
    let mut stream = |steps: &[&str]| {
        streamer
            .request(
                json!({"op": "stream", "database": workspace.database, "table": "t", "columns": [], "steps": steps}),
            )
            .unwrap();
    };
    stream(&["begin", "1,flushed", "commit"]);
    assert!(error_of(&mut workspace.command(&["scan", &table])).contains("a streaming writer has open"));
    stream(&["close"]);
    assert_eq!(workspace.run(&["scan", &table, "--format", "csv"]), "id,name\n0,hive\n1,flushed\n");
}

fn logins(workspace: &mut Workspace) {
    let (table, directory) = (with_row(workspace), workspace.judge.directory());
    let scan = |flags: &[&str], ticket: &str| {
        let mut command = workspace.command(&[&["scan", &table, "--format", "csv"], flags].concat());
        command.env("KRB5CCNAME", directory.join(ticket));
        command
    };
    let keytab = directory.join("etl.keytab").display().to_string();
    let (with_keytab, unencrypted) =
        (["--keytab", &keytab, "--principal", "etl@TEST"], ["--conf", "hadoop.rpc.protection=authentication"]);
    for mut command in [scan(&with_keytab, "none"), scan(&unencrypted, "ticket")] {
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "id,name\n0,hive\n", "{output:?}");
    }

    workspace.sql("CREATE TABLE ours (id int)");
    let described =
        Value::from(workspace.judge.session().sql(&format!("DESCRIBE FORMATTED {}", workspace.name("ours"))));
    assert!(
        described
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row.to_string().contains("Owner:") && row.to_string().contains("etl")),
        "{described}"
    );

    for (flags, ticket, words) in [
        (&[][..], "none", "No Kerberos credentials"),
        (&[], "expired-ticket", "expired"),
        (&["--conf", "hive.metastore.kerberos.principal=hvie/_HOST@TEST"], "ticket", "hvie/localhost@TEST not found"),
        (&["--conf", "hive.metastore.kerberos.principal=hdfs/_HOST@TEST"], "ticket", "GSS initiate failed"),
        (&["--conf", "hadoop.rpc.protection=integrity"], "ticket", "it offers only authentication,privacy"),
        (&["--keytab", &keytab, "--principal", "hive/localhost@TEST"], "ticket", "with the keytab failed"),
    ] {
        let error = error_of(&mut scan(flags, ticket));
        assert!(error.contains(words), "{error}");
    }
}
