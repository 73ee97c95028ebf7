//! A client's connection to a broker.
//!
//! A [`Link`] lives as long as its socket and resends nothing. Whoever needs delivery keeps each
//! message until it is acknowledged, and sends it again on the next link.

mod cover;
mod dialect;
mod transit;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

pub use cover::disjoint_cover;

use self::dialect::{Dialect, Heard, Say};
use self::transit::Transit;
use crate::meter::Metered;
use crate::tls::{Socket, TlsClient, TlsFiles};
pub use crate::wire::Receipt;
use crate::wire::{Inbound, Wire, malformed};
use crate::{BrokerUrl, BrokerUrls, Meter, Publication, Secret, SetupError};

/// Long enough for a handshake by satellite.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// AWS IoT Core takes no more in one SUBSCRIBE.
const MAX_FILTERS_A_PACKET: usize = 8;

/// How to reach a broker, and what to ask of it each time.
#[derive(Clone)]
pub struct Dialer {
    pub url: BrokerUrl,
    pub client_id: String,
    pub login: Option<(String, Secret)>,
    pub keep_alive: Duration,
    /// A large message may take longer than the keep-alive to cross, and a ping's answer is awaited that much longer.
    pub may_be_slow: bool,
    /// Subscribes at QoS 1 in a session that outlasts the link, so that the broker queues
    /// messages meanwhile. Otherwise at QoS 0.
    pub durable: bool,
    pub filters: Vec<String>,
    /// A group, and one of `filters` whose messages it shares if the broker can do that.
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
    /// Relative paths in `tls` start at `folder`.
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

    /// A dialer for each URL alone.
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
            sleep(backoff.next_wait()).await;
            match self.connect().await {
                Ok(link) => return link,
                Err(error) => tracing::warn!("{error}; trying again"),
            }
        }
    }

    async fn negotiate(&self) -> io::Result<Link> {
        use io::ErrorKind::{ConnectionReset, InvalidData, PermissionDenied, UnexpectedEof};
        let wants_v5 = self.durable || self.share.is_some();
        match self.attempt(if wants_v5 { Dialect::V5 } else { Dialect::V311 }).await {
            // Brokers that lack MQTT 5 turn it down in any of these ways.
            Err(error)
                if wants_v5
                    && matches!(
                        error.kind(),
                        ConnectionReset | InvalidData | PermissionDenied | UnexpectedEof
                    ) =>
            {
                self.attempt(Dialect::V311).await
            }
            outcome => outcome,
        }
    }

    async fn attempt(&self, dialect: Dialect) -> io::Result<Link> {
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
            dialect,
            wire,
            keep_alive: self.keep_alive,
            pinged: None,
            transit: self.may_be_slow.then(Transit::default),
            unconfirmed_filters: VecDeque::new(),
            last_id: 0,
            early: Vec::new(),
        };
        link.send(Say::Connect(self));
        match link.next_answer().await? {
            Heard::Welcome { keep_alive, can_share } => {
                if let Some(seconds @ 1..) = keep_alive {
                    link.keep_alive = Duration::from_secs(seconds.into());
                }
                link.is_sharing = can_share && self.share.is_some();
            }
            Heard::Refusal(code) => return Err(denied(format!("the broker refused: {code}"))),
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
            link.send(Say::Unsubscribe { id, filters: &self.stale_filters });
        }
        Ok(link)
    }
}

fn denied(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

/// Waits that double up to a limit, with jitter so that a fleet does not return at once.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(100);

    /// The first wait is none.
    pub fn new(longest: Duration) -> Self {
        Self { next: Duration::ZERO, longest }
    }

    pub fn set_longest(&mut self, longest: Duration) {
        self.longest = longest;
    }

    /// For when a link has proved itself. A broker that accepts and hangs up has not.
    pub fn reset(&mut self) {
        self.next = Self::SHORTEST;
    }

    fn next_wait(&mut self) -> Duration {
        let wait = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).max(Self::SHORTEST).min(self.longest);
        wait
    }
}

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

