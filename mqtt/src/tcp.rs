//! The options that both ends set on a TCP socket, and what the kernel knows about its progress.

use std::io;
use std::os::fd::RawFd;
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

/// How far the peer has got with what was written. A write cannot show that, because it returns as soon
/// as the kernel has the bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendProgress {
    /// Bytes that the peer's TCP has acknowledged since the connection began.
    pub acknowledged: u64,
    /// Bytes that are still unsent or unacknowledged.
    pub pending: u64,
}

impl SendProgress {
    /// Asks the kernel about a socket. `unwritten` is the number of bytes that wait outside the kernel.
    /// If the kernel cannot tell, the result shows no progress.
    #[expect(
        unsafe_code,
        reason = "neither tokio nor socket2 gives TCP_INFO or the length of the send queue"
    )]
    pub fn of(socket: RawFd, unwritten: usize) -> Self {
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        let mut queued: libc::c_int = 0;
        // SAFETY: `tcp_info` holds only integers, so zeros are valid. The kernel writes at most `length`
        // bytes to it, and one `c_int` to `queued`.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length);
            libc::ioctl(socket, libc::TIOCOUTQ, &raw mut queued);
            info
        };
        let pending = u64::try_from(queued).unwrap_or(0) + unwritten as u64;
        Self { acknowledged: info.tcpi_bytes_acked, pending }
    }
}
