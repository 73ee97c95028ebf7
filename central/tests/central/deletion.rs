//! `weir delete`: what goes, what stays, and what happens to frames that come afterwards.

use std::ops::Range;

use serde_json::{Value, json};
use weir_cdm::alarm::{Alarm, Comparison, Limit};
use weir_cdm::control::{self, Notice, Report, RunReport, Status, StreamReport};
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_central::api::{DeletionReport, DeletionRequest, KeptReadings};
use weir_central::database::Store;
use weir_central::features::deletion::Deletion;
use weir_central::features::ingest::Ingest;
use weir_central::features::{alarms, fleet};
use weir_central::hub::Hub;
use weir_central::repository;
use weir_mqtt::Publication;
use weir_testkit::central::{
    age_into_days, answer_due, compact, new_store, open_store, query, register, row_counts, totals,
};
use weir_testkit::frames::{frame, message};
use weir_testkit::{postgres, totals_of};

use crate::{NOW, new_hub, stream_status};

/// Returns the start of a minute, counted from a midnight some days before [`NOW`].
fn at(minute: i64) -> Time {
    time::floor(NOW, DAY) - 5 * DAY + minute * MINUTE
}

/// Returns the frame at a position, in which the device `a` has one reading in a minute.
fn reading(position: i64, minute: i64, value: i64) -> Value {
    let mut frame = frame(&["a"], position as u64, at(minute));
    let block = &mut frame["groups"][0]["blocks"][0];
    block["total"] = json!({"count": 1, "sum": value, "min": value, "max": value});
    block["items"] = json!([[at(minute), value]]);
    frame
}

/// Returns a frame for each minute, whose position and value are the minute's number.
fn minutes(minutes: Range<i64>) -> Vec<Value> {
    minutes.map(|minute| reading(minute, minute, minute)).collect()
}

fn send(hub: &mut Hub, gateway: &str, frames: &[Value]) {
    let messages: Vec<_> = frames.iter().map(|frame| message(gateway, frame)).collect();
    hub.handle_messages(&messages, NOW).unwrap();
    assert_eq!(hub.counts().refused, 0);
}

fn send_status(hub: &mut Hub, gateway: &str, status: &Status, now: Time) {
    let message = Publication::new(control::status_topic(gateway), control::encode(status));
    hub.handle_messages(&[message], now).unwrap();
    assert_eq!(hub.counts().refused, 0);
}

/// Returns the report of an idle gateway whose run has reached a position.
fn report(end: u64, notices: Vec<Notice>) -> Status {
    let runs = vec![RunReport(1, end, false)];
    let stream =
        StreamReport { name: "s".into(), runs, idle: true, watermark: NOW, notices, ..Default::default() };
    Status::Report(Report { full: true, streams: vec![stream], ..Report::default() })
}

fn whole_stream() -> DeletionRequest {
    DeletionRequest { stream: Some("s".into()), ..DeletionRequest::default() }
}

fn of_gateway(gateway: &str) -> DeletionRequest {
    DeletionRequest { gateway: Some(gateway.into()), ..DeletionRequest::default() }
}

fn between(from: Time, to: Time) -> DeletionRequest {
    DeletionRequest { from: Some(rfc3339(from)), to: Some(rfc3339(to)), ..whole_stream() }
}

fn begin(store: &Store, request: &DeletionRequest) -> Deletion {
    Deletion::new(store, &DeletionRequest { confirm: true, ..request.clone() }).unwrap()
}

fn finish(store: &Store, mut deletion: Deletion) -> DeletionReport {
    while !deletion.is_finished() {
        deletion.step(store, NOW).unwrap();
    }
    deletion.into_report()
}

/// Deletes, and asserts that the preview changed nothing and told exactly what went.
#[track_caller]
fn delete(store: &Store, request: &DeletionRequest) -> DeletionReport {
    let state = || query(store, "SELECT count(*), sum(v) FROM s", NOW)["rows"].clone();
    let before = state();
    let preview = finish(store, Deletion::new(store, request).unwrap());
    assert_eq!((preview.deleted, state()), (false, before));
    let report = finish(store, begin(store, request));
    assert_eq!(report, DeletionReport { deleted: true, ..preview });
    report
}

