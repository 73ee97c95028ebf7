//! Tests when a node's aliases hold and when they are void.

use std::collections::BTreeMap;

use ciborium::cbor;
use serde::Deserialize;
use weir_relay::{CutRequest, Relay};

use super::*;
use crate::annotations::notes;

/// Returns a stream that has seen the births of a node and its device, numbered 0 and 1, on connection 7.
fn born(filter: &'static str, keys: &'static str) -> Stream {
    let mut stream = Stream::new(filter, keys);
    stream.read("NBIRTH/n", numbered(0, 0, [bd_seq(7), birth("a", 1, 2)].concat()));
    stream.read("DBIRTH/n/d", numbered(1, 1, birth("b", 2, 2)));
    stream
}

/// Returns what is read from the node's message with this number, and from its device's with the next.
fn probe(stream: &mut Stream, seq: u64) -> [String; 2] {
    [
        stream.read("NDATA/n", numbered(100 + seq, seq, data(1, 5))),
        stream.read("DDATA/n/d", numbered(100 + seq, seq + 1, data(2, 6))),
    ]
}

#[test]
fn a_death_voids_the_aliases_of_its_own_connection() {
    for (death, expected) in [
        (bd_seq(6), ["a=5", "b=6"]),
        (bd_seq(7), ["", ""]),
        (number(1, millis(2)), ["", ""]),
        (vec![0xff], ["", ""]),
    ] {
        let mut stream = born("#", "rebirth_interval = '1m'");
        assert_eq!(stream.deliver("NDEATH/n", &death, false).events, []);
        assert_eq!(probe(&mut stream, 2), expected);
    }
    let mut stream = born("#", "");
    stream.read("DDEATH/n/d", numbered(2, 2, Vec::new()));
    assert_eq!(probe(&mut stream, 3), ["a=5", ""]);
}

#[test]
fn a_gap_voids_aliases_until_the_next_birth_and_names_stay_readable() {
    let mut stream = born("#", "rebirth_interval = '1m'");
    let named = metric(&[bytes(NAME, "a"), number(INT, 0xfff4)]);
    let out = stream.deliver("NDATA/n", &numbered(2, 3, [named, data(1, 5)].concat()), false);
    assert_eq!((fields(&out), notes(&out)), ("a=-12".into(), vec!["unknown_alias : alias 1".into()]));
    assert!(matches!(&out.events[..], [Event::Publish { topic, .. }] if topic == "spBv1.0/g/NCMD/n"));
    assert_eq!(probe(&mut stream, 4), ["", ""]);
    stream.read("DBIRTH/n/d", numbered(200, 6, birth("c", 2, 2)));
    assert_eq!(probe(&mut stream, 7), ["", "c=6"]);
}

#[test]
fn a_missed_birth_shows_as_a_number_that_comes_again() {
    let mut stream = born("#", "");
    assert_eq!(stream.read("NDATA/n", numbered(2, 2, data(1, 5))), "a=5");
    let out = stream.deliver("NDATA/n", &numbered(9, 2, data(1, 901)), false);
    assert_eq!(fields(&out), "");
    assert!(
        matches!(&out.events[..], [Event::Warning { advice, .. }] if advice.contains("rebirth_interval"))
    );
}

#[test]
fn numbers_may_wrap_run_on_be_missing_or_always_be_zero() {
    let numberings: [fn(u64) -> Vec<u8>; 4] =
        [|n| number(3, (n + 250) % 256), |n| number(3, n + 250), |_| Vec::new(), |_| number(3, 0)];
    for seq in numberings {
        let mut stream = Stream::new("#", "");
        stream.read("NBIRTH/n", [birth("a", 1, 3), seq(0)].concat());
        for count in 1..12 {
            assert_eq!(stream.read("NDATA/n", [data(1, 5), seq(count)].concat()), "a=5");
        }
    }
}

#[test]
fn gaps_are_normal_only_in_a_stream_that_sees_part_of_a_node() {
    for (filter, keys, expected) in [
        ("spBv1.0/g/+/n/d", "", "b=6"),
        ("spBv1.0/+/+/+/{device}", "", "b=6"),
        ("#", "exclude_topics = '*/camera-?'", "b=6"),
        ("#", "exclude_topics = 'spBv1.0/g/NDATA/*'", "b=6"),
        ("#", "exclude_topics = '*debug*'", "b=6"),
        ("spBv1.0/g/+/n/#", "", ""),
        ("#", "exclude_topics = ['*/NCMD/*', 'spBv1.0/STATE/*', 'spBv1.0/other/*', '*/m/camera']", ""),
    ] {
        let mut stream = Stream::new(filter, keys);
        stream.read("DBIRTH/n/d", numbered(1, 1, birth("b", 2, 2)));
        assert_eq!(stream.read("DDATA/n/d", numbered(2, 9, data(2, 6))), expected, "{filter} {keys}");
    }
}

