//! Decides when the uplink connects, over which transport, and with which keep-alive.
//!
//! The *uplink* is a gateway's connection to central, the server, and a *budget* limits its bytes in a day
//! or a month. A gateway connects when its backoffs are over, if its budget and `connect_every` (a pause between
//! connections) allow; an alarm overrides those two. [`Redial`] keeps three backoffs, of which the longest counts:
//! for any failure, for *wasted* attempts (which pay for a handshake and deliver nothing), and for sharing an id
//! with another gateway. A *condition* is a named fault that the operator is shown while it lasts.
//!
//! The link's timers, such as the keep-alive, come in three forms: `configured_link_timers` are the config
//! file's, `affordable_link_timers` are those lengthened to suit the budget, and `link_timers` are the ones to
//! use: the affordable ones, with the keep-alive capped at the *ceiling* that is thought to work over MQTT.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::Transport;
use weir_cdm::control::link::Condition;

use super::Elapsed;
use super::fallback::Fallback;
use super::keep_alive::{Ceiling, IDLE_STEPS, KeepAliveCeiling, Trial};
use super::redial::Redial;
use crate::gateway::Gateway;

/// The key of the spool's setting that holds the keep-alive's ceiling.
const CEILING_KEY: &str = "keep-alive ceiling";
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
    /// The connection was found dead after a silence in both directions.
    LostWhileIdle {
        /// The length of that silence.
        idle: Duration,
        /// The longest silence that the connection had survived.
        longest_survived: Duration,
    },
    /// The gateway has hung up.
    HungUp,
}

/// How to make one attempt to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dial {
    pub transport: Transport,
    /// The keep-alive to ask for.
    pub keep_alive: Duration,
}

/// What an MQTT broker has set for a connection that it accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The keep-alive in force, which may be shorter than the one asked for.
    pub keep_alive: Duration,
    /// The largest message that it takes on any of the gateway's topics, if it has said.
    pub max_message_bytes: Option<usize>,
}

pub(super) struct ConnectionSchedule {
    /// `None` unless there is a connection, and the driver has passed on its terms.
    pub terms: Option<Terms>,
    pub redial: Redial,
    ceiling: KeepAliveCeiling,
    /// The ceiling as the spool has it.
    saved_ceiling: Option<Ceiling>,
    fallback: Fallback,
    /// The attempt or connection in progress.
    dial: Option<Dial>,
    /// With `connect_every`, when the next connection is due.
    next_connection: Elapsed,
    /// Whether an alarm that waits has already cut a backoff short.
    has_hurried_for_alarm: bool,
}

impl ConnectionSchedule {
    pub fn new(gateway: &Gateway) -> Self {
        // A ceiling that cannot be read is found again.
        let saved_ceiling =
            gateway.spool.setting::<Option<Ceiling>>(CEILING_KEY).unwrap_or_default().flatten();
        Self {
            redial: Redial::new(gateway.boot.into()),
            ceiling: KeepAliveCeiling::resume(saved_ceiling),
            saved_ceiling,
            fallback: Fallback::default(),
            dial: None,
            terms: None,
            next_connection: Elapsed::START,
            has_hurried_for_alarm: false,
        }
    }

    /// Returns the keep-alive that is in force, or that the attempt in progress has asked for.
    pub fn keep_alive(&self) -> Option<Duration> {
        self.terms.map(|terms| terms.keep_alive).or(self.dial.map(|dial| dial.keep_alive))
    }

    /// Returns the transport of the attempt in progress, or else that of the next.
    pub fn transport(&self, gateway: &Gateway, now: Elapsed) -> Transport {
        self.dial.map_or_else(|| self.next_transport(gateway, now), |dial| dial.transport)
    }

