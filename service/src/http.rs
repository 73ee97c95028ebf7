//! An HTTP server on which no client can hold a connection without making progress.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tower_http::timeout::{RequestBodyDeadlineLayer, RequestBodyTimeoutLayer};
use weir_mqtt::tls::{Socket, TlsServer};

/// While the server is full, an older connection than this is closed unless it is serving a request.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// What the server allows its clients.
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
    let (mut connections, is_full) = (JoinSet::new(), watch::Sender::new(false));
    loop {
        while connections.try_join_next().is_some() {}
        let has_no_room = connections.len() >= limits.max_connections.min(half_of_open_files()).max(1);
        is_full.send_if_modified(|is_full| std::mem::replace(is_full, has_no_room) != has_no_room);
        if has_no_room {
            connections.join_next().await;
            continue;
        }
        // This waits and tries again after an error, such as having run out of files.
        let (socket, _) = Listener::accept(&mut listener).await;
        connections.spawn(serve_connection(socket, tls.clone(), routes.clone(), limits, is_full.subscribe()));
    }
}

/// Returns half of the process's limit on open files. The other half is left to the store and the broker.
/// The limit is read each time, because it can be changed while a process runs.
pub fn half_of_open_files() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().ok();
    limit.and_then(|limit| usize::try_from(limit / 2).ok()).unwrap_or(usize::MAX)
}

/// Ends when a connection has had its grace period and the server has no room for another.
async fn time_to_make_room(mut is_full: watch::Receiver<bool>) {
    sleep(GRACE_PERIOD).await;
    let _ = is_full.wait_for(|is_full| *is_full).await;
}

async fn serve_connection(
    socket: TcpStream,
    tls: Option<TlsServer>,
    routes: Router,
    limits: Limits,
    is_full: watch::Receiver<bool>,
) {
    let mut make_room = pin!(time_to_make_room(is_full));
    let _ = socket.set_nodelay(true);
    let socket: Box<dyn Socket> = match tls {
        Some(tls) => tokio::select! {
            handshake = timeout(limits.head_timeout, tls.accept(socket)) => match handshake {
                Ok(Ok((socket, _))) => socket,
                _ => return,
            },
            () = &mut make_room => return,
        },
        None => Box::new(socket),
    };
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(limits.stall_timeout));

    let (routes, has_asked) = (TowerToHyperService::new(routes), AtomicBool::new(false));
    let service = service_fn(|request: Request<Incoming>| {
        has_asked.store(true, Relaxed);
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.head_timeout)
        .serve_connection(TokioIo::new(Box::pin(socket)), service);
    let mut connection = pin!(connection);
    // An error of the connection is the client's, and ends nothing else.
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = make_room => {}
    }
    if has_asked.load(Relaxed) {
        // This closes it at once if it is between requests, and otherwise after the response.
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
