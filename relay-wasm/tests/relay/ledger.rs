//! Tests how a frame's ledger accounts for each message (counted, empty, rejected or duplicate), and the
//! limits on series, events and the size of a slice.

use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{MINUTE, SECOND};
use weir_relay::{Event, MAX_EVENTS, Message};

use crate::harness::Rig;

fn message(payload: &str) -> Message<'_> {
    Message { topic: "pump", payload: payload.as_bytes(), arrival: 0, retain: false }
}

#[test]
fn each_message_is_in_one_cause() {
    let mut rig = Rig::new("");
    let long = format!("0 s={}", "x".repeat(1025));
    let payloads =
        ["0 a=1 a=2", "0 a=1", "0", "never a=1", "0 @Time=x a=1", "9223372036854775807 a=1", &long];
    rig.push(payloads.map(message).into_iter().chain([Message { retain: true, ..message("0 a=1 a=2") }]));
    let frame = rig.end_period(60);
    let expected =
        Ledger { counted: 2, empty: 1, rejected: 4, duplicate: 1, refused_values: 4, ..Ledger::default() };
    assert_eq!(frame.header.ledger, expected);
    assert_eq!(frame.groups[0].blocks[0].total.sum, 2);
}

#[test]
fn a_numbered_resend_is_known_after_any_number_of_others_and_a_restart() {
    let mut rig = Rig::new("");
    for number in (0..5000).filter(|number| number % 1000 != 7).rev() {
        rig.send("pump", 0, &format!("#id=run-1:{number} a=1"));
    }
    rig.end_period(60);
    rig.begin_generation();
    for id in ["run-1:4999", "run-1:0", "run-1:1007", "run-1:1007", "run-2:0"] {
        rig.send("other", 86_400, &format!("#id={id} a=1"));
    }
    let ledger = rig.end_period(86_460).header.ledger;
    assert_eq!((ledger.counted, ledger.duplicate), (2, 3));
}

#[test]
fn any_other_id_is_known_for_ten_minutes_and_for_its_own_device() {
    let mut rig = Rig::new("dedupe = \"seq\"");
    for (device, second, value) in [("a", 0, 1), ("b", 1, 10), ("a", 600, 100), ("a", 601, 1000)] {
        rig.send(device, second, &format!("#id=x:1 v={value}"));
    }
    let frame = rig.end_period(660);
    let sums = frame
        .groups
        .iter()
        .map(|group| &group.blocks[0])
        .map(|block| block.total.sum * 10_i128.pow(block.exponent as u32));
    assert_eq!((sums.sum::<i128>(), frame.header.ledger.duplicate), (1011, 1));
}

#[test]
fn equal_rows_are_duplicates_only_within_a_repeat_window() {
    for (settings, counted) in [("", 5), ("repeat_window = \"2s\"", 3)] {
        let mut rig = Rig::new(settings);
        for (second, fields) in
            [(0, "a=1 b=2"), (0, "b=2 a=1"), (1, "a=1 b=3"), (2, "a=1 b=2"), (3, "a=1 b=2")]
        {
            rig.send("pump", second, fields);
        }
        let frame = rig.end_period(60);
        assert_eq!((frame.groups[0].rows, frame.header.ledger.duplicate), (counted, u64::from(5 - counted)));
    }
}

#[test]
fn past_the_series_limit_new_ones_are_refused_and_named() {
    let mut rig = Rig::new("max_series = 2");
    rig.send("pump", 0, "a=1 b=1");
    rig.send("pump", 1, "a=1 c=1");
    rig.send("intruder", 2, "a=1");
    let ledger = rig.end_period(60).header.ledger;
    assert_eq!((ledger.counted, ledger.rejected, ledger.refused_values), (2, 1, 2));
    let [Event::Warning { advice, .. }, Event::Rejected { cause, .. }] = &rig.events[..] else {
        panic!("{:?}", rig.events)
    };
    assert!(advice.contains("\"c\"") && advice.contains("max_series") && cause.contains("device=intruder"));

    rig.send("pump", 31 * 86_400, "a=1");
    rig.end_period(31 * 86_400 + 60);
    rig.begin_generation();
    rig.send("intruder", 31 * 86_400 + 61, "a=1 b=1");
    rig.send("pump", 31 * 86_400 + 62, "a=1");
    let ledger = rig.end_period(31 * 86_400 + 120).header.ledger;
    assert_eq!((ledger.counted, ledger.refused_values), (2, 1));
}

#[test]
fn a_flood_of_bad_messages_gives_few_events() {
    let mut rig = Rig::new("");
    assert_eq!(rig.push([message("never"); 1000]), 1000);
    assert_eq!(rig.events.len(), MAX_EVENTS);
}

#[test]
fn a_slice_is_full_before_its_frame_could_be_too_large() {
    let mut rig = Rig::new("encoding = \"plain\"\ndetail = \"raw\"");
    let fields = |row: i64| format!("s={row:0>1000}x a=1.{row:0>24}e{}", if row % 20 == 0 { 300 } else { 0 });
    let payloads: Vec<_> =
        (0..20_000).map(|row| format!("{} {}", 29_000_000 * MINUTE + row, fields(row))).collect();
    let taken = rig.push(payloads.iter().map(|payload| message(payload)));
    assert_eq!(rig.push([message(&payloads[taken as usize])]), 0);
    let ledger = rig.cut(SECOND, false).unwrap().header.ledger;
    assert_eq!(ledger, Ledger { counted: taken.into(), ..Ledger::default() });
    assert!((MAX_FRAME_BYTES / 2..=MAX_FRAME_BYTES).contains(&rig.sent[0].len()));
    assert_eq!(rig.push([message(&payloads[taken as usize])]), 1);
}

#[test]
fn a_description_keeps_every_digit_and_counts_nothing() {
    let mut rig = Rig::new("");
    assert_eq!(
        rig.relay.describe(&message("1500 n=18446744073709551615 f=true s=\"q\"\n7")),
        r#"{"readings":[{"time":"1970-01-01T00:00:00.0000015Z","dimensions":{"device":"pump"},"values":{"n":18446744073709551615,"f":1},"states":{"s":"\"q\""}}]}"#
    );
    assert_eq!(rig.relay.describe(&message("never")), r#"{"rejected":"no time"}"#);
    assert_eq!(rig.end_period(60).header.ledger, Ledger::default());
}

#[test]
fn flags_that_split_blocks_fill_a_slice_sooner() {
    let mut rig = Rig::new("tolerance.a = 1");
    let taken = rig.push(["0 a=true", "0 a=1e-40"].map(message).into_iter().cycle());
    assert_eq!(rig.cut(0, false).unwrap().groups[0].blocks.len(), taken as usize);
}
