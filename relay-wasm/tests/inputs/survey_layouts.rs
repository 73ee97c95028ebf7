//! Tests that the policy suggested for each shape of payload reads the right values from it.

use fastrand::Rng;
use weir_cdm::cause::Cause;
use weir_cdm::time::{MILLISECOND, SECOND, rfc3339};
use weir_relay::Value;

use crate::survey::Surveyed;
use crate::{NOW, rows};

/// Surveys 30 messages on one topic, 10 s apart. `payload` is given each one's number.
fn surveyed(topic: &str, payload: impl Fn(i64) -> String) -> Surveyed {
    Surveyed::of((0..30).map(|step| (topic.to_owned(), payload(step), step * 10)))
}

/// Returns the time, in milliseconds, of a sample taken 5 s before a message of [`surveyed`] arrives.
fn millis(step: i64) -> i64 {
    (NOW + (step * 10 - 5) * SECOND) / MILLISECOND
}

fn iso(step: i64) -> String {
    rfc3339(millis(step) * MILLISECOND).to_string()
}

#[test]
fn kepware_tags_keep_their_own_time_and_lose_their_bad_values() {
    let payload = |step: i64| {
        let (t, sent) = (millis(step), millis(step) + 4_000);
        let good = step != 3;
        format!(
            r#"{{"timestamp":{sent},"values":[{{"id":"Ch.Dev.TT101","v":{},"q":{good},"t":{t}}},{{"id":"Ch.Dev.Status","v":true,"q":true,"t":{t}}}]}}"#,
            if good { 80 + step % 2 } else { 0 }
        )
    };
    let survey = surveyed("iotgateway", payload);
    assert_eq!(survey.rows(0), ["08:59:55Z Ch.Dev.TT101=80", "08:59:55Z Ch.Dev.Status=true"]);
    assert_eq!(survey.rows(3), ["09:00:25Z Ch.Dev.Status=true"]);
    assert_eq!(survey.decoded(3).count_of(Cause::BadQuality), 1);
}

