//! Tests of `Upserter`: which record wins for a key, whether a key is unique in its partition or in the table, and how
//! much an upsert reads. The index of keys must give the same results as a scan, also after aborts, other writers'
//! commits, compaction and cleaning.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use hive_acid::{Bucketing, KeyScope, UpsertSettings, Upserter};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::fixture::{Fixture, definition, longs, partitioned, table_of};

/// Returns settings with `id` as the key, and optionally a column that orders the records of one key.
fn keyed_by_id(order_by: Option<&str>) -> UpsertSettings {
    let mut settings = UpsertSettings::default();
    settings.key = vec!["id".to_owned()];
    settings.order_by = order_by.map(str::to_owned);
    settings
}

async fn upserter_of(fixture: &Fixture, settings: &UpsertSettings, is_indexed: bool) -> Upserter {
    let upserter = fixture.table.upserter(settings).await.unwrap();
    if is_indexed { upserter.indexed() } else { upserter }
}

/// Commits the upserter's records in a new transaction. Returns how many keys were inserted, updated and deleted.
pub async fn commit(fixture: &Fixture, upserter: &mut Upserter) -> [u64; 3] {
    let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
    let changes = upserter.write(&mut transaction).await.unwrap();
    upserter.commit(transaction).await.unwrap();
    [changes.inserted, changes.updated, changes.deleted]
}

/// Adds records of the columns `id`, `at` and `value`. A record with a negative value deletes its key.
async fn add(upserter: &mut Upserter, records: &[[i64; 3]]) {
    let deletes = BooleanArray::from(Vec::from_iter(records.iter().map(|record| record[2] < 0)));
    upserter.add(&table_of(["id", "at", "value"], records), Some(&deletes)).await.unwrap();
}

#[tokio::test]
async fn an_older_record_loses_within_a_batch_and_against_the_table() {
    for is_indexed in [false, true] {
        let fixture = Fixture::new(definition("id bigint, at bigint, value bigint")).await;
        let mut upserter = upserter_of(&fixture, &keyed_by_id(Some("at")), is_indexed).await;
        add(&mut upserter, &[[1, 5, 10], [1, 4, 11], [2, 5, 20], [2, 5, 21], [3, 5, 30], [4, 5, 40], [5, 5, -1]]).await;
        assert_eq!(commit(&fixture, &mut upserter).await, [4, 0, 0]);
        assert_eq!(fixture.lines().await, ["1 5 10", "2 5 21", "3 5 30", "4 5 40"]);

        add(&mut upserter, &[[1, 4, 12], [2, 5, 22], [3, 4, -1], [4, 7, -1], [4, 6, 41], [6, 1, 60]]).await;
        assert_eq!(commit(&fixture, &mut upserter).await, [1, 1, 1]);
        assert_eq!(fixture.lines().await, ["1 5 10", "2 5 22", "3 5 30", "6 1 60"]);

        let nothing: ArrayRef = Arc::new(Int64Array::from(vec![None]));
        let without_order_value = RecordBatch::try_from_iter([("id", longs([1])), ("at", nothing)]).unwrap();
        upserter.add(&without_order_value, Some(&BooleanArray::from(vec![true]))).await.unwrap();
        assert_eq!(commit(&fixture, &mut upserter).await, [0, 0, 1]);
    }
}

#[tokio::test]
async fn the_statements_of_one_transaction_count_as_one_batch() {
    for is_indexed in [false, true] {
        let fixture = Fixture::new(definition("id bigint, at bigint, value bigint")).await;
        let mut upserter = upserter_of(&fixture, &keyed_by_id(Some("at")), is_indexed).await;
        let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
        for records in [[[1, 5, 10], [2, 5, -1]], [[1, 6, 11], [2, 4, 20]]] {
            add(&mut upserter, &records).await;
            upserter.write(&mut transaction).await.unwrap();
        }
        upserter.commit(transaction).await.unwrap();
        add(&mut upserter, &[[1, 7, 12]]).await;
        assert_eq!(commit(&fixture, &mut upserter).await, [0, 1, 0]);
        assert_eq!(fixture.lines().await, ["1 7 12"]);
    }
}

