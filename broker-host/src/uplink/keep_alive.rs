//! Going back to a shorter keep-alive when the broker does not take the one that a budget calls for.
//!
//! MQTT 3.1.1 cannot tell a client the broker's limit, so the steps are tried in turn: the budget's
//! keep-alive, one that hosted brokers take, and the one in the config file.

use std::time::Duration;

use weir_cdm::control::link::Condition;
use weir_cdm::time::MINUTE;
use weir_cdm::units::Span;

use super::Elapsed;

/// Azure Event Grid takes up to 1,160 s, and AWS IoT Core 1,200 s.
pub const WIDELY_ACCEPTED: i64 = 19 * MINUTE;
/// A refusal may have had another cause, so the budget's keep-alive is tried again: at first after a
/// day, and then once a week.
const FIRST_LIFETIME: Duration = Duration::from_secs(86_400);
const LATER_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// Some brokers take any keep-alive and apply their own. This many idle connections lost in a row show it.
const MAX_IDLE_LOSSES: u32 = 3;

#[derive(Debug, Default)]
pub struct KeepAliveCeiling {
    /// The ceiling, and when it ends.
    ceiling: Option<(i64, Elapsed)>,
    has_expired_before: bool,
    /// Even the config file's keep-alive has failed, so the failures say nothing about keep-alives.
    inconclusive: bool,
    idle_losses: u32,
}

impl KeepAliveCeiling {
    pub fn get(&self) -> Option<i64> {
        self.ceiling.map(|(ceiling, _)| ceiling)
    }

    /// The broker was reached, and turned down a connection that asked for the keep-alive `tried`.
    pub fn handle_refused(&mut self, tried: i64, configured: i64, now: Elapsed) {
        let lower = [WIDELY_ACCEPTED.max(configured), configured].into_iter().find(|&step| step < tried);
        self.inconclusive |= lower.is_none();
        let lifetime = if self.has_expired_before { LATER_LIFETIME } else { FIRST_LIFETIME };
        self.ceiling = lower.map(|ceiling| (ceiling, now + lifetime));
    }

    /// The broker took a connection.
    pub fn handle_accepted(&mut self) {
        if self.inconclusive {
            *self = Self::default();
        }
    }

    pub fn expire(&mut self, now: Elapsed) {
        self.has_expired_before |= self.ceiling.take_if(|(_, until)| now >= *until).is_some();
    }

    /// A connection with the keep-alive `tried` failed, `idle` nanoseconds after the gateway's last message.
    pub fn handle_lost(&mut self, tried: i64, configured: i64, idle: i64, now: Elapsed) {
        let was_cut_short = tried > configured && (WIDELY_ACCEPTED..tried).contains(&idle);
        self.idle_losses = if was_cut_short { self.idle_losses + 1 } else { 0 };
        if self.idle_losses == MAX_IDLE_LOSSES {
            self.idle_losses = 0;
            self.handle_refused(tried, configured, now);
        }
    }

    /// `wanted` is the keep-alive that the budget calls for.
    pub fn condition(&self, wanted: i64) -> Option<Condition> {
        let ceiling = self.get().filter(|&ceiling| ceiling < wanted && !self.inconclusive)?;
        let message = format!(
            "the broker does not take the keep-alive that the budget calls for, so it is {} and pings cost more",
            Span::from_nanos(ceiling)
        );
        Some(Condition::new(Condition::KEEP_ALIVE_REFUSED, message))
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::HOUR;

    use super::*;

    const NOW: Elapsed = Elapsed::ZERO;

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
