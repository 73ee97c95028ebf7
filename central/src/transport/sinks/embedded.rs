//! Central's embedded broker as the target of a sink.
//!
//! The broker drops what does not fit in a subscriber's queue, and a sink reads the store faster than a network
//! carries it. So the sink waits for a subscriber that is falling behind, unless that one has stopped reading.
//!
//! The broker also keeps nothing for a subscriber that is yet to come, and forgets all of them when central restarts.
//! So a delivery fails while no subscriber is connected, and the readings wait in the store.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use weir_mqtt::broker::Broker;

use super::publication;
use crate::features::sinks::Message;

/// A subscriber that makes no room in this time is no longer waited for.
const MAX_SUBSCRIBER_WAIT: Duration = Duration::from_secs(10);
const CONGESTION_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct EmbeddedTarget {
    broker: Arc<Broker>,
    retains: bool,
    has_connected: bool,
    /// A topic of a subscriber that is no longer waited for, until its queue has overflowed or has room again.
    stalled_topic: Option<String>,
    /// The last of the sink's topics that was found to have a subscriber, who need not read all the others.
    subscribed_topic: Option<String>,
}

impl EmbeddedTarget {
    pub fn new(broker: Arc<Broker>, retains: bool) -> Self {
        Self { broker, retains, has_connected: false, stalled_topic: None, subscribed_topic: None }
    }

    /// Returns true the first time, as the broker keeps retained messages only in memory.
    pub fn connect(&mut self) -> bool {
        !std::mem::replace(&mut self.has_connected, true)
    }

    pub async fn deliver(&mut self, messages: &[Message]) -> Result<()> {
        self.check_for_subscriber(messages)?;
        for message in messages {
            self.wait_for_room(&message.topic).await;
            self.broker.publish(&publication(message, self.retains));
            tokio::task::coop::consume_budget().await;
        }
        // A subscriber that has left meanwhile has missed some of the messages.
        self.check_for_subscriber(messages)
    }

    /// Retained messages need no subscriber, because the broker keeps them for the next one.
    fn check_for_subscriber(&mut self, messages: &[Message]) -> Result<()> {
        let Some(first) = messages.first().filter(|_| !self.retains) else { return Ok(()) };
        let mut topics = self.subscribed_topic.iter().chain(messages.iter().map(|message| &message.topic));
        let found = topics.find(|topic| self.broker.has_subscriber(topic)).cloned();
        self.subscribed_topic = Some(found.with_context(|| {
            format!("no connected client subscribes to the sink's topics, such as {:?}", first.topic)
        })?);
        Ok(())
    }

    async fn wait_for_room(&mut self, topic: &str) {
        if self.stalled_topic.as_ref().is_some_and(|stalled| self.broker.is_congested(stalled)) {
            return;
        }
        self.stalled_topic = None;
        let deadline = Instant::now() + MAX_SUBSCRIBER_WAIT;
        while self.broker.is_congested(topic) {
            if Instant::now() >= deadline {
                self.stalled_topic = Some(topic.into());
                return;
            }
            sleep(CONGESTION_CHECK_INTERVAL).await;
        }
    }
}
