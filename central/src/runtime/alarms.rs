//! The task that publishes stored alarms. Only the leading central does this.
//!
//! It is separate from continuous queries, so that a slow query never delays an alarm.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::changes::Notifications;
use super::outbox::Outbox;
use super::readers::ReaderPool;
use super::timers::{STORE_RETRY_DELAY, Throttle};
use super::writer::Writer;
use crate::features;
use crate::hub::FencingToken;
use crate::repository;

/// In a storm of alarms, those of this long are published in one transaction.
const MIN_PUBLISH_INTERVAL: Duration = Duration::from_millis(20);

/// Publishes stored alarms whenever some have been added. Never returns.
pub async fn run(writer: Writer, readers: ReaderPool, outbox: Arc<Outbox>, notifications: Notifications) {
    let mut new_alarms = notifications.alarms.subscribe();
    let mut throttle = Throttle::new(MIN_PUBLISH_INTERVAL);
    loop {
        throttle.wait().await;
        let token = writer.wait_for_lead().await;
        new_alarms.mark_seen();
        match publish_some(&writer, token, &readers, &outbox).await {
            Ok(true) => notifications.notify_new_result(),
            Ok(false) => new_alarms.changed().await,
            Err(error) => {
                tracing::error!("alarms are held up: {error:#}");
                sleep(STORE_RETRY_DELAY).await;
            }
        }
    }
}

/// Publishes one transaction's worth of alarms, and returns whether there were any.
async fn publish_some(
    writer: &Writer,
    token: FencingToken,
    readers: &ReaderPool,
    outbox: &Outbox,
) -> Result<bool> {
    if !readers.read(|store| repository::alarms::has_unpublished(store)).await? {
        return Ok(false);
    }
    for message in
        writer.write_as_leader(token, |tx| features::alarms::publish(tx, weir_service::now())).await?
    {
        outbox.send(message);
    }
    Ok(true)
}
