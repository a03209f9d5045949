//! Scenarios in which `hive-acid stream` reads from the real Kafka broker of `kafka`. Most of them inject a fault, and
//! then have Hive check that each record is in the table exactly once.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use hive_acid_suite::hive::Generation::Hive3;
use hive_acid_suite::steps::Player;
use hive_acid_suite::workspace::json_lines;
use rand::Rng;
use rdkafka::producer::{BaseProducer, Producer};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::kafka::{Broker, TIMEOUT, send};
use crate::probes::{assert_has, error_of, output_of};
use crate::relay::Relay;
use crate::scenario::Scenario;
use crate::setup::Setup::Local;

pub fn scenarios() -> Vec<Scenario> {
    let on_hive_3 = |name, feature: &str, code| Scenario::of_code(name, feature, code).only_on(&[Local(Hive3)]);
    vec![
        Scenario::of_code("kafka-killed", "feature Stream: exactly once, killed at 20 random points", killed),
        Scenario::of_code(
            "kafka-fenced",
            "feature Stream: a second instance fences the first; a lost reply doubles nothing",
            fenced,
        ),
        Scenario::of_code(
            "kafka-debezium",
            "also s3 kerberos\nfeature Stream: Debezium's envelopes, as JSON and as Avro",
            debezium,
        ),
        on_hive_3(
            "kafka-offsets",
            "feature Stream: offsets to start at, dropped offsets, bad records, Kafka's transactions",
            offsets,
        ),
        on_hive_3("kafka-remade", "feature Stream: a topic that was made again loses no record", remade),
        on_hive_3(
            "kafka-damaged",
            "feature Stream: a record that is damaged on the broker's disk is not stored",
            damaged,
        ),
        on_hive_3(
            "kafka-late-schema",
            "feature Stream: no record is lost to a registry that lacks its schema",
            late_schema,
        ),
        on_hive_3(
            "kafka-operated",
            "feature Stream: TLS, SASL, Graphite, new partitions, and compaction as it goes",
            in_production,
        ),
    ]
}

/// A scenario's topic. It produces the records, and builds the command that streams them into the table `t`.
struct TestTopic {
    broker: Arc<Broker>,
    topic: String,
    partitions: i32,
}

/// A running `hive-acid stream`, which is killed when this value is dropped. Threads read its output, so that every
/// wait for the output can time out.
struct RunningStream {
    child: Child,
    /// The lines of standard output, one for each commit.
    commits: Receiver<String>,
    /// All of standard error, which arrives when the process ends.
    errors: Receiver<String>,
}

impl Drop for RunningStream {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl RunningStream {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = child.stderr.take().unwrap();
        let (commit, commits) = channel();
        let (error, errors) = channel();
        std::thread::spawn(move || stdout.lines().try_for_each(|line| commit.send(line.unwrap())));
        std::thread::spawn(move || error.send(std::io::read_to_string(stderr).unwrap()));
        Self { child, commits, errors }
    }

    /// Waits for the process to end, and returns its exit status and its standard error.
    fn end(&mut self) -> (Option<i32>, String) {
        let error_output = self.errors.recv_timeout(TIMEOUT).expect("the stream has not ended");
        (self.child.wait().unwrap().code(), error_output)
    }

    /// Waits for the next commit, and returns the stream's report of it.
    fn next_commit(&mut self) -> Value {
        match self.commits.recv_timeout(TIMEOUT) {
            Ok(line) => serde_json::from_str(&line).unwrap(),
            Err(RecvTimeoutError::Timeout) => panic!("the stream has made no commit"),
            Err(RecvTimeoutError::Disconnected) => panic!("the stream has ended: {:?}", self.end()),
        }
    }

    /// Waits until the stream has committed `count` more records.
    fn wait_for_records(&mut self, mut count: u64) {
        while count > 0 {
            count -= self.next_commit()["records"].as_u64().unwrap();
        }
    }
}

impl TestTopic {
    fn new(workspace: &Workspace, partitions: i32) -> Self {
        let broker = Broker::get();
        let topic = format!("{}-{}", workspace.database, workspace.generation());
        broker.create_topic(&topic, partitions);
        Self { broker, topic, partitions }
    }

    /// Returns a JSON record for each id, spread over the topic's partitions.
    fn records(&self, ids: Range<i32>) -> Vec<(i32, String)> {
        ids.map(|id| (id % self.partitions, json!({"id": id, "name": format!("name {id}")}).to_string())).collect()
    }

