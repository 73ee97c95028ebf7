//! The way into rumqttd's router, which serves subscribers and keeps retained messages.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use rumqttd::RouterConfig;
use rumqttd::local::{LinkBuilder, LinkRx, LinkTx};
use rumqttd::protocol::{Packet, Publish, matches};

use crate::{Publication, SetupError};

/// The router keeps a log for each distinct filter and frees none.
const FILTERS_PER_CONNECTION: usize = 4;
const LOG_SEGMENT: usize = 256 << 10;
const MOST_RETAINED_BYTES: usize = 8 << 20;
/// What a retained message costs beyond its topic and payload.
const RETAINED_OVERHEAD: usize = 400;

/// A topic or filter as the router sees it. The extra level keeps it from a first character that
/// is not ASCII, on which it panics, and keeps `$` topics from wildcards.
pub fn inside(topic: &str) -> String {
    format!("{}/{topic}", if topic.starts_with('$') { 's' } else { 't' })
}

/// How many bytes [`inside`] adds.
pub const PREFIX: usize = 2;

type Connector = dyn Fn(&str, bool) -> io::Result<(LinkTx, LinkRx)> + Send + Sync;

pub struct Router {
    connector: Arc<Connector>,
    most_filters: usize,
    state: Mutex<State>,
}

struct State {
    publisher: (LinkTx, LinkRx),
    filters: HashSet<String>,
    retained: HashMap<String, usize>,
    retained_bytes: usize,
}

impl Router {
    pub fn start(max_connections: usize) -> Result<Self, SetupError> {
        let config = RouterConfig {
            // Above any limit of ours. The router reserves this many slots but touches only those in use.
            max_connections: 100_016,
            max_outgoing_packet_count: 10_000,
            max_segment_size: LOG_SEGMENT,
            max_segment_count: 2,
            ..RouterConfig::default()
        };
        let events = rumqttd::Router::new(0, config).spawn();
        let connector: Arc<Connector> = Arc::new(move |name, clean| {
            let (sender, receiver, _) = LinkBuilder::new(name, events.clone())
                .clean_session(clean)
                .build()
                .map_err(io::Error::other)?;
            Ok((sender, receiver))
        });
        let publisher = connector("publisher", true)
            .map_err(|error| SetupError(format!("cannot start the broker's router: {error}")))?;
        let state = State { publisher, filters: HashSet::new(), retained: HashMap::new(), retained_bytes: 0 };
        Ok(Self {
            connector,
            most_filters: (max_connections * FILTERS_PER_CONNECTION).max(256),
            state: Mutex::new(state),
        })
    }

    pub async fn connect(&self, name: &str, clean: bool) -> io::Result<(LinkTx, LinkRx)> {
        let (connector, name) = (self.connector.clone(), name.to_owned());
        tokio::task::spawn_blocking(move || connector(&name, clean)).await?
    }

    /// Whether there is room for a filter, given as the router sees it.
    pub fn admit_filter(&self, filter: &str) -> bool {
        let filters = &mut self.state().filters;
        filters.contains(filter) || (filters.len() < self.most_filters && filters.insert(filter.to_owned()))
    }

    /// Passes on what somebody subscribes to or has to be retained. The rest never troubles the router.
    pub fn publish(&self, messages: &[Publication]) {
        let mut state = self.state();
        for message in messages.iter().filter(|message| message.oversize.is_none()) {
            if !message.retain && state.filters.is_empty() {
                continue;
            }
            let topic = inside(&message.topic);
            let retain = message.retain && state.admit_retained(&topic, message.payload.len());
            if retain || state.filters.iter().any(|filter| matches(&topic, filter)) {
                // A copy, because the payload shares the whole buffer that it was read into.
                let publish = Publish::new(topic.into_bytes(), message.payload.to_vec(), retain);
                send(&mut state.publisher.0, Packet::Publish(publish, None));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }
}

impl State {
    fn admit_retained(&mut self, topic: &str, payload: usize) -> bool {
        let before = self.retained.get(topic).copied();
        let others = self.retained_bytes - before.unwrap_or(0);
        let cost = topic.len() + payload + RETAINED_OVERHEAD;
        if payload == 0 {
            self.retained.remove(topic);
            self.retained_bytes = others;
            return before.is_some();
        }
        let fits = others + cost <= MOST_RETAINED_BYTES;
        if fits {
            self.retained.insert(topic.to_owned(), cost);
            self.retained_bytes = others + cost;
        }
        fits
    }
}

/// Gives the router a packet.
///
/// # Panics
/// If the router's thread has died, so that the service restarts.
pub fn send(link: &mut LinkTx, packet: Packet) {
    // `LinkTx::send` is async in name only: it is done when first polled.
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let sent = std::pin::pin!(link.send(packet)).poll(&mut context);
    assert!(matches!(sent, std::task::Poll::Ready(Ok(_))), "the broker's router has stopped");
}
