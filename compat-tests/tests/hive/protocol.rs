//! Scenarios that hold one of our transactions or snapshots open while Hive works, which a scenario file cannot do. The
//! scenarios test how our transactions, locks and heartbeats appear to Hive. The last two need the library or a query
//! plan: they test bloom filters, and the suite's switch for Hive's vectorized reader.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use futures::TryStreamExt;
use hive_acid::{ErrorKind, Operation, Predicate, Scalar, Scan, Transaction};
use hive_acid_suite::compare::vectorized;
use hive_acid_suite::files::sorted_entries;
use hive_acid_suite::hive::{Generation, Hive};
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::scenario::Scenario;

const CREATE: &str = "CREATE TABLE t (id int) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 1 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional' = 'true')";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, limits, test| Scenario::of_code(name, &format!("feature {feature}\n{limits}"), test);
    vec![
        scenario(
            "open-write",
            "Write: our transaction and lock show in Hive, and keep its writers out",
            "",
            open_write,
        ),
        scenario("aborted-write", "Write: Hive never sees an aborted write of ours", "", aborted_write),
        scenario(
            "aborted-by-hive",
            "Write: a transaction that Hive aborts stays unseen, is cleaned, and cannot commit",
            "",
            aborted_by_hive,
        ),
        scenario(
            "overwrite-while-open",
            "Read: an overwrite above a write that is still open",
            "lacks 2.3 no overwrite",
            overwrite_while_open,
        ),
        scenario("held-snapshot", "Read: a snapshot keeps Hive's cleaner away until it is dropped", "", held_snapshot),
        scenario("lost-snapshot", "Read: a snapshot that has lost its locks fails", "", lost_snapshot),
        scenario("heartbeats", "Read: a long read heartbeats, and fails when a heartbeat does", "", heartbeats),
        scenario("bloom-filters", "Read: Hive's bloom filters, and ours, prune row groups", "", bloom_filters),
        scenario(
            "vectorized-judge",
            "Suite: Hive's vectorized reader is on when the suite asks for it",
            "",
            vectorized_judge,
        ),
    ]
}

/// Returns a batch with one row for `t`.
fn rows(id: i32, partition: i32) -> RecordBatch {
    RecordBatch::try_from_iter(
        [("id", id), ("p", partition)].map(|(name, value)| (name, Arc::new(Int32Array::from(vec![value])) as ArrayRef)),
    )
    .unwrap()
}

/// Has Hive create `t`, with the ids 1 and 2 in two deltas of the partition `p=1`.
fn fill(workspace: &mut Workspace) {
    workspace.hive.sql(CREATE);
    workspace.hive.sql("INSERT INTO t PARTITION (p = 1) VALUES (1)");
    workspace.hive.sql("INSERT INTO t PARTITION (p = 1) VALUES (2)");
}

/// Inserts a row in a transaction that locks `t` for `operation`, and returns the transaction uncommitted. The row's
/// delta is then on disk under its final name.
fn begin_insert(workspace: &Workspace, operation: Operation, row: &RecordBatch) -> Transaction {
    let name = workspace.name("t");
    let insert = async {
        let mut transaction = workspace.warehouse.transaction().write(&name, operation).begin().await?;
        let mut statement = transaction.statement(&name).await?;
        statement.insert(row).await?;
        statement.finish().await.map(|_| transaction)
    };
    workspace.runtime.block_on(insert).unwrap()
}

/// Returns the sorted ids in `t`, after checking that both of Hive's readers and ours agree on them.
fn ids(workspace: &mut Workspace) -> Value {
    let sql = "SELECT id FROM t ORDER BY id";
    let ours: Value = workspace.sql(sql).iter().map(|row| row["id"].clone()).collect();
    for on in [false, true] {
        assert_eq!(
            workspace.hive.sql_with(sql, &vectorized(on)).iter().map(|row| row[0].clone()).collect::<Value>(),
            ours
        );
    }
    ours
}

