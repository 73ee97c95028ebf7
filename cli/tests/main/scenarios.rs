//! The scenarios of `examples/`, run from a folder outside the checkout and held against the captures
//! of what their simulators sent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use weir_cdm::time::{SECOND, rfc3339};
use weir_testkit::eventually;
use weir_testkit::http::http;

use crate::support::{Process, Site};

fn start(name: &str) -> (Site, Process) {
    let site = Site::new("");
    let address = format!("127.0.0.1:{}", site.http);
    let demo = site.spawn("weir", &["demo", "--scenario", name, "--data-dir", ".", "--http", &address]);
    demo.await_log("$ weir continuous add");
    demo.await_log("SIMULATED");
    (site, demo)
}

struct Sent {
    levels: Vec<String>,
    second: i64,
    payload: Value,
}

fn history(site: &Site, folder: &str) -> Vec<Sent> {
    let sent = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let payload: Value = serde_json::from_str(line["payload"].as_str().unwrap()).unwrap();
        let levels = line["topic"].as_str().unwrap().split('/').map(String::from).collect();
        Sent { levels, second: payload["time"].as_i64().unwrap(), payload }
    };
    site.read(&format!("{folder}/history.jsonl")).lines().map(sent).collect()
}

/// A scenario's query, on the seconds before `end` alone.
fn ask_before(site: &Site, sql: &str, column: &str, end: i64) -> Value {
    let condition = format!("{column} < '{}'", rfc3339(end * SECOND));
    site.try_query(&sql.replace("BEFORE", &condition)).unwrap()
}

#[track_caller]
fn assert_holds(cell: &Value, truth: f64) {
    let (low, high) = (cell["low"].as_f64().unwrap(), cell["high"].as_f64().unwrap());
    assert!(low - 1e-9 <= truth && truth <= high + 1e-9, "{truth} is not in {cell}");
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Equation 1.4 for the worst of some series, each as its sum and count in every 30 s.
fn worst_distance(series: &BTreeMap<&str, Vec<(f64, f64)>>, size: usize) -> f64 {
    let average = |steps: &[(f64, f64)]| {
        steps.iter().map(|step| step.0).sum::<f64>() / steps.iter().map(|step| step.1).sum::<f64>()
    };
    let distance = |steps: &Vec<(f64, f64)>| {
        let ends = (1..=steps.len()).filter(|end| steps[end - 1].1 > 0.0);
        let apart =
            |end: usize| (average(&steps[..end]) - average(&steps[end.saturating_sub(size)..end])).abs();
        mean(&ends.map(apart).collect::<Vec<_>>())
    };
    series.values().map(distance).fold(0.0, f64::max)
}

#[test]
fn traffic_finds_the_windows_that_its_readme_gives() {
    const SEGMENTS: [&str; 5] = ["30", "40", "50", "60", "70"];
    let (site, demo) = start("traffic");
    let (sent, log, readme) = (history(&site, "traffic/xway-0"), demo.log(), site.read("traffic/README.md"));
    let mut found = log.lines().filter_map(|line| line.strip_prefix("The smallest window within "));
    for (measure, level, keys, epsilon) in
        [("cars", 2, SEGMENTS, 1.0), ("speed", 2, SEGMENTS, 1.0), ("toll", 1, ["0", "1", "2", "3", "4"], 0.1)]
    {
        let mut series = BTreeMap::from(keys.map(|key| (key, vec![(0.0, 0.0); 360])));
        for message in &sent {
            if let Some(value) = message.payload[measure].as_f64()
                && let Some(steps) = series.get_mut(message.levels[level].as_str())
            {
                let step = &mut steps[(message.second - sent[0].second) as usize / 30];
                *step = (step.0 + value, step.1 + 1.0);
            }
        }
        let sizes: Vec<usize> = (1..=360).collect();
        let seconds = 30 * sizes.iter().find(|size| worst_distance(&series, **size) < epsilon).unwrap();
        let window = weir_cdm::units::Span::from_nanos(seconds as i64 * SECOND);
        assert!(found.next().unwrap().starts_with(&format!("{epsilon} is {window},")), "{measure}: {window}");
        let row = readme.lines().find(|line| line.starts_with(&format!("| [`{measure}.sql`]"))).unwrap();
        assert!(row.replace(',', "").contains(&format!("| {seconds} s |")), "{row} is not {seconds}");
        assert!(site.read(&format!("traffic/{measure}.svg")).contains(&format!("window {window}")));
    }
    eventually("central sizes all three", || {
        (site.weir("continuous list").matches("sized to").count() == 3).then_some(())
    });
    demo.stop();
}

#[test]
fn the_cold_chain_reports_exactly_the_excursions_and_calls_its_webhook() {
    let (site, demo) = start("cold-chain");
    let limits = site.read("cold-chain/limits.csv");
    let limits: BTreeMap<_, _> = (limits.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()))
        .map(|cells| (cells[0], cells[2].parse::<f64>().unwrap()..=cells[3].parse().unwrap()))
        .collect();
    let (mut excursions, mut end) = (BTreeMap::<_, Vec<[f64; 3]>>::new(), 0);
    for van in ["cold-chain/van-1", "cold-chain/van-2"] {
        let mut place = [0.0; 2];
        for Sent { levels, second, payload } in history(&site, van) {
            end = second + 1;
            match payload["celsius"].as_f64() {
                None => place = ["lat", "lon"].map(|name| payload[name].as_f64().unwrap()),
                Some(celsius) if limits[levels[2].as_str()].contains(&celsius) => {}
                Some(celsius) => excursions
                    .entry((levels[2].clone(), second / 10))
                    .or_default()
                    .push([celsius, place[0], place[1]]),
            }
        }
    }
    let containers: BTreeSet<_> = excursions.keys().map(|(container, _)| container).collect();
    assert!((2..limits.len()).contains(&containers.len()), "some containers stay within their limits");

    let sql = site.read("cold-chain/excursion.sql").replace("WHERE", "AND BEFORE WHERE");
    let answer = ask_before(&site, &format!("{sql}, time_bucket('10s', t.time)"), "t.time", end);
    let rows = answer["rows"].as_array().unwrap();
    assert_eq!((rows.len(), &answer["possible"]), (excursions.len(), &Value::Null), "{answer}");
    for (row, ((container, _), readings)) in rows.iter().zip(&excursions) {
        let [celsius, lat, lon] =
            [0, 1, 2].map(|part| readings.iter().map(|reading| reading[part]).collect::<Vec<_>>());
        let [coldest, warmest] =
            [f64::min, f64::max].map(|pick| celsius.iter().copied().reduce(pick).unwrap());
        assert_eq!(row[0], **container);
        // Twice the tolerance, and for a place what a van drives in the 5 s for which a fix counts.
        let truths = [(coldest, 0.4), (warmest, 0.4), (mean(&lat), 0.002), (mean(&lon), 0.002)];
        for (cell, (truth, widest)) in row.as_array().unwrap()[2..].iter().zip(truths) {
            assert_holds(cell, truth);
            assert!(cell["high"].as_f64().unwrap() - cell["low"].as_f64().unwrap() <= widest + 1e-9, "{row}");
        }
    }

    // The history ends with a cooler out of order.
    let call = eventually("the webhook is called", || {
        Some(demo.log().split_once("The webhook is called for excursion")?.1.to_owned())
    });
    assert!(call.lines().any(|line| line.starts_with("c2") && line.contains("red cells")), "{call}");
    demo.stop();
}

