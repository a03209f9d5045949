//! Learns how one input spells its numbers and dates, and parses its text values accordingly.
//!
//! A value such as `1,234` or `3/1/2024` has two readings. It gets the one that the options give or that the file's
//! other values show, and is an error if nothing decides. `numbers` and `dates` rewrite a value into Hive's spelling,
//! which `hive-acid` then parses.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, BinaryArray, BinaryBuilder};
use hive_acid::schema::{BadValue, excerpt, parse_column};
use hive_acid_common::OptionName;
use hive_acid_orc::Type;

use super::InputOptions;
use super::dates::{DateOrder, read_date};
use super::numbers::{DecimalMark, read_number};

/// An option that settles a convention, and the values that it takes.
type Choice = (OptionName, &'static str);

const MARK_CHOICE: Choice = (OptionName("decimal_mark"), "point or comma");
const ORDER_CHOICE: Choice = (OptionName("date_order"), "dmy or mdy");

/// The conventions of one input, as far as they are known.
#[derive(Clone)]
pub struct Spelling {
    pub mark: Convention<DecimalMark>,
    order: Convention<DateOrder>,
    /// Whether a lone point may group thousands. That is so if the delimiter is a semicolon, which usually goes with a
    /// decimal comma.
    point_may_group: bool,
    keep_bytes: bool,
    /// Whether the input is delimited text. Only then do errors suggest the option `null`, because JSON can spell a null.
    is_delimited: bool,
}

/// What is known of an input's decimal mark, or of its date order.
#[derive(Clone, Copy, PartialEq)]
pub enum Convention<C> {
    Unknown,
    /// No value has proved a convention yet, and ambiguous values have been read under this usual one.
    Assumed(C),
    /// A later value has proved the other convention, so the values that were read under this one are in doubt.
    Refuted(C),
    /// An option gives the convention, or a value has proved it.
    Known(C),
}

impl<C: Copy + PartialEq> Convention<C> {
    fn in_use(self) -> Option<C> {
        match self {
            Self::Unknown => None,
            Self::Assumed(convention) | Self::Refuted(convention) | Self::Known(convention) => Some(convention),
        }
    }

    /// Takes the convention that `find_evidence` returns into account, unless earlier evidence has decided.
    fn learn(&mut self, find_evidence: impl FnOnce() -> Option<C>) {
        if let Self::Unknown | Self::Assumed(_) = self
            && let Some(proved) = find_evidence()
        {
            *self = self.in_use().filter(|&assumed| assumed != proved).map_or(Self::Known(proved), Self::Refuted);
        }
    }
}

/// The readings of a value under two conventions, each in Hive's spelling.
enum Readings<C> {
    /// The value reads the same under both conventions, or is invalid under both.
    Any(Option<String>),
    /// The value is valid only under this convention.
    Only(C, String),
    /// The value is valid under both conventions, and they disagree.
    Both([(C, String); 2]),
}

impl<C: Copy + PartialEq> Readings<C> {
    fn new([first, second]: [C; 2], read: impl Fn(C) -> Option<String>) -> Self {
        match (read(first), read(second)) {
            (Some(one), Some(other)) if one != other => Self::Both([(first, one), (second, other)]),
            (Some(one), None) => Self::Only(first, one),
            (None, Some(other)) => Self::Only(second, other),
            (same, _) => Self::Any(same),
        }
    }

    /// Returns the convention that the value proves, if it is valid under only one.
    fn evidence(&self) -> Option<C> {
        if let Self::Only(convention, _) = self { Some(*convention) } else { None }
    }

    /// Returns the reading under the file's `convention`. Fails, naming `option`, if the value contradicts the
    /// convention, or if it is ambiguous and no convention is known.
    fn under(self, convention: Convention<C>, (option, values): Choice) -> Result<Option<String>, String> {
        match (self, convention.in_use()) {
            (Self::Any(reading), _) => Ok(reading),
            (Self::Only(required, _), Some(assumed))
                if required != assumed && convention == Convention::Refuted(assumed) =>
            {
                Err(format!("is not spelled as the earlier values were taken to be: give {option} {values}"))
            }
            (Self::Only(required, _), Some(convention)) if required != convention => {
                Err(format!("is not spelled as the file's other values are, or as {option} says"))
            }
            (Self::Only(_, reading), _) => Ok(Some(reading)),
            (Self::Both(both), Some(convention)) => {
                Ok(both.into_iter().find(|reading| reading.0 == convention).map(|reading| reading.1))
            }
            (Self::Both([(_, one), (_, other)]), None) => {
                Err(format!("can be {one} or {other}: give {option} {values}"))
            }
        }
    }
}

/// Whether an error message is the one that `Readings::under` gives for a value that leaves the convention in
/// doubt. This goes by the message's end.
pub fn is_ambiguity(cause: &str) -> bool {
    [MARK_CHOICE, ORDER_CHOICE].iter().any(|(option, values)| cause.ends_with(&format!("give {option} {values}")))
}

fn is_time(ty: &Type) -> bool {
    matches!(ty, Type::Date | Type::Timestamp | Type::Instant)
}

fn number_readings(text: &str) -> Readings<DecimalMark> {
    Readings::new([DecimalMark::Point, DecimalMark::Comma], |mark| read_number(text, mark))
}

fn date_readings(text: &str) -> Readings<DateOrder> {
    let unpadded = |reading: String| reading.replace("-0", "-");
    match Readings::new([DateOrder::DayFirst, DateOrder::MonthFirst], |order| read_date(text, order)) {
        Readings::Both([(_, one), (_, other)]) if unpadded(one.clone()) == unpadded(other.clone()) => {
            Readings::Any(Some(one))
        }
        readings => readings,
    }
}

impl Spelling {
    pub fn new(options: &InputOptions, delimiter: Option<u8>) -> Self {
        let mark = options.decimal_mark.map_or(Convention::Unknown, Convention::Known);
        let order = options.date_order.map_or(Convention::Unknown, Convention::Known);
        let keep_bytes = options.keep_bytes;
        Self { mark, order, point_may_group: delimiter == Some(b';'), keep_bytes, is_delimited: delimiter.is_some() }
    }

    /// Learns the decimal mark or the date order, unless it is known, from the first of `texts` that has only one
    /// reading.
    pub fn learn(&mut self, texts: &BinaryArray, ty: &Type) {
        let texts = texts.iter().flatten().filter_map(|text| str::from_utf8(text.trim_ascii()).ok());
        if ty.is_number() {
            let evidence = |text| number_readings(text).evidence();
            self.mark.learn(|| texts.filter(|text| text.contains(['.', ','])).find_map(evidence));
        } else if is_time(ty) {
            let evidence = |text| date_readings(text).evidence();
            self.order.learn(|| texts.filter(|text| text.as_bytes().get(4) != Some(&b'-')).find_map(evidence));
        }
    }

    /// Settles a convention that `learn` has left open, if a value has a dot. A point is then the decimal mark, and a
    /// date with dots has its day first. If the next value with only one reading disagrees, the whole load fails.
    pub fn assume_defaults(&mut self, texts: &BinaryArray, ty: &Type) {
        let has_dot =
            |within: usize| texts.iter().flatten().any(|text| text.iter().take(within).any(|&byte| byte == b'.'));
        if ty.is_number() && self.mark == Convention::Unknown && !self.point_may_group && has_dot(usize::MAX) {
            self.mark = Convention::Assumed(DecimalMark::Point);
        } else if is_time(ty) && self.order == Convention::Unknown && has_dot(3) {
            self.order = Convention::Assumed(DateOrder::DayFirst);
        }
    }

    /// A quick test for values that are already in Hive's spelling, which most are.
    fn is_hive_spelling(&self, text: &[u8], ty: &Type) -> bool {
        let only = |other: fn(u8) -> bool| text.iter().all(|&byte| byte.is_ascii_digit() || other(byte));
        match ty {
            _ if ty.is_number() && self.mark.in_use() == Some(DecimalMark::Point) => {
                only(|byte| matches!(byte, b'-' | b'.'))
            }
            _ if ty.is_number() => only(|byte| byte == b'-'),
            Type::Date => text.len() == 10 && text[4] == b'-',
            _ => is_time(ty) && text.len() == 19 && text[4] == b'-' && only(|byte| b"-: T".contains(&byte)),
        }
    }

    /// Returns a value in Hive's spelling. A value that has no reading is returned as it is, for the parser to refuse.
    pub fn respell<'a>(&self, text: &'a str, ty: &Type) -> Result<Cow<'a, str>, String> {
        let respelled = match ty {
            _ if self.is_hive_spelling(text.as_bytes(), ty) => None,
            _ if ty.is_number() => number_readings(text).under(self.mark, MARK_CHOICE)?,
            Type::Date => date_readings(text).under(self.order, ORDER_CHOICE)?.map(|reading| {
                let midnight =
                    reading.split_once(' ').filter(|(_, time)| time.bytes().all(|byte| b"0:.Z".contains(&byte)));
                midnight.map_or(reading.clone(), |(day, _)| day.to_owned())
            }),
            _ if is_time(ty) => date_readings(text).under(self.order, ORDER_CHOICE)?,
            Type::Boolean => match text.to_ascii_lowercase().as_str() {
                "yes" | "y" | "t" => Some("true".to_owned()),
                "no" | "n" | "f" => Some("false".to_owned()),
                _ => None,
            },
            _ => None,
        };
        Ok(respelled.map_or(Cow::Borrowed(text), Cow::Owned))
    }

    /// Trims all the values, makes the blank ones null, and respells those of the rows for which `spelled` is true.
    fn respell_all(
        &self,
        texts: &BinaryArray,
        ty: &Type,
        spelled: &dyn Fn(usize) -> bool,
    ) -> Result<BinaryArray, BadValue> {
        let is_trimmed =
            |text: &[u8]| [text.first(), text.last()].iter().all(|end| end.is_some_and(u8::is_ascii_graphic));
        let stays = |row: usize, text: &[u8]| is_trimmed(text) && (self.is_hive_spelling(text, ty) || !spelled(row));
        if texts.iter().enumerate().all(|(row, text)| text.is_none_or(|text| stays(row, text))) {
            return Ok(texts.clone());
        }
        let mut plain = BinaryBuilder::with_capacity(texts.len(), texts.value_data().len().min(32 * texts.len()));
        for (row, text) in texts.iter().enumerate() {
            // Tools that quote every field write a missing number as "".
            match text.map(String::from_utf8_lossy).as_deref().map(str::trim).filter(|text| !text.is_empty()) {
                Some(text) if spelled(row) => {
                    let ambiguous =
                        |cause| BadValue::in_row(row, format_args!("'{}' {cause}", excerpt(text.as_bytes())));
                    plain.append_value(self.respell(text, ty).map_err(ambiguous)?.as_bytes())
                }
                other => plain.append_option(other),
            }
        }
        Ok(plain.finish())
    }

    /// Parses values of a primitive type into the stored form. `spelled` tells which rows follow the file's
    /// conventions. The other rows are already in Hive's spelling.
    pub fn parse(&self, texts: &BinaryArray, ty: &Type, spelled: &dyn Fn(usize) -> bool) -> Result<ArrayRef, BadValue> {
        if ty.is_text() || *ty == Type::Binary {
            let cause = || {
                format!(
                    "the text is not UTF-8: give its {}, such as windows-1252, or {}",
                    OptionName("encoding"),
                    OptionName("keep_bytes")
                )
            };
            let needs_check = !self.keep_bytes && !texts.value_data().is_ascii();
            let bad = (0..texts.len()).find(|&row| needs_check && str::from_utf8(texts.value(row)).is_err());
            return bad.map_or_else(|| parse_column(texts, ty), |row| Err(BadValue::in_row(row, cause())));
        }
        parse_column(&self.respell_all(texts, ty, spelled)?, ty).map_err(|bad| {
            let Some(row) = bad.row else { return bad };
            let text = excerpt(texts.value(row));
            let is_marker =
                ["null", "na", "n/a", "#n/a", "nan", "none", "nil", "-"].contains(&text.trim().to_lowercase().as_str());
            let has_year = text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() >= 4);
            let advice = match () {
                () if is_marker && self.is_delimited => {
                    format!(": if it stands for no value, give {} '{text}'", OptionName("null"))
                }
                () if is_time(ty) && !has_year && !is_marker => ": a year needs four digits".to_owned(),
                () => String::new(),
            };
            BadValue::in_row(row, format_args!("'{text}' is not a valid {ty}{advice}"))
        })
    }
}