/// Asserts that the stream has exactly these values, by its totals, by its items and in PostgreSQL's view.
#[track_caller]
fn assert_values(store: &Store, url: Option<&str>, values: impl IntoIterator<Item = i64>) {
    let expected = totals_of(values);
    assert_eq!(totals(store, "", NOW), expected);
    assert_eq!(totals(store, " WHERE v > -1", NOW), expected);
    if let Some(url) = url {
        let view =
            |total| postgres::sql(url, &format!("SELECT coalesce({total}, 0)::bigint FROM totals")).remove(0);
        let count_and_sum = [expected[0], expected.get(1).copied().unwrap_or(0)];
        assert_eq!([view("sum(count)"), view("sum(sum)")], count_and_sum.map(|total| total.to_string()));
    }
}

fn hub_and_url() -> (Hub, Option<String>) {
    let (store, url) = new_store();
    (Hub::new(store, 0, NOW).unwrap(), url)
}

fn missing(store: &Store, sql: &str) -> Vec<Value> {
    let answer = query(store, sql, NOW);
    assert!(answer["rows"].is_array(), "{sql}");
    answer["missing"].as_array().cloned().unwrap_or_default()
}

#[test]
fn only_periods_wholly_in_the_range_go_from_recent_and_compacted_time() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut hub, url) = hub_and_url();
        // The readings are spread over four days, and some periods last an hour.
        let mut periods: Vec<Range<i64>> = Vec::new();
        for position in 0..60 {
            let (start, length) =
                if random.u8(..5) == 0 { (random.i64(0..96) * 60, 60) } else { (random.i64(0..5_760), 1) };
            let mut frame = reading(position, start, position);
            frame["groups"][0]["length"] = (length * MINUTE).into();
            send(&mut hub, "g", &[frame]);
            periods.push(start..start + length);
            if random.u64(..30) < seed % 3 {
                compact(hub.store());
            }
        }
        let mut end = || at(periods[random.usize(..60)].start) + random.i64(0..3) * 30 * SECOND;
        let (one, other) = (end(), end() + 1);
        let (from, to) = (one.min(other), one.max(other));
        let goes = |period: &Range<i64>| from <= at(period.start) && at(period.end) <= to;
        let crosses = |period: &&Range<i64>| !goes(period) && at(period.start) < to && from < at(period.end);

        let report = delete(hub.store(), &between(from, to));
        assert_eq!(
            report.readings as usize,
            periods.iter().filter(|period| goes(period)).count(),
            "seed {seed}"
        );
        let kept = report.kept.map_or(0, |kept| kept.readings);
        assert_eq!(kept as usize, periods.iter().filter(crosses).count(), "seed {seed}");
        let rest = || (0..60).filter(|position| !goes(&periods[*position as usize]));
        assert_values(hub.store(), url.as_deref(), rest());
        compact(hub.store());
        assert_values(hub.store(), url.as_deref(), rest());
    }
}

#[test]
fn more_recent_groups_than_one_statement_takes_go_even_from_a_single_period() {
    let (mut hub, url) = hub_and_url();
    let names: Vec<_> = (0..100).map(|number| format!("d{number}")).collect();
    let devices: Vec<_> = names.iter().map(String::as_str).collect();
    // The clock stands still for the first 45 frames.
    let frames = (0..100).map(|index| frame(&devices, index as u64 * 100, at((index - 44).max(0))));
    send(&mut hub, "g", &frames.collect::<Vec<_>>());
    let report = delete(hub.store(), &between(at(0), at(51)));
    assert_eq!((report.readings, report.sources[0].devices), (9_500, 100));
    assert_values(hub.store(), url.as_deref(), [5; 500]);
}

