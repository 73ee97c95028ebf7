//! Instants, as nanoseconds since the Unix epoch. They reach from 1677 to 2262.
//!
//! Frames and control messages also hold lengths of time as nanoseconds, for which there are the constants
//! below. Other code keeps a length of time as a [`Duration`], and joins the two with [`TimeExt`].

use std::time::Duration;

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Time = i64;

/// A microsecond in nanoseconds.
pub const MICROSECOND: i64 = 1_000;
/// A millisecond in nanoseconds.
pub const MILLISECOND: i64 = 1_000 * MICROSECOND;
/// A second in nanoseconds.
pub const SECOND: i64 = 1_000 * MILLISECOND;
/// A minute in nanoseconds.
pub const MINUTE: i64 = 60 * SECOND;
/// An hour in nanoseconds.
pub const HOUR: i64 = 60 * MINUTE;
/// A day in nanoseconds.
pub const DAY: i64 = 24 * HOUR;

/// Arithmetic between instants and lengths of time. It saturates at the first and the last instant.
pub trait TimeExt {
    /// Returns the instant that is `length` later.
    fn plus(self, length: Duration) -> Time;
    /// Returns the instant that is `length` earlier.
    fn minus(self, length: Duration) -> Time;
    /// Returns the time that has passed since `earlier`, or zero if `earlier` is in fact later.
    fn since(self, earlier: Time) -> Duration;
}

impl TimeExt for Time {
    fn plus(self, length: Duration) -> Time {
        self.saturating_add(to_nanos(length))
    }

    fn minus(self, length: Duration) -> Time {
        self.saturating_sub(to_nanos(length))
    }

    fn since(self, earlier: Time) -> Duration {
        from_nanos(self.saturating_sub(earlier))
    }
}

/// Returns a length of time as it is sent and stored. One of over 292 years becomes `i64::MAX`.
pub fn to_nanos(length: Duration) -> i64 {
    i64::try_from(length.as_nanos()).unwrap_or(i64::MAX)
}

/// Returns the length of time that was sent or stored as `nanos`. A negative one becomes zero.
pub fn from_nanos(nanos: i64) -> Duration {
    Duration::from_nanos(u64::try_from(nanos).unwrap_or(0))
}

/// Returns the latest multiple of `step` that is not after `time`.
pub fn floor(time: Time, step: i64) -> Time {
    time.saturating_sub(time.rem_euclid(step))
}

/// Returns the earliest multiple of `step` that is after `time`, or `None` if that is past the last
/// instant.
pub fn next_multiple(time: Time, step: i64) -> Option<Time> {
    time.checked_add(step - time.rem_euclid(step))
}

/// Returns the instant as RFC 3339 in UTC, with as many decimals as it needs.
pub fn rfc3339(time: Time) -> String {
    jiff::Timestamp::from_nanosecond(time.into())
        .expect("every i64 of nanoseconds is in jiff's range")
        .to_string()
}

/// Returns the longest length of time that two lengths are whole multiples of.
pub fn common_divisor(left: i64, right: i64) -> i64 {
    crate::math::gcd(left.unsigned_abs(), right.unsigned_abs()) as i64
}
