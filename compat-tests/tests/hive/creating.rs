//! A scenario about `load --create` when it creates a table and then fails to fill it. The load drops its table again,
//! but must not destroy rows that Hive has added in the meantime.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::probes::assert_has;
use crate::scenario::Scenario;

pub fn scenario() -> Scenario {
    let head = "feature Write: a failed `load --create` drops its table only if no one else has added rows";
    Scenario::of_code("failed-create", head, failed_create)
}

/// Starts a load that creates `table`, runs `meanwhile`, and then makes the load fail on a bad row. Returns the load's
/// error.
fn fail_after(workspace: &mut Workspace, table: &str, meanwhile: impl FnOnce(&mut Workspace)) -> String {
    let name = workspace.name(table);
    let arguments = ["load", &name.to_string(), "--create", "--schema", "id int", "--partitioned-by", "p int"];
    let mut load = workspace.command(&arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while workspace.runtime.block_on(workspace.warehouse.table(&name)).is_err() {
        assert_eq!(load.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(50));
    }
    meanwhile(workspace);
    load.stdin.take().unwrap().write_all(b"id,p\nbad,1\n").unwrap();
    let output = load.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// Proves that the failed load drops a table which Hive has only read, and keeps a table to which Hive has added rows.
fn failed_create(workspace: &mut Workspace) {
    let error = fail_after(workspace, "unused", |workspace| drop(workspace.hive.sql("SELECT * FROM unused")));
    assert_has(&error, "'bad' is not a valid int");
    assert_eq!(workspace.hive.sql("SHOW TABLES"), Vec::<Value>::new());

    let insert = |workspace: &mut Workspace, table: &str| {
        workspace.hive.sql(&format!("INSERT INTO {table} PARTITION (p = 1) VALUES (7)"));
    };
    let error = fail_after(workspace, "t", |workspace| insert(workspace, "t"));
    assert_eq!(workspace.hive.sql("SELECT * FROM t"), [json!([7, 1])]);
    assert_has(&error, "'bad' is not a valid int");
    assert_has(&error, "someone else has written to it");

    // The table is also kept if its only rows are in a partition outside the table's directory.
    fail_after(workspace, "u", |workspace| {
        insert(workspace, "u");
        let elsewhere = workspace.location("elsewhere");
        std::fs::rename(workspace.location("u").join("p=1"), &elsewhere).unwrap();
        workspace.hive.sql(&format!("ALTER TABLE u PARTITION (p = 1) SET LOCATION 'file:{}'", elsewhere.display()));
    });
    assert_eq!(workspace.hive.sql("SELECT * FROM u"), [json!([7, 1])]);
}
