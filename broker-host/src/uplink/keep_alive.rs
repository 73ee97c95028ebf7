//! Finds the longest MQTT keep-alive that the broker accepts and the network bears.
//!
//! Pings are paid for, so the keep-alive should be long: 15 minutes unless the config file sets one, and up to
//! 18 hours under a *budget*, which limits the link's bytes in a day or a month. But hosted brokers refuse long
//! values, and routers forget a connection that is idle for too long. Neither says what its limit is, so the
//! gateway steps down until connections last. The value that it has come down to is the *ceiling*. A ceiling
//! may have had a passing cause, so it expires.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::control::link::Condition;
use weir_cdm::time::to_nanos;
use weir_cdm::units::Span;

use super::Elapsed;

/// Azure Event Grid accepts up to 1,160 s, and AWS IoT Core 1,200 s.
const WIDELY_ACCEPTED: Duration = Duration::from_secs(19 * 60);
/// The last value to try with a broker that refuses, unless the config file sets one.
const ALWAYS_ACCEPTED: Duration = Duration::from_secs(2 * 60);
/// The steps for a network that forgets idle connections, longest first. Routers' limits are usually round
/// numbers such as 10 and 5 minutes, so these lie just below.
pub(super) const IDLE_STEPS: [Duration; 4] = [
    Duration::from_secs(9 * 60),
    Duration::from_secs(230),
    Duration::from_secs(110),
    Duration::from_secs(55),
];
/// A connection that broke after a shorter silence than this is not taken to have died of idleness.
const MIN_FATAL_IDLE: Duration = Duration::from_secs(90);
/// A ceiling lasts a day, or a week if a longer keep-alive has been tried again and has failed again.
const FIRST_LIFETIME: Duration = Duration::from_secs(86_400);
const LATER_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// The longest keep-alive that is thought to work.
#[derive(Debug, Default)]
pub(super) struct KeepAliveCeiling {
    ceiling: Option<Ceiling>,
    /// `None` for a ceiling from an earlier start, until the first call that gives the time.
    expires_at: Option<Elapsed>,
    /// Whether an earlier ceiling has expired, so that the next one gets the longer lifetime.
    has_expired_before: bool,
    /// Whether even the shortest keep-alive was refused, so that the refusals have another cause.
    is_inconclusive: bool,
    /// Whether the last attempt was refused, and was given the benefit of the doubt.
    was_refused: bool,
    /// How many connections in a row looked as if they had died of being idle.
    idle_losses: u32,
}

/// The spool stores this type by the names of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ceiling {
    pub keep_alive: Duration,
    /// Whether idle connections died, as opposed to connections being refused.
    is_from_idleness: bool,
}

/// The keep-alive of one attempt to connect, and what bounds the next.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub keep_alive: Duration,
    /// The config file's keep-alive, if it sets one. No ceiling is lower.
    pub configured: Option<Duration>,
    /// The shortest keep-alive whose pings the budgets can pay for.
    pub shortest_affordable: Duration,
}

impl KeepAliveCeiling {
    /// Starts from the ceiling that an earlier start has found.
    pub fn resume(ceiling: Option<Ceiling>) -> Self {
        Self { ceiling, ..Self::default() }
    }

    /// Returns the ceiling, or `None` if no limit is known.
    pub fn get(&self) -> Option<Ceiling> {
        self.ceiling
    }

    /// Returns when the ceiling expires.
    pub fn deadline(&self) -> Option<Elapsed> {
        self.ceiling.and(self.expires_at)
    }

    /// Notes that the broker was reached, and refused the connection. The next shorter value becomes the
    /// ceiling. If there is none, the ceiling is dropped and the search restarts.
    pub fn handle_refused(&mut self, trial: Trial, now: Elapsed) {
        // A broker that is restarting refuses too, and few refuse the default. So that takes two refusals.
        let is_doubtful = trial.configured.is_none() && trial.keep_alive < WIDELY_ACCEPTED;
        self.was_refused = is_doubtful && !self.was_refused;
        if self.was_refused {
            return;
        }
        let last = trial.configured.unwrap_or(ALWAYS_ACCEPTED);
        match [WIDELY_ACCEPTED.max(last), last].into_iter().find(|&step| step < trial.keep_alive) {
            Some(keep_alive) => self.lower(Ceiling { keep_alive, is_from_idleness: false }, now),
            None => {
                self.is_inconclusive = true;
                self.ceiling.take_if(|ceiling| !ceiling.is_from_idleness);
            }
        }
    }

    /// Notes that the broker has accepted a connection. A ceiling from inconclusive refusals is dropped.
    pub fn handle_accepted(&mut self) {
        self.was_refused = false;
        if std::mem::take(&mut self.is_inconclusive) {
            self.ceiling.take_if(|ceiling| !ceiling.is_from_idleness);
        }
    }

    /// Notes a failure that had nothing to do with idleness. An outage also explains the loss before it.
    pub fn handle_other_failure(&mut self) {
        self.idle_losses = 0;
    }

