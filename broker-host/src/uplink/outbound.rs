//! Collects what the gateway has to send to central, the server: alarms, a report, requests, answers and frames.
//!
//! A *report* is the gateway's status message. A *frame* carries merged readings, and a *revision* sends those of
//! an earlier frame again in finer detail.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::link::{self, Condition, LinkReport};
use weir_cdm::control::{self, Status};
use weir_datagram::Delivery;
use weir_mqtt::Publication;

use super::ack_policy::Patience;
use super::frame_sender::Sending;
use super::report::StreamView;
use super::{Elapsed, Outgoing, Uplink};
use crate::drill_down::Revision;
use crate::host::FRAME_VERSION;

impl Uplink {
    /// Returns what to publish now, most urgent first. Call it only while connected.
    pub fn poll(&mut self, now: Elapsed, link_bytes: u64) -> Result<Vec<Outgoing>> {
        self.advance(now);
        let room = self.gateway.budget.charge(link_bytes);
        let is_paused = now < self.paused_until;
        let mut messages = Vec::new();
        if let Some(alarms) = self.alarms.poll(&self.gateway.spool, now, self.route.max_message_bytes())? {
            messages.push(Outgoing { message: self.status(&alarms), delivery: Delivery::Urgent });
        }
        for answer in self.requests.poll(&self.gateway, now, self.route.max_message_bytes()) {
            messages.push(Outgoing::new(self.status(&answer)));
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

    /// Returns the part of a report that describes the link. The reporter adds the rest.
    pub(super) fn link_report(&self) -> LinkReport {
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
            connect_every: self.gateway.link_timers().connect_every.map(seconds),
            setup: self.gateway.setup_report(),
            remote: self.gateway.remote(),
            modules: self.gateway.modules_report(),
            ..LinkReport::default()
        }
    }
}