/// Runs a `SHOW` statement in Hive, and returns the rows in which each of `words` is a cell or a cell's first word.
fn shown(workspace: &mut Workspace, statement: &str, words: &[&str]) -> Vec<Value> {
    let has = |row: &Value, word: &&str| {
        row.as_array()
            .unwrap()
            .iter()
            .any(|cell| cell.as_str().is_some_and(|cell| cell == *word || cell.starts_with(&format!("{word} "))))
    };
    workspace.hive.sql(statement).into_iter().filter(|row| words.iter().all(|word| has(row, word))).collect()
}

/// Returns the rows of Hive's `SHOW LOCKS` for our locks in this database.
fn our_locks(workspace: &mut Workspace) -> Vec<Value> {
    let database = workspace.database.clone();
    shown(workspace, "SHOW LOCKS", &[&database, "hive-acid"])
}

fn count(workspace: &Workspace, scan: Scan) -> hive_acid::Result<usize> {
    workspace.runtime.block_on(scan.stream().try_fold(0, async |count, rows| Ok(count + rows.num_rows())))
}

/// Returns how many visible directories a partition of `t` has.
fn directories(workspace: &Workspace, partition: &str) -> usize {
    sorted_entries(&workspace.location("t").join(partition))
        .iter()
        .filter(|path| path.is_dir() && !path.file_name().unwrap().to_str().unwrap().starts_with(['.', '_']))
        .count()
}

/// Proves that Hive shows our open transaction and its lock, does not read its rows, and cannot delete from the table.
/// After the commit, the rows are visible and the lock is gone.
fn open_write(workspace: &mut Workspace) {
    fill(workspace);
    let transaction = begin_insert(workspace, Operation::Update, &rows(3, 1));
    let id = transaction.id().unwrap().to_string();
    let database = workspace.database.clone();
    let mode = if workspace.generation() == Generation::Hive4 { "EXCL_WRITE" } else { "SHARED_WRITE" };

    assert_eq!(shown(workspace, "SHOW TRANSACTIONS", &[&id, "OPEN"]).len(), 1);
    assert_eq!(shown(workspace, "SHOW LOCKS", &[&database, "t", "ACQUIRED", mode, &id, "hive-acid"]).len(), 1);
    assert_eq!(ids(workspace), json!([1, 2]));
    let mut impatient = workspace.judge.session();
    let error =
        impatient.try_sql(&format!("DELETE FROM {database}.t"), &json!({"hive.lock.numretries": "2"})).unwrap_err();
    assert!(error.contains("Lock"), "{error}");

    workspace.runtime.block_on(transaction.commit()).unwrap();
    assert_eq!(shown(workspace, "SHOW TRANSACTIONS", &[&id, "OPEN"]), Vec::<Value>::new());
    assert_eq!(our_locks(workspace), Vec::<Value>::new());
    assert_eq!(ids(workspace), json!([1, 2, 3]));
}

/// Proves that aborting or dropping a transaction removes its directories and releases its locks, and that no reader
/// sees its rows.
fn aborted_write(workspace: &mut Workspace) {
    fill(workspace);
    let transaction = begin_insert(workspace, Operation::Insert, &rows(3, 1));
    let id = transaction.id().unwrap().to_string();
    workspace.runtime.block_on(transaction.abort()).unwrap();
    drop(begin_insert(workspace, Operation::Insert, &rows(4, 2)));
    workspace.runtime.block_on(workspace.warehouse.flush()).unwrap();

    assert_eq!((directories(workspace, "p=1"), directories(workspace, "p=2")), (2, 0));
    assert_eq!(shown(workspace, "SHOW TRANSACTIONS", &[&id, "ABORTED"]).len(), 1);
    assert_eq!((ids(workspace), our_locks(workspace)), (json!([1, 2]), vec![]));
}

