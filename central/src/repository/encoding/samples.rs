//! Groups for the tests of the formats.

use fastrand::Rng;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Jitter, Kind, Period, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::{MILLISECOND, MINUTE, SECOND, Time};
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup, Timing};

use super::block::{DETAILS, spanning_item};

/// The start of the year 2026.
pub const START: Time = 1_767_225_600 * SECOND;

pub fn minute(number: i64) -> Period {
    Period { start: START + number * MINUTE, length: MINUTE }
}

pub fn item(count: u32, low: i128, high: i128) -> Item {
    Item { count, low, high }
}

/// Returns a gauge's block in hundredths, whose total follows from its items and its sum.
pub fn gauge(series: i64, period: Period, sum: i128, items: Vec<Item>) -> StoredBlock {
    let total = Total {
        count: items.iter().map(|item| item.count).sum(),
        sum,
        min: items.iter().map(|item| item.low).min().unwrap(),
        max: items.iter().map(|item| item.high).max().unwrap(),
    };
    StoredBlock {
        series,
        summary: BlockSummary { period, exponent: -2, rounded: false, total },
        kind: Kind::Gauge,
        rows: Presence::All,
        placed: true,
        detail: Detail::Bounded,
        items,
        item_sums: Vec::new(),
        thresholds: Vec::new(),
    }
}

/// Returns a group of four rows 15 s apart, of which the first and the last have stamps.
pub fn regular_group(slice: i64, period: Period, blocks: Vec<StoredBlock>) -> TimedGroup {
    let clock = [0, 3].map(|row| Stamp { row, time: period.start + i64::from(row) * 15 * SECOND }).into();
    TimedGroup::new(StoredGroup { slice, period, rows: 4, clock, blocks }, Jitter::NONE)
}

/// Returns groups that use every part of the formats. The golden bytes decode to them, so they must never
/// change.
pub fn golden_groups() -> Vec<TimedGroup> {
    let period = minute(0);
    let counter = Counter { first: 7, last: 90, increase: 88, resets: 1, rollovers: 2, glitches: 3 };
    let on_grid = vec![item(1, 0, 40), item(1, 30, 70), item(1, 55, 95), item(1, 15, 55)];
    let uneven = vec![item(2, -9, -1), item(1, 2, 5), item(1, -9, -1)];
    let words = vec!["état ".repeat(30), String::new()];
    let blocks = vec![
        StoredBlock { kind: Kind::Counter(counter), ..gauge(1, period, 200, on_grid) },
        StoredBlock {
            detail: Detail::Exact,
            item_sums: vec![-10, 3, -4],
            thresholds: vec![Decimal::new(15, -3), Decimal::new(2, 1)],
            ..gauge(2, period, -11, uneven)
        },
        StoredBlock {
            kind: Kind::State(words),
            detail: Detail::Raw,
            rows: Presence::Rows(vec![0, 3]),
            ..gauge(3, period, 1, vec![item(1, 0, 0), item(1, 1, 1)])
        },
    ];
    let mut first = regular_group(-2, period, blocks);
    first.timing = Timing::from(Jitter::at_least(1));
    first.timing.reference = Some(first.group.clock.clone());
    first.group.clock.insert(1, Stamp { row: 2, time: START + 30_001 * MILLISECOND });

    let period = Period { start: START + MINUTE, length: 45_500 * MILLISECOND };
    let huge = 10_i128.pow(27);
    let mut blocks = vec![
        gauge(1, period, huge, vec![item(2, -huge, huge)]),
        gauge(1, period, 5, vec![item(2, 2, 3)]),
        StoredBlock {
            kind: Kind::Flag,
            detail: Detail::Totals,
            placed: false,
            rows: Presence::Rows(Vec::new()),
            ..gauge(4, period, 3, vec![item(4, 0, 1)])
        },
    ];
    blocks[1].summary.exponent = 1;
    blocks[1].summary.rounded = true;
    let mut groups = vec![first, regular_group(9, period, blocks)];

    // Only the last few blocks differ, so that a whole run of each column is at the column's centre.
    for number in 2..74 {
        let period = minute(number);
        let low = i128::from(number - 67).max(0).pow(3) * 5;
        let block = gauge(5, period, 4 * low + 11, vec![item(4, low, low + 7)]);
        groups.push(regular_group(number * 10, period, vec![block]));
    }
    groups
}