    /// Notes that a connection was found dead after a silence of `idle`, and had come through one of `survived`
    /// before. Several such losses in a row lower the ceiling.
    pub fn handle_idle_loss(&mut self, trial: Trial, idle: Duration, survived: Duration, now: Elapsed) {
        // A ping may leave a little later than the keep-alive says.
        let idle = idle.min(trial.keep_alive);
        let Some(keep_alive) = step_below(trial, idle).filter(|_| survived < idle.mul_f64(0.9)) else {
            return self.handle_other_failure();
        };
        self.idle_losses += 1;
        let needed = if keep_alive >= WIDELY_ACCEPTED { 3 } else { 2 };
        if self.idle_losses >= needed {
            self.idle_losses = 0;
            self.lower(Ceiling { keep_alive, is_from_idleness: true }, now);
        }
    }

    /// Lifts the ceiling if its time is up. One that is due to idleness rises by one step, because each step
    /// down costs dead connections.
    pub fn expire(&mut self, now: Elapsed) {
        let Some(ceiling) = self.ceiling else { return };
        if now < *self.expires_at.get_or_insert(now + FIRST_LIFETIME) {
            return;
        }
        let longer = IDLE_STEPS.into_iter().rev().find(|&step| step > ceiling.keep_alive);
        self.ceiling =
            longer.filter(|_| ceiling.is_from_idleness).map(|keep_alive| Ceiling { keep_alive, ..ceiling });
        self.expires_at = Some(now + FIRST_LIFETIME);
        self.has_expired_before = true;
    }

    /// Returns a *condition*, a named fault that the gateway's operator is shown while it lasts, if the ceiling
    /// is below `wanted`, the keep-alive that a budget calls for. Inconclusive refusals give none, because the
    /// keep-alive is probably not their cause.
    pub fn condition(&self, wanted: Duration) -> Option<Condition> {
        let ceiling = self.ceiling.filter(|ceiling| ceiling.keep_alive < wanted && !self.is_inconclusive)?;
        let culprit = if ceiling.is_from_idleness { "the broker or the network" } else { "the broker" };
        let message = format!(
            "{culprit} does not take the keep-alive that the budget calls for, so it is {} and pings cost more",
            Span::from_nanos(to_nanos(ceiling.keep_alive))
        );
        Some(Condition::new(Condition::KEEP_ALIVE_REFUSED, message))
    }

    fn lower(&mut self, ceiling: Ceiling, now: Elapsed) {
        self.ceiling = Some(ceiling);
        self.expires_at = Some(now + if self.has_expired_before { LATER_LIFETIME } else { FIRST_LIFETIME });
    }
}

/// Returns the longest keep-alive that would have prevented a silence of `idle`, if there is one to try.
fn step_below(trial: Trial, idle: Duration) -> Option<Duration> {
    // A broker that accepts any keep-alive and applies its own closes a connection before the first ping is due.
    let accepted = WIDELY_ACCEPTED.max(trial.configured.unwrap_or_default());
    if (WIDELY_ACCEPTED..trial.keep_alive).contains(&idle) && accepted < trial.keep_alive {
        return Some(accepted);
    }
    if trial.configured.is_some() || idle < MIN_FATAL_IDLE {
        return None;
    }
    IDLE_STEPS.into_iter().find(|&step| step < idle).filter(|&step| step >= trial.shortest_affordable)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Elapsed = Elapsed::START;
    const MINUTE: Duration = Duration::from_secs(60);
    const HOUR: Duration = Duration::from_secs(3_600);

    fn trial(keep_alive: Duration, configured: Option<Duration>) -> Trial {
        Trial { keep_alive, configured, shortest_affordable: Duration::ZERO }
    }

    fn value(ceiling: &KeepAliveCeiling) -> Option<Duration> {
        ceiling.get().map(|ceiling| ceiling.keep_alive)
    }

    #[test]
    fn an_outage_that_fails_every_step_leaves_no_ceiling() {
        let mut ceiling = KeepAliveCeiling::default();
        let mut tried = Vec::new();
        for _ in 0..4 {
            tried.push(value(&ceiling).unwrap_or(HOUR));
            ceiling.handle_refused(trial(tried[tried.len() - 1], Some(MINUTE)), NOW);
        }
        assert_eq!(tried, [HOUR, WIDELY_ACCEPTED, MINUTE, HOUR]);
        ceiling.handle_accepted();
        assert_eq!(ceiling.get(), None);
    }

    #[test]
    fn a_broker_that_applies_its_own_keep_alive_is_found_out() {
        let mut ceiling = KeepAliveCeiling::default();
        for _ in 0..3 {
            assert_eq!(ceiling.get(), None);
            ceiling.handle_idle_loss(trial(HOUR, Some(MINUTE)), 30 * MINUTE, Duration::ZERO, NOW);
        }
        assert_eq!(value(&ceiling), Some(WIDELY_ACCEPTED));
    }

    #[test]
    fn outages_and_connections_that_survived_as_much_shorten_nothing() {
        let mut ceiling = KeepAliveCeiling::default();
        let default = trial(15 * MINUTE, None);
        for _ in 0..5 {
            ceiling.handle_idle_loss(default, 15 * MINUTE, 15 * MINUTE, NOW);
        }
        for _ in 0..5 {
            ceiling.handle_other_failure();
            ceiling.handle_idle_loss(default, 15 * MINUTE, Duration::ZERO, NOW);
        }
        ceiling.handle_refused(default, NOW);
        assert_eq!(ceiling.get(), None);
    }
}
