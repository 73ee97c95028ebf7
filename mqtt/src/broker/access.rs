//! Who a client is and what it may do.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::Secret;
use crate::tls::Fingerprint;

/// What a connecting client has presented.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub client_id: String,
    /// The user name and the password.
    pub login: Option<(String, Secret)>,
    pub certificate: Option<Fingerprint>,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "client {:?} at {}", self.client_id, self.address)
    }
}

/// Identifies a session. Keys sort by owner first, so one owner's keys form a range in a `BTreeMap`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ClientKey {
    /// Empty for clients with [`Access::Everything`].
    pub owner: Arc<str>,
    pub id: Arc<str>,
}

impl ClientKey {
    /// Returns the entries of `map` that have this key's owner. There are none for a key without an owner.
    pub fn same_owner<'a, T>(
        &'a self,
        map: &'a BTreeMap<Self, T>,
    ) -> impl Iterator<Item = (&'a Self, &'a T)> + use<'a, T> {
        let first = Self { owner: self.owner.clone(), id: "".into() };
        map.range(first..).take_while(|(key, _)| !key.owner.is_empty() && key.owner == self.owner)
    }
}

/// The topics that a client may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Everything,
    /// The client may use only these topics and those below them. Client ids are compared only among
    /// clients of the same `owner`, so that no client can take over another owner's session.
    Within {
        owner: String,
        publish: Vec<String>,
        subscribe: Vec<String>,
    },
}

impl Access {
    pub(super) fn owner(&self) -> &str {
        match self {
            Self::Everything => "",
            Self::Within { owner, .. } => owner,
        }
    }

    pub(super) fn may_publish(&self, topic: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Within { publish, .. } => is_within(topic, publish),
        }
    }

    pub(super) fn may_subscribe(&self, filter: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Within { subscribe, .. } => is_within(filter, subscribe),
        }
    }
}

fn is_within(topic: &str, roots: &[String]) -> bool {
    roots
        .iter()
        .filter_map(|root| topic.strip_prefix(root))
        .any(|rest| rest.is_empty() || rest.starts_with('/'))
}
