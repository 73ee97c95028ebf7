//! When to connect again.
//!
//! An attempt that reaches no broker costs little, so those come at most `uplink.max_backoff` apart.
//! An attempt that pays for a handshake and delivers nothing has a backoff of its own, which grows to
//! an hour. Only a delivery resets the two.

use std::time::Duration;

use weir_cdm::control::link::Condition;

use super::Elapsed;

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// An attempt that was billed more got as far as a TLS handshake or a report.
const MAX_CHEAP_ATTEMPT_BYTES: u64 = 1_000;
const FIRST_SPACING: Duration = Duration::from_secs(1);
const MAX_SPACING: Duration = Duration::from_secs(3_600);
/// A connection that lasts this long was not wasted, even if there was nothing to deliver.
const LASTING: Duration = Duration::from_secs(600);
/// From this many wasted connections on, the operator is told.
const NOTABLE_WASTE: u32 = 5;
/// How long a gateway leaves the link to another that has its id: at first, and at most.
const FIRST_TURN: Duration = Duration::from_secs(30);
const MAX_TURN: Duration = Duration::from_secs(1_800);

#[derive(Debug)]
pub struct Redial {
    random: fastrand::Rng,
    /// Attempts since the last delivery, and how many of them were not cheap.
    failures: u32,
    wasted: u32,
    /// Connections in a row on which central said that the id is a duplicate.
    turns: u32,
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
            turns: 0,
            attempt: None,
            not_before: Elapsed::ZERO,
            last_paid: Elapsed::ZERO,
        }
    }

    pub fn is_due(&self, now: Elapsed) -> bool {
        now >= self.not_before
    }

    /// Returns how long ago the gateway last paid for a connection.
    pub fn time_away(&self, now: Elapsed) -> Duration {
        now.saturating_sub(self.last_paid)
    }

    /// Starts afresh, for a reason that cannot come again and again.
    pub fn hurry(&mut self) {
        self.failures = 0;
        self.wasted = 0;
        self.not_before = Elapsed::ZERO;
    }

    pub fn handle_dialing(&mut self, now: Elapsed, link_bytes: u64) {
        self.attempt = Some(Attempt { began: now, link_bytes, has_delivered: false, is_duplicate: false });
    }

    /// Central has acknowledged a frame, a piece of one or an alarm.
    pub fn handle_delivery(&mut self) {
        self.failures = 0;
        self.wasted = 0;
        if let Some(attempt) = &mut self.attempt {
            attempt.has_delivered = true;
        }
    }

    /// Takes what central's latest answer says of the gateway's id.
    pub fn handle_answer(&mut self, is_duplicate: bool) {
        if !is_duplicate {
            self.turns = 0;
        }
        if let Some(attempt) = &mut self.attempt {
            attempt.is_duplicate = is_duplicate;
        }
    }

    /// The gateway has hung up with its work done.
    pub fn handle_hung_up(&mut self, now: Elapsed) {
        self.attempt = None;
        self.last_paid = now;
    }

    pub fn handle_failed(&mut self, now: Elapsed, link_bytes: u64, max_backoff: Duration) {
        let Some(attempt) = self.attempt.take() else { return };
        let has_lasted = now >= attempt.began + LASTING;
        let doublings = if has_lasted { 0 } else { self.failures };
        self.failures = self.failures.saturating_add(1);
        self.not_before = now + self.jittered(FIRST_WAIT, doublings, max_backoff);
        if link_bytes.saturating_sub(attempt.link_bytes) > MAX_CHEAP_ATTEMPT_BYTES {
            self.last_paid = now;
            if !attempt.has_delivered && !has_lasted {
                let spacing = self.jittered(FIRST_SPACING, self.wasted, MAX_SPACING);
                self.not_before = self.not_before.max(attempt.began + spacing);
                self.wasted = self.wasted.saturating_add(1);
            }
        }
        // Connecting throws the other gateway off, and a delivery does not change that.
        if attempt.is_duplicate {
            let turn = self.jittered(FIRST_TURN, self.turns, MAX_TURN);
            self.not_before = self.not_before.max(now + turn);
            self.turns = self.turns.saturating_add(1);
        }
    }

    pub fn condition(&self, now: Elapsed) -> Option<Condition> {
        let is_lasting = self.attempt.is_some_and(|attempt| now >= attempt.began + LASTING);
        (self.wasted >= NOTABLE_WASTE && !is_lasting).then(|| {
            let message = "connections keep ending with nothing delivered, so they are spaced out; the gateway's log has the cause";
            Condition::new(Condition::BACKING_OFF, message)
        })
    }

    /// Returns from half to all of a wait that has been doubled some times.
    fn jittered(&mut self, first: Duration, doublings: u32, longest: Duration) -> Duration {
        let wait = (first * (1 << doublings.min(24))).min(longest);
        wait.mul_f64(0.5 + self.random.f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_that_reach_no_broker_come_up_to_the_longest_backoff_apart() {
        let (mut redial, mut now, mut billed) = (Redial::new(1), Elapsed::ZERO, 0);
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
