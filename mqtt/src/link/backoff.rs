//! Exponential backoff between attempts to connect.

use std::time::Duration;

const MIN_DELAY: Duration = Duration::from_millis(100);

/// Delays that double up to a limit. Each is jittered, so that a fleet does not reconnect all at once.
#[derive(Clone, Debug)]
pub struct Backoff {
    next_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// Returns a backoff whose first delay is zero.
    pub fn new(max_delay: Duration) -> Self {
        Self { next_delay: Duration::ZERO, max_delay }
    }

    pub fn set_max_delay(&mut self, max_delay: Duration) {
        self.max_delay = max_delay;
    }

    /// Goes back to the shortest delay. Call it when a link has done useful work, and not merely
    /// connected, because a broker may accept every connection and then hang up.
    pub fn reset(&mut self) {
        self.next_delay = MIN_DELAY;
    }

    /// Returns how long to wait before the next attempt, and doubles the delay after it.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next_delay.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next_delay = (self.next_delay * 2).max(MIN_DELAY).min(self.max_delay);
        delay
    }
}
