//! How a [`Dialer`] makes a [`Link`]: the socket, TLS, the version of MQTT, the CONNECT and the subscriptions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::{Instant, sleep, timeout_at};

use super::codec::{self, Incoming, Outgoing};
use super::version::{Evidence, Support};
use super::{Backoff, Dialer, Link, denied};
use crate::meter::Metered;
use crate::tls::{self, Socket};
use crate::wire::{ProtocolVersion, Wire, malformed};

/// Long enough for a handshake by satellite.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// AWS IoT Core takes no more in one SUBSCRIBE.
const MAX_FILTERS_PER_PACKET: usize = 8;

/// Why one attempt to connect has failed.
struct Failure {
    error: io::Error,
    evidence: Evidence,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { error, evidence: Evidence::Unrelated }
    }
}

/// The packets that a link sends before it has heard from the broker.
struct Opening {
    version: ProtocolVersion,
    bytes: BytesMut,
    /// The filters of each SUBSCRIBE among them. The packets' ids count from 1.
    subscriptions: VecDeque<Vec<String>>,
}

impl Dialer {
    /// Connects and subscribes, trying each URL once.
    pub async fn connect(&self) -> io::Result<Link> {
        let mut outcome = self.connect_to_first().await;
        for fallback in self.for_each_broker().skip(1) {
            let Err(error) = outcome else { break };
            tracing::warn!("{error}; trying {}", fallback.url);
            outcome = fallback.connect_to_first().await;
        }
        outcome
    }

    /// Tries until it succeeds, waiting before each attempt as long as `backoff` says.
    pub async fn reconnect(&self, backoff: &mut Backoff) -> Link {
        loop {
            sleep(backoff.next_delay()).await;
            match self.connect().await {
                Ok(link) => return link,
                Err(error) => tracing::warn!("{error}; trying again"),
            }
        }
    }

    /// Connects and subscribes over an open connection, such as one from
    /// [`Broker::open_in_process`](crate::broker::Broker::open_in_process). It adds no TLS, meters nothing,
    /// and does not fall back to another version of MQTT.
    pub async fn connect_over(&self, socket: impl Socket + 'static) -> io::Result<Link> {
        let wants_v5 = self.needs_v5() || self.use_aliases;
        let opening = self.opening(if wants_v5 { ProtocolVersion::V5 } else { ProtocolVersion::V311 })?;
        let wire = Wire::new(Box::new(socket), None, self.max_packet);
        self.greet(wire, opening, Instant::now() + CONNECT_TIMEOUT).await.map_err(|failure| failure.error)
    }

