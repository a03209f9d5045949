//! Starts and stops the judges. A judge is a real Hive in a container, whose answers our results are compared with.
//!
//! Each setup has one judge, which starts on first use and serves the whole run. Under `make trial` it also stays up
//! for later runs. `containers` runs the containers, and `cluster` adds HDFS, Kerberos or S3.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use hive_acid::Settings;
use hive_acid_suite::hive::{Backend, Generation, Hive, Session};
use hive_acid_suite::script::catch_panic;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::{Cluster, write_site};
use crate::containers::{Containers, free_ports};
use crate::setup::Setup;

pub type Workspace<'a> = hive_acid_suite::workspace::Workspace<'a, Judge>;

/// A running Hive. It can be serialized, so that a later run can reuse its containers.
#[derive(Serialize, Deserialize)]
pub struct Judge {
    /// The setup of the trial that is running, which may be one that this judge is the host of.
    pub setup: Setup,
    /// The HDFS or S3 that holds the tables. It is `None` if they are on the local file system.
    cluster: Option<Cluster>,
    /// The Metastore's port, and then the port for sessions.
    ports: Vec<u16>,
    containers: Containers,
    /// The port of the relay that imitates a vendor's Metastore, while a trial runs on such a setup.
    #[serde(skip)]
    relay_port: Option<u16>,
    /// The suffix of each new database's name. It is empty unless an earlier run left this judge running, in which case
    /// the names without a suffix are taken.
    #[serde(skip)]
    pub database_suffix: String,
    /// Whether a trial has left the judge unfit for a later run.
    #[serde(skip)]
    must_stop: AtomicBool,
}

/// The judge of each setup, in the order of `Setup::TABLE`. A failure to start is kept, so that it is not retried.
static RUNNING: [Mutex<Option<Result<Judge, String>>>; Setup::TABLE.len()] =
    [const { Mutex::new(None) }; Setup::TABLE.len()];

/// Runs `test` with exclusive use of the judge of `setup`, which is started if necessary. If `test` panics, the error
/// includes what the containers logged while it ran.
pub fn with(setup: Setup, test: impl FnOnce(&Judge)) -> Result<(), String> {
    let mut slot = RUNNING[setup.host().index()].lock().unwrap_or_else(PoisonError::into_inner);
    let judge = slot.get_or_insert_with(|| catch_panic(|| Judge::find_or_start(setup.host())).flatten());
    let judge = judge.as_mut().map_err(|error| error.clone())?;
    judge.serve(setup);
    let start = SystemTime::now();
    catch_panic(|| test(judge)).map_err(|message| format!("{message}\n\n{}", judge.containers.log_since(start)))
}

/// Returns the file that describes a judge between runs. Judges are kept only if `HIVE_ACID_KEEP` names a directory for
/// these files.
fn kept_file(setup: Setup) -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("HIVE_ACID_KEEP")?).join(format!("{}.json", setup.host())))
}

/// Stops the judge of `setup` if it is running, or leaves it for the next run if it is to be kept.
pub fn finish(setup: Setup) {
    let Some(Ok(judge)) = RUNNING[setup.index()].lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
    match kept_file(setup).filter(|_| !judge.must_stop.load(Relaxed)) {
        Some(file) => {
            std::fs::write(file, serde_json::to_vec(&judge).unwrap()).unwrap();
            judge.containers.leave_running();
        }
        None => judge.containers.remove(),
    }
}

/// Returns the path of one of our programs, which `make binary` has built.
pub fn program(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name(name);
    assert!(path.exists(), "{name} is not built: run this suite with `make test`");
    path
}

impl Judge {
    /// Reuses the judge that an earlier run kept, if it is still running on current images, or else starts a new one.
    fn find_or_start(setup: Setup) -> Result<Self, String> {
        let kept = kept_file(setup).and_then(|file| serde_json::from_slice::<Self>(&std::fs::read(file).ok()?).ok());
        match kept {
            Some(judge) if judge.containers.are_current() => {
                let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
                return Ok(Self { database_suffix: format!("_{:x}", now.as_millis()), ..judge });
            }
            Some(judge) => judge.containers.remove(),
            None => {}
        }
        Self::start(setup, Containers::new())
    }

    /// Starts a judge for one trial, with these `KEY=VALUE` lines in its configuration. Dropping the judge stops it.
    pub fn start_with_site(setup: Setup, lines: &str) -> Result<Self, String> {
        let containers = Containers::new();
        write_site(containers.directory(), "core-site.xml", lines);
        Self::start(setup, containers)
    }

