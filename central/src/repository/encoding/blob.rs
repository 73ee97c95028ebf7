//! The store's binary formats for a group's clock and for a block's items.
//!
//! A *group* is one device's readings in one period of time. Its *rows* are the instants at which the device
//! reported, and its *clock* has the times of only some of them, as *stamps*. Its *jitter* bounds the times
//! of the others. A *block* is the group's readings of one measure (a *series*), merged lossily into *items*:
//! each is a count of successive readings and the *band* of values that they lie in. A blob begins with the
//! version of its format, and the rest is mostly LEB128 numbers. Decoding a damaged blob may give an error or
//! wrong values, but never panics.

use anyhow::{Context, Result, ensure};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Jitter, Kind, Period, Presence, Stamp, gcd};
use weir_cdm::policy::Detail;
use weir_query::source::{BlockSummary, StoredBlock, Timing};

use super::block::{Header, spanning_item};
use super::leb128::{DAMAGED, Decoder, Encoder};

const VERSION: u8 = 1;
/// Most blobs are no longer than this.
const USUAL_BYTES: usize = 32;

/// Encodes a clock as a unit of time, a count, and its stamps. The unit is the largest that divides every
/// step. A stamp is its step from the one before, in that unit, with a lowest bit that says whether rows
/// were skipped. If they were, their number follows.
///
/// A known jitter comes after the stamps, where a release that knows no jitter does not look. If it refers to
/// only some of the stamps, a list follows that gives for each of those how many were passed over before it.
pub fn encode_clock(period: Period, clock: &[Stamp], timing: &Timing) -> Vec<u8> {
    let mut out = Encoder::new(VERSION, USUAL_BYTES);
    let unit = clock.iter().fold(0, |unit, stamp| gcd(stamp.time.abs_diff(period.start), unit)).max(1);
    out.natural(unit);
    out.count(clock.len());
    let mut next_row = 0;
    let mut time = period.start;
    for stamp in clock {
        let skipped = stamp.row - next_row;
        out.natural(u128::from(stamp.time.abs_diff(time) / unit) << 1 | u128::from(skipped > 0));
        if skipped > 0 {
            out.natural(skipped);
        }
        next_row = stamp.row + 1;
        time = stamp.time;
    }
    if timing.jitter != Jitter::UNKNOWN {
        out.natural(timing.jitter.number());
        if let Some(reference) = &timing.reference {
            out.count(reference.len());
            let mut rest = clock.iter();
            for stamp in reference {
                out.count(rest.position(|own| own == stamp).expect("a jitter refers to stamps of its clock"));
            }
        }
    }
    out.0
}

/// Decodes the result of [`encode_clock`]. Even from a damaged blob, the rows rise and the times do not fall.
pub fn decode_clock(period: Period, blob: &[u8]) -> Result<(Vec<Stamp>, Timing)> {
    let mut blob = Decoder::open(VERSION, blob)?;
    let unit: i64 = blob.natural()?;
    let mut next_row = 0_u32;
    let mut time = period.start;
    let clock = blob.list(|blob| {
        let step: i64 = blob.natural()?;
        let row = next_row.checked_add(if step & 1 == 1 { blob.natural()? } else { 0 }).context(DAMAGED)?;
        next_row = row.checked_add(1).context(DAMAGED)?;
        time = (step >> 1).checked_mul(unit).and_then(|nanos| time.checked_add(nanos)).context(DAMAGED)?;
        Ok(Stamp { row, time })
    })?;
    let mut timing = Timing::from(Jitter::UNKNOWN);
    if !blob.0.is_empty() {
        timing.jitter = Jitter::from_number(blob.natural()?).context(DAMAGED)?;
    }
    if timing.jitter != Jitter::UNKNOWN && !blob.0.is_empty() {
        let mut rest = clock.iter().copied();
        timing.reference = Some(blob.list(|blob| rest.nth(blob.natural()?).context(DAMAGED))?);
    }
    Ok((clock, timing))
}

