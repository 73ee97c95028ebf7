//! Property tests: what must hold of the frames of every generated policy and stream.

use fastrand::Rng;
use weir_cdm::frame::{Catalogue, Frame, TimedFrame};
use weir_cdm::policy::{Detail, Encoding, Policy};
use weir_cdm::time::{self, MINUTE};
use weir_relay::Message;

use crate::generate::{self, Slice};
use crate::harness::Rig;
use crate::oracle;

const DETAILS: [&str; 6] = ["bounded", "bounded", "bounded", "exact", "raw", "totals"];

/// Returns a generator for each of `usual` seeds, or for as many as `WEIR_SEEDS` asks.
fn seeds(usual: u64) -> impl Iterator<Item = Rng> {
    let count = std::env::var("WEIR_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}")).map(Rng::with_seed)
}

/// Returns a random `detail`, and perhaps a `coarseness`, as lines of a policy.
pub fn detail_settings(random: &mut Rng) -> String {
    let coarseness = ["", "", "coarseness = 2.5\n"][random.usize(..3)];
    format!("detail = \"{}\"\n{coarseness}", DETAILS[random.usize(..DETAILS.len())])
}

/// Pushes the slice's rows, `batch` at a time, then cuts and returns the frame.
pub fn feed(rig: &mut Rig, slice: &Slice, batch: usize) -> Frame {
    let payloads: Vec<_> = slice.rows.iter().map(|row| (row, row.payload())).collect();
    for batch in payloads.chunks(batch) {
        let messages = batch.iter().map(|(row, payload)| Message {
            topic: &row.device,
            payload: payload.as_bytes(),
            arrival: slice.watermark,
            retain: false,
        });
        assert_eq!(rig.push(messages) as usize, batch.len());
    }
    rig.cut(slice.watermark, slice.periodic).unwrap()
}

#[test]
fn every_reading_is_in_one_item_and_within_tolerance_and_totals_are_exact() {
    for mut random in seeds(300) {
        let new_rig = if random.bool() { Rig::new } else { Rig::timed };
        let mut rig = new_rig(&(detail_settings(&mut random) + &generate::settings(&mut random)));
        let policy = Policy::from_toml(&rig.policy).unwrap();
        let mut totals_policy = policy.clone();
        totals_policy.detail = Detail::Totals;
        let mut waiting = Vec::new();
        for slice in generate::slices(&mut random) {
            let frame = feed(&mut rig, &slice, 1000);
            assert_eq!(frame.header.ledger.messages(), slice.rows.len() as u64);
            waiting.extend(slice.rows);
            let is_held =
                |row: &generate::Row| slice.periodic && time::floor(row.time, MINUTE) == slice.watermark;
            let due: Vec<_> = waiting.extract_if(.., |row| !is_held(row)).collect();
            let mut timed = TimedFrame::new(frame, rig.jitters.clone());
            oracle::check(&timed, &rig.catalogue, &policy, &due);
            timed.coarsen_to_totals();
            oracle::check(&timed, &rig.catalogue, &totals_policy, &due);
        }
        assert!(waiting.is_empty());
    }
}

#[test]
fn frames_come_back_from_both_encodings_after_the_catalogue_has_grown() {
    for mut random in seeds(100) {
        let mut rig = Rig::new(&(detail_settings(&mut random) + &generate::settings(&mut random)));
        let frames: Vec<_> =
            generate::slices(&mut random).iter().map(|slice| feed(&mut rig, slice, 1000)).collect();
        for (mut frame, sent) in frames.into_iter().zip(&rig.sent) {
            assert_eq!(frame.encode(&rig.catalogue, Encoding::Packed), *sent);
            for _ in ["as made", "coarsened"] {
                for encoding in [Encoding::Plain, Encoding::Packed] {
                    let bytes = frame.encode(&rig.catalogue, encoding);
                    assert_eq!(Frame::decode(&bytes, &mut rig.catalogue).as_ref(), Ok(&frame));
                }
                serde_json::to_string(&frame.readable(&rig.catalogue)).unwrap();
                frame.coarsen_to_totals();
            }
        }
    }
}