    fn produce(&self, ids: Range<i32>) {
        self.broker.produce(&self.topic, self.records(ids));
    }

    /// Prepares the stream with further `flags`. It uses the broker's plain listener unless they name another.
    fn command(&self, workspace: &Workspace, flags: &str) -> Command {
        let mut command = workspace.command(&["stream", &workspace.name("t").to_string(), "--topic", &self.topic]);
        command.args(["--format", "jsonl"]).args(flags.split_whitespace());
        if !flags.contains("--kafka ") {
            command.args(["--kafka", &self.broker.plain]);
        }
        command
    }
}

/// Checks that Hive finds each of `ids` in `t` exactly once, and no other row.
#[track_caller]
fn assert_each_once(workspace: &mut Workspace, ids: Range<i64>) {
    let found = workspace.hive.sql("SELECT count(*), count(DISTINCT id), min(id), max(id) FROM t");
    assert_eq!(found, [json!([ids.end - ids.start, ids.end - ids.start, ids.start, ids.end - 1])]);
}

/// Proves that each record is stored exactly once when the stream is killed at 20 random points, while Hive compacts
/// and cleans both the table and its table of offsets.
fn killed(workspace: &mut Workspace) {
    const EACH_ROUND: i32 = 200;
    let source = TestTopic::new(workspace, 3);
    let mut random = rand::rng();
    source.produce(0..EACH_ROUND);
    output_of(&mut source.command(workspace, "--create --until-caught-up"));
    workspace.run(&["compactor", "release", &workspace.name("t__offsets").to_string()]);
    for round in 1..=20 {
        source.produce(round * EACH_ROUND..(round + 1) * EACH_ROUND);
        let mut stream = RunningStream::start(&mut source.command(workspace, "--max-records 25"));
        // Three of four streams are killed after their first commit, and the others while they start.
        let longest = if round % 4 > 0 { 2.0 * stream.next_commit()["seconds"].as_f64().unwrap() } else { 1.0 };
        std::thread::sleep(Duration::from_secs_f64(random.random_range(0.0..longest)));
        assert_eq!(stream.child.try_wait().unwrap(), None, "{:?}", stream.end());
        drop(stream);
        if round % 7 == 0 {
            // Abort the killed streams' transactions, as the Metastore's timeout would.
            let open = workspace.runtime.block_on(workspace.warehouse.transactions()).unwrap();
            let open = Vec::from_iter(open.iter().filter(|txn| !txn.aborted).map(|txn| txn.id));
            workspace.runtime.block_on(workspace.warehouse.abort_transactions(&open)).unwrap();
            ["t", "t__offsets"].into_iter().for_each(|table| workspace.hive_compacts(table, "major"));
            ["cleaner", "housekeeping"]
                .into_iter()
                .for_each(|op| drop(workspace.hive.request(json!({"op": op})).unwrap()));
        }
    }
    output_of(&mut source.command(workspace, "--until-caught-up"));
    assert_each_once(workspace, 0..21 * i64::from(EACH_ROUND));
    assert_eq!(workspace.hive.sql("SELECT sum(next_offset) FROM t__offsets"), [json!([21 * EACH_ROUND])]);
    let has_first_delta = std::fs::read_dir(workspace.location("t"))
        .unwrap()
        .any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with("delta_0000001_"));
    assert!(!has_first_delta, "Hive has cleaned nothing");
}

/// Proves that an idle stream holds no lock on its table, that a second instance of a stream makes the first one fail,
/// and that a lost reply to a commit duplicates no record.
fn fenced(workspace: &mut Workspace) {
    let source = TestTopic::new(workspace, 2);
    let relay = Relay::to(&workspace.judge.metastore());
    source.produce(0..10);
    let mut first = RunningStream::start(&mut source.command(workspace, "--create --commit-interval 0s"));
    first.wait_for_records(10);
    assert_eq!(workspace.runtime.block_on(workspace.warehouse.locks(Some(&workspace.name("t")))).unwrap().len(), 0);

    let flags = format!("--commit-interval 0s --metastore {}", relay.uri);
    let epoch = |workspace: &Workspace| workspace.sql("SELECT max(epoch) AS epoch FROM t__offsets");
    let epoch_of_first = epoch(workspace);
    let mut second = RunningStream::start(&mut source.command(workspace, &flags));
    let deadline = Instant::now() + TIMEOUT;
    while epoch(workspace) == epoch_of_first {
        assert!(Instant::now() < deadline);
    }
    source.produce(10..20);
    second.wait_for_records(10);
    let (status, error_output) = first.end();
    assert!(status == Some(1) && error_output.contains("is fenced off"), "{error_output}");

    relay.lose_reply_to(b"commit_txn");
    source.produce(20..30);
    second.wait_for_records(10);
    assert!(relay.has_lost_reply());
    drop(second);
    assert_each_once(workspace, 0..30);
}

