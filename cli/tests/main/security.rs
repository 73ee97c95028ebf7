//! Certificates, tokens and limits.

use std::net::TcpStream;

use weir_mqtt::Publication;
use weir_mqtt::link::Dialer;
use weir_mqtt::tls::TlsFiles;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::dialer;
use weir_testkit::{block_on, until};

use crate::live::flows;
use crate::support::Site;
use crate::support::readings::POLICY;

fn dialer_as(site: &Site, gateway: &str) -> Dialer {
    let file = |name| Some(site.path(&format!("{gateway}-credentials/{name}")));
    let files = TlsFiles {
        ca: file("ca.pem"),
        cert: file("gateway.pem"),
        key: file("gateway.key"),
        ..TlsFiles::default()
    };
    Dialer::new(
        format!("mqtts://127.0.0.1:{}", site.broker).parse().unwrap(),
        "weir-site-1".into(),
        Some(&files),
        &site.path(""),
    )
    .unwrap()
}

#[test]
fn a_gateway_gets_in_only_with_its_certificate_and_only_as_itself() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    let _central = site.central();
    let _idle = TcpStream::connect(("127.0.0.1", site.broker)).unwrap();
    let printed = site
        .weir("gateway add site-1")
        .replace("1883", &site.local.to_string())
        .replace(&format!("{}\"", site.broker), &format!("{}'", site.broker));
    site.write(
        "gateway.toml",
        format!(
            "http = '127.0.0.1:{}'\n{}",
            site.gateway_http,
            printed.replace("\"mqtts", "'mqtts").replace("\"1m\"", "'1s'").replace("sdm/", "sdm/pump/")
        ),
    );
    let proxy = site.interpose();
    let gateway = site.gateway();
    flows(&site, 3);
    site.await_value("SELECT count(flow) FROM readings", 3);
    proxy.cut();
    until("the TLS session is resumed", || {
        metric(site.gateway_http, "weir_gateway_uplink_resumed_total") == 1
    });

    site.weir("gateway add site-2");
    block_on(async {
        assert!(dialer(site.broker).connect().await.is_err());
        let mut anonymous =
            TlsFiles { ca: Some(site.path("site-2-credentials/ca.pem")), ..TlsFiles::default() };
        let url = dialer_as(&site, "site-2").url;
        assert!(
            Dialer::new(url.clone(), "x".into(), Some(&anonymous), &site.path(""))
                .unwrap()
                .connect()
                .await
                .is_err()
        );
        anonymous.server_name = Some("elsewhere".into());
        assert!(
            Dialer::new(url, "x".into(), Some(&anonymous), &site.path("")).unwrap().connect().await.is_err()
        );
        for filter in ["control/site-1/#", "control/+/ack", "#", "cdm/site-2/#", "control/site-22/#"] {
            let mut other = dialer_as(&site, "site-2");
            other.filters = vec![filter.into()];
            assert!(
                other.connect().await.err().unwrap().to_string().contains("refused a subscription"),
                "{filter}"
            );
        }
        for (topic, allowed) in [
            ("cdm/site-1/readings", false),
            ("status/site-1", false),
            ("control/site-2/ack", false),
            ("cdm/site-2/readings", true),
        ] {
            let mut link = dialer_as(&site, "site-2").connect().await.unwrap();
            link.publish_confirmed(&Publication::new(topic, "x"));
            assert_eq!(link.receive().await.is_ok(), allowed, "{topic}");
        }
    });
    // The other gateway used this one's client id, and did not push it out.
    assert_eq!(metric(site.gateway_http, "weir_gateway_uplink_connections_total"), 2);
    site.weir("gateway revoke site-1");
    gateway.await_log("NotAuthorized");
    assert_eq!(site.status()["state"], "revoked");
}

#[test]
fn central_will_not_face_a_network_without_credentials() {
    for (key, remedy) in [("listen", "certificates = true"), ("http", "[tokens]")] {
        let site = Site::new(POLICY);
        site.edit("central.toml", &format!("{key} = '127.0.0.1"), &format!("{key} = '0.0.0.0"));
        assert!(site.refusal("central --config central.toml").contains(remedy));
    }
}

