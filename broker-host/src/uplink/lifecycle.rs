//! The uplink's steps from one connection to the next: when it dials, when it hangs up, and how it stops.
//!
//! The *uplink* is a gateway's connection to central, the server. The *spool* is the gateway's database, and a
//! *chain* is the state against which a stream's next frame is coded.

use std::time::Duration;

use anyhow::Result;

use super::alarm_sender::AlarmSender;
use super::chunk_requester::ChunkRequester;
use super::resumption::Resumption;
use super::{Dial, Elapsed, Ending, Uplink, report};

/// After a clean restart, a stream that had messages before is not reported as idle for this long. Its devices
/// are usually back by then, and one report does for the start and for their return.
const RESTART_GRACE: Duration = Duration::from_secs(4);

impl Uplink {
    /// Returns whether to connect now. While there is no connection, this takes the place of [`Self::poll`].
    pub fn is_due(&mut self, now: Elapsed) -> Result<bool> {
        self.advance(now);
        self.schedule.is_due(&self.gateway, now)
    }

    /// Returns whether the budget allows a connection.
    pub(crate) fn is_affordable(&self) -> bool {
        self.schedule.is_affordable(&self.gateway, self.now)
    }

    /// Notes that the gateway is shutting down and has made its last frames. They then wait for no backoff and
    /// no `send_every`, and central is asked to confirm everything. A second call changes nothing.
    pub fn handle_stopping(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.schedule.cancel_waits();
        }
    }

    /// Keeps the chains in the spool, so that the next start can go on with them. Call it when the gateway is
    /// stopping and [`Self::is_settled`], and send no frame afterwards. A failure costs only a few bytes.
    pub fn save_for_next_start(&self) -> Result<()> {
        let mut saved = Resumption::default();
        let chains = self.coder.saved_chains().filter(|(stream, _)| self.gateway.is_configured(stream));
        saved.chains.extend(chains.map(|(stream, bytes)| (stream.clone(), bytes.into())));
        for stream in self.gateway.streams() {
            let size = report::message_size(&self.gateway, &stream.name, &self.earlier_message_sizes);
            saved.message_sizes.extend((size > 0).then(|| (stream.name.clone(), size)));
        }
        saved.save(&self.gateway.spool)
    }

    /// Notes that an attempt to connect begins. Returns its transport, and the keep-alive to ask for.
    pub fn handle_dialing(&mut self, now: Elapsed, link_bytes: u64) -> Dial {
        if !std::mem::replace(&mut self.has_dialled, true) {
            for stream in self.earlier_message_sizes.keys() {
                self.release.keep_busy(stream.clone(), now + RESTART_GRACE);
            }
        }
        self.advance(now);
        self.schedule.handle_dialing(&self.gateway, now, link_bytes)
    }

    /// Returns whether to give up an attempt that has not connected yet, as [`Ending::Unreachable`]. That is so if
    /// it only tries datagrams again while MQTT works, and an alarm or a shutdown cannot wait for the outcome.
    pub fn should_give_up_dialing(&self) -> bool {
        // A spool that cannot be read is reported by the next step that needs it.
        self.schedule.is_retrying_datagrams()
            && (self.gateway.is_closing() || self.gateway.spool.has_alarms().unwrap_or(false))
    }

    /// Notes that the broker has accepted the connection.
    pub fn handle_connected(&mut self) {
        self.schedule.handle_accepted(&self.gateway, self.now);
        self.reporter.start_over();
        self.alarms = AlarmSender::default();
        self.chunks = ChunkRequester::default();
    }

    /// Notes the terms of the connection that the broker has just accepted.
    pub fn handle_terms(&mut self, terms: super::Terms) {
        self.schedule.terms = Some(terms);
    }

    /// Notes that the attempt or the connection is over. Whatever was in flight is taken to be lost.
    pub fn handle_ended(&mut self, ending: Ending, now: Elapsed, link_bytes: u64) {
        // If the broker hung up on a message that it found too large, it was the largest one in flight.
        let largest_revision = self.revisions.handle_lost(&self.route);
        if largest_revision > self.frames.largest_in_flight() {
            self.route.handle_lost(largest_revision, now);
        }
        self.frames.handle_disconnected(&mut self.route, now);
        self.reporter.start_over();
        self.needs_another_poll = false;
        let was_heard = std::mem::take(&mut self.is_heard);
        self.schedule.handle_ended(&self.gateway, ending, was_heard, now, link_bytes);
        self.advance(now);
    }

    /// Returns whether central has answered on this connection.
    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    /// Returns whether central has everything, and no report, alarm, request or deployment is in progress.
    pub fn is_settled(&self) -> Result<bool> {
        Ok(self.is_heard
            && !self.reporter.is_waiting()
            && !self.alarms.is_waiting()
            && !self.requests.is_busy()
            && !self.gateway.has_new_setup()
            && !self.gateway.deployer.is_busy()
            && !self.gateway.spool.has_waiting()?)
    }

    /// Returns whether the gateway should hang up once it is settled: because it connects only now and
    /// then, or in order to connect again with another keep-alive or transport.
    pub fn wants_to_leave(&self) -> bool {
        self.gateway.link_timers().connect_every.is_some()
            || self.schedule.needs_other_keep_alive(&self.gateway)
            || self.schedule.needs_other_transport(&self.gateway, self.now)
    }

    /// Returns whether to hang up although frames may wait: the budget is spent, and there is no alarm,
    /// drill-down, deployment or command, which a budget never holds back. A command may come at any time, so a gateway
    /// that takes commands stays.
    pub(crate) fn should_hang_up(&self) -> bool {
        let is_needed = self.alarms.is_waiting() || self.requests.is_busy() || self.gateway.is_serving();
        self.gateway.budget.room() <= 0 && !is_needed && !self.gateway.takes_commands()
    }
}
