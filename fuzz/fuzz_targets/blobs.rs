//! The formats in which central stores readings. Each input is read as a clock, as items, as a group and as
//! chunks.

#![no_main]

#[path = "../../central/src/repository/encoding/mod.rs"]
mod encoding;

use encoding::{blob, chunk, group};
use libfuzzer_sys::fuzz_target;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Jitter, Kind, MAX_VALUE, Period, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::{MINUTE, SECOND};
use weir_fuzz::{NOW, sow};
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup, Timing};

const PERIOD: Period = Period { start: NOW, length: MINUTE };
const SUMMARY: BlockSummary = BlockSummary {
    period: PERIOD,
    exponent: -1,
    rounded: false,
    total: Total { count: 3, sum: 2, min: 0, max: 1 },
};

fuzz_target!(init: sow("blobs", seeds()), |input: &[u8]| {
    check_blobs(input);
    check_group(input);
    check_chunks(input);
});

fn check_blobs(input: &[u8]) {
    if let Ok((clock, timing)) = blob::decode_clock(PERIOD, input) {
        assert!(clock.is_sorted_by(|left, right| left.row < right.row && left.time <= right.time));
        if is_in_period(&clock) {
            let bytes = blob::encode_clock(PERIOD, &clock, &timing);
            assert_eq!(blob::decode_clock(PERIOD, &bytes).unwrap(), (clock, timing));
        }
    }
    if let Some(block) = blob::decode_items(1, SUMMARY, input).ok().filter(is_encodable) {
        assert_eq!(blob::decode_items(1, SUMMARY, &blob::encode_items(&block)).unwrap(), block);
    }
}

fn check_group(input: &[u8]) {
    let rows = group::decode_totals(PERIOD, input, |_, _| {});
    let Ok(timed) = group::decode(PERIOD, 1, input, |_| true) else { return };
    assert_eq!(rows.unwrap(), timed.group.rows);
    if is_in_period(&timed.group.clock) && timed.group.blocks.iter().all(is_encodable) {
        assert_eq!(group::decode(PERIOD, 1, &group::encode(&timed), |_| true).unwrap(), timed);
    }
}

/// Reads the input as a chunk of clocks that is followed by a series' chunk.
fn check_chunks(mut input: &[u8]) {
    let Some(clocks) = take_chunk(&mut input) else { return };
    let series = Vec::from_iter(take_chunk(&mut input).map(|chunk| (1, chunk)));
    let row_counts = chunk::decode_row_counts(&clocks);
    let totals = series.first().map(|(_, chunk)| chunk::decode_totals(chunk));
    let _ = chunk::decode_groups(&clocks, &series, Some(&(NOW..NOW + 1)));
    let Ok(groups) = chunk::decode_groups(&clocks, &series, None) else { return };
    assert_eq!(row_counts.unwrap().len(), groups.len());
    let blocks = || groups.iter().flat_map(|timed| &timed.group.blocks);
    if let Some(Ok(totals)) = totals.filter(|_| !groups.is_empty()) {
        assert_eq!(totals.len(), blocks().count());
    }
    if blocks().all(has_valid_thresholds) {
        let chunks = chunk::encode(&groups).unwrap();
        assert_eq!(chunk::decode_groups(&chunks.clocks, &chunks.series, None).unwrap(), groups);
    }
}

/// Takes a version and two sections, and corrects their checksums so that mutations reach the decoders behind
/// them.
fn take_chunk(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut chunk = input.split_off(..1)?.to_vec();
    for _ in 0..2 {
        let length_bytes = input.iter().take(3).position(|byte| byte & 128 == 0)? + 1;
        let prefix = input.split_off(..length_bytes)?;
        let length = prefix.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 127));
        let content = input.split_off(..length)?;
        input.split_off(..size_of::<u32>())?;
        chunk.extend([prefix, content, &crc32fast::hash(content).to_le_bytes()].concat());
    }
    Some(chunk)
}

fn is_in_period(clock: &[Stamp]) -> bool {
    clock.iter().all(|stamp| (NOW..NOW + MINUTE).contains(&stamp.time))
}

fn has_valid_thresholds(block: &StoredBlock) -> bool {
    block.thresholds.iter().all(|threshold| threshold.is_valid())
}

/// The encoders of blobs and groups are given only what has passed a frame's checks.
fn is_encodable(block: &StoredBlock) -> bool {
    let mut values =
        block.items.iter().flat_map(|item| [item.low, item.high]).chain([block.summary.total.min]);
    !block.items.is_empty()
        && has_valid_thresholds(block)
        && values.all(|value| value.unsigned_abs() < MAX_VALUE.unsigned_abs())
        && !matches!(&block.rows, Presence::Rows(rows) if !rows.is_sorted())
}

fn seeds() -> Vec<Vec<u8>> {
    let clock = [0, 1, 4].map(|row| Stamp { row, time: NOW + i64::from(row) * SECOND });
    let counter = Counter { first: 0, last: 1, increase: 1, resets: 0, rollovers: 0, glitches: 0 };
    let mut refined = Timing::from(Jitter::at_least(1));
    refined.reference = Some(vec![clock[0], clock[2]]);
    let timings = [Jitter::UNKNOWN.into(), Jitter::NONE.into(), refined];
    let mut seeds: Vec<_> = timings.iter().map(|timing| blob::encode_clock(PERIOD, &clock, timing)).collect();
    for kind in [Kind::Gauge, Kind::Flag, Kind::Counter(counter), Kind::State(vec!["a".into(), "é".into()])]
    {
        for detail in [Detail::Totals, Detail::Bounded, Detail::Exact, Detail::Raw] {
            let block = StoredBlock {
                series: 1,
                summary: SUMMARY,
                kind: kind.clone(),
                rows: Presence::Rows(vec![0, 2, 4]),
                placed: true,
                detail,
                items: vec![Item { count: 1, low: 0, high: 0 }, Item { count: 2, low: 1, high: 1 }],
                item_sums: if detail == Detail::Exact { vec![0, 2] } else { Vec::new() },
                thresholds: vec![Decimal::new(5, -2)],
            };
            seeds.push(blob::encode_items(&block));
            let stored =
                StoredGroup { slice: 1, period: PERIOD, rows: 5, clock: clock.into(), blocks: vec![block] };
            let groups = timings.clone().map(|timing| TimedGroup::new(stored.clone(), timing));
            seeds.push(group::encode(&groups[2]));
            let chunks = chunk::encode(&groups).unwrap();
            seeds.push([&chunks.clocks[..], &chunks.series[0].1].concat());
        }
    }
    seeds
}
