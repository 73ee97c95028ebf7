//! An HTTP server on which no client can hold a connection without making progress.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tower_http::timeout::{RequestBodyDeadlineLayer, RequestBodyTimeoutLayer};
use weir_mqtt::tls::{Socket, TlsServer};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Further clients wait to be accepted. Half of the process's limit on open files applies too.
    pub max_connections: usize,
    /// For a TLS handshake, and for a request's head. An idle connection is closed after this long too.
    pub head_timeout: Duration,
    /// How long a client may send none of its request's body, or take none of its response.
    pub stall_timeout: Duration,
    /// For the whole of a request's body.
    pub body_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 1_024,
            head_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(600),
        }
    }
}

/// Serves `routes` for ever. Dropping the future closes the port and every connection.
pub async fn serve(mut listener: TcpListener, tls: Option<TlsServer>, routes: Router, limits: Limits) {
    let routes = routes
        .layer(RequestBodyTimeoutLayer::new(limits.stall_timeout))
        .layer(RequestBodyDeadlineLayer::new(limits.body_timeout));
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= limits.max_connections.min(half_of_open_files()).max(1) {
            connections.join_next().await;
            continue;
        }
        // This waits and tries again after an error, such as having run out of files.
        let (socket, _) = Listener::accept(&mut listener).await;
        connections.spawn(serve_connection(socket, tls.clone(), routes.clone(), limits));
    }
}

/// The other half is left to the store and the broker. The limit can be changed while a process runs.
fn half_of_open_files() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().ok();
    limit.and_then(|limit| usize::try_from(limit / 2).ok()).unwrap_or(usize::MAX)
}

async fn serve_connection(socket: TcpStream, tls: Option<TlsServer>, routes: Router, limits: Limits) {
    let _ = socket.set_nodelay(true);
    let socket: Box<dyn Socket> = match tls {
        Some(tls) => match timeout(limits.head_timeout, tls.accept(socket)).await {
            Ok(Ok((socket, _))) => socket,
            _ => return,
        },
        None => Box::new(socket),
    };
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(limits.stall_timeout));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.head_timeout)
        .serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(routes));
    // An error here is the client's, and ends only its connection.
    let _ = connection.await;
}
