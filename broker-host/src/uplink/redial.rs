//! Decides when to connect again after a failure. There are three backoffs, and the longest wait counts.
//!
//! - An attempt that reaches no broker costs little, so those come at most `uplink.max_backoff` apart.
//! - An attempt that pays for a handshake and delivers nothing is *wasted*, and those come up to an hour
//!   apart. A delivery resets this backoff and the first.
//! - Two gateways with one id throw each other off the broker, so each stays away longer every time.

use std::time::Duration;

use weir_cdm::control::link::Condition;

use super::Elapsed;
use super::backoff::doubled;

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// An attempt that was billed more than this got as far as a TLS handshake or a report.
const MAX_CHEAP_ATTEMPT_BYTES: u64 = 1_000;
/// The time from the start of a wasted attempt to the next attempt: at first, and at most.
const FIRST_WASTED_WAIT: Duration = Duration::from_secs(1);
const MAX_WASTED_WAIT: Duration = Duration::from_secs(3_600);
/// A connection that lasts this long was not wasted, even if there was nothing to deliver.
const STABLE_AFTER: Duration = Duration::from_secs(600);
/// From this many wasted attempts on, the operator is told.
const NOTABLE_WASTED_ATTEMPTS: u32 = 5;
/// How long a gateway leaves the broker to another that has its id: at first, and at most.
const FIRST_DUPLICATE_WAIT: Duration = Duration::from_secs(30);
const MAX_DUPLICATE_WAIT: Duration = Duration::from_secs(1_800);

#[derive(Debug)]
pub(super) struct Redial {
    random: fastrand::Rng,
    /// The number of failed attempts since the last delivery.
    failures: u32,
    /// How many of those were wasted.
    wasted: u32,
    /// The number of connections in a row on which central said that the id is a duplicate.
    duplicates: u32,
    /// The attempt or connection in progress.
    attempt: Option<Attempt>,
    not_before: Elapsed,
    /// When the last attempt that was not cheap ended.
    last_paid: Elapsed,
}

#[derive(Clone, Copy, Debug)]
struct Attempt {
    began: Elapsed,
    /// The meter's reading when it began.
    link_bytes: u64,
    has_delivered: bool,
    is_duplicate: bool,
}

impl Redial {
    /// The seed sets the jitter, which keeps a fleet from returning all at once.
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            failures: 0,
            wasted: 0,
            duplicates: 0,
            attempt: None,
            not_before: Elapsed::START,
            last_paid: Elapsed::START,
        }
    }

    /// Returns whether the backoffs allow an attempt.
    pub fn is_due(&self, now: Elapsed) -> bool {
        now >= self.not_before
    }

    /// Returns when the backoffs end, and when the connection in progress counts as stable.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        self.attempt.map(|attempt| attempt.began + STABLE_AFTER).into_iter().chain([self.not_before])
    }

    /// Returns when the last connection that the gateway paid for ended.
    pub fn last_paid(&self) -> Elapsed {
        self.last_paid
    }

    /// Allows an attempt at once. The caller's reason must be one that cannot come again and again.
    pub fn reset(&mut self) {
        self.failures = 0;
        self.wasted = 0;
        self.not_before = Elapsed::START;
    }

    pub fn handle_dialing(&mut self, now: Elapsed, link_bytes: u64) {
        self.attempt = Some(Attempt { began: now, link_bytes, has_delivered: false, is_duplicate: false });
    }

    /// Notes that central has acknowledged a frame, a piece of one or an alarm.
    pub fn handle_delivery(&mut self) {
        self.failures = 0;
        self.wasted = 0;
        if let Some(attempt) = &mut self.attempt {
            attempt.has_delivered = true;
        }
    }

    /// Notes whether central's latest answer says that another gateway has this one's id.
    pub fn handle_answer(&mut self, is_duplicate: bool) {
        if !is_duplicate {
            self.duplicates = 0;
        }
        if let Some(attempt) = &mut self.attempt {
            attempt.is_duplicate = is_duplicate;
        }
    }

    /// Notes that the gateway has hung up with its work done, which calls for no backoff.
    pub fn handle_hung_up(&mut self, now: Elapsed) {
        self.attempt = None;
        self.last_paid = now;
    }

    /// Notes that the attempt has failed or its connection has broken, and sets the time of the next.
    /// Returns whether the attempt was wasted.
    pub fn handle_failed(&mut self, now: Elapsed, link_bytes: u64, max_backoff: Duration) -> bool {
        let Some(attempt) = self.attempt.take() else { return false };
        let mut was_wasted = false;
        let was_stable = now >= attempt.began + STABLE_AFTER;
        let doublings = if was_stable { 0 } else { self.failures };
        self.failures = self.failures.saturating_add(1);
        self.not_before = now + self.jitter(doubled(FIRST_WAIT, doublings, max_backoff));
        if link_bytes.saturating_sub(attempt.link_bytes) > MAX_CHEAP_ATTEMPT_BYTES {
            self.last_paid = now;
            if !attempt.has_delivered && !was_stable {
                let wait = self.jitter(doubled(FIRST_WASTED_WAIT, self.wasted, MAX_WASTED_WAIT));
                self.not_before = self.not_before.max(attempt.began + wait);
                self.wasted = self.wasted.saturating_add(1);
                was_wasted = true;
            }
        }
        // Connecting throws the other gateway off, and a delivery does not change that.
        if attempt.is_duplicate {
            let wait = self.jitter(doubled(FIRST_DUPLICATE_WAIT, self.duplicates, MAX_DUPLICATE_WAIT));
            self.not_before = self.not_before.max(now + wait);
            self.duplicates = self.duplicates.saturating_add(1);
        }
        was_wasted
    }

    /// Returns a warning while attempts keep being wasted.
    pub fn condition(&self, now: Elapsed) -> Option<Condition> {
        let is_stable = self.attempt.is_some_and(|attempt| now >= attempt.began + STABLE_AFTER);
        (self.wasted >= NOTABLE_WASTED_ATTEMPTS && !is_stable).then(|| {
            let message = "connections keep ending with nothing delivered, so they are spaced out; the gateway's log has the cause";
            Condition::new(Condition::BACKING_OFF, message)
        })
    }

    /// Returns a random time from half to all of `wait`.
    fn jitter(&mut self, wait: Duration) -> Duration {
        wait.mul_f64(0.5 + self.random.f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_that_reach_no_broker_come_up_to_the_longest_backoff_apart() {
        let mut redial = Redial::new(1);
        let mut now = Elapsed::START;
        let mut billed = 0;
        let mut waits = Vec::new();
        for _ in 0..30 {
            redial.handle_dialing(now, billed);
            billed += 120;
            redial.handle_failed(now, billed, Duration::from_secs(60));
            waits.push((redial.not_before - now).as_secs());
            now = redial.not_before;
        }
        assert!(waits[0] == 0 && waits[10..].iter().all(|wait| (30..60).contains(wait)), "{waits:?}");
        assert_eq!(redial.condition(now), None);
    }
}
