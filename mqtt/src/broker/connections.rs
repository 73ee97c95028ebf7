//! Which connection holds each client id, and how the next one takes it over.
//!
//! A connection keeps its slot until the host has taken its last messages and its will. A
//! successor with the same id inherits whatever is left, and so the host gets everything in order.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::{oneshot, watch};

use super::access::ClientKey;
use super::backlog::Backlog;
use super::{Peer, lock};

/// Keeps one holder of a certificate from using up `max_connections`.
const MAX_CONNECTIONS_PER_OWNER: usize = 16;

/// Why the broker ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Revoked,
    TakenOver { clean_start: bool },
    Stopping,
}

/// Lets the broker close a connection from outside its task.
#[derive(Clone)]
pub struct ConnectionHandle {
    /// What the host admitted, and may be asked about again. `None` for an in-process connection.
    pub peer: Option<Peer>,
    close: watch::Sender<Option<CloseReason>>,
}

impl ConnectionHandle {
    pub fn revoke(&self) {
        self.close.send_modify(|reason| *reason = reason.or(Some(CloseReason::Revoked)));
    }
}

struct Slot {
    handle: ConnectionHandle,
    backlog: oneshot::Receiver<Backlog>,
}

/// A connection's hold on its client id. It must be given back with [`Connections::release`].
pub struct Claim {
    pub key: ClientKey,
    close: watch::Sender<Option<CloseReason>>,
    successor: oneshot::Sender<Backlog>,
}

impl Claim {
    /// Waits until the broker wants the connection closed for a reason that `is_wanted` picks. Safe to cancel.
    pub async fn closed(&self, is_wanted: impl Fn(CloseReason) -> bool) -> CloseReason {
        let mut reasons = self.close.subscribe();
        let reason = reasons.wait_for(|reason| reason.is_some_and(&is_wanted)).await;
        reason.ok().and_then(|reason| *reason).expect("the claim holds a sender")
    }
}

#[derive(Default)]
pub struct Connections {
    table: Mutex<Table>,
    /// The number of clients that have been sent a CONNACK and are still connected.
    connected: watch::Sender<usize>,
    /// The number of client tasks, including those that still have a socket to close or a backlog to deliver.
    unfinished: watch::Sender<usize>,
}

#[derive(Default)]
struct Table {
    slots: BTreeMap<ClientKey, Slot>,
    is_stopping: bool,
}

/// Adds one to a counter until it is dropped.
pub struct CountGuard<'a>(&'a watch::Sender<usize>);

impl<'a> CountGuard<'a> {
    fn new(counter: &'a watch::Sender<usize>) -> Self {
        counter.send_modify(|count| *count += 1);
        Self(counter)
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Connections {
    pub fn count(&self) -> usize {
        *self.connected.borrow()
    }

    pub fn count_as_connected(&self) -> CountGuard<'_> {
        CountGuard::new(&self.connected)
    }

    pub fn count_as_unfinished(&self) -> CountGuard<'_> {
        CountGuard::new(&self.unfinished)
    }

    /// Waits until every client's task has ended.
    pub async fn all_ended(&self) {
        let _ = self.unfinished.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Closes any connection with the same key, and returns the claim with that connection's backlog.
    /// The error says why there is no room. Taking over an existing key needs no room.
    pub async fn claim(
        &self,
        key: &ClientKey,
        peer: Option<&Peer>,
        clean_start: bool,
        max_connections: usize,
    ) -> Result<(Claim, Backlog), String> {
        let close = watch::Sender::new(None);
        let (successor, backlog) = oneshot::channel();
        let slot = Slot { handle: ConnectionHandle { peer: peer.cloned(), close: close.clone() }, backlog };
        let predecessor = {
            let mut table = lock(&self.table);
            table.check_room(key, max_connections)?;
            table.slots.insert(key.clone(), slot)
        };
        let inherited = match predecessor {
            Some(Slot { handle, backlog }) => {
                handle.close.send_replace(Some(CloseReason::TakenOver { clean_start }));
                backlog.await.unwrap_or_default()
            }
            None => Backlog::default(),
        };
        Ok((Claim { key: key.clone(), close, successor }, inherited))
    }

    /// Frees the slot, or hands the backlog to the connection that has taken it over.
    pub fn release(&self, claim: Claim, backlog: Backlog) {
        let slots = &mut lock(&self.table).slots;
        if slots.get(&claim.key).is_some_and(|slot| slot.handle.close.same_channel(&claim.close)) {
            slots.remove(&claim.key);
        } else {
            let _ = claim.successor.send(backlog);
        }
    }

    pub fn all(&self) -> Vec<ConnectionHandle> {
        lock(&self.table).slots.values().map(|slot| slot.handle.clone()).collect()
    }

    /// Closes every connection, and refuses new ones.
    pub fn stop(&self) {
        let mut table = lock(&self.table);
        table.is_stopping = true;
        for slot in table.slots.values() {
            slot.handle.close.send_replace(Some(CloseReason::Stopping));
        }
    }
}

impl Table {
    fn check_room(&self, key: &ClientKey, max_connections: usize) -> Result<(), String> {
        if self.is_stopping {
            Err("the broker is stopping".into())
        } else if self.slots.contains_key(key) {
            Ok(())
        } else if self.slots.len() >= max_connections {
            Err(format!("the broker has its max_connections of {max_connections}"))
        } else if key.same_owner(&self.slots).count() >= MAX_CONNECTIONS_PER_OWNER {
            Err(format!("{} has {MAX_CONNECTIONS_PER_OWNER} connections already", key.owner))
        } else {
            Ok(())
        }
    }
}
