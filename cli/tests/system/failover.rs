//! A PostgreSQL primary with a synchronous standby: all that central has acknowledged is on the standby.

use std::thread;

use weir_cdm::time::{MINUTE, SECOND, Time};
use weir_central::database::is_retryable;
use weir_central::hub::Hub;
use weir_testkit::central::{open_store, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::http::{http, metric};
use weir_testkit::postgres::{Server, sql};
use weir_testkit::{totals_of, until};

use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, row_count};

#[test]
fn a_replay_is_exact_when_the_primary_is_killed_and_its_standby_is_promoted() {
    let (site, mut primary, data) = (Site::new(POLICY), Server::start(&[]), csv(3_000));
    let url = primary.database();
    let standby = primary.start_standby();
    primary.set("synchronous_standby_names", "*");
    until("the standby is synchronous", || {
        primary.sql("SELECT sync_state FROM pg_stat_replication") == ["sync"]
    });
    let hosts = format!(":{},127.0.0.1:{}/", primary.port, standby.port);
    let both = url.replace(&format!(":{}/", primary.port), &hosts) + "?target_session_attrs=read-write";
    site.edit("central.toml", "data_dir", &format!("store = '{both}'\ndata_dir"));
    site.write("data.csv", &data);
    let (mut central, _gateway) = (site.central(), site.gateway());
    let mut replay = site.replay("data.csv", "1");
    until("frames are stored", || site.ledger("counted") > 0);
    site.weir(&format!("compact --db {both}"));
    assert_ne!(sql(&url, "SELECT count(*) FROM weir.segment"), ["0"]);
    let compacted = site.ledger("counted");
    until("more are stored", || site.ledger("counted") > compacted);

    let acknowledged = metric(site.http, "weir_central_frames_total");
    primary.kill();
    until("central says that it is unwell", || http(site.http, "GET /healthz", "", "").0 == 503);
    standby.promote();
    until("central is well", || http(site.http, "GET /healthz", "", "").0 == 200);
    replay.finish();
    site.await_value("SELECT count(*) FROM pump", row_count(&data));
    site.await_complete("pump");
    assert_exact(&site, &[], "pump", &data);
    assert!(metric(site.http, "weir_central_frames_total") > acknowledged, "the kill came during the replay");
    site.weir(&format!("compact --db {both}"));
    assert_exact(&site, &[], "pump", &data);
    assert!(!central.has_ended());
}

/// Runs `write`, and cancels each of its waits for the standby.
fn with_waits_cancelled<T: Send>(server: &Server, write: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let writer = scope.spawn(write);
        until("the write ends", || {
            server.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
            writer.is_finished()
        });
        writer.join().unwrap()
    })
}

#[test]
fn a_frame_that_only_the_primary_has_is_not_acknowledged_however_often_it_comes() {
    const NOW: Time = 1_714_521_600 * SECOND;
    let server = Server::start(&[]);
    let url = server.database();
    let mut hub = Hub::new(open_store(&url), 0, NOW).unwrap();
    let mut send = |position: u64| {
        let outcome = hub.handle_messages(&[message("g", &frame(&["a"], position, NOW - MINUTE))], NOW);
        (outcome, hub.poll_outgoing().len())
    };
    assert!(matches!(send(0), (Ok(()), 1..)));
    server.set("synchronous_standby_names", "absent");
    // Even a transaction that writes nothing waits, as it may have read what the standby lacks.
    until("a commit fails", || {
        let store = open_store(&url);
        with_waits_cancelled(&server, move || store.write(|_| Ok(()))).is_err()
    });

    for _ in 0..2 {
        let (outcome, answers) = with_waits_cancelled(&server, || send(1));
        assert!(is_retryable(&outcome.unwrap_err()) && answers == 0);
        assert_eq!(totals(&open_store(&url), "", NOW), totals_of([5; 2]));
    }
    server.set("synchronous_standby_names", "");
    assert!(matches!(send(1), (Ok(()), 1..)));
    assert!(matches!(send(2), (Ok(()), 1..)));
    assert_eq!(totals(&open_store(&url), "", NOW), totals_of([5; 3]));
}
