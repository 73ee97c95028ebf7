//! Writing readings: adding a group, refining it with a finer version, and deleting it.
//!
//! Gateways merge readings lossily, and send them a *slice* (a range of a stream's messages) at a time. A slice
//! may come again in finer detail. A *group* is one device's readings in one period of time of one slice: a row of
//! the table `sequence`, whose *clock* has the times of some of the instants at which the device reported (its
//! `rows`). Each of its *blocks* is a row of the table `total`, with one measure's exact count, sum, minimum and
//! maximum, and its *items*, each of which stands for successive readings by their count and range of values. A
//! `source` is the id of one stream at one gateway, and both tables give periods in milliseconds.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use anyhow::Result;
use weir_cdm::frame::Jitter;
use weir_cdm::time::MILLISECOND;
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup, Timing};

use super::blob;
use super::scans::{SUMMARY_COLUMNS, read_summary};
use crate::database::{Params, Transaction, params};
use crate::model::StoredSlice;

const GROUP_KEY: &str = "source = ?1 AND device = ?2 AND period = ?3 AND slice = ?4";
const BLOCK_KEY: &str = "source = ?1 AND series = ?2 AND period = ?3 AND slice = ?4 AND part = ?5";

/// Returns each block with its part number, which is its index among the blocks of its series. A series
/// (one measure of one device) has several blocks only where its values cannot share a decimal exponent.
fn numbered_parts(blocks: &[StoredBlock]) -> impl Iterator<Item = (usize, &StoredBlock)> {
    blocks.chunk_by(|a, b| a.series == b.series).flat_map(|of_series| of_series.iter().enumerate())
}

/// Returns a key by which the finer of two versions of a block is the greater: by level of detail, then
/// by a narrower widest item, then by more items. So the same version is kept whichever arrives first.
fn fineness(block: &StoredBlock) -> impl Ord {
    let widest_item = block.items.iter().map(|item| item.high - item.low).max();
    (block.detail, Reverse(widest_item), block.items.len())
}

/// Stores a group. Its `timing` may be the plain [`Jitter`] that its frame gives.
pub(crate) fn add_group(
    tx: &Transaction<'_>,
    source: i64,
    device: i64,
    group: &StoredGroup,
    timing: impl Into<Timing>,
) -> Result<()> {
    let start_millis = group.period.start / MILLISECOND;
    let length_millis = group.period.length / MILLISECOND;
    let clock = blob::encode_clock(group.period, &group.clock, &timing.into());
    let row = params![source, device, start_millis, group.slice, length_millis, group.rows, clock];
    tx.append("sequence", row.values()?)?;
    for (part, block) in numbered_parts(&group.blocks) {
        let BlockSummary { exponent, rounded, total, .. } = block.summary;
        let row = params![
            source,
            block.series,
            start_millis,
            group.slice,
            part,
            length_millis,
            exponent,
            rounded,
            total.count,
            total.sum,
            total.min,
            total.max,
            blob::encode_items(block)
        ];
        tx.append("total", row.values()?)?;
    }
    Ok(())
}

/// Records that a source has a period of this length. A scan looks back by the longest such length for
/// periods that reach into its window.
pub(crate) fn note_period(tx: &Transaction<'_>, source: i64, length_nanos: i64) -> Result<()> {
    let sql = "UPDATE source SET longest_period = ?2 WHERE id = ?1 AND longest_period < ?2";
    tx.run(sql, params![source, length_nanos / MILLISECOND])
}

/// Replaces the stored blocks of a group with those of `group` that are finer and have the same totals, and the
/// stored jitter with a smaller one. Returns whether it replaced anything. It does not if the two versions' rows
/// or clocks disagree.
pub(crate) fn refine_group(
    tx: &Transaction<'_>,
    source: i64,
    device: i64,
    group: &StoredGroup,
    jitter: Jitter,
) -> Result<bool> {
    let start_millis = group.period.start / MILLISECOND;
    let length_millis = group.period.length / MILLISECOND;
    let stored_clock = tx.first::<Vec<u8>>(
        &format!("SELECT clock FROM sequence WHERE {GROUP_KEY} AND length = ?5 AND rows = ?6"),
        params![source, device, start_millis, group.slice, length_millis, group.rows],
    )?;
    let Some(stored_clock) = stored_clock else { return Ok(false) };
    let (clock, timing) = blob::decode_clock(group.period, &stored_clock)?;
    let has_smaller_jitter = jitter < timing.jitter && clock.len() < group.rows as usize;
    let mut merged = TimedGroup::new(StoredGroup { clock, blocks: Vec::new(), ..*group }, timing);
    if !merged.merge_clock(&group.clock, jitter) {
        return Ok(false);
    }
    let mut refined = false;
    for (part, block) in numbered_parts(&group.blocks) {
        let mut is_finer = false;
        let key = params![source, block.series, start_millis, group.slice, part];
        tx.each(&format!("SELECT {SUMMARY_COLUMNS}, items FROM total WHERE {BLOCK_KEY}"), key, |row| {
            let stored = blob::decode_items(block.series, read_summary(row)?, &row.get::<Vec<u8>>(8)?)?;
            if stored.summary == block.summary {
                is_finer = fineness(block) > fineness(&stored);
                refined |= is_finer || has_smaller_jitter;
            }
            Ok(ControlFlow::Break(()))
        })?;
        if is_finer {
            tx.run(
                &format!("UPDATE total SET items = ?6 WHERE {BLOCK_KEY}"),
                params![source, block.series, start_millis, group.slice, part, blob::encode_items(block)],
            )?;
        }
    }
    if refined {
        let clock = blob::encode_clock(group.period, &merged.group.clock, &merged.timing);
        tx.run(
            &format!("UPDATE sequence SET clock = ?5 WHERE {GROUP_KEY}"),
            params![source, device, start_millis, group.slice, clock],
        )?;
    }
    Ok(refined)
}

/// Deletes the stored group that has the period and slice of `group`, if there is one.
pub(super) fn remove_group(
    tx: &Transaction<'_>,
    source: i64,
    device: i64,
    group: &StoredGroup,
) -> Result<()> {
    let key = params![source, device, group.period.start / MILLISECOND, group.slice];
    tx.run(
        "DELETE FROM total
         WHERE source = ? AND series IN (SELECT id FROM series WHERE device = ?) AND period = ? AND slice = ?",
        key,
    )?;
    tx.run(&format!("DELETE FROM sequence WHERE {GROUP_KEY}"), key)
}

/// Deletes all the groups of a slice.
pub(super) fn remove_of_slice(tx: &Transaction<'_>, stored: &StoredSlice) -> Result<()> {
    let Some((earliest, latest)) = stored.times else { return Ok(()) };
    let values = params![stored.source, stored.id, earliest / MILLISECOND - 1, latest / MILLISECOND];
    // The slice's id alone would select the rows. The other conditions let the primary keys find them.
    let of_slice = "source = ?1 AND slice = ?2
                    AND period BETWEEN ?3 - (SELECT longest_period FROM source WHERE id = ?1) AND ?4";
    let series = "SELECT series.id FROM series JOIN device ON device.id = device WHERE source = ?1";
    let devices = "SELECT id FROM device WHERE source = ?1";
    tx.run(&format!("DELETE FROM total WHERE series IN ({series}) AND {of_slice}"), values)?;
    tx.run(&format!("DELETE FROM sequence WHERE device IN ({devices}) AND {of_slice}"), values)
}
