//! Tests of `register`, which makes an existing table directory a table of the embedded warehouse. Most use the
//! fixtures that Hive wrote. A registered table must give Hive's rows and take new writes in its existing format and
//! buckets, and a description that would give wrong rows must be refused.

use serde_json::{Value, json};

use crate::fixtures::Fixture;
use crate::sandbox::{Sandbox, files, json_lines};

/// Copies the named fixture to the directory `rescued`, and registers it as the table `t`.
fn register(name: &str, flags: &[&str]) -> (Sandbox, Fixture) {
    let sandbox = Sandbox::new();
    let fixture = Fixture::named(name);
    sandbox.copy(&fixture.table, "rescued");
    sandbox.ok(&[&fixture.described(&["register", "t", "rescued"]), flags].concat());
    (sandbox, fixture)
}

#[test]
fn a_registered_table_gives_hives_answer_and_keeps_its_files() {
    for (name, _) in Fixture::all() {
        let (sandbox, fixture) = register(&name, &[]);
        assert_eq!(sandbox.scan(&["t", "--row-ids"]), fixture.answer, "{name}");
        assert_eq!(sandbox.sql("SELECT count(*) FROM t; DROP TABLE t"), fixture.answer.len().to_string());
        assert_eq!(files(&sandbox.path("rescued")), files(&fixture.table));
    }
}

#[test]
fn new_writes_go_above_the_old_ones_and_into_hives_buckets() {
    let (sandbox, fixture) = register("hive-3.1-partitioned", &["--clustered-by", "id", "--buckets", "2"]);
    sandbox.sql("INSERT INTO t SELECT id, 'copy', '2030-01-01' FROM t");
    sandbox.ok(&["compact", "t", "--major"]);
    sandbox.ok(&["clean", "t"]);

    let (copies, old): (Vec<Value>, Vec<Value>) =
        sandbox.scan(&["t", "--row-ids"]).into_iter().partition(|row| row["name"] == "copy");
    assert_eq!(old, fixture.answer);
    let id_and_bucket = |row: &Value| (row["id"].clone(), row["row__id"]["bucketid"].clone());
    assert_eq!(copies.iter().map(id_and_bucket).collect::<Vec<_>>(), old.iter().map(id_and_bucket).collect::<Vec<_>>());
    assert_eq!(copies[0]["row__id"]["writeid"], 5);
}

/// Runs a major compaction of `t` in which no stripe is too small to be copied, and returns the number of copied rows.
fn copied_rows(sandbox: &Sandbox) -> u64 {
    sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('orc.stripe.size' = '8')");
    let report = json_lines(&sandbox.ok(&["compact", "t", "--major", "--verify", "full", "--format", "jsonl"]));
    report.iter().map(|partition| partition["copied_rows"].as_u64().unwrap()).sum()
}

#[test]
fn a_compaction_copies_the_unchanged_stripes_of_each_hive() {
    // Each file has one stripe. These are the rows in Hive 2's base, all live rows of Hive 3, and the rows in the delta
    // of Hive 4, whose base has a deleted row.
    for (name, unchanged) in [("hive-2.3-upgradable", 3), ("hive-3.1-partitioned", 3), ("hive-4.1-compacted", 2)] {
        let (sandbox, fixture) = register(name, &[]);
        assert_eq!(copied_rows(&sandbox), unchanged, "{name}");
        assert_eq!(sandbox.scan(&["t", "--row-ids"]), fixture.answer, "{name}");
        sandbox.ok(&["check", "t"]);
    }
}

#[test]
fn a_compaction_copies_no_stripe_that_has_the_columns_in_another_order() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE source (a int, b int); INSERT INTO source VALUES (1, 2)");
    sandbox.copy(&sandbox.path("w/source"), "rescued");
    sandbox.ok(&["register", "t", "rescued", "--schema", "b int, a int", "--snapshot", "1"]);
    sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('orc.force.positional.evolution' = 'false')");
    assert_eq!(copied_rows(&sandbox), 0);
    assert_eq!(sandbox.scan(&["t"]), [json!({"a": 1, "b": 2})]);
}

#[test]
fn a_table_of_hive_2_is_written_in_hive_2s_format() {
    let (sandbox, fixture) = register("hive-2.3-updates", &[]);
    sandbox.sql("UPDATE t SET name = 'new'");
    let mut expected = fixture.answer;
    expected.iter_mut().for_each(|row| row["name"] = json!("new"));
    assert_eq!(sandbox.scan(&["t", "--row-ids"]), expected);
}

#[test]
fn writes_above_the_snapshot_become_aborted() {
    let sandbox = Sandbox::new();
    let fixture = Fixture::named("hive-3.1-partitioned");
    sandbox.copy(&fixture.table, "rescued");
    assert!(sandbox.run(&["register", "t", "rescued", "--snapshot", "1"]).stderr.starts_with("warning: 3 write ids"));

    sandbox.ok(&["clean", "t"]);
    assert_eq!(
        sandbox.scan(&["t", "--where", "id < 3", "--columns", "name"]),
        [json!({"name": "a"}), json!({"name": "b"})]
    );
    assert!(files(&sandbox.path("rescued")).iter().all(|file| file.contains("/delta_0000001_")));
}

#[test]
fn what_would_give_wrong_rows_is_refused() {
    let (sandbox, fixture) = register("hive-2.3-updates", &[]);
    assert!(
        sandbox
            .error(&fixture.described(&["register", "twice", "rescued/../rescued"]))
            .contains("default.t has its files here")
    );

    sandbox.copy(&Fixture::named("hive-3.1-partitioned").table, "bucketed");
    assert!(
        sandbox
            .error(&["register", "u", "bucketed", "--snapshot", "all", "--clustered-by", "id", "--buckets", "64"])
            .contains("buckets")
    );
    sandbox.copy(&Fixture::named("hive-4.1-compacted").table, "compacted");
    assert!(sandbox.error(&["register", "u", "compacted", "--snapshot", "1"]).contains("newer than the snapshot"));
}

#[test]
fn changes_go_to_a_partition_however_its_directory_is_spelled() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE s (id int); INSERT INTO s VALUES (1)");
    for partition in ["P=x/n=01", "p=a:b/n=1.25", "p=a%20b/n=none"] {
        sandbox.copy(&sandbox.path("w/s"), &format!("rescued/{partition}"));
    }
    sandbox.ok(&["register", "t", "rescued", "--snapshot", "all", "--partitioned-by", "p string, n decimal(3,1)"]);

    sandbox.sql("UPDATE t SET id = 2 WHERE n > 0; INSERT OVERWRITE TABLE t VALUES (3, 'a b', NULL)");

    assert_eq!(sandbox.sql("SELECT * FROM t ORDER BY id, n"), "1,a b,\n2,x,1.0\n2,a:b,1.3\n3,a b,");
}

#[test]
fn an_overwrite_in_hive_2s_format_replaces_a_partition_that_it_has_not_read() {
    let sandbox = Sandbox::new();
    let fixture = Fixture::named("hive-2.3-updates");
    ["rescued/p=1", "rescued/p=2"].iter().for_each(|partition| sandbox.copy(&fixture.table, partition));
    sandbox.ok(&fixture.described(&["register", "t", "rescued"]));

    sandbox.sql("INSERT OVERWRITE TABLE t PARTITION (p = '2') SELECT 99, max(name) FROM t WHERE p = '1'");
    assert_eq!(sandbox.sql("SELECT id FROM t WHERE p = '2'"), "99");
    assert_eq!(sandbox.sql("TRUNCATE TABLE t; SELECT count(*) FROM t"), "0");
}