#[test]
fn a_day_that_retention_has_merged_goes_only_with_the_wider_range_that_is_offered() {
    let mut hub = new_hub();
    let frames: Vec<_> = (0..72).map(|hour| reading(hour, hour * 60, hour)).collect();
    send(&mut hub, "g", &frames);
    age_into_days(hub.store(), NOW);
    let report = delete(hub.store(), &between(at(0) + HOUR, at(0) + 2 * DAY));
    let (from, to) = (Some(rfc3339(at(0))), Some(rfc3339(at(0) + 2 * DAY)));
    assert_eq!(report.kept, Some(KeptReadings { readings: 24, from: from.clone(), to: to.clone() }));
    let source = &report.sources[0];
    assert_eq!((source.devices, source.rows, source.readings), (1, 24, 24));
    assert_eq!((&source.from, &source.to), (&Some(rfc3339(at(0) + DAY)), &to));
    assert_eq!(totals(hub.store(), "", NOW), totals_of((0..24).chain(48..72)));

    assert_eq!(delete(hub.store(), &DeletionRequest { from, to, ..whole_stream() }).kept, None);
    send(&mut hub, "g", &frames);
    assert_eq!(totals(hub.store(), "", NOW), totals_of(48..72));
}

#[test]
fn no_kind_of_resend_brings_readings_back_but_undelivered_ones_are_stored() {
    for (request, rest) in [(between(at(0), at(20)), totals_of([])), (whole_stream(), Vec::new())] {
        let mut hub = new_hub();
        let frames = [minutes(0..3), minutes(4..6)].concat();
        send(&mut hub, "g", &frames);
        delete(hub.store(), &request);

        let mut revision = reading(1, 1, 1);
        revision["revision"] = true.into();
        let mut longer = reading(5, 5, 5);
        longer["slice"]["length"] = 3.into();
        longer["ledger"]["duplicate"] = 2.into();
        send(&mut hub, "g", &frames);
        send(&mut hub, "g", &[revision, longer]);
        let has_table = !query(hub.store(), "SELECT count(*) FROM s", NOW).is_null();
        assert_eq!(if has_table { totals(hub.store(), "", NOW) } else { Vec::new() }, rest);

        send(&mut hub, "g", &minutes(3..4));
        assert_eq!(totals(hub.store(), "", NOW), totals_of([3]));
        let ledger = stream_status(&hub).ledger;
        assert_eq!((ledger["counted"], ledger["dropped"]), (6, 2));
    }
}

#[test]
fn a_longer_slice_still_replaces_one_that_no_deletion_has_touched() {
    let mut hub = new_hub();
    send(&mut hub, "g", &minutes(0..3));
    delete(hub.store(), &between(at(0), at(2) + SECOND));
    let mut longer = reading(2, 2, 9);
    longer["slice"]["length"] = 2.into();
    longer["ledger"]["duplicate"] = 1.into();
    send(&mut hub, "g", &[longer]);
    assert_eq!(totals(hub.store(), "", NOW), totals_of([9]));
}

#[test]
fn a_stream_vanishes_and_a_live_gateway_goes_on_with_the_same_catalogue() {
    let (mut hub, url) = hub_and_url();
    let notice = Notice { topic: "t".into(), cause: "bad".into(), sample: Some("secret".into()) };
    send_status(&mut hub, "g", &report(0, vec![notice]), NOW);
    let mut frames = minutes(0..10);
    frames[4]["slice"]["start"] = 100.into();
    frames[4]["slice"]["length"] = 3.into();
    frames[4]["ledger"]["shed"] = 2.into();
    frames[5]["revision"] = true.into();
    send(&mut hub, "g", &frames[..7]);
    compact(hub.store());
    send(&mut hub, "g", &frames[7..]);
    let tables = [
        "recent",
        "segment",
        "chunk",
        "hour_total",
        "day_total",
        "device",
        "series",
        "measure",
        "dimension",
        "notice",
        "parked",
        "thinning",
    ];
    assert!(!row_counts(hub.store(), tables, NOW).contains(&0));

    assert!(delete(hub.store(), &whole_stream()).sources[0].still_running);
    assert_eq!(row_counts(hub.store(), tables, NOW), [0; 12]);
    assert_eq!(query(hub.store(), "SHOW TABLES", NOW)["rows"], json!([]));
    assert_eq!(delete(hub.store(), &whole_stream()).readings, 0);

    send(&mut hub, "g", &minutes(10..12));
    assert_values(hub.store(), url.as_deref(), 10..12);
    assert_eq!(query(hub.store(), "SELECT DISTINCT device FROM s", NOW)["rows"], json!([["a"]]));
}

