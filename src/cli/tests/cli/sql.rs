use serde_json::json;

use crate::sandbox::Sandbox;

fn with_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id int, name varchar(3)) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 2 BUCKETS; INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 2)");
    sandbox
}

const ALL: &str = "SELECT * FROM t ORDER BY id";

#[test]
fn subqueries_decide_which_rows_change() {
    let sandbox = with_rows();
    sandbox.sql("CREATE DATABASE d; CREATE TABLE d.s (id int); INSERT INTO d.s VALUES (2), (3)");
    sandbox.sql("UPDATE t x SET name = 'new' WHERE EXISTS (SELECT * FROM d.s WHERE s.id = x.id AND s.id < 3)");
    sandbox.sql("DELETE FROM t WHERE id NOT IN (SELECT id FROM d.s)");
    sandbox.sql("UPDATE t SET name = (SELECT max(id) FROM d.s) WHERE p = 2");
    sandbox.sql("DELETE FROM t WHERE id IN (SELECT id FROM t WHERE id > 9)");
    assert_eq!(sandbox.sql(ALL), "2,new,1\n3,3,2");
}

#[test]
fn a_statement_that_cannot_be_done_exactly_changes_nothing() {
    let sandbox = with_rows();
    for (statement, error) in [
        ("INSERT INTO t VALUES (4, 'd', 1), (5, 'long', 1)", "row 2, column name: 'long' is too long for varchar(3)"),
        ("INSERT INTO t VALUES (5000000000, 'd', 1)", "row 1, column id: 5000000000 does not fit int"),
        ("INSERT INTO t VALUES (4, 'd')", "row 1 has 2 values for 3 columns"),
        ("INSERT INTO t (id) VALUES (4)", "the rows lack column p"),
        ("INSERT INTO t PARTITION (p = 'x') VALUES (4, 'd')", "column p: 'x' is not a valid int"),
        ("UPDATE t SET name = concat(name, 'xyz')", "column name: '"),
        ("UPDATE t SET id = 9", "id is a bucket column, which UPDATE cannot change"),
        ("UPDATE t SET p = 9", "p is a partition column, which UPDATE cannot change"),
        ("UPDATE t SET name = 'a', name = 'b'", "column name is given twice"),
        ("UPDATE t SET name = max(name)", ""),
        ("DELETE FROM t LIMIT 1", "syntax error: Expected: the end of the statement, found: LIMIT"),
        ("DELETE FROM t WHER id = 1", "syntax error"),
        ("DELETE FROM t WHERE nmae = 'a'", "No field named nmae"),
        ("DELETE FROM t WHERE name <> '${name}'", "the variable name has no value"),
        ("DELETE FROM t WHERE name <> 'it''s'", "line 1: Hive 2 and 3 drop a doubled quote"),
        ("DELETE FROM t WHERE greatest(id, 1) > 0", "the function greatest with 2 arguments is not supported"),
        ("CREATE TABLE u (id int) STORED AS PARQUET", "creating a table STORED AS PARQUET is not supported"),
        ("CREATE TABLE u (id int, ID string)", "default.u: there are two columns named id"),
        (
            "CREATE TABLE u (ts timestamp) CLUSTERED BY (ts) INTO 2 BUCKETS",
            "default.u: bucketing by a column of type timestamp is not supported",
        ),
        ("CREATE TABLE u (id int) TBLPROPERTIES ('orc.compress' = 'zip')", "default.u: orc.compress cannot be 'zip'"),
        ("GRANT ALL", "a statement that starts with 'GRANT ALL' is not supported"),
    ] {
        let found = sandbox.error(&["sql", statement]);
        assert!(found.starts_with(error), "{statement}: {found}");
    }
    assert_eq!(sandbox.sql(ALL), "1,a,1\n2,b,1\n3,c,2");
    assert_eq!(sandbox.sql("SHOW TABLES"), "t");
}

