//! CSV files and captures, and the policies that are guessed and suggested for them.
//!
//! An input is a byte that chooses a policy, and a file.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir_cdm::policy::{Policy, stream_texts};
use weir_fuzz::{NOW, samples, sow};
use weir_relay::files::{Records, capture, guess_policy, with_id};
use weir_relay::payload::BuiltIn;
use weir_relay::suggest::Survey;
use weir_relay::{Decoded, Decoder, Message};

const TABLES: [(&str, &str); 10] = [
    ("", "time,device,flow\n2024-01-31T13:05:00.5+01:00,Süd,1234.5\n1706706300,b,on\n"),
    ("", "sep=;\nDate;Time;Device;V (m)\n31.01.24;1:05:00,5 PM GMT+1;\"a\";1.234,5 m\n"),
    (
        "",
        "Report\n# note\nTIME ,Device,Flow [l/min]\nUTC,,l/min\n31 Jan 2024 13:05,p,\"1,234.5\"\nTotal,,1\n",
    ),
    (
        "time_zone = 'Europe/Berlin'",
        "time\tdevice\tv\r\n2025-10-26 02:40\tp\t−2.5E-01\r\n2025-10-26 02:00\tp\tn/a",
    ),
    ("time_unit = 'spreadsheet'\ncsv.decimal_mark = ','", "time;device;v\n45322,5;p;1,234\n"),
    ("csv.date_order = 'mdy'\nsentinels.v = ['<5']", "time,device,v\n01/02/2024 10:00,p,<5\n"),
    ("preset = 'the-things-stack'", "time (ms),device,a.b,a\n1706706300000,p,1,2\n"),
    (
        "rename = { Q = 'flow' }\nexclude = 'junk'\nstates = 'lot'",
        "time,device,q,junk,LOT\n20240131130500,p,1,1;2,007\n",
    ),
    (
        "rows = 'a.b'\nroot = 'c'\ndimensions = { room = 'a.id.0' }",
        "time,device,Room,Gateway\n2024-01-31,7,a/b,g\n",
    ),
    (
        "time_format = '%d%m%y %H%M'\n[csv]\ntime_column = ['d', 'h']\nencoding = 'windows-1251'\nheader_line = 2",
        "title\nh,d,device,flow\n1305,310124,p,1\n",
    ),
];

static SAMPLES: LazyLock<Vec<(Policy, String)>> = LazyLock::new(|| {
    let own =
        TABLES.map(|(keys, file)| (format!("name = 'fuzz'\ntopic = 'a/{{device}}'\n{keys}"), file.into()));
    let samples = [("name = 'fuzz'\ntopic = '#'".into(), "time,topic,v\n2024-01-31,a/b,1\n".into())];
    let samples = samples.into_iter().chain(own).chain(samples::tables());
    samples.map(|(policy, file)| (Policy::from_toml(&policy).unwrap(), file)).collect()
});

fuzz_target!(init: sow("files", seeds()), |input: &[u8]| {
    let Some((&choice, file)) = input.split_first() else { return };
    read(file, &SAMPLES[usize::from(choice) % SAMPLES.len()].0);
    if let Ok(text) = guess_policy(file, "fuzz") {
        read(file, &usable(&text));
    }
    survey(file);
});

fn usable(text: &str) -> Policy {
    let policy = Policy::from_toml(text).expect(text);
    BuiltIn::open(&policy, &[]).expect(text);
    policy
}

fn read(file: &[u8], policy: &Policy) {
    let Ok(mut records) = Records::open(file, policy) else { return };
    let (mut decoder, is_capture) = (BuiltIn::open(policy, &[]).unwrap(), records.is_capture());
    for record in records.by_ref().flatten() {
        assert!(policy.topic.matches(&record.topic), "{record:?}");
        let message =
            Message { topic: &record.topic, payload: &record.payload, arrival: record.time, retain: false };
        let outcome = decoder.decode(&message, &mut Decoded::default());
        assert!(is_capture || outcome.is_ok(), "a row's message is rejected: {outcome:?}");
        if let Some(marked) = with_id(&record.payload, "a\"b:1") {
            assert_eq!(with_id(&marked, "other:2"), Some(marked));
        }
    }
    records.notes();
}

fn survey(file: &[u8]) {
    let Ok(lines) = capture::Lines::open(file) else { return };
    let mut survey = Survey::default();
    for sent in lines.flatten() {
        assert_eq!(capture::parse_line(&capture::write_line(&sent)).as_ref(), Ok(&sent));
        let arrival = sent.arrival.unwrap_or(NOW);
        survey.observe(&Message { topic: &sent.topic, payload: &sent.payload, arrival, retain: sent.retain });
    }
    let config = survey.streams_toml();
    for text in stream_texts(&config).expect(&config) {
        usable(&text);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (choice, (_, file)) in SAMPLES.iter().enumerate() {
        seeds.push([&[choice as u8], file.as_bytes()].concat());
    }
    seeds.push([0].into_iter().chain(TABLES[0].1.encode_utf16().flat_map(u16::to_le_bytes)).collect());
    for line in samples::CASES.lines() {
        let sent = capture::parse_line(line).unwrap();
        let sibling = capture::Captured { topic: format!("{}2", sent.topic), ..sent.clone() };
        seeds.push(format!("\0{}\n{}\n", capture::write_line(&sent), capture::write_line(&sibling)).into());
    }
    seeds
}
