//! Accepts connections, and keeps those that have not logged in from crowding out the rest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::serve::Listener;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_service::http::half_of_open_files;

use super::session::Session;
use super::{Shared, login};

/// The most connections that are logging in at once.
const MAX_LOGINS: usize = 256;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The time that a connection has to log in while another is waiting to do so.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// After this much silence the system begins to probe whether the client's host is still there.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

/// Serves clients for ever. Dropping the future closes the port and every connection.
pub async fn serve(mut listener: TcpListener, shared: Arc<Shared>) {
    let logins = Arc::new(Semaphore::new(MAX_LOGINS.min(half_of_open_files() / 8).max(1)));
    let (mut connections, is_crowded) = (JoinSet::new(), watch::Sender::new(false));
    loop {
        // This waits and tries again after an error, such as having run out of files.
        let (socket, peer) = Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        is_crowded.send_replace(logins.available_permits() == 0);
        let Ok(permit) = logins.clone().acquire_owned().await else { return };
        is_crowded.send_replace(false);
        connections.spawn(serve_connection(socket, peer, shared.clone(), permit, is_crowded.subscribe()));
    }
}

/// Ends when a connection has had all its time to log in.
async fn login_deadline(mut is_crowded: watch::Receiver<bool>) {
    sleep(GRACE_PERIOD).await;
    let _ = tokio::time::timeout(LOGIN_TIMEOUT - GRACE_PERIOD, is_crowded.wait_for(|is_crowded| *is_crowded))
        .await;
}

async fn serve_connection(
    socket: TcpStream,
    peer: SocketAddr,
    shared: Arc<Shared>,
    login_permit: OwnedSemaphorePermit,
    is_crowded: watch::Receiver<bool>,
) {
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME));
    let logged_in = tokio::select! {
        logged_in = login::log_in(socket, peer, &shared) => logged_in,
        () = login_deadline(is_crowded) => {
            shared.counts.login_timeouts.fetch_add(1, Relaxed);
            return;
        }
    };
    let Some((wire, parameters)) = logged_in else { return };
    // HTTP may take half of the process's files, and sessions a quarter.
    let max_sessions = shared.config.max_connections.min(half_of_open_files() / 2);
    match shared.sessions.register(max_sessions, Instant::now()) {
        Ok(registration) => {
            drop(login_permit);
            shared.counts.logins.fetch_add(1, Relaxed);
            Session::new(wire, shared.clone(), registration.handle.clone()).serve(parameters).await;
        }
        Err(error) => {
            tracing::warn!("an SQL client at {peer} is refused: {error}");
            shared.counts.refused_while_full.fetch_add(1, Relaxed);
            wire.close(Some(error)).await;
        }
    }
}
