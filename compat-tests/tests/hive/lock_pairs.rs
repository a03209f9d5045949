//! A scenario that holds each of our write operations open against each of Hive's operations on the same table, in both
//! orders. The scenario tests that our choice of locks is safe beside Hive's: the result must be that of running the
//! two one after the other.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::datatypes::Int32Type;
use futures::TryStreamExt;
use hive_acid::Operation::{
    Insert, Overwrite, Read, Update, {self},
};
use hive_acid::{TableName, Transaction};
use hive_acid_suite::hive::{Generation, Hive};
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::scenario::Scenario;

pub fn scenario() -> Scenario {
    let head =
        "feature Write: no pair of our operation and Hive's loses a row or fails a reader\nalso hive-4.2 postgres";
    Scenario::of_code("lock-pairs", head, all_pairs)
}

/// The changes that one writer makes. The two writers' values differ, so the rows show which operations took effect.
#[derive(Clone, Copy)]
struct Writer {
    /// The id of the row that an insert adds.
    id: i32,
    /// The amount that an update or an overwrite adds to each value.
    step: i32,
}

const OURS: Writer = Writer { id: 10, step: 1 };
const HIVES: Writer = Writer { id: 20, step: 100 };

impl Writer {
    /// Returns the rows, as sorted pairs of `id` and `v`, after this writer has run `operation` on them.
    fn apply(self, operation: Operation, mut rows: Vec<[i32; 2]>) -> Vec<[i32; 2]> {
        match operation {
            Insert => rows.push([self.id, 0]),
            Update | Overwrite => rows.iter_mut().for_each(|row| row[1] += self.step),
            _ => {}
        }
        rows.sort_unstable();
        rows
    }

    /// Returns the SQL of an operation. `zero` is an expression whose value is 0, and which may slow the statement
    /// down.
    fn statement(self, operation: Operation, pair: &Pair, zero: &str) -> String {
        let Self { id, step } = self;
        let table = &pair.table;
        let partition = if pair.is_partitioned { "PARTITION (p = 1)" } else { "" };
        match operation {
            Insert => format!("INSERT INTO {table} {partition} SELECT {id}, {zero} FROM {table} WHERE id = 0"),
            Update => format!("UPDATE {table} SET v = v + {step} + {zero}"),
            Overwrite => {
                format!("INSERT OVERWRITE TABLE {table} {partition} SELECT id, v + {step} + {zero} FROM {table}")
            }
            _ => format!("SELECT id, v + {zero} FROM {table}"),
        }
    }
}

/// One case: an operation of ours, one of Hive's, the table that they meet on, and Hive's settings.
#[derive(Debug)]
struct Pair {
    table: TableName,
    is_partitioned: bool,
    ours: Operation,
    hives: Operation,
    settings: Value,
}

/// Proves that no pair of operations loses a row or fails a reader. On Hive 4, every pair runs under both values of
/// `hive.txn.xlock.write`, because each session can choose its value.
fn all_pairs(workspace: &mut Workspace) {
    let generation = workspace.generation();
    let settings = match generation {
        Generation::Hive4 => Vec::from(["false", "true"].map(|value| json!({"hive.txn.xlock.write": value}))),
        // A fetch task on Hive 2 would release its locks before it reads.
        Generation::Hive2 => vec![json!({"hive.fetch.task.conversion": "none"})],
        Generation::Hive3 => vec![json!({})],
    };
    let is_short_tier = std::env::var_os("HIVE_ACID_SHORT_TIER").is_some();
    if generation == Generation::Hive4 {
        inserts_commit_side_by_side(workspace);
    }
    let mut number = 0;
    for settings in settings {
        for (ours, hives) in [Insert, Update, Overwrite]
            .into_iter()
            .flat_map(|ours| [Read, Insert, Update, Overwrite].map(|hives| (ours, hives)))
        {
            // The short tier runs only the pairs that are known to lose rows or fail a reader if the locks are wrong.
            let is_high_risk = matches!((ours, hives), (Insert, Overwrite) | (Overwrite, Insert | Read));
            if hives == Overwrite && generation == Generation::Hive2 || is_short_tier && !is_high_risk {
                continue;
            }
            let orders: [fn(&mut Workspace, &Pair) -> bool; 2] = [ours_first, hive_first];
            let cases = [(orders[0], false), (orders[1], false), (orders[0], true)];
            let count = match (ours, hives) {
                (Insert, Overwrite) => 3,
                (_, Read) if is_short_tier => 1,
                _ => 2,
            };
            for (run, is_partitioned) in cases.into_iter().take(count) {
                number += 1;
                let table = workspace.name(&format!("t{number}"));
                check(workspace, &Pair { table, is_partitioned, ours, hives, settings: settings.clone() }, run);
            }
        }
    }
}

