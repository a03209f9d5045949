//! Runs the steps of a scenario file in a `Workspace`. `script` passes the steps in one at a time, and the table in
//! `compat-tests/README.md` says what each one means. A step that fails panics.

use std::collections::HashMap;
use std::process::Command;

use hive_acid::ValidIds;
use serde_json::{Value, json};

use crate::compare::{Rows, assert_same, sorted, vectorized};
use crate::files::{copy, repository};
use crate::hive::{Generation, Hive, Session};
use crate::replica::Replica;
use crate::workspace::Workspace;

/// Runs steps, and keeps the state that later steps of the same scenario refer to.
pub struct Player<'a, 'b, H> {
    workspace: &'a mut Workspace<'b, H>,
    /// The Hive settings from the `set` steps so far, as a JSON object.
    settings: Value,
    /// Whether we may have written any table. From then on, comparisons include Hive's vectorized reader.
    we_wrote: bool,
    /// Whether we may have written the table `h`. Most scenarios leave `h` to Hive, and a vectorized read of it would
    /// then test only Hive.
    we_wrote_table_h: bool,
    /// Hive's last answer for each table.
    answers: HashMap<String, Rows>,
    /// The snapshots that `mark` steps recorded, by label: the table, its valid write ids, and Hive's answer at the
    /// time.
    marks: HashMap<String, (String, String, Rows)>,
    /// The session of Hive's streaming client. It is kept between steps, so that a transaction can stay open.
    streamer: Option<Session>,
    /// The replica of each table that a `follows` step has named.
    replicas: HashMap<String, Replica>,
}

/// Splits `text` into its first word and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Merges two JSON objects of settings. Where both have a key, `more` wins.
fn merged(settings: &Value, more: Value) -> Value {
    Value::Object([settings, &more].iter().flat_map(|part| part.as_object().unwrap().clone()).collect())
}

impl<'a, 'b, H: Hive> Player<'a, 'b, H> {
    pub fn new(workspace: &'a mut Workspace<'b, H>) -> Self {
        Self {
            workspace,
            settings: json!({}),
            we_wrote: false,
            we_wrote_table_h: false,
            answers: HashMap::new(),
            marks: HashMap::new(),
            streamer: None,
            replicas: HashMap::new(),
        }
    }

