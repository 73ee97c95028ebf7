//! Tests the frames of verbatim streams: which version they get, what they cost, and their limits.

use weir_cdm::frame::*;
use weir_cdm::policy::{Detail, Encoding, Tolerance};
use weir_cdm::time::{MILLISECOND, MINUTE};

const ENCODINGS: [Encoding; 2] = [Encoding::Plain, Encoding::Packed];

/// Returns a frame with one row for each of the payloads, which must differ from each other.
fn frame(payloads: &[String]) -> (Frame, Catalogue) {
    let entries = vec![
        Entry::Stream { name: "events".into() },
        Entry::Device { dimensions: Vec::new() },
        Entry::Measure { name: "payload".into(), text: true, unit: None },
        Entry::Series { device: 0, measure: 0 },
    ];
    let rows = payloads.len() as u32;
    let values = 0..i128::from(rows);
    let block = Block {
        series: 0,
        kind: Kind::State(payloads.into()),
        rows: Presence::All,
        exponent: 0,
        rounded: false,
        total: Total { count: rows, sum: values.clone().sum(), min: 0, max: values.end - 1 },
        detail: Detail::Raw,
        items: values.map(|value| Item { count: 1, low: value, high: value }).collect(),
        item_sums: Vec::new(),
        thresholds: Vec::new(),
        tolerance: Tolerance::default(),
        lattice: 1,
        overlap: 0,
    };
    let clock = (0..rows).map(|row| Stamp { row, time: i64::from(row) * MILLISECOND }).collect();
    let group =
        Group { device: 0, period: Period { start: 0, length: MINUTE }, rows, clock, blocks: vec![block] };
    let header = Header { additions: Additions { first: 0, entries }, ..Header::default() };
    let mut catalogue = Catalogue::default();
    catalogue.extend(&header.additions).unwrap();
    (Frame { header, groups: vec![group] }, catalogue)
}

fn write(payloads: &[String], encoding: Encoding) -> Vec<u8> {
    let (frame, catalogue) = frame(payloads);
    let mut writer = Writer::for_payloads(&frame.header, &catalogue, encoding);
    writer.group(&frame.groups[0]);
    writer.finish()
}

/// Returns the frame as it is sent, and asserts that it comes back whole.
#[track_caller]
fn round_trip(payloads: &[String], encoding: Encoding) -> Vec<u8> {
    let bytes = write(payloads, encoding);
    assert!(Frame::decode(&bytes, &mut Catalogue::default()).unwrap() == frame(payloads).0);
    bytes
}

/// Reads the version as the wire format specifies, which is how earlier releases read it.
fn version(bytes: &[u8]) -> u32 {
    match ciborium::from_reader(bytes).unwrap() {
        ciborium::Value::Bytes(content) => (content[0] >> 5).into(),
        map => map.into_map().unwrap()[0].1.as_integer().unwrap().try_into().unwrap(),
    }
}

fn log_lines(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let messages = ["link is up", "retrying the request after a timeout", "valve closed by the operator"];
    let line = |index| {
        let (unit, message) = (random.u8(..20), messages[random.usize(..3)]);
        format!("<14>controller[{unit}]: request {index}: {message} ({} ms)", random.u16(..900))
    };
    (0..count).map(line).collect()
}

fn deflated(bytes: &[u8]) -> usize {
    miniz_oxide::deflate::compress_to_vec(bytes, 6).len()
}

#[test]
fn a_frame_keeps_version_1_until_a_text_is_too_long_for_it() {
    for encoding in ENCODINGS {
        let short = ["door opened".to_owned(), String::new()];
        let (unwrapped, catalogue) = frame(&short);
        let bytes = round_trip(&short, encoding);
        assert_eq!((version(&bytes), &bytes), (VERSION, &unwrapped.encode(&catalogue, encoding)));

        for (length, expected) in [(MAX_TEXT_BYTES, VERSION), (MAX_TEXT_BYTES + 1, PAYLOAD_VERSION)] {
            let (frame, catalogue) = frame(&["x".repeat(length)]);
            let bytes = frame.encode(&catalogue, encoding);
            assert_eq!(version(&bytes), expected);
            assert_eq!(open(&bytes), Ok(Envelope::Frame { slice: Slice::default(), generation: 0 }));
            assert_eq!(Frame::decode(&bytes, &mut Catalogue::default()), Ok(frame));
        }
    }
}

#[test]
fn version_2_is_not_used_to_save_a_few_bytes() {
    let mut versions = Vec::new();
    for count in 1..40 {
        let event = |index| format!(r#"{{"event":"door opened","door":{index}}}"#);
        let events: Vec<_> = (0..count).map(event).collect();
        let (frame, catalogue) = frame(&events);
        let in_version_1 = frame.encode(&catalogue, Encoding::Packed);
        let sent = round_trip(&events, Encoding::Packed);
        assert!(sent == in_version_1 || sent.len() + 32 <= in_version_1.len(), "{count} events");
        versions.push(version(&sent));
    }
    assert_eq!(versions[..2], [VERSION; 2]);
}

#[test]
fn a_text_past_the_limit_of_its_version_is_refused() {
    for encoding in ENCODINGS {
        round_trip(&["é".repeat(MAX_PAYLOAD_TEXT_BYTES / 2)], encoding);
        let bytes = write(&["x".repeat(MAX_PAYLOAD_TEXT_BYTES + 1)], encoding);
        assert!(matches!(Frame::decode(&bytes, &mut Catalogue::default()), Err(FrameError::Damaged(_))));
    }
    let bytes = write(&["x".repeat(MAX_TEXT_BYTES + 1)], Encoding::Plain);
    let mut fields = ciborium::from_reader::<ciborium::Value, _>(&bytes[..]).unwrap().into_map().unwrap();
    fields[0].1 = VERSION.into();
    fields.retain(|(key, _)| key.as_text() != Some("checksum"));
    let mut relabelled = Vec::new();
    ciborium::into_writer(&ciborium::Value::Map(fields), &mut relabelled).unwrap();
    assert!(matches!(Frame::decode(&relabelled, &mut Catalogue::default()), Err(FrameError::Damaged(_))));
}

#[test]
fn texts_that_only_resemble_hexadecimal_come_back_as_they_were() {
    let texts = [
        "00ff".repeat(300),
        "00FF".repeat(300),
        "00ff".repeat(300) + "0",
        "1234".into(),
        "\u{ff}\u{fe}".into(),
    ];
    assert_eq!(version(&round_trip(&texts, Encoding::Packed)), PAYLOAD_VERSION);
}

#[test]
fn logs_cost_no_more_than_deflate_makes_of_them() {
    // This allows for the header, the catalogue and the checksum.
    const FRAME_BYTES: usize = 80;
    for count in [1, 10, 100, 1_000, 20_000] {
        let lines = log_lines(count);
        let batch = [lines.join("\n")];
        let limit = deflated(batch[0].as_bytes()) * 21 / 20 + FRAME_BYTES;
        for payloads in [&lines[..], &batch] {
            let size = round_trip(payloads, Encoding::Packed).len();
            assert!(size <= limit, "{count} lines in {} payloads: {size} > {limit}", payloads.len());
        }
    }
}

#[test]
fn binary_payloads_cost_their_bytes_and_not_their_digits() {
    let mut random = fastrand::Rng::with_seed(2);
    let bytes: Vec<u8> = (0..10_000).map(|_| random.u8(..)).collect();
    assert!(round_trip(&[hex::encode(&bytes)], Encoding::Packed).len() < bytes.len() + 100);
}
