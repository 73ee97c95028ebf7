//! The monthly figures that users are shown.
//!
//! The expected costs are the kernel's count of IP bytes on an uplink with TLS.

use serde_json::Value;
use weir_testkit::{eventually, free_port};

use crate::support::Site;

const MONTH_SECONDS: f64 = 30.0 * 86_400.0;
const KEEP_ALIVE_BYTES: f64 = 204.0;
const CHECK_IN_BYTES: f64 = 102.0;
/// A day between two frames holds 95 pings at the default keep-alive of 15 minutes.
const IDLE_MEGABYTES: f64 = KEEP_ALIVE_BYTES * 95.0 * 30.0 / 1e6;
/// Beyond the size of its MQTT packet.
const QOS_1_BYTES: f64 = 204.0;
/// A midnight.
const START: i64 = 1_773_100_800;

fn site(seconds: impl IntoIterator<Item = i64>) -> Site {
    let site = Site::new("");
    let rows = seconds.into_iter().map(|second| format!("{},p1,{}\n", START + second, 10 + second % 47));
    site.write("data.csv", format!("time,device,flow\n{}", rows.collect::<String>()));
    site
}

fn every(spacing: i64, rows: i64) -> impl Iterator<Item = i64> {
    (0..rows).map(move |row| row * spacing)
}

fn report(site: &Site, command: &str, period: &str, options: &str) -> Value {
    let policy =
        format!("name = 'pump'\ntopic = 'sdm/pump/{{device}}'\nperiod = '{period}'\ntolerance.flow = 1\n");
    site.write("policy.toml", policy);
    let line = format!("{command} data.csv --policy policy.toml --format json {options}");
    serde_json::from_str(&site.weir(line.trim_end())).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((number(value) / expected - 1.0).abs() < 0.01, "{value} is not near {expected}");
}

#[test]
fn raw_mqtt_costs_its_messages_and_keep_alives_whatever_the_period() {
    let site = site(every(900, 100));
    for period in ["5s", "15m", "7d"] {
        let report = report(&site, "simulate", period, "--keep-alive 2m");
        let each = number(&report["bytes"]["raw_mqtt"]) / 100.0 + QOS_1_BYTES + 7.0 * KEEP_ALIVE_BYTES;
        assert_near(&report["megabytes_a_month"]["raw_mqtt"], each * MONTH_SECONDS / 900.0 / 1e6);
        assert_eq!(report["month"]["covered_seconds"], 90_000.0);
    }
}

#[test]
fn keep_alives_are_billed_unless_frames_keep_the_link_busy() {
    let site = site(every(10, 60));
    let keep_alives = |period, options| {
        report(&site, "simulate", period, options)["weir_megabytes_a_month"]["keep_alives"].clone()
    };
    assert_eq!(keep_alives("1m", ""), 0.0);
    assert_near(&keep_alives("1d", ""), IDLE_MEGABYTES);
    assert_eq!(keep_alives("15m", ""), 0.0);
    assert_near(&keep_alives("1d", "--keep-alive 2m"), KEEP_ALIVE_BYTES * MONTH_SECONDS / 120.0 / 1e6);
    assert_near(&keep_alives("1d", "--transport udp"), CHECK_IN_BYTES * 23.0 * 30.0 / 1e6);
    // A budget gives pings a fifth of itself at most.
    assert!((0.1..0.2).contains(&number(&keep_alives("1d", "--budget 1MB/month"))));
    assert!(site.refusal("simulate data.csv --keep-alive 0s").contains("from 5s to 18h"));

    // The file has one frame for its ten minutes, but a month has only thirty.
    let daily = report(&site, "simulate", "1d", "");
    let frames = number(&daily["bytes"]["weir"]) * MONTH_SECONDS / 600.0 / 1e6;
    assert!((IDLE_MEGABYTES..IDLE_MEGABYTES + frames).contains(&number(&daily["megabytes_a_month"]["weir"])));
}

#[test]
fn a_period_costs_its_frame_one_packet_and_a_part_of_an_answer() {
    let site = site(every(1, 400));
    // The bytes beyond its frame that each of a month's periods is billed.
    let overhead = |options: &str| {
        let report = report(&site, "simulate", "2s", options);
        let billed = number(&report["weir_megabytes_a_month"]["frames"]) * 1e6 / (MONTH_SECONDS / 2.0);
        billed - number(&report["frame_bytes"]) / 200.0
    };
    for (options, expected) in [
        ("", 135.0..141.0),
        ("--transport udp", 53.0..57.0),
        ("--frame-version 1", 230.0..245.0),
        ("--send-every 20s", 20.0..27.0),
    ] {
        let overhead = overhead(options);
        assert!(expected.contains(&overhead), "{options}: {overhead}");
    }
}

