//! `weir tune`, on files whose answers can be worked out by hand.

use serde_json::{Value, json};

use crate::support::Site;
use crate::support::readings::{POLICY, csv};

/// A reading a second for two minutes: 0, 0, 0, 8 over and over.
fn pulses() -> Site {
    let site = Site::new("name = 's'\ntopic = 's/{device}'\nperiod = '8s'\n[tolerance]\nx = 50\n");
    let rows = (0..120)
        .map(|second| format!("{},=<a>&,{}\n", 1_700_000_000 + second, 8 * i32::from(second % 4 == 3)));
    site.write("data.csv", format!("time,device,x\n{}", rows.collect::<String>()));
    site
}

fn tune(site: &Site, line: &str, sql: &str) -> Result<String, String> {
    let words = line.split(' ').chain(["data.csv", "--policy", "policy.toml", sql]);
    site.attempt(
        "weir",
        &["tune"].into_iter().chain(words).filter(|word| !word.is_empty()).collect::<Vec<_>>(),
    )
}

fn report(site: &Site, line: &str, sql: &str) -> Value {
    serde_json::from_str(&tune(site, &format!("{line} --format json"), sql).unwrap()).unwrap()
}

#[test]
fn the_smallest_window_is_the_first_that_always_holds_a_pulse() {
    let (site, sql) = (pulses(), "SELECT device, max(x) FROM s GROUP BY device");
    let found = report(&site, "window --max-distance 1 --slide 1s --plot w.svg", sql);
    // From the first pulse on, 29 times over, a window of 1 misses it three seconds in four.
    let sums = [0, 1, 2, 3].map(|index| (found["distances"][index].as_f64().unwrap() * 120.0).round());
    assert_eq!(sums, [3, 2, 1, 0].map(|misses| f64::from(8 * 29 * misses)));
    let summary = ["window", "window_rows", "history_rows"].map(|key| found[key].clone());
    assert_eq!(summary, [json!("4s"), json!(4), json!(120)]);
    let plot = site.read("w.svg");
    assert!(plot.contains("=&lt;a&gt;&amp; max(x)") && plot.contains("window 4s"), "{plot}");
    let text = tune(&site, "window --epsilon 1 --slide 1s", sql).unwrap();
    assert!(text.contains("The smallest window within 1 is 4s"), "{text}");

    // A store has merged the pulses away, but each period's total still has one.
    site.weir("simulate data.csv --policy policy.toml --db s.db");
    let stored =
        site.attempt("weir", &["tune", "window", "s.db", "--epsilon", "1", "--slide", "8s", sql]).unwrap();
    assert!(
        stored.contains("within 1 is 8s, with a slide of 8s. It holds at most 8 of the 120 rows"),
        "{stored}"
    );

    for (line, sql, cause) in [
        ("window --max-distance 0", sql, "must be above 0"),
        ("window --max-distance 1 --slide 1ms", sql, "choose a longer step"),
        ("window --max-distance 1", "SELECT avg(x) FROM s WHERE x > 9", "selects no readings"),
        ("window --max-distance 1", "SELECT avg(y) FROM s", "there is no column \"y\""),
        ("sieve --max-distance 1 --slide 1h", sql, "up to the window"),
    ] {
        let error = tune(&site, line, sql).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_largest_sieve_is_exported() {
    let site = pulses();
    let found = report(&site, "sieve --max-distance 1 --out set.csv", "SELECT avg(x) FROM s");
    // Of a window's eight readings, k = 3 keeps 0, 8, 0 and k = 7 keeps 0, 8. The others see no pulse.
    assert_eq!(found["distances"].as_array().unwrap()[..2], [json!(0.0), json!(2.0)]);
    assert_eq!((&found["k"], &found["safe_k"]), (&json!(3), &json!(1)));
    assert_eq!(found["rows"], json!([120, 60, 45, 30, 30, 30, 30, 15]));
    let set = site.read("set.csv");
    let window = "1,2023-11-14T22:13:20Z,2023-11-14T22:13:28Z,2023-11-14T22:13";
    let start =
        format!("window,window_from,window_to,time,device,x\n{window}:20Z,'=<a>&,0\n{window}:23Z,'=<a>&,8\n");
    assert!(set.starts_with(&start) && set.lines().count() == 46, "{set}");
}

#[test]
fn the_policy_for_a_budget_fits_it_when_it_is_simulated() {
    let site = Site::new(POLICY);
    site.write("data.csv", csv(1_200));
    let billed = |policy: &str| {
        let report = site.weir(&format!("simulate data.csv --policy {policy} --format json"));
        serde_json::from_str::<Value>(&report).unwrap()["bytes"]["weir_billed"].as_u64().unwrap()
    };
    let own = billed("policy.toml");
    // The file has twelve seconds of readings, so periods of up to 3s fill it as they would a month.
    let line =
        |bytes: u64, more: &str| format!("tolerance --budget {}/day --out fit.toml{more}", bytes * 7_200);

    let found = report(&site, &line(own * 95 / 100, " --plot t.svg"), "");
    let (curve, fit) = (found["curve"].as_array().unwrap(), &found["budget"]["fitting"][0]);
    assert_eq!(
        (&found["budget"]["allowed_bytes"], &curve[2]["billed_bytes"]),
        (&json!(own * 95 / 100), &json!(own))
    );
    for (trial, tolerance) in curve.iter().zip([0.25, 0.5, 1.0, 2.0]) {
        assert!(
            (tolerance / 2.0..=tolerance).contains(&trial["worst_errors"]["flow"].as_f64().unwrap()),
            "{trial}"
        );
    }
    assert_eq!((&fit["period"], &fit["billed_bytes"]), (&json!("1s"), &json!(billed("fit.toml"))));
    assert!((own * 85 / 100..=own * 95 / 100).contains(&billed("fit.toml")));
    assert!(site.read("t.svg").contains("budget"));

    // No tolerance makes up for what each frame costs.
    report(&site, &line(own / 2, ""), "");
    assert!(billed("fit.toml") <= own / 2 && !site.read("fit.toml").contains("coarseness"));
    let error = tune(&site, &line(own / 10, " --max-period 2s"), "").unwrap_err();
    assert!(error.contains("nothing fits: even totals alone every 2s"), "{error}");
}
