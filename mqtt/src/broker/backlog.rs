//! One client's messages that the host has not taken yet, in their order.

use std::time::Duration;

use rumqttd::protocol::QoS;

use super::Shared;
use super::access::ClientKey;
use crate::Publication;

/// The memory that a message uses beyond its topic and payload, in bytes.
const MESSAGE_OVERHEAD: usize = 100;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(1);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(200);

/// What is needed to acknowledge a PUBLISH of QoS 1 or 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    pub qos: QoS,
    pub id: u16,
    pub is_oversize: bool,
}

struct MessageState {
    qos: QoS,
    acknowledgement: Option<Acknowledgement>,
    is_will: bool,
}

#[derive(Default)]
pub struct Backlog {
    messages: Vec<Publication>,
    /// One entry for each message. The two lists are separate because the host takes a slice of messages.
    entries: Vec<MessageState>,
    bytes: usize,
    retry_delay: Duration,
}

fn size(message: &Publication) -> usize {
    MESSAGE_OVERHEAD + message.topic.len() + message.payload.len()
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn wills(&self) -> usize {
        self.entries.iter().filter(|entry| entry.is_will).count()
    }

    /// Returns how long to wait before the next offer. The delay doubles while the host takes nothing.
    pub fn retry_delay(&self) -> Duration {
        self.retry_delay
    }

    /// Returns whether a message with this packet id waits for its acknowledgement.
    pub fn has_id(&self, id: u16) -> bool {
        self.entries.iter().filter_map(|entry| entry.acknowledgement).any(|waiting| waiting.id == id)
    }

    pub fn push(&mut self, message: Publication, qos: QoS, id: u16) {
        let acknowledgement = Acknowledgement { qos, id, is_oversize: message.oversize.is_some() };
        let acknowledgement = (qos != QoS::AtMostOnce).then_some(acknowledgement);
        self.push_entry(message, MessageState { qos, acknowledgement, is_will: false });
    }

    pub fn push_will(&mut self, message: Publication, qos: QoS) {
        self.push_entry(message, MessageState { qos, acknowledgement: None, is_will: true });
    }

    fn push_entry(&mut self, message: Publication, entry: MessageState) {
        self.bytes += size(&message);
        self.messages.push(message);
        self.entries.push(entry);
    }

    /// Offers the messages to the host once, and routes those that it takes. Returns their acknowledgements.
    ///
    /// The future must not be cancelled, because the messages are out of the backlog while the host has them.
    pub(super) async fn offer(&mut self, shared: &Shared, sender: &ClientKey) -> Vec<Acknowledgement> {
        if self.is_empty() {
            return Vec::new();
        }
        let taken = self.deliver(shared).await;
        if taken == 0 {
            self.retry_delay = (self.retry_delay * 2).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
            return Vec::new();
        }
        self.retry_delay = MIN_RETRY_DELAY;
        let mut acknowledgements = Vec::new();
        let mut router = shared.router();
        for (message, entry) in self.messages.drain(..taken).zip(self.entries.drain(..taken)) {
            self.bytes -= size(&message);
            router.publish(&message, entry.qos, Some(sender));
            acknowledgements.extend(entry.acknowledgement);
        }
        acknowledgements
    }

    /// Calls the host on a thread that may block, and returns how many messages it took.
    async fn deliver(&mut self, shared: &Shared) -> usize {
        let _permit = shared.deliveries.acquire(shared.host.max_concurrent_deliveries()).await;
        let host = shared.host.clone();
        let messages = std::mem::take(&mut self.messages);
        let call = tokio::task::spawn_blocking(move || (host.deliver(&messages), messages));
        match call.await {
            Ok((taken, messages)) => {
                self.messages = messages;
                taken
            }
            // The runtime is shutting down, or a panic is ending the process. Nothing was acknowledged.
            Err(_) => std::future::pending().await,
        }
    }

    /// Records that the connection has closed, so that no acknowledgement can be sent. If the client may
    /// send its unacknowledged messages again, they are dropped, so that they do not count twice.
    pub fn disconnect(&mut self, client_may_resend: bool) {
        let Self { messages, entries, .. } = std::mem::take(self);
        for (message, entry) in messages.into_iter().zip(entries) {
            if entry.acknowledgement.is_none() || !client_may_resend {
                self.push_entry(message, MessageState { acknowledgement: None, ..entry });
            }
        }
    }
}