/// Proves that two of our inserts both commit while an update of Hive's waits for them. Each insert is then also
/// recorded as an update, which must not make the Metastore abort the other.
fn inserts_commit_side_by_side(workspace: &mut Workspace) {
    workspace.sql("CREATE TABLE shared (id int, v int); INSERT INTO shared VALUES (0, 0)");
    let settings = json!({"hive.txn.xlock.write": "true"});
    let pair = Pair { table: workspace.name("shared"), is_partitioned: false, ours: Insert, hives: Update, settings };
    let second = workspace.runtime.block_on(open_ours(workspace, &pair)).unwrap();
    let mut session = workspace.judge.session();
    let first = workspace.runtime.block_on(open_ours(workspace, &pair)).unwrap();
    std::thread::scope(|scope| {
        let hive = scope.spawn(|| session.sql_with(&HIVES.statement(Update, &pair, "0"), &pair.settings));
        while !hive.is_finished() && locks(workspace, &pair).iter().all(|lock| lock.acquired) {
            std::thread::sleep(Duration::from_millis(50));
        }
        [first, second].into_iter().for_each(|insert| drop(workspace.runtime.block_on(insert.commit()).unwrap()));
    });
    assert_eq!(workspace.hive.sql("SELECT id FROM shared").len(), 3);
}

/// Creates the pair's table, runs both operations with `run`, and checks that the rows are those of one serial order.
/// `run` returns whether Hive's statement succeeded.
fn check(workspace: &mut Workspace, pair: &Pair, run: fn(&mut Workspace, &Pair) -> bool) {
    let (partitions, value) = if pair.is_partitioned { ("PARTITIONED BY (p int)", ", 1") } else { ("", "") };
    // On Hive 3 the table starts with a base. Hive 3.1.3 fails a statement that has waited for the first base of a
    // table that it reads, whoever writes that base.
    let insert = if workspace.generation() == Generation::Hive3 { "INSERT OVERWRITE TABLE" } else { "INSERT INTO" };
    workspace.sql(&format!(
        "CREATE TABLE {0} (id int, v int) {partitions} CLUSTERED BY (id) INTO 1 BUCKETS; {insert} {0} VALUES (0, 0{value})",
        pair.table
    ));
    let hives = if run(workspace, pair) { pair.hives } else { Read };
    let first = vec![[0, 0]];
    let in_either_order = [
        json!(HIVES.apply(hives, OURS.apply(pair.ours, first.clone()))),
        json!(OURS.apply(pair.ours, HIVES.apply(hives, first.clone()))),
    ];
    let base_zero = if pair.is_partitioned { "p=1/base_0000000" } else { "base_0000000" };
    let mut found = workspace.hive.sql(&format!("SELECT id, v FROM {}", pair.table));
    found.sort_by_key(|row| row[0].as_i64());
    // Hive 3.1.3 compiles an overwrite again if it has waited for any commit, and then writes it under write id 0. That
    // base hides nothing, so the test can only require that our rows are still there.
    if workspace.generation() == Generation::Hive3 && workspace.location(pair.table.table()).join(base_zero).exists() {
        return assert!(
            OURS.apply(pair.ours, first).iter().all(|row| found.contains(&json!(row))),
            "{pair:?}: {found:?}"
        );
    }
    assert!(in_either_order.contains(&json!(found)), "{pair:?} left {found:?}");
}

