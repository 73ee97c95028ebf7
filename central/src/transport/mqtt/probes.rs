//! Detects the failure of one node of a broker that has several.
//!
//! A node that dies, or is cut off from the rest, publishes no MQTT wills for its clients, so its gateways
//! would still seem to be online. Central therefore keeps a link to each node, and publishes probes through
//! each that the others should deliver. When a link or a probe is lost, it asks all gateways to report.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::interval;
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_service::lock;

use super::reconnect::ReconnectPolicy;
use crate::runtime::cluster::request_resync;
use crate::runtime::writer::Writer;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A route that has carried no probe for this long is broken.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RECONNECT_WAIT: Duration = Duration::from_secs(1);

/// The way from one node to another. Nodes are numbered by their place in `broker.url`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    from: u8,
    to: u8,
}

/// What the links to all the nodes share.
pub struct Probes {
    writer: Writer,
    /// The topic of this central's probes. A probe's payload is the number of the node that it was sent through.
    topic: String,
    /// When each working route last carried a probe.
    last_probe: Mutex<HashMap<Route, Instant>>,
}

impl Probes {
    pub fn new(writer: Writer, topic: String) -> Self {
        Self { writer, topic, last_probe: Mutex::default() }
    }

    /// Keeps a link to one node. Never returns.
    pub async fn watch_node(self: Arc<Self>, node: u8, dialer: Dialer) {
        let mut reconnect = ReconnectPolicy::new(MAX_RECONNECT_WAIT);
        loop {
            let mut link = dialer.reconnect(&mut reconnect.backoff).await;
            tracing::info!("watching the node {}", dialer.url);
            let began = Instant::now();
            let error = self.exchange(node, &mut link).await;
            reconnect.handle_lost_link(began.elapsed());
            lock(&self.last_probe).retain(|route, _| route.from != node && route.to != node);
            request_resync(&self.writer, &format!("lost the node {}: {error}", dialer.url)).await;
        }
    }

    /// Sends and receives probes until the link ends, and returns why it ended.
    async fn exchange(&self, node: u8, link: &mut Link) -> std::io::Error {
        let mut probe_timer = interval(PROBE_INTERVAL);
        loop {
            tokio::select! {
                biased;
                received = link.receive() => {
                    let received = match received {
                        Ok(received) => received,
                        Err(error) => return error,
                    };
                    let probes = received.into_iter().filter_map(Received::into_message);
                    for from in probes.filter_map(|(probe, _)| probe.payload.first().copied()) {
                        lock(&self.last_probe).insert(Route { from, to: node }, Instant::now());
                    }
                }
                _ = probe_timer.tick() => {
                    link.publish(&Publication::new(self.topic.clone(), vec![node]));
                    if self.forget_broken_routes() {
                        request_resync(&self.writer, "the broker's nodes no longer reach each other").await;
                    }
                }
            }
        }
    }

    /// Returns whether any route has broken since the last call.
    fn forget_broken_routes(&self) -> bool {
        lock(&self.last_probe).extract_if(|_, last| last.elapsed() > PROBE_TIMEOUT).count() > 0
    }
}
