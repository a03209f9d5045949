//! Scenarios about S3, GCS and Azure, each on an emulator: logins, encryption, retries, and the changes that must do
//! without an atomic rename.

use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hive_acid_suite::hive::Generation;
use serde_json::{Value, json};

use crate::cluster::{SECRET_KEY, write_site};
use crate::containers::{Containers, free_ports};
use crate::http_relay;
use crate::judge::{Workspace, program};
use crate::killing::end_what_is_left;
use crate::probes::{assert_has, create_table_with_row, error_of, hive_count, output_of, play, with_settings};
use crate::scenario::Scenario;
use crate::setup::Setup::{self, Azure, Gcs, S3, S3WithHive4};
use crate::storage::assert_conforms;

/// The key of Azurite's account, in Base64.
const AZURE_KEY: &str = "YXp1cml0ZS1zZWNyZXQ=";
const INSERT_ONLY: &str = "TBLPROPERTIES ('transactional' = 'true', 'transactional_properties' = 'insert_only')";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, feature, setups: &[Setup], test| {
        Scenario::of_code(name, &format!("feature Storage: {feature}"), test).only_on(setups)
    };
    vec![
        scenario("s3-logins", "keys from a JCEKS store, assumed roles, and wrong credentials", &[S3], logins),
        scenario("s3-encryption", "server-side encryption is asked for with every object", &[S3], encryption).long(),
        scenario("s3-requests", "the server's region is used, and throttled requests are retried", &[S3], requests)
            .long(),
        scenario("emr-scheme", "`s3://` locations", &[S3], emr_scheme).long(),
        scenario(
            "no-renames",
            "overwrites, compaction and cleaning, without a rename",
            &[S3, S3WithHive4, Gcs],
            no_renames,
        )
        .long(),
        scenario(
            "store-kills",
            "an overwrite, a compaction or a cleaning is killed at each request",
            &[S3, S3WithHive4],
            kills,
        )
        .long(),
        scenario(
            "abfs",
            "`abfs://` with a shared key or a signature: writes, compaction and cleaning",
            &[Azure],
            azure,
        ),
    ]
}

/// Proves that S3's keys can come from a credential store or from variables, and that an assumed role's keys replace the caller's.
/// Wrong or missing credentials give errors that show no secret.
fn logins(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let store = format!("jceks://file{}/s3.jceks", workspace.scratch().display());
    let request = json!({"op": "credential", "provider": store, "alias": "fs.s3a.secret.key", "secret": SECRET_KEY});
    workspace.hive.request(request).unwrap();
    let insert = |id: i32, settings: &[&str]| {
        with_settings(workspace.command(&["sql", &format!("INSERT INTO {table} VALUES ({id}, 'ours')")]), settings)
    };
    let role = |id: i32, name: &str| {
        let provider = "fs.s3a.aws.credentials.provider=org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider";
        let sts = format!("fs.s3a.assumed.role.sts.endpoint=http://127.0.0.1:{}", workspace.judge.cluster().port);
        let is_callers =
            |head: &mut String, _: &[u8]| head.contains("Credential=etl/").then(|| "403 Not The Role".into());
        insert(
            id,
            &[
                provider,
                &sts,
                &relayed(workspace, is_callers),
                &format!("fs.s3a.assumed.role.arn=arn:aws:iam::role/{name}"),
            ],
        )
    };
    output_of(&mut insert(1, &["fs.s3a.secret.key=", &format!("hadoop.security.credential.provider.path={store}")]));
    output_of(&mut role(2, "writer"));
    let endpoint = format!("http://127.0.0.1:{}", workspace.judge.cluster().port);
    let variables = [("AWS_ACCESS_KEY_ID", "etl"), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY), ("AWS_ENDPOINT", &endpoint)];
    output_of(insert(8, &["fs.s3a.secret.key=", "fs.s3a.endpoint="]).envs(variables));

    for (mut command, words) in [
        (role(4, "missing"), "cannot assume the role"),
        (insert(5, &["fs.s3a.bucket.tables.secret.key=wrong-secret"]), "SignatureDoesNotMatch"),
        (insert(6, &["fs.s3a.secret.key="]), "fs.s3a.secret.key, is not set"),
        (insert(7, &["fs.s3a.encryption.algorithm=CSE-KMS"]), "fs.s3a.encryption.algorithm=CSE-KMS is not supported"),
    ] {
        let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(error.contains(words) && !error.contains("wrong-secret") && !error.contains(SECRET_KEY), "{error}");
    }
    assert_eq!(hive_count(workspace), 4);
}

