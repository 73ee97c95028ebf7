//! Accepts HTTP connections, each TLS handshake in a task of its own so that none holds up another.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use weir_mqtt::tls::{Socket, TlsServer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Accepted = (Box<dyn Socket>, SocketAddr);

pub struct Greeter {
    listener: TcpListener,
    tls: Option<TlsServer>,
    handshakes: JoinSet<Option<Accepted>>,
}

impl Greeter {
    pub fn new(listener: TcpListener, tls: Option<TlsServer>) -> Self {
        Self { listener, tls, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Greeter {
    type Io = Box<dyn Socket>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Accepted {
        loop {
            let (socket, address) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut self.listener) => accepted,
                Some(Ok(handshake)) = self.handshakes.join_next() => match handshake {
                    Some(accepted) => return accepted,
                    None => continue,
                },
            };
            let _ = socket.set_nodelay(true);
            let Some(tls) = self.tls.clone() else { return (Box::new(socket), address) };
            self.handshakes.spawn(async move {
                Some((
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await.ok()?.ok()?.0,
                    address,
                ))
            });
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
