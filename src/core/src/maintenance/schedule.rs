//! The timing of the compactor service: the hours in which it may start work, its pauses after failures, and the pauses
//! between cleanings of a large partition.
//!
//! Nothing here reads a clock. `service`, `visit` and `automatic` use this module.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hive_acid_common::{Error, Result};

const MINUTES_PER_DAY: u64 = 24 * 60;
const LONGEST_BACKOFF: Duration = Duration::from_secs(6 * 3600);
/// The number of directories from which a partition is not listed for cleaning at every opportunity.
const MANY_DIRECTORIES: usize = 128;
/// How much each directory of such a partition adds to the pause between its cleanings.
const PAUSE_PER_DIRECTORY: Duration = Duration::from_millis(50);

/// Returns how long to wait before a partition in which cleaning keeps this many directories is listed for it again, or
/// `None` if there is no need to wait.
///
/// Cleaning must list all that the retention keeps. The pause grows with that, so the work in each second does not.
pub fn pause_after_cleaning(directories: usize) -> Option<Duration> {
    (directories >= MANY_DIRECTORIES).then(|| PAUSE_PER_DIRECTORY * u32::try_from(directories).unwrap_or(u32::MAX))
}

/// A period of each day, in UTC, which may span midnight. It parses from text such as `22:00-06:00`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first minute of the window, counted from midnight.
    start: u64,
    /// The first minute after the window.
    end: u64,
}

impl Window {
    pub(crate) fn contains(&self, time: SystemTime) -> bool {
        let minute = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 60 % MINUTES_PER_DAY;
        match self.start < self.end {
            true => (self.start..self.end).contains(&minute),
            false => !(self.end..self.start).contains(&minute),
        }
    }
}

impl FromStr for Window {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let minute = |text: &str| {
            let (hour, minute) = text.trim().split_once(':')?;
            let hour = hour.parse::<u8>().ok()?;
            let minute = minute.parse::<u8>().ok().filter(|&minute| minute < 60)?;
            Some(u64::from(hour) * 60 + u64::from(minute)).filter(|&all| all <= MINUTES_PER_DAY)
        };
        let window =
            text.split_once('-').and_then(|(start, end)| Some(Self { start: minute(start)?, end: minute(end)? }));
        let wrong =
            || Error::invalid(format_args!("'{text}' is not a window: give two times in UTC, such as 22:00-06:00"));
        window.filter(|window| window.start != window.end).ok_or_else(wrong)
    }
}

/// The pause after one or more failures in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pause: Duration,
    /// When the pause ends.
    pub until: SystemTime,
}

impl Backoff {
    /// Returns the pause after another failure: `first_pause`, or twice the `earlier` one, but at most six hours.
    pub fn after_failure(earlier: Option<Self>, first_pause: Duration, now: SystemTime) -> Self {
        let pause = earlier.map_or(first_pause, |earlier| 2 * earlier.pause).min(LONGEST_BACKOFF);
        Self { pause, until: now + pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_can_span_midnight() {
        let open_hours = |text: &str| {
            let window: Window = text.parse().unwrap();
            Vec::from_iter((0..24).filter(|hour| window.contains(UNIX_EPOCH + Duration::from_secs((48 + hour) * 3600))))
        };
        assert_eq!((open_hours("22:00-02:00"), open_hours("1:30-3:01")), (vec![0, 1, 22, 23], vec![2, 3]));
        assert_eq!(open_hours("00:00-24:00").len(), 24);
        assert!(["22-06", "22:00", "1:00-1:00", "25:00-1:00"].iter().all(|text| text.parse::<Window>().is_err()));
    }

    #[test]
    fn pauses_double_up_to_six_hours() {
        let next = |earlier| Some(Backoff::after_failure(earlier, Duration::from_secs(3600), UNIX_EPOCH));
        let hours = std::iter::successors(next(None), |&earlier| next(Some(earlier)))
            .map(|backoff| backoff.pause.as_secs() / 3600);
        assert_eq!(Vec::from_iter(hours.take(5)), [1, 2, 4, 6, 6]);
    }
}
