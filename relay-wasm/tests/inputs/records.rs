//! Tests the formats whose values only their position tells apart, `delimited` and `binary`, the key `split`, and
//! the format `verbatim`.

use bigdecimal::BigDecimal;
use fastrand::Rng;
use weir_cdm::cause::Cause;
use weir_cdm::frame::MAX_PAYLOAD_TEXT_BYTES;
use weir_cdm::policy::{Detail, Policy};
use weir_relay::Value;

use crate::findings::{notes, warnings};
use crate::{NOW, decode, decoder, policy, rejection, rows, send};

const ABC: &str = "format = 'delimited'\ncolumns = ['a', 'b', 'c']\n";
const VERBATIM: &str = "format = 'verbatim'";

#[test]
fn each_line_is_a_row_with_its_own_time_and_device() {
    let keys = "format = 'delimited'\ncolumns = ['Time', 'id', '_', 'v', '']\ndimensions = { meter = 'id' }";
    let payload =
        "\u{feff}time,id,x,v,y\r\n1773132000,007,x,1.50,y\r\n\r\n2026-03-10 08:41:00, 8 ,x,on,y\r\n\0";
    assert_eq!(rows(&decode(keys, payload)), ["08:40:00Z [meter=007] v=1.5", "08:41:00Z [meter=8] v=true"]);
    let keys = "format = 'delimited'\ncolumns = ['at', 'v']\ntime_field = 'at'";
    let out = decode(keys, "1773132000,1\n,2\nsoon,3");
    assert_eq!(rows(&out), ["08:40:00Z v=1", "v=2", "v=3"]);
    assert_eq!(notes(&out), ["missing_time at=", "unreadable_time at=soon"]);
}

