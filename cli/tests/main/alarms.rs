//! An alarm on its way from a device to `results/` and to `weir alarms`.

use serde_json::json;
use weir_mqtt::Publication;
use weir_testkit::mqtt::{publish, subscribe};
use weir_testkit::{PATIENCE, until};

use crate::support::Site;

const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '15m'\ntolerance.v = 3\n";
const RULE: &str = "[[alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100\nhold = '1s'";

#[test]
fn an_alarm_reaches_results_long_before_its_period_ends() {
    let site = Site::new(&POLICY.replace("15m", "31d"));
    site.write("gateway.toml", site.read("gateway.toml") + &RULE.replace("[[", "[[stream."));
    let _services = [site.central(), site.gateway()];
    let alarms = subscribe(site.broker, "results/high");
    publish(site.local, &[Publication::new("s/<b>", r#"{"v": 100.25}"#)]);
    let (_, alarm) = alarms.recv_timeout(PATIENCE).unwrap();
    assert_eq!(
        [&alarm["value"], &alarm["gateway"], &alarm["dimensions"]["device"]],
        [&json!(100.25), &json!("site-1"), &json!("<b>")]
    );
    until("it is listed", || {
        site.weir("alarms").contains("high raised at site-1 s device=<b>: v is 100.25 (limit > 100)")
    });
    assert_eq!(site.status()["streams"][0]["frames"], 0);
}
