//! The instants of the uplink's timers. Unlike `std::time::Instant`, they can be made in virtual time.

use std::ops::{Add, Sub};
use std::time::Duration;

/// An instant on a monotonic clock, whose start the uplink's driver chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Elapsed(Duration);

impl Elapsed {
    /// The start of the clock. As a deadline it has always passed.
    pub const START: Self = Self(Duration::ZERO);
    /// An instant that is later than every other.
    pub const MAX: Self = Self(Duration::MAX);

    /// Returns the instant that is `length` after the start of the clock.
    pub const fn from_start(length: Duration) -> Self {
        Self(length)
    }

    /// Returns how long after the start of the clock this instant is.
    pub const fn since_start(self) -> Duration {
        self.0
    }
}

impl Add<Duration> for Elapsed {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0 + length)
    }
}

impl Sub<Duration> for Elapsed {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0 - length)
    }
}

impl Sub for Elapsed {
    type Output = Duration;

    /// Returns the time since `earlier`, or zero if `earlier` is the later of the two.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
