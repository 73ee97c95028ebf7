//! What the two ends of a session have in common: reliable, ordered messages within encrypted datagrams.
//!
//! Messages wait in a [`Queue`], which packs them into numbered segments. A datagram holds at most one segment,
//! which the [`Sender`] keeps until it is acknowledged. The other end's [`Receiver`] turns segments back into
//! messages. This module decides what goes into each datagram, and when an acknowledgement is owed.

mod cipher;
mod congestion;
mod content;
mod names;
mod queue;
mod receiver;
mod round_trip;
mod sender;

use std::time::Duration;

pub use self::cipher::{Cipher, Opened};
pub use self::content::Violation;
use self::content::{Content, Receipt};
pub use self::queue::Queue;
pub use self::receiver::Item;
use self::receiver::Receiver;
use self::round_trip::RoundTrip;
use self::sender::Sender;
use crate::overhead::EMPTY_DATAGRAM_BYTES;
use crate::time::{Time, after, between, earliest};
use crate::traffic::Traffic;

/// How long an acknowledgement waits for an answer to travel with.
pub const ACK_DELAY: Duration = Duration::from_millis(300);
/// A receipt that leaves within this time of the newest packet's arrival measures a round trip.
const MAX_PROMPT_DELAY: Duration = Duration::from_millis(10);
/// A segment with more than this many datagrams waiting behind it is part of a backlog, and is acknowledged.
const MAX_UNASKED_BACKLOG: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

pub struct Connection {
    role: Role,
    datagram_bytes: usize,
    pub cipher: Cipher,
    pub queue: Queue,
    pub sender: Sender,
    pub receiver: Receiver,
    owed: Owed,
    newest_received_at: Time,
    latest_sent_at: Time,
}

/// The acknowledgement that the other end is owed.
#[derive(Default)]
struct Owed {
    /// When it goes, if no segment has carried it by then.
    deadline: Option<Time>,
    /// Whether it has to be a receipt.
    is_receipt: bool,
    /// Whether it answers a probe.
    answers_probe: bool,
}

/// What a datagram brought.
pub struct Received {
    pub items: Vec<Item>,
    pub asks: bool,
    pub has_segment: bool,
    pub has_receipt: bool,
    /// Whether it acknowledged, brought or announced a segment for the first time.
    pub is_progress: bool,
}

/// A datagram to send.
pub struct Outgoing {
    pub bytes: Vec<u8>,
    pub asks: bool,
}

/// The datagram that is due is larger than the caller allows.
pub struct OverLimit;

impl Connection {
    pub fn new(
        now: Time,
        role: Role,
        cipher: Cipher,
        queue: Queue,
        datagram_bytes: usize,
        handshake_time: Duration,
    ) -> Self {
        Self {
            role,
            datagram_bytes,
            cipher,
            queue,
            sender: Sender::new(now, datagram_bytes, RoundTrip::from_handshake(handshake_time)),
            receiver: Receiver::default(),
            owed: Owed::default(),
            newest_received_at: now,
            latest_sent_at: now,
        }
    }

    pub fn latest_sent_at(&self) -> Time {
        self.latest_sent_at
    }

    pub fn owes_ack(&self) -> bool {
        self.owed.deadline.is_some()
    }

    pub fn memory_bytes(&self) -> usize {
        self.queue.memory_bytes() + self.sender.memory_bytes() + self.receiver.memory_bytes()
    }

    pub fn handle(&mut self, now: Time, opened: &Opened) -> Result<Received, Violation> {
        let content = Content::parse(&opened.content)?;
        let mut is_acknowledged = false;
        // Only the newest acknowledgement is sure to lie within the window, which its few bits rely on.
        if opened.is_newest {
            self.newest_received_at = now;
            is_acknowledged =
                self.sender.handle_ack(now, content.ack, content.receipt, self.cipher.next_packet())?;
        }
        let had_gap = self.receiver.has_gap();
        let mut items = Vec::new();
        let is_news = self.receiver.handle(content.sequence, content.segment, &mut items)?;
        self.schedule_ack(now, &content, had_gap, is_news);
        if self.role == Role::Server && opened.is_newest {
            self.pursue_unacknowledged(now);
        }
        Ok(Received {
            items,
            asks: content.asks,
            has_segment: !content.segment.is_empty(),
            has_receipt: content.receipt.is_some(),
            is_progress: is_acknowledged || is_news,
        })
    }

    /// An empty datagram that neither asks nor shows a new gap is never answered, so answers cannot go in circles.
    fn schedule_ack(&mut self, now: Time, content: &Content<'_>, had_gap: bool, is_news: bool) {
        let is_check_in = self.role == Role::Server && content.receipt.is_none();
        let is_probe = content.asks && content.segment.is_empty() && !is_check_in;
        let shows_gap = self.receiver.has_gap() && (content.asks || is_news);
        if is_probe || shows_gap || (had_gap && content.asks) {
            self.owed.deadline = Some(now);
            self.owed.is_receipt = true;
            self.owed.answers_probe |= is_probe;
        } else if content.asks {
            // The second of two datagrams that ask is acknowledged at once, which keeps a backlog moving.
            self.owed.deadline = Some(if self.owes_ack() { now } else { after(now, ACK_DELAY) });
        }
    }

