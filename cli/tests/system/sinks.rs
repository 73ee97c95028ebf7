//! Sinks with Mosquitto, InfluxDB 1 and VictoriaMetrics as their targets, while programs are killed.
//!
//! The readings are generated, unless `WEIR_DATA_SET` names a CSV file with the columns `time` and `device` first,
//! beside which is its policy.

mod faults;
mod targets;

use std::path::PathBuf;

use serde_json::Value;
use weir_cdm::policy::Policy;
use weir_testkit::http::metric;
use weir_testkit::mqtt::subscribe;
use weir_testkit::postgres::Server;
use weir_testkit::{free_port, until};

use crate::support::Site;
use crate::support::readings::{POLICY, csv};
use targets::{Readings, Subscriber, count, influx_query, parse_time};

const OPEN_BROKER: &str = "allow_anonymous true\nmax_queued_messages 0";

fn add_sink(site: &Site, name: &str, settings: &str) {
    let config = site.read("central.toml");
    site.write(
        "central.toml",
        format!("{config}\n[[sink]]\nname = '{name}'\nstreams = ['pump']\n{settings}\n"),
    );
}

/// Returns the status of each sink, sorted by name.
fn statuses(site: &Site) -> Vec<Value> {
    let status: Value = serde_json::from_str(&site.weir("status --format json")).unwrap();
    status["sinks"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn await_sent(site: &Site, readings: u64) {
    until("every sink has sent the readings", || {
        statuses(site).iter().all(|sink| sink["sent_readings"] == readings)
    });
}

/// Returns rows of which no two of a device have the same time, so that a subscriber can tell a repeat.
fn generated_rows(count: i64) -> String {
    let text = csv(count);
    let mut lines: Vec<_> = text.lines().collect();
    lines.dedup();
    lines.join("\n")
}

/// Splits a CSV file into files of equal length, each with the header.
fn split(csv: &str, parts: usize) -> Vec<String> {
    let lines: Vec<_> = csv.lines().collect();
    let chunks = lines[1..].chunks((lines.len() - 1).div_ceil(parts));
    chunks.map(|rows| format!("{}\n{}\n", lines[0], rows.join("\n"))).collect()
}

fn readings_in_csv(csv: &str) -> Readings {
    let mut lines = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = lines.next().unwrap();
    let mut readings = Readings::new();
    for row in lines {
        for (measure, cell) in header.iter().zip(&row).skip(2).filter(|(_, cell)| !cell.is_empty()) {
            let series = readings.entry((row[1].into(), measure.to_string())).or_default();
            series.push((parse_time(row[0]), cell.parse().unwrap()));
        }
    }
    readings
}

/// Holds each series against the truth, reading for reading, and prints the largest errors.
#[track_caller]
fn assert_within_tolerance(target: &str, received: &Readings, truth: &Readings, policy: &Policy) {
    assert!(received.keys().eq(truth.keys()), "{target} has the series {:?}", received.keys());
    let (mut largest_share, mut largest_shift, mut shifted) = (0.0_f64, 0, 0);
    for (series, readings) in truth {
        assert_eq!(received[series].len(), readings.len(), "{target}: {series:?}");
        let tolerance = policy.tolerance_in_force(&series.1);
        for ((time, value), (true_time, true_value)) in received[series].iter().zip(readings) {
            let size = value.abs().max(true_value.abs());
            let allowed = tolerance.absolute.to_f64().max(tolerance.relative.to_f64() * size);
            let error = (value - true_value).abs();
            // VictoriaMetrics keeps 12 significant digits.
            assert!(error <= allowed + size * 1e-11, "{target}: {series:?} has {value} for {true_value}");
            assert!((time - true_time).abs() < policy.period.nanos(), "{target}: {series:?} at {true_time}");
            if allowed > 0.0 {
                largest_share = largest_share.max(error / allowed);
            }
            largest_shift = largest_shift.max((time - true_time).abs());
            shifted += u64::from(time != true_time);
        }
    }
    println!(
        "{target}: {} readings, off by at most {largest_share:.4} tolerances; {shifted} times are off, by at most {:.3} s",
        count(received),
        largest_shift as f64 / 1e9
    );
}

/// Passes a file through a gateway. Stopping the gateway cuts its last period.
fn replay(site: &Site, csv: &str) {
    site.write("data.csv", csv);
    let gateway = site.gateway();
    site.replay("data.csv", "max").finish();
    gateway.stop();
}

#[test]
fn every_reading_reaches_each_target_though_central_and_the_targets_are_killed() {
    let (policy_text, data) = match std::env::var_os("WEIR_DATA_SET").map(PathBuf::from) {
        Some(path) => {
            [path.with_extension("toml"), path].map(|path| std::fs::read_to_string(path).unwrap()).into()
        }
        None => (POLICY.to_owned(), generated_rows(24_000)),
    };
    let (policy, truth) = (Policy::from_toml(&policy_text).unwrap(), readings_in_csv(&data));
    let site = Site::new(&policy_text);
    let [broker_port, influx_port, victoria_port] = [(); 3].map(|()| free_port());
    add_sink(&site, "scada", &format!("url = 'mqtt://127.0.0.1:{broker_port}'\ntopic = 'plant/{{stream}}'"));
    add_sink(
        &site,
        "influx",
        &format!("url = 'http://127.0.0.1:{influx_port}/write?db=weir'\nformat = 'influx'"),
    );
    add_sink(
        &site,
        "victoria",
        &format!("url = 'http://127.0.0.1:{victoria_port}/write'\nformat = 'influx'"),
    );
    site.write(
        "central.toml",
        site.read("central.toml").replace("['pump']", &format!("['{}']", policy.name)),
    );
    let start_targets = || {
        [
            site.mosquitto(broker_port, OPEN_BROKER),
            targets::influxdb(&site, influx_port, ""),
            targets::victoria_metrics(&site, victoria_port),
        ]
    };
    let first_targets = start_targets();
    influx_query(influx_port, "CREATE DATABASE weir");
    let (mut subscriber, messages) = (Subscriber::default(), subscribe(broker_port, "plant/#"));
    let parts = split(&data, 3);

    // Central is killed as soon as it has begun to send.
    let central = site.central();
    site.write("data.csv", &parts[0]);
    let gateway = site.gateway();
    site.replay("data.csv", "max").finish();
    gateway.signal("TERM");
    until("the first message arrives", || {
        subscriber.take_from(&messages);
        !subscriber.readings.is_empty()
    });
    drop((central, gateway));
    println!("central was killed after {} readings had reached the subscriber", count(&subscriber.readings));
    let central = site.central();
    let gateway = site.gateway();
    let first_count = count(&readings_in_csv(&parts[0]));
    await_sent(&site, first_count);
    gateway.stop();

    // A target may lose what it has acknowledged and not yet passed on or saved, which no sender can make up for. So
    // the targets are frozen once they have done that, and killed while they have unanswered messages.
    until("the subscriber has caught up", || {
        subscriber.take_from(&messages);
        count(&subscriber.readings) == first_count
    });
    // Only a clean stop makes sure that VictoriaMetrics has saved everything.
    let [mosquitto, influxdb, victoria] = first_targets;
    victoria.stop();
    let first_targets = [mosquitto, influxdb, targets::victoria_metrics(&site, victoria_port)];
    first_targets.iter().for_each(|target| target.signal("STOP"));
    replay(&site, &parts[1]);
    drop(first_targets);
    replay(&site, &parts[2]);
    until("the status shows the outage", || {
        statuses(&site)
            .iter()
            .all(|sink| sink["error"].is_string() && sink["pending_frames"].as_u64() > Some(0))
    });
    assert_eq!(metric(site.http, "weir_central_sink_failing{sink=\"influx\"}"), 1);
    assert!(metric(site.http, "weir_central_sink_lag_seconds{sink=\"scada\"}") > 0);
    assert!(site.weir("status").contains("  error    since "));

    // The subscriber has no lasting session, so it has to be back before the sink is.
    central.signal("STOP");
    let _targets = start_targets();
    let messages = subscribe(broker_port, "plant/#");
    central.signal("CONT");
    await_sent(&site, count(&truth));
    until("the subscriber has caught up", || {
        subscriber.take_from(&messages);
        count(&subscriber.readings) >= count(&truth)
    });
    println!("{} readings reached the subscriber twice", subscriber.repeats);
    assert_within_tolerance("Mosquitto", &subscriber.readings, &truth, &policy);
    assert_within_tolerance(
        "InfluxDB",
        &targets::readings_in_influxdb(influx_port, &policy.name),
        &truth,
        &policy,
    );
    let mut in_victoria = Readings::new();
    until("VictoriaMetrics shows what it has", || {
        in_victoria = targets::readings_in_victoria_metrics(victoria_port, &policy.name);
        count(&in_victoria) >= count(&truth)
    });
    assert_within_tolerance("VictoriaMetrics", &in_victoria, &truth, &policy);
    until("the errors are gone", || statuses(&site).iter().all(|sink| sink["error"].is_null()));
    for sink in statuses(&site) {
        for key in
            ["pending_frames", "late_readings", "coarse_readings", "refused_readings", "expired_messages"]
        {
            assert_eq!(sink[key], 0, "{sink}");
        }
    }
}

#[test]
fn the_next_leader_goes_on_where_the_last_one_stopped() {
    let sites = [Site::new(POLICY), Site::new(POLICY)];
    let [first, second] = &sites;
    let store = Server::shared().database();
    let _broker = first.mosquitto(first.broker, OPEN_BROKER);
    for site in &sites {
        let (http, broker) = (site.http, first.broker);
        site.write(
            "central.toml",
            format!("store = '{store}'\ndata_dir = 'central'\nhttp = '127.0.0.1:{http}'\nbroker.url = 'mqtt://127.0.0.1:{broker}'"),
        );
        add_sink(site, "scada", "topic = 'plant/{stream}'");
    }
    let leader = first.central();
    leader.await_log("this central leads now");
    let follower = second.central();
    follower.await_log("connected to");
    let (mut subscriber, messages) = (Subscriber::default(), subscribe(first.broker, "plant/#"));
    let _gateway = first.gateway();

    let data = generated_rows(900);
    let truth = readings_in_csv(&data);
    first.write("data.csv", &data);
    let mut replay = first.replay("data.csv", "1");
    until("the follower shows the leader's progress", || {
        statuses(second)[0]["sent_readings"].as_u64() > Some(0)
    });
    assert!(!follower.log().contains("this central leads now"));
    drop(leader);
    replay.finish();
    await_sent(second, count(&truth));
    until("the subscriber has caught up", || {
        subscriber.take_from(&messages);
        count(&subscriber.readings) >= count(&truth)
    });
    assert_within_tolerance("Mosquitto", &subscriber.readings, &truth, &Policy::from_toml(POLICY).unwrap());
    assert!(subscriber.repeats < count(&truth) / 2, "the new leader began again");
    assert_eq!(metric(second.http, "weir_central_sink_sent_readings_total{sink=\"scada\"}"), count(&truth));
}
