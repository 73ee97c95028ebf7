//! `weir eval`, which starts its own central and gateway.

use serde_json::{Value, json};

use crate::support::Site;
use crate::support::readings::POLICY;

#[test]
fn every_rate_is_measured_and_every_message_accounted_for() {
    let site = Site::new(POLICY);
    let line =
        "eval --rates 1,200 --duration 2s --period 1s --lag 1m --scratch-dir . --plot e.svg --format json";
    let report: Value = serde_json::from_str(&site.weir(line)).unwrap();
    let steps = report["steps"].as_array().unwrap();
    assert_eq!(steps.iter().map(|step| &step["rate"]).collect::<Vec<_>>(), [1, 200]);
    for step in steps {
        let number = |key: &str| step[key].as_f64().unwrap();
        assert!((1.0..=2.0 * number("rate")).contains(&number("sent")), "{step}");
        assert!(number("avg_lat_seconds") > 0.0 && number("gateway_memory") > 1e6, "{step}");
    }
    let sent = json!(steps.iter().map(|step| step["sent"].as_u64().unwrap()).sum::<u64>());
    assert_eq!([&report["sent"], &report["stored"], &report["ledger"]["counted"]], [&sent; 3]);
    assert!(site.read("e.svg").contains("AvgLat"));
    let names = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.into_iter().all(|name| !name.to_string_lossy().starts_with("weir-eval")));

    assert!(site.refusal("eval --cpu lots").contains("lots"));
    assert!(site.refusal("eval --gateway-program ./absent").contains("cannot run ./absent"));
}