    fn start(setup: Setup, mut containers: Containers) -> Result<Self, String> {
        let has_cluster = setup.has_hdfs() || setup.has_s3();
        let cluster = has_cluster.then(|| Cluster::start(&mut containers, setup)).transpose()?;
        let options = |options: String| vec![("JAVA_TOOL_OPTIONS", options)];
        let variables = match setup {
            Setup::Tez(_) => options("-Djudge.tez=true".to_owned()),
            Setup::Postgres => {
                let [port] = free_ports();
                containers.start("postgres", "postgres", &[&port.to_string()], &[])?;
                options(format!(
                    "-Djavax.jdo.option.ConnectionURL=jdbc:postgresql://127.0.0.1:{port}/postgres?user=hive \
                     -Djavax.jdo.option.ConnectionDriverName=org.postgresql.Driver \
                     -Djavax.jdo.option.ConnectionUserName=hive"
                ))
            }
            _ => cluster.as_ref().map(Cluster::hive_variables).unwrap_or_default(),
        };
        let ports = containers.start("judge", &setup.image_tag(), &[], &variables)?;
        let database_suffix = String::new();
        let judge =
            Self { setup, ports, cluster, containers, relay_port: None, database_suffix, must_stop: false.into() };
        judge.cluster.iter().for_each(|cluster| cluster.write_hive_site(&judge));
        Ok(judge)
    }

    /// Prepares the judge for a trial on `setup`, whose host it is.
    fn serve(&mut self, setup: Setup) {
        self.setup = setup;
        self.relay_port = if let Setup::Imitated(vendor) = setup { Some(vendor.imitate(self.ports[0])) } else { None };
        if setup == Setup::Gcs {
            self.cluster().imitate_gcs();
        }
    }

    /// Prevents the judge from being kept for a later run. A trial calls this if it cannot run twice on one judge.
    pub fn stop_after_this_run(&self) {
        self.must_stop.store(true, Relaxed);
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
    }

    /// Returns the URI of the judge's main Metastore, which requires no login even in a setup with Kerberos.
    pub fn metastore(&self) -> String {
        format!("thrift://127.0.0.1:{}", self.relay_port.unwrap_or(self.ports[0]))
    }

    pub fn session_port(&self) -> u16 {
        self.ports[1]
    }

    /// Starts one of the servers in `Servers.java`, and returns its address as `localhost:PORT`.
    pub fn start_server(&self, mut request: Value) -> String {
        request["op"] = json!("start");
        format!("localhost:{}", self.session().request(request).unwrap()["port"])
    }

    /// Creates a database for one test, and resets the state that earlier tests may have left in Hive.
    pub fn workspace(&self, name: &str) -> Workspace<'_> {
        let guest = if self.setup == self.setup.host() { String::new() } else { format!("_{}", self.setup.index()) };
        let database = name.replace('-', "_") + &guest + &self.database_suffix;
        let mut hive = self.session();
        hive.request(json!({"op": "zone", "zone": "UTC"})).unwrap();
        // A transaction that a failed test left open would hold up the compactor and the cleaner in all later tests.
        for txn in hive.sql("SHOW TRANSACTIONS").iter().filter(|txn| txn[1] == "OPEN") {
            let _ = hive.try_sql(&format!("ABORT TRANSACTIONS {}", txn[0].as_str().unwrap()), &json!({}));
        }
        let location =
            if self.setup == Setup::Gcs { format!("LOCATION 'gs://open/{database}.db'") } else { String::new() };
        hive.sql(&format!("CREATE DATABASE `{database}` {location}"));
        Workspace::new(self, &database, &database)
    }

    /// Prepares a run of one of our programs, with the environment of an edge node.
    pub fn edge_command(&self, name: &str) -> Command {
        self.on_edge(Command::new(program(name)))
    }

    /// Replaces a command's environment with that of an edge node of this judge, so that the command needs no flags to
    /// reach the Metastore and the storage.
    pub fn on_edge(&self, mut command: Command) -> Command {
        command.env_clear();
        match &self.cluster {
            Some(cluster) => cluster.log_in(&mut command),
            None => _ = command.env("HIVE_ACID_METASTORE", self.metastore()),
        }
        command
    }
}

impl Hive for Judge {
    fn generation(&self) -> Generation {
        self.setup.generation()
    }

    fn session(&self) -> Session {
        let stream = TcpStream::connect(("127.0.0.1", self.session_port())).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        Session(Box::new(JsonLines(BufReader::new(stream))))
    }

    fn directory(&self) -> &Path {
        self.containers.directory()
    }

    fn command(&self) -> Command {
        self.edge_command("hive-acid")
    }

    fn access(&self) -> (String, Settings) {
        (self.metastore(), Settings::default())
    }
}

/// A connection to a judge's session port. Each request and each reply is one line of JSON.
struct JsonLines(BufReader<TcpStream>);

impl Backend for JsonLines {
    fn request(&mut self, request: Value) -> Result<Value, String> {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).expect("the judge closed the session without a reply");
        reply["error"].as_str().map_or_else(|| Ok(reply.clone()), |error| Err(error.to_owned()))
    }
}
