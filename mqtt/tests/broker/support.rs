//! A broker with a host that the test controls, and a client that uses none of the broker's codecs.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use weir_mqtt::Publication;
use weir_mqtt::broker::{Access, Broker, Host, Peer, Settings};
use weir_mqtt::link::{Dialer, Link, Received};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "this never came about: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs a test's links, and fails if they hang.
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.expect("the test hangs") })
}

/// Returns a dialer with the options of a gateway's uplink.
pub fn uplink_dialer(address: SocketAddr, id: &str) -> Dialer {
    let url = format!("mqtt://{address}").parse().unwrap();
    let mut dialer = Dialer::new(url, id.into(), None, ".".as_ref()).unwrap();
    dialer.use_aliases = true;
    dialer.lazy_pings = true;
    dialer.subscribe_early = true;
    dialer
}

/// Waits for at least `count` messages.
pub async fn receive(link: &mut Link, count: usize) -> Vec<Publication> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let received = link.receive().await.unwrap();
        messages.extend(received.into_iter().filter_map(Received::into_message).map(|(message, _)| message));
    }
    messages
}

/// Returns a PUBLISH of MQTT 5 at QoS 0 with a topic alias.
pub fn aliased(topic: &str, alias: u16, payload: &str) -> Vec<u8> {
    packet(0x30, &[string(topic), vec![3, 0x23], alias.to_be_bytes().into(), payload.into()].concat())
}

/// A client whose id is `OWNER:...` is confined to the topics under `OWNER`.
#[derive(Default)]
pub struct TestHost {
    pub taken: Mutex<Vec<Publication>>,
    pub is_full: AtomicBool,
    pub refused_offers: AtomicUsize,
    /// While this is set, `admit` blocks for clients whose id begins with `slow`.
    pub hangs: AtomicBool,
    pub hanging_calls: AtomicUsize,
    pub revoked: Mutex<Option<&'static str>>,
}

impl Host for TestHost {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        if peer.client_id.starts_with("slow") && self.hangs.load(SeqCst) {
            self.hanging_calls.fetch_add(1, SeqCst);
            while self.hangs.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        if *self.revoked.lock().unwrap() == Some(&peer.client_id) {
            return Err("it is revoked".into());
        }
        Ok(match peer.client_id.split_once(':') {
            Some((owner, _)) => Access::Within {
                owner: owner.into(),
                publish: vec![owner.into()],
                subscribe: vec![owner.into()],
            },
            None => Access::Everything,
        })
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        if self.is_full.load(SeqCst) {
            self.refused_offers.fetch_add(1, SeqCst);
            return 0;
        }
        self.taken.lock().unwrap().extend_from_slice(messages);
        messages.len()
    }
}

pub struct Embedded {
    pub broker: Broker,
    pub host: Arc<TestHost>,
    pub address: SocketAddr,
    pub runtime: Runtime,
}

impl Embedded {
    pub fn start(max_connections: usize) -> Self {
        // With one worker, anything that blocks it stops every client.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let host = Arc::new(TestHost::default());
        let broker = runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            Broker::start(
                listener,
                Settings { tls: None, max_connections, max_packet: 1 << 20 },
                host.clone(),
            )
        });
        let broker = broker.unwrap();
        Self { address: broker.address(), broker, host, runtime }
    }

    /// Waits until the host has taken this many messages, and returns their payloads.
    #[track_caller]
    pub fn await_payloads(&self, count: usize) -> Vec<String> {
        until("the host gets the messages", || self.host.taken.lock().unwrap().len() >= count);
        let taken = self.host.taken.lock().unwrap();
        taken.iter().map(|message| String::from_utf8_lossy(&message.payload).into_owned()).collect()
    }

    /// Opens a socket whose kernel takes only a few kilobytes that have not been read.
    pub fn narrow_socket(&self) -> TcpStream {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(2_048).unwrap();
        let socket = self.runtime.block_on(socket.connect(self.address)).unwrap().into_std().unwrap();
        socket.set_nonblocking(false).unwrap();
        socket
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.host.hangs.store(false, SeqCst);
    }
}

pub fn packet(first_byte: u8, body: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![first_byte], body.len());
    while length > 127 {
        bytes.push(length as u8 | 128);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(body);
    bytes
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

#[derive(Clone, Copy)]
pub struct Connect<'a> {
    pub level: u8,
    pub id: &'a str,
    pub clean: bool,
    pub keep_alive: u16,
    /// Its topic and payload.
    pub will: Option<(&'a str, &'a str)>,
    pub properties: &'a [u8],
}

pub fn v311(id: &str) -> Connect<'_> {
    Connect { level: 4, id, clean: true, keep_alive: 600, will: None, properties: &[] }
}

pub fn v5(id: &str) -> Connect<'_> {
    Connect { level: 5, ..v311(id) }
}

