//! The task that raises central's own alarms, and does what else comes due with time: it sends alarms whose mutes have
//! ended, and publishes the outcomes of commands. Only the leading central does this.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use weir_cdm::time::Time;
use weir_service::now;

use super::changes::Notifications;
use super::health::Health;
use super::outbox::Outbox;
use super::readers::ReaderPool;
use super::timers::{STORE_RETRY_DELAY, sleep_towards};
use super::writer::Writer;
use crate::features::alarms::{self, monitor::Review};
use crate::features::sites;
use crate::hub::FencingToken;

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// After a review the task pauses for this many times as long, so that a large fleet takes little of a core.
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Monitor {
    pub writer: Writer,
    pub readers: ReaderPool,
    pub outbox: Arc<Outbox>,
    pub health: Health,
    pub notifications: Notifications,
}

impl Monitor {
    /// Never returns.
    pub async fn run(self) {
        let mut changes = self.notifications.store.subscribe();
        // The token that this central leads under, and since when it has done so and heard gateways.
        let mut listening: Option<(FencingToken, Time)> = None;
        loop {
            let token = self.writer.wait_for_lead().await;
            changes.mark_seen();
            // A central that is deaf would take every gateway for silent.
            if !self.health.has_broker() {
                listening = None;
                sleep(STORE_RETRY_DELAY).await;
                continue;
            }
            listening.take_if(|(earlier, _)| *earlier != token);
            let (_, since) = *listening.get_or_insert((token, now()));
            let began = Instant::now();
            match self.review(token, since).await {
                Ok(deadline) => {
                    sleep((began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
                    tokio::select! {
                        () = changes.changed() => {}
                        () = sleep_towards(Some(deadline)) => {}
                    }
                }
                // The writer reports the store's failures.
                Err(error) => {
                    tracing::debug!("cannot review the alarms: {error:#}");
                    listening = None;
                    sleep(STORE_RETRY_DELAY).await;
                }
            }
        }
    }

    /// Returns when the next review is due if nothing is written.
    async fn review(&self, token: FencingToken, listening_since: Time) -> Result<Time> {
        let read = self.readers.read(move |store| {
            let _snapshot = store.begin_read()?;
            let review = Review::read(store, listening_since, now())?;
            Ok((review, alarms::needs_follow_up(store, now())?, sites::next_announcement(store)?))
        });
        let (review, needs_follow_up, next_announcement) = read.await?;
        let deadline = review.next_review.min(next_announcement.unwrap_or(Time::MAX));
        if !review.is_empty() || needs_follow_up || deadline <= now() {
            let write = self.writer.write_as_leader(token, move |tx| {
                review.store(tx)?;
                alarms::follow_up(tx, now())?;
                sites::announce_outcomes(tx, now())
            });
            write.await?.into_iter().for_each(|message| self.outbox.send(message));
            self.notifications.alarms.notify();
        }
        // An acknowledgement at any central may have queued a call too.
        self.notifications.webhook_calls.notify();
        Ok(deadline)
    }
}