#[test]
fn delimiters_quotes_and_decimal_marks_are_honoured() {
    for (keys, payload, expected) in [
        ("", "1,2,3,", "a=1 b=2 c=3"),
        ("", "1,2,", "a=1 b=2"),
        ("", "\"x,\"\"y\"\"\" , \"two\nlines\",nan", r#"a="x,\"y\"" b="two\nlines""#),
        ("delimiter = ' '", "  1 \t 2   \"p q\"  \n", r#"a=1 b=2 c="p q""#),
        ("delimiter = \"\\t\"", "\t2\t", "b=2"),
        ("delimiter = '::'", "1::2:3::4", r#"a=1 b="2:3" c=4"#),
        ("delimiter = ';'\ndecimal_mark = ','", "1,5;1.234,5;-0,25", "a=1.5 b=1234.5 c=-0.25"),
    ] {
        assert_eq!(rows(&decode(&format!("{ABC}{keys}"), payload)), [expected], "{payload}");
    }
}

#[test]
fn a_line_that_does_not_fit_the_columns_rejects_its_message() {
    for (payload, cause) in [
        ("1,2", "line 1 has 2 values"),
        ("1,2,3\n1,5,2,3", "line 2 has 4 values"),
        ("1,2,3,,", "has 5 values"),
        ("1;2;3", "delimiter \",\""),
        ("1,2,\"3", "never closed"),
        ("1,\"2\"5,3", "after a closing quote"),
        ("1,\u{0}2,3", "not text"),
    ] {
        let error = rejection(ABC, payload);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_record_may_hold_the_id_of_its_message() {
    let out = decode(&format!("{ABC}dedupe = 'a'"), "17,2,3");
    assert_eq!((out.id(), rows(&out)), (Some("17"), vec!["b=2 c=3".into()]));
}

#[test]
fn what_a_csv_writer_writes_is_read_back() {
    let mut random = Rng::with_seed(11);
    for _ in 0..300 {
        let delimiter = random.choice(*b",;\t| ").unwrap();
        let columns: Vec<_> = (0..random.usize(1..6)).map(|index| format!("c{index}")).collect();
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(if random.bool() { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
            .quote_style(if random.bool() { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
            .from_writer(Vec::new());
        let mut expected = Vec::new();
        for _ in 0..random.usize(1..5) {
            let mut cells = Vec::new();
            let mut shown = Vec::new();
            for name in &columns {
                if random.bool() {
                    let number = f64::from(random.i32(..)) / 8.0;
                    cells.push(number.to_string());
                    shown.push(format!("{name}={number}"));
                } else {
                    let middle =
                        (0..random.usize(..5)).map(|_| random.choice(['"', ',', ';', '|', ' ', '\n', 'é']));
                    let text = format!("<{}>", middle.flatten().collect::<String>());
                    shown.push(format!("{name}={text:?}"));
                    cells.push(text);
                }
            }
            writer.write_record(&cells).unwrap();
            expected.push(shown.join(" "));
        }
        let payload = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let shape = format!("delimiter = {:?}, columns = {columns:?}", char::from(delimiter).to_string());
        let whole = format!("format = 'delimited'\n{}", shape.replace(", columns", "\ncolumns"));
        assert_eq!(rows(&decode(&whole, &payload)), expected, "{payload}");
        let in_field = serde_json::json!({ "data": payload }).to_string();
        assert_eq!(rows(&decode(&format!("split.data = {{ {shape} }}"), in_field)), expected, "{payload}");
    }
}

#[test]
fn a_split_field_gives_values_times_and_devices() {
    let keys = "dimensions = ['idx']\nsplit.svalue = { delimiter = ';', columns = ['temp', 'rh'] }";
    let out = decode(keys, r#"{"idx":31,"nvalue":0,"svalue":"19.5;60"}"#);
    assert_eq!(rows(&out), ["[idx=31] nvalue=0 temp=19.5 rh=60"]);
    let keys = "dimensions = ['probe']\nsplit.log.text = { columns = ['time', 'probe', 'v'] }";
    let out = decode(keys, r#"{"battery":3,"log":{"text":"1773132000,a,1\n1773132060,b,2"}}"#);
    assert_eq!(rows(&out), ["08:40:00Z [probe=a] v=1", "08:41:00Z [probe=b] battery=3 v=2"]);
    assert_eq!(warnings(&out), [""; 0]);
    assert_eq!(rows(&decode("split.value = { columns = ['x', 'y'] }", "1,2")), ["x=1 y=2"]);
    assert_eq!(
        rows(&decode("rows = ''\nsplit.value.columns = ['x', 'y']", r#"["1,2","3,4"]"#)),
        ["x=1 y=2", "x=3 y=4"]
    );
    assert_eq!(rows(&decode("split.s.columns = ['x']", r#"{"s":7}"#)), ["x=7"]);
    // The CBOR is {"s": "1,2"}.
    assert_eq!(
        rows(&decode("format = 'cbor'\nsplit.s.columns = ['x', 'y']", b"\xa1\x61s\x631,2")),
        ["x=1 y=2"]
    );
}

#[test]
fn a_split_field_that_does_not_fit_is_left_out_and_reported_once() {
    let mut decoder = decoder("t", "split.s.columns = ['x', 'y']");
    let [first, second] = [(); 2].map(|()| send(&mut decoder, "t", r#"{"s":"1,2,3","v":4}"#, NOW).1);
    assert_eq!((rows(&first), notes(&first)), (vec!["v=4".into()], vec!["misaligned s=1,2,3".into()]));
    assert!(matches!(&warnings(&first)[..], [one] if one.contains("3 values") && one.contains("2 columns")));
    assert_eq!((second.refused_values, warnings(&second).len()), (1, 0));
}

#[test]
fn bytes_in_a_field_are_read_from_base64_or_hex() {
    let keys = |encoding| {
        format!(
            "split.data = {{ encoding = '{encoding}', fields = [{{ name = 't', at = 2, type = 'i16be' }}] }}"
        )
    };
    assert_eq!(rows(&decode(&keys("base64"), r#"{"data":"BOL/3QI=","port":1}"#)), ["port=1 t=-35"]);
    assert_eq!(rows(&decode(&keys("hex"), r#"{"data":"04E2ffdd02"}"#)), ["t=-35"]);
    for payload in [r#"{"data":"04e2ff"}"#, r#"{"data":"04e2ffdg"}"#] {
        let out = decode(&keys("hex"), payload);
        assert_eq!((out.rows().count(), out.count_of(Cause::Misaligned), warnings(&out).len()), (0, 1, 1));
    }
}

/// Returns the name of a type, a random value's bytes in big-endian order, and that value as Rust prints it.
fn random_number(random: &mut Rng) -> (&'static str, Vec<u8>, String) {
    let bits = match random.u8(..8) {
        0 => u64::MAX,
        1 => 0x8000_0000_8000_8080,
        _ => random.u64(..),
    };
    macro_rules! case {
        ($name:literal, $value:expr) => {
            ($name, $value.to_be_bytes().to_vec(), $value.to_string())
        };
    }
    match random.u8(..10) {
        0 => case!("u8", bits as u8),
        1 => case!("i8", bits as i8),
        2 => case!("u16", bits as u16),
        3 => case!("i16", bits as i16),
        4 => case!("u32", bits as u32),
        5 => case!("i32", bits as i32),
        6 => case!("u64", bits),
        7 => case!("i64", bits as i64),
        8 => case!("f32", f32::from_bits(bits as u32)),
        _ => case!("f64", f64::from_bits(bits)),
    }
}

#[test]
fn every_binary_type_reads_back_in_both_byte_orders() {
    let mut random = Rng::with_seed(12);
    for _ in 0..500 {
        let mut payload = Vec::new();
        let mut fields = Vec::new();
        let mut expected = Vec::new();
        for index in 0..random.usize(1..6) {
            payload.extend((0..random.usize(..3)).map(|_| random.u8(..)));
            let (kind, mut bytes, printed) = random_number(&mut random);
            let order = if bytes.len() == 1 { "" } else { random.choice(["be", "le"]).unwrap() };
            let place = format!("at = {}, type = '{kind}{order}'", payload.len());
            fields.push(format!("{{ name = 'n{index}', {place} }}"));
            // NaN and infinity are no decimals, and give no reading.
            expected.extend(printed.parse::<BigDecimal>().ok().map(|number| (format!("n{index}"), number)));
            if !kind.starts_with('f') {
                let bit = random.usize(..8 * bytes.len());
                fields.push(format!("{{ name = 'b{index}', {place}, bit = {bit} }}"));
                expected.push((
                    format!("b{index}"),
                    ((bytes[bytes.len() - 1 - bit / 8] >> (bit % 8)) & 1).into(),
                ));
            }
            if order == "le" {
                bytes.reverse();
            }
            payload.extend(bytes);
        }
        let keys = format!("format = 'binary'\nfields = [{}]", fields.join(", "));
        let out = decode(&keys, &payload);
        let actual = out.rows().flat_map(|row| row.fields()).map(|(name, value)| match value {
            Value::Number(number) => (name.to_owned(), number.to_string().parse::<BigDecimal>().unwrap()),
            Value::Flag(flag) => (name.to_owned(), u8::from(flag).into()),
            Value::Text(text) => panic!("{text}"),
        });
        assert_eq!(actual.collect::<Vec<_>>(), expected, "{keys}");
        assert_eq!(out.count_of(Cause::NoValue) as usize, fields.len() - expected.len());
        if payload.len() > 1 {
            assert!(
                rejection(&keys, &payload[..payload.len() - 1]).contains(&format!("needs {}", payload.len()))
            );
        }
    }
}

#[test]
fn a_binary_field_may_be_the_time_or_a_dimension() {
    let keys = "format = 'binary'\ndimensions = ['node']\nfields = [{ name = 'time', at = 0, type = 'u32le' }, \
                { name = 'node', at = 4, type = 'u8' }, { name = 'v', at = 5, type = 'f32be' }]";
    let payload = [&1_773_132_000_u32.to_le_bytes()[..], &[9], &0.1_f32.to_be_bytes(), b"spare"].concat();
    assert_eq!(rows(&decode(keys, payload)), ["08:40:00Z [node=9] v=0.1"]);
}

#[test]
fn a_verbatim_payload_comes_back_byte_for_byte() {
    let mut random = Rng::with_seed(13);
    let chosen = ["", " 12.50\n", "null", "ON", "\u{feff}{\"ts\":1,\"weir_id\":\"a:1\"}", "a\0", "{cut", "d"];
    let made_up: Vec<Vec<u8>> = (0..500)
        .map(|_| match random.bool() {
            true => (0..random.usize(..20)).map(|_| random.u8(..)).collect(),
            false => (0..random.usize(..20)).map(|_| random.char(..)).collect::<String>().into(),
        })
        .collect();
    let mut decoder = decoder("{device}", VERBATIM);
    for payload in chosen.map(Vec::from).into_iter().chain(made_up) {
        let (outcome, out) = send(&mut decoder, "d", &payload, NOW);
        outcome.unwrap();
        let [row] = out.rows().collect::<Vec<_>>()[..] else { panic!("{payload:?}") };
        let is_text = str::from_utf8(&payload).is_ok() && !payload.contains(&0);
        let carried = match row.fields().collect::<Vec<_>>()[..] {
            [("payload", Value::Text(text))] if is_text => text.into(),
            [("payload_hex", Value::Text(digits))] if !is_text => hex::decode(digits).unwrap(),
            _ => panic!("{payload:?}"),
        };
        assert_eq!(carried, payload);
        assert_eq!((row.time, row.dimensions().collect(), out.id()), (NOW, vec![("device", "d")], None));
        assert!(out.events.is_empty());
    }
}

#[test]
fn a_verbatim_payload_past_the_limit_is_rejected() {
    assert_eq!(decode(VERBATIM, vec![0; MAX_PAYLOAD_TEXT_BYTES / 2]).rows().count(), 1);
    assert!(rejection(VERBATIM, vec![0; MAX_PAYLOAD_TEXT_BYTES / 2 + 1]).contains("bytes"));
    assert_eq!(policy("t", VERBATIM).detail, Detail::Raw);
}

#[test]
fn arbitrary_bytes_give_rows_or_a_rejection() {
    let mut random = Rng::with_seed(14);
    let pieces: [&[u8]; 12] = [
        b"\"",
        b",",
        b" ",
        b"\t",
        b"\n",
        b"\r",
        b"1",
        b"1773132000",
        b"e400",
        "é".as_bytes(),
        b"\xff\xfe",
        b"\0",
    ];
    for keys in [
        ABC,
        "format = 'delimited'\ndelimiter = ' '\ncolumns = ['time', 'b']\nscale.b = 1e300",
        "format = 'delimited'\ndelimiter = 'é'\ncolumns = ['a', '_']\ndimensions = ['a']",
        "format = 'binary'\nfields = [{ name = 'ts', at = 0, type = 'f64le' }, { name = 'b', at = 7, type = 'i8' }]",
        "split.value = { delimiter = '\t', columns = ['time', 'b'] }",
    ] {
        let mut decoder = decoder("t", keys);
        let outcomes = (0..3_000).map(|_| {
            let payload: Vec<_> = (0..random.usize(1..9)).map(|_| random.choice(pieces).unwrap()).collect();
            send(&mut decoder, "t", payload.concat(), NOW).0.is_ok()
        });
        assert!((1..3_000).contains(&outcomes.filter(|&is_read| is_read).count()), "{keys}");
    }
}

#[test]
fn keys_that_a_format_lacks_or_would_ignore_are_named() {
    let binary = |field: &str| format!("format = 'binary'\nfields = [{{ name = 'v', {field} }}]");
    for (keys, cause) in [
        ("format = 'delimited'".to_owned(), "needs columns"),
        ("format = 'binary'".into(), "needs fields"),
        ("columns = ['a']".into(), "columns applies only with format = \"delimited\""),
        ("format = 'cbor'\ndelimiter = ';'".into(), "delimiter applies"),
        ("fields = []".into(), "fields applies"),
        ("format = 'senml'\nsplit.a.columns = ['x']".into(), "split applies"),
        (format!("{ABC}root = 'a'"), "root applies"),
        (format!("{ABC}delimiter = ''"), "cannot be the delimiter"),
        (format!("{ABC}dimensions = ['d']"), "dimensions names \"d\", but columns has a, b, c"),
        (format!("{ABC}time_field = 'at'"), "time_field names \"at\""),
        ("format = 'delimited'\ncolumns = ['a', 'a']".into(), "\"a\" twice"),
        ("format = 'delimited'\ncolumns = ['_']".into(), "columns needs"),
        ("split.a.b = { delimter = ';', columns = ['x'] }".into(), "for \"a.b\": unknown field `delimter`"),
        ("split.a = { delimiter = ';' }".into(), "in split.a: give columns"),
        ("split = { columns = ['x'] }".into(), "split.FIELD"),
        (binary("at = 0, type = 'u16'"), "byte order"),
        (binary("at = -1, type = 'u8'"), "-1"),
        (binary("at = 0, type = 'u8', bit = 8"), "bits 0 to 7"),
        (binary("at = 0, type = 'f32le', bit = 0"), "must be an integer"),
        ("scale.v = 0".into(), "scale of \"v\" is 0"),
        (format!("{VERBATIM}\ntolerance.payload = 1"), "tolerance has no meaning"),
        (format!("{VERBATIM}\nheartbeat = '1h'"), "heartbeat has no meaning"),
        (format!("{VERBATIM}\nrows = 'a'"), "rows has no meaning"),
        (format!("{VERBATIM}\nscale.a = 2"), "scale has no meaning"),
        (format!("{VERBATIM}\ndetail = 'bounded'"), "detail is always"),
    ] {
        let error = Policy::from_toml(&format!("name = 'a'\ntopic = 't'\n{keys}")).expect_err(&keys).0;
        assert!(error.contains(cause), "{error}");
    }
    assert!(Policy::from_toml(&format!("name = 'a'\ntopic = '{{payload}}'\n{VERBATIM}")).is_err());
}
