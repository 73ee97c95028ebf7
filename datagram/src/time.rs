//! Instants, which the host passes in.

use std::time::Duration;

/// Nanoseconds on a clock that never goes back. Its origin does not matter, and no instant is ever sent.
pub type Time = i64;

/// Returns the instant that is `length` after `time`, or the last instant there is.
pub(crate) fn after(time: Time, length: Duration) -> Time {
    time.saturating_add(i64::try_from(length.as_nanos()).unwrap_or(i64::MAX))
}

/// Returns the time that has passed from `earlier` to `now`, or zero if `earlier` is in fact later.
pub(crate) fn between(earlier: Time, now: Time) -> Duration {
    Duration::from_nanos(u64::try_from(now.saturating_sub(earlier)).unwrap_or(0))
}

/// Returns the earliest of the deadlines that are set.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
