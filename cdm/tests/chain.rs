//! Tests version 2 of the frame format: jitters, chains, and what happens when a chain's frames go astray.

use ciborium::Value;
use fastrand::Rng;
use weir_cdm::frame::*;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Detail, Encoding};
use weir_cdm::time::{MINUTE, SECOND};

const DEVICES: u32 = 3;

fn catalogue() -> Catalogue {
    let mut catalogue = Catalogue::default();
    catalogue.push(Entry::Stream { name: "pump".into() }).unwrap();
    catalogue.push(Entry::Measure { name: "flow".into(), text: false, unit: None }).unwrap();
    for device in 0..DEVICES {
        catalogue.push(Entry::Device { dimensions: vec![("device".into(), format!("p{device}"))] }).unwrap();
        catalogue.push(Entry::Series { device, measure: 0 }).unwrap();
    }
    catalogue
}

/// Returns a group with the total of a few random readings.
fn group(random: &mut Rng, device: u32, start: i64) -> Group {
    let values: Vec<_> = (0..random.u32(3..9)).map(|_| random.i128(200..220)).collect();
    let count = values.len() as u32;
    let (min, max) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
    let block = Block {
        series: device,
        kind: Kind::Gauge,
        rows: Presence::All,
        exponent: -1,
        rounded: false,
        total: Total { count, sum: values.iter().sum(), min, max },
        detail: Detail::Totals,
        items: vec![Item { count, low: min, high: max }],
        item_sums: Vec::new(),
        thresholds: Vec::new(),
        tolerance: "0.5".parse().unwrap(),
        lattice: 1,
        overlap: 0,
    };
    let clock = vec![Stamp { row: 0, time: start }, Stamp { row: count - 1, time: start + 50 * SECOND }];
    Group { device, period: Period { start, length: MINUTE }, rows: count, clock, blocks: vec![block] }
}

/// Returns the successive frames of one run. The first brings the whole catalogue.
fn frames(seed: u64, count: i64) -> Vec<TimedFrame> {
    let mut random = Rng::with_seed(seed);
    let catalogue = catalogue();
    let mut start = 0;
    let frames = (0..count).map(|minute| {
        let devices: Vec<_> = (0..DEVICES).filter(|_| random.u8(..8) > 0).collect();
        let groups: Vec<_> =
            devices.iter().map(|&device| group(&mut random, device, minute * MINUTE)).collect();
        let counted = groups.iter().map(|group| u64::from(group.rows)).sum();
        let header = Header {
            slice: Slice { run: 7, start, length: counted + 1, last: minute == count - 1 },
            generation: 7,
            additions: catalogue.since(if minute == 0 { 0 } else { catalogue.len() }),
            watermark: (minute + 1) * MINUTE,
            ledger: Ledger { counted, ..Ledger::default() },
            ..Header::default()
        };
        start += counted + 1;
        let jitters = groups.iter().map(|_| Jitter::from_number(random.u8(..16)).unwrap()).collect();
        TimedFrame::new(Frame { header, groups }, jitters)
    });
    frames.collect()
}

fn chained(frames: &[TimedFrame]) -> Vec<Vec<u8>> {
    let mut chain = Chain::default();
    frames.iter().map(|frame| chain.encode(frame, &catalogue(), Ack::Lazy)).collect()
}

/// Returns a receiver's chain after these messages.
fn after(messages: &[Vec<u8>]) -> Chain {
    let mut chain = Chain::default();
    for message in messages {
        chain.decode(message, &mut catalogue()).unwrap();
    }
    chain
}

