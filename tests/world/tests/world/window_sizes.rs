//! Continuous queries that size their own windows.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_cdm::time::{self, SECOND, rfc3339};
use weir_central::features::continuous::{self, window_sizes};
use weir_central::features::queries::Snapshot;
use weir_central::repository;
use weir_world::{START, World, reading};

/// Sends one reading in each slide, and gives the new results by the seconds of their ends.
fn slides(world: &mut World, values: impl IntoIterator<Item = i64>) -> BTreeMap<i64, Value> {
    let mut results = BTreeMap::new();
    for value in values {
        world.publish(&[reading(0, world.now - 5 * SECOND, value, "")]);
        (0..10).for_each(|_| world.advance(SECOND));
        let (store, now) = (world.hub.store(), world.now);
        for query in repository::continuous::all(store)
            .unwrap()
            .iter()
            .filter(|query| window_sizes::needs_sizing(query, now))
        {
            let options = weir_query::Options::new(now);
            let measured =
                window_sizes::measure(&query.definition, &Snapshot::open(store, now).unwrap(), &options);
            store.write(|tx| window_sizes::record(tx, query, Ok(measured.unwrap()), now)).unwrap();
        }
        results.extend(world.answer_due().into_iter().map(|(end, result)| ((end - START) / SECOND, result)));
    }
    results
}

#[test]
fn a_window_grows_with_noise_shrinks_with_calm_and_keeps_its_length_when_revised() {
    let mut world = World::started(1);
    world.advance(time::floor(world.now, 10 * SECOND) + 16 * SECOND - world.now);
    world.register(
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
    assert!(world.hub.store().write(|tx| continuous::plan(tx, world.now)).unwrap().is_empty());
}
