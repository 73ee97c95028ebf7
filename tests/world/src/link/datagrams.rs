//! The real datagram client and server, a faulty network between them, and the proxy that central's listener is.
//!
//! Datagrams and the two ends' timers keep their own exact times, however long the world's steps are.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use weir_cdm::control;
use weir_cdm::time::{SECOND, Time};
use weir_datagram::overhead::IPV4_UDP_BYTES;
use weir_datagram::{
    Channel, Client, ClientConfig, ClientEnd, ClientEvent, Delivery, PrivateKey, Server, ServerConfig,
    ServerEvent, SessionEnd, SessionId,
};
use weir_gateway::uplink::Ending;
use weir_mqtt::Publication;

use super::{Connection, Faults, Limits, Medium, will};
use crate::World;

/// A slow link drops the datagrams that would wait longer than this.
const MAX_QUEUEING: i64 = 30 * SECOND;

/// The gateway's end.
pub(super) struct Session {
    client: Client,
    is_closing: bool,
}

impl Session {
    pub fn is_connected(&self) -> bool {
        self.client.is_connected()
    }

    fn send(&mut self, message: &Publication, delivery: Delivery) {
        let stream = message.topic.strip_prefix("cdm/g/");
        let channel = stream.map_or(Channel::Status, |stream| Channel::Stream(stream.into()));
        // A session that has ended takes nothing, and says so with its last event.
        let _ = self.client.send(&channel, message.payload.to_vec(), delivery);
    }
}

struct Datagram {
    due: Time,
    is_upward: bool,
    /// The gateway's port.
    port: u16,
    bytes: Vec<u8>,
}

/// Central's end, and all that lies between.
pub(super) struct Network {
    gateway_key: PrivateKey,
    central_key: PrivateKey,
    server: Server,
    /// The session for which the proxy holds a connection to the broker.
    proxied: Option<SessionId>,
    /// What the proxy has published, and central has yet to get.
    published: Vec<Publication>,
    in_flight: Vec<Datagram>,
    /// How far the network has been run.
    now: Time,
    /// The port from which the gateway's datagrams seem to come, and when one last did.
    port: u16,
    last_upward: Time,
    /// When a slow link has sent all that waits for it.
    busy_until: Time,
}

/// What one run of the network works with.
struct Weather<'a> {
    faults: Faults,
    limits: Limits,
    is_up: bool,
    random: &'a mut fastrand::Rng,
}

impl Network {
    fn new(now: Time) -> Self {
        let central_key = PrivateKey::generate().unwrap();
        Self {
            gateway_key: PrivateKey::generate().unwrap(),
            server: Server::new(ServerConfig::new(central_key.clone())),
            central_key,
            proxied: None,
            published: Vec::new(),
            in_flight: Vec::new(),
            now,
            port: 0,
            last_upward: now,
            busy_until: now,
        }
    }

    pub fn restart_server(&mut self) {
        self.server = Server::new(ServerConfig::new(self.central_key.clone()));
        self.proxied = None;
        self.published.clear();
    }

    /// Ends the session at central, which publishes the will.
    pub fn drop_session(&mut self) {
        self.server.revoke("g");
        self.disconnect_proxy();
    }

    fn disconnect_proxy(&mut self) {
        if self.proxied.take().is_some() {
            self.published.push(will());
        }
    }

    /// Runs both ends until `until`, and returns the bytes that the gateway is billed.
    fn run(&mut self, mut client: Option<&mut Client>, weather: &mut Weather<'_>, until: Time) -> u64 {
        let mut billed = 0;
        loop {
            while let Some(bytes) = client.as_mut().and_then(|client| client.poll_transmit(self.now)) {
                billed += IPV4_UDP_BYTES as u64 + bytes.len() as u64;
                self.send_upward(bytes, weather);
            }
            self.run_proxy(weather);
            let next = (0..self.in_flight.len()).min_by_key(|&index| self.in_flight[index].due);
            if let Some(index) = next.filter(|&index| self.in_flight[index].due <= self.now) {
                let Datagram { is_upward, port, bytes, .. } = self.in_flight.remove(index);
                let is_mapped =
                    port == self.port && !weather.limits.forgets_after(self.now - self.last_upward);
                if is_upward {
                    self.server.handle_datagram(
                        self.now,
                        SocketAddr::from((Ipv4Addr::LOCALHOST, 1_024 + port)),
                        &bytes,
                    );
                } else if let Some(client) = client.as_mut().filter(|_| is_mapped) {
                    billed += IPV4_UDP_BYTES as u64 + bytes.len() as u64;
                    client.handle_datagram(self.now, &bytes);
                }
                continue;
            }
            if self.now >= until {
                return billed;
            }
            let deadlines = [
                client.as_ref().and_then(|client| client.next_deadline()),
                self.server.next_deadline(),
                next.map(|index| self.in_flight[index].due),
            ];
            self.now = deadlines.into_iter().flatten().fold(until, Time::min).max(self.now + 1);
        }
    }

    /// Turns the server's events into what an MQTT connection would have published, and sends its datagrams.
    fn run_proxy(&mut self, weather: &mut Weather<'_>) {
        loop {
            while let Some(event) = self.server.poll_event() {
                self.handle_event(event, &weather.limits);
            }
            let Some(transmit) = self.server.poll_transmit(self.now) else { break };
            self.launch(false, transmit.to.port() - 1_024, transmit.bytes, self.now, weather);
        }
        // Running the timers may have given events too.
        while let Some(event) = self.server.poll_event() {
            self.handle_event(event, &weather.limits);
        }
    }

