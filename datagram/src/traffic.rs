//! Counters for the host's meter and metrics.

/// What one end has sent and received since it was made. Bytes are UDP payload, so a bill adds
/// [`IPV4_UDP_BYTES`](crate::overhead::IPV4_UDP_BYTES) or its IPv6 counterpart for each datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The datagrams that `poll_transmit` has returned.
    pub sent_datagrams: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// The datagrams that `handle_datagram` was given, including those that it dropped.
    pub received_datagrams: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// The sent datagrams that repeated data.
    pub resent_datagrams: u64,
    /// Datagrams dropped because they had been received before, or were too old to tell.
    pub replayed: u64,
    /// Datagrams dropped because they were malformed or not authentic.
    pub forged: u64,
    /// Datagrams dropped because their session is not known.
    pub unknown_session: u64,
    /// Handshakes dropped because of a limit on pending sessions, on sessions or on their rate.
    pub handshakes_dropped: u64,
}

impl Traffic {
    pub(crate) fn count_sent(&mut self, datagram: &[u8]) {
        self.sent_datagrams += 1;
        self.sent_bytes += datagram.len() as u64;
    }

    pub(crate) fn count_received(&mut self, datagram: &[u8]) {
        self.received_datagrams += 1;
        self.received_bytes += datagram.len() as u64;
    }
}
