//! Exponential backoff, for everything that the uplink tries again. Every such wait comes from [`doubled`].

use std::time::Duration;

use super::Elapsed;

/// Returns `first`, doubled `doublings` times but no longer than `max`.
pub(super) fn doubled(first: Duration, doublings: u32, max: Duration) -> Duration {
    // More doublings could overflow, and 24 take every wait here beyond its maximum.
    (first * (1 << doublings.min(24))).min(max)
}

/// Returns how long to wait for an answer after this many timeouts: from 5 s up to about 20 minutes.
pub(super) fn retry_timeout(timeouts: u32) -> Duration {
    doubled(Duration::from_secs(5), timeouts, Duration::from_secs(1_280))
}

/// An exponential backoff whose first failures cause no wait, so that one mishap delays nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
    not_before: Elapsed,
}

impl Backoff {
    const FREE_FAILURES: u32 = 2;
    const FIRST_WAIT: Duration = Duration::from_secs(5);
    const MAX_WAIT: Duration = Duration::from_secs(3_600);
    /// A large message may wait longer than `MAX_WAIT`, so that repeating it costs at most this much.
    const MAX_BYTES_PER_SECOND: u64 = 2;

    /// Counts a failure to deliver a message of this size.
    pub fn record_failure(&mut self, now: Elapsed, bytes: usize) {
        self.failures = self.failures.saturating_add(1);
        if let Some(doublings) = self.failures.checked_sub(Self::FREE_FAILURES + 1) {
            let max_wait = Duration::from_secs(bytes as u64 / Self::MAX_BYTES_PER_SECOND).max(Self::MAX_WAIT);
            self.not_before = now + doubled(Self::FIRST_WAIT, doublings, max_wait);
        }
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Returns whether the free failures are used up, whether or not the current wait is over.
    pub fn is_backing_off(&self) -> bool {
        self.failures > Self::FREE_FAILURES
    }

    /// Returns the earliest time for the next attempt.
    pub fn not_before(&self) -> Elapsed {
        self.not_before
    }
}

/// Spaces out an action that has no acknowledgement. Each repetition counts as a failure of a [`Backoff`],
/// which is reset once the action has been allowed but not taken for an hour.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RateLimiter {
    backoff: Backoff,
    last_action: Elapsed,
}

impl RateLimiter {
    pub fn allows(&self, now: Elapsed) -> bool {
        now >= self.allowed_at()
    }

    /// Returns the earliest time for the next action.
    pub fn allowed_at(&self) -> Elapsed {
        self.backoff.not_before
    }

    /// Counts an action that has sent this many bytes.
    pub fn record(&mut self, now: Elapsed, bytes: usize) {
        if now >= self.resets_at() {
            self.backoff = Backoff::default();
        }
        self.backoff.record_failure(now, bytes);
        self.last_action = now;
    }

    /// Returns the time from which the actions so far are forgotten.
    pub fn resets_at(&self) -> Elapsed {
        self.last_action.max(self.allowed_at()) + Backoff::MAX_WAIT
    }
}