#[test]
fn a_gateway_that_is_offline_at_a_deletion_is_waited_for_until_it_returns_or_is_revoked() {
    let mut hub = new_hub();
    for gateway in ["g", "old"] {
        send(&mut hub, gateway, &minutes(0..3));
        send_status(&mut hub, gateway, &report(3, Vec::new()), NOW);
    }
    send_status(&mut hub, "old", &Status::Offline, NOW);
    let count = "SELECT count(*) FROM s";
    let streams_of_old = |hub: &Hub| fleet::status(hub.store(), NOW).unwrap().gateways[1].streams.len();

    delete(hub.store(), &of_gateway("old"));
    assert_eq!(totals(hub.store(), "", NOW), totals_of(0..3));
    assert_eq!(query(hub.store(), count, NOW)["complete"], false);
    assert_eq!((&missing(hub.store(), count)[0]["gateway"], streams_of_old(&hub)), (&json!("old"), 1));

    send_status(&mut hub, "old", &report(5, Vec::new()), NOW + SECOND);
    assert_eq!(missing(hub.store(), count)[0]["kind"], "backlog");
    send(&mut hub, "old", &minutes(3..5));
    assert_eq!(missing(hub.store(), count), Vec::<Value>::new());
    assert_eq!(totals(hub.store(), "", NOW), totals_of(0..5));

    delete(hub.store(), &of_gateway("old"));
    hub.store().write(|tx| repository::credentials::revoke(tx, "old", NOW)).unwrap();
    assert_eq!((missing(hub.store(), count), streams_of_old(&hub)), (Vec::new(), 0));
}

#[test]
fn times_that_have_come_since_a_deletion_are_not_taken_for_deleted_ones() {
    let mut hub = new_hub();
    send(&mut hub, "g", &[reading(0, 1, 1), reading(1, 100 * 1_440, 1)]);
    delete(hub.store(), &whole_stream());
    let deletion = repository::deletion::of_stream(hub.store(), "s").unwrap().remove(0);
    let times = [at(0), at(1), NOW + HOUR, at(100 * 1_440)];
    assert_eq!(times.map(|time| deletion.may_have_taken(time, NOW + DAY)), [false, true, false, true]);
}

#[test]
fn a_deletion_ends_and_spares_what_arrives_while_compaction_goes_on_between_its_steps() {
    let (mut hub, url) = hub_and_url();
    let hourly: Vec<_> =
        (0..80).map(|position| reading(position, position * 12 * 60 - 80 * 1_440, 1)).collect();
    send(&mut hub, "g", &hourly[..70]);
    compact(hub.store());
    send(&mut hub, "g", &hourly[70..]);
    let mut deletion = begin(hub.store(), &whole_stream());
    let mut steps = 0;
    while !deletion.is_finished() {
        deletion.step(hub.store(), NOW).unwrap();
        // This one is for a day that the deletion may not have reached.
        send(&mut hub, "g", &[reading(80 + steps, -46 * 1_440 + steps, 2)]);
        compact(hub.store());
        steps += 1;
    }
    assert!(steps > 4, "{steps}");
    assert_eq!(deletion.into_report().readings, 80);
    assert_values(hub.store(), url.as_deref(), vec![2; steps as usize]);
}

