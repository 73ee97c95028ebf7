//! Tests how SenML's units tell quantities apart, and which packs must not be read.

use weir_relay::Decoder;
use weir_relay::payload::BuiltIn;

use crate::annotations::units;
use crate::{NOW, decode, decoder, policy, rows, send};

const FORMAT: &str = "format = 'senml'";

#[test]
fn the_first_unit_keeps_the_plain_name() {
    let pack =
        r#"[{"bn":"p","bu":"%RH","v":20},{"u":"lat","v":51.5},{"t":-30,"v":22},{"u":"%RH","t":-60,"v":23}]"#;
    let out = decode(FORMAT, pack);
    assert_eq!(rows(&out), ["08:59:00Z p=23", "08:59:30Z p=22", "p=20 p[lat]=51.5"]);
    assert_eq!(units(&out), ["p=%RH", "p=%RH", "p=%RH", "p[lat]=lat"]);
    assert_eq!(rows(&decode(FORMAT, r#"[{"u":"V","v":1},{"u":"A","v":2}]"#)), ["value=1 value[A]=2"]);
    // [{-4: "V", 0: "x", 2: 1}, {0: "x", 1: "A", 2: 2}]
    let cbor = hex::decode("82a32361560061780201a30061780161410202").unwrap();
    assert_eq!(rows(&decode(FORMAT, cbor)), ["x=1 x[A]=2"]);
}

#[test]
fn the_first_unit_holds_across_restarts_and_devices() {
    let mut first = decoder("{device}", FORMAT);
    send(&mut first, "a", r#"[{"n":"t","u":"Cel","v":20}]"#, NOW).0.unwrap();
    let mut second = BuiltIn::open(&policy("{device}", FORMAT), &first.state()).unwrap();
    let out = send(&mut second, "b", r#"[{"n":"t","u":"K","v":293},{"n":"t","u":"Cel","v":21}]"#, NOW).1;
    assert_eq!(rows(&out), ["[device=b] t[K]=293 t=21"]);
    assert_eq!(rows(&send(&mut second, "b", r#"[{"n":"t","v":22}]"#, NOW).1), ["[device=b] t=22"]);
    assert_eq!(second.state(), first.state());
}

#[test]
fn sums_follow_their_values_and_only_numbers_take_the_base_unit() {
    let pack = r#"[{"bu":"W","n":"e","v":1,"s":2},{"n":"on","vb":true},{"n":"id","vs":"0012"},
        {"bu":"var","n":"e","v":3,"s":4},{"n":"on","vb":false}]"#;
    let out = decode(FORMAT, pack);
    assert_eq!(rows(&out), [r#"e=1 e.sum=2 on=true id="0012" e[var]=3 e[var].sum=4"#, "on=false"]);
    assert_eq!(units(&out), ["e=W", "e[var]=var"]);
}

#[test]
fn past_the_limit_every_new_name_has_its_unit() {
    let mut decoder = decoder("t", FORMAT);
    let records: Vec<_> = (0..25_000).map(|name| format!(r#"{{"n":"{name}","v":1}}"#)).collect();
    for base in ["a", "b", "c", "d"] {
        let pack = format!(r#"[{{"bn":"{base}","bu":"V"}},{}]"#, records.join(","));
        send(&mut decoder, "t", pack, NOW).0.unwrap();
    }
    let pack = r#"[{"bu":"V","n":"d24999","v":1},{"n":"new","v":2},{"n":"new","u":"A","v":3}]"#;
    assert_eq!(rows(&send(&mut decoder, "t", pack, NOW).1), ["d24999=1 new[V]=2 new[A]=3"]);
}

#[test]
fn a_pack_that_is_not_understood_is_rejected_and_claims_no_unit() {
    let pack = |member: &str| format!(r#"[{{"n":"a","u":"V","v":1}},{{{member}}}]"#);
    for version in ["5", "10", "10.0", "26", "null"] {
        assert_eq!(rows(&decode(FORMAT, pack(&format!(r#""bver":{version}"#)))), ["a=1"], "{version}");
    }
    let mut decoder = decoder("t", FORMAT);
    let mut reason = |payload: Vec<u8>| send(&mut decoder, "t", payload, NOW).0.unwrap_err().0;
    for version in ["11", "42", "-1", "9.5", r#""new""#, "[]"] {
        assert!(reason(pack(&format!(r#""bver":{version}"#)).into()).contains("bver"), "{version}");
    }
    assert!(reason(pack(r#""scale_":10"#).into()).contains("scale_"));
    // [{-1: 11, 0: "x", 2: 1}]
    assert!(reason(hex::decode("81a3200b0061780201").unwrap()).contains("(bver) 11"));
    assert_eq!(decoder.state(), b"");
}
