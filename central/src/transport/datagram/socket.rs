//! A UDP socket that answers each peer from the address to which that peer sent.
//!
//! A machine may have several addresses, and a socket that listens on all of them would otherwise answer from
//! whichever the routing table prefers. A gateway and its carrier's NAT both drop such an answer.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;

/// Room for the most that one read can return, which is several datagrams if the kernel has joined them.
pub const READ_BUFFER_BYTES: usize = 1 << 17;
/// The size to ask for the kernel's buffers, as a fleet's periods end together. The system may grant less.
const KERNEL_BUFFER_BYTES: usize = 4 << 20;
/// At least this many of the latest peers are remembered, and at most twice as many.
const MIN_RECENT_PEERS: usize = 1 << 15;

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub peer: SocketAddr,
    /// Central's own address. `None` leaves the choice to the system.
    pub local_ip: Option<IpAddr>,
}

pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    /// The address to which each recent peer last sent. When this is full it replaces `older_peers`.
    recent_peers: HashMap<SocketAddr, IpAddr>,
    older_peers: HashMap<SocketAddr, IpAddr>,
}

impl Socket {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(address).await.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address} for UDP: the address is already in use; stop the program that has it, or give datagram.listen another port"
            ),
            _ => anyhow!("cannot listen on {address} for UDP: {error}; check datagram.listen"),
        })?;
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), KERNEL_BUFFER_BYTES)?;
        state.set_send_buffer_size((&socket).into(), KERNEL_BUFFER_BYTES)?;
        Ok(Self { socket, state, recent_peers: HashMap::new(), older_peers: HashMap::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Waits for one or more datagrams that came by one path. Safe to cancel.
    pub async fn receive<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> io::Result<(Path, std::slice::Chunks<'a, u8>)> {
        let mut meta = [RecvMeta::default()];
        let read = || self.state.recv((&self.socket).into(), &mut [IoSliceMut::new(buffer)], &mut meta);
        self.socket.async_io(Interest::READABLE, read).await?;
        let [RecvMeta { addr: peer, dst_ip: local_ip, len, stride, .. }] = meta;
        if let Some(local_ip) = local_ip {
            if self.recent_peers.len() >= MIN_RECENT_PEERS {
                self.older_peers = std::mem::take(&mut self.recent_peers);
            }
            self.recent_peers.insert(peer, local_ip);
        }
        Ok((Path { peer, local_ip }, buffer[..len].chunks(stride.max(1))))
    }

    /// Sends a datagram without waiting. `path.local_ip` is used only if the peer has not sent recently.
    pub fn send(&self, path: Path, contents: &[u8]) -> io::Result<()> {
        let recent = self.recent_peers.get(&path.peer).or_else(|| self.older_peers.get(&path.peer));
        let src_ip = recent.copied().or(path.local_ip);
        let transmit = Transmit { destination: path.peer, ecn: None, contents, segment_size: None, src_ip };
        self.state.try_send((&self.socket).into(), &transmit)
    }
}