#[test]
fn a_foreign_page_cannot_drive_a_loopback_port() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    for (port, request) in [(site.http, "GET /api/v1/status"), (site.gateway_http, "GET /metrics")] {
        assert_eq!(
            ["", "Host: rebound.example\r\n", "Origin: https://foreign.example\r\n"]
                .map(|header| http(port, request, header, "").0),
            [200, 403, 403]
        );
    }
    assert_eq!(http(site.http, "POST /api/v1/gateways/site-1/rollback", "Origin: null\r\n", "").0, 403);
}

#[test]
fn tokens_tell_readers_from_admins_and_are_never_shown() {
    let site = Site::new(POLICY);
    let [read, admin] = ["read-0123456789abcdef", "admin-0123456789abcdef"];
    site.write("read.token", format!("{read}\r\n"));
    site.write("admin.token", admin);
    site.edit("central.toml", "[broker]", &format!("[tokens]\nadmin = '{admin}'\n[broker]"));
    let refusal = site.refusal("central --config central.toml");
    assert!(refusal.contains("file = ") && !refusal.contains(admin), "{refusal}");
    site.edit(
        "central.toml",
        &format!("admin = '{admin}'"),
        "admin.file = 'admin.token'\nread.file = 'read.token'",
    );
    let (central, _gateway) = (site.central(), site.gateway());
    until("the gateway is online", || site.weir("status --token-file read.token").contains("online"));
    for (request, statuses) in [
        ("GET /healthz", [200; 4]),
        ("GET /metrics", [401, 401, 200, 200]),
        ("GET /api/v1/query?sql=SELECT+count(*)+FROM+pump", [401, 401, 200, 200]),
        ("DELETE /api/v1/gateways/site-1/policies/pump", [401, 401, 403, 200]),
    ] {
        let headers = ["", "wrong", read, admin].map(|token| {
            if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") }
        });
        assert_eq!(headers.map(|header| http(site.http, request, &header, "").0), statuses, "{request}");
    }
    assert!(site.refusal("status").contains("WEIR_TOKEN"));
    assert!(!central.log().contains("0123456789abcdef"));
}

#[test]
fn http_and_the_devices_broker_take_tls_with_client_certificates() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.weir("gateway add user");
    site.edit("central.toml", "\ncertificates = true", "");
    let server = "ca = 'central/authority/ca.pem'\ncert = 'central/authority/central.pem'\nkey = 'central/authority/central.key'\n";
    site.edit("central.toml", "[broker]", &format!("[http_tls]\n{server}[broker]"));
    site.write("password", "sesame");
    site.write("wrong", "barley");
    site.edit(
        "gateway.toml",
        "[uplink]",
        &format!("username = 'device'\npassword.file = 'password'\n[local.tls]\n{server}[uplink]"),
    );
    site.write("data.csv", "time,device,flow\n2024-05-01T00:00:00Z,a,1\n");
    let _services = [site.central(), site.gateway()];
    let _idle = [site.http, site.local].map(|port| TcpStream::connect(("127.0.0.1", port)).unwrap());
    let (trust, identity) = (
        "--ca user-credentials/ca.pem",
        "--cert user-credentials/gateway.pem --cert-key user-credentials/gateway.key",
    );
    let replay = format!(
        "replay data.csv --policy policy.toml --to mqtts://localhost:{} {trust} {identity} --username device --password-file",
        site.local
    );
    assert!(site.refusal(&format!("{replay} wrong")).contains("NotAuthorized"));
    site.weir(&format!("{replay} password"));
    let status = format!("status --url https://localhost:{} {trust}", site.http);
    site.refusal(&status);
    until("the reading is stored", || site.weir(&format!("{status} {identity}")).contains("1 counted"));
}

#[test]
fn past_the_limit_on_connections_newcomers_are_refused_and_others_go_on() {
    let site = Site::new(POLICY);
    site.edit("gateway.toml", "[uplink]", "max_connections = 2\n[uplink]");
    let gateway = site.gateway();
    let _idle: Vec<_> = (0..50).map(|_| TcpStream::connect(("127.0.0.1", site.local)).unwrap()).collect();
    block_on(async {
        let (mut first, _second) =
            (dialer(site.local).connect().await.unwrap(), dialer(site.local).connect().await.unwrap());
        let third = dialer(site.local);
        for _ in 0..3 {
            assert!(third.connect().await.err().unwrap().to_string().contains("ServiceUnavailable"));
        }
        gateway.await_log(&third.client_id);
        first.publish_confirmed(&Publication::new("sdm/pump/a", "1"));
        first.receive().await.unwrap();
    });
}
