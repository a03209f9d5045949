//! Matches the name that an input of any format gives a column to one of the table's columns.

use std::collections::HashMap;

use hive_acid_orc::Field;

/// Turns a header or a key into a column name: lower case, with one underscore for each run of spaces and punctuation
/// between its words. `Order ID` becomes `order_id`.
pub fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Returns only the letters and digits of a name, in lower case.
fn letters(name: &str) -> String {
    plain_name(name).replace('_', "")
}

/// An index of the names of a table's columns, or of a struct's members. A look-up takes the same time however many
/// there are.
#[derive(Default)]
pub struct ColumnNames {
    /// The position of the column with each name, or `None` if several columns have it.
    by_name: HashMap<String, Option<usize>>,
    /// The same for the letters and digits of each name.
    by_letters: HashMap<String, Option<usize>>,
    count: usize,
}

impl ColumnNames {
    pub fn new(fields: &[Field]) -> Self {
        let mut names = Self::default();
        fields.iter().for_each(|field| names.push(&field.name));
        names
    }

    /// Adds a column after the existing ones.
    pub fn push(&mut self, name: &str) {
        self.by_name.entry(name.to_owned()).and_modify(|position| *position = None).or_insert(Some(self.count));
        let key = letters(name);
        if !key.is_empty() {
            self.by_letters.entry(key).and_modify(|position| *position = None).or_insert(Some(self.count));
        }
        self.count += 1;
    }

    /// Returns the position of the column that `name` stands for. A name that differs only in case is preferred, and
    /// then punctuation is ignored too. Returns `None` unless exactly one column matches.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.by_name.get(&name.trim().to_lowercase()).copied().flatten();
        exact.or_else(|| self.by_letters.get(&letters(name)).copied().flatten())
    }
}

#[cfg(test)]
mod tests {
    use hive_acid_orc::Type;

    use super::*;

    #[test]
    fn a_name_finds_a_column_only_if_no_other_fits_as_well() {
        let fields = ["order_id", "a_b", "ab", "_", "twice", "twice"].map(|name| Field::new(name, Type::Int));
        let names = ColumnNames::new(&fields);
        for (name, position) in [
            ("Order ID", Some(0)),
            ("orderId", Some(0)),
            (" A_B ", Some(1)),
            ("AB", Some(2)),
            ("a b", None),
            ("_", Some(3)),
            ("?", None),
            ("twice", None),
            ("order", None),
        ] {
            assert_eq!(names.find(name), position, "{name}");
        }
    }
}