    fn next_transport(&self, gateway: &Gateway, now: Elapsed) -> Transport {
        match gateway.configured_transport() {
            Transport::Mqtt => Transport::Mqtt,
            Transport::Udp => self.fallback.transport(now),
        }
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
    /// A gateway that takes commands needs no room either, as a budget holds no command back.
    /// `may_call_in` forbids the daily one only if it would overdraw the gateway's own budget, as opposed to one
    /// from central, and that is not overdrawn already.
    pub fn is_affordable(&self, gateway: &Gateway, now: Elapsed) -> bool {
        gateway.budget.room() >= self.transport(gateway, now).connection() as i64
            || gateway.takes_commands()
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
            .chain(self.fallback.deadline())
    }

    /// Makes a connection due at once, if the budget allows one.
    pub fn cancel_waits(&mut self) {
        self.redial.reset();
        self.next_connection = Elapsed::START;
    }

    /// Notes that an attempt begins, and returns how to make it. `link_bytes` is the total billed in both
    /// directions since the process started. Its growth until `handle_ended` is what the attempt cost.
    pub fn handle_dialing(&mut self, gateway: &Gateway, now: Elapsed, link_bytes: u64) -> Dial {
        self.redial.handle_dialing(now, link_bytes);
        let transport = self.transport(gateway, now);
        *self.dial.insert(Dial { transport, keep_alive: gateway.link_timers().keep_alive })
    }

    pub fn handle_accepted(&mut self, gateway: &Gateway, now: Elapsed) {
        let transport = self.transport(gateway, now);
        if transport == Transport::Mqtt {
            self.ceiling.handle_accepted();
        }
        if gateway.configured_transport() == Transport::Udp {
            self.fallback.handle_connected(transport, now);
        }
    }

    /// Returns the longest keep-alive that is thought to work over MQTT at `now`, and keeps it in the spool.
    pub fn keep_alive_ceiling(&mut self, gateway: &Gateway, now: Elapsed) -> Option<Duration> {
        self.ceiling.expire(now);
        let ceiling = self.ceiling.get();
        if std::mem::replace(&mut self.saved_ceiling, ceiling) != ceiling {
            match ceiling {
                Some(Ceiling { keep_alive, .. }) => {
                    tracing::info!("the keep-alive is at most {} s for now", keep_alive.as_secs());
                }
                None => tracing::info!("the full keep-alive is tried again"),
            }
            if let Err(error) = gateway.spool.set_setting(CEILING_KEY, &ceiling) {
                tracing::error!("cannot keep the keep-alive for the next start: {error:#}");
            }
        }
        ceiling.map(|ceiling| ceiling.keep_alive)
    }

    /// Notes that central has acknowledged alarms.
    pub fn handle_alarms_heard(&mut self) {
        self.redial.handle_delivery();
        self.has_hurried_for_alarm = false;
    }

    /// Schedules the next attempt. `was_heard` says whether central answered on the connection that has ended.
    pub fn handle_ended(
        &mut self,
        gateway: &Gateway,
        ending: Ending,
        was_heard: bool,
        now: Elapsed,
        link_bytes: u64,
    ) {
        let timers = gateway.link_timers();
        if ending == Ending::HungUp {
            self.next_connection = now + timers.connect_every.unwrap_or_default();
        }
        let has_worked = if ending == Ending::HungUp && was_heard {
            self.redial.handle_hung_up(now);
            true
        } else {
            let was_wasted = self.redial.handle_failed(now, link_bytes, timers.max_backoff);
            was_heard && !was_wasted
        };
        self.terms = None;
        let Some(Dial { transport, keep_alive }) = self.dial.take() else { return };
        self.fallback.handle_ended(transport, has_worked);
        // A datagram session outlasts a router's memory, and central takes any keep-alive.
        if transport == Transport::Udp {
            return;
        }
        let trial = Trial {
            keep_alive,
            configured: gateway.configured_keep_alive(),
            shortest_affordable: gateway.affordable_keep_alive(IDLE_STEPS[IDLE_STEPS.len() - 1]),
        };
        match ending {
            Ending::Unreachable | Ending::Lost => self.ceiling.handle_other_failure(),
            Ending::Refused => self.ceiling.handle_refused(trial, now),
            Ending::LostWhileIdle { idle, longest_survived } => {
                self.ceiling.handle_idle_loss(trial, idle, longest_survived, now);
            }
            Ending::HungUp => {}
        }
    }

    /// Returns whether an attempt is in progress that tries datagrams again while MQTT works.
    pub fn is_retrying_datagrams(&self) -> bool {
        self.dial.is_some_and(|dial| dial.transport == Transport::Udp) && self.fallback.is_settled_on_mqtt()
    }

    /// Returns whether it is time to try another transport than the one in use.
    pub fn needs_other_transport(&self, gateway: &Gateway, now: Elapsed) -> bool {
        self.dial.is_some_and(|dial| dial.transport == Transport::Mqtt)
            && self.next_transport(gateway, now) == Transport::Udp
    }

    /// Returns whether the keep-alive in use is far enough from the right one to be worth a new connection,
    /// which is the only way to change it. A return to the configured keep-alive always is.
    pub fn needs_other_keep_alive(&self, gateway: &Gateway) -> bool {
        // This goes by what was asked for, since a new connection would get the same terms.
        let Some(Dial { keep_alive: actual, .. }) = self.dial else { return false };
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

    /// Returns warnings about the keep-alive, the transport and wasted connections.
    pub fn conditions(&self, gateway: &Gateway, now: Elapsed) -> impl Iterator<Item = Condition> {
        let wanted = gateway.affordable_link_timers().keep_alive;
        let is_lengthened = wanted > gateway.configured_link_timers().keep_alive;
        let is_capped = is_lengthened && self.transport(gateway, now) == Transport::Mqtt;
        let keep_alive = self.ceiling.condition(wanted).filter(|_| is_capped);
        keep_alive.into_iter().chain(self.fallback.condition()).chain(self.redial.condition(now))
    }
}
