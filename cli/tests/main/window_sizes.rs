//! `--window auto` through the commands and the HTTP API.

use serde_json::json;
use weir_cdm::time::{self, SECOND, rfc3339};
use weir_mqtt::Publication;
use weir_testkit::eventually;
use weir_testkit::http::http;
use weir_testkit::mqtt::publish;

use crate::support::Site;
use crate::support::readings::POLICY;

#[test]
fn an_automatic_window_is_registered_and_reported_through_the_commands_and_the_api() {
    let site = Site::new(POLICY);
    let (_central, _gateway) = (site.central(), site.gateway());
    // Ten minutes of history, in which any three seconds in a row have the same mean.
    let start = time::floor(weir_service::now(), SECOND) - 600 * SECOND;
    let message = |second: i64| {
        let payload = json!({"time": rfc3339(start + second * SECOND), "flow": second % 3 * 10});
        Publication::new("sdm/pump/p1", payload.to_string())
    };
    publish(site.local, &(0..600).map(message).collect::<Vec<_>>());
    site.await_value("SELECT count(*) FROM pump", 600);

    let add = |sql: &str, options: &str| {
        site.attempt(
            "weir",
            &["continuous", "add", "q", sql].into_iter().chain(options.split(' ')).collect::<Vec<_>>(),
        )
    };
    let (sql, auto) = ("SELECT avg(flow) FROM pump", "--window auto --slide 1s --max-distance 0.5");
    for (sql, options, cause) in [
        (sql, "--window auto", "needs a max distance"),
        (sql, "--window 1m --max-distance 1", "is for the window \"auto\""),
        ("SELECT median(flow) FROM pump", auto, "sizing median is not supported"),
    ] {
        let error = add(sql, options).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    add(sql, auto).unwrap();
    let list = eventually("it is sized", || {
        Some(site.weir("continuous list")).filter(|list| list.contains("sized"))
    });
    assert!(
        list.contains("auto every 1s") && list.contains("sized to 3s") && list.contains("saves 99.5%"),
        "{list}"
    );
    assert!(
        http(site.http, "GET /api/v1/queries", "", "").1.contains(r#""window_rows":3,"history_rows":600"#)
    );
    site.spawn("weir", &["query", "--follow", "q"]).await_log("sized to 3s");
}
