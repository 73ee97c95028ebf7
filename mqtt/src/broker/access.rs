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
    /// The client may subscribe only to what one of these valid filters matches, and may publish only on the topic of
    /// `requests`, if there is one. `owner` is as in [`Access::Within`].
    Subscriber {
        owner: String,
        filters: Vec<String>,
        requests: Option<String>,
    },
}

impl Access {
    pub(super) fn owner(&self) -> &str {
        match self {
            Self::Everything => "",
            Self::Within { owner, .. } | Self::Subscriber { owner, .. } => owner,
        }
    }

    pub(super) fn may_publish(&self, topic: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Within { publish, .. } => is_within(topic, publish),
            Self::Subscriber { requests, .. } => requests.as_deref() == Some(topic),
        }
    }

    pub(super) fn may_subscribe(&self, filter: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Within { subscribe, .. } => is_within(filter, subscribe),
            Self::Subscriber { filters, .. } => filters.iter().any(|granted| covers(granted, filter)),
        }
    }
}

fn is_within(topic: &str, roots: &[String]) -> bool {
    roots
        .iter()
        .filter_map(|root| topic.strip_prefix(root))
        .any(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Returns whether the filter `wanted` lies within `granted`, level by level. If so, `granted` matches every topic
/// that `wanted` matches. Both must be valid filters.
pub fn covers(granted: &str, wanted: &str) -> bool {
    if wanted.starts_with('$') && granted.starts_with(['+', '#']) {
        return false;
    }
    let mut wanted_levels = wanted.split('/');
    for granted_level in granted.split('/') {
        match (granted_level, wanted_levels.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(level)) if granted_level != "+" && granted_level != level => return false,
            _ => {}
        }
    }
    wanted_levels.next().is_none()
}

#[cfg(test)]
mod tests {
    use rumqttd::protocol::valid_filter;

    use super::*;
    use crate::broker::router::matches;

    /// Returns every name of up to `depth` of these levels.
    fn names(levels: &[&str], depth: usize) -> Vec<String> {
        let shorter = if depth > 1 { names(levels, depth - 1) } else { Vec::new() };
        let longer =
            shorter.iter().flat_map(|name| levels.iter().map(move |level| format!("{name}/{level}")));
        levels.iter().map(ToString::to_string).chain(longer).collect()
    }

    #[test]
    fn a_filter_is_covered_exactly_if_it_matches_no_topic_outside_the_grant() {
        let topics = names(&["a", "$b", "", "other"], 4);
        let mut filters = names(&["a", "$b", "", "+", "#"], 3);
        filters.retain(|filter| valid_filter(filter));
        // `+/#` is another spelling of `#`, and `covers` does not take it for one.
        for granted in filters.iter().filter(|granted| *granted != "+/#") {
            for wanted in &filters {
                let is_inside = topics.iter().all(|topic| !matches(wanted, topic) || matches(granted, topic));
                assert_eq!(covers(granted, wanted), is_inside, "{granted} and {wanted}");
            }
        }
    }
}
