//! Kills each command that changes files with `kill -9` at random points, and checks the table afterwards. The same
//! test runs on the embedded warehouse and on Hive. `HIVE_ACID_KILLS` sets the least number of kills.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hive_acid::conformance::{Holder, Subject};
use hive_acid_suite::workspace::json_lines;
use rand::Rng;
use serde_json::{Value, json};

use crate::judge::{Workspace, program};
use crate::probes::output_of;
use crate::scenario::Scenario;
use crate::trial::Trial;

const COLUMNS: &str = "(id int, n int) PARTITIONED BY (p int) CLUSTERED BY (id) INTO 1 BUCKETS";
/// The operations of one round, in order.
const OPERATIONS: [&str; 6] = ["load", "update", "merge", "compact", "clean", "migrate"];

/// The table's rows, as the value of `n` for each `id`. A row's partition is `id % 2`.
type Rows = BTreeMap<i64, i64>;

/// The warehouse in which the commands run.
trait Target {
    fn table(&self) -> String;
    /// Returns the commands' working directory.
    fn directory(&self) -> PathBuf;
    fn command(&self) -> Command;
    /// Does what would happen without anyone's help after the process `pid` has died.
    fn after_death(&mut self, _pid: u32) {}
    /// Checks that Hive, if there is one, reads these rows too.
    fn check_in_hive(&mut self, _rows: &Value) {}
}

/// An embedded warehouse in a temporary directory. It aborts a dead process's transactions by itself.
struct Embedded(tempfile::TempDir);

impl Target for Embedded {
    fn table(&self) -> String {
        "t".to_owned()
    }

    fn directory(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(program("hive-acid"));
        command.env_clear().current_dir(&self.0).args(["--warehouse", "w", "--lock-timeout", "5s"]);
        command
    }
}

/// A judge's database, and a Metastore connection with which to time out transactions and locks.
struct OnHive<'a, 'b>(&'a mut Workspace<'b>, Subject);

impl Target for OnHive<'_, '_> {
    fn table(&self) -> String {
        self.0.name("t").to_string()
    }

    fn directory(&self) -> PathBuf {
        self.0.scratch()
    }

    fn command(&self) -> Command {
        self.0.command(&["--lock-timeout", "30s"])
    }

    fn after_death(&mut self, pid: u32) {
        end_what_is_left(self.0, &mut self.1, pid);
    }

    fn check_in_hive(&mut self, rows: &Value) {
        let mut hive_rows = self.0.hive.sql("SELECT id, n FROM t");
        hive_rows.sort_by_key(|row| row[0].as_i64());
        assert_eq!(&Value::from(hive_rows), rows);
    }
}

/// Ends the open transactions and the dead process's locks at once, as the Metastore's timeout would.
pub fn end_what_is_left(workspace: &Workspace, metastore: &mut Subject, pid: u32) {
    let Workspace { warehouse, runtime, .. } = workspace;
    let agent = format!(" pid {pid} ");
    // The Metastore may still be serving the dead process's last call.
    std::thread::sleep(Duration::from_millis(500));
    let txns = runtime.block_on(warehouse.transactions()).unwrap().into_iter();
    let open = txns.filter(|txn| !txn.aborted).map(|txn| Holder::Txn(txn.id));
    let mut locks = runtime.block_on(warehouse.locks(None)).unwrap();
    locks.retain(|lock| {
        lock.txn.is_none() && lock.owner.split([')', ',']).any(|part| format!("{part} ").contains(&agent))
    });
    locks.dedup_by_key(|lock| lock.id);
    open.chain(locks.iter().map(|lock| Holder::Lock(lock.id))).for_each(|holder| metastore.time_out(holder));
}

/// Returns the arguments that run an operation, and the rows that the table must have after it.
fn plan(target: &impl Target, operation: &str, round: i64, mut rows: Rows) -> (Vec<String>, Rows) {
    let table = target.table();
    let first = 100 * round;
    let line = match operation {
        "load" => {
            let lines = String::from_iter((first..first + 6).map(|id| format!("{id},0,{}\n", id % 2)));
            std::fs::write(target.directory().join("new.csv"), format!("id,n,p\n{lines}")).unwrap();
            rows.extend((first..first + 6).map(|id| (id, 0)));
            format!("load {table} new.csv")
        }
        "update" => {
            rows.iter_mut().filter(|(id, _)| *id % 3 == 0).for_each(|(_, n)| *n += 1);
            format!("sql 'UPDATE {table} SET n = n + 1 WHERE id % 3 = 0'")
        }
        "merge" => {
            let changed = first + 1;
            let new = first + 50;
            rows.remove(&first);
            rows.extend([(changed, rows[&changed] + 10), (new, 7)]);
            format!(
                "sql 'MERGE INTO {table} t USING (SELECT {first} AS id UNION ALL SELECT {changed} UNION ALL SELECT {new}) s \
                 ON t.id = s.id WHEN MATCHED AND t.id = {first} THEN DELETE WHEN MATCHED THEN UPDATE SET n = n + 10 \
                 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 7, 0)'"
            )
        }
        "compact" => format!("compact {table} --major"),
        "clean" => format!("clean {table}"),
        _ => format!("migrate {table} ./{0} --to {0}", format_of(round)),
    };
    (shlex::split(&line).unwrap(), rows)
}

