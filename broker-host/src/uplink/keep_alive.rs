//! Falls back to a shorter keep-alive when the broker does not accept the long one that a budget calls for.
//!
//! MQTT 3.1.1 cannot tell a client the broker's limit, so three values are tried in turn: the budget's
//! keep-alive, one that hosted brokers accept, and the one in the config file.

use std::time::Duration;

use weir_cdm::control::link::Condition;
use weir_cdm::time::to_nanos;
use weir_cdm::units::Span;

use super::Elapsed;

/// Azure Event Grid accepts up to 1,160 s, and AWS IoT Core 1,200 s.
const WIDELY_ACCEPTED: Duration = Duration::from_secs(19 * 60);
/// A refusal may have had another cause, so a ceiling expires and the budget's keep-alive is tried again:
/// at first after a day, and then once a week.
const FIRST_LIFETIME: Duration = Duration::from_secs(86_400);
const LATER_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// Some brokers accept any keep-alive and apply their own. This many idle connections lost in a row show it.
const MAX_IDLE_LOSSES: u32 = 3;

/// The longest keep-alive that the broker is thought to accept.
#[derive(Debug, Default)]
pub(super) struct KeepAliveCeiling {
    ceiling: Option<Ceiling>,
    has_expired_before: bool,
    /// Whether even the config file's keep-alive was refused, so that the refusals have another cause.
    is_inconclusive: bool,
    idle_losses: u32,
}

#[derive(Clone, Copy, Debug)]
struct Ceiling {
    keep_alive: Duration,
    expires_at: Elapsed,
}

impl KeepAliveCeiling {
    /// Returns the ceiling, or `None` if the broker is not known to have one.
    pub fn get(&self) -> Option<Duration> {
        self.ceiling.map(|ceiling| ceiling.keep_alive)
    }

    /// Returns when the ceiling expires.
    pub fn deadline(&self) -> Option<Elapsed> {
        self.ceiling.map(|ceiling| ceiling.expires_at)
    }

    /// Notes that the broker was reached, and refused a connection that asked for the keep-alive `tried`.
    pub fn handle_refused(&mut self, tried: Duration, configured: Duration, now: Elapsed) {
        let shorter = [WIDELY_ACCEPTED.max(configured), configured].into_iter().find(|&step| step < tried);
        if shorter.is_none() {
            self.is_inconclusive = true;
        }
        let lifetime = if self.has_expired_before { LATER_LIFETIME } else { FIRST_LIFETIME };
        self.ceiling = shorter.map(|keep_alive| Ceiling { keep_alive, expires_at: now + lifetime });
    }

    /// Notes that the broker has accepted a connection. A ceiling from inconclusive refusals is dropped.
    pub fn handle_accepted(&mut self) {
        if self.is_inconclusive {
            *self = Self::default();
        }
    }

    /// Drops the ceiling if its time is up.
    pub fn expire(&mut self, now: Elapsed) {
        if self.deadline().is_some_and(|expires_at| now >= expires_at) {
            self.ceiling = None;
            self.has_expired_before = true;
        }
    }

    /// Notes that a connection with the keep-alive `tried` broke, `idle` after the gateway's last message.
    pub fn handle_lost(&mut self, tried: Duration, configured: Duration, idle: Duration, now: Elapsed) {
        let was_cut_short = tried > configured && (WIDELY_ACCEPTED..tried).contains(&idle);
        self.idle_losses = if was_cut_short { self.idle_losses + 1 } else { 0 };
        if self.idle_losses == MAX_IDLE_LOSSES {
            self.idle_losses = 0;
            self.handle_refused(tried, configured, now);
        }
    }

    /// Returns a warning if the ceiling is below `wanted`, the keep-alive that the budget calls for.
    pub fn condition(&self, wanted: Duration) -> Option<Condition> {
        let ceiling = self.get().filter(|&ceiling| ceiling < wanted && !self.is_inconclusive)?;
        let message = format!(
            "the broker does not take the keep-alive that the budget calls for, so it is {} and pings cost more",
            Span::from_nanos(to_nanos(ceiling))
        );
        Some(Condition::new(Condition::KEEP_ALIVE_REFUSED, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Elapsed = Elapsed::START;
    const MINUTE: Duration = Duration::from_secs(60);
    const HOUR: Duration = Duration::from_secs(3_600);

    #[test]
    fn an_outage_that_fails_every_step_leaves_no_ceiling() {
        let mut ceiling = KeepAliveCeiling::default();
        let mut tried = Vec::new();
        for _ in 0..4 {
            tried.push(ceiling.get().unwrap_or(HOUR));
            ceiling.handle_refused(tried[tried.len() - 1], MINUTE, NOW);
        }
        assert_eq!(tried, [HOUR, WIDELY_ACCEPTED, MINUTE, HOUR]);
        ceiling.handle_accepted();
        assert_eq!(ceiling.get(), None);
    }

    #[test]
    fn a_broker_that_applies_its_own_keep_alive_is_found_out() {
        let mut ceiling = KeepAliveCeiling::default();
        for _ in 0..MAX_IDLE_LOSSES {
            assert_eq!(ceiling.get(), None);
            ceiling.handle_lost(HOUR, MINUTE, 30 * MINUTE, NOW);
        }
        assert_eq!(ceiling.get(), Some(WIDELY_ACCEPTED));
    }
}
