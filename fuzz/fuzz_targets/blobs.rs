//! The blobs in which central stores items and times. Each input is read as both.

#![no_main]

#[path = "../../central/src/repository/encoding/blob.rs"]
mod blob;

use libfuzzer_sys::fuzz_target;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Jitter, Kind, MAX_VALUE, Period, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::{MINUTE, SECOND};
use weir_fuzz::{NOW, sow};
use weir_query::source::{BlockSummary, StoredBlock, Timing};

const PERIOD: Period = Period { start: NOW, length: MINUTE };
const SUMMARY: BlockSummary = BlockSummary {
    period: PERIOD,
    exponent: -1,
    rounded: false,
    total: Total { count: 3, sum: 2, min: 0, max: 1 },
};

fuzz_target!(init: sow("blobs", seeds()), |input: &[u8]| {
    // The encoders are given only what has passed a frame's checks.
    if let Ok((clock, timing)) = blob::decode_clock(PERIOD, input) {
        assert!(clock.is_sorted_by(|left, right| left.row < right.row && left.time <= right.time));
        if clock.iter().all(|stamp| (NOW..NOW + MINUTE).contains(&stamp.time)) {
            let bytes = blob::encode_clock(PERIOD, &clock, &timing);
            assert_eq!(blob::decode_clock(PERIOD, &bytes).unwrap(), (clock, timing));
        }
    }
    if let Some(block) = blob::decode_items(1, SUMMARY, input).ok().filter(is_encodable) {
        assert_eq!(blob::decode_items(1, SUMMARY, &blob::encode_items(&block)).unwrap(), block);
    }
});

fn is_encodable(block: &StoredBlock) -> bool {
    let mut values = block.items.iter().flat_map(|item| [item.low, item.high]);
    !block.items.is_empty()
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
            seeds.push(blob::encode_items(&StoredBlock {
                series: 1,
                summary: SUMMARY,
                kind: kind.clone(),
                rows: Presence::Rows(vec![0, 2, 4]),
                placed: true,
                detail,
                items: vec![Item { count: 1, low: 0, high: 0 }, Item { count: 2, low: 1, high: 1 }],
                item_sums: if detail == Detail::Exact { vec![0, 2] } else { Vec::new() },
                thresholds: vec![Decimal::new(5, -2)],
            }));
        }
    }
    seeds
}
