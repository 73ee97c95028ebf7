//! Tests that a verbatim stream's payloads come out of its frames whole, once each and in order.

use std::collections::BTreeMap;
use std::io::Write;

use fastrand::Rng;
use weir_cdm::frame::{Catalogue, Entry, Frame, Kind, MAX_FRAME_BYTES};
use weir_cdm::policy::Encoding;
use weir_cdm::time::{MILLISECOND, MINUTE, SECOND, Time};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

/// The default of a gateway's `max_payload`.
const DEFAULT_MAX_PAYLOAD: usize = 256 << 10;

/// The times and payloads of each device, in order.
type Payloads = BTreeMap<String, Vec<(Time, Vec<u8>)>>;

/// A relay with the built-in decoder, and what has gone into it and come out.
struct Stream {
    relay: Relay<BuiltIn>,
    policy: String,
    state: Vec<u8>,
    generation: u32,
    catalogue: Catalogue,
    published: Payloads,
    received: Payloads,
    frames: Vec<Vec<u8>>,
}

impl Stream {
    fn new(settings: &str) -> Self {
        let policy =
            format!("name = 'events'\ntopic = '{{device}}'\nformat = 'verbatim'\nperiod = '1m'\n{settings}");
        Self {
            relay: Relay::open(&policy, &[], 0).unwrap(),
            policy,
            state: Vec::new(),
            generation: 0,
            catalogue: Catalogue::default(),
            published: Payloads::new(),
            received: Payloads::new(),
            frames: Vec::new(),
        }
    }

    /// Pushes a message as a gateway does, with a cut first if the slice is full.
    fn publish(&mut self, device: &str, arrival: Time, payload: &[u8]) {
        let message = || [Message { topic: device, payload, arrival, retain: false }];
        if self.relay.push(message()).taken == 0 {
            self.cut(arrival, false);
            assert_eq!(self.relay.push(message()).taken, 1);
        }
        self.published.entry(device.into()).or_default().push((arrival, payload.into()));
    }

    fn cut(&mut self, watermark: Time, periodic: bool) {
        let request = CutRequest { watermark, periodic, ..CutRequest::default() };
        let result = self.relay.cut(&request).expect("payloads are never deferred");
        assert_eq!(result.earliest, None);
        assert!(result.frame.len() <= MAX_FRAME_BYTES);
        self.state = result.state.unwrap_or(std::mem::take(&mut self.state));
        let frame = Frame::decode(&result.frame, &mut self.catalogue).unwrap();
        add_payloads(&frame, &self.catalogue, &mut self.received);
        self.frames.push(result.frame);
    }

    /// Starts again from the state of the last cut. A new `generation` begins an empty catalogue.
    fn restart(&mut self, generation: u32) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.catalogue = Catalogue::default();
        }
        self.relay = Relay::open(&self.policy, &self.state, generation).unwrap();
    }
}

fn add_payloads(frame: &Frame, catalogue: &Catalogue, payloads: &mut Payloads) {
    for group in &frame.groups {
        let mut rows = BTreeMap::new();
        for block in &group.blocks {
            let Kind::State(words) = &block.kind else { panic!("a payload is text") };
            let is_hex = catalogue.series(block.series).measure == "payload_hex";
            for (item, (row, last_row)) in block.items.iter().zip(block.item_rows()) {
                assert_eq!((item.count, item.low, row), (1, item.high, last_row));
                let word = &words[item.low as usize];
                let bytes = if is_hex { hex::decode(word).unwrap() } else { word.clone().into_bytes() };
                assert!(rows.insert(row, (group.time(row).unwrap(), bytes)).is_none());
            }
        }
        let device = catalogue.dimensions(group.device)[0].1.clone();
        payloads.entry(device).or_default().extend(rows.into_values());
    }
}

fn any_payload(random: &mut Rng) -> Vec<u8> {
    let length = match random.u8(..10) {
        0 => 0,
        1 => random.usize(1_020..1_030),
        2 => random.usize(..6_000),
        _ => random.usize(..60),
    };
    match random.u8(..6) {
        0 => (0..length).map(|_| random.u8(..)).collect(),
        1 => (0..length).map(|_| random.char(..)).collect::<String>().into_bytes(),
        2 => (0..length).map(|_| random.digit(16)).collect::<String>().into_bytes(),
        3 => (0..length).map(|_| random.choice(*b" \t\r\n\0\"\\{}1").unwrap()).collect(),
        _ => {
            random.choice(["ON", "1.50", "true", "null", r#"{"time": 5, "weir_id": "a:1"}"#]).unwrap().into()
        }
    }
}

#[test]
fn any_payloads_come_out_whole_and_in_order_across_cuts_and_restarts() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let settings = ["", "encoding = 'plain'", "priority = 'critical'"];
        let mut stream = Stream::new(settings[seed as usize % settings.len()]);
        let mut now = 1_780_000_000 * SECOND;
        for _ in 0..150 {
            now += random.choice([0, 0, MILLISECOND, 700 * MILLISECOND, 25 * SECOND]).unwrap();
            stream.publish(random.choice(["a", "b", "c"]).unwrap(), now, &any_payload(&mut random));
            if random.u8(..12) == 0 {
                stream.cut(now - now % MINUTE, random.bool());
                if random.bool() {
                    stream.restart(stream.generation + random.u32(..2));
                }
            }
        }
        stream.cut(now, false);
        assert!(stream.received == stream.published, "seed {seed}");
    }
}