#[test]
fn a_deletion_that_is_cut_short_leaves_true_answers_and_the_same_request_finishes_it() {
    for steps in 1..5 {
        let (mut hub, url) = hub_and_url();
        let daily: Vec<_> = (0..40).map(|day| reading(day, (day - 40) * 1_440, 1)).collect();
        send(&mut hub, "g", &daily);
        compact(hub.store());
        let mut deletion = begin(hub.store(), &whole_stream());
        (0..steps).for_each(|_| deletion.step(hub.store(), NOW).unwrap());
        assert!(!deletion.is_finished());
        let left = 40 - deletion.readings();
        if left > 0 {
            assert_values(hub.store(), url.as_deref(), vec![1; left as usize]);
        }
        send(&mut hub, "g", &daily);
        assert_eq!(delete(hub.store(), &whole_stream()).readings, left);
        assert_eq!(row_counts(hub.store(), ["segment", "device", "measure"], NOW), [0; 3]);
    }
}

#[test]
fn a_central_does_not_use_ids_that_another_has_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let url = new_store().1;
    let open =
        || url.as_deref().map_or_else(|| Store::open(&folder.path().join("weir.db")).unwrap(), open_store);
    let mut hubs = vec![Hub::with_external_broker(open(), 1, NOW).unwrap()];
    hubs.extend(url.is_some().then(|| Hub::with_external_broker(open(), 2, NOW).unwrap()));
    for hub in &mut hubs {
        hub.handle_connected(true, NOW).unwrap();
    }
    for round in 0..3 {
        // With a shared subscription, a gateway's frames go to any central.
        for (hub, offset) in hubs.iter_mut().zip(0..) {
            send(hub, "g", &minutes(round * 10 + offset..round * 10 + offset + 1));
        }
        assert_values(&open(), url.as_deref(), round * 10..round * 10 + hubs.len() as i64);
        delete(hubs.get(1).map_or(&open(), Hub::store), &whole_stream());
    }
}

#[test]
fn columns_stay_while_an_import_may_be_using_them() {
    let (mut hub, Some(url)) = hub_and_url() else { return };
    send(&mut hub, "g", &minutes(0..2));
    let import = open_store(&url).write_import("file", |tx| {
        repository::gateways::add(tx, "file", weir_central::model::GatewayState::Imported)?;
        let payload = message("file", &reading(0, 9, 9)).payload;
        Ingest::default().write(tx, NOW, |mut intake| intake.accept("file", "s", &payload))?;
        let mut deletion = begin(hub.store(), &whole_stream());
        let failure = (0..9).find_map(|_| deletion.step(hub.store(), NOW).err()).unwrap();
        assert!(failure.to_string().contains("while a file is being imported"), "{failure}");
        Ok(())
    });
    import.unwrap();
    assert_values(hub.store(), Some(&url), [9]);
}

#[test]
fn only_the_answered_windows_in_a_range_of_years_are_revised() {
    let mut hub = new_hub();
    register(hub.store(), "q", json!({"sql": "SELECT v FROM s", "window": "1m", "delay": "1s"}), at(0))
        .unwrap();
    send(&mut hub, "g", &minutes(0..4));
    let now = at(4) + 2 * SECOND;
    assert_eq!(answer_due(hub.store(), now).len(), 4);

    delete(hub.store(), &between(at(0) - 3_000 * DAY, at(2)));
    let revised = answer_due(hub.store(), now);
    let revised: Vec<_> =
        revised.iter().map(|(end, result)| (*end, &result["revision"], &result["rows"])).collect();
    assert_eq!(revised, [(at(1), &json!(1), &json!([])), (at(2), &json!(1), &json!([]))]);

    delete(hub.store(), &whole_stream());
    assert_eq!(row_counts(hub.store(), ["result", "due"], NOW), [0, 0]);
}