impl Connect<'_> {
    /// Connects, and expects to be accepted.
    #[track_caller]
    pub fn to(self, address: SocketAddr) -> Client {
        self.over(TcpStream::connect(address).unwrap())
    }

    #[track_caller]
    pub fn over(self, socket: TcpStream) -> Client {
        let mut client = self.send(socket);
        assert_eq!(client.read_connack(), 0);
        client
    }

    /// Returns the CONNACK's code.
    pub fn attempt(self, address: SocketAddr) -> u8 {
        self.send(TcpStream::connect(address).unwrap()).read_connack()
    }

    pub fn send(self, socket: TcpStream) -> Client {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Client { socket, is_v5: self.level == 5, connack: Vec::new() };
        let flags = u8::from(self.clean) << 1 | u8::from(self.will.is_some()) << 2;
        let mut body =
            [string("MQTT"), vec![self.level, flags], self.keep_alive.to_be_bytes().into()].concat();
        body.extend(client.properties(self.properties));
        body.extend(string(self.id));
        if let Some((topic, payload)) = self.will {
            body.extend([client.properties(&[]), string(topic), string(payload)].concat());
        }
        client.write(&packet(0x10, &body));
        client
    }
}

/// Flags of a PUBLISH.
pub const QOS_0: u8 = 0;
pub const QOS_1: u8 = 2;
pub const QOS_2: u8 = 4;
pub const RETAIN: u8 = 1;
pub const DUP: u8 = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    pub flags: u8,
    pub id: [u8; 2],
    pub topic: String,
    pub payload: String,
}

pub struct Client {
    pub socket: TcpStream,
    is_v5: bool,
    pub connack: Vec<u8>,
}

impl Client {
    /// Wraps the accepted socket of a test that plays the broker.
    pub fn accepted(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, is_v5: true, connack: Vec::new() }
    }

    fn properties(&self, properties: &[u8]) -> Vec<u8> {
        if self.is_v5 { [&[properties.len() as u8], properties].concat() } else { Vec::new() }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    /// Returns the next packet's first byte and body.
    #[track_caller]
    pub fn read(&mut self) -> (u8, Vec<u8>) {
        let mut head = [0; 2];
        self.socket.read_exact(&mut head).unwrap();
        let (mut length, mut shift) = (usize::from(head[1] & 127), 7);
        while head[1] & 128 != 0 {
            self.socket.read_exact(&mut head[1..]).unwrap();
            length |= usize::from(head[1] & 127) << shift;
            shift += 7;
        }
        let mut body = vec![0; length];
        self.socket.read_exact(&mut body).unwrap();
        (head[0], body)
    }

    #[track_caller]
    pub fn expect(&mut self, first_byte: u8) -> Vec<u8> {
        let (found, body) = self.read();
        assert_eq!(found, first_byte, "{:?}", String::from_utf8_lossy(&body));
        body
    }

    #[track_caller]
    pub fn read_connack(&mut self) -> u8 {
        self.connack = self.expect(0x20);
        self.connack[1]
    }

    pub fn has_session(&self) -> bool {
        self.connack[0] == 1
    }

    /// Makes a round trip, and so fails if any other packet comes first.
    #[track_caller]
    pub fn ping(&mut self) {
        self.write(&[0xc0, 0]);
        self.expect(0xd0);
    }

    pub fn publish_packet(&self, flags: u8, topic: &str, payload: &str) -> Vec<u8> {
        let id = if flags & (QOS_1 | QOS_2) == 0 { vec![] } else { vec![0, 1] };
        packet(0x30 | flags, &[string(topic), id, self.properties(&[]), payload.into()].concat())
    }

    pub fn start_publish(&mut self, flags: u8, topic: &str, payload: &str) {
        self.write(&self.publish_packet(flags, topic, payload));
    }

    /// Returns when the broker has handled the message, which has QoS 0 or 1.
    #[track_caller]
    pub fn publish(&mut self, flags: u8, topic: &str, payload: &str) {
        self.start_publish(flags, topic, payload);
        if flags & QOS_1 == 0 {
            self.ping();
        } else {
            self.expect(0x40);
        }
    }

    /// Returns the SUBACK's code.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) -> u8 {
        self.write(&packet(
            0x82,
            &[vec![0, 1], self.properties(&[]), string(filter), vec![options]].concat(),
        ));
        *self.expect(0x90).last().unwrap()
    }

    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) {
        self.write(&packet(0xa2, &[vec![0, 1], self.properties(&[]), string(filter)].concat()));
        self.expect(0xb0);
    }

    #[track_caller]
    pub fn receive(&mut self) -> Message {
        let (first_byte, body) = self.read();
        assert_eq!(first_byte >> 4, 3, "not a PUBLISH: {body:?}");
        let (topic, mut rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
        let mut id = [0; 2];
        if first_byte & (QOS_1 | QOS_2) != 0 {
            (id, rest) = ([rest[0], rest[1]], &rest[2..]);
        }
        if self.is_v5 {
            rest = &rest[1 + usize::from(rest[0])..];
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Message { flags: first_byte & 15, id, topic: text(topic), payload: text(rest) }
    }

    pub fn acknowledge(&mut self, message: &Message) {
        self.write(&packet(0x40, &message.id));
    }

    /// Sends DISCONNECT, and waits until the broker has closed the connection.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.write(&[0xe0, 0]);
        self.await_close();
    }

    #[track_caller]
    pub fn await_close(&mut self) {
        if let Err(error) = self.socket.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
}
