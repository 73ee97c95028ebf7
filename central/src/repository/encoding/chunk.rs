//! PLACEHOLDER with the final interface: the column-wise format of compacted groups.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::Time;
use weir_query::source::{BlockSummary, TimedGroup};

use super::blob::{Decoder, Encoder};
use super::group;

/// A device's groups as chunks.
pub struct Chunks {
    /// All of the groups but their blocks.
    pub clocks: Vec<u8>,
    /// The blocks of each series that has any, by rising id.
    pub series: Vec<(i64, Vec<u8>)>,
}

/// Encodes one device's groups, which are sorted by period and slice. A series' chunk depends only on its own blocks
/// and on the groups' periods and numbers of rows, so it stays valid beside clocks that have gained stamps.
pub fn encode(groups: &[TimedGroup]) -> Result<Chunks> {
    let column = |series: Option<i64>| {
        let mut out = Encoder(Vec::new());
        for timed in groups {
            let mut timed = timed.clone();
            timed.group.blocks.retain(|block| Some(block.series) == series);
            out.integer(timed.group.period.start.into());
            out.integer(timed.group.period.length.into());
            out.integer(timed.group.slice.into());
            let content = group::encode(&timed);
            out.count(content.len());
            out.0.extend(content);
        }
        out.0
    };
    let ids: BTreeSet<_> =
        groups.iter().flat_map(|timed| &timed.group.blocks).map(|block| block.series).collect();
    Ok(Chunks { clocks: column(None), series: ids.into_iter().map(|id| (id, column(Some(id)))).collect() })
}

fn all(chunk: &[u8]) -> Result<Vec<TimedGroup>> {
    let (mut rest, mut groups) = (Decoder(chunk), Vec::new());
    while !rest.0.is_empty() {
        let period = Period { start: rest.integer()? as i64, length: rest.integer()? as i64 };
        let (slice, length) = (rest.integer()? as i64, rest.natural()?);
        groups.push(group::decode(period, slice, rest.bytes(length)?, |_| true)?);
    }
    Ok(groups)
}

/// Decodes the groups that overlap `window`, or all of them. Their blocks are in the order of `series`.
pub fn decode_groups(
    clocks: &[u8],
    series: &[(i64, Vec<u8>)],
    window: Option<&Range<Time>>,
) -> Result<Vec<TimedGroup>> {
    let mut groups = all(clocks)?;
    for (_, chunk) in series {
        for (timed, column) in groups.iter_mut().zip(all(chunk)?) {
            timed.group.blocks.extend(column.group.blocks);
        }
    }
    groups.retain(|TimedGroup { group, .. }| {
        window.is_none_or(|window| {
            group.period.start < window.end
                && group.period.start.saturating_add(group.period.length) > window.start
        })
    });
    Ok(groups)
}

/// Decodes the total of each block in a series' chunk, without its items.
pub fn decode_totals(chunk: &[u8]) -> Result<Vec<BlockSummary>> {
    Ok(all(chunk)?.into_iter().flat_map(|timed| timed.group.blocks).map(|block| block.summary).collect())
}

/// Decodes the period and the number of rows of each group in a chunk of clocks.
pub fn decode_row_counts(clocks: &[u8]) -> Result<Vec<(Period, u32)>> {
    Ok(all(clocks)?.into_iter().map(|timed| (timed.group.period, timed.group.rows)).collect())
}
