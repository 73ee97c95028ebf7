//! Retention of frames that are written out by hand. `tests/world` has the cases that need a gateway.

use serde_json::json;
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::database::{Store, Transaction};
use weir_central::hub::Hub;
use weir_central::model::Retention;
use weir_central::repository::{self, sources};
use weir_testkit::central::{age_into_days, compact, query, row_counts, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::totals_of;

use crate::{NOW, new_hub, stream_status};

#[test]
fn stretches_of_thinning_are_merged_and_shown_as_before() {
    let mut hub = new_hub();
    for index in 0..50 {
        // Pauses of an hour come between some of them.
        let start = time::floor(NOW, HOUR) + index * MINUTE + index / 20 * HOUR;
        let mut frame = frame(&["a"], index as u64 * 3, start);
        frame["slice"] = json!({"run": 1, "start": index * 3, "length": 3, "last": index == 49});
        frame["ledger"]["shed"] = 2.into();
        frame["watermark"] = start.into();
        hub.handle_messages(&[message("g", &frame)], NOW).unwrap();
    }
    let before = stream_status(&hub);
    assert_eq!((before.ledger["shed"], row_counts(hub.store(), ["thinning"], NOW)), (100, [50]));
    age_into_days(hub.store(), NOW);
    assert_eq!((stream_status(&hub).ledger, stream_status(&hub).missing), (before.ledger, before.missing));
    assert_eq!(row_counts(hub.store(), ["thinning"], NOW), [2]);
}

#[test]
fn readings_that_cannot_be_aged_hold_up_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weir.db");
    let mut hub = Hub::new(Store::open(&file).unwrap(), 0, NOW).unwrap();
    let database = rusqlite::Connection::open(&file).unwrap();
    let send = |hub: &mut Hub, gateway| {
        for minute in 0..3 {
            let frame = frame(&["a"], minute as u64, time::floor(NOW, DAY) + minute * MINUTE);
            hub.handle_messages(&[message(gateway, &frame)], NOW).unwrap();
        }
    };
    // The first gateway's readings are damaged as an hour, and the second's in their own periods.
    send(&mut hub, "first");
    let to_hours = Retention { totals: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while hub.store().write(|tx| repository::retention::run_step(tx, &to_hours, NOW + 4 * DAY)).unwrap() {}
    send(&mut hub, "second");
    database.execute_batch("UPDATE chunk SET content = x'ff'; UPDATE recent SET content = x'ff'").unwrap();
    send(&mut hub, "third");

    age_into_days(hub.store(), NOW);
    let sql = "SELECT (SELECT group_concat((stop - start) / 60000, ' ' ORDER BY source) FROM segment), count(*) FROM recent";
    let minutes_and_recent: (String, i64) = database.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(minutes_and_recent, ("60 1440".into(), 3));
}

/// Does all the retention that is due, and returns the number of steps that it took.
fn apply(hub: &Hub, retention: &Retention, now: Time) -> usize {
    let step = || hub.store().write(|tx| repository::retention::run_step(tx, retention, now)).unwrap();
    (0..).take_while(|_| step()).count()
}

#[test]
fn a_window_that_begins_within_a_merged_hour_or_day_has_its_readings() {
    let (mut hub, midnight) = (new_hub(), time::floor(NOW, DAY));
    for (position, minute) in [(0, 10), (1, 40), (2, 50)] {
        let frame = frame(&["a"], position, midnight + 10 * HOUR + minute * MINUTE);
        hub.handle_messages(&[message("g", &frame)], NOW).unwrap();
    }
    let age = Some(Span::from_nanos(DAY));
    for hourly in [None, age] {
        apply(&hub, &Retention { items: None, totals: age, hourly }, NOW + 4 * DAY);
        for (minute, truth) in [(0, 3.0), (30, 2.0)] {
            let from = rfc3339(midnight + 10 * HOUR + minute * MINUTE);
            let answer = query(hub.store(), &format!("SELECT count(v) FROM s WHERE time >= '{from}'"), NOW);
            let [low, high] = ["low", "high"].map(|end| answer["rows"][0][0][end].as_f64().unwrap());
            assert!((low..=high).contains(&truth), "from {from}: {answer}");
        }
    }
}

#[test]
fn a_late_frame_does_not_make_one_step_rewrite_all_the_segments_of_its_day() {
    // Two such frames fill a segment.
    const PERIODS: i64 = 1_024;
    let (mut hub, midnight) = (new_hub(), time::floor(NOW, DAY));
    for index in [0, 2, 3, 4, 5, 1] {
        let starts = (index * PERIODS..(index + 1) * PERIODS).map(|second| midnight + second * SECOND);
        let mut groups: Vec<_> = starts.map(|start| frame(&["a"], 0, start)["groups"][0].take()).collect();
        groups.iter_mut().for_each(|group| group["length"] = SECOND.into());
        let mut frame = frame(&["a"], (index * PERIODS) as u64, midnight + (index + 1) * PERIODS * SECOND);
        frame["slice"]["length"] = PERIODS.into();
        frame["ledger"]["counted"] = PERIODS.into();
        frame["groups"] = groups.into();
        hub.handle_messages(&[message("g", &frame)], NOW).unwrap();
    }
    compact(hub.store());
    assert_eq!(row_counts(hub.store(), ["segment"], NOW), [3]);
    let retention = Retention { items: Some(Span::from_nanos(HOUR)), ..Retention::default() };
    assert_eq!(apply(&hub, &retention, midnight + 5 * HOUR), 3);
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 6 * PERIODS as usize]));
}

