//! Scenarios in which our compactor and cleaner work beside Hive's readers, its compaction queue and its cleaner. The
//! contents of compacted files are compared with Hive's elsewhere, by the step `compacts-like-hive`.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use hive_acid::conformance::{Call, Faults, Hook};
use hive_acid::{
    Address, CompactOptions, Compaction, CompactionKind, Compactor, CompactorOptions, Operation, Settings, Warehouse,
};
use hive_acid_suite::compare::{assert_same, vectorized};
use hive_acid_suite::hive::{Generation, Hive};
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::probes::{assert_has, create_table_with_row, entries, error_of, hive_count, play};
use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, head, test| Scenario::of_code(name, &format!("feature Compact: {head}"), test);
    vec![
        scenario(
            "hives-requests",
            "a request made in Hive is served by us, and succeeds\nlacks 2.3,3.1 no queue for outsiders",
            requests,
        ),
        scenario("aborted-records", "the records of aborted transactions go", aborted_records),
        scenario(
            "busy-table",
            "a request for a busy table is queued again\nlacks 2.3,3.1 no queue for outsiders",
            busy_table,
        ),
        scenario("blockers", "`doctor` names a transaction or a queue entry that is in the way", blockers),
        scenario("slow-hive", "a slow query of Hive's outlives our compaction and cleaning", slow_hive),
        scenario("timed-out-compaction", "one that has timed out publishes nothing, and the next works", timed_out),
        scenario("idle-pass", "an idle pass of the service lists no files", idle_pass),
        scenario("hives-stripes", "unchanged stripes that Hive wrote are copied too", hives_stripes).long(),
    ]
}

/// Creates the table `t` with two deltas of one row each, one from Hive and one from us. Returns its qualified name.
fn with_two_rows(workspace: &mut Workspace) -> String {
    let table = create_table_with_row(workspace);
    workspace.sql("INSERT INTO t VALUES (1, 'ours')");
    table
}

/// Returns the names in the directory of `t`, except those that start with a dot.
fn directories(workspace: &mut Workspace) -> Vec<String> {
    let location = workspace.location("t").display().to_string();
    entries(workspace, &location).into_iter().map(|(name, _)| name).filter(|name| !name.starts_with('.')).collect()
}

/// Connects our library to the judge, with a hook that is called at each storage operation.
fn warehouse_with_hook(
    workspace: &Workspace,
    hook: impl Fn(Call) -> hive_acid::Result<()> + Send + Sync + 'static,
) -> Warehouse {
    let address = Address::Cluster(workspace.judge.metastore());
    workspace.runtime.block_on(Faults::of_storage(Hook::new(hook)).open(&address, Settings::default())).unwrap()
}

/// Returns the state of each of this database's entries in Hive's `SHOW COMPACTIONS`, oldest first.
fn states(workspace: &mut Workspace) -> Vec<String> {
    let mut entries_of_database: Vec<Value> =
        workspace.hive.sql("SHOW COMPACTIONS").into_iter().filter(|entry| entry[1] == *workspace.database).collect();
    entries_of_database.sort_by_key(|entry| entry[0].as_str().unwrap().parse::<u64>().unwrap());
    entries_of_database.iter().map(|entry| entry[5].as_str().unwrap().to_owned()).collect()
}

