//! Tests that version 1 of the wire format stays frozen: the golden files hold the same frames, plain and
//! packed, and each frame must decode and encode to its own bytes.
//!
//! A golden file is never written again. A new version of the format gets files of its own, with
//! `WEIR_BLESS=v3`. A relay is free to merge and to choose hints differently, as no test makes these frames anew.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use fastrand::Rng;
use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::Encoding;

use crate::generate;
use crate::harness::Rig;
use crate::properties::{detail_settings, feed};

fn path(encoding: Encoding, version: &str) -> PathBuf {
    let kind = if encoding == Encoding::Packed { "packed" } else { "plain" };
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden", &format!("{kind}-{version}.cbor")].iter().collect()
}

/// Writes both golden files of a new version, with frames from the current relay.
fn bless(version: &str) {
    let mut files = [(Encoding::Packed, Vec::new()), (Encoding::Plain, Vec::new())];
    for mut random in (0..10).map(Rng::with_seed) {
        let mut rig = Rig::new(&(detail_settings(&mut random) + &generate::settings(&mut random)));
        for slice in generate::slices(&mut random) {
            let frame = feed(&mut rig, &slice, 1000);
            files
                .iter_mut()
                .for_each(|(encoding, bytes)| bytes.extend(frame.encode(&rig.catalogue, *encoding)));
        }
    }
    for (encoding, bytes) in files {
        let mut file =
            File::create_new(path(encoding, version)).expect("this version has no golden files yet");
        file.write_all(&bytes).unwrap();
    }
}

/// Returns the frames of a golden file, which is a CBOR sequence. Each must encode to its own bytes.
fn read(encoding: Encoding) -> Vec<Frame> {
    let file = std::fs::read(path(encoding, "v1")).unwrap();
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
        let frame = Frame::decode(bytes, &mut catalogue).unwrap();
        assert_eq!(frame.encode(&catalogue, encoding), bytes);
        frames.push(frame);
    }
    frames
}

#[test]
fn stored_frames_read_as_they_did() {
    if let Ok(version) = std::env::var("WEIR_BLESS") {
        bless(&version);
    }
    let packed = read(Encoding::Packed);
    assert!(packed.len() >= 10 && packed == read(Encoding::Plain));
}
