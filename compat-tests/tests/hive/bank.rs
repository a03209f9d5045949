//! A scenario in which our processes and Hive move money between the rows of one table at the same time. Transfers do
//! not change the total, so a reader that finds another total has seen part of a transaction.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use hive_acid_suite::hive::Hive;
use hive_acid_suite::script::catch_panic;
use hive_acid_suite::workspace::json_lines;
use serde_json::{Value, json};

use crate::judge::{Judge, Workspace};
use crate::scenario::Scenario;

const ACCOUNTS: usize = 4;
/// The opening balance of each account.
const OPENING_BALANCE: i64 = 1000;
/// How many transfers Hive and each of our writers commit. Each commits one in every round.
const ROUNDS: usize = 4;
/// How many writers we run, one for each script of `transfer_scripts`.
const WRITERS: usize = 3;
/// How many transfers Hive may attempt in all rounds together.
const HIVE_ATTEMPTS: usize = 60;
const TOTAL: &str = "SELECT sum(balance) AS total, count(*) AS accounts FROM t";

pub fn scenario() -> Scenario {
    let head = "feature Write: we and Hive move money at once; no reader sees another total, and no update is lost";
    Scenario::of_code("bank", &format!("{head}\nalso hive-4.2 hdfs postgres"), bank)
}

/// Returns three scripts for the same transfer: an `UPDATE`, a `MERGE`, and a `BEGIN` block. Hive runs only the first.
fn transfer_scripts(from: usize, to: usize, amount: i64) -> [String; 3] {
    let moves = format!("SELECT {from} AS id, -{amount} AS amount UNION ALL SELECT {to}, {amount}");
    let add = |id, amount| format!("UPDATE t SET balance = balance + {amount} WHERE id = {id}");
    [
        format!("UPDATE t SET balance = balance + if(id = {from}, -{amount}, {amount}) WHERE id IN ({from}, {to})"),
        format!(
            "MERGE INTO t USING ({moves}) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET balance = balance + amount"
        ),
        format!("BEGIN; {}; {}; COMMIT", add(from, -amount), add(to, amount)),
    ]
}

/// Runs a script with our binary, and returns its rows or its error. Threads call this in place of the workspace.
fn run_sql(judge: &Judge, database: &str, sql: &str) -> Result<Vec<Value>, String> {
    let output =
        judge.command().args(["sql", "--format", "jsonl", &format!("USE {database}; {sql}")]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(json_lines(&text(output.stdout))) } else { Err(text(output.stderr)) }
}

/// A number that one thread raises and others wait for.
#[derive(Default)]
struct Counter {
    count: Mutex<usize>,
    has_changed: Condvar,
}

impl Counter {
    fn get(&self) -> usize {
        *self.count.lock().unwrap()
    }

    fn add(&self, more: usize) {
        *self.count.lock().unwrap() += more;
        self.has_changed.notify_all();
    }

    fn wait_for(&self, wanted: usize) {
        drop(self.has_changed.wait_while(self.count.lock().unwrap(), |count| *count < wanted).unwrap());
    }
}

/// Proves that concurrent writers are isolated: every reader finds the same total, no writer starves, and the final
/// balances reflect every committed transfer.
fn bank(workspace: &mut Workspace) {
    let rows: Vec<String> = (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
    workspace.sql("CREATE TABLE t (id int, balance bigint) CLUSTERED BY (id) INTO 2 BUCKETS");
    workspace.sql(&format!("INSERT INTO t VALUES {}", rows.join(", ")));

    let judge = workspace.judge;
    let database = workspace.database.as_str();
    let hive = &mut workspace.hive;
    let ledger = Mutex::new([OPENING_BALANCE; ACCOUNTS]);
    let total = OPENING_BALANCE * ACCOUNTS as i64;
    let rounds_begun = Counter::default();
    let our_transfers = Counter::default();
    let transfer = |turn: usize, run: &mut dyn FnMut([String; 3]) -> bool| {
        let from = turn % ACCOUNTS;
        let to = (turn + 1 + turn / 7 % 3) % ACCOUNTS;
        let amount = 1 + turn as i64;
        let committed = run(transfer_scripts(from, to, amount));
        if committed {
            let mut ledger = ledger.lock().unwrap();
            ledger[from] -= amount;
            ledger[to] += amount;
        }
        committed
    };
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            let transfer = &transfer;
            let rounds_begun = &rounds_begun;
            let our_transfers = &our_transfers;
            scope.spawn(move || {
                let outcome = catch_panic(|| {
                    for round in 0..ROUNDS {
                        rounds_begun.wait_for(round + 1);
                        transfer(100 * (writer + 1) + round, &mut |sql| match run_sql(judge, database, &sql[writer]) {
                            Ok(_) => true,
                            Err(error) => panic!("one of our writers has starved, or failed: {error}"),
                        });
                        our_transfers.add(1);
                    }
                });
                // Hive must not wait for a writer that has failed.
                outcome.inspect_err(|_| our_transfers.add(ROUNDS)).unwrap();
            });
        }
        scope.spawn(|| {
            while rounds_begun.get() <= ROUNDS {
                assert_eq!(run_sql(judge, database, TOTAL).unwrap(), [json!({"total": total, "accounts": ACCOUNTS})]);
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        // On a local file system, Hadoop fails to list a directory if an entry disappears meanwhile, even a hidden one.
        // Such a statement is retried.
        let mut ask = |sql: &str| loop {
            match hive.try_sql(sql, &json!({})) {
                Err(error) if error.contains("to get file permissions") => {}
                answer => break answer,
            }
        };
        // In each round, all four writers start together, and Hive reads the total while ours may still be running.
        let outcome = catch_panic(|| {
            let mut turns = 0..HIVE_ATTEMPTS;
            for round in 1..=ROUNDS {
                rounds_begun.add(1);
                let has_committed = turns.any(|turn| {
                    let committed = transfer(turn, &mut |[update, ..]| match ask(&update) {
                        Ok(_) => true,
                        Err(error) if error.contains("write conflict") || error.contains("is outdated") => false,
                        Err(error) => panic!("Hive failed: {error}"),
                    });
                    assert_eq!(ask(TOTAL).unwrap(), [json!([total, ACCOUNTS])]);
                    // Hive's writer loses whenever one of ours commits while it waits, so it retries after ours.
                    our_transfers.wait_for(round * WRITERS);
                    committed
                });
                assert!(has_committed, "Hive's writer has starved");
            }
        });
        // Raising the counter ends our reader, and releases our writers if Hive has failed.
        rounds_begun.add(ROUNDS + 1);
        outcome.unwrap();
    });
    let balances: Vec<Value> = ledger.into_inner().unwrap().iter().map(|balance| json!([balance])).collect();
    assert_eq!(workspace.hive.sql("SELECT balance FROM (SELECT * FROM t ORDER BY id LIMIT 99) x"), balances);
}
