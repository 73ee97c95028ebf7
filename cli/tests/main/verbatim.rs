//! A verbatim stream, from the device's message to the output of `weir query`.

use serde_json::json;
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;

use crate::support::Site;

const POLICY: &str =
    "name = 'events'\ntopic = 'events/{device}'\nformat = 'verbatim'\npriority = 'critical'\nperiod = '1d'\n";

#[test]
fn critical_payloads_are_listed_untouched_long_before_their_period_ends() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    let configuration: String = (0..10_000).map(|key| format!("key_{key} = \"é\"\r\n")).collect();
    let texts = ["door, \"front\"", "door, \"front\"", "", " 1.50 ", &configuration];
    let mut messages: Vec<_> =
        texts.iter().map(|&text| Publication::new("events/a", text.to_owned())).collect();
    messages.push(Publication::new("events/a", vec![0xFF_u8, 0]));
    publish(site.local, &messages);
    site.await_value("SELECT count(*) FROM events", 6);

    let mut expected: Vec<_> = texts.iter().map(|text| json!([text, null])).collect();
    expected.push(json!([null, "ff00"]));
    assert!(site.try_query("SELECT payload, payload_hex FROM events").unwrap()["rows"] == json!(expected));
    let doors = "SELECT payload FROM events WHERE payload LIKE 'door%'";
    let csv = site.attempt("weir", &["query", "--format", "csv", doors]).unwrap();
    assert_eq!(csv.lines().collect::<Vec<_>>(), ["payload", r#""door, ""front""""#, r#""door, ""front""""#]);
}
