//! A link's choice of version and its pings, against a broker that the test plays.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, FoundBy};

use crate::support::{Client, aliased, block_on, packet, receive, uplink_dialer};

const ACCEPTED_V311: &[u8] = &[0x20, 2, 0, 0];
const ACCEPTED_V5: &[u8] = &[0x20, 3, 0, 0, 0];
const PING: u8 = 0xc0;

/// Serves one connection after another, and hangs up when the script returns.
struct Scripted {
    address: SocketAddr,
    /// The protocol level of each CONNECT.
    levels: Arc<Mutex<Vec<u8>>>,
}

impl Scripted {
    fn start(mut script: impl FnMut(u8, &mut Client) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let broker = Self { address: listener.local_addr().unwrap(), levels: Arc::default() };
        let levels = broker.levels.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut client = Client::accepted(socket.unwrap());
                let level = client.expect(0x10)[6];
                levels.lock().unwrap().push(level);
                script(level, &mut client);
            }
        });
        broker
    }

    fn dialer(&self) -> Dialer {
        uplink_dialer(self.address, "gateway")
    }

    /// Connects so many times, each with a clone of one dialer. Returns each outcome and the levels tried.
    fn connect(&self, times: usize) -> (Vec<Result<(), ErrorKind>>, Vec<u8>) {
        let dialer = self.dialer();
        let once =
            |_| block_on(async { dialer.clone().connect().await.map(drop).map_err(|error| error.kind()) });
        let outcomes = (0..times).map(once).collect();
        (outcomes, self.levels.lock().unwrap().clone())
    }
}

#[test]
fn a_broker_without_mqtt_5_is_asked_for_it_only_once() {
    let refusals: [&[u8]; 5] =
        [&[0x20, 2, 0, 1], &[0x20, 3, 0, 0x84, 0], &[0x20, 3, 0, 0x82, 0], &[0x20, 2, 0, 5], &[]];
    for refusal in refusals {
        let broker = Scripted::start(move |level, client| {
            client.write(if level == 5 { refusal } else { ACCEPTED_V311 });
        });
        assert_eq!(broker.connect(3), (vec![Ok(()); 3], vec![5, 4, 4, 4]), "{refusal:?}");
    }
}

#[test]
fn a_refused_password_is_reported_and_costs_one_connection() {
    let refused = vec![Err(ErrorKind::PermissionDenied); 2];
    let new = Scripted::start(|_, client| client.write(&[0x20, 3, 0, 0x86, 0]));
    assert_eq!(new.connect(2), (refused.clone(), vec![5, 5]));
    let old = Scripted::start(|level, client| client.write(&[0x20, 2, 0, if level == 5 { 1 } else { 4 }]));
    assert_eq!(old.connect(2), (refused, vec![5, 4, 4]));
}

#[test]
fn a_broker_that_hangs_up_for_a_while_keeps_mqtt_5() {
    let mut accepts = [false, false, true, false, true].into_iter();
    let broker = Scripted::start(move |_, client| {
        if accepts.next().unwrap() {
            client.write(ACCEPTED_V5);
        }
    });
    let hung_up = Err(ErrorKind::UnexpectedEof);
    assert_eq!(broker.connect(4), (vec![hung_up, Ok(()), hung_up, Ok(())], vec![5, 4, 5, 5, 5]));
}

#[test]
fn a_broker_that_offers_no_aliases_is_sent_none_but_may_use_them() {
    let broker = Scripted::start(|_, client| {
        client.write(ACCEPTED_V5);
        for _ in 0..2 {
            assert_eq!(client.expect(0x30), b"\0\x06cdm/id\0x");
        }
        client.write(&[aliased("control", 3, "a"), aliased("", 3, "b")].concat());
    });
    block_on(async {
        let mut link = broker.dialer().connect().await.unwrap();
        (0..2).for_each(|_| link.publish(&Publication::new("cdm/id", "x")));
        assert_eq!(
            receive(&mut link, 2).await,
            ["a", "b"].map(|payload| Publication::new("control", payload))
        );
    });
}

#[test]
fn the_brokers_keep_alive_and_packet_limit_are_honoured_and_shown() {
    let broker = Scripted::start(|_, client| {
        client.write(&packet(0x20, &[0, 0, 8, 0x13, 0, 1, 0x27, 0, 0, 1, 0]));
        client.expect(PING);
        client.write(&aliased("control", 1, "pinged"));
    });
    let mut dialer = broker.dialer();
    dialer.keep_alive = Duration::from_secs(900);
    block_on(async {
        let mut link = dialer.connect().await.unwrap();
        assert_eq!((link.keep_alive(), link.max_packet()), (Duration::from_secs(1), Some(256)));
        assert_eq!(link.max_payload("cdm"), Some(240));
        receive(&mut link, 1).await;
    });
}

#[test]
fn frames_replace_pings_until_an_answer_is_expected() {
    let broker = Scripted::start(|_, client| {
        client.write(ACCEPTED_V5);
        let mut last_frame = Vec::new();
        while let (0x30, body) = client.read() {
            last_frame = body;
        }
        client.write(&packet(0x30, &last_frame));
        client.await_close();
    });
    let mut dialer = broker.dialer();
    dialer.keep_alive = Duration::from_secs(2);
    block_on(async {
        let mut link = dialer.connect().await.unwrap();
        for step in 0.. {
            let is_asking = step >= 30;
            link.publish(&Publication::new("t", if is_asking { "asking" } else { "lazy" }));
            if is_asking {
                link.expect_answer();
            }
            if let Ok(answer) = tokio::time::timeout(Duration::from_millis(100), receive(&mut link, 1)).await
            {
                assert_eq!(answer[0].payload, "asking", "the frame before the first ping");
                break;
            }
        }
    });
}

#[test]
fn a_link_tells_what_found_it_dead_after_a_silence() {
    let deaf = Scripted::start(|_, client| {
        client.write(ACCEPTED_V5);
        client.await_close();
    });
    let resetting = Scripted::start(|_, client| {
        client.write(ACCEPTED_V5);
        client.expect(0x30);
    });
    block_on(async {
        let mut dialer = deaf.dialer();
        dialer.keep_alive = Duration::from_secs(1);
        let mut link = dialer.connect().await.unwrap();
        assert_eq!(link.receive().await.unwrap_err().kind(), ErrorKind::TimedOut);
        let failure = link.idle_failure().unwrap();
        assert!(failure.found_by == FoundBy::Ping && failure.idle >= dialer.keep_alive, "{failure:?}");

        let (mut dialer, silence) = (resetting.dialer(), Duration::from_secs(2));
        dialer.keep_alive = 4 * silence;
        let mut link = dialer.connect().await.unwrap();
        tokio::time::sleep(silence).await;
        link.publish(&Publication::new("t", "x"));
        link.receive().await.unwrap_err();
        let failure = link.idle_failure().unwrap();
        assert!(failure.found_by == FoundBy::Write && failure.idle >= silence, "{failure:?}");
    });
}