#[test]
fn opc_publisher_is_read_whether_or_not_the_sample_has_a_bad_status() {
    let item = |name: &str, value: &str, step| {
        format!(
            r#"{{"NodeId":"nsu=http://plc/;s={name}","ApplicationUri":"urn:plc","DisplayName":"{name}","Timestamp":"{}","SequenceNumber":{step},"Value":{{{value},"SourceTimestamp":"{}"}}}}"#,
            iso(step + 1),
            iso(step)
        )
    };
    let bad = r#""StatusCode":{"Symbol":"BadCommunicationError","Code":2147811328}"#;
    let pair =
        |step| format!("[{},{}]", item("Kiln", r#""Value":900"#, step), item("Belt", r#""Value":2.5"#, step));
    let batches = surveyed("opc/samples", pair);
    assert_eq!(batches.rows(0), ["08:59:55Z Kiln=900", "08:59:55Z Belt=2.5"]);
    let singles =
        surveyed("opc/samples", |step| item(["Kiln", "Belt"][step as usize % 2], r#""Value":7"#, step));
    assert_eq!(singles.rows(1), ["09:00:05Z Belt=7"]);
    for survey in [batches, singles] {
        for value in [format!(r#""Value":0,{bad}"#), bad.into()] {
            let out = survey.read("opc/samples", &item("Kiln", &value, 0));
            assert!(rows(&out).is_empty() && out.count_of(Cause::BadQuality) > 0, "{}", survey.text);
        }
    }
}

#[test]
fn a_tag_keeps_its_name_wherever_it_is_in_the_list() {
    let survey = Surveyed::of((0..60).map(|step| {
        let temperature = format!(r#"{{"sensorType":"temperature","value":{}}},"#, 20 + step % 3);
        let first = if step % 3 == 0 { "" } else { &temperature };
        let payload = format!(r#"{{"readings":[{first}{{"sensorType":"vdd","value":{}}}]}}"#, 3_400 - step);
        (format!("lora/app/n{}", step % 2), payload, step * 5)
    }));
    assert_eq!(survey.rows(0), ["[device=n0] vdd=3400"]);
    assert_eq!(survey.rows(1), ["[device=n1] temperature=21", "[device=n1] vdd=3399"]);
}

#[test]
fn a_node_id_tells_apart_tags_with_one_display_name() {
    let item = |node: u8, name: &str| {
        format!(r#"{{"NodeId":"i={node}","DisplayName":"{name}","Value":{{"Value":{node}}}}}"#)
    };
    let survey =
        surveyed("opc", |_| format!("[{},{},{}]", item(1, "Speed"), item(2, "Speed"), item(3, "Load")));
    assert_eq!(survey.rows(0), ["[NodeId=i=1] Speed=1", "[NodeId=i=2] Speed=2", "[NodeId=i=3] Load=3"]);
}

#[test]
fn a_time_that_each_device_repeats_is_not_the_time_of_its_readings() {
    for (is_one_topic, days_ago) in [(false, 0), (false, 30), (true, 30)] {
        let survey = Surveyed::of((0..30).map(|step| {
            let device = step % 3;
            let calibrated = iso(-device - days_ago * 8_640);
            let topic = if is_one_topic { "meter".into() } else { format!("meter/m{device}") };
            (topic, format!(r#"{{"device":"m{device}","flow":1,"calibrated_at":"{calibrated}"}}"#), step * 10)
        }));
        assert_eq!(survey.decoded(29).rows().next().unwrap().time, NOW + 290 * SECOND, "{}", survey.text);
    }
    let replayed = surveyed("meter", |step| format!(r#"{{"flow":1,"read_at":"{}"}}"#, iso(step - 720)));
    assert_eq!(replayed.rows(0), ["06:59:55Z flow=1"]);
}

#[test]
fn lists_are_found_by_their_shape() {
    for (payload, expected) in [
        (r#"{"readings":[{"sensorType":"vdd","value":3400}]}"#, &["vdd=3400"][..]),
        (r#"{"d":{"pts":[{"k":"AI1","x":3},{"k":"AI2","x":900}]}}"#, &["AI1=3", "AI2=900"]),
        (r#"[{"wert":1.5,"was":"temp"},{"wert":40,"was":"humidity"}]"#, &["temp=1.5", "humidity=40"]),
        (
            r#"{"regs":[{"addr":40001,"val":7},{"addr":40002,"val":900}]}"#,
            &["addr_40001=7", "addr_40002=900"],
        ),
        (
            r#"{"m":[{"name":"a","dataType":"Int32","intValue":1},{"name":"b","dataType":"Double","doubleValue":2.5}]}"#,
            &["a=1", "b=2.5"],
        ),
        (
            r#"{"s":[{"channel":1,"type":"temp","value":4},{"channel":2,"type":"temp","value":5},{"channel":2,"type":"rh","value":60}]}"#,
            &["[channel=1] temp=4", "[channel=2] temp=5", "[channel=2] rh=60"],
        ),
        (
            r#"{"s":[{"name":"a","value":1,"max":2},{"name":"b","value":3,"max":4}]}"#,
            &["a.max=2 a=1", "b.max=4 b=3"],
        ),
        (r#"{"a":{"value":1,"quality":"Good"},"b":{"value":2,"quality":"Bad"},"up":5}"#, &["a=1", "up=5"]),
        (
            r#"{"devEUI":"70B3D57ED0000001","rssi":-97,"data":[{"type":"temp","value":4},{"type":"rh","value":60}]}"#,
            &[
                "[devEUI=70B3D57ED0000001] rssi=-97",
                "[devEUI=70B3D57ED0000001] temp=4",
                "[devEUI=70B3D57ED0000001] rh=60",
            ],
        ),
        (
            r#"[{"type":"S1","mac":"AC233FA018E3","temperature":26},{"type":"S1","mac":"AC233FA03208","temperature":4}]"#,
            &[
                r#"[mac=AC233FA018E3] type="S1" temperature=26"#,
                r#"[mac=AC233FA03208] type="S1" temperature=4"#,
            ],
        ),
        (
            r#"{"data":{"tags":{"C6:A5:B9:E0:AD:06":{"rssi":-71},"E3:75:CF:37:4E:23":{"rssi":-60}}}}"#,
            &["[address=C6:A5:B9:E0:AD:06] rssi=-71", "[address=E3:75:CF:37:4E:23] rssi=-60"],
        ),
        (
            r#"{"rooms":[{"room":"hall","temp":19},{"room":"lab","temp":22}]}"#,
            &["[room=hall] temp=19", "[room=lab] temp=22"],
        ),
        (r#"{"phases":[{"volts":230},{"volts":231}]}"#, &["phases.0.volts=230 phases.1.volts=231"]),
        (r#"{"speed":3,"status":true,"quality":87}"#, &["speed=3 status=true quality=87"]),
    ] {
        let survey = surveyed("gw", |_| payload.into());
        assert_eq!(survey.rows(0), expected, "{}", survey.text);
    }
}

#[test]
fn a_list_within_a_list_keeps_its_device() {
    let device = |name: &str, value: u8| {
        format!(
            r#"{{"device":"{name}","tags":[{{"tag":"flow","value":{value}}},{{"tag":"head","value":9}}]}}"#
        )
    };
    let survey = surveyed("edge", |_| format!("[{},{}]", device("a", 1), device("b", 2)));
    let rows = survey.rows(0);
    assert!(rows[0].ends_with("device=a] flow=1") && rows[2].ends_with("device=b] flow=2"), "{rows:?}");
}

#[test]
fn a_list_from_a_lorawan_codec_is_found_under_the_preset() {
    let survey = surveyed("application/1/device/00b2/event/up", |step| {
        format!(
            r#"{{"time":"{}","fCnt":{step},"rxInfo":[{{"gatewayId":"a","rssi":-90}}],"object":{{"messages":[{{"type":"Air Temperature","measurementValue":4}},{{"type":"Light","measurementValue":700}}]}}}}"#,
            iso(step)
        )
    });
    let own = "08:59:55Z [application=1 device=00b2]";
    assert_eq!(survey.rows(0), [format!("{own} Air Temperature=4"), format!("{own} Light=700")]);
}

#[test]
fn units_are_kept_and_tell_quantities_apart() {
    let list = r#"{"s":[{"name":"inlet","value":4,"unit":"bar"},{"name":"outlet","value":61,"unit":"°C"}]}"#;
    let survey = surveyed("gw", |_| list.into());
    assert_eq!(survey.rows(0), ["inlet=4", "outlet=61"]);
    assert_eq!(survey.policy("gw").units.get("outlet").unwrap(), "°C");

    let survey = surveyed("gw", |step| {
        [r#"{"value":4,"unit":"bar"}"#, r#"{"value":900,"unit":"rpm"}"#][step as usize % 2].into()
    });
    assert_eq!([survey.rows(0), survey.rows(1)], [["bar=4"], ["rpm=900"]]);
}

#[test]
fn what_a_quality_of_zero_means_is_worked_out_or_flagged() {
    let with = |usual: &'static str, rare: &'static str| {
        surveyed("gw", move |step| {
            let quality = if step == 1 { rare } else { usual };
            format!(
                r#"[{{"tag":"a","value":1,"quality":{quality}}},{{"tag":"b","value":2,"quality":{usual}}}]"#
            )
        })
    };
    for (usual, rare, is_flagged) in [
        ("192", "0", false),
        ("0", "2147483648", false),
        ("1", "0", true),
        ("0", "1", true),
        (r#""OK""#, r#""FAIL""#, false),
    ] {
        let survey = with(usual, rare);
        assert_eq!(survey.rows(0), ["a=1", "b=2"], "{}", survey.text);
        assert_eq!(survey.rows(1), ["b=2"], "{}", survey.text);
        assert_eq!(survey.text.contains("# Check: "), is_flagged, "{}", survey.text);
    }
    assert!(with("0", "0").text.contains("# Check: 0 in \"quality\" is taken to mean good"));
}

#[test]
fn a_plain_quality_is_used_even_if_the_sample_is_all_good() {
    for (payload, good, bad) in [
        (r#"{"tags":[{"name":"lvl","value":3,"status":@}]}"#, "0", "2156658688"),
        (r#"{"lvl":3,"status":@}"#, r#""Good""#, r#""Bad""#),
    ] {
        let survey = surveyed("gw", |_| payload.replace('@', good));
        assert_eq!(survey.rows(0), ["lvl=3"], "{}", survey.text);
        let later = survey.read("gw", &payload.replace('@', bad));
        assert!(rows(&later).is_empty() && later.count_of(Cause::BadQuality) == 1, "{}", survey.text);
    }
}

#[test]
fn a_key_that_may_be_a_quality_is_offered() {
    for (key, good, bad) in [("q", "1", "0"), ("status", r#""OK""#, r#""FAULT""#), ("valid", "true", "false")]
    {
        let payload = |quality: &str| format!(r#"{{"level":3,"{key}":{quality}}}"#);
        let survey = surveyed("gw", |_| payload(good));
        assert!(survey.text.contains(&format!("# Check: \"{key}\" may be the quality")), "{}", survey.text);
        assert_eq!(rows(&survey.read("gw", &payload(bad))).len(), 1);
        let taken = survey.edited(&["quality_field", "good_quality"], "\0");
        assert_eq!(taken.rows(0), ["level=3"]);
        assert!(rows(&taken.read("gw", &payload(bad))).is_empty(), "{}", taken.text);
    }
    for payload in [r#"{"level":3,"status":"running"}"#, r#"{"level":3,"q":7.5}"#, r#"{"status":"OK"}"#] {
        assert!(!surveyed("gw", |_| payload.into()).text.contains("quality"), "{payload}");
    }
}

#[test]
fn delimited_binary_and_log_payloads_are_verbatim_with_an_offer() {
    let delimited = surveyed("emon", |step| format!("41{step},55,238.5"));
    assert!(delimited.policy("emon").is_verbatim());
    let taken =
        delimited.edited(&["format = \"delimited\"", "delimiter", "columns"], "format = \"verbatim\"");
    assert_eq!(taken.rows(0), ["column_1=410 column_2=55 column_3=238.5"]);

    let binary = surveyed("logger", |step| format!("\u{1}\u{2}{step}"));
    assert!(binary.policy("logger").is_verbatim());
    assert_eq!(
        binary.edited(&["format = \"binary\"", "fields"], "format = \"verbatim\"").rows(0),
        ["first_byte=1"]
    );

    for line in ["[12.5] link came up on port {}", r#"{"level":"warn","msg":"door {} was left open"}"#] {
        assert!(
            surveyed("log", |step| line.replace("{}", &step.to_string())).policy("log").is_verbatim(),
            "{line}"
        );
    }
    assert!(!surveyed("mode", |_| "waiting for the next batch".into()).policy("mode").is_verbatim());
}

#[test]
fn texts_that_would_be_useless_states_are_dealt_with() {
    let survey = surveyed("gw", |step| {
        format!(r#"{{"svalue":"21.5;4{step}","temp":"2{step}.5 °C","trace":"{:016x}z","n":1}}"#, step * 7_919)
    });
    assert_eq!(survey.edited(&["split."], "\0").rows(0), ["temp=20.5 n=1 svalue_1=21.5 svalue_2=40"]);
}

/// Returns a payload of a random shape. Each of its readings is a number that no other is, and is added to `sent`
/// with its key.
fn random_payload(shape: u64, random: &mut Rng, step: i64, sent: &mut Vec<(String, f64)>) -> String {
    let mut fixed = Rng::with_seed(shape);
    let mut pick = |options: &[&'static str]| options[fixed.usize(..options.len())];
    let tag_key = pick(&["id", "name", "tag", "k", "sensorType", "mac", "we\\\"ird key"]);
    let value_key = pick(&["v", "value", "x", "Value", "temp", "reading"]);
    let row_extra = pick(&["", "", "min", "rssi", "seq"]);
    let outer_extra = pick(&["", "", "battery", "values_left", "gw\":{\"load"]);
    let time = pick(&["", "t", "ts", "SourceTimestamp"]);
    let quality = pick(&["", "", r#","q":true"#, r#","quality":"Good""#, r#","unit":"V""#]);
    let wrapping = pick(&["top", "values", "nested", "single", "twice"]);
    let mut number = |key: &str| {
        let value = 1_000.25 + sent.len() as f64;
        sent.push((key.rsplit('"').next().unwrap().to_owned(), value));
        value
    };
    let count = if wrapping == "single" { 1 } else { random.usize(1..5) };
    let mut tags = ["flow", "a.b", "T*1", "pressure", "é \\\"x\\\"", "time"];
    random.shuffle(&mut tags);
    let items: Vec<_> = tags[..count]
        .iter()
        .map(|tag| {
            let mut item = format!(r#"{{"{tag_key}":"{tag}","{value_key}":{}{quality}"#, number(value_key));
            if !row_extra.is_empty() {
                item += &format!(r#","{row_extra}":{}"#, number(row_extra));
            }
            if !time.is_empty() {
                item += &format!(r#","{time}":{}"#, millis(step));
            }
            item + "}"
        })
        .collect();
    let items = items.join(",");
    if ["top", "single"].contains(&wrapping) {
        return if wrapping == "top" { format!("[{items}]") } else { items };
    }
    let outer = match outer_extra {
        "" => String::new(),
        key => format!(r#""{key}":{}{},"#, number(key), if key.contains('{') { "}" } else { "" }),
    };
    match wrapping {
        "values" => format!(r#"{{{outer}"values":[{items}]}}"#),
        "nested" => format!(r#"{{{outer}"d":{{"values":[{items}]}}}}"#),
        _ => format!(r#"{{{outer}"values":[{items}],"more":[{},{}]}}"#, number("more"), number("more")),
    }
}

#[test]
fn any_suggested_policy_is_valid_and_reads_each_number_once_or_names_it() {
    let mut random = Rng::with_seed(15);
    let mut read_in_all = 0;
    for shape in 0..300 {
        let mut sent = Vec::new();
        let messages: Vec<_> = (0..random.i64(1..25))
            .map(|step| {
                let topic = format!("site-{}/line/d{}", random.u8(..2), random.u8(..2));
                (topic, random_payload(shape, &mut random, step, &mut sent), step * 10)
            })
            .collect();
        let count = messages.len();
        let survey = Surveyed::of(messages.into_iter());
        let mut read = Vec::new();
        for index in 0..count {
            for (_, value) in survey.decoded(index).rows().flat_map(|row| row.fields()) {
                if let Value::Number(number) = value {
                    read.push(number.to_f64());
                }
            }
        }
        let not_read: String = survey.text.lines().filter(|line| line.starts_with("# Not read: ")).collect();
        for (key, value) in sent {
            let times = read.iter().filter(|&&number| number == value).count();
            assert!(
                times == 1 || (times == 0 && not_read.contains(&key)),
                "shape {shape}: {key} {times}\n{}",
                survey.text
            );
            read_in_all += times;
        }
    }
    assert!(read_in_all > 5_000);
}
