//! Starts the storage of a judge whose tables are not local: HDFS with two NameNodes, with or without a KDC, or S3 on
//! SeaweedFS. This module also writes the site files through which Hive and our programs find that storage. Hive runs
//! as the user `hive`, and we run as `etl`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use hive_acid_suite::hive::Generation;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::containers::{Containers, free_ports};
use crate::http_relay;
use crate::judge::Judge;
use crate::probes::output_of;
use crate::setup::Setup;

/// The secret key of the S3 server. Trials check that it never appears in our output.
pub const SECRET_KEY: &str = "seaweed-secret";

/// The directory in which Hive 4.1 on HDFS keeps removed files for its replicas.
pub const CHANGE_MANAGER: &str = "/tmp/cmroot";
/// The most partitions that the Metastore of Hive 4.1 on HDFS returns to one call.
pub const PARTITION_LIMIT: usize = 10;

/// The storage and the security services of one judge.
#[derive(Serialize, Deserialize)]
pub struct Cluster {
    /// The directory that is shared with the containers. It holds `conf/`, the keytabs and the ticket caches.
    directory: PathBuf,
    setup: Setup,
    /// The port on which `Hdfs.java` takes requests, or that of S3.
    pub port: u16,
}

/// Writes the Hadoop configuration file `conf/FILE` below `directory`, from `KEY=VALUE` lines.
pub fn write_site(directory: &Path, file: &str, lines: &str) {
    let property = |(key, value): (&str, &str)| {
        format!("<property><name>{}</name><value>{value}</value></property>\n", key.trim())
    };
    let properties: String = lines.lines().filter_map(|line| line.split_once('=')).map(property).collect();
    std::fs::create_dir_all(directory.join("conf")).unwrap();
    std::fs::write(directory.join("conf").join(file), format!("<configuration>\n{properties}</configuration>\n"))
        .unwrap();
}

/// Tells SeaweedFS to keep empty directories. Unlike S3, it would remove one after a short while, when Hive still
/// relies on the directory's marker.
fn keep_empty_folders(filer_port: &str, bucket: &str) -> Result<(), String> {
    let request = format!("PUT /buckets/{bucket}?tagging HTTP/1.0\r\nSeaweed-X-Amz-Allow-Empty-Folders: true\r\n\r\n");
    let mut filer = TcpStream::connect(format!("127.0.0.1:{filer_port}")).unwrap();
    let mut reply = String::new();
    filer.write_all(request.as_bytes()).and_then(|()| filer.read_to_string(&mut reply)).unwrap();
    if reply.starts_with("HTTP/1.0 2") {
        Ok(())
    } else {
        Err(format!("cannot make SeaweedFS keep empty folders: {reply}"))
    }
}

impl Cluster {
    pub fn start(containers: &mut Containers, setup: Setup) -> Result<Self, String> {
        let mut cluster = Self { directory: containers.directory().to_owned(), setup, port: 0 };
        if setup.has_s3() { cluster.start_s3(containers) } else { cluster.start_hdfs(containers) }.map(|()| cluster)
    }

    /// Starts SeaweedFS. The site file states the endpoint and the credentials, so that no client falls back to asking
    /// a cloud instance's metadata address. The times are there because the S3A of Hive 4.1 cannot parse Hadoop 3.4's.
    fn start_s3(&mut self, containers: &mut Containers) -> Result<(), String> {
        let ports = free_ports::<8>().map(|port| port.to_string());
        let core = format!(
            "fs.s3a.endpoint=http://127.0.0.1:{}
            fs.s3.impl=org.apache.hadoop.fs.s3a.S3AFileSystem
            fs.gs.impl=org.apache.hadoop.fs.s3a.S3AFileSystem
            fs.gs.auth.service.account.json.keyfile={}/gcs.json
            fs.s3a.connection.establish.timeout=5000
            fs.s3a.connection.timeout=200000
            fs.s3a.threads.keepalivetime=60
            fs.s3a.multipart.purge.age=86400
            fs.s3a.connection.maximum=2000
            fs.s3a.attempts.maximum=2
            fs.s3a.path.style.access=true
            fs.s3a.access.key=etl
            fs.s3a.secret.key={SECRET_KEY}
            fs.s3a.aws.credentials.provider=org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            ports[0],
            self.directory.display()
        );
        write_site(&self.directory, "core-site.xml", &core);
        let arguments: Vec<&str> = ["etl", SECRET_KEY].into_iter().chain(ports.iter().map(String::as_str)).collect();
        self.port = ports[0].parse().unwrap();
        containers.start("s3", "s3", &arguments, &[])?;
        ["tables", "open"].into_iter().try_for_each(|bucket| keep_empty_folders(&ports[6], bucket))
    }