/// Proves that our service runs the compactions that are requested in Hive for an adopted table, and for no other.
/// Either Hive's cleaner or ours can close the entries, and Hive compacts the table again once it is released.
fn requests(workspace: &mut Workspace) {
    let table = with_two_rows(workspace);
    let database = workspace.database.clone();
    let pass = ["compactor", "--once", "--database", &database];
    workspace.hive.sql("ALTER TABLE t COMPACT 'major' POOL 'hive-acid'");
    assert_has(&workspace.try_run(&pass).unwrap_err(), "is not adopted");

    workspace.run(&["compactor", "adopt", &table]);
    workspace.hive.sql("ALTER TABLE t COMPACT 'minor'");
    workspace.hive.request(json!({"op": "worker"})).unwrap();
    assert_has(&workspace.run(&["doctor", &table]), "waits for our service");
    workspace.run(&pass);
    assert_eq!(states(workspace), ["refused", "ready for cleaning"]);
    workspace.hive.request(json!({"op": "cleaner"})).unwrap();
    assert_eq!((directories(workspace).len(), hive_count(workspace)), (1, json!(2)));

    // If Hive's cleaner does not run, our cleaner closes the queue entry.
    workspace.hive.sql("DELETE FROM t WHERE id = 0");
    workspace.hive.sql("ALTER TABLE t COMPACT 'major'");
    workspace.run(&[&pass[..], &["--retain", "0s"]].concat());
    assert_eq!(states(workspace), ["refused", "succeeded", "succeeded"]);
    assert_eq!((directories(workspace).len(), hive_count(workspace)), (1, json!(1)));
    assert_eq!(workspace.sql("SHOW COMPACTIONS t")[2]["state"], "succeeded");

    // If there is no write between two compactions, Hive requires the first to be cleaned before the second.
    workspace.sql("INSERT INTO t VALUES (2, 'more'); INSERT INTO t VALUES (3, 'more')");
    workspace.run(&["compact", &table, "--minor"]);
    let major = ["compact", &table, "--major"];
    assert_has(&workspace.try_run(&major).unwrap_err(), &format!("run `hive-acid clean {table}` first"));
    workspace.run(&["clean", &table]);
    workspace.run(&major);
    assert_eq!(states(workspace)[3..], ["succeeded", "ready for cleaning"]);

    workspace.run(&["compactor", "release", &table]);
    workspace.sql("INSERT INTO t VALUES (4, 'more')");
    workspace.hive_compacts("t", "major");
    assert_eq!(states(workspace)[5], "ready for cleaning");
}

/// Proves that the Metastore's records of aborted transactions are removed after we compact a table, and that the
/// aborted rows never become visible.
fn aborted_records(workspace: &mut Workspace) {
    let aborted = |workspace: &mut Workspace| -> BTreeSet<String> {
        workspace.hive.request(json!({"op": "housekeeping"})).unwrap();
        workspace
            .hive
            .sql("SHOW TRANSACTIONS")
            .iter()
            .filter(|txn| txn[1] == "ABORTED")
            .map(|txn| txn[0].to_string())
            .collect()
    };
    let table = create_table_with_row(workspace);
    let others = aborted(workspace);
    for id in [8, 9] {
        let rollback = json!({"hive.in.test": "true", "hive.test.rollbacktxn": "true"});
        workspace.hive.sql_with(&format!("INSERT INTO t VALUES ({id}, 'aborted')"), &rollback);
    }
    assert_eq!((&aborted(workspace) - &others).len(), 2);
    if workspace.generation() == Generation::Hive3 {
        let rollback = json!({"hive.in.test": "true", "hive.test.rollbacktxn": "true"});
        workspace.hive.sql_with("INSERT OVERWRITE TABLE t VALUES (8, 'aborted'), (9, 'base')", &rollback);
        assert!(directories(workspace).iter().any(|name| name.starts_with("base_")));
    }

    let compact = ["compact", &table, "--major", "--conf", "hive.compactor.worker.threads=1"];
    if workspace.generation() == Generation::Hive4 {
        workspace.run(&compact);
        // The command is repeated, as it would be after a crash. Hive accepts no second request, and none is needed.
        workspace.run(&compact);
        assert_eq!(states(workspace), ["ready for cleaning"]);
        workspace.run(&["clean", &table]);
    } else {
        assert_has(&error_of(&mut workspace.command(&compact)), "compactor adopt");
        workspace.run(&["compactor", "adopt", &table]);
        workspace.run(&compact);
        ["worker", "cleaner"].into_iter().for_each(|op| drop(workspace.hive.request(json!({"op": op})).unwrap()));
    }
    assert_eq!(((&aborted(workspace) - &others).len(), hive_count(workspace)), (0, json!(1)));
    assert!(directories(workspace).iter().all(|name| name.starts_with("base_")));
    if workspace.generation() != Generation::Hive3 {
        return;
    }

    // A transaction that we abort leaves a record but no directory. `purge` must not hand the partition over to Hive's
    // cleaner, because we could then not clean it ourselves. The record stays until a compaction hands the partition
    // over.
    let partitioned = workspace.name("parted").to_string();
    let workers = &compact[3..];
    workspace.sql("CREATE TABLE parted (id int) PARTITIONED BY (k int); INSERT INTO parted VALUES (1, 1), (2, 1)");
    workspace.sql("DELETE FROM parted WHERE id = 1");
    let name = workspace.name("parted");
    workspace.runtime.block_on(async {
        let begun = workspace.warehouse.transaction().write(&name, Operation::Insert).begin().await;
        let mut transaction = begun.unwrap();
        let one = Arc::new(Int32Array::from(vec![1])) as ArrayRef;
        let mut statement = transaction.statement(&name).await.unwrap();
        statement.insert(&RecordBatch::try_from_iter([("id", one.clone()), ("k", one)]).unwrap()).await.unwrap();
        statement.finish().await.unwrap();
        transaction.abort().await.unwrap();
    });
    workspace.run(&["compactor", "adopt", &partitioned]);
    workspace.run(&[&["purge", &partitioned], workers].concat());
    assert_eq!((&aborted(workspace) - &others).len(), 1);
    workspace.run(&[&["compact", &partitioned, "--major"], workers].concat());
    ["worker", "cleaner"].into_iter().for_each(|op| drop(workspace.hive.request(json!({"op": op})).unwrap()));
    assert_eq!((&aborted(workspace) - &others).len(), 0);
    assert_eq!(workspace.hive.sql("SELECT id FROM parted"), [json!([2])]);
}

