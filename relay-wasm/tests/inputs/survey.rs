//! Tests the stream policies that a `Survey` suggests from observed messages.

use std::collections::BTreeMap;

use weir_cdm::policy::{Policy, stream_texts};
use weir_cdm::time::SECOND;
use weir_relay::files::capture;
use weir_relay::payload::BuiltIn;
use weir_relay::suggest::Survey;
use weir_relay::{Decoded, Decoder, Message};

use crate::{NOW, rows, send};

/// Returns the suggested streams by their topic filters. Each has to be a policy that the decoder accepts.
pub fn streams(survey: &Survey) -> BTreeMap<String, Policy> {
    policies(&survey.streams_toml())
}

fn policies(config: &str) -> BTreeMap<String, Policy> {
    let texts = stream_texts(config).unwrap_or_else(|error| panic!("{error}\n{config}"));
    let policies = texts.iter().map(|text| {
        let policy = Policy::from_toml(text).unwrap_or_else(|error| panic!("{error}\n{config}"));
        BuiltIn::open(&policy, &[]).unwrap();
        (policy.topic.filter(), policy)
    });
    policies.collect()
}

/// Messages, and the streams that were suggested for them.
pub struct Surveyed {
    /// Each message's topic, payload and arrival in seconds after [`NOW`].
    messages: Vec<(String, String, i64)>,
    pub text: String,
}

impl Surveyed {
    pub fn of(messages: impl Iterator<Item = (String, String, i64)>) -> Self {
        let messages: Vec<_> = messages.collect();
        let mut survey = Survey::default();
        messages.iter().for_each(|(topic, payload, second)| observe(&mut survey, topic, payload, *second));
        Self { messages, text: survey.streams_toml() }
    }

    /// Returns the streams after a user has uncommented the lines that begin with one of `offers`, and deleted the
    /// line `removed`.
    pub fn edited(&self, offers: &[&str], removed: &str) -> Self {
        let lines = self.text.lines().filter(|line| *line != removed).map(|line| {
            let offered =
                line.strip_prefix("# ").filter(|rest| offers.iter().any(|offer| rest.starts_with(offer)));
            offered.unwrap_or(line)
        });
        Self { messages: self.messages.clone(), text: lines.collect::<Vec<_>>().join("\n") }
    }

    /// Returns the policy of the one stream that takes the topic.
    pub fn policy(&self, topic: &str) -> Policy {
        let mut matching: Vec<_> =
            policies(&self.text).into_values().filter(|it| it.topic.matches(topic)).collect();
        assert_eq!(matching.len(), 1, "{topic}\n{}", self.text);
        matching.remove(0)
    }

    fn read_at(&self, topic: &str, payload: &str, second: i64) -> Decoded {
        let mut decoder = BuiltIn::open(&self.policy(topic), &[]).unwrap();
        let (outcome, out) = send(&mut decoder, topic, payload, NOW + second * SECOND);
        outcome.unwrap();
        out
    }

    pub fn read(&self, topic: &str, payload: &str) -> Decoded {
        self.read_at(topic, payload, 0)
    }

    /// Decodes one of the surveyed messages.
    pub fn decoded(&self, index: usize) -> Decoded {
        let (topic, payload, second) = &self.messages[index];
        self.read_at(topic, payload, *second)
    }

    /// Returns the rows of one of the surveyed messages, with their times unless those are its arrival.
    pub fn rows(&self, index: usize) -> Vec<String> {
        let arrival = weir_cdm::time::rfc3339(NOW + self.messages[index].2 * SECOND).to_string();
        let clock = format!("{} ", arrival.trim_start_matches("2026-03-10T"));
        rows(&self.decoded(index)).iter().map(|row| row.trim_start_matches(&clock).to_owned()).collect()
    }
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
    assert!(streams["+/\"x\"\\\n/+"].tolerance.get("a.b \"c\"\n").is_some());
}

