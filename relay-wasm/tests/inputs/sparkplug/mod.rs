//! Tests the Sparkplug B decoder, with protobuf payloads that are built field by field.

mod compression;
mod repeats;
mod sessions;
mod simulated;
mod values;

use prost::encoding::encode_varint;
use weir_cdm::time::{MINUTE, SECOND};
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Event, Message};

use crate::{NOW, decoder, policy, rows, send};

// The numbers of a metric's protobuf fields.
const NAME: u64 = 1;
const ALIAS: u64 = 2;
const TIME: u64 = 3;
const TYPE: u64 = 4;
const PROPERTIES: u64 = 9;
const INT: u64 = 10;
const LONG: u64 = 11;
const TEXT: u64 = 15;
const BYTES: u64 = 16;
const TEMPLATE: u64 = 18;

/// Encodes a protobuf field that holds a varint.
fn number(tag: u64, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    encode_varint(tag << 3, &mut out);
    encode_varint(value, &mut out);
    out
}

/// Encodes a length-delimited protobuf field, which is wire type 2.
fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = number(tag, value.as_ref().len() as u64);
    out[0] |= 2;
    out.extend(value.as_ref());
    out
}

/// Encodes a payload or a template that holds one metric. Joined end to end, several hold several.
fn metric(fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(2, fields.concat())
}

/// Encodes a birth's metric, with the value 0.
fn birth(name: &str, alias: u64, datatype: u64) -> Vec<u8> {
    metric(&[bytes(NAME, name), number(ALIAS, alias), number(TYPE, datatype), number(INT, 0)])
}

/// Encodes a metric that has only an alias and an integer.
fn data(alias: u64, bits: u64) -> Vec<u8> {
    metric(&[number(ALIAS, alias), number(INT, bits)])
}

/// Encodes a metric's `double_value`, which is field 13 with wire type 1.
fn double(value: f64) -> Vec<u8> {
    [&[13 << 3 | 1][..], &value.to_le_bytes()].concat()
}

/// Returns the Sparkplug time of this many seconds after 08:00.
fn millis(second: u64) -> u64 {
    NOW as u64 / 1_000_000 - 3_600_000 + second * 1_000
}

/// Encodes a payload that is sent at `second`.
fn numbered(second: u64, seq: u64, metrics: Vec<u8>) -> Vec<u8> {
    [number(1, millis(second)), metrics, number(3, seq)].concat()
}

fn bd_seq(connection: u64) -> Vec<u8> {
    metric(&[bytes(NAME, "bdSeq"), number(TYPE, 4), number(LONG, connection)])
}

/// Returns the values in all rows, without their times and dimensions.
fn fields(out: &Decoded) -> String {
    let rows = rows(out);
    rows.iter().map(|row| row.split_once("] ").unwrap().1).collect::<Vec<_>>().join(" ")
}

/// A decoder that is restarted before each message, so that all it remembers has to be in its state.
struct Stream {
    filter: &'static str,
    keys: &'static str,
    state: Vec<u8>,
}

impl Stream {
    fn new(filter: &'static str, keys: &'static str) -> Self {
        Self { filter, keys, state: Vec::new() }
    }

    /// Decodes a message under `spBv1.0/g/`. A rejected one gives no rows.
    fn deliver(&mut self, topic: &str, payload: &[u8], retain: bool) -> Decoded {
        let mut decoder = BuiltIn::open(&policy(self.filter, self.keys), &self.state).unwrap();
        let mut out = Decoded::default();
        let message = Message { topic: &format!("spBv1.0/g/{topic}"), payload, arrival: NOW, retain };
        let outcome = decoder.decode(&message, &mut out);
        assert!(outcome.is_ok() || out.rows().count() == 0);
        self.state = decoder.state();
        out
    }

    /// Returns the values of a live message.
    fn read(&mut self, topic: &str, payload: Vec<u8>) -> String {
        fields(&self.deliver(topic, &payload, false))
    }

    /// Returns the values of a message that a broker replays from its retained ones.
    fn replay(&mut self, topic: &str, payload: Vec<u8>) -> String {
        fields(&self.deliver(topic, &payload, true))
    }
}

/// Decodes a message under `spBv1.0/g/`, which must be accepted.
fn accept(decoder: &mut BuiltIn, topic: &str, payload: Vec<u8>) -> Decoded {
    let (outcome, out) = send(decoder, &format!("spBv1.0/g/{topic}"), payload, NOW);
    outcome.unwrap();
    out
}

/// Returns the values that a new decoder reads from a node's data message.
fn values(payload: Vec<u8>) -> String {
    rows(&accept(&mut decoder("#", ""), "NDATA/n", payload)).concat().replace("[group=g node=n] ", "")
}

#[test]
fn integers_are_masked_to_their_width_and_then_signed() {
    for (datatype, field, bits, expected) in [
        (1, INT, 0xf4, "-12"),
        (1, INT, 0xffff_fff4, "-12"),
        (2, INT, 0xfff4, "-12"),
        (3, INT, 0xffff_ffff_ffff_fff4, "-12"),
        (4, LONG, 1 << 63, "-9223372036854775808"),
        (5, INT, 0xffff_fff4, "244"),
        (7, LONG, 0xffff_fff4, "4294967284"),
        (8, LONG, u64::MAX, "18446744073709551615"),
    ] {
        assert_eq!(
            values(metric(&[bytes(NAME, "x"), number(TYPE, datatype), number(field, bits)])),
            format!("x={expected}")
        );
    }
    assert_eq!(values(metric(&[bytes(NAME, "untyped"), number(INT, 0xffff_fff4)])), "");
}

