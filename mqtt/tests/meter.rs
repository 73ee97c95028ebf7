//! What a link to the embedded broker costs over TLS, and how close the meter comes to the kernel's count.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair,
};
use tempfile::TempDir;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::{sleep, timeout};
use weir_mqtt::broker::{Access, Broker, Host, Peer, Settings};
use weir_mqtt::link::{Dialer, Link};
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{Meter, Publication};

/// Longer than the kernel delays an acknowledgement.
const SETTLING_TIME: Duration = Duration::from_millis(300);

struct OpenHost;

impl Host for OpenHost {
    fn admit(&self, _: &Peer) -> Result<Access, String> {
        Ok(Access::Everything)
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        messages.len()
    }
}

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(|&host| host.into()).collect::<Vec<String>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Writes certificates like those of central's own authority.
fn credentials() -> TempDir {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    let folder = tempfile::tempdir().unwrap();
    let write = |name: String, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let (mut ca, ca_key) = (named("Weir authority", &[]), KeyPair::generate().unwrap());
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    write("ca.pem".into(), ca.self_signed(&ca_key).unwrap().pem());
    let central = named("weir-central", &["weir-central", "localhost", "127.0.0.1", "::1"]);
    for (stem, mut params, purposes) in [
        ("central", central, vec![ServerAuth, ClientAuth]),
        ("gateway", named("site-1", &[]), vec![ClientAuth]),
    ] {
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        write(
            format!("{stem}.pem"),
            params.signed_by(&key, &Issuer::from_params(&ca, &ca_key)).unwrap().pem(),
        );
        write(format!("{stem}.key"), key.serialize_pem());
    }
    folder
}

fn files(stem: &str) -> TlsFiles {
    TlsFiles {
        ca: Some("ca.pem".into()),
        cert: Some(format!("{stem}.pem").into()),
        key: Some(format!("{stem}.key").into()),
        server_name: Some("weir-central".into()),
        alpn: None,
    }
}

/// Starts a broker, and returns it with a gateway's dialer.
async fn start(address: &str) -> (Broker, Dialer) {
    let folder = credentials();
    let tls = Some(files("central").server(folder.path()).unwrap());
    let settings = Settings { tls, max_connections: 10, max_packet: 1 << 20 };
    let broker =
        Broker::start(TcpListener::bind(address).await.unwrap(), settings, Arc::new(OpenHost)).unwrap();
    let url = format!("mqtts://{}", broker.address()).parse().unwrap();
    let mut dialer = Dialer::new(url, "weir-site-1".into(), Some(&files("gateway")), folder.path()).unwrap();
    dialer.filters = vec!["control/site-1/#".into()];
    dialer.will = Some(Publication::new("status/site-1", "offline"));
    dialer.use_aliases = true;
    dialer.lazy_pings = true;
    dialer.subscribe_early = true;
    (broker, dialer)
}

/// Lets the link write, read and ping for a while.
async fn serve(link: &mut Link, time: Duration) {
    let forever = async {
        loop {
            link.receive().await.unwrap();
        }
    };
    let _: Result<(), _> = timeout(time, forever).await;
}

fn publish_cut(link: &mut Link, streams: usize, frame_bytes: usize) {
    for stream in 0..streams {
        link.publish(&Publication::new(format!("cdm/site-1/s{stream}"), vec![0; frame_bytes]));
    }
}

#[tokio::test]
async fn connecting_and_closing_cost_under_3_kb_and_less_when_resumed() {
    let (_broker, dialer) = start("127.0.0.1:0").await;
    dialer.connect().await.unwrap().close().await;
    let first = dialer.meter.total();
    dialer.connect().await.unwrap().close().await;
    let resumed = dialer.meter.total() - first;
    assert!(first < 3_000 && resumed < 2_000, "{first} and {resumed}");
    assert_eq!(dialer.meter.resumed_sessions.load(Relaxed), 1);
}

#[tokio::test]
async fn messages_queued_together_share_a_record_and_a_packet_in_both_directions() {
    let (broker, dialer) = start("127.0.0.1:0").await;
    let mut link = dialer.connect().await.unwrap();
    let answers = vec![Publication::new("control/site-1/s0", vec![0; 10]); 4];
    let (mut up, mut down) = (u64::MAX, u64::MAX);
    // The first round sets the aliases, and on a busy machine the kernel may send a packet twice.
    for _ in 0..4 {
        let before = dialer.meter.sent();
        publish_cut(&mut link, 4, 30);
        serve(&mut link, SETTLING_TIME).await;
        up = up.min(dialer.meter.sent() - before);
        let before = dialer.meter.received();
        broker.publish_together(&answers);
        serve(&mut link, SETTLING_TIME).await;
        down = down.min(dialer.meter.received() - before);
    }
    assert_eq!((up, down), (52 + 22 + 4 * (8 + 30), 52 + 22 + 4 * (8 + 10)));
}

