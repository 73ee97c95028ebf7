//! A TCP socket whose traffic a [`Meter`] counts, from its first SYN to the end of its closing handshake.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use super::{Meter, TCP_HEADER_BYTES, ip_header_bytes, segment_header_bytes};
use crate::tcp::{self, TcpHandle};

/// The options of a SYN from Linux, with the timestamp.
const SYN_OPTION_BYTES: u64 = 20;
/// The options that a SYN and its answer have beyond those of later segments.
const EXTRA_SYN_OPTION_BYTES: u64 = 8;
/// The payload of a full segment, for a kernel that does not count segments.
const SEGMENT_BYTES: u64 = 1_400;

/// Values of `tcpi_state`.
const ESTABLISHED: u8 = 1;
const FIN_WAIT_1: u8 = 4;
const FIN_WAIT_2: u8 = 5;
const CLOSED: u8 = 7;
const CLOSE_WAIT: u8 = 8;

pub(crate) struct Metered {
    socket: TcpStream,
    meter: Arc<Meter>,
    header_bytes: u64,
    /// The kernel does not count segments, as before Linux 4.2, so they are estimated from reads and writes.
    is_estimated: bool,
}

/// Counts the packets of an attempt to connect that fails or is given up.
struct Attempt<'a> {
    /// A duplicate, because a failed attempt closes the socket itself. `None` once it has connected.
    socket: Option<OwnedFd>,
    peer: SocketAddr,
    meter: &'a Meter,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Some(socket) = &self.socket else { return };
        let info = TcpHandle::of(socket).info();
        let bare = ip_header_bytes(self.peer) + TCP_HEADER_BYTES;
        let sent = u64::from(info.tcpi_segs_out) * (bare + SYN_OPTION_BYTES);
        self.meter.add(sent, u64::from(info.tcpi_segs_in) * bare);
    }
}

impl Metered {
    /// Connects to the first of the host's addresses that accepts.
    pub async fn connect(host: &str, port: u16, meter: &Arc<Meter>) -> io::Result<Self> {
        let mut outcome = Err(io::Error::new(io::ErrorKind::InvalidInput, "the host has no address"));
        for peer in lookup_host((host, port)).await? {
            outcome = Self::connect_to(peer, meter).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn connect_to(peer: SocketAddr, meter: &Arc<Meter>) -> io::Result<Self> {
        let socket = if peer.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        tcp::delay_acknowledgements(SockRef::from(&socket));
        let mut attempt = Attempt { socket: Some(socket.as_fd().try_clone_to_owned()?), peer, meter };
        let socket = socket.connect(peer).await?;
        attempt.socket = None;

        let handle = TcpHandle::of(&socket);
        let info = handle.info();
        let header_bytes = segment_header_bytes(peer, &info);
        let is_estimated = info.tcpi_segs_out == 0;
        meter.connections.fetch_add(1, Relaxed);
        meter.add(EXTRA_SYN_OPTION_BYTES, EXTRA_SYN_OPTION_BYTES);
        if is_estimated {
            meter.add(header_bytes, header_bytes);
        } else {
            meter.watch(handle, header_bytes);
        }
        let metered = Self { socket, meter: meter.clone(), header_bytes, is_estimated };
        tcp::configure(&metered.socket)?;
        Ok(metered)
    }

    pub fn handle(&self) -> TcpHandle {
        TcpHandle::of(&self.socket)
    }

    /// Returns the bytes of a transfer's segments, and of a bare acknowledgement for every second one.
    fn estimate(&self, payload_bytes: usize) -> (u64, u64) {
        let segments = (payload_bytes as u64).div_ceil(SEGMENT_BYTES);
        (payload_bytes as u64 + segments * self.header_bytes, segments.div_ceil(2) * self.header_bytes)
    }
}

impl Drop for Metered {
    /// Counts in advance the part of the closing handshake that the kernel will make without the socket.
    fn drop(&mut self) {
        let is_reset = matches!(SockRef::from(&self.socket).linger(), Ok(Some(Duration::ZERO)));
        let (sent, received) = match self.handle().info().tcpi_state {
            CLOSED => (0, 0),
            _ if is_reset => (1, 0),
            ESTABLISHED => (2, 1),
            FIN_WAIT_1 | FIN_WAIT_2 | CLOSE_WAIT => (1, 1),
            _ => (0, 1),
        };
        self.meter.unwatch(self.handle());
        self.meter.add(sent * self.header_bytes, received * self.header_bytes);
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if self.is_estimated {
            let (received, sent) = self.estimate(buffer.filled().len() - before);
            self.meter.add(sent, received);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    // TLS hands over several records at once, which then share a packet.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(context, slices))?;
        if self.is_estimated {
            let (sent, received) = self.estimate(written);
            self.meter.add(sent, received);
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
