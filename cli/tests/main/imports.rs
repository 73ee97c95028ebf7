//! Files that overlap what a store holds. `WEIR_TEST_STORE=postgres` runs these on PostgreSQL.

use std::ops::Range;

use serde_json::{Value, json};
use weir_cdm::time::{SECOND, rfc3339};
use weir_central::database::Store;
use weir_central::model::Retention;
use weir_central::repository;

use crate::support::Site;
use crate::support::readings::assert_exact;

const POLICY: &str = "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1m'\n[tolerance]\nflow = 3\n";
/// 2024-05-01T00:00:00Z.
const START: i64 = 1_714_521_600;

/// One row a second. Files with the same `offset` agree wherever they have the same second.
fn rows(device: &str, measure: &str, seconds: Range<i64>, offset: i64) -> String {
    let row = |second: i64| {
        format!("{},{device},{}\n", rfc3339((START + second) * SECOND), offset + second * 37 % 101)
    };
    format!("time,device,{measure}\n{}", seconds.map(row).collect::<String>())
}

fn flows(seconds: Range<i64>) -> String {
    rows("p1", "flow", seconds, 0)
}

fn site() -> Site {
    let site = Site::new(POLICY);
    std::fs::create_dir(site.path("central")).unwrap();
    site
}

/// Runs `weir` on the site's store, and returns its notes, or else its error.
fn run(site: &Site, line: &str) -> Result<String, String> {
    let words: Vec<_> = line.split_whitespace().chain(["--db", &site.db]).collect();
    let output = site.command("weir", &words).output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    if output.status.success() { Ok(notes) } else { Err(notes) }
}

fn import(site: &Site, data: &str, options: &str) -> Result<String, String> {
    site.write("data.csv", data);
    run(site, &format!("simulate data.csv --policy policy.toml {options}"))
}

fn count(site: &Site, measure: &str) -> Value {
    let sql = format!("SELECT count({measure}) FROM pump");
    let answer = site.attempt("weir", &["query", "--db", &site.db, "--format", "json", &sql]).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["rows"][0][0]["low"], answer["rows"][0][0]["high"]);
    answer["rows"][0][0]["low"].clone()
}

fn status(site: &Site) -> String {
    site.weir(&format!("status --db {} --format json", site.db))
}

#[track_caller]
fn assert_names(text: &str, gateway: &str, from: &str, to: &str) {
    let overlap =
        format!("stream pump, device p1, gateway {gateway}, from 2024-05-01T{from}Z to 2024-05-01T{to}Z");
    assert!(text.contains(&overlap), "{text}");
}

#[test]
fn a_longer_export_is_refused_whole_or_stored_from_where_the_store_ends() {
    let site = site();
    import(&site, &flows(0..90), "").unwrap();
    let notes = import(&site, &flows(0..90), "").unwrap();
    assert!(notes.contains("the store has this file already"), "{notes}");
    let before = status(&site);

    let refusal = import(&site, &flows(-100..200), "").unwrap_err();
    assert_names(&refusal, "local", "00:00:00", "00:01:29");
    assert!(refusal.contains("--on-overlap skip"), "{refusal}");
    assert_eq!((status(&site), count(&site, "flow")), (before, json!(90)));

    let notes = import(&site, &flows(-100..200), "--on-overlap skip").unwrap();
    assert!(notes.contains("90 of 300 messages are skipped"), "{notes}");
    let notes = import(&site, &flows(-100..200), "--on-overlap skip").unwrap();
    assert!(notes.contains("300 of 300 messages are skipped"), "{notes}");
    assert_exact(&site, &["--db", &site.db], "pump", &flows(-100..200));

    assert_names(
        &import(&site, &flows(0..10), "--on-overlap keep").unwrap(),
        "local",
        "00:00:00",
        "00:00:09",
    );
    assert_eq!(count(&site, "flow"), 310);
}

#[test]
fn the_same_readings_are_refused_under_another_period_or_with_a_value_corrected() {
    let site = site();
    import(&site, &flows(0..200), "").unwrap();
    let corrected = flows(0..200).replace(",p1,0\n", ",p1,0.5\n");
    assert_names(&import(&site, &corrected, "").unwrap_err(), "local", "00:00:00", "00:03:19");
    for period in ["10s", "1h"] {
        site.write("policy.toml", POLICY.replace("1m", period));
        assert_names(&import(&site, &flows(0..200), "").unwrap_err(), "local", "00:00:00", "00:03:19");
    }
    assert_eq!(count(&site, "flow"), 200);
}

#[test]
fn other_devices_other_measures_and_adjacent_files_are_no_overlap() {
    let site = site();
    let files = [
        flows(20..90),
        flows(90..100),
        flows(0..20),
        rows("p2", "flow", 0..100, 0),
        rows("p1", "level", 0..100, 0),
    ];
    site.edit("policy.toml", "flow = 3", "'*' = 3");
    for file in &files {
        assert_eq!(import(&site, file, "").unwrap(), "");
    }
    // Exports that include both of their ends share a row.
    assert_names(&import(&site, &flows(99..120), "").unwrap_err(), "local", "00:01:39", "00:01:39");

    for column in ["a", "b"] {
        site.write("policy.toml", format!("include = ['{column}']\n{}", POLICY.replace("flow", column)));
        assert_eq!(import(&site, &format!("time,device,a,b\n{START},p1,1,2\n"), "").unwrap(), "");
    }
    assert_eq!(["flow", "level", "a", "b"].map(|measure| count(&site, measure)), [200, 100, 1, 1]);
}

