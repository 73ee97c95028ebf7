//! The gateway's half of the conversation with central, as a state machine.
//!
//! Nothing that the link does is trusted. Frames go out only once central has answered a report,
//! and stay in the spool until it acknowledges them. When it falls silent the gateway sends another
//! report, which is small, and resends only what the answer shows to be missing.
//!
//! Every byte is paid for, so whatever is tried again has a backoff, and the state machine outlasts
//! its connections. A driver asks [`Uplink::is_due`], dials after [`Uplink::handle_dialing`], and
//! passes messages both ways from [`Uplink::handle_connected`] to [`Uplink::handle_ended`].

mod answers;
mod backoff;
mod comparison;
mod herald;
mod keep_alive;
mod piece_size;
mod redial;
mod reporter;
pub(crate) mod revision;
mod revision_sender;
mod route;
mod schedule;
mod sender;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::link::{self, Condition, Feedback, LinkAnswer, LinkReport};
use weir_cdm::control::{self, Control, Digest, Holds, Report, RunReport, Status};
use weir_cdm::time::{SECOND, Time};
use weir_mqtt::Publication;

pub use schedule::Ending;

use crate::spool::Spool;
use crate::{Gateway, lock};
use answers::{Answers, Request};
use backoff::{Throttle, retry_timeout};
use herald::Herald;
use reporter::{Reporter, Sent};
use revision::Revision;
use revision_sender::RevisionSender;
use route::Route;
use schedule::Schedule;
use sender::FrameSender;

/// Time on a clock that never steps, from any origin.
pub type Elapsed = Duration;

/// However busy central says that it is.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// How long a refusal stays among the gateway's conditions.
const REFUSAL_SHOWN: Duration = Duration::from_secs(86_400);

pub struct Uplink {
    gateway: Arc<Gateway>,
    schedule: Schedule,
    route: Route,
    reporter: Reporter,
    sender: FrameSender,
    revisions: RevisionSender,
    answers: Answers,
    herald: Herald,
    /// The time of the latest call that gave one. Messages from central are taken to arrive then.
    now: Elapsed,
    /// Central has answered on this connection.
    is_heard: bool,
    /// The chunk last asked for, how often, and when to ask again.
    wanted: Option<((Digest, u64), u32, Elapsed)>,
    paused_until: Elapsed,
    last_sent: Elapsed,
    /// A new generation costs a whole catalogue.
    new_generations: Throttle,
    /// Conditions that central has told of, each with its end.
    duplicate_until: Elapsed,
    refusal: Option<(Condition, Elapsed)>,
}

