//! This module finds the servers that have registered themselves in ZooKeeper, as Hive 4's Metastore and HiveServer2
//! can. Their nodes are readable by everyone, so it does not log in.

use std::time::Duration;

use hive_acid_common::{Bridge, Error, Result};
use zookeeper_client::Client;

/// ZooKeeper's default port for clients.
pub const DEFAULT_PORT: u16 = 2181;

/// A ZooKeeper ensemble, and the node below which one kind of server registers.
#[derive(Clone, Debug)]
pub struct Registry {
    /// The `HOST:PORT` of each member of the ensemble.
    members: Vec<String>,
    namespace: String,
    timeout: Duration,
}

impl std::fmt::Display for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in ZooKeeper at {}", self.namespace, self.members.join(","))
    }
}

impl Registry {
    /// Describes the ensemble `quorum`, whose members are separated by commas and have `default_port` unless they name
    /// one. Each member gets `timeout` to answer.
    pub fn new(quorum: &str, default_port: u16, namespace: &str, timeout: Duration) -> Self {
        let (quorum, root) = quorum.split_once('/').unwrap_or((quorum, ""));
        let with_port = |member: &str| match member.contains(':') {
            true => member.trim().to_owned(),
            false => format!("{}:{default_port}", member.trim()),
        };
        let names = root.split('/').chain(namespace.split('/')).filter(|name| !name.is_empty());
        let namespace = names.flat_map(|name| ["/", name]).collect();
        Self { members: quorum.split(',').map(with_port).collect(), namespace, timeout }
    }

    /// Returns what each server has registered, starting with a random one so that clients spread over the servers.
    pub fn servers(&self) -> Result<Vec<String>> {
        let Self { members, namespace, timeout } = self.clone();
        let bridge = Bridge::new(timeout.saturating_mul(members.len() as u32 + 1))?;
        let read = async move {
            let connector = Client::connector().with_connection_timeout(timeout).with_fail_eagerly();
            let client = connector.connect(&members.join(",")).await?;
            let mut servers = Vec::new();
            for name in client.list_children(&namespace).await? {
                match client.get_data(&format!("{namespace}/{name}")).await {
                    // The server has stopped since the listing.
                    Err(zookeeper_client::Error::NoNode) => {}
                    data => servers.push(String::from_utf8_lossy(&data?.0).into_owned()),
                }
            }
            Ok(servers)
        };
        let none = || Error::failed("no server has registered there");
        let explain = |error| match error {
            zookeeper_client::Error::NoNode => none(),
            other => Error::failed(format_args!("ZooKeeper failed: {other}")),
        };
        let mut servers = bridge.run(read, explain)?;
        servers.retain(|server| !server.is_empty());
        let first = (uuid::Uuid::new_v4().as_fields().0 as usize).checked_rem(servers.len()).ok_or_else(none)?;
        servers.rotate_left(first);
        Ok(servers)
    }
}
