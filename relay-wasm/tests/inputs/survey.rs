//! Tests the stream policies that a `Survey` suggests from observed messages.

use std::collections::BTreeMap;

use weir_cdm::policy::Policy;
use weir_cdm::time::SECOND;
use weir_relay::files::capture;
use weir_relay::payload::BuiltIn;
use weir_relay::suggest::Survey;
use weir_relay::{Decoder, Message};

use crate::{NOW, rows, send};

/// Returns the suggested streams by their topic filters. Each has to be a policy that the decoder accepts.
pub fn streams(survey: &Survey) -> BTreeMap<String, Policy> {
    let text = survey.streams_toml();
    let policies = text.split("[[stream]]").skip(1).map(|table| {
        let policy = Policy::from_toml(&table.replace("\n[stream.", "\n["))
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        BuiltIn::open(&policy, &[]).unwrap();
        (policy.topic.filter(), policy)
    });
    policies.collect()
}

fn observe(survey: &mut Survey, topic: &str, payload: &str, second: i64) {
    survey.observe(&Message {
        topic,
        payload: payload.as_bytes(),
        arrival: NOW + second * SECOND,
        retain: false,
    });
}

fn read(policy: &Policy, topic: &str, payload: &str) -> String {
    rows(&send(&mut BuiltIn::open(policy, &[]).unwrap(), topic, payload, NOW).1).concat()
}

#[test]
fn like_topics_share_a_pattern_with_suggested_figures() {
    let mut survey = Survey::default();
    for step in 0..20 {
        for device in ["p1", "p2", "p3"] {
            let payload =
                format!(r#"{{"volts":{},"litres":{step},"rated":5}}"#, 230.0 + (step % 2) as f64 * 0.6);
            observe(&mut survey, &format!("sdm/pump/{device}"), &payload, step);
            observe(&mut survey, &format!("sdm/fan/{device}"), r#"{"rpm":900}"#, step * 10);
            observe(&mut survey, &format!("home/{device}/temp"), "21.5", step);
            observe(&mut survey, &format!("home/{device}/door"), "ON", step);
        }
        observe(&mut survey, "radio", &format!(r#"{{"id":{},"msg_id":{step},"t":1}}"#, step % 3), step);
        observe(&mut survey, "$SYS/load", "1", step);
    }
    let streams = streams(&survey);
    assert_eq!(streams.keys().collect::<Vec<_>>(), ["home/+/+", "radio", "sdm/fan/+", "sdm/pump/+"]);
    let pump = &streams["sdm/pump/+"];
    let fan = &streams["sdm/fan/+"];
    assert_eq!(
        (pump.name.as_str(), pump.period.to_string(), fan.period.to_string()),
        ("pump", "1m".into(), "15m".into())
    );
    assert_eq!(
        pump.tolerance.iter().map(|(name, it)| format!("{name}={it}")).collect::<Vec<_>>(),
        ["volts=0.5"]
    );
    assert_eq!(read(&streams["home/+/+"], "home/p9/temp", "20"), "[device=p9] temp=20");
    assert_eq!(read(&streams["radio"], "radio", r#"{"id":2,"msg_id":3}"#), "[id=2] msg_id=3");
}

#[test]
fn each_format_and_publisher_is_recognised() {
    let mut survey = Survey::default();
    for line in include_str!("../cases/payloads.jsonl").lines() {
        let sent = capture::parse_line(line).unwrap();
        survey.observe(&Message { topic: &sent.topic, payload: &sent.payload, arrival: NOW, retain: false });
    }
    let streams = streams(&survey);
    for (topic, expected) in [
        ("zigbee2mqtt/new", "Zigbee2mqtt"),
        ("tele/new/SENSOR", "Tasmota"),
        ("new/events/rpc", "Shelly"),
        ("v3/app/devices/new/up", "TheThingsStack"),
        ("application/1/device/2/event/up", "Chirpstack"),
        ("v1/gateway/telemetry", "ThingsboardGateway"),
        ("senml/weir-1", "Senml"),
        ("lp/boiler", "Influx"),
        ("opcua/json/data/line-7/main", "Opcua"),
        ("cbor/buoy-3", "Cbor"),
        ("spBv1.0/new/DDATA/n/d", "Sparkplug"),
    ] {
        let matching: Vec<_> = streams.values().filter(|policy| policy.topic.matches(topic)).collect();
        assert!(
            matches!(matching[..], [one] if format!("{:?}{:?}", one.format, one.preset).contains(expected)),
            "{topic}"
        );
    }
    assert!(survey.streams_toml().contains("# Left out: \"fw/meter-13\": \"truncated JSON"));
}

#[test]
fn odd_names_are_escaped() {
    let mut survey = Survey::default();
    for step in 0..4 {
        let payload = format!(r#"{{"a.b \"c\"\n":{}}}"#, 100 + step % 2);
        observe(&mut survey, "温度/\"x\"\\\n/{y}", &payload, step);
    }
    let streams = streams(&survey);
    assert!(streams["温度/\"x\"\\\n/+"].tolerance.get("a.b \"c\"\n").is_some());
}

#[test]
fn a_flood_of_topics_is_cut_off_and_reported() {
    let mut survey = Survey::default();
    (0..6_000).for_each(|device| observe(&mut survey, &format!("a/{device}"), r#"{"v":1}"#, 0));
    assert_eq!(streams(&survey).keys().collect::<Vec<_>>(), ["a/+"]);
    assert!(survey.streams_toml().contains("Left out: 1000 messages"));
}
