//! Frames that are written out by hand, for what a gateway seldom does: gaps, replacements, and shared devices.

use serde_json::{Value, json};
use weir_cdm::control::{self, Report, RunReport, Status, StreamReport};
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, DAY, MINUTE, Time};
use weir_central::config::Sink;
use weir_central::features::sinks::{self, RetainedValues};
use weir_central::hub::Hub;
use weir_central::repository::sources;
use weir_mqtt::Publication;
use weir_testkit::central::{compact, new_store};
use weir_testkit::frames::{frame, message};
use weir_world::{POLICY, START};

use super::{add_sink, json, send_batches, status};

struct Central {
    hub: Hub,
    sink: Sink,
    now: Time,
}

fn at(minute: u64) -> Time {
    time::floor(START, MINUTE) - 100 * MINUTE + minute as i64 * MINUTE
}

/// Returns the frame at a position, whose one reading has the minute's number as its value.
fn reading(position: u64, minute: u64) -> Value {
    let mut frame = frame(&["a"], position, at(minute));
    let block = &mut frame["groups"][0]["blocks"][0];
    block["total"] = json!({"count": 1, "sum": minute, "min": minute, "max": minute});
    block["items"] = json!([[at(minute), minute]]);
    frame
}

impl Central {
    /// The gateways `g` and `h` are online, and have told their policies.
    fn new(settings: &str) -> Self {
        let hub = Hub::new(new_store().0, 0, START).unwrap();
        let mut central = Self { sink: add_sink(hub.store(), settings), hub, now: START };
        for gateway in ["g", "h"] {
            central.report(gateway, vec![RunReport(1, 0, false)]);
            let tell = central
                .hub
                .write(|tx| sources::set_running_policy(tx, sources::find_or_add(tx, gateway, "s")?, POLICY));
            tell.unwrap();
        }
        central
    }

    fn receive(&mut self, message: Publication) {
        self.hub.handle_messages(&[message], self.now).unwrap();
        assert_eq!(self.hub.counts().refused, 0);
    }

    fn report(&mut self, gateway: &str, runs: Vec<RunReport>) {
        let streams = vec![StreamReport { name: "s".into(), runs, ..Default::default() }];
        let report = Status::Report(Report { full: true, streams, ..Report::default() });
        self.receive(Publication::new(control::status_topic(gateway), control::encode(&report)));
    }

    fn messages(&self) -> Vec<Value> {
        send_batches(self.hub.store(), &self.sink, self.now).concat().iter().map(json).collect()
    }

    fn values(&self) -> Vec<u64> {
        self.messages().iter().map(|message| message["v"].as_u64().unwrap()).collect()
    }

    /// Returns the values that would restore a broker's retained messages.
    fn retained(&self) -> Vec<u64> {
        let store = self.hub.store();
        let mut retained = RetainedValues::new(store, &self.sink).unwrap();
        let messages = std::iter::from_fn(|| retained.next_messages(store, &self.sink, self.now).unwrap());
        messages.flatten().map(|message| json(&message)["v"].as_u64().unwrap()).collect()
    }

    /// Replaces the sink with a new one.
    fn start_anew(&mut self, settings: &str) {
        self.hub.write(|tx| sinks::adopt(tx, &[])).unwrap();
        self.sink = add_sink(self.hub.store(), settings);
    }

    /// Stores a frame, and returns the values that the sink then sends.
    fn after(&mut self, gateway: &str, frame: &Value) -> Vec<u64> {
        self.receive(message(gateway, frame));
        self.values()
    }
}

const NOTHING: [u64; 0] = [];

#[test]
fn fresh_frames_wait_for_the_backlog_and_for_no_other_gateway() {
    let mut central = Central::new("topic = '{gateway}/{device}'");
    assert_eq!(central.after("g", &reading(2, 2)), NOTHING);
    assert_eq!(status(central.hub.store(), START).waiting_for, ["g"]);
    assert_eq!(central.after("h", &reading(0, 9)), [9]);
    assert_eq!(central.after("g", &reading(0, 0)), [0]);
    assert_eq!(central.after("g", &reading(1, 1)), [1, 2]);
    let status = status(central.hub.store(), START);
    assert_eq!((status.waiting_for.len(), status.pending_frames), (0, 0));
}

#[test]
fn a_new_run_waits_for_the_backlog_of_the_run_before() {
    let mut central = Central::new("");
    central.report("g", vec![RunReport(2, 1, false), RunReport(1, 2, true)]);
    let mut fresh = reading(0, 5);
    fresh["slice"]["run"] = json!(2);
    assert_eq!(central.after("g", &fresh), NOTHING);
    assert_eq!(central.after("g", &reading(0, 0)), [0]);
    assert_eq!(central.after("g", &reading(1, 1)), [1, 5]);
}

