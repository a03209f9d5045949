//! Scenarios about the logins other than a Kerberos ticket: passwords, tokens and proxy users, over SASL and HTTP, and
//! about finding a server through ZooKeeper. Each runs against Hive's classes for that login.

use std::process::Command;

use hive_acid_suite::hive::Generation::Hive4;
use hive_acid_suite::hive::Hive;
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::operators::assert_finds;
use crate::probes::{assert_has, create_table_with_row, entries, error_of, hive_count, output_of, with_settings};
use crate::scenario::Scenario;
use crate::setup::Setup::{self, Hdfs, Kerberos, Local};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Logins: {feature}"), test).only_on(setups)
    };
    vec![
        scenario("password", "a password from a JCEKS store", &[Local(Hive4)], password),
        scenario("http", "the HTTP transport, also with TLS and a JSON Web Token", &[Local(Hive4)], http),
        scenario("zookeeper", "a Metastore is found through ZooKeeper", &[Local(Hive4)], zookeeper),
        scenario("tokens", "delegation tokens stand in for a ticket", &[Kerberos], tokens),
        scenario("proxy-user", "`HADOOP_PROXY_USER` and `auth_to_local`", &[Kerberos], other_names),
        scenario("jdbc-logins", "HiveServer2 by ZooKeeper, HTTP, and a password or a token", &[Hdfs, Kerberos], jdbc)
            .long(),
    ]
}

/// Prepares an insert into `t` through the Metastores `uris`.
fn insert(workspace: &Workspace, id: i32, uris: &str, settings: &[&str]) -> Command {
    let statement = format!("INSERT INTO {} VALUES ({id}, 'ours')", workspace.name("t"));
    with_settings(workspace.command(&["sql", &statement, "--metastore", uris]), settings)
}

/// Runs a command, and checks that it succeeds without printing `secret`.
fn assert_keeps_secret(command: &mut Command, secret: &str) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !text.contains(secret), "{text}");
}

/// Proves that the Metastore's password is read from a store that Hadoop has written. Neither it nor a wrong one is
/// shown.
fn password(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let uri = format!("thrift://{}", workspace.judge.start_server(json!({"server": "password"})));
    let [right, wrong] = ["plain-secret", "wrong-secret"].map(|secret| {
        let store = format!("jceks://file{}/{}.jceks", workspace.scratch().display(), &secret[..5]);
        workspace
            .hive
            .request(json!({"op": "credential", "provider": store, "alias": "etl", "secret": secret}))
            .unwrap();
        format!("hadoop.security.credential.provider.path={store}")
    });
    let with = |store| ["hive.metastore.client.auth.mode=PLAIN", "hive.metastore.client.plain.username=etl", store];

    assert_keeps_secret(&mut insert(workspace, 1, &uri, &with(&right)), "plain-secret");
    let error = error_of(&mut insert(workspace, 2, &uri, &with(&wrong)));
    assert!(error.contains("logging in with the password of etl failed") && !error.contains("-secret"), "{error}");
    let doctor = |store| with_settings(workspace.command(&["doctor", "--metastore", &uri]), &with(store));
    assert_finds(&mut doctor(&right), ["login", "ok", "the password of etl"]);
    assert_finds(&mut doctor(&right), ["secrets", "ok", "plain.jceks"]);
    assert_finds(&mut doctor("hadoop.security.credential.provider.path="), ["login", "failed", "no credential store"]);
    assert_eq!(hive_count(workspace), 2);
}

/// Proves that we write through a Metastore's servlet, as a named user and with a JSON Web Token. A token with a wrong
/// signature is refused, and no token is shown.
fn http(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let judge = workspace.judge;
    let [open, guarded] =
        ["http", "https-jwt"].map(|server| format!("thrift://{}", judge.start_server(json!({"server": server}))));
    let transport = "hive.metastore.client.thrift.transport.mode=http";
    output_of(&mut insert(workspace, 1, &open, &[transport]));

    let store = format!("hive.metastore.truststore.path={}/trust.jks", judge.directory().display());
    let settings = [transport, "hive.metastore.client.auth.mode=JWT", "hive.metastore.use.SSL=true", &store];
    let token = std::fs::read_to_string(judge.directory().join("jwt")).unwrap();
    assert_keeps_secret(insert(workspace, 2, &guarded, &settings).env("HMS_JWT", &token), &token);
    let doctor = || with_settings(workspace.command(&["doctor", "--metastore", &guarded]), &settings);
    assert_finds(doctor().env("HMS_JWT", &token), ["login", "ok", "a JSON Web Token"]);
    assert_finds(&mut doctor(), ["login", "failed", "HMS_JWT"]);
    let forged = format!("{}AAAAAAAA", &token[..token.len() - 8]);
    let error = error_of(insert(workspace, 3, &guarded, &settings).env("HMS_JWT", &forged));
    assert!(error.contains("401") && !error.contains(&forged), "{error}");
    assert_has(&error_of(&mut insert(workspace, 4, &guarded, &settings)), "HMS_JWT");
    assert_eq!(hive_count(workspace), 3);
}

