//! Scenarios about connecting to a Metastore: its transports, TLS, Kerberos logins, failover and the probing of its
//! capabilities. Most of them have the judge start a further Metastore server with the configuration under test.

use std::time::Duration;

use hive_acid_suite::hive::{Generation, Hive};
use serde_json::{Value, json};

use crate::judge::Workspace;
use crate::probes::{ROWS, assert_has, create_table_with_row, error_of, hive_count, load_with_fault, output_of};
use crate::relay::Relay;
use crate::scenario::Scenario;
use crate::setup::Setup;
use crate::vendors::Vendor;

/// The table of `create_table_with_row`, as CSV.
const ONE_ROW: &str = "id,name\n0,hive\n";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Metastore: {feature}"), test).only_on(setups)
    };
    let local = Generation::ALL.map(Setup::Local);
    let kerberos = [Setup::Kerberos];
    vec![
        scenario("framed-compact", "framed and compact", &local, framed_and_compact),
        scenario(
            "tls",
            "TLS, with untrusted and misnamed certificates refused",
            &[local[0], local[2], kerberos[0]],
            tls,
        ),
        scenario("metastore-failover", "one of two is killed during a write", &[local[2], Setup::Hdfs], failover),
        scenario("capabilities", "capabilities are probed, and an unknown mix refuses writes", &local, capabilities),
        scenario("logins", "a keytab works; no ticket, an expired one and a wrong principal differ", &kerberos, logins),
        scenario("protections", "`auth`, `auth-int` and `auth-conf`", &kerberos, protections),
        scenario("renewal", "a keytab's ticket is renewed during a write", &kerberos, renewal),
    ]
}

/// Proves that we read through a Metastore with the framed transport and the compact protocol, and that the wrong
/// protocol gives an error which names the server.
fn framed_and_compact(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let uri = format!("thrift://{}", workspace.judge.start_server(json!({"server": "framed-compact"})));
    let flags =
        ["hive.metastore.thrift.framed.transport.enabled=true", "metastore.thrift.compact.protocol.enabled=true"];
    let scan = ["scan", &table, "--format", "csv", "--metastore", &uri];

    assert_eq!(workspace.run(&[&scan[..], &["--conf", flags[0], "--conf", flags[1]]].concat()), ONE_ROW);
    assert_has(&error_of(&mut workspace.command(&[&scan[..], &["--conf", flags[0]]].concat())), &uri);
}

/// Proves that TLS works with JKS, JCEKS and PKCS #12 trust stores. An untrusted certificate, a wrong host name, a
/// server without TLS and a wrong password each give a distinct error, which shows no password.
fn tls(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let judge = workspace.judge;
    let server = if judge.setup == Setup::Kerberos { "kerberos" } else { "plain" };
    let address = judge.start_server(json!({"server": server, "protection": "authentication", "tls": true}));
    let scan = |address: &str, store: &str, setting: &str| {
        let mut command =
            workspace.command(&["scan", &table, "--format=csv", &format!("--metastore=thrift://{address}")]);
        let store = format!("hive.metastore.truststore.path={}", judge.directory().join(store).display());
        command.args(["hive.metastore.use.SSL=true", &store, setting].iter().flat_map(|pair| ["--conf", pair]));
        command
    };
    let password = "hive.metastore.truststore.password=store-secret";
    for store in ["trust.jks", "trust.jceks", "trust.pkcs12"] {
        assert_eq!(output_of(&mut scan(&address, store, password)), ONE_ROW);
    }
    let by_ip_address = address.replace("localhost", "127.0.0.1");
    let plain = judge.metastore().replace("thrift://", "");
    for (address, store, setting, words) in [
        (&address, "other.jks", password, "the server's certificate is not trusted"),
        (&by_ip_address, "trust.jks", password, "certificate not valid for name"),
        (&plain, "trust.jks", password, "the server does not answer in TLS"),
        (&address, "trust.jks", "metastore.truststore.password=wrong-secret", "its password is wrong"),
        (&address, "trust.pkcs12", "metastore.truststore.password=wrong-secret", "its password is wrong"),
    ] {
        let error = error_of(&mut scan(address, store, setting));
        assert!(error.contains(words) && !error.contains("-secret"), "{error}");
    }
}

/// Proves that a load succeeds if the first of two Metastores is killed while it writes, and that later commands skip
/// the dead one.
fn failover(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let judge = workspace.judge;
    let to_be_killed = format!("thrift://{}", judge.start_server(json!({"server": "second-metastore"})));
    let both = format!("{to_be_killed},{}", judge.metastore());
    // Warm up the new Metastore. Its first answers take longer than a client waits, so the load would skip it.
    assert!((0..5).any(|_| workspace.try_run(&["scan", &table, "--metastore", &to_be_killed]).is_ok()));

    let kill = |workspace: &mut Workspace| drop(workspace.hive.request(json!({"op": "kill"})).unwrap());
    let loaded = load_with_fault(workspace, workspace.command(&["--metastore", &both]), kill);

    assert_eq!((loaded, hive_count(workspace)), (true, json!(ROWS + 1)));
    assert_has(&error_of(&mut workspace.command(&["scan", &table, "--metastore", &to_be_killed])), "cannot reach");
    workspace.run(&["sql", &format!("DELETE FROM {table} WHERE id = 0"), "--metastore", &both]);
    assert_eq!(hive_count(workspace), ROWS);
}