#[test]
fn a_withheld_or_unreadable_message_voids_only_what_it_could_have_changed() {
    for payload in [&[][..], &[0xff]] {
        for (topic, expected) in [
            ("NBIRTH/n", ["", ""]),
            ("NDEATH/n", ["", ""]),
            ("DBIRTH/n/d", ["a=5", ""]),
            ("DDEATH/n/d", ["a=5", ""]),
            ("DBIRTH/n/other", ["a=5", "b=6"]),
            ("DDATA/n/d", ["a=5", "b=6"]),
            // Another node's message does not explain this node's gap.
            ("NDATA/other", ["", ""]),
        ] {
            let mut stream = born("#", "");
            stream.deliver(topic, payload, false);
            assert_eq!(probe(&mut stream, 3), expected, "{topic}");
        }
    }
    let mut stream = born("#", "");
    stream.deliver("NDATA/n", &[], false);
    assert_eq!(probe(&mut stream, 9), ["a=5", "b=6"]);
    assert_eq!(probe(&mut stream, 20), ["", ""]);
}

#[test]
fn describing_an_empty_birth_voids_aliases_and_is_not_in_the_ledger() {
    let mut relay = Relay::<BuiltIn>::open("name = 's'\ntopic = '#'", &[], 1).unwrap();
    let message = |topic, payload| Message { topic, payload, arrival: NOW, retain: false };
    let (first, again) = (numbered(0, 0, birth("a", 1, 3)), numbered(1, 1, data(1, 901)));
    relay.push([message("spBv1.0/g/NBIRTH/n", &first), message("spBv1.0/g/NBIRTH/n", &first)]);
    relay.describe(&message("spBv1.0/g/NBIRTH/n", &[]));
    relay.push([message("spBv1.0/g/NDATA/n", &again)]);
    let cut =
        relay.cut(&CutRequest { length: 4, watermark: NOW, rejected: 1, ..CutRequest::default() }).unwrap();
    let ledger = weir_cdm::frame::visit(&cut.frame, &mut Default::default(), |_| {}).unwrap().ledger;
    assert_eq!([ledger.counted, ledger.duplicate, ledger.rejected, ledger.messages()], [1, 1, 2, 4]);
}

#[test]
fn retained_births_define_aliases_in_any_order() {
    let mut stream = Stream::new("#", "");
    assert_eq!(stream.replay("DBIRTH/n/gone", numbered(1, 1, birth("old", 2, 2))), "old=0");
    stream.replay("DBIRTH/n/d", numbered(11, 1, birth("b", 2, 2)));
    stream.replay("NBIRTH/n", numbered(10, 0, [bd_seq(7), birth("a", 1, 2)].concat()));
    stream.replay("NDEATH/n", bd_seq(6));
    stream.replay("DDEATH/n/d", numbered(5, 9, Vec::new()));
    assert_eq!(stream.replay("NDATA/n", numbered(4, 8, data(1, 901))), "");
    assert_eq!(probe(&mut stream, 40), ["a=5", "b=6"]);
    assert_eq!(stream.read("DDATA/n/gone", numbered(300, 42, data(2, 6))), "");
}

#[test]
fn a_retained_copy_neither_disturbs_a_session_nor_revives_one() {
    let node_birth = numbered(0, 0, [bd_seq(7), birth("a", 1, 2)].concat());
    let mut stream = born("#", "");
    probe(&mut stream, 2);
    assert_eq!(stream.replay("NBIRTH/n", node_birth.clone()), "");
    assert_eq!(stream.replay("NDATA/n", numbered(102, 2, data(1, 5))), "");
    // This one may be from a later session, whose birth was not retained.
    assert_eq!(stream.replay("NDATA/n", numbered(103, 77, data(1, 901))), "");
    assert_eq!(probe(&mut stream, 4), ["a=5", "b=6"]);

    stream.read("NDEATH/n", bd_seq(7));
    stream.replay("NBIRTH/n", node_birth);
    stream.replay("DBIRTH/n/d", numbered(1, 1, birth("b", 2, 2)));
    assert_eq!(probe(&mut stream, 6), ["", ""]);
}

#[test]
fn the_state_keeps_the_form_that_earlier_modules_write_and_read() {
    const SIGNATURE: &[u8] = b"weir-built-in-1";
    let table =
        cbor!({ "names" => { 1 => "a" }, "datatypes" => { "a" => 2 }, "rebirth_asked" => null }).unwrap();
    let earlier = cbor!({ "births" => { "sources" => { "g/n" => table } }, "last_times" => {} }).unwrap();
    let mut stream = Stream::new("#", "");
    stream.state = SIGNATURE.to_vec();
    ciborium::into_writer(&earlier, &mut stream.state).unwrap();
    assert_eq!(stream.read("NDATA/n", numbered(1, 77, data(1, 0xfff4))), "a=-12");

    #[derive(Deserialize)]
    struct EarlierState {
        births: BTreeMap<String, BTreeMap<String, EarlierTable>>,
    }
    #[derive(Deserialize)]
    struct EarlierTable {
        names: BTreeMap<u64, String>,
        datatypes: BTreeMap<String, u32>,
    }
    let state: EarlierState = ciborium::from_reader(stream.state.strip_prefix(SIGNATURE).unwrap()).unwrap();
    let table = &state.births["sources"]["g/n"];
    assert_eq!((table.names[&1].as_str(), table.datatypes["a"]), ("a", 2));
}
