//! A client's connection to a broker.
//!
//! A [`Link`] lives as long as its socket and resends nothing. Whoever needs delivery keeps each
//! message until it is acknowledged, and sends it again on the next link.

mod backoff;
mod codec;
mod cover;
mod transit;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

pub use backoff::Backoff;
pub use cover::disjoint_cover;

use self::codec::{Incoming, Outgoing};
use self::transit::Transit;
use crate::meter::Metered;
use crate::tls::{Socket, TlsClient, TlsFiles};
pub use crate::wire::Receipt;
use crate::wire::{Inbound, ProtocolVersion, Wire, malformed};
use crate::{BrokerUrl, BrokerUrls, Meter, Publication, Secret, SetupError};

/// Long enough for a handshake by satellite.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// AWS IoT Core takes no more in one SUBSCRIBE.
const MAX_FILTERS_PER_PACKET: usize = 8;

/// The settings for connecting to a broker: where it is, and what to subscribe to on each connection.
#[derive(Clone)]
pub struct Dialer {
    pub url: BrokerUrl,
    pub client_id: String,
    pub login: Option<(String, Secret)>,
    pub keep_alive: Duration,
    /// Allows for a link on which a large message takes longer than the keep-alive to cross, by waiting
    /// that much longer for the answer to a ping.
    pub may_be_slow: bool,
    /// Subscribes at QoS 1 in a session that outlasts the link, so that the broker queues
    /// messages meanwhile. Otherwise at QoS 0.
    pub durable: bool,
    pub filters: Vec<String>,
    /// The name of a shared subscription's group, and the one of `filters` to subscribe to through it.
    /// It is ignored if the broker has no shared subscriptions.
    pub share: Option<(String, String)>,
    /// Filters that the session may still have from earlier settings.
    pub stale_filters: Vec<String>,
    pub will: Option<Publication>,
    pub max_packet: usize,
    pub meter: Arc<Meter>,
    tls: Option<TlsClient>,
    /// Tried in their order when `url` fails.
    fallbacks: Vec<(BrokerUrl, Option<TlsClient>)>,
}

impl Dialer {
    /// Returns a dialer with default settings. Relative paths in `tls` start at `folder`.
    pub fn new(
        url: BrokerUrl,
        client_id: String,
        tls: Option<&TlsFiles>,
        folder: &Path,
    ) -> Result<Self, SetupError> {
        let tls = match (url.tls, tls) {
            (true, files) => Some(files.unwrap_or(&TlsFiles::default()).client(folder, &url.host)?),
            (false, None) => None,
            (false, Some(_)) => {
                return Err(SetupError(format!(
                    "TLS settings are given, but {url} does not use TLS; write mqtts://"
                )));
            }
        };
        Ok(Self {
            url,
            client_id,
            login: None,
            keep_alive: Duration::from_secs(60),
            may_be_slow: false,
            durable: false,
            filters: Vec::new(),
            stale_filters: Vec::new(),
            will: None,
            max_packet: 1 << 20,
            meter: Arc::default(),
            share: None,
            tls,
            fallbacks: Vec::new(),
        })
    }

    /// As [`Dialer::new`], for whichever of a broker's nodes answers.
    pub fn to_any(
        urls: &BrokerUrls,
        client_id: String,
        tls: Option<&TlsFiles>,
        folder: &Path,
    ) -> Result<Self, SetupError> {
        let dialer = |url: &BrokerUrl| Self::new(url.clone(), client_id.clone(), tls, folder);
        let fallbacks = urls.iter().skip(1).map(|url| dialer(url).map(|dialer| (dialer.url, dialer.tls)));
        Ok(Self { fallbacks: fallbacks.collect::<Result<_, _>>()?, ..dialer(&urls.first)? })
    }

    /// Returns one dialer for each URL, without fallbacks.
    pub fn for_each_broker(&self) -> impl Iterator<Item = Self> {
        let brokers = std::iter::once((self.url.clone(), self.tls.clone())).chain(self.fallbacks.clone());
        brokers.map(|(url, tls)| Self { url, tls, fallbacks: Vec::new(), ..self.clone() })
    }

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

