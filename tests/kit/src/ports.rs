//! TCP ports on loopback, for test programs that may run side by side.

use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Mutex;

use crate::waiting::until;

/// Below the ports that the system hands out, so that no client's socket takes one before its test does.
const PORTS: Range<u16> = 12_000..20_000;
const PORTS_PER_BLOCK: u16 = 100;

/// Returns a port that nothing listens on, and that no other test has been given.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused = UNUSED.lock().unwrap();
    loop {
        match unused.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()) {
            Some(port) => return port,
            None => *unused = reserve_block(),
        }
    }
}

/// Reserves a block of ports until this process ends. The lock is a named socket, which leaves no file behind.
fn reserve_block() -> Range<u16> {
    for first in PORTS.step_by(PORTS_PER_BLOCK.into()) {
        let name = SocketAddr::from_abstract_name(format!("weir-test-ports-{first}")).unwrap();
        if let Ok(lock) = UnixListener::bind_addr(&name) {
            std::mem::forget(lock);
            return first..first + PORTS_PER_BLOCK;
        }
    }
    panic!("other tests have reserved all of the ports {PORTS:?}")
}

/// Waits until something listens on the port.
pub fn await_port(port: u16) {
    until("a port opens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}
