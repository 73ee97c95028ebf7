//! Damages payloads and files at random, and tests that each gives rows or an error, and never a panic.

use fastrand::Rng;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_relay::Message;
use weir_relay::files::{capture, guess_policy};
use weir_relay::suggest::Survey;

use crate::{NOW, decoder, policy, read_file, send, survey};

const ROUNDS: usize = 300;
/// Pieces of text that are likely to upset a parser.
const FRAGMENTS: [&str; 24] = [
    "\"",
    "\\",
    "\\u",
    ",",
    ";",
    ":",
    ".",
    "-",
    "/",
    "{",
    "}",
    "[",
    "]",
    " ",
    "\n",
    "\0",
    "é",
    "年",
    "e400",
    "e-400",
    "99999999999999999999999999999999999999",
    "T",
    "=",
    "#",
];

/// Returns a copy in which up to three short stretches are replaced or removed.
fn damaged(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = random.usize(start..=bytes.len().min(start + 3));
        let patch = match random.u8(..4) {
            0 => vec![random.u8(..)],
            1 => Vec::new(),
            _ => FRAGMENTS[random.usize(..FRAGMENTS.len())].into(),
        };
        bytes.splice(start..end, patch);
    }
    bytes
}

#[test]
fn damaged_payloads_are_read_or_rejected() {
    let mut random = Rng::with_seed(4);
    let mut survey = Survey::default();
    let mut read = 0;
    let mut rejected = 0;
    for line in include_str!("../cases/payloads.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let sent = capture::parse_line(line).unwrap();
        let mut decoder = decoder(
            "#",
            case["policy"].as_str().unwrap_or("time_zone = 'Europe/Berlin'\nrebirth_interval = '1s'"),
        );
        for _ in 0..ROUNDS {
            let payload = damaged(&sent.payload, &mut random);
            let arrival = [NOW, Time::MIN, Time::MAX][random.usize(..3)];
            if send(&mut decoder, &sent.topic, &payload, arrival).0.is_ok() {
                read += 1;
            } else {
                rejected += 1;
            }
            survey.observe(&Message { topic: &sent.topic, payload: &payload, arrival, retain: false });
        }
    }
    assert!(read > 0 && rejected > 0);
    assert!(!survey::streams(&survey).is_empty());
}

#[test]
fn damaged_files_give_valid_messages_or_an_error() {
    let mut random = Rng::with_seed(5);
    let given = policy("sdm/{device}", "time_zone = 'Europe/Berlin'");
    for original in [
        "time,device,v\n2024-01-31T13:05:00.5+01:00,a,1.5\n1706706300,b,on\n",
        "Title\nDate;Time;Device;V (m)\n31.01.24;1:05:00,5 PM GMT+1;\"a\";1.234,5 m\n",
    ] {
        let mut read = 0;
        for _ in 0..ROUNDS {
            let file = damaged(original.as_bytes(), &mut random);
            if read_file(&given, &file).is_ok() {
                read += 1;
            }
            if let Ok(text) = guess_policy(&file[..], "s")
                && read_file(&Policy::from_toml(&text).unwrap(), &file).is_ok()
            {
                read += 1;
            }
        }
        assert!(read > 0);
    }
}