#[tokio::test]
async fn a_key_is_unique_in_its_partition_or_in_the_table() {
    for (scope, expected) in [(KeyScope::Partition, &["1 1", "1 2"][..]), (KeyScope::Table, &["1 2"])] {
        for is_indexed in [false, true] {
            let fixture = Fixture::new(partitioned("id bigint")).await;
            let mut settings = keyed_by_id(None);
            settings.scope = Some(scope);
            let mut upserter = upserter_of(&fixture, &settings, is_indexed).await;
            for partition in [1, 2, 2] {
                upserter.add(&table_of(["id", "p"], &[[1, partition]]), None).await.unwrap();
                commit(&fixture, &mut upserter).await;
            }
            assert_eq!(fixture.lines().await, expected);
        }
    }
}

#[tokio::test]
async fn an_index_learns_nothing_from_a_write_that_aborts_and_all_from_others() {
    let fixture = Fixture::new(definition("id bigint, at bigint, value bigint")).await;
    let mut upserter = upserter_of(&fixture, &keyed_by_id(Some("at")), true).await;
    add(&mut upserter, &[[1, 1, 10], [2, 1, 20]]).await;
    commit(&fixture, &mut upserter).await;
    add(&mut upserter, &[[1, 9, 11]]).await;
    let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
    upserter.write(&mut transaction).await.unwrap();
    transaction.abort().await.unwrap();
    upserter.discard();

    fixture.insert(&table_of(["id", "at", "value"], &[[3, 1, 30], [3, 1, 31]])).await;
    fixture.delete(|id| id == 2).await;
    fixture.compact().await;
    fixture.clean().await.unwrap();
    add(&mut upserter, &[[1, 2, 12], [2, 0, 21], [3, 2, 32]]).await;
    assert_eq!(commit(&fixture, &mut upserter).await, [1, 2, 0]);
    assert_eq!(fixture.lines().await, ["1 2 12", "2 0 21", "3 2 32"]);
}

/// The batches vary in size so that the index merges its sorted runs in every way. Compacting and cleaning remove the
/// delete deltas of another writer before the index has read them.
#[tokio::test]
async fn an_index_agrees_with_a_map_over_many_batches() {
    let fixture = Fixture::new(definition("id bigint, at bigint, value bigint")).await;
    let mut upserter = upserter_of(&fixture, &keyed_by_id(Some("at")), true).await;
    let mut model = BTreeMap::new();
    let mut deleted_at = BTreeMap::new();
    for round in 0..40_i64 {
        let record =
            |n: i64| [(n * 7 + round * 31) % 499, round - n % 9, if (n + round) % 4 == 0 { -1 } else { round }];
        let records = Vec::from_iter((0..[400, 9, 3, 60, 1, 20, 5][round as usize % 7]).map(record));
        let mut expected = [0; 3];
        for &[id, at, value] in &records {
            match (model.get(&id), value < 0) {
                (Some(&(newer, _)), _) if newer > at => {}
                (None, _) if deleted_at.get(&id).is_some_and(|&newer| newer > at) => {}
                (_, true) => {
                    expected[2] += u64::from(model.remove(&id).is_some());
                    deleted_at.insert(id, at);
                }
                (_, false) => expected[usize::from(model.insert(id, (at, value)).is_some())] += 1,
            }
        }
        add(&mut upserter, &records).await;
        assert_eq!(commit(&fixture, &mut upserter).await, expected, "in round {round}");
        if round % 9 == 8 {
            fixture.delete(|id| id % 5 == round % 5).await;
            model.retain(|id, _| id % 5 != round % 5);
            fixture.compact().await;
            fixture.clean().await.unwrap();
        }
    }
    let mut lines = Vec::from_iter(model.iter().map(|(id, (at, value))| format!("{id} {at} {value}")));
    lines.sort();
    assert_eq!(fixture.lines().await, lines);
}

