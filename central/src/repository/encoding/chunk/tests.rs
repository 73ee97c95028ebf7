use fastrand::Rng;
use weir_cdm::frame::{Item, Kind, Presence, Stamp, Total};
use weir_cdm::time::MINUTE;

use super::super::samples::{START, gauge, golden_groups, item, minute, random_groups, regular_group};
use super::packing::Form;
use super::*;

/// Checks that every decoder gives back its part of the groups.
fn assert_holds(chunks: &Chunks, groups: &[TimedGroup]) {
    assert_eq!(decode_groups(&chunks.clocks, &chunks.series, None).unwrap(), groups);
    let row_counts: Vec<_> = groups.iter().map(|timed| (timed.group.period, timed.group.rows)).collect();
    assert_eq!(decode_row_counts(&chunks.clocks).unwrap(), row_counts);
    for (id, chunk) in &chunks.series {
        let blocks = groups.iter().flat_map(|timed| &timed.group.blocks).filter(|block| block.series == *id);
        assert_eq!(decode_totals(chunk).unwrap(), blocks.map(|block| block.summary).collect::<Vec<_>>());
    }
}

fn round_trip(groups: &[TimedGroup]) -> Chunks {
    let chunks = encode(groups).unwrap();
    assert_holds(&chunks, groups);
    chunks
}

#[test]
fn groups_come_back_whole() {
    let mut random = Rng::with_seed(1);
    for count in (0..12).cycle().take(400).chain([200, 3_000]) {
        round_trip(&random_groups(&mut random, count));
    }
}

#[test]
fn even_values_that_no_frame_allows_come_back() {
    let mut random = Rng::with_seed(2);
    for _ in 0..300 {
        let mut groups = random_groups(&mut random, 4);
        let mut value = || [i128::MIN, i128::MAX, -1, 0, 1 << 63, random.i128(..)][random.usize(..6)];
        for timed in &mut groups {
            timed.timing.reference = None;
            timed.group.clock.fill_with(|| Stamp { row: value() as u32, time: value() as i64 });
            for block in &mut timed.group.blocks {
                block.summary.total =
                    Total { count: value() as u32, sum: value(), min: value(), max: value() };
                block.summary.exponent = value() as i32;
                block.items.truncate(value() as usize);
                block.items.fill_with(|| Item { count: value() as u32, low: value(), high: value() });
                block.item_sums = vec![value(); value() as usize % 4];
                block.rows = Presence::Rows(vec![value() as u32, value() as u32]);
            }
        }
        round_trip(&groups);
    }
}

#[test]
fn columns_of_every_width_come_back() {
    let mut random = Rng::with_seed(3);
    for bits in (0..60).cycle().take(1_200) {
        let limit = (1_i128 << bits) - 1;
        let unit = [1, 1, 3][random.usize(..3)];
        let rarity = random.u8(1..100);
        let usual = [-limit, 0, limit][random.usize(..3)];
        let length = random.usize(1..200);
        let mut value = || match random.u8(..rarity) {
            0 => [-limit, limit, random.i128(-limit..=limit)][random.usize(..3)],
            _ => usual,
        };
        let values: Vec<_> = (0..length).map(|_| value() * unit).collect();
        let form = Form::of(&values);
        let mut out = Encoder::default();
        packing::pack(form, &values, &mut out);
        let mut input = Decoder(&out.0);
        assert_eq!(packing::unpack(form, length, &mut input).unwrap(), values);
        assert!(input.0.is_empty());
    }
}

