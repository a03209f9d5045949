//! The bloom filter of a row group.

use crate::proto;
use crate::statistics::Scalar;

/// More than any false-positive rate calls for. It bounds the work that a damaged filter can cause.
const MAX_HASH_FUNCTIONS: u32 = 64;

/// Says that a row group does not hold a value.
#[derive(Clone, Debug)]
pub struct BloomFilter {
    bits: Vec<u8>,
    hash_functions: i32,
}

impl BloomFilter {
    pub(crate) fn new(raw: proto::BloomFilter) -> Option<Self> {
        let bits = raw.bytes.unwrap_or_else(|| raw.words.iter().flat_map(|word| word.to_le_bytes()).collect());
        let hash_functions = raw.hash_functions.filter(|&count| count <= MAX_HASH_FUNCTIONS)? as i32;
        (!bits.is_empty()).then_some(Self { bits, hash_functions })
    }

    /// False only if `value` is not in the row group. Only integers and strings can be ruled out.
    pub fn may_contain(&self, value: &Scalar) -> bool {
        let hash = match value {
            Scalar::Integer(value) => mix_integer(*value),
            Scalar::Bytes(bytes) => murmur3_64(bytes) as i64,
            _ => return true,
        };
        let (first, step) = (hash as i32, (hash >> 32) as i32);
        (1..=self.hash_functions).all(|round| {
            let combined = first.wrapping_add(round.wrapping_mul(step));
            let bit = (if combined < 0 { !combined } else { combined }) as usize % (self.bits.len() * 8);
            self.bits[bit / 8] >> (bit % 8) & 1 == 1
        })
    }
}

/// Thomas Wang's integer hash, with Java's signed shifts.
fn mix_integer(mut key: i64) -> i64 {
    key = (!key).wrapping_add(key << 21);
    key = (key ^ (key >> 24)).wrapping_mul(265);
    key = (key ^ (key >> 14)).wrapping_mul(21);
    key ^= key >> 28;
    key.wrapping_add(key << 31)
}

/// ORC's own cut of Murmur3: one lane of the 128-bit hash.
fn murmur3_64(bytes: &[u8]) -> u64 {
    let scramble =
        |word: u64| word.wrapping_mul(0x87c3_7b91_1142_53d5).rotate_left(31).wrapping_mul(0x4cf5_ad43_2745_937f);
    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = words.iter().fold(104_729_u64, |hash, word| {
        (hash ^ scramble(u64::from_le_bytes(*word))).rotate_left(27).wrapping_mul(5).wrapping_add(0x52dc_e729)
    });
    hash ^= scramble(tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    hash ^= bytes.len() as u64;
    hash = (hash ^ (hash >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
    hash = (hash ^ (hash >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    hash ^ (hash >> 33)
}