#[test]
fn reopening_and_batching_change_no_byte() {
    for mut random in seeds(100) {
        let settings = detail_settings(&mut random) + &generate::settings(&mut random);
        let mut steady = Rig::timed(&settings);
        let mut reopened = Rig::timed(&settings);
        for slice in generate::slices(&mut random) {
            feed(&mut steady, &slice, 1000);
            reopened.reopen();
            feed(&mut reopened, &slice, random.usize(1..9));
            assert_eq!(steady.state, reopened.state);
        }
        assert_eq!(steady.sent, reopened.sent);
    }
}

#[test]
fn a_revision_has_the_same_ids_blocks_and_totals() {
    let outline = |frame: &Frame, wanted: &[u32]| {
        let blocks =
            frame.groups.iter().flat_map(|group| group.blocks.iter().map(move |block| (group, block)));
        let blocks = blocks.filter(|(_, block)| wanted.contains(&block.series));
        let outlines = blocks.map(|(group, block)| {
            (
                group.period,
                group.rows,
                block.series,
                block.rows.clone(),
                block.exponent,
                block.total,
                block.kind.clone(),
            )
        });
        outlines.collect::<Vec<_>>()
    };
    for mut random in seeds(100) {
        let settings = generate::settings(&mut random);
        let wanted = [5, 0, 2];
        let mut original = Rig::new(&(detail_settings(&mut random) + &settings));
        let mut again =
            Rig::new(&format!("only_series = {wanted:?}\n{}{settings}", detail_settings(&mut random)));
        for slice in generate::slices(&mut random) {
            let frame = feed(&mut original, &slice, 1000);
            again.catalogue = original.catalogue.clone();
            let revision = feed(&mut again, &slice, 1000);
            assert!(revision.header.revision && !frame.header.revision);
            assert_eq!(outline(&revision, &Vec::from_iter(0..99)), outline(&frame, &wanted));
            assert_eq!(again.state, original.state);
        }
    }
}

/// Returns a frame with a byte or two changed. Its checksum is then corrected, so that the damage gets past
/// it.
fn damage(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let body = bytes.len() - 2;
    // A packed frame is a CBOR byte string, and the checksum does not cover that string's head.
    let head =
        if bytes[0] >> 5 == 2 { [1, 2, 3, 5][usize::from((bytes[0] & 31).saturating_sub(23))] } else { 0 };
    for _ in 0..random.u8(1..3) {
        bytes[random.usize(head..body)] ^= if random.bool() { 1 << random.u8(..8) } else { random.u8(1..) };
    }
    let crc = bytes[head..body].iter().fold(0xFFFF_u16, |crc, &byte| {
        (0..8).fold(crc ^ (u16::from(byte) << 8), |crc, _| (crc << 1) ^ ((crc >> 15) * 0x1021))
    });
    bytes[body..].copy_from_slice(&crc.to_be_bytes());
    bytes
}

#[test]
fn a_damaged_frame_is_refused_or_keeps_every_rule() {
    let mut accepted = 0;
    for mut random in seeds(40) {
        let mut rig = Rig::new(&(detail_settings(&mut random) + &generate::settings(&mut random)));
        for slice in generate::slices(&mut random) {
            let before = rig.catalogue.clone();
            let frame = feed(&mut rig, &slice, 1000);
            for encoding in [Encoding::Plain, Encoding::Packed] {
                let bytes = frame.encode(&rig.catalogue, encoding);
                let mut flipped = bytes.clone();
                flipped[random.usize(..bytes.len())] ^= random.u8(1..);
                assert!(Frame::decode(&flipped, &mut before.clone()).is_err());
                assert!(Frame::decode(&bytes[..random.usize(..bytes.len())], &mut before.clone()).is_err());
                for _ in 0..8 {
                    if survives(&damage(&bytes, &mut random), &before) {
                        accepted += 1;
                    }
                }
            }
        }
    }
    assert!(accepted > 0, "no damage got past the checks, so none of what follows them was tested");
}

/// Returns whether the bytes decode. If so the frame must encode and decode again, and if not the catalogue
/// must be unchanged.
fn survives(bytes: &[u8], before: &Catalogue) -> bool {
    let mut catalogue = before.clone();
    let Ok(frame) = Frame::decode(bytes, &mut catalogue) else {
        assert_eq!(catalogue, *before);
        return false;
    };
    serde_json::to_string(&frame.readable(&catalogue)).unwrap();
    assert_eq!(Frame::decode(&frame.encode(&catalogue, Encoding::Packed), &mut catalogue), Ok(frame));
    true
}
