//! A client and a server with their hosts, joined by a seeded faulty network.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use weir_datagram::{
    Channel, Client, ClientConfig, ClientEnd, ClientEvent, Delivery, Server, ServerConfig, ServerEvent,
    SessionId, Time,
};

use crate::peer::{CENTRAL_KEY, GATEWAY_KEY};

pub const MILLISECOND: Time = 1_000_000;
pub const SECOND: Time = 1_000 * MILLISECOND;
pub const MINUTE: Time = 60 * SECOND;
pub const HOUR: Time = 60 * MINUTE;

/// One direction of the network.
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub delay: Time,
    /// Each datagram is delayed by up to this much more, which reorders them.
    pub jitter: Time,
    pub loss: f64,
    pub doubling: f64,
    pub bits_per_second: Option<i64>,
    /// A datagram that would wait longer than this for the link is dropped.
    pub max_queue: Option<Time>,
    pub max_bytes: Option<usize>,
    pub busy_until: Time,
}

#[derive(Clone)]
pub struct Sent {
    pub at: Time,
    pub is_up: bool,
    /// The gateway's address, as source or destination.
    pub address: SocketAddr,
    pub bytes: Vec<u8>,
}

pub struct Network {
    pub now: Time,
    pub random: fastrand::Rng,
    pub up: Path,
    pub down: Path,
    pub config: ClientConfig,
    pub client: Client,
    pub server: Server,
    /// Only what is sent to this address reaches the client.
    pub address: SocketAddr,
    /// Whether central's host admits the gateway's key and refuses others, as soon as it is asked.
    pub identifies: bool,
    pub session: Option<SessionId>,
    pub end: Option<ClientEnd>,
    pub at_central: Vec<(Channel, Vec<u8>)>,
    pub at_gateway: Vec<Vec<u8>>,
    /// The server's events other than messages.
    pub events: Vec<ServerEvent>,
    pub log: Vec<Sent>,
    on_the_way: BTreeMap<(Time, u64), Sent>,
    count: u64,
}

pub fn config() -> ClientConfig {
    ClientConfig::new(GATEWAY_KEY, CENTRAL_KEY.public_key())
}

pub fn stream(name: &str) -> Channel {
    Channel::Stream(name.to_owned())
}

/// Returns bytes that show any piece that is out of place.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Path {
    pub fn with_round_trip(round_trip: Time) -> Self {
        Self { delay: round_trip / 2, ..Self::default() }
    }
}

impl Network {
    pub fn new(config: ClientConfig, path: Path) -> Self {
        Self {
            now: 0,
            random: fastrand::Rng::with_seed(1),
            up: path,
            down: path,
            client: Client::new(&config, 0).unwrap(),
            config,
            server: Server::new(ServerConfig::new(CENTRAL_KEY)),
            address: SocketAddr::from(([192, 0, 2, 1], 1_000)),
            identifies: true,
            session: None,
            end: None,
            at_central: Vec::new(),
            at_gateway: Vec::new(),
            events: Vec::new(),
            log: Vec::new(),
            on_the_way: BTreeMap::new(),
            count: 0,
        }
    }

    /// Returns a network with a round trip of 100 ms, on which nothing has happened yet.
    pub fn unconnected() -> Self {
        Self::new(config(), Path::with_round_trip(100 * MILLISECOND))
    }

    /// Returns the same with a quiet session in which the stream `a` is named, and with empty records.
    pub fn connected() -> Self {
        Self::unconnected().settled()
    }

    pub fn settled(mut self) -> Self {
        self.send("a", 0, Delivery::Normal);
        self.run_until(10 * MINUTE, |network| !network.at_central.is_empty());
        self.run(2 * (self.up.delay + self.down.delay) + 5 * SECOND);
        self.log.clear();
        self.events.clear();
        self.at_central.clear();
        self
    }

    pub fn send(&mut self, name: &str, length: usize, delivery: Delivery) {
        self.client.send(&stream(name), pattern(0, length), delivery).unwrap();
    }

    pub fn order(&mut self, length: usize) {
        self.server.send(self.session.unwrap(), pattern(0, length)).unwrap();
    }

    pub fn change_address(&mut self) {
        self.address.set_port(self.address.port() + 1);
    }

    pub fn restart_client(&mut self) {
        self.client = Client::new(&self.config, self.now).unwrap();
        self.end = None;
    }

    pub fn restart_server(&mut self) {
        self.server = Server::new(ServerConfig::new(CENTRAL_KEY));
        self.session = None;
    }