    async fn connect_to_first(&self) -> io::Result<Link> {
        let attempt = timeout(CONNECT_TIMEOUT, self.negotiate())
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        attempt
            .map_err(|error| io::Error::new(error.kind(), format!("cannot connect to {}: {error}", self.url)))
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

    /// Connects with MQTT 5 if the settings gain from it, and otherwise or failing that with MQTT 3.1.1.
    async fn negotiate(&self) -> io::Result<Link> {
        use io::ErrorKind::{ConnectionReset, InvalidData, PermissionDenied, UnexpectedEof};
        let wants_v5 = self.durable || self.share.is_some();
        match self.attempt(if wants_v5 { ProtocolVersion::V5 } else { ProtocolVersion::V311 }).await {
            // Brokers that lack MQTT 5 turn it down in any of these ways.
            Err(error)
                if wants_v5
                    && matches!(
                        error.kind(),
                        ConnectionReset | InvalidData | PermissionDenied | UnexpectedEof
                    ) =>
            {
                self.attempt(ProtocolVersion::V311).await
            }
            outcome => outcome,
        }
    }

    async fn attempt(&self, version: ProtocolVersion) -> io::Result<Link> {
        self.meter.count_attempt();
        let socket = TcpStream::connect((self.url.host.as_str(), self.url.port)).await?;
        crate::tcp::configure(&socket)?;
        let socket = Metered::new(socket, self.meter.clone());
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => {
                let (socket, resumed) = tls.connect(socket).await?;
                self.meter.resumed_sessions.fetch_add(resumed.into(), Relaxed);
                socket
            }
            None => Box::new(socket),
        };
        let wire = Wire::new(socket, self.max_packet);
        let mut link = Link {
            url: self.url.clone(),
            is_sharing: false,
            version,
            wire,
            keep_alive: self.keep_alive,
            ping_arrival: None,
            transit: self.may_be_slow.then(Transit::default),
            unconfirmed_filters: VecDeque::new(),
            last_id: 0,
            received_queue: Vec::new(),
        };
        link.send(Outgoing::Connect(self));
        match link.next_answer().await? {
            Incoming::Accepted { keep_alive, can_share } => {
                if let Some(seconds @ 1..) = keep_alive {
                    link.keep_alive = Duration::from_secs(seconds.into());
                }
                link.is_sharing = can_share && self.share.is_some();
            }
            Incoming::Refused(code) => return Err(denied(format!("the broker refused: {code}"))),
            _ => return Err(malformed("the answer is not an MQTT CONNACK")),
        }
        if !self.filters.is_empty() {
            let is_sharing = link.is_sharing;
            let filters = self.filters.iter().map(|filter| match &self.share {
                Some((group, shared)) if is_sharing && shared == filter => format!("$share/{group}/{filter}"),
                _ => filter.clone(),
            });
            link.subscribe(&filters.collect::<Vec<_>>(), self.durable).await?;
        }
        if !self.stale_filters.is_empty() {
            let id = link.next_id();
            link.send(Outgoing::Unsubscribe { id, filters: &self.stale_filters });
        }
        Ok(link)
    }
}

