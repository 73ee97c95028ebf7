//! Frames, tombstones, catalogue messages and control messages.
//!
//! Each section is a byte that says what it holds, and a message. Frames share one catalogue, and
//! chained frames one chain.

#![no_main]

use std::fmt::Debug;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::{ByteBuf, Bytes};
use weir_cdm::control::{
    self, Control, Fetch, Holds, ModuleOffer, Notice, Report, RunReport, Status, StreamReport,
};
use weir_cdm::frame::{self, Ack, Catalogue, Chain, Envelope, Frame, TimedFrame, Tombstone};
use weir_cdm::policy::Encoding;
use weir_fuzz::{SEPARATOR, mutate, sections, sow};

/// A packed message without its length and checksum.
const PACKED: u8 = 0;
/// A plain message without its checksum.
const PLAIN: u8 = 1;
/// Any bytes, as they are.
const UNREPAIRED: u8 = 2;
const CONTROL: u8 = 3;
/// A chained frame without its length and checksum.
const CHAINED: u8 = 4;
/// A saved chain without its checksum.
const SAVED_CHAIN: u8 = 5;

const GOLDEN_V1: &[u8] = include_bytes!("../../relay-wasm/tests/golden/plain-v1.cbor");
const GOLDEN_V2: &[u8] = include_bytes!("../../relay-wasm/tests/golden/plain-v2.cbor");
const GOLDEN_CHAINS: &[u8] = include_bytes!("../../relay-wasm/tests/golden/chained-timed.cbor");

fuzz_target!(init: sow("frames", frame_seeds().into_iter().chain(chain_seeds()).chain(control_seeds())), |input: &[u8]| {
    let mut catalogue = Catalogue::default();
    let mut link = Link::default();
    for (kind, bytes) in sections(input).filter_map(<[u8]>::split_first) {
        match kind % 6 {
            PACKED => read(&cbor(Bytes::new(&sealed(bytes, SEED))), &mut catalogue),
            PLAIN => read(&sealed(bytes, SEED), &mut catalogue),
            UNREPAIRED => read(bytes, &mut catalogue),
            CHAINED => link.read(bytes, &mut catalogue),
            SAVED_CHAIN => {
                let saved = [bytes, &crc32fast::hash(bytes).to_be_bytes()].concat();
                link.sender = Chain::from_bytes(&saved).unwrap_or_default();
                link.copy = link.sender.clone();
            }
            _ => {
                read_control::<Control>(bytes);
                read_control::<Status>(bytes);
            }
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::integers(data, size, max_size, seed, |_| 1)
});

fn cbor(value: impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).unwrap();
    bytes
}

/// The seed of the checksum of every message but a chain's later frames.
const SEED: u16 = 0xFFFF;

/// Appends the CRC-16/CCITT-FALSE.
fn sealed(bytes: &[u8], seed: u16) -> Vec<u8> {
    let shift = |crc: u16, _| (crc << 1) ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
    let crc = bytes.iter().fold(seed, |crc, &byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift));
    [bytes, &crc.to_be_bytes()].concat()
}

fn read(bytes: &[u8], catalogue: &mut Catalogue) {
    let (envelope, before) = (frame::open(bytes), catalogue.clone());
    match TimedFrame::decode(bytes, catalogue) {
        Ok(timed) => {
            let frame = timed.frame.clone();
            if frame::is_chainable(bytes) {
                let again = TimedFrame::decode_known(&timed.encode(catalogue, Encoding::Packed), catalogue);
                assert_eq!(again, Ok(timed));
            }
            let (slice, generation) = (frame.header.slice, frame.header.generation);
            assert_eq!(envelope, Ok(Envelope::Frame { slice, generation }));
            for encoding in [Encoding::Packed, Encoding::Plain] {
                match Frame::decode(&frame.encode(catalogue, encoding), &mut before.clone()) {
                    // What packs into a few bytes can be more than a plain frame holds.
                    Err(frame::FrameError::TooLarge { what: "bytes", .. }) => {}
                    again => assert_eq!(again.as_ref(), Ok(&frame), "{encoding:?}"),
                }
            }
            serde_json::to_writer(std::io::sink(), &frame.readable(catalogue)).unwrap();
        }
        Err(_) => assert_eq!(*catalogue, before),
    }
    match &envelope {
        Ok(Envelope::Tombstone(tombstone)) => assert_eq!(frame::open(&tombstone.encode()), envelope),
        Ok(Envelope::Catalogue { generation, additions }) if catalogue.extend(additions).is_ok() => {
            assert_eq!(frame::open(&frame::encode_catalogue(*generation, additions)), envelope);
        }
        _ => {}
    }
}

/// The chain that reads the input's frames, and both ends of another over which each is sent on.
#[derive(Default)]
struct Link {
    receiver: Chain,
    /// The CRC-32 of the frames in the receiver's chain, and the seed of the next one's checksum.
    digest: crc32fast::Hasher,
    seed: u16,
    sender: Chain,
    copy: Chain,
}

