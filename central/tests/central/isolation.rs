//! One bad frame or failed change holds up nothing else.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use weir_cdm::time::{self, MILLISECOND, MINUTE, Time, rfc3339};
use weir_central::hub;
use weir_central::store::is_retryable;
use weir_mqtt::Publication;
use weir_mqtt::tls::{TlsFiles, TlsServer};
use weir_service::http::Limits;
use weir_service::now;
use weir_testkit::{PATIENCE, until};
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::{publish, subscribe};
use weir_world::{START, World};
use weir_testkit::{totals_of};

use crate::retention::age_into_days;
use crate::continuous::{answer_due, register};

/// Returns the JSON pointers of all the numbers in a value.
fn numbers(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Number(_) => vec![path.into()],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| numbers(item, &format!("{path}/{index}")))
            .collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| numbers(field, &format!("{path}/{name}"))).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn no_number_in_a_frame_holds_up_another_gateway_status_the_controller_or_retention() {
    let mut world = World::new(1);
    register(&world, json!({"sql": "SELECT count(v) FROM s", "window": "1h"}));
    let start = time::floor(START, MINUTE);
    let last_millisecond = time::floor(Time::MAX, MILLISECOND);
    let extremes = [
        json!(0),
        json!(u32::MAX),
        json!((1_u64 << 62) - 1),
        json!(last_millisecond),
        json!(-last_millisecond),
        json!(u64::MAX),
    ];
    let sound = |devices, position| {
        let mut frame = frame(devices, position, start);
        frame["ledger"]["shed"] = 0.into();
        frame
    };
    let mut faults = vec![[sound(&["a", "a"], 0), sound(&["a", "a"], 2)]];
    for path in numbers(&sound(&["a"], 0), "") {
        for extreme in &extremes {
            // The second frame adds to whatever the first has left in the store.
            faults.push([0, 1].map(|position| {
                let mut frame = sound(&["a"], position);
                *frame.pointer_mut(&path).unwrap() = extreme.clone();
                frame
            }));
        }
    }
    for (index, [first, second]) in faults.iter().enumerate() {
        let bad = format!("bad-{index}");
        let batch =
            [message(&bad, first), message("good", &sound(&["a"], index as u64)), message(&bad, second)];
        world.hub.handle_messages(&batch, world.now).unwrap_or_else(|error| panic!("{first}: {error:#}"));
    }
    let expected = totals_of(vec![5; faults.len()]);
    assert_eq!(world.totals(" WHERE gateway = 'good'"), expected);
    assert!(!world.query("SELECT count(v) FROM s").is_null());
    assert!(hub::fleet(world.hub.store(), world.now).unwrap().gateways.len() > faults.len() / 3);
    world.hub.steer(world.hub.term().unwrap(), world.now).unwrap();
    answer_due(&world);
    age_into_days(&mut world);
    assert_eq!(world.totals(" WHERE gateway = 'good'"), expected);
    let items = world.query("SELECT time FROM s WHERE gateway = 'good'")["rows"].as_array().unwrap().len();
    assert!(items <= 3, "a day's total is at most its first reading, its last, and those between");
}

#[test]
fn a_panic_undoes_its_own_change_and_no_other() {
    let world = World::new(1);
    let written = world.hub.store().write(|tables| {
        tables.add_webhook("before", "")?;
        let failure = tables.attempt::<()>(|| tables.add_webhook("bad", "").map(|()| panic!("on purpose")));
        assert!(!is_retryable(&failure.unwrap_err()));
        tables.add_webhook("later", "")
    });
    written.unwrap();
    let names: Vec<_> = world.hub.store().webhooks().unwrap().into_iter().map(|(name, ..)| name).collect();
    assert_eq!(names, ["before", "later"]);
}