fn denied(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

/// What [`Link::receive`] returns.
#[derive(Debug)]
pub enum Received {
    Message(Publication, Receipt),
    /// The broker has the message that [`Link::publish_confirmed`] gave this id.
    Confirmed(u16),
}

impl Received {
    pub fn into_message(self) -> Option<(Publication, Receipt)> {
        match self {
            Self::Message(message, receipt) => Some((message, receipt)),
            Self::Confirmed(_) => None,
        }
    }
}

/// An open connection to a broker.
pub struct Link {
    pub url: BrokerUrl,
    /// The broker has accepted the shared subscription in [`Dialer::share`].
    pub is_sharing: bool,
    version: ProtocolVersion,
    wire: Wire,
    keep_alive: Duration,
    /// The latest time at which the unanswered ping can reach the broker. `None` if no ping is unanswered.
    ping_arrival: Option<Instant>,
    /// `None` unless [`Dialer::may_be_slow`] is set.
    transit: Option<Transit>,
    /// The filters of each SUBSCRIBE that has no answer yet, oldest first.
    unconfirmed_filters: VecDeque<Vec<String>>,
    last_id: u16,
    /// What has been read, and not yet returned by [`Link::receive`].
    received_queue: Vec<Received>,
}

impl Link {
    /// Queues a message at QoS 0. Queued packets are written during [`Link::receive`].
    pub fn publish(&mut self, message: &Publication) {
        if let Some(transit) = &mut self.transit {
            transit.handle_sent(message.payload.len(), Instant::now());
        }
        self.send(Outgoing::Publish(message, None));
    }

    /// Queues a message at QoS 1, and returns its packet id. Keep fewer than 65,535 unconfirmed.
    /// A durable link is for subscribing, and reports no confirmations.
    pub fn publish_confirmed(&mut self, message: &Publication) -> u16 {
        let id = self.next_id();
        self.send(Outgoing::Publish(message, Some(id)));
        id
    }

    /// Acknowledges a received message, after which the broker will not send it again.
    pub fn acknowledge(&mut self, receipt: Receipt) {
        if receipt.qos > 0 {
            self.send(Outgoing::Acknowledge(receipt.id));
        }
    }

    /// Waits for messages or confirmations. Meanwhile it writes what is queued and sends pings. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Vec<Received>> {
        loop {
            while let Some(inbound) = self.wire.splitter.next()? {
                self.handle_packet(inbound)?;
            }
            if !self.received_queue.is_empty() {
                return Ok(std::mem::take(&mut self.received_queue));
            }
            let deadline = self.deadline();
            tokio::select! {
                biased;
                read = self.wire.exchange(false) => {
                    read?;
                    self.ping_arrival = None;
                    if let Some(transit) = &mut self.transit {
                        transit.handle_heard(Instant::now());
                    }
                }
                () = sleep_until(deadline) => self.check_alive()?,
            }
        }
    }

    /// Reads nothing for a while, but writes what is queued and keeps the broker from hanging up.
    pub async fn pause(&mut self, length: Duration) -> io::Result<()> {
        if self.wire.outgoing.is_empty() && self.wire.last_written.elapsed() >= self.keep_alive / 2 {
            self.send(Outgoing::Ping);
        }
        let until = Instant::now() + length;
        timeout_at(until, self.wire.flush()).await.unwrap_or(Ok(()))?;
        sleep_until(until).await;
        Ok(())
    }

    /// Returns how long ago the last byte was read.
    pub fn silence(&self) -> Duration {
        self.wire.last_read.elapsed()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.wire.flush().await
    }

    /// Sends a DISCONNECT and closes the socket, so that the broker does not publish the will.
    pub async fn close(mut self) {
        self.send(Outgoing::Disconnect);
        self.wire.close().await;
    }

    /// Returns when to send a ping or, if one is unanswered, when to give the link up.
    fn deadline(&self) -> Instant {
        let Some(mut since) = self.ping_arrival else {
            return self.wire.last_read.min(self.wire.last_written) + self.keep_alive;
        };
        // The ping may wait behind a large message in the socket.
        if !self.wire.outgoing.is_empty() {
            since = since.max(self.wire.last_written);
        }
        since + self.keep_alive
    }

    fn check_alive(&mut self) -> io::Result<()> {
        if Instant::now() < self.deadline() {
            return Ok(());
        }
        if self.ping_arrival.is_some() {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the broker stopped answering"));
        }
        let now = Instant::now();
        let queued_until = self.transit.as_ref().and_then(Transit::latest_arrival);
        self.ping_arrival = Some(queued_until.map_or(now, |arrival| arrival.max(now)));
        self.send(Outgoing::Ping);
        Ok(())
    }

    /// Waits until the broker has granted the filters, or until a message comes. A resumed session's
    /// backlog comes before the answer, and may be too large to wait for.
    async fn subscribe(&mut self, filters: &[String], durable: bool) -> io::Result<()> {
        for filters in filters.chunks(MAX_FILTERS_PER_PACKET) {
            let id = self.next_id();
            self.send(Outgoing::Subscribe { id, filters, durable });
            self.unconfirmed_filters.push_back(filters.to_vec());
        }
        while !self.unconfirmed_filters.is_empty() && self.received_queue.is_empty() {
            let inbound = self.wire.next().await?;
            self.handle_packet(inbound)?;
        }
        Ok(())
    }

    fn confirm_filters(&mut self, granted: Vec<bool>) -> io::Result<()> {
        let filters = self.unconfirmed_filters.pop_front().unwrap_or_default();
        match filters.iter().zip(granted).find(|(_, granted)| !granted) {
            Some((filter, _)) => Err(denied(format!("the broker refused a subscription to {filter}"))),
            None => Ok(()),
        }
    }

    async fn next_answer(&mut self) -> io::Result<Incoming> {
        loop {
            let inbound = self.wire.next().await?;
            if let Some(answer) = self.handle_packet(inbound)? {
                return Ok(answer);
            }
        }
    }

    /// Decodes a packet. Queues a message or a confirmation for [`Link::receive`], and returns any other packet.
    fn handle_packet(&mut self, inbound: Inbound) -> io::Result<Option<Incoming>> {
        let received = match inbound {
            Inbound::Oversize(message, receipt) => Received::Message(message, receipt),
            Inbound::Packet(bytes) => match codec::decode(self.version, bytes)? {
                Incoming::Message(message, receipt) => Received::Message(message, receipt),
                Incoming::Confirmed(id) => Received::Confirmed(id),
                Incoming::Subscribed(granted) => return self.confirm_filters(granted).map(|()| None),
                other => return Ok(Some(other)),
            },
        };
        self.received_queue.push(received);
        Ok(None)
    }

    fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    fn send(&mut self, packet: Outgoing<'_>) {
        if let Err(error) = codec::encode(self.version, packet, &mut self.wire.outgoing) {
            tracing::error!("cannot encode an MQTT packet: {error}");
        }
    }
}
