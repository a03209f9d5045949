//! These tests copy stripes from one file to another without decoding them. They check the resulting file, and that the
//! writer refuses any stripe that would make it wrong.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Date32Array, Decimal128Array, Float64Array, Int32Array, RecordBatch};
use bytes::Bytes;
use hive_acid_orc::*;

use crate::random::Generator;
use crate::round_trip::{assert_same, read_groups, stored, tail};

fn stripes(file: &Bytes) -> Vec<(Stripe, StripeInfo)> {
    let tail = tail(file);
    let fetched = Fetched::from_iter([(0, file.clone())]);
    (0..).zip(tail.stripes()).map(|(at, info)| (Stripe::parse(&tail, at, &fetched).unwrap(), info.clone())).collect()
}

#[test]
fn a_file_of_copied_and_new_stripes_has_the_rows_and_statistics_of_the_original() {
    let mut copied = 0;
    for seed in 500..516 {
        let sample = Generator::new(seed, true).sample(4000);
        let mut writer = Writer::new(sample.schema.clone(), sample.options).unwrap();
        let mut file = Vec::new();
        for (number, (stripe, info)) in stripes(&sample.file).into_iter().enumerate() {
            if number % 3 == seed as usize % 3 {
                writer.write(&sample.rows.slice(info.first_row as usize, info.rows as usize)).unwrap();
                continue;
            }
            file.extend(writer.copy_stripe(&stripe).unwrap());
            file.extend(&sample.file[info.range.start as usize..info.range.end as usize]);
            copied += 1;
        }
        file.extend(writer.finish());
        let file = Bytes::from(file);

        let reader = orc_rust::ArrowReaderBuilder::try_new(file.clone()).unwrap().build();
        assert_same(&reader.collect::<Result<Vec<_>, _>>().unwrap(), std::slice::from_ref(&sample.rows), "all rows");
        for batch in read_groups(&file, &[], |_, group| group % 2 == 1) {
            let expected = sample.rows.slice(batch.first_row as usize, batch.rows.num_rows());
            assert_same(&[batch.rows], &[expected], &format!("seed {seed}"));
        }
        for column in [0, 4, 7, 8, 12, 13] {
            assert_eq!(tail(&file).statistics(&[column]), tail(&sample.file).statistics(&[column]), "seed {seed}");
        }
    }
    assert!(copied > 10);
}

#[test]
fn a_stripe_that_was_written_in_another_way_is_refused() {
    let writer = |schema: &str, change: fn(&mut WriteOptions)| {
        let mut options = WriteOptions::default();
        change(&mut options);
        Writer::new(schema.parse().unwrap(), options).unwrap()
    };
    let stripe_of = |value: &[u8]| {
        let mut source = writer("struct<s:string>", |_| ());
        let values = Arc::new(BinaryArray::from(vec![value]));
        source.write(&RecordBatch::try_from_iter([("s", values as ArrayRef)]).unwrap()).unwrap();
        stripes(&source.finish().into()).remove(0).0
    };
    let stripe = stripe_of(b"text");
    assert!(writer("struct<s:string>", |options| options.stripe_size = 7).can_copy(&stripe));

    let changes: [fn(&mut WriteOptions); 5] = [
        |options| options.compression = Compression::Zstd,
        |options| options.block_size = 1000,
        |options| options.row_index_stride = 1000,
        |options| options.format_0_11 = true,
        |options| options.bloom_filters = vec![vec![0]],
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert!(writer("struct<s:string>", change).copy_stripe(&stripe).is_err(), "{number}");
    }
    assert!(!writer("struct<s:varchar(9)>", |_| ()).can_copy(&stripe));
    // The stored bounds of a string that is not UTF-8 cannot be merged with those of other stripes.
    assert!(!writer("struct<s:string>", |_| ()).can_copy(&stripe_of(b"\xff")));
}

