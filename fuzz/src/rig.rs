//! A relay whose every frame has to decode and to account for the messages of its slice.

use serde::Deserialize;
use serde_bytes::ByteBuf;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, MILLISECOND, Time};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

pub struct Rig<'a> {
    text: &'a str,
    pub policy: Policy,
    relay: Relay<BuiltIn>,
    pub state: Vec<u8>,
    generation: u32,
    catalogue: Catalogue,
    start: u64,
    messages: u64,
}

impl<'a> Rig<'a> {
    pub fn open(text: &'a str, state: &[u8], generation: u32) -> Option<Self> {
        Some(Self {
            relay: Relay::open(text, state, generation).ok()?,
            text,
            policy: Policy::from_toml(text).unwrap(),
            state: state.to_vec(),
            generation,
            catalogue: catalogue_in(state, generation),
            start: 0,
            messages: 0,
        })
    }

    /// As a gateway does, it passes over other streams' topics and cuts a slice that is full.
    pub fn push(&mut self, message: Message<'_>) {
        if !self.policy.topic.matches(message.topic) {
            return;
        }
        if self.relay.push([message]).taken == 0 {
            self.cut(message.arrival, false);
            assert_eq!(self.relay.push([message]).taken, 1);
        }
        self.messages += 1;
    }

    /// Says whether there was a frame.
    pub fn cut(&mut self, now: Time, periodic: bool) -> bool {
        let watermark = time::floor(now, if periodic { self.policy.period.nanos() } else { MILLISECOND });
        let (start, length) = (self.start, self.messages + 1);
        let request = CutRequest { run: 1, start, length, watermark, periodic, ..CutRequest::default() };
        let Some(result) = self.relay.cut(&request) else {
            assert!(periodic && self.policy.heartbeat.is_some());
            return false;
        };
        let frame = Frame::decode(&result.frame, &mut self.catalogue).unwrap();
        assert_eq!(frame.header.ledger.messages(), self.messages);
        (self.start, self.messages) = (start + length, 0);
        if let Some(state) = result.state {
            self.state = state;
        }
        // A revision leaves out the hints that central has from the slice's own frame.
        if frame.header.revision {
            self.catalogue = catalogue_in(&self.state, self.generation);
        }
        true
    }

    /// Goes on from the state of the last cut.
    pub fn restart(&mut self, new_generation: bool) {
        if new_generation {
            (self.generation, self.catalogue) = (self.generation + 1, Catalogue::default());
        }
        self.relay = Relay::open(self.text, &self.state, self.generation).unwrap();
    }
}

/// What central would have from the frames that led to a state.
fn catalogue_in(state: &[u8], generation: u32) -> Catalogue {
    #[derive(Default, Deserialize)]
    struct State {
        generation: u32,
        catalogue: Vec<ByteBuf>,
    }

    let state: State = ciborium::from_reader(state).unwrap_or_default();
    let mut catalogue = Catalogue::default();
    for message in state.catalogue.iter().filter(|_| state.generation == generation) {
        if let Envelope::Catalogue { additions, .. } = frame::open(message).unwrap() {
            catalogue.extend(&additions).unwrap();
        }
    }
    catalogue
}
