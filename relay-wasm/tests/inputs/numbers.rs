//! Tests what the policy makes of a value: scaling, units, and text for a measure that should be a number.

use bigdecimal::BigDecimal;
use fastrand::Rng;
use weir_cdm::cause::Cause;
use weir_cdm::decimal::DIGITS;
use weir_cdm::policy::Policy;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoder, Value};

use crate::findings::{notes, warnings, warnings_for};
use crate::{NOW, decode, decoder, policy, rows, send};

#[test]
fn scale_and_offset_apply_by_name_or_glob_after_sentinels() {
    let keys = "scale = { 't*' = 0.1, raw = 2 }\noffset = { t2 = -40, k = 273.15 }\nsentinels.'t*' = [32767]\n\
                rename.raw = 'twice'\nstates = 'tag'";
    let out =
        decode(keys, r#"{"t1":235,"t2":"653","t3":32767,"k":-0.15,"raw":4,"ton":true,"tag":12,"other":3}"#);
    assert_eq!(rows(&out), [r#"t1=23.5 t2=25.3 k=273 twice=8 ton=true tag="12" other=3"#]);
    assert_eq!(notes(&out), ["sentinel t3=32767"]);
    assert_eq!(rows(&decode("format = 'influx'\nscale.v = 0.5", "m v=3i")), ["[measurement=m] v=1.5"]);
}

#[test]
fn a_scaled_value_out_of_range_is_refused() {
    let out = decode("scale = { a = 1e300, b = 1e-300 }", r#"{"a":1e200,"b":1e-200,"c":1}"#);
    assert_eq!((rows(&out), out.count_of(Cause::Unsupported)), (vec!["c=1".into()], 2));
}

#[test]
fn scaling_agrees_with_arbitrary_precision() {
    let mut random = Rng::with_seed(31);
    let exact = |text: &str| text.parse::<BigDecimal>().unwrap();
    for _ in 0..2_000 {
        let reach = random.choice([3, 60]).unwrap();
        let mut number = |digits: u32| {
            let digits = random.u32(1..=digits);
            let sign = if random.bool() { "-" } else { "" };
            format!("{sign}{}e{}", random.u128(1..10_u128.pow(digits)), random.i32(-reach..reach))
        };
        let (value, scale, offset) = (number(20), number(16), number(16));
        let out = decode(&format!("scale.value = '{scale}'\noffset.value = '{offset}'"), &value);
        let Some((_, Value::Number(actual))) = out.rows().flat_map(|row| row.fields()).next() else {
            panic!("{value} × {scale} + {offset}");
        };
        let expected = (exact(&value) * exact(&scale) + exact(&offset)).normalized();
        let error = (exact(&actual.to_string()) - &expected).abs();
        let allowed =
            if expected.digits() <= DIGITS.into() { exact("0") } else { expected.abs() * exact("1e-29") };
        assert!(actual.is_valid() && error <= allowed, "{value} × {scale} + {offset} gave {actual}");
    }
}

#[test]
fn a_unit_is_read_only_where_the_policy_expects_a_number() {
    for keys in [
        "tolerance.value = 0.2",
        "tolerance.'*' = '1%'",
        "units.value = '°C'",
        "resolution.value = 0.1",
        "scale.value = 1",
        "counters.value = {}",
        "thresholds.value = [20]",
        "[[alarm]]\nname = 'hot'\nmeasure = 'value'\nabove = 30",
    ] {
        assert_eq!(rows(&decode(keys, "18.4 ℃")), ["value=18.4"], "{keys}");
    }
    for keys in ["", "tolerance.other = 1", "tolerance.value = 1\nstates = 'value'"] {
        assert_eq!(rows(&decode(keys, "18.4 ℃")), [r#"value="18.4 ℃""#], "{keys}");
    }
    assert_eq!(rows(&decode("units.value = 'W'\ndecimal_mark = ','", "1,25 kW")), ["value=1250"]);
    assert_eq!(rows(&decode("units.value = 'pallets'", "12 pallets")), ["value=12"]);
    assert_eq!(
        notes(&decode("units.value = '°C'\nsentinels.value = [-127]", "-127 °C")),
        ["sentinel value=-127 °C"]
    );
}

#[test]
fn another_unit_is_converted_or_refused_even_after_a_restart() {
    for keys in ["tolerance.value = 5", "units.value = 'W'"] {
        let mut state = Vec::new();
        let outs = ["850 W", "1.2 kW", "500mW", "3 kWh", "7"].map(|payload| {
            let mut decoder = BuiltIn::open(&policy("t", keys), &state).unwrap();
            let out = send(&mut decoder, "t", payload, NOW).1;
            state = decoder.state();
            out
        });
        assert_eq!(
            outs.each_ref().map(|out| rows(out).concat()),
            ["value=850", "value=1200", "value=0.5", "", "value=7"]
        );
        assert_eq!(notes(&outs[3]), ["wrong_unit value=3 kWh"]);
        assert!(matches!(&warnings(&outs[3])[..], [one] if one.contains("is in W")));
        assert_eq!(outs[1].rows().next().unwrap().unit(0), keys.starts_with("tolerance").then_some("W"));
    }
    // The scale might be meant to make this conversion, and then it would be made twice.
    assert_eq!(
        notes(&decode("units.value = 'kW'\nscale.value = 0.001", "850 W")),
        ["wrong_unit value=850 W"]
    );
}

#[test]
fn learned_units_share_the_state_with_what_else_is_remembered() {
    let policy = policy("t", "tolerance.p = 5\ndedupe_by_time = true");
    let mut before = BuiltIn::open(&policy, &[]).unwrap();
    let first = send(&mut before, "t", r#"{"ts":1773132000,"p":"1 kW"}"#, NOW).1;
    let mut after = BuiltIn::open(&policy, &before.state()).unwrap();
    let second = send(&mut after, "t", r#"{"ts":1773132000,"p":"1000 W"}"#, NOW + 1).1;
    assert_eq!((second.id().unwrap(), rows(&second)), (first.id().unwrap(), rows(&first)));
}

#[test]
fn text_for_a_measure_with_a_tolerance_is_counted_and_reported_once() {
    let mut decoder = decoder("t", "tolerance.temp = 0.2");
    let outs = ["ERR", "404 Found", "21.5.1"]
        .map(|text| send(&mut decoder, "t", format!(r#"{{"temp":"{text}","mode":"auto"}}"#), NOW).1);
    for out in &outs {
        assert_eq!((rows(out), out.count_of(Cause::NotANumber)), (vec![r#"mode="auto""#.into()], 1));
    }
    assert!(matches!(&warnings(&outs[0])[..], [one] if one.contains("\"temp\"") && one.contains("\"ERR\"")));
    assert_eq!(warnings(&outs[1]).len() + warnings(&outs[2]).len(), 0);
    assert!(warnings(&decode("tolerance.value = 1", "63,75"))[0].contains("decimal_mark"));
}

#[test]
fn states_go_on_working_under_a_glob_and_text_among_numbers_is_reported() {
    let mut decoder = decoder("t", "tolerance = { '*' = '1%', mode = 0 }");
    let first = send(&mut decoder, "t", r#"{"temp":20,"mode":"auto","net":"4G","room":"2 north"}"#, NOW).1;
    assert_eq!(rows(&first), [r#"temp=20 mode="auto" net="4G" room="2 north""#]);
    assert_eq!(warnings(&first), [""; 0]);
    let second = send(&mut decoder, "t", r#"{"temp":"ERR","mode":"manual"}"#, NOW).1;
    assert_eq!(rows(&second), [r#"temp="ERR" mode="manual""#]);
    assert!(matches!(&warnings(&second)[..], [one] if one.contains("\"temp\" has had numbers")));
}

#[test]
fn a_typed_string_with_a_leading_zero_is_a_number_only_if_the_policy_expects_one() {
    let line = r#"m serial="0012",temp="021.5""#;
    assert_eq!(rows(&decode("format = 'influx'", line)), [r#"[measurement=m] serial="0012" temp="021.5""#]);
    let keys = "format = 'influx'\ntolerance = { '*' = '1%', temp = 0.1 }";
    assert_eq!(rows(&decode(keys, line)), [r#"[measurement=m] serial="0012" temp=21.5"#]);
}

#[test]
fn a_typed_string_that_is_a_plain_number_is_one_under_any_glob() {
    let out = decode("format = 'influx'\ntolerance.'*' = '1%'", r#"m t="21.50",z="0.5",lot="12E4""#);
    assert_eq!(rows(&out), [r#"[measurement=m] t=21.5 z=0.5 lot="12E4""#]);
}

#[test]
fn text_under_a_glob_is_reported_once_whenever_it_comes() {
    let (number, text, other) = (r#"{"temp":21.5}"#, r#"{"temp":"ERR"}"#, r#"{"rh":40}"#);
    for keys in ["tolerance.'temp*' = 0.2", "tolerance.'*' = 0.2", "units.temp = '°C'"] {
        for payloads in [
            vec![number, number, text, text, number],
            vec![text, number, text, number],
            [vec![number; 500], vec![text; 2]].concat(),
            [vec![other; 500], vec![text, number, text]].concat(),
            [vec![other; 500], vec![number, text, number]].concat(),
        ] {
            let mut all = warnings_for(keys, &payloads);
            all.retain(|one| !one.contains("no field has matched"));
            let is_right = |one: &String| one.contains("\"temp\"") && one.contains("\"ERR\"");
            assert!(matches!(&all[..], [one] if is_right(one)), "{keys}: {all:?}");
        }
    }
    // With a narrow glob, the text is enough, so a restart cannot hide it.
    let out = decode("tolerance.'temp*' = 0.2", text);
    assert_eq!((rows(&out), warnings(&out).len()), (vec![r#"temp="ERR""#.into()], 1));
    assert_eq!(warnings_for("tolerance.'temp*' = 0.2\nstates = 'temp'", &[text]), [""; 0]);
    let keys = "format = 'influx'\ntolerance.'*' = 0.2";
    assert_eq!(warnings_for(keys, &["m temp=21.5", r#"m temp="ERR""#]).len(), 1);
}

#[test]
fn a_label_is_not_taken_for_a_number_with_a_unit_under_a_catch_all() {
    let payload = r#"{"room":"12A","video":"4K","amps":"12 A","power":"850W"}"#;
    assert_eq!(rows(&decode("tolerance.'*' = 1", payload)), [r#"room="12A" video="4K" amps=12 power=850"#]);
    assert_eq!(rows(&decode("tolerance.value = 1", "12A")), ["value=12"]);
}

#[test]
fn a_flag_is_no_reading_of_a_quantity() {
    let keys = "tolerance = { temp = 0.1, level = 0.5 }\nunits.temp = '°C'\nscale.raw = 0.1";
    let out = decode(keys, r#"{"temp":"OFF","raw":false,"level":"on","pump":true}"#);
    assert_eq!(rows(&out), ["level=true pump=true"]);
    assert_eq!(notes(&out), ["not_a_number temp=OFF", "not_a_number raw=false"]);
    assert_eq!(warnings(&out).len(), 3);
}

#[test]
fn several_prefixes_draw_a_warning_unless_the_policy_names_the_unit() {
    let payloads = ["1.2 kW", "850 W", "900 W"];
    let [warning] = &warnings_for("tolerance.value = 5", &payloads)[..] else { panic!("one warning is due") };
    assert!(warning.contains("stored in kW"), "{warning}");
    assert!(warnings_for("tolerance.value = 5\nunits.value = 'W'", &payloads).is_empty());
}

#[test]
fn a_sentinel_that_its_binary_field_cannot_hold_is_refused() {
    let check = |kind: &str, sentinel: &str| {
        let keys =
            format!("fields = [{{ name = 't', at = 0, type = '{kind}' }}]\nsentinels.t = [{sentinel}]");
        Policy::from_toml(&format!("name = 's'\ntopic = 't'\nformat = 'binary'\n{keys}")).map(drop)
    };
    assert!(check("i16be", "0x8000").unwrap_err().0.contains("-32768 to 32767"));
    assert!(check("u8", "-1").unwrap_err().0.contains("0 to 255"));
    for (kind, sentinel) in [("i16be", "-32768"), ("u16le", "0xffff"), ("f32be", "1e30")] {
        assert_eq!(check(kind, sentinel), Ok(()));
    }
}
