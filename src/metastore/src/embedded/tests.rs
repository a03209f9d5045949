//! These tests run the conformance cases on the embedded metastore, and check the behaviour that only it has.

use super::*;

fn warehouse() -> (tempfile::TempDir, EmbeddedConnector, Box<dyn Metastore>) {
    let folder = tempfile::tempdir().unwrap();
    let connector = EmbeddedConnector::new(&folder.path().join("w")).unwrap();
    let metastore = connector.connect().unwrap();
    (folder, connector, metastore)
}

fn table() -> TableDefinition {
    TableDefinition::new("t".parse().unwrap(), Column::parse_list("id int").unwrap())
}

#[test]
fn the_embedded_metastore_conforms() {
    for (name, case) in conformance::CASES {
        let (_folder, connector, _) = warehouse();
        println!("{name}");
        case(&mut conformance::Subject::new(&connector, name));
    }
}

#[test]
fn reading_creates_nothing() {
    let (folder, _, mut metastore) = warehouse();
    assert_eq!(metastore.tables("default").unwrap(), [""; 0]);
    assert_eq!(metastore.table(&table().name).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!folder.path().join("w").exists());
}

#[test]
fn a_newer_format_is_refused_by_its_number() {
    let (_folder, connector, mut metastore) = warehouse();
    metastore.create_table(&table(), &Constraints::default()).unwrap();
    Connection::open(connector.file()).unwrap().pragma_update(None, "user_version", 3).unwrap();

    let error = connector.connect().unwrap().databases().unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("format version 3"), "{error}");
}

#[test]
fn a_transaction_without_heartbeats_times_out_and_its_write_stays_aborted() {
    let (_folder, connector, mut metastore) = warehouse();
    metastore.create_table(&table(), &Constraints::default()).unwrap();
    let txn = metastore.open_txn().unwrap();
    metastore.allocate_write_id(txn, &table().name).unwrap();
    metastore.lock(Some(txn), &[LockComponent::exclusive(&table().name)]).unwrap();
    Connection::open(connector.file()).unwrap().execute("UPDATE txns SET heartbeat = 0", []).unwrap();

    assert_eq!(metastore.locks(Some(&table().name)).unwrap(), []);
    assert_eq!(metastore.commit_txn(txn).unwrap_err().kind(), ErrorKind::Conflict);
    let txns = metastore.valid_txns().unwrap();
    assert_eq!(metastore.valid_write_ids(&table().name, &txns).unwrap().to_string(), "1::1");
}

#[test]
fn a_file_of_an_earlier_release_gets_the_indexes_and_keeps_its_version() {
    let (folder, connector, mut metastore) = warehouse();
    let located = TableDefinition {
        name: "located".parse().unwrap(),
        location: Some(Location::local(folder.path().join("w/t/inner")).unwrap()),
        ..table()
    };
    std::fs::create_dir_all(&connector.state_directory).unwrap();
    let earlier = Connection::open(connector.file()).unwrap();
    earlier.execute_batch(include_str!("schema.sql")).unwrap();
    earlier.pragma_update(None, "user_version", 1).unwrap();
    let sql = "INSERT INTO tables VALUES ('default.located', 'default', ?1, '{}', 3)";
    earlier.execute(sql, [json(&located).unwrap()]).unwrap();

    let error = metastore.create_table(&table(), &Constraints::default()).unwrap_err();

    assert!(error.to_string().contains("table default.located has its files here"), "{error}");
    assert_eq!(metastore.current_write_ids(&[located.name]).unwrap(), [ValidIds::new(3, [], [])]);
    assert_eq!(earlier.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0)).unwrap(), 1);
}
