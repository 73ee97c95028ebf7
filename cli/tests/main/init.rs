//! `weir init` on a capture, and `weir simulate` on a capture with no policy.

use serde_json::{Value, json};

use crate::support::Site;

/// 2026-03-10T09:00:00Z
const START: i64 = 1_773_133_200;

fn line(topic: &str, payload: &Value, second: i64) -> String {
    json!({"topic": topic, "payload": payload.to_string(), "arrival": START + second}).to_string()
}

/// Returns half an hour of a list of tags, in which every tenth temperature is a bad 0.
fn tag_list(topic: &str) -> Vec<String> {
    let message = |second: i64| {
        let (time, is_good) = ((START + second) * 1_000, second % 10 != 0);
        let values = json!([
            {"id": "temp", "v": if is_good { 80 } else { 0 }, "q": is_good, "t": time},
            {"id": "speed", "v": 1_500 + second % 2 * 10, "q": true, "t": time},
        ]);
        line(topic, &json!({"timestamp": time, "values": values}), second)
    };
    (0..1_800).map(message).collect()
}

fn site_with(lines: &[String]) -> Site {
    let site = Site::new("");
    site.write("capture.jsonl", lines.join("\n"));
    site
}

fn config(site: &Site, name: &str) -> toml::Table {
    assert!(site.attempt("weir-gateway", &["--config", name, "--check"]).unwrap().contains("1 streams"));
    site.read(name).parse().unwrap()
}

fn first_row(site: &Site, sql: &str) -> Vec<f64> {
    let answer = site.attempt("weir", &["query", "--db", "out.db", "--format", "json", sql]).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    answer["rows"][0].as_array().unwrap().iter().map(|cell| cell["value"].as_f64().unwrap()).collect()
}

#[test]
fn init_reads_a_capture_and_shows_the_bill_that_simulate_does() {
    let site = site_with(&tag_list("sites/leeds/kepware"));
    let report = site.weir("init capture.jsonl --out found.toml");
    let found = config(&site, "found.toml");
    assert_eq!(found["id"].as_str(), Some("leeds"));
    assert_eq!(found["stream"][0]["topic"].as_str(), Some("sites/{site}/kepware"));
    assert!(
        report.contains("Slow topics may have been missed") && report.contains("a sample of 30 minutes"),
        "{report}"
    );
    let period = found["stream"][0]["period"].as_str().unwrap();
    let row = report.lines().find(|line| line.contains("sites/{site}/kepware")).unwrap();
    assert!(row.split(' ').any(|cell| cell == period), "{report}");

    site.write("found-policy.toml", found["stream"][0].as_table().unwrap().to_string());
    let simulated = site.weir("simulate capture.jsonl --policy found-policy.toml --format json");
    let month = &serde_json::from_str::<Value>(&simulated).unwrap()["megabytes_a_month"];
    let sentence = report.lines().find(|line| line.starts_with("The bill is")).unwrap();
    let shown: Vec<f64> = sentence.split(' ').filter_map(|word| word.parse().ok()).collect();
    for (shown, key) in [(shown[0], "raw_mqtt"), (shown[1], "weir")] {
        assert!((shown - month[key].as_f64().unwrap()).abs() < 0.02, "{sentence} {month}");
    }
}

