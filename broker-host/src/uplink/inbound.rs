//! Acts on the messages that central sends to the gateway: acknowledgements, answers, requests and orders.
//!
//! Central is the server, and its *orders* change a stream's settings or its WebAssembly module. A *frame* is a
//! message of merged readings, whose numeric ids are listed in one *generation* (edition) of a *catalogue*. A
//! *tombstone* replaces a frame that was given up.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::link::{self, Condition, Feedback, Gap, LinkAnswer};
use weir_cdm::control::modules::DecoderOrder;
use weir_cdm::control::site::SiteOrder;
use weir_cdm::control::{self, Control, Holds, ModuleOffer, Report, RunReport};

use super::report::policy_checksum;
use super::reporter::{COMPARED_WITH_KEY, SentReport};
use super::requests::Received;
use super::responder::Request;
use super::{ExpiringCondition, Uplink};
use crate::clock::Clock;
use crate::modules::Slot;
use crate::spool::{AckedRange, Reconciled, RefusedFrame, Spool};
use crate::stream::Command;

/// The longest pause that a busy central can ask for.
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// How long a refused frame stays among the gateway's conditions.
const REFUSAL_SHOWN_FOR: Duration = Duration::from_secs(86_400);

impl Uplink {
    /// Acts on one message from central. `clock` gives the wall-clock time, for orders that cut a stream.
    pub fn handle_control(&mut self, payload: &[u8], clock: impl Clock) -> Result<()> {
        self.last_received = self.now;
        if let Ok(feedback) = control::decode(payload) {
            return self.handle_feedback(feedback);
        }
        if let Ok(order) = control::decode(payload) {
            return self.handle_site_order(order, clock);
        }
        match control::decode(payload)? {
            Control::Ack(ranges) => {
                let ranges = acked_ranges(ranges);
                self.revisions.handle_ack(&ranges);
                let delivered = self.gateway.spool.acknowledge(&ranges)?;
                self.handle_delivered(&delivered);
            }
            Control::Hello => self.reporter.request_report(),
            Control::Holds(holds) => self.handle_holds(&holds, link::decode_link(payload)?)?,
            Control::Catalogue(stream, generation, first) => {
                self.responder.handle_request(Request::Catalogue { stream, generation, first });
            }
            Control::Describe(stream) => {
                if let Some(known) = self.gateway.stream(&stream) {
                    let checksum = policy_checksum(&known.policy());
                    self.responder.handle_request(Request::Policy { stream, checksum });
                }
            }
            Control::Policy { stream, version, text } => {
                self.gateway.set_policy(&stream, version, text.as_deref(), clock)?;
            }
            Control::Deploy { version, module } => self.handle_deployment(Slot::Relay, version, module)?,
            Control::Chunk { digest, offset, bytes } => {
                self.gateway.deployer.handle_chunk(digest, offset, &bytes)?;
                self.gateway.wakeups.jobs.notify();
            }
            Control::Fetch(fetch) => self.gateway.drill_downs.queue(fetch),
            Control::Steer(steer) => self.gateway.set_steering(steer, clock)?,
            Control::Heard(alarms) => {
                self.gateway.spool.remove_alarms(&alarms)?;
                self.schedule.handle_alarms_heard();
            }
            Control::Pause(milliseconds) => {
                // Each gateway waits from half to all of the time, so that they do not all return at once.
                let jitter = 0.5 + f64::from(self.gateway.boot) / f64::from(u32::MAX) / 2.0;
                let pause = Duration::from_millis(milliseconds.into()).min(MAX_PAUSE).mul_f64(jitter);
                self.paused_until = self.now + pause;
            }
        }
        Ok(())
    }

