//! Tests what the decoder says about its work: the notes on values and times, and the warnings about a policy's
//! paths and names.

use weir_relay::{Decoded, Event};

use crate::{NOW, decode, decoder, send};

/// Returns each note as `cause field=detail`.
pub fn notes(decoded: &Decoded) -> Vec<String> {
    decoded.notes().map(|note| format!("{} {}={}", note.cause.name(), note.field, note.detail)).collect()
}

pub fn warnings(decoded: &Decoded) -> Vec<String> {
    let advice =
        |event: &Event| if let Event::Warning { advice, .. } = event { Some(advice.clone()) } else { None };
    decoded.events.iter().filter_map(advice).collect()
}

/// Returns all the warnings that one decoder gives for these payloads.
pub fn warnings_for(keys: &str, payloads: &[&str]) -> Vec<String> {
    let mut decoder = decoder("t", keys);
    payloads.iter().flat_map(|payload| warnings(&send(&mut decoder, "t", payload, NOW).1)).collect()
}

#[test]
fn each_omitted_value_is_noted_under_its_final_name() {
    let keys = "rename.a = 'first'\nsentinels.c = ['n/a']\nexclude = 'e'";
    let out = decode(keys, r#"{"a":null,"b":"nan","c":"n/a","d":1e999,"e":null,"v":1}"#);
    assert_eq!(
        notes(&out),
        ["no_value first=null", "no_value b=nan", "sentinel c=n/a", "unsupported d=1e999"]
    );
    assert_eq!((out.absent_values, out.refused_values), (3, 1));
}

#[test]
fn each_retimed_row_is_noted_with_what_it_had() {
    for (keys, time, expected) in [
        ("", r#""ts":19"#, "time_too_early ts=19"),
        ("", r#""Time":"2027-01-01T00:00:00Z""#, "time_ahead Time=2027-01-01T00:00:00Z"),
        ("", r#""time":"08:15""#, "unreadable_time time=08:15"),
        ("", r#""time":12,"ts":1773132000"#, "extra_time time=12"),
        ("time_field = 'at'", r#""w":2"#, "missing_time at="),
    ] {
        assert_eq!(notes(&decode(keys, format!(r#"{{{time},"v":1}}"#))), [expected]);
    }
    for keys in ["", "preset = 'zigbee2mqtt'", "time_field = 'at'\ntime_source = 'arrival'"] {
        let out = decode(keys, r#"{"v":1}"#);
        assert_eq!((out.retimed_rows, out.events.len()), (0, 0), "{keys}");
    }
    assert_eq!(decode("time_field = 'at'", "{}").retimed_rows, 0);
}

#[test]
fn a_path_that_matches_nothing_draws_one_warning() {
    let payload = r#"{"info":{"id":7},"data":[{"v":1},{"v":2}]}"#;
    for (keys, start) in [
        ("rows = 'date'", "rows names \"date\""),
        ("rows = 'info.id.{n}'", "rows names \"info.id.{n}\""),
        ("root = ['a', 'b']", "root names \"a\" or \"b\""),
        ("dimensions = { device = 'id' }", "dimensions names \"id\""),
        ("dimensions = ['info']", "dimensions names \"info\""),
        ("extra_fields = ['rssi']", "extra_fields names \"rssi\""),
        ("time_field = 'at'", "time_field names \"at\""),
        ("split.s.columns = ['x']", "split names \"s\""),
    ] {
        for count in [1, 5] {
            let all = warnings_for(keys, &vec![payload; count]);
            let is_right = |one: &String| one.starts_with(start) && one.ends_with("info.id, data.0.v");
            assert!(matches!(&all[..], [one] if is_right(one)), "{all:?}");
        }
    }
}

#[test]
fn a_path_that_has_matched_or_has_a_default_draws_none() {
    let keys = "rows = 'data'\ndimensions = ['id']\nextra_fields = ['rssi', 'frame']\ndefaults.frame = 0";
    let payloads =
        [r#"{"data":[]}"#, r#"{"rssi":1,"data":[{"v":1},{"v":2,"id":"a"}]}"#, r#"{"data":[{"v":1}]}"#];
    assert_eq!(warnings_for(keys, &payloads), [""; 0]);
}

#[test]
fn a_name_that_matches_no_field_draws_one_warning() {
    for (keys, key) in
        [("tolerance.tmep = 1", "tolerance"), ("scale.tmep = 2", "scale"), ("include = 'tmep'", "include")]
    {
        for count in [3, 500] {
            let expected =
                format!("{key} names \"tmep\", which no field has matched so far; the fields are rh, temp");
            assert_eq!(warnings_for(keys, &vec![r#"{"temp":1,"rh":2}"#; count]), [expected]);
        }
    }
    let at_once = warnings_for("tolerance.power = 1", &[r#"{"a":1,"ENERGY":{"Power":1}}"#]);
    assert!(matches!(&at_once[..], [one] if one.ends_with("ENERGY.Power, a")), "{at_once:?}");
    assert_eq!(warnings_for("tolerance.t = 1\nrename.t = 'temp'", &[r#"{"t":1}"#; 3]).len(), 1);
}

#[test]
fn a_stream_of_unlike_messages_is_given_time_to_show_its_fields() {
    let keys = "tolerance = { a = 1, rare = 1 }\nscale.b = 2\nrename.b = 'c'";
    let mut payloads = [r#"{"a":null}"#, r#"{"b":1}"#].repeat(50);
    assert_eq!(warnings_for(keys, &payloads.repeat(3)).len(), 1);
    payloads.push(r#"{"rare":1}"#);
    assert_eq!(warnings_for(keys, &payloads.repeat(5)), [""; 0]);
}

#[test]
fn a_quality_field_that_is_missing_draws_a_warning_unless_it_is_an_opc_ua_status() {
    let given = |paths: &str| warnings_for(&format!("quality_field = {paths}"), &[r#"{"v":0,"q":true}"#]);
    assert!(given("'qual'")[0].starts_with(r#"quality_field names "qual""#));
    assert!(given("['qual', 'q']").is_empty());
    assert!(given("'Value.StatusCode'").is_empty());
}