/// Proves that a transaction of ours which Hive aborts stays invisible, is removed by Hive's compactor and cleaner, and
/// cannot commit. As when our process dies, the files stay, and only the Metastore's record of the write hides them.
fn aborted_by_hive(workspace: &mut Workspace) {
    fill(workspace);
    let transaction = begin_insert(workspace, Operation::Insert, &rows(3, 1));
    workspace.hive.sql(&format!("ABORT TRANSACTIONS {}", transaction.id().unwrap()));

    assert_eq!((directories(workspace, "p=1"), ids(workspace)), (3, json!([1, 2])));
    workspace.hive_compacts("t", "major");
    workspace.hive.request(json!({"op": "cleaner"})).unwrap();
    assert_eq!((directories(workspace, "p=1"), ids(workspace)), (1, json!([1, 2])));
    assert_eq!(workspace.runtime.block_on(transaction.commit()).unwrap_err().kind(), ErrorKind::Conflict);
}

/// Proves that we read the base of an overwrite, as Hive does, while a lower write id is still open in another
/// partition. The open write imitates another engine's: Hive locks only the partition that it overwrites, but our lock
/// would be on the table.
fn overwrite_while_open(workspace: &mut Workspace) {
    fill(workspace);
    let mut other = workspace.other_client("lower_write");
    let finish = other.open_write(&workspace.name("t"), "p=2");
    workspace.hive.sql("INSERT OVERWRITE TABLE t PARTITION (p = 1) VALUES (7)");

    assert_eq!(workspace.scan_flags("t")[1], "4:3");
    assert_eq!(ids(workspace), json!([7]));
    finish();
}

/// Proves that Hive's cleaner keeps a snapshot's files until both the snapshot and its unfinished scans are dropped.
fn held_snapshot(workspace: &mut Workspace) {
    fill(workspace);
    let table = workspace.table("t");
    let snapshot = workspace.runtime.block_on(table.snapshot()).unwrap();
    workspace.hive.sql("DELETE FROM t WHERE id = 1");
    workspace.hive_compacts("t", "major");
    workspace.hive.request(json!({"op": "cleaner"})).unwrap();
    assert_eq!(directories(workspace, "p=1"), 4);
    assert_eq!(count(workspace, snapshot.scan()).unwrap(), 2);

    let mut unfinished = snapshot.scan().stream();
    workspace.runtime.block_on(unfinished.try_next()).unwrap().unwrap();
    drop(snapshot);
    let locks = our_locks(workspace);
    assert!(locks.len() == 1 && locks[0].to_string().contains("p=1"), "{locks:?}");
    drop(unfinished);
    workspace.runtime.block_on(workspace.warehouse.flush()).unwrap();
    assert_eq!(our_locks(workspace), Vec::<Value>::new());
    workspace.hive.request(json!({"op": "cleaner"})).unwrap();
    assert_eq!(directories(workspace, "p=1"), 1);
    assert_eq!(count(workspace, workspace.runtime.block_on(table.snapshot()).unwrap().scan()).unwrap(), 1);
}

/// Proves that a scan fails once its snapshot's locks have timed out, because the cleaner could have removed its files.
fn lost_snapshot(workspace: &mut Workspace) {
    fill(workspace);
    let snapshot = workspace.runtime.block_on(workspace.table("t").snapshot()).unwrap();
    workspace.other_client("timeout").end_holder(&workspace.name("t"));

    assert_eq!(count(workspace, snapshot.scan()).unwrap_err().kind(), ErrorKind::Conflict);
}

