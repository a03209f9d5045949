//! Containers that share a directory with the tests, and a log with each other.

use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;
use testcontainers::core::logs::LogFrame;
use testcontainers::core::{AccessMode, Mount, WaitFor};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

const LOG_LINES: usize = 150;

pub struct Containers {
    running: Vec<Container<GenericImage>>,
    log: Arc<Mutex<String>>,
    directory: TempDir,
}

/// They are below those that the kernel hands out, which any connection could take before a server has started.
pub fn free_ports<const N: usize>() -> [u16; N] {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Two runs on one machine start far apart.
    let next = || (12_000 + (std::process::id() % 40 * 500 + TRIED.fetch_add(1, Relaxed)) % 20_000) as u16;
    [(); N].map(|()| std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap())
}

impl Containers {
    pub fn new() -> Self {
        // Hive 4 skips every file below a directory whose name starts with a dot.
        let directory = tempfile::Builder::new().prefix("hive-acid-").tempdir().unwrap();
        Self { running: Vec::new(), log: Arc::default(), directory }
    }

    /// It has the same path on both sides.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Waits for a line `{name} ready PORT…`, and gives the ports.
    pub fn start(
        &mut self,
        name: &str,
        tag: &str,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Vec<u16>, String> {
        let (path, log, ready) = (self.directory().to_str().unwrap(), Arc::clone(&self.log), format!("{name} ready"));
        let request = GenericImage::new("hive-acid-judge", tag)
            .with_wait_for(WaitFor::message_on_stdout(&ready))
            .with_network("host")
            .with_mount(Mount::bind_mount(path, path))
            // Both sides change each other's files, and Hadoop wants a name for its user.
            .with_user(format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()))
            .with_mount(Mount::bind_mount("/etc/passwd", "/etc/passwd").with_access_mode(AccessMode::ReadOnly))
            .with_cmd([&[path], arguments].concat())
            .with_startup_timeout(Duration::from_secs(180))
            .with_log_consumer(move |frame: &LogFrame| {
                log.lock().unwrap().push_str(&String::from_utf8_lossy(frame.bytes()))
            });
        let started = variables.iter().fold(request, |request, (key, value)| request.with_env_var(*key, value)).start();
        let container = started.map_err(|error| {
            format!("{name} {tag} did not start (`make images` builds it): {error}\n{}", self.take_log())
        })?;

        let output = String::from_utf8(container.stdout_to_vec().unwrap()).unwrap();
        self.running.push(container);
        Ok(output
            .split_once(&ready)
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .split_whitespace()
            .map(|port| port.parse().unwrap())
            .collect())
    }

    /// The end of what was logged since the last call.
    pub fn take_log(&self) -> String {
        let log = std::mem::take(&mut *self.log.lock().unwrap());
        let lines: Vec<&str> =
            log.lines().filter(|line| !line.starts_with("\tat ") || line.contains("hive.ql.io")).collect();
        format!("Hive's log:\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
    }
}