#[test]
fn a_stripe_with_a_damaged_bound_is_refused() {
    let writer = || {
        let mut options = WriteOptions::default();
        options.compression = Compression::None;
        Writer::new("struct<d:decimal(4,1)>".parse().unwrap(), options).unwrap()
    };
    let mut source = writer();
    let values = Decimal128Array::from(vec![425, 995]).with_precision_and_scale(4, 1).unwrap();
    source.write(&RecordBatch::try_from_iter([("d", Arc::new(values) as ArrayRef)]).unwrap()).unwrap();
    let file = source.finish();
    for (maximum, is_accepted) in [(b"99.5", true), (b"y9.5", false), (b"19.5", false)] {
        let mut changed = file.clone();
        for at in (0..file.len()).filter(|&at| file[at..].starts_with(b"99.5")) {
            changed[at..at + 4].copy_from_slice(maximum);
        }
        assert_eq!(writer().can_copy(&stripes(&changed.into())[0].0), is_accepted, "{maximum:?}");
    }
}

/// Returns a writer without compression, so that a test can edit its file, whose one column has the type `ty`.
fn plain_writer(ty: &str, change: fn(&mut WriteOptions)) -> Writer {
    let mut options = WriteOptions::default();
    options.compression = Compression::None;
    change(&mut options);
    Writer::new(format!("struct<c:{ty}>").parse().unwrap(), options).unwrap()
}

fn file_of(mut writer: Writer, values: ArrayRef) -> Vec<u8> {
    writer.write(&RecordBatch::try_from_iter([("c", values)]).unwrap()).unwrap();
    writer.finish()
}

fn first_stripe(file: &[u8]) -> Stripe {
    stripes(&Bytes::copy_from_slice(file)).remove(0).0
}

/// Replaces the last occurrence of `old` with `new`, which has the same length.
fn replaced(file: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = file.windows(old.len()).rposition(|window| window == old).unwrap();
    [&file[..at], new, &file[at + old.len()..]].concat()
}

// These are the footer's field `writer`, padded to the length of ours. The last has a tag that ORC does not define.
const JAVA: [u8; 6] = [0x48, 0x80, 0x80, 0x80, 0x80, 0];
const CPP: [u8; 6] = [0x48, 0x81, 0x80, 0x80, 0x80, 0];
const NO_WRITER_ID: [u8; 6] = [0x78, 0x80, 0x80, 0x80, 0x80, 0];

/// Returns the first stripe of one of our files, under a tail that names another writer and version.
fn as_written_by(file: &[u8], writer: [u8; 6], version: u8) -> Stripe {
    let file = replaced(file, b"hive-acid", b"other-orc");
    let file = replaced(&file, &[0x48, 0xff, 0xff, 0xff, 0xff, 0x07], &writer);
    first_stripe(&replaced(&file, &[0x30, 6, 0x82, 0xf4, 0x03], &[0x30, version, 0x82, 0xf4, 0x03]))
}

/// Returns one timestamp, on this day since 1970, in the stored form.
fn timestamp(day: i128) -> ArrayRef {
    let values = Decimal128Array::from(vec![day * 86_400 * 1_000_000_000]);
    Arc::new(values.with_data_type(Type::Timestamp.to_arrow(Form::Stored)))
}

