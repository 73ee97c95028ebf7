//! One open session at central: its connection, its address and its silence.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use super::config::{ServerEvent, SessionEnd, SessionId, Transmit};
use crate::connection::{Connection, Item, Opened, OverLimit};
use crate::overhead::EMPTY_DATAGRAM_BYTES;
use crate::time::{Time, after, earliest};
use crate::traffic::Traffic;

pub struct Session {
    pub id: SessionId,
    pub gateway: String,
    pub connection: Connection,
    address: SocketAddr,
    /// `None` once the gateway has shown that it receives at the address.
    unproved: Option<Unproved>,
    heard_at: Time,
    /// When a datagram last moved the gateway's data on, or showed that none is missing. The host takes contact to
    /// mean that it has what the gateway sent, so probes that get through while data does not are no contact.
    contact_at: Time,
    is_silent: bool,
    silent_after: Duration,
    forget_after: Duration,
}

/// Anybody who sees a datagram can race a copy of it from a false address. So an address gets no more bytes than
/// came from it, until a receipt names a packet that was sent there.
struct Unproved {
    first_packet: u64,
    credit_bytes: usize,
    /// Whether a receipt may be asked for. Receipts themselves do not renew this, so the asking cannot go on for ever.
    may_challenge: bool,
    /// Whether the datagram that is due has to wait for more credit.
    is_blocked: bool,
}

impl Unproved {
    fn new(first_packet: u64) -> Self {
        Self { first_packet, credit_bytes: 0, may_challenge: false, is_blocked: false }
    }
}

impl Session {
    /// Returns a session whose gateway has yet to prove `address`.
    pub fn new(
        id: SessionId,
        gateway: String,
        connection: Connection,
        address: SocketAddr,
        keep_alive: Duration,
        forget_after: Duration,
    ) -> Self {
        Self {
            id,
            gateway,
            heard_at: connection.latest_sent_at(),
            contact_at: connection.latest_sent_at(),
            connection,
            address,
            unproved: Some(Unproved::new(0)),
            is_silent: false,
            silent_after: keep_alive * 3 / 2,
            forget_after: forget_after.max(keep_alive * 3),
        }
    }

    pub fn trust_address(&mut self) {
        self.unproved = None;
    }

    /// Takes an authentic datagram of `length` bytes. An error ends the session.
    pub fn handle(
        &mut self,
        now: Time,
        from: SocketAddr,
        length: usize,
        opened: &Opened,
        events: &mut VecDeque<ServerEvent>,
    ) -> Result<(), SessionEnd> {
        self.heard_at = now;
        if opened.is_newest && from != self.address {
            self.address = from;
            self.unproved = Some(Unproved::new(self.connection.cipher.next_packet()));
        }
        let first_missing = self.connection.receiver.ack();
        let received = self.connection.handle(now, opened).map_err(|_| SessionEnd::Violation)?;
        if self.connection.receiver.ack() != first_missing || !self.connection.receiver.has_gap() {
            self.contact_at = now;
            if std::mem::take(&mut self.is_silent) {
                events.push_back(ServerEvent::Resumed { session: self.id });
            }
        }
        if let Some(unproved) = self.unproved.as_mut().filter(|_| from == self.address) {
            unproved.credit_bytes = unproved.credit_bytes.saturating_add(length);
            unproved.may_challenge |= received.asks || received.has_segment;
            unproved.is_blocked = false;
            if self.connection.sender.receipted_end() > unproved.first_packet {
                self.trust_address();
            }
        }
        for item in received.items {
            let Item::Message(channel, message) = item else { return Err(SessionEnd::Closed) };
            events.push_back(ServerEvent::Message { session: self.id, channel, message });
        }
        Ok(())
    }

    /// Returns the acknowledgement of a close. `None` if the address has no credit for it.
    pub fn confirm_close(&mut self, now: Time) -> Option<Transmit> {
        (self.limit() >= EMPTY_DATAGRAM_BYTES)
            .then(|| Transmit { to: self.address, bytes: self.connection.bare(now, false).bytes })
    }

    fn limit(&self) -> usize {
        self.unproved.as_ref().map_or(usize::MAX, |unproved| unproved.credit_bytes)
    }

    pub fn next_deadline(&self) -> Time {
        let silence = if self.is_silent {
            after(self.heard_at, self.forget_after)
        } else {
            after(self.contact_at, self.silent_after)
        };
        let is_blocked = self.unproved.as_ref().is_some_and(|unproved| unproved.is_blocked);
        earliest([Some(silence), self.connection.next_deadline().filter(|_| !is_blocked)]).unwrap_or(silence)
    }

    /// Runs the timers, and returns the datagram that is due. An error ends the session.
    pub fn poll(
        &mut self,
        now: Time,
        traffic: &mut Traffic,
        events: &mut VecDeque<ServerEvent>,
    ) -> Result<Option<Transmit>, SessionEnd> {
        if !self.is_silent && now >= after(self.contact_at, self.silent_after) {
            self.is_silent = true;
            events.push_back(ServerEvent::Silent { session: self.id });
        }
        if now >= after(self.heard_at, self.forget_after) {
            return Err(SessionEnd::Forgotten);
        }
        let outgoing = match (self.connection.poll(now, self.limit(), traffic), &mut self.unproved) {
            (Ok(outgoing), _) => outgoing,
            (Err(OverLimit), Some(unproved)) => {
                unproved.is_blocked = true;
                let challenges = unproved.credit_bytes >= EMPTY_DATAGRAM_BYTES
                    && std::mem::take(&mut unproved.may_challenge);
                challenges.then(|| self.connection.bare(now, true))
            }
            (Err(OverLimit), None) => unreachable!("a proved address has no limit"),
        };
        let Some(outgoing) = outgoing else { return Ok(None) };
        if let Some(unproved) = &mut self.unproved {
            unproved.credit_bytes -= outgoing.bytes.len();
        }
        Ok(Some(Transmit { to: self.address, bytes: outgoing.bytes }))
    }
}
