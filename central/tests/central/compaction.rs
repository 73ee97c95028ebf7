//! When compaction happens, and changes to time that is compacted already. `tests/differential` checks the answers.

use serde_json::{Value, json};
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_central::database::Store;
use weir_central::hub::Hub;
use weir_central::repository::readings::compaction;
use weir_testkit::central::{age_into_days, compact, query, row_counts, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::totals_of;

use crate::{NOW, new_hub};

fn send(hub: &mut Hub, frames: impl IntoIterator<Item = Value>, now: Time) {
    let messages: Vec<_> = frames.into_iter().map(|frame| message("g", &frame)).collect();
    hub.handle_messages(&messages, now).unwrap();
    assert_eq!(hub.counts().refused, 0);
}

fn run_what_is_due(hub: &Hub, now: Time) {
    while hub.store().write_for([], |tx| compaction::run_step(tx, now)).unwrap() {}
    assert!(!compaction::is_due(hub.store(), now).unwrap());
}

/// Returns the number of recent groups and of segments.
fn layout(hub: &Hub) -> [i64; 2] {
    row_counts(hub.store(), ["recent", "segment"], NOW)
}

#[test]
fn live_readings_are_compacted_each_hour_and_merged_when_their_day_is_over() {
    let (mut hub, midnight) = (new_hub(), time::floor(NOW, DAY));
    for minute in 0..150 {
        let start = midnight + minute * MINUTE;
        send(&mut hub, [frame(&["a"], minute as u64, start)], start + MINUTE);
        run_what_is_due(&hub, start + MINUTE + SECOND);
    }
    assert_eq!(layout(&hub), [28, 2]);
    run_what_is_due(&hub, midnight + 23 * HOUR);
    assert_eq!(layout(&hub), [0, 3]);
    run_what_is_due(&hub, midnight + DAY + HOUR);
    assert_eq!(
        row_counts(hub.store(), ["segment", "unsettled", "hour_total", "day_total"], NOW),
        [1, 0, 6, 2]
    );
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 150]));
}

#[test]
fn a_backlog_is_compacted_once_it_stops_coming_or_after_an_hour() {
    let (mut hub, long_ago) = (new_hub(), time::floor(NOW, DAY) - 9 * DAY);
    for minute in 0..70 {
        let now = NOW + minute * MINUTE;
        send(&mut hub, [frame(&["a"], minute as u64, long_ago + minute * MINUTE)], now);
        run_what_is_due(&hub, now + 30 * SECOND);
    }
    assert_eq!(layout(&hub), [9, 1]);
    run_what_is_due(&hub, NOW + 71 * MINUTE);
    assert_eq!(layout(&hub), [0, 1]);
}

#[test]
fn a_clock_that_has_stopped_fills_several_segments_and_loses_nothing() {
    let (mut hub, start) = (new_hub(), time::floor(NOW, MINUTE));
    send(&mut hub, (0..2_100).map(|position| frame(&["a"], position, start)), NOW);
    compact(hub.store());
    assert_eq!(layout(&hub), [0, 2]);
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 2_100]));
    assert_eq!(totals(hub.store(), " WHERE v > 1", NOW), totals_of([5; 2_100]));
}

#[test]
fn late_readings_duplicates_and_a_longer_slice_count_once_in_compacted_time() {
    let (mut hub, start) = (new_hub(), time::floor(NOW, DAY) - DAY);
    let at = |position: u64| frame(&["a"], position, start + position as i64 * MINUTE);
    send(&mut hub, [0, 1, 3, 4].map(at), NOW);
    compact(hub.store());
    send(&mut hub, [0, 2, 3].map(at), NOW);
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 5]));
    compact(hub.store());
    assert_eq!(layout(&hub), [0, 1]);

    let mut longer = at(4);
    longer["slice"]["length"] = 2.into();
    longer["groups"][0]["blocks"][0]["total"] = json!({"count": 1, "sum": 7, "min": 7, "max": 7});
    longer["groups"][0]["blocks"][0]["items"][0][1] = 7.into();
    send(&mut hub, [longer], NOW);
    for _ in 0..2 {
        assert_eq!(totals(hub.store(), "", NOW), totals_of([5, 5, 5, 5, 7]));
        assert_eq!(totals(hub.store(), " WHERE v > 1", NOW), totals_of([5, 5, 5, 5, 7]));
        assert_eq!(query(hub.store(), "SELECT last(v) FROM s", NOW)["rows"][0][0]["value"], 7);
        compact(hub.store());
    }
}

#[test]
fn readings_from_wrong_clocks_are_compacted_and_aged_like_any_others() {
    let mut hub = new_hub();
    let years = [-250, -1, 0, 56, 250].map(|year| year * 365 * DAY - MINUTE);
    send(&mut hub, (0..).zip(years).map(|(position, start)| frame(&["a"], position, start)), NOW);
    let stages: [&dyn Fn(&Store); 3] = [&|_| {}, &compact, &|store| age_into_days(store, NOW)];
    for stage in stages {
        stage(hub.store());
        assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 5]));
        for start in years.map(|start| time::floor(start, DAY)) {
            let day = format!(" WHERE time >= '{}' AND time < '{}'", rfc3339(start), rfc3339(start + DAY));
            assert_eq!(totals(hub.store(), &day, NOW), totals_of([5]), "{day}");
        }
    }
}

#[test]
fn a_day_that_cannot_be_compacted_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weir.db");
    let mut hub = Hub::new(Store::open(&file).unwrap(), 0, NOW).unwrap();
    let start = time::floor(NOW, DAY) - 9 * DAY;
    send(&mut hub, [frame(&["a"], 0, start)], NOW);
    rusqlite::Connection::open(&file).unwrap().execute("UPDATE recent SET content = x'ff'", []).unwrap();
    send(&mut hub, [frame(&["a"], 1, start + DAY)], NOW);
    run_what_is_due(&hub, NOW + HOUR);
    assert_eq!(layout(&hub), [1, 1]);

    let [damaged] = compaction::unsettled_days(hub.store()).unwrap()[..] else { panic!("one day remains") };
    let error = hub.store().write_for([], |tx| compaction::settle_step(tx, damaged)).unwrap_err();
    assert!(
        error.to_string().contains(&format!("of s from g in the day from {}", rfc3339(start))),
        "{error}"
    );
}
