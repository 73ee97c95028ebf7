//! The task that owns the UDP socket and drives central's end of every session.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use weir_cdm::time::{from_nanos, to_nanos};
use weir_datagram::{Server, ServerEvent, SessionId, Time, Traffic};
use weir_mqtt::tls::Fingerprint;

use super::connector::{Connector, Gateway};
use super::proxy::{FromGateway, Proxy, ToGateway};
use super::quota::Quota;
use super::sessions::{Session, Sessions};
use super::socket::{Path, READ_BUFFER_BYTES, Socket};
use crate::features::credentials::key_fingerprint;
use crate::model::Holder;
use crate::transport::credential_cache::CredentialCache;

/// A handshake that finds this many lookups under way is not answered, and its gateway repeats it.
const MAX_LOOKUPS: usize = 32;
/// Proxies wait while this many of central's messages have not been given to their sessions.
const MAX_QUEUED_FOR_GATEWAYS: usize = 256;
/// A recorded handshake can be repeated at any rate, so refusals are logged at most this often.
const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(1);
const SOCKET_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// What the metrics show of the datagram link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub traffic: Traffic,
    pub sessions: u64,
    pub opened_sessions: u64,
    pub refused_keys: u64,
    /// Datagrams of sessions that were held back.
    pub dropped_while_busy: u64,
    /// Datagrams that the system did not take.
    pub unsent: u64,
    /// Messages that were past a limit on memory, or named a stream that no topic can hold.
    pub dropped_messages: u64,
}

/// The answer to the question of who holds the key in a handshake.
struct Lookup {
    session: SessionId,
    address: SocketAddr,
    holder: Result<Option<String>>,
}

pub struct Dispatcher {
    socket: Socket,
    server: Server,
    /// The start of the server's clock.
    origin: Instant,
    connector: Arc<Connector>,
    credentials: Arc<CredentialCache>,
    sessions: Sessions,
    /// The bytes that wait for the broker, which the sessions' quotas share.
    waiting_bytes: Arc<AtomicUsize>,
    proxies: JoinSet<SessionId>,
    lookups: JoinSet<Lookup>,
    to_gateways: mpsc::Sender<ToGateway>,
    from_proxies: mpsc::Receiver<ToGateway>,
    counts: Counts,
    published_counts: watch::Sender<Counts>,
    last_warning: Option<Instant>,
}

impl Dispatcher {
    pub fn new(
        socket: Socket,
        server: Server,
        connector: Connector,
        credentials: Arc<CredentialCache>,
    ) -> Self {
        let (to_gateways, from_proxies) = mpsc::channel(MAX_QUEUED_FOR_GATEWAYS);
        Self {
            socket,
            server,
            origin: Instant::now(),
            connector: Arc::new(connector),
            credentials,
            sessions: Sessions::default(),
            waiting_bytes: Arc::default(),
            proxies: JoinSet::new(),
            lookups: JoinSet::new(),
            to_gateways,
            from_proxies,
            counts: Counts::default(),
            published_counts: watch::Sender::default(),
            last_warning: None,
        }
    }

    pub fn subscribe_to_counts(&self) -> watch::Receiver<Counts> {
        self.published_counts.subscribe()
    }

    /// Serves gateways. Never returns, and ends every proxy when it is dropped.
    pub async fn run(mut self) {
        let mut revocations = self.credentials.subscribe_to_revocations();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut messages = Vec::new();
        loop {
            self.flush();
            let latest = self.origin.elapsed() + MAX_SLEEP;
            let wake_at = self.server.next_deadline().map_or(latest, |time| from_nanos(time).min(latest));
            tokio::select! {
                received = self.socket.receive(&mut buffer) => match received {
                    Ok((path, datagrams)) => datagrams.for_each(|datagram| self.handle_datagram(path, datagram)),
                    Err(error) => {
                        tracing::warn!("cannot read a datagram: {error}");
                        sleep(SOCKET_RETRY_DELAY).await;
                    }
                },
                // Messages that are queued together share a datagram.
                _ = self.from_proxies.recv_many(&mut messages, MAX_QUEUED_FOR_GATEWAYS) => {
                    for ToGateway { session, message } in messages.drain(..) {
                        if self.sessions.get(session).is_some() && self.server.send(session, message).is_err() {
                            self.counts.dropped_messages += 1;
                        }
                    }
                }
                Some(lookup) = self.lookups.join_next() => {
                    if let Ok(lookup) = lookup {
                        self.answer_handshake(lookup);
                    }
                }
                Some(ended) = self.proxies.join_next() => {
                    // As over MQTT, a gateway whose broker connection is lost connects and reports again.
                    if let Ok(session) = ended {
                        self.server.end(session);
                    }
                }
                () = revocations.changed() => self.end_revoked_sessions(),
                () = sleep_until(self.origin + wake_at) => {}
            }
        }
    }

    fn now(&self) -> Time {
        to_nanos(self.origin.elapsed())
    }

    fn handle_datagram(&mut self, path: Path, datagram: &[u8]) {
        if self.sessions.at(path.peer).is_some_and(|session| session.quota.is_held_back()) {
            self.counts.dropped_while_busy += 1;
            return;
        }
        self.server.handle_datagram(self.now(), path.peer, datagram);
        self.handle_events(Some(path));
    }

