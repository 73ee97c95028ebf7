//! Answers central's requests: commands for the devices, and questions about the log and the topics.
//!
//! [`weir_cdm::control::site`] explains tickets. Central repeats a request until it has the answer, so nothing here is
//! sent again unasked.

use std::collections::VecDeque;
use std::time::Duration;

use weir_cdm::control::encode;
use weir_cdm::control::site::{Outcome, Release, Request, SiteMessage};
use weir_cdm::time::Time;
use weir_mqtt::Publication;
use weir_mqtt::broker::covers;

use super::Elapsed;
use crate::commands::MAX_QUEUE_TIME;
use crate::gateway::Gateway;

const MAX_TICKETS: usize = 16;
/// Keeps the answer to a question cheap.
const MAX_ANSWER_BYTES: usize = 16_000;

/// A message from central that waits for the next poll, which knows the time on the monotonic clock.
pub(super) enum Received {
    Request(i64, Request),
    Release(Release),
}

struct Ticket {
    request: i64,
    number: u64,
    made: Elapsed,
    message: Publication,
}

#[derive(Default)]
pub(super) struct RequestHandler {
    received: Vec<Received>,
    /// The wall clock when the last message came, and the monotonic clock at the poll after that.
    clocks: (Time, Elapsed),
    tickets: VecDeque<Ticket>,
    /// The commands whose outcome central is to be told.
    awaited: Vec<i64>,
}

impl RequestHandler {
    pub fn handle(&mut self, message: Received, wall_clock: Time) {
        self.received.push(message);
        self.clocks.0 = wall_clock;
    }

    /// Returns whether central waits for an answer.
    pub fn is_busy(&self) -> bool {
        !self.received.is_empty() || !self.awaited.is_empty()
    }

    /// Returns when a command that the devices' side has not taken is to be given up.
    pub fn deadline(&self) -> Option<Elapsed> {
        (!self.awaited.is_empty()).then(|| self.clocks.1 + MAX_QUEUE_TIME)
    }

    /// Returns the answers that are ready. None of them is larger than `max_bytes`.
    pub fn poll(&mut self, gateway: &Gateway, now: Elapsed, max_bytes: usize) -> Vec<SiteMessage> {
        let mut answers = Vec::new();
        let max_bytes = max_bytes.min(MAX_ANSWER_BYTES);
        for message in std::mem::take(&mut self.received) {
            self.clocks.1 = now;
            match message {
                Received::Request(id, _) | Received::Release(Release { id, .. })
                    if gateway.commands.outcome(id).is_some() =>
                {
                    self.await_outcome(id);
                }
                Received::Request(id, Request::Publish(topic, payload)) => {
                    answers.push(self.make_ticket(
                        gateway,
                        id,
                        Publication::new(topic, payload.into_vec()),
                        now,
                    ));
                }
                Received::Request(id, Request::Logs) => answers.push(logs(gateway, id, max_bytes)),
                Received::Request(id, Request::Topics) => answers.push(topics(gateway, id, max_bytes)),
                Received::Request(id, _) => {
                    answers.push(refusal(id, "the gateway does not know this request"))
                }
                Received::Release(release) => answers.extend(self.release(gateway, release, now)),
            }
        }
        if !self.awaited.is_empty() {
            let (wall_clock, then) = self.clocks;
            gateway.commands.expire(wall_clock.saturating_add(weir_cdm::time::to_nanos(now - then)));
        }
        for id in self.awaited.extract_if(.., |id| !gateway.commands.is_under_way(*id)) {
            answers.push(SiteMessage::Outcome(id, gateway.commands.outcome(id).unwrap_or(Outcome::Unknown)));
        }
        answers
    }

    fn await_outcome(&mut self, id: i64) {
        if !self.awaited.contains(&id) {
            self.awaited.push(id);
        }
    }

    fn make_ticket(&mut self, gateway: &Gateway, id: i64, message: Publication, now: Elapsed) -> SiteMessage {
        if let Some(ticket) = self.tickets.iter().find(|ticket| ticket.request == id) {
            return SiteMessage::Ticket(id, ticket.number);
        }
        if let Err(cause) = check_topic(gateway, &message.topic) {
            return refusal(id, &cause);
        }
        if self.tickets.len() == MAX_TICKETS {
            self.tickets.pop_front();
        }
        let number = gateway.random_number();
        self.tickets.push_back(Ticket { request: id, number, made: now, message });
        SiteMessage::Ticket(id, number)
    }

    fn release(&mut self, gateway: &Gateway, release: Release, now: Elapsed) -> Option<SiteMessage> {
        let Release { id, ticket, within_millis } = release;
        let index = self.tickets.iter().position(|known| (known.request, known.number) == (id, ticket));
        // The ticket may be that of another box with this id, or of a disk that this one was restored over.
        let Some(Ticket { made, message, .. }) = index.and_then(|index| self.tickets.remove(index)) else {
            return Some(SiteMessage::Outcome(id, Outcome::Unknown));
        };
        let time_left = Duration::from_millis(within_millis).saturating_sub(now - made);
        let checked = if time_left.is_zero() {
            Err("it expired on its way to the gateway".into())
        } else if gateway.listening.condition().is_some() {
            Err("the gateway is not connected to the devices' broker".into())
        } else {
            // The config file may have changed since the ticket was made.
            check_topic(gateway, &message.topic)
        };
        match checked {
            Ok(()) => gateway.commands.add(id, message, time_left, self.clocks.0),
            Err(cause) => gateway.commands.finish(id, Outcome::Refused(cause)),
        }
        self.await_outcome(id);
        None
    }
}

fn refusal(id: i64, cause: &str) -> SiteMessage {
    SiteMessage::Outcome(id, Outcome::Refused(cause.into()))
}

fn check_topic(gateway: &Gateway, topic: &str) -> Result<(), String> {
    let filters = gateway.remote().commands;
    if weir_cdm::topic::is_publishable(topic) && filters.iter().any(|filter| covers(filter, topic)) {
        return Ok(());
    }
    Err(format!("its topic is outside remote.commands in the gateway's config file, which is {filters:?}"))
}

/// Returns as many of the latest lines as fit.
fn logs(gateway: &Gateway, id: i64, max_bytes: usize) -> SiteMessage {
    let mut lines = gateway.machine().map(|machine| machine.recent_warnings()).unwrap_or_default();
    let answer = |lines: &[String]| SiteMessage::Outcome(id, Outcome::Logs(lines.into()));
    while !lines.is_empty() && encode(&answer(&lines)).len() > max_bytes {
        lines.remove(0);
    }
    answer(&lines)
}

/// Returns the topics. If they do not fit, it leaves out older samples first, and then the last topics.
fn topics(gateway: &Gateway, id: i64, max_bytes: usize) -> SiteMessage {
    if gateway.remote().streams.is_empty() {
        return refusal(
            id,
            "remote.streams in the gateway's config file is empty, so central may see no topic",
        );
    }
    let (mut topics, mut has_more) = gateway.intake().untaken_topics();
    loop {
        let answer = SiteMessage::Outcome(id, Outcome::Topics(topics.clone(), has_more));
        if topics.is_empty() || encode(&answer).len() <= max_bytes {
            return answer;
        }
        if topics.iter().any(|topic| topic.samples.len() > 1) {
            topics
                .iter_mut()
                .filter(|topic| topic.samples.len() > 1)
                .for_each(|topic| drop(topic.samples.remove(0)));
        } else {
            topics.pop();
            has_more = true;
        }
    }
}
