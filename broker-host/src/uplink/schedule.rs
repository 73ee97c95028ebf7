//! The uplink between conversations: when it connects, with which keep-alive, and when it hangs up.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::CONNECTION;
use weir_cdm::control::link::Condition;

use super::Elapsed;
use super::keep_alive::KeepAliveCeiling;
use super::redial::Redial;
use crate::{Gateway, lock};

/// How often a gateway whose budget is spent calls in, so that users' orders still reach it.
const CALL_IN_INTERVAL: Duration = Duration::from_secs(86_400);

/// How an attempt to connect, or the connection that it made, has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// No broker was reached, or the handshake failed before it could answer.
    Unreachable,
    /// The broker was reached, and did not take the connection.
    Refused,
    /// The connection broke.
    Lost,
    /// The gateway has hung up.
    HungUp,
}

pub(super) struct Schedule {
    pub redial: Redial,
    ceiling: KeepAliveCeiling,
    /// The keep-alive of the latest attempt, in nanoseconds.
    keep_alive: Option<i64>,
    /// With `connect_every`: when the next connection is due.
    next_call: Elapsed,
    /// An alarm waited when this was last looked at.
    has_alarm: bool,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self {
            redial: Redial::new(seed),
            ceiling: KeepAliveCeiling::default(),
            keep_alive: None,
            next_call: Elapsed::ZERO,
            has_alarm: false,
        }
    }

    pub fn keep_alive(&self) -> Option<i64> {
        self.keep_alive
    }

    /// Only the first of the alarms that wait cuts a backoff short. The next can do so once it is delivered.
    pub fn is_due(&mut self, gateway: &Gateway, now: Elapsed) -> Result<bool> {
        let has_alarm = gateway.spool.newest_alarm()?.is_some();
        if has_alarm && !self.has_alarm {
            self.redial.hurry();
        }
        self.has_alarm = has_alarm;
        let is_wanted = has_alarm || (now >= self.next_call && self.is_affordable(gateway, now));
        Ok(is_wanted && self.redial.is_due(now))
    }

    pub fn is_affordable(&self, gateway: &Gateway, now: Elapsed) -> bool {
        let purse = lock(&gateway.purse);
        purse.room() >= CONNECTION as i64
            || (purse.may_call_in() && self.redial.time_away(now) >= CALL_IN_INTERVAL)
    }

    pub fn hurry(&mut self) {
        self.redial.hurry();
        self.next_call = Elapsed::ZERO;
    }

    /// Returns the keep-alive to ask for.
    pub fn handle_dialing(&mut self, gateway: &Gateway, now: Elapsed, link_bytes: u64) -> Duration {
        self.redial.handle_dialing(now, link_bytes);
        duration(*self.keep_alive.insert(gateway.upkeep().keep_alive))
    }

    pub fn handle_accepted(&mut self) {
        self.ceiling.handle_accepted();
    }

    /// Returns the longest keep-alive that the broker is thought to take.
    pub fn keep_alive_ceiling(&mut self, now: Elapsed) -> Option<i64> {
        self.ceiling.expire(now);
        self.ceiling.get()
    }

    pub fn handle_alarms_heard(&mut self) {
        self.redial.handle_delivery();
        self.has_alarm = false;
    }

    /// `last_sent` is when the gateway last published, and `was_heard` whether central answered.
    pub fn handle_ended(
        &mut self,
        gateway: &Gateway,
        ending: Ending,
        last_sent: Elapsed,
        was_heard: bool,
        now: Elapsed,
        link_bytes: u64,
    ) {
        let (upkeep, configured) = (gateway.upkeep(), gateway.configured_upkeep().keep_alive);
        let tried = self.keep_alive.unwrap_or(configured);
        match ending {
            Ending::Unreachable => {}
            Ending::Refused => self.ceiling.handle_refused(tried, configured, now),
            Ending::Lost => {
                let idle = now.saturating_sub(last_sent).as_nanos().try_into().unwrap_or(i64::MAX);
                self.ceiling.handle_lost(tried, configured, idle, now);
            }
            Ending::HungUp => self.next_call = now + upkeep.connect_every.map(duration).unwrap_or_default(),
        }
        if ending == Ending::HungUp && was_heard {
            self.redial.handle_hung_up(now);
        } else {
            self.redial.handle_failed(now, link_bytes, duration(upkeep.max_backoff));
        }
    }

    /// A broker takes a keep-alive only on connecting, so one that is far off is worth a new connection.
    pub fn needs_other_keep_alive(&self, gateway: &Gateway) -> bool {
        let (upkeep, Some(actual)) = (gateway.upkeep(), self.keep_alive) else { return false };
        let is_budget_gone = upkeep.keep_alive == gateway.configured_upkeep().keep_alive;
        let ratio = upkeep.keep_alive as f64 / actual as f64;
        upkeep.connect_every.is_none()
            && (!(0.25..=1.5).contains(&ratio) || (is_budget_gone && upkeep.keep_alive != actual))
    }

    pub fn conditions(&self, gateway: &Gateway, now: Elapsed) -> impl Iterator<Item = Condition> {
        self.ceiling
            .condition(gateway.affordable_upkeep().keep_alive)
            .into_iter()
            .chain(self.redial.condition(now))
    }
}

fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.unsigned_abs())
}
