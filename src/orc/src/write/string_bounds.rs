//! Short bounds for long strings, so that a footer does not grow with the length of a value.
//!
//! ORC-203 puts such bounds in fields of their own and leaves `minimum` and `maximum` out. The ORC of Hive 2.3 and 3.1 takes a
//! column without a minimum to be all null, and would skip its rows. So ours go in `minimum` and `maximum`.

/// The length at which Java's writer truncates too.
const MAX_BOUND_BYTES: usize = 1024;

/// Enough of a value to order it, to show that it is too long, and to keep whole the character at which it is cut.
pub fn significant_part(value: &[u8]) -> &[u8] {
    &value[..value.len().min(MAX_BOUND_BYTES + 4)]
}

/// A text that is not above `minimum`. The format wants UTF-8, so bad bytes are replaced, as Java's writer does.
pub fn lower(minimum: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(minimum).into_owned();
    text.truncate(text.floor_char_boundary(MAX_BOUND_BYTES));
    text
}

/// A text that is not below any value that starts as `maximum` does.
pub fn upper(maximum: &[u8]) -> String {
    if maximum.len() <= MAX_BOUND_BYTES {
        return String::from_utf8_lossy(maximum).into_owned();
    }
    let prefix = lower(maximum);
    // Hive compares in UTF-16, where the character after U+FFFF sorts below it.
    let raise = |(at, last): (usize, char)| {
        let next = (last..=char::MAX).nth(1).filter(|_| last != '\u{FFFF}')?;
        Some(format!("{}{next}", &prefix[..at]))
    };
    // Our reader does not trust a bound that has a replacement character, which must therefore not be raised away.
    match prefix.char_indices().rev().find_map(raise) {
        Some(raised) if !prefix.contains(char::REPLACEMENT_CHARACTER) => raised,
        raised => format!("{}{}", raised.unwrap_or(prefix), char::REPLACEMENT_CHARACTER),
    }
}
