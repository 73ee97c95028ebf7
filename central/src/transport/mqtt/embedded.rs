//! Connects the embedded broker to central: decides who may connect, and moves messages in and out.
//!
//! With `broker.certificates`, a client is known by the fingerprint of its certificate.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use weir_mqtt::Publication;
use weir_mqtt::broker::{self, Access, Broker, Peer};
use weir_mqtt::tls::Fingerprint;

use crate::features::access;
use crate::runtime::changes::Subscription;
use crate::runtime::inbox::{Inbox, Offer};
use crate::runtime::outbox::Outbox;
use crate::transport::credential_cache::CredentialCache;

const MAX_BATCH_MESSAGES: usize = 32;

/// What the embedded broker calls for each client and each message.
pub struct BrokerHooks {
    pub inbox: Arc<Inbox>,
    pub credentials: Arc<CredentialCache>,
    pub runtime: Handle,
    /// Central's own certificate. `None` if clients need no certificate.
    pub own_certificate: Option<Fingerprint>,
    pub takes_commands: bool,
}

impl broker::Host for BrokerHooks {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        // Without certificates both sides are `None`, so every client is admitted.
        if peer.certificate == self.own_certificate {
            return Ok(Access::Everything);
        }
        let certificate = peer.certificate.ok_or("it has no certificate")?;
        // The broker admits clients on threads that may block.
        match self.runtime.block_on(self.credentials.holder(certificate)) {
            Ok(Some(holder)) => Ok(access::of_holder(holder, self.takes_commands)),
            Ok(None) => Err("its certificate is revoked or unknown".into()),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        messages.iter().take_while(|message| self.inbox.offer(message) == Offer::Taken).count()
    }
}

/// Closes the links of revoked certificates. Never returns.
pub async fn close_revoked_clients(broker: Arc<Broker>, mut revocations: Subscription) {
    loop {
        revocations.changed().await;
        broker.review_clients();
    }
}

/// Gives the broker each message from the outbox. Never returns.
pub async fn publish_outbox(broker: Arc<Broker>, outbox: Arc<Outbox>) {
    loop {
        // A gateway's messages that are waiting together then share a packet.
        let first = outbox.take().await;
        let waiting = std::iter::from_fn(|| outbox.take().now_or_never());
        let batch: Vec<_> = std::iter::once(first).chain(waiting).take(MAX_BATCH_MESSAGES).collect();
        broker.publish_together(&batch);
        // Taking a message that is already waiting does not yield, so a long queue would starve other tasks.
        tokio::task::coop::consume_budget().await;
    }
}