#[test]
fn a_frame_that_stands_alone_keeps_its_jitters_in_version_2_only() {
    let catalogue = catalogue();
    for timed in frames(1, 20) {
        for kind in [Encoding::Plain, Encoding::Packed] {
            let bytes = timed.encode(&catalogue, kind);
            assert_eq!((version(&bytes), encoding(&bytes)), (Some(2), kind));
            assert_eq!((chain_link(&bytes), has_payloads(&bytes)), (None, false));
            assert_eq!(is_chainable(&bytes), kind == Encoding::Packed);
            assert_eq!(TimedFrame::decode_known(&bytes, &catalogue).as_ref(), Ok(&timed));
            assert_eq!(Frame::decode(&bytes, &mut catalogue.clone()).as_ref(), Ok(&timed.frame));
            let old = timed.frame.encode(&catalogue, kind);
            assert_eq!(version(&old), Some(1));
            assert_eq!(TimedFrame::decode(&old, &mut catalogue.clone()), Ok(timed.frame.clone().into()));
        }
    }
}

#[test]
fn frames_come_back_in_any_order_and_across_runs_and_saved_chains() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let mut frames = frames(seed, 30);
        for frame in &mut frames[20..] {
            frame.frame.header.slice.run = 8;
            frame.frame.header.generation = 9;
        }
        if seed % 2 == 0 {
            random.shuffle(&mut frames);
        }
        let [mut sender, mut reloaded, mut receiver] = [(); 3].map(|()| Chain::default());
        for (index, timed) in frames.iter().enumerate() {
            let ack = if random.bool() { Ack::Lazy } else { Ack::AtOnce };
            let bytes = sender.encode(timed, &catalogue(), ack);
            if random.u8(..8) == 0 {
                reloaded = Chain::from_bytes(&reloaded.to_bytes()).unwrap();
            }
            assert_eq!(reloaded.encode(timed, &catalogue(), ack), bytes);
            assert_eq!(chain_link(&bytes), Some(ChainLink { is_first: index == 0, ack }));
            assert_eq!((version(&bytes), open(&bytes).is_ok()), (Some(2), index == 0));
            let Header { slice, generation, .. } = timed.frame.header;
            assert_eq!(receiver.open(&bytes), Ok(Envelope::Frame { slice, generation }));
            assert_eq!(receiver.decode(&bytes, &mut catalogue()).as_ref(), Ok(timed));
        }
        assert_eq!(receiver.to_bytes(), sender.to_bytes());
    }
}

#[test]
fn a_dropped_doubled_or_swapped_frame_breaks_the_chain() {
    let messages = chained(&frames(2, 60));
    for received in 0..messages.len() {
        let chain = after(&messages[..received]);
        for (index, message) in messages.iter().enumerate().skip(1).filter(|(index, _)| *index != received) {
            assert_eq!(chain.open(message), Err(ChainError::Broken), "{index} after {received}");
            assert_eq!(chain.clone().decode(message, &mut catalogue()), Err(ChainError::Broken));
        }
    }
}

#[test]
fn a_frame_of_another_chain_is_refused_and_a_first_frame_is_the_way_back() {
    let ours = chained(&frames(3, 12));
    let other_frames = frames(4, 12);
    let other = chained(&other_frames);
    for place in 1..12 {
        let mut chain = after(&ours[..place]);
        assert_eq!(chain.decode(&other[place], &mut catalogue()), Err(ChainError::Broken));
        assert!(chain.is_empty());
        let mut chain = after(&ours[..place]);
        for (message, frame) in other.iter().zip(&other_frames) {
            assert_eq!(chain.decode(message, &mut catalogue()).as_ref(), Ok(frame));
        }
    }
    assert_eq!(TimedFrame::decode(&other[0], &mut Catalogue::default()).as_ref(), Ok(&other_frames[0]));
}

/// Two boxes with one id would offer these, each just after the other's first frame.
#[test]
fn frames_at_the_same_place_in_other_chains_hardly_ever_pass_the_checksum() {
    const CHAINS: usize = 200;
    let messages: Vec<_> = (0..CHAINS as u64).map(|seed| chained(&frames(seed, 2))).collect();
    let mut passed = 0;
    for ours in &messages {
        let chain = after(&ours[..1]);
        passed +=
            messages.iter().filter(|other| other[0] != ours[0] && chain.open(&other[1]).is_ok()).count();
    }
    // One in 65,536 of these 39,800 is expected to pass, and with it the same pair the other way round.
    assert!(passed <= 4, "{passed}");
}

