//! Summarises the integer keys that a join has on its build side, so that the scan of its other side can leave out the
//! partitions, row groups and rows that have no match. Hive calls this semijoin reduction and dynamic partition pruning.
//!
//! The summary may contain values that are not keys. The join itself decides which rows match.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use hive_acid::planning::RowCondition;
use hive_acid::{Comparison, Predicate, Result, Scalar};

/// A build side with more rows than this gets no summary, which bounds a summary's memory.
const MAX_KEYS: usize = 1 << 21;
/// Up to this many keys are each tested against the statistics of a row group. Of more, only their range is.
const MAX_LISTED_KEYS: usize = 256;
/// The bits of the summary for each key, if the keys are hashed. About one other value in this many is then let in.
const BITS_PER_KEY: u64 = 16;
/// Keys in a range of up to this many values always get one bit for each value.
const SMALL_RANGE: u64 = 1 << 23;
/// The multiplier of Fibonacci hashing.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Gathers the keys of a build side, a batch at a time. It holds `None` once they are too many.
pub struct KeyCollector(Option<Vec<i64>>);

impl Default for KeyCollector {
    fn default() -> Self {
        Self(Some(Vec::new()))
    }
}

impl KeyCollector {
    /// Whether keys of this type can be collected.
    pub fn takes(ty: &DataType) -> bool {
        ty.is_signed_integer() || *ty == DataType::Date32
    }

    /// Adds the keys that are not null.
    pub fn add(&mut self, keys: &ArrayRef) -> Result<()> {
        self.0.take_if(|all| all.len() + keys.len() > MAX_KEYS);
        if let Some(all) = &mut self.0 {
            all.extend(as_longs(keys)?.iter().flatten());
        }
        Ok(())
    }

    /// Returns the summary, or `None` if there were too many keys.
    pub fn finish(self) -> Option<JoinKeys> {
        let mut keys = self.0?;
        let lowest = keys.iter().min().copied().unwrap_or(0);
        let width = keys.iter().max().map_or(0, |highest| highest.abs_diff(lowest));
        let hashed_bits = (keys.len() as u64 * BITS_PER_KEY).next_power_of_two().max(64);
        let (bits, multiplier, shift) = match width < hashed_bits.max(SMALL_RANGE) {
            true => (width + 1, 1, 0),
            false => (hashed_bits, GOLDEN_RATIO, 64 - hashed_bits.ilog2()),
        };
        let words = vec![0; bits.div_ceil(64) as usize];
        let mut summary = JoinKeys { lowest, width, multiplier, shift, words, listed: None };
        for &key in &keys {
            let bit = summary.bit_of(key.wrapping_sub(lowest) as u64);
            summary.words[bit / 64] |= 1 << (bit % 64);
        }
        if keys.len() <= MAX_LISTED_KEYS {
            keys.sort_unstable();
            keys.dedup();
            summary.listed = Some(keys);
        }
        Some(summary)
    }
}

fn as_longs(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// A set that contains all the keys of a build side.
#[derive(Debug)]
pub struct JoinKeys {
    lowest: i64,
    /// The difference between the highest key and the lowest.
    width: u64,
    /// A key's bit is its distance from `lowest`, times `multiplier`, shifted right by `shift`.
    multiplier: u64,
    shift: u32,
    words: Vec<u64>,
    /// All the keys, if they are few.
    listed: Option<Vec<i64>>,
}

impl JoinKeys {
    fn bit_of(&self, distance: u64) -> usize {
        (distance.wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    #[inline]
    fn may_contain(&self, value: i64) -> bool {
        let distance = value.wrapping_sub(self.lowest) as u64;
        let bit = self.bit_of(distance.min(self.width));
        (distance <= self.width) & (self.words[bit / 64] >> (bit % 64) & 1 == 1)
    }

    /// Returns a predicate that holds for every row whose value in `column` is a key.
    ///
    /// The predicate uses ranges and not `Predicate::In`, because a scan skips buckets by the values of an `In`. A join
    /// must also find a row that a writer has put into another bucket than its key hashes to.
    pub fn predicate(&self, column: &str) -> Predicate {
        let between = |low: i64, high: i64| {
            let compare = |comparison, bound| Predicate::Compare(column.to_owned(), comparison, Scalar::Integer(bound));
            Predicate::And(vec![compare(Comparison::GreaterOrEqual, low), compare(Comparison::LessOrEqual, high)])
        };
        match &self.listed {
            Some(keys) => Predicate::Or(keys.iter().map(|&key| between(key, key)).collect()),
            None => between(self.lowest, self.lowest.wrapping_add_unsigned(self.width)),
        }
    }

    /// Returns a condition that every row meets whose value in `column` is a key.
    pub fn condition(self: &Arc<Self>, column: &str) -> Arc<dyn RowCondition> {
        Arc::new(KeyCondition { column: [column.to_owned()], keys: Arc::clone(self) })
    }
}

#[derive(Debug)]
struct KeyCondition {
    column: [String; 1],
    keys: Arc<JoinKeys>,
}

impl RowCondition for KeyCondition {
    fn columns(&self) -> &[String] {
        &self.column
    }

    fn passes(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer> {
        let longs = as_longs(&columns[0])?;
        let values: &[i64] = longs.values();
        let word = |values: &[i64]| {
            values.iter().rev().fold(0, |word, &value| word << 1 | u64::from(self.keys.may_contain(value)))
        };
        let passing = BooleanBuffer::new(values.chunks(64).map(word).collect(), 0, values.len());
        Ok(longs.nulls().map_or(passing.clone(), |nulls| &passing & nulls.inner()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passing(keys: &[Option<i64>], values: &[Option<i64>]) -> Vec<bool> {
        let array = |values: &[Option<i64>]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
        let mut collector = KeyCollector::default();
        collector.add(&array(keys)).unwrap();
        Arc::new(collector.finish().unwrap()).condition("k").passes(&[array(values)]).unwrap().iter().collect()
    }

    #[test]
    fn keys_in_a_small_range_are_held_exactly() {
        let values = Vec::from_iter((-100..100).map(Some).chain([None, Some(i64::MIN), Some(i64::MAX)]));
        for keys in [vec![], vec![None], vec![Some(0)], vec![Some(-70), None, Some(64), Some(63), Some(63)]] {
            let expected = Vec::from_iter(values.iter().map(|value| value.is_some() && keys.contains(value)));
            assert_eq!(passing(&keys, &values), expected, "{keys:?}");
        }
    }

    #[test]
    fn hashed_keys_all_pass_and_few_other_values_do() {
        let keys = Vec::from_iter((0..1000).map(|n| n * n * n * 7919).chain([i64::MIN, i64::MAX]).map(Some));
        assert!(passing(&keys, &keys).into_iter().all(|passes| passes));
        let others = Vec::from_iter((1..=1000).map(|n| Some(-n * 31)));
        assert!(passing(&keys, &others).into_iter().filter(|&passes| passes).count() < 150);
    }
}
