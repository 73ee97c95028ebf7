//! Instants, as nanoseconds since the Unix epoch. They reach from 1677 to 2262.

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Time = i64;

pub const MICROSECOND: i64 = 1_000;
pub const MILLISECOND: i64 = 1_000 * MICROSECOND;
pub const SECOND: i64 = 1_000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The latest multiple of `step` that is not after `time`.
pub fn floor(time: Time, step: i64) -> Time {
    time.saturating_sub(time.rem_euclid(step))
}

/// The earliest multiple of `step` that is after `time`. `None` if that is past the last instant.
pub fn next_multiple(time: Time, step: i64) -> Option<Time> {
    time.checked_add(step - time.rem_euclid(step))
}

/// RFC 3339 in UTC, with as many decimals as the instant needs.
pub fn rfc3339(time: Time) -> String {
    jiff::Timestamp::from_nanosecond(time.into())
        .expect("every i64 of nanoseconds is in jiff's range")
        .to_string()
}

/// The longest length of time that two lengths are whole multiples of.
pub fn common_divisor(left: i64, right: i64) -> i64 {
    crate::frame::gcd(left.unsigned_abs(), right.unsigned_abs()) as i64
}