/// Encodes all of a block but its series and its summary, which are stored beside it.
pub fn encode_items(block: &StoredBlock) -> Vec<u8> {
    let mut out = Encoder::new(VERSION, USUAL_BYTES);
    out.natural(Header::of(block).0);
    match &block.kind {
        // These kinds carry no data beyond their number in the header.
        Kind::Gauge | Kind::Flag => {}
        Kind::Counter(counter) => {
            out.integer(counter.first);
            out.integer(counter.last);
            out.integer(counter.increase);
            out.natural(counter.resets);
            out.natural(counter.rollovers);
            out.natural(counter.glitches);
        }
        Kind::State(words) => {
            out.count(words.len());
            for word in words {
                out.counted_bytes(word.as_bytes());
            }
        }
    }
    if let Presence::Rows(rows) = &block.rows {
        out.count(rows.len());
        let mut previous = 0;
        for &row in rows {
            out.natural(row - previous);
            previous = row;
        }
    }
    if !block.thresholds.is_empty() {
        out.count(block.thresholds.len());
        for threshold in &block.thresholds {
            out.integer(threshold.mantissa());
            out.integer(threshold.exponent().into());
        }
    }
    if block.detail != Detail::Totals {
        encode_bands(block, &mut out);
    }
    out.0
}

/// Encodes a block's items. They return to the same few bands, so the bands are listed once, sorted, and
/// each item is then one number that combines its count with the index of its band.
fn encode_bands(block: &StoredBlock, out: &mut Encoder) {
    let mut bands: Vec<_> = block.items.iter().map(|item| (item.low, item.high)).collect();
    bands.sort_unstable();
    bands.dedup();
    out.count(bands.len());
    // Bands tend to be evenly spaced and equally wide, so only changes in their step and width are written.
    let mut previous_low = block.summary.total.min;
    let mut step = 0;
    let mut width = 0;
    for &(low, high) in &bands {
        out.integer(low - previous_low - step);
        out.integer(high - low - width);
        step = low - previous_low;
        width = high - low;
        previous_low = low;
    }
    out.count(block.items.len());
    for item in &block.items {
        let band = bands.partition_point(|band| *band < (item.low, item.high));
        out.natural(u128::from(item.count - 1) * bands.len() as u128 + band as u128);
    }
    // Only exact blocks have item sums. Each is written as its excess over the lowest sum possible.
    for (item, sum) in block.items.iter().zip(&block.item_sums) {
        out.integer(sum.wrapping_sub(item.low.wrapping_mul(item.count.into())));
    }
}

/// Decodes the result of [`encode_items`], given the parts of the block that it leaves out.
pub fn decode_items(series: i64, summary: BlockSummary, blob: &[u8]) -> Result<StoredBlock> {
    let mut blob = Decoder::open(VERSION, blob)?;
    let header = Header(blob.natural()?);
    let kind = match header.kind() {
        Header::GAUGE => Kind::Gauge,
        Header::FLAG => Kind::Flag,
        Header::COUNTER => Kind::Counter(Counter {
            first: blob.integer()?,
            last: blob.integer()?,
            increase: blob.integer()?,
            resets: blob.natural()?,
            rollovers: blob.natural()?,
            glitches: blob.natural()?,
        }),
        _ => Kind::State(blob.list(Decoder::text)?),
    };
    let mut row = 0_u32;
    let next_row = |blob: &mut Decoder<'_>| {
        row = row.wrapping_add(blob.natural()?);
        Ok(row)
    };
    let rows = if header.has_row_list() { Presence::Rows(blob.list(next_row)?) } else { Presence::All };
    let thresholds = if header.has_thresholds() {
        blob.list(|blob| Ok(Decimal::new(blob.integer()?, i16::try_from(blob.integer()?)?.into())))?
    } else {
        Vec::new()
    };
    let detail = header.detail();
    let total = summary.total;
    let items = if detail == Detail::Totals {
        vec![spanning_item(&total)]
    } else {
        decode_bands(total.min, &mut blob)?
    };
    let mut item_sums = Vec::new();
    if detail == Detail::Exact {
        for item in &items {
            item_sums.push(blob.integer()?.wrapping_add(item.low.wrapping_mul(item.count.into())));
        }
    }
    let placed = header.is_placed();
    Ok(StoredBlock { series, summary, kind, rows, placed, detail, items, item_sums, thresholds })
}

