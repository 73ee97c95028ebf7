//! Tests the rules and limits of each payload format: JSON, CBOR, SenML, line protocol and OPC UA.

use weir_relay::payload::{MAX_DEPTH, MAX_FIELD_NAME_BYTES, MAX_VALUES};

use crate::{decode, rejection, rows};

#[test]
fn gaps_are_counted_and_the_other_fields_kept() {
    let out = decode(
        "",
        r#"{"a":nan,"b":null,"c":"unavailable","d":-inf,"e":None,"f":"","g":1e999,"on":True,"alarm":"none"}"#,
    );
    assert_eq!(rows(&out), [r#"on=true alarm="none""#]);
    assert_eq!((out.absent_values, out.refused_values), (6, 1));
}

#[test]
fn integers_keep_all_64_bits() {
    let out = decode("", r#"{"u":18446744073709551615,"i":"-9223372036854775808"}"#);
    assert_eq!(rows(&out), ["u=18446744073709551615 i=-9223372036854775808"]);
}

#[test]
fn strings_read_as_another_parser_reads_them() {
    for json in [r#""a\"b\\c\/\n\t\b\f\r!""#, r#""\u00b0C \ud83d\ude00\u0041""#, r#""温度\u0020x""#] {
        let text: String = serde_json::from_str(json).unwrap();
        assert_eq!(rows(&decode("", format!("{{{json}:{json}}}"))), [format!("{text}={text:?}")]);
    }
    assert_eq!(rows(&decode("", r#"{"a":"\ud83d\u0041"}"#)), ["a=\"\u{fffd}A\""]);
}

#[test]
fn text_is_found_under_marks_and_padding() {
    let utf16: Vec<u8> = "\u{feff}{\"u\":\"°C\"}\0".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for payload in [&utf16[..], b"{\"u\":\"\xb0C\"}", "\u{feff} {\"u\":\"°C\"}\r\n\0\0".as_bytes()] {
        assert_eq!(rows(&decode("", payload)), [r#"u="°C""#]);
    }
    assert!(rejection("", b"2\x001\x00").contains("not text"));
    assert!(rejection("", [0xa1, 0x61, 0x61, 0x01]).contains("cbor"));
}

#[test]
fn json_that_is_cut_anywhere_or_out_of_step_is_rejected() {
    let whole = r#"{"a":[1.5,{"b":"x\u0041"}],"c":123}"#;
    for end in 1..whole.len() {
        assert!(rejection("", &whole[..end]).contains("JSON"), "{end}");
    }
    for text in
        [r#"{"a":1,5}"#, r#"{"a":1 2}"#, r#"{"a":}"#, r#"{"a":1.2.3}"#, r#"{"a":1}{"a":2}"#, "[1,]", "{a:1}"]
    {
        assert!(rejection("", text).starts_with("invalid JSON"), "{text}");
    }
}

#[test]
fn limits_hold_exactly() {
    let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(decode("", nested(MAX_DEPTH)).rows().count(), 1);
    assert!(rejection("", nested(MAX_DEPTH + 1)).contains("nests"));
    assert!(rejection("", format!("[{}1]", "1,".repeat(MAX_VALUES))).contains("values"));
    let name = "n".repeat(MAX_FIELD_NAME_BYTES);
    let out = decode("", format!(r#"{{"{name}":1,"{name}x":{{"a":[1,2]}}}}"#));
    assert_eq!((rows(&out), out.refused_values), (vec![format!("{name}=1")], 2));
    let repeated = format!(r#"{{"id":"{}","r":[{}1]}}"#, "x".repeat(100_000), "1,".repeat(1_000));
    assert!(rejection("rows = 'r'\ndimensions = 'id'", repeated).contains("in parts"));
}

#[test]
fn cbor_keeps_its_last_zero_and_its_decimal_fractions() {
    let cbor = |digits: &str| hex::decode(digits).unwrap();
    // {1: 273.15, "b": h'00', "z": 0}
    let out = decode("format = 'cbor'", cbor("a301c48221196ab361624100617a00"));
    assert_eq!((rows(&out), out.refused_values), (vec!["1=273.15 z=0".into()], 1));
    assert!(rejection("format = 'cbor'", cbor("a161611901")).contains("truncated"));
    assert!(rejection("format = 'cbor'", "21.5").contains("invalid CBOR"));
    assert!(rejection("format = 'cbor'", [0x81; 100]).contains("nests"));
}

#[test]
fn senml_resolves_bases_sums_and_relative_times() {
    let pack = r#"[{"bn":"m/","bv":0.1,"bs":100},{"n":"w","v":0.2,"s":5,"t":-30},{"n":"w","v":1,"t":-30},
        {"bn":"k/","bv":0,"n":"w","v":2},{"n":"blob","vd":"AA"}]"#;
    let out = decode("format = 'senml'", pack);
    assert_eq!(rows(&out), ["08:59:30Z m/w=0.3 m/w.sum=105", "08:59:30Z m/w=1.1", "k/w=2"]);
    assert_eq!(out.refused_values, 1);
    // [{-2: "a/", -3: 1773131400, 0: "x", 2: 1.5}]
    let cbor = hex::decode("81a42162612f221a69afd68800617802f93e00").unwrap();
    assert_eq!(rows(&decode("format = 'senml'", cbor)), ["08:30:00Z a/x=1.5"]);
    assert!(rejection("format = 'senml'", r#"[{"n":"a","v":1,"scale_":10}]"#).contains("scale_"));
}

#[test]
fn line_protocol_takes_escapes_comments_and_tags_in_any_order() {
    let lines = "# note\r\nm\\ 1,b=2,a=x\\,y f\\=g=-1e3,s=\"q\\\"\\\\\nz\",off=F\r\n\nm,time=t a=1u,n=nan 1773131460000\n";
    let expected = [
        r#"[measurement=m 1 a=x,y b=2] f=g=-1000 s="q\"\\\nz" off=false"#,
        "08:31:00Z [measurement=m time_=t] a=1",
    ];
    assert_eq!(rows(&decode("format = 'influx'", lines)), expected);
    for line in
        ["m", "m a=", "m a=1,", "m a=1,5", "m a=\"x", "m a=1.5i", "m a=1 soon", "m,t a=1", "m a=1 b=2"]
    {
        assert!(rejection("format = 'influx'", format!("m a=1\n{line}")).contains("line 2"), "{line}");
    }
}

#[test]
fn opcua_values_are_unwrapped_in_every_encoding() {
    let payload = r#"{"A":{"Type":11,"Body":1.5},"B":{"UaType":6,"Value":[1,2]},"C":{"Value":{"Type":1,"Body":true}},
        "Bad":{"Value":9,"StatusCode":2147483648},"Sym":{"Value":9,"Status":{"Symbol":"BadTimeout"}},
        "Unsure":{"Value":3,"Status":1073741824},"S":{"Value":4,"Unit":"m"}}"#;
    for message in [
        payload.into(),
        format!(r#"[{{"Payload":{payload}}}]"#),
        format!(r#"{{"Messages":{{"Payload":{payload}}}}}"#),
    ] {
        let out = decode("format = 'opcua'", message);
        assert_eq!(rows(&out), [r#"A=1.5 B.0=1 B.1=2 C=true Unsure=3 S.Value=4 S.Unit="m""#]);
        assert_eq!(out.absent_values, 2);
    }
    for empty in [
        r#"{"MessageType":"ua-metadata","MetaData":{"Name":"x"}}"#,
        r#"{"Messages":[{"DataSetWriterId":1,"SequenceNumber":2}]}"#,
        r#"{"Messages":[{"SequenceNumber":2,"Timestamp":"2026-03-10T08:00:00Z"}]}"#,
        r#"{"Status":2147483648,"Payload":{"A":1}}"#,
    ] {
        assert_eq!(decode("format = 'opcua'", empty).rows().count(), 0, "{empty}");
    }
}
