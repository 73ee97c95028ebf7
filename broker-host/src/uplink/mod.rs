//! The gateway's half of the conversation with central, as a state machine.
//!
//! Nothing that the link does is trusted. Frames go out only once central has answered a report,
//! and stay in the spool until it acknowledges them. When it falls silent the gateway sends another
//! report, which is small, and resends only what the answer shows to be missing.

mod courier;
mod herald;
mod reporter;
pub(crate) mod revision;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::CONNECTION;
use weir_cdm::control::{self, Control, Digest, Holds, RunReport, Status};
use weir_cdm::frame;
use weir_cdm::time::Time;
use weir_mqtt::Publication;

use crate::{Gateway, lock};
use courier::Courier;
use herald::Herald;
use reporter::Reporter;

/// Time on a clock that never steps, from any origin.
pub type Elapsed = Duration;

/// How long to wait for an answer after some attempts: from 5 s, doubling up to 20 minutes.
fn patience(attempts: u32) -> Duration {
    Duration::from_secs(5 << attempts.min(8))
}

/// However busy central says that it is.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// How often a gateway whose budget is spent calls in, so that users' orders still reach it.
const CALL_IN_INTERVAL: Duration = Duration::from_secs(86_400);

pub struct Uplink {
    gateway: Arc<Gateway>,
    reporter: Reporter,
    /// There is one once central has answered on this connection.
    courier: Option<Courier>,
    /// The chunk last asked for, how often, and when to ask again.
    wanted: Option<((Digest, u64), u32, Elapsed)>,
    herald: Herald,
    /// A pause that central has just asked for, and the end of the last one.
    pause: Option<Duration>,
    paused_until: Elapsed,
    outbox: Vec<Publication>,
}

