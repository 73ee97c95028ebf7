//! The relay's state machine: messages are pushed in, and cuts take frames out.
//!
//! [`intake`] files each row in its device's [`log`], under the ids of the [`registry`]. At a
//! [`cut`] the logs are merged into groups, and what has to outlive the slice goes into the [`state`].

mod alarms;
mod announce;
mod cut;
mod describe;
mod habits;
mod heartbeat;
mod intake;
mod log;
mod registry;
mod repeats;
mod retained;
mod room;
mod state;

use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use crate::decoded::{Decoded, Decoder, Event, Message};
use alarms::Throttle;
use announce::Wire;
use intake::Events;
pub use intake::MAX_EVENTS;
pub use registry::MAX_NAME_BYTES;
use registry::Registry;
use repeats::Repeats;
pub(crate) use room::block_bytes;

/// Turns one stream's messages into frames. Its output depends on nothing but its input.
pub struct Relay<D> {
    policy: Policy,
    decoder: D,
    decoded: Decoded,
    registry: Registry,
    repeats: Repeats,
    wire: Wire,
    throttle: Throttle,
    /// The watermark of the last frame, kept only under a heartbeat.
    last_sent: Option<Time>,
    /// The state as the host has it.
    saved: Vec<u8>,
    ledger: Ledger,
    last_warning: Option<Time>,
    /// The present row's device, kept so that looking it up allocates nothing.
    key: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// If fewer than were given, the slice is full. At least one is taken after a cut.
    pub taken: u32,
    /// The earliest time of the readings that wait for a frame.
    pub earliest: Option<Time>,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CutRequest {
    pub run: u32,
    pub start: u64,
    pub length: u64,
    pub last: bool,
    /// Whole milliseconds.
    pub watermark: Time,
    /// The cut ends a period, at the watermark.
    pub periodic: bool,
    /// Messages of the slice that the host kept from the relay.
    pub rejected: u64,
    pub quarantined: u64,
    pub shed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CutResult {
    pub frame: Vec<u8>,
    /// What [`Relay::open`] needs to go on from here, unless it is unchanged.
    pub state: Option<Vec<u8>>,
    /// The earliest time of the readings held back.
    pub earliest: Option<Time>,
}

impl<D: Decoder> Relay<D> {
    /// `state` is empty at first. If `generation` is not its own, the catalogue is begun anew.
    pub fn open(policy_toml: &str, state: &[u8], generation: u32) -> Result<Self, String> {
        let policy = Policy::from_toml(policy_toml).map_err(|error| error.to_string())?;
        let carried = state::read(state, &policy, generation)?;
        Ok(Self {
            decoder: D::open(&policy, &carried.decoder)?,
            policy,
            decoded: Decoded::default(),
            registry: carried.registry,
            repeats: carried.repeats,
            wire: carried.wire,
            throttle: carried.throttle,
            last_sent: carried.last_sent,
            saved: state.to_vec(),
            ledger: Ledger::default(),
            last_warning: None,
            key: Vec::new(),
        })
    }

    pub fn push<'a>(&mut self, messages: impl IntoIterator<Item = Message<'a>>) -> Progress {
        let (mut taken, mut events) = (0, Events::default());
        for message in messages {
            if self.ledger.messages() > 0 && !self.registry.room.may_take(message.payload.len()) {
                break;
            }
            self.take(&message, &mut events);
            taken += 1;
        }
        Progress { taken, earliest: self.registry.earliest, events: events.into_list() }
    }

    /// Ends the slice. Only a periodic cut under a heartbeat may give nothing, and it then changes nothing.
    pub fn cut(&mut self, request: &CutRequest) -> Option<CutResult> {
        if heartbeat::may_wait(&self.policy, &self.registry, &self.wire, self.last_sent, request) {
            return None;
        }
        let ledger = std::mem::take(&mut self.ledger);
        let frame = cut::frame(&self.policy, &mut self.registry, &mut self.wire, request, ledger);
        self.last_sent = self.policy.heartbeat.map(|_| request.watermark);
        self.repeats.expire(&self.policy);
        let state = state::write(
            &self.registry,
            &self.repeats,
            &self.wire,
            self.last_sent,
            &self.decoder.state(),
            &self.throttle,
        );
        let changed = state != self.saved;
        self.saved = state;
        Some(CutResult {
            frame,
            state: changed.then(|| self.saved.clone()),
            earliest: self.registry.earliest,
        })
    }

    /// How the message is read, as JSON. It adds to no frame, but the decoder may learn from it.
    pub fn describe(&mut self, message: &Message<'_>) -> String {
        self.decoded.clear();
        match self.decoder.decode(message, &mut self.decoded) {
            Ok(()) => describe::readings(&self.decoded),
            Err(rejection) => describe::rejection(&rejection.0),
        }
    }
}