#[test]
fn alarms_go_with_their_readings_but_a_raised_one_only_with_its_source_and_a_resend_adds_none() {
    let mut hub = new_hub();
    send(&mut hub, "g", &minutes(0..5));
    register(hub.store(), "high", json!({"sql": "SELECT v FROM s WHERE v > 1", "alarm": true}), NOW).unwrap();
    let alarm = |minute: i64| {
        let alarm = Alarm {
            name: "high".into(),
            measure: "v".into(),
            dimensions: Vec::new(),
            limit: Limit(Comparison::Above, "1".parse().unwrap()),
            raised: minute % 2 == 0,
            time: at(minute),
            value: "2".parse().unwrap(),
            suppressed: 0,
        };
        (minute as u64, "s".to_owned(), alarm)
    };
    // Sends the same alarms each time, and returns how many are listed, raised and kept as results.
    let send_alarms = |hub: &mut Hub| {
        send_status(hub, "g", &Status::Alarms((0..3).map(alarm).collect()), NOW);
        hub.write(|tx| alarms::publish(tx, NOW)).unwrap();
        let listed = repository::alarms::latest(hub.store()).unwrap().len();
        let raised = repository::alarms::raised(hub.store()).unwrap().len();
        (listed, raised, row_counts(hub.store(), ["result"], NOW)[0])
    };
    assert_eq!(send_alarms(&mut hub), (3, 1, 3));
    delete(hub.store(), &between(at(1), at(5)));
    assert_eq!(send_alarms(&mut hub), (2, 1, 1));
    delete(hub.store(), &of_gateway("g"));
    assert_eq!(send_alarms(&mut hub), (0, 0, 0));
}

#[test]
fn a_counter_that_spans_a_deleted_range_says_so_until_the_range_is_filled_again() {
    let mut hub = new_hub();
    let counter = |position: i64, minute: i64| {
        let value = 100 + 10 * minute;
        let mut frame = reading(position, minute, value);
        let tally =
            json!({"first": value, "last": value, "increase": 0, "resets": 0, "rollovers": 0, "glitches": 0});
        frame["groups"][0]["blocks"][0]["kind"] = json!({"counter": tally});
        frame
    };
    send(&mut hub, "g", &(0..8).map(|minute| counter(minute, minute)).collect::<Vec<_>>());
    delete(hub.store(), &between(at(2), at(5)));
    let gaps = |hub: &Hub, aggregate: &str, minutes: Range<i64>| {
        let (from, to) = (rfc3339(at(minutes.start)), rfc3339(at(minutes.end)));
        let mut gaps = missing(
            hub.store(),
            &format!("SELECT {aggregate} FROM s WHERE time >= '{from}' AND time < '{to}'"),
        );
        gaps.retain(|gap| gap["state"] == "lost");
        gaps.iter().map(|gap| json!([gap["from"], gap["to"]])).collect::<Vec<_>>()
    };
    for window in [0..8, 5..6] {
        assert_eq!(gaps(&hub, "increase(v)", window), [json!([rfc3339(at(2)), rfc3339(at(5))])]);
    }
    for (aggregate, window) in [("increase(v)", 0..2), ("increase(v)", 6..8), ("sum(v)", 0..8)] {
        assert!(gaps(&hub, aggregate, window).is_empty());
    }
    // Other readings at the gap's two ends do not fill it.
    send(&mut hub, "g", &[counter(8, 2), counter(9, 4)]);
    assert_eq!(gaps(&hub, "increase(v)", 0..8).len(), 1);
    send(&mut hub, "g", &[counter(10, 3)]);
    assert!(gaps(&hub, "increase(v)", 0..8).is_empty());
}

#[test]
fn a_wrong_request_names_the_cause() {
    let mut hub = new_hub();
    send(&mut hub, "north", &minutes(0..1));
    let stream = Some("ss".to_owned());
    let cases = [
        (DeletionRequest::default(), "name the stream or the gateway"),
        (
            DeletionRequest { stream: stream.clone(), ..whole_stream() },
            "no stream \"ss\"; did you mean \"s\"?",
        ),
        (of_gateway("nroth"), "no gateway \"nroth\"; did you mean \"north\"?"),
        (DeletionRequest { stream, ..of_gateway("north") }, "the gateway north has no stream \"ss\""),
        (between(at(1), at(1)), "`from` must be before `to`"),
        (DeletionRequest { to: Some(String::new()), ..whole_stream() }, "\"\" is not a time"),
    ];
    for (request, cause) in cases {
        let error = Deletion::new(hub.store(), &request).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    // A misspelt bound must not be taken for an open one.
    assert!(serde_json::from_value::<DeletionRequest>(json!({"stream": "s", "form": "2024-05-01"})).is_err());
}