    fn handle_site_order(&mut self, order: SiteOrder, clock: impl Clock) -> Result<()> {
        match order {
            SiteOrder::Setup(setup) => self.gateway.set_setup(setup)?,
            SiteOrder::Request(id, request) => {
                self.requests.handle(Received::Request(id, request), clock.now())
            }
            SiteOrder::Release(release) => self.requests.handle(Received::Release(release), clock.now()),
            SiteOrder::Decoder(DecoderOrder { name, version, module }) => {
                self.handle_deployment(Slot::Decoder(name), version, module)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_deployment(&self, slot: Slot, version: u64, module: Option<ModuleOffer>) -> Result<()> {
        self.gateway.deployer.handle_order(slot, version, module)?;
        self.gateway.wakeups.jobs.notify();
        Ok(())
    }

    /// Notes that central has the frames with these ids in the spool.
    fn handle_delivered(&mut self, frames: &[i64]) {
        self.frames.handle_settled(frames, &mut self.route, self.now);
        if !frames.is_empty() {
            self.schedule.redial.handle_delivery();
        }
    }

    fn handle_feedback(&mut self, feedback: Feedback) -> Result<()> {
        match feedback {
            Feedback::Received { id, offset, length } => {
                let is_progress = self.frames.handle_piece_received(
                    id,
                    offset as usize,
                    length as usize,
                    &mut self.route,
                    self.now,
                );
                if is_progress {
                    self.schedule.redial.handle_delivery();
                }
            }
            Feedback::Refused { id, cause } => self.handle_refused(id, &cause)?,
            Feedback::Stored(ranges) => {
                let delivered = self.gateway.spool.acknowledge(&acked_ranges(ranges))?;
                self.handle_delivered(&delivered);
            }
            Feedback::Gap(gap) => self.handle_gap(&gap)?,
            _ => {}
        }
        Ok(())
    }

    fn handle_gap(&mut self, gap: &Gap) -> Result<()> {
        let held = gap.held.iter().map(|&(run, start, end)| (gap.stream.clone(), run, start, end));
        let delivered = self.gateway.spool.acknowledge(&acked_ranges(held))?;
        self.coder.keeps_chains = gap.keeps_chains;
        self.frames.handle_gap(gap, &delivered, &mut self.coder, self.now);
        self.handle_delivered(&delivered);
        Ok(())
    }

    /// Replaces the frames that central cannot store by tombstones, so that it counts them as dropped.
    fn handle_refused(&mut self, message_id: i64, cause: &str) -> Result<()> {
        let spool = &self.gateway.spool;
        let frames = match self.responder.find_catalogue(message_id) {
            // No frame of this generation can be read without its catalogue.
            Some((stream, generation)) => spool.waiting_of_generation(&stream, generation)?,
            None => Vec::from_iter(self.frames.find(message_id)),
        };
        if frames.is_empty() {
            // The message was damaged on its way, and may have been a lazy frame. A report finds out.
            self.frames.hurry(self.now);
        }
        for id in frames {
            let Some(RefusedFrame { stream, generation }) = spool.mark_refused(id)? else { continue };
            // Central may hold another catalogue under this generation, so later frames get a new one.
            if let Some(live) = self.gateway.stream(&stream)
                && self.catalogue_restarts.allows(self.now)
            {
                live.send(Command::RestartCatalogue { refused_generation: generation });
                self.catalogue_restarts.record(self.now, 0);
            }
            self.frames.handle_settled(&[id], &mut self.route, self.now);
            self.coder.end_any_chain(&stream);
            let message =
                format!("central refused a frame of {stream}, whose messages count as dropped: {cause}");
            tracing::error!("{}", message.replace(char::is_control, " "));
            self.last_refusal = Some(ExpiringCondition {
                condition: Condition::new(Condition::FRAME_REFUSED, message),
                until: self.now + REFUSAL_SHOWN_FOR,
            });
        }
        Ok(())
    }

    /// Takes central's answer to a report. An answer to any report but the latest is ignored.
    /// `link_answer` is `None` from a central of the first release.
    fn handle_holds(&mut self, holds: &Holds, link_answer: Option<LinkAnswer>) -> Result<()> {
        let Some(SentReport { report, link, sent_at }) = self.reporter.awaited(holds.boot, holds.number)
        else {
            return Ok(());
        };
        let spool = self.gateway.spool.clone();
        let reconciled = reconcile(&spool, &report, holds)?;
        let is_fully_compared = self.reporter.handle_answered(holds.epoch, reconciled.has_backlog_grown);
        if is_fully_compared {
            spool.set_setting(COMPARED_WITH_KEY, &holds.epoch)?;
            let has_central_restarted = report.compared_with != Some(holds.epoch);
            if has_central_restarted {
                spool.offer_refused_again()?;
            }
        }
        if reconciled.has_backlog_grown {
            self.frames.handle_backlog_grown(&spool)?;
        }
        // Central keeps chains in memory.
        if report.compared_with != Some(holds.epoch) {
            self.coder.end_all_chains();
        }
        self.gateway.listening.handle_told(&link.unobserved);
        for listed in report.streams.iter().filter(|listed| !listed.notices.is_empty()) {
            if let Some(stream) = self.gateway.stream(&listed.name) {
                stream.notices.remove(&listed.notices);
                stream.notices.save(&spool, &stream.name);
            }
        }
        self.handle_link_answer(link_answer);
        if !self.is_heard {
            let last_id = self.frames.handle_first_answer(&spool)?;
            self.release.handle_first_answer(last_id, self.now);
            self.is_heard = true;
        }
        self.handle_delivered(&reconciled.delivered);
        self.frames.handle_report_answered(sent_at, &mut self.route, self.now);
        Ok(())
    }

    fn handle_link_answer(&mut self, answer: Option<LinkAnswer>) {
        let duplicate_for = answer.and_then(|answer| answer.duplicate_for);
        self.duplicate_until = self.now + Duration::from_secs(duplicate_for.unwrap_or(0).into());
        self.schedule.redial.handle_answer(duplicate_for.is_some());
        // Every central that sends this part of an answer also takes frames in pieces.
        if answer.is_some() && !self.route.takes_pieces {
            self.frames.reset_backoffs();
        }
        self.route.takes_pieces = answer.is_some();
        self.reporter.notices.central_takes_many = answer.is_some();
        let version = answer.and_then(|answer| answer.frame_version).unwrap_or(1);
        if std::mem::replace(&mut self.coder.central_version, version) != version {
            self.frames.handle_other_version();
        }
        self.coder.keeps_chains = answer.is_some_and(|answer| answer.keeps_chains);
    }
}

/// Names the parts of ranges as they are sent: stream, run, start and end.
fn acked_ranges(ranges: impl IntoIterator<Item = (String, u32, u64, u64)>) -> Vec<AckedRange> {
    ranges
        .into_iter()
        .map(|(stream, run, start, end)| AckedRange { stream, run, positions: start..end })
        .collect()
}

/// Brings the spool into line with what central holds of each run in `report`.
fn reconcile(spool: &Spool, report: &Report, holds: &Holds) -> Result<Reconciled> {
    let mut total = Reconciled::default();
    for stream in &report.streams {
        for &RunReport(run, end, _) in &stream.runs {
            let held = holds.runs.iter().find(|(name, held_run, _)| *name == stream.name && *held_run == run);
            let ranges = held.map(|(_, _, ranges)| ranges.clone()).unwrap_or_default();
            let reconciled = spool.reconcile(&stream.name, run, end, &ranges)?;
            total.delivered.extend(reconciled.delivered);
            total.has_backlog_grown |= reconciled.has_backlog_grown;
        }
    }
    Ok(total)
}