/// Proves that probing identifies this Hive's capabilities. With a mix of capabilities that no known Hive has, reads
/// work and writes are refused.
fn capabilities(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let generation = workspace.generation().to_string();
    assert_has(&workspace.run(&["doctor"]), &format!("these are Hive {}'s", &generation[..1]));

    let flipped = format!("hive-acid.capability.exclusive_write_locks={}", generation != "4.1");
    assert_eq!(workspace.run(&["scan", &table, "--format=csv", "--conf", &flipped]), ONE_ROW);
    for change in [format!("DELETE FROM {table}"), format!("DROP TABLE {table}")] {
        let error = error_of(&mut workspace.command(&["sql", &change, "--conf", &flipped]));
        assert_has(&error, "writing through a Metastore with the capabilities");
    }
    assert_has(
        &error_of(&mut workspace.command(&["scan", &table, "--conf=hive-acid.capability.x=1"])),
        "no capability x",
    );
    if workspace.generation() == Generation::Hive2 {
        let port = workspace.judge.metastore().rsplit(':').next().unwrap().parse().unwrap();
        let uri = format!("thrift://127.0.0.1:{}", Vendor::Apache12.imitate(port));
        assert_has(
            &error_of(&mut workspace.command(&["scan", &table, "--metastore", &uri])),
            "Hive 1 is not supported",
        );
    }
    assert_eq!(hive_count(workspace), 1);
}

/// Proves that each SASL quality of protection works, and that asking for one which the server does not offer gives an
/// error that names the offer.
fn protections(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let show = format!("SHOW TABLES IN {}", workspace.database);
    for (offered, other) in [("authentication", "privacy"), ("integrity", "privacy"), ("privacy", "integrity")] {
        let address = workspace.judge.start_server(json!({"server": "kerberos", "protection": offered}));
        let asking = |protection: &str| {
            let flags =
                [format!("--metastore=thrift://{address}"), format!("--conf=hadoop.rpc.protection={protection}")];
            workspace.command(&["sql", &show, "--format=csv", &flags[0], &flags[1]])
        };
        assert_eq!(output_of(&mut asking(offered)), "tab_name\nt\n");
        assert_has(&error_of(&mut asking(other)), &format!("the server offers only {offered},"));
    }
}

/// Proves that a load which outlasts its Kerberos ticket logs in again from the keytab, and succeeds.
fn renewal(workspace: &mut Workspace) {
    create_table_with_row(workspace);
    let relay = Relay::to(&workspace.judge.start_server(json!({"server": "kerberos", "protection": "privacy"})));
    let keytab = workspace.judge.directory().join("brief.keytab").display().to_string();
    let command = workspace.command(&["--keytab", &keytab, "--principal", "brief@TEST", "--metastore", &relay.uri]);

    // The ticket lasts four seconds, and HDFS closes idle connections after about as long. With the Metastore's
    // connections cut as well, the load needs a new ticket for both.
    let loaded = load_with_fault(workspace, command, |_| {
        std::thread::sleep(Duration::from_secs(8));
        assert!(relay.cut() > 0);
    });

    assert_eq!((loaded, hive_count(workspace)), (true, json!(ROWS + 1)));
    assert!(relay.cut() > 0, "the load did not log in again");
}

/// Proves that both a keytab and a ticket cache log in, and that the Kerberos user owns the tables that we create. Each
/// kind of failed login gives an error that tells its cause.
fn logins(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let directory = workspace.judge.directory();
    let scan = |flags: &[&str], ticket: &str| {
        let mut command = workspace.command(&[&["scan", &table, "--format", "csv"], flags].concat());
        command.env("KRB5CCNAME", directory.join(ticket));
        command
    };
    let keytab = directory.join("etl.keytab").display().to_string();
    let with_keytab = ["--keytab", &keytab, "--principal", "etl@TEST"];
    let unencrypted = ["--conf", "hadoop.rpc.protection=authentication"];
    for mut command in [scan(&with_keytab, "none"), scan(&unencrypted, "ticket")] {
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "id,name\n0,hive\n", "{output:?}");
    }

    workspace.sql("CREATE TABLE ours (id int)");
    let described =
        Value::from(workspace.judge.session().sql(&format!("DESCRIBE FORMATTED {}", workspace.name("ours"))));
    assert!(
        described
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row.to_string().contains("Owner:") && row.to_string().contains("etl")),
        "{described}"
    );

    for (flags, ticket, words) in [
        (&[][..], "none", "No Kerberos credentials"),
        (&[], "expired-ticket", "expired"),
        (&["--conf", "hive.metastore.kerberos.principal=hvie/_HOST@TEST"], "ticket", "hvie/localhost@TEST not found"),
        (&["--conf", "hive.metastore.kerberos.principal=hdfs/_HOST@TEST"], "ticket", "GSS initiate failed"),
        (&["--keytab", &keytab, "--principal", "hive/localhost@TEST"], "ticket", "with the keytab failed"),
    ] {
        let error = error_of(&mut scan(flags, ticket));
        assert!(error.contains(words), "{error}");
    }
}
