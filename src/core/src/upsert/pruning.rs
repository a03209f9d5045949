//! Builds the predicates that prune a scan for the keys of an upsert's records. The values of a column are collected in
//! bounded memory, however many records there are.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, RecordBatch};
use hive_acid_orc::{Field, Scalar};

use crate::predicate::{Comparison, Predicate};
use crate::schema::scalar;

/// The most values in an IN predicate, each of which is tested against every row group. A larger set of values prunes
/// only by its bounds.
const MOST_LISTED: usize = 20_000;

/// The values that some records have in one column.
pub struct ColumnValues {
    field: Field,
    /// The values other than null, or only the lowest and the highest if `has_only_bounds`.
    values: Vec<Scalar>,
    /// Whether there have been more than `MOST_LISTED` distinct values.
    has_only_bounds: bool,
    has_null: bool,
    /// False once there has been a value of a type that statistics cannot prune by.
    can_prune: bool,
}

impl ColumnValues {
    pub fn new(field: &Field) -> Self {
        Self { field: field.clone(), values: Vec::new(), has_only_bounds: false, has_null: false, can_prune: true }
    }

    /// Adds the values that `rows` have in the column.
    pub fn add_rows(&mut self, rows: &RecordBatch) {
        if let Some(array) = rows.column_by_name(&self.field.name) {
            self.add(array);
        }
    }

    /// Adds the values of an array in the stored form.
    pub fn add(&mut self, array: &ArrayRef) {
        let nulls = array.nulls();
        self.has_null |= array.null_count() > 0;
        for row in (0..array.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
            match scalar::at(array, &self.field.ty, row) {
                None | Some(Scalar::Float(_)) => {
                    self.can_prune = false;
                    return;
                }
                Some(value) => self.add_value(value),
            }
        }
    }

    fn add_value(&mut self, value: Scalar) {
        if self.has_only_bounds {
            if value < self.values[0] {
                self.values[0] = value;
            } else if value > self.values[1] {
                self.values[1] = value;
            }
        } else if self.values.last() != Some(&value) {
            self.values.push(value);
            if self.values.len() > 2 * MOST_LISTED {
                self.sort();
            }
        }
    }

    /// Sorts the values and drops repeated ones. If too many remain, it keeps only the lowest and the highest.
    fn sort(&mut self) {
        self.values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        self.values.dedup();
        let count = self.values.len();
        if count > MOST_LISTED {
            self.values.swap(1, count - 1);
            self.values.truncate(2);
            self.has_only_bounds = true;
        }
    }

    /// Returns a condition that every value meets, or `None` for a type that statistics cannot prune by.
    fn among(mut self) -> Option<Predicate> {
        if !self.can_prune {
            return None;
        }
        self.sort();
        let name = self.field.name;
        let bound = |comparison, value: &Scalar| Predicate::Compare(name.clone(), comparison, value.clone());
        let mut parts = Vec::from_iter(self.values.first().map(|low| bound(Comparison::GreaterOrEqual, low)));
        parts.extend(self.values.last().map(|high| bound(Comparison::LessOrEqual, high)));
        if !self.has_only_bounds {
            parts.push(Predicate::In(name.clone(), self.values));
        }
        let null = self.has_null.then_some(Predicate::IsNull(name));
        Some(Predicate::Or(std::iter::once(Predicate::And(parts)).chain(null).collect()))
    }

    /// Returns a condition that is met by every value that is at least the lowest of these. Null is the lowest of all.
    pub fn at_least_lowest(mut self) -> Predicate {
        self.sort();
        match self.values.into_iter().next() {
            Some(lowest) if self.can_prune && !self.has_null => {
                Predicate::Compare(self.field.name, Comparison::GreaterOrEqual, lowest)
            }
            _ => Predicate::default(),
        }
    }
}

/// Returns a condition that is met by every row that has one of the collected values in each of the `columns`.
pub fn among_all(columns: impl IntoIterator<Item = ColumnValues>) -> Predicate {
    Predicate::And(columns.into_iter().filter_map(ColumnValues::among).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use hive_acid_orc::Type;

    use super::*;

    fn among(values: impl IntoIterator<Item = i64>) -> Option<Predicate> {
        let array: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
        let mut column = ColumnValues::new(&Field::new("id", Type::BigInt));
        column.add(&array);
        column.among()
    }

    fn bounds(lowest: i64, highest: i64) -> Vec<Predicate> {
        vec![
            Predicate::Compare("id".to_owned(), Comparison::GreaterOrEqual, Scalar::Integer(lowest)),
            Predicate::Compare("id".to_owned(), Comparison::LessOrEqual, Scalar::Integer(highest)),
        ]
    }

    #[test]
    fn few_distinct_values_are_listed_and_many_give_their_bounds() {
        let mut listed = bounds(0, 2);
        listed.push(Predicate::In("id".to_owned(), Vec::from([0, 1, 2].map(Scalar::Integer))));
        assert_eq!(among((0..50_000).map(|n| n % 3)), Some(Predicate::Or(vec![Predicate::And(listed)])));

        for (last, lowest, highest) in [(5, 0, 49_999), (-7, -7, 49_999), (60_000, 0, 60_000)] {
            let expected = Predicate::Or(vec![Predicate::And(bounds(lowest, highest))]);
            assert_eq!(among((0..50_000).chain([last])), Some(expected));
        }
    }
}
