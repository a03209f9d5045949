//! Scenarios about the contract of every file system, and about the modes and the owners of our files. `cluster` starts
//! the servers.

use std::process::Command;

use hive_acid::conformance::check_file_system;
use hive_acid::{Settings, Site, Storage};
use hive_acid_suite::hive::Hive;
use serde_json::json;

use crate::judge::Workspace;
use crate::probes::{create_table_with_row, entries, error_of, hive_count, output_of};
use crate::scenario::Scenario;
use crate::setup::Setup;
use crate::setup::Setup::{Gcs, Hdfs, Kerberos, Libhdfs, S3};

/// The variable that makes this test program check the file system at that URI, instead of running trials.
const ROOT_VARIABLE: &str = "HIVE_ACID_CONFORMANCE_ROOT";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Storage: {feature}"), test).only_on(setups)
    };
    vec![
        scenario(
            "file-system",
            "it does what a local file system does; HDFS also as viewfs",
            &[Hdfs, Libhdfs, S3, Gcs],
            conforms,
        )
        .differs_on("s3"),
        scenario("modes", "our files get the table's group and mode, and a stranger is refused", &[Hdfs], modes),
        scenario("umask", "a migration's files follow the umask, not the directory above them", &[Hdfs], umask),
        scenario("owner", "compaction and cleaning act as the table's owner", &[Hdfs, Kerberos], owner),
    ]
}

/// Proves that HDFS, viewfs, S3 and GCS pass the conformance suite of the `FileSystem` trait.
fn conforms(workspace: &mut Workspace) {
    let roots: &[&str] = match workspace.judge.setup {
        S3 => &["s3a://tables/conformance"],
        Gcs => &["gs://open/conformance"],
        _ => &["hdfs://cluster/tmp/conformance", "viewfs://mounts/scratch/conformance"],
    };
    for root in roots {
        assert_conforms(&format!("{root}{}", workspace.judge.database_suffix), |command| {
            workspace.judge.on_edge(command)
        });
    }
}

/// Runs the conformance suite at `root`. Kerberos and the JVM are configured by environment variables, so it runs in a
/// child process, whose environment `on_edge` sets.
pub fn assert_conforms(root: &str, on_edge: impl Fn(Command) -> Command) {
    let mut command = on_edge(Command::new(std::env::current_exe().unwrap()));
    assert_eq!(output_of(command.env(ROOT_VARIABLE, root)), "it conforms\n");
}

/// Runs the conformance suite if `assert_conforms` has started this process for it, and returns whether it has.
pub fn check_if_asked() -> bool {
    let Ok(root) = std::env::var(ROOT_VARIABLE) else { return false };
    let mut settings = Settings::default();
    settings.site = Site::load(None).unwrap();
    check_file_system(&Storage::new(&settings), &root.parse().unwrap());
    println!("it conforms");
    true
}

/// Proves that our deltas and bases get the table's group and mode, that a superuser's compaction leaves its files to
/// the table's owner, and that a user outside the group gets an error which names the table.
fn modes(workspace: &mut Workspace) {
    let name = create_table_with_row(workspace);
    let table = workspace.location("t").display().to_string();
    workspace.sql("INSERT INTO t VALUES (1, 'etl')");
    output_of(workspace.command(&["compact", &name, "--major"]).env("HADOOP_USER_NAME", "hdfs"));

    for (directory, owner) in [("delta_0000002_0000002_0000", "etl"), ("base_0000002", "hive")] {
        assert_eq!(entries(workspace, &table)[directory], format!("rwxrwx--- {owner} users"));
        let files = entries(workspace, &format!("{table}/{directory}"));
        assert_eq!(files["bucket_00000"], format!("rw-rw---- {owner} users"));
    }
    let error = error_of(workspace.command(&["scan", &name]).env("HADOOP_USER_NAME", "stranger"));
    assert!(error.contains(&table) && error.contains("Permission denied: user=stranger"), "{error}");
}

/// Proves that a migration's files and directories follow the configured umask, and do not inherit the mode of the
/// directory above them. The cluster's umask is 007, and everyone may write its `/tmp`.
fn umask(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let cases = [
        ("parquet", "fs.permissions.umask-mode=007", "rwxrwx---", "rw-rw----"),
        ("delta", "fs.permissions.umask-mode=", "rwxr-xr-x", "rw-r--r--"),
        ("iceberg", "fs.permissions.umask-mode=u=rwx,g=rx,o=", "rwxr-x---", "rw-r-----"),
    ];
    for (format, setting, of_directories, of_files) in cases {
        let name = format!("{}_{format}", workspace.database);
        let root = format!("hdfs://cluster/tmp/{name}");
        // Hive lists the modes for the test. Hive has access because it is in `users`, which is the group of `/tmp`.
        workspace.run(&["migrate", &table, &root, "--to", format, "--conf", setting]);
        assert_eq!(entries(workspace, "hdfs://cluster/tmp")[&name], format!("{of_directories} etl users"));
        let mut directories = vec![root];
        let mut files = 0;
        while let Some(directory) = directories.pop() {
            for (name, status) in entries(workspace, &directory) {
                if status == format!("{of_directories} etl users") {
                    directories.push(format!("{directory}/{name}"));
                } else {
                    assert_eq!(status, format!("{of_files} etl users"), "{directory}/{name}");
                    files += 1;
                }
            }
        }
        assert!(files >= 2, "{format} has {files} files");
    }
}

/// Proves that compaction and cleaning impersonate the table's owner. Both run as `hive`, which is a proxy user but not
/// a superuser, and so could not change a file's owner afterwards.
fn owner(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)");
    let name = workspace.name("t").to_string();
    let table = workspace.location("t").display().to_string();
    let keytab = workspace.judge.directory().join("hive.keytab").display().to_string();
    for work in [&["compact", &name, "--major"][..], &["clean", &name]] {
        match workspace.judge.setup {
            Kerberos => {
                output_of(workspace.command(work).args(["--keytab", &keytab, "--principal", "hive/localhost@TEST"]))
            }
            _ => output_of(workspace.command(work).env("HADOOP_USER_NAME", "hive")),
        };
    }
    assert_eq!(json!(entries(workspace, &table)), json!({"base_0000002": "rwxrwx--- etl users"}));
    assert_eq!(hive_count(workspace), 2);
}