#[test]
fn a_file_that_names_no_gateway_is_compared_with_readings_that_came_live() {
    let site = site();
    site.write("data.csv", flows(0..90));
    let services = (site.central(), site.gateway());
    site.replay("data.csv", "max").finish();
    services.1.stop();
    site.await_value("SELECT count(*) FROM pump", 90);

    for options in ["", "--gateway site-1"] {
        assert_names(&import(&site, &flows(0..150), options).unwrap_err(), "site-1", "00:00:00", "00:01:29");
    }
    import(&site, &flows(0..150), "--on-overlap skip").unwrap();
    assert_exact(&site, &[], "pump", &flows(0..150));
}

#[test]
fn a_second_site_with_the_same_device_names_is_stored_with_a_note() {
    let site = site();
    import(&site, &flows(0..90), "--gateway north").unwrap();
    assert_names(&import(&site, &flows(0..90), "--gateway south").unwrap(), "north", "00:00:00", "00:01:29");
    assert_names(&import(&site, &flows(0..90), "").unwrap_err(), "south", "00:00:00", "00:01:29");
    // Other values may be a corrected export of either site's readings.
    let corrected = rows("p1", "flow", 0..90, 5);
    assert_names(&import(&site, &corrected, "").unwrap_err(), "north", "00:00:00", "00:01:29");
    assert_eq!(count(&site, "flow"), 180);
}

#[test]
fn devices_are_told_apart_by_all_their_dimensions_and_text_overlaps_as_numbers_do() {
    let site = site();
    site.write("policy.toml", "name = 'pump'\ntopic = 'sdm/{zone}/{device}'\nperiod = '1m'\n");
    let states = |zone: &str, seconds: Range<i64>| {
        let rows = seconds.map(|second| format!("{},{zone},p1,running\n", START + second));
        format!("time,zone,device,state\n{}", rows.collect::<String>())
    };
    import(&site, &states("east", 0..10), "").unwrap();
    assert_eq!(import(&site, &states("west", 0..10), "").unwrap(), "");
    let refusal = import(&site, &states("east", 5..20), "").unwrap_err();
    assert!(refusal.contains("device p1, zone east, gateway local"), "{refusal}");
    import(&site, &states("east", 5..20), "--on-overlap skip").unwrap();
    assert_eq!(count(&site, "state"), 30);
}

#[test]
fn files_of_frames_are_compared_with_the_store_and_with_each_other() {
    let site = site();
    let frames = |name: &str, data: String| {
        site.write("data.csv", data);
        site.weir(&format!("simulate data.csv --policy policy.toml --frames {name}"));
        std::fs::read(site.path(name)).unwrap()
    };
    let both = [frames("short.cbor", flows(0..90)), frames("long.cbor", flows(30..200))].concat();
    site.write("both.cbor", both);
    site.edit("policy.toml", "1m", "10s");
    frames("finer.cbor", flows(0..90));

    assert_names(&run(&site, "ingest both.cbor").unwrap_err(), "local", "00:00:30", "00:01:29");
    for _ in 0..2 {
        assert_eq!(run(&site, "ingest short.cbor").unwrap(), "");
    }
    assert_names(&run(&site, "ingest long.cbor").unwrap_err(), "local", "00:00:30", "00:01:29");
    assert_names(&run(&site, "ingest finer.cbor").unwrap_err(), "local", "00:00:00", "00:01:29");
    assert_eq!(count(&site, "flow"), 90);
    run(&site, "ingest long.cbor --on-overlap keep").unwrap();
    assert_eq!(count(&site, "flow"), 260);
}

#[test]
fn readings_that_retention_has_rolled_into_a_day_still_overlap() {
    let site = site();
    import(&site, &flows(0..200), "").unwrap();
    let store = match site.db.starts_with("postgres") {
        true => weir_testkit::central::open_store(&site.db),
        false => Store::open(&site.path(&site.db)).unwrap(),
    };
    let retention: Retention = toml::from_str("items = '1d'\ntotals = '2d'\nhourly = '3d'").unwrap();
    while store.write(|tx| repository::retention::run_step(tx, &retention, weir_service::now())).unwrap() {}

    import(&site, &flows(0..200), "").unwrap();
    assert_names(&import(&site, &flows(150..300), "").unwrap_err(), "local", "00:02:30", "00:03:19");
    import(&site, &flows(150..300), "--on-overlap skip").unwrap();
    assert_exact(&site, &["--db", &site.db], "pump", &flows(0..300));
}

#[test]
fn what_cannot_be_skipped_cleanly_is_refused() {
    let site = site();
    import(&site, &flows(0..2), "").unwrap();
    let wider = format!("time,device,flow,level\n{START},p1,0,7\n");
    let refusal = import(&site, &wider, "--on-overlap skip").unwrap_err();
    assert_names(&refusal, "local", "00:00:00", "00:00:00");
    assert!(refusal.contains("cannot be skipped"), "{refusal}");
    assert_eq!(count(&site, "flow"), 2);
}
