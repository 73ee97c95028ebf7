//! Tokens, TLS, and the limits on connections.

use std::io::{Read, Write};
use std::net::TcpStream;

use postgres::NoTls;
use postgres::config::SslMode;
use postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_mqtt::tls::TlsFiles;
use weir_testkit::http::{await_hang_up, http};
use weir_testkit::until;

use super::{POLICY, Port, assert_refused, lines};
use crate::support::Site;

const READ_TOKEN: &str = "read-0123456789abcdef";
const ADMIN_TOKEN: &str = "admin-0123456789abcdef";

#[test]
fn the_password_is_a_token() {
    let site = Site::new(POLICY);
    site.write("read.token", READ_TOKEN);
    site.write("admin.token", ADMIN_TOKEN);
    let port = Port::start(site, "tokens = { read.file = 'read.token', admin.file = 'admin.token' }");
    for token in [READ_TOKEN, ADMIN_TOKEN] {
        let mut client = port.config().password(token).connect(NoTls).unwrap();
        assert_refused(client.simple_query("DROP TABLE pump"), &SqlState::READ_ONLY_SQL_TRANSACTION, "");
    }
    for wrong in ["", "mistyped-0123456789", &READ_TOKEN[..20]] {
        let outcome = port.config().user(ADMIN_TOKEN).password(wrong).connect(NoTls);
        assert_refused(outcome, &SqlState::INVALID_PASSWORD, "token");
    }
    port.central.await_log("not a valid token");
    assert!(!port.central.log().contains("0123456789"));
    let (_, metrics) =
        http(port.site.http, "GET /metrics", &format!("Authorization: Bearer {READ_TOKEN}\r\n"), "");
    assert!(metrics.contains("weir_central_sql_logins_total{outcome=\"wrong_token\"} 3\n"), "{metrics}");
}

#[test]
fn the_port_will_not_face_a_network_without_tokens() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "sql.listen = '0.0.0.0:0'\n[broker]");
    let refusal = site.refusal("central --config central.toml");
    assert!(refusal.contains("SQL would listen") && refusal.contains("[tokens]"), "{refusal}");
}

#[test]
fn a_port_with_a_certificate_takes_only_tls() {
    for key in ["http_tls", "sql.tls"] {
        let site = Site::new(POLICY);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        site.write("server.pem", identity.cert.pem());
        site.write("server.key", identity.signing_key.serialize_pem());
        let port = Port::start(site, &format!("{key} = {{ cert = 'server.pem', key = 'server.key' }}"));

        let trust = TlsFiles { ca: Some("server.pem".into()), ..TlsFiles::default() };
        let tls = MakeRustlsConnect::new(trust.client_config(&port.site.path("")).unwrap());
        let mut client = port.config().ssl_mode(SslMode::Require).connect(tls).unwrap();
        assert_eq!(lines(&mut client, "SHOW server_version_num"), ["150000"]);
        assert_refused(
            port.config().connect(NoTls),
            &SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
            "needs TLS",
        );
    }
}

#[test]
fn connections_are_limited_and_silent_sockets_keep_nobody_out() {
    let port = Port::start(Site::new(POLICY), "sql.max_connections = 2");
    let mut silent: Vec<_> =
        (0..300).map(|_| TcpStream::connect(("127.0.0.1", port.number)).unwrap()).collect();
    let (_first, second) = (port.client(), port.client());
    assert_eq!(await_hang_up(silent.remove(0)), 0);
    assert_refused(port.config().connect(NoTls), &SqlState::TOO_MANY_CONNECTIONS, "sql.max_connections");
    drop(second);
    until("the session has ended", || port.metric("sql_connections") == 1);
    port.client();
}

#[test]
fn a_client_of_another_protocol_is_told_so() {
    let port = Port::start(Site::new(POLICY), "");
    let mut socket = TcpStream::connect(("127.0.0.1", port.number)).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut reply = [0; 200];
    let length = socket.read(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply[..length]).contains("PostgreSQL's protocol"));
}
