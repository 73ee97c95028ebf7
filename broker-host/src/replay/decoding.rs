//! Runs a stream's decoder, the module that reads payloads for the relay, on each batch of a slice's messages.

use std::sync::Arc;

use crate::host::{Decoded, FailedCall, Message, Module};

/// A batch ends once its rows and states take this many bytes.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A decoder, with its state after the last message that the relay has taken.
pub(super) struct Decoding {
    /// With `None`, every message is rejected.
    pub module: Option<Arc<Module>>,
    pub state: Vec<u8>,
}

impl Decoding {
    /// Decodes messages from the front until the batch is full or the decoder fails, and returns that failure too.
    /// The state stays as it is until [`Decoding::handle_taken`], because the relay may take only some of the batch.
    pub fn decode(&self, messages: &[Message<'_>]) -> (Vec<Decoded>, Option<FailedCall>) {
        let mut batch: Vec<Decoded> = Vec::new();
        let mut latest_state = None;
        let mut bytes = 0;
        for message in messages {
            let state =
                latest_state.and_then(|index: usize| batch[index].state.as_ref()).unwrap_or(&self.state);
            let outcome = match &self.module {
                Some(module) => module.decode(message, state),
                None => Ok(Decoded::rejected(
                    message,
                    "the stream has no decoder, and no room to keep waiting for one",
                )),
            };
            let decoded = match outcome {
                Ok(decoded) => decoded,
                Err(failure) => return (batch, Some(failure)),
            };
            if let Some(state) = &decoded.state {
                latest_state = Some(batch.len());
                bytes += state.len();
            }
            bytes += decoded.envelope.len();
            batch.push(decoded);
            if bytes >= MAX_BATCH_BYTES {
                break;
            }
        }
        (batch, None)
    }

    /// Moves the state on past the messages that the relay has taken.
    pub fn handle_taken(&mut self, taken: impl Iterator<Item = Decoded>) {
        if let Some(state) = taken.filter_map(|decoded| decoded.state).last() {
            self.state = state;
        }
    }
}
