//! Tests the policy's settings that map a payload to rows: dimensions, names, ids, defaults and clocks.

use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND, rfc3339};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Decoder, Event, Message, Relay};

use crate::{NOW, decode, decoder, policy, rows, send};

#[test]
fn wildcards_keep_devices_apart_unless_a_level_is_ignored_on_purpose() {
    for (pattern, expected) in [
        ("a/+/+", "[topic=a/b/c] value=1"),
        ("a/{site}/#", "[site=b topic=a/b/c] value=1"),
        ("a/{topic}/#", "[topic=b topic_=a/b/c] value=1"),
        ("a/{site}/+", "[site=b] value=1"),
        ("a/b/c", "value=1"),
    ] {
        assert_eq!(rows(&send(&mut decoder(pattern, ""), "a/b/c", "1", NOW).1), [expected]);
    }
}

#[test]
fn a_field_never_takes_another_columns_name() {
    let payload = r#"{"at":1773132000,"Device":"other","site":7,"gateway":"g","time":5}"#;
    let (_, out) = send(&mut decoder("{site}/{device}", "time_field = 'at'"), "7/d", payload, NOW);
    assert_eq!(rows(&out), [r#"08:40:00Z [site=7 device=d] Device_="other" gateway_="g" time_=5"#]);
}

#[test]
fn ids_are_not_values() {
    let payload = r#"{"weir_id":"s:1","meta":{"seq":7},"v":1}"#;
    let out = decode("", payload);
    assert_eq!((out.id(), rows(&out)), (Some("s:1"), vec!["meta.seq=7 v=1".into()]));
    assert_eq!(rows(&decode("rows = ''", format!("[{payload}]"))), ["meta.seq=7 v=1"]);
    let out = decode("dedupe = 'meta.seq'", payload);
    assert_eq!((out.id(), rows(&out)), (Some("7"), vec!["v=1".into()]));
}

#[test]
fn a_repeated_last_seen_has_the_same_id_on_its_own_device_only() {
    let mut state = Vec::new();
    let mut id = |device: &str, payload: &str| {
        let mut zigbee = BuiltIn::open(&policy("z/#", "preset = 'zigbee2mqtt'"), &state).unwrap();
        let out = send(&mut zigbee, &format!("z/{device}"), payload, NOW).1;
        state = zigbee.state();
        out.id().map(String::from)
    };
    let first = id("a", r#"{"t":1,"last_seen":1773132000000}"#).unwrap();
    assert_ne!(id("b", r#"{"t":1,"last_seen":1773132000000}"#).unwrap(), first);
    assert_eq!(id("a", r#"{"t":1,"last_seen":"2026-03-10T08:40:00Z"}"#).unwrap(), first);
    assert_eq!(id("a", r#"{"t":1,"last_seen":1773132000001}"#).unwrap(), first.replace(":1", ":2"));
    for own in ["s:8", "s:9"] {
        assert_eq!(
            id("a", &format!(r#"{{"weir_id":"{own}","t":1,"last_seen":1773132005}}"#)).unwrap(),
            "s:8"
        );
    }
    assert_eq!(id("a", r#"{"t":1}"#), None);
    assert_eq!(id("a", r#"{"t":1,"last_seen":0}"#), None);
    assert_eq!(id("a/set", r#"{"state":"ON","last_seen":1773132009}"#), None);
}

#[test]
fn cached_state_is_a_duplicate_after_a_restart_days_later() {
    let policy = "name = 'z'\ntopic = 'z/{device}'\npreset = 'zigbee2mqtt'";
    let mut state = Vec::new();
    let mut catalogue = Catalogue::default();
    let ledgers = [(0, NOW), (3, NOW), (4, NOW + 4 * DAY)].map(|(day, last_seen)| {
        let mut relay = Relay::<BuiltIn>::open(policy, &state, 1).unwrap();
        let payload = format!(r#"{{"t":1,"last_seen":{last_seen}}}"#);
        let arrival = NOW + day * DAY;
        relay.push([Message { topic: "z/a", payload: payload.as_bytes(), arrival, retain: false }]);
        let request =
            CutRequest { start: day as u64, length: 1, watermark: arrival, ..CutRequest::default() };
        let cut = relay.cut(&request).unwrap();
        if let Some(changed) = cut.state {
            state = changed;
        }
        let ledger = Frame::decode(&cut.frame, &mut catalogue).unwrap().header.ledger;
        (ledger.counted, ledger.duplicate)
    });
    assert_eq!(ledgers, [(1, 0), (0, 1), (1, 0)]);
}

#[test]
fn arrays_are_rows_only_where_something_tells_them_apart() {
    assert_eq!(rows(&decode("", r#"[{"ts":1773132000,"v":1},{"v":2}]"#)), ["08:40:00Z v=1", "v=2"]);
    assert_eq!(rows(&decode("", r#"[{"v":1},{"v":2}]"#)), ["0.v=1 1.v=2"]);
    assert_eq!(rows(&decode("rows = ''", r#"[{"v":1},{"v":2}]"#)), ["v=1", "v=2"]);
    let keys = "rows = 'data'\ndimensions = ['name']\nmeasure_name = '{name}'";
    let long_form = r#"{"ts":1773132000,"data":[{"name":"flow","value":1,"q":0},{"name":"head","value":2,"ts":1773132001}]}"#;
    assert_eq!(rows(&decode(keys, long_form)), ["08:40:00Z flow=1 flow.q=0", "08:40:01Z head=2"]);
    let by_key = r#"{"ts":1773132000,"weir_id":"a:1","p.1":{"v":1},"p2":5}"#;
    assert_eq!(
        rows(&decode("rows = '{pump}'", by_key)),
        ["08:40:00Z [pump=p.1] v=1", "08:40:00Z [pump=p2] value=5"]
    );
}

#[test]
fn a_missing_root_is_counted_and_reported_once() {
    let mut decoder = decoder("t", "preset = 'chirpstack'");
    let outs = [(); 2].map(|()| send(&mut decoder, "t", r#"{"data":"AA"}"#, NOW).1);
    assert_eq!(
        outs.map(|out| (out.rows().count(), out.absent_values, out.events.len())),
        [(0, 1, 1), (0, 1, 0)]
    );
}

#[test]
fn fields_are_chosen_renamed_and_kept_as_text() {
    let keys = "include = ['E.*', 'serial', 'code']\nexclude = 'E.raw*'\nstates = ['serial', 'code']\n\
        rename = { 'E.*' = 'e_*', E.Power = 'watts' }\nsentinels = { 'e_*' = [-999, 'ERR'] }";
    let payload =
        r#"{"E":{"Power":5,"V":230,"raw1":1,"I":"-999.0","F":" ERR"},"other":1,"serial":"007","code":12}"#;
    let out = decode(keys, payload);
    assert_eq!(rows(&out), [r#"watts=5 e_V=230 serial="007" code="12""#]);
    assert_eq!(out.absent_values, 2);
}

#[test]
fn defaults_fill_missing_keys_and_nothing_else() {
    let keys = "dimensions = ['port']\ndefaults = { count = 0, port = 1 }";
    assert_eq!(rows(&decode(keys, r#"{"v":1}"#)), ["[port=1] v=1 count=0"]);
    assert_eq!(rows(&decode(keys, r#"{"count":4,"port":2}"#)), ["[port=2] count=4"]);
    assert_eq!(rows(&decode(keys, r#"{"v":1,"count":null}"#)), ["[port=1] v=1"]);
    assert_eq!(decode(keys, "{}").rows().count(), 0);
}

#[test]
fn a_decimal_comma_is_never_guessed() {
    let out = decode("", "63,75");
    assert_eq!(rows(&out), [r#"value="63,75""#]);
    assert!(matches!(&out.events[..], [Event::Warning { advice, .. }] if advice.contains("decimal_mark")));
    let out = decode("decimal_mark = ','", r#"{"a":"-0,5","b":"1.234,5","c":1.234,"d":"1.234"}"#);
    assert_eq!((rows(&out), out.refused_values), (vec!["a=-0.5 b=1234.5 c=1.234".into()], 1));
}

#[test]
fn a_bad_clock_gives_the_arrival_and_a_late_one_does_not() {
    let read = |keys: &str, time: &str| {
        let out = decode(keys, format!(r#"{{"time":{time},"v":1}}"#));
        (rows(&out).concat(), out.retimed_rows)
    };
    for time in [
        "19",
        "\"1999-12-31T23:59:59Z\"",
        "\"2026-03-10T09:10:01Z\"",
        "\"08:15\"",
        "\"2026-03-10\"",
        "true",
        "-1e300",
    ] {
        assert_eq!(read("", time), ("v=1".into(), 1), "{time}");
    }
    assert_eq!(read("", "null"), ("v=1".into(), 0));
    assert_eq!(read("time_source = 'arrival'", "1773132000"), ("v=1".into(), 0));
    assert_eq!(read("", "\"2026-03-10T09:10:00Z\""), ("09:10:00Z v=1".into(), 0));
    assert_eq!(read("", "946684800"), ("2000-01-01T00:00:00Z v=1".into(), 0));
    assert_eq!(read("max_time_ahead = '1s'", "\"2026-03-10T09:00:02Z\""), ("v=1".into(), 1));
    assert_eq!(read("earliest_time = 1990-01-01", "946684799"), ("1999-12-31T23:59:59Z v=1".into(), 0));
    assert_eq!(rows(&decode("", r#"{"time":12,"ts":1773132000,"v":1}"#)), ["08:40:00Z v=1"]);
}

#[test]
fn a_clock_in_another_zone_draws_one_warning_and_a_backlog_none() {
    let warnings = |lead: i64, arrival_step: i64| {
        let mut decoder = decoder("+", "");
        let events = (0..200).flat_map(|step| {
            send(
                &mut decoder,
                "good",
                format!(r#"{{"ts":{},"v":1}}"#, NOW + step * arrival_step),
                NOW + step * arrival_step,
            )
            .0
            .unwrap();
            let payload = format!(r#"{{"time":"{}","v":1}}"#, rfc3339(NOW + lead + step * SECOND));
            send(&mut decoder, "suspect", payload, NOW + step * arrival_step).1.events
        });
        events.map(|event| format!("{event:?}")).collect::<Vec<_>>()
    };
    assert!(matches!(&warnings(-7 * HOUR - 3 * SECOND, SECOND)[..], [one] if one.contains("7 h behind")));
    assert!(matches!(&warnings(5 * HOUR + 30 * MINUTE, SECOND)[..], [one] if one.contains("5.5 h ahead")));
    assert_eq!(warnings(-HOUR - MINUTE, SECOND / 100), [""; 0]);
    assert_eq!(warnings(-HOUR - 10 * MINUTE, SECOND), [""; 0]);
}

#[test]
fn dotted_names_need_no_quotes() {
    let policy = policy(
        "t",
        "[tolerance]\nE.Power = '0,5 %'\nE.Volts.0 = 1\n[counters]\nE.Total.rollover = 100\nE.Day = {}",
    );
    assert_eq!(policy.tolerance.get("E.Power").unwrap().to_string(), "0.5%");
    assert_eq!(policy.tolerance.get("E.Volts.0").unwrap().to_string(), "1");
    assert_eq!(
        policy.counters.iter().map(|(name, rule)| (name, rule.rollover.is_some())).collect::<Vec<_>>(),
        [("E.Day", false), ("E.Total", true)]
    );
}

#[test]
fn keys_that_cannot_work_are_refused_by_name() {
    for (keys, cause) in [
        ("time_zone = 'Mars/Olympus'", "time_zone"),
        ("time_format = '%H:%M'", "time_format"),
        ("format = 'senml'\nroot = 'a'", "root"),
        ("dimensions = ['Device']", "Device"),
        ("dimensions = ['time']", "time"),
        ("measure_name = '{devise}'", "devise"),
        ("measure_name = '{device'", "measure_name"),
        ("rename = { a = 'b*' }", "exactly one *"),
        ("defaults = { 'a*' = 0 }", "glob"),
        ("tolerance = { a.b = 1, 'a.b' = 2 }", "twice"),
        ("tolerance = { a = '1,000' }", "\"a\""),
        ("preset = 'zigbee'", "zigbee2mqtt"),
        ("csv.delimiter = '§'", "delimiter"),
    ] {
        let policy =
            Policy::from_toml(&format!("name = 'a'\ntopic = '{{device}}'\n{keys}")).map_err(|error| error.0);
        let error = policy.and_then(|policy| BuiltIn::open(&policy, &[]).map(drop)).expect_err(keys);
        assert!(error.contains(cause), "{error}");
    }
}
