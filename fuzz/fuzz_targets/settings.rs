//! What people type: policies, and the numbers, spans, sizes, tolerances, topics and URLs in settings.

#![no_main]

#[allow(dead_code, reason = "only the parser is wanted")]
#[path = "../../mqtt/src/endpoint.rs"]
mod endpoint;

use std::fmt::{Debug, Display};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::MAX_TEXT_BYTES;
use weir_cdm::policy::{Policy, Tolerance, raw_policy, stream_texts};
use weir_cdm::settings::{file_text, quoted};
use weir_cdm::time::SECOND;
use weir_cdm::topic::TopicPattern;
use weir_cdm::units::{Size, Span};
use weir_fuzz::rig::Rig;
use weir_fuzz::{NOW, samples, sow};
use weir_relay::Message;
use weir_relay::files::Records;

const VALUES: &str = "-12.50e-3|1e399|1e-399|123456789012345678901234567890.55|1h 30m|5 minutes and 2 s|PT5M|\
    P1DT2H|00:05:00|1.5 GiB|500kB|2% or 0.5|±0,5 percent|a/{device}/+/#|mqtts://example.org/|tcp://[::1]:7";
const KEYS: [&str; 6] = [
    "period = '100ms'\ngrace = '10ms'\ntime_step = '1ns'\nmax_gap = '1s'\nheartbeat = '1h'",
    "tolerance = { v = '2% or 0.5' }\nresolution.v = 0.01\nthresholds.v = [0, '1e20']\ncoarseness = 2.5",
    "detail = 'exact'\ntolerance.'*' = '1e-390'\ncoarseness = '1e-9'\nunits.v = '°C'\nonly_series = [0]",
    "tolerance.'*' = '9e390'\ncoarseness = '1e9'\ncounters.n.rollover = '1e30'\nmax_series = 2",
    "time_zone = '+05:30'\ntime_format = '%Y-%m-%d %H:%M'\nearliest_time = 1990-01-01\nrepeat_window = '1s'",
    "[csv]\ndelimiter = ','\nheader_line = 1\ntime_column = ['time']\ndate_order = 'ymd'\nencoding = 'latin1'",
];
/// Each pair of these is tried as a seed, since numbers that are in range may have a product that is not.
const EXTREMES: [&str; 4] =
    ["1e-399", "1e399", "99.9999999999999999999999999999", "1.23456789012345678901234567891e-399"];
const PAYLOADS: [&str; 4] = [
    r#"{"v":1.5,"n":7,"on":true,"s":"a","time":"2026-03-10 08:59"}"#,
    r#"{"v":-20.25,"n":3,"a":[{"v":1}],"ts":1773133200}"#,
    r#"{"v":9e399,"n":18446744073709551615}"#,
    r#"{"v":1e-399,"n":0.001}"#,
];

fuzz_target!(init: sow("settings", seeds()), |input: &[u8]| {
    let Ok(text) = file_text(input) else { return };
    values(&text);
    let _ = stream_texts(&text);
    policy(&text);
});

/// What parses must print as a text that parses to the same.
fn printed<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

fn values(text: &str) {
    if let Some(number) = printed::<Decimal>(text) {
        assert!(number.is_valid());
        let (ours, theirs) = (number.to_f64(), text.parse::<f64>().unwrap());
        // Digits beyond the thirtieth can decide a tie between two doubles.
        assert!((theirs.next_down()..=theirs.next_up()).contains(&ours));
    }
    printed::<Span>(text);
    printed::<Tolerance>(text);
    printed::<endpoint::BrokerUrl>(text);
    let _ = text.parse::<Size>().map(|size| size.to_string());
    if let Ok(pattern) = text.parse::<TopicPattern>() {
        assert!(pattern.matches(&pattern.filter()));
    }
    let table: std::collections::BTreeMap<String, String> =
        weir_cdm::settings::parse(&format!("a = {}", quoted(text))).unwrap();
    assert_eq!(table["a"], text);
}

/// A policy that is accepted must work.
fn policy(text: &str) {
    let Some(mut rig) = Rig::open(text, &[], 1) else { return };
    Policy::from_toml(&raw_policy(text, Some(&[0])).unwrap()).unwrap();
    let topic = rig.policy.topic.filter().replace(['+', '#'], "x");
    for (payloads, arrival) in PAYLOADS.chunks(2).zip([NOW, NOW + 90 * SECOND]) {
        for payload in payloads {
            rig.push(Message { topic: &topic, payload: payload.as_bytes(), arrival, retain: false });
        }
        rig.cut(arrival + 60 * SECOND, true);
    }
    rig.restart(false);
    let file = "time,device,v\n2026-03-10 08:59,x,1.5\n";
    let _ = Records::open(file.as_bytes(), &rig.policy).map(Iterator::count);
}

fn seeds() -> Vec<String> {
    let mut keys = KEYS.map(String::from).to_vec();
    for (first, second) in EXTREMES.into_iter().flat_map(|first| EXTREMES.map(|second| (first, second))) {
        keys.extend([
            format!("tolerance.'*' = '{first}'\ncoarseness = '{second}'"),
            format!("tolerance.'*' = '{first}%'\ncoarseness = '{second}'"),
            format!("resolution.'*' = '{first}'\nthresholds.'*' = ['{second}']"),
            format!("tolerance.'*' = '{first}'\ncounters.'*'.rollover = '{second}'"),
        ]);
    }
    keys.push(format!("units.v = '{}'", "m".repeat(MAX_TEXT_BYTES + 1)));
    let own = keys.into_iter().map(|keys| format!("name = 'a'\ntopic = '{{device}}'\n{keys}"));
    let policies = samples::payloads().into_iter().map(|sample| sample.policy).chain(own);
    let config = "[[stream]]\r\nname = 'a'\r\ntopic = '#'\r\n";
    VALUES.split('|').chain([config]).map(String::from).chain(policies).collect()
}
