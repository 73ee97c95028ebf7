//! The embedded broker: MQTT 3.1.1 and 5 on one port.
//!
//! `greeting` takes a socket up to its CONNECT, and `admission` asks the [`Host`] about it. From
//! then on one task runs the `client`. It gives the client's messages to the host, and only then
//! acknowledges them and passes them to the `router`, which queues them for subscribers.
//! No task ever waits for another client.

mod access;
mod admission;
mod backlog;
mod bridge;
mod client;
mod codec;
mod connections;
mod greeting;
mod keep_alive;
mod router;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rumqttd::protocol::QoS;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub use access::{Access, Peer};

use crate::tls::TlsServer;
use crate::{Publication, SetupError};
use admission::Admission;
use connections::Connections;
use router::Router;

/// Sockets that have not been admitted yet. Past this many the oldest is closed.
const MAX_PENDING_SOCKETS: usize = 2_048;
/// How often expired sessions are freed. A client can never resume one, however soon it comes.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

/// The program that the broker is part of.
pub trait Host: Send + Sync + 'static {
    /// Returns what the client may do, or why it is turned away.
    ///
    /// It may block: the broker calls it on other threads than the runtime's workers.
    fn admit(&self, peer: &Peer) -> Result<Access, String>;

    /// Takes messages from the front and returns how many. Those are acknowledged. The rest are
    /// offered again shortly, and their sender is held back meanwhile.
    ///
    /// It runs on the runtime's workers, so it must refuse messages rather than wait for room.
    fn deliver(&self, messages: &[Publication]) -> usize;
}

#[derive(Clone)]
pub struct Settings {
    pub tls: Option<TlsServer>,
    pub max_connections: usize,
    /// A larger PUBLISH reaches the host without its payload.
    pub max_packet: usize,
}

struct Shared {
    host: Arc<dyn Host>,
    settings: Mutex<Settings>,
    admission: Admission,
    connections: Connections,
    router: Mutex<Router>,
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
            settings: Mutex::new(settings),
            connections: Connections::default(),
            router: Mutex::default(),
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
        self.shared.router().publish(message, QoS::AtLeastOnce, None);
    }

    /// TLS and the limit on connections hold for newcomers. Clients that the host now refuses are closed.
    pub fn reconfigure(&self, settings: Settings) {
        *lock(&self.shared.settings) = settings;
        self.review_clients();
    }

    /// Has the host asked about every client again, and those that it now refuses closed.
    /// Returns at once.
    pub fn review_clients(&self) {
        self.shared.admission.request_review();
    }

    /// Closes the port, and waits until every client has been sent its acknowledgements and the
    /// host has been offered the wills.
    pub async fn stop(&self) {
        self.begin_stop();
        while !self.shared.connections.have_all_ended() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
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
            Ok((socket, address)) => pending
                .push_back(tokio::spawn(greeting::greet(socket, address, shared.clone())).abort_handle()),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

async fn expire_sessions(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        shared.router().expire_sessions(Instant::now());
    }
}
