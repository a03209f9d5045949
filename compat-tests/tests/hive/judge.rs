//! Real Hive in a container. One of each setup serves the whole run.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use libtest_mimic::Failed;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::containers::Containers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    Hive2,
    Hive3,
    Hive4,
}

impl Generation {
    pub const ALL: [Self; 3] = [Self::Hive2, Self::Hive3, Self::Hive4];

    pub fn parse(name: &str) -> Self {
        Self::ALL
            .into_iter()
            .find(|generation| generation.to_string() == name)
            .unwrap_or_else(|| panic!("there is no Hive {name}"))
    }
}

impl std::fmt::Display for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["2.3", "3.1", "4.1"][*self as usize])
    }
}

/// A Hive, and where its tables are. The clusters have Hive 3.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    Local(Generation),
    Hdfs,
    Kerberos,
}

impl Setup {
    pub const ALL: [Self; 5] = [
        Self::Local(Generation::Hive2),
        Self::Local(Generation::Hive3),
        Self::Local(Generation::Hive4),
        Self::Hdfs,
        Self::Kerberos,
    ];

    pub fn generation(self) -> Generation {
        if let Self::Local(generation) = self { generation } else { Generation::Hive3 }
    }
}

impl std::fmt::Display for Setup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(generation) => write!(f, "hive-{generation}"),
            Self::Hdfs => f.write_str("hdfs"),
            Self::Kerberos => f.write_str("kerberos"),
        }
    }
}

pub struct Hive {
    pub generation: Generation,
    pub cluster: Option<Cluster>,
    /// Of the Metastore, of sessions, and of the Metastore's other transport.
    ports: Vec<u16>,
    containers: Containers,
}

static RUNNING: [Mutex<Option<Result<Hive, String>>>; Setup::ALL.len()] =
    [const { Mutex::new(None) }; Setup::ALL.len()];

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A panic becomes its test's failure, and is expected of a refusal. So only its place is noted.
pub fn silence_panics() {
    let note = |panic: &std::panic::PanicHookInfo| {
        FIRST_PANIC.set(FIRST_PANIC.take().or(panic.location().map(ToString::to_string)))
    };
    std::panic::set_hook(Box::new(note));
}

/// Runs `test` with that Hive to itself. A failure comes with what Hive logged meanwhile.
pub fn with(setup: Setup, test: impl FnOnce(&Hive)) -> Result<(), Failed> {
    let slot = &RUNNING[Setup::ALL.iter().position(|own| *own == setup).unwrap()];
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    let hive = slot.get_or_insert_with(|| Hive::start(setup)).as_ref()?;
    let outcome = catch_unwind(AssertUnwindSafe(|| test(hive)));
    let (place, log) = (FIRST_PANIC.take().unwrap_or_default(), hive.containers.take_log());
    outcome.map_err(|panic| format!("{place}: {}\n\n{log}", message(panic.as_ref())).into())
}

pub fn message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}

pub fn stop_all() {
    RUNNING.iter().for_each(|slot| drop(slot.lock().unwrap_or_else(PoisonError::into_inner).take()));
}

impl Hive {
    fn start(setup: Setup) -> Result<Self, String> {
        let (generation, mut containers) = (setup.generation(), Containers::new());
        let is_cluster = !matches!(setup, Setup::Local(_));
        let cluster = is_cluster.then(|| Cluster::start(&mut containers, setup == Setup::Kerberos)).transpose()?;
        let ports = match &cluster {
            Some(cluster) => cluster.start_hive(&mut containers, &generation.to_string())?,
            None => containers.start("judge", &generation.to_string(), &[], &[])?,
        };
        Ok(Self { generation, cluster, ports, containers })
    }

    /// It asks for no login, also in a cluster with Kerberos.
    pub fn metastore(&self) -> String {
        format!("thrift://127.0.0.1:{}", self.ports[0])
    }

    pub fn other_metastore(&self) -> String {
        format!("thrift://127.0.0.1:{}", self.ports[2])
    }

    pub fn directory(&self) -> &Path {
        self.containers.directory()
    }

    pub fn session(&self) -> Session {
        let stream = TcpStream::connect(("127.0.0.1", self.ports[1])).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        Session(BufReader::new(stream))
    }
}

pub struct Session(BufReader<TcpStream>);

impl Session {
    pub fn request(&mut self, request: Value) -> Result<Value, String> {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).expect("Hive has hung up");
        reply["error"].as_str().map_or_else(|| Ok(reply.clone()), |error| Err(error.to_owned()))
    }

    pub fn try_sql(&mut self, sql: &str, settings: &Value) -> Result<Vec<Value>, String> {
        Ok(self.request(json!({"op": "sql", "sql": sql, "settings": settings}))?["rows"].as_array().unwrap().clone())
    }

    pub fn sql_with(&mut self, sql: &str, settings: &Value) -> Vec<Value> {
        self.try_sql(sql, settings).unwrap_or_else(|error| panic!("Hive failed on {sql}: {error}"))
    }

    pub fn sql(&mut self, sql: &str) -> Vec<Value> {
        self.sql_with(sql, &json!({}))
    }
}
