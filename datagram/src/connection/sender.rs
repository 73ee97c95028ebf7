//! The segments that are not acknowledged yet, and the detection of their loss.
//!
//! A segment is sent again only on evidence that it is missing, and never because a timer ran out.

use std::collections::VecDeque;
use std::time::Duration;

use super::congestion::Congestion;
use super::content::{ACK_MASK, Receipt, Violation, WINDOW};
use super::queue::Packed;
use super::round_trip::RoundTrip;
use crate::overhead::{EMPTY_DATAGRAM_BYTES, MAX_LAZY_DATAGRAMS};
use crate::time::{Time, after, between};

/// The window collapses when one segment has been lost this often.
const MAX_ATTEMPTS_AT_FULL_WINDOW: u32 = 4;
/// After a pause of this length, what was learnt about the path's capacity is dropped.
const MIN_PAUSE: Duration = Duration::from_secs(10);
/// No datagram, nor the one that acknowledges it, is taken to be on its way for longer than this or two timeouts.
const MAX_TRANSIT: Duration = Duration::from_secs(120);

pub struct Sender {
    datagram_bytes: usize,
    /// The number of the first of `segments`.
    first: u64,
    segments: VecDeque<Segment>,
    /// One more than the highest packet number that a receipt has named.
    receipted_end: u64,
    /// The latest packet without a segment, which a receipt may name.
    latest_empty: Option<Sent>,
    latest_segment_at: Time,
    congestion: Congestion,
    pub round_trip: RoundTrip,
}

struct Segment {
    packed: Packed,
    state: State,
    attempts: u32,
    /// Its latest transmission.
    sent: Sent,
    /// Whether any transmission asked for an acknowledgement.
    has_asked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It is new or lost.
    Due,
    Sent,
    /// It has arrived after a gap.
    Held,
}

#[derive(Clone, Copy, Default)]
struct Sent {
    packet: u64,
    at: Time,
}

/// The segment that is to be sent next.
pub struct Due<'a> {
    pub sequence: u8,
    pub bytes: &'a [u8],
    pub is_repeat: bool,
    /// Whether its messages or the windows call for an acknowledgement.
    pub needs_ack: bool,
    /// The number of segments that are due after it.
    pub following: usize,
}

impl Segment {
    /// Nothing acknowledges a lazy segment in good time, so it does not count against the congestion window.
    fn is_in_flight(&self) -> bool {
        self.state == State::Sent && (self.has_asked || !self.packed.is_lazy)
    }
}

impl Sender {
    pub fn new(now: Time, datagram_bytes: usize, round_trip: RoundTrip) -> Self {
        Self {
            datagram_bytes,
            first: 0,
            segments: VecDeque::new(),
            receipted_end: 0,
            latest_empty: None,
            latest_segment_at: now,
            congestion: Congestion::new(now),
            round_trip,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Returns the low bits of the next new segment's number.
    pub fn next_sequence(&self) -> u8 {
        (self.first + self.segments.len() as u64) as u8
    }

    pub fn receipted_end(&self) -> u64 {
        self.receipted_end
    }

    pub fn in_flight(&self) -> usize {
        self.segments.iter().filter(|segment| segment.is_in_flight()).count()
    }

    pub fn awaits_ack(&self) -> bool {
        self.segments.iter().any(|segment| segment.has_asked)
    }

    /// Returns whether the other end is known to have a gap.
    pub fn is_repairing(&self) -> bool {
        self.segments.iter().any(|segment| segment.attempts > 1 || segment.state == State::Held)
    }

    pub fn memory_bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.packed.bytes.len()).sum()
    }

    pub fn timeout(&self) -> Duration {
        self.round_trip.timeout(self.datagram_bytes)
    }

    /// Returns when a segment can next be sent. `None` if there is none, or it has to wait for an acknowledgement.
    pub fn release(&self, has_new_data: bool) -> Option<Time> {
        let has_segment = self.due_index().is_some() || (has_new_data && self.segments.len() < WINDOW);
        (has_segment && self.in_flight() < self.congestion.window()).then(|| self.congestion.release())
    }

    /// Adds a new segment, which is then due.
    pub fn push(&mut self, packed: Packed) {
        let segment =
            Segment { packed, state: State::Due, attempts: 0, sent: Sent::default(), has_asked: false };
        self.segments.push_back(segment);
    }

