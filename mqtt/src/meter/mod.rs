//! Counts what a carrier would bill, which is every IP packet in both directions.
//!
//! The kernel counts a TCP connection's segments and bytes, and the [`Meter`] asks for those counts whenever
//! it is read. It therefore sees retransmissions, and acknowledgements that arrive long after a write.

mod socket;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use socket::Metered;

use crate::tcp::TcpHandle;

const IPV4_HEADER_BYTES: u64 = 20;
const IPV6_HEADER_BYTES: u64 = 40;
const UDP_HEADER_BYTES: u64 = 8;
const TCP_HEADER_BYTES: u64 = 20;
/// TCP's timestamp option, which is in every segment if both ends have it.
const TIMESTAMP_BYTES: u64 = 12;
/// The bit of `tcpi_options` that says so.
const HAS_TIMESTAMPS: u8 = 1;

/// IP bytes in each direction, with all headers.
#[derive(Debug, Default)]
pub struct Meter {
    pub connections: AtomicU64,
    pub resumed_sessions: AtomicU64,
    counts: Mutex<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    sent: u64,
    received: u64,
    /// Each socket is taken out before it is closed.
    open: HashMap<TcpHandle, Connection>,
}

/// The kernel's counts for one connection, as far as they have been added to the meter.
#[derive(Debug, Default)]
struct Connection {
    header_bytes: u64,
    segments_sent: u32,
    segments_received: u32,
    payload_sent: u64,
    payload_received: u64,
}

impl Meter {
    pub fn sent(&self) -> u64 {
        self.current().sent
    }

    pub fn received(&self) -> u64 {
        self.current().received
    }

    pub fn total(&self) -> u64 {
        let counts = self.current();
        counts.sent + counts.received
    }

    /// Counts a UDP datagram with `payload_bytes` that was sent to `peer`.
    pub fn count_datagram_sent(&self, payload_bytes: usize, peer: SocketAddr) {
        self.add(datagram_bytes(payload_bytes, peer), 0);
    }

    /// Counts a UDP datagram with `payload_bytes` that came from `peer`.
    pub fn count_datagram_received(&self, payload_bytes: usize, peer: SocketAddr) {
        self.add(0, datagram_bytes(payload_bytes, peer));
    }

    fn add(&self, sent: u64, received: u64) {
        let mut counts = self.lock();
        counts.sent += sent;
        counts.received += received;
    }

    fn watch(&self, socket: TcpHandle, header_bytes: u64) {
        self.lock().open.insert(socket, Connection { header_bytes, ..Connection::default() });
    }

    /// Takes a socket's last counts.
    fn unwatch(&self, socket: TcpHandle) {
        let mut counts = self.lock();
        if let Some(mut connection) = counts.open.remove(&socket) {
            let Counts { sent, received, .. } = &mut *counts;
            connection.add_new_traffic(&socket.info(), sent, received);
        }
    }

    fn current(&self) -> MutexGuard<'_, Counts> {
        let mut counts = self.lock();
        let Counts { sent, received, open } = &mut *counts;
        for (socket, connection) in open {
            connection.add_new_traffic(&socket.info(), sent, received);
        }
        counts
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    fn add_new_traffic(&mut self, info: &libc::tcp_info, sent: &mut u64, received: &mut u64) {
        // Before Linux 4.19 there is only the count of acknowledged bytes, in which the SYN and the FIN are one each.
        let payload_sent = info.tcpi_bytes_sent.max(info.tcpi_bytes_acked.saturating_sub(2));
        let new = Self {
            header_bytes: self.header_bytes,
            segments_sent: info.tcpi_segs_out,
            segments_received: info.tcpi_segs_in,
            payload_sent,
            payload_received: info.tcpi_bytes_received,
        };
        // A failed query gives zeros, which would look like counts of segments that have wrapped around.
        if new.payload_sent < self.payload_sent || info.tcpi_state == 0 {
            return;
        }
        let headers = |now: u32, before: u32| u64::from(now.wrapping_sub(before)) * self.header_bytes;
        *sent += new.payload_sent - self.payload_sent + headers(new.segments_sent, self.segments_sent);
        *received += new.payload_received.saturating_sub(self.payload_received)
            + headers(new.segments_received, self.segments_received);
        *self = new;
    }
}

fn ip_header_bytes(peer: SocketAddr) -> u64 {
    if peer.ip().to_canonical().is_ipv4() { IPV4_HEADER_BYTES } else { IPV6_HEADER_BYTES }
}

fn datagram_bytes(payload_bytes: usize, peer: SocketAddr) -> u64 {
    ip_header_bytes(peer) + UDP_HEADER_BYTES + payload_bytes as u64
}

/// Returns the size of the IP and TCP headers of each of a connection's segments.
fn segment_header_bytes(peer: SocketAddr, info: &libc::tcp_info) -> u64 {
    let options = if info.tcpi_options & HAS_TIMESTAMPS == 0 { 0 } else { TIMESTAMP_BYTES };
    ip_header_bytes(peer) + TCP_HEADER_BYTES + options
}
