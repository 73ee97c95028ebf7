//! Waits that double, for everything that the uplink tries again.

use std::time::Duration;

use super::Elapsed;

/// Returns how long to wait for an answer after some attempts: from 5 s, doubling up to about 20 minutes.
pub fn retry_timeout(attempts: u32) -> Duration {
    Duration::from_secs(5 << attempts.min(8))
}

/// An exponential backoff whose first steps are free, so that one mishap delays nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    steps: u32,
    not_before: Elapsed,
}

impl Backoff {
    const FREE_STEPS: u32 = 2;
    const FIRST_WAIT: Duration = Duration::from_secs(5);
    const LONGEST_WAIT: Duration = Duration::from_secs(3_600);
    /// A large message may wait longer than that, so that repeating it costs at most this much.
    const MAX_BYTES_A_SECOND: u64 = 2;

    /// Counts a failure, or a repetition, of a message of this size.
    pub fn step(&mut self, now: Elapsed, bytes: usize) {
        self.steps = self.steps.saturating_add(1);
        if let Some(doublings) = self.steps.checked_sub(Self::FREE_STEPS + 1) {
            let longest =
                Duration::from_secs(bytes as u64 / Self::MAX_BYTES_A_SECOND).max(Self::LONGEST_WAIT);
            self.not_before = now + (Self::FIRST_WAIT * (1 << doublings.min(24))).min(longest);
        }
    }

    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// Whether the free steps are used up.
    pub fn is_backing_off(&self) -> bool {
        self.steps > Self::FREE_STEPS
    }

    pub fn not_before(&self) -> Elapsed {
        self.not_before
    }
}

/// Spaces out something that has no acknowledgement to reset a backoff. A long calm resets it instead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throttle {
    backoff: Backoff,
    last: Elapsed,
}

impl Throttle {
    pub fn allows(&self, now: Elapsed) -> bool {
        now >= self.backoff.not_before
    }

    /// Counts a message of this size as sent.
    pub fn record(&mut self, now: Elapsed, bytes: usize) {
        if self.is_calm(now) {
            self.backoff = Backoff::default();
        }
        self.backoff.step(now, bytes);
        self.last = now;
    }

    /// Whether nothing was sent for long although it was allowed.
    pub fn is_calm(&self, now: Elapsed) -> bool {
        now >= self.last.max(self.backoff.not_before) + Backoff::LONGEST_WAIT
    }
}
