//! HTTP on loopback: requests written out by hand, and a server for routes of a test's own.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::Router;
use tokio::runtime::Runtime;
use weir_mqtt::tls::TlsServer;
use weir_service::http::Limits;

use crate::waiting::PATIENCE;

/// A time limit that a test can wait out.
pub const BRIEF: Duration = Duration::from_millis(500);
/// Limits under which a server has room for one client, and soon drops one that stalls.
pub const ONE_CLIENT: Limits =
    Limits { max_connections: 1, head_timeout: BRIEF, stall_timeout: BRIEF, body_timeout: PATIENCE };

/// Returns the status and the whole response to a request that is written out by hand.
pub fn http(port: u16, request: &str, headers: &str, body: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: 127.0.0.1:{port}\r\n") };
    write!(
        socket,
        "{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response)
}

/// Returns the value of a Prometheus metric. `name` includes any labels.
pub fn metric(port: u16, name: &str) -> u64 {
    let (_, text) = http(port, "GET /metrics", "", "");
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or_else(|| panic!("no {name} in {text}"))
}

/// Returns the runtime, which ends the server when it is dropped, and the port.
pub fn serve(tls: Option<TlsServer>, routes: Router, limits: Limits) -> (Runtime, u16) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(weir_service::http::serve(listener, tls, routes, limits));
    (runtime, port)
}

/// Sends `text`, which may be only part of a request, and returns the open connection.
pub fn begin_request(port: u16, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(text.as_bytes()).unwrap();
    socket
}

/// Waits for the server to hang up, and returns how many bytes it had sent.
#[track_caller]
pub fn await_hang_up(mut socket: TcpStream) -> usize {
    let mut received = Vec::new();
    if let Err(error) = socket.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    received.len()
}