impl Uplink {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self {
            schedule: Schedule::new(gateway.boot.into()),
            route: Route::new(&gateway.id, gateway.max_frame()),
            gateway,
            reporter: Reporter::default(),
            sender: FrameSender::default(),
            answers: Answers::default(),
            herald: Herald::default(),
            now: Elapsed::ZERO,
            is_heard: false,
            wanted: None,
            paused_until: Elapsed::ZERO,
            last_sent: Elapsed::ZERO,
            revisions: RevisionSender::default(),
            new_generations: Throttle::default(),
            duplicate_until: Elapsed::ZERO,
            refusal: None,
        }
    }

    pub fn status(&self, status: &Status) -> Publication {
        Publication::new(control::status_topic(&self.gateway.id), control::encode(status))
    }

    /// Whether to connect now. Call it often while there is no connection.
    pub fn is_due(&mut self, now: Elapsed) -> Result<bool> {
        self.advance(now);
        self.schedule.is_due(&self.gateway, now)
    }

    /// Whether the budget allows a connection.
    pub fn is_affordable(&self) -> bool {
        self.schedule.is_affordable(&self.gateway, self.now)
    }

    /// The gateway is shutting down, so its last frames do not wait for a backoff.
    pub fn handle_stopping(&mut self) {
        self.schedule.hurry();
    }

    /// An attempt to connect begins. Returns the keep-alive to ask for.
    pub fn handle_dialing(&mut self, now: Elapsed, link_bytes: u64) -> Duration {
        self.advance(now);
        self.schedule.handle_dialing(&self.gateway, now, link_bytes)
    }

    pub fn handle_connected(&mut self) {
        self.schedule.handle_accepted();
        self.reporter.start_over();
        self.herald = Herald::default();
        self.wanted = None;
    }

    /// The attempt or the connection is over. Whatever was under way is taken to be lost.
    pub fn handle_ended(&mut self, ending: Ending, now: Elapsed, link_bytes: u64) {
        let revision = self.revisions.handle_lost(&self.route);
        if revision > self.sender.largest_in_flight() {
            self.route.handle_lost(revision, now);
        }
        self.sender.handle_lost(Elapsed::MAX, &mut self.route, now);
        self.reporter.start_over();
        let was_heard = std::mem::take(&mut self.is_heard);
        self.schedule.handle_ended(&self.gateway, ending, self.last_sent, was_heard, now, link_bytes);
        self.advance(now);
    }

    /// Whether central has answered on this connection.
    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    /// Whether central has everything and nothing is under way.
    pub fn is_settled(&self) -> Result<bool> {
        Ok(self.is_heard
            && !self.reporter.is_waiting()
            && !self.herald.is_waiting()
            && !self.gateway.deployer.is_busy()
            && self.gateway.spool.next_waiting_id(0, &[])?.is_none())
    }

    /// Whether the gateway should hang up once it is settled: until its next call, or to change its keep-alive.
    pub fn wants_to_leave(&self) -> bool {
        self.gateway.upkeep().connect_every.is_some() || self.schedule.needs_other_keep_alive(&self.gateway)
    }

    /// Whether the budget is spent, and nothing that is never held back is under way.
    pub fn should_hang_up(&self) -> bool {
        let spent = lock(&self.gateway.purse).room() <= 0;
        spent && !self.herald.is_waiting() && !self.gateway.is_serving()
    }

    pub fn handle_control(&mut self, payload: &[u8], now: Time) -> Result<()> {
        if let Ok(feedback) = control::decode(payload) {
            return self.handle_feedback(feedback);
        }
        let gateway = self.gateway.clone();
        match control::decode(payload)? {
            Control::Ack(ranges) => {
                self.revisions.handle_ack(&ranges);
                self.handle_delivered(&gateway.spool.acknowledge(&ranges)?);
            }
            Control::Hello => self.reporter.ask(),
            Control::Holds(holds) => self.handle_holds(&holds, link::decode_link(payload)?)?,
            Control::Catalogue(stream, generation, first) => {
                self.answers.handle_request(Request::Catalogue { stream, generation, first });
            }
            Control::Describe(stream) => {
                if let Some(known) = gateway.stream(&stream) {
                    let checksum = crc32fast::hash(known.state().running.own_text().as_bytes());
                    self.answers.handle_request(Request::Policy { stream, checksum });
                }
            }
            Control::Policy { stream, version, text } => {
                gateway.set_policy(&stream, version, text.as_deref(), now)?
            }
            Control::Deploy { version, module } => gateway.deployer.handle_order(version, module)?,
            Control::Chunk { digest, offset, bytes } => {
                gateway.deployer.handle_chunk(digest, offset, &bytes)?
            }
            Control::Fetch(fetch) => gateway.queue_fetch(fetch),
            Control::Steer(steer) => gateway.set_steering(steer, now)?,
            Control::Heard(alarms) => {
                gateway.spool.remove_alarms(&alarms)?;
                self.schedule.handle_alarms_heard();
            }
            Control::Pause(milliseconds) => {
                // Gateways differ in how long they wait, so that they do not all return at once.
                let part = 0.5 + f64::from(gateway.boot) / f64::from(u32::MAX) / 2.0;
                let pause = Duration::from_millis(milliseconds.into()).min(LONGEST_PAUSE).mul_f64(part);
                self.paused_until = self.now + pause;
            }
        }
        Ok(())
    }

    fn handle_delivered(&mut self, frames: &[i64]) {
        self.sender.handle_delivered(frames, &mut self.route, self.now);
        if !frames.is_empty() {
            self.schedule.redial.handle_delivery();
        }
    }

    fn handle_feedback(&mut self, feedback: Feedback) -> Result<()> {
        match feedback {
            Feedback::Received { id, offset, length } => {
                let (offset, length) = (offset as usize, length as usize);
                if self.sender.handle_received(id, offset, length, &mut self.route, self.now) {
                    self.schedule.redial.handle_delivery();
                }
            }
            Feedback::Refused { id, cause } => self.handle_refused(id, &cause)?,
            _ => {}
        }
        Ok(())
    }

    /// Tombstones take the place of the frames that central cannot store, so that it counts them as dropped.
    fn handle_refused(&mut self, message_id: i64, cause: &str) -> Result<()> {
        let spool = &self.gateway.spool;
        let frames = match self.answers.find_catalogue(message_id) {
            // No frame of this generation can be read without its catalogue.
            Some((stream, generation)) => spool.waiting_of_generation(&stream, generation)?,
            None => Vec::from_iter(self.sender.find(message_id)),
        };
        for id in frames {
            let Some((stream, generation)) = spool.give_up(id)? else { continue };
            // Central may hold another catalogue under this generation, so later frames get a new one.
            if let Some(live) = self.gateway.stream(&stream).filter(|_| self.new_generations.allows(self.now))
            {
                live.state().refused_generation = Some(generation);
                self.new_generations.record(self.now, 0);
            }
            self.sender.handle_delivered(&[id], &mut self.route, self.now);
            let message =
                format!("central refused a frame of {stream}, whose messages count as dropped: {cause}");
            tracing::error!("{}", message.replace(char::is_control, " "));
            self.refusal =
                Some((Condition::new(Condition::FRAME_REFUSED, message), self.now + REFUSAL_SHOWN));
        }
        Ok(())
    }

    /// Takes central's answer to a report. `answer` is `None` from a central of the first release.
    fn handle_holds(&mut self, holds: &Holds, answer: Option<LinkAnswer>) -> Result<()> {
        let Some(Sent { report, link, at }) = self.reporter.awaited(holds.boot, holds.number) else {
            return Ok(());
        };
        let spool = self.gateway.spool.clone();
        let (delivered, backlog_grew) = reconcile(&spool, &report, holds)?;
        if self.reporter.handle_answered(holds.epoch, backlog_grew) {
            spool.set_setting(reporter::COMPARED_WITH, &holds.epoch)?;
            if report.compared_with != Some(holds.epoch) {
                spool.offer_refused_again()?;
            }
        }
        self.gateway.change_listening(|listening| listening.handle_told(&link.unobserved));
        self.handle_link_answer(answer);
        if !self.is_heard {
            self.sender.start(&spool)?;
            self.is_heard = true;
        }
        self.handle_delivered(&delivered);
        // Whatever else was due when the report left did not arrive before it.
        self.sender.handle_lost(at, &mut self.route, self.now);
        Ok(())
    }

    fn handle_link_answer(&mut self, answer: Option<LinkAnswer>) {
        let duplicate_for = answer.and_then(|answer| answer.duplicate_for);
        self.duplicate_until = self.now + Duration::from_secs(duplicate_for.unwrap_or(0).into());
        self.schedule.redial.handle_answer(duplicate_for.is_some());
        if answer.is_some() && !self.route.takes_pieces {
            self.sender.forget_backoffs();
        }
        self.route.takes_pieces = answer.is_some();
    }

    /// What to send now. Call it often while connected.
    pub fn poll(&mut self, now: Elapsed, link_bytes: u64) -> Result<Vec<Publication>> {
        self.advance(now);
        let gateway = self.gateway.clone();
        let mut messages = Vec::new();
        if let Some(alarms) = self.herald.poll(&gateway.spool, now, self.route.limit())? {
            messages.push(self.status(&alarms));
        }
        let is_paused = now < self.paused_until;
        let room = lock(&gateway.purse).charge(link_bytes);
        if self.sender.is_overdue(now) && !self.reporter.is_waiting() && !is_paused {
            self.reporter.ask();
        }
        let link = self.link_report();
        if let Some(sent) = self.reporter.poll(&gateway, link, now, link_bytes, self.route.limit())? {
            let payload = link::encode_report(&sent.report, &sent.link);
            messages.push(Publication::new(control::status_topic(&gateway.id), payload));
        }
        messages.extend(self.poll_chunk(now));
        messages.extend(self.answers.poll(&gateway, &mut self.route, now)?);
        messages.extend(self.poll_revisions());
        if self.is_heard && !is_paused {
            messages.extend(self.sender.poll(&gateway.spool, &self.route, now, room)?);
        }
        if !messages.is_empty() {
            self.last_sent = now;
        }
        Ok(messages)
    }

    fn poll_revisions(&mut self) -> Vec<Publication> {
        let mut messages = Vec::new();
        let revisions = std::mem::take(&mut *lock(&self.gateway.revisions));
        for Revision { fetch, outcome } in revisions {
            match outcome {
                Ok(frame) => self.revisions.push(fetch, frame),
                Err(cause) => messages.push(self.status(&Status::Unavailable(fetch, cause))),
            }
        }
        if self.is_heard {
            messages.extend(self.revisions.poll(&self.route, self.now));
        }
        messages
    }

    fn poll_chunk(&mut self, now: Elapsed) -> Option<Publication> {
        let chunk = self.gateway.deployer.wanted_chunk()?;
        let attempts = match self.wanted {
            Some((asked, _, again)) if asked == chunk && now < again => return None,
            Some((asked, attempts, _)) if asked == chunk => attempts + 1,
            // A chunk takes a while on a slow link, and asking twice would pay for it twice.
            _ => 4,
        };
        self.wanted = Some((chunk, attempts, now + retry_timeout(attempts)));
        Some(self.status(&Status::Want { digest: chunk.0, offset: chunk.1 }))
    }

    /// Moves the clock on, and leaves what is known of the link where the rest of the gateway finds them.
    fn advance(&mut self, now: Elapsed) {
        self.now = now;
        self.route.max_frame = self.gateway.max_frame();
        *lock(&self.gateway.keep_alive_ceiling) = self.schedule.keep_alive_ceiling(now);
        self.refusal.take_if(|(_, until)| now >= *until);
        let mut conditions = Vec::from_iter((now < self.duplicate_until).then(Condition::duplicate_id));
        conditions.extend(self.schedule.conditions(&self.gateway, now));
        conditions.extend(self.route.conditions());
        conditions.extend(self.sender.condition(&self.route));
        conditions.extend(self.refusal.iter().map(|(condition, _)| condition.clone()));
        conditions.extend(self.reporter.condition());
        let before = std::mem::replace(&mut *lock(&self.gateway.link_conditions), conditions.clone());
        for condition in
            conditions.iter().filter(|condition| before.iter().all(|known| known.kind != condition.kind))
        {
            tracing::warn!("{}", condition.to_string().replace(char::is_control, " "));
        }
    }

    fn link_report(&self) -> LinkReport {
        let configured = self.gateway.configured_upkeep().keep_alive;
        let actual = self.schedule.keep_alive().filter(|&actual| actual != configured);
        let seconds = |nanos: i64| u32::try_from(nanos / SECOND).unwrap_or(u32::MAX);
        let mut conditions = self.gateway.conditions();
        // Central is where the first comes from, and the second is over once central hears of it.
        conditions.retain(|condition| {
            ![Condition::DUPLICATE_ID, Condition::UNANSWERED].contains(&condition.kind.as_str())
        });
        LinkReport {
            keep_alive: seconds(configured),
            actual_keep_alive: actual.map(seconds),
            has_local_queue: self.gateway.has_local_queue.load(Relaxed),
            conditions,
            unobserved: Vec::new(),
        }
    }
}

/// Takes central's word for what it holds of a report's runs. Returns the ids of the frames that are
/// newly delivered, and whether any have to be sent again.
fn reconcile(spool: &Spool, report: &Report, holds: &Holds) -> Result<(Vec<i64>, bool)> {
    let (mut delivered, mut revived) = (Vec::new(), false);
    for stream in &report.streams {
        for &RunReport(run, end, _) in &stream.runs {
            let held = holds.runs.iter().find(|(name, held, _)| *name == stream.name && *held == run);
            let ranges = held.map(|(_, _, ranges)| ranges.clone()).unwrap_or_default();
            let (newly_delivered, has_revived) = spool.reconcile(&stream.name, run, end, &ranges)?;
            delivered.extend(newly_delivered);
            revived |= has_revived;
        }
    }
    Ok((delivered, revived))
}