/// Proves that we find the Metastore that has registered in ZooKeeper, and name the place if none has.
fn zookeeper(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let quorum = workspace.judge.start_server(json!({"server": "zookeeper"}));
    let discovery = ["hive.metastore.service.discovery.mode=zookeeper"];
    assert_has(&error_of(&mut insert(workspace, 1, &quorum, &discovery)), &format!("in ZooKeeper at {quorum}"));

    workspace.judge.start_server(json!({"server": "registered", "quorum": quorum}));
    output_of(&mut insert(workspace, 2, &quorum, &discovery));
    let mut doctor = with_settings(workspace.command(&["doctor", "--metastore", &quorum]), &discovery);
    assert_finds(&mut doctor, ["metastore", "ok", "answers"]);
    assert_eq!(hive_count(workspace), 2);
}

/// Has `command` create and fill the table `name`, and checks whom the Metastore and HDFS take for its owner.
fn assert_acts_as(workspace: &mut Workspace, mut command: Command, name: &str, user: &str) {
    let table = workspace.name(name);
    output_of(command.args(["sql", &format!("CREATE TABLE {table} (id int); INSERT INTO {table} VALUES (1)")]));
    let described = workspace.hive.sql(&format!("DESCRIBE FORMATTED {name}"));
    let owner = described.iter().map(Value::to_string).find(|row| row.contains("Owner:")).unwrap();
    assert!(owner.split(|letter: char| !letter.is_alphabetic() && letter != '_').any(|word| word == user), "{owner}");
    let location = workspace.location(name).display().to_string();
    assert_eq!(entries(workspace, &location)["delta_0000001_0000001_0000"], format!("rwxrwx--- {user} users"));
    assert_eq!(workspace.hive.sql(&format!("SELECT id FROM {name}")), [json!([1])]);
}

/// Proves that a job with only a file of delegation tokens, as Oozie and YARN start one, writes as the tokens' owner.
fn tokens(workspace: &mut Workspace) {
    let file = workspace.scratch().join("tokens");
    workspace.judge.start_server(json!({"server": "tokens", "user": "etl", "file": file}));
    let job = |workspace: &Workspace, arguments: &[&str]| {
        let mut command = workspace.command(arguments);
        command.env("KRB5CCNAME", workspace.scratch().join("none")).env("HADOOP_TOKEN_FILE_LOCATION", &file);
        command
    };
    assert_acts_as(workspace, job(workspace, &[]), "t", "etl");
    assert_finds(&mut job(workspace, &["doctor"]), ["login", "ok", "the delegation token of etl"]);
}

/// Proves that a proxy user acts as `HADOOP_PROXY_USER`, that anyone else is refused, and that a principal becomes the
/// user that the site's `auth_to_local` rules make it.
fn other_names(workspace: &mut Workspace) {
    let logged_in = |workspace: &Workspace, name: &str, principal: &str| {
        let keytab = workspace.judge.directory().join(format!("{name}.keytab")).display().to_string();
        workspace.command(&["--keytab", &keytab, "--principal", principal])
    };
    let mut proxy = logged_in(workspace, "hive", "hive/localhost@TEST");
    proxy.env("HADOOP_PROXY_USER", "brief");
    assert_acts_as(workspace, proxy, "t", "brief");
    let error = error_of(workspace.command(&["sql", "SHOW DATABASES"]).env("HADOOP_PROXY_USER", "brief"));
    assert_has(&error, "not allowed to impersonate brief");

    assert_acts_as(workspace, logged_in(workspace, "First.Last", "First.Last/edge@TEST"), "u", "first_last");
    let mut doctor = logged_in(workspace, "First.Last", "First.Last/edge@TEST");
    assert_finds(doctor.arg("doctor"), ["ticket", "ok", "the user first_last"]);
    let mut doctor = logged_in(workspace, "hive", "hive/localhost@TEST");
    assert_finds(doctor.arg("doctor").env("HADOOP_PROXY_USER", "brief"), ["login", "ok", "HADOOP_PROXY_USER=brief"]);
}

/// Proves that `hive-acid-suite` runs a scenario on HiveServer2 over HTTP: with Kerberos and then a delegation token, or
/// with a password after finding the server in ZooKeeper. A wrong password is refused, and is not shown.
fn jdbc(workspace: &mut Workspace) {
    let judge = workspace.judge;
    let suite = |url: String| {
        let mut command = judge.edge_command("hive-acid-suite");
        command.args(["--database", &workspace.database, "--only", "read-changes"]);
        command.env("HIVE_ACID_JDBC_URL", format!("jdbc:hive2://{url}")).env("PATH", "/usr/bin:/bin");
        command
    };
    if judge.setup == Kerberos {
        let tokens = workspace.scratch().join("tokens");
        let address = judge.start_server(json!({"server": "hiveserver2", "http": true, "tokens": tokens}));
        let with = |login: &str| suite(format!("{address}/;transportMode=http;httpPath=cliservice;{login}"));
        assert_has(&output_of(&mut with("principal=hive/_HOST@TEST")), "| yes |");
        assert_has(&output_of(with("auth=delegationToken").env("HADOOP_TOKEN_FILE_LOCATION", &tokens)), "| yes |");
    } else {
        let quorum = judge.start_server(json!({"server": "zookeeper"}));
        judge.start_server(json!({"server": "hiveserver2", "http": true, "quorum": quorum, "password": "jdbc-secret"}));
        let with =
            |password: &str| suite(format!("{quorum}/;serviceDiscoveryMode=zooKeeper;user=etl;password={password}"));
        assert_has(&output_of(&mut with("jdbc-secret")), "| yes |");
        let error = error_of(&mut with("wrong-secret"));
        assert!(error.contains("401") && !error.contains("-secret"), "{error}");
    }
    workspace.hive.request(json!({"op": "kill"})).unwrap();
}