/// Returns the setting that sends our requests through a relay with this hook.
fn relayed(
    workspace: &Workspace,
    hook: impl Fn(&mut String, &[u8]) -> Option<String> + Send + Sync + 'static,
) -> String {
    format!("fs.s3a.endpoint={}", http_relay::start(workspace.judge.cluster().port, hook))
}

/// Proves that each request that creates an object asks for the site's encryption, and that Hive reads the result
/// of SSE-S3. That of SSE-KMS is not read, because SeaweedFS garbles a copy of such an object.
fn encryption(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    for (id, algorithm, key, header) in [
        (1, "AES256", "", "x-amz-server-side-encryption: AES256"),
        (2, "SSE-KMS", "tables", "x-amz-server-side-encryption-aws-kms-key-id: tables"),
    ] {
        let heads = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&heads);
        let endpoint = relayed(workspace, move |head, _| {
            seen.lock().unwrap().push(head.clone());
            None
        });
        let settings =
            [endpoint, format!("fs.s3a.encryption.algorithm={algorithm}"), format!("fs.s3a.encryption.key={key}")];
        let insert = workspace.command(&["sql", &format!("INSERT INTO {table} VALUES ({id}, 'secret')")]);
        output_of(&mut with_settings(insert, &settings));

        let puts = Vec::from_iter(heads.lock().unwrap().drain(..).filter(|head| head.starts_with("PUT")));
        assert!(!puts.is_empty());
        puts.iter().for_each(|head| assert_has(head, header));
        if algorithm == "AES256" {
            play(workspace, r#"holds t [[0, "hive"], [1, "secret"]]"#);
        }
    }
}

