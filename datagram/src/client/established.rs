//! A client with a session. It runs the timers for both directions, since only it can always reach the other end.

use std::collections::VecDeque;
use std::time::Duration;

use super::config::{ClientEnd, ClientEvent};
use crate::connection::{ACK_DELAY, Connection, Item, Outgoing};
use crate::message::Channel;
use crate::time::{Time, after, between};
use crate::traffic::Traffic;
use crate::wire::{self, Echo, Transport, WireId};

/// How long the datagram that proves the session waits for a first message to travel with.
const PROOF_DELAY: Duration = Duration::from_millis(250);
/// The shortest wait before a probe, and the same while data flows and acknowledgements are not delayed.
const MIN_PROBE_WAIT: Duration = Duration::from_secs(1);
const MIN_BUSY_PROBE_WAIT: Duration = Duration::from_millis(100);
/// The wait doubles up to this, unless one round trip takes longer.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(60);
/// With 20% loss each way, ten probes in a row go unanswered once in 27,000 times.
const MAX_UNANSWERED_PROBES: u32 = 10;
const MAX_FRUITLESS_PROBES: u32 = 20;
/// A reset has to echo one of this many latest datagrams.
const MAX_ECHOES: usize = 64;

pub struct Established {
    pub connection: Connection,
    keep_alive: Duration,
    /// When the check-in that is still unanswered was sent.
    check_in_at: Option<Time>,
    /// Whether central's newest datagram asked for an acknowledgement, which means that it has more to send.
    is_more_announced: bool,
    /// When the wait for the next probe began. `None` while nothing is awaited.
    waiting_since: Option<Time>,
    /// The probes since central was last heard.
    unanswered_probes: u32,
    /// The probes since data last moved.
    fruitless_probes: u32,
    echoes: VecDeque<Echo>,
}

impl Established {
    pub fn new(connection: Connection, keep_alive: Duration) -> Self {
        Self {
            connection,
            keep_alive,
            check_in_at: None,
            is_more_announced: false,
            waiting_since: None,
            unanswered_probes: 0,
            fruitless_probes: 0,
            echoes: VecDeque::new(),
        }
    }

    pub fn is_reset_by(&self, id: WireId, echo: Echo) -> bool {
        id == self.connection.cipher.id() && self.echoes.contains(&echo)
    }

    pub fn is_all_acknowledged(&self) -> bool {
        self.connection.queue.is_empty() && self.connection.sender.is_empty()
    }

    pub fn handle(
        &mut self,
        now: Time,
        datagram: &Transport<'_>,
        traffic: &mut Traffic,
        events: &mut VecDeque<ClientEvent>,
    ) -> Result<(), ClientEnd> {
        let Some(opened) = self.connection.cipher.open(datagram, traffic) else { return Ok(()) };
        let received = self.connection.handle(now, &opened).map_err(|_| ClientEnd::Violation)?;
        for item in received.items {
            let Item::Message(Channel::Status, message) = item else { return Err(ClientEnd::Violation) };
            events.push_back(ClientEvent::Message(message));
        }
        if opened.is_newest {
            self.unanswered_probes = 0;
            self.is_more_announced = received.asks;
            // A probe is answered with a receipt, so a datagram without one answers the check-in itself.
            if let Some(sent_at) = self.check_in_at.take()
                && !received.has_receipt
                && !received.asks
            {
                self.connection.sender.round_trip.add_sample(between(sent_at, now), 0);
            }
        }
        if received.is_progress || !self.is_waiting() {
            self.fruitless_probes = 0;
            self.waiting_since = None;
        }
        if self.is_waiting() {
            self.waiting_since.get_or_insert(now);
        }
        Ok(())
    }

    /// Returns whether central owes an acknowledgement or data.
    fn is_waiting(&self) -> bool {
        let Connection { sender, receiver, .. } = &self.connection;
        self.check_in_at.is_some()
            || sender.awaits_ack()
            || self.is_more_announced
            || receiver.has_gap()
            || receiver.is_within_message()
    }

    fn probe_wait(&self) -> Duration {
        let Connection { sender, receiver, .. } = &self.connection;
        let is_downloading =
            receiver.has_gap() || (receiver.is_within_message() && !self.connection.owes_ack());
        let first = if sender.in_flight() > 2 || sender.is_repairing() || is_downloading {
            sender.timeout().max(MIN_BUSY_PROBE_WAIT)
        } else {
            (sender.timeout() + ACK_DELAY).max(MIN_PROBE_WAIT)
        };
        // Probes that are answered back off half as fast, because a lossy link often needs several of them.
        let doublings = self.unanswered_probes.max(self.fruitless_probes / 2);
        (first * (1 << doublings)).min(MAX_PROBE_WAIT).max(first)
    }

    /// Returns when the next probe or check-in is due.
    fn timer(&self) -> Time {
        match self.waiting_since {
            Some(since) => after(since, self.probe_wait()),
            None if self.connection.cipher.next_packet() == 0 => {
                after(self.connection.latest_sent_at(), PROOF_DELAY)
            }
            // A check-in is a little late, so that a frame whose period equals the keep-alive makes it needless.
            None => after(self.connection.latest_sent_at(), self.keep_alive + self.keep_alive / 200),
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.timer().min(self.connection.next_deadline().unwrap_or(Time::MAX))
    }

    pub fn poll(&mut self, now: Time, traffic: &mut Traffic) -> Result<Option<Vec<u8>>, ClientEnd> {
        let outgoing = match self.connection.poll(now, usize::MAX, traffic) {
            Ok(Some(outgoing)) => outgoing,
            _ if now < self.timer() => return Ok(None),
            _ if self.waiting_since.is_some() => self.probe(now)?,
            _ => {
                self.check_in_at = Some(now);
                self.connection.bare(now, true)
            }
        };
        if outgoing.asks {
            self.waiting_since = Some(now);
        }
        if self.echoes.len() == MAX_ECHOES {
            self.echoes.pop_front();
        }
        self.echoes.push_back(wire::echo(&outgoing.bytes));
        Ok(Some(outgoing.bytes))
    }

    fn probe(&mut self, now: Time) -> Result<Outgoing, ClientEnd> {
        if self.unanswered_probes == MAX_UNANSWERED_PROBES {
            return Err(ClientEnd::Lost);
        }
        if self.fruitless_probes == MAX_FRUITLESS_PROBES {
            return Err(ClientEnd::Stalled);
        }
        self.unanswered_probes += 1;
        self.fruitless_probes += 1;
        Ok(self.connection.probe(now))
    }
}
