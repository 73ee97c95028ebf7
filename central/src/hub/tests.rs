//! Tests of the hub's timers and change flags, and of controller rounds that race with other writes.

use weir_cdm::control::{self, Control, Report, Status};
use weir_cdm::time::{DAY, SECOND, Time};
use weir_mqtt::Publication;

use super::{Changes, Hub};
use crate::database::Store;
use crate::features::continuous;
use crate::features::controller::{self, Round, RoundInput, RoundOutcome};
use crate::repository;

const NOW: Time = 20_000 * DAY;

fn new_hub() -> Hub {
    Hub::new(Store::in_memory().unwrap(), 1, NOW).unwrap()
}

fn send_status(hub: &mut Hub, gateway: &str, status: &Status) {
    let message = Publication::new(control::status_topic(gateway), control::encode(status));
    hub.handle_messages(&[message], NOW).unwrap();
    assert_eq!(hub.counts().refused, 0);
}

/// Sends a report that says which version of the controller's orders the gateway runs.
fn report(hub: &mut Hub, gateway: &str, steering: u64) {
    send_status(hub, gateway, &Status::Report(Report { full: true, steering, ..Report::default() }));
}

fn set_pool(hub: &mut Hub, budget: &str) {
    hub.write(|tx| controller::set_budget(tx, None, Some(budget.parse().unwrap()), NOW)).unwrap();
}

/// Returns a hub with a pool, and the gateway `g`, which has had no round yet.
fn hub_with_pool() -> Hub {
    let mut hub = new_hub();
    report(&mut hub, "g", 0);
    set_pool(&mut hub, "100MB/day");
    hub.poll_outgoing();
    hub
}

fn decide_round(hub: &Hub) -> Round {
    RoundInput::read(hub.store(), NOW).unwrap().decide()
}

fn apply(hub: &mut Hub, round: &Round) -> RoundOutcome {
    hub.apply_round(hub.fencing_token().unwrap(), round, NOW).unwrap()
}

fn ordered_version(hub: &Hub, gateway: &str) -> u64 {
    repository::controller::state(hub.store(), gateway).unwrap().steer.version
}

fn is_round_requested(hub: &Hub) -> bool {
    repository::controller::is_round_requested(hub.store()).unwrap()
}

#[test]
fn an_idle_hub_has_no_deadline_and_no_round_to_store() {
    let mut hub = new_hub();
    report(&mut hub, "g", 0);
    assert_eq!(hub.poll_changes(), Changes { ingested: true, ..Changes::default() });
    assert!(is_round_requested(&hub));
    let round = decide_round(&hub);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Applied);

    let round = decide_round(&hub);
    assert!(!round.needs_write());
    assert_eq!(round.next_deadline(), None);
    assert_eq!(hub.next_deadline(NOW), None);
    assert_eq!(hub.poll_changes(), Changes::default());
}

#[test]
fn a_gateway_that_owes_a_report_is_reminded_ever_less_often() {
    let mut hub = new_hub();
    send_status(&mut hub, "g", &Status::Offline);
    hub.poll_outgoing();
    let hello = [Publication::new(Control::Hello.topic("g"), control::encode(&Control::Hello))];
    for second in [10, 30, 70] {
        let due = NOW + second * SECOND;
        assert_eq!(hub.next_deadline(NOW), Some(due));
        hub.handle_timeout(due).unwrap();
        assert_eq!(hub.poll_outgoing(), hello);
    }
    report(&mut hub, "g", 0);
    assert_eq!(hub.next_deadline(NOW), None);
}

#[test]
fn a_resync_is_due_even_if_the_clock_is_set_back() {
    let mut hub = new_hub();
    hub.request_resync();
    let earlier = NOW - DAY;
    assert_eq!(hub.next_deadline(earlier), Some(earlier));
    hub.handle_timeout(earlier).unwrap();
    assert!(hub.poll_resync());
    assert_eq!(hub.next_deadline(earlier), None);
}

#[test]
fn a_round_is_discarded_if_the_pool_has_changed_since_it_was_read() {
    let mut hub = hub_with_pool();
    let round = decide_round(&hub);
    set_pool(&mut hub, "1MB/day");
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Stale);
    assert_eq!(ordered_version(&hub, "g"), 0);
    assert!(hub.poll_outgoing().is_empty());
    assert!(is_round_requested(&hub));

    let round = decide_round(&hub);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Applied);
    let grant = repository::controller::state(hub.store(), "g").unwrap().steer.grant.unwrap();
    assert!(grant.quota.unwrap().limit <= 1_000_000);
    assert_eq!(hub.poll_outgoing().len(), 1);
}

#[test]
fn a_round_is_discarded_if_another_has_been_stored_since_it_was_read() {
    let mut hub = hub_with_pool();
    let overtaken = decide_round(&hub);
    report(&mut hub, "h", 0);
    hub.steer(hub.fencing_token().unwrap(), NOW).unwrap();
    assert_eq!(apply(&mut hub, &overtaken), RoundOutcome::Stale);
}

#[test]
fn a_round_is_discarded_if_the_gateway_already_has_the_version_of_its_new_order() {
    let mut hub = hub_with_pool();
    let round = decide_round(&hub);
    report(&mut hub, "g", 1);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Stale);
    let round = decide_round(&hub);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Applied);
    assert_eq!(ordered_version(&hub, "g"), 2);
}

#[test]
fn a_report_during_a_round_does_not_discard_it_and_gets_a_round_of_its_own() {
    let mut hub = hub_with_pool();
    let round = decide_round(&hub);
    report(&mut hub, "h", 0);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Applied);
    assert!(is_round_requested(&hub));
    assert_eq!([ordered_version(&hub, "g"), ordered_version(&hub, "h")], [1, 0]);

    let round = decide_round(&hub);
    assert_eq!(apply(&mut hub, &round), RoundOutcome::Applied);
    assert_eq!(ordered_version(&hub, "h"), 1);
    assert!(!is_round_requested(&hub));
}

#[test]
fn a_continuous_query_is_next_due_when_its_window_ends() {
    let mut hub = new_hub();
    let deadline = |hub: &Hub, busy: &[&str], now| {
        let busy = busy.iter().map(|&name| name.to_owned()).collect();
        continuous::next_deadline(hub.store(), &busy, now).unwrap()
    };
    assert_eq!(deadline(&hub, &[], NOW), None);
    let query = serde_json::from_str(r#"{"sql": "SELECT count(*) FROM s", "window": "10s"}"#).unwrap();
    hub.write(|tx| continuous::register(tx, "q", &query, NOW)).unwrap();
    let end = NOW + 10 * SECOND;
    assert_eq!(deadline(&hub, &[], NOW), Some(end));
    // A clock that has been set back calls for a plan at once.
    assert_eq!(deadline(&hub, &[], NOW - DAY), Some(NOW - DAY));

    let jobs = hub.write(|tx| continuous::plan(tx, end)).unwrap();
    assert_eq!(jobs[0].window, NOW..end);
    assert!(deadline(&hub, &[], end).unwrap() <= end);
    assert_eq!(deadline(&hub, &["q"], end), None);
    hub.write(|tx| continuous::conclude(tx, &jobs[0], Err("no table".into()), end)).unwrap();
    assert_eq!(deadline(&hub, &[], end), Some(end + 10 * SECOND));
}
