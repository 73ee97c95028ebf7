//! The HTTP server's limits on clients that are slow or silent.

use std::io::{Read, Write};

use axum::Router;
use axum::routing::{get, post};
use weir_service::http::Limits;
use weir_testkit::http::{BRIEF, ONE_CLIENT, await_hang_up, begin_request, serve};
use weir_testkit::{PATIENCE, until};

#[test]
fn a_client_that_stalls_at_any_point_gives_up_its_connection_to_the_next() {
    const LARGE: usize = 64 << 20;
    let routes = Router::new()
        .route("/", post(|body: String| async { body }))
        .route("/large", get(|| async { vec![0_u8; LARGE] }));
    let (_server, port) = serve(None, routes, ONE_CLIENT);
    for stalled in [
        "",
        "POST / HTTP/1.1\r\nHo",
        "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
        "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
        "GET /large HTTP/1.1\r\n\r\n",
    ] {
        let socket = begin_request(port, stalled);
        let next = begin_request(port, "POST / HTTP/1.1\r\nConnection: close\r\n\r\n");
        assert!(await_hang_up(next) > 0, "{stalled}");
        assert!(await_hang_up(socket) < LARGE, "{stalled}");
    }
}

#[test]
fn a_full_server_closes_connections_that_wait_and_finishes_the_requests_that_it_has() {
    let routes = Router::new().route("/", post(|body: String| async { body }));
    let endless = 2 * PATIENCE;
    let limits =
        Limits { max_connections: 2, head_timeout: endless, stall_timeout: endless, body_timeout: endless };
    let (_server, port) = serve(None, routes, limits);
    let mut uploading = begin_request(port, "POST / HTTP/1.1\r\nContent-Length: 8\r\n\r\nhalf");
    for waiting in ["POST / HTTP/1.1\r\nHo", "POST / HTTP/1.1\r\n\r\nPOST / HTTP/1.1\r\nHo"] {
        let socket = begin_request(port, waiting);
        assert!(await_hang_up(begin_request(port, "POST / HTTP/1.1\r\nConnection: close\r\n\r\n")) > 0);
        await_hang_up(socket);
    }
    let mut response = String::new();
    uploading.write_all(b"done").unwrap();
    uploading.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("halfdone"), "{response}");
}

#[test]
fn a_body_that_trickles_in_has_a_deadline() {
    let routes = Router::new().route("/", post(|body: String| async { body }));
    let (_server, port) = serve(None, routes, Limits { body_timeout: BRIEF, ..Limits::default() });
    let mut socket = begin_request(port, "POST / HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");
    until("the server hangs up", || socket.write_all(b"x").is_err());
}
