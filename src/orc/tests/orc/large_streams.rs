//! Tests of what happens only in streams of several compression blocks: reading on demand, decompressing ahead, and
//! deflating without a search for repeats.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use bytes::Bytes;
use hive_acid_orc::{Compression, Error, Fetched, Projection, ReadOptions, Stripe, WriteOptions, Writer};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::round_trip::{stored, tail};

const ROWS: usize = 50_000;

/// Returns random rows, and a file of one stripe that holds them.
fn sample(compression: Compression, block_size: usize) -> (RecordBatch, Bytes) {
    let mut rng = StdRng::seed_from_u64(1);
    let numbers = Vec::from_iter((0..ROWS).map(|_| rng.random_range(-70_000..70_000_i64)));
    let cents = Decimal128Array::from_iter_values(numbers.iter().map(|&number| i128::from(number * number)));
    let flags =
        numbers.iter().map(|number| (number % 7 != 0).then(|| ["a", "", "third"][number.rem_euclid(3) as usize]));
    let columns: [(&str, ArrayRef); 5] = [
        ("number", Arc::new(Int64Array::from(numbers.clone()))),
        ("cents", Arc::new(cents.with_precision_and_scale(12, 2).unwrap())),
        ("double", Arc::new(Float64Array::from_iter_values(numbers.iter().map(|&number| number as f64 / 7.0)))),
        ("text", Arc::new(BinaryArray::from_iter_values((0..ROWS).map(|row| format!("row {row}"))))),
        ("flag", Arc::new(BinaryArray::from_iter(flags))),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut options = WriteOptions::default();
    options.compression = compression;
    options.block_size = block_size;
    let schema = "struct<number:bigint,cents:decimal(12,2),double:double,text:string,flag:string>";
    let mut writer = Writer::new(schema.parse().unwrap(), options).unwrap();
    writer.write(&rows).unwrap();
    (rows, writer.finish().into())
}

/// Reads the file's second and later row groups on demand. Reads fail once `readable` bytes have been read.
fn read_on_demand(file: &Bytes, options: &ReadOptions, readable: u64) -> Result<Vec<RecordBatch>, Error> {
    let tail = tail(file);
    let bytes = file.clone();
    let read = AtomicU64::new(0);
    let fetched = Fetched::on_demand(move |range| match read.fetch_add(range.end - range.start, Relaxed) > readable {
        true => Err(Error::Read("the disk has failed".into())),
        false => Ok(bytes.slice(range.start as usize..range.end as usize)),
    });
    let projection = Projection::new(tail.schema(), &[&[]])?;
    let stripe = Stripe::parse(&tail, 0, &fetched)?;
    let index = stripe.row_index(&projection, &[], &fetched)?.unwrap();
    stripe
        .select(&projection, &index, |group| group > 0)?
        .decode(fetched, options)
        .map(|batch| Ok(batch?.rows))
        .collect()
}

#[test]
fn blocks_that_are_read_on_demand_and_decompressed_ahead_give_the_same_rows() {
    for (compression, block_size) in [
        (Compression::Zlib, 64 << 10),
        (Compression::Zstd, 1000),
        (Compression::Snappy, 9000),
        (Compression::None, 1000),
    ] {
        let (rows, file) = sample(compression, block_size);
        for decompresses_ahead in [false, true] {
            let mut options = stored();
            options.decompresses_ahead = decompresses_ahead;
            let batches = read_on_demand(&file, &options, u64::MAX).unwrap();
            let found = concat_batches(batches[0].schema_ref(), &batches).unwrap();
            assert!(found.columns() == rows.slice(10_000, ROWS - 10_000).columns(), "{compression:?}");

            let error = read_on_demand(&file, &options, file.len() as u64 / 2).unwrap_err();
            assert_eq!(error.to_string(), "the disk has failed");
        }
    }
}

#[test]
fn a_small_dictionary_can_be_kept() {
    let (rows, file) = sample(Compression::Zstd, 64 << 10);
    let mut options = stored();
    options.keeps_dictionaries = true;
    let batch = read_on_demand(&file, &options, u64::MAX).unwrap().remove(0);
    assert_eq!(*batch["text"].data_type(), DataType::Binary);
    assert_eq!(*batch["flag"].data_type(), DataType::Dictionary(DataType::Int32.into(), DataType::Binary.into()));
    assert!(*cast(&batch["flag"], &DataType::Binary).unwrap() == *rows["flag"].slice(10_000, batch.num_rows()));
}

#[test]
fn orc_rust_reads_blocks_of_random_numbers_which_are_deflated_as_literals() {
    let (rows, file) = sample(Compression::Zlib, 64 << 10);
    // Only our encoder of literals starts a block with these bits, which give every length a code of four bits.
    assert!(file.windows(5).any(|bytes| bytes == [0x05, 0xe1, 0x01, 0x90, 0x24]));
    let reader = orc_rust::ArrowReaderBuilder::try_new(file).unwrap().with_batch_size(ROWS).build();
    let batches: Vec<_> = reader.collect::<Result<_, _>>().unwrap();
    assert!(batches[0].columns()[..3] == rows.columns()[..3]);
}