/// Proves that Debezium's change events, in JSON and in Avro, create a table with the right types and final rows.
fn debezium(workspace: &mut Workspace) {
    let broker = Broker::get();
    let shared = r#""0.125", "1969-07-20", "2024-02-29 23:59:59.123456", "2024-02-29 23:30:00.5", ["é", "b"]"#;
    let rows = format!(
        r#"[[1, "new 1", "-1234567.05", {shared}], [5, "moved", "0.07", {shared}], [6{}]]"#,
        ", null".repeat(7)
    );
    // The Avro stream takes all the events in one batch. The JSON stream takes small batches, so its updates and
    // deletes find their rows in the table.
    for (format, flags) in
        [("json", "--max-records 3".to_owned()), ("avro", format!("--schema-registry {}", broker.serve_schemas()))]
    {
        let name = workspace.name(format).to_string();
        let topic = format!("debezium-{format}");
        let given =
            ["stream", &name, "--kafka", &broker.plain, "--topic", &topic, "--debezium", "--key", "id", "--create"];
        workspace.run(&Vec::from_iter(given.into_iter().chain(["--until-caught-up"]).chain(flags.split(' '))));
        let types =
            Vec::from_iter(workspace.table(format).definition().columns.iter().map(|column| column.ty.to_string()));
        assert_eq!(types.join(" "), "int string decimal(9,2) string date timestamp timestamp array<string>");
        Player::new(workspace).play(&format!("holds {format} {rows}"));
    }
}

/// Proves that a stream refuses a topic which was deleted and created again, where its old offsets would skip records,
/// and that it takes every record after `--reset-offsets`.
fn remade(workspace: &mut Workspace) {
    let source = TestTopic::new(workspace, 1);
    source.produce(0..3);
    output_of(&mut source.command(workspace, "--create --until-caught-up"));
    source.broker.remake_topic(&source.topic, 1);
    source.produce(3..10);
    assert_has(&error_of(&mut source.command(workspace, "--until-caught-up")), "has been deleted and made again");

    output_of(&mut source.command(workspace, "--reset-offsets earliest"));
    output_of(&mut source.command(workspace, "--until-caught-up"));
    assert_each_once(workspace, 0..10);

    let mut running = RunningStream::start(&mut source.command(workspace, "--commit-interval 200ms"));
    source.produce(10..11);
    running.wait_for_records(1);
    // The stream is paused, so that it sees neither the missing topic nor the empty one.
    kill_process(Pid::from_child(&running.child), Signal::STOP).unwrap();
    source.broker.remake_topic(&source.topic, 1);
    source.produce(11..30);
    kill_process(Pid::from_child(&running.child), Signal::CONT).unwrap();
    let (status, error_output) = running.end();
    assert_eq!(status, Some(1), "{error_output}");
    assert_has(&error_output, "has been deleted and made again");
    output_of(&mut source.command(workspace, "--reset-offsets earliest"));
    output_of(&mut source.command(workspace, "--until-caught-up"));
    assert_each_once(workspace, 0..30);
}

