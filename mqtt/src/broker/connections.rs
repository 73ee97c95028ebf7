//! Which connection holds each client id, and how the next one takes it over.
//!
//! A connection keeps its slot until the host has taken its last messages and its will. A
//! successor with the same id inherits whatever is left, and so the host gets everything in order.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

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

/// The broker's side of a connection.
#[derive(Clone)]
pub struct Handle {
    pub peer: Peer,
    close: watch::Sender<Option<CloseReason>>,
}

impl Handle {
    pub fn revoke(&self) {
        self.close.send_modify(|reason| *reason = reason.or(Some(CloseReason::Revoked)));
    }
}

struct Slot {
    handle: Handle,
    backlog: oneshot::Receiver<Backlog>,
}

/// A connection's claim to its client id. Give it back with [`Connections::release`].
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
    connected: AtomicUsize,
    /// Also counts those that still have a socket to close or a backlog to deliver.
    unfinished: AtomicUsize,
}

#[derive(Default)]
struct Table {
    slots: BTreeMap<ClientKey, Slot>,
    is_stopping: bool,
}

/// Counts one for as long as it lives.
pub struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(counter: &'a AtomicUsize) -> Self {
        counter.fetch_add(1, SeqCst);
        Self(counter)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Connections {
    pub fn count(&self) -> usize {
        self.connected.load(SeqCst)
    }

    pub fn count_as_connected(&self) -> Counted<'_> {
        Counted::new(&self.connected)
    }

    pub fn count_as_unfinished(&self) -> Counted<'_> {
        Counted::new(&self.unfinished)
    }

    pub fn have_all_ended(&self) -> bool {
        self.unfinished.load(SeqCst) == 0
    }

    /// Closes any connection with the same key, and returns the claim with that connection's backlog.
    /// The error says why there is no room. A takeover needs none.
    pub async fn claim(
        &self,
        key: &ClientKey,
        peer: &Peer,
        clean_start: bool,
        max_connections: usize,
    ) -> Result<(Claim, Backlog), String> {
        let close = watch::Sender::new(None);
        let (successor, backlog) = oneshot::channel();
        let slot = Slot { handle: Handle { peer: peer.clone(), close: close.clone() }, backlog };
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

    pub fn all(&self) -> Vec<Handle> {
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
