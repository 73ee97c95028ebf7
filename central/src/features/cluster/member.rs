//! One of the centrals that share a PostgreSQL store.
//!
//! A member stays in the cluster by renewing a lease, and the member that joined first leads.
//! Any member may store any frame. But a gateway's reports and its MQTT will have to be taken in
//! their order, so each gateway is owned by one member, chosen by a hash of its id.
//!
//! A *rebalance* is the cluster's resync. It drops the members whose leases have run out, sets
//! every gateway offline and changes the [`ClusterView`]. Each member then sees the new view, and
//! asks the gateways that it now owns to report.

use anyhow::{Result, ensure};
use weir_cdm::time::Time;

use super::{BrokerState, FencingToken, FollowUp};
use crate::database::{Reader, Store, StoreError, Transaction};
use crate::features::sender::Sender;
use crate::model::{ClusterView, Member, MembershipChange};
use crate::repository::cluster;

#[derive(Default)]
pub(super) struct ClusterMember {
    name: u32,
    /// This central has an embedded broker, so it cannot share the store with another.
    pub is_exclusive: bool,
    /// The broker gives each frame to one central only.
    pub has_shared_subscription: bool,
    /// The number of the database connection on which this central joined. The lease ends with that connection.
    connection: Option<u64>,
    /// The cluster as last seen. It is empty while this central is not a member.
    view: ClusterView,
}

impl ClusterMember {
    pub fn new(name: u32) -> Self {
        Self { name, ..Self::default() }
    }

    /// Joins, stays in or leaves the cluster, according to whether the broker is connected.
    pub fn maintain(
        &mut self,
        store: &Store,
        broker: &mut BrokerState,
        follow_up: &mut FollowUp,
        now: Time,
    ) -> Result<()> {
        if !broker.is_connected {
            return self.leave(store, follow_up, now);
        }
        if self.renew_lease(store)? {
            // `is_central_listening` is false here if another member's lease has run out.
            if broker.needs_resync || !store.is_central_listening()? {
                cluster::rebalance(store, self.name, MembershipChange::Stay, now)?;
            }
        } else {
            // The database may have come back as a replica or from a backup, with less than it had.
            follow_up.clear_cache = true;
            self.join(store, now)?;
        }
        broker.needs_resync = false;

        let view = cluster::view(store)?;
        if view != self.view {
            broker.has_resynced = true;
            follow_up.states_changed = true;
            follow_up.restart_sessions_with_epoch = Some(view.epoch);
            follow_up.request_reports = true;
            self.view = view;
        }
        Ok(())
    }

    /// Renews the lease, and returns whether this central is still a member. If not, it has to join anew.
    fn renew_lease(&self, store: &Store) -> Result<bool> {
        let is_listed = cluster::view(store)?.members.iter().any(|member| member.name == self.name);
        if !is_listed || !self.holds_term_lock(store) {
            return Ok(false);
        }
        cluster::renew_lease(store, self.name)?;
        // Beginning a transaction replaces a broken connection without an error.
        Ok(self.holds_term_lock(store))
    }

    /// Returns whether the connection is still the one that took the lock on this central's term.
    fn holds_term_lock(&self, db: &Reader) -> bool {
        self.connection == Some(db.connection_number())
    }

    fn join(&mut self, store: &Store, now: Time) -> Result<()> {
        let join = MembershipChange::Join { alone: self.is_exclusive, epoch: fastrand::u32(..) };
        cluster::rebalance(store, self.name, join, now)?;
        self.connection = Some(store.connection_number());
        self.view = ClusterView::default();
        Ok(())
    }

    fn leave(&mut self, store: &Store, follow_up: &mut FollowUp, now: Time) -> Result<()> {
        self.view = ClusterView::default();
        if self.connection.is_some() {
            cluster::rebalance(store, self.name, MembershipChange::Leave, now)?;
            self.connection = None;
            follow_up.states_changed = true;
        }
        Ok(())
    }

    /// Returns whether the gateway is assigned to this central. With an empty view, every gateway is.
    pub fn owns(&self, gateway: &str) -> bool {
        let hash = crc32fast::hash(gateway.as_bytes()) as usize;
        let members = &self.view.members;
        members.is_empty() || members[hash % members.len()].name == self.name
    }

    /// Returns whether this central should store a message from this sender.
    pub fn accepts(&self, sender: Sender<'_>) -> bool {
        (sender.sent_frame && self.has_shared_subscription) || self.owns(sender.gateway)
    }

    pub fn fencing_token(&self) -> Option<FencingToken> {
        let leader = self.view.members.first()?;
        (leader.name == self.name).then_some(FencingToken(leader.term))
    }

    pub fn check_token(&self, tx: &Transaction<'_>, FencingToken(term): FencingToken) -> Result<()> {
        ensure!(
            cluster::view(tx)?.members.first() == Some(&Member { term, name: self.name }),
            StoreError::transient(
                "this central has lost the lead, to another or with its connection to the store"
            )
        );
        Ok(())
    }

    pub fn check_view(&self, tx: &Transaction<'_>) -> Result<()> {
        ensure!(
            self.holds_term_lock(tx) && cluster::view(tx)? == self.view,
            StoreError::transient("a new round has begun")
        );
        Ok(())
    }
}