#[test]
fn no_flipped_bit_and_no_cut_gets_through() {
    let messages = chained(&frames(5, 4));
    for (index, message) in messages.iter().enumerate() {
        let chain = after(&messages[..index]);
        for bit in 0..8 * message.len() {
            let mut flipped = message.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(chain.clone().decode(&flipped, &mut catalogue()).is_err(), "bit {bit}");
            assert!(chain.open(&message[..bit / 8]).is_err());
        }
    }
}

#[test]
fn a_damaged_saved_chain_is_refused() {
    let saved = after(&chained(&frames(6, 5))).to_bytes();
    let mut random = Rng::with_seed(6);
    for _ in 0..200 {
        let mut damaged = saved.clone();
        damaged[random.usize(..saved.len())] ^= random.u8(1..);
        assert!(Chain::from_bytes(&damaged).is_none());
        assert!(Chain::from_bytes(&saved[..random.usize(..saved.len())]).is_none());
    }
}

#[test]
fn a_reader_reads_what_a_chain_writer_wrote() {
    let catalogue = catalogue();
    let mut writer = ChainWriter::default();
    let mut reader = Reader::default();
    let mut answered = Vec::new();
    for (number, timed) in (1..).zip(frames(7, 70)) {
        let sent = writer.write(&timed.encode(&catalogue, Encoding::Packed), &catalogue);
        if chain_link(&sent).unwrap().ack == Ack::AtOnce {
            answered.push(number);
        }
        let tombstone =
            Tombstone { slice: timed.frame.header.slice, from: 0, to: 1, ledger: Ledger::default() };
        let mut revision = timed.clone();
        revision.frame.header.revision = true;
        assert_eq!(reader.read(&sent), Ok(Message::Frame(timed)));
        for (bytes, message) in [
            (tombstone.encode(), Message::Tombstone(tombstone)),
            (revision.encode(&catalogue, Encoding::Packed), Message::Frame(revision)),
        ] {
            assert_eq!(writer.write(&bytes, &catalogue), bytes);
            assert_eq!(reader.read(&bytes), Ok(message));
        }
    }
    assert_eq!(answered, [32, 64, 70]);
    assert_eq!(reader.catalogue(7), Some(&catalogue));
}

#[test]
fn a_checksum_covers_just_the_first_entries() {
    let whole = catalogue();
    let mut other = Catalogue::default();
    other.extend(&Additions { first: 0, entries: whole.since(0).entries[..2].to_vec() }).unwrap();
    other.push(Entry::Device { dimensions: Vec::new() }).unwrap();
    assert_eq!(whole.checksum(2), other.checksum(2));
    assert_ne!(whole.checksum(3), other.checksum(3));
    assert_ne!(whole.checksum(2), whole.checksum(3));
}

/// Returns a message with this content whose checksum is right for the place of `genuine` in its chain.
fn forged(genuine: &[u8], content: &[u8]) -> Vec<u8> {
    let shift = |crc: u16, _| (crc << 1) ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
    let crc =
        |bytes: &[u8]| bytes.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift));
    // A CRC is linear, so the seed cancels out between two contents of one length.
    let (before, checksum) = genuine.split_last_chunk().unwrap();
    let (head, original) = before.split_at(before.len() - content.len());
    let checksum = u16::from_be_bytes(*checksum) ^ crc(original) ^ crc(content);
    [head, content, &checksum.to_be_bytes()].concat()
}

