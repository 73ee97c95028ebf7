//! Drill-down: narrows the intervals of an answer by fetching raw readings from the gateways' journals.
//!
//! Gateways merge readings lossily before they send them, so an answer is an interval that contains the true
//! value. But a gateway keeps the raw messages for a while, in its *journal*. The query engine names the *slices*
//! (the stretches of a journal that were sent together) whose approximations make an answer too wide. Each is
//! requested from its gateway, and the reply is stored by ingest like any other readings. Then the query is
//! answered again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::{Instant, timeout_at};
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::decimal::Decimal;
use weir_mqtt::Publication;
use weir_query::Report;

use super::outbox::Outbox;
use super::queries::QueryRunner;
use super::writer::Writer;
use crate::api::DrillDown;
use crate::hub::Event;
use crate::model::bad_request;

const MAX_SLICES: usize = 10_000;
const MAX_FETCHES_IN_FLIGHT: usize = 16;
/// The request ends when no gateway has answered for this long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers queries that ask for intervals within a given width.
pub struct DrillDownRunner {
    pub queries: QueryRunner,
    pub writer: Writer,
    pub outbox: Arc<Outbox>,
    pub events: broadcast::Sender<Event>,
}

impl DrillDownRunner {
    /// Fetches and answers again until no interval is wider than `within`, or nothing is left to fetch.
    /// Returns the last answer, and an account of what was fetched.
    pub async fn answer(&self, sql: &str, within: Decimal) -> Result<(Report, DrillDown)> {
        if within < Decimal::ZERO {
            bad_request!("within is a width, and cannot be negative");
        }
        let mut outcome = DrillDown::default();
        let mut tried = BTreeSet::new();
        loop {
            let report = self.queries.answer(sql, move |options| options.within = Some(within)).await?;
            let wanted: Vec<_> = (report.answer.too_wide)
                .iter()
                .filter(|&&wanted| tried.insert(wanted))
                .map(|wanted| (wanted.slice, wanted.series))
                .collect();
            if wanted.is_empty() {
                outcome.conclude(&report.answer, within);
                return Ok((report, outcome));
            }
            let slices = tried.iter().map(|wanted| wanted.slice).collect::<BTreeSet<_>>().len();
            if slices > MAX_SLICES {
                bad_request!(
                    "that would fetch {slices} slices, and one request may fetch {MAX_SLICES}; ask for a shorter time or a greater width"
                );
            }
            let plan = self.writer.run(|hub| hub.plan_fetches(wanted)).await?;
            for obstacle in plan.obstacles {
                outcome.note(obstacle);
            }
            self.fetch(plan.fetches.into(), &mut outcome).await;
        }
    }

    /// Sends each fetch to the gateway that is named with it, and waits until all are answered or time out.
    async fn fetch(&self, mut unsent: VecDeque<(String, Fetch)>, outcome: &mut DrillDown) {
        let mut events = self.events.subscribe();
        let mut in_flight = Vec::new();
        let mut deadline = Instant::now() + REPLY_TIMEOUT;
        loop {
            while let Some((gateway, fetch)) =
                unsent.pop_front_if(|_| in_flight.len() < MAX_FETCHES_IN_FLIGHT)
            {
                let request = Control::Fetch(fetch.clone());
                let request = Publication::new(request.topic(&gateway), control::encode(&request));
                outcome.bytes += (request.topic.len() + request.payload.len()) as u64;
                self.outbox.send(request);
                in_flight.push((gateway, fetch));
            }
            if in_flight.is_empty() {
                return;
            }
            let event = match timeout_at(deadline, events.recv()).await {
                Ok(Ok(event)) => event,
                // A reply among the missed events leaves its fetch to time out. Its readings are stored all the
                // same.
                Ok(Err(RecvError::Lagged(_))) => continue,
                Ok(Err(RecvError::Closed)) | Err(_) => {
                    for (gateway, _) in &in_flight {
                        outcome.note(format!(
                            "{gateway} did not answer in {REPLY_TIMEOUT:?}; what it sends later is stored"
                        ));
                    }
                    return;
                }
            };
            let Some(index) = in_flight.iter().position(|(gateway, fetch)| is_reply(&event, gateway, fetch))
            else {
                continue;
            };
            in_flight.swap_remove(index);
            deadline = Instant::now() + REPLY_TIMEOUT;
            match event {
                Event::Resent { bytes, .. } => {
                    outcome.slices += 1;
                    outcome.bytes += bytes as u64;
                }
                Event::Unavailable { gateway, cause, .. } => outcome.note(format!("{gateway}: {cause}")),
            }
        }
    }
}

/// Returns whether `event` is this gateway's reply to this fetch.
fn is_reply(event: &Event, gateway: &str, fetch: &Fetch) -> bool {
    match event {
        Event::Resent { gateway: sender, stream, slice, .. } => {
            sender == gateway
                && *stream == fetch.stream
                && slice.run == fetch.run
                && slice.start == fetch.start
        }
        Event::Unavailable { gateway: sender, fetch: refused, .. } => sender == gateway && refused == fetch,
    }
}