impl Uplink {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self {
            gateway,
            reporter: Reporter::default(),
            courier: None,
            wanted: None,
            herald: Herald::default(),
            pause: None,
            paused_until: Elapsed::ZERO,
            outbox: Vec::new(),
        }
    }

    pub fn status(&self, status: &Status) -> Publication {
        Publication::new(control::status_topic(&self.gateway.id), control::encode(status))
    }

    /// Whatever was under way on an earlier connection is taken to be lost.
    pub fn handle_connected(&mut self) {
        self.reporter.start_over();
        (self.courier, self.wanted, self.herald) = (None, None, Herald::default());
        self.outbox.clear();
    }

    /// Whether central has answered on this connection.
    pub fn is_heard(&self) -> bool {
        self.courier.is_some()
    }

    /// Whether central has everything and nothing is under way.
    pub fn is_settled(&self) -> Result<bool> {
        Ok(self.is_heard()
            && !self.reporter.is_waiting()
            && !self.herald.is_waiting()
            && !self.gateway.deployer.is_busy()
            && self.gateway.spool.next_waiting(0)?.is_none())
    }

    /// Whether the budget allows a connection, after the link has been down this long.
    pub fn may_connect(gateway: &Gateway, away: Duration) -> Result<bool> {
        let purse = lock(&gateway.purse);
        let affordable =
            purse.room() >= CONNECTION as i64 || (purse.may_call_in() && away >= CALL_IN_INTERVAL);
        drop(purse);
        Ok(affordable || gateway.spool.newest_alarm()?.is_some())
    }

    /// Whether the budget is spent, and nothing that is never held back is under way.
    pub fn should_hang_up(&self) -> bool {
        let spent = lock(&self.gateway.purse).room() <= 0;
        spent && !self.herald.is_waiting() && !self.gateway.is_serving()
    }

    pub fn handle_control(&mut self, payload: &[u8], now: Time) -> Result<()> {
        let gateway = self.gateway.clone();
        match control::decode(payload)? {
            Control::Ack(ranges) => {
                let delivered = gateway.spool.acknowledge(&ranges)?;
                self.courier.iter_mut().for_each(|courier| courier.handle_delivered(&delivered));
            }
            Control::Hello => self.reporter.ask(false),
            Control::Holds(holds) => self.handle_holds(holds)?,
            Control::Catalogue(stream, generation, first) => {
                let catalogue = gateway.spool.catalogue(&stream, generation)?;
                let additions = catalogue.since(first.min(catalogue.len()));
                if !additions.entries.is_empty() {
                    self.outbox.push(Publication::new(
                        control::frame_topic(&gateway.id, &stream),
                        frame::encode_catalogue(generation, &additions),
                    ));
                }
            }
            Control::Describe(stream) => {
                if let Some(text) =
                    gateway.stream(&stream).map(|stream| stream.state().running.own_text().into())
                {
                    self.outbox.push(self.status(&Status::Policy { stream, text }));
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
            Control::Heard(alarms) => gateway.spool.remove_alarms(&alarms)?,
            Control::Pause(milliseconds) => {
                // Gateways differ in how long they wait, so that they do not all return at once.
                let part = 0.5 + f64::from(gateway.boot) / f64::from(u32::MAX) / 2.0;
                self.pause =
                    Some(Duration::from_millis(milliseconds.into()).min(LONGEST_PAUSE).mul_f64(part));
            }
        }
        Ok(())
    }

    fn handle_holds(&mut self, Holds { boot, number, epoch, runs: held }: Holds) -> Result<()> {
        let Some((report, sent)) = self.reporter.awaited(boot, number) else { return Ok(()) };
        let (mut delivered, mut revived) = (Vec::new(), false);
        for stream in &report.streams {
            for &RunReport(run, end, _) in &stream.runs {
                let ranges = held
                    .iter()
                    .find(|entry| entry.0 == stream.name && entry.1 == run)
                    .map(|entry| entry.2.clone());
                let outcome =
                    self.gateway.spool.reconcile(&stream.name, run, end, &ranges.unwrap_or_default())?;
                delivered.extend(outcome.0);
                revived |= outcome.1;
            }
        }
        if report.full {
            self.gateway.spool.set_setting(reporter::COMPARED_WITH, &epoch)?;
        }
        self.reporter.handle_answered(revived);
        if !report.full && report.compared_with != Some(epoch) {
            self.reporter.ask(true);
        }
        let courier = match &mut self.courier {
            Some(courier) => courier,
            None => self.courier.insert(Courier::new(&self.gateway.spool)?),
        };
        courier.handle_delivered(&delivered);
        courier.handle_answer(sent);
        Ok(())
    }

    /// What to send now. Call it often while connected.
    pub fn poll(&mut self, now: Elapsed, link_bytes: u64) -> Result<Vec<Publication>> {
        if let Some(alarms) = self.herald.poll(&self.gateway.spool, now)? {
            self.outbox.push(self.status(&alarms));
        }
        self.paused_until = self.pause.take().map_or(self.paused_until, |pause| now + pause);
        let paused = now < self.paused_until;
        let room = lock(&self.gateway.purse).charge(link_bytes);
        if self.courier.as_ref().is_some_and(|courier| courier.is_overdue(now))
            && !self.reporter.is_waiting()
            && !paused
        {
            self.reporter.ask(false);
        }
        if let Some(report) = self.reporter.poll(&self.gateway, now, link_bytes)? {
            self.outbox.push(self.status(&Status::Report(report)));
        }
        if let Some(courier) = self.courier.as_mut().filter(|_| !paused) {
            for frame in courier.poll(&self.gateway.spool, now, room)? {
                self.outbox.push(Publication::new(
                    control::frame_topic(&self.gateway.id, &frame.stream),
                    frame.bytes,
                ));
            }
        }
        self.poll_chunk(now);
        self.outbox.append(&mut lock(&self.gateway.revisions));
        Ok(std::mem::take(&mut self.outbox))
    }

    fn poll_chunk(&mut self, now: Elapsed) {
        let Some(chunk) = self.gateway.deployer.wanted_chunk() else { return };
        let attempts = match self.wanted {
            Some((asked, _, again)) if asked == chunk && now < again => return,
            Some((asked, attempts, _)) if asked == chunk => attempts + 1,
            // A chunk takes a while on a slow link, and asking twice would pay for it twice.
            _ => 4,
        };
        self.wanted = Some((chunk, attempts, now + patience(attempts)));
        self.outbox.push(self.status(&Status::Want { digest: chunk.0, offset: chunk.1 }));
    }
}
