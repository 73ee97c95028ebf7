//! The commands that steer a running gateway: continuous queries, pins and budgets.

use serde_json::Value;
use weir_mqtt::Publication;
use weir_testkit::mqtt::{publish, subscribe};
use weir_testkit::{PATIENCE, until};

use crate::support::Site;

#[test]
fn a_stricter_query_tightens_a_running_gateway_and_dropping_it_relaxes_it() {
    let site = Site::new("name = 'pump'\ntopic = 'pump'\nperiod = '15m'\ntolerance.flow = 50\n");
    let _services = [site.central(), site.gateway()];
    until("its columns are known", || site.try_query("SELECT flow FROM pump").is_some());
    let results = subscribe(site.broker, "results/fine");
    let add = [
        "continuous",
        "add",
        "fine",
        "SELECT median(flow) FROM pump",
        "--window=2s",
        "--delay=5s",
        "--precision=0.2",
    ];
    site.attempt("weir", &add).unwrap();
    let is_steered = |steered: bool| {
        let status = site.status();
        status["streams"][0]["steering"].is_object() == steered
            && status["steering_version"] == status["wanted_steering_version"]
    };
    until("the gateway is steered", || is_steered(true));
    assert!(site.weir("status").contains("steered  period 2s, flow within 0.1"));
    let flows = [1, 9, 2, 8, 4].map(|flow| Publication::new("pump", format!(r#"{{"flow": {flow}}}"#)));
    publish(site.local, &flows);
    let has_median = |result: &Value| result["complete"] == true && result["rows"][0][0].is_object();
    let result =
        std::iter::repeat_with(|| results.recv_timeout(PATIENCE).unwrap().1).find(has_median).unwrap();
    assert_eq!(result["precise"], true, "{result}");

    site.weir("policy pin pump --to all");
    until("the pin is in conflict", || site.weir("controller").contains("Conflict for fine at site-1"));
    site.weir("policy unpin pump --to site-1");
    until("the gateway is steered again", || is_steered(true));
    site.weir("continuous drop fine");
    until("the gateway is relaxed", || is_steered(false));
    assert!(
        site.weir("controller --gateway site-1")
            .contains("period 15m, from 2s (no query or budget calls for another)")
    );

    assert!(site.refusal("budget set 20MB --to site-1").contains("20MB/month"));
    assert!(site.refusal("budget set 20MB/month --to site-9").contains("site-9"));
    site.weir("budget set 20MB/month --to site-1");
    assert!(site.weir("status").contains("central gives it 20"));
    site.weir("budget unset --to all");
    assert!(!site.weir("status").contains("spent"));
}