#[test]
fn a_tombstone_or_the_time_limit_ends_the_wait_and_a_frame_that_comes_after_all_is_sent() {
    for has_tombstone in [true, false] {
        let mut central = Central::new("");
        assert_eq!(central.after("g", &reading(1, 1)), NOTHING);
        if has_tombstone {
            let slice = Slice { run: 1, start: 0, length: 1, last: false };
            let lost = Tombstone {
                slice,
                from: at(0),
                to: at(0),
                ledger: Ledger { dropped: 1, ..Ledger::default() },
            };
            central.receive(Publication::new("cdm/g/s", lost.encode()));
        } else {
            central.now += 14 * MINUTE;
            assert_eq!(central.values(), NOTHING);
            central.now += MINUTE;
        }
        assert_eq!(central.values(), [1]);
        assert_eq!(central.after("g", &reading(2, 2)), [2]);
        assert_eq!(central.after("g", &reading(0, 0)), [0, 2]);
        assert_eq!(status(central.hub.store(), START).late_readings, 1);
    }
}

#[test]
fn a_longer_frame_is_sent_and_a_finer_or_repeated_one_is_not() {
    let mut central = Central::new("");
    let mut coarse = reading(0, 0);
    let block = &mut coarse["groups"][0]["blocks"][0];
    block["detail"] = json!("totals");
    block["items"] = json!([[at(0), at(0), 1, 0, 0]]);
    assert_eq!(central.after("g", &coarse), [0]);
    let mut drill_down = reading(0, 0);
    drill_down["revision"] = json!(true);
    assert_eq!(central.after("g", &drill_down), NOTHING);
    assert_eq!(central.after("g", &reading(0, 0)), NOTHING);

    let mut longer = reading(0, 0);
    longer["slice"]["length"] = json!(2);
    longer["ledger"]["counted"] = json!(2);
    longer["groups"].as_array_mut().unwrap().push(reading(1, 1)["groups"][0].clone());
    assert_eq!(central.after("g", &longer), [0, 1]);
    assert_eq!(central.after("g", &reading(2, 2)), [2]);
}

#[test]
fn a_run_that_a_restored_gateway_continues_loses_no_slice() {
    let mut central = Central::new("");
    let mut last = reading(0, 0);
    last["slice"]["last"] = json!(true);
    assert_eq!(central.after("g", &last), [0]);
    assert_eq!(central.after("g", &reading(0, 0)), NOTHING);
    assert_eq!(central.after("g", &reading(1, 1)), [1]);
}

#[test]
fn the_backlog_of_a_replaced_gateway_does_not_become_the_current_value() {
    for (mode, expected) in [("readings", json!([["g", 1], ["h", 9]])), ("latest", json!([]))] {
        let mut central = Central::new(&format!("send = '{mode}'"));
        assert_eq!(central.after("g", &reading(0, 0)), [0]);
        assert_eq!(central.after("h", &reading(0, 9)), [9]);
        central.receive(message("g", &reading(1, 1)));
        let sent: Vec<_> =
            central.messages().iter().map(|message| json!([message["gateway"], message["v"]])).collect();
        assert_eq!(json!(sent), expected);
        assert_eq!(central.retained(), [9]);
    }
}

#[test]
fn a_reading_from_a_clock_that_was_far_ahead_does_not_stay_the_current_value() {
    let far_ahead = (400 * DAY / MINUTE) as u64;
    for mode in ["readings", "changes", "latest"] {
        let mut central = Central::new(&format!("send = '{mode}'"));
        assert_eq!(central.after("g", &reading(0, far_ahead)), [far_ahead]);
        assert_eq!(central.after("h", &reading(0, 1)), [1], "{mode}");
        assert_eq!(central.after("g", &reading(1, 2)), [2], "{mode}");
        assert_eq!(central.retained(), [2]);
    }
}

#[test]
fn a_sink_that_changes_to_the_latest_values_knows_them_at_once() {
    let mut central = Central::new("");
    assert_eq!(central.after("g", &reading(0, 9)), [9]);
    central.sink = add_sink(central.hub.store(), "send = 'latest'");
    assert_eq!(central.retained(), [9]);
    assert_eq!(central.after("g", &reading(1, 1)), NOTHING);
}

