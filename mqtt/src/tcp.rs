//! The options that both ends set on a TCP socket, and what the kernel knows about its traffic.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;

/// The kernel closes a connection whose peer has taken none of the waiting bytes for this long.
///
/// A retransmission waits behind everything that a modem has queued, and 64 kB take three and a
/// half minutes at 2.4 kbit/s.
const USER_TIMEOUT: Duration = Duration::from_secs(300);

pub fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_user_timeout(Some(USER_TIMEOUT))
}

/// Lets the acknowledgements of a handshake travel with its next message. Linux would send each in a packet
/// of its own at the start of a connection. This only saves bytes, so a failure is ignored.
pub fn delay_acknowledgements(socket: SockRef<'_>) {
    let _ = socket.set_tcp_quickack(false);
}

/// How far the peer has got with what was written. A write cannot show that, because it returns as soon
/// as the kernel has the bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendProgress {
    /// Bytes that the peer's TCP has acknowledged since the connection began.
    pub acknowledged: u64,
    /// Bytes that are still unsent or unacknowledged.
    pub pending: u64,
}

/// Reaches a TCP socket that lies beneath TLS. Whoever holds a handle must keep that socket open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TcpHandle(RawFd);

#[expect(unsafe_code, reason = "neither tokio nor socket2 gives TCP_INFO or the length of the send queue")]
impl TcpHandle {
    pub fn of(socket: &impl AsRawFd) -> Self {
        Self(socket.as_raw_fd())
    }

    /// Returns the kernel's record of the connection. Whatever the kernel does not tell is zero.
    pub fn info(self) -> libc::tcp_info {
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: `tcp_info` holds only integers, so zeros are valid. The kernel writes at most `length`
        // bytes to it.
        unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(self.0, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length);
            info
        }
    }

    /// `unwritten` is the number of bytes that wait outside the kernel. If the kernel cannot tell, the
    /// result shows no progress.
    pub fn send_progress(self, unwritten: usize) -> SendProgress {
        let mut queued: libc::c_int = 0;
        // SAFETY: The kernel writes one `c_int` to `queued`.
        unsafe { libc::ioctl(self.0, libc::TIOCOUTQ, &raw mut queued) };
        let pending = u64::try_from(queued).unwrap_or(0) + unwritten as u64;
        SendProgress { acknowledged: self.info().tcpi_bytes_acked, pending }
    }

    /// Holds partly filled packets back, so that the last writes share a packet with the FIN.
    pub fn cork(self) {
        let _ = SockRef::from(&self.borrow()).set_tcp_cork(true);
    }

    /// Makes closing send one reset. Otherwise the kernel would go on sending to a peer that is gone.
    pub fn reset_on_close(self) {
        let _ = SockRef::from(&self.borrow()).set_linger(Some(Duration::ZERO));
    }

    fn borrow(&self) -> BorrowedFd<'_> {
        // SAFETY: The holder of the handle keeps the socket open.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}
