//! Counts what a carrier would bill: every byte on the socket, and the packets around them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The IPv4 and TCP headers of one packet, with TCP's timestamp option.
const HEADER_BYTES: u64 = 52;
/// The payload of a full TCP segment.
const SEGMENT_BYTES: u64 = 1_400;

/// Bytes in each direction, with TLS and an allowance for TCP/IP.
#[derive(Debug, Default)]
pub struct Meter {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub connections: AtomicU64,
    pub resumed_sessions: AtomicU64,
}

impl Meter {
    pub fn total(&self) -> u64 {
        self.sent.load(Relaxed) + self.received.load(Relaxed)
    }

    /// Counts a SYN and its answer, which cost as much when the answer is a refusal.
    pub(crate) fn count_attempt(&self) {
        self.sent.fetch_add(HEADER_BYTES + 8, Relaxed);
        self.received.fetch_add(HEADER_BYTES + 8, Relaxed);
    }

    /// Counts the rest of TCP's opening handshake and, in advance, its closing.
    fn count_connection(&self) {
        self.connections.fetch_add(1, Relaxed);
        self.sent.fetch_add(3 * HEADER_BYTES, Relaxed);
        self.received.fetch_add(2 * HEADER_BYTES, Relaxed);
    }
}

/// Counts a transfer. Each segment has headers, and every second one is answered by a bare acknowledgement.
fn count(bytes: usize, forward: &AtomicU64, back: &AtomicU64) {
    let segments = (bytes as u64).div_ceil(SEGMENT_BYTES);
    forward.fetch_add(bytes as u64 + segments * HEADER_BYTES, Relaxed);
    back.fetch_add(segments.div_ceil(2) * HEADER_BYTES, Relaxed);
}

/// A TCP socket that adds all of its traffic to a [`Meter`].
pub(crate) struct Metered {
    socket: TcpStream,
    meter: Arc<Meter>,
}

impl Metered {
    pub fn new(socket: TcpStream, meter: Arc<Meter>) -> Self {
        meter.count_connection();
        Self { socket, meter }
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
        count(buffer.filled().len() - before, &self.meter.received, &self.meter.sent);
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
        count(written, &self.meter.sent, &self.meter.received);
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
