//! Tests how a metric's quality, type and unit bear on its value.

use super::*;
use crate::annotations::{notes, units};

const IS_NULL: u64 = 7;

/// Encodes a metric's properties, of which there is one.
fn property(key: &str, value: &[Vec<u8>]) -> Vec<u8> {
    bytes(PROPERTIES, [bytes(1, key), bytes(2, value.concat())].concat())
}

fn quality(code: u64) -> Vec<u8> {
    property("Quality", &[number(1, 3), number(3, code)])
}

fn read(payload: Vec<u8>) -> Decoded {
    accept(&mut decoder("#", ""), "NDATA/n", payload)
}

#[test]
fn only_a_good_quality_gives_a_reading() {
    let with = |properties| read(metric(&[bytes(NAME, "x"), properties, double(8.0)]));
    for (code, note) in [
        (0, "bad_quality x: quality 0"),
        (500, "stale_quality x: quality 500"),
        (193, "bad_quality x: quality 193"),
        (0x8000_0204, "bad_quality x: quality -2147483132"),
    ] {
        let out = with(quality(code));
        assert_eq!((fields(&out), notes(&out), out.absent_values), (String::new(), vec![note.into()], 1));
    }
    for (datatype, field, good) in
        [(1, 3, 0xffff_ffc0), (2, 3, 192), (4, 4, 192), (5, 3, 192), (8, 4, 192), (0, 3, 192)]
    {
        let code = |code| with(property("quality", &[number(1, datatype), number(field, code)]));
        assert_eq!(fields(&code(good)), "x=8", "{datatype}");
        assert_eq!(fields(&code(0)), "", "{datatype}");
    }
    assert_eq!(fields(&with(property("Quality", &[number(1, 3), number(2, 1)]))), "x=8");
    assert_eq!(fields(&with(property("Other", &[number(1, 3), number(3, 0)]))), "x=8");
    assert_eq!(fields(&with(property("Quality", &[number(1, 12), bytes(8, "Bad_NotFound")]))), "");
}

#[test]
fn members_of_a_template_have_their_own_quality_or_their_instances() {
    let members = [
        metric(&[bytes(NAME, "a"), double(1.0)]),
        metric(&[bytes(NAME, "b"), quality(500), double(2.0)]),
        metric(&[bytes(NAME, "c"), quality(192), double(3.0)]),
    ];
    let instance =
        |properties| read(metric(&[bytes(NAME, "M"), properties, bytes(TEMPLATE, members.concat())]));
    assert_eq!(fields(&instance(Vec::new())), "M/a=1 M/c=3");
    let out = instance(quality(0));
    assert_eq!(fields(&out), "M/c=3");
    assert_eq!(notes(&out), ["bad_quality M/a: quality 0", "stale_quality M/b: quality 500"]);
}

#[test]
fn a_birth_defines_even_a_null_or_bad_metric_with_its_unit() {
    let unit = property("engUnit", &[number(1, 12), bytes(8, "°C")]);
    let born = [
        metric(&[
            bytes(NAME, "t"),
            number(ALIAS, 1),
            number(TYPE, 2),
            number(IS_NULL, 1),
            unit,
            number(INT, 9),
        ]),
        metric(&[bytes(NAME, "p"), number(ALIAS, 2), number(TYPE, 3), quality(0), number(INT, 9)]),
    ];
    let mut stream = Stream::new("#", "");
    let out = stream.deliver("NBIRTH/n", &born.concat(), false);
    assert_eq!(notes(&out), ["no_value t: null", "bad_quality p: quality 0"]);
    let out = stream.deliver("NDATA/n", &[data(1, 0xfff4), data(2, 7)].concat(), false);
    assert_eq!((fields(&out), units(&out)), ("t=-12 p=7".into(), vec!["t=°C".into()]));
}

#[test]
fn an_integer_with_no_type_is_read_only_if_all_types_agree() {
    let untyped = |field, bits| metric(&[bytes(NAME, "x"), number(field, bits)]);
    for bits in [0, 127, 256, 32_767, 65_536, (1 << 31) - 1] {
        assert_eq!(values(untyped(INT, bits)), format!("x={bits}"));
    }
    assert_eq!(values(untyped(LONG, 0xffff_fff4)), "x=4294967284");
    for (field, bits) in [(INT, 0xf4), (INT, 0xfff4), (INT, 0xffff_fff4), (INT, u64::MAX), (LONG, 1 << 63)] {
        let out = accept(&mut decoder("#", "rebirth_interval = '1m'"), "NDATA/n", untyped(field, bits));
        assert_eq!((fields(&out), out.refused_values), (String::new(), 1));
        assert!(
            notes(&out)[0].starts_with("unknown_type x: ") && notes(&out)[0].ends_with(&bits.to_string())
        );
        assert!(matches!(out.events[..], [Event::Publish { .. }]));
    }
    assert_eq!(
        notes(&read(metric(&[bytes(NAME, "x"), bytes(BYTES, [1, 2])]))),
        ["unknown_type x: bytes_value"]
    );
}

#[test]
fn a_value_too_wide_for_its_births_type_is_not_cut_down() {
    let mut stream = Stream::new("#", "");
    stream.read("NBIRTH/n", birth("x", 1, 2));
    for bits in [0xfff4, 0xffff_fff4, 0xffff_ffff_ffff_fff4] {
        assert_eq!(stream.read("NDATA/n", data(1, bits)), "x=-12");
    }
    assert_eq!(stream.read("NDATA/n", data(1, 70_000)), "x=70000");
    assert_eq!(stream.read("NDATA/n", data(1, 0xfff0_0000)), "");
}

#[test]
fn a_string_stays_text_unless_it_is_a_plain_number() {
    assert_eq!(values(metric(&[bytes(NAME, "s"), number(TYPE, 12), bytes(TEXT, "21.5")])), "s=21.5");
    for text in ["0012E4", "0012", "12E4"] {
        assert_eq!(
            values(metric(&[bytes(NAME, "s"), number(TYPE, 12), bytes(TEXT, text)])),
            format!("s={text:?}")
        );
    }
    assert_eq!(values(metric(&[bytes(NAME, "s"), number(TYPE, 33), bytes(BYTES, "07\0")])), r#"s.0="07""#);
}

#[test]
fn a_metric_whose_unit_changes_goes_to_a_measure_of_its_own() {
    let born = |unit: &str| {
        let unit = property("engUnit", &[number(1, 12), bytes(8, unit)]);
        metric(&[bytes(NAME, "p"), number(ALIAS, 1), number(TYPE, 3), unit, number(INT, 2)])
    };
    let mut stream = Stream::new("#", "");
    assert_eq!(stream.read("NBIRTH/n", born("bar")), "p=2");
    assert_eq!(stream.read("NBIRTH/other", born("kPa")), "p=2");
    let out = stream.deliver("NBIRTH/n", &born("kPa"), false);
    assert_eq!(units(&out), ["p[kPa]=kPa"]);
    assert!(matches!(&out.events[..], [Event::Warning { advice, .. }] if advice.contains("engUnit")));
    assert_eq!(stream.read("NDATA/n", data(1, 200)), "p[kPa]=200");
    assert_eq!(stream.read("NDEATH/n", bd_seq(1)), "");
    assert_eq!(stream.read("NDATA/n", metric(&[bytes(NAME, "p"), double(520.0)])), "p[kPa]=520");
    assert_eq!(stream.read("NBIRTH/n", born("bar")), "p=2");

    stream.keys = "rename = { 'p[kPa]' = 'p' }";
    assert_eq!(stream.read("NBIRTH/n", born("kPa")), "p=2");
}