#[test]
fn any_content_under_a_right_checksum_is_an_error_or_a_valid_frame() {
    let messages = chained(&frames(8, 12));
    let mut random = Rng::with_seed(8);
    let mut refused = 0;
    for (index, message) in messages.iter().enumerate() {
        let chain = after(&messages[..index]);
        for _ in 0..300 {
            let mut tail = vec![0; random.usize(1..message.len() - 4)];
            random.fill(&mut tail);
            let mut known = catalogue();
            match chain.clone().decode(&forged(message, &tail), &mut known) {
                Ok(timed) => {
                    let plain = timed.encode(&known, Encoding::Plain);
                    assert_eq!(TimedFrame::decode_known(&plain, &known), Ok(timed));
                }
                Err(error) => {
                    assert!(error != ChainError::Broken && known == catalogue());
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 1000);
}

/// Replaces some of the numbers in a tree by extreme ones that most fields can hold.
fn distort(value: &mut Value, random: &mut Rng) {
    const FLOATS: [f64; 6] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -1.0, 0.0, 1e300];
    match value {
        Value::Float(float) if random.u8(..8) == 0 => *float = FLOATS[random.usize(..FLOATS.len())],
        Value::Integer(integer) if random.u8(..8) == 0 => {
            let extremes = match i128::from(*integer) {
                0..=255 => [0, 255],
                256..=0xFFFF_FFFF => [0, u32::MAX.into()],
                _ => [i64::MIN, i64::MAX],
            };
            *integer = extremes[random.usize(..2)].into();
        }
        Value::Array(elements) => elements.iter_mut().for_each(|element| distort(element, random)),
        Value::Map(pairs) => pairs.iter_mut().for_each(|(_, element)| distort(element, random)),
        _ => {}
    }
}

#[test]
fn a_saved_chain_with_any_numbers_is_refused_or_still_carries_frames() {
    let frames = frames(9, 12);
    let saved = after(&chained(&frames[..8])).to_bytes();
    let tree: Value = ciborium::from_reader(&saved[1..]).unwrap();
    let mut random = Rng::with_seed(9);
    let mut accepted = 0;
    for _ in 0..40 {
        let mut tree = tree.clone();
        distort(&mut tree, &mut random);
        let mut bytes = vec![saved[0]];
        ciborium::into_writer(&tree, &mut bytes).unwrap();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let Some(mut sender) = Chain::from_bytes(&bytes) else { continue };
        accepted += 1;
        let mut receiver = sender.clone();
        for timed in &frames[8..] {
            let message = sender.encode(timed, &catalogue(), Ack::Lazy);
            assert_eq!(receiver.decode(&message, &mut catalogue()).as_ref(), Ok(timed));
        }
    }
    assert!(accepted > 10);
}

#[test]
fn a_chain_is_small_and_makes_frames_smaller() {
    let frames = frames(10, 200);
    let messages = chained(&frames);
    let in_version_1: usize =
        frames.iter().map(|timed| timed.frame.encode(&catalogue(), Encoding::Packed).len()).sum();
    assert!(messages.concat().len() < in_version_1 * 3 / 4);
    assert!((48 << 10..60 << 10).contains(&after(&messages).memory_bytes()));
}

#[test]
fn a_new_generation_keeps_the_histories_only_if_it_inherits_the_catalogue() {
    let frames = frames(11, 20);
    let chain = after(&chained(&frames));
    let memory_after = |first: u32| {
        let header =
            Header { generation: 8, additions: catalogue().since(first), ..frames[19].frame.header.clone() };
        let mut chain = chain.clone();
        chain.encode(&Frame { header, groups: Vec::new() }.into(), &catalogue(), Ack::Lazy);
        chain.memory_bytes()
    };
    assert_eq!(memory_after(catalogue().len()), chain.memory_bytes());
    assert!(memory_after(0) < chain.memory_bytes());
}

#[test]
fn a_chained_frame_names_the_entries_that_its_reader_lacks() {
    let first = Chain::default().encode(&frames(12, 2)[1], &catalogue(), Ack::Lazy);
    let missing = FrameError::MissingCatalogue { held: 0, needed: catalogue().len() };
    assert_eq!(Chain::default().decode(&first, &mut Catalogue::default()), Err(missing.into()));
}
