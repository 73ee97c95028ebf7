//! One bad frame or failed change holds up nothing else.

use serde_json::{Value, json};
use weir_cdm::time::{self, MILLISECOND, MINUTE, Time};
use weir_central::database::is_retryable;
use weir_central::features::fleet;
use weir_central::repository;
use weir_testkit::central::{age_into_days, answer_due, query, register, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::totals_of;

use crate::{NOW, new_hub};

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
    let mut hub = new_hub();
    register(hub.store(), "q", json!({"sql": "SELECT count(v) FROM s", "window": "1h"}), NOW).unwrap();
    let start = time::floor(NOW, MINUTE);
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
        hub.handle_messages(&batch, NOW).unwrap_or_else(|error| panic!("{first}: {error:#}"));
    }
    let expected = totals_of(vec![5; faults.len()]);
    assert_eq!(totals(hub.store(), " WHERE gateway = 'good'", NOW), expected);
    assert!(!query(hub.store(), "SELECT count(v) FROM s", NOW).is_null());
    assert!(fleet::status(hub.store(), NOW).unwrap().gateways.len() > faults.len() / 3);
    hub.steer(hub.fencing_token().unwrap(), NOW).unwrap();
    answer_due(hub.store(), NOW);
    age_into_days(hub.store(), NOW);
    assert_eq!(totals(hub.store(), " WHERE gateway = 'good'", NOW), expected);
    let items = query(hub.store(), "SELECT time FROM s WHERE gateway = 'good'", NOW)["rows"]
        .as_array()
        .unwrap()
        .len();
    assert!(items <= 3, "a day's total is at most its first reading, its last, and those between");
}

#[test]
fn a_panic_undoes_its_own_change_and_no_other() {
    let hub = new_hub();
    let written = hub.store().write(|tx| {
        repository::webhooks::add(tx, "before", "")?;
        let failure =
            tx.attempt::<()>(|| repository::webhooks::add(tx, "bad", "").map(|()| panic!("on purpose")));
        assert!(!is_retryable(&failure.unwrap_err()));
        repository::webhooks::add(tx, "later", "")
    });
    written.unwrap();
    let names: Vec<_> =
        repository::webhooks::all(hub.store()).unwrap().into_iter().map(|webhook| webhook.name).collect();
    assert_eq!(names, ["before", "later"]);
}