/// Proves that a stream keeps its offsets correct through `--start`, Kafka's aborted transactions, a bad record,
/// records that Kafka has dropped, `--reset-offsets`, and a table that is dropped and created again.
fn offsets(workspace: &mut Workspace) {
    let source = TestTopic::new(workspace, 1);
    let run = |workspace: &Workspace, flags: &str| json_lines(&output_of(&mut source.command(workspace, flags)));
    let last_error = |workspace: &Workspace, flags: &str| {
        let (status, error_output) = RunningStream::start(&mut source.command(workspace, flags)).end();
        assert_eq!(status, Some(1), "{error_output}");
        error_output.lines().last().unwrap().to_owned()
    };
    source.produce(0..10);
    assert_has(&last_error(workspace, "--create --start 0:11"), "the partition ends at offset 10, before 11");
    // The start offset is stored even though this run fails before it creates the table, so the next run ignores its
    // `--start`.
    assert_has(&last_error(workspace, "--create --start 0:4 --key missing"), "there is no column missing");
    let commits = run(workspace, "--create --until-caught-up --start latest --max-records 4");
    assert_eq!(
        Vec::from_iter(commits.iter().map(|commit| [&commit["inserted"], &commit["lag"]].map(Value::clone))),
        [[4, 2], [2, 0]]
    );

    // The stream must skip the records of an aborted Kafka transaction.
    let producer: BaseProducer = source.broker.config().set("transactional.id", &source.topic).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for (ids, commits) in [(90..95, false), (10..12, true)] {
        producer.begin_transaction().unwrap();
        send(&producer, &source.topic, source.records(ids));
        if commits { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    source.broker.produce(&source.topic, [(0, r#"{"id": "x"}"#.to_owned())]);
    source.produce(12..13);
    assert_has(
        &last_error(workspace, "--until-caught-up"),
        &format!("topic {}, partition 0, offset 19: column id", source.topic),
    );
    assert_each_once(workspace, 4..12);
    run(workspace, "--until-caught-up --dead-letter bad.jsonl");
    let bad = json_lines(&std::fs::read_to_string(workspace.scratch().join("bad.jsonl")).unwrap());
    assert_eq!(
        Vec::from_iter(bad.iter().map(|letter| (&letter["offset"], &letter["record"]))),
        [(&json!(19), &json!(r#"{"id": "x"}"#))]
    );
    assert_each_once(workspace, 4..13);

    source.produce(11..15);
    source.broker.drop_records(&source.topic, 0, 23);
    assert_has(&last_error(workspace, "--until-caught-up"), "partition 0: Kafka has dropped offsets 21 to 22");
    let shown = json!({"topic": source.topic, "partition": 0, "next": 21, "earliest": 23, "end": 25, "lag": 4});
    assert_eq!(run(workspace, "--show-offsets"), [shown]);
    for (to, next) in [("latest", 25), ("2999-01-01", 25), ("2000-01-01", 23), ("earliest", 23)] {
        assert_eq!(run(workspace, &format!("--reset-offsets {to}"))[0]["next"], next);
    }
    run(workspace, "--until-caught-up");
    assert_each_once(workspace, 4..15);

    workspace.sql("DROP TABLE t; CREATE TABLE t (id int, name string)");
    assert_has(&last_error(workspace, "--until-caught-up"), "are of an earlier table");
    workspace.sql("DROP TABLE t");
    run(workspace, "--create --until-caught-up");
    assert_each_once(workspace, 13..15);
    let missing = ["stream", &workspace.name("t").to_string(), "--kafka", &source.broker.plain, "--topic", "missing"];
    assert_has(&error_of(&mut workspace.command(&missing)), "topic missing");
}

/// Proves that a record which is damaged on the broker's disk stops the stream, and is not stored. A broker sends a
/// segment's bytes unchecked, and leaves their checksum to the consumer.
fn damaged(workspace: &mut Workspace) {
    let source = TestTopic::new(workspace, 1);
    source.produce(0..2);
    output_of(&mut source.command(workspace, "--create --until-caught-up"));
    source.produce(7..8);
    source.produce(8..9);
    let path = source.broker.file(&format!("kafka/data/{}-0/{:020}.log", source.topic, 0));
    let position = std::fs::read(&path).unwrap().windows(6).position(|bytes| bytes == b"name 7").unwrap();
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"lame", position as u64).unwrap();

    let (status, error_output) =
        RunningStream::start(&mut source.command(workspace, "--until-caught-up --dead-letter bad")).end();
    assert_each_once(workspace, 0..2);
    assert!(status == Some(1) && error_output.contains("checksum"), "{error_output}");
}

/// Proves that a record whose schema is missing from the registry stops the stream instead of becoming a dead letter,
/// and is stored once the schema has been registered.
fn late_schema(workspace: &mut Workspace) {
    let source = TestTopic::new(workspace, 1);
    let schema = json!({"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]}).to_string();
    let register = |id: u8| std::fs::write(source.broker.file(&format!("kafka/schema-{id}.avsc")), &schema).unwrap();
    // A record is a zero byte, the schema's id in four bytes, and an Avro integer, which zigzag encoding doubles.
    let record = |schema: u8, id: u8| (0, String::from_utf8(vec![0, 0, 0, 0, schema, 2 * id]).unwrap());
    let flags =
        format!("--create --until-caught-up --dead-letter bad --schema-registry {}", source.broker.serve_schemas());
    register(101);
    source.broker.produce(&source.topic, [record(101, 0), record(101, 1), record(102, 2), record(101, 3)]);

    let (status, error_output) = RunningStream::start(&mut source.command(workspace, &flags)).end();
    assert!(
        status == Some(1) && error_output.contains("offset 2: the schema registry has no schema 102"),
        "{error_output}"
    );
    assert_each_once(workspace, 0..2);
    register(102);
    output_of(&mut source.command(workspace, &flags));
    assert_each_once(workspace, 0..4);
}

/// Proves what a stream needs in production: it logs in over TLS and SASL, finds new partitions, reports to Graphite,
/// compacts and cleans its tables, and exits cleanly on SIGTERM. Failed logins show no password, and offsets can be
/// reset for each partition.
fn in_production(workspace: &mut Workspace) {
    let mut source = TestTopic::new(workspace, 1);
    let settings = "# The broker's.\nsecurity.protocol = SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=etl\nsasl.password=secret\n";
    std::fs::write(workspace.scratch().join("kafka.properties"), settings).unwrap();
    workspace.sql("CREATE TABLE t (id int, name string)");
    workspace.run(&["compactor", "adopt", &workspace.name("t").to_string()]);
    let untrusting = format!("--kafka {} --kafka-config kafka.properties", source.broker.secure);
    let trusting = format!("{untrusting} -X ssl.ca.location={}", source.broker.file("kafka/ca.pem").display());
    let refused = [(untrusting, "certificate"), (format!("{trusting} -X sasl.password=wrong"), "uthentication")];
    let refused = refused.map(|(flags, words)| (RunningStream::start(&mut source.command(workspace, &flags)), words));

    source.produce(0..24);
    let flags = format!(
        "{trusting} --max-records 2 --commit-interval 0s --retain 0s --name watched --graphite {}",
        source.broker.graphite
    );
    let mut stream = RunningStream::start(&mut source.command(workspace, &flags));
    stream.wait_for_records(24);
    source.broker.widen_topic(&source.topic, 2);
    source.partitions = 2;
    source.produce(24..30);
    stream.wait_for_records(6);

    let deadline = Instant::now() + TIMEOUT;
    let inserted = format!("hive_acid.stream.{}.watched.inserted 30.0\n", workspace.name("t"));
    let is_stored = || std::fs::read_to_string(source.broker.file("graphite/stored")).unwrap().contains(&inserted);
    let is_cleaned = |table| !workspace.location(table).join("delta_0000002_0000002_0000").exists();
    while !(is_stored() && is_cleaned("t") && is_cleaned("t__offsets/stream=watched")) {
        assert!(Instant::now() < deadline, "stored in Graphite: {}", is_stored());
        std::thread::sleep(Duration::from_millis(200));
    }
    rustix::process::kill_process(rustix::process::Pid::from_child(&stream.child), rustix::process::Signal::TERM)
        .unwrap();
    assert_eq!(stream.end().0, Some(0));
    assert_each_once(workspace, 0..30);
    let reset = json_lines(&output_of(&mut source.command(workspace, "--name watched --reset-offsets 1:1")));
    assert_eq!(Vec::from_iter(reset.iter().map(|partition| &partition["next"])), [27, 1]);
    for (mut stream, words) in refused {
        let (status, error_output) = stream.end();
        assert!(status == Some(1) && error_output.contains(words) && !error_output.contains("wrong"), "{error_output}");
    }

    workspace.sql("DROP TABLE t; CREATE TABLE t (id int, name string)");
    assert_has(&error_of(&mut source.command(workspace, "--name watched --reset-offsets 1:2")), "name every partition");
    let reset = json_lines(&output_of(&mut source.command(workspace, "--name watched --reset-offsets 0:5,1:2")));
    assert_eq!(Vec::from_iter(reset.iter().map(|partition| &partition["next"])), [5, 2]);
}