    /// Sends and handles all that the server has produced, and publishes the counts.
    fn flush(&mut self) {
        loop {
            while let Some(transmit) = self.server.poll_transmit(self.now()) {
                let local_ip = self.sessions.at(transmit.to).and_then(|session| session.path.local_ip);
                if let Err(error) = self.socket.send(Path { peer: transmit.to, local_ip }, &transmit.bytes) {
                    tracing::debug!("cannot send a datagram to {}: {error}", transmit.to);
                    self.counts.unsent += 1;
                }
            }
            if !self.handle_events(None) {
                break;
            }
        }
        self.counts.traffic = self.server.traffic();
        self.counts.sessions = self.server.session_count() as u64;
        self.published_counts.send_replace(self.counts);
    }

    /// Returns whether there were any events. `path` is that of the datagram which caused them, if one did.
    fn handle_events(&mut self, path: Option<Path>) -> bool {
        let mut had_events = false;
        while let Some(event) = self.server.poll_event() {
            had_events = true;
            match event {
                ServerEvent::Identify { session, key, address } => {
                    self.identify(session, key_fingerprint(&key), address);
                }
                ServerEvent::Opened { session, gateway, key, keep_alive, address } => {
                    let path = path.unwrap_or(Path { peer: address, local_ip: None });
                    let gateway = Gateway { id: gateway, address, keep_alive };
                    self.open(session, gateway, key_fingerprint(&key), path);
                }
                ServerEvent::Message { session, channel, message } => {
                    if let Some(session) = self.sessions.heard_by(session, path)
                        && !session.pass_on(&channel, message)
                    {
                        self.counts.dropped_messages += 1;
                    }
                }
                ServerEvent::Silent { session } => {
                    if let Some(session) = self.sessions.get(session) {
                        session.tell_proxy(FromGateway::Silent);
                    }
                }
                ServerEvent::Resumed { session } => {
                    if let Some(session) = self.sessions.heard_by(session, path) {
                        session.tell_proxy(FromGateway::Resumed);
                    }
                }
                ServerEvent::Ended { session, reason } => {
                    if let Some(session) = self.sessions.remove(session) {
                        session.end(reason);
                    }
                }
            }
        }
        had_events
    }

    fn identify(&mut self, session: SessionId, fingerprint: Fingerprint, address: SocketAddr) {
        if let Some(credential) = self.credentials.cached(&fingerprint) {
            let holder =
                Ok((!credential.revoked).then_some(credential.holder).and_then(Holder::into_gateway));
            self.answer_handshake(Lookup { session, address, holder });
        } else if self.lookups.len() < MAX_LOOKUPS {
            let credentials = self.credentials.clone();
            self.lookups.spawn(async move {
                let holder = credentials.holder(fingerprint).await;
                Lookup { session, address, holder: holder.map(|holder| holder?.into_gateway()) }
            });
        }
    }

    fn answer_handshake(&mut self, Lookup { session, address, holder }: Lookup) {
        let cause = match holder {
            // With no answer, the gateway goes on to another central, or to the broker itself.
            Ok(Some(gateway)) if !self.connector.has_broker() => {
                format!("cannot pass on the datagrams of {gateway} while central has no broker")
            }
            Ok(Some(gateway)) => return self.server.admit(session, &gateway),
            Ok(None) => {
                self.server.refuse(session);
                self.counts.refused_keys += 1;
                "its datagram key is revoked or unknown; `weir gateway add` issues a new one".into()
            }
            Err(error) => format!("{error:#}"),
        };
        if self.last_warning.is_none_or(|last| last.elapsed() >= MIN_WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("refused {address}: {cause}");
        }
    }

    fn open(&mut self, id: SessionId, gateway: Gateway, fingerprint: Fingerprint, path: Path) {
        // The key may have been revoked since the handshake.
        if self.is_revoked(&fingerprint) {
            return self.server.end(id);
        }
        tracing::debug!("{} has opened a datagram session from {}", gateway.id, path.peer);
        self.counts.opened_sessions += 1;
        let (to_proxy, from_gateway) = mpsc::unbounded_channel();
        let proxy =
            Proxy::new(id, gateway.clone(), self.connector.clone(), from_gateway, self.to_gateways.clone());
        let proxy = self.proxies.spawn(async move {
            proxy.run().await;
            id
        });
        let quota = Quota::new(self.waiting_bytes.clone());
        self.sessions.insert(id, Session { gateway: gateway.id, fingerprint, path, quota, to_proxy, proxy });
    }

    fn is_revoked(&self, fingerprint: &Fingerprint) -> bool {
        self.credentials.cached(fingerprint).is_some_and(|credential| credential.revoked)
    }

    fn end_revoked_sessions(&mut self) {
        for (id, session) in self.sessions.iter() {
            if self.is_revoked(&session.fingerprint) {
                tracing::warn!("closing the datagram session of {}: its key is revoked", session.gateway);
                self.server.end(id);
            }
        }
    }
}
