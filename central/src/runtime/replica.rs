//! Decides whether the read replica may answer a query, and keeps track of which server is fit for use.
//!
//! The replica stands in for the primary only once it has replayed all that the primary had committed when the query
//! came. A server that fails is left to [`Replica::watch`] until it is fit again, so no more queries wait for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::readers::ReaderPool;
use crate::database::{FailureKind, Freshness, Store};
use crate::repository::replication::{self, Identity, WalPosition};

/// How long a query waits for the replica to catch up.
const MAX_REPLAY_WAIT: Duration = Duration::from_millis(500);
const REPLAY_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often a server that is out of use is tried again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// What the replica has to meet before it answers a query.
#[derive(Clone, Copy)]
pub enum Requirement {
    CaughtUp {
        primary: WalPosition,
        is_central_listening: bool,
    },
    /// The primary is down, so any copy of its database is better than no answer.
    SameDatabase(Identity),
}

impl Requirement {
    /// Fails unless the replica meets this after a short wait. Tells the connection how fresh its data is.
    pub fn check(self, replica: &Store) -> Result<()> {
        replica.set_freshness(Freshness::MayLag);
        let (Self::SameDatabase(identity) | Self::CaughtUp { primary: WalPosition { identity, .. }, .. }) =
            self;
        let began = Instant::now();
        loop {
            let position = replication::wal_position(replica)?;
            ensure!(
                position.identity.cluster == identity.cluster,
                "it belongs to another cluster; store_replica must name a streaming replica of store"
            );
            ensure!(
                position.identity == identity,
                "it is another database; store_replica must name the same one as store"
            );
            ensure!(replica.v1_suffix().is_none(), "it has not replayed the store's migration yet");
            let Self::CaughtUp { primary, is_central_listening } = self else { return Ok(()) };
            ensure!(
                position.is_replica,
                "it is a primary, or has been promoted; store_replica must name a standby"
            );
            ensure!(position.timeline == primary.timeline, "it is on another timeline than the primary");
            if position.bytes >= primary.bytes {
                replica.set_freshness(Freshness::CaughtUp { is_central_listening });
                return Ok(());
            }
            ensure!(began.elapsed() < MAX_REPLAY_WAIT, "it lags by more than {MAX_REPLAY_WAIT:?}");
            std::thread::sleep(REPLAY_POLL_INTERVAL);
        }
    }
}

#[derive(Default)]
struct State {
    /// The primary's, as last seen.
    identity: Option<Identity>,
    is_primary_down: bool,
    is_in_use: bool,
    /// Why the replica is out of use, as last logged.
    trouble: String,
}

pub struct Replica {
    pub pool: ReaderPool,
    primary: ReaderPool,
    state: Mutex<State>,
}

impl Replica {
    /// The replica is out of use until [`Replica::watch`] has found it fit.
    pub fn new(pool: ReaderPool, primary: ReaderPool) -> Self {
        Self { pool, primary, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_in_use(&self) -> bool {
        self.state().is_in_use
    }

    /// Returns what the replica has to meet for a query that begins now, or `None` if the query is for the primary.
    pub async fn requirement(&self) -> Option<Requirement> {
        let is_primary_down = self.state().is_primary_down;
        let caught_up = if is_primary_down { None } else { self.ask_primary().await };
        let state = self.state();
        if state.is_primary_down {
            return state.identity.map(Requirement::SameDatabase);
        }
        caught_up.filter(|_| state.is_in_use)
    }

    /// Returns where the primary is now, and notes whether it is down.
    async fn ask_primary(&self) -> Option<Requirement> {
        let read = self.primary.read(|store| {
            // A central that joins sets all gateways offline. In this order, the position covers that for every central
            // which is found listening.
            let is_central_listening = store.is_central_listening()?;
            Ok((is_central_listening, replication::wal_position(store)?))
        });
        match read.await {
            Ok((_, position)) if position.is_replica => self.note_primary_down("it is a standby"),
            Ok((is_central_listening, primary)) => {
                let mut state = self.state();
                state.identity = Some(primary.identity);
                if std::mem::take(&mut state.is_primary_down) {
                    tracing::info!("the primary answers again");
                }
                return Some(Requirement::CaughtUp { primary, is_central_listening });
            }
            Err(error) if FailureKind::of(&error) == Some(FailureKind::Transient) => {
                self.note_primary_down(&format!("{error:#}"));
            }
            Err(error) => {
                self.state().is_primary_down = false;
                self.take_out_of_use(&error.context("the primary's position cannot be read"));
            }
        }
        None
    }

    fn note_primary_down(&self, cause: &str) {
        if !std::mem::replace(&mut self.state().is_primary_down, true) {
            tracing::warn!(
                "the primary is down, so the replica answers queries, and none is complete: {cause}"
            );
        }
    }

    pub fn take_out_of_use(&self, cause: &anyhow::Error) {
        let trouble = format!("{cause:#}");
        let mut state = self.state();
        state.is_in_use = false;
        if state.trouble != trouble {
            tracing::warn!("the replica is out of use, and queries go to the primary: {trouble}");
            state.trouble = trouble;
        }
    }

    /// Brings each server back into use once it is fit. Never returns.
    pub async fn watch(self: Arc<Self>) {
        loop {
            let is_primary_down = self.state().is_primary_down;
            if is_primary_down || !self.is_in_use() {
                self.recheck().await;
            }
            tokio::time::sleep(RECHECK_INTERVAL).await;
        }
    }

    async fn recheck(&self) {
        let Some(requirement) = self.ask_primary().await.filter(|_| !self.is_in_use()) else { return };
        match self.pool.read(move |store| requirement.check(store)).await {
            Ok(()) => {
                let mut state = self.state();
                state.is_in_use = true;
                state.trouble.clear();
                tracing::info!("queries go to the replica");
            }
            Err(error) => self.take_out_of_use(&error),
        }
    }
}
