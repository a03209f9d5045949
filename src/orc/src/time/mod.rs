//! Calendars and time zones, as Hive's Java applies them.

mod calendar;
mod zone;

pub use calendar::Calendar;
pub(crate) use calendar::FIRST_GREGORIAN_DAY;
pub use zone::Zone;

/// Timestamps are stored as seconds from 2015-01-01 00:00:00.
pub(crate) const ORC_EPOCH: i64 = 1_420_070_400;
pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const SECONDS_PER_DAY: i64 = 86_400;

/// Java's writer rounds a time before 1970 toward zero when it has a millisecond or more, and its reader undoes that.
pub(crate) fn is_rounded_up(seconds: i64, nanos: i64) -> bool {
    seconds < 0 && nanos >= 1_000_000
}
