//! The format of a group that is not compacted yet: its rows and clock, and then each block with its total.

use anyhow::Result;
use weir_cdm::frame::{Period, Total};
use weir_query::source::{BlockSummary, StoredGroup, TimedGroup};

use super::blob::{self, Decoder, Encoder};

/// Encodes all of a group but its period and its slice.
pub fn encode(timed: &TimedGroup) -> Vec<u8> {
    let group = &timed.group;
    let mut out = Encoder(Vec::new());
    out.natural(group.rows);
    let clock = blob::encode_clock(group.period, &group.clock, &timed.timing);
    out.count(clock.len());
    out.0.extend(clock);
    for block in &group.blocks {
        let BlockSummary { exponent, rounded, total, .. } = block.summary;
        out.integer(block.series.into());
        out.integer(i128::from(exponent) * 2 + i128::from(rounded));
        out.natural(total.count);
        out.integer(total.sum);
        out.integer(total.min);
        out.integer(total.max);
        let items = blob::encode_items(block);
        out.count(items.len());
        out.0.extend(items);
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
    let (rows, clock) = walk(period, content, |series, summary, items| {
        if is_wanted(series) {
            blocks.push(blob::decode_items(series, summary, items)?);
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

fn walk<'a>(
    period: Period,
    content: &'a [u8],
    mut visit: impl FnMut(i64, BlockSummary, &[u8]) -> Result<()>,
) -> Result<(u32, &'a [u8])> {
    let mut rest = Decoder(content);
    let rows = rest.natural()?;
    let length = rest.natural()?;
    let clock = rest.bytes(length)?;
    while !rest.0.is_empty() {
        let series = rest.integer()?.try_into()?;
        let scale = rest.integer()?;
        let total = Total {
            count: rest.natural()?,
            sum: rest.integer()?,
            min: rest.integer()?,
            max: rest.integer()?,
        };
        let summary =
            BlockSummary { period, exponent: (scale >> 1).try_into()?, rounded: scale & 1 == 1, total };
        let length = rest.natural()?;
        visit(series, summary, rest.bytes(length)?)?;
    }
    Ok((rows, clock))
}