/// Proves that a long read sends heartbeats, and fails after a heartbeat has found its locks gone. The judge's
/// transactions time out after 12 seconds, so we send a heartbeat every 3 seconds.
fn heartbeats(workspace: &mut Workspace) {
    fill(workspace);
    let snapshot = workspace.runtime.block_on(workspace.table("t").snapshot()).unwrap();
    let mut batches = snapshot.scan().stream();
    workspace.runtime.block_on(batches.try_next()).unwrap().unwrap();
    // Only the time of the last heartbeat can change in these rows.
    let state = |workspace: &mut Workspace| {
        (
            our_locks(workspace),
            shown(workspace, "SHOW TRANSACTIONS", &["OPEN"])
                .first()
                .cloned()
                .filter(|_| workspace.generation() != Generation::Hive2),
        )
    };
    let before = state(workspace);
    std::thread::sleep(Duration::from_secs(5));
    assert_ne!(state(workspace), before);

    workspace.other_client("timeout").end_holder(&workspace.name("t"));
    std::thread::sleep(Duration::from_secs(5));
    let error = workspace.runtime.block_on(batches.try_next()).unwrap_err();
    assert!(error.to_string().contains("the locks that protect this work are lost"), "{error}");
}

/// Proves that our point lookups skip row groups by bloom filters and still find their rows, in Hive's files and ours.
fn bloom_filters(workspace: &mut Workspace) {
    // Hive 2's deltas are never pruned, so there the rows go into an original file, before the table becomes ACID.
    let transactional = workspace.generation() != Generation::Hive2;
    let properties =
        "'orc.row.index.stride' = '1000', 'orc.bloom.filter.columns' = '*', 'orc.bloom.filter.fpp' = '0.001'";
    workspace.hive.sql(&format!("CREATE TABLE t (one int, id bigint, name string) CLUSTERED BY (one) INTO 1 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional' = '{transactional}', {properties})"));
    // The values are scattered, so that the row groups' minima and maxima prune nothing.
    let scattered = "pos * 7919 % 20000 - 10000";
    workspace.hive.sql(&format!("INSERT INTO t SELECT 1, {scattered}, concat('é', {scattered}) FROM (SELECT posexplode(split(space(19999), ' '))) n"));
    workspace.hive.sql("ALTER TABLE t SET TBLPROPERTIES ('transactional' = 'true')");
    assert_prunes(workspace, "t");
    if transactional {
        workspace.sql("CREATE TABLE ours LIKE t; INSERT INTO ours SELECT * FROM t");
        assert_prunes(workspace, "ours");
    }
}

/// Checks that 80 point lookups each find their row, and read fewer than 1.5 row groups on average.
fn assert_prunes(workspace: &Workspace, table: &str) {
    let snapshot = workspace.runtime.block_on(workspace.table(table).snapshot()).unwrap();
    let mut scanned = 0;
    for id in (-9000..9000).step_by(450) {
        for (column, value) in [("id", Scalar::Integer(id)), ("name", Scalar::Bytes(format!("é{id}").into()))] {
            let scan = snapshot.scan().columns(["id"]).prune(Predicate::In(column.into(), vec![value]));
            let batches: Vec<RecordBatch> = workspace.runtime.block_on(scan.stream().try_collect()).unwrap();
            let ids: Vec<i64> = batches
                .iter()
                .flat_map(|rows| {
                    arrow::array::as_primitive_array::<arrow::datatypes::Int64Type>(rows.column(0)).values().to_vec()
                })
                .collect();
            assert!(ids.contains(&id), "{column} {id}");
            scanned += ids.len();
        }
    }
    assert!(scanned < 80 * 1500, "80 lookups read {scanned} rows");
    workspace.runtime.block_on(snapshot.close()).unwrap();
}

/// Proves that the settings of `vectorized` really switch Hive's vectorized reader on and off. If they did not, the
/// suite would test one reader twice.
fn vectorized_judge(workspace: &mut Workspace) {
    fill(workspace);
    let columns = if workspace.generation() == Generation::Hive2 { "*" } else { "*, ROW__ID" };
    for on in [false, true] {
        let plan = workspace.hive.sql_with(&format!("EXPLAIN SELECT {columns} FROM t"), &vectorized(on));
        assert_eq!(Value::from(plan).to_string().contains("Execution mode: vectorized"), on);
    }
}
