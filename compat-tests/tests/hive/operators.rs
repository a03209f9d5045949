//! Scenarios about the two tools that an operator runs to check a cluster: `hive-acid doctor` and `hive-acid-suite`.
//! The scenarios run on the setups with HDFS or S3, which are configured by site files as a real cluster is.

use std::process::{Command, Stdio};
use std::time::Duration;

use hive_acid_suite::hive::Hive;
use hive_acid_suite::script::Script;
use hive_acid_suite::workspace::json_lines;
use serde_json::{Value, json};

use crate::cluster::SECRET_KEY;
use crate::judge::Workspace;
use crate::probes::{assert_has, create_table_with_row, entries, error_of, hive_count};
use crate::scenario::Scenario;
use crate::setup::Setup::{Hdfs, Kerberos, S3};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::of_code("doctor", "feature Tools: `doctor` finds each fault, and shows no secret", doctor)
            .differs_on("kerberos s3")
            .only_on(&[Hdfs, Kerberos, S3]),
        Scenario::of_code("own-cluster", "feature Tools: `hive-acid-suite` on a real HiveServer2", site_cluster)
            .only_on(&[Hdfs, Kerberos]),
    ]
}

/// Runs `doctor`, and checks that it has a finding with this check, this status and these words. The exit status must
/// match, every finding that is not `ok` must have a fix, and the S3 secret must not appear.
#[track_caller]
pub fn assert_finds(command: &mut Command, [check, status, words]: [&str; 3]) {
    let output = command.args(["--format", "jsonl"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let findings = json_lines(&text);
    let is_expected = |finding: &Value| {
        finding["check"] == check && finding["status"] == status && finding.to_string().contains(words)
    };
    assert!(findings.iter().any(is_expected) && !text.contains(SECRET_KEY), "{text}");
    assert!(findings.iter().all(|finding| (finding["status"] == "ok") == finding["fix"].is_null()), "{text}");
    assert_eq!(output.status.code(), Some(i32::from(status == "failed")), "{text}");
}

/// Proves that `doctor` reports each fault of configuration, login and permissions, and leaves no file in the table.
fn doctor(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let directory = workspace.judge.directory();
    let doctor = |flags: &[&str]| workspace.command(&[&["doctor", &table], flags].concat());
    assert_finds(
        &mut doctor(&[]),
        ["configuration", "ok", &format!(r#""source":"{}/conf/hive-site.xml""#, directory.display())],
    );
    assert_finds(&mut doctor(&[]), ["permissions", "ok", "written and removed"]);
    assert_finds(&mut doctor(&["--conf", "hive-acid.capability.write_ids=true"]), ["capabilities", "ok", "--conf"]);
    assert_finds(&mut doctor(&["--conf", "hive.txn.manager=DummyTxnManager"]), ["transactions", "warning", "Dummy"]);
    assert_finds(&mut doctor(&[]), ["compaction", "warning", "initiator is off"]);
    assert_finds(&mut workspace.command(&["doctor", "missing"]), ["table", "failed", "does not exist"]);
    let ranger = "hive.security.authorization.manager=org.apache.ranger.authorization.hive.authorizer.RangerHiveAuthorizerFactory";
    assert_finds(&mut doctor(&["--conf", ranger]), ["ranger", "warning", "row filters, column masks"]);
    assert_finds(
        &mut doctor(&["--conf", "ssl.client.truststore.password=x"]),
        ["secrets", "warning", "given by --conf"],
    );
    let unused = format!("thrift://localhost:{}", crate::containers::free_ports::<1>()[0]);
    assert_finds(&mut doctor(&["--metastore", &unused]), ["metastore", "failed", &unused]);
    match workspace.judge.setup {
        Kerberos => {
            assert_finds(&mut doctor(&[]), ["ticket", "ok", "etl@TEST"]);
            assert_finds(&mut doctor(&[]), ["proxy user", "warning", "etl cannot act as hive"]);
            assert_finds(doctor(&[]).env("KRB5CCNAME", directory.join("none")), ["ticket", "failed", "kinit"]);
            assert_finds(
                doctor(&[]).env("KRB5CCNAME", directory.join("expired-ticket")),
                ["ticket", "failed", "expired"],
            );
        }
        Hdfs => {
            assert_finds(&mut doctor(&[]), ["proxy user", "warning", "hadoop.proxyuser.etl"]);
            assert_finds(doctor(&[]).env("HADOOP_USER_NAME", "hive"), ["proxy user", "ok", "owner"]);
            assert_finds(
                doctor(&[]).env("HADOOP_USER_NAME", "stranger"),
                ["file system", "failed", "Permission denied"],
            );
        }
        _ => assert_finds(&mut doctor(&[]), ["configuration", "ok", "fs.s3a.secret.key=(hidden)"]),
    }
    let location = workspace.location("t").display().to_string();
    assert!(entries(workspace, &location).keys().all(|name| !name.starts_with("_hive_acid")));
}

/// Proves that `hive-acid-suite` passes against a real HiveServer2, refuses a database that has tables, reports a
/// broken binary as failed, and leaves its database empty.
fn site_cluster(workspace: &mut Workspace) {
    let judge = workspace.judge;
    let database = workspace.database.clone();
    let address = judge.start_server(json!({"server": "hiveserver2"}));
    // With Kerberos, every scenario runs, as each name has a hyphen. One scenario is enough to test the plain login.
    let (login, only) = if judge.setup == Kerberos { (";principal=hive/_HOST@TEST", "-") } else { ("", "write-plain") };
    let junit = workspace.scratch().join("junit.xml");
    let suite = |flags: &[&str]| {
        let mut command = judge.edge_command("hive-acid-suite");
        command.args(["--jdbc-url", &format!("jdbc:hive2://{address}/default{login}"), "--database", &database]);
        command.arg("--junit").arg(&junit).args(flags).env("PATH", "/usr/bin:/bin");
        command
    };
    let counts = || {
        let text = std::fs::read_to_string(&junit).unwrap();
        let report = roxmltree::Document::parse(&text).unwrap();
        ["tests", "failures"].map(|name| report.root_element().attribute(name).unwrap().parse::<usize>().unwrap())
    };

    create_table_with_row(workspace);
    assert_has(&error_of(&mut suite(&[])), "must be empty");
    assert_eq!(hive_count(workspace), 1);
    workspace.hive.sql("DROP TABLE t");

    let mut run = suite(&["--only", only]).stdout(Stdio::piped()).spawn().unwrap();
    while run.try_wait().unwrap().is_none() {
        // A real cluster runs its worker and its cleaner all the time, but a judge runs them only on request.
        ["worker", "cleaner"].into_iter().for_each(|op| drop(workspace.hive.request(json!({"op": op})).unwrap()));
        std::thread::sleep(Duration::from_secs(1));
    }
    let output = run.wait_with_output().unwrap();
    let matrix = String::from_utf8(output.stdout).unwrap();
    let expected = Script::all().filter(|script| script.runs_on("own-cluster") && script.name.contains(only)).count();
    assert!(output.status.success() && matrix.starts_with("# hive-acid on Hive 3.1.3"), "{matrix}");
    assert_eq!((matrix.matches("| yes |").count(), counts()), (expected, [expected, 0]));
    if judge.setup == Kerberos {
        let manual = include_str!("../../../docs/own-cluster.md");
        let sample = manual.split("```text\n").nth(1).unwrap().split('…').next().unwrap();
        sample.lines().for_each(|line| assert_has(&matrix, line));
    }

    // A binary that does nothing must not pass.
    let broken = suite(&["--only", "write-plain", "--binary", "/bin/true"]).output().unwrap();
    assert_eq!((broken.status.code(), counts()), (Some(1), [1, 1]));
    assert_has(&String::from_utf8_lossy(&broken.stdout), "**failed**");
    assert_eq!(workspace.hive.sql("SHOW TABLES"), Vec::<Value>::new());
    assert!(entries(workspace, &workspace.location("").display().to_string()).is_empty());
    workspace.hive.request(json!({"op": "kill"})).unwrap();
}