    /// Returns the sizes of the datagrams since the last call, with those from central negative.
    pub fn take_sizes(&mut self) -> Vec<isize> {
        let size =
            |sent: Sent| if sent.is_up { sent.bytes.len() as isize } else { -(sent.bytes.len() as isize) };
        self.log.drain(..).map(size).collect()
    }

    /// Runs while nothing gets through in either direction.
    pub fn run_cut_off(&mut self, length: Time) {
        let losses = (self.up.loss, self.down.loss);
        (self.up.loss, self.down.loss) = (1.0, 1.0);
        self.run(length);
        (self.up.loss, self.down.loss) = losses;
    }

    pub fn run(&mut self, length: Time) {
        self.try_run_until(length, |_| false);
    }

    /// Returns how long it took until the condition held.
    #[track_caller]
    pub fn run_until(&mut self, limit: Time, condition: impl Fn(&Self) -> bool) -> Time {
        let start = self.now;
        assert!(
            self.try_run_until(limit, condition),
            "it never came about; the client's end: {:?}",
            self.end
        );
        self.now - start
    }

    pub fn try_run_until(&mut self, limit: Time, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        loop {
            self.drive_hosts();
            if condition(self) {
                return true;
            }
            let deadline =
                [self.client.next_deadline(), self.server.next_deadline()].into_iter().flatten().min();
            assert!(deadline.is_none_or(|deadline| deadline > self.now), "a host would spin");
            let arrival = self.on_the_way.keys().next().map(|&(at, _)| at);
            let Some(next) = deadline.into_iter().chain(arrival).min().filter(|&next| next <= end) else {
                self.now = end;
                return false;
            };
            self.now = next;
            if arrival == Some(next) {
                let (_, sent) = self.on_the_way.pop_first().unwrap();
                if sent.is_up {
                    self.server.handle_datagram(self.now, sent.address, &sent.bytes);
                } else if sent.address == self.address {
                    self.client.handle_datagram(self.now, &sent.bytes);
                }
            }
        }
    }

    fn drive_hosts(&mut self) {
        while let Some(bytes) = self.client.poll_transmit(self.now) {
            self.transmit(Sent { at: self.now, is_up: true, address: self.address, bytes });
        }
        while let Some(event) = self.client.poll_event() {
            match event {
                ClientEvent::Connected => {}
                ClientEvent::Message(message) => self.at_gateway.push(message),
                ClientEvent::Ended(end) => assert_eq!(self.end.replace(end), None),
            }
        }
        loop {
            while let Some(transmit) = self.server.poll_transmit(self.now) {
                self.transmit(Sent {
                    at: self.now,
                    is_up: false,
                    address: transmit.to,
                    bytes: transmit.bytes,
                });
            }
            let Some(event) = self.server.poll_event() else { break };
            self.handle_server_event(event);
        }
    }

    fn handle_server_event(&mut self, event: ServerEvent) {
        match event {
            ServerEvent::Message { session, channel, message } => {
                assert_eq!(Some(session), self.session);
                return self.at_central.push((channel, message));
            }
            ServerEvent::Identify { session, key, .. } if self.identifies => {
                if key == GATEWAY_KEY.public_key() {
                    self.server.admit(session, "pump");
                } else {
                    self.server.refuse(session);
                }
            }
            ServerEvent::Opened { session, .. } => assert_eq!(self.session.replace(session), None),
            ServerEvent::Ended { session, .. } => assert_eq!(self.session.take(), Some(session)),
            _ => {}
        }
        self.events.push(event);
    }

    fn transmit(&mut self, sent: Sent) {
        assert!(sent.bytes.len() <= self.config.datagram_bytes);
        self.log.push(sent.clone());
        let path = if sent.is_up { &mut self.up } else { &mut self.down };
        let start = path.busy_until.max(self.now);
        if path.max_queue.is_some_and(|limit| start - self.now > limit)
            || path.max_bytes.is_some_and(|limit| sent.bytes.len() > limit)
        {
            return;
        }
        let bits = 8 * (sent.bytes.len() as i64 + 28);
        path.busy_until = start + path.bits_per_second.map_or(0, |rate| bits * SECOND / rate);
        for _ in 0..if self.random.f64() < path.doubling { 2 } else { 1 } {
            if self.random.f64() >= path.loss {
                self.count += 1;
                let at = path.busy_until + path.delay + self.random.i64(0..=path.jitter);
                self.on_the_way.insert((at, self.count), sent.clone());
            }
        }
    }
}