#[test]
fn messages_that_have_no_time_are_left_out_of_the_bill_and_the_rest_are_costed() {
    let bill = |lines: &[String]| {
        let report = site_with(lines).weir("init capture.jsonl --out found.toml");
        let raw = report.split_once("The bill is ").unwrap().1.split(' ').next().unwrap().to_owned();
        (raw, report.contains("begins with 2 messages that have no time"))
    };
    let timed: Vec<_> = (0..100).map(|second| line("a/b", &json!({"flow": second}), second)).collect();
    let untimed = vec![r#"{"topic": "a/b", "payload": {"flow": 1}}"#.to_owned(); 2];
    let (raw, is_noted) = bill(&timed);
    assert!(!is_noted);
    assert_eq!(bill(&[untimed, timed].concat()), (raw, true));
}

#[test]
fn the_links_settings_are_written() {
    let site = site_with(&tag_list("kepware"));
    let report = site.weir("init capture.jsonl --out found.toml --transport udp --send-every 15m");
    assert!(report.contains("UDP/IP") && report.contains("every 15m"), "{report}");
    let uplink = &config(&site, "found.toml")["uplink"];
    assert_eq!(uplink["send_every"].as_str(), Some("15m"));
    assert!(site.read("found.toml").contains("# transport = \"udp\""));
    assert!(uplink.get("keep_alive").is_none());
}

#[test]
fn a_budget_is_written_and_compared_with_the_bill() {
    let site = site_with(&tag_list("kepware"));
    assert!(
        site.weir("init capture.jsonl --out ample.toml --budget 100MB/month")
            .contains("settings fit the budget")
    );
    assert!(
        site.weir("init capture.jsonl --out tight.toml --budget 50kB/day").contains("do not fit the budget")
    );
    assert_eq!(config(&site, "tight.toml")["uplink"]["budget"].as_str(), Some("50kB/day"));
    assert!(site.refusal("init capture.jsonl --out none.toml --budget 1kB/day").contains("20kB"));
    assert!(!site.path("none.toml").exists());
}

#[test]
fn the_id_comes_from_a_flag_the_topics_or_the_host() {
    let site = site_with(&tag_list("leeds/kepware"));
    let id = |name: &str, options: &str| {
        site.weir(format!("init capture.jsonl --out {name} {options}").trim_end());
        config(&site, name)["id"].as_str().unwrap().to_owned()
    };
    assert_eq!(id("a.toml", "--id box-9"), "box-9");
    assert_eq!(id("b.toml", "--site leeds"), "leeds");
    assert!(site.read("b.toml").contains("{site}/kepware"));
    assert_eq!(id("d.toml", ""), "leeds");
    site.write("capture.jsonl", tag_list("kepware").join("\n"));
    assert_eq!(id("c.toml", ""), site.attempt("uname", &["-n"]).unwrap().trim());
}

#[test]
fn a_capture_that_cannot_be_used_says_why() {
    let site = site_with(&[line("a/b", &json!({"flow": 1}), 0), "time,flow".into()]);
    assert!(site.refusal("init capture.jsonl --out found.toml").contains("line 2"));
    site.write("capture.jsonl", line("a/b", &json!({"flow": 1}), 0));
    assert!(site.refusal("init capture.jsonl --out found.toml --topic c/#").contains("none of 0 messages"));
    site.write("capture.jsonl", r#"{"topic": "a/b", "payload": "1"}"#);
    assert!(site.weir("init capture.jsonl --out found.toml").contains("There is no monthly bill"));
}

#[test]
fn simulate_with_no_policy_reads_a_capture_as_init_would() {
    let mut lines = tag_list("kepware");
    lines.push(line("office/door", &json!({"openings": 3}), 1_800));
    let site = site_with(&lines);
    site.weir("simulate capture.jsonl --db out.db");
    let sql = "SELECT count(temp), min(temp), count(speed), avg(speed) FROM capture";
    assert_eq!(first_row(&site, sql), [1_620.0, 80.0, 1_800.0, 1_505.0]);
    site.weir("simulate capture.jsonl --db out.db --stream office_door");
    assert_eq!(first_row(&site, "SELECT sum(openings) FROM office_door"), [3.0]);
    assert!(site.refusal("simulate capture.jsonl --stream door").contains("office_door (1 messages"));
}

#[test]
fn a_capture_that_is_stored_by_topic_is_not_stored_again_by_device() {
    let site = site_with(&[line("pump/p1", &json!({"flow": 2}), 0), line("pump/p2", &json!({"flow": 3}), 1)]);
    site.write("by-topic.toml", "name = 'capture'\ntopic = '#'");
    site.weir("simulate capture.jsonl --db out.db --policy by-topic.toml");
    assert!(site.refusal("simulate capture.jsonl --db out.db").contains("has readings by topic"));
    assert_eq!(first_row(&site, "SELECT sum(flow) FROM capture"), [5.0]);
}

#[test]
fn plain_streams_are_still_simulated_together() {
    let site = site_with(&[line("a/pump", &json!({"flow": 2}), 0), line("weather", &json!({"wind": 5}), 1)]);
    site.weir("simulate capture.jsonl --db out.db");
    assert_eq!(first_row(&site, "SELECT sum(flow), sum(wind) FROM capture"), [2.0, 5.0]);
}