#[test]
fn a_flood_of_topics_is_cut_off_and_reported() {
    let mut survey = Survey::default();
    (0..6_000).for_each(|device| observe(&mut survey, &format!("a/{device}"), r#"{"v":1}"#, 0));
    assert_eq!(streams(&survey).keys().collect::<Vec<_>>(), ["a/+"]);
    assert!(survey.streams_toml().contains("Left out: 1000 messages"));
}

fn survey_of(topics: &[String], site_name: Option<&str>) -> Survey {
    let mut survey = Survey::default();
    site_name.into_iter().for_each(|name| survey.add_site_name(name));
    for topic in topics {
        observe(
            &mut survey,
            topic,
            if topic.contains("tank") { r#"{"level":1}"# } else { r#"{"flow":1}"# },
            0,
        );
    }
    survey
}

fn patterns(survey: &Survey) -> Vec<String> {
    survey.suggest().streams.iter().map(|stream| format!("{} {}", stream.name(), stream.topic())).collect()
}

#[test]
fn gateways_that_each_see_one_site_get_the_same_streams() {
    for (prefix, pattern, sites, is_given) in [
        ("sites/@", "sites/{site}", ["leeds", "york"], false),
        ("acme/@", "acme/{site}", ["leeds", "york"], false),
        ("@", "{site}", ["plant-north", "store7"], false),
        ("@", "{site}", ["ws017", "ws018"], false),
        ("@", "{site}", ["leeds", "york"], false),
        ("@", "{site}", ["test", "demo"], true),
    ] {
        let [first, second] = sites.map(|site| {
            let topics = ["pump/p1", "pump/p2", "tank/t1", "tank/t2"]
                .map(|rest| format!("{}/{rest}", prefix.replace('@', site)));
            let survey = survey_of(&topics, is_given.then_some(site));
            assert_eq!(survey.suggest().site.as_deref(), Some(site));
            patterns(&survey)
        });
        assert_eq!(first, second);
        assert!(first[0].ends_with(&format!("pump {pattern}/pump/{{device}}")), "{first:?}");
    }
    let survey = survey_of(&["sdm/pump/p1".into()], None);
    assert_eq!((patterns(&survey), survey.suggest().site), (vec!["pump sdm/pump/{device}".to_owned()], None));
}

#[test]
fn a_first_level_is_the_site_only_if_all_topics_share_it_and_it_is_no_usual_prefix() {
    for (topics, expected) in [
        (
            &["leeds/pump/p1", "leeds/tank/t1"][..],
            &["pump {site}/pump/{device}", "tank {site}/tank/{device}"][..],
        ),
        (
            &["home/pump/p1", "home/tank/t1"],
            &["home_pump home/pump/{device}", "home_tank home/tank/{device}"],
        ),
        (&["leeds/pump/p1", "office/tank"], &["office_tank office/tank", "leeds_pump leeds/pump/{device}"]),
        (&["mixer/m1", "mixer/m2"], &["mixer mixer/{device}"]),
        (
            &["acme/leeds/pump/p1", "acme/tank"],
            &["acme_tank acme/tank", "acme_pump acme/{site}/pump/{device}"],
        ),
    ] {
        let topics: Vec<_> = topics.iter().map(|topic| topic.to_string()).collect();
        assert_eq!(patterns(&survey_of(&topics, None)), expected);
    }
    let checks = |site| survey_of(&["leeds/pump/p1".into()], site).suggest().streams[0].checks().count();
    assert_eq!((checks(None), checks(Some("leeds"))), (1, 0));
}

#[test]
fn a_stated_site_outranks_a_level_that_varies_below_it() {
    for (prefix, given, expected) in [
        ("sites/leeds", None, "sites sites/{site}/{level3}/{device}"),
        ("leeds", Some("leeds"), "readings {site}/{level2}/{device}"),
        ("acme", None, "acme acme/{site}/{device}"),
    ] {
        let topics = ["north/p1", "south/p2"].map(|rest| format!("{prefix}/{rest}"));
        assert_eq!(patterns(&survey_of(&topics, given)), [expected]);
    }
}

#[test]
fn a_lossless_policy_excludes_nothing_and_unread_keys_are_reported() {
    let mut survey = Survey::default();
    for step in 0..20 {
        observe(&mut survey, "a", &format!(r#"{{"n":1,"trace":"{step:016x}z"}}"#), step);
        observe(&mut survey, "b", r#"{"up":[1,2],"values":[{"id":"x","v":1},{"id":"y","v":2}]}"#, step);
    }
    let streams = survey.suggest().streams;
    let excludes = |text: String| Policy::from_toml(&text).unwrap().exclude.is_some();
    assert!(excludes(streams[0].policy_toml()) && !excludes(streams[0].lossless_policy_toml("a")));
    assert!(streams[1].checks().any(|check| check.starts_with("Not read: \"up.0\"")), "{streams:?}");
}

#[test]
fn forty_sites_make_one_table_for_each_kind_of_device() {
    let at_each_site = |rests: &[&str]| {
        let site = |number: u8| format!("{}{}", char::from(b'a' + number / 8), char::from(b'a' + number % 8));
        let topics =
            (0..40).flat_map(|number| rests.iter().map(move |rest| format!("{}/{rest}", site(number))));
        survey_of(&topics.collect::<Vec<_>>(), None)
    };
    let survey = at_each_site(&["pump/p1", "pump/p2", "tank/t1", "tank/t2"]);
    assert_eq!(patterns(&survey), ["pump {site}/pump/{device}", "tank {site}/tank/{device}"]);
    assert_eq!(survey.suggest().site, None);
    let topics = ["leeds/pump/p1", "leeds/tank/t1", "york/pump/p2", "york/tank/t2"].map(String::from);
    assert_eq!(patterns(&survey_of(&topics, None)), patterns(&survey));
    assert_eq!(patterns(&at_each_site(&["p1", "p2"])), ["readings {site}/{device}"]);
}

#[test]
fn a_kind_of_device_at_only_one_of_the_sites_has_the_same_site_level() {
    let topics = ["water/leeds/pump/p1", "water/york/pump/p2", "water/leeds/tank/t1"].map(String::from);
    let survey = survey_of(&topics, None);
    let expected = ["water_pump water/{site}/pump/{device}", "water_tank water/{site}/tank/{device}"];
    assert_eq!(patterns(&survey), expected);
    assert_eq!(survey.suggest().site, None);
}

#[test]
fn a_site_stays_in_the_pattern_if_another_stream_would_lose_its_topics() {
    let mut survey = Survey::default();
    observe(&mut survey, "site-1/data", r#"{"flow":1}"#, 0);
    observe(&mut survey, "site-2/data", "boiler,a=b temp=1", 0);
    assert_eq!(streams(&survey).keys().collect::<Vec<_>>(), ["site-1/data", "site-2/data"]);
}

#[test]
fn a_busy_topic_does_not_crowd_a_slow_one_out_of_the_sample() {
    let mut survey = Survey::default();
    let large = format!(r#"{{"flow":1{}}}"#, " ".repeat(200_000));
    (0..200).for_each(|second| observe(&mut survey, "busy", &large, second));
    observe(&mut survey, "slow", r#"{"level":1}"#, 200);
    assert_eq!(survey.suggest().streams.iter().map(|stream| stream.messages()).collect::<Vec<_>>(), [200, 1]);
}
