//! HDFS with two NameNodes, and perhaps a KDC that guards it and the Metastore. Hive is `hive`, and we are `etl`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::containers::{Containers, free_ports};

pub const WAREHOUSE: &str = "hdfs://cluster/warehouse";

pub struct Cluster {
    directory: PathBuf,
    kerberos: bool,
    failover_port: u16,
}

fn write_site(directory: &Path, file: &str, lines: &str) {
    let property = |(key, value): (&str, &str)| {
        format!("<property><name>{}</name><value>{value}</value></property>\n", key.trim())
    };
    let properties: String = lines.lines().filter_map(|line| line.split_once('=')).map(property).collect();
    std::fs::create_dir_all(directory.join("conf")).unwrap();
    std::fs::write(directory.join("conf").join(file), format!("<configuration>\n{properties}</configuration>\n"))
        .unwrap();
}

impl Cluster {
    pub fn start(containers: &mut Containers, kerberos: bool) -> Result<Self, String> {
        let directory = containers.directory().to_owned();
        let (path, [kdc, rpc0, rpc1, http0, http1]) = (directory.display().to_string(), free_ports());
        let mut core = "fs.defaultFS=hdfs://cluster
            fs.permissions.umask-mode=007
            hadoop.user.group.static.mapping.overrides=hdfs=supergroup;hive=users;etl=users;stranger=others
            hadoop.proxyuser.hive.hosts=*
            hadoop.proxyuser.hive.groups=*\n"
            .to_owned();
        let mut hdfs = format!(
            "dfs.nameservices=cluster
            dfs.ha.namenodes.cluster=n0,n1
            dfs.namenode.rpc-address.cluster.n0=localhost:{rpc0}
            dfs.namenode.rpc-address.cluster.n1=localhost:{rpc1}
            dfs.namenode.http-address.cluster.n0=localhost:{http0}
            dfs.namenode.http-address.cluster.n1=localhost:{http1}
            dfs.namenode.shared.edits.dir=file:{path}/Hdfs/edits
            dfs.client.failover.proxy.provider.cluster=org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider
            dfs.client.failover.sleep.base.millis=50
            dfs.namenode.safemode.extension=0
            dfs.heartbeat.interval=1
            dfs.replication=1
            dfs.datanode.data.dir=file:{path}/Hdfs/data
            dfs.datanode.hostname=localhost
            dfs.datanode.address=127.0.0.1:0
            dfs.datanode.ipc.address=127.0.0.1:0
            dfs.datanode.http.address=127.0.0.1:0\n"
        );
        if kerberos {
            containers.start("kdc", "kdc", &[&kdc.to_string()], &[])?;
            core += "hadoop.security.authentication=kerberos
                hadoop.rpc.protection=privacy,authentication
                yarn.resourcemanager.principal=hive/localhost@TEST";
            hdfs += &format!(
                "dfs.namenode.kerberos.principal=hdfs/localhost@TEST
                dfs.datanode.kerberos.principal=hdfs/localhost@TEST
                dfs.web.authentication.kerberos.principal=HTTP/localhost@TEST
                dfs.namenode.keytab.file={path}/hdfs.keytab
                dfs.datanode.keytab.file={path}/hdfs.keytab
                dfs.web.authentication.kerberos.keytab={path}/HTTP.keytab
                dfs.block.access.token.enable=true
                dfs.encrypt.data.transfer=true
                dfs.encrypt.data.transfer.cipher.suites=AES/CTR/NoPadding
                ignore.secure.ports.for.testing=true"
            );
        }
        write_site(&directory, "core-site.xml", &core);
        write_site(&directory, "hdfs-site.xml", &hdfs);
        let mut cluster = Self { directory, kerberos, failover_port: 0 };
        let variables = cluster.java_variables("hdfs", "");
        cluster.failover_port = containers.start(
            "hdfs",
            "4.1",
            &["Hdfs"],
            &variables.each_ref().map(|(key, value)| (*key, value.as_str())),
        )?[0];
        Ok(cluster)
    }

    fn java_variables(&self, user: &str, options: &str) -> [(&'static str, String); 2] {
        let options = format!("-Djava.security.krb5.conf={}/krb5.conf {options}", self.directory.display());
        [("JAVA_TOOL_OPTIONS", options), ("HADOOP_USER_NAME", user.to_owned())]
    }

    /// Gives the judge's ports.
    pub fn start_hive(&self, containers: &mut Containers, tag: &str) -> Result<Vec<u16>, String> {
        let keytab = format!("-Dhive.metastore.kerberos.keytab.file={}/hive.keytab", self.directory.display());
        let options = format!(
            "-Dhive.metastore.warehouse.dir={WAREHOUSE} -Dhive.metastore.kerberos.principal=hive/localhost@TEST {keytab}"
        );
        let ports = containers.start(
            "judge",
            tag,
            &[],
            &self.java_variables("hive", &options).each_ref().map(|(key, value)| (*key, value.as_str())),
        )?;
        let site = match self.kerberos {
            true => format!(
                "hive.metastore.uris=thrift://localhost:{}\nmetastore.sasl.enabled=true\nhive.metastore.kerberos.principal=hive/_HOST@TEST",
                ports[2]
            ),
            false => format!("hive.metastore.uris=thrift://localhost:{}", ports[0]),
        };
        write_site(&self.directory, "hive-site.xml", &site);
        Ok(ports)
    }

    /// As on an edge node: no flags, only the site's files and a user.
    pub fn log_in(&self, command: &mut Command) {
        command.env("HIVE_CONF_DIR", self.directory.join("conf"));
        match self.kerberos {
            true => command
                .env("KRB5_CONFIG", self.directory.join("krb5.conf"))
                .env("KRB5CCNAME", self.directory.join("ticket")),
            false => command.env("HADOOP_USER_NAME", "etl"),
        };
    }

    pub fn stop_active_name_node(&self) {
        let mut control = TcpStream::connect(("127.0.0.1", self.failover_port)).unwrap();
        control.write_all(b"\n").and_then(|()| control.read_to_end(&mut Vec::new())).unwrap();
    }
}