/// Returns the format to which a round migrates the table.
fn format_of(round: i64) -> &'static str {
    ["delta", "iceberg", "parquet"][round as usize % 3]
}

/// Scans the table, and checks that no id occurs twice.
fn read(target: &impl Target) -> Rows {
    let rows = json_lines(&output_of(target.command().args(["scan", &target.table(), "--format", "jsonl"])));
    let by_id = Rows::from_iter(rows.iter().map(|row| (row["id"].as_i64().unwrap(), row["n"].as_i64().unwrap())));
    assert_eq!(by_id.len(), rows.len(), "a row is doubled: {rows:?}");
    by_id
}

/// Proves that a killed command leaves the table with either its old or its new rows, that `check` finds no fault, and
/// that the command works when it is run again.
///
/// The first run of each operation is only timed. Rounds continue until every operation has been killed, and there have
/// been `default_kills` kills in all.
fn kill_at_random(target: &mut impl Target, default_kills: usize) {
    let wanted = std::env::var("HIVE_ACID_KILLS").map_or(default_kills, |kills| kills.parse().unwrap());
    let table = target.table();
    let mut rows = Rows::new();
    let mut durations = BTreeMap::<&str, Duration>::new();
    let mut kills = BTreeMap::<&str, usize>::new();
    let mut took_effect = 0;
    output_of(target.command().args(["sql", &format!("CREATE TABLE {table} {COLUMNS}")]));
    output_of(target.command().args(["compactor", "adopt", &table]));
    for (round, operation) in (1..).flat_map(|round| OPERATIONS.map(|operation| (round, operation))) {
        if kills.values().sum::<usize>() >= wanted && kills.len() == OPERATIONS.len() {
            return println!("killed {kills:?}; {took_effect} changes had committed");
        }
        let (arguments, new) = plan(target, operation, round, rows.clone());
        let mut is_done = false;
        if let Some(duration) = durations.get_mut(operation) {
            let mut run =
                target.command().args(&arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            let pid = run.id();
            // The square root makes late kills likelier, because a command changes nothing at first.
            let pause = duration.mul_f64(rand::rng().random::<f64>().sqrt());
            std::thread::sleep(pause);
            let ended = run.kill().and_then(|()| run.wait_with_output()).unwrap();
            let context = format!("{operation} in round {round}: {ended:?}");
            let is_killed = ended.status.code().is_none();
            assert!(is_killed || ended.status.success(), "{context}");
            if is_killed {
                *kills.entry(operation).or_default() += 1;
                target.after_death(pid);
            } else {
                *duration = pause;
            }
            let found = read(target);
            assert!(found == new || is_killed && found == rows, "{context}: {found:?}");
            target.check_in_hive(&found.iter().map(|(id, n)| json!([id, n])).collect());
            output_of(target.command().args(["check", &table]));
            took_effect += usize::from(is_killed && found != rows);
            is_done = !is_killed || found != rows;
        }
        if !is_done {
            let start = Instant::now();
            output_of(target.command().args(&arguments));
            let took = start.elapsed();
            durations.entry(operation).and_modify(|longest| *longest = took.max(*longest)).or_insert(took);
            assert_eq!(read(target), new, "{operation} in round {round}");
        }
        if operation == "migrate" {
            output_of(target.command().args(["diff", &table, &format!("./{}", format_of(round))]));
        }
        rows = new;
    }
}

pub fn scenario() -> Scenario {
    let feature = "feature Faults: after `kill -9` of a write, a compaction or a migration, the table is the old or the new one, and work goes on";
    Scenario::of_code("kills", feature, |workspace| {
        let metastore = workspace.other_client("timeout");
        kill_at_random(&mut OnHive(workspace, metastore), OPERATIONS.len());
    })
}

pub fn trial() -> Trial {
    Trial::without_hive("embedded::kills", || kill_at_random(&mut Embedded(tempfile::tempdir().unwrap()), 60))
}