    /// Expands the `$` variables in one step, and runs the step.
    pub fn play(&mut self, step: &str) {
        let workspace = &mut *self.workspace;
        let buckets = if workspace.generation() == Generation::Hive2 { "CLUSTERED BY (id) INTO 1 BUCKETS" } else { "" };
        let step = step
            .replace("$buckets", buckets)
            .replace("$acid", "STORED AS ORC TBLPROPERTIES ('transactional' = 'true')")
            .replace("$warehouse", workspace.location("").to_str().unwrap())
            .replace("$examples", repository().join("examples").to_str().unwrap())
            .replace("$db", &workspace.database)
            .replace("$scratch", workspace.scratch().to_str().unwrap());
        let (verb, rest) = first_word(&step);
        let (subject, detail) = first_word(rest);
        match verb {
            _ if let Some(generations) = verb.strip_prefix('@') => {
                if generations.split(',').any(|generation| Generation::parse(generation) == workspace.generation()) {
                    self.play(rest);
                }
            }
            "set" => self.settings[subject] = json!(detail),
            "hive" => drop(workspace.hive.sql_with(rest, &self.settings)),
            "hive-fails" => drop(workspace.hive.try_sql(rest, &self.settings).expect_err("Hive should fail")),
            "hive-runs" => self.run_in_hive(subject, detail),
            "hive-omits" | "hive-says" => {
                let answer = Value::from(workspace.hive.sql_with(detail, &self.settings)).to_string();
                assert_eq!(answer.contains(subject), verb == "hive-says", "{answer}");
            }
            "hive-aborts" => drop(workspace.hive.sql_with(
                rest,
                &merged(&self.settings, json!({"hive.in.test": "true", "hive.test.rollbacktxn": "true"})),
            )),
            "hive-compacts" => workspace.hive_compacts(subject, detail),
            "hive-may-compact" => drop(workspace.hive_tries_to_compact(subject, detail)),
            "hive-works" => drop(workspace.hive.request(json!({"op": "worker"})).unwrap()),
            "hive-cleans" => drop(workspace.hive.request(json!({"op": "cleaner"})).unwrap()),
            "hive-zone" => drop(workspace.hive.request(json!({"op": "zone", "zone": rest})).unwrap()),
            "hive-streams" => self.stream(subject, detail),
            "numbers" => self.numbers(rest.parse().unwrap()),
            "upgrade" => self.upgrade(subject, detail),
            "shell" => {
                let status = Command::new("bash")
                    .args(["-euc", detail])
                    .current_dir(if subject == "." { workspace.scratch() } else { workspace.location(subject) })
                    .status()
                    .unwrap();
                assert!(status.success());
            }
            "ours" => {
                workspace.sql(rest);
                self.note_our_write(rest);
            }
            "run" => {
                workspace.run(&shlex::split(rest).unwrap());
                self.note_our_write(rest);
            }
            "both" => {
                // With vectorization on, Hive 3.1 would choose each row's bucket by the hash of the other bucketing
                // version.
                workspace.hive.sql_with(&rest.replace("$t", "h"), &merged(&self.settings, vectorized(false)));
                self.play(&format!("ours {}", rest.replace("$t", "o")));
            }
            "prints" => {
                let words = shlex::split(rest).unwrap();
                let output = workspace.run(&words[1..]);
                assert!(output.contains(&words[0]), "{output}");
            }
            "fails" => {
                let words = shlex::split(rest).unwrap();
                let error = workspace.try_run(&words[1..]).expect_err("hive-acid should fail");
                assert!(
                    error.contains(&words[0]) && error.lines().filter(|line| line.starts_with("error")).count() == 1,
                    "{error}"
                );
            }
            "same" | "same-by-name" | "same-without-ids" => self.same(subject, detail, verb),
            "unchanged" => {
                let before = self.answers[subject].clone();
                self.same(subject, "", "same");
                assert_same(&self.answers[subject], &before, "Hive's answer has changed");
            }
            "holds" => self.holds(subject, &serde_json::from_str::<Vec<Value>>(detail).unwrap()),
            "follows" => {
                let copy = self.replicas.entry(subject.to_owned()).or_default().follow(workspace, subject);
                assert_same(
                    &copy,
                    &workspace.hive_rows(subject, None, true, &vectorized(false)),
                    "the replayed changes differ from Hive's rows",
                );
            }
            "twins" => self.twins(rest != "rows"),
            "recreates" => self.recreate(subject),
            "compacts-like-hive" => workspace.compact_like_hive(subject, detail),
            "same-answer" => self.same_answer(rest),
            "count" => assert_eq!(
                workspace.hive.sql(&format!("SELECT count(*) FROM {subject}")),
                [json!([detail.parse::<u64>().unwrap()])]
            ),
            "layout" => {
                let entries =
                    workspace.hive.request(json!({"op": "list", "path": workspace.location(subject)})).unwrap();
                assert_layout(entries.as_object().unwrap().keys().cloned().collect(), detail);
            }
            "mark" => drop(self.marks.insert(
                detail.into(),
                (subject.into(), workspace.scan_flags(subject)[1].clone(), self.answers[subject].clone()),
            )),
            "as-of" | "as-of-is-gone" | "bases-are-as-of" => self.as_of(subject, verb),
            _ => panic!("unknown step '{verb}': compat-tests/README.md lists the steps"),
        }
    }

    /// Has Hive run a script, as Beeline would. `variables` has a `NAME=VALUE` for each `${NAME}`.
    fn run_in_hive(&mut self, file: &str, variables: &str) {
        let script = std::fs::read_to_string(file).unwrap();
        let mut script = Vec::from_iter(script.lines().filter(|line| !line.starts_with("--"))).join("\n");
        for (name, value) in variables.split(' ').map(|variable| variable.split_once('=').unwrap()) {
            script = script.replace(&format!("${{{name}}}"), value);
        }
        let mut settings = self.settings.clone();
        for statement in script.split_terminator(';').map(str::trim) {
            match statement.strip_prefix("SET ").and_then(|setting| setting.split_once('=')) {
                Some((key, value)) => settings[key] = json!(value),
                None => drop(self.workspace.hive.sql_with(statement, &settings)),
            }
        }
    }