#[test]
fn a_datagram_costs_28_bytes_more_over_ipv4_and_48_over_ipv6() {
    let meter = Meter::default();
    meter.count_datagram_sent(100, "127.0.0.1:1".parse().unwrap());
    meter.count_datagram_sent(100, "[::ffff:127.0.0.1]:1".parse().unwrap());
    meter.count_datagram_received(10, "[::1]:1".parse().unwrap());
    assert_eq!((meter.sent(), meter.received(), meter.total()), (256, 58, 314));
}

/// Returns the IP bytes that have been sent in this network namespace, by either end.
fn kernel_count() -> u64 {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/self/net/{name}")).unwrap();
    let (netstat, snmp6) = (read("netstat"), read("snmp6"));
    let mut rows = netstat.lines().filter(|line| line.starts_with("IpExt:")).map(str::split_whitespace);
    let mut columns = rows.next().unwrap().zip(rows.next().unwrap());
    let v4 = columns.find(|(name, _)| *name == "OutOctets").unwrap().1;
    let v6 = snmp6.lines().find_map(|line| line.strip_prefix("Ip6OutOctets")).unwrap().trim();
    v4.parse::<u64>().unwrap() + v6.parse::<u64>().unwrap()
}

/// Checks that the meter's count of some traffic is within `percent` of the kernel's.
async fn compare(what: &str, percent: u64, meter: &Meter, traffic: impl Future<Output = ()>) {
    sleep(SETTLING_TIME).await;
    let (kernel_before, meter_before) = (kernel_count(), meter.total());
    traffic.await;
    sleep(SETTLING_TIME).await;
    let (kernel, metered) = (kernel_count() - kernel_before, meter.total() - meter_before);
    println!("{what}: {kernel} bytes by the kernel, {metered} by the meter");
    assert!(kernel > 0 && kernel.abs_diff(metered) * 100 <= kernel * percent, "{what}");
}

fn run(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

async fn compare_all(address: &str) {
    println!("{address}");
    let (broker, dialer) = start(address).await;
    let meter = &*dialer.meter;
    for what in ["a connection", "a resumed connection"] {
        compare(what, 1, meter, async { dialer.connect().await.unwrap().close().await }).await;
    }
    compare("a dropped connection", 5, meter, async { drop(dialer.connect().await.unwrap()) }).await;

    let mut pinging = dialer.clone();
    pinging.keep_alive = Duration::from_secs(2);
    let mut link = pinging.connect().await.unwrap();
    compare("two pings", 1, meter, serve(&mut link, Duration::from_secs(4))).await;
    link.close().await;

    let mut link = dialer.connect().await.unwrap();
    let steady = async {
        for _ in 0..32 {
            publish_cut(&mut link, 1, 30);
            serve(&mut link, Duration::from_millis(60)).await;
        }
        broker.publish(&Publication::new("control/site-1/s0", vec![0; 10]));
        serve(&mut link, Duration::from_millis(60)).await;
    };
    compare("32 frames of 30 bytes and an answer", 1, meter, steady).await;
    let backlog = async {
        publish_cut(&mut link, 20, 100_000);
        broker.publish(&Publication::new("control/site-1/module", vec![0; 500_000]));
        serve(&mut link, Duration::from_secs(1)).await;
    };
    compare("a backlog", 1, meter, backlog).await;
    let (closed, port) = (broker.address(), broker.address().port());
    run(&format!(
        "nft 'table inet lossy {{ chain in {{ type filter hook input priority 0; \
         tcp dport {port} numgen inc mod 10 0 drop; }}; }}'"
    ));
    let lossy = async {
        publish_cut(&mut link, 10, 20_000);
        serve(&mut link, Duration::from_secs(3)).await;
    };
    compare("a backlog that loses every tenth packet", 2, meter, lossy).await;
    run("nft delete table inet lossy");
    link.close().await;

    broker.stop().await;
    compare("a refused connection", 1, meter, async { assert!(dialer.connect().await.is_err()) }).await;
    compare("a datagram", 0, meter, send_datagram(closed, meter)).await;
}

async fn send_datagram(address: SocketAddr, meter: &Meter) {
    let socket = UdpSocket::bind(address).await.unwrap();
    meter.count_datagram_sent(socket.send_to(&[0; 50], address).await.unwrap(), address);
}

#[tokio::test]
#[ignore = "needs iproute2, nftables and the right to make a network namespace"]
async fn the_meter_agrees_with_the_kernel() {
    const IS_ISOLATED: &str = "WEIR_TEST_IS_ISOLATED";
    if std::env::var_os(IS_ISOLATED).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap()).env(IS_ISOLATED, "1");
        again.args(["--ignored", "--nocapture", "the_meter_agrees_with_the_kernel"]);
        return assert!(again.status().unwrap().success());
    }
    // The kernel would otherwise count several segments as one packet, with one header.
    run("ip link set lo up mtu 1500 gso_max_segs 1");
    compare_all("127.0.0.1:0").await;
    compare_all("[::1]:0").await;
}
