//! The gateway's datagram session on a real UDP socket.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::{Instant, sleep_until, timeout};
use weir_cdm::time::{from_nanos, to_nanos};
use weir_datagram::{
    Channel, Client, ClientConfig, ClientEnd, ClientEvent, Delivery, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES,
    Time,
};
use weir_mqtt::{Meter, Publication};
use weir_service::{DatagramUrl, DatagramUrls};

/// How long a handshake is repeated. It starts short, so that a gateway whose datagrams are blocked soon falls
/// back, and doubles with each attempt that gets no answer, for links that are slower than that.
const FIRST_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(90);
/// A handshake gets at least this many of the last session's round trips.
const MIN_HANDSHAKE_ROUND_TRIPS: u32 = 4;
const MAX_ADDRESSES_PER_HOST: usize = 4;
/// The datagram sizes to try when data does not get through, largest first. The first fits the 576 bytes that
/// every IPv4 host takes.
const SMALLER_DATAGRAM_BYTES: [usize; 2] = [512, MIN_DATAGRAM_BYTES];
/// How long a goodbye is repeated until central confirms it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens sessions with central. An error of the kind `PermissionDenied` means that central has refused one.
pub(super) struct DatagramDialer {
    urls: DatagramUrls,
    settings: ClientConfig,
    meter: Arc<Meter>,
    /// Whether the last attempt found no address for any URL, and so did not try UDP at all.
    lacked_address: bool,
}

impl DatagramDialer {
    pub fn new(urls: DatagramUrls, mut settings: ClientConfig, meter: Arc<Meter>) -> Self {
        settings.handshake_timeout = FIRST_HANDSHAKE_TIMEOUT;
        Self { urls, settings, meter, lacked_address: false }
    }

    /// Makes a handshake, trying each address of each URL once.
    pub async fn connect(&mut self, keep_alive: Duration) -> io::Result<DatagramLink> {
        self.settings.keep_alive = keep_alive;
        // The field is set only at the end, because the attempt may be given up halfway.
        self.lacked_address = false;
        let mut has_address = false;
        let mut has_timed_out = false;
        let mut outcome = Err(ErrorKind::NotFound.into());
        let urls = self.urls.clone();
        let mut urls = urls.iter().peekable();
        while let Some(url) = urls.next() {
            outcome = match resolve(url).await {
                Ok(addresses) => {
                    has_address = true;
                    self.connect_to(url, &addresses, urls.peek().is_some()).await
                }
                Err(error) => Err(error),
            }
            .map_err(|error| io::Error::new(error.kind(), format!("cannot connect to {url}: {error}")));
            has_timed_out |= outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut);
            match (&outcome, urls.peek()) {
                (Err(error), Some(next)) => tracing::warn!("{error}; trying {next}"),
                _ => break,
            }
        }
        self.lacked_address = !has_address;
        match &outcome {
            Ok(link) => self.learn_from(&link.client),
            Err(_) if has_timed_out => self.set_handshake_timeout(2 * self.settings.handshake_timeout),
            Err(_) => {}
        }
        outcome
    }

    /// Returns whether the last attempt failed only for want of an address, and there is one now. It says so
    /// once for each attempt.
    pub async fn has_regained_address(&mut self) -> bool {
        if std::mem::take(&mut self.lacked_address) {
            for url in self.urls.iter() {
                if resolve(url).await.is_ok() {
                    return true;
                }
            }
        }
        false
    }

    /// Keeps for the next session what this one has shown about the path.
    pub fn handle_ended(&mut self, link: &DatagramLink) {
        self.learn_from(&link.client);
        if link.end == Some(ClientEnd::Stalled)
            && let Some(bytes) =
                SMALLER_DATAGRAM_BYTES.into_iter().find(|&bytes| bytes < self.settings.datagram_bytes)
        {
            tracing::warn!(
                "datagrams have at most {bytes} bytes from now on; set uplink.datagram.max_size to keep that after a restart"
            );
            self.settings.datagram_bytes = bytes;
        }
    }

    fn learn_from(&mut self, client: &Client) {
        self.settings.round_trip = client.round_trip();
        self.set_handshake_timeout(client.round_trip().unwrap_or_default() * MIN_HANDSHAKE_ROUND_TRIPS);
    }

    fn set_handshake_timeout(&mut self, timeout: Duration) {
        self.settings.handshake_timeout = timeout.clamp(FIRST_HANDSHAKE_TIMEOUT, MAX_HANDSHAKE_TIMEOUT);
    }

    async fn connect_to(
        &self,
        url: &DatagramUrl,
        addresses: &[SocketAddr],
        has_next_url: bool,
    ) -> io::Result<DatagramLink> {
        let mut addresses = addresses.iter().peekable();
        let mut outcome = Err(io::Error::new(ErrorKind::NotFound, "the host has no address"));
        while outcome.is_err()
            && let Some(&address) = addresses.next()
        {
            outcome = self.handshake(url, address, has_next_url || addresses.peek().is_some()).await;
        }
        outcome
    }

    /// If there is another address to try, an error from the network ends the handshake at once. Otherwise the
    /// handshake goes on, so that a central which is restarting is not mistaken for a network that blocks UDP.
    async fn handshake(
        &self,
        url: &DatagramUrl,
        central: SocketAddr,
        has_next: bool,
    ) -> io::Result<DatagramLink> {
        let mut link = DatagramLink {
            url: url.clone(),
            central,
            socket: bind(central, 0).await?,
            heeds_errors: has_next,
            client: Client::new(&self.settings, 0).map_err(io::Error::other)?,
            origin: Instant::now(),
            unsent: None,
            end: None,
            meter: self.meter.clone(),
        };
        if link.heeds_errors {
            // Only a connected socket is told of ICMP errors.
            link.socket.connect(central).await?;
        }
        while link.next_event().await? != ClientEvent::Connected {}
        self.meter.connections.fetch_add(1, Relaxed);
        if link.heeds_errors { link.with_unconnected_socket().await } else { Ok(link) }
    }
}

