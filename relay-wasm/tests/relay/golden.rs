//! Tests that the wire format stays frozen: the golden files hold the same frames, plain and
//! packed, and each frame must decode and encode to its own bytes. The files of version 2 are `timed`, and have the
//! frames as chains too.
//!
//! A golden file is never written again. A new version of the format gets files of its own, with
//! `WEIR_BLESS=NAME`. A relay is free to merge and to choose hints differently, as no test makes these frames anew.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use fastrand::Rng;
use weir_cdm::frame::{Ack, Catalogue, Chain, Frame, TimedFrame, chain_link};
use weir_cdm::policy::Encoding;

use crate::generate;
use crate::harness::Rig;
use crate::properties::{detail_settings, feed};

fn path(form: &str, version: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden", &format!("{form}-{version}.cbor")].iter().collect()
}

/// Returns the frames of a relay that is fed random slices, and its catalogue.
fn random_stream(random: &mut Rng) -> (Vec<TimedFrame>, Catalogue) {
    let mut rig = Rig::timed(&(detail_settings(random) + &generate::settings(random)));
    let slices = generate::slices(random);
    let frames = slices.iter().map(|slice| TimedFrame::new(feed(&mut rig, slice, 1000), rig.jitters.clone()));
    (frames.collect(), rig.catalogue)
}

/// Returns the frames of a few devices over enough periods for every review of the hints, and their catalogue.
fn steady_stream(random: &mut Rng) -> (Vec<TimedFrame>, Catalogue) {
    let mut rig = Rig::timed("period = \"1m\"\ntolerance.level = 0.5\ncounters.energy = {}");
    let mut level = 200;
    let mut energy = 0;
    let frames = (0..70).map(|minute| {
        for second in (60 * minute..60 * minute + 60).step_by(10) {
            level += random.i32(-8..=8);
            energy += random.u32(..30);
            if random.u8(..10) > 0 {
                rig.send("a", second, &format!("level={}e-1 energy={energy}", 3 * level));
            }
            if second % 40 == 0 {
                rig.send("b", second + 1, &format!("level={}", random.u8(..3)));
            }
        }
        TimedFrame::new(rig.end_period(60 * minute + 60), rig.jitters.clone())
    });
    (frames.collect(), rig.catalogue)
}

/// Writes the golden files of a new version, with frames from the current relay.
fn bless(version: &str) {
    let mut files = [("packed", Vec::new()), ("plain", Vec::new()), ("chained", Vec::new())];
    let streams = (0..6).map(|seed| random_stream(&mut Rng::with_seed(seed)));
    for (frames, catalogue) in streams.chain([steady_stream(&mut Rng::with_seed(0))]) {
        let mut chain = Chain::default();
        for (index, timed) in frames.iter().enumerate() {
            let ack = if index % 4 == 3 { Ack::AtOnce } else { Ack::Lazy };
            files[0].1.extend(timed.encode(&catalogue, Encoding::Packed));
            files[1].1.extend(timed.encode(&catalogue, Encoding::Plain));
            files[2].1.extend(chain.encode(timed, &catalogue, ack));
        }
    }
    for (form, bytes) in files {
        let mut file = File::create_new(path(form, version)).expect("this version has no golden files yet");
        file.write_all(&bytes).unwrap();
    }
}

/// Returns the frames of a golden file, which is a CBOR sequence, as `read_frame` decodes them.
fn read<T>(form: &str, version: &str, mut read_frame: impl FnMut(&[u8], &mut Catalogue) -> T) -> Vec<T> {
    let file = std::fs::read(path(form, version)).unwrap();
    let mut rest = &file[..];
    let mut catalogue = Catalogue::default();
    let mut frames = Vec::new();
    while !rest.is_empty() {
        let whole = rest;
        ciborium::from_reader::<ciborium::Value, _>(&mut rest).unwrap();
        let bytes = &whole[..whole.len() - rest.len()];
        // Only a stream's first frame decodes with no catalogue, so such a frame begins the next stream.
        if Frame::decode(bytes, &mut Catalogue::default()).is_ok() {
            catalogue = Catalogue::default();
        }
        frames.push(read_frame(bytes, &mut catalogue));
    }
    frames
}

const FORMS: [(&str, Encoding); 2] = [("packed", Encoding::Packed), ("plain", Encoding::Plain)];

#[test]
fn stored_frames_read_as_they_did() {
    let [packed, plain] = FORMS.map(|(form, encoding)| {
        read(form, "v1", |bytes, catalogue| {
            let frame = Frame::decode(bytes, catalogue).unwrap();
            assert_eq!(frame.encode(catalogue, encoding), bytes);
            frame
        })
    });
    assert!(packed.len() >= 10 && packed == plain);
}

#[test]
fn stored_timed_frames_and_chains_read_as_they_did() {
    if let Ok(version) = std::env::var("WEIR_BLESS") {
        bless(&version);
    }
    let [packed, plain] = FORMS.map(|(form, encoding)| {
        read(form, "timed", |bytes, catalogue| {
            let timed = TimedFrame::decode(bytes, catalogue).unwrap();
            assert_eq!(timed.encode(catalogue, encoding), bytes);
            timed
        })
    });
    let mut sender = Chain::default();
    let mut receiver = Chain::default();
    let chained = read("chained", "timed", |bytes, catalogue| {
        let link = chain_link(bytes).unwrap();
        let timed = receiver.decode(bytes, catalogue).unwrap();
        if link.is_first {
            sender = Chain::default();
        }
        assert_eq!(sender.encode(&timed, catalogue, link.ack), bytes);
        timed
    });
    assert!(packed.len() > 70 && packed == plain && packed == chained);
}

/// The streams share their generation and not their catalogues, so each starts with histories that do not fit it.
#[test]
fn one_chain_carries_whatever_relays_make_in_any_order() {
    let mut sender = Chain::default();
    let mut receiver = Chain::default();
    for mut random in (100..220).map(Rng::with_seed) {
        let (mut frames, mut catalogue) = random_stream(&mut random);
        frames.extend_from_within(..);
        if random.bool() {
            random.shuffle(&mut frames);
        }
        for timed in frames {
            let bytes = sender.encode(&timed, &catalogue, Ack::Lazy);
            assert_eq!(receiver.decode(&bytes, &mut catalogue), Ok(timed));
        }
        if random.u8(..4) == 0 {
            sender = Chain::from_bytes(&sender.to_bytes()).unwrap();
        }
    }
}
