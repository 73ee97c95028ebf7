//! The column-wise format of compacted groups. It is lossless.
//!
//! A device's groups become one *chunk* for each series and one for the clocks. A chunk is the version of the
//! format and two [`section`]s. The first has what aggregates need: the [`totals`] of a series, or the
//! periods and numbers of rows of the [`clocks`]. The second has the rest, and is read only by queries of
//! items.
//!
//! A section is a set of columns of integers. Most are residuals: the difference between a value and what the
//! values before it predict. [`packing`] turns a column into bytes, and says why no library does that. All
//! arithmetic wraps, so any value comes back exactly, however poor its prediction.
//!
//! Damage gives an error, because each section has a checksum. Even bytes with a forged checksum never cause
//! a panic, and take time and memory only in proportion to their length.

mod bits;
mod blocks;
mod clocks;
mod items;
mod packing;
mod periods;
mod section;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use weir_cdm::frame::Period;
use weir_cdm::time::Time;
use weir_query::source::{BlockSummary, StoredBlock, TimedGroup};

use self::blocks::{BlockReader, BlockWriter};
use self::section::{Section, Writer};
use super::leb128::{DAMAGED, Decoder, Encoder};

const VERSION: u8 = 1;
const USUAL_CHUNK_BYTES: usize = 256;
/// A group usually has a block of each series, but of a device with very many it may have only a few.
const MAX_RESERVED_BLOCKS: usize = 16;

/// A device's groups as chunks.
pub struct Chunks {
    /// All of the groups but their blocks.
    pub clocks: Vec<u8>,
    /// The blocks of each series that has any, by rising id.
    pub series: Vec<(i64, Vec<u8>)>,
}

/// Encodes one device's groups, which are sorted by period and slice. A series' chunk depends only on its own
/// blocks and on the groups' periods and numbers of rows, so it stays valid beside clocks that have gained
/// stamps.
pub fn encode(groups: &[TimedGroup]) -> Result<Chunks> {
    let mut writer = Writer::default();
    let mut clocks = Encoder::new(VERSION, USUAL_CHUNK_BYTES);
    clocks::write_row_counts(groups, &mut writer);
    writer.finish(&mut clocks)?;
    clocks::write_clocks(groups, &mut writer)?;
    writer.finish(&mut clocks)?;

    let mut by_series = BTreeMap::<i64, Vec<_>>::new();
    for (index, TimedGroup { group, .. }) in groups.iter().enumerate() {
        for block in &group.blocks {
            ensure!(block.summary.period == group.period, "a block's period differs from its group's");
            by_series.entry(block.series).or_default().push((index, block));
        }
    }
    let series = by_series.into_iter().map(|(id, blocks)| Ok((id, encode_series(&blocks, &mut writer)?)));
    Ok(Chunks { clocks: clocks.0, series: series.collect::<Result<_>>()? })
}

/// Encodes the blocks of one series, each of which comes with the index of its group.
fn encode_series(blocks: &[(usize, &StoredBlock)], writer: &mut Writer) -> Result<Vec<u8>> {
    let mut chunk = Encoder::new(VERSION, USUAL_CHUNK_BYTES);
    totals::write(blocks.iter().map(|(_, block)| &block.summary), writer);
    writer.finish(&mut chunk)?;
    let mut block_writer = BlockWriter::default();
    for &(group, block) in blocks {
        block_writer.write(group, block, writer);
    }
    writer.finish(&mut chunk)?;
    Ok(chunk.0)
}

/// Decodes the groups that overlap `window`, or all of them. Their blocks are in the order of `series`.
pub fn decode_groups(
    clocks: &[u8],
    series: &[(i64, Vec<u8>)],
    window: Option<&Range<Time>>,
) -> Result<Vec<TimedGroup>> {
    let is_wanted = |period: Period| {
        window.is_none_or(|window| {
            period.start < window.end && period.start.saturating_add(period.length) > window.start
        })
    };
    let mut rest = Decoder::open(VERSION, clocks)?;
    let row_counts = clocks::read_row_counts(&Section::read(&mut rest)?)?;
    let wanted: Vec<_> = (0..row_counts.len()).filter(|&index| is_wanted(row_counts[index].0)).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut groups = clocks::read_clocks(&Section::read(&mut rest)?, &row_counts, &wanted)?;
    let mut positions = vec![None; row_counts.len()];
    for (position, &index) in wanted.iter().enumerate() {
        positions[index] = Some(position);
        groups[position].group.blocks.reserve_exact(series.len().min(MAX_RESERVED_BLOCKS));
    }

    for (id, chunk) in series {
        let mut rest = Decoder::open(VERSION, chunk)?;
        let summaries = totals::read(&Section::read(&mut rest)?)?;
        let section = Section::read(&mut rest)?;
        let mut reader = BlockReader::new(&section);
        for summary in &summaries {
            let index = reader.next_group()?;
            let (period, _) = row_counts.get(index).context(DAMAGED)?;
            ensure!(*period == summary.period, DAMAGED);
            let block = reader.next_block(summary)?;
            if let Some(position) = positions[index] {
                groups[position].group.blocks.push(block.build(*id, summary)?);
            }
        }
    }
    Ok(groups)
}

/// Decodes the total of each block in a series' chunk, without its items.
pub fn decode_totals(chunk: &[u8]) -> Result<Vec<BlockSummary>> {
    totals::read(&Section::read(&mut Decoder::open(VERSION, chunk)?)?)
}

/// Decodes the period and the number of rows of each group in a chunk of clocks.
pub fn decode_row_counts(clocks: &[u8]) -> Result<Vec<(Period, u32)>> {
    clocks::read_row_counts(&Section::read(&mut Decoder::open(VERSION, clocks)?)?)
}