#[test]
fn a_window_and_a_list_of_series_select_groups_and_blocks() {
    let mut random = Rng::with_seed(4);
    for _ in 0..200 {
        let mut groups = random_groups(&mut random, 20);
        let Chunks { clocks, mut series } = encode(&groups).unwrap();
        random.shuffle(&mut series);
        series.truncate(random.usize(..4));
        let start = START + random.i64(-2..22) * MINUTE;
        let window = start..start + [1, MINUTE, 5 * MINUTE][random.usize(..3)];

        groups.retain(|TimedGroup { group, .. }| {
            group.period.start < window.end && window.start < group.period.start + group.period.length
        });
        let place = |block: &StoredBlock| series.iter().position(|(id, _)| *id == block.series);
        for timed in &mut groups {
            timed.group.blocks.retain(|block| place(block).is_some());
            timed.group.blocks.sort_by_key(place);
        }
        assert_eq!(decode_groups(&clocks, &series, Some(&window)).unwrap(), groups);
    }
}

#[test]
fn a_series_chunk_depends_on_neither_stamps_nor_other_series() {
    let mut groups = golden_groups();
    let before = encode(&groups).unwrap();
    for timed in &mut groups {
        timed.timing.reference = None;
        timed.group.clock.pop();
        timed.group.blocks.retain(|block| block.series != 1);
    }
    assert_eq!(encode(&groups).unwrap().series, before.series[1..]);
}

#[test]
fn a_chunk_is_refused_beside_the_clocks_of_other_periods() {
    let groups = golden_groups();
    let clocks = encode(&groups[1..]).unwrap().clocks;
    assert!(decode_groups(&clocks, &encode(&groups).unwrap().series, None).is_err());
}

#[test]
fn what_compresses_to_almost_nothing_still_comes_back() {
    let group = |number| {
        let block = gauge(1, minute(number), 0, vec![item(4, 0, 0)]);
        regular_group(number, minute(number), vec![block])
    };
    let mut groups: Vec<_> = (0..5_000).map(group).collect();
    assert!(round_trip(&groups).series[0].1.len() < 300);
    groups[7].group.blocks[0].kind = Kind::State(vec!["0".repeat(4 << 20)]);
    assert!(round_trip(&groups).series[0].1.len() < 20_000);
}

#[test]
fn a_random_walk_takes_few_bytes() {
    let mut random = Rng::with_seed(5);
    let mut level = 5_000;
    let mut groups = Vec::new();
    for number in 0..1_440 {
        let readings = [(); 4].map(|()| {
            level += random.i128(-20..=20);
            level
        });
        let min = *readings.iter().min().unwrap();
        let max = *readings.iter().max().unwrap();
        let items = if max - min <= 40 {
            vec![item(4, min, max)]
        } else {
            let first = random.u32(1..4);
            vec![item(first, min, min + 40), item(4 - first, max - 40, max)]
        };
        let block = gauge(1, minute(number), readings.iter().sum(), items);
        groups.push(regular_group(number, minute(number), vec![block]));
    }
    let bytes_per_block =
        |groups: &[TimedGroup]| round_trip(groups).series[0].1.len() as f64 / groups.len() as f64;
    assert!(bytes_per_block(&groups) < 2.7);
    assert!(bytes_per_block(&groups[..60]) < 4.0);
}

#[test]
fn any_changed_or_missing_byte_gives_an_error() {
    let Chunks { clocks, series } = encode(&golden_groups()).unwrap();
    let damaged = |chunk: &[u8]| {
        let variants = (0..chunk.len()).flat_map(|position| {
            let mut changed = chunk.to_vec();
            changed[position] ^= 1 << (position % 8);
            [changed, chunk[..position].to_vec()]
        });
        variants.collect::<Vec<_>>()
    };
    for clocks in damaged(&clocks) {
        assert!(decode_groups(&clocks, &[], None).is_err());
    }
    for chunk in series.iter().flat_map(|(_, chunk)| damaged(chunk)) {
        assert!(decode_groups(&clocks, &[(1, chunk)], None).is_err());
    }
}

/// Returns a chunk whose sections have this content, and valid checksums.
fn sealed(sections: &[Vec<u8>]) -> Vec<u8> {
    let mut chunk = Encoder::new(VERSION, 0);
    for content in sections {
        chunk.counted_bytes(content);
        chunk.0.extend(crc32fast::hash(content).to_le_bytes());
    }
    chunk.0
}