    /// Starts the relay through which our programs reach `gs://` locations, and names it in a site file that Hive has
    /// no use for. Hive reaches the same objects through S3A.
    pub fn imitate_gcs(&self) {
        let line = format!("fs.gs.storage.root.url={}", http_relay::imitate_gcs(self.port));
        write_site(&self.directory, "hdfs-site.xml", &line);
        let private_key = output_of(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]));
        let account = json!({"private_key": private_key, "private_key_id": "1", "client_email": "etl@example.invalid"});
        std::fs::write(self.directory.join("gcs.json"), account.to_string()).unwrap();
    }

    /// Starts HDFS, after the KDC if the setup has Kerberos.
    fn start_hdfs(&mut self, containers: &mut Containers) -> Result<(), String> {
        let path = self.directory.display().to_string();
        let [kdc, kms, rpc0, rpc1, http0, http1] = free_ports();
        // A scenario that calls the library in this process reaches HDFS under the name of whoever runs the tests.
        let tester = whoami::username().unwrap();
        let mut core = format!(
            "fs.defaultFS=hdfs://cluster
            fs.permissions.umask-mode=007
            hadoop.user.group.static.mapping.overrides={tester}=users;hdfs=supergroup;hive=users;etl=users;brief=users;first_last=users;stranger=others
            hadoop.proxyuser.hive.hosts=*
            hadoop.proxyuser.hive.groups=*
            hadoop.security.key.provider.path=kms://http@localhost:{kms}/kms
            ipc.client.connection.maxidletime=2000
            ipc.client.connection.idle-scan-interval.ms=1000
            ipc.client.idlethreshold=0
            fs.viewfs.mounttable.mounts.link./scratch=hdfs://cluster/tmp\n"
        );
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
            dfs.client.block.write.locateFollowingBlock.initial.delay.ms=20
            dfs.client.block.write.locateFollowingBlock.retries=10
            dfs.namenode.state.context.enabled=true
            dfs.ha.tail-edits.period=2s
            dfs.namenode.safemode.extension=0
            dfs.heartbeat.interval=1
            dfs.replication=1
            dfs.namenode.redundancy.considerLoad=false
            dfs.datanode.hostname=localhost
            dfs.datanode.address=127.0.0.1:0
            dfs.datanode.ipc.address=127.0.0.1:0
            dfs.datanode.http.address=127.0.0.1:0\n"
        );
        let mut key_server = format!(
            "hadoop.kms.http.host=127.0.0.1
            hadoop.kms.http.port={kms}
            hadoop.kms.key.provider.uri=jceks://file{path}/keys.jceks
            hadoop.kms.key.authorization.enable=false
            hadoop.kms.proxyuser.hive.users=*
            hadoop.kms.proxyuser.hive.hosts=*\n"
        );
        if self.setup.has_kerberos() {
            containers.start("kdc", "kdc", &[&kdc.to_string()], &[])?;
            core += "hadoop.security.authentication=kerberos
                hadoop.rpc.protection=privacy,authentication
                hadoop.security.auth_to_local=RULE:[2:$1@$0](First.*@TEST)s/[.](.*)@.*/_$1/g/L DEFAULT
                yarn.resourcemanager.principal=hive/localhost@TEST";
            key_server += &format!(
                "hadoop.kms.authentication.type=kerberos
                hadoop.kms.authentication.kerberos.keytab={path}/HTTP.keytab
                hadoop.kms.authentication.kerberos.principal=HTTP/localhost@TEST"
            );
            // `Hdfs.java` makes these stores.
            for (side, store, file) in
                [("server", "keystore", "Hdfs/web.jks"), ("client", "truststore", "web-trust.jks")]
            {
                let lines =
                    format!("ssl.{side}.{store}.location={path}/{file}\nssl.{side}.{store}.password=store-secret");
                write_site(&self.directory, &format!("ssl-{side}.xml"), &lines);
            }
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
                dfs.http.policy=HTTPS_ONLY
                dfs.namenode.https-address.cluster.n0=localhost:{http0}
                dfs.namenode.https-address.cluster.n1=localhost:{http1}
                dfs.datanode.https.address=127.0.0.1:0
                ignore.secure.ports.for.testing=true"
            );
        }
        write_site(&self.directory, "core-site.xml", &core);
        write_site(&self.directory, "hdfs-site.xml", &hdfs);
        write_site(&self.directory, "kms-site.xml", &key_server);
        write_site(&self.directory, "kms-acls.xml", "");
        self.port = containers.start("hdfs", "4.1", &["Hdfs"], &self.java_variables("hdfs", ""))?[0];
        Ok(())
    }

    /// Returns the environment of a JVM that runs as `user`, with further JVM `options`.
    fn java_variables(&self, user: &str, options: &str) -> Vec<(&'static str, String)> {
        let options = format!("-Djava.security.krb5.conf={}/krb5.conf {options}", self.directory.display());
        vec![("JAVA_TOOL_OPTIONS", options), ("HADOOP_USER_NAME", user.to_owned())]
    }

    /// Returns the environment of the judge's container, which puts Hive's warehouse on this storage.
    pub fn hive_variables(&self) -> Vec<(&'static str, String)> {
        let root = if self.setup.has_s3() { "s3a://tables" } else { "hdfs://cluster" };
        let keytab = format!("-Dhive.metastore.kerberos.keytab.file={}/hive.keytab", self.directory.display());
        let principal = "-Dhive.metastore.kerberos.principal=hive/localhost@TEST";
        let mut options = format!("-Dhive.metastore.warehouse.dir={root}/warehouse {principal} {keytab}");
        if self.setup == Setup::HdfsWith(Generation::Hive4) {
            options += &format!(
                " -Dhive.repl.cm.enabled=true -Dhive.repl.cmrootdir={root}{CHANGE_MANAGER} \
                 -Dhive.metastore.limit.partition.request={PARTITION_LIMIT}"
            );
        }
        if self.setup == Setup::S3WithHive4 {
            // SeaweedFS would go on listing the temporary directories of a direct insert, and Hive then reads no row.
            options += " -Dhive.acid.direct.insert.enabled=false";
        }
        self.java_variables("hive", &options)
    }

    /// Writes the `hive-site.xml` in which our programs find the Metastore. In a setup with Kerberos, first starts a
    /// Metastore server that requires a login.
    pub fn write_hive_site(&self, judge: &Judge) {
        let site = match self.setup.has_kerberos() {
            true => format!(
                "hive.metastore.uris=thrift://{}
                metastore.sasl.enabled=true
                hive.metastore.kerberos.principal=hive/_HOST@TEST
                hive-acid.hdfs.client={}",
                judge.start_server(json!({"server": "kerberos", "protection": "privacy,authentication"})),
                if self.setup == Setup::Libhdfs { "libhdfs" } else { "native" }
            ),
            false => format!("hive.metastore.uris={}", judge.metastore()),
        };
        write_site(&self.directory, "hive-site.xml", &site);
    }

    /// Returns the directory of the site files that an edge node has.
    pub fn conf_dir(&self) -> PathBuf {
        self.directory.join("conf")
    }

    /// Returns the environment of an edge node, which has only the site's files and a user's identity.
    fn edge_variables(&self) -> Vec<(&'static str, String)> {
        let file = |name: &str| self.directory.join(name).display().to_string();
        let mut variables = vec![("HIVE_CONF_DIR", file("conf"))];
        match self.setup.has_kerberos() {
            true => variables.extend([("KRB5_CONFIG", file("krb5.conf")), ("KRB5CCNAME", file("ticket"))]),
            false => variables.push(("HADOOP_USER_NAME", "etl".to_owned())),
        }
        if self.setup == Setup::Libhdfs {
            let inherited = |name: &str| {
                std::env::var(name)
                    .expect("libhdfs needs HADOOP_CLASSPATH and LD_LIBRARY_PATH: run `make release-check`")
            };
            variables.extend([
                ("CLASSPATH", format!("{}:{}", file("conf"), inherited("HADOOP_CLASSPATH"))),
                ("LD_LIBRARY_PATH", inherited("LD_LIBRARY_PATH")),
                ("LIBHDFS_OPTS", format!("-Djava.security.krb5.conf={} -XX:TieredStopAtLevel=1", file("krb5.conf"))),
            ]);
        }
        variables
    }

    /// Gives a command the environment in which it reaches this cluster as `etl`, without any flags.
    pub fn log_in(&self, command: &mut Command) {
        command.envs(self.edge_variables());
    }

    /// Sends one of the requests in `Hdfs.java`, and waits until it is done.
    pub fn ask_hdfs(&self, request: &str) {
        let mut control = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let mut reply = String::new();
        writeln!(control, "{request}").and_then(|()| control.read_to_string(&mut reply)).unwrap();
        assert_eq!(reply, "done");
    }
}
