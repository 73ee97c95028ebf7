//! What several centrals, and a broker of several nodes, add to the service.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{interval, sleep};
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};

use super::broker_client::Redial;
use super::{Central, lock};
use crate::hub::Term;
use crate::store::Tables;

/// Where a central tells the others how a gateway answered a fetch, which any of them may have sent.
pub const EVENTS_TOPIC: &str = "centrals/events";
const POLL: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

impl Central {
    /// Waits until this central leads. Work that only one may do starts here, and writes by [`Central::lead`].
    pub(super) async fn leading(&self) -> Term {
        let mut term = self.term.subscribe();
        loop {
            if let Some(term) = *term.borrow_and_update() {
                return term;
            }
            let _ = term.changed().await;
        }
    }

    pub(super) async fn lead<T: Send + 'static>(
        self: &Arc<Self>,
        term: Term,
        change: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_hub(move |hub| hub.lead(term, change)).await
    }

    pub(super) async fn doubt(self: &Arc<Self>, cause: &str) {
        tracing::warn!("{cause}; all gateways are asked to report");
        let doubt = self.tell_hub(|hub| {
            hub.handle_doubt();
            Ok(())
        });
        let _ = doubt.await;
    }

    /// Wakes this central's followers when the leader has stored a result.
    pub(super) async fn watch_results(self: Arc<Self>) {
        let mut seen = None;
        loop {
            sleep(POLL).await;
            if self.results.receiver_count() > 0
                && let Ok(newest) = self.background.read(|store| store.newest_result()).await
                && std::mem::replace(&mut seen, newest) != newest
            {
                self.results.send_replace(());
            }
        }
    }
}

/// A broker's node that dies, or is cut off from the rest, publishes no wills for its clients.
/// So central keeps a link to each node, and sends probes from each to the others.
pub struct Probes {
    pub central: Arc<Central>,
    pub topic: String,
    /// When one last came from a node to a node.
    pub heard: Mutex<HashMap<(u8, u8), Instant>>,
}

impl Probes {
    pub async fn watch(self: Arc<Self>, node: u8, dialer: Dialer) {
        let mut redial = Redial::new(Duration::from_secs(1));
        loop {
            let mut link = dialer.reconnect(&mut redial.backoff).await;
            tracing::info!("watching the node {}", dialer.url);
            let began = Instant::now();
            let error = self.exchange(node, &mut link).await;
            redial.handle_lost_link(began.elapsed());
            lock(&self.heard).retain(|(from, to), _| *from != node && *to != node);
            self.central.doubt(&format!("lost the node {}: {error}", dialer.url)).await;
        }
    }

    async fn exchange(&self, node: u8, link: &mut Link) -> std::io::Error {
        let mut tick = interval(PROBE_INTERVAL);
        loop {
            tokio::select! {
                biased;
                received = link.receive() => {
                    let received = match received {
                        Ok(received) => received,
                        Err(error) => return error,
                    };
                    let probes = received.into_iter().filter_map(Received::into_message);
                    let senders = probes.filter_map(|(probe, _)| probe.payload.first().copied());
                    lock(&self.heard).extend(senders.map(|from| ((from, node), Instant::now())));
                }
                _ = tick.tick() => {
                    link.publish(&Publication::new(self.topic.clone(), vec![node]));
                    if lock(&self.heard).extract_if(|_, heard| heard.elapsed() > PROBE_PATIENCE).count() > 0 {
                        self.central.doubt("the broker's nodes no longer reach each other").await;
                    }
                }
            }
        }
    }
}
