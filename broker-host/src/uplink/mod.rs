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
//!    Meanwhile it asks [`Uplink::should_give_up_dialing`] whenever the gateway wakes it.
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
mod lifecycle;
mod notice_pacer;
mod outbound;
mod piece_size;
mod redial;
mod release;
mod report;
mod reporter;
mod requests;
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

use weir_cdm::billing::Transport;
use weir_cdm::control;
use weir_cdm::control::link::Condition;
use weir_datagram::Delivery;
use weir_mqtt::Publication;

pub use elapsed::Elapsed;
pub use schedule::{Dial, Ending, Terms};

use crate::gateway::Gateway;
use crate::link_status::LinkStatus;
use alarm_sender::AlarmSender;
use backoff::RateLimiter;
use chunk_requester::ChunkRequester;
use coder::Coder;
use frame_sender::FrameSender;
use release::Release;
use reporter::Reporter;
use requests::RequestHandler;
use responder::Responder;
use resumption::Resumption;
use revision_sender::RevisionSender;
use route::Route;
use schedule::ConnectionSchedule;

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
    requests: RequestHandler,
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
            requests: RequestHandler::default(),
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
    pub fn status(&self, status: &impl serde::Serialize) -> Publication {
        Publication::new(control::status_topic(&self.gateway.id), control::encode(status))
    }

    /// Brings the clock and the budget up to date. A driver that has slept calls this before it passes on
    /// central's messages, so that they are timed rightly and a new budget does not pay for earlier pings.
    pub fn handle_woken(&mut self, now: Elapsed, link_bytes: u64) {
        self.now = now;
        self.gateway.budget.charge(link_bytes);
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
        deadlines.extend(self.requests.deadline());
        deadlines.extend(self.chunks.deadline());
        // The latest call has seen the deadlines that are past. If it did not act on one, that waits for
        // something else, such as a connection or an answer, which leads to a call of its own.
        deadlines.into_iter().filter(|&deadline| deadline > self.now).min()
    }

    /// Moves the clock on, and publishes the link's status to the rest of the gateway. Logs each condition
    /// when it first appears.
    fn advance(&mut self, now: Elapsed) {
        self.now = now;
        let broker_limit = self.schedule.terms.and_then(|terms| terms.max_message_bytes);
        let broker_limit = broker_limit.unwrap_or(usize::MAX).max(piece_size::MIN_LIMIT_BYTES);
        self.route.max_frame = self.own_max_frame().min(broker_limit);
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

    /// Returns the size above which a frame goes in pieces, whatever the broker takes. A datagram session that
    /// breaks loses the message under way, and lossy links resend parts of it too, so its pieces are small.
    fn own_max_frame(&self) -> usize {
        const MAX_DATAGRAM_FRAME_BYTES: usize = 16 << 10;
        match self.schedule.transport(&self.gateway, self.now) {
            Transport::Mqtt => self.gateway.max_frame(),
            Transport::Udp => self.gateway.max_frame().min(MAX_DATAGRAM_FRAME_BYTES),
        }
    }

    /// Returns the link's problems that an operator should know of.
    fn conditions(&self) -> Vec<Condition> {
        let mut conditions = Vec::new();
        if self.now < self.duplicate_until {
            conditions.push(Condition::duplicate_id());
        }
        conditions.extend(self.schedule.conditions(&self.gateway, self.now));
        conditions.extend(self.route.conditions(self.own_max_frame()));
        conditions.extend(self.frames.condition(&self.route));
        conditions.extend(self.last_refusal.as_ref().map(|refusal| refusal.condition.clone()));
        conditions.extend(self.reporter.condition());
        conditions
    }
}
