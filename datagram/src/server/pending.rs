//! Handshakes that no transport datagram has proved yet. Any of them may be a replay, so they affect no session.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use super::config::SessionId;
use crate::connection::Cipher;
use crate::handshake::{Parameters, Responder};
use crate::keys::PublicKey;
use crate::time::{Time, after};
use crate::wire::WireId;

const MAX_PENDING: usize = 4_096;
const LIFETIME: Duration = Duration::from_secs(300);

pub struct Pending {
    /// The Noise message, by which a repeat is recognised.
    pub initiation: Vec<u8>,
    pub key: PublicKey,
    pub parameters: Parameters,
    pub created_at: Time,
    /// Where the response goes, and the attempt that it answers.
    pub address: SocketAddr,
    pub attempt: u8,
    pub stage: Stage,
}

pub enum Stage {
    /// The host was last asked about the key at this time.
    Identifying {
        responder: Responder,
        asked_at: Time,
    },
    Admitted(Admitted),
}

pub struct Admitted {
    pub gateway: String,
    pub cipher: Cipher,
    pub response: Vec<u8>,
    /// Whether the response has gone only to the pending session's address, so that a proof also proves that.
    pub has_one_address: bool,
}

/// The pending sessions. Ids rise with time, so the first is the oldest.
#[derive(Default)]
pub struct PendingTable {
    entries: BTreeMap<SessionId, Pending>,
    by_initiation: HashMap<Vec<u8>, SessionId>,
    by_wire_id: HashMap<WireId, SessionId>,
}

impl Pending {
    fn admitted(&self) -> Option<&Admitted> {
        match &self.stage {
            Stage::Admitted(admitted) => Some(admitted),
            Stage::Identifying { .. } => None,
        }
    }
}

impl PendingTable {
    pub fn insert(&mut self, id: SessionId, pending: Pending) {
        self.by_initiation.insert(pending.initiation.clone(), id);
        if let Some(admitted) = pending.admitted() {
            self.by_wire_id.insert(admitted.cipher.id(), id);
        }
        self.entries.insert(id, pending);
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Pending> {
        let pending = self.entries.remove(&id)?;
        self.by_initiation.remove(&pending.initiation);
        if let Some(admitted) = pending.admitted() {
            self.by_wire_id.remove(&admitted.cipher.id());
        }
        Some(pending)
    }

    /// Removes a handshake if the host has not answered for it yet.
    pub fn remove_unidentified(&mut self, id: SessionId) -> Option<Pending> {
        if self.entries.get(&id)?.admitted().is_some() { None } else { self.remove(id) }
    }

    pub fn remove_gateway(&mut self, gateway: &str) {
        let is_its =
            |pending: &Pending| pending.admitted().is_some_and(|admitted| admitted.gateway == gateway);
        let ids: Vec<_> =
            self.entries.iter().filter(|(_, pending)| is_its(pending)).map(|(&id, _)| id).collect();
        for id in ids {
            self.remove(id);
        }
    }

    /// Drops a handshake if the table is full, and returns whether it did. Strangers cannot be admitted, so those
    /// that are not admitted go first.
    pub fn make_room(&mut self) -> bool {
        if self.entries.len() < MAX_PENDING {
            return false;
        }
        let unidentified = self.entries.iter().find(|(_, pending)| pending.admitted().is_none());
        let oldest = unidentified.or(self.entries.first_key_value()).map(|(&id, _)| id);
        oldest.and_then(|id| self.remove(id)).is_some()
    }

    pub fn find_repeat(&mut self, initiation: &[u8]) -> Option<(SessionId, &mut Pending)> {
        let id = *self.by_initiation.get(initiation)?;
        Some((id, self.entries.get_mut(&id)?))
    }

    pub fn find_admitted(&mut self, wire_id: WireId) -> Option<(SessionId, &mut Admitted)> {
        let id = *self.by_wire_id.get(&wire_id)?;
        match &mut self.entries.get_mut(&id)?.stage {
            Stage::Admitted(admitted) => Some((id, admitted)),
            Stage::Identifying { .. } => None,
        }
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.entries.values().next().map(|oldest| after(oldest.created_at, LIFETIME))
    }

    pub fn expire(&mut self, now: Time) {
        while self.next_expiry().is_some_and(|expiry| expiry <= now)
            && let Some(&oldest) = self.entries.keys().next()
        {
            self.remove(oldest);
        }
    }
}
