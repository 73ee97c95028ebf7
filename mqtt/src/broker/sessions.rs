//! Who is connected, and what is kept for clients that will return.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;

use super::Peer;
use super::greeting::Greeting;

/// The owner and the client's id.
type Key = (String, String);

/// One client's place. Give it back with [`Sessions::leave`].
pub struct Session {
    key: Key,
    /// The client's name in the router. Names are reused, as the router never forgets one.
    pub router_name: String,
    /// The session outlasts the connection.
    pub kept: bool,
    pub resumed: bool,
    /// The router holds subscriptions under this name.
    pub subscribed: bool,
    /// QoS 2 messages that were delivered and not yet released.
    pub unreleased: HashSet<u16>,
    pub close: Arc<Notify>,
}

#[derive(Default)]
pub struct Sessions {
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    live: HashMap<Key, (Peer, Arc<Notify>)>,
    away: HashMap<Key, Session>,
    free_names: Vec<String>,
    names_made: usize,
    shut: bool,
}

impl Sessions {
    pub fn connections(&self) -> usize {
        self.table().live.len()
    }

    /// Takes the place of any client with the same id. Gives nothing if the broker is full.
    pub async fn join(&self, greeting: &Greeting, limit: usize) -> Option<Session> {
        let Peer { client_id, address, .. } = &greeting.peer;
        let id = if client_id.is_empty() { format!("\0{address}") } else { client_id.clone() };
        let key = (greeting.access.owner().to_owned(), id);
        loop {
            {
                let mut table = self.table();
                match table.live.get(&key) {
                    Some((_, close)) => close.notify_one(),
                    None if table.shut || table.live.len() >= limit => return None,
                    None => {
                        return Some(table.open(key, greeting));
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// At most `limit` sessions are kept for clients that are away.
    pub fn leave(&self, session: Session, limit: usize) {
        let mut table = self.table();
        table.live.remove(&session.key);
        if session.kept && table.away.len() < limit {
            table.away.insert(session.key.clone(), session);
        } else {
            table.free_names.push(session.router_name);
        }
    }

    pub fn close_where(&self, mut unwanted: impl FnMut(&Peer) -> bool) {
        let live: Vec<_> = self.table().live.values().cloned().collect();
        for (_, close) in live.iter().filter(|(peer, _)| unwanted(peer)) {
            close.notify_one();
        }
    }

    pub fn shut(&self) {
        self.table().shut = true;
        self.close_where(|_| true);
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("no holder of the lock panics")
    }
}

impl Table {
    fn open(&mut self, key: Key, Greeting { peer, clean, lasting, .. }: &Greeting) -> Session {
        let kept = *lasting && !peer.client_id.is_empty();
        let close = Arc::new(Notify::new());
        self.live.insert(key.clone(), (peer.clone(), close.clone()));
        let router_name = match self.away.remove(&key) {
            Some(earlier) if !clean => return Session { resumed: true, kept, close, ..earlier },
            Some(earlier) => earlier.router_name,
            None => self.free_names.pop().unwrap_or_else(|| {
                self.names_made += 1;
                format!("client-{}", self.names_made)
            }),
        };
        Session {
            key,
            router_name,
            kept,
            resumed: false,
            subscribed: false,
            unreleased: HashSet::new(),
            close,
        }
    }
}
