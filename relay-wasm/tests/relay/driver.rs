//! Drives a relay with any decoder, and keeps its carried state and catalogue as a gateway and central would.

use serde_json::Value;
use weir_cdm::cause::CauseCounts;
use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::time::{SECOND, Time};
use weir_relay::{CutRequest, Decoder, Event, Message, Relay};

/// 2026-03-10T09:00:00Z
pub const START: Time = 1_773_133_200 * SECOND;

pub struct Driver<D> {
    relay: Relay<D>,
    policy: String,
    state: Vec<u8>,
    generation: u32,
    position: u64,
    pub catalogue: Catalogue,
    pub events: Vec<Event>,
}

/// Returns a message that arrives this many seconds after [`START`].
pub fn message<'a>(topic: &'a str, second: i64, payload: &'a str) -> Message<'a> {
    Message { topic, payload: payload.as_bytes(), arrival: START + second * SECOND, retain: false }
}

impl<D: Decoder> Driver<D> {
    /// `keys` are further lines of the policy.
    pub fn new(topic: &str, keys: &str) -> Self {
        let policy = format!("name = 'test'\ntopic = '{topic}'\n{keys}");
        Self {
            relay: Relay::open(&policy, &[], 1).unwrap(),
            policy,
            state: Vec::new(),
            generation: 1,
            position: 0,
            catalogue: Catalogue::default(),
            events: Vec::new(),
        }
    }

    pub fn push(&mut self, message: Message<'_>) {
        let progress = self.relay.push([message]);
        assert_eq!(progress.taken, 1);
        self.events.extend(progress.events);
    }

    pub fn describe(&mut self, message: Message<'_>) -> Value {
        serde_json::from_str(&self.relay.describe(&message)).unwrap()
    }

    /// Sends everything, and returns the frame with the slice's counts by cause.
    pub fn cut(&mut self) -> (Frame, CauseCounts) {
        let causes = self.relay.causes().clone();
        let request =
            CutRequest { start: self.position, length: 1, watermark: START, ..CutRequest::default() };
        self.position += 1;
        let result = self.relay.cut(&request).unwrap();
        if let Some(state) = result.state {
            self.state = state;
        }
        (Frame::decode(&result.frame, &mut self.catalogue).unwrap(), causes)
    }

    /// Opens the relay again from the state of its last cut.
    pub fn reopen(&mut self) {
        self.relay = Relay::open(&self.policy, &self.state, self.generation).unwrap();
    }

    /// Opens the relay again with an empty catalogue, as a restart of the gateway does.
    pub fn begin_generation(&mut self) {
        self.generation += 1;
        self.catalogue = Catalogue::default();
        self.reopen();
    }

    pub fn warnings(&self) -> Vec<&str> {
        let advice = self.events.iter().filter_map(|event| match event {
            Event::Warning { advice, .. } => Some(advice.as_str()),
            _ => None,
        });
        advice.collect()
    }
}

/// Returns the name and count of each cause that has occurred.
pub fn named(causes: &CauseCounts) -> Vec<(&'static str, u64)> {
    causes.iter().map(|(cause, count)| (cause.name(), count)).collect()
}
