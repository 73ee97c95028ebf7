//! A closed range of time, which bounds the times of readings. A query's window is a half-open `Range`.

use weir_cdm::time::Time;

/// The earliest and the latest time of some readings, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeBounds {
    pub first: Time,
    pub last: Time,
}

impl TimeBounds {
    /// Returns the bounds of readings that all have one time.
    pub fn at(time: Time) -> Self {
        Self { first: time, last: time }
    }

    /// Returns the bounds with each end moved into `limits`, if it lies outside.
    pub fn clamped(self, limits: Self) -> Self {
        let clamp = |time: Time| time.max(limits.first).min(limits.last);
        Self { first: clamp(self.first), last: clamp(self.last) }
    }

    /// Returns the narrowest bounds that hold both.
    pub fn hull(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}
