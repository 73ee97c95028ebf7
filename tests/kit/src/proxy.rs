//! A TCP proxy on loopback that delays, slows, cuts and blocks a link.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    blocked: AtomicBool,
    ended: AtomicBool,
    longest_delay_ms: AtomicU64,
    /// Zero for no limit.
    bytes_a_second: AtomicU64,
    max_keep_alive: Mutex<Option<u16>>,
    bytes: AtomicU64,
    sockets: Mutex<Vec<TcpStream>>,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let (port, shared) = (super::free_port(), Arc::<Shared>::default());
        let (listener, state) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), shared.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.ended.load(Relaxed)) {
                if state.refuses(&near) {
                    continue;
                }
                let mut sockets = state.sockets.lock().unwrap();
                let Some(far) = (!state.blocked.load(Relaxed))
                    .then(|| TcpStream::connect(("127.0.0.1", target)).ok())
                    .flatten()
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, state) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    std::thread::spawn(move || state.pump(from, to));
                }
                sockets.extend([near, far]);
            }
        });
        Self { port, shared }
    }

    pub fn delay(&self, longest_ms: u64) {
        self.shared.longest_delay_ms.store(longest_ms, Relaxed);
    }

    /// The sockets' buffers take what is sent at once, as a modem does.
    pub fn slow_down(&self, bytes_a_second: u64) {
        self.shared.bytes_a_second.store(bytes_a_second, Relaxed);
    }

    /// As hosted brokers do, and Mosquitto from 2.0.12 on.
    pub fn refuse_keep_alive_over(&self, seconds: u16) {
        *self.shared.max_keep_alive.lock().unwrap() = Some(seconds);
    }

    pub fn cut(&self) {
        self.shared
            .sockets
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn block(&self, blocked: bool) {
        self.shared.blocked.store(blocked, Relaxed);
        self.cut();
    }

    /// In both directions.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(Relaxed)
    }
}

impl Shared {
    /// Answers a short CONNECT of MQTT 3.1.1 with "identifier rejected" if its keep-alive is too long.
    fn refuses(&self, mut client: &TcpStream) -> bool {
        let Some(most) = *self.max_keep_alive.lock().unwrap() else { return false };
        let mut head = [0; 12];
        let is_too_long = client.peek(&mut head).is_ok() && u16::from_be_bytes([head[10], head[11]]) > most;
        if is_too_long {
            let _ = client.write_all(&[0x20, 2, 0, 2]);
        }
        is_too_long
    }

    /// Passes bytes on in pieces, so that a cut falls inside a packet.
    fn pump(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 4_096];
        let _ = to.set_nodelay(true);
        let at_once = || if self.bytes_a_second.load(Relaxed) == 0 { 4_096 } else { 100 };
        while let Ok(read @ 1..) = from.read(&mut buffer[..at_once()]) {
            let time = (1_000 * read as u64).checked_div(self.bytes_a_second.load(Relaxed));
            std::thread::sleep(Duration::from_millis(time.unwrap_or(0)));
            let (first, second) = buffer[..read].split_at(fastrand::usize(..=read));
            self.bytes.fetch_add(read as u64, Relaxed);
            let passed = to.write_all(first).and_then(|()| {
                std::thread::sleep(Duration::from_millis(fastrand::u64(
                    ..=self.longest_delay_ms.load(Relaxed),
                )));
                to.write_all(second)
            });
            if passed.is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.ended.store(true, Relaxed);
        self.block(true);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
