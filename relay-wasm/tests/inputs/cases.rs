//! Decodes each message in `cases/payloads.jsonl` with the built-in decoder, and compares its rows with the
//! ones that the same line expects.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_relay::files::capture;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Message, Row, Value};

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    policy: String,
    expect: Box<RawValue>,
}

#[derive(Deserialize)]
struct Expected {
    time: Option<String>,
    values: BTreeMap<String, Box<RawValue>>,
    states: BTreeMap<String, String>,
}

/// A decoded or expected row, in a form that can be compared.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Reading {
    time: Time,
    values: BTreeMap<String, Decimal>,
    states: BTreeMap<String, String>,
}

/// Parses a case's `expect`, which is one row or a list. A row with no time is expected at `arrival`.
fn expected_rows(json: &str, arrival: Time) -> Vec<Reading> {
    let list = if json.starts_with('[') { json.into() } else { format!("[{json}]") };
    let reading = |row: Expected| {
        let time =
            row.time.map_or(arrival, |text| text.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as Time);
        let values = row.values.into_iter().map(|(name, number)| (name, number.get().parse().unwrap()));
        Reading { time, values: values.collect(), states: row.states }
    };
    let rows = serde_json::from_str::<Vec<Expected>>(&list).unwrap().into_iter();
    rows.filter(|row| !row.values.is_empty() || !row.states.is_empty()).map(reading).collect()
}

fn reading(row: Row<'_>) -> Reading {
    let mut values = BTreeMap::new();
    let mut states = BTreeMap::new();
    for (name, value) in row.fields() {
        match value {
            Value::Number(number) => drop(values.insert(name.into(), number)),
            Value::Flag(flag) => drop(values.insert(name.into(), i64::from(flag).into())),
            Value::Text(text) => drop(states.insert(name.into(), text.into())),
        }
    }
    Reading { time: row.time, values, states }
}

#[test]
fn every_case_gives_what_is_expected() {
    let lines = include_str!("../cases/payloads.jsonl").lines();
    assert_eq!(lines.clone().count(), 45);
    let mut states = BTreeMap::<String, Vec<u8>>::new();
    for line in lines {
        let case: Case = serde_json::from_str(line).unwrap();
        let sent = capture::parse_line(line).unwrap();
        let policy = Policy::from_toml(&format!("name = 'cases'\ntopic = '#'\n{}", case.policy)).unwrap();
        // The decoder is opened anew for each message, so that all it remembers has to be in its state.
        let state = states.entry(case.policy).or_default();
        let mut decoder = BuiltIn::open(&policy, state).unwrap();
        let arrival = sent.arrival.unwrap();
        let mut out = Decoded::default();
        let outcome = decoder.decode(
            &Message { topic: &sent.topic, payload: &sent.payload, arrival, retain: false },
            &mut out,
        );
        *state = decoder.state();

        if case.expect.get().starts_with("{\"reject\"") {
            assert!(outcome.is_err(), "{}", case.name);
            continue;
        }
        assert_eq!(outcome, Ok(()), "{}", case.name);
        let mut actual: Vec<_> = out.rows().map(reading).collect();
        let mut expected = expected_rows(case.expect.get(), arrival);
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "{}", case.name);
    }
}
