//! Tests that version 1 of the wire format stays frozen: the golden files hold the same frames, plain and
//! packed, and each frame must decode and encode to its own bytes. `WEIR_BLESS=1` writes the files anew.
//!
//! The packed file may be written anew only for a new version. While it still reads as the plain one
//! does, a relay is free to merge and to choose hints differently.

use std::path::PathBuf;

use fastrand::Rng;
use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::Encoding;

use crate::generate;
use crate::harness::Rig;
use crate::properties::{detail_settings, feed};

fn path(encoding: Encoding) -> PathBuf {
    let name = if encoding == Encoding::Packed { "packed-v1.cbor" } else { "plain-v1.cbor" };
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden", name].iter().collect()
}

/// Overwrites both golden files with frames from the current relay.
fn bless() {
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
    files.iter().for_each(|(encoding, bytes)| std::fs::write(path(*encoding), bytes).unwrap());
}

/// Returns the frames of a golden file, which is a CBOR sequence. Each must encode to its own bytes.
fn read(encoding: Encoding) -> Vec<Frame> {
    let file = std::fs::read(path(encoding)).unwrap();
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
    if std::env::var_os("WEIR_BLESS").is_some() {
        bless();
    }
    let packed = read(Encoding::Packed);
    assert!(packed.len() >= 10 && packed == read(Encoding::Plain));
}