#[test]
fn a_scripts_error_names_its_statement_and_those_before_it_stand() {
    let sandbox = with_rows();
    let error = sandbox.error(&[
        "sql",
        "DELETE FROM t WHERE name = ';' OR id = 1; -- a comment; with ${nothing}\n\nDELETE FROM u; DELETE FROM t"
            .replace("; --", ";\n--")
            .as_str(),
    ]);
    assert!(error.starts_with("statement 2 (line 4, DELETE FROM u …): table default.u does not exist"), "{error}");
    assert_eq!(sandbox.sql(ALL), "2,b,1\n3,c,2");
}

#[test]
fn dry_runs_and_row_limits_change_nothing() {
    let sandbox = with_rows();
    let dry = sandbox
        .run(&["sql", "--dry-run", "--hivevar", "p=1", "DELETE FROM t WHERE p = ${hivevar:p}; DROP TABLE t"])
        .stderr;
    assert_eq!(
        dry,
        "would delete 2 rows from default.t in the warehouse at ./w\nwould drop table default.t in the warehouse at ./w\n"
    );
    assert_eq!(
        sandbox.error(&["sql", "--max-affected-rows", "2", "DELETE FROM t"]),
        "more than 2 rows of default.t would be affected, so none was"
    );
    assert_eq!(sandbox.sql(ALL), "1,a,1\n2,b,1\n3,c,2");
    sandbox.ok(&["sql", "--max-affected-rows", "3", "DELETE FROM t"]);
    assert_eq!(sandbox.sql(ALL), "");
}

#[test]
fn nanoseconds_are_carried_and_never_computed_with() {
    const EXACT: &str = "9999-12-31 23:59:59.999999999";
    let sandbox = Sandbox::new();
    sandbox.sql(&format!("CREATE TABLE t (id int, ts timestamp); INSERT INTO t VALUES (1, TIMESTAMP '{EXACT}'); CREATE TABLE u (ts timestamp, text string)"));
    sandbox.sql("UPDATE t SET id = 2; INSERT INTO u SELECT ts, ts FROM t");
    sandbox.sql("INSERT INTO u SELECT y.later, x.ts FROM t x JOIN (SELECT id, ts AS later FROM t ORDER BY id LIMIT 5) y ON x.id = y.id WHERE x.id = 2");
    sandbox.sql("INSERT INTO u WITH v AS (SELECT ts, ts FROM t) SELECT * FROM v UNION ALL SELECT * FROM v");
    assert_eq!(sandbox.scan(&["u"]), vec![json!({"ts": EXACT, "text": EXACT}); 4]);

    for statement in [
        "UPDATE t SET ts = coalesce(ts, ts)",
        "DELETE FROM t WHERE ts > '2020-01-01'",
        "INSERT INTO u SELECT max(ts), '' FROM t",
    ] {
        assert!(sandbox.error(&["sql", statement]).contains("digits below a microsecond"), "{statement}");
    }
    let shown = sandbox.run(&["sql", "--format", "csv", "SELECT ts FROM t WHERE ts > DATE '9999-12-31'"]);
    assert_eq!(
        (shown.stdout.as_str(), shown.stderr.matches("warning").count()),
        ("ts\n9999-12-31 23:59:59.999999\n", 1)
    );
}

#[test]
fn values_need_no_common_type() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (n decimal(38,20), s string, a array<struct<x:int>>, m map<int,date>)");
    sandbox.sql("INSERT INTO t VALUES (0.12345678901234567891, 1, NULL, NULL), (1e2, 'b', array(named_struct('x', 1)), map(1, '2020-01-01'))");
    let second = json!({"n": "100.00000000000000000000", "s": "b", "a": [{"x": 1}], "m": {"1": "2020-01-01"}});
    assert_eq!(sandbox.scan(&["t"]), [json!({"n": "0.12345678901234567891", "s": "1", "a": null, "m": null}), second]);
}
