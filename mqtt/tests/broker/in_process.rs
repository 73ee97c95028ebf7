//! Connections in memory to the embedded broker.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use weir_mqtt::Publication;
use weir_mqtt::broker::Access;
use weir_mqtt::link::{Dialer, Link};

use crate::support::{Embedded, block_on, receive, until, v311};

/// Returns a dialer for a client that has the same owner as a socket's client with the same id.
fn dialer(id: &str) -> Dialer {
    let mut dialer = Dialer::in_process(format!("own:{id}"));
    dialer.keep_alive = Duration::ZERO;
    dialer.filters = vec!["own/control".into()];
    dialer.will = Some(Publication::new("own/status", "will"));
    dialer
}

async fn connect(embedded: &Embedded, dialer: &Dialer) -> io::Result<Link> {
    let access =
        Access::Within { owner: "own".into(), publish: vec!["own".into()], subscribe: vec!["own".into()] };
    let pipe = {
        let _runtime = embedded.runtime.enter();
        embedded.broker.open_in_process(access, "127.0.0.1:9".parse().unwrap())
    };
    dialer.connect_over(pipe).await
}

#[test]
fn messages_larger_than_the_buffer_pass_both_ways_and_cost_nothing() {
    let (embedded, dialer, large) = (Embedded::start(10), dialer("a"), "x".repeat(500_000));
    block_on(async {
        let mut link = connect(&embedded, &dialer).await.unwrap();
        link.publish(&Publication::new("own/control", large.clone()));
        assert_eq!(receive(&mut link, 1).await[0].payload, large);
        link.publish(&Publication::new("own/status", "farewell"));
        link.close().await;
    });
    embedded.runtime.block_on(embedded.broker.stop());
    assert_eq!(embedded.await_payloads(2), [&large, "farewell"]);
    assert_eq!(dialer.meter.total(), 0);
}

#[test]
fn the_given_access_applies_to_messages_filters_and_wills() {
    let embedded = Embedded::start(10);
    let (mut reader, mut leaver) = (dialer("reader"), dialer("leaver"));
    reader.filters = vec!["#".into()];
    reader.will = None;
    leaver.will = Some(Publication::new("other/status", "foreign will"));
    block_on(async {
        for refused in [reader, leaver] {
            assert_eq!(
                connect(&embedded, &refused).await.err().unwrap().kind(),
                io::ErrorKind::PermissionDenied
            );
        }
        let mut link = connect(&embedded, &dialer("writer")).await.unwrap();
        link.publish(&Publication::new("other/t", "foreign"));
        link.receive().await.unwrap_err();
    });
    assert_eq!(embedded.await_payloads(1), ["will"]);
}

#[test]
fn it_takes_over_and_is_taken_over_and_counts_against_the_limit() {
    let embedded = Embedded::start(1);
    block_on(async {
        let mut before = v311("own:a").to(embedded.address);
        let mut link = connect(&embedded, &dialer("a")).await.unwrap();
        before.await_close();
        assert_eq!(v311("other").attempt(embedded.address), 3);
        let refusal = connect(&embedded, &dialer("b")).await.err().unwrap();
        assert!(refusal.to_string().contains("ServiceUnavailable"), "{refusal}");
        let _after = v311("own:a").to(embedded.address);
        link.receive().await.unwrap_err();
    });
    assert_eq!(embedded.await_payloads(1), ["will"]);
}

#[test]
fn the_host_is_never_asked_about_it_and_dropping_it_publishes_the_will() {
    let embedded = Embedded::start(10);
    *embedded.host.revoked.lock().unwrap() = Some("own:a");
    block_on(async {
        let mut link = connect(&embedded, &dialer("a")).await.unwrap();
        // A review goes by owner and then by id, so it reaches this client after the other.
        let _last = v311("slow:z").to(embedded.address);
        embedded.host.hangs.store(true, SeqCst);
        embedded.broker.review_clients();
        until("the review has passed it", || embedded.host.hanging_calls.load(SeqCst) > 0);
        link.publish(&Publication::new("own/control", "still here"));
        receive(&mut link, 1).await;
    });
    assert_eq!(embedded.await_payloads(2), ["still here", "will"]);
}
