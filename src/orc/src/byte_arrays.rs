//! This module builds Arrow's arrays of strings with checks that are faster than Arrow's, which test one offset at a
//! time. It has the crate's only `unsafe` code: each use directly follows the check that makes it sound.
#![allow(unsafe_code)]

use arrow::array::{Array, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;

/// Returns `offsets` as Arrow's, or `None` unless they start at zero and never fall.
pub fn ascending(offsets: Vec<i32>) -> Option<OffsetBuffer<i32>> {
    let later = offsets.get(1..).filter(|_| offsets[0] == 0)?;
    let falls = offsets.iter().zip(later).fold(false, |falls, (one, next)| falls | (one > next));
    // SAFETY: Arrow needs at least one offset, none below zero, and none below the one before it.
    (!falls).then(|| unsafe { OffsetBuffer::new_unchecked(offsets.into()) })
}

/// Returns the same values as strings, or `None` if one is not UTF-8.
pub fn as_strings(values: &BinaryArray) -> Option<StringArray> {
    // A slice can share a far larger buffer, which Arrow's check does not go through either.
    let is_whole_buffer = crate::form::span(values.offsets()).len() == values.value_data().len();
    if !is_whole_buffer || !is_ascii(values.value_data()) {
        return StringArray::try_from_binary(values.clone()).ok();
    }
    // SAFETY: The parts form a valid binary array, and every range of ASCII bytes is UTF-8.
    Some(unsafe {
        StringArray::new_unchecked(values.offsets().clone(), values.values().clone(), values.nulls().cloned())
    })
}

for_each_cpu! {
    fn is_ascii(bytes: &[u8]) -> bool {
        let mut all_bits = 0;
        for &byte in bytes {
            all_bits |= byte;
        }
        all_bits < 0x80
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn offsets_are_accepted_only_in_order_from_zero(offsets in prop::collection::vec(-1..3, 0..5)) {
            let is_valid = offsets.first() == Some(&0) && offsets.is_sorted();
            prop_assert_eq!(ascending(offsets).is_some(), is_valid);
        }

        #[test]
        fn strings_are_accepted_as_arrow_accepts_them(
            values in prop::collection::vec(prop::collection::vec(prop::sample::select(b"ab\xc3\xa9".to_vec()), 0..3), 0..4),
        ) {
            let values = BinaryArray::from_iter_values(values);
            prop_assert_eq!(as_strings(&values), StringArray::try_from_binary(values).ok());
        }
    }
}