/// Proves that our service queues a request again if another compaction holds the table, and runs it in a later pass.
fn busy_table(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE t (id int) PARTITIONED BY (k int); INSERT INTO t VALUES (1, 1), (2, 2)");
    let table = workspace.name("t").to_string();
    let database = workspace.database.clone();
    workspace.run(&["compactor", "adopt", &table]);
    let (compaction, pause) = paused_compaction(workspace, Some("k=1"));
    workspace.hive.sql("ALTER TABLE t PARTITION (k=2) COMPACT 'major'");
    let pass = ["compactor", "--once", "--database", &database, "--lock-timeout", "1s", "--workers", "1"];
    workspace.run(&pass);
    assert_eq!(states(workspace), ["working", "refused", "initiated"]);

    pause.wait();
    workspace.runtime.block_on(compaction).unwrap().unwrap();
    workspace.run(&pass);
    assert_eq!(states(workspace), ["ready for cleaning", "refused", "ready for cleaning"]);
}

/// Proves that `doctor` names the open transaction that limits a compaction, and a queue entry that is still waiting.
fn blockers(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    workspace.sql("CREATE TABLE other (id int) CLUSTERED BY (id) INTO 1 BUCKETS");
    // On Hive 2, an open transaction limits the compaction even if it writes another table.
    let written = workspace.name(if workspace.generation() == Generation::Hive2 { "other" } else { "t" });
    let open = workspace.warehouse.transaction().write(&written, Operation::Insert).begin();
    let open = workspace.runtime.block_on(open).unwrap();
    workspace.sql("INSERT INTO t VALUES (1, 'later')");
    let advice = workspace.run(&["doctor", &table, "--format", "csv"]);
    assert_has(&advice, "compaction stops below");
    assert_has(&advice, &format!("ABORT TRANSACTIONS {}", open.id().unwrap()));
    workspace.runtime.block_on(open.abort()).unwrap();

    workspace.hive.sql("ALTER TABLE t COMPACT 'major'");
    let with_workers = ["doctor", &table, "--format", "csv", "--conf", "hive.compactor.worker.threads=1"];
    assert_has(&workspace.run(&with_workers), &format!("of {table} is initiated"));
    workspace.hive.request(json!({"op": "worker"})).unwrap();
}

