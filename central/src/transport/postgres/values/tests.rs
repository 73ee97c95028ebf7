use weir_query::Parameter;

use super::*;

fn binary(source: &str, kind: &Type) -> Vec<u8> {
    let field = Field { name: "a".into(), kind: kind.clone() };
    data_row(&[Value::Text(source.into())], &[field], &Formats::all_binary()).unwrap().data[4..].to_vec()
}

#[test]
fn text_is_spelled_as_postgresql_spells_it() {
    for (kind, source, expected) in [
        (Type::FLOAT8, "20.700", "20.7"),
        (Type::FLOAT8, "0.00001234", "1.234e-05"),
        (Type::FLOAT8, "-1000000000000000", "-1e+15"),
        (Type::FLOAT8, "1e400", "Infinity"),
        (Type::INT8, "2.5", "3"),
        (Type::INT8, "-2.5", "-3"),
        (Type::INT8, "9007199254740993.2", "9007199254740993"),
        (Type::NUMERIC, "12e-5", "0.00012"),
        (Type::BOOL, "false", "f"),
        (Type::TEXT, "a\0b", "a\u{fffd}b"),
        (Type::TIMESTAMPTZ, "2024-05-01T12:00:59.999999999Z", "2024-05-01 12:00:59.999999+00"),
        (Type::TIMESTAMPTZ, "1969-12-31T23:59:59.5Z", "1969-12-31 23:59:59.5+00"),
        (Type::TIMESTAMP, "2024-05-01T12:00:00", "2024-05-01 12:00:00"),
        (Type::DATE, "2024-05-01T00:00:00Z", "2024-05-01"),
        (Type::DATE, "0000-05-01", "0001-05-01 BC"),
        (Type::INTERVAL, "0", "00:00:00"),
        (Type::INTERVAL, "86400", "1 day"),
        (Type::INTERVAL, "-90061.25", "-1 days -01:01:01.25"),
    ] {
        assert_eq!(text(&Value::Text(source.into()), &kind).unwrap().unwrap(), expected);
    }
    assert!(text(&Value::Text("1e19".into()), &Type::INT8).is_err());
}

#[test]
fn binary_has_postgresqls_bytes() {
    for (kind, source, expected) in [
        (Type::NUMERIC, "-12345.678", "0003000140000003000109291a7c"),
        (Type::NUMERIC, "0.00001", "0001fffe0000000503e8"),
        (Type::NUMERIC, "0", "0000000000000000"),
        (Type::TIMESTAMPTZ, "2000-01-01T00:00:01Z", "00000000000f4240"),
        (Type::DATE, "1999-12-31", "ffffffff"),
        (Type::INTERVAL, "86401", "00000000000f42400000000100000000"),
        (Type::INT2_ARRAY, "{7,NULL}", "0000000100000001000000150000000200000001000000020007ffffffff"),
    ] {
        assert_eq!(hex::encode(binary(source, &kind)), expected, "{source}");
    }
}

#[test]
fn a_binary_value_reads_back_as_a_parameter() {
    let number = |text: &str| Parameter::Number(text.into());
    for (kind, source, expected) in [
        (Type::NUMERIC, "-12345.678", number("-12345.678")),
        (Type::NUMERIC, "100000000", number("100000000")),
        (Type::NUMERIC, "0", number("0")),
        (Type::FLOAT4, "0.1", number("0.1")),
        (Type::TIMESTAMPTZ, "1999-05-01T12:00:00.25Z", Parameter::Time("1999-05-01T12:00:00.25Z".into())),
        (Type::DATE, "2024-02-29", Parameter::Date("2024-02-29".into())),
        (Type::INTERVAL, "-86400.5", Parameter::Interval("-1 days -0.5 seconds".into())),
        (Type::INT8_ARRAY, "{1, NULL}", Parameter::List(vec![number("1"), Parameter::Null])),
        (Type::TEXT_ARRAY, "{}", Parameter::List(Vec::new())),
    ] {
        assert_eq!(parameter(Some(&binary(source, &kind)), &kind, true), Ok(expected));
    }
}

#[test]
fn a_text_parameter_must_be_of_its_type() {
    let read = |text: &str, kind| parameter(Some(text.as_bytes()), &kind, false);
    let words = ["a b", "c,\"}", "NULL"].map(|word| Parameter::Text(word.into()));
    assert_eq!(read(r#"{a b , "c,\"}","NULL"}"#, Type::TEXT_ARRAY), Ok(Parameter::List(words.into())));
    for (text, kind) in [
        ("1 OR 1", Type::INT4),
        ("NaN", Type::FLOAT8),
        ("maybe", Type::BOOL),
        ("{{1},{2}}", Type::INT4_ARRAY),
        ("{1,}", Type::INT4_ARRAY),
        ("{\"a}", Type::TEXT_ARRAY),
    ] {
        assert!(read(text, kind).is_err(), "{text}");
    }
}

#[test]
fn damaged_binary_parameters_never_panic() {
    let mut random = fastrand::Rng::with_seed(18);
    let samples = [
        (Type::NUMERIC, "-12345.678"),
        (Type::TIMESTAMPTZ, "2024-05-01T12:00:00Z"),
        (Type::DATE, "2024-05-01"),
        (Type::INTERVAL, "1"),
        (Type::NUMERIC_ARRAY, "{1,NULL,2.5}"),
    ];
    for (kind, source) in samples {
        let whole = binary(source, &kind);
        for length in 0..whole.len() {
            assert!(parameter(Some(&whole[..length]), &kind, true).is_err(), "{kind} cut at {length}");
        }
        for _ in 0..500 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            let _ = parameter(Some(&bytes), &kind, true);
        }
    }
}
