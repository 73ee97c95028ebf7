//! Tests `dedupe_by_time`: which values count when a device's time stands still, and at what time.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_cdm::policy::Policy;
use weir_cdm::time::SECOND;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder};

use crate::driver::{Driver, START, message, named};

const KEYS: &str = "dedupe_by_time = true\ndimensions = ['id']\ndetail = 'raw'";

/// Returns a row of the device `id`, whose own time is this many seconds after [`START`].
fn row(id: &str, second: i64, mut fields: Value) -> Value {
    fields["id"] = id.into();
    fields["ts"] = (START / SECOND + second).into();
    fields
}

/// Sends each payload at its second, restarting the relay after each. Returns for each message `duplicate`, or else
/// the series that were stored, as `device.measure@second`.
fn stored(messages: &[(i64, Value)]) -> Vec<String> {
    let mut driver = Driver::<BuiltIn>::new("z", KEYS);
    let send = |(second, payload): &(i64, Value)| {
        driver.push(message("z", *second, &payload.to_string()));
        let (frame, _) = driver.cut();
        let mut series = Vec::new();
        for group in &frame.groups {
            let device = &driver.catalogue.dimensions(group.device)[0].1;
            let second = (group.clock[0].time - START) / SECOND;
            for block in &group.blocks {
                series.push(format!("{device}.{}@{second}", driver.catalogue.series(block.series).measure));
            }
        }
        driver.begin_generation();
        if frame.header.ledger.duplicate == 1 {
            series.push("duplicate".into());
        }
        series.join(" ")
    };
    messages.iter().map(send).collect()
}

#[test]
fn each_change_under_one_time_is_a_reading_and_each_repeat_a_duplicate() {
    let on = row("a", 0, json!({"on": true}));
    let off = row("a", 0, json!({"on": false}));
    assert_eq!(
        stored(&[
            (1, on.clone()),
            (2, on.clone()),
            (90, off.clone()),
            (91, off),
            (200, on.clone()),
            (201, on)
        ]),
        ["a.on@0", "duplicate", "a.on@90", "duplicate", "a.on@200", "duplicate"]
    );
}

#[test]
fn unchanged_values_beside_a_change_are_not_new_samples() {
    let messages = [
        (0, row("a", 0, json!({"battery": 90, "on": true}))),
        (90, row("a", 0, json!({"battery": 90, "on": false}))),
        (91, row("a", 0, json!({"battery": 90}))),
        (92, row("a", 0, json!({"battery": 90}))),
        (93, row("a", 0, json!({"battery": 90, "on": false}))),
        (300, row("a", 300, json!({"battery": 90, "on": false}))),
    ];
    assert_eq!(
        stored(&messages),
        ["a.battery@0 a.on@0", "a.on@90", "duplicate", "duplicate", "duplicate", "a.battery@300 a.on@300"]
    );

    let mut driver = Driver::<BuiltIn>::new("z", KEYS);
    for (second, payload) in &messages[..2] {
        driver.push(message("z", *second, &payload.to_string()));
    }
    assert_eq!(named(&driver.cut().1), [("repeated_sample", 1), ("unchanged_time", 1)]);
}

#[test]
fn each_device_of_a_message_is_judged_by_itself() {
    let batch = |a: i64, b: i64| json!([row("a", 0, json!({"v": a})), row("b", 5, json!({"v": b}))]);
    assert_eq!(
        stored(&[
            (10, batch(1, 1)),
            (11, batch(1, 1)),
            (12, batch(2, 1)),
            (13, row("a", 0, json!({"v": 3}))),
            (14, batch(2, 1)),
        ]),
        ["a.v@0 b.v@5", "duplicate", "a.v@12", "a.v@13", "a.v@14"]
    );
}

#[test]
fn a_resent_batch_is_a_duplicate_and_an_overlapping_one_counts_what_is_new() {
    let batch = |seconds: [i64; 2]| json!(seconds.map(|second| row("a", second, json!({"v": 1}))));
    assert_eq!(
        stored(&[(200, batch([0, 100])), (201, batch([0, 100])), (202, batch([100, 200]))]),
        ["a.v@0 a.v@100", "duplicate", "a.v@200"]
    );
}

#[test]
fn an_older_time_is_late_data_and_the_newest_is_still_known() {
    let newest = row("a", 100, json!({"v": 1}));
    let older = row("a", 50, json!({"v": 1}));
    assert_eq!(
        stored(&[(100, newest.clone()), (101, older.clone()), (102, older), (103, newest)]),
        ["a.v@100", "a.v@50", "duplicate", "duplicate"]
    );
}

#[test]
fn a_change_is_never_put_before_the_value_that_it_replaces() {
    let ahead = |on: bool| row("a", 120, json!({"on": on}));
    assert_eq!(stored(&[(0, ahead(true)), (90, ahead(false))]), ["a.on@120", "a.on@120"]);
}

