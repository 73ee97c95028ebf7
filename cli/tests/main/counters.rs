//! Counters across periods, runs and files.

use serde_json::Value;
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;

use crate::support::Site;

const POLICY: &str = "name = 'meter'\ntopic = 'm/{device}'\ncounters.total = {}\n";

/// Imports readings that are a minute apart, the first of them at a minute past nine.
fn import(site: &Site, first_minute: usize, totals: &[&str]) {
    let line = |(minute, total)| format!("2026-03-10T09:{minute:02}:00Z,a,{total}\n");
    let lines: String = (first_minute..).zip(totals).map(line).collect();
    site.write("meter.csv", format!("time,device,total\n{lines}"));
    site.weir("simulate meter.csv --policy policy.toml --db out.db");
}

/// The ends of the interval of the stored increase.
fn increase(site: &Site) -> [f64; 2] {
    let query = ["query", "--db", "out.db", "--format", "json", "SELECT increase(total) FROM meter"];
    let answer: Value = serde_json::from_str(&site.attempt("weir", &query).unwrap()).unwrap();
    ["low", "high"].map(|end| answer["rows"][0][0][end].as_f64().unwrap())
}

#[test]
fn files_join_in_whatever_order_they_are_imported() {
    let site = Site::new(POLICY);
    import(&site, 30, &["5000", "5010"]);
    import(&site, 0, &["100", "110"]);
    assert_eq!(increase(&site), [4910.0; 2]);
}

#[test]
fn a_dip_or_a_long_zero_is_no_reset() {
    let cases: [(&[&str], f64); 2] = [
        (&["20400.25", "20400.5", "20400.46", "20400.6", "20401"], 0.75),
        (&["7300", "7301.5", "0", "0", "0", "0", "0", "7302", "7303"], 3.0),
    ];
    for manner in ["", "period = '1h'\ntolerance.total = 5"] {
        for (totals, truth) in cases {
            let site = Site::new(&format!("{POLICY}{manner}"));
            import(&site, 0, totals);
            assert_eq!(increase(&site), [truth; 2], "{manner} {totals:?}");
        }
    }
}

#[test]
fn a_counter_wraps_while_its_box_is_replaced() {
    let site =
        Site::new("name = 'meter'\ntopic = 'm/{device}'\nperiod = '1s'\ncounters.total.rollover = 65536\n");
    let _central = site.central();
    for (totals, count) in [([65_490, 65_500], 2), ([10, 12], 4)] {
        let gateway = site.gateway();
        publish(site.local, &totals.map(|total| Publication::new("m/a", format!("{{\"total\":{total}}}"))));
        site.await_value("SELECT count(total) FROM meter", count);
        gateway.stop();
        std::fs::remove_dir_all(site.path("gateway")).unwrap();
    }
    site.await_value("SELECT increase(total) FROM meter", 58);
    site.await_value("SELECT resets(total) FROM meter", 1);
}

#[test]
fn imported_files_are_judged_by_their_policy() {
    let cases = [
        (POLICY.replace("{}", "{ rollover = 1000 }"), 40.0),
        (format!("{POLICY}resets.total = 'never'"), 10.0),
    ];
    for (policy, truth) in cases {
        let site = Site::new(&policy);
        import(&site, 0, &["980", "990"]);
        import(&site, 30, &["10", "20"]);
        assert_eq!(increase(&site), [truth; 2], "{policy}");
    }
}
