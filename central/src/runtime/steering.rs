//! When the controller has its rounds, and when alarms are published.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use weir_service::now;

use super::{Central, STORE_RETRY};
use crate::alarms;

const POLL: Duration = Duration::from_millis(100);
const ALARM_POLL: Duration = Duration::from_millis(50);
const ROUND_INTERVAL: Duration = Duration::from_secs(30);
/// Ingest waits during a round, so rounds rest this many times as long as they take.
const REST: u32 = 9;

impl Central {
    pub(super) async fn run_controller(self: Arc<Self>) {
        loop {
            let term = self.leading().await;
            let round = self.with_hub(move |hub| {
                let began = Instant::now();
                hub.steer(term, now()).map(|()| began.elapsed())
            });
            let rest =
                round.await.inspect_err(|error| tracing::error!("the controller is held up: {error:#}"));
            let ended = Instant::now();
            sleep(rest.as_ref().map_or(STORE_RETRY, |took| (*took * REST).clamp(POLL, ROUND_INTERVAL))).await;
            while rest.is_ok()
                && ended.elapsed() < ROUND_INTERVAL
                && !self.background.read(|store| store.is_nudged()).await.unwrap_or(true)
            {
                sleep(POLL).await;
            }
        }
    }

    /// Apart from continuous queries, so that no slow one holds an alarm up.
    pub(super) async fn run_alarms(self: Arc<Self>) {
        loop {
            if let Err(error) = self.publish_alarms().await {
                tracing::error!("alarms are held up: {error:#}");
                sleep(STORE_RETRY).await;
            }
            sleep(ALARM_POLL).await;
        }
    }

    async fn publish_alarms(self: &Arc<Self>) -> Result<()> {
        let term = self.leading().await;
        if self.background.read(|store| store.has_unpublished_alarms()).await? {
            self.lead(term, alarms::publish).await?.into_iter().for_each(|message| self.outbox.send(message));
            self.results.send_replace(());
        }
        Ok(())
    }
}
