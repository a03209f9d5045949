//! Tests that the work of a commit to the embedded warehouse does not grow with the commits before it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hive_acid::conformance::{Call, Faults, Hook};
use hive_acid::{CompactionKind, ValidIds, Verification};

use crate::fixture::{Fixture, compact, definition, ids, rows};

/// Uses up the write ids up to `last`, as commits would.
fn skip_to_write(fixture: &Fixture, last: i64) {
    let database = rusqlite::Connection::open(fixture.path().with_file_name(".hive-acid/metastore.db")).unwrap();
    database.execute("UPDATE tables SET last_write_id = ?1", [last]).unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn commits_do_not_list_replaced_directories_but_earlier_snapshots_read_them() {
    let mut fixture = Fixture::with_ids([1]).await;
    for write in 2..=200 {
        std::fs::create_dir(fixture.path().join(format!("delta_{write:07}_{write:07}_0000"))).unwrap();
    }
    skip_to_write(&fixture, 200);
    assert_eq!(fixture.compact().await, ["base_0000200"]);
    skip_to_write(&fixture, 210);
    let directory = fixture.table.definition().directory().unwrap().clone();
    let listings = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&listings);
    let hook = Hook::located(move |call, location| {
        counted.fetch_add(usize::from(matches!(call, Call::List) && *location == directory), Relaxed);
        Ok(())
    });
    let other_connection = fixture.warehouse.clone();
    fixture.warehouse = fixture.open_with(Faults::of_storage(hook)).await;
    fixture.table = fixture.warehouse.table(&fixture.name).await.unwrap();
    fixture.insert(&rows([2])).await;
    fixture.warehouse.flush().await.unwrap();

    listings.store(0, Relaxed);
    for id in 3..=5 {
        fixture.insert(&rows([id])).await;
        fixture.delete(|other| other == id - 1).await;
    }
    fixture.warehouse.flush().await.unwrap();
    // The pause between two listings for cleaning can end once on a slow machine.
    assert!(listings.load(Relaxed) <= 1, "{listings:?}");

    fixture.warehouse = other_connection;
    fixture.insert(&rows([6])).await;
    assert_eq!(fixture.ids().await, [1, 5, 6]);
    let snapshot = fixture.table.snapshot().await.unwrap();
    let watched = snapshot.storage().watches().unwrap().list(fixture.table.definition().directory().unwrap());
    let mut entries = watched.unwrap().entries.into_iter();
    assert!(entries.all(|entry| entry.name != "delta_0000001_0000001_0000"));
    assert_eq!(ids(snapshot.at(&ValidIds::new(1, [], [])).scan()).await, [1]);
}

#[tokio::test]
async fn an_automatic_minor_compaction_leaves_a_large_compacted_delta_alone() {
    let mut table = definition("id bigint");
    for (threshold, value) in [("num", "2"), ("pct", "1000")] {
        table.properties.insert(format!("compactorthreshold.hive.compactor.delta.{threshold}.threshold"), value.into());
    }
    let mut fixture = Fixture::new(table).await;
    fixture.insert(&rows([0])).await;
    fixture.compact().await;
    // These ids hardly compress, so their delta is larger than a few deltas of one row.
    let scattered = Vec::from_iter((1..=2000_i64).map(|id| id.pow(3).wrapping_mul(0x2545_F491_4F6C_DD1D)));
    for half in scattered.chunks(1000) {
        fixture.insert(&rows(half.iter().copied())).await;
    }
    compact(&fixture.table, CompactionKind::Minor, Verification::Ids).await.unwrap();

    fixture.warehouse = fixture.open_with(Faults::default()).await;
    fixture.insert(&rows([1])).await;
    fixture.warehouse.flush().await.unwrap();
    fixture.delete(|id| id == scattered[0]).await;
    fixture.warehouse.flush().await.unwrap();
    fixture.insert(&rows([2])).await;
    fixture.warehouse.flush().await.unwrap();
    fixture.clean().await.unwrap();

    let names = ["base_0000001", "delete_delta_0000004_0000006", "delta_0000002_0000003", "delta_0000004_0000006"];
    assert_eq!(fixture.names(), names);
    let mut expected = [&[0, 1, 2][..], &scattered[1..]].concat();
    expected.sort();
    assert_eq!(fixture.ids().await, expected);
}

#[tokio::test]
async fn one_small_delta_does_not_have_a_base_of_many_writes_rewritten() {
    let mut fixture = Fixture::new(definition("id bigint")).await;
    skip_to_write(&fixture, 14);
    fixture.insert(&rows([0])).await;
    fixture.compact().await;
    fixture.warehouse = fixture.open_with(Faults::default()).await;

    // The second write is the first to pass a tenth of the base's 15.
    for (id, bases) in [(1, vec!["base_0000015"]), (2, vec!["base_0000015", "base_0000017"])] {
        fixture.insert(&rows([id])).await;
        fixture.warehouse.flush().await.unwrap();
        assert_eq!(Vec::from_iter(fixture.names().into_iter().filter(|name| name.starts_with("base_"))), bases);
    }
}
