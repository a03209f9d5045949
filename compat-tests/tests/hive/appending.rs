//! Scenarios in which our streaming writer and our upserts work on a table that Hive also uses. The streams from Kafka
//! are in `ingesting`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use hive_acid_suite::hive::Generation;
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::probes::create_table_with_row;
use crate::probes::play;
use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::of_code(
            "open-batch",
            "feature Stream: Hive reads the open files of a batch of transactions",
            open_batch,
        ),
        Scenario::of_code(
            "upsert-stream",
            "feature Stream: the index of keys follows Hive's changes and compactions",
            key_index_follows_hive,
        ),
        Scenario::of_code(
            "upsert-race",
            "feature Write: writers that upsert one new key leave one row\nalso postgres",
            upsert_race,
        ),
    ]
}

/// Proves that Hive reads each committed transaction of a streaming batch while the batch's files are still open, and
/// that it can delete from them and compact them once they are closed.
fn open_batch(workspace: &mut Workspace) {
    play(workspace, "hive CREATE TABLE t (id int) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 2 BUCKETS $acid");
    let writer = workspace.runtime.block_on(workspace.table("t").stream_writer()).unwrap();
    let mut writer = writer.batch(5, Duration::from_secs(600));
    let mut expected = Vec::new();
    for ids in [vec![1], vec![2, 3, 4, 5], vec![6, 7]] {
        let column = |value: fn(&i32) -> i32| Arc::new(Int32Array::from_iter_values(ids.iter().map(value))) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("id", column(|id| *id)), ("p", column(|id| id / 5))]).unwrap();
        let mut transaction = writer.begin();
        workspace.runtime.block_on(async { transaction.write(&rows).await.and(transaction.commit().await) }).unwrap();
        expected.extend(ids.iter().map(|id| json!([id, id / 5])));
        // After an `ours` step, `holds` also asks Hive's vectorized reader.
        play(workspace, &format!("ours SELECT 1\nholds t {}", Value::from(expected.clone())));
    }
    let deltas = Vec::from_iter(std::fs::read_dir(workspace.location("t").join("p=0")).unwrap().map(Result::unwrap));
    assert!(deltas.len() == 1 && deltas[0].path().join("bucket_00000_flush_length").exists());
    workspace.runtime.block_on(writer.close()).unwrap();
    play(
        workspace,
        "hive DELETE FROM t WHERE id IN (2, 6)\nsame t 5\nhive-compacts t major\nhive-cleans\nunchanged t\nrun check $db.t",
    );
}

/// Proves that a running upsert stream keeps its index of keys correct while Hive inserts, updates, deletes, compacts
/// and truncates the table.
fn key_index_follows_hive(workspace: &mut Workspace) {
    play(workspace, "hive CREATE TABLE t (id int, version int, name string) CLUSTERED BY (name) INTO 2 BUCKETS $acid");
    let name = workspace.name("t").to_string();
    let flags = ["stream", &name, "--key", "id", "--order-by", "version", "--max-records", "3", "--format", "jsonl"];
    let mut stream = workspace.command(&flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = stream.stdin.take().unwrap();
    let mut commits = BufReader::new(stream.stdout.take().unwrap()).lines();
    let mut upsert = |ids: [i32; 3], version: i32| {
        ids.iter().for_each(|id| writeln!(input, "{}", json!({"id": id, "version": version, "name": "ours"})).unwrap());
        let commit: Value = serde_json::from_str(&commits.next().unwrap().unwrap()).unwrap();
        ["inserted", "updated"].map(|key| commit[key].as_u64().unwrap())
    };
    assert_eq!(upsert([1, 2, 3], 1), [3, 0]);
    play(
        workspace,
        "hive INSERT INTO t VALUES (4, 1, 'hive')\nhive UPDATE t SET id = 5 WHERE id = 1\nhive DELETE FROM t WHERE id = 2",
    );
    assert_eq!(upsert([1, 2, 5], 2), [2, 1]);
    play(
        workspace,
        "hive UPDATE t SET version = 9 WHERE id = 3\nhive UPDATE t SET id = 6 WHERE id = 1\nhive-compacts t major\nhive-cleans",
    );
    assert_eq!(upsert([1, 3, 4], 3), [1, 1]);
    play(workspace, "hive-compacts t major\nhive-cleans");
    assert_eq!(upsert([2, 6, 7], 4), [1, 2]);
    let rows =
        [(1, 3), (2, 4), (3, 9), (4, 3), (5, 2), (6, 4), (7, 4)].map(|(id, version)| json!([id, version, "ours"]));
    play(workspace, &format!("holds t {}", Value::from(rows.to_vec())));
    if workspace.generation() != Generation::Hive2 {
        play(workspace, "hive TRUNCATE TABLE t");
        assert_eq!(upsert([1, 2, 3], 1), [3, 0]);
    }
    drop(input);
    assert!(stream.wait().unwrap().success());
}

/// Proves that four loads which upsert the same new key at once all succeed, and leave one row.
fn upsert_race(workspace: &mut Workspace) {
    let name = create_table_with_row(workspace);
    std::fs::write(workspace.scratch().join("new.csv"), "id,name\n1,ours\n").unwrap();
    let load = || workspace.command(&["load", &name, "new.csv", "--key", "id"]).stderr(Stdio::null()).spawn().unwrap();
    assert!([(); 4].map(|()| load()).into_iter().all(|mut load| load.wait().unwrap().success()));
    play(workspace, r#"holds t [[0, "hive"], [1, "ours"]]"#);
}