#[test]
fn a_backfill_does_not_hide_a_newer_value_from_before_the_sink_started() {
    let modes = [("latest", vec![9]), ("changes", vec![9]), ("readings", vec![9, 1, 9])];
    for ((mode, expected), is_compacted) in modes.iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let mut central = Central::new("");
        for (position, minute) in [(0, 8), (1, 9), (2, 7)] {
            central.receive(message("g", &reading(position, minute)));
        }
        if is_compacted {
            compact(central.hub.store());
        }
        central.start_anew(&format!("send = '{mode}'\nstart = 'now'"));
        assert_eq!(central.values(), NOTHING);
        assert_eq!(&central.after("g", &reading(3, 1)), expected, "{mode}");
        assert_eq!(central.retained(), [9]);
        assert_eq!(central.after("g", &reading(4, 10)), [10]);
        assert_eq!(status(central.hub.store(), START).pending_frames, 0);
    }
}

#[test]
fn a_backfill_does_not_hide_the_skipped_value_of_another_gateway_on_its_topic() {
    for (settings, expected) in [
        ("send = 'latest'", vec![9]),
        ("send = 'changes'", vec![9, 1, 9]),
        ("send = 'latest'\ntopic = '{gateway}/{device}'", vec![1]),
    ] {
        let mut central = Central::new("");
        central.receive(message("h", &reading(0, 9)));
        central.start_anew(&format!("{settings}\nstart = 'now'"));
        assert_eq!(central.after("g", &reading(0, 1)), expected, "{settings}");
    }
}

#[test]
fn a_sink_from_now_sends_no_skipped_value_before_a_newer_one() {
    for mode in ["readings", "changes", "latest"] {
        let mut central = Central::new("");
        central.receive(message("g", &reading(0, 1)));
        central.receive(message("h", &reading(0, 9)));
        central.start_anew(&format!("send = '{mode}'\nstart = 'now'\ntopic = '{{gateway}}/{{device}}'"));
        assert_eq!(central.after("g", &reading(1, 2)), [2], "{mode}");
    }
}

#[test]
fn a_backfill_does_not_become_the_latest_value_of_a_sink_that_has_sent_totals() {
    let mut central = Central::new("send = 'totals'");
    central.receive(message("g", &reading(0, 9)));
    assert_eq!(central.messages().len(), 1);
    central.sink = add_sink(central.hub.store(), "send = 'latest'");
    assert_eq!(central.after("g", &reading(1, 1)), [9]);
}

#[test]
fn a_backfill_that_is_longer_than_a_batch_is_never_the_latest_value() {
    let mut central = Central::new("send = 'latest'");
    central.receive(message("g", &reading(0, 9)));
    for position in 1..300 {
        central.receive(message("g", &reading(position, 1)));
    }
    assert_eq!(central.values(), [9]);
}

#[test]
fn of_readings_with_one_time_the_last_to_reach_the_gateway_is_current() {
    let at_one_time = |run: u32, position, value: u64| {
        let mut frame = reading(position, 5);
        frame["slice"]["run"] = json!(run);
        frame["watermark"] = json!(at(10 + value));
        let block = &mut frame["groups"][0]["blocks"][0];
        block["total"] = json!({"count": 1, "sum": value, "min": value, "max": value});
        block["items"] = json!([[at(5), value]]);
        frame
    };
    for (mode, after_backlog) in [("latest", vec![]), ("changes", vec![]), ("readings", vec![1, 2])] {
        // The backlog is of the same run, or of an earlier one that has a higher number.
        for (backlog, fresh) in [(at_one_time(1, 0, 1), 1), (at_one_time(7, 0, 1), 0)] {
            let mut central = Central::new(&format!("send = '{mode}'"));
            let mut sent = central.after("g", &at_one_time(1, fresh, 2));
            central.now += 15 * MINUTE;
            sent.extend(central.values());
            assert_eq!(sent, [2], "{mode}");
            assert_eq!(central.after("g", &backlog), after_backlog, "{mode}");
            assert_eq!(central.after("g", &at_one_time(1, fresh + 1, 3)), [3], "{mode}");
        }
    }
}

#[test]
fn a_value_that_changes_and_then_stays_within_one_batch_is_sent_once() {
    let mut central = Central::new("send = 'changes'");
    let mut unchanged = reading(1, 2);
    let block = &mut unchanged["groups"][0]["blocks"][0];
    block["total"] = json!({"count": 1, "sum": 1, "min": 1, "max": 1});
    block["items"] = json!([[at(2), 1]]);
    central.receive(message("g", &reading(0, 1)));
    assert_eq!(central.after("g", &unchanged), [1]);
}
