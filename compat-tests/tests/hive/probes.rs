//! Helpers that the scenarios in Rust share: a small standard table, ways to observe it through Hive, and checks of a
//! command's output.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use hive_acid_suite::steps::Player;
use serde_json::{Map, Value, json};

use crate::judge::Workspace;

/// How many rows `load_with_fault` loads.
pub const ROWS: usize = 20_000;
const CREATE: &str = "CREATE TABLE t (id int, name string) CLUSTERED BY (id) INTO 1 BUCKETS STORED AS ORC \
    TBLPROPERTIES ('transactional' = 'true', 'orc.stripe.size' = '1024')";

/// Has Hive create the ACID table `t` with the one row `(0, 'hive')`. Returns the table's qualified name.
pub fn create_table_with_row(workspace: &mut Workspace) -> String {
    workspace.hive.sql(CREATE);
    workspace.hive.sql("INSERT INTO t VALUES (0, 'hive')");
    workspace.name("t").to_string()
}

/// Returns how many distinct ids Hive finds in `t`.
pub fn hive_count(workspace: &mut Workspace) -> Value {
    workspace.hive.sql("SELECT count(DISTINCT id) FROM t")[0][0].clone()
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must exit with status 1 and print one line to standard error. Returns that line.
pub fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && error.lines().count() == 1, "{}: {error}", output.status);
    error
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "'{words}' is not in: {text}");
}

/// Lists a directory with Hadoop's client. Maps each name to its mode, owner and group, as in `rw-rw---- etl users`.
pub fn entries(workspace: &mut Workspace, path: &str) -> Map<String, Value> {
    workspace.hive.request(json!({"op": "list", "path": path})).unwrap().as_object().unwrap().clone()
}

/// Loads `ROWS` rows into `t` with `command`, and runs `fault` halfway, once the load has begun to write its file.
/// Returns whether the load succeeded.
pub fn load_with_fault(workspace: &mut Workspace, mut command: Command, fault: impl FnOnce(&mut Workspace)) -> bool {
    let arguments = ["load", &workspace.name("t").to_string(), "/dev/stdin", "--no-header"];
    let mut load = command.args(arguments).stdin(Stdio::piped()).spawn().unwrap();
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

/// Runs each line of `steps` as a step of a scenario file.
pub fn play(workspace: &mut Workspace, steps: &str) {
    let mut player = Player::new(workspace);
    steps.lines().for_each(|step| player.play(step.trim()));
}

/// Adds a `--conf` to a command for each of these `KEY=VALUE` settings.
pub fn with_settings(mut command: Command, settings: &[impl AsRef<str>]) -> Command {
    command.args(settings.iter().flat_map(|setting| ["--conf", setting.as_ref()]));
    command
}
