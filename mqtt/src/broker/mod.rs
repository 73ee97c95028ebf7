//! The embedded broker: MQTT 3.1.1 and 5 on one port.
//!
//! `handshake` reads a new socket up to its CONNECT, and `admission` asks the [`Host`] whether to accept
//! it. From then on one task runs the `client`. It gives the client's messages to the host, and only then
//! acknowledges them and passes them to the `router`, which queues them for subscribers.
//! No task ever waits for another client's socket.

mod access;
mod admission;
mod backlog;
mod bridge;
mod client;
mod codec;
mod connections;
mod delivery_limiter;
mod handshake;
mod keep_alive;
mod router;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rumqttd::protocol::QoS;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub use access::{Access, Peer, covers};

use crate::tls::TlsServer;
use crate::{Publication, SetupError};
use admission::Admission;
use connections::Connections;
use delivery_limiter::DeliveryLimiter;
use handshake::Arrival;
use router::Router;

/// Sockets that have not been admitted yet. Past this many the oldest is closed.
const MAX_PENDING_SOCKETS: usize = 2_048;
/// What an in-process connection holds in each direction before its writer has to wait.
const IN_PROCESS_BUFFER_BYTES: usize = 64 << 10;
/// Expired sessions are freed at most this often. One that has expired cannot be resumed in the meantime.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
/// What [`Host::max_concurrent_deliveries`] returns unless the host says otherwise.
pub const DEFAULT_CONCURRENT_DELIVERIES: usize = 4;

/// The program that the broker is part of. `admit` and `deliver` may block, because the broker never
/// calls them on the async runtime's workers.
pub trait Host: Send + Sync + 'static {
    /// Returns what the client may do, or the reason for refusing it.
    fn admit(&self, peer: &Peer) -> Result<Access, String>;

    /// Takes messages from the front of the slice, and returns how many it took. The broker acknowledges
    /// those, offers the rest again shortly, and holds their sender back meanwhile.
    ///
    /// A host that is full must return rather than wait for room, because other clients wait for the call.
    fn deliver(&self, messages: &[Publication]) -> usize;

    /// Returns how many calls of [`Host::deliver`] may be under way at once, from 1 to 256. Each call
    /// occupies a thread, so the default is low, which bounds the threads and memory that a burst of
    /// clients can take. A host whose calls share a slow step, such as a sync to disk, should allow many.
    ///
    /// The broker asks before each call, so the answer may change at any time. This method must not block.
    fn max_concurrent_deliveries(&self) -> usize {
        DEFAULT_CONCURRENT_DELIVERIES
    }
}

#[derive(Clone)]
pub struct Settings {
    pub tls: Option<TlsServer>,
    pub max_connections: usize,
    /// In bytes. A larger PUBLISH reaches the host without its payload.
    pub max_packet: usize,
}

/// The state that the broker's tasks share.
struct Shared {
    host: Arc<dyn Host>,
    deliveries: DeliveryLimiter,
    settings: Mutex<Settings>,
    admission: Admission,
    connections: Connections,
    router: Mutex<Router>,
    /// Notified when a client leaves a session behind, which may have to expire.
    session_kept: Notify,
}

impl Shared {
    fn settings(&self) -> Settings {
        lock(&self.settings).clone()
    }

    fn router(&self) -> MutexGuard<'_, Router> {
        lock(&self.router)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock panics")
}

/// A running broker. Dropping it closes the port and every client.
pub struct Broker {
    shared: Arc<Shared>,
    address: SocketAddr,
    tasks: [AbortHandle; 3],
}

impl Broker {
    pub fn start(listener: TcpListener, settings: Settings, host: Arc<dyn Host>) -> Result<Self, SetupError> {
        let address = listener.local_addr().map_err(|error| SetupError(error.to_string()))?;
        let shared = Arc::new(Shared {
            admission: Admission::new(host.clone()),
            host,
            deliveries: DeliveryLimiter::new(),
            settings: Mutex::new(settings),
            connections: Connections::default(),
            router: Mutex::default(),
            session_kept: Notify::new(),
        });
        let tasks = [
            tokio::spawn(accept(listener, shared.clone())).abort_handle(),
            tokio::spawn(admission::review_clients(shared.clone())).abort_handle(),
            tokio::spawn(expire_sessions(shared.clone())).abort_handle(),
        ];
        Ok(Self { shared, address, tasks })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.count()
    }