/// Returns sorted groups of every form that the store can hold.
pub fn random_groups(random: &mut Rng, count: usize) -> Vec<TimedGroup> {
    let mut groups: Vec<_> = (0..count).map(|_| random_group(random)).collect();
    groups.sort_by_key(|timed| (timed.group.period.start, timed.group.slice));
    groups
}

fn random_group(random: &mut Rng) -> TimedGroup {
    let length = [MINUTE, MINUTE, MILLISECOND, 1 << 62][random.usize(..4)];
    let start = match random.u8(..20) {
        0 => Time::MIN,
        1 => Time::MAX - length,
        _ => minute(random.i64(0..20)).start,
    };
    let period = Period { start, length };
    let slice = [Time::MIN, -1, 7, random.i64(..)][random.usize(..4)];
    let tick = [1, MILLISECOND, length / 8][random.usize(..3)];
    let mut times: Vec<_> =
        (0..random.usize(..7)).map(|_| start + random.i64(0..length) / tick * tick).collect();
    times.sort_unstable();
    let mut rows = 0;
    let mut clock = Vec::new();
    for time in times {
        rows += random.u32(1..4);
        clock.push(Stamp { row: rows - 1, time });
    }
    rows = [rows, rows, rows + 2, u32::MAX][random.usize(..4)];
    let mut timing = Timing::from(Jitter::from_number(random.u8(..16)).unwrap());
    if timing.jitter != Jitter::UNKNOWN && random.bool() {
        timing.reference = Some(clock.iter().copied().filter(|_| random.bool()).collect());
    }
    let mut blocks: Vec<_> = (0..random.usize(..6)).map(|_| random_block(random, period)).collect();
    blocks.sort_by_key(|block| block.series);
    TimedGroup::new(StoredGroup { slice, period, rows, clock, blocks }, timing)
}

fn random_block(random: &mut Rng, period: Period) -> StoredBlock {
    let size = 10_i128.pow([1, 3, random.u32(..27)][random.usize(..3)]);
    let base = random.i128(-size..size);
    let step = random.i128(0..size);
    let extra_widths = if random.bool() { 1 } else { 3 };
    let items = (0..random.usize(1..7)).map(|_| {
        let low = base + (random.i128(0..6) * step).min(4 * size - 1);
        item(random.u32(1..500), low, low + size + random.i128(0..extra_widths))
    });
    let items = items.collect();
    let series = [i64::MIN, 1, 2, i64::MAX][random.usize(..4)];
    let mut block = gauge(series, period, random.i128(-size..size) * 1_000_000, items);
    block.summary.exponent = [-2, -2, random.i32(-4..2), random.i32(-430..=430)][random.usize(..4)];
    block.summary.rounded = random.bool();
    block.detail = DETAILS[random.usize(..4)];
    match block.detail {
        Detail::Totals => block.items = vec![spanning_item(&block.summary.total)],
        Detail::Exact => block.item_sums = block.items.iter().map(|_| random.i128(-size..size)).collect(),
        Detail::Bounded | Detail::Raw => {}
    }
    if random.bool() {
        return block;
    }
    block.kind = match random.u8(..4) {
        0 => Kind::Gauge,
        1 => Kind::Flag,
        2 => Kind::Counter(Counter {
            first: base,
            last: random.i128(-size..size),
            increase: random.i128(0..10_i128.pow(35)),
            resets: random.u32(..),
            rollovers: random.u32(..3),
            glitches: random.u32(..3),
        }),
        _ => Kind::State((0..random.usize(..4)).map(|_| "é,".repeat(random.usize(..30))).collect()),
    };
    if random.bool() {
        let mut rows: Vec<_> = (0..random.usize(..5)).map(|_| random.u32(..) >> random.u32(..32)).collect();
        rows.sort_unstable();
        block.rows = Presence::Rows(rows);
    }
    block.placed = random.bool();
    block.thresholds =
        (0..random.usize(..3)).map(|_| Decimal::new(random.i128(-size..size), random.i32(-9..9))).collect();
    block
}
