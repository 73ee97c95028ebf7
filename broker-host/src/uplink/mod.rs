//! The gateway's half of the protocol with central, as a state machine that opens no socket and reads no clock.
//!
//! The link may lose, repeat or reorder any message. Each connection starts with a *report* of what the
//! gateway has, and central answers with what it holds. Frames go out only after that answer, and stay in
//! the spool until central acknowledges them, which most frames leave to a later one to ask for. If an
//! acknowledgement is overdue the gateway sends another report, which is small, and resends only what the
//! answer shows to be missing.
//!
//! Every byte is paid for, so whatever is tried again has a backoff, and the state machine outlasts its
//! connections. A driver does this, on a thread that may block on the spool:
//!
//! 1. It asks [`Uplink::is_due`] until that is true, calls [`Uplink::handle_dialing`], and connects.
//! 2. After [`Uplink::handle_connected`], it passes central's messages to [`Uplink::handle_control`] and
//!    publishes what [`Uplink::poll`] returns, in one write.
//! 3. When the attempt or the connection is over, it calls [`Uplink::handle_ended`] and starts again.
//! 4. At a shutdown it calls [`Uplink::handle_stopping`] once the workers have finished, connected or not. When
//!    [`Uplink::is_settled`], it calls [`Uplink::save_for_next_start`] and says goodbye.
//!
//! In between it sleeps until [`Uplink::next_deadline`], a message from central, or the gateway's wake-up.

mod ack_policy;
mod alarm_sender;
mod backoff;
mod chunk_requester;
mod coder;
mod comparison;
mod elapsed;
mod fallback;
mod frame_sender;
mod inbound;
mod keep_alive;
mod piece_size;
mod redial;
mod release;
mod report;
mod reporter;
mod responder;
mod resumption;
mod revision_sender;
mod route;
mod schedule;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::link::{self, Condition, LinkReport};
use weir_cdm::control::{self, Status};
use weir_datagram::Delivery;
use weir_mqtt::Publication;

pub use elapsed::Elapsed;
pub use schedule::{Dial, Ending};

use crate::drill_down::Revision;
use crate::gateway::Gateway;
use crate::host::FRAME_VERSION;
use crate::link_status::LinkStatus;
use ack_policy::Patience;
use alarm_sender::AlarmSender;
use backoff::RateLimiter;
use chunk_requester::ChunkRequester;
use coder::Coder;
use frame_sender::{FrameSender, Sending};
use release::Release;
use report::StreamView;
use reporter::Reporter;
use responder::Responder;
use resumption::Resumption;
use revision_sender::RevisionSender;
use route::Route;
use schedule::ConnectionSchedule;

/// After a clean restart, a stream that had messages before is not reported as idle for this long. Its devices
/// are usually back by then, and one report does for the start and for their return.
const RESTART_GRACE: Duration = Duration::from_secs(4);

/// A message to publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    pub message: Publication,
    /// `Lazy` for a frame that expects no answer, `Urgent` for alarms, which may overtake the rest, and otherwise
    /// `Normal`. MQTT sends all three alike.
    pub delivery: Delivery,
}

impl Outgoing {
    fn new(message: Publication) -> Self {
        Self { message, delivery: Delivery::Normal }
    }
}

/// The protocol's state. Wherever a method takes `link_bytes`, that is the reading of the link's meter:
/// the bytes billed in both directions since the process started.
pub struct Uplink {
    gateway: Arc<Gateway>,
    schedule: ConnectionSchedule,
    route: Route,
    reporter: Reporter,
    release: Release,
    frames: FrameSender,
    coder: Coder,
    revisions: RevisionSender,
    responder: Responder,
    alarms: AlarmSender,
    chunks: ChunkRequester,
    /// The time of the latest call that gave one. Messages from central are taken to arrive then.
    now: Elapsed,
    /// Whether central has answered a report on this connection.
    is_heard: bool,
    /// Central is busy, and has asked for no frames before this time.
    paused_until: Elapsed,
    /// When the last message came from central.
    last_received: Elapsed,
    /// The mean size of each stream's messages before the last stop, if that was clean.
    earlier_message_sizes: BTreeMap<String, u64>,
    has_dialled: bool,
    is_stopping: bool,
    /// Whether the latest poll returned any message. Sending can change the link's conditions, which only
    /// the next poll publishes and reports.
    needs_another_poll: bool,
    /// Limits how often a refusal restarts a catalogue, as each restart sends the whole catalogue again.
    catalogue_restarts: RateLimiter,
    /// Until this time, central holds that another gateway uses the same id.
    duplicate_until: Elapsed,
    last_refusal: Option<ExpiringCondition>,
}

struct ExpiringCondition {
    condition: Condition,
    until: Elapsed,
}