/// Neither the records nor their keys fit in the fixture's write memory. The keys come in no order and about three
/// times each, and move between partitions. The second upsert meets the rows and the remembered deletes of the first.
#[tokio::test]
async fn a_bulk_upsert_beyond_the_write_memory_agrees_with_a_map_and_is_one_statement() {
    let fixture = Fixture::new(partitioned("id bigint, at bigint, value bigint")).await;
    let mut settings = keyed_by_id(Some("at"));
    settings.scope = Some(KeyScope::Table);
    let mut rng = StdRng::seed_from_u64(23);
    let mut model: BTreeMap<i64, [i64; 4]> = BTreeMap::new();
    let mut deleted_at: BTreeMap<i64, i64> = BTreeMap::new();
    for round in 0..2_i64 {
        let record = |n: i64| -> [i64; 4] {
            let value = if rng.random_bool(0.2) { -1 } else { n };
            [rng.random_range(0..3000_i64) + 500 * round, rng.random_range(0..4), value, rng.random_range(0..2)]
        };
        let records = Vec::from_iter((0..9000).map(record));
        let before = model.clone();
        let mut changed = BTreeSet::new();
        for &record in &records {
            let [id, at, value, _] = record;
            match model.get(&id).map(|row| row[1]) {
                Some(newer) if newer > at => continue,
                None if deleted_at.get(&id).is_some_and(|&newer| newer > at) => continue,
                _ if value < 0 => {
                    model.remove(&id);
                    deleted_at.insert(id, at);
                }
                _ => _ = model.insert(id, record),
            }
            changed.insert(id);
        }
        let count = |had_row: bool, has_row: bool| {
            let keys = changed.iter();
            keys.filter(|&id| before.contains_key(id) == had_row && model.contains_key(id) == has_row).count() as u64
        };

        let mut upserter = fixture.table.upserter(&settings).await.unwrap().bulk();
        for records in records.chunks(700) {
            let deletes = BooleanArray::from(Vec::from_iter(records.iter().map(|record| record[2] < 0)));
            upserter.add(&table_of(["id", "at", "value", "p"], records), Some(&deletes)).await.unwrap();
        }
        let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
        let changes = upserter.write(&mut transaction).await.unwrap();
        upserter.commit(transaction).await.unwrap();
        assert_eq!(
            [changes.inserted, changes.updated, changes.deleted],
            [count(false, true), count(true, true), count(true, false)]
        );
        let mut lines = Vec::from_iter(model.values().map(|[id, at, value, p]| format!("{id} {at} {value} {p}")));
        lines.sort();
        assert_eq!(fixture.lines().await, lines, "in round {round}");
    }
    let names = std::fs::read_dir(fixture.path().join("p=0")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("delta_")).count(), 2);
}

#[tokio::test]
async fn a_bulk_upsert_that_has_refused_records_can_be_neither_written_nor_committed() {
    let fixture = Fixture::new(partitioned("id bigint")).await;
    let mut upserter = fixture.table.upserter(&keyed_by_id(None)).await.unwrap().bulk();
    upserter.add(&table_of(["id", "p"], &[[1, 1]]), None).await.unwrap();
    let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
    let keyless = RecordBatch::try_from_iter([("p", longs([1]))]).unwrap();
    assert!(upserter.add(&keyless, None).await.unwrap_err().to_string().contains("part of the key"));
    assert!(upserter.write(&mut transaction).await.unwrap_err().to_string().contains("has failed"));
    assert!(upserter.commit(transaction).await.is_err() && fixture.lines().await.is_empty());
}

