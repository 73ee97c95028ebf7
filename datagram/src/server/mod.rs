//! Central's end of many sessions.

mod admission;
mod config;
mod pending;
mod rate;
mod session;
mod table;

use std::collections::VecDeque;
use std::net::SocketAddr;

pub use self::config::{ServerConfig, ServerEvent, SessionEnd, SessionId, Transmit};
use self::pending::PendingTable;
use self::rate::HandshakeRate;
use self::table::SessionTable;
use crate::connection::Opened;
use crate::message::{Channel, Delivery, SendError};
use crate::time::{Time, earliest};
use crate::traffic::Traffic;
use crate::wire::{self, Datagram, Transport};

/// The most responses and resets that wait for `poll_transmit`. Further ones are dropped, as a full socket would.
const MAX_REPLIES: usize = 4_096;

/// Central's end of all sessions on one socket.
pub struct Server {
    config: ServerConfig,
    rate: HandshakeRate,
    pending: PendingTable,
    sessions: SessionTable,
    next_session: u64,
    /// The datagrams that belong to no open session.
    replies: VecDeque<Transmit>,
    events: VecDeque<ServerEvent>,
    traffic: Traffic,
    /// The latest time that the host has passed in.
    now: Time,
}

impl Server {
    /// Returns a server with no sessions.
    pub fn new(config: ServerConfig) -> Self {
        Self {
            rate: HandshakeRate::new(config.max_handshakes_per_second),
            config,
            pending: PendingTable::default(),
            sessions: SessionTable::default(),
            next_session: 0,
            replies: VecDeque::new(),
            events: VecDeque::new(),
            traffic: Traffic::default(),
            now: 0,
        }
    }

    /// Takes a datagram from the socket.
    pub fn handle_datagram(&mut self, now: Time, from: SocketAddr, datagram: &[u8]) {
        self.now = now;
        self.traffic.count_received(datagram);
        match Datagram::parse(datagram) {
            Some(Datagram::Initiation { attempt, noise }) => {
                self.handle_initiation(now, from, attempt, noise)
            }
            Some(Datagram::Transport(transport)) => {
                if let Some((id, opened)) = self.authenticate(now, from, &transport) {
                    self.deliver(now, id, from, datagram.len(), &opened);
                }
            }
            _ => self.traffic.forged += 1,
        }
    }

    /// Ends a gateway's session and its admitted handshakes. Its next datagram gets a reset.
    pub fn revoke(&mut self, gateway: &str) {
        self.pending.remove_gateway(gateway);
        if let Some(session) = self.sessions.find_gateway(gateway) {
            self.finish(session, SessionEnd::Dropped);
        }
    }

    /// Ends one session or handshake. The gateway's next datagram gets a reset.
    pub fn end(&mut self, session: SessionId) {
        self.pending.remove(session);
        self.finish(session, SessionEnd::Dropped);
    }

    /// Queues a message for a session that is open, even if silent. It fails with `Full` while 1 MiB waits behind
    /// the message that is being sent, and the host then drops the message.
    pub fn send(&mut self, session: SessionId, message: Vec<u8>) -> Result<(), SendError> {
        let connection = &mut self.sessions.get_mut(session).ok_or(SendError::Closed)?.connection;
        connection.queue.push(&Channel::Status, message, Delivery::Lazy)?;
        self.handle_change(session);
        Ok(())
    }

    /// Runs the timers, and returns the next datagram to send.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Transmit> {
        self.now = now;
        self.pending.expire(now);
        let transmit = self.replies.pop_front().or_else(|| self.poll_sessions(now))?;
        self.traffic.count_sent(&transmit.bytes);
        Some(transmit)
    }

    /// Returns the next event.
    pub fn poll_event(&mut self) -> Option<ServerEvent> {
        self.events.pop_front()
    }

    /// Returns when `poll_transmit` next has work, once it has returned `None`.
    pub fn next_deadline(&self) -> Option<Time> {
        let replies = self.replies.front().map(|_| self.now);
        earliest([
            replies,
            self.pending.next_expiry(),
            self.sessions.earliest().map(|(deadline, _)| deadline),
        ])
    }

    /// Returns the number of open sessions.
    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    /// Returns the counters of all sessions together.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// Returns the open session and the content of a datagram that is authentic and new.
    fn authenticate(
        &mut self,
        now: Time,
        from: SocketAddr,
        datagram: &Transport<'_>,
    ) -> Option<(SessionId, Opened)> {
        if let Some(session) = self.sessions.find_wire_id(datagram.id) {
            return Some((session.id, session.connection.cipher.open(datagram, &mut self.traffic)?));
        }
        if let Some((id, admitted)) = self.pending.find_admitted(datagram.id) {
            let opened = admitted.cipher.open(datagram, &mut self.traffic)?;
            if self.open(now, id, from) {
                return Some((id, opened));
            }
        }
        self.traffic.unknown_session += 1;
        self.reply(from, wire::reset(datagram));
        None
    }

    fn deliver(&mut self, now: Time, id: SessionId, from: SocketAddr, length: usize, opened: &Opened) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        let Err(reason) = session.handle(now, from, length, opened, &mut self.events) else {
            return self.handle_change(id);
        };
        if reason == SessionEnd::Closed
            && let Some(confirmation) = session.confirm_close(now)
        {
            self.reply(confirmation.to, confirmation.bytes);
        }
        self.finish(id, reason);
    }

    fn poll_sessions(&mut self, now: Time) -> Option<Transmit> {
        loop {
            let (_, id) = self.sessions.earliest().filter(|&(deadline, _)| deadline <= now)?;
            let session = self.sessions.get_mut(id)?;
            match session.poll(now, &mut self.traffic, &mut self.events) {
                Ok(Some(transmit)) => {
                    self.sessions.update(id, now);
                    return Some(transmit);
                }
                Ok(None) => {
                    let deadline = session.next_deadline();
                    debug_assert!(deadline > now, "a session with nothing to send has work that is due");
                    self.sessions.update(id, deadline.max(now.saturating_add(1)));
                }
                Err(reason) => self.finish(id, reason),
            }
        }
    }

    /// Has a session polled, and keeps the memory within its limit.
    fn handle_change(&mut self, id: SessionId) {
        self.sessions.update(id, self.now);
        while self.sessions.buffered_bytes() > self.config.max_buffered_bytes
            && let Some(largest) = self.sessions.largest()
        {
            self.finish(largest, SessionEnd::Overloaded);
        }
    }

    fn finish(&mut self, session: SessionId, reason: SessionEnd) {
        if self.sessions.remove(session).is_some() {
            self.events.push_back(ServerEvent::Ended { session, reason });
        }
    }

    fn reply(&mut self, to: SocketAddr, bytes: Vec<u8>) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back(Transmit { to, bytes });
        }
    }
}