    /// Central has no timer for its segments, so it looks at them when the gateway has been heard. Where it
    /// cannot tell whether one is lost, it sends an empty datagram, whose sequence number shows the gateway any gap.
    fn pursue_unacknowledged(&mut self, now: Time) {
        if self.sender.repeat_overdue(now)
            && between(self.latest_sent_at, now) > self.sender.timeout() + ACK_DELAY
        {
            self.owed.deadline.get_or_insert(after(now, ACK_DELAY));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        earliest([
            self.owed.deadline,
            self.sender.loss_deadline(),
            self.sender.release(!self.queue.is_empty()),
        ])
    }

    /// Returns the datagram that is due, if it has at most `limit` bytes.
    pub fn poll(
        &mut self,
        now: Time,
        limit: usize,
        traffic: &mut Traffic,
    ) -> Result<Option<Outgoing>, OverLimit> {
        self.sender.detect_losses(now, self.cipher.next_packet());
        let receipt = (self.owed.is_receipt || self.receiver.has_gap()).then(|| self.receipt(now));
        let receipt_bytes = receipt.map_or(0, Receipt::encoded_bytes);
        let room = self.datagram_bytes - EMPTY_DATAGRAM_BYTES - receipt_bytes;

        if self.sender.release(!self.queue.is_empty()).is_some_and(|release| release <= now) {
            if self.sender.due().is_none() {
                self.sender.push(self.queue.pack(room));
            }
            // A repeated segment may leave no room for a receipt. One that is owed then goes first, by itself.
            let has_room = self.sender.due().is_some_and(|due| due.bytes.len() <= room);
            if has_room || !self.owed.is_receipt {
                return self.seal_segment(now, receipt.filter(|_| has_room), limit, traffic).map(Some);
            }
        }
        if self.owed.deadline.is_none_or(|deadline| deadline > now) {
            return Ok(None);
        }
        if EMPTY_DATAGRAM_BYTES + receipt_bytes > limit {
            return Err(OverLimit);
        }
        // Asking keeps the gateway's timer running while central has more for it.
        let has_more = self.sender.in_flight() > 0 || self.sender.due().is_some() || !self.queue.is_empty();
        let asks = self.role == Role::Server && self.owed.answers_probe && has_more;
        Ok(Some(self.seal_empty(now, asks, receipt)))
    }

    /// Returns an empty datagram that asks for a receipt, and holds one.
    pub fn probe(&mut self, now: Time) -> Outgoing {
        self.seal_empty(now, true, Some(self.receipt(now)))
    }

    /// Returns the smallest datagram there is, which holds only the acknowledgement.
    pub fn bare(&mut self, now: Time, asks: bool) -> Outgoing {
        self.seal_empty(now, asks, None)
    }

    fn receipt(&self, now: Time) -> Receipt {
        Receipt {
            packet_end: self.cipher.received_end() as u16,
            is_prompt: between(self.newest_received_at, now) <= MAX_PROMPT_DELAY,
            held: self.receiver.held(),
        }
    }

    fn seal_segment(
        &mut self,
        now: Time,
        receipt: Option<Receipt>,
        limit: usize,
        traffic: &mut Traffic,
    ) -> Result<Outgoing, OverLimit> {
        let due = self.sender.due().expect("a segment was due or has been packed");
        if EMPTY_DATAGRAM_BYTES + receipt.map_or(0, Receipt::encoded_bytes) + due.bytes.len() > limit {
            return Err(OverLimit);
        }
        let packet = self.cipher.next_packet();
        let backlog = due.following + self.queue.unsent_bytes().div_ceil(self.datagram_bytes);
        // The gateway has to know that its first datagram has opened the session, and that a gap is filled.
        let client_insists = self.role == Role::Client && (packet == 0 || due.is_repeat);
        let asks = due.needs_ack || backlog > MAX_UNASKED_BACKLOG || client_insists;
        if due.is_repeat {
            traffic.resent_datagrams += 1;
        }
        let content =
            Content { sequence: due.sequence, ack: self.receiver.ack(), asks, receipt, segment: due.bytes };
        let bytes = self.cipher.seal(&content.encode());
        self.sender.handle_segment_sent(now, packet, asks);
        self.handle_sent(now, receipt.is_some());
        Ok(Outgoing { bytes, asks })
    }

    fn seal_empty(&mut self, now: Time, asks: bool, receipt: Option<Receipt>) -> Outgoing {
        let sequence = self.sender.next_sequence();
        let content = Content { sequence, ack: self.receiver.ack(), asks, receipt, segment: &[] };
        self.sender.handle_empty_sent(now, self.cipher.next_packet());
        self.handle_sent(now, receipt.is_some());
        Outgoing { bytes: self.cipher.seal(&content.encode()), asks }
    }

    fn handle_sent(&mut self, now: Time, has_receipt: bool) {
        self.latest_sent_at = now;
        if has_receipt || !self.owed.is_receipt {
            self.owed = Owed::default();
        }
    }
}
