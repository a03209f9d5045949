//! These tests check that reading a damaged file gives an error or some rows, and never a panic. The crate in `fuzz/`
//! does the same with files that Hive wrote.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use hive_acid_orc::{Compression, Error, ReadOptions, WriteOptions, Writer, read_bytes};
use rand::Rng;

use crate::random::Generator;

#[test]
fn flipped_bits_never_panic() {
    let mut refused = 0;
    for seed in 0..30 {
        let mut generator = Generator::new(seed, false);
        let file = generator.sample(200).file;
        for _ in 0..100 {
            let mut damaged = file.to_vec();
            damaged[generator.rng.random_range(0..file.len())] ^= 1 << generator.rng.random_range(0..8);
            refused += usize::from(read_bytes(damaged.into(), &[&[]], &ReadOptions::default()).is_err());
        }
    }
    assert!(refused > 100, "only {refused} flips were noticed");
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let file = Generator::new(1, false).sample(50).file;
    for length in 1..file.len() {
        let result = read_bytes(file.slice(..length), &[&[]], &ReadOptions::default());
        assert!(matches!(result, Err(Error::Corrupt(_) | Error::Unsupported(_))), "cut at {length}");
    }
}

/// cuDF has written such files, and ORC C++ reads them.
#[test]
fn the_encoding_of_a_struct_is_not_needed() {
    let rows = RecordBatch::try_from_iter([("k", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef)]).unwrap();
    let mut options = WriteOptions::default();
    options.compression = Compression::None;
    let mut writer = Writer::new("struct<k:int>".parse().unwrap(), options).unwrap();
    writer.write(&rows).unwrap();
    let mut file = writer.finish();
    // These are the encodings in the stripe's footer: DIRECT for the root, and DIRECT_V2 for `k`.
    let start = file.windows(8).position(|bytes| bytes == b"\x12\x02\x08\x00\x12\x02\x08\x02").unwrap();
    file[start + 3] = 0x7f;

    let read = read_bytes(file.into(), &[&[]], &ReadOptions::default()).unwrap();
    assert_eq!(read[0].column(0), rows.column(0));
}
