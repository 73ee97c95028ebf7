//! Queries over the payloads of a verbatim stream.

use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::time::MILLISECOND;
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::fixture::{answer, rows};
use crate::support::memory::MemoryStore;
use crate::support::streams::START;

/// A device, the milliseconds from the start to the message's arrival, and the payload.
type Event<'a> = (&'a str, i64, &'a [u8]);

/// Makes a frame of each slice, and stores the newest first, as they arrive after an outage.
fn store(slices: &[&[Event<'_>]]) -> MemoryStore {
    let policy = "name = 'events'\ntopic = '{device}'\nformat = 'verbatim'\nperiod = '1m'";
    let mut relay = Relay::<BuiltIn>::open(policy, &[], 1).unwrap();
    let mut catalogue = Catalogue::default();
    let mut frames = Vec::new();
    for slice in slices {
        let messages = slice.iter().map(|&(topic, millis, payload)| Message {
            topic,
            payload,
            arrival: START + millis * MILLISECOND,
            retain: false,
        });
        assert_eq!(relay.push(messages).taken as usize, slice.len());
        let cut = relay.cut(&CutRequest { watermark: START, ..CutRequest::default() }).unwrap();
        frames.push(Frame::decode(&cut.frame, &mut catalogue).unwrap());
    }
    let mut store = MemoryStore::default();
    frames.into_iter().rev().for_each(|frame| store.add("north", &catalogue, frame));
    store
}

fn doors() -> MemoryStore {
    store(&[
        &[("b", 0, b"open"), ("b", 0, b"open"), ("b", 0, b"shut"), ("b", 0, b"open"), ("a", 5, b"")],
        &[("b", 1_000, b"\xff\x00"), ("a", 2_000, b"1.50"), ("b", 3_000, b"open")],
    ])
}

#[test]
fn each_payload_is_a_row_in_order_of_arrival() {
    let store = doors();
    let expected = [
        "b open NULL",
        "b open NULL",
        "b shut NULL",
        "b open NULL",
        "a  NULL",
        "b NULL ff00",
        "a 1.50 NULL",
        "b open NULL",
    ];
    assert_eq!(rows(&store, "SELECT device, payload, payload_hex FROM events"), expected);
    assert_eq!(rows(&store, "SELECT device FROM events").len(), 8);
    assert_eq!(rows(&store, "SELECT payload FROM events LIMIT 2 OFFSET 1"), ["open", "shut"]);
    assert_eq!(rows(&store, "SELECT payload FROM events ORDER BY time DESC LIMIT 2"), ["open", "1.50"]);
}

#[test]
fn payloads_are_filtered_and_counted_exactly() {
    let store = doors();
    assert_eq!(
        rows(&store, "SELECT count(*), count(payload), count(DISTINCT payload) FROM events"),
        ["8 7 4"]
    );
    assert_eq!(rows(&store, "SELECT count(*) FROM events WHERE payload = 'open'"), ["4"]);
    assert_eq!(rows(&store, "SELECT device FROM events WHERE payload = ''"), ["a"]);
    assert_eq!(rows(&store, "SELECT payload FROM events WHERE payload LIKE '%u%'"), ["shut"]);
    assert_eq!(rows(&store, "SELECT device, last(payload) FROM events GROUP BY 1"), ["a 1.50", "b open"]);
}

#[test]
fn a_long_payload_is_whole_in_every_form_of_the_answer() {
    let long = "key = \"é\", \\ \r\n".repeat(10_000);
    let store = store(&[&[("a", 0, long.as_bytes()), ("a", 1, b"short")]]);
    let answer = answer(&store, "SELECT payload, device FROM events");
    assert!(serde_json::to_value(&answer).unwrap()["rows"][0][0] == long);
    let csv = answer.to_csv();
    let first = csv::Reader::from_reader(csv.as_bytes()).into_records().next().unwrap().unwrap();
    assert!(first[0] == long);
    let lengths: Vec<_> = answer.to_table().lines().map(str::len).collect();
    assert!(matches!(lengths[..], [0..200, 0..200, 150_000..300_000, 0..200]), "{lengths:?}");
}

#[test]
fn thousands_of_distinct_payloads_in_one_block_are_listed_and_grouped() {
    let lines: Vec<_> = (0..5_000).map(|index| format!("line {}", index * 7_919 % 5_000)).collect();
    let events: Vec<_> = (0..).zip(&lines).map(|(index, line)| ("a", index / 10, line.as_bytes())).collect();
    let store = store(&[&events]);
    assert!(rows(&store, "SELECT payload FROM events") == lines);
    assert_eq!(rows(&store, "SELECT payload, count(*) FROM events GROUP BY 1").len(), 5_000);
}