pub struct Link {
    pub url: BrokerUrl,
    /// The broker has taken [`Dialer::share`].
    pub is_sharing: bool,
    dialect: Dialect,
    wire: Wire,
    keep_alive: Duration,
    /// While a ping is unanswered: the time by which it has reached the broker.
    pinged: Option<Instant>,
    /// There is one if the link may be slow.
    transit: Option<Transit>,
    /// The filters of each SUBSCRIBE that has no answer yet, oldest first.
    unconfirmed_filters: VecDeque<Vec<String>>,
    last_id: u16,
    /// Read, and not yet given to the caller.
    early: Vec<Received>,
}

impl Link {
    /// Queues a message at QoS 0. Queued packets are written during [`Link::receive`].
    pub fn publish(&mut self, message: &Publication) {
        if let Some(transit) = &mut self.transit {
            transit.handle_sent(message.payload.len(), Instant::now());
        }
        self.send(Say::Publish(message, None));
    }

    /// Queues a message at QoS 1, and gives its id. Keep fewer than 65,535 unconfirmed.
    /// A durable link is for subscribing, and reports no confirmations.
    pub fn publish_confirmed(&mut self, message: &Publication) -> u16 {
        let id = self.next_id();
        self.send(Say::Publish(message, Some(id)));
        id
    }

    /// Tells the broker that a message from this link is safe.
    pub fn acknowledge(&mut self, receipt: Receipt) {
        if receipt.qos > 0 {
            self.send(Say::Acknowledge(receipt.id));
        }
    }

    /// Writes what is queued, keeps the link alive, and waits for news. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Vec<Received>> {
        loop {
            while let Some(inbound) = self.wire.splitter.next()? {
                self.sort(inbound)?;
            }
            if !self.early.is_empty() {
                return Ok(std::mem::take(&mut self.early));
            }
            let deadline = self.deadline();
            tokio::select! {
                biased;
                read = self.wire.exchange(false) => {
                    read?;
                    self.pinged = None;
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
            self.send(Say::Ping);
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

    /// Leaves in good order, so that the broker does not publish the will.
    pub async fn close(mut self) {
        self.send(Say::Disconnect);
        self.wire.close().await;
    }

    fn deadline(&self) -> Instant {
        let Some(mut since) = self.pinged else {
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
        let arrival = self.transit.as_ref().and_then(Transit::latest_arrival);
        if self
            .pinged
            .replace(arrival.map_or_else(Instant::now, |arrival| arrival.max(Instant::now())))
            .is_some()
        {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the broker stopped answering"));
        }
        self.send(Say::Ping);
        Ok(())
    }

    /// Waits until the broker has granted the filters, or until a message comes. A resumed session's
    /// backlog comes before the answer, and may be too large to wait for.
    async fn subscribe(&mut self, filters: &[String], durable: bool) -> io::Result<()> {
        for filters in filters.chunks(MAX_FILTERS_A_PACKET) {
            let id = self.next_id();
            self.send(Say::Subscribe { id, filters, durable });
            self.unconfirmed_filters.push_back(filters.to_vec());
        }
        while !self.unconfirmed_filters.is_empty() && self.early.is_empty() {
            let inbound = self.wire.next().await?;
            self.sort(inbound)?;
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

    async fn next_answer(&mut self) -> io::Result<Heard> {
        loop {
            let inbound = self.wire.next().await?;
            if let Some(answer) = self.sort(inbound)? {
                return Ok(answer);
            }
        }
    }

    /// Keeps what the caller of `receive` wants, and returns anything else.
    fn sort(&mut self, inbound: Inbound) -> io::Result<Option<Heard>> {
        let received = match inbound {
            Inbound::Oversize(message, receipt) => Received::Message(message, receipt),
            Inbound::Packet(bytes) => match self.dialect.read(bytes)? {
                Heard::Message(message, receipt) => Received::Message(message, receipt),
                Heard::Confirmed(id) => Received::Confirmed(id),
                Heard::Subscribed(granted) => return self.confirm_filters(granted).map(|()| None),
                other => return Ok(Some(other)),
            },
        };
        self.early.push(received);
        Ok(None)
    }

    fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    fn send(&mut self, say: Say<'_>) {
        if let Err(error) = self.dialect.write(say, &mut self.wire.outgoing) {
            tracing::error!("cannot encode an MQTT packet: {error}");
        }
    }
}