    async fn connect_to_first(&self) -> io::Result<Link> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let outcome = if self.needs_v5() {
            self.attempt_both_versions(deadline).await
        } else if self.use_aliases {
            self.attempt_known_version(deadline).await
        } else {
            self.attempt(ProtocolVersion::V311, deadline).await
        };
        outcome.map_err(|Failure { error, .. }| {
            io::Error::new(error.kind(), format!("cannot connect to {}: {error}", self.url))
        })
    }

    /// Tries MQTT 5 every time, and then 3.1.1 after any refusal, including that of a shared subscription.
    async fn attempt_both_versions(&self, deadline: Instant) -> Result<Link, Failure> {
        use ErrorKind::{ConnectionReset, InvalidData, PermissionDenied, UnexpectedEof};
        match self.attempt(ProtocolVersion::V5, deadline).await {
            Err(Failure { error, .. })
                if matches!(
                    error.kind(),
                    ConnectionReset | InvalidData | PermissionDenied | UnexpectedEof
                ) =>
            {
                self.attempt(ProtocolVersion::V311, deadline).await
            }
            outcome => outcome,
        }
    }

    /// Tries MQTT 5 unless the broker is known to lack it, and 3.1.1 only if the version may be at fault.
    async fn attempt_known_version(&self, deadline: Instant) -> Result<Link, Failure> {
        let mut support = self.support();
        if support.should_try_v5(Instant::now()) {
            let failure = match self.attempt(ProtocolVersion::V5, deadline).await {
                Ok(link) => {
                    self.remember(Support::Confirmed);
                    return Ok(link);
                }
                Err(failure) => failure,
            };
            support = support.after_v5_failure(failure.evidence, Instant::now());
            self.remember(support);
            if support.should_try_v5(Instant::now()) || failure.evidence == Evidence::Silence {
                return Err(failure);
            }
        }
        let outcome = self.attempt(ProtocolVersion::V311, deadline).await;
        self.remember(support.after_v311(outcome.is_ok(), Instant::now()));
        outcome
    }

    async fn attempt(&self, version: ProtocolVersion, deadline: Instant) -> Result<Link, Failure> {
        let mut opening = self.opening(version)?;
        let wire = within(deadline, self.open(&mut opening.bytes)).await?;
        self.greet(wire, opening, deadline).await
    }

    fn opening(&self, version: ProtocolVersion) -> io::Result<Opening> {
        let mut opening = Opening { version, bytes: BytesMut::new(), subscriptions: VecDeque::new() };
        codec::encode(version, Outgoing::Connect(self), &mut opening.bytes)?;
        // Only the CONNACK says whether a subscription can be shared.
        if self.subscribe_early && self.share.is_none() {
            for (filters, id) in self.filters.chunks(MAX_FILTERS_PER_PACKET).zip(1..) {
                let subscribe = Outgoing::Subscribe { id, filters, durable: self.durable };
                codec::encode(version, subscribe, &mut opening.bytes)?;
                opening.subscriptions.push_back(filters.to_vec());
            }
        }
        Ok(opening)
    }

    /// Opens the socket. Takes from `first_bytes` what can leave with the end of the TLS handshake.
    async fn open(&self, first_bytes: &mut BytesMut) -> io::Result<Wire> {
        let socket = Metered::connect(&self.url.host, self.url.port, &self.meter).await?;
        let handle = socket.handle();
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => {
                let (socket, resumed) = tls.connect(socket, first_bytes).await?;
                self.meter.resumed_sessions.fetch_add(resumed.into(), Relaxed);
                socket
            }
            None => Box::new(socket),
        };
        Ok(Wire::new(socket, Some(handle), self.max_packet))
    }

    /// Sends what is left of the opening, and waits until the broker has accepted the client and its filters.
    async fn greet(&self, mut wire: Wire, opening: Opening, deadline: Instant) -> Result<Link, Failure> {
        let has_subscribed = !opening.subscriptions.is_empty();
        wire.outgoing = opening.bytes;
        let mut link = Link::new(self, opening.version, wire, opening.subscriptions);
        let failure = |error, evidence| Err(Failure { error, evidence });
        match within(deadline, link.next_answer()).await {
            Ok(Incoming::Accepted(terms)) => link.accept(self, &terms),
            Ok(Incoming::Refused { code, evidence }) => {
                return failure(denied(format!("the broker refused: {code}")), evidence);
            }
            Ok(_) => return failure(malformed("the answer is not an MQTT CONNACK"), Evidence::Unclear),
            // With TLS 1.3, a client learns only now that its certificate is refused.
            Err(error) if tls::is_tls_error(&error) => return failure(error, Evidence::Unrelated),
            Err(error) if error.kind() == ErrorKind::TimedOut => return failure(error, Evidence::Silence),
            Err(error) => return failure(error, Evidence::Unclear),
        }
        if !has_subscribed {
            let filters = self.filters.iter().map(|filter| match &self.share {
                Some((group, shared)) if link.is_sharing && shared == filter => {
                    format!("$share/{group}/{filter}")
                }
                _ => filter.clone(),
            });
            let filters: Vec<_> = filters.collect();
            for filters in filters.chunks(MAX_FILTERS_PER_PACKET) {
                link.subscribe(filters, self.durable);
            }
        }
        within(deadline, link.await_subscriptions()).await?;
        if !self.stale_filters.is_empty() {
            let id = link.next_id();
            link.send(Outgoing::Unsubscribe { id, filters: &self.stale_filters });
        }
        Ok(link)
    }
}

async fn within<T>(deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout_at(deadline, step).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}
