//! Tests the shapes in which JSON holds many rows: times as keys, arrays beside an array of times, arrays within
//! arrays, and JSON inside a string.

use fastrand::Rng;
use serde_json::{Value, json};
use weir_cdm::cause::Cause;
use weir_cdm::time::{SECOND, rfc3339};

use crate::findings::{notes, warnings};
use crate::{decode, full_rows, rejection, rows};

#[test]
fn a_key_may_be_the_time() {
    let payload = r#"{"1773132000":{"w":40},"2026-03-10T08:41:00Z":{"w":41}}"#;
    for keys in ["rows = '{at}'\ntime_field = 'at'", "rows = '{time}'", "rows = '{ts}'"] {
        let out = decode(keys, payload);
        assert_eq!(rows(&out), ["08:40:00Z w=40", "08:41:00Z w=41"]);
        assert_eq!(warnings(&out), [""; 0]);
    }
    let out = decode("rows = '{time}'\ndimensions = ['id']", r#"{"id":"h1","1773132000":5,"later":6}"#);
    assert_eq!(rows(&out), ["08:40:00Z [id=h1] value=5", "[id=h1] value=6"]);
    assert_eq!(notes(&out), ["unreadable_time time=later"]);
}

#[test]
fn arrays_beside_an_array_of_times_are_columns() {
    let payload = r#"{"ts":[1773132000,1773132060],"rms":[1,2],"axis":{"x":[3,null]},"battery":9}"#;
    for keys in ["", "time_field = 'ts'"] {
        let expected = ["08:40:00Z rms=1 axis.x=3", "08:41:00Z battery=9 rms=2"];
        assert_eq!(rows(&decode(keys, payload)), expected);
    }
    assert_eq!(
        rows(&decode("rows = 'rms'\ntime_field = 'ts'", payload)),
        ["08:40:00Z value=1", "08:41:00Z value=2"]
    );
    let keys = "rows = 'rms'\nextra_fields = { x = 'axis.x' }\nrename.value = 'rms'";
    assert_eq!(rows(&decode(keys, payload)), ["08:40:00Z x=3 rms=1", "08:41:00Z rms=2"]);
    assert_eq!(rows(&decode("root = 'axis'", payload)), ["08:40:00Z x=3"]);
    let by_device = r#"{"ts":[1773132000,1773132000],"id":["a","b"],"v":[1,2]}"#;
    assert_eq!(
        rows(&decode("dimensions = ['id']", by_device)),
        ["08:40:00Z [id=a] v=1", "08:40:00Z [id=b] v=2"]
    );
    // Nothing says that these are times.
    assert_eq!(rows(&decode("", r#"{"time":[4,5]}"#)), ["time.0=4 time.1=5"]);
}

#[test]
fn an_array_of_another_length_than_the_times_is_left_out() {
    let payload = r#"{"ts":[1773132000,1773132060],"good":[1,2],"short":[3],"long":[4,5,6]}"#;
    let out = decode("exclude = 'long'", payload);
    assert_eq!(rows(&out), ["08:40:00Z good=1", "08:41:00Z good=2"]);
    assert_eq!((notes(&out), warnings(&out).len()), (vec!["misaligned short=3".into()], 1));
    let out = decode("rows = '{name}'\nmeasure_name = '{name}'", payload);
    assert_eq!(rows(&out), ["08:40:00Z good=1", "08:41:00Z good=2"]);
    assert_eq!((out.count_of(Cause::Misaligned), warnings(&out).len()), (4, 1));
    let out = decode("dimensions = ['short']\nexclude = ['long', 'short']", payload);
    assert_eq!((out.rows().count(), out.count_of(Cause::Misaligned)), (0, 2));
    // Rows that have times of their own need no others.
    let own = r#"{"ts":[1773132000,1773132060],"data":[{"ts":1773132030,"v":1}]}"#;
    assert_eq!(rows(&decode("rows = 'data'", own)), ["08:40:30Z v=1"]);
}

#[test]
fn the_nearest_enclosing_element_supplies_what_a_row_lacks() {
    let payload = r#"{"id":"top","ts":1773132000,"rssi":-1,"units":[
        {"id":"a","ts":1773132060,"rssi":-2,"data":[{"v":1},{"v":2,"id":"own","ts":1773132120}]},
        {"data":[{"v":3}]}]}"#;
    let keys = "dimensions = ['id']\nextra_fields = ['rssi']\n";
    assert_eq!(
        rows(&decode(&format!("{keys}rows = 'units.*.data'"), payload)),
        ["08:41:00Z [id=a] rssi=-2 v=1", "08:42:00Z [id=own] rssi=-2 v=2", "08:40:00Z [id=top] rssi=-1 v=3"]
    );
    assert_eq!(
        rows(&decode(&format!("{keys}rows = 'units.{{n}}.data'"), payload))[2],
        "08:40:00Z [n=1 id=top] rssi=-1 v=3"
    );
}

#[test]
fn a_quality_applies_to_its_row_wherever_the_row_gets_it() {
    let keys = "rows = '*.data'\nquality_field = 'q'";
    let out = decode(keys, r#"[{"q":false,"data":[{"v":1},{"v":2,"q":true}]},{"data":[{"v":3}]}]"#);
    assert_eq!(
        (rows(&out), notes(&out)),
        (vec!["v=2".into(), "v=3".into()], vec!["bad_quality v=false".into()])
    );
    let out = decode("quality_field = 'q'", r#"{"ts":[1773132000,1773132060],"v":[1,2],"q":[192,24]}"#);
    assert_eq!((rows(&out), notes(&out)), (vec!["08:40:00Z v=1".into()], vec!["bad_quality v=24".into()]));
}

#[test]
fn paths_lead_into_json_inside_a_string() {
    let inner = json!({"id": "é\"", "at": 1_773_132_000, "list": [{"v": 1}], "t": 4.5}).to_string();
    let payload = json!({"message": inner, "note": "[info] {"}).to_string();
    let keys = "root = 'message'\ndimensions = ['id']\ntime_field = 'at'";
    assert_eq!(rows(&decode(keys, &payload)), ["08:40:00Z [id=é\"] list.0.v=1 t=4.5"]);
    assert_eq!(rows(&decode("rows = 'message.list'\ntime_field = 'at'", &payload)), ["08:40:00Z v=1"]);
    let keys = "extra_fields = { t = 'message.t' }\nexclude = 'message'";
    assert_eq!(rows(&decode(keys, &payload)), [r#"t=4.5 note="[info] {""#]);
    assert_eq!(rows(&decode("include = 'message.t'", &payload)), ["message.t=4.5"]);
    assert_eq!(rows(&decode("root = ''", Value::from(r#"{"v":1}"#).to_string())), ["v=1"]);
    // A string that no path enters stays a state.
    assert_eq!(rows(&decode("dimensions = ['id']", r#"{"id":1,"s":"[1]"}"#)), [r#"[id=1] s="[1]""#]);
}

#[test]
fn json_inside_a_string_is_bounded_and_must_be_whole() {
    let wrap = |inner: String| json!({ "m": inner }).to_string();
    let twice = wrap(wrap(r#"{"v":1}"#.into()));
    assert_eq!(rows(&decode("root = 'm.m'", &twice)), ["v=1"]);
    assert_eq!(decode("root = 'm.m.m.v'", wrap(twice)).rows().count(), 0);
    assert!(rejection("root = 'm'", wrap(r#"{"v":12"#.into())).contains("in the string \"m\": truncated"));
    assert!(rejection("root = 'm'", wrap(r#"{"a":"#.repeat(40))).contains("levels deep"));
    assert!(
        rejection("root = 'm'", wrap(format!("{{\"a\":[{}0]}}", "0,".repeat(100_000)))).contains("values")
    );
}

#[test]
fn rows_that_all_repeat_a_large_outer_value_are_rejected() {
    let many = vec![Value::Null; 40_000];
    let payload = json!({"ts": many, "outer": many, "rows": vec![json!({"in": {}}); 5_000]}).to_string();
    assert!(rejection("rows = 'rows.*.in'\ntime_field = 'ts'", &payload).contains("values"));
    assert!(
        rejection("rows = 'rows.*.in'\nextra_fields = ['outer']\nexclude = '*'", &payload).contains("values")
    );
}

#[test]
fn every_shape_of_the_same_readings_gives_the_same_rows() {
    let mut random = Rng::with_seed(21);
    for _ in 0..100 {
        let mut expected = Vec::new();
        let mut by_key = serde_json::Map::new();
        let (mut nested, mut columns, mut paired) = (Vec::new(), Vec::new(), Vec::new());
        for device in 0..random.u8(1..4) {
            let id = format!("d{device}");
            let times: Vec<_> =
                (0..random.i64(1..5)).map(|step| 1_773_130_000 + 60 * step + random.i64(0..60)).collect();
            let a: Vec<_> = times.iter().map(|_| random.i32(..)).collect();
            let b: Vec<_> = times.iter().map(|_| random.u64(..)).collect();
            let (mut keyed, mut timed, mut untimed) = (serde_json::Map::new(), Vec::new(), Vec::new());
            for ((time, a), b) in times.iter().zip(&a).zip(&b) {
                expected.push(format!("{} [id={id}] a={a} b={b}", rfc3339(time * SECOND)));
                keyed.insert(time.to_string(), json!({"a": a, "b": b}));
                timed.push(json!({"a": a, "at": time, "b": b}));
                untimed.push(json!({"a": a, "b": b}));
            }
            nested.push(json!({"id": id, "data": timed}));
            columns.push(json!({"a": a, "at": times, "b": b, "id": id}));
            paired.push(json!({"id": id, "at": times, "data": untimed}));
            by_key.insert(id, keyed.into());
        }
        for (path, dimensions, payload) in [
            ("{id}.{at}", "[]", Value::from(by_key)),
            ("*.data", "['id']", nested.into()),
            ("*", "['id']", columns.into()),
            ("*.data", "['id']", paired.into()),
        ] {
            let wrapped = json!({"body": payload.to_string()});
            for (path, payload) in [(path.to_owned(), payload), (format!("body.{path}"), wrapped)] {
                let keys = format!("rows = '{path}'\ntime_field = 'at'\ndimensions = {dimensions}");
                let out = decode(&keys, payload.to_string());
                assert_eq!(full_rows(&out), expected, "{payload}");
                assert!(out.events.is_empty() && notes(&out).is_empty(), "{payload}");
            }
        }
    }
}

#[test]
fn one_tag_whose_text_begins_with_a_brace_does_not_cost_the_others() {
    let keys = "rows = 'values'\nroot = 'v'\ndimensions = ['id']";
    let payload = json!({"values": [
        {"id": "guid", "v": "{0A1B-2C3D}"}, {"id": "cut", "v": "{\"a\":1"}, {"id": "flow", "v": 4},
    ]});
    let out = decode(keys, payload.to_string());
    assert_eq!(rows(&out), [r#"[id=guid] value="{0A1B-2C3D}""#, "[id=flow] value=4"]);
    assert_eq!(notes(&out), [r#"unsupported v={"a":1"#]);
    assert_eq!(rows(&decode("root = 'v'", r#"{"v":"{0A1B}"}"#)), [r#"value="{0A1B}""#]);
}

#[test]
fn a_default_does_not_stand_in_for_a_field_that_the_last_row_has() {
    let payload = r#"{"ts":[1773132000,1773132060],"rms":[1,2],"battery":9}"#;
    assert_eq!(
        rows(&decode("defaults = { battery = 0, errors = 0 }", payload)),
        ["08:40:00Z rms=1", "08:41:00Z battery=9 rms=2 errors=0"]
    );
    let keys = "split.s.columns = ['v']\ndefaults.battery = 0";
    assert_eq!(rows(&decode(keys, r#"{"s":"1\n2","battery":9}"#)), ["v=1", "battery=9 v=2"]);
}
