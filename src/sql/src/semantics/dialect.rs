//! The one table of what the Hives evaluate differently. `docs/sql.md` shows it to users.

use hive_acid::internal::HiveVersion;

/// How one Hive evaluates what the Hives disagree on, with its default settings.
#[derive(Debug)]
pub struct Dialect {
    /// The text of a decimal has all the digits of its scale, as in `1.50`. Otherwise it has no trailing zeros.
    pub pads_decimal_text: bool,
    /// `false`, `off`, `no` and `0` are cast to false. Otherwise only the empty string is.
    pub reads_false_from_text: bool,
    pub mixed_list: MixedList,
    /// Nulls come last in ascending order and first in descending order, by `hive.default.nulls.last`.
    pub nulls_are_highest: bool,
    pub time_of_day: TimeOfDay,
    /// The `hour` of a date is 0. Otherwise it is null.
    pub dates_have_hours: bool,
    /// A partition column of a text type holds `__HIVE_DEFAULT_PARTITION__` in the default partition, and is never null.
    pub names_default_partition: bool,
    /// The sample variance of one value is 0. Otherwise it is null.
    pub one_value_has_variance: bool,
    /// An empty grouping set gives its row even if there is no input (HIVE-17617).
    pub totals_empty_input: bool,
}

/// How IN and BETWEEN compare a mix of numbers and strings.
#[derive(Debug, PartialEq, Eq)]
pub enum MixedList {
    /// IN compares all as strings. BETWEEN is as in `Pairwise`.
    AsText,
    /// Each value is compared with the tested one as `=` or `<=` would.
    Pairwise,
    /// As `Pairwise`, but a string against a list of both is refused. Hive 3's result then depends on its optimizer.
    PairwiseIfCertain,
    /// All are compared as numbers, unless IN tests a string.
    AsTestedValue,
}

/// Which texts without a date, such as `12:34:56`, the functions `hour`, `minute` and `second` read.
#[derive(Debug, PartialEq, Eq)]
pub enum TimeOfDay {
    Any,
    WithoutFraction,
    None,
}

impl Dialect {
    const HIVE_2: Self = Self {
        pads_decimal_text: false,
        reads_false_from_text: false,
        mixed_list: MixedList::AsText,
        nulls_are_highest: false,
        time_of_day: TimeOfDay::Any,
        dates_have_hours: false,
        names_default_partition: true,
        one_value_has_variance: true,
        totals_empty_input: false,
    };

    const HIVE_3: Self = Self {
        reads_false_from_text: true,
        mixed_list: MixedList::PairwiseIfCertain,
        time_of_day: TimeOfDay::None,
        dates_have_hours: true,
        one_value_has_variance: false,
        totals_empty_input: true,
        ..Self::HIVE_2
    };

    const HIVE_4: Self = Self {
        pads_decimal_text: true,
        mixed_list: MixedList::Pairwise,
        nulls_are_highest: true,
        time_of_day: TimeOfDay::WithoutFraction,
        ..Self::HIVE_3
    };

    /// This also holds where no warehouse is open, as for a bare directory.
    pub const EMBEDDED: Self = Self {
        pads_decimal_text: true,
        mixed_list: MixedList::AsTestedValue,
        time_of_day: TimeOfDay::Any,
        names_default_partition: false,
        ..Self::HIVE_3
    };

    pub fn of(hive: Option<HiveVersion>) -> &'static Self {
        match hive {
            None => &Self::EMBEDDED,
            Some(HiveVersion::Two) => &Self::HIVE_2,
            Some(HiveVersion::Three) => &Self::HIVE_3,
            Some(HiveVersion::Four) => &Self::HIVE_4,
        }
    }
}