impl Uplink {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        let Resumption { chains, message_sizes } = Resumption::take(&gateway.spool);
        gateway.spool.set_unconfirmed(BTreeSet::new());
        Self {
            schedule: ConnectionSchedule::new(&gateway),
            route: Route::new(&gateway.id, gateway.max_frame()),
            gateway,
            reporter: Reporter::default(),
            release: Release::default(),
            frames: FrameSender::default(),
            coder: Coder::resume(chains.iter().map(|(stream, bytes)| (stream, bytes.as_slice()))),
            revisions: RevisionSender::default(),
            responder: Responder::default(),
            alarms: AlarmSender::default(),
            chunks: ChunkRequester::default(),
            now: Elapsed::START,
            is_heard: false,
            paused_until: Elapsed::START,
            last_received: Elapsed::START,
            earlier_message_sizes: message_sizes,
            has_dialled: false,
            is_stopping: false,
            needs_another_poll: false,
            catalogue_restarts: RateLimiter::default(),
            duplicate_until: Elapsed::START,
            last_refusal: None,
        }
    }

    /// Returns `status` as a message on this gateway's status topic.
    pub fn status(&self, status: &Status) -> Publication {
        Publication::new(control::status_topic(&self.gateway.id), control::encode(status))
    }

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

    /// Notes that the broker has accepted the connection.
    pub fn handle_connected(&mut self) {
        self.schedule.handle_accepted(&self.gateway, self.now);
        self.reporter.start_over();
        self.alarms = AlarmSender::default();
        self.chunks = ChunkRequester::default();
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

    /// Brings the clock and the budget up to date. A driver that has slept calls this before it passes on
    /// central's messages, so that they are timed rightly and a new budget does not pay for earlier pings.
    pub fn handle_woken(&mut self, now: Elapsed, link_bytes: u64) {
        self.now = now;
        self.gateway.budget.charge(link_bytes);
    }

    /// Returns whether central has answered on this connection.
    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    /// Returns whether central has everything, and no report, alarm or deployment is in progress.
    pub fn is_settled(&self) -> Result<bool> {
        Ok(self.is_heard
            && !self.reporter.is_waiting()
            && !self.alarms.is_waiting()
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
    /// drill-down or deployment, which a budget never holds back.
    pub(crate) fn should_hang_up(&self) -> bool {
        self.gateway.budget.room() <= 0 && !self.alarms.is_waiting() && !self.gateway.is_serving()
    }

    /// Returns what to publish now, most urgent first. Call it only while connected.
    pub fn poll(&mut self, now: Elapsed, link_bytes: u64) -> Result<Vec<Outgoing>> {
        self.advance(now);
        let room = self.gateway.budget.charge(link_bytes);
        let is_paused = now < self.paused_until;
        let mut messages = Vec::new();
        if let Some(alarms) = self.alarms.poll(&self.gateway.spool, now, self.route.max_message_bytes())? {
            messages.push(Outgoing { message: self.status(&alarms), delivery: Delivery::Urgent });
        }
        // Frames are chosen first, so that the report does not call them a backlog. They are sent after it, as
        // it says how to read their watermarks.
        let frames = if self.is_heard && !is_paused { self.poll_frames(room)? } else { Vec::new() };
        if self.frames.is_overdue(now) && !self.reporter.is_waiting() && !is_paused {
            self.reporter.request_report();
        }
        let mut others = Vec::from_iter(self.poll_report(link_bytes)?);
        if let Some(request) = self.chunks.poll(self.gateway.deployer.wanted_chunk(), now) {
            others.push(self.status(&request));
        }
        others.extend(self.responder.poll(&self.gateway, &mut self.route, now)?);
        others.extend(self.poll_revisions());
        messages.extend(others.into_iter().map(Outgoing::new).chain(frames));
        self.needs_another_poll = !messages.is_empty();
        Ok(messages)
    }

    /// Returns when to call [`Self::poll`] or [`Self::is_due`] next if nothing else happens, or `None` if no
    /// timer runs. It may change with every other call.
    ///
    /// Only the uplink's own timers count. When a stream goes idle, or a budget renews or releases more
    /// bytes, the part of the gateway that keeps that time wakes the uplink.
    pub fn next_deadline(&self) -> Option<Elapsed> {
        if self.needs_another_poll {
            return Some(self.now);
        }
        let mut deadlines = vec![self.paused_until, self.duplicate_until];
        deadlines.extend(self.last_refusal.as_ref().map(|refusal| refusal.until));
        deadlines.extend(self.schedule.deadlines());
        deadlines.extend(self.reporter.deadlines());
        deadlines.extend(self.release.deadlines());
        deadlines.extend(self.frames.deadlines());
        deadlines.extend(self.revisions.deadlines());
        deadlines.extend(self.responder.deadlines());
        deadlines.extend(self.alarms.deadline());
        deadlines.extend(self.chunks.deadline());
        // The latest call has seen the deadlines that are past. If it did not act on one, that waits for
        // something else, such as a connection or an answer, which leads to a call of its own.
        deadlines.into_iter().filter(|&deadline| deadline > self.now).min()
    }

    fn poll_frames(&mut self, room: i64) -> Result<Vec<Outgoing>> {
        let is_leaving = self.is_stopping || self.wants_to_leave();
        self.release.poll(&self.gateway, is_leaving, self.now)?;
        let patience = Patience {
            keep_alive: self.schedule.keep_alive().unwrap_or_default(),
            last_answer: self.last_received,
            is_leaving,
        };
        let frames = self.frames.poll(Sending {
            gateway: &self.gateway,
            route: &self.route,
            coder: &mut self.coder,
            transport: self.gateway.transport(),
            patience,
            last_released: self.release.last_id(),
            room,
            now: self.now,
        })?;
        if is_leaving {
            self.frames.hurry(self.now);
        }
        self.gateway.spool.set_unconfirmed(self.frames.unconfirmed());
        Ok(frames)
    }

    fn poll_report(&mut self, link_bytes: u64) -> Result<Option<Publication>> {
        let link = self.link_report();
        let max_bytes = self.route.max_message_bytes();
        let view = StreamView {
            last_released: if self.is_heard { self.release.last_id() } else { i64::MAX },
            is_busy: &|stream: &str| self.release.is_busy(stream, self.now),
            earlier_message_sizes: &self.earlier_message_sizes,
        };
        let Some(sent) = self.reporter.poll(&self.gateway, view, link, self.now, link_bytes, max_bytes)?
        else {
            return Ok(None);
        };
        let payload = link::encode_report(&sent.report, &sent.link);
        Ok(Some(Publication::new(control::status_topic(&self.gateway.id), payload)))
    }

    fn poll_revisions(&mut self) -> Vec<Publication> {
        let mut messages = Vec::new();
        for Revision { fetch, outcome } in self.gateway.drill_downs.take_revisions() {
            match outcome {
                Ok(frame) => self.revisions.push(fetch, frame),
                Err(cause) => messages.push(self.status(&Status::Unavailable(fetch, cause))),
            }
        }
        if self.is_heard {
            for fetch in self.revisions.recode(&self.gateway.spool, &mut self.coder) {
                let cause = "central reads only frames of version 1; upgrade it".into();
                messages.push(self.status(&Status::Unavailable(fetch, cause)));
            }
            messages.extend(self.revisions.poll(&self.route, self.now));
        }
        messages
    }

    /// Moves the clock on, and publishes the link's status to the rest of the gateway. Logs each condition
    /// when it first appears.
    fn advance(&mut self, now: Elapsed) {
        self.now = now;
        self.route.max_frame = self.gateway.max_frame();
        self.last_refusal.take_if(|refusal| now >= refusal.until);
        self.coder.configured_version = self.gateway.frame_version();
        let keep_alive_ceiling = self.schedule.keep_alive_ceiling(&self.gateway, now);
        let transport = Some(self.schedule.transport(&self.gateway, now));
        let conditions = self.conditions();
        let before = self.gateway.link.publish(LinkStatus {
            conditions: conditions.clone(),
            keep_alive_ceiling,
            transport,
            central_frame_version: self.is_heard.then_some(self.coder.central_version),
        });
        for condition in conditions {
            if before.conditions.iter().all(|known| known.kind != condition.kind) {
                tracing::warn!("{}", condition.to_string().replace(char::is_control, " "));
            }
        }
    }

    /// Returns the link's problems that an operator should know of.
    fn conditions(&self) -> Vec<Condition> {
        let mut conditions = Vec::new();
        if self.now < self.duplicate_until {
            conditions.push(Condition::duplicate_id());
        }
        conditions.extend(self.schedule.conditions(&self.gateway, self.now));
        conditions.extend(self.route.conditions());
        conditions.extend(self.frames.condition(&self.route));
        conditions.extend(self.last_refusal.as_ref().map(|refusal| refusal.condition.clone()));
        conditions.extend(self.reporter.condition());
        conditions
    }

    /// Returns the part of a report that describes the link. The reporter adds the rest.
    fn link_report(&self) -> LinkReport {
        let configured = self.gateway.configured_link_timers().keep_alive;
        let actual = self.schedule.keep_alive().filter(|&actual| actual != configured);
        let seconds = |length: Duration| u32::try_from(length.as_secs()).unwrap_or(u32::MAX);
        let mut conditions = self.gateway.conditions();
        // Central itself finds a duplicate id, and a report that reaches it is no longer unanswered.
        conditions.retain(|condition| {
            ![Condition::DUPLICATE_ID, Condition::UNANSWERED].contains(&condition.kind.as_str())
        });
        LinkReport {
            keep_alive: seconds(configured),
            actual_keep_alive: actual.map(seconds),
            has_local_queue: self.gateway.has_local_queue(),
            conditions,
            transport: self.gateway.transport(),
            send_every: self.gateway.send_every().map(seconds),
            frame_version: Some(self.gateway.frame_version()).filter(|&version| version < FRAME_VERSION),
            ..LinkReport::default()
        }
    }
}