#[tokio::test]
async fn the_bytes_read_depend_on_the_batch_and_not_on_the_table() {
    let mut table = definition("id bigint, at bigint, value bigint");
    table.bucketing = Some(Bucketing::new(["id"], 8));
    let fixture = Fixture::new(table).await;
    let scattered = |n: i64| n.wrapping_mul(0x1234_5678_9abc_def1);
    fixture
        .insert(&table_of(
            ["id", "at", "value"],
            &Vec::from_iter((0..100_000).map(|n| [scattered(n), 0, scattered(n + 7)])),
        ))
        .await;
    let storage = fixture.warehouse.storage();
    let table_bytes = 100_000 * 16;
    let cost = async |upserter: &mut Upserter, keys: std::ops::Range<i64>| {
        let before = storage.bytes_read();
        add(upserter, &Vec::from_iter(keys.clone().map(|n| [scattered(n), 1, 1]))).await;
        assert_eq!(commit(&fixture, upserter).await, [0, keys.count() as u64, 0]);
        storage.bytes_read() - before
    };
    // Without an index, the upsert reads one of the eight buckets, and one of the two columns that take up space.
    assert!(cost(&mut upserter_of(&fixture, &keyed_by_id(None), false).await, 5..6).await < table_bytes / 10);

    let mut indexed = upserter_of(&fixture, &keyed_by_id(None), true).await;
    assert!(cost(&mut indexed, 0..100).await > table_bytes / 3);
    assert!(cost(&mut indexed, 50..150).await < table_bytes / 50);
    fixture.compact().await;
    cost(&mut indexed, 100..200).await;
    assert!(cost(&mut indexed, 150..250).await < table_bytes / 20);
}

#[tokio::test]
async fn copy_on_write_leaves_a_base_in_each_partition_that_changed() {
    let fixture = Fixture::new(partitioned("id bigint")).await;
    let mut settings = keyed_by_id(None);
    fixture.insert(&table_of(["id", "p"], &[[1, 1], [2, 2]])).await;
    settings.copy_on_write = true;
    let mut upserter = fixture.table.upserter(&settings).await.unwrap();
    upserter.add(&table_of(["id", "p"], &[[1, 1], [3, 1]]), None).await.unwrap();
    commit(&fixture, &mut upserter).await;
    assert_eq!(crate::fixture::ids(fixture.scan().await.base_only(true)).await, [1, 3]);
}

#[tokio::test]
async fn invalid_settings_and_records_are_refused() {
    let fixture = Fixture::new(partitioned("id bigint, weight double")).await;
    let mut settings = keyed_by_id(Some("missing"));
    assert!(fixture.table.upserter(&settings).await.err().unwrap().to_string().contains("no column missing"));
    settings.key = vec!["weight".to_owned()];
    settings.order_by = None;
    assert!(fixture.table.upserter(&settings).await.err().unwrap().to_string().contains("cannot be a key"));

    let mut upserter = fixture.table.upserter(&keyed_by_id(None)).await.unwrap();
    let keyless = RecordBatch::try_from_iter([("p", longs([1]))]).unwrap();
    assert!(upserter.add(&keyless, None).await.unwrap_err().to_string().contains("part of the key"));
    upserter.add(&table_of(["id", "p"], &[[1, 1]]), None).await.unwrap();
    let mut transaction = upserter.declare(fixture.warehouse.transaction()).unwrap().begin().await.unwrap();
    upserter.add(&table_of(["id", "p"], &[[1, 2]]), None).await.unwrap();
    assert!(upserter.write(&mut transaction).await.unwrap_err().to_string().contains("did not declare"));
    assert!(upserter.commit(transaction).await.is_err() && fixture.lines().await.is_empty());
}

#[tokio::test]
async fn records_that_may_meet_the_tables_delete_condition_must_say_whether_they_do() {
    let mut table = definition("id bigint, at bigint, value bigint");
    table.properties.insert("hive-acid.upsert.delete-when".to_owned(), "value < 0".to_owned());
    let fixture = Fixture::new(table).await;
    let mut upserter = upserter_of(&fixture, &keyed_by_id(None), false).await;
    let error = upserter.add(&table_of(["id", "at", "value"], &[[1, 1, -1]]), None).await.unwrap_err();
    assert!(error.to_string().contains("deletes its key when value < 0"), "{error}");
}
