//! The embedded broker: MQTT 3.1.1 and 5 on one port.
//!
//! Each client has a task that hands its messages to the [`Host`] and only then acknowledges
//! them. rumqttd's router serves subscribers, and is given nothing that could upset it.

mod access;
mod client;
mod codec;
mod greeting;
mod router;
mod sessions;
mod subscriber;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::AbortHandle;

pub use access::{Access, Peer};

use crate::tls::TlsServer;
use crate::{Publication, SetupError};
use router::Router;
use sessions::Sessions;

/// Sockets that have not said who they are. Past this many the oldest is closed.
const MOST_UNGREETED: usize = 2_048;

/// The program that the broker is part of.
pub trait Host: Send + Sync + 'static {
    /// What the client may do, or why it is turned away.
    fn admit(&self, peer: &Peer) -> Result<Access, String>;

    /// Takes messages from the front and says how many. Those are acknowledged; the rest are
    /// offered again shortly, and their sender is not read meanwhile.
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
    router: Router,
    sessions: Sessions,
}

impl Shared {
    fn settings(&self) -> Settings {
        self.settings.lock().expect("no holder of the lock panics").clone()
    }
}

/// A running broker. Dropping it closes the port and every client.
pub struct Broker {
    shared: Arc<Shared>,
    address: SocketAddr,
    accepting: AbortHandle,
}

impl Broker {
    pub fn start(listener: TcpListener, settings: Settings, host: Arc<dyn Host>) -> Result<Self, SetupError> {
        let address = listener.local_addr().map_err(|error| SetupError(error.to_string()))?;
        let router = Router::start(settings.max_connections)?;
        let shared =
            Arc::new(Shared { host, router, sessions: Sessions::default(), settings: Mutex::new(settings) });
        let accepting = tokio::spawn(accept(listener, shared.clone())).abort_handle();
        Ok(Self { shared, address, accepting })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn connections(&self) -> usize {
        self.shared.sessions.connections()
    }

    /// Sends a message to subscribers. The host is not given it.
    pub fn publish(&self, message: &Publication) {
        self.shared.router.publish(std::slice::from_ref(message));
    }

    /// TLS and the limit on connections hold for newcomers. Clients that the host now refuses are closed.
    pub fn reconfigure(&self, settings: Settings) {
        *self.shared.settings.lock().expect("no holder of the lock panics") = settings;
        self.review_clients();
    }

    /// Asks the host about every client again, and closes those that it now refuses.
    pub fn review_clients(&self) {
        self.shared.sessions.close_where(|peer| self.shared.host.admit(peer).is_err());
    }

    /// Closes the port, and waits until every client has been sent its acknowledgements.
    pub async fn stop(&self) {
        self.accepting.abort();
        self.shared.sessions.shut();
        while self.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.accepting.abort();
        self.shared.sessions.shut();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut ungreeted = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await;
        ungreeted.retain(|task| !task.is_finished());
        // Running out of file descriptors is the usual error, and idle sockets are the usual cause.
        if (accepted.is_err() || ungreeted.len() >= MOST_UNGREETED)
            && let Some(oldest) = ungreeted.pop_front()
        {
            oldest.abort();
        }
        match accepted {
            Ok((socket, address)) => ungreeted
                .push_back(tokio::spawn(greeting::greet(socket, address, shared.clone())).abort_handle()),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}
