//! Making an answer narrower on request, with raw readings from the gateways' journals.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::decimal::Decimal;
use weir_query::Answer;

use super::Central;
use crate::api::DrillDown;
use crate::hub::Event;
use crate::refuse;

const MOST_SLICES: usize = 10_000;
/// Fetches under way at once.
const WINDOW: usize = 16;
/// How long the gateways may all stay silent.
const PATIENCE: Duration = Duration::from_secs(30);

impl Central {
    /// Fetches what makes the answer too wide and answers again, until that is of no more use.
    pub(super) async fn drill_down(
        self: &Arc<Self>,
        sql: &str,
        within: Decimal,
    ) -> Result<(Answer, DrillDown)> {
        if within < Decimal::ZERO {
            refuse!("within is a width, and cannot be negative");
        }
        let (mut report, mut tried) = (DrillDown::default(), BTreeSet::new());
        loop {
            let answer = self.queries.answer(sql, move |options| options.within = Some(within)).await?;
            let wanted: Vec<_> = answer
                .too_wide
                .iter()
                .filter(|&&wanted| tried.insert(wanted))
                .map(|wanted| (wanted.slice, wanted.series))
                .collect();
            if wanted.is_empty() {
                report.conclude(&answer, within);
                return Ok((answer, report));
            }
            let slices = tried.iter().map(|wanted| wanted.slice).collect::<BTreeSet<_>>().len();
            if slices > MOST_SLICES {
                refuse!(
                    "that would fetch {slices} slices, and one request may fetch {MOST_SLICES}; ask for a shorter time or a greater width"
                );
            }
            let plan = self.with_hub(|hub| hub.plan_fetches(wanted)).await?;
            plan.obstacles.into_iter().for_each(|obstacle| report.note(obstacle));
            self.fetch(plan.fetches.into(), &mut report).await?;
        }
    }

    async fn fetch(
        self: &Arc<Self>,
        mut unsent: VecDeque<(String, Fetch)>,
        report: &mut DrillDown,
    ) -> Result<()> {
        let (mut events, mut waiting, mut deadline) =
            (self.events.subscribe(), Vec::new(), Instant::now() + PATIENCE);
        loop {
            while let Some((gateway, fetch)) = unsent.pop_front_if(|_| waiting.len() < WINDOW) {
                let request = Control::Fetch(fetch.clone());
                let request = weir_mqtt::Publication::new(request.topic(&gateway), control::encode(&request));
                report.bytes += (request.topic.len() + request.payload.len()) as u64;
                self.outbox.send(request);
                waiting.push((gateway, fetch));
            }
            if waiting.is_empty() {
                return Ok(());
            }
            let event = match timeout_at(deadline, events.recv()).await {
                Ok(Ok(event)) => event,
                Ok(Err(RecvError::Lagged(_))) => continue,
                Ok(Err(RecvError::Closed)) | Err(_) => {
                    waiting.iter().for_each(|(gateway, _)| {
                        report.note(format!(
                            "{gateway} did not answer in {PATIENCE:?}; what it sends later is stored"
                        ))
                    });
                    return Ok(());
                }
            };
            let answers = |(gateway, fetch): &(String, Fetch)| match &event {
                Event::Resent { gateway: from, stream, slice, .. } => {
                    (gateway, &fetch.stream, fetch.run, fetch.start) == (from, stream, slice.run, slice.start)
                }
                Event::Unavailable { gateway: from, fetch: refused, .. } => {
                    (gateway, fetch) == (from, refused)
                }
            };
            let Some(index) = waiting.iter().position(answers) else { continue };
            waiting.swap_remove(index);
            deadline = Instant::now() + PATIENCE;
            match event {
                Event::Resent { bytes, .. } => {
                    (report.slices, report.bytes) = (report.slices + 1, report.bytes + bytes as u64)
                }
                Event::Unavailable { gateway, cause, .. } => report.note(format!("{gateway}: {cause}")),
            }
        }
    }
}