/// Proves that requests are signed for the region that the server reports, and that a write succeeds although S3
/// throttles every second request. A relay plays both parts, because SeaweedFS has no regions and does not throttle.
fn requests(workspace: &mut Workspace) {
    let table = create_table_with_row(workspace);
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    let endpoint = relayed(workspace, move |head, _| match head {
        _ if !head.contains("authorization: ") => Some("403 Forbidden\r\nx-amz-bucket-region: eu-west-3".into()),
        _ if !head.contains("/eu-west-3/s3/aws4_request") => Some("400 Wrong Region".into()),
        _ => counted.fetch_add(1, SeqCst).is_multiple_of(2).then(|| "503 Slow Down".into()),
    });
    let update = |settings: &[&str]| {
        with_settings(workspace.command(&["sql", &format!("UPDATE {table} SET name = 'ours'")]), settings)
    };

    assert!(!update(&[&endpoint, "fs.s3a.endpoint.region=us-east-1"]).output().unwrap().status.success());
    output_of(&mut update(&[&endpoint]));

    assert!(count.load(SeqCst) > 10);
    play(workspace, r#"holds t [[0, "ours"]]"#);
}

/// Proves that a table at an `s3://` location is read and changed.
fn emr_scheme(workspace: &mut Workspace) {
    play(
        workspace,
        "hive CREATE TABLE t (id int) STORED AS ORC LOCATION 's3://tables/$db' TBLPROPERTIES ('transactional' = 'true')
        hive INSERT INTO t VALUES (1), (2)
        ours UPDATE t SET id = 3 WHERE id = 1
        holds t [[2], [3]]",
    );
}

/// Proves that Hive reads and changes what our overwrites, compactions and cleaning leave in an object store. Before
/// Hive 4, a compaction into several files is refused, because a reader could find only some of them.
fn no_renames(workspace: &mut Workspace) {
    play(
        workspace,
        "hive CREATE TABLE t (id int) $acid
        hive INSERT INTO t VALUES (1), (2), (3)
        ours DELETE FROM t WHERE id = 1
        same t 2
        run compact $db.t --major
        run clean $db.t --retain 1h
        layout t base_* delete_delta_* delta_*
        run clean $db.t
        layout t base_*
        unchanged t
        ours INSERT OVERWRITE TABLE t VALUES (4), (5)
        hive DELETE FROM t WHERE id = 4
        holds t [[5]]
        hive CREATE TABLE b (id int) CLUSTERED BY (id) INTO 2 BUCKETS $acid
        ours INSERT INTO b VALUES (1), (2), (3), (4); INSERT OVERWRITE TABLE b VALUES (5), (6), (7), (8), (9)
        holds b [[5], [6], [7], [8], [9]]
        @3.1 fails 'object store' compact $db.b --major
        @4.1 run compact $db.b --major
        run clean $db.b
        unchanged b",
    );
}

/// Runs a command, and kills it in place of serving its request number `step` among those that change an object.
/// Returns whether the command got that far.
fn kill_at(workspace: &Workspace, command: Command, step: usize) -> Option<u32> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    let endpoint = relayed(workspace, move |head, body| {
        // On S3, a directory has gone with its last object. SeaweedFS lists it until its markers are deleted, and Hive 4
        // then reads no row, so that request counts as part of the one before.
        let deletes_markers = String::from_utf8_lossy(body).contains("_$folder$");
        let is_change = !head.starts_with("GET") && !head.starts_with("HEAD") && !deletes_markers;
        (is_change && counted.fetch_add(1, SeqCst) >= step).then(|| {
            std::thread::sleep(Duration::from_secs(30));
            "500 Too Late".into()
        })
    });
    let mut run = with_settings(command, &[endpoint]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while count.load(SeqCst) <= step && run.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    let pid = run.id();
    let ended = run.kill().and_then(|()| run.wait_with_output()).unwrap();
    assert!(ended.status.code().is_none_or(|code| code == 0), "{ended:?}");
    ended.status.code().is_none().then_some(pid)
}

/// Proves that Hive and we find a table's rows whole, whichever request an overwrite, a compaction or a cleaning dies
/// at, and that the command then works when it is run again.
fn kills(workspace: &mut Workspace) {
    let buckets = "CLUSTERED BY (id) INTO 2 BUCKETS";
    let compactable = if workspace.generation() == Generation::Hive4 { buckets } else { "" };
    let overwrite = "sql 'INSERT OVERWRITE TABLE $t VALUES (5), (6), (7), (8)'";
    let cases = [
        ("appended", INSERT_ONLY, overwrite, [5, 6, 7, 8]),
        ("bucketed", buckets, overwrite, [5, 6, 7, 8]),
        ("compacted", compactable, "compact $t --major", [1, 2, 3, 4]),
        ("cleaned", compactable, "clean $t", [1, 2, 3, 4]),
    ];
    let mut metastore = workspace.other_client("timeout");
    for (case, clause, line, after) in cases {
        for step in 0.. {
            let table = workspace.name(&format!("{case}_{step}")).to_string();
            workspace
                .sql(&format!("CREATE TABLE {table} (id int) {clause}; INSERT INTO {table} VALUES (1), (2), (3), (4)"));
            if case != "appended" {
                workspace.sql(&format!("INSERT INTO {table} VALUES (0); DELETE FROM {table} WHERE id = 0"));
            }
            if case == "cleaned" {
                workspace.run(&["compact", &table, "--major"]);
            }
            let assert_holds = |workspace: &mut Workspace, ids: [i32; 4]| {
                let query = format!("SELECT id FROM {table}");
                let ours = workspace.sql(&query).into_iter().map(|row| row["id"].clone()).collect();
                let hives = workspace.hive.sql(&query).into_iter().map(|row| row[0].clone()).collect();
                for mut found in [ours, hives] as [Vec<Value>; 2] {
                    found.sort_by_key(Value::as_i64);
                    assert_eq!(found, ids, "{table}");
                }
            };
            let arguments = shlex::split(&line.replace("$t", &table)).unwrap();
            let Some(pid) = kill_at(workspace, workspace.command(&arguments), step) else {
                assert!(step >= 3, "{table} took only {step} requests");
                assert_holds(workspace, after);
                break;
            };
            end_what_is_left(workspace, &mut metastore, pid);
            // An overwrite may still have been removing its staged files after its commit.
            let has_committed = workspace.sql(&format!("SELECT id FROM {table} WHERE id = 5")).len() == 1;
            if case == "appended" && workspace.generation() == Generation::Hive3 {
                // Hive 3.1 reads no partition whose only base has aborted, whoever wrote that.
                if let Err(error) = workspace.hive.try_sql(&format!("SELECT id FROM {table}"), &json!({})) {
                    assert_has(&error, "Not enough history available");
                    workspace.run(&["clean", &table]);
                }
            }
            assert_holds(workspace, if has_committed { after } else { [1, 2, 3, 4] });
            workspace.run(&arguments);
            workspace.run(&["clean", &table]);
            assert_holds(workspace, after);
        }
    }
}

/// Proves that Azure's Blob endpoint passes the conformance suite with both logins, that a table there is changed,
/// compacted and cleaned, and that a wrong key gives an error which does not show it.
fn azure(workspace: &mut Workspace) {
    let mut containers = Containers::new();
    let [port] = free_ports();
    containers.start("azure", "azure", &[&port.to_string(), AZURE_KEY], &[]).unwrap();
    let directory = containers.directory();
    let root = "abfs://tables@account.dfs.core.windows.net";
    let endpoint = format!("fs.azure.abfs.endpoint=127.0.0.1:{port}\nfs.azure.always.use.https=false");
    let log_in = |lines: &str| {
        write_site(directory, "core-site.xml", &format!("{endpoint}\n{lines}"));
    };
    let on_edge = |mut command: Command| {
        command.env_clear().env("HADOOP_CONF_DIR", directory.join("conf")).current_dir(workspace.scratch());
        command
    };
    // The embedded warehouse reads no site file.
    let with_key = |key: &str, arguments: &[&str]| {
        let mut command = on_edge(Command::new(program("hive-acid")));
        command.args(["--warehouse", "w"]).args(arguments).env("KEY", key);
        with_settings(command, &Vec::from_iter(endpoint.lines().chain(["fs.azure.account.key=${env.KEY}"])))
    };
    let command = |arguments: &[&str]| with_key(AZURE_KEY, arguments);

    let signature = std::fs::read_to_string(directory.join("sas")).unwrap().replace('&', "&amp;");
    log_in(&format!("fs.azure.account.auth.type=SAS\nfs.azure.sas.fixed.token={signature}"));
    assert_conforms(&format!("{root}/signed"), on_edge);
    log_in(&format!("fs.azure.account.key.account.dfs.core.windows.net={AZURE_KEY}"));
    assert_conforms(&format!("{root}/keyed"), on_edge);

    let script = format!(
        "CREATE TABLE t (id int) LOCATION '{root}/t'; INSERT INTO t VALUES (9); \
         INSERT OVERWRITE TABLE t VALUES (1), (2), (3); UPDATE t SET id = 4 WHERE id = 1"
    );
    output_of(&mut command(&["sql", &script]));
    assert_has(&output_of(&mut command(&["compact", "t", "--major", "--format=jsonl"])), "base_0000003");
    assert_has(&output_of(&mut command(&["clean", "t", "--format=jsonl"])), "delta_0000001");
    assert_eq!(output_of(&mut command(&["sql", "--format=csv", "SELECT id FROM t ORDER BY id"])), "id\n2\n3\n4\n");

    let error = error_of(&mut with_key("d3Jvbmctc2VjcmV0", &["scan", "t"]));
    assert!(error.contains("Authorization") && !error.contains("d3Jvbmctc2VjcmV0"), "{error}");
}
