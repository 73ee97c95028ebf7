//! How a handshake becomes a session.

use std::net::SocketAddr;
use std::time::Duration;

use super::Server;
use super::config::{ServerEvent, SessionEnd, SessionId};
use super::pending::{Admitted, Pending, Stage};
use super::session::Session;
use crate::connection::{Cipher, Connection, Queue, Role};
use crate::handshake::{Refusal, Responder};
use crate::time::{Time, between};
use crate::wire::{self, WireId};

/// With at most this many sessions, most wire ids are free, so a free one is soon drawn.
const MAX_SESSIONS: usize = 4_000_000;
/// The most that waits for one gateway behind the message that is being sent.
const MAX_WAITING_BYTES: usize = 1 << 20;
/// The shortest time between two questions to the host about one handshake.
const MIN_IDENTIFY_INTERVAL: Duration = Duration::from_secs(2);

impl Server {
    /// Answers `Identify`: the key belongs to `gateway`. It does nothing if the handshake has been answered or
    /// has expired. A full server leaves the handshake of a further gateway unanswered.
    pub fn admit(&mut self, session: SessionId, gateway: &str) {
        let Some(mut pending) = self.pending.remove_unidentified(session) else { return };
        let Stage::Identifying { responder, .. } = pending.stage else { return };
        let wire_id = if self.has_room_for(gateway) { self.free_wire_id() } else { None };
        let Some((wire_id, (response, keys))) = wire_id.and_then(|id| Some((id, responder.accept(id).ok()?)))
        else {
            self.traffic.handshakes_dropped += 1;
            return;
        };
        self.reply(pending.address, wire::response(pending.attempt, &response));
        let cipher = Cipher::new(wire_id, keys);
        pending.stage = Stage::Admitted(Admitted {
            gateway: gateway.to_owned(),
            cipher,
            response,
            has_one_address: true,
        });
        self.pending.insert(session, pending);
    }

    /// Answers `Identify`: the key belongs to no gateway. The client ends with `Refused`.
    pub fn refuse(&mut self, session: SessionId) {
        if let Some(pending) = self.pending.remove_unidentified(session)
            && let Stage::Identifying { responder, .. } = pending.stage
            && let Ok(response) = responder.refuse(Refusal::Key)
        {
            self.reply(pending.address, wire::response(pending.attempt, &response));
        }
    }

    pub(super) fn handle_initiation(&mut self, now: Time, from: SocketAddr, attempt: u8, noise: &[u8]) {
        if !Responder::is_plausible(noise) {
            self.traffic.forged += 1;
        } else if self.handle_repeat(now, from, attempt, noise) {
            self.traffic.replayed += 1;
        } else if !self.rate.try_count(now, from.ip()) {
            self.traffic.handshakes_dropped += 1;
        } else if let Some(responder) = Responder::new(&self.config.key, noise) {
            self.begin(now, from, attempt, noise, responder);
        } else {
            self.traffic.forged += 1;
        }
    }

    /// Answers an initiation that is pending already, with no new key agreement. Returns whether it was one.
    fn handle_repeat(&mut self, now: Time, from: SocketAddr, attempt: u8, noise: &[u8]) -> bool {
        let Some((session, pending)) = self.pending.find_repeat(noise) else { return false };
        match &mut pending.stage {
            Stage::Admitted(admitted) => {
                admitted.has_one_address &= from == pending.address;
                let response = wire::response(attempt, &admitted.response);
                self.reply(from, response);
            }
            Stage::Identifying { asked_at, .. } if between(*asked_at, now) >= MIN_IDENTIFY_INTERVAL => {
                *asked_at = now;
                pending.address = from;
                pending.attempt = attempt;
                self.events.push_back(ServerEvent::Identify { session, key: pending.key, address: from });
            }
            Stage::Identifying { .. } => {}
        }
        true
    }

    fn begin(&mut self, now: Time, address: SocketAddr, attempt: u8, noise: &[u8], responder: Responder) {
        let Some(parameters) = responder.parameters else {
            if let Ok(response) = responder.refuse(Refusal::Version) {
                self.reply(address, wire::response(attempt, &response));
            }
            return;
        };
        if self.pending.make_room() {
            self.traffic.handshakes_dropped += 1;
        }
        let (session, key) = (SessionId(self.next_session), responder.key);
        self.next_session += 1;
        let stage = Stage::Identifying { responder, asked_at: now };
        let initiation = noise.to_vec();
        self.pending.insert(
            session,
            Pending { initiation, key, parameters, created_at: now, address, attempt, stage },
        );
        self.events.push_back(ServerEvent::Identify { session, key, address });
    }

    /// Opens the pending session that a datagram from `from` has proved, and returns whether it did. A proof that
    /// was delayed until the gateway had opened a later session replaces nothing.
    pub(super) fn open(&mut self, now: Time, id: SessionId, from: SocketAddr) -> bool {
        let Some(pending) = self.pending.remove(id) else { return false };
        let Stage::Admitted(Admitted { gateway, cipher, has_one_address, .. }) = pending.stage else {
            return false;
        };
        let current = self.sessions.find_gateway(&gateway);
        if current.is_some_and(|current| current > id) || !self.has_room_for(&gateway) {
            self.traffic.handshakes_dropped += 1;
            return false;
        }
        if let Some(current) = current {
            self.finish(current, SessionEnd::Replaced);
        }
        let (keep_alive, size) = (pending.parameters.keep_alive, pending.parameters.datagram_bytes);
        let queue = Queue::new(MAX_WAITING_BYTES);
        let connection =
            Connection::new(now, Role::Server, cipher, queue, size, between(pending.created_at, now));
        let mut session =
            Session::new(id, gateway.clone(), connection, from, keep_alive, self.config.forget_after);
        if has_one_address && from == pending.address {
            session.trust_address();
        }
        self.sessions.insert(session);
        self.events.push_back(ServerEvent::Opened {
            session: id,
            gateway,
            key: pending.key,
            keep_alive,
            address: from,
        });
        true
    }

    fn has_room_for(&self, gateway: &str) -> bool {
        self.sessions.len() < self.config.max_sessions.min(MAX_SESSIONS)
            || self.sessions.find_gateway(gateway).is_some()
    }

    /// `None` if the operating system gives no random bytes.
    fn free_wire_id(&mut self) -> Option<WireId> {
        loop {
            let id = WireId::random().ok()?;
            if self.sessions.find_wire_id(id).is_none() && self.pending.find_admitted(id).is_none() {
                return Some(id);
            }
        }
    }
}
