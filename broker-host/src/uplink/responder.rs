//! Answers central's requests for catalogues and policies.
//!
//! Central repeats a request until it has the answer, and an answer may be large and may never get through.
//! So the answers to each distinct request are rate limited.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::control::link::message_id;
use weir_cdm::control::{self, Status};
use weir_cdm::frame;
use weir_mqtt::Publication;

use super::Elapsed;
use super::backoff::RateLimiter;
use super::route::Route;
use crate::gateway::Gateway;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    /// For the entries of a catalogue from number `first` on.
    Catalogue { stream: String, generation: u32, first: u32 },
    /// For the text of a stream's policy. With the checksum, a request for a changed policy is a new request.
    Policy { stream: String, checksum: u32 },
}

#[derive(Default)]
struct RequestState {
    limiter: RateLimiter,
    /// The id of the last answer, if that was a catalogue message.
    message_id: Option<i64>,
    /// Whether the request has come since the last answer.
    is_pending: bool,
}

/// The requests that are pending or were answered recently.
#[derive(Default)]
pub(super) struct Responder(BTreeMap<Request, RequestState>);

impl Responder {
    pub fn handle_request(&mut self, request: Request) {
        self.0.entry(request).or_default().is_pending = true;
    }

    /// Returns the stream and generation of the catalogue message that has this id.
    pub fn find_catalogue(&self, message_id: i64) -> Option<(String, u32)> {
        match self.0.iter().find(|(_, state)| state.message_id == Some(message_id))? {
            (Request::Catalogue { stream, generation, .. }, _) => Some((stream.clone(), *generation)),
            (Request::Policy { .. }, _) => None,
        }
    }

    /// Returns when each pending request may be answered, and when each other one is forgotten.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        self.0.values().map(|state| {
            if state.is_pending { state.limiter.allowed_at() } else { state.limiter.resets_at() }
        })
    }

    /// Returns the answers to the pending requests that may be answered now.
    pub fn poll(&mut self, gateway: &Gateway, route: &mut Route, now: Elapsed) -> Result<Vec<Publication>> {
        self.0.retain(|_, state| state.is_pending || now < state.limiter.resets_at());
        let mut messages = Vec::new();
        for (request, state) in &mut self.0 {
            if !state.is_pending || !state.limiter.allows(now) {
                continue;
            }
            let answer = match request {
                Request::Catalogue { stream, generation, first } => {
                    let catalogue = gateway.spool.catalogue(stream, *generation)?;
                    let additions = catalogue.since(catalogue.len().min(*first));
                    let message = frame::encode_catalogue(*generation, &additions);
                    // If central asks again, the last answer was lost, perhaps for its size.
                    if state.message_id.is_some() {
                        route.handle_lost(message.len().min(route.max_message_bytes()), now);
                    }
                    state.message_id = Some(message_id(&message));
                    if additions.entries.is_empty() {
                        Vec::new()
                    } else {
                        route.all_publications(stream, &message)
                    }
                }
                Request::Policy { stream, .. } => Vec::from_iter(policy_message(gateway, stream)),
            };
            state.is_pending = false;
            state.limiter.record(now, answer.iter().map(|message| message.payload.len()).sum());
            messages.extend(answer);
        }
        Ok(messages)
    }
}

/// Returns a message with a stream's policy as the user wrote it, or `None` if there is no such stream.
fn policy_message(gateway: &Gateway, stream: &str) -> Option<Publication> {
    let text = gateway.stream(stream)?.policy().own_text().into();
    let status = Status::Policy { stream: stream.into(), text };
    Some(Publication::new(control::status_topic(&gateway.id), control::encode(&status)))
}