async fn resolve(url: &DatagramUrl) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host((url.host.as_str(), url.port)).await?.take(MAX_ADDRESSES_PER_HOST).collect())
}

/// Opens a socket on all local addresses of the family of `central`.
async fn bind(central: SocketAddr, port: u16) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if central.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, port)).await
}

/// An open session.
///
/// Its socket is not connected, so the system picks the local address anew for each datagram, and reports no ICMP
/// errors. A datagram that cannot be sent counts as lost. So the session outlasts a modem that reconnects.
pub(super) struct DatagramLink {
    pub url: DatagramUrl,
    central: SocketAddr,
    socket: UdpSocket,
    /// Whether an error of the socket is returned, which only a handshake may want.
    heeds_errors: bool,
    client: Client,
    /// The start of the client's clock.
    origin: Instant,
    /// The datagram that waits for room in the socket.
    unsent: Option<Vec<u8>>,
    end: Option<ClientEnd>,
    meter: Arc<Meter>,
}

impl DatagramLink {
    /// Queues a message. Queued messages leave together, during [`Self::receive`].
    pub fn publish(&mut self, message: &Publication, delivery: Delivery) {
        if let Err(error) = self.client.send(&channel(&message.topic), message.payload.to_vec(), delivery) {
            // The uplink sends it again, as it does any message that is lost.
            tracing::debug!("a message on {:?} was not sent: {error}", message.topic);
        }
    }

