//! What the kernel knows about the bytes that have been written to a socket.

use std::os::fd::RawFd;

/// A write returns as soon as the kernel has the bytes. Only this shows whether the peer gets them.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendProgress {
    /// Bytes that the peer's TCP has acknowledged since the connection began.
    pub acknowledged: u64,
    /// Some bytes are still unsent or unacknowledged.
    pub is_sending: bool,
}

impl SendProgress {
    /// Shows no progress if the kernel cannot tell.
    #[expect(unsafe_code, reason = "neither the standard library nor tokio gives TCP_INFO")]
    pub fn of(socket: RawFd) -> Self {
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: `tcp_info` holds only integers, so zeros are valid, and the kernel writes at most `length` bytes.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length);
            info
        };
        Self {
            acknowledged: info.tcpi_bytes_acked,
            is_sending: info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
        }
    }
}