/// Proves that our cleaner waits for a Hive query which started before our compaction, so that the query can still read
/// the replaced files.
fn slow_hive(workspace: &mut Workspace) {
    let table = with_two_rows(workspace);
    let mut session = workspace.judge.session();
    let query = format!("SELECT id, reflect('java.lang.Thread', 'sleep', cast(id AS bigint) + 5000) FROM {table}");
    let reader = std::thread::spawn(move || session.sql_with(&query, &json!({"hive.fetch.task.conversion": "none"})));
    while workspace.runtime.block_on(workspace.warehouse.locks(Some(&workspace.name("t")))).unwrap().is_empty() {
        assert!(!reader.is_finished());
        std::thread::sleep(Duration::from_millis(50));
    }
    // Give the query time to list the files that the compaction is about to replace.
    std::thread::sleep(Duration::from_millis(1500));
    workspace.sql("ALTER TABLE t COMPACT 'major'");
    assert!(!reader.is_finished());
    let log = String::from_utf8(workspace.command(&["clean", &table]).output().unwrap().stderr).unwrap();

    assert!(log.starts_with("waiting for") && log.matches("removed").count() == 2, "{log}");
    assert_eq!(
        BTreeSet::from_iter(reader.join().unwrap().iter().map(|row| row[0].as_i64())),
        [Some(0), Some(1)].into()
    );
}

/// Starts a major compaction of `t`, and returns when it has written its file and paused. The compaction continues when
/// the caller waits on the barrier.
fn paused_compaction(
    workspace: &Workspace,
    partition: Option<&str>,
) -> (impl Future<Output = Result<hive_acid::Result<Vec<Compaction>>, impl Debug + use<>>> + use<>, Arc<Barrier>) {
    let pause = Arc::new(Barrier::new(2));
    let is_first = AtomicBool::new(true);
    let pause_in_hook = Arc::clone(&pause);
    let name = workspace.name("t");
    let mut options = CompactOptions::default();
    let paused = warehouse_with_hook(workspace, move |call| {
        if matches!(call, Call::Close) && is_first.swap(false, Relaxed) {
            pause_in_hook.wait();
            pause_in_hook.wait();
        }
        Ok(())
    });
    options.kind = Some(CompactionKind::Major);
    options.partition = partition.map(str::to_owned);
    let compaction = workspace.runtime.spawn(async move { paused.table(&name).await?.compact(&options).await });
    pause.wait();
    (compaction, pause)
}

/// Proves that a compaction whose transaction has timed out fails and publishes nothing, and that the next compaction
/// works. Hive has had the fault of recording such a compaction as done.
fn timed_out(workspace: &mut Workspace) {
    let table = with_two_rows(workspace);
    let (compaction, pause) = paused_compaction(workspace, None);
    workspace.hive.sql("UPDATE t SET name = 'not blocked'");
    workspace.other_client("timeout").end_compactor(&workspace.name("t"));
    assert_eq!(hive_count(workspace), 2);

    workspace.run(&["compact", &table, "--major"]);
    pause.wait();
    assert!(workspace.runtime.block_on(compaction).unwrap().is_err());
    workspace.run(&["clean", &table]);
    assert_eq!(
        (
            directories(workspace).len(),
            workspace.hive_objects("t", Some("name = 'not blocked'"), false, &vectorized(true)).len()
        ),
        (1, 2)
    );
    if workspace.generation() == Generation::Hive4 {
        assert_eq!(states(workspace), ["failed", "succeeded"]);
    }
}

/// Proves that a pass of the service touches storage only if the table has been written since the previous pass.
fn idle_pass(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let calls = Arc::new(AtomicUsize::new(0));
    let mut options = CompactorOptions::default();
    workspace.run(&["compactor", "adopt", &table]);
    options.databases.push(workspace.database.clone());
    let counted = Arc::clone(&calls);
    let mut service =
        Compactor::new(warehouse_with_hook(workspace, move |_| Ok(_ = counted.fetch_add(1, Relaxed))), options)
            .unwrap();
    let mut touches_storage = |workspace: &Workspace| {
        assert_eq!(workspace.runtime.block_on(service.pass()).unwrap().adopted, Some(1));
        calls.swap(0, Relaxed) > 0
    };
    assert_eq!([touches_storage(workspace), touches_storage(workspace)], [true, false]);
    workspace.hive.sql("INSERT INTO t VALUES (1, 'more')");
    assert_eq!([touches_storage(workspace), touches_storage(workspace)], [true, false]);
}

