//! The messages that wait to be sent, and how they are packed into segments.

use std::collections::VecDeque;

use super::content::{Kind, Piece, encode_pieces, length_bytes};
use super::names::Names;
use crate::message::{Channel, Delivery, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, SendError};

/// What a waiting message counts as besides its bytes, so that empty messages are bounded too.
const ENTRY_BYTES: usize = 128;

pub struct Queue {
    urgent: Lane,
    ordinary: Lane,
    names: Names,
    /// A lane takes no message while this much waits behind its first one.
    max_waiting_bytes: usize,
}

/// The bytes of a new segment, and what its messages need.
pub struct Packed {
    pub bytes: Vec<u8>,
    /// Whether all of it belongs to lazy messages.
    pub is_lazy: bool,
    /// Whether it finishes a message that is not lazy.
    pub needs_ack: bool,
}

#[derive(Default)]
struct Lane {
    entries: VecDeque<Entry>,
    /// The bytes of all entries.
    bytes: usize,
    /// The bytes of the first entry that have been packed.
    offset: usize,
}

struct Entry {
    subject: Subject,
    bytes: Vec<u8>,
    is_lazy: bool,
}

enum Subject {
    Message(Channel),
    Name(String),
    Close,
}

impl Queue {
    pub fn new(max_waiting_bytes: usize) -> Self {
        Self {
            urgent: Lane::default(),
            ordinary: Lane::default(),
            names: Names::default(),
            max_waiting_bytes,
        }
    }

    pub fn push(&mut self, channel: &Channel, bytes: Vec<u8>, delivery: Delivery) -> Result<(), SendError> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(SendError::TooLarge(bytes.len()));
        }
        if matches!(channel, Channel::Stream(name) if name.is_empty() || name.len() > MAX_NAME_BYTES) {
            return Err(SendError::BadName);
        }
        let lane = if delivery == Delivery::Urgent { &mut self.urgent } else { &mut self.ordinary };
        let first_bytes = lane.entries.front().map_or(0, |first| first.bytes.len());
        if lane.memory_bytes() - first_bytes >= self.max_waiting_bytes {
            return Err(SendError::Full);
        }
        lane.bytes += bytes.len();
        let subject = Subject::Message(channel.clone());
        lane.entries.push_back(Entry { subject, bytes, is_lazy: delivery == Delivery::Lazy });
        Ok(())
    }

    /// Queues the end of the session. Nothing may be pushed afterwards.
    pub fn push_close(&mut self) {
        self.ordinary.entries.push_back(Entry { subject: Subject::Close, bytes: Vec::new(), is_lazy: false });
    }

    pub fn is_empty(&self) -> bool {
        self.urgent.entries.is_empty() && self.ordinary.entries.is_empty()
    }

    /// Returns the bytes that have not been packed yet.
    pub fn unsent_bytes(&self) -> usize {
        self.urgent.bytes - self.urgent.offset + self.ordinary.bytes - self.ordinary.offset
    }

    pub fn memory_bytes(&self) -> usize {
        self.urgent.memory_bytes() + self.ordinary.memory_bytes()
    }

    /// Packs a segment of at most `room` bytes. The queue must not be empty.
    pub fn pack(&mut self, mut room: usize) -> Packed {
        let mut pieces = Vec::new();
        let (mut is_lazy, mut needs_ack) = (true, false);
        loop {
            let lane = if self.urgent.entries.is_empty() { &mut self.ordinary } else { &mut self.urgent };
            let Some(kind) = lane.next_kind(&self.names) else { break };
            let entry = &lane.entries[0];
            let rest = &entry.bytes[lane.offset..];
            if room < kind.head_bytes() + rest.len().min(1) {
                break;
            }
            let length = rest.len().min(room - kind.head_bytes());
            let is_finished = length == rest.len();
            pieces.push(Piece { kind, bytes: rest[..length].to_vec(), is_finished });
            room = room.saturating_sub(kind.head_bytes() + length + length_bytes(length));
            is_lazy &= entry.is_lazy;
            needs_ack |= is_finished && !entry.is_lazy;
            if !is_finished {
                lane.offset += length;
            } else if let Some(Subject::Name(name)) = lane.pop() {
                self.names.add(name);
            }
        }
        Packed { bytes: encode_pieces(&pieces), is_lazy, needs_ack }
    }
}

impl Lane {
    fn memory_bytes(&self) -> usize {
        self.bytes + self.entries.len() * ENTRY_BYTES
    }

    /// Returns the kind of the next piece. If that is of a stream with no number, its name is put in front of it.
    fn next_kind(&mut self, names: &Names) -> Option<Kind> {
        Some(match &self.entries.front()?.subject {
            _ if self.offset > 0 => Kind::Continuation,
            Subject::Message(Channel::Status) => Kind::Plain,
            Subject::Message(Channel::Stream(name)) => match names.number(name) {
                Some(number) => Kind::Stream(number),
                None => {
                    let bytes = name.as_bytes().to_vec();
                    self.bytes += bytes.len();
                    self.entries.push_front(Entry {
                        subject: Subject::Name(name.clone()),
                        bytes,
                        is_lazy: true,
                    });
                    Kind::Name
                }
            },
            Subject::Name(_) => Kind::Name,
            Subject::Close => Kind::Close,
        })
    }

    fn pop(&mut self) -> Option<Subject> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.bytes.len();
        self.offset = 0;
        if self.entries.is_empty() {
            self.entries.shrink_to(4);
        }
        Some(entry.subject)
    }
}
