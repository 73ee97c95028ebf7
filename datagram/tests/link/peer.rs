//! The handshake and the encryption written again from `docs/datagrams.md`, so that a test can send any content.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState, StatelessTransportState};
use weir_datagram::{Client, PrivateKey, Server, ServerEvent};

pub const GATEWAY_KEY: PrivateKey = PrivateKey::from_bytes([1; 32]);
pub const CENTRAL_KEY: PrivateKey = PrivateKey::from_bytes([2; 32]);
pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 1_000);
/// Version 1, datagrams of 256 bytes and a keep-alive of 60 s.
pub const PARAMETERS: [u8; 6] = [1, 1, 0, 0, 0, 60];

/// Either end of a session.
pub struct Peer {
    id: [u8; 3],
    keys: StatelessTransportState,
    pub next_packet: u64,
}

fn builder(key: &PrivateKey) -> Builder<'_> {
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    let builder =
        Builder::with_resolver("Noise_IK_25519_ChaChaPoly_SHA256".parse().unwrap(), Box::new(resolver));
    builder.prologue(b"weir datagram").unwrap().local_private_key(key.as_bytes()).unwrap()
}

fn write(state: &mut HandshakeState, first: u8, payload: &[u8]) -> Vec<u8> {
    let mut datagram = vec![first; payload.len() + 128];
    let length = state.write_message(payload, &mut datagram[1..]).unwrap();
    datagram.truncate(1 + length);
    datagram
}

/// Returns the gateway's state and its initiation with this payload.
pub fn initiate(payload: &[u8]) -> (HandshakeState, Vec<u8>) {
    let (key, central) = (GATEWAY_KEY, CENTRAL_KEY.public_key());
    let mut state = builder(&key).remote_public_key(central.as_bytes()).unwrap().build_initiator().unwrap();
    let datagram = write(&mut state, 0xe0, payload);
    (state, datagram)
}

/// Returns central's state and its response with this payload.
pub fn respond(initiation: &[u8], payload: &[u8]) -> (HandshakeState, Vec<u8>) {
    let mut state = builder(&CENTRAL_KEY).build_responder().unwrap();
    state.read_message(&initiation[1..], &mut [0; 256]).unwrap();
    let datagram = write(&mut state, 0xe8, payload);
    (state, datagram)
}

impl Peer {
    /// Shakes hands with a server that has nothing else to say, as `gateway`. The session is not proved yet.
    pub fn gateway(server: &mut Server, gateway: &str) -> Self {
        let (mut state, initiation) = initiate(&PARAMETERS);
        server.handle_datagram(0, ADDRESS, &initiation);
        let Some(ServerEvent::Identify { session, .. }) = server.poll_event() else { panic!("no question") };
        server.admit(session, gateway);
        let response = server.poll_transmit(0).unwrap().bytes;
        let mut id = [0; 3];
        state.read_message(&response[1..], &mut id).unwrap();
        Self { id, keys: state.into_stateless_transport_mode().unwrap(), next_packet: 0 }
    }

    /// Answers a new client's handshake.
    pub fn central(client: &mut Client) -> Self {
        let id = [7, 8, 9];
        let (state, response) = respond(&client.poll_transmit(0).unwrap(), &id);
        client.handle_datagram(0, &response);
        Self { id, keys: state.into_stateless_transport_mode().unwrap(), next_packet: 0 }
    }

    pub fn seal(&mut self, content: &[u8]) -> Vec<u8> {
        let header = [&self.id[..], &(self.next_packet as u16).to_be_bytes()].concat();
        let mut sealed = vec![0; content.len() + 16];
        self.keys
            .write_message_with_additional_data(self.next_packet, &header, content, &mut sealed)
            .unwrap();
        self.next_packet += 1;
        [header, sealed].concat()
    }

    /// Returns the content of one of the other end's first 65,536 datagrams.
    pub fn open(&self, datagram: &[u8]) -> Vec<u8> {
        let (header, sealed) = datagram.split_at(5);
        let packet = u16::from_be_bytes([header[3], header[4]]);
        let mut content = vec![0; sealed.len() - 16];
        self.keys.read_message_with_additional_data(packet.into(), header, sealed, &mut content).unwrap();
        content
    }
}
