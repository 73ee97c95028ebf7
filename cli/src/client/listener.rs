//! Subscribes to a broker and receives its messages for a while, for `weir record` and `weir init`.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;
use weir_cdm::time::Time;
use weir_cdm::topic::TopicPattern;
use weir_cdm::units::Span;
use weir_mqtt::link::{Received, disjoint_cover};
use weir_mqtt::{BrokerUrl, Publication};

use super::broker::{BrokerOptions, connect_within};
use crate::output::{self, count};

#[derive(clap::Args)]
pub struct ListenOptions {
    /// Listen to this broker
    #[arg(long, value_name = "mqtt://HOST:PORT", default_value = "mqtt://127.0.0.1:1883")]
    pub from: BrokerUrl,
    /// Subscribe to this topic filter. The option may be given several times
    #[arg(long, value_name = "FILTER", default_value = "#")]
    topic: Vec<TopicPattern>,
    #[command(flatten)]
    pub broker: BrokerOptions,
}

impl ListenOptions {
    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.topic.iter().any(|pattern| pattern.matches(topic))
    }

    /// Passes each batch of messages to `handle_batch`, with its arrival time. A batch may be empty. It stops
    /// after `duration`, at `max_messages` or on Ctrl-C, and returns how many messages there were.
    pub async fn listen(
        &self,
        duration: Option<Span>,
        max_messages: u64,
        mut handle_batch: impl FnMut(Vec<Publication>, Time) -> Result<()>,
    ) -> Result<u64> {
        let mut dialer = self.broker.dialer(self.from.clone())?;
        dialer.filters = disjoint_cover(self.topic.iter().map(TopicPattern::filter));
        let mut termination = std::pin::pin!(weir_service::termination()?);
        let mut link = connect_within(&dialer, Duration::from_secs(2)).await?;
        eprintln!("Listening to {} at {}.", dialer.filters.join(", "), self.from);
        let limit = duration.map_or(Duration::MAX, Span::duration);
        let bar = duration.map_or_else(indicatif::ProgressBar::hidden, |_| {
            output::progress("Listening", limit.as_millis() as u64)
        });
        let began = Instant::now();
        let mut seen = 0;
        while seen < max_messages && began.elapsed() < limit {
            let received = tokio::select! {
                received = link.receive() => received.with_context(|| format!("lost the broker after {} messages", count(seen)))?,
                () = &mut termination => break,
                () = tokio::time::sleep(Duration::from_millis(100)) => Vec::new(),
            };
            let mut messages: Vec<_> =
                received.into_iter().filter_map(Received::into_message).map(|(message, _)| message).collect();
            messages.retain(|message| self.subscribes_to(&message.topic));
            for message in messages.extract_if(.., |message| message.oversize.is_some()) {
                tracing::warn!("a message on {:?} is over 1 MiB, and is left out", message.topic);
            }
            messages.truncate((max_messages - seen).try_into().unwrap_or(usize::MAX));
            seen += messages.len() as u64;
            handle_batch(messages, weir_service::now())?;
            bar.set_position(began.elapsed().as_millis() as u64);
        }
        link.close().await;
        Ok(seen)
    }
}