/// Proves that we copy the unchanged stripes of a base that Hive wrote, and that Hive then reads the same rows and ids
/// from a file in which its stripes alternate with ours, also under splits and filters, and can compact that file.
fn hives_stripes(workspace: &mut Workspace) {
    // Hive 2.3 writes no bloom filter for a named column of a file of events. Its compactor takes ORC's settings from its
    // job, and not from the table.
    let more = match workspace.generation() {
        Generation::Hive2 => "'compactor.orc.stripe.size' = '4096', 'compactor.orc.row.index.stride' = '1000'",
        _ => "'orc.bloom.filter.columns' = 'id,s'",
    };
    let insert = "hive INSERT INTO t SELECT n, n % 3 = 0, cast(n % 100 AS tinyint), cast(n AS smallint), \
        if(n % 7 = 0, NULL, n * 7919L), cast(n / 4 AS float), n / 8, cast(n / 4 AS decimal(9,2)), \
        cast(n / 8 AS decimal(38,10)), concat('é', n), cast(n % 10 AS string), 'ab', cast(concat('b', n) AS binary), \
        cast(day AS date), cast(concat(day, ' 01:02:03.004') AS timestamp), array(n, 1), map('k', n), \
        named_struct('x', n, 'y', 'text'), 'new' \
        FROM (SELECT n, if(n = 0, '1000-03-01', cast(date_add('2000-01-01', n) AS string)) AS day FROM numbers) dated";
    // Hive ends a stripe after about 5,000 rows at the earliest. The first has the old date, and the third the update.
    let history = format!(
        "set hive.cbo.enable false
        set hive.vectorized.execution.enabled false
        hive CREATE TABLE t (id int, b boolean, ti tinyint, si smallint, bi bigint, f float, d double, \
            de decimal(9,2), wide decimal(38,10), s string, v varchar(5), c char(4), bin binary, day date, \
            ts timestamp, a array<int>, m map<string,int>, st struct<x:int,y:string>, note string) \
            CLUSTERED BY (id) INTO 1 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional' = 'true', \
            'orc.stripe.size' = '4096', 'orc.row.index.stride' = '1000', {more})
        numbers 16000
        {insert} WHERE n = 0
        {insert} WHERE n > 0
        hive-compacts t major
        hive-cleans
        ours UPDATE t SET note = 'changed' WHERE id = 12000"
    );
    play(workspace, &history);
    let answer = |workspace: &mut Workspace| workspace.hive_rows("t", None, true, &vectorized(false));
    let before = answer(workspace);

    let table = workspace.name("t").to_string();
    let report = workspace.run(&["compact", &table, "--major", "--verify", "full", "--format", "jsonl"]);
    let copied_rows = serde_json::from_str::<Value>(&report).unwrap()["copied_rows"].as_u64().unwrap();
    assert!((5000..16_000).contains(&copied_rows), "{report}");
    assert_same(&answer(workspace), &before, "Hive's answer has changed");

    play(
        workspace,
        "run clean $db.t
        run check $db.t
        same t 3 where id IN (1, 7001, 15999)
        same t 4 where s IN ('é1', 'é7001', 'é12001', 'é15999')
        set mapreduce.input.fileinputformat.split.maxsize 50000
        set hive.exec.orc.split.strategy ETL
        same t 16000
        same t 401 where id BETWEEN 4900 AND 5300
        same t 2 where de IN (0.50, 1750.25)
        same t 1 where day = DATE '2019-03-02'
        same t 1 where day < DATE '1582-01-01'
        same t 1 where ts = '2019-03-02 01:02:03.004'
        same t 1 where note = 'changed'
        hive DELETE FROM t WHERE id IN (1, 7000, 15999)
        same t 15997
        hive-compacts t major
        unchanged t",
    );
}