#[test]
fn both_links_are_shown_whichever_is_chosen() {
    let site = site(every(10, 600));
    let [mqtt, udp] = ["", "--transport udp"].map(|options| report(&site, "simulate", "1m", options));
    assert_eq!(mqtt["links"], udp["links"]);
    assert_eq!(mqtt["megabytes_a_month"]["weir"], mqtt["links"]["mqtt"]["total"]);
    assert_eq!(udp["megabytes_a_month"]["weir"], mqtt["links"]["udp"]["total"]);
    assert_eq!(udp["megabytes_a_month"]["raw_mqtt"], mqtt["megabytes_a_month"]["raw_mqtt"]);
    assert_eq!((&udp["month"]["transport"], &udp["month"]["keep_alive"]), (&"udp".into(), &"1h".into()));
    assert!(site.weir("simulate data.csv --policy policy.toml").contains("Weir over UDP"));
    for (option, remedy) in [
        ("--transport tcp", "mqtt or udp"),
        ("--send-every 0s", "from 1s to 1d"),
        ("--frame-version 3", "1..=2"),
    ] {
        let refusal = site.refusal(&format!("simulate data.csv {option}"));
        assert!(refusal.contains(remedy), "{refusal}");
    }
}

#[test]
fn a_budget_that_covers_the_chained_frames_coarsens_none_and_a_smaller_one_is_nearly_spent() {
    let site = site(every(3, 2_400));
    for transport in ["mqtt", "udp"] {
        let simulate =
            |more: &str| report(&site, "simulate", "1m", &format!("--transport {transport} {more}"));
        let needed_a_day = 12.0 * number(&simulate("")["bytes"]["weir_billed"]);
        let under = |share: f64| {
            simulate(&format!("--billed --budget {:.0}B/day", share * needed_a_day))["budget"].clone()
        };
        assert_eq!(under(1.08)["coarsened_frames"], 0, "{transport}");
        let tight = under(0.9);
        let used = number(&tight["used_bytes"]) / number(&tight["allowed_bytes"]);
        assert!((0.93..=1.0).contains(&used), "{transport}: {tight}");
    }
}

#[test]
fn a_stream_that_falls_idle_between_messages_pays_for_two_reports_each_time() {
    let site = site(every(900, 100));
    let reports =
        |period| number(&report(&site, "simulate", period, "")["weir_megabytes_a_month"]["reports"]);
    let each = reports("5s") * 1e6 / (2.0 * MONTH_SECONDS / 900.0);
    assert!((350.0..450.0).contains(&each), "{each}");
    assert!(reports("15m") < 0.01);
}

#[test]
fn nights_are_part_of_the_month_and_a_break_in_the_recording_is_not() {
    let month = |seconds: Vec<i64>| report(&site(seconds), "simulate", "1h", "")["month"].clone();
    let shifts = (0..3).flat_map(|day| every(3_600, 8).map(move |second| day * 86_400 + second));
    let shifts = month(shifts.collect());
    assert_near(&shifts["covered_seconds"], 55.0 * 3_600.0 * 24.0 / 23.0);
    assert_eq!(shifts["left_out_seconds"], 0.0);

    let with_stray_row = month(every(60, 600).chain([-400 * 86_400]).collect());
    assert_near(&with_stray_row["covered_seconds"], 36_000.0);
    assert_near(&with_stray_row["left_out_seconds"], 400.0 * 86_400.0);
}

#[test]
fn tune_gives_the_figure_of_simulate_and_fits_a_budget_to_sparse_data() {
    let site = site(every(900, 20));
    let simulated = report(&site, "simulate", "1m", "")["megabytes_a_month"]["weir_billed"].clone();
    assert_eq!(report(&site, "tune tolerance", "1m", "")["curve"][2]["megabytes_a_month"], simulated);

    // One frame for each reading takes under a megabyte a month, however short the period is.
    let fit = report(&site, "tune tolerance", "1m", "--budget 12MB/month")["budget"]["fitting"][0].clone();
    assert_eq!(fit["period"], "1m");
    assert!(number(&fit["megabytes_a_month"]) <= 12.0, "{fit}");
}

#[test]
fn the_demo_shows_the_saving_that_its_plant_would_have() {
    let site = Site::new("");
    let demo =
        site.spawn("weir", &["demo", "--data-dir", ".", "--http", &format!("127.0.0.1:{}", free_port())]);
    let shown: f64 = eventually("the demo shows a saving", || {
        let log = demo.log();
        log.rsplit_once("x smaller")?.0.rsplit(' ').next()?.parse().ok().filter(|saving| *saving > 0.0)
    });
    let url = demo.log().split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
    site.write("policy.toml", site.weir(&format!("policy show site-1 pump --url {url}")));
    demo.stop();

    let report =
        site.weir("simulate site-1/history.jsonl --policy policy.toml --gateway site-1 --format json");
    let monthly = &serde_json::from_str::<Value>(&report).unwrap()["megabytes_a_month"];
    let saving = number(&monthly["raw_mqtt"]) / number(&monthly["weir_billed"]);
    assert!((shown / saving - 1.0).abs() < 0.05, "the demo shows {shown}, and its plant saves {saving}");
}
