//! TCP ports on loopback.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::waiting::until;

/// Returns an unused port. It is below the range that the system hands out, so that no client's socket
/// takes it before the test does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        12_000 + ((std::process::id() * 400 + NEXT.fetch_add(1, Relaxed)) % 20_000) as u16
    });
    candidates.take(20_000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Waits until something listens on the port.
pub fn await_port(port: u16) {
    until("a port opens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}
