//! A UDP proxy on loopback that loses datagrams and changes its source port, as a carrier's NAT may.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use weir_testkit::free_port;

/// Carries the datagrams of one gateway, until it is dropped.
pub struct DatagramProxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

/// What the proxy has been offered, in both directions and including what it lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub datagrams: u64,
    pub bytes: u64,
    pub largest_bytes: usize,
    pub lost: u64,
    pub changes_of_port: u64,
}

#[derive(Default)]
struct State {
    loss_percent: u32,
    /// After this many of the gateway's datagrams, the next leaves from a new port. `None` keeps the port.
    datagrams_per_port: Option<u64>,
    seen: Seen,
    has_ended: bool,
}

impl State {
    /// Counts a datagram, and returns whether it gets through.
    fn admit(&mut self, bytes: usize, random: &mut fastrand::Rng) -> bool {
        let is_lost = random.u32(..100) < self.loss_percent;
        self.seen.datagrams += 1;
        self.seen.bytes += bytes as u64;
        self.seen.largest_bytes = self.seen.largest_bytes.max(bytes);
        self.seen.lost += u64::from(is_lost);
        !is_lost
    }
}

fn open(port: u16) -> UdpSocket {
    let socket = UdpSocket::bind(("127.0.0.1", port)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

impl DatagramProxy {
    pub fn start(target: u16) -> Self {
        let (port, state) = (free_port(), Arc::<Mutex<State>>::default());
        let (near, shared) = (open(port), state.clone());
        let thread = std::thread::spawn(move || carry(&near, ([127, 0, 0, 1], target).into(), &shared));
        Self { port, state, thread: Some(thread) }
    }

    pub fn lose(&self, percent: u32) {
        self.state.lock().unwrap().loss_percent = percent;
    }

    pub fn change_port_every(&self, datagrams: u64) {
        self.state.lock().unwrap().datagrams_per_port = Some(datagrams);
    }

    pub fn seen(&self) -> Seen {
        self.state.lock().unwrap().seen
    }
}

/// Answers to an earlier port are lost, because its socket is closed.
fn carry(near: &UdpSocket, central: SocketAddr, state: &Mutex<State>) {
    let (mut far, mut sent_from_port, mut gateway) = (open(0), 0, None);
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(7), [0; 2_048]);
    loop {
        std::thread::sleep(Duration::from_millis(2));
        let mut state = state.lock().unwrap();
        if state.has_ended {
            return;
        }
        while let Ok((length, from)) = near.recv_from(&mut buffer) {
            gateway = Some(from);
            if state.datagrams_per_port.is_some_and(|most| sent_from_port >= most) {
                (far, sent_from_port) = (open(0), 0);
                state.seen.changes_of_port += 1;
            }
            sent_from_port += 1;
            if state.admit(length, &mut random) {
                let _ = far.send_to(&buffer[..length], central);
            }
        }
        while let (Ok(length), Some(gateway)) = (far.recv(&mut buffer), gateway) {
            if state.admit(length, &mut random) {
                let _ = near.send_to(&buffer[..length], gateway);
            }
        }
    }
}

impl Drop for DatagramProxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().has_ended = true;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