    /// Records that we have run `command`, which may have written any table that it names.
    fn note_our_write(&mut self, command: &str) {
        self.we_wrote = true;
        self.we_wrote_table_h |= command.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == "h");
    }

    /// Creates the table `numbers (n int)` for Hive to insert from. It holds the numbers below `count`, starting at 0.
    fn numbers(&mut self, count: u32) {
        let directory = self.workspace.scratch().join("numbers");
        std::fs::create_dir(&directory).unwrap();
        std::fs::write(directory.join("all"), (0..count).map(|n| format!("{n}\n")).collect::<String>()).unwrap();
        self.workspace
            .hive
            .sql(&format!("CREATE EXTERNAL TABLE numbers (n int) LOCATION 'file:{}'", directory.display()));
    }

    /// Gives a table the files of a Hive 2 fixture. The table's write ids then continue after the fixture's transaction
    /// ids, as they do after Hive's schema upgrade.
    fn upgrade(&mut self, table: &str, fixture: &str) {
        let workspace = &*self.workspace;
        let fixture = repository().join("fixtures").join(fixture);
        copy(&fixture.join("table"), &workspace.location(table));
        let write_ids: ValidIds =
            std::fs::read_to_string(fixture.join("flags.txt")).unwrap().lines().nth(1).unwrap().parse().unwrap();
        let mut metastore = workspace.other_client(table);
        (1..=write_ids.high_watermark()).for_each(|_| metastore.open_write(&workspace.name(table), "")());
    }

    /// Has Hive's streaming client take `steps`, each of which is `begin`, `commit`, `abort`, `close` or a record.
    fn stream(&mut self, table: &str, steps: &str) {
        let workspace = &*self.workspace;
        let columns: Vec<String> =
            workspace.table(table).definition().fields().into_iter().map(|field| field.name).collect();
        let database = &workspace.database;
        let steps = Vec::from_iter(steps.split(' '));
        let request = json!({"op": "stream", "database": database, "table": table, "columns": columns, "steps": steps});
        self.streamer.get_or_insert_with(|| workspace.judge.session()).request(request).unwrap();
    }

    /// Checks that Hive and we read the same rows from a table, in each way that `verb` asks for. `detail` holds the
    /// expected row count, a condition after `where`, both or neither.
    fn same(&mut self, table: &str, detail: &str, verb: &str) {
        let workspace = &mut *self.workspace;
        let (count, condition) =
            detail.split_once("where ").map_or((detail, None), |(count, condition)| (count.trim(), Some(condition)));
        let row_ids = workspace.has_row_ids(table) && verb != "same-without-ids";
        let settings = |on| merged(&self.settings, vectorized(on));
        let answer = workspace.hive_rows(table, condition, row_ids, &settings(false));
        if !count.is_empty() {
            assert_eq!(answer.len().to_string(), count, "Hive's row count");
        }
        assert_same(
            &workspace.our_rows(table, &[workspace.name(table).to_string()], condition, row_ids),
            &answer,
            "our scan by table name differs from Hive's rows",
        );
        if verb != "same-by-name" {
            let target = [vec![workspace.location(table).display().to_string()], workspace.scan_flags(table)].concat();
            assert_same(
                &workspace.our_rows(table, &target, condition, row_ids),
                &answer,
                "our scan of the directory differs from Hive's rows",
            );
        }
        let may_have_our_files = if table == "h" { self.we_wrote_table_h } else { self.we_wrote };
        if may_have_our_files {
            assert_same(
                &workspace.hive_rows(table, condition, row_ids, &settings(true)),
                &answer,
                "Hive's vectorized reader differs from its row reader",
            );
        }
        if condition.is_none() {
            // Every row meets this condition, so pruning by a file's statistics must not drop any.
            if workspace.table(table).definition().columns[0].name == "id" {
                let name = workspace.name(table).to_string();
                let always = Some("id > -99 OR id IS NULL");
                assert_same(
                    &workspace.our_rows(table, &[name], always, row_ids),
                    &answer,
                    "our scan with a filter differs from Hive's rows",
                );
            }
            self.answers.insert(table.to_owned(), answer);
        }
    }

    /// Checks that all readers agree on a table. Returns the values of each row, with its `ROW__ID` if it has one.
    fn agreed_rows(&mut self, table: &str) -> Vec<(Value, Option<Value>)> {
        let is_transactional = self.workspace.table(table).definition().is_on("transactional");
        self.same(table, "", if is_transactional { "same" } else { "same-by-name" });
        let has_ids = self.workspace.has_row_ids(table);
        let split = |row: &String| {
            let mut values: Vec<Value> = serde_json::from_str(row).unwrap();
            let id = values.pop_if(|_| has_ids);
            (values.into(), id)
        };
        self.answers[table].iter().map(split).collect()
    }

    /// Checks that all readers agree on a table, and that it has the expected rows.
    fn holds(&mut self, table: &str, expected: &[Value]) {
        let found = sorted(self.agreed_rows(table).into_iter().map(|(values, _)| values));
        assert_same(&found, &sorted(expected), "Hive's rows differ from the expected rows");
    }

    /// Checks that the table `o`, which we changed, has the same rows as `h`, which Hive changed. If `with_buckets` is
    /// set, each row must also be in the same bucket.
    fn twins(&mut self, with_buckets: bool) {
        let bucketed = with_buckets && self.workspace.table("h").definition().bucketing.is_some();
        // In ACID v1, `bucketid` is the bucket's number. In ACID v2, the number is in the 12 bits from bit 16.
        let bucket = |id: Value| match id["bucketid"].as_i64().unwrap() {
            plain @ ..4096 => plain,
            packed => packed >> 16 & 4095,
        };
        let [our_side, hive_side] = ["o", "h"].map(|table| {
            sorted(
                self.agreed_rows(table)
                    .into_iter()
                    .map(|(values, id)| json!([values, id.filter(|_| bucketed).map(bucket)])),
            )
        });
        assert_same(&our_side, &hive_side, "our table o differs from Hive's table h");
    }

    /// Has Hive run the output of our `SHOW CREATE TABLE` under another name, and checks that we show the new table as
    /// we show the original.
    fn recreate(&mut self, table: &str) {
        let workspace = &mut *self.workspace;
        let shown = |workspace: &Workspace<H>, table: &str| {
            let lines = workspace.sql(&format!("SHOW CREATE TABLE {table}"));
            let lines = lines.iter().map(|line| line["createtab_stmt"].as_str().unwrap());
            let text = lines.filter(|line| !line.starts_with("LOCATION")).collect::<Vec<_>>().join("\n");
            text.replace(&format!(".`{table}`"), ".`recreated`")
        };
        let statement = shown(workspace, table);
        workspace.hive.sql(&statement);
        assert_eq!(shown(workspace, "recreated"), statement);
    }

    /// Checks that a query gives the same rows, in the same order, in our engine and in Hive.
    fn same_answer(&mut self, query: &str) {
        let our_side: Vec<Value> =
            self.workspace.sql(query).iter().map(|row| row.as_object().unwrap().values().cloned().collect()).collect();
        assert_eq!(
            Value::from(our_side).to_string(),
            Value::from(self.workspace.hive.sql_with(query, &self.settings)).to_string()
        );
    }

    /// Checks that reading the snapshot marked `label` gives the answer that Hive gave at the time. For
    /// `as-of-is-gone`, the read must fail instead. For `bases-are-as-of`, the read-optimized view must give that
    /// answer.
    fn as_of(&mut self, label: &str, verb: &str) {
        let (table, write_ids, answer) = &self.marks[label];
        let name = self.workspace.name(table).to_string();
        let target = if verb == "bases-are-as-of" {
            vec![name, "--read-optimized".into()]
        } else {
            vec![name, "--snapshot".into(), write_ids.clone()]
        };
        if verb == "as-of-is-gone" {
            let error = self.workspace.try_run(&[&["scan".to_owned()], target.as_slice()].concat()).unwrap_err();
            return assert!(error.contains("history") && error.contains("is gone"), "{error}");
        }
        assert_same(
            &self.workspace.our_rows(table, &target, None, true),
            answer,
            "our scan of a marked snapshot differs from Hive's rows then",
        );
    }
}

/// Checks that the visible names in a directory are those in `expected`. An expected name may end in a `*` wildcard.
fn assert_layout(mut found: Vec<String>, expected: &str) {
    found.retain(|name| !name.starts_with(['.', '_']));
    found.sort();
    let expected: Vec<&str> = expected.split_whitespace().collect();
    let is_match = |(name, pattern): (&String, &&str)| {
        pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
    };
    assert!(found.len() == expected.len() && found.iter().zip(&expected).all(is_match), "the directory has {found:?}");
}
