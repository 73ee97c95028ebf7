//! Decides when the uplink connects, and with which keep-alive.
//!
//! The *uplink* is a gateway's MQTT connection to central, the server, and a *budget* limits its bytes in a day
//! or a month. A gateway connects when its backoffs are over, if its budget and `connect_every` (a pause between
//! connections) allow; an alarm overrides those two. [`Redial`] keeps three backoffs, of which the longest counts:
//! for any failure, for *wasted* attempts (which pay for a handshake and deliver nothing), and for sharing an id
//! with another gateway. A *condition* is a named fault that the operator is shown while it lasts.
//!
//! The link's timers, such as the keep-alive, come in three forms: `configured_link_timers` are the config
//! file's, `affordable_link_timers` are those lengthened to suit the budget, and `link_timers` are the ones to
//! use: the affordable ones, with the keep-alive capped at the *ceiling* that the broker is thought to accept.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::CONNECTION_BYTES;
use weir_cdm::control::link::Condition;

use super::Elapsed;
use super::keep_alive::KeepAliveCeiling;
use super::redial::Redial;
use crate::gateway::Gateway;

/// How often a gateway whose budget is spent connects all the same, so that users' orders still reach it.
const CALL_IN_INTERVAL: Duration = Duration::from_secs(86_400);

/// How an attempt to connect, or the connection that it made, has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// No broker was reached, or the handshake failed before it could answer.
    Unreachable,
    /// The broker was reached, and did not accept the connection.
    Refused,
    /// The connection broke.
    Lost,
    /// The gateway has hung up.
    HungUp,
}

pub(super) struct ConnectionSchedule {
    pub redial: Redial,
    ceiling: KeepAliveCeiling,
    /// The keep-alive that the latest attempt asked for.
    keep_alive: Option<Duration>,
    /// With `connect_every`, when the next connection is due.
    next_connection: Elapsed,
    /// Whether an alarm that waits has already cut a backoff short.
    has_hurried_for_alarm: bool,
}

impl ConnectionSchedule {
    /// The seed sets the jitter of the backoffs.
    pub fn new(seed: u64) -> Self {
        Self {
            redial: Redial::new(seed),
            ceiling: KeepAliveCeiling::default(),
            keep_alive: None,
            next_connection: Elapsed::START,
            has_hurried_for_alarm: false,
        }
    }

    /// Returns the keep-alive that the latest attempt asked for.
    pub fn keep_alive(&self) -> Option<Duration> {
        self.keep_alive
    }

    /// Returns whether to connect now. A new alarm cuts a backoff short, but further alarms do not until
    /// central has acknowledged one.
    pub fn is_due(&mut self, gateway: &Gateway, now: Elapsed) -> Result<bool> {
        let has_alarm = gateway.spool.has_alarms()?;
        if has_alarm && !self.has_hurried_for_alarm {
            self.redial.reset();
        }
        self.has_hurried_for_alarm = has_alarm;
        let is_wanted = has_alarm || (now >= self.next_connection && self.is_affordable(gateway, now));
        Ok(is_wanted && self.redial.is_due(now))
    }

    /// Returns whether the budget has room for a connection, or the daily one that needs no room is due.
    /// `may_call_in` forbids the daily one only if it would overdraw the gateway's own budget, as opposed to one
    /// from central, and that is not overdrawn already.
    pub fn is_affordable(&self, gateway: &Gateway, now: Elapsed) -> bool {
        gateway.budget.room() >= CONNECTION_BYTES as i64
            || (gateway.budget.may_call_in() && now >= self.call_in_at())
    }

    /// Returns when the daily connection is due: a day after the end of the last connection or attempt that cost
    /// more than a few bytes, or after the start if there has been none.
    fn call_in_at(&self) -> Elapsed {
        self.redial.last_paid() + CALL_IN_INTERVAL
    }

    /// Returns the times at which a connection may become due, or a condition may end.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        [self.next_connection, self.call_in_at()]
            .into_iter()
            .chain(self.redial.deadlines())
            .chain(self.ceiling.deadline())
    }

    /// Makes a connection due at once, if the budget allows one.
    pub fn cancel_waits(&mut self) {
        self.redial.reset();
        self.next_connection = Elapsed::START;
    }

    /// Notes that an attempt begins. Returns the keep-alive to ask for. `link_bytes` is the total billed in both
    /// directions since the process started. Its growth until `handle_ended` is what the attempt cost.
    pub fn handle_dialing(&mut self, gateway: &Gateway, now: Elapsed, link_bytes: u64) -> Duration {
        self.redial.handle_dialing(now, link_bytes);
        let keep_alive = gateway.link_timers().keep_alive;
        self.keep_alive = Some(keep_alive);
        keep_alive
    }

    pub fn handle_accepted(&mut self) {
        self.ceiling.handle_accepted();
    }

    /// Returns the longest keep-alive that the broker is thought to accept, unless that has expired by `now`.
    pub fn keep_alive_ceiling(&mut self, now: Elapsed) -> Option<Duration> {
        self.ceiling.expire(now);
        self.ceiling.get()
    }

    /// Notes that central has acknowledged alarms.
    pub fn handle_alarms_heard(&mut self) {
        self.redial.handle_delivery();
        self.has_hurried_for_alarm = false;
    }

    /// Schedules the next attempt. `last_sent` is when the gateway last published, and `was_heard` says
    /// whether central answered on the connection that has ended.
    pub fn handle_ended(
        &mut self,
        gateway: &Gateway,
        ending: Ending,
        last_sent: Elapsed,
        was_heard: bool,
        now: Elapsed,
        link_bytes: u64,
    ) {
        let timers = gateway.link_timers();
        let configured = gateway.configured_link_timers().keep_alive;
        let tried = self.keep_alive.unwrap_or(configured);
        match ending {
            // No broker answered, so nothing was learnt about the keep-alive.
            Ending::Unreachable => {}
            Ending::Refused => self.ceiling.handle_refused(tried, configured, now),
            Ending::Lost => self.ceiling.handle_lost(tried, configured, now - last_sent, now),
            Ending::HungUp => self.next_connection = now + timers.connect_every.unwrap_or_default(),
        }
        if ending == Ending::HungUp && was_heard {
            self.redial.handle_hung_up(now);
        } else {
            self.redial.handle_failed(now, link_bytes, timers.max_backoff);
        }
    }

    /// Returns whether the keep-alive in use is far enough from the right one to be worth a new connection,
    /// which is the only way to change it. A return to the configured keep-alive always is.
    pub fn needs_other_keep_alive(&self, gateway: &Gateway) -> bool {
        let Some(actual) = self.keep_alive else { return false };
        let timers = gateway.link_timers();
        if timers.connect_every.is_some() {
            return false;
        }
        let wanted = timers.keep_alive;
        let ratio = wanted.as_nanos() as f64 / actual.as_nanos() as f64;
        let is_configured_wanted = wanted == gateway.configured_link_timers().keep_alive;
        // The one in use is kept while the wanted one is from a quarter of it to one and a half times it. One
        // that is too short spends more on pings than planned, and one too long finds a dead link later.
        !(0.25..=1.5).contains(&ratio) || (is_configured_wanted && wanted != actual)
    }

    /// Returns warnings about the keep-alive and about wasted connections.
    pub fn conditions(&self, gateway: &Gateway, now: Elapsed) -> impl Iterator<Item = Condition> {
        let keep_alive = self.ceiling.condition(gateway.affordable_link_timers().keep_alive);
        keep_alive.into_iter().chain(self.redial.condition(now))
    }
}
