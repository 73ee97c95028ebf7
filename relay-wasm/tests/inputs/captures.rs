//! Tests reading and writing captures (files of recorded MQTT messages), and adding ids to replayed payloads.

use weir_relay::files::capture::{Captured, Lines, parse_line, write_line};
use weir_relay::files::{Records, with_id};

use crate::{NOW, decode, policy, rows};

#[test]
fn any_message_survives_a_capture() {
    for payload in [&b""[..], b"{\"a\": 1}\r\n", b"\xff\x00", b"1\0", "\u{feff}温\u{2028}".as_bytes()] {
        for (arrival, retain) in [(None, false), (Some(NOW + 1), true)] {
            let message = Captured { topic: "a/\"b\"\n".into(), payload: payload.into(), arrival, retain };
            let line = write_line(&message);
            assert!(!line.contains('\n'));
            assert_eq!(parse_line(&line), Ok(message));
        }
    }
}

#[test]
fn reading_goes_on_after_a_bad_line() {
    let file = "\u{feff}{\"topic\":\"a\",\"payload\":{\"v\": 1.50}}\r\n\r\n{\"topic\":\"a\"}\r\n{\"topic\":\"a\",\"payload_hex\":\"3\"}\r\n{\"topic\":\"b\",\"payload\":\"2\",\"retain\":1}";
    let lines = Lines::open(file.as_bytes())
        .unwrap()
        .map(|line| line.map(|it| it.payload).map_err(|error| error.line));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [Ok(b"{\"v\": 1.50}".into()), Err(Some(3)), Err(Some(4)), Ok(b"2".into())]
    );
}

#[test]
fn a_stream_gets_its_own_topics_each_with_a_time() {
    let file = r#"{"topic":"a/1","payload":"{\"ts\":1773133200,\"v\":1}"}
        {"topic":"b/1","payload":"1"}
        {"topic":"a/2","payload":"2"}
        {"topic":"a/3","payload":"3","arrival":"2026-03-10T09:00:00.000000001Z"}"#;
    let policy = policy("a/{device}", "");
    let mut records = Records::open(file.as_bytes(), &policy).unwrap();
    let seen: Vec<_> = records.by_ref().map(|record| record.map(|it| (it.line, it.time)).unwrap()).collect();
    assert_eq!(seen, [(1, NOW), (3, NOW), (4, NOW + 1)]);
    assert!(records.notes().concat().contains("does not match: 1, on line 2"));
    let mut timeless = Records::open(&br#"{"topic":"a/1","payload":"1"}"#[..], &policy).unwrap();
    assert!(timeless.next().unwrap().unwrap_err().cause.contains("arrival"));
}

#[test]
fn only_objects_are_given_an_id() {
    let out = decode("", with_id(b" {\"v\":nan,\"w\":1}\0", "a\"b:1").unwrap());
    assert_eq!((out.id(), rows(&out)), (Some("a\"b:1"), vec!["w=1".into()]));
    assert_eq!(with_id(b"{ }", "a:1").unwrap(), br#"{"weir_id":"a:1" }"#);
    assert_eq!(with_id(br#"{"weir_id":"old:1"}"#, "a:1").unwrap(), br#"{"weir_id":"old:1"}"#);
    for other in [&b"1"[..], b"[{}]", b"{\"a\":", b"\xa0"] {
        assert_eq!(with_id(other, "a:1"), None);
    }
}