    /// Sends a message to subscribers, at QoS 1 to those that asked for it. The host is not given it.
    pub fn publish(&self, message: &Publication) {
        self.publish_together(std::slice::from_ref(message));
    }

    /// Sends a message at QoS 0 to the subscribers that are connected. No session keeps it, and it is never resent.
    pub fn publish_at_most_once(&self, message: &Publication) {
        self.shared.router().publish(message, QoS::AtMostOnce, None);
    }

    /// As [`Broker::publish`], but a subscriber gets its share of the messages in one write if they fit.
    pub fn publish_together(&self, messages: &[Publication]) {
        let mut router = self.shared.router();
        for message in messages {
            router.publish(message, QoS::AtLeastOnce, None);
        }
    }

    /// Returns whether a connected client subscribes to the topic.
    pub fn has_subscriber(&self, topic: &str) -> bool {
        self.shared.router().has_subscriber(topic)
    }

    /// Returns whether a subscriber to the topic is falling behind, so that a publisher which can wait should do so.
    pub fn is_congested(&self, topic: &str) -> bool {
        self.shared.router().is_congested(topic)
    }

    /// Opens a connection in memory, for [`Dialer::connect_over`](crate::link::Dialer::connect_over). It must be
    /// called within the runtime. `address` stands for the client in the log.
    ///
    /// The client gets `access` without a call of [`Host::admit`], and no review closes it, so the caller must
    /// end the connection when its right ends. In all else it is a client like any other.
    pub fn open_in_process(&self, access: Access, address: SocketAddr) -> DuplexStream {
        let (client_end, broker_end) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
        tokio::spawn(start_client(Arrival::InProcess(broker_end, access), address, self.shared.clone()));
        client_end
    }

    /// Applies new settings. TLS and the limit on connections affect only later connections. Clients that
    /// the host no longer admits are closed.
    pub fn reconfigure(&self, settings: Settings) {
        *lock(&self.shared.settings) = settings;
        self.review_clients();
    }

    /// Asks the host about every connected client again, in the background, and closes those that it refuses.
    pub fn review_clients(&self) {
        self.shared.admission.request_review();
    }

    /// Closes the port, and waits until every client has been sent its acknowledgements and the
    /// host has been offered the wills.
    pub async fn stop(&self) {
        self.begin_stop();
        self.shared.connections.all_ended().await;
    }

    fn begin_stop(&self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        self.shared.connections.stop();
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.begin_stop();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut pending = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await;
        pending.retain(|task| !task.is_finished());
        // Running out of file descriptors is the usual error, and idle sockets are the usual cause.
        if (accepted.is_err() || pending.len() >= MAX_PENDING_SOCKETS)
            && let Some(oldest) = pending.pop_front()
        {
            oldest.abort();
        }
        match accepted {
            Ok((socket, address)) => {
                let start = start_client(Arrival::Tcp(socket), address, shared.clone());
                pending.push_back(tokio::spawn(start).abort_handle());
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

async fn start_client(arrival: Arrival, address: SocketAddr, shared: Arc<Shared>) {
    if let Some((wire, request)) = handshake::accept(arrival, address, &shared).await {
        // The client gets a task of its own, which the listener cannot abort midway.
        tokio::spawn(client::run(wire, request, shared));
    }
}

async fn expire_sessions(shared: Arc<Shared>) {
    loop {
        let next_expiry = shared.router().expire_sessions(Instant::now());
        let session_kept = shared.session_kept.notified();
        match next_expiry {
            Some(deadline) => drop(tokio::time::timeout_at(deadline, session_kept).await),
            None => session_kept.await,
        }
        tokio::time::sleep(MIN_EXPIRY_INTERVAL).await;
    }
}
