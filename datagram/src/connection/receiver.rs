//! Puts segments in order, and joins their pieces into messages.

use std::collections::BTreeMap;

use super::cipher::REPLAY_WINDOW;
use super::content::{Kind, Violation, WINDOW, take_piece};
use super::names::Names;
use crate::message::{Channel, MAX_MESSAGE_BYTES, MAX_NAME_BYTES};

/// An urgent message can interrupt an ordinary one, and nothing can interrupt that.
const MAX_UNFINISHED: usize = 2;

// A segment's number is at most a window ahead of the next one expected. It is less than a window and a replay
// window behind it, because older packets are dropped. So its low eight bits always identify it.
const _: () = assert!(2 * WINDOW as u64 + REPLAY_WINDOW <= 256);

/// What the other end has sent, in order.
pub enum Item {
    Message(Channel, Vec<u8>),
    Close,
}

#[derive(Default)]
pub struct Receiver {
    /// The number of the first segment that is missing.
    next: u64,
    /// The number of segments that are known to exist.
    known_end: u64,
    /// The segments that have arrived after a gap.
    held: BTreeMap<u64, Vec<u8>>,
    unfinished: Vec<Unfinished>,
    names: Names,
}

struct Unfinished {
    subject: Subject,
    bytes: Vec<u8>,
}

enum Subject {
    Message(Channel),
    Name,
    Close,
}

impl Receiver {
    /// Returns the low bits of the number of the first missing segment.
    pub fn ack(&self) -> u8 {
        self.next as u8
    }

    pub fn has_gap(&self) -> bool {
        self.known_end > self.next
    }

    pub fn is_within_message(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Returns the bitmap for a receipt.
    pub fn held(&self) -> u64 {
        self.held.keys().map(|number| 1 << (number - self.next - 1)).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        let held: usize = self.held.values().map(Vec::len).sum();
        held + self.unfinished.iter().map(|message| message.bytes.capacity()).sum::<usize>()
    }

    /// Takes a datagram's segment, which may be empty, and adds what it completes to `items`. Returns whether
    /// the datagram brought a new segment or showed that one exists.
    pub fn handle(&mut self, sequence: u8, segment: &[u8], items: &mut Vec<Item>) -> Result<bool, Violation> {
        let ahead = usize::from(sequence.wrapping_sub(self.next as u8));
        if ahead > WINDOW {
            return Ok(false);
        }
        let number = self.next + ahead as u64;
        if segment.is_empty() {
            let is_news = number > self.known_end;
            self.known_end = self.known_end.max(number);
            return Ok(is_news);
        }
        if ahead == WINDOW {
            return Err(Violation);
        }
        self.known_end = self.known_end.max(number + 1);
        let is_new = self.held.insert(number, segment.to_vec()).is_none();
        while let Some(segment) = self.held.remove(&self.next) {
            self.next += 1;
            self.read_pieces(&segment, items)?;
        }
        Ok(is_new)
    }

    fn read_pieces(&mut self, mut rest: &[u8], items: &mut Vec<Item>) -> Result<(), Violation> {
        while !rest.is_empty() {
            let piece = take_piece(&mut rest)?;
            let mut message = self.begin_or_continue(piece.kind)?;
            message.extend(piece.bytes)?;
            match message.subject {
                _ if !piece.is_finished => self.unfinished.push(message),
                Subject::Message(channel) => items.push(Item::Message(channel, message.bytes)),
                Subject::Name if message.bytes.is_empty() => return Err(Violation),
                Subject::Name => self.names.add(String::from_utf8(message.bytes).map_err(|_| Violation)?),
                Subject::Close => items.push(Item::Close),
            }
        }
        Ok(())
    }

    fn begin_or_continue(&mut self, kind: Kind) -> Result<Unfinished, Violation> {
        let subject = match kind {
            Kind::Continuation => return self.unfinished.pop().ok_or(Violation),
            _ if self.unfinished.len() == MAX_UNFINISHED => return Err(Violation),
            Kind::Plain => Subject::Message(Channel::Status),
            Kind::Stream(number) => {
                Subject::Message(Channel::Stream(self.names.name(number).ok_or(Violation)?.to_owned()))
            }
            Kind::Name => Subject::Name,
            Kind::Close if self.is_within_message() => return Err(Violation),
            Kind::Close => Subject::Close,
        };
        Ok(Unfinished { subject, bytes: Vec::new() })
    }
}

impl Unfinished {
    fn extend(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        let limit = match self.subject {
            Subject::Message(_) => MAX_MESSAGE_BYTES,
            Subject::Name => MAX_NAME_BYTES,
            Subject::Close => 0,
        };
        let length = self.bytes.len() + bytes.len();
        if length > limit {
            return Err(Violation);
        }
        // The buffer doubles as usual, but never beyond the limit.
        if length > self.bytes.capacity() {
            self.bytes.reserve_exact((2 * self.bytes.len()).clamp(length, limit) - self.bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}
