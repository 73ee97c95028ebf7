//! The format of a group that is not compacted yet. Ingest writes it once for each group, so it favours
//! speed.
//!
//! After the version come the number of rows, the clock as a [`blob`], and then each block. A block is its
//! series, its unit, its total, and its *form*. The form of a plain block, which its total describes in full,
//! is the index of its level of detail. Any other form gives the length of the [`blob`] of items that
//! follows.

use anyhow::{Context, Result};
use weir_cdm::frame::{Item, Kind, Period, Presence, Total};
use weir_cdm::policy::Detail;
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup};

use super::blob;
use super::block::{DETAILS, middle_sum, spanning_item};
use super::leb128::{DAMAGED, Decoder, Encoder};

const VERSION: u8 = 1;
const USUAL_CLOCK_BYTES: usize = 32;
const USUAL_BLOCK_BYTES: usize = 16;

/// What a block has beside its total.
enum Form<'a> {
    Plain(Detail),
    Blob(&'a [u8]),
}

/// Encodes all of a group but its period and its slice.
pub fn encode(timed: &TimedGroup) -> Vec<u8> {
    let group = &timed.group;
    let mut out = Encoder::new(VERSION, USUAL_CLOCK_BYTES + USUAL_BLOCK_BYTES * group.blocks.len());
    out.natural(group.rows);
    out.counted_bytes(&blob::encode_clock(group.period, &group.clock, &timed.timing));
    let mut previous_series = 0;
    for block in &group.blocks {
        let BlockSummary { exponent, rounded, total, .. } = block.summary;
        out.integer(block.series.wrapping_sub(previous_series).into());
        previous_series = block.series;
        out.integer(i128::from(exponent) << 1 | i128::from(rounded));
        out.natural(total.count);
        out.integer(total.min);
        out.natural(total.max.wrapping_sub(total.min) as u128);
        out.integer(total.sum.wrapping_sub(middle_sum(&spanning_item(&total))));
        match DETAILS.iter().position(|detail| *detail == block.detail).filter(|_| is_plain(block)) {
            Some(detail) => out.count(detail),
            None => {
                let items = blob::encode_items(block);
                out.count(DETAILS.len() + items.len());
                out.0.extend(items);
            }
        }
    }
    out.0
}

/// Decodes a group with the blocks of the wanted series.
pub fn decode(
    period: Period,
    slice: i64,
    content: &[u8],
    is_wanted: impl Fn(i64) -> bool,
) -> Result<TimedGroup> {
    let mut blocks = Vec::new();
    let (rows, clock) = walk(period, content, |series, summary, form| {
        if is_wanted(series) {
            blocks.push(match form {
                Form::Plain(detail) => plain_block(series, summary, detail),
                Form::Blob(items) => blob::decode_items(series, summary, items)?,
            });
        }
        Ok(())
    })?;
    let (clock, timing) = blob::decode_clock(period, clock)?;
    Ok(TimedGroup::new(StoredGroup { slice, period, rows, clock, blocks }, timing))
}

/// Visits the series and the total of each block, and returns the group's number of rows.
pub fn decode_totals(
    period: Period,
    content: &[u8],
    mut visit: impl FnMut(i64, BlockSummary),
) -> Result<u32> {
    let (rows, _) = walk(period, content, |series, summary, _| {
        visit(series, summary);
        Ok(())
    })?;
    Ok(rows)
}

/// Returns whether [`plain_block`] gives this block.
fn is_plain(block: &StoredBlock) -> bool {
    block.kind == Kind::Gauge
        && block.rows == Presence::All
        && block.placed
        && block.items == [spanning_item(&block.summary.total)]
        && block.item_sums.is_empty()
        && block.thresholds.is_empty()
}

fn plain_block(series: i64, summary: BlockSummary, detail: Detail) -> StoredBlock {
    StoredBlock {
        series,
        summary,
        kind: Kind::Gauge,
        rows: Presence::All,
        placed: true,
        detail,
        items: vec![spanning_item(&summary.total)],
        item_sums: Vec::new(),
        thresholds: Vec::new(),
    }
}

/// Visits each block, and returns the number of rows and the blob of the clock.
fn walk(
    period: Period,
    content: &[u8],
    mut visit: impl FnMut(i64, BlockSummary, Form<'_>) -> Result<()>,
) -> Result<(u32, &[u8])> {
    let mut rest = Decoder::open(VERSION, content)?;
    let rows = rest.natural()?;
    let clock = rest.counted_bytes()?;
    let mut series = 0_i64;
    while !rest.0.is_empty() {
        series = series.wrapping_add(rest.integer()?.try_into().context(DAMAGED)?);
        let unit = rest.integer()?;
        let count = rest.natural()?;
        let min = rest.integer()?;
        let max = min.wrapping_add_unsigned(rest.natural()?);
        let sum = rest.integer()?.wrapping_add(middle_sum(&Item { count, low: min, high: max }));
        let exponent = (unit >> 1).try_into().context(DAMAGED)?;
        let total = Total { count, sum, min, max };
        let form: usize = rest.natural()?;
        let form = match DETAILS.get(form) {
            Some(detail) => Form::Plain(*detail),
            None => Form::Blob(rest.bytes(form - DETAILS.len())?),
        };
        visit(series, BlockSummary { period, exponent, rounded: unit & 1 == 1, total }, form)?;
    }
    Ok((rows, clock))
}

#[cfg(test)]
mod tests {
    use super::super::samples::{golden_groups, random_groups};
    use super::*;

    #[test]
    fn groups_come_back_whole_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for mut timed in random_groups(&mut random, 2_000) {
            let StoredGroup { period, slice, rows, .. } = timed.group;
            let mut bytes = encode(&timed);
            assert_eq!(decode(period, slice, &bytes, |_| true).unwrap(), timed);

            let mut totals = Vec::new();
            assert_eq!(
                decode_totals(period, &bytes, |id, summary| totals.push((id, summary))).unwrap(),
                rows
            );
            assert!(timed.group.blocks.iter().map(|block| (block.series, block.summary)).eq(totals));

            timed.group.blocks.retain(|block| block.series == 2);
            assert_eq!(decode(period, slice, &bytes, |series| series == 2).unwrap(), timed);

            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            let _ = decode(period, slice, &bytes, |_| true);
        }
    }

    #[test]
    fn groups_of_version_1_can_be_read() {
        let golden = [
            "01041101c0843d0300e3d40301aeea0101020001020704005f141c01060eb401b0010102030400501e0000001400\
             0400020301020704110e05170128021e05040202001016090302010010020a020702000100c901011f02b401c3a9\
             74617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420\
             c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a97461\
             7420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a9\
             74617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420c3a974617420000200030200\
             000200020001",
            "01040c018084d6d1a7010200030200020702ffffffff9c8fc0d0bff2f1b267808080809d8fc0d0bff2f1b2678080\
             80809d8fc0d0bff2f1b267010006020401000106070400010207015100",
        ];
        for (bytes, timed) in golden.into_iter().zip(golden_groups()) {
            let StoredGroup { period, slice, .. } = timed.group;
            assert_eq!(decode(period, slice, &hex::decode(bytes).unwrap(), |_| true).unwrap(), timed);
        }
    }
}