    pub fn due(&self) -> Option<Due<'_>> {
        let index = self.due_index()?;
        let segment = &self.segments[index];
        let fills_window = !segment.packed.is_lazy && self.in_flight() + 1 >= self.congestion.window();
        Some(Due {
            sequence: (self.first + index as u64) as u8,
            bytes: &segment.packed.bytes,
            is_repeat: segment.attempts > 0,
            needs_ack: segment.packed.needs_ack
                || segment.has_asked
                || fills_window
                || self.segments.len() > MAX_LAZY_DATAGRAMS,
            following: self.segments.iter().filter(|segment| segment.state == State::Due).count() - 1,
        })
    }

    fn due_index(&self) -> Option<usize> {
        self.segments.iter().position(|segment| segment.state == State::Due)
    }

    /// Notes that the due segment has left in this packet.
    pub fn handle_segment_sent(&mut self, now: Time, packet: u64, asks: bool) {
        if self.in_flight() == 0 && between(self.latest_segment_at, now) > self.timeout().max(MIN_PAUSE) {
            self.congestion.restart();
            self.round_trip.forget_shortest();
        }
        self.latest_segment_at = now;
        let index = self.due_index().expect("a segment was due");
        let segment = &mut self.segments[index];
        segment.state = State::Sent;
        segment.attempts += 1;
        segment.sent = Sent { packet, at: now };
        segment.has_asked |= asks;
        let share = (segment.packed.bytes.len() + EMPTY_DATAGRAM_BYTES) as f64 / self.datagram_bytes as f64;
        self.congestion.handle_sent(now, share, self.round_trip.for_pacing());
    }

    pub fn handle_empty_sent(&mut self, now: Time, packet: u64) {
        self.latest_empty = Some(Sent { packet, at: now });
    }

    /// Takes the acknowledgement in the newest datagram, and returns whether it covers anything new.
    pub fn handle_ack(
        &mut self,
        now: Time,
        ack: u8,
        receipt: Option<Receipt>,
        next_packet: u64,
    ) -> Result<bool, Violation> {
        let count = usize::from(ack.wrapping_sub(self.first as u8) & ACK_MASK);
        if count > self.segments.len() {
            return Err(Violation);
        }
        if let Some(receipt) = receipt {
            self.handle_receipt(now, receipt, next_packet)?;
        } else if let Some(newest) = self.segments.range(..count).next_back()
            && newest.has_asked
            && !self.is_repairing()
        {
            self.round_trip.add_sample(between(newest.sent.at, now), newest.packed.bytes.len());
        }

        let held = receipt.map_or(0, |receipt| receipt.held);
        let in_flight = self.in_flight();
        let mut is_news = count > 0;
        for (index, segment) in self.segments.iter_mut().enumerate() {
            let has_arrived = index < count || (index > count && held >> (index - count - 1) & 1 == 1);
            if has_arrived && segment.state != State::Held {
                if segment.is_in_flight() {
                    self.congestion.handle_acknowledged(in_flight, self.round_trip.shows_long_queue());
                }
                segment.state = State::Held;
                is_news = true;
            }
        }
        self.segments.drain(..count);
        self.first += count as u64;
        if self.segments.is_empty() {
            self.segments.shrink_to(4);
        }
        Ok(is_news)
    }

    fn handle_receipt(&mut self, now: Time, receipt: Receipt, next_packet: u64) -> Result<(), Violation> {
        let behind = (next_packet as u16).wrapping_sub(receipt.packet_end);
        let end = next_packet.checked_sub(behind.into()).ok_or(Violation)?;
        if end <= self.receipted_end {
            return Ok(());
        }
        self.receipted_end = end;
        let segments = self.segments.iter().filter(|segment| segment.attempts > 0);
        let mut packets = segments
            .map(|segment| (segment.sent, segment.packed.bytes.len()))
            .chain(self.latest_empty.map(|sent| (sent, 0)));
        if receipt.is_prompt
            && let Some((sent, bytes)) = packets.find(|(sent, _)| sent.packet + 1 == end)
        {
            self.round_trip.add_sample(between(sent.at, now), bytes);
        }
        Ok(())
    }

    /// Returns when the first segment that a later packet has overtaken counts as lost.
    pub fn loss_deadline(&self) -> Option<Time> {
        self.segments.iter().filter_map(|segment| self.lost_at(segment)).min()
    }

    fn lost_at(&self, segment: &Segment) -> Option<Time> {
        (segment.state == State::Sent && segment.sent.packet < self.receipted_end)
            .then(|| after(segment.sent.at, self.round_trip.loss_delay()))
    }

    /// Makes the segments due that receipts have shown to be lost.
    pub fn detect_losses(&mut self, now: Time, next_packet: u64) {
        for index in 0..self.segments.len() {
            if self.lost_at(&self.segments[index]).is_none_or(|lost_at| lost_at > now) {
                continue;
            }
            let segment = &mut self.segments[index];
            if segment.is_in_flight() {
                self.congestion.handle_lost(segment.sent.packet, next_packet, self.round_trip.shows_queue());
            }
            if segment.attempts >= MAX_ATTEMPTS_AT_FULL_WINDOW {
                self.congestion.collapse();
            }
            segment.state = State::Due;
        }
    }

    /// Makes the segments due that were sent once, too long ago to be on their way. It is to be called when a
    /// datagram has just failed to acknowledge them. Returns whether the fate of others is still open.
    pub fn repeat_overdue(&mut self, now: Time) -> bool {
        let max_transit = MAX_TRANSIT.max(self.timeout() * 2);
        let mut is_any_open = false;
        for segment in self.segments.iter_mut().filter(|segment| segment.state == State::Sent) {
            if segment.attempts == 1 && between(segment.sent.at, now) > max_transit {
                segment.state = State::Due;
            } else {
                is_any_open = true;
            }
        }
        is_any_open
    }
}