#[test]
fn arrays_and_templates_are_flattened() {
    let array = |datatype, packed: &[u8]| {
        values(metric(&[bytes(NAME, "a"), number(TYPE, datatype), bytes(BYTES, packed)]))
    };
    assert_eq!(array(23, &[0xf4, 0xff, 1, 1]), "a.0=-12 a.1=257");
    assert_eq!(array(30, &0.1_f32.to_le_bytes()), "a.0=0.1");
    assert_eq!(array(31, &2.5_f64.to_le_bytes()), "a.0=2.5");
    assert_eq!(array(32, &[3, 0, 0, 0, 0b1100_0000]), "a.0=true a.1=true a.2=false");
    assert_eq!(array(33, b"up\0down\0"), r#"a.0="up" a.1="down""#);
    assert_eq!(array(23, &[1, 2, 3]), "");
    let instance = |template: Vec<u8>| metric(&[bytes(NAME, "Motor"), bytes(TEMPLATE, template)]);
    assert_eq!(values(instance(birth("rpm", 1, 3))), "Motor/rpm=0");
    assert_eq!(values(instance([birth("rpm", 1, 3), number(5, 1)].concat())), "");
    let deep = (0..100).fold(Vec::new(), |inner, _| metric(&[bytes(NAME, "m"), bytes(TEMPLATE, inner)]));
    assert!(send(&mut decoder("#", ""), "spBv1.0/g/NDATA/n", deep, NOW).0.is_err());
}

#[test]
fn aliases_outlive_a_restart_and_not_the_next_birth() {
    let mut first = decoder("#", "");
    accept(&mut first, "NBIRTH/n", birth("node_temp", 1, 2));
    accept(&mut first, "DBIRTH/n/d", birth("temp", 1, 2));
    accept(&mut first, "DBIRTH/n2/d", birth("other", 1, 2));
    let mut second = BuiltIn::open(&policy("#", ""), &first.state()).unwrap();
    let out = accept(&mut second, "DDATA/n/d", [data(1, 0xfff4), data(9, 1)].concat());
    assert_eq!((rows(&out), out.refused_values), (vec!["[group=g node=n device=d] temp=-12".into()], 1));
    assert_eq!(second.state(), first.state());

    accept(&mut second, "NBIRTH/n", birth("renumbered", 1, 2));
    assert!(send(&mut second, "spBv1.0/g/DDATA/n/d", data(1, 5), NOW).0.is_err());
    assert_eq!(rows(&accept(&mut second, "DDATA/n2/d", data(1, 5))), ["[group=g node=n2 device=d] other=5"]);
    assert!(send(&mut second, "spBv1.0/g/DBIRTH/n2/d", &birth("cut off", 1, 2)[..5], NOW).0.is_err());
    assert!(send(&mut second, "spBv1.0/g/DDATA/n2/d", data(1, 5), NOW).0.is_err());
}

#[test]
fn another_decoders_state_is_ignored() {
    let mut own = decoder("#", "");
    accept(&mut own, "NBIRTH/n", birth("t", 1, 2));
    let state = own.state();
    for foreign in [b"\xa1\x61a\x01", &state[..state.len() - 1]] {
        assert_eq!(BuiltIn::open(&policy("#", ""), foreign).unwrap().state(), b"");
    }
}

#[test]
fn the_state_stops_growing_and_says_so() {
    let mut decoder = decoder("#", "");
    let mut warnings = 0;
    for node in 0..10_000 {
        warnings += accept(&mut decoder, &format!("NBIRTH/{node}"), birth("t", 1, 2)).events.len();
    }
    assert_eq!(warnings, 1);
    assert!(send(&mut decoder, "spBv1.0/g/NDATA/0", data(1, 5), NOW).0.is_ok());
    assert!(send(&mut decoder, "spBv1.0/g/NDATA/9999", data(1, 5), NOW).0.is_err());
}

#[test]
fn a_rebirth_is_requested_only_if_allowed_and_not_too_often() {
    let mut state = Vec::new();
    let mut requests = |keys, arrival| {
        let mut decoder = BuiltIn::open(&policy("#", keys), &state).unwrap();
        let events = send(&mut decoder, "spBv1.0/g/DDATA/n/d", data(1, 5), arrival).1.events;
        state = decoder.state();
        events
    };
    let events = requests("", NOW);
    assert!(matches!(&events[..], [Event::Warning { advice, .. }] if advice.contains("rebirth_interval")));
    let millis = NOW as u64 / 1_000_000;
    let rebirth =
        metric(&[bytes(NAME, "Node Control/Rebirth"), number(3, millis), number(TYPE, 11), number(14, 1)]);
    let expected =
        Event::Publish { topic: "spBv1.0/g/NCMD/n".into(), payload: [number(1, millis), rebirth].concat() };
    assert_eq!(requests("rebirth_interval = '1m'", NOW), [expected]);
    assert_eq!(requests("rebirth_interval = '1m'", NOW + 59 * SECOND), []);
    assert_eq!(requests("rebirth_interval = '1m'", NOW + MINUTE).len(), 1);
}

#[test]
fn named_levels_replace_the_default_dimensions_and_commands_are_not_readings() {
    let mut named = decoder("spBv1.0/+/+/{plc}/#", "");
    assert_eq!(rows(&accept(&mut named, "DBIRTH/n/d", birth("t", 1, 2))), ["[plc=n device=d] t=0"]);
    for topic in ["NCMD/n", "DCMD/n/d", "NDEATH/n"] {
        assert_eq!(accept(&mut named, topic, birth("t", 1, 2)).rows().count(), 0);
    }
    assert!(send(&mut named, "spBv1.0/STATE/scada", r#"{"online":true}"#, NOW).0.is_ok());
}
