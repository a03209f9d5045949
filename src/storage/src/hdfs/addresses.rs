//! This module finds the addresses of the NameNodes that serve a URI, by the site's properties.

use std::path::Path;

use hive_acid_common::Site;

const DEFAULT_RPC_PORT: u16 = 8020;
/// The default ports of a NameNode's web server in Hadoop 3, without and with TLS.
const DEFAULT_WEB_PORTS: [u16; 2] = [9870, 9871];

/// Splits `hdfs://AUTHORITY/PATH`. An empty authority stands for that of `fs.defaultFS`.
fn split(site: &Site, uri: &str) -> Option<(String, String)> {
    let parts = |uri: &str| {
        let rest = uri.strip_prefix("hdfs:")?;
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some((authority.to_owned(), path.to_owned()))
    };
    match parts(uri)? {
        (authority, path) if authority.is_empty() => Some((parts(&site.get("fs.defaultFS")?)?.0, path)),
        named => Some(named),
    }
}

/// Splits `HOST:PORT`, where the port may be missing.
fn host_and_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}

/// Returns an HDFS URI with the port that Hadoop's client would assume, unless the URI names NameNodes that fail over.
/// The native client takes every authority without a port for such a name service.
pub fn with_port(site: &Site, uri: &str) -> String {
    let Some((authority, path)) = split(site, uri) else { return uri.to_owned() };
    if host_and_port(&authority).1.is_some() || site.get(&format!("dfs.ha.namenodes.{authority}")).is_some() {
        return format!("hdfs://{authority}{path}");
    }
    let address = site.get(&format!("dfs.namenode.rpc-address.{authority}"));
    format!("hdfs://{}{path}", address.unwrap_or_else(|| format!("{authority}:{DEFAULT_RPC_PORT}")))
}

/// Returns the authority of the HDFS that has `path` of the file system `root`, and the path there. For a viewfs, this
/// follows the longest link that the path is in.
pub fn resolve(site: &Site, root: &str, path: &str) -> Option<(String, String)> {
    let Some(name) = root.strip_prefix("viewfs://") else { return split(site, &format!("{root}{path}")) };
    let table = format!("fs.viewfs.mounttable.{name}.");
    let link = |(key, target): (String, String)| {
        let key = key.strip_prefix(&table)?;
        let mount = if key == "linkFallback" { "/" } else { key.strip_prefix("link.")? };
        let below = Path::new(path).strip_prefix(mount).ok()?.display();
        Some((mount.len(), format!("{}/{below}", target.trim_end_matches('/'))))
    };
    split(site, &site.all().filter_map(link).max()?.1)
}

/// Returns the `HOST:PORT` of the web server of each NameNode of `authority`.
pub fn web_servers(site: &Site, authority: &str, has_tls: bool) -> Vec<String> {
    let property = if has_tls { "dfs.namenode.https-address" } else { "dfs.namenode.http-address" };
    // The host is that of the NameNode's RPC address. A web address may be a wildcard, or be that of another cluster.
    let server = |suffix: &str| {
        let rpc = site.get(&format!("dfs.namenode.rpc-address.{suffix}")).unwrap_or_else(|| authority.to_owned());
        let web = site.get(&format!("{property}.{suffix}")).or_else(|| site.get(property));
        let port = web.and_then(|web| host_and_port(&web).1).unwrap_or(DEFAULT_WEB_PORTS[usize::from(has_tls)]);
        format!("{}:{port}", host_and_port(&rpc).0)
    };
    match site.get(&format!("dfs.ha.namenodes.{authority}")) {
        Some(ids) => ids.split(',').map(|id| server(&format!("{authority}.{}", id.trim()))).collect(),
        None => vec![server(authority)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_left_out_is_hadoops_default() {
        let mut site = Site::default();
        site.set("fs.defaultFS", "hdfs://main/");
        site.set("dfs.ha.namenodes.ha", "a,b");
        site.set("dfs.namenode.rpc-address.federated", "host:9000");
        let uris = ["hdfs://host/t", "hdfs://host:1", "hdfs://ha", "hdfs://federated", "hdfs://", "viewfs://host"];
        let expected = [
            "hdfs://host:8020/t",
            "hdfs://host:1",
            "hdfs://ha",
            "hdfs://host:9000",
            "hdfs://main:8020",
            "viewfs://host",
        ];
        assert_eq!(uris.map(|uri| with_port(&site, uri)), expected);
    }
}
