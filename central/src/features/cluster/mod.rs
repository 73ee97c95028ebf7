//! This central's place among the centrals that share its store.
//!
//! On SQLite there is only one central ([`single`]). On PostgreSQL there may be several ([`member`]).
//!
//! Either way, central has to know which gateways are online, and it learns that one has gone from
//! the gateway's MQTT will. So whenever a message may have been lost, it makes a *resync* (resynchronisation):
//! every gateway counts as offline until it has reported again, and all are asked to report.

mod member;
mod single;

use std::time::Duration;

use anyhow::Result;
use weir_cdm::time::{Time, TimeExt};
use weir_mqtt::Publication;

use crate::database::{Store, Transaction};
use crate::features::sender::Sender;
use member::ClusterMember;
use single::SingleCentral;

/// How often a lease is renewed, and how soon a resync that has failed is tried again.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// The leader's term, which the store checks on each of the leader's writes. No term is given out twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FencingToken(i64);

/// Says which gateways and messages are this central's, and whether it leads.
pub(crate) struct Membership {
    /// A random number, the same for as long as the process lives.
    name: u32,
    role: Role,
    broker: BrokerState,
    last_maintained: Option<Time>,
}

enum Role {
    /// The store is SQLite.
    Single(SingleCentral),
    /// The store is PostgreSQL. This central may still be the only member.
    Member(ClusterMember),
}

/// The state of the link to the broker, and whether gateways' messages may have been missed.
#[derive(Default)]
struct BrokerState {
    /// The broker is connected.
    is_connected: bool,
    /// Messages may have been lost since the last resync.
    needs_resync: bool,
    /// A resync has been made, and the `status/` messages from before it are not yet discarded.
    has_resynced: bool,
}

/// What the hub has to do after [`Membership::maintain`], even if that call has failed halfway.
#[derive(Default)]
pub(crate) struct FollowUp {
    /// Gateways have been set offline.
    pub states_changed: bool,
    /// The store may hold less than it did, so ingest's cache of it must be cleared.
    pub clear_cache: bool,
    /// Gateways have been assigned anew, and the store has this epoch.
    pub restart_sessions_with_epoch: Option<u32>,
    /// This central's gateways are to be asked to report.
    pub request_reports: bool,
}

impl Membership {
    pub fn new(store: &Store, name: u32, now: Time) -> Result<Self> {
        let role = if store.is_on_postgres() {
            Role::Member(ClusterMember::new(name))
        } else {
            Role::Single(SingleCentral::start(store, now)?)
        };
        Ok(Self { name, role, broker: BrokerState::default(), last_maintained: None })
    }

    pub fn name(&self) -> u32 {
        self.name
    }

    /// Starts listening to an embedded broker. No other central could hear its gateways, so none may join.
    pub fn listen_alone(&mut self) {
        self.broker.is_connected = true;
        if let Role::Member(member) = &mut self.role {
            member.is_exclusive = true;
        }
    }

    pub fn handle_connected(&mut self, has_shared_subscription: bool) {
        self.broker.is_connected = true;
        if let Role::Member(member) = &mut self.role {
            member.has_shared_subscription = has_shared_subscription;
        }
    }

    pub fn handle_disconnected(&mut self) {
        self.broker.is_connected = false;
        self.request_resync();
    }

    /// Has the next [`Membership::maintain`] make a resync.
    pub fn request_resync(&mut self) {
        self.broker.needs_resync = true;
        if let Role::Single(single) = &mut self.role {
            single.release_presence();
        }
    }

    /// Returns true once after each resync. Until then, no `status/` message is accepted.
    pub fn poll_resync(&mut self) -> bool {
        std::mem::take(&mut self.broker.has_resynced)
    }

    /// Returns when [`Membership::maintain`] is due. `None` for a single central with nothing to do.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        if matches!(&self.role, Role::Single(single) if !single.has_work(&self.broker)) {
            return None;
        }
        match self.last_maintained {
            Some(last) if last <= now => Some(last.plus(MAINTENANCE_INTERVAL)),
            // A clock that has been set back must not let the lease run out.
            _ => Some(now),
        }
    }

    /// Renews this central's lease or takes its presence lock, and makes a resync if one is due.
    pub fn maintain(&mut self, store: &Store, follow_up: &mut FollowUp, now: Time) -> Result<()> {
        self.last_maintained = Some(now);
        match &mut self.role {
            Role::Single(single) => single.maintain(store, &mut self.broker, follow_up, now),
            Role::Member(member) => member.maintain(store, &mut self.broker, follow_up, now),
        }
    }

    /// Returns whether this central takes the gateway's reports and its will.
    pub fn owns(&self, gateway: &str) -> bool {
        match &self.role {
            Role::Single(_) => true,
            Role::Member(member) => member.owns(gateway),
        }
    }

    /// Returns whether this central should store the message.
    pub fn accepts(&self, message: &Publication) -> bool {
        let sender = Sender::of(message);
        if !sender.sent_frame && self.broker.has_resynced {
            return false;
        }
        match &self.role {
            Role::Single(_) => true,
            Role::Member(member) => self.broker.is_connected && member.accepts(sender),
        }
    }

    /// Returns a token while this central leads, as far as it knows. A single central always does.
    pub fn fencing_token(&self) -> Option<FencingToken> {
        match &self.role {
            Role::Single(_) => Some(FencingToken::default()),
            Role::Member(member) => member.fencing_token(),
        }
    }

    /// Fails unless the store shows that this central still leads under the token.
    pub fn check_token(&self, tx: &Transaction<'_>, token: FencingToken) -> Result<()> {
        match &self.role {
            Role::Single(_) => Ok(()),
            Role::Member(member) => member.check_token(tx, token),
        }
    }

    /// Fails if gateways have been assigned anew since the last [`Membership::maintain`].
    pub fn check_view(&self, tx: &Transaction<'_>) -> Result<()> {
        match &self.role {
            Role::Single(_) => Ok(()),
            Role::Member(member) => member.check_view(tx),
        }
    }
}
