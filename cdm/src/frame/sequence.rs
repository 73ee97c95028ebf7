//! Writes and reads the messages of one stream as they cross a link that loses nothing, such as a file.

use std::collections::BTreeMap;

use super::catalogue::Catalogue;
use super::chain::{Chain, ChainError, chain_link, is_chainable};
use super::jitter::TimedFrame;
use super::message::open;
use super::model::{Ack, Additions, Envelope, Tombstone};

/// A sender on a healthy link asks for an answer with one in so many frames.
pub const FRAMES_PER_ACK: u32 = 32;

/// Turns a stream's frames into the messages that a gateway sends on a perfect link.
#[derive(Clone, Debug, Default)]
pub struct ChainWriter {
    chain: Chain,
    /// The frames since the last one that asked for an answer.
    unanswered: u32,
}

impl ChainWriter {
    /// Returns the message for a frame that stands alone. The catalogue must hold the frame's additions. A
    /// revision, and a message that is not chainable or cannot be read, is returned as it is.
    pub fn write(&mut self, bytes: &[u8], catalogue: &Catalogue) -> Vec<u8> {
        let timed = is_chainable(bytes).then(|| TimedFrame::decode_known(bytes, catalogue).ok()).flatten();
        let Some(timed) = timed.filter(|timed| !timed.frame.header.revision) else { return bytes.to_vec() };
        self.unanswered += 1;
        let ack = if self.unanswered == FRAMES_PER_ACK || timed.frame.header.slice.last {
            self.unanswered = 0;
            Ack::AtOnce
        } else {
            Ack::Lazy
        };
        self.chain.encode(&timed, catalogue, ack)
    }
}

/// A message of a `cdm/` topic, decoded.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "nearly every message is a frame")]
pub enum Message {
    /// A frame. Its ids belong to the reader's catalogue of its generation.
    Frame(TimedFrame),
    /// A notice of lost slices.
    Tombstone(Tombstone),
    /// Catalogue entries that were sent on their own. The reader has added them to its catalogue.
    Catalogue {
        /// The catalogue that the entries belong to.
        generation: u32,
        /// The entries.
        additions: Additions,
    },
}

/// Reads one stream's messages in the order in which they were sent, and keeps its catalogues and its chain.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    chain: Chain,
    catalogues: BTreeMap<u32, Catalogue>,
}

impl Reader {
    /// Reads the next message, of any version and form.
    pub fn read(&mut self, bytes: &[u8]) -> Result<Message, ChainError> {
        let is_chained = chain_link(bytes).is_some();
        let envelope = if is_chained { self.chain.open(bytes)? } else { open(bytes)? };
        Ok(match envelope {
            Envelope::Frame { generation, .. } => {
                let catalogue = self.catalogues.entry(generation).or_default();
                Message::Frame(if is_chained {
                    self.chain.decode(bytes, catalogue)?
                } else {
                    TimedFrame::decode(bytes, catalogue)?
                })
            }
            Envelope::Tombstone(tombstone) => Message::Tombstone(tombstone),
            Envelope::Catalogue { generation, additions } => {
                self.catalogue_mut(generation).extend(&additions)?;
                Message::Catalogue { generation, additions }
            }
        })
    }

    /// Returns the catalogue of a generation. There is one for every frame that has been read.
    pub fn catalogue(&self, generation: u32) -> Option<&Catalogue> {
        self.catalogues.get(&generation)
    }

    /// Returns the catalogue of a generation, so that entries that came another way can be added.
    pub fn catalogue_mut(&mut self, generation: u32) -> &mut Catalogue {
        self.catalogues.entry(generation).or_default()
    }
}
