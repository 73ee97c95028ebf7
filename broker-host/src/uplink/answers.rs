//! Answering central's requests for catalogues and policies, which central may repeat without end.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::control::link::message_id;
use weir_cdm::control::{self, Status};
use weir_cdm::frame;
use weir_mqtt::Publication;

use super::Elapsed;
use super::backoff::Throttle;
use super::route::Route;
use crate::Gateway;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    Catalogue { stream: String, generation: u32, first: u32 },
    Policy { stream: String, checksum: u32 },
}

#[derive(Default)]
struct Answered {
    throttle: Throttle,
    /// Of the last answer, if that was a catalogue message.
    message_id: Option<i64>,
    /// The request has come again, and waits for the throttle.
    is_wanted: bool,
}

#[derive(Default)]
pub struct Answers(BTreeMap<Request, Answered>);

impl Answers {
    pub fn handle_request(&mut self, request: Request) {
        self.0.entry(request).or_default().is_wanted = true;
    }

    /// Returns the stream and generation of the catalogue message that has this id.
    pub fn find_catalogue(&self, message_id: i64) -> Option<(String, u32)> {
        match self.0.iter().find(|(_, answered)| answered.message_id == Some(message_id))? {
            (Request::Catalogue { stream, generation, .. }, _) => Some((stream.clone(), *generation)),
            (Request::Policy { .. }, _) => None,
        }
    }

    pub fn poll(&mut self, gateway: &Gateway, route: &mut Route, now: Elapsed) -> Result<Vec<Publication>> {
        self.0.retain(|_, answered| answered.is_wanted || !answered.throttle.is_calm(now));
        let mut messages = Vec::new();
        for (request, answered) in &mut self.0 {
            if !answered.is_wanted || !answered.throttle.allows(now) {
                continue;
            }
            let answer = match request {
                Request::Catalogue { stream, generation, first } => {
                    let catalogue = gateway.spool.catalogue(stream, *generation)?;
                    let additions = catalogue.since(catalogue.len().min(*first));
                    let message = frame::encode_catalogue(*generation, &additions);
                    if answered.message_id.replace(message_id(&message)).is_some() {
                        route.handle_lost(message.len().min(route.limit()), now);
                    }
                    if additions.entries.is_empty() { Vec::new() } else { route.all(stream, &message) }
                }
                Request::Policy { stream, .. } => Vec::from_iter(describe(gateway, stream)),
            };
            answered.is_wanted = false;
            answered.throttle.record(now, answer.iter().map(|message| message.payload.len()).sum());
            messages.extend(answer);
        }
        Ok(messages)
    }
}

fn describe(gateway: &Gateway, stream: &str) -> Option<Publication> {
    let text = gateway.stream(stream)?.state().running.own_text().into();
    let status = Status::Policy { stream: stream.into(), text };
    Some(Publication::new(control::status_topic(&gateway.id), control::encode(&status)))
}
