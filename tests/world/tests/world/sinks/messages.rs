//! The topics and payloads that sinks make, and the settings that they refuse.

use serde_json::json;
use weir_cdm::time::rfc3339;
use weir_central::features::sinks::Message;
use weir_mqtt::Publication;
use weir_world::{START, World};

use super::{add_sink, json, parse, send, status, text, world_with};

const INFLUX: &str = "url = 'http://127.0.0.1:1/write'\nformat = 'influx'";

/// Returns what a sink sends of messages that arrive at [`START`].
fn passed_on(policy: &str, settings: &str, messages: &[(&str, &[u8])]) -> (Vec<Message>, World) {
    let mut world = world_with(policy);
    let sink = add_sink(world.hub.store(), settings);
    let messages: Vec<_> =
        messages.iter().map(|(topic, payload)| Publication::new(*topic, payload.to_vec())).collect();
    assert!(world.publish(&messages));
    world.settle();
    (send(&world, &sink), world)
}

#[test]
fn a_topic_is_the_streams_own_and_json_has_the_dimensions_that_it_lacks() {
    let with_unit = "topic = 'p/{site}'\ndimensions.unit = 'unit'";
    let hostile = r#"{"unit": "$a/+/#\u0001\"", "v": 1}"#;
    for (policy, settings, (topic, payload), expected_topic, mut expected) in [
        (
            "topic = 'p/{device}'",
            "",
            ("p/a", r#"{"v": 1.50, "on": true, "mode": "a\"b"}"#),
            "p/a",
            json!({"v": 1.5, "on": true, "mode": "a\"b"}),
        ),
        ("topic = 'p/#'", "", ("p/a/$b", "1"), "p/a/$b", json!({"value": 1})),
        ("topic = 'p/{site}/#'", "topic = 'out/{topic}'", ("p/a/b", "1"), "out/p/a/b", json!({"value": 1})),
        ("topic = 'p/+/{device}'", "", ("p/x/a", "1"), "p/_/a", json!({"value": 1})),
        (
            "topic = 'p/{device}/{tag}'\nmeasure_name = '{tag}'",
            "",
            ("p/a/flow", "1"),
            "p/a/flow",
            json!({"flow": 1}),
        ),
        (
            "topic = 'p/{tag}'\nmeasure_name = '{tag}.{field}'",
            "",
            ("p/a", r#"{"v": 1}"#),
            "p/a",
            json!({"a.v": 1}),
        ),
        (with_unit, "", ("p/a", r#"{"unit": "u1", "v": 1}"#), "p/a", json!({"unit": "u1", "v": 1})),
        (
            with_unit,
            "topic = '{gateway}/{stream}-{unit}/{measure}'",
            ("p/a", r#"{"unit": "u1", "v": 1}"#),
            "g/s-u1/v",
            json!({"site": "a", "v": 1}),
        ),
        (
            with_unit,
            "topic = '{unit}/{site}'",
            ("p/a", hostile),
            "%24a%2F%2B%2F%23%01\"/a",
            json!({"unit": "$a/+/#\u{1}\"", "v": 1}),
        ),
        (
            "topic = 'p/{device}'",
            "url = 'http://127.0.0.1:1'",
            ("p/a", r#"{"stream": 1}"#),
            "",
            json!({"stream_": "s", "gateway": "g", "device": "a", "stream": 1}),
        ),
    ] {
        let (sent, _) = passed_on(policy, settings, &[(topic, payload.as_bytes())]);
        expected["time"] = rfc3339(START).into();
        let sent: Vec<_> = sent.iter().map(|message| (message.topic.as_str(), json(message))).collect();
        assert_eq!(sent, [(expected_topic, expected)], "{policy}");
    }
}

#[test]
fn a_name_in_the_topic_that_the_stream_lacks_draws_a_warning() {
    let (sent, world) =
        passed_on("topic = 'p/{device}'", "topic = '{gateway}/{devcie}/{device}'", &[("p/a", b"1")]);
    assert_eq!(sent[0].topic, "g/_/a");
    let warnings = status(world.hub.store(), world.now).warnings;
    assert_eq!(warnings, ["s has no dimension \"devcie\", so its topics have _ there; check topic"]);
}

#[test]
fn line_protocol_escapes_text_and_keeps_each_field_to_one_type() {
    let first =
        br#"{"unit": "a b,c=d\\\n", "x y": true, "v": 9007199254740993, "note": "say \"hi\"\\\nnow"}"#;
    let second = br#"{"unit": "a b,c=d\\\n", "note": 4}"#;
    let (sent, _) =
        passed_on("topic = 'p'\ndimensions.unit = 'unit'", INFLUX, &[("p", first), ("p", second)]);
    let series = r"s,gateway=g,unit=a\ b\,c\=d%5C%0A";
    assert_eq!(
        sent.iter().map(text).collect::<Vec<_>>(),
        [
            format!(r#"{series} x\ y=1,v=9007199254740993,note="say \"hi\"\\\nnow" {START}"#),
            format!("{series} note_number=4 {}", START + 1)
        ]
    );
}

#[test]
fn verbatim_payloads_are_published_untouched() {
    let payloads: [&[u8]; 4] = [b" {\"door\": 1} ", b"\xff\x00\x01", b"same", b"same"];
    let messages = payloads.map(|payload| ("events/a", payload));
    let policy = "topic = 'events/{device}'\nformat = 'verbatim'";
    let (sent, _) = passed_on(policy, "", &messages);
    assert_eq!(sent.iter().map(|message| (&*message.topic, &*message.payload)).collect::<Vec<_>>(), messages);
    let (latest, _) = passed_on(policy, "send = 'latest'", &messages[..2]);
    assert_eq!(latest.iter().map(|message| &*message.payload).collect::<Vec<_>>(), [payloads[1]]);
}

#[test]
fn the_latest_message_has_every_measure_of_its_topic() {
    let (first, mut world) =
        passed_on("topic = 'p/{device}'", "send = 'latest'", &[("p/a", br#"{"u": 1, "v": 2}"#)]);
    assert_eq!(first.len(), 1);
    let time = world.now;
    world.publish(&[Publication::new("p/a", r#"{"v": 3}"#)]);
    world.settle();
    let sent = send(&world, &add_sink(world.hub.store(), "send = 'latest'"));
    assert_eq!(sent.iter().map(json).collect::<Vec<_>>(), [json!({"time": rfc3339(time), "u": 1, "v": 3})]);
}

#[test]
fn nothing_is_published_on_the_topics_of_centrals_own_broker() {
    let messages: [(&str, &[u8]); 2] = [("control/g", b"1"), ("plant/g", b"2")];
    for (settings, allowed) in
        [("", 1), ("url = 'mqtt://localhost:1884'", 1), ("url = 'mqtt://localhost:1885'", 2)]
    {
        let (sent, world) = passed_on("topic = '{area}/{device}'", settings, &messages);
        assert_eq!(sent.len(), allowed);
        assert_eq!(status(world.hub.store(), world.now).refused_readings, 2 - allowed as u64);
    }
}

#[test]
fn bad_settings_are_refused_by_their_key_and_no_secret_is_shown() {
    for (settings, expected) in [
        ("streams = []", "streams is empty"),
        ("streams = ['s', 's']", "twice"),
        ("streams = ['s']\nsend = 'all'", "`readings`, `changes`, `latest`, `totals`"),
        ("streams = ['s']\nurl = 'ftp://me:hunter2@host'", "url must be"),
        ("streams = ['s']\nurl = 'http://me:hunter2/x@host'", "percent-encoded"),
        ("streams = ['s']\nurl = 'http://me:12/hunter2@host'", "percent-encoded"),
        ("streams = ['s']\nurl = 'mqtt://host?password=hunter2'", "url must be"),
        (
            "streams = ['s']\nurl = 'http://host/write?db=a&precision=s'\nformat = 'influx'",
            "take precision out",
        ),
        ("streams = ['s']\nurl = 'http://host'\ntopic = 'a'", "topic and client_id are for a broker"),
        ("streams = ['s']\ntopic = 'out/#'", "topic is published to"),
        ("streams = ['s']\ntopic = 'out/{device'", "stray brace"),
        ("streams = ['s']\ntopic = 'cdm/{device}'", "keeps for gateways"),
        ("streams = ['s']\nurl = 'mqtt://host'\npassword.env = 'P'", "password needs a username"),
        ("streams = ['s']\nurl = 'mqtt://host'\ntls.ca = 'ca.pem'", "mqtts://"),
        ("streams = ['s']\nurl = 'http://host'\ntoken = 'hunter2'", "a secret is not written here"),
        ("streams = ['s']\n[[sink]]\nname = 'out'\nstreams = ['s']", "two [[sink]] tables"),
    ] {
        let error = format!("{:#}", parse(settings).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
    let world = World::new(1);
    add_sink(world.hub.store(), "url = 'https://me:hunter2@host:8086/write?db=a&p=hunter2'");
    let status = status(world.hub.store(), world.now);
    assert_eq!(status.target.as_deref(), Some("https://host:8086/write"));
    assert!(status.warnings[0].contains("no gateway has a stream named \"s\""));
}