impl Link {
    fn read(&mut self, content: &[u8], catalogue: &mut Catalogue) {
        let mut bytes = cbor(Bytes::new(&sealed(content, SEED)));
        let is_following = frame::chain_link(&bytes).is_some_and(|link| !link.is_first);
        if is_following {
            bytes = cbor(Bytes::new(&sealed(content, self.seed)));
        } else {
            self.digest.reset();
        }
        let (envelope, before) = (self.receiver.open(&bytes), catalogue.clone());
        let Ok(timed) = self.receiver.decode(&bytes, catalogue) else {
            return assert_eq!(*catalogue, before);
        };
        self.digest.update(&bytes);
        let low_bits = self.digest.clone().finalize() as u16;
        self.seed = if is_following { self.seed.wrapping_add(1 + low_bits % 1024) } else { low_bits };
        let (slice, generation) = (timed.frame.header.slice, timed.frame.header.generation);
        assert_eq!(envelope, Ok(Envelope::Frame { slice, generation }));
        let again = self.sender.encode(&timed, catalogue, Ack::Lazy);
        assert_eq!(self.copy.decode(&again, catalogue), Ok(timed));
    }
}

/// The first frames of each golden chain, and the first chain as it is saved after one frame.
fn chain_seeds() -> Vec<Vec<u8>> {
    let (mut rest, mut chains) = (GOLDEN_CHAINS, Vec::<Vec<Vec<u8>>>::new());
    let mut saved = None;
    while !rest.is_empty() {
        let inner: ByteBuf = ciborium::from_reader(&mut rest).unwrap();
        let bytes = cbor(&inner);
        if frame::chain_link(&bytes).unwrap().is_first {
            chains.push(Vec::new());
        }
        saved.get_or_insert_with(|| {
            let mut chain = Chain::default();
            chain.decode(&bytes, &mut Catalogue::default()).unwrap();
            let saved = chain.to_bytes();
            [&[SAVED_CHAIN], &saved[..saved.len() - 4]].concat()
        });
        chains.last_mut().unwrap().push([&[CHAINED], &inner[..inner.len() - 2]].concat());
    }
    chains.push(saved.into_iter().chain(chains[0].clone()).collect());
    chains.iter().map(|sections| sections[..sections.len().min(10)].join(&SEPARATOR[..])).collect()
}

fn read_control<T: DeserializeOwned + Serialize + PartialEq + Debug>(bytes: &[u8]) {
    if let Ok(message) = control::decode::<T>(bytes) {
        assert_eq!(control::decode::<T>(&control::encode(&message)).unwrap(), message);
    }
}

fn section(message: &[u8]) -> Vec<u8> {
    match ciborium::from_reader::<ByteBuf, _>(message) {
        Ok(inner) => [&[PACKED], &inner[..inner.len() - 2]].concat(),
        Err(_) => [&[PLAIN], &message[..message.len() - 2]].concat(),
    }
}

/// The golden frames in both encodings, each after the catalogue that it needs. Each group is a
/// frame of its own, because small inputs are fuzzed faster.
fn frame_seeds() -> Vec<Vec<u8>> {
    let golden = [GOLDEN_V1, GOLDEN_V2].concat();
    let (mut rest, mut catalogue, mut seeds) = (&golden[..], Catalogue::default(), Vec::new());
    while !rest.is_empty() {
        let whole = rest;
        ciborium::from_reader::<ciborium::Value, _>(&mut rest).unwrap();
        let bytes = &whole[..whole.len() - rest.len()];
        if Frame::decode(bytes, &mut Catalogue::default()).is_ok() {
            catalogue = Catalogue::default();
        }
        let known = section(&frame::encode_catalogue(1, &catalogue.since(0)));
        let Frame { header, groups } = Frame::decode(bytes, &mut catalogue).unwrap();
        for group in groups.into_iter().take(3) {
            let frame = Frame { header: header.clone(), groups: vec![group] };
            for encoding in [Encoding::Packed, Encoding::Plain] {
                seeds.push([&known[..], &section(&frame.encode(&catalogue, encoding))].join(&SEPARATOR[..]));
            }
        }
        seeds.push(section(
            &Tombstone { slice: header.slice, from: 0, to: 1, ledger: header.ledger }.encode(),
        ));
    }
    seeds
}

fn control_seeds() -> impl Iterator<Item = Vec<u8>> {
    let (stream, digest, bytes) = (|| "pump".to_owned(), [7; 32].into(), || ByteBuf::from([1, 2]));
    let fetch = Fetch { stream: stream(), run: 1, start: 2, generation: 3, series: vec![4] };
    let controls = [
        Control::Ack(vec![(stream(), 1, 2, 3)]),
        Control::Hello,
        Control::Holds(Holds {
            boot: 1,
            number: 2,
            epoch: 3,
            runs: vec![(stream(), 3, vec![(0, 4), (6, 9)].into())],
        }),
        Control::Catalogue(stream(), 1, 2),
        Control::Describe(stream()),
        Control::Policy { stream: stream(), version: 1, text: Some(stream()) },
        Control::Deploy { version: 1, module: Some(ModuleOffer { digest, size: 2, signature: bytes() }) },
        Control::Chunk { digest, offset: 1, bytes: bytes() },
        Control::Fetch(fetch.clone()),
    ];
    let report = StreamReport {
        runs: vec![RunReport(1, 2, true)],
        notices: vec![Notice { topic: stream(), cause: stream(), sample: None }],
        ..StreamReport::default()
    };
    let statuses = [
        Status::Report(Report { streams: vec![report], ..Report::default() }),
        Status::Offline,
        Status::Want { digest, offset: 1 },
        Status::Unavailable(fetch, stream()),
    ];
    let messages = controls.map(|body| control::encode(&body)).into_iter();
    messages.chain(statuses.map(|body| control::encode(&body))).map(|bytes| [vec![CONTROL], bytes].concat())
}
