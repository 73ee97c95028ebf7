//! Runs a stream's decoder, the module that reads payloads for the relay, on each batch of a slice's messages.

use std::sync::Arc;

use weir_cdm::policy::Policy;
use wildmatch::WildMatch;

use crate::host::{Decoded, FailedCall, Message, Module};

/// Bounds the time for which a slow decoder keeps its worker from commands and throttling.
const MAX_BATCH_MESSAGES: usize = 16;
/// A batch ends once its rows and states take this many bytes.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A decoder, with its state after the last message that the relay has taken.
pub(crate) struct Decoding {
    /// With `None`, every message is rejected.
    module: Option<Arc<Module>>,
    pub state: Vec<u8>,
    excluded_topics: Vec<WildMatch>,
}

impl Decoding {
    /// `policy` is the text of the stream's.
    pub fn new(module: Option<Arc<Module>>, state: &[u8], policy: &str) -> Self {
        let globs =
            Policy::from_toml(policy).ok().and_then(|policy| policy.exclude_topics).map(|globs| globs.0);
        let excluded_topics = globs.iter().flatten().map(|glob| WildMatch::new(glob)).collect();
        Self { module, state: state.into(), excluded_topics }
    }

    /// Decodes messages from the front until the batch is full or the decoder fails, and returns that failure too.
    /// The state stays as it is until [`Decoding::handle_taken`], because the relay may take only some of the batch.
    pub fn decode(&self, messages: &[Message<'_>]) -> (Vec<Decoded>, Option<FailedCall>) {
        let mut batch: Vec<Decoded> = Vec::new();
        let mut latest_state = None;
        let mut bytes = 0;
        for message in messages.iter().take(MAX_BATCH_MESSAGES) {
            let state =
                latest_state.and_then(|index: usize| batch[index].state.as_ref()).unwrap_or(&self.state);
            let is_excluded = self.excluded_topics.iter().any(|glob| glob.matches(message.topic));
            let outcome = match &self.module {
                _ if is_excluded => Ok(Decoded::default()),
                Some(module) => module.decode(message, state),
                None => Ok(Decoded::rejected(
                    message,
                    "the stream has no decoder, and cannot keep the message until it has one",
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
