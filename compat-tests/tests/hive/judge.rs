//! Real Hive in a container. One of each generation serves the whole run.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use libtest_mimic::Failed;
use serde_json::{Value, json};
use tempfile::TempDir;
use testcontainers::core::logs::LogFrame;
use testcontainers::core::{AccessMode, Mount, WaitFor};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

const READY: &str = "judge ready ";
const LOG_LINES: usize = 150;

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

pub struct Hive {
    pub generation: Generation,
    metastore_port: u16,
    control_port: u16,
    log: Arc<Mutex<String>>,
    _container: Container<GenericImage>,
    directory: TempDir,
}

static RUNNING: [Mutex<Option<Result<Hive, String>>>; 3] = [const { Mutex::new(None) }; 3];

/// Runs `test` with that Hive to itself. A failure comes with what Hive logged meanwhile.
pub fn with(generation: Generation, test: impl FnOnce(&Hive)) -> Result<(), Failed> {
    let mut slot = RUNNING[generation as usize].lock().unwrap_or_else(PoisonError::into_inner);
    let hive = slot.get_or_insert_with(|| Hive::start(generation)).as_ref()?;
    hive.log.lock().unwrap().clear();
    catch_unwind(AssertUnwindSafe(|| test(hive)))
        .map_err(|panic| format!("{}\n\n{}", message(panic.as_ref()), tail(&hive.log)).into())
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

fn tail(log: &Mutex<String>) -> String {
    let log = log.lock().unwrap();
    let lines: Vec<&str> =
        log.lines().filter(|line| !line.starts_with("\tat ") || line.contains("hive.ql.io")).collect();
    format!("Hive's log:\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
}

impl Hive {
    fn start(generation: Generation) -> Result<Self, String> {
        // Hive 4 skips every file below a directory whose name starts with a dot.
        let directory = tempfile::Builder::new().prefix("hive-acid-").tempdir().unwrap();
        let (path, log) = (directory.path().to_str().unwrap(), Arc::new(Mutex::new(String::new())));
        let own_log = Arc::clone(&log);
        let started = GenericImage::new("hive-acid-judge", &generation.to_string())
            .with_wait_for(WaitFor::message_on_stdout(READY))
            .with_network("host")
            .with_mount(Mount::bind_mount(path, path))
            // Both sides change each other's files, and Hadoop wants a name for its user.
            .with_user(format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()))
            .with_mount(Mount::bind_mount("/etc/passwd", "/etc/passwd").with_access_mode(AccessMode::ReadOnly))
            .with_cmd([path])
            .with_startup_timeout(Duration::from_secs(300))
            .with_log_consumer(move |frame: &LogFrame| {
                own_log.lock().unwrap().push_str(&String::from_utf8_lossy(frame.bytes()))
            })
            .start();
        let container = started.map_err(|error| {
            format!("Hive {generation} did not start (`make images` builds it): {error}\n{}", tail(&log))
        })?;

        let output = String::from_utf8(container.stdout_to_vec().unwrap()).unwrap();
        let ports: Vec<u16> =
            output.split_once(READY).unwrap().1.split_whitespace().take(2).map(|port| port.parse().unwrap()).collect();
        Ok(Self { generation, metastore_port: ports[0], control_port: ports[1], log, _container: container, directory })
    }

    pub fn metastore(&self) -> String {
        format!("thrift://127.0.0.1:{}", self.metastore_port)
    }

    /// It has the same path on both sides.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn session(&self) -> Session {
        let stream = TcpStream::connect(("127.0.0.1", self.control_port)).unwrap();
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
