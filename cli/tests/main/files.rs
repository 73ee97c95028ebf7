//! The commands that work on files.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame;
use weir_testkit::module;

use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, row_count};

fn simulated(frame_version: u32) -> (Site, String) {
    let (site, data) = (Site::new(POLICY), csv(2_000));
    site.write("data.csv", &data);
    let outputs = "--frames frames.cbor --db direct.db";
    site.weir(&format!("simulate data.csv --policy policy.toml --frame-version {frame_version} {outputs}"));
    (site, data)
}

fn split_frames(site: &Site) -> Vec<Vec<u8>> {
    let bytes = std::fs::read(site.path("frames.cbor")).unwrap();
    let mut rest = &bytes[..];
    let next = || {
        let whole = rest;
        ciborium::from_reader::<ciborium::Value, _>(&mut rest)
            .ok()
            .map(|_| whole[..whole.len() - rest.len()].to_vec())
    };
    std::iter::from_fn(next).collect()
}

fn ask(site: &Site, db: &str, sql: &str) -> Value {
    serde_json::from_str(&site.attempt("weir", &["query", "--db", db, "--format", "json", sql]).unwrap())
        .unwrap()
}

#[test]
fn frames_that_stand_alone_build_the_same_store_in_any_order_and_any_number_of_times() {
    let (site, data) = simulated(1);
    assert_exact(&site, &["--db", "direct.db"], "pump", &data);
    let mut frames = split_frames(&site);
    frames.extend(frames.clone());
    fastrand::Rng::with_seed(1).shuffle(&mut frames);
    site.write("shuffled.cbor", frames.concat());
    site.weir("ingest shuffled.cbor --db shuffled.db");
    site.weir("simulate data.csv --policy policy.toml --frame-version 1 --db shuffled.db");
    let sql = "SELECT device, time_bucket('300ms', time), count(*), avg(flow), max(voltage) FROM pump GROUP BY 1, 2";
    assert_eq!(ask(&site, "shuffled.db", sql), ask(&site, "direct.db", sql));
    assert_eq!(ask(&site, "shuffled.db", sql)["complete"], true);
    assert_eq!(
        site.weir("inspect frames.cbor")
            .lines()
            .filter(|line| serde_json::from_str::<Value>(line).is_ok())
            .count(),
        frames.len() / 2
    );
}

#[test]
fn chained_frames_are_smaller_and_hold_the_same_readings() {
    let ((chained, data), (alone, _)) = (simulated(2), simulated(1));
    let frames = split_frames(&chained);
    assert!(frames.iter().all(|bytes| frame::chain_link(bytes).is_some()));
    assert!(split_frames(&alone).iter().all(|bytes| frame::version(bytes) == Some(1)));
    assert!(frames.concat().len() < split_frames(&alone).concat().len());
    assert_eq!(chained.weir("inspect frames.cbor"), alone.weir("inspect frames.cbor"));

    let report = chained.weir("simulate data.csv --policy policy.toml --format json");
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["frame_bytes"], frames.concat().len());
    chained.weir("ingest frames.cbor --db ingested.db");
    assert_exact(&chained, &["--db", "ingested.db"], "pump", &data);

    chained.write("gap.cbor", [&frames[..3], &frames[4..]].concat().concat());
    let refusal = chained.refusal("inspect gap.cbor");
    assert!(refusal.contains("frame 4") && refusal.contains("does not follow"), "{refusal}");
}

#[test]
fn chained_frames_can_be_ingested_twice_and_in_parts_and_a_missing_one_is_named() {
    let (site, data) = simulated(2);
    let frames = split_frames(&site);
    site.write("start.cbor", frames[..12].concat());
    site.write("end.cbor", frames[12..].concat());
    site.write("gap.cbor", [&frames[..12], &frames[13..]].concat().concat());
    for file in ["start", "end", "end", "frames", "start"] {
        site.weir(&format!("ingest {file}.cbor --db parts.db"));
    }
    assert_exact(&site, &["--db", "parts.db"], "pump", &data);

    let refusal = site.refusal("ingest gap.cbor --db gap.db");
    assert!(refusal.contains("frame 13") && refusal.contains("weir simulate --frame-version 1"), "{refusal}");
    assert_eq!(ask(&site, "gap.db", "SELECT count(*) FROM pump")["complete"], false);
    site.weir("ingest end.cbor --db gap.db");
    assert_exact(&site, &["--db", "gap.db"], "pump", &data);
}

#[test]
fn a_missing_frame_makes_the_answer_incomplete_until_it_comes() {
    let (site, data) = simulated(1);
    let mut frames = split_frames(&site);
    site.write("one.cbor", frames.remove(12));
    site.write("rest.cbor", frames.concat());
    site.weir("ingest rest.cbor --db parts.db");
    assert_eq!(ask(&site, "parts.db", "SELECT count(*) FROM pump")["complete"], false);
    site.weir("ingest one.cbor --db parts.db");
    let answer = ask(&site, "parts.db", "SELECT count(*) FROM pump");
    assert_eq!((&answer["complete"], &answer["rows"][0][0]["low"]), (&true.into(), &row_count(&data).into()));
}

