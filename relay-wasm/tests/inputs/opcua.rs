//! Tests OPC UA's statuses, and its key frames that repeat samples.

use std::collections::BTreeSet;

use weir_cdm::cause::Cause;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Event};

use crate::annotations::notes;
use crate::{NOW, decode, decoder, policy, rows, send};

const FORMAT: &str = "format = 'opcua'";

fn field(json: &str) -> Decoded {
    decode(FORMAT, format!(r#"{{"Payload":{{"T":{json}}}}}"#))
}

/// Returns a DataValue whose source time is this many seconds after 08:00.
fn sample(second: u32, value: impl std::fmt::Display) -> String {
    format!(r#"{{"Value":{value},"SourceTimestamp":"2026-03-10T08:{:02}:{:02}Z"}}"#, second / 60, second % 60)
}

/// Decodes a message with a decoder that starts from `state`, and replaces that. A rejected one gives `None`.
fn restarted(state: &mut Vec<u8>, message: &str) -> Option<Decoded> {
    let mut decoder = BuiltIn::open(&policy("t", FORMAT), state).unwrap();
    let (outcome, out) = send(&mut decoder, "t", message, NOW);
    *state = decoder.state();
    outcome.ok().map(|()| out)
}

#[test]
fn a_bad_status_is_no_reading_in_any_encoding() {
    for json in [
        r#"{"Type":19,"Body":2156658688}"#,
        r#"{"Type":"StatusCode","Body":2156658688}"#,
        r#"{"Code":2156658688,"Symbol":"BadSensorFailure"}"#,
        r#"{"Code":2156658688}"#,
        r#"{"UaType":19,"Value":2156658688}"#,
        r#"{"UaType":19,"Value":{"Code":2156658688}}"#,
        r#"{"UaType":19,"Value":{"Code":2156658688,"Symbol":"BadSensorFailure"}}"#,
        r#"{"Value":{"Type":19,"Body":2156658688},"SourceTimestamp":"2026-03-10T08:00:00Z"}"#,
        r#"{"Value":{"Code":2156658688,"Symbol":"BadSensorFailure"}}"#,
        r#"{"Status":2156658688}"#,
        r#"{"Value":1,"Status":-2138308608}"#,
        r#"{"Value":1,"StatusCode":"0x808C0000"}"#,
        r#"{"UaType":11,"Value":1,"Status":{"Code":2156658688}}"#,
        r#"{"Type":23,"Body":{"Value":{"Type":11,"Body":1},"StatusCode":2156658688}}"#,
        r#"{"Value":1,"Status":2156658688,"SourcePicoSeconds":5,"ServerPicoSeconds":5}"#,
        r#"{"Value":1,"Status":2156658688,"SourcePicoseconds":5,"ServerPicoseconds":5}"#,
        r#"{"Value":1,"Status":2156658688,"DisplayName":"Oil"}"#,
    ] {
        let out = field(json);
        assert_eq!((out.rows().count(), out.absent_values), (0, 1), "{json}");
        assert!(notes(&out)[0].starts_with("bad_quality T: status 0x808C0000"), "{json}");
    }
    for json in [r#"{"Value":1,"Status":"BadTimeout"}"#, r#"{"Symbol":"BadTimeout"}"#] {
        assert_eq!(notes(&field(json)), ["bad_quality T: status BadTimeout"]);
    }
}

#[test]
fn any_other_status_is_no_reading_either_but_does_not_spoil_one() {
    for json in
        [r#"{"Type":19,"Body":1073741824}"#, r#"{"Code":0,"Symbol":"Good"}"#, r#"{"UaType":19,"Value":{}}"#]
    {
        let out = field(json);
        assert_eq!((out.rows().count(), out.count_of(Cause::NoValue)), (0, 1), "{json}");
    }
    for status in
        ["0", "{}", "null", "1073741824", r#""Good""#, r#"{"Code":1083179008,"Symbol":"Uncertain"}"#]
    {
        assert_eq!(
            rows(&field(&format!(r#"{{"Value":8,"Status":{status},"SourcePicoSeconds":1}}"#))),
            ["T=8"]
        );
    }
}

#[test]
fn values_that_resemble_a_status_are_kept() {
    for (json, expected) in [
        (r#"{"Type":7,"Body":2156658688}"#, "T=2156658688"),
        (r#"{"Code":7}"#, "T.Code=7"),
        (r#"{"Code":-1}"#, "T.Code=-1"),
        (r#"{"Code":978,"Symbol":"EUR"}"#, r#"T.Code=978 T.Symbol="EUR""#),
        (r#"{"Value":4,"Status":-1,"Unit":"m"}"#, r#"T.Value=4 T.Status=-1 T.Unit="m""#),
        (r#"{"Motor":{"Value":4},"Door":{"Status":"Badge"}}"#, r#"T.Motor.Value=4 T.Door.Status="Badge""#),
        (r#"{"UaType":12,"Value":"0012E4"}"#, r#"T="0012E4""#),
        (r#"{"UaType":8,"Value":"12"}"#, "T=12"),
    ] {
        assert_eq!(rows(&field(json)), [expected]);
    }
}

#[test]
fn wrappers_are_found_inside_arrays_and_variants() {
    let out = field(
        r#"{"Type":24,"Body":[{"Type":11,"Body":1},{"Type":19,"Body":2147483648},{"Code":2147483648}]}"#,
    );
    assert_eq!((rows(&out), out.count_of(Cause::BadQuality)), (vec!["T.0=1".into()], 2));
    assert_eq!(rows(&field(&format!(r#"{{"Type":23,"Body":{}}}"#, sample(5, 1)))), ["08:00:05Z T=1"]);
}

#[test]
fn a_messages_bad_status_applies_to_every_field() {
    for status in ["2147483648", "32768", r#"{"Code":2147483648}"#] {
        let out = decode(FORMAT, format!(r#"{{"Status":{status},"Payload":{{"A":1,"B":{{"Value":2}}}}}}"#));
        assert_eq!(notes(&out), ["bad_quality A: status 0x80000000", "bad_quality B: status 0x80000000"]);
    }
    assert_eq!(rows(&decode(FORMAT, r#"{"Status":1073741824,"Payload":{"A":1}}"#)), ["A=1"]);
}

#[test]
fn keep_alives_and_metadata_hold_nothing() {
    for message in [
        r#"{"MessageType":"ua-data","Messages":[{"MessageType":"ua-keepalive","SequenceNumber":3}]}"#,
        r#"{"MessageId":"1","MessageType":"ua-data","DataSetClassId":"a","PublisherId":"p"}"#,
        r#"{"MessageType":"ua-data","Messages":null}"#,
        r#"{"DataSetWriterId":1,"Payload":{}}"#,
        r#"{"DataSetWriterId":1,"MetaData":{"Fields":[{"Name":"T","BuiltInType":11}]}}"#,
        r#"{"MessageType":"ua-status","PublisherId":"p","Status":2,"IsCyclic":false}"#,
    ] {
        let out = decode(FORMAT, message);
        assert_eq!((out.rows().count(), out.notes().count()), (0, 0), "{message}");
    }
}

#[test]
fn a_sample_is_a_repeat_only_with_the_same_writer_time_and_value() {
    let mut state = Vec::new();
    let mut count = |header: &str, value: &str| {
        let out = restarted(&mut state, &format!(r#"{{{header}"Payload":{{"T":{value}}}}}"#)).unwrap();
        assert_eq!(out.rows().count() as u64 + out.count_of(Cause::RepeatedSample), 1);
        out.rows().count()
    };
    let counts = [(1, 90), (1, 90), (2, 90), (2, 91), (2, 91), (2, 90)]
        .map(|(at, value)| count("", &sample(at, value)));
    assert_eq!(counts, [1, 0, 1, 1, 0, 1]);
    assert_eq!(count(r#""DataSetWriterId":2,"#, &sample(2, 90)), 1);
    assert_eq!(count(r#""MessageType":"ua-event","#, &sample(2, 90)), 1);
    let by_server = r#"{"Value":5,"ServerTimestamp":"2026-03-10T08:10:00Z"}"#;
    assert_eq!([count("", by_server), count("", by_server)], [1, 0]);
    for untimed in ["5", r#"{"Value":5,"SourceTimestamp":"0001-01-01T00:00:00Z"}"#] {
        let header = r#""Timestamp":"2026-03-10T08:20:00Z","#;
        assert_eq!([count(header, untimed), count(header, untimed)], [1, 1]);
    }
}

#[test]
fn the_samples_of_a_rejected_message_were_not_counted() {
    let mut state = Vec::new();
    let frame = format!(r#"{{"Payload":{{"T":{}}}}}"#, sample(1, 90));
    assert!(restarted(&mut state, &format!("[{frame},7]")).is_none());
    assert_eq!(rows(&restarted(&mut state, &frame).unwrap()), ["08:00:01Z T=90"]);
}

#[test]
fn each_sample_of_random_key_and_delta_frames_counts_once() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = Vec::new();
        let mut current = [(0, 0); 4];
        let mut expected = BTreeSet::new();
        let mut actual = Vec::new();
        for second in 1..60 {
            let changed = random.usize(..current.len());
            current[changed] = (second, random.u8(..2));
            let is_key_frame = random.bool();
            let sent = current.iter().enumerate().filter(|&(index, _)| is_key_frame || index == changed);
            let fields = sent.map(|(index, &(time, value))| {
                expected.insert(format!("08:00:{time:02}Z F{index}={value}"));
                format!(r#""F{index}":{}"#, sample(time, value))
            });
            let out =
                restarted(&mut state, &format!("{{{}}}", fields.collect::<Vec<_>>().join(","))).unwrap();
            for row in rows(&out) {
                let (time, values) = row.split_once(' ').unwrap();
                actual.extend(values.split(' ').map(|value| format!("{time} {value}")));
            }
        }
        actual.sort();
        assert_eq!(actual, Vec::from_iter(expected), "seed {seed}");
    }
}

#[test]
fn past_the_limit_on_samples_the_oldest_count_again() {
    let mut decoder = decoder("t", FORMAT);
    let elements = format!("[{}1]", "1,".repeat(39_999));
    let mut frame = |writer| {
        let message =
            format!(r#"{{"DataSetWriterId":{writer},"Payload":{{"T":{}}}}}"#, sample(writer, &elements));
        let out = send(&mut decoder, "t", message, NOW).1;
        let has_warned =
            matches!(&out.events[..], [Event::Warning { advice, .. }] if advice.contains("too many"));
        (out.count_of(Cause::RepeatedSample), has_warned)
    };
    assert_eq!(
        [1, 2, 3, 3, 1].map(&mut frame),
        [(0, false), (0, false), (0, true), (40_000, false), (0, false)]
    );
    assert!(decoder.state().len() < 100_000 * 20 + 100);
}