#[test]
fn schools_register_and_their_readings_are_analysed_and_published() {
    let (site, demo) = start("schools");
    assert!(site.read("schools/river/credentials/gateway.pem").contains("CERTIFICATE"));
    let schools = ["hill", "north", "river"].map(|id| history(&site, &format!("schools/{id}")));
    let values = |sent: &[Sent], name: &str| {
        sent.iter().filter_map(|sent| sent.payload[name].as_f64()).collect::<Vec<_>>()
    };
    let sql = "SELECT avg(co2), avg(score) FROM classrooms WHERE BEFORE GROUP BY gateway";
    let answer = ask_before(&site, sql, "time", schools[0][0].second + 90 * 60);
    for (index, sent) in schools.iter().enumerate() {
        assert_holds(&answer["rows"][index][0], mean(&values(sent, "co2")));
        assert_holds(&answer["rows"][index][1], mean(&values(sent, "score")));
    }

    let (status, response) = http(site.http, "GET /api/v1/pages/schools", "", "");
    let page: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    let rows = page["answer"]["rows"].as_array().unwrap();
    assert_eq!((status, rows.len(), &rows[0][0]), (200, 3, &"Hill School".into()), "{page}");
    // The last hour holds the history's only quiz, and the next is ten minutes away.
    for (row, sent) in rows.iter().zip(&schools) {
        let score = mean(&values(sent, "score")).round();
        assert_eq!([&row[2]["low"], &row[2]["high"]].map(Value::as_f64), [Some(score); 2], "{page}");
    }

    let follower = site.spawn("weir", &["query", "--follow", "--format", "json", "stuffy"]);
    let result: Value = eventually("a result comes", || {
        follower.log().lines().find_map(|line| serde_json::from_str(line).ok())
    });
    let stuffy = result["rows"].as_array().unwrap();
    assert!(
        (1..12).contains(&stuffy.len()) && stuffy.iter().all(|row| row[2]["low"].as_f64() >= Some(1_000.0)),
        "{result}"
    );
    demo.stop();
}