#[test]
fn rows_in_any_order_and_a_file_saved_on_windows_give_the_same_report() {
    let (site, data) = (Site::new(POLICY), csv(60_000));
    let report = |file: &str| {
        serde_json::from_str::<Value>(
            &site.weir(&format!("simulate {file} --policy policy.toml --format json")),
        )
        .unwrap()
    };
    site.write("data.csv", &data);
    let clean = report("data.csv");
    assert!((0.5..=1.0).contains(&clean["measures"]["flow"]["worst_error"].as_f64().unwrap()), "{clean}");
    assert_eq!(clean["measures"]["starts"]["worst_error"], 0.0);
    assert!(clean["bytes"]["weir"].as_u64() < clean["bytes"]["compressed_batches"].as_u64());

    let mut lines: Vec<_> = data
        .lines()
        .map(|line| {
            line.replace(',', ";").replace('.', ",").replacen(
                ",",
                ".",
                usize::from(line.find('.') < line.find(',')),
            )
        })
        .collect();
    fastrand::Rng::with_seed(1).shuffle(&mut lines[1..]);
    site.write("saved.csv", format!("\u{feff}{}", lines.join("\r\n")));
    site.write("policy.toml", format!("\u{feff}{}", POLICY.replace('\n', "\r\n")));
    let saved = report("saved.csv");
    assert_eq!((&saved["measures"], &saved["bytes"]["weir"]), (&clean["measures"], &clean["bytes"]["weir"]));
}

#[test]
fn bad_input_is_refused_with_its_cause_and_remedy() {
    let (site, _) = simulated(2);
    let mut frames = split_frames(&site);
    site.write("short.cbor", &frames.concat()[..700]);
    frames[3][20] ^= 4;
    site.write("flipped.cbor", frames.concat());
    site.write("typo.toml", POLICY.replace("period", "perid"));
    site.write("other.toml", POLICY.replace("flow = 1", "flow = 5").replace("1s", "2s"));
    site.write("bad.csv", "time,device,flow\n2024-05-01T00:00:00Z,a,1\n2024-13-45T00:00:00Z,a,2\n");
    for (line, words) in [
        ("ingest flipped.cbor --db new.db", ["frame 4", "damaged"]),
        ("ingest short.cbor --db new.db", ["cut short", "copy the file again"]),
        ("inspect data.csv", ["frame 1", "data.csv"]),
        ("ingest frames.cbor --db data.csv", ["data.csv", "not a database"]),
        ("simulate data.csv --policy typo.toml", ["perid", "period"]),
        ("simulate bad.csv --policy policy.toml", ["line 3", "2024-13-45T00:00:00Z"]),
        ("simulate data.csv --policy other.toml --db direct.db", ["another policy", "--db"]),
        ("query --db none.db SELECT", ["no store", "weir ingest"]),
        ("status", ["cannot reach central", "--url"]),
    ] {
        let refusal = site.refusal(line);
        assert!(words.iter().all(|word| refusal.contains(word)), "{line}: {refusal}");
    }
    for (sql, words) in [
        ("SELECT count(*) FROM pumps", ["pumps", "pump"]),
        ("SELECT avg(flw) FROM pump", ["flw", "flow"]),
        ("DELETE FROM pump", ["DELETE", "SELECT"]),
    ] {
        let refusal = site.attempt("weir", &["query", "--db", "direct.db", sql]).unwrap_err();
        assert!(words.iter().all(|word| refusal.contains(word)), "{sql}: {refusal}");
    }
    site.edit("gateway.toml", "listen", "lisen");
    let refusal = site.attempt("weir-gateway", &["--config", "gateway.toml"]).unwrap_err();
    assert!(["line 5", "lisen", "listen"].iter().all(|word| refusal.contains(word)), "{refusal}");
    let _taken = std::net::TcpListener::bind(("127.0.0.1", site.broker)).unwrap();
    assert!(site.refusal("central --config central.toml").contains("give broker.listen another port"));
}