/// Returns whether Hive's statement succeeded, and panics unless a failure is an allowed write conflict. The Metastore
/// may abort Hive's update if it overlapped with our update or overwrite, and Hive's overwrite if it waited for us.
fn has_succeeded(pair: &Pair, outcome: Result<Vec<Value>, String>) -> bool {
    let may_conflict = pair.ours >= Update && pair.hives >= Update || pair.hives == Overwrite;
    let is_conflict = |error: &String| may_conflict && error.contains("write conflict");
    outcome.inspect_err(|error| assert!(is_conflict(error), "{pair:?}: {error}")).is_ok()
}

fn locks(workspace: &Workspace, pair: &Pair) -> Vec<hive_acid::LockInfo> {
    workspace.runtime.block_on(workspace.warehouse.locks(Some(&pair.table))).unwrap()
}

/// Runs our statement, starts Hive's, and commits ours once Hive's has ended or is waiting for a lock.
fn ours_first(workspace: &mut Workspace, pair: &Pair) -> bool {
    let mut session = workspace.judge.session();
    let transaction = workspace.runtime.block_on(open_ours(workspace, pair)).unwrap();
    std::thread::scope(|scope| {
        let hive = scope.spawn(|| session.try_sql(&HIVES.statement(pair.hives, pair, "0"), &pair.settings));
        while !hive.is_finished() && locks(workspace, pair).iter().all(|lock| lock.acquired) {
            std::thread::sleep(Duration::from_millis(50));
        }
        workspace.runtime.block_on(transaction.commit()).unwrap();
        has_succeeded(pair, hive.join().unwrap())
    })
}

/// Starts Hive's statement, slowed down by two seconds, and runs ours as soon as Hive's holds its locks.
fn hive_first(workspace: &mut Workspace, pair: &Pair) -> bool {
    let mut session = workspace.judge.session();
    let slow_zero = "if(reflect('java.lang.Thread', 'sleep', cast(v AS bigint) + 2000) = 'never', 1, 0)";
    std::thread::scope(|scope| {
        let hive = scope.spawn(|| session.try_sql(&HIVES.statement(pair.hives, pair, slow_zero), &pair.settings));
        while !locks(workspace, pair).iter().any(|lock| lock.acquired) {
            if hive.is_finished() {
                panic!("{pair:?}: Hive's statement ended before its locks were seen: {:?}", hive.join());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        workspace.sql(&OURS.statement(pair.ours, pair, "0"));
        has_succeeded(pair, hive.join().unwrap())
    })
}

/// Runs our operation through the library, and returns its transaction without committing it.
async fn open_ours(workspace: &Workspace<'_>, pair: &Pair) -> hive_acid::Result<Transaction> {
    let name = &pair.table;
    let mut transaction = workspace.warehouse.transaction().read(name).write(name, pair.ours).begin().await?;
    let scan = transaction.snapshot(name)?.scan().row_ids(pair.ours == Update);
    let stored: Vec<RecordBatch> = scan.stream().try_collect().await?;
    let mut columns = stored[0].columns().to_vec();
    let one = |value: i32| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    match pair.ours {
        Insert => columns[0] = one(OURS.id),
        _ => columns[1] = one(columns[1].as_primitive::<Int32Type>().value(0) + OURS.step),
    }
    let row = RecordBatch::try_new(stored[0].schema(), columns)?;
    let mut statement =
        if pair.ours == Overwrite { transaction.overwrite(name).await? } else { transaction.statement(name).await? };
    if pair.ours == Update {
        statement.update(&row).await?
    } else {
        statement.insert(&row).await?
    }
    statement.finish().await.map(|_| transaction)
}
