//! Writing readings: adding a group, refining it with a finer version, and deleting it.
//!
//! A group is one device's readings in one period of one slice. It is a row of the table `sequence`,
//! which has its clock: the times of some of its rows. Each of its blocks, with the totals and items of
//! one series, is a row of the table `total`. Both tables give periods in milliseconds.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use anyhow::Result;
use weir_cdm::frame::Stamp;
use weir_cdm::time::MILLISECOND;
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup};

use super::blob;
use super::scans::{SUMMARY_COLUMNS, read_summary};
use crate::database::{Params, Transaction, params};
use crate::model::StoredSlice;

const GROUP_KEY: &str = "source = ?1 AND device = ?2 AND period = ?3 AND slice = ?4";
const BLOCK_KEY: &str = "source = ?1 AND series = ?2 AND period = ?3 AND slice = ?4 AND part = ?5";

/// Returns each block with its part number, which is its index among the blocks of its series. A series
/// has several blocks only where its values cannot share an exponent.
fn numbered_parts(blocks: &[StoredBlock]) -> impl Iterator<Item = (usize, &StoredBlock)> {
    blocks.chunk_by(|a, b| a.series == b.series).flat_map(|of_series| of_series.iter().enumerate())
}

/// Returns a key by which the finer of two versions of a block is the greater: by level of detail, then
/// by a narrower widest item, then by more items. So the same version is kept whichever arrives first.
fn fineness(block: &StoredBlock) -> impl Ord {
    let widest_item = block.items.iter().map(|item| item.high - item.low).max();
    (block.detail, Reverse(widest_item), block.items.len())
}

pub(crate) fn add_group(tx: &Transaction<'_>, source: i64, device: i64, group: &StoredGroup) -> Result<()> {
    let start_millis = group.period.start / MILLISECOND;
    let length_millis = group.period.length / MILLISECOND;
    let clock = blob::encode_clock(group.period, &group.clock);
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

/// Replaces the stored blocks of a group with those of `group` that are finer and have the same totals.
/// Returns whether any block was replaced. None is if the two versions' rows or clocks disagree.
pub(crate) fn refine_group(
    tx: &Transaction<'_>,
    source: i64,
    device: i64,
    group: &StoredGroup,
) -> Result<bool> {
    let start_millis = group.period.start / MILLISECOND;
    let length_millis = group.period.length / MILLISECOND;
    let stored_clock = tx.first::<Vec<u8>>(
        &format!("SELECT clock FROM sequence WHERE {GROUP_KEY} AND length = ?5 AND rows = ?6"),
        params![source, device, start_millis, group.slice, length_millis, group.rows],
    )?;
    let Some(stored_clock) = stored_clock else { return Ok(false) };
    let Some(clock) = merge_clocks(blob::decode_clock(group.period, &stored_clock)?, &group.clock) else {
        return Ok(false);
    };
    let mut refined = false;
    for (part, block) in numbered_parts(&group.blocks) {
        let mut is_finer = false;
        let key = params![source, block.series, start_millis, group.slice, part];
        tx.each(&format!("SELECT {SUMMARY_COLUMNS}, items FROM total WHERE {BLOCK_KEY}"), key, |row| {
            let stored = blob::decode_items(block.series, read_summary(row)?, &row.get::<Vec<u8>>(8)?)?;
            is_finer = stored.summary == block.summary && fineness(block) > fineness(&stored);
            Ok(ControlFlow::Break(()))
        })?;
        if is_finer {
            tx.run(
                &format!("UPDATE total SET items = ?6 WHERE {BLOCK_KEY}"),
                params![source, block.series, start_millis, group.slice, part, blob::encode_items(block)],
            )?;
            refined = true;
        }
    }
    if refined {
        tx.run(
            &format!("UPDATE sequence SET clock = ?5 WHERE {GROUP_KEY}"),
            params![source, device, start_millis, group.slice, blob::encode_clock(group.period, &clock)],
        )?;
    }
    Ok(refined)
}

/// Returns the stamps of both clocks, or `None` if they contradict each other.
fn merge_clocks(mut clock: Vec<Stamp>, other: &[Stamp]) -> Option<Vec<Stamp>> {
    clock.extend(other);
    clock.sort_by_key(|stamp| stamp.row);
    clock.dedup();
    clock.windows(2).all(|pair| pair[0].row < pair[1].row && pair[0].time <= pair[1].time).then_some(clock)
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