#[test]
fn odd_names_can_be_queried_and_stay_text() {
    let site = Site::new("name = 'Süd 1.2'\ntopic = 'a/{room name}'\n");
    site.write("capture.jsonl", r#"{"topic": "a/=1+1'; DROP TABLE total; --", "payload": "{\"Pump/Drück\": 2, \"a\": {\"b c\": 3}}", "arrival": "2026-03-10T09:00:00Z"}"#);
    site.weir("simulate capture.jsonl --policy policy.toml --db odd.db");
    let sql = r#"SELECT "room name", sum("Pump/Drück"), sum("a.b c") FROM "Süd 1.2" GROUP BY 1"#;
    let row = &ask(&site, "odd.db", sql)["rows"][0];
    assert_eq!(
        (&row[0], &row[1]["value"], &row[2]["value"]),
        (&"=1+1'; DROP TABLE total; --".into(), &2.into(), &3.into())
    );
    let exported = site.attempt("weir", &["query", "--db", "odd.db", "--format", "csv", sql]).unwrap();
    assert!(exported.lines().nth(1).unwrap().trim_start_matches('"').starts_with("'=1+1"), "{exported}");
}

#[test]
fn a_static_tables_dates_compare_as_dates_once_their_order_is_settled() {
    let site = Site::new(POLICY);
    site.write("sites.csv", "device;serviced\np1;05/11/2023\np2;01/02/2026\np3;12/12/2024\n");
    let refusal = site.refusal("table import sites.csv --db sites.db");
    let option = refusal.lines().find(|line| line.contains("dmy")).unwrap_or_else(|| panic!("{refusal}"));
    assert_eq!(option.trim(), r#"--set 'csv.date_order = "dmy"'"#);
    let import = ["table", "import", "sites.csv", "--db", "sites.db", "--set", r#"csv.date_order = "dmy""#];
    site.attempt("weir", &import).unwrap();
    let sql = "SELECT device FROM sites WHERE serviced > '2023-06-01' AND serviced < '2025-01-01' ORDER BY 1";
    assert_eq!(ask(&site, "sites.db", sql)["rows"], serde_json::json!([["p1"], ["p3"]]));
}

#[derive(Deserialize)]
struct Reading {
    time: Option<String>,
    values: BTreeMap<String, Box<RawValue>>,
    states: BTreeMap<String, String>,
}

fn comparable(list: &str) -> Vec<impl Ord + std::fmt::Debug + use<>> {
    let readings = serde_json::from_str::<Vec<Reading>>(list)
        .unwrap()
        .into_iter()
        .filter(|reading| !reading.values.is_empty() || !reading.states.is_empty());
    let mut readings: Vec<_> = readings
        .map(|Reading { time, values, states }| {
            let values: Vec<(_, Decimal)> =
                values.into_iter().map(|(name, number)| (name, number.get().parse().unwrap())).collect();
            (time.unwrap_or("2026-03-10T09:00:00Z".into()), values, states)
        })
        .collect();
    readings.sort();
    readings
}

#[test]
fn every_payload_case_passes_through_the_module_in_wasmtime() {
    type Object = BTreeMap<String, Box<RawValue>>;
    let mut by_policy = BTreeMap::<String, Vec<&str>>::new();
    for line in include_str!("../../../relay-wasm/tests/cases/payloads.jsonl").lines() {
        by_policy
            .entry(serde_json::from_str::<Value>(line).unwrap()["policy"].as_str().unwrap_or_default().into())
            .or_default()
            .push(line);
    }
    let (site, mut passed) = (Site::new(""), 0);
    for (policy, lines) in by_policy {
        site.write("cases.jsonl", lines.join("\n"));
        site.write("policy.toml", format!("name = 'cases'\ntopic = '#'\n{policy}"));
        let printed = site.weir(if policy.is_empty() {
            "decode cases.jsonl"
        } else {
            "decode cases.jsonl --policy policy.toml"
        });
        for (line, printed) in lines.iter().zip(printed.lines()) {
            let [case, printed]: [Object; 2] =
                [line, printed].map(|text| serde_json::from_str(text).unwrap());
            match case["expect"].get() {
                expected if expected.starts_with("{\"reject\"") => {
                    assert!(printed.contains_key("rejected"), "{line}")
                }
                expected if expected.starts_with('[') => {
                    assert_eq!(comparable(printed["readings"].get()), comparable(expected), "{line}")
                }
                expected => assert_eq!(
                    comparable(printed["readings"].get()),
                    comparable(&format!("[{expected}]")),
                    "{line}"
                ),
            }
            passed += 1;
        }
    }
    assert_eq!(passed, 45);
}

#[test]
fn a_custom_relay_reads_what_the_built_in_one_cannot() {
    let site = Site::new("");
    site.write("capture.jsonl", r#"{"topic": "wells/7", "payload_hex": "f54c69afd7b4003c058cff9c4c"}"#);
    assert!(site.weir("decode capture.jsonl").contains("rejected"));
    let printed = site
        .attempt("weir", &["decode", "capture.jsonl", "--module", module("custom_relay").to_str().unwrap()])
        .unwrap();
    assert!(printed.contains("\"level\":1.42"), "{printed}");
}

#[test]
fn the_config_files_in_the_docs_are_valid() {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
    let pages = docs.flatten().filter_map(|page| std::fs::read_to_string(page.path()).ok());
    let (folder, mut checked) = (std::path::Path::new(""), 0);
    for page in pages.chain([include_str!("../../../README.md").into()]) {
        for (kind, text) in page.split("```").filter_map(|block| block.split_once('\n')) {
            match kind {
                "toml gateway" => drop(weir_gateway::config::Config::parse(text, folder).unwrap()),
                "toml central" => drop(weir_central::config::Config::parse(text, folder).unwrap()),
                _ => continue,
            }
            checked += 1;
        }
    }
    assert!(checked >= 4);
}