    fn handle_event(&mut self, event: ServerEvent, limits: &Limits) {
        match event {
            ServerEvent::Identify { session, .. } => self.server.admit(session, "g"),
            ServerEvent::Opened { session, .. } | ServerEvent::Resumed { session } => {
                self.proxied = Some(session)
            }
            ServerEvent::Message { session, channel, message } if self.proxied == Some(session) => {
                let topic = match channel {
                    Channel::Status => control::status_topic("g"),
                    Channel::Stream(stream) => control::frame_topic("g", &stream),
                };
                match limits.pass(Publication::new(topic, message)) {
                    Some(message) => self.published.push(message),
                    None => self.drop_session(),
                }
            }
            ServerEvent::Ended { reason: SessionEnd::Closed, .. } => self.proxied = None,
            ServerEvent::Silent { session } | ServerEvent::Ended { session, .. }
                if self.proxied == Some(session) =>
            {
                self.disconnect_proxy();
            }
            _ => {}
        }
    }

    fn send_upward(&mut self, bytes: Vec<u8>, weather: &mut Weather<'_>) {
        let is_forgotten = weather.limits.forgets_after(self.now - self.last_upward);
        if is_forgotten || weather.random.f64() < weather.faults.address_change {
            self.port = (self.port + 1) % 60_000;
        }
        self.last_upward = self.now;
        if self.busy_until - self.now <= MAX_QUEUEING {
            self.busy_until = self.busy_until.max(self.now) + weather.limits.time_for(bytes.len());
            self.launch(true, self.port, bytes, self.busy_until, weather);
        }
    }

    fn launch(
        &mut self,
        is_upward: bool,
        port: u16,
        bytes: Vec<u8>,
        leaves: Time,
        weather: &mut Weather<'_>,
    ) {
        let Weather { faults, limits, is_up, random } = weather;
        if !*is_up || limits.blocks_udp {
            return;
        }
        let copies =
            usize::from(random.f64() >= faults.loss) + usize::from(random.f64() < faults.duplication);
        for _ in 0..copies {
            let due = leaves + random.i64(0..=faults.delay);
            self.in_flight.push(Datagram { due, is_upward, port, bytes: bytes.clone() });
        }
    }
}

impl World {
    pub(super) fn open_session(&mut self, keep_alive: Duration) -> Session {
        self.connections += 1;
        let network = self.link.network.get_or_insert_with(|| Network::new(self.now));
        // Each session has a socket of its own.
        network.port = (network.port + 1) % 60_000;
        let mut config = ClientConfig::new(network.gateway_key.clone(), network.central_key.public_key());
        config.keep_alive = Duration::from_secs(keep_alive.as_secs());
        Session { client: Client::new(&config, self.now).unwrap(), is_closing: false }
    }

    pub(super) fn close_session(&mut self, goodbye: Publication) {
        if let Some(Connection { medium: Medium::Udp(session), .. }) = &mut self.link.connection {
            session.send(&goodbye, Delivery::Normal);
            session.client.close();
            session.is_closing = true;
        }
    }

    /// Gives the two ends what central and the gateway have to send, and returns what reaches central.
    pub(super) fn carry_datagrams(&mut self, from_central: Vec<Publication>) -> Vec<Publication> {
        let network = self.link.network.as_mut().unwrap();
        if let Some(session) = network.proxied {
            for message in from_central {
                // The proxy drops what the session has no room for.
                let _ = network.server.send(session, message.payload.to_vec());
            }
        }
        if let Some(Connection { of, medium: Medium::Udp(session), .. }) = &self.link.connection
            && session.is_connected()
            && !session.is_closing
        {
            let messages = self.poll_gateway(*of);
            if let Some(Connection { medium: Medium::Udp(session), .. }) = &mut self.link.connection {
                messages.iter().for_each(|sent| session.send(&sent.message, sent.delivery));
            }
        }
        self.run_network()
    }

    /// Brings the network up to the world's time, and returns what has reached central.
    pub(super) fn run_network(&mut self) -> Vec<Publication> {
        let Some(network) = &mut self.link.network else { return Vec::new() };
        let mut weather = Weather {
            faults: self.faults,
            limits: self.limits,
            is_up: self.link.is_up,
            random: &mut self.random,
        };
        let Some(Connection { of, medium: Medium::Udp(session), .. }) = &mut self.link.connection else {
            network.run(None, &mut weather, self.now);
            return std::mem::take(&mut network.published);
        };
        let billed = network.run(Some(&mut session.client), &mut weather, self.now);
        let published = std::mem::take(&mut network.published);
        let events: Vec<_> = std::iter::from_fn(|| session.client.poll_event()).collect();
        let (of, now) = (*of, self.elapsed());
        self.charge(of, billed);
        for event in events {
            let node = self.node_mut(of).unwrap();
            node.uplink.handle_woken(now, node.metered);
            match event {
                ClientEvent::Connected => node.uplink.handle_connected(),
                ClientEvent::Message(payload) => self.deliver(of, &payload),
                ClientEvent::Ended(end) => {
                    self.end_at_gateway(match end {
                        ClientEnd::Closed { .. } => Ending::HungUp,
                        ClientEnd::Unanswered => Ending::Unreachable,
                        ClientEnd::Refused => Ending::Refused,
                        _ => Ending::Lost,
                    });
                }
            }
        }
        published
    }
}
