//! What the dispatcher keeps for each open session: whose it is, where it is, and the queue to its proxy.

use std::collections::HashMap;
use std::net::SocketAddr;

use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use weir_cdm::control;
use weir_cdm::topic::check_name;
use weir_datagram::{Channel, SessionEnd, SessionId};
use weir_mqtt::Publication;
use weir_mqtt::tls::Fingerprint;

use super::proxy::FromGateway;
use super::quota::Quota;
use super::socket::Path;
use crate::runtime::inbox::memory_bytes;

pub struct Session {
    pub gateway: String,
    pub fingerprint: Fingerprint,
    /// The path of the gateway's latest message.
    pub path: Path,
    pub quota: Quota,
    /// The quota bounds this queue.
    pub to_proxy: mpsc::UnboundedSender<FromGateway>,
    pub proxy: AbortHandle,
}

impl Session {
    /// Queues a gateway's message for the broker. Returns false if it has to be dropped.
    pub fn pass_on(&self, channel: &Channel, message: Vec<u8>) -> bool {
        let Some(topic) = topic(&self.gateway, channel) else { return false };
        let message = Publication::new(topic, message);
        let Some(reservation) = self.quota.reserve(memory_bytes(&message)) else { return false };
        self.tell_proxy(FromGateway::Message(message, reservation));
        true
    }

    pub fn tell_proxy(&self, news: FromGateway) {
        // This fails only if the proxy has ended, and then the session is about to.
        let _ = self.to_proxy.send(news);
    }

    /// Logs why the session has ended, and ends its proxy.
    pub fn end(self, reason: SessionEnd) {
        let gateway = &self.gateway;
        match reason {
            SessionEnd::Violation => {
                tracing::warn!("closed the datagram session of {gateway}: it broke the protocol")
            }
            SessionEnd::Overloaded => {
                tracing::warn!(
                    "closed the datagram session of {gateway}: memory is short, and it held the most"
                );
            }
            _ => tracing::debug!("the datagram session of {gateway} has ended: {reason:?}"),
        }
        // After a goodbye the proxy writes what is left, and disconnects when it finds its queue closed.
        if reason != SessionEnd::Closed {
            self.proxy.abort();
        }
    }
}

/// The open sessions, by their ids and by their gateways' addresses.
#[derive(Default)]
pub struct Sessions {
    by_id: HashMap<SessionId, Session>,
    by_peer: HashMap<SocketAddr, SessionId>,
}

impl Sessions {
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id)
    }

    pub fn at(&self, peer: SocketAddr) -> Option<&Session> {
        self.get(*self.by_peer.get(&peer)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.by_id.iter().map(|(&id, session)| (id, session))
    }

    pub fn insert(&mut self, id: SessionId, session: Session) {
        self.by_peer.insert(session.path.peer, id);
        self.by_id.insert(id, session);
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.by_id.remove(&id)?;
        self.forget_peer(session.path.peer, id);
        Some(session)
    }

    /// Notes the path by which a gateway was heard, if that is known, and returns its session.
    pub fn heard_by(&mut self, id: SessionId, path: Option<Path>) -> Option<&Session> {
        if let Some(path) = path {
            let earlier = std::mem::replace(&mut self.by_id.get_mut(&id)?.path, path);
            self.forget_peer(earlier.peer, id);
            self.by_peer.insert(path.peer, id);
        }
        self.get(id)
    }

    /// A NAT may have given the address to another gateway since, and then it stays with that one.
    fn forget_peer(&mut self, peer: SocketAddr, id: SessionId) {
        if self.by_peer.get(&peer) == Some(&id) {
            self.by_peer.remove(&peer);
        }
    }
}

/// Returns the topic of a gateway's message, or `None` if the name of its stream is not one level of a topic.
fn topic(gateway: &str, channel: &Channel) -> Option<String> {
    match channel {
        Channel::Status => Some(control::status_topic(gateway)),
        Channel::Stream(name) => {
            check_name("a stream's name", name).is_ok().then(|| control::frame_topic(gateway, name))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streams_name_stays_within_its_gateways_topics() {
        let topic_of = |name: &str| topic("site-1", &Channel::Stream(name.into()));
        assert_eq!(topic_of("pump").as_deref(), Some("cdm/site-1/pump"));
        for name in ["", "a/b", "#", "+", "a\0", &"x".repeat(65)] {
            assert_eq!(topic_of(name), None, "{name:?}");
        }
    }
}