fn decode_bands(min: i128, blob: &mut Decoder<'_>) -> Result<Vec<Item>> {
    let mut low = min;
    let mut step = 0_i128;
    let mut width = 0_i128;
    let bands = blob.list(|blob| {
        step = step.wrapping_add(blob.integer()?);
        width = width.wrapping_add(blob.integer()?);
        low = low.wrapping_add(step);
        Ok((low, low.wrapping_add(width)))
    })?;
    ensure!(!bands.is_empty(), DAMAGED);
    blob.list(|blob| {
        let number: u64 = blob.natural()?;
        let (low, high) = bands[(number % bands.len() as u64) as usize];
        Ok(Item { count: u32::try_from(number / bands.len() as u64)?.saturating_add(1), low, high })
    })
}

#[cfg(test)]
mod tests {
    use weir_cdm::frame::Total;

    use super::super::block::DETAILS;
    use super::*;

    #[test]
    fn blocks_and_clocks_come_back_whole_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(3);
        let period = Period { start: -60_000, length: 1 << 40 };
        for turn in 0..2_000 {
            let size = 10_i128.pow(random.u32(..28));
            let items: Vec<_> = (0..random.usize(1..9))
                .map(|_| (random.u32(1..500), random.i128(-size..size)))
                .map(|(count, low)| Item { count, low, high: low + count as i128 % 3 })
                .collect();
            let total = Total { count: 1, sum: 0, min: -size, max: size };
            let detail = DETAILS[turn % 4];
            let counter =
                Counter { first: size, last: -1, increase: 7, resets: 1, rollovers: 2, glitches: 3 };
            let block = StoredBlock {
                series: 5,
                summary: BlockSummary { period, exponent: -3, rounded: true, total },
                kind: random
                    .choice([
                        Kind::Gauge,
                        Kind::Flag,
                        Kind::Counter(counter),
                        Kind::State(vec!["é".into(), String::new()]),
                    ])
                    .unwrap(),
                rows: if random.bool() { Presence::All } else { Presence::Rows(vec![0, 3, 900]) },
                placed: random.bool(),
                detail,
                item_sums: items
                    .iter()
                    .filter(|_| detail == Detail::Exact)
                    .map(|item| item.high * 2)
                    .collect(),
                items: if detail == Detail::Totals {
                    vec![Item { count: 1, low: -size, high: size }]
                } else {
                    items
                },
                thresholds: vec![Decimal::new(-15, -1); random.usize(..3)],
            };
            assert!(
                decode_items(5, block.summary, &[1, 0x20, 1, 0x14, 0xfe, 0xff, 0xff, 0xff, 0x0f]).is_err()
            );
            let mut bytes = encode_items(&block);
            assert_eq!(decode_items(5, block.summary, &bytes).unwrap(), block);
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            let _ = (decode_items(5, block.summary, &bytes), decode_clock(period, &bytes));

            let mut stamp = Stamp { row: 0, time: period.start };
            let clock: Vec<_> = (0..5)
                .map(|_| {
                    stamp = Stamp {
                        row: stamp.row + random.u32(1..4),
                        time: stamp.time + random.i64(0..5) * 1_000,
                    };
                    stamp
                })
                .collect();
            let mut timing = Timing::from(Jitter::from_number(random.u8(..16)).unwrap());
            if timing.jitter != Jitter::UNKNOWN && random.bool() {
                timing.reference = Some(clock.iter().copied().filter(|_| random.bool()).collect());
            }
            let mut bytes = encode_clock(period, &clock, &timing);
            assert_eq!(decode_clock(period, &bytes).unwrap(), (clock, timing));
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            if let Ok((clock, _)) = decode_clock(period, &bytes) {
                assert!(clock.is_sorted_by(|left, right| left.row < right.row && left.time <= right.time));
            }
        }
    }

    #[test]
    fn a_jitter_only_adds_to_the_released_form_of_a_clock() {
        let period = Period { start: 0, length: 100 };
        let clock = vec![Stamp { row: 0, time: 10 }, Stamp { row: 4, time: 50 }];
        let released = [1, 10, 2, 2, 9, 3];
        assert_eq!(encode_clock(period, &clock, &Jitter::UNKNOWN.into()), released);
        assert_eq!(encode_clock(period, &clock, &Jitter::NONE.into()), [&released[..], &[0]].concat());
        assert_eq!(decode_clock(period, &released).unwrap(), (clock, Jitter::UNKNOWN.into()));
    }
}
