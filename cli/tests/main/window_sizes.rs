//! Continuous queries that size their own windows.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_cdm::time::{self, SECOND, rfc3339};
use weir_central::{continuous, window_sizes};
use weir_mqtt::Publication;

use crate::standing::{answer_due, register};
use crate::support::readings::POLICY;
use crate::support::{Site, eventually, http, publish};
use crate::world::{START, World, reading};

/// Sends one reading in each slide, and gives the new results by the seconds of their ends.
fn slides(world: &mut World, values: impl IntoIterator<Item = i64>) -> BTreeMap<i64, Value> {
    let mut results = BTreeMap::new();
    for value in values {
        world.publish(&[reading(0, world.now - 5 * SECOND, value, "")]);
        (0..10).for_each(|_| world.advance(SECOND));
        let (store, now) = (world.hub.store(), world.now);
        for query in store.standing().unwrap().iter().filter(|query| query.needs_sizing(now)) {
            let options = weir_query::Options::new(now);
            let measured = window_sizes::measure(&query.definition, &store.snapshot(now).unwrap(), &options);
            store.write(|tables| window_sizes::record(tables, query, Ok(measured.unwrap()), now)).unwrap();
        }
        results.extend(answer_due(world).into_iter().map(|(end, result)| ((end - START) / SECOND, result)));
    }
    results
}

#[test]
fn a_window_grows_with_noise_shrinks_with_calm_and_keeps_its_length_when_revised() {
    let mut world = World::started(1);
    world.advance(time::floor(world.now, 10 * SECOND) + 16 * SECOND - world.now);
    register(
        &world,
        json!({"sql": "SELECT avg(v) FROM s", "window": "auto", "slide": "10s", "max_distance": 20}),
    );
    let sizing = |results: &BTreeMap<i64, Value>| results.last_key_value().unwrap().1["sizing"].clone();

    let calm = slides(&mut world, [0; 10]);
    assert_eq!(
        sizing(&calm),
        json!({"window": "10s", "distance": 0.0, "met": true, "window_rows": 1, "history_rows": 10, "memory_saved": 0.9})
    );
    // One reading is 90 off, and any two in a row cancel.
    let noisy = slides(&mut world, [90, -90].repeat(5));
    assert_eq!(sizing(&noisy)["window"], "20s");
    let (&long, result) = noisy.last_key_value().unwrap();
    assert_eq!(
        (&result["from"], &result["rows"][0][0]["value"]),
        (&json!(rfc3339(START + (long - 20) * SECOND)), &json!(0))
    );

    world.restart_central(world.hub.store().copy().unwrap());
    assert_eq!(sizing(&slides(&mut world, [0; 35]))["window"], "10s");

    world.publish(&[reading(0, START + (long - 15) * SECOND, 3, "")]);
    let revised = &slides(&mut world, [0, 0])[&long];
    assert_eq!((&revised["revision"], &revised["from"]), (&json!(1), &result["from"]));
    assert_eq!(revised["rows"][0][0]["value"], 1);
    assert!(world.hub.store().write(|tables| continuous::plan(tables, world.now)).unwrap().is_empty());
}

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