#[test]
fn groups_that_cannot_be_merged_pass_through_every_stage() {
    let (mut hub, start) = (new_hub(), time::floor(NOW, 2 * DAY) - 2 * DAY);
    let mut two_days = frame(&["a"], 0, start);
    two_days["groups"][0]["length"] = (2 * DAY).into();
    let mut verbatim = frame(&["a"], 0, start);
    verbatim["catalogue"]["entries"][1] = json!({"measure": {"name": "payload", "text": true, "unit": null}});
    let block = &mut verbatim["groups"][0]["blocks"][0];
    block["kind"] = json!({"state": ["kept"]});
    block["total"] = json!({"count": 1, "sum": 0, "min": 0, "max": 0});
    block["items"][0][1] = 0.into();
    hub.handle_messages(&[message("g", &two_days), message("h", &verbatim)], NOW).unwrap();
    assert_eq!(hub.counts().refused, 0);
    age_into_days(hub.store(), NOW);

    let copy = tempfile::NamedTempFile::new().unwrap();
    Store::open(copy.path()).unwrap().fill_from(hub.store(), NOW, || {}).unwrap();
    let sql = "SELECT count(*), min(aged) FROM chunk";
    let chunks: (i64, i64) =
        rusqlite::Connection::open(copy.path()).unwrap().query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(chunks, (4, 3));
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5]));
    let answer = query(hub.store(), "SELECT payload FROM s WHERE gateway = 'h'", NOW);
    assert!(answer["rows"].to_string().contains("kept"), "{answer}");
}

#[test]
fn periods_that_cross_the_edges_of_hours_leave_hours_and_a_counters_increase_exact() {
    let (mut hub, midnight) = (new_hub(), time::floor(NOW, 7 * DAY) - 7 * DAY);
    for index in 0..50 {
        let value = if index < 20 { 1_000 + 5 * index } else { 5 * (index - 19) };
        let mut frame = frame(&["a"], index as u64, midnight + index * 7 * MINUTE);
        frame["groups"][0]["length"] = (7 * MINUTE).into();
        let block = &mut frame["groups"][0]["blocks"][0];
        let tally =
            json!({"first": value, "last": value, "increase": 0, "resets": 0, "rollovers": 0, "glitches": 0});
        block["kind"] = json!({"counter": tally});
        block["total"] = json!({"count": 1, "sum": value, "min": value, "max": value});
        block["items"][0][1] = value.into();
        hub.handle_messages(&[message("g", &frame)], NOW).unwrap();
    }
    let policy = "name = 's'\ntopic = 's/{device}'\nperiod = '7m'\ncounters.v = {}";
    let note_policy =
        |tx: &Transaction<'_>| sources::set_running_policy(tx, sources::find_or_add(tx, "g", "s")?, policy);
    hub.store().write(note_policy).unwrap();
    let rows = |sql| query(hub.store(), sql, NOW)["rows"].clone();
    let (increase, hours) =
        ("SELECT increase(v) FROM s", "SELECT time_bucket('1h', time), count(v) FROM s GROUP BY 1");
    let before = [increase, hours].map(rows);
    assert_eq!(before[0][0][0], json!({"value": 245, "low": 245, "high": 245}));

    let to_hours = Retention { totals: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while hub.store().write(|tx| repository::retention::run_step(tx, &to_hours, NOW)).unwrap() {}
    assert_eq!([increase, hours].map(rows), before);
    age_into_days(hub.store(), NOW);
    assert_eq!(rows(increase), before[0]);
}
