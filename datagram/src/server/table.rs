//! The open sessions, with the indexes that find one by its datagrams, its gateway or its deadline.

use std::collections::{BTreeSet, HashMap};

use super::config::SessionId;
use super::session::Session;
use crate::time::Time;
use crate::wire::WireId;

#[derive(Default)]
pub struct SessionTable {
    entries: HashMap<SessionId, Box<Entry>>,
    by_wire_id: HashMap<WireId, SessionId>,
    by_gateway: HashMap<String, SessionId>,
    by_deadline: BTreeSet<(Time, SessionId)>,
    buffered_bytes: usize,
}

/// A session, with its deadline and its size as the table last noted them.
struct Entry {
    session: Session,
    deadline: Time,
    buffered_bytes: usize,
}

impl SessionTable {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Adds the session of a gateway that has none. The caller then calls `update`.
    pub fn insert(&mut self, session: Session) {
        self.by_wire_id.insert(session.connection.cipher.id(), session.id);
        self.by_gateway.insert(session.gateway.clone(), session.id);
        self.entries.insert(session.id, Box::new(Entry { session, deadline: Time::MAX, buffered_bytes: 0 }));
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        let entry = self.entries.remove(&id)?;
        self.by_wire_id.remove(&entry.session.connection.cipher.id());
        self.by_gateway.remove(&entry.session.gateway);
        self.by_deadline.remove(&(entry.deadline, id));
        self.buffered_bytes -= entry.buffered_bytes;
        Some(entry.session)
    }

    /// Notes a session's size after a change, and when it is to be polled.
    pub fn update(&mut self, id: SessionId, deadline: Time) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.by_deadline.remove(&(entry.deadline, id));
        self.by_deadline.insert((deadline, id));
        entry.deadline = deadline;
        self.buffered_bytes -= entry.buffered_bytes;
        entry.buffered_bytes = entry.session.connection.memory_bytes();
        self.buffered_bytes += entry.buffered_bytes;
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.entries.get_mut(&id).map(|entry| &mut entry.session)
    }

    pub fn find_wire_id(&mut self, wire_id: WireId) -> Option<&mut Session> {
        self.get_mut(*self.by_wire_id.get(&wire_id)?)
    }

    pub fn find_gateway(&self, gateway: &str) -> Option<SessionId> {
        self.by_gateway.get(gateway).copied()
    }

    pub fn earliest(&self) -> Option<(Time, SessionId)> {
        self.by_deadline.first().copied()
    }

    pub fn largest(&self) -> Option<SessionId> {
        self.entries.iter().map(|(&id, entry)| (entry.buffered_bytes, id)).max().map(|(_, id)| id)
    }
}