#[test]
fn a_state_of_the_first_release_opens_and_learns_the_values() {
    let released = json!({
        "births": {"sources": {}},
        "last_times": {"z\0a": {"time": START, "id": "z\0a@7:3", "since": 7, "count": 3}},
    });
    let mut state = b"weir-built-in-1".to_vec();
    ciborium::into_writer(&released, &mut state).unwrap();
    let policy = Policy::from_toml(&format!("name = 'z'\ntopic = 'z'\n{KEYS}")).unwrap();
    let mut decoder = BuiltIn::open(&policy, &state).unwrap();
    let mut id_and_second = |on: bool| {
        let mut out = Decoded::default();
        decoder.decode(&message("z", 90, &row("a", 0, json!({"on": on})).to_string()), &mut out).unwrap();
        (out.id().unwrap().to_owned(), (out.rows().next().unwrap().time - START) / SECOND)
    };
    assert_eq!(id_and_second(true), ("z\0a@7:3".into(), 0));
    assert_eq!(id_and_second(false), ("z\0a@7:4".into(), 90));
}

#[test]
fn no_reading_is_lost_when_devices_are_forgotten() {
    let mut driver = Driver::<BuiltIn>::new("z", &format!("{KEYS}\nmax_series = 20000"));
    for value in 0..3 {
        let rows: Vec<_> = (0..10_001).map(|id| row(&format!("d{id}"), 0, json!({"v": value}))).collect();
        driver.push(message("z", 0, &json!(rows).to_string()));
        assert_eq!(driver.cut().0.groups.len(), 10_001);
    }
}

#[test]
fn every_sample_counts_once_wherever_the_relay_restarts() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut driver = Driver::<BuiltIn>::new("z", KEYS);
        // Each device's time and two values, as the publisher has cached them.
        let mut cache = BTreeMap::<&str, (i64, [i64; 2])>::new();
        let (mut samples, mut counted) = (0, 0);
        for second in 0..60 {
            let id = random.choice(["a", "b", "c"]).unwrap();
            match (cache.get_mut(id), random.u8(..3)) {
                (Some(_), 0) => {}
                (Some((_, values)), 1) => {
                    values[random.usize(..2)] ^= 1;
                    samples += 1;
                }
                _ => {
                    cache.insert(id, (second, [random.i64(0..2), random.i64(0..2)]));
                    samples += 2;
                }
            }
            let (time, [x, y]) = cache[id];
            driver.push(message("z", second, &row(id, time, json!({"x": x, "y": y})).to_string()));
            if second == 59 || random.u8(..5) == 0 {
                let (frame, _) = driver.cut();
                let blocks = frame.groups.iter().flat_map(|group| &group.blocks);
                counted += blocks.map(|block| block.total.count).sum::<u32>();
                driver.reopen();
            }
        }
        assert_eq!(counted, samples, "seed {seed}");
    }
}

#[test]
fn rows_that_measure_name_tells_apart_keep_their_times_and_count_once() {
    let keys = "dedupe_by_time = true\ndimensions = ['tag']\nmeasure_name = '{tag}'";
    let mut driver = Driver::<BuiltIn>::new("z", keys);
    let mut describe = |tag: &str, second: i64, value: i64| {
        let payload = json!({"tag": tag, "ts": START / SECOND + second, "value": value}).to_string();
        let described = driver.describe(message("z", 50, &payload));
        match described.get("duplicate") {
            Some(_) => "duplicate".to_owned(),
            None => described["readings"][0]["time"].as_str().unwrap()[11..].to_owned(),
        }
    };
    let tags = [("a", 10), ("b", 10), ("c", 5), ("d", 1)];
    assert_eq!(
        tags.map(|(tag, second)| describe(tag, second, 1)),
        ["09:00:10Z", "09:00:10Z", "09:00:05Z", "09:00:01Z"]
    );
    assert_eq!(tags.map(|(tag, second)| describe(tag, second, 1)), ["duplicate"; 4]);
    assert_eq!(describe("c", 5, 2), "09:00:50Z");
}

#[test]
fn a_new_field_under_a_known_time_is_a_change_only_for_zigbee2mqtt() {
    let messages = [(1, row("a", 0, json!({"x": 1}))), (90, row("a", 0, json!({"x": 1, "y": 2})))];
    assert_eq!(stored(&messages), ["a.x@0", "a.y@0"]);

    // With the cache off, the timer's message has only its own field, under the time of another report.
    let mut driver = Driver::<BuiltIn>::new("z", "preset = 'zigbee2mqtt'");
    driver.describe(message("z", 0, r#"{"occupancy":true,"last_seen":"2026-03-10T09:00:00Z"}"#));
    driver.describe(message("z", 30, r#"{"battery":90,"last_seen":"2026-03-10T09:00:30Z"}"#));
    let cleared =
        driver.describe(message("z", 90, r#"{"occupancy":false,"last_seen":"2026-03-10T09:00:30Z"}"#));
    assert_eq!(cleared["readings"][0]["time"], "2026-03-10T09:01:30Z");
}

#[test]
fn a_value_that_comes_again_after_its_field_was_empty_is_a_new_reading() {
    let press = row("a", 0, json!({"action": "single"}));
    let release = row("a", 0, json!({"action": ""}));
    assert_eq!(
        stored(&[(0, press.clone()), (1, release), (2, press.clone()), (3, press)]),
        ["a.action@0", "", "a.action@0", "duplicate"]
    );
}