#[test]
fn stripes_of_each_hive_are_copied_between_new_ones() {
    for path in [
        "hive-2.3-upgradable/table/base_0000008/bucket_00000",
        "hive-3.1-partitioned/table/day=2024-03-02/delta_0000001_0000001_0000/bucket_00000",
        "hive-4.1-compacted/table/delta_0000003_0000005_v0000009/bucket_00000",
    ] {
        let source = std::fs::read(format!("{}/../../fixtures/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let source = Bytes::from(source);
        let rows = read_bytes(source.clone(), &[&[]], &stored()).unwrap().remove(0);
        let (stripe, info) = stripes(&source).remove(0);

        let mut writer = Writer::new(tail(&source).schema().clone(), WriteOptions::default()).unwrap();
        writer.write(&rows).unwrap();
        let mut file = writer.copy_stripe(&stripe).unwrap();
        file.extend(&source[info.range.start as usize..info.range.end as usize]);
        writer.write(&rows).unwrap();
        file.extend(writer.finish());
        let file = Bytes::from(file);

        let found: Vec<_> = read_groups(&file, &[], |_, _| true).into_iter().map(|batch| batch.rows).collect();
        assert_same(&found, &vec![rows; 3], path);
        for column in [&[3][..], &[5, 0], &[5, 1]] {
            let original = tail(&source).stripe_statistics(0, column).unwrap();
            assert_eq!(tail(&file).statistics(column).unwrap().bounds, original.bounds, "{path}");
            assert_eq!(tail(&file).stripe_statistics(1, column), Some(original), "{path}");
        }
    }
}

#[test]
fn only_known_versions_of_javas_writer_are_accepted() {
    let writer = || plain_writer("int", |_| ());
    let file = file_of(writer(), Arc::new(Int32Array::from(vec![1])));
    let accepted = (0..12).filter(|&version| writer().can_copy(&as_written_by(&file, JAVA, version)));
    assert_eq!(accepted.collect::<Vec<_>>(), [6, 7, 8, 9]);
    assert!(!writer().can_copy(&as_written_by(&file, CPP, 6)));
}

#[test]
fn bounds_that_javas_writer_gets_wrong_are_refused() {
    for (precision, id, version, is_accepted) in
        [(18, JAVA, 6, false), (18, JAVA, 7, true), (19, JAVA, 6, true), (18, NO_WRITER_ID, 6, true)]
    {
        let writer = || plain_writer(&format!("decimal({precision},1)"), |_| ());
        let values = Decimal128Array::from(vec![425]).with_precision_and_scale(precision, 1).unwrap();
        let stripe = as_written_by(&file_of(writer(), Arc::new(values)), id, version);
        assert_eq!(writer().can_copy(&stripe), is_accepted, "{precision}, {id:?}, {version}");
    }
    for (first, is_accepted) in [(0.5, true), (f64::NAN, false)] {
        let writer = || plain_writer("double", |_| ());
        let file = file_of(writer(), Arc::new(Float64Array::from(vec![first, 1.5])));
        assert_eq!(writer().can_copy(&as_written_by(&file, JAVA, 9)), is_accepted, "{first}");
    }
}

#[test]
fn a_stripe_of_another_calendar_is_refused_if_it_has_a_day_before_the_gregorian_calendar() {
    // The days are 1000-03-01, 1582-10-04 and 1582-10-17.
    for (day, is_old) in [(-354_226_i32, true), (-141_438, true), (-141_425, false)] {
        let date: ArrayRef = Arc::new(Date32Array::from(vec![day]));
        for (ty, values) in [("date", date), ("timestamp", timestamp(day.into()))] {
            let proleptic = || plain_writer(ty, |_| ());
            let hybrid = || plain_writer(ty, |options| options.calendar = Calendar::Hybrid);
            let stripe = first_stripe(&file_of(hybrid(), values.clone()));
            assert_eq!([hybrid().can_copy(&stripe), proleptic().can_copy(&stripe)], [true, !is_old], "{ty} {day}");

            // The edit gives the footer's field `calendar` an unknown tag, so that the file names no calendar.
            let stripe = first_stripe(&replaced(&file_of(proleptic(), values), &[0x58, 2, 0x62], &[0x78, 2, 0x62]));
            assert_eq!([hybrid().can_copy(&stripe), proleptic().can_copy(&stripe)], [!is_old; 2], "{ty} {day}");
        }
    }
}

#[test]
fn timestamps_of_another_time_zone_are_refused() {
    let writer = || plain_writer("timestamp", |_| ());
    let file = file_of(writer(), timestamp(0));
    for (zone, is_accepted) in [(b"GMT", true), (b"CET", false)] {
        assert_eq!(writer().can_copy(&first_stripe(&replaced(&file, b"UTC", zone))), is_accepted, "{zone:?}");
    }
}

#[test]
fn a_stripe_must_have_the_bloom_filters_of_the_other_stripes() {
    let filtered = || plain_writer("int", |options| options.bloom_filters = vec![vec![0]]);
    let accepts =
        |file: &[u8]| [filtered(), plain_writer("int", |_| ())].map(|writer| writer.can_copy(&first_stripe(file)));
    let file = file_of(filtered(), Arc::new(Int32Array::from(vec![1])));
    assert_eq!(accepts(&file), [true, false]);
    // The edit changes the kind of column 1's stream from `BLOOM_FILTER_UTF8` to the older `BLOOM_FILTER`.
    assert_eq!(accepts(&replaced(&file, &[0x08, 8, 0x10, 1, 0x18], &[0x08, 7, 0x10, 1, 0x18])), [false, false]);
}