#[test]
fn the_largest_payloads_fill_several_frames_and_none_is_refused() {
    let mut random = Rng::with_seed(1);
    let mut stream = Stream::new("");
    for index in 0..40 {
        // A payload that begins with a NUL travels in hexadecimal, at twice its length.
        let mut payload = vec![b'x'; DEFAULT_MAX_PAYLOAD];
        payload[0] = index % 2 * b'x';
        payload[random.usize(1..DEFAULT_MAX_PAYLOAD)] = b'y';
        stream.publish("a", SECOND, &payload);
    }
    stream.cut(MINUTE, true);
    assert!(stream.frames.len() > 1);
    assert!(stream.received == stream.published);
}

#[test]
fn payloads_stay_out_of_the_catalogue_and_the_carried_state() {
    let mut stream = Stream::new("");
    for minute in 1..=10 {
        stream.publish("a", minute * MINUTE - SECOND, b"the same event");
        stream.publish("a", minute * MINUTE + SECOND, b"the same event");
        stream.cut(minute * MINUTE, true);
        assert!(stream.received == stream.published);
    }
    let entries = stream.catalogue.since(0).entries;
    assert!(!entries.iter().any(|entry| matches!(entry, Entry::Rule(hint) if !hint.words.is_empty())));
    assert!(!stream.state.windows(10).any(|bytes| bytes == b"same event"));
}

#[test]
fn a_retained_payload_counts_once_however_often_it_is_replayed() {
    let mut stream = Stream::new("");
    let configuration = "threshold = 5\n".repeat(200);
    stream.publish("a", SECOND, configuration.as_bytes());
    for generation in 1..4 {
        stream.cut(MINUTE, false);
        stream.restart(generation);
        stream.relay.push([Message {
            topic: "a",
            payload: configuration.as_bytes(),
            arrival: MINUTE,
            retain: true,
        }]);
    }
    stream.cut(MINUTE, false);
    assert!(stream.received == stream.published);
}

#[test]
fn a_stream_that_is_not_verbatim_keeps_version_1_whatever_its_texts() {
    for encoding in ["plain", "packed"] {
        let policy = format!("name = 's'\ntopic = 's'\ndetail = 'raw'\nencoding = '{encoding}'");
        let mut relay = Relay::<BuiltIn>::open(&policy, &[], 0).unwrap();
        // These would be far smaller in version 2, and the longest would need it.
        for length in 950..1_050 {
            let payload = format!(r#"{{"payload":"{}"}}"#, "x".repeat(length));
            relay.push([Message { topic: "s", payload: payload.as_bytes(), arrival: SECOND, retain: false }]);
        }
        let frame = relay.cut(&CutRequest { watermark: MINUTE, ..CutRequest::default() }).unwrap().frame;
        let version = match ciborium::from_reader(&frame[..]).unwrap() {
            ciborium::Value::Bytes(content) => content[0] >> 5,
            map => map.into_map().unwrap()[0].1.as_integer().unwrap().try_into().unwrap(),
        };
        let ledger = Frame::decode(&frame, &mut Catalogue::default()).unwrap().header.ledger;
        assert_eq!((version, ledger.counted, ledger.rejected), (1, 75, 25));
    }
}

/// Returns the stream from which the golden files of version 2 were made. Each of its frames has a long text.
fn golden_stream(encoding: Encoding) -> Stream {
    let mut stream = Stream::new(if encoding == Encoding::Plain { "encoding = 'plain'" } else { "" });
    for minute in 0..3 {
        let start = 1_780_000_020 * SECOND + minute * MINUTE;
        let settings: String = (0..100).map(|key| format!("clé_{key} = {}\r\n", key * minute)).collect();
        stream.publish("a", start, settings.as_bytes());
        stream.publish("b", start, &(0..=255).cycle().take(700).collect::<Vec<u8>>());
        for line in 0..12 {
            let payload: &[u8] = [&b"door opened"[..], b"door opened", b"", b"\xff"][line as usize % 4];
            stream.publish("b", start + line / 2 * 7 * MILLISECOND, payload);
        }
        stream.cut(start + MINUTE, true);
    }
    stream
}

/// The files are never written again. `WEIR_BLESS_PAYLOADS=1` makes them only if they do not exist.
#[test]
fn stored_frames_of_version_2_read_as_they_did() {
    for (encoding, name) in [(Encoding::Packed, "packed"), (Encoding::Plain, "plain")] {
        let stream = golden_stream(encoding);
        let path = format!("{}/tests/golden/{name}-v2.cbor", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("WEIR_BLESS_PAYLOADS").is_some() {
            std::fs::File::create_new(&path).unwrap().write_all(&stream.frames.concat()).unwrap();
        }
        let file = std::fs::read(path).unwrap();
        let mut rest = &file[..];
        let mut catalogue = Catalogue::default();
        let mut payloads = Payloads::new();
        while !rest.is_empty() {
            let whole = rest;
            ciborium::from_reader::<ciborium::Value, _>(&mut rest).unwrap();
            let bytes = &whole[..whole.len() - rest.len()];
            let frame = Frame::decode(bytes, &mut catalogue).unwrap();
            // A compressor may choose among many DEFLATE streams, so only a plain frame has one encoding.
            assert!(encoding == Encoding::Packed || frame.encode(&catalogue, encoding) == bytes);
            add_payloads(&frame, &catalogue, &mut payloads);
        }
        assert!(payloads == stream.published);
    }
}
