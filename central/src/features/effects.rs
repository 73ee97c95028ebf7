//! The features' shared outbox: messages to send, events, and a note of what has changed.
//!
//! Features append to it during a transaction. If the transaction fails, the hub rolls the outbox
//! back too, so nothing is ever sent about a write that was not committed.

use serde::{Deserialize, Serialize};
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::frame::Slice;
use weir_mqtt::Publication;

/// How a gateway answered a fetch, which is a request to send stored readings again in full detail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A frame of `bytes` bytes came for a slice (a range of a stream's messages) that the store already had.
    Resent { gateway: String, stream: String, slice: Slice, bytes: usize },
    /// The gateway cannot send what was asked for.
    Unavailable { gateway: String, fetch: Fetch, cause: String },
}

/// What gateways' messages and resyncs have changed in the store, so that only the tasks concerned are woken.
/// (A resync sets every gateway offline until it reports again, because messages may have been lost.)
/// Other writes need no flag, as the writer announces a change after each of its jobs.
/// A flag may be set though nothing has changed, but is never left unset after a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Frames, reports or gateways' states were stored, so answers and the fleet's status may differ.
    pub ingested: bool,
    /// Alarms wait to be published.
    pub alarms_added: bool,
    /// Credentials may have been revoked, so their connections have to be closed.
    pub credentials_revoked: bool,
}

/// What the features have to tell the rest of central.
#[derive(Default)]
pub(crate) struct Effects {
    pub outgoing: Vec<Publication>,
    pub events: Vec<Event>,
    pub changes: Changes,
}

/// The extent of the [`Effects`] before a transaction.
pub(crate) struct EffectsCheckpoint {
    outgoing: usize,
    events: usize,
    changes: Changes,
}

impl Effects {
    /// Queues a control message for a gateway.
    pub fn send(&mut self, gateway: &str, message: &Control) {
        self.outgoing.push(Publication::new(message.topic(gateway), control::encode(message)));
    }

    /// Queues an encoded answer on the topic where a gateway expects its acknowledgements.
    pub fn send_answer(&mut self, gateway: &str, payload: Vec<u8>) {
        self.outgoing.push(Publication::new(control::ack_topic(gateway), payload));
    }

    pub fn checkpoint(&self) -> EffectsCheckpoint {
        EffectsCheckpoint { outgoing: self.outgoing.len(), events: self.events.len(), changes: self.changes }
    }

    /// Drops all that was added since the checkpoint.
    pub fn roll_back(&mut self, checkpoint: EffectsCheckpoint) {
        self.outgoing.truncate(checkpoint.outgoing);
        self.events.truncate(checkpoint.events);
        self.changes = checkpoint.changes;
    }
}