    /// Waits for messages from central. Meanwhile it sends what is queued, and checks in. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Vec<Bytes>> {
        let mut next = Some(self.next_event().await?);
        let mut messages = Vec::new();
        while let Some(event) = next {
            match event {
                ClientEvent::Message(message) => messages.push(message.into()),
                ClientEvent::Ended(end) => self.end = Some(end),
                ClientEvent::Connected => {}
            }
            next = self.client.poll_event();
        }
        Ok(messages)
    }

    /// Sends what is queued and a goodbye, so that the will is not published.
    pub async fn close(mut self) {
        self.client.close();
        let _ = timeout(CLOSE_TIMEOUT, async { while self.next_event().await.is_ok() {} }).await;
    }

    /// Replaces the socket with one on the same port, or on another if that has been taken in between.
    async fn with_unconnected_socket(self) -> io::Result<Self> {
        let port = self.socket.local_addr()?.port();
        drop(self.socket);
        let socket = match bind(self.central, port).await {
            Ok(socket) => socket,
            Err(_) => bind(self.central, 0).await?,
        };
        Ok(Self { socket, heeds_errors: false, ..self })
    }

    fn now(&self) -> Time {
        to_nanos(self.origin.elapsed())
    }

    /// Drives the client until it has an event. The session's end is an error. Safe to cancel.
    async fn next_event(&mut self) -> io::Result<ClientEvent> {
        // One byte more than any datagram may have, so that a longer one is not cut down to a valid length.
        let mut buffer = [0; MAX_DATAGRAM_BYTES + 1];
        loop {
            self.send_datagrams().await?;
            match self.client.poll_event() {
                Some(ClientEvent::Ended(end)) => self.end = Some(end),
                Some(event) => return Ok(event),
                None => {}
            }
            if let Some(end) = self.end {
                return Err(end_as_error(end));
            }
            let deadline = self.origin + from_nanos(self.client.next_deadline().unwrap_or_default());
            tokio::select! {
                biased;
                received = self.socket.recv_from(&mut buffer) => match received {
                    Ok((length, from)) if (from.ip(), from.port()) == (self.central.ip(), self.central.port()) => {
                        self.meter.count_datagram_received(length, from);
                        self.client.handle_datagram(self.now(), &buffer[..length]);
                    }
                    Ok(_) => {}
                    Err(error) => self.handle_socket_error(error)?,
                },
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn send_datagrams(&mut self) -> io::Result<()> {
        loop {
            if self.unsent.is_none() {
                self.unsent = self.client.poll_transmit(self.now());
            }
            let Some(datagram) = &self.unsent else { return Ok(()) };
            let sent = self.socket.send_to(datagram, self.central).await;
            self.unsent = None;
            match sent {
                Ok(length) => self.meter.count_datagram_sent(length, self.central),
                Err(error) => self.handle_socket_error(error)?,
            }
        }
    }

    fn handle_socket_error(&self, error: io::Error) -> io::Result<()> {
        if self.heeds_errors {
            // A local firewall gives `PermissionDenied`, which must not pass for central's refusal.
            return Err(io::Error::new(ErrorKind::HostUnreachable, error));
        }
        tracing::debug!("a datagram for {} is lost: {error}", self.url);
        Ok(())
    }
}

fn end_as_error(end: ClientEnd) -> io::Error {
    let kind = match end {
        ClientEnd::Refused | ClientEnd::Version => ErrorKind::PermissionDenied,
        ClientEnd::Unanswered => ErrorKind::TimedOut,
        _ => ErrorKind::ConnectionAborted,
    };
    io::Error::new(kind, end)
}

/// Returns the channel for one of the gateway's topics, `cdm/<gateway>/<stream>` or `status/<gateway>`.
fn channel(topic: &str) -> Channel {
    topic.split('/').nth(2).map_or(Channel::Status, |stream| Channel::Stream(stream.into()))
}

#[cfg(test)]
mod tests {
    use weir_datagram::PrivateKey;

    use super::*;

    fn url(host: &str) -> DatagramUrl {
        DatagramUrl { host: host.into(), port: 1 }
    }

    fn dialer(url: DatagramUrl) -> DatagramDialer {
        let key = PrivateKey::from_bytes([1; 32]);
        DatagramDialer::new(url.into(), ClientConfig::new(key.clone(), key.public_key()), Arc::default())
    }

    #[tokio::test]
    async fn only_a_name_that_resolves_again_earns_another_attempt() {
        // A host with a NUL fails without a question to any name server.
        let mut dialer = dialer(url("\0"));
        for (host, expected) in [("\0", false), ("127.0.0.1", true)] {
            assert!(dialer.connect(Duration::from_secs(60)).await.is_err());
            dialer.urls = url(host).into();
            assert_eq!(dialer.has_regained_address().await, expected);
            assert!(!dialer.has_regained_address().await);
        }
    }

    #[tokio::test]
    async fn each_stalled_session_makes_the_next_ones_datagrams_smaller() {
        let mut dialer = dialer(url("127.0.0.1"));
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let mut link = DatagramLink {
            url: url("127.0.0.1"),
            central: socket.local_addr().unwrap(),
            socket,
            heeds_errors: false,
            client: Client::new(&dialer.settings, 0).unwrap(),
            origin: Instant::now(),
            unsent: None,
            end: None,
            meter: Arc::default(),
        };
        let sizes =
            [ClientEnd::Lost, ClientEnd::Stalled, ClientEnd::Stalled, ClientEnd::Stalled].map(|end| {
                link.end = Some(end);
                dialer.handle_ended(&link);
                dialer.settings.datagram_bytes
            });
        assert_eq!(sizes, [1_200, 512, 256, 256]);
    }
}
