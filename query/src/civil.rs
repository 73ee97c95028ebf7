//! Converts between nanoseconds since the start of 1970 and the calendar's dates and times.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use weir_cdm::decimal::Rounding;

use crate::number::Number;

/// Returns a time as whole nanoseconds, or `None` if it is outside the years of the calendar.
pub fn nanos(time: &Number) -> Option<i128> {
    Some(time.to_integer(Rounding::Down)).filter(|nanos| instant(*nanos).is_some())
}

pub fn instant(time: i128) -> Option<Timestamp> {
    let in_range = (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(&time);
    in_range.then(|| Timestamp::from_nanosecond(time).ok()).flatten()
}

/// Returns the date and the time of day that lie this many nanoseconds into 1970.
pub fn civil(time: i128) -> Option<DateTime> {
    Some(Offset::UTC.to_datetime(instant(time)?))
}

pub fn nanos_of_civil(time: DateTime) -> i128 {
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos()
}