#[test]
fn damage_under_a_valid_checksum_never_panics() {
    let mut random = Rng::with_seed(6);
    let mut errors = 0;
    for _ in 0..200 {
        let Chunks { clocks, series } = encode(&random_groups(&mut random, 6)).unwrap();
        for _ in 0..50 {
            let (mut clocks, mut series) = (clocks.clone(), series.clone());
            let chunk = series.get_mut(random.usize(..6)).map_or(&mut clocks, |(_, chunk)| chunk);
            let mut rest = Decoder::open(VERSION, chunk).unwrap();
            let mut sections = [(); 2].map(|()| {
                let content = rest.counted_bytes().unwrap().to_vec();
                rest.bytes(size_of::<u32>()).unwrap();
                content
            });
            let content = &mut sections[random.usize(..2)];
            let position = random.usize(..content.len());
            content[position] = random.u8(..);
            // Bytes with the top bit set make a number very large.
            content.splice(position..position, vec![0xff; [0, 0, 9, 18][random.usize(..4)]]);
            *chunk = sealed(&sections);
            errors += usize::from(decode_groups(&clocks, &series, None).is_err());
        }
    }
    assert!(errors > 1_000);
}

#[test]
fn a_forged_length_is_refused_before_it_takes_memory() {
    let mut long_column = Encoder(vec![1]);
    long_column.natural(1_u64 << 50);
    long_column.0.extend([0, 0]);
    let mut long_text = Encoder(vec![0]);
    long_text.natural(1_u64 << 50);
    long_text.counted_bytes(&[0]);
    for content in [long_column, long_text] {
        assert!(decode_totals(&sealed(&[content.0])).is_err());
    }
}

#[test]
fn a_newer_version_is_named_as_a_possible_cause() {
    let error = decode_totals(&[VERSION + 1]).unwrap_err();
    assert_eq!(error.to_string(), "a blob in the store is damaged, or a newer Weir wrote it");
}

#[test]
fn chunks_of_version_1_can_be_read() {
    let clocks = "014207ab0280c8dbaa1a0081c4a3846c0040ffffffffffffffff1f03f0010001ffc3a3846c0000000000ec1f8e08\
         2c0000000004208e08ecffffffffffffffff03000800940067cc37ff0f0480897aab020314010080feffffffffff\
         ffff3f010200010604d004000404a8020001aeea01b0ea01ad020600a9020600090002005e223219";
    let series = [
        "016f7f0f80c8dbaa1afdb7ae80a605ff9b9780d30200800103f001fd87c788d801ffc3a3846c0040010307070700\
         40010108040200ffffffff9c8fc0d0bff2f1b26784808090b4bbe6ceb7889e0d02be0180808080ba9e80a1ffe4e3\
         e5ce01020214808080809d8fc0d0bff2f1b2670000c58bfd5731ff87e0010f000001008001010c0801020004080c\
         02040000000f0405050080010450001e090e0a04030f020401004001004f9c4bd0",
        "01157f0480c8dbaa1a00f001000700080011001c0005006f0eaa342cffb91e040000d00200040006090402040000\
         0009020104040900160110090404131e020104015704060c000091d888a6",
        "01157f0480c8dbaa1a00f0010007000400000002000000f71e3e663bffc781020400003e00020004000200000000\
         00020000000000000900040404b7011928b52ffd20b785000048b401c3a974617420000100ab50850bd3da2f1d",
        "01197f04f0c9dbaa1a0082b8ae80a6050007000800000002000200ab6cc2160c8740040200a20100000007003656\
         f6ca",
        "01237fa102e0cbdbaa1a0001f001000007000803000005003f11c67358d87103000e000500653afe3c0a07a10204\
         0200080000002a4f9fcc",
    ];
    let series = (1..).zip(series.map(|chunk| hex::decode(chunk).unwrap())).collect();
    assert_holds(&Chunks { clocks: hex::decode(clocks).unwrap(), series }, &golden_groups());
}
