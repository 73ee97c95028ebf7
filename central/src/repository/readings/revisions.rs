//! Changing the readings of a slice that is stored already: refining them with a finer version, or deleting them so
//! that a longer slice can take their place. Both work on recent groups and on compacted ones.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use weir_cdm::frame::{Jitter, Period};
use weir_query::source::{StoredBlock, StoredGroup, Subject, TimedGroup};

use super::chunks::{self, ChunkCursor};
use super::keys::{Selection, start_millis, weight};
use super::recent::{self, RecentRow};
use super::segments;
use crate::database::Transaction;
use crate::model::StoredSlice;

/// A group of a frame whose slice is stored already.
pub(crate) struct Resent<'a> {
    pub device: i64,
    pub group: &'a StoredGroup,
    pub jitter: Jitter,
    /// Whether central asked for this frame. Any other is almost always a duplicate, so it is not worth decoding chunks
    /// for, and leaves compacted groups as they are.
    pub is_revision: bool,
}

/// Replaces the stored blocks of one slice's groups with those of the resent ones that are finer and have the same totals,
/// and the stored jitters with smaller ones. Returns the period of each group in which it replaced anything.
pub(crate) fn refine_groups(
    tx: &Transaction<'_>,
    stored: &StoredSlice,
    groups: &[Resent<'_>],
) -> Result<Vec<Period>> {
    let starts = groups.iter().map(|resent| start_millis(resent.group.period));
    let Some((first, last)) = starts.clone().min().zip(starts.max()) else { return Ok(Vec::new()) };
    let selection =
        Selection { source: stored.source, starts_millis: first..=last, slices: stored.id..=stored.id };
    let rows = recent::select(tx, &selection)?.into_iter();
    let mut rows: HashMap<_, _> = rows.map(|row| ((row.device, start_millis(row.period)), row)).collect();
    let mut refined = Vec::new();
    for resent in groups {
        let period = resent.group.period;
        if refine_group(tx, resent, rows.remove(&(resent.device, start_millis(period))))? {
            refined.push(period);
        }
    }
    Ok(refined)
}

/// Returns whether anything was replaced. `row` is the stored group, unless that is compacted.
fn refine_group(tx: &Transaction<'_>, resent: &Resent<'_>, row: Option<RecentRow>) -> Result<bool> {
    let Some(row) = row else {
        return if resent.is_revision { refine_compacted(tx, resent) } else { Ok(false) };
    };
    let mut stored = row.decode()?;
    let is_refined = refine(&mut stored, resent);
    if is_refined {
        recent::replace(tx, resent.device, &stored)?;
    }
    Ok(is_refined)
}

fn refine_compacted(tx: &Transaction<'_>, resent: &Resent<'_>) -> Result<bool> {
    let Resent { device, group, .. } = *resent;
    let series: Vec<i64> = group.blocks.iter().map(|block| block.series).collect();
    let start = start_millis(group.period);
    // The group's segment is of the day in which its period starts, so there is no need to look back.
    let mut listed = ChunkCursor::new(tx, Subject::Device(device), start..=start, 0);
    while let Some(chunk) = listed.next()? {
        let mut groups = chunks::groups(tx, device, &series, &chunk, None)?;
        let is_same = |stored: &&mut TimedGroup| {
            (stored.group.period, stored.group.slice) == (group.period, group.slice)
        };
        let Some(stored) = groups.iter_mut().find(is_same) else { continue };
        let weight_before = weight(&stored.group);
        if !refine(stored, resent) {
            return Ok(false);
        }
        segments::change_weight(tx, chunk.segment, weight_before, weight(&stored.group))?;
        chunks::replace(tx, device, &chunk, &groups)?;
        return Ok(true);
    }
    Ok(false)
}

/// Returns whether `stored` has gained anything. If not, as when the two versions' rows or clocks disagree, the caller
/// must discard it.
fn refine(stored: &mut TimedGroup, resent: &Resent<'_>) -> bool {
    let Resent { group, jitter, .. } = *resent;
    let has_smaller_jitter = jitter < stored.timing.jitter && stored.group.clock.len() < group.rows as usize;
    let has_same_rows = (stored.group.period, stored.group.rows) == (group.period, group.rows);
    if !has_same_rows || !stored.merge_clock(&group.clock, jitter) {
        return false;
    }
    let mut is_refined = false;
    // A series has several blocks only where its values cannot share a decimal exponent.
    for new_blocks in group.blocks.chunk_by(|one, other| one.series == other.series) {
        let old_blocks = stored.group.blocks.iter_mut().filter(|old| old.series == new_blocks[0].series);
        for (old, new) in old_blocks.zip(new_blocks).filter(|(old, new)| old.summary == new.summary) {
            let is_finer = fineness(new) > fineness(old);
            if is_finer {
                *old = new.clone();
            }
            is_refined |= is_finer || has_smaller_jitter;
        }
    }
    is_refined
}

/// Returns a key by which the finer of two versions of a block is the greater: by level of detail, then
/// by a narrower widest item, then by more items. So the same version is kept whichever arrives first.
fn fineness(block: &StoredBlock) -> impl Ord + use<> {
    let widest_item = block.items.iter().map(|item| item.high - item.low).max();
    (block.detail, Reverse(widest_item), block.items.len())
}

/// Deletes all the groups of a slice.
pub(crate) fn remove_of_slice(tx: &Transaction<'_>, stored: &StoredSlice) -> Result<()> {
    let Some(selection) = Selection::of_slices(tx, std::slice::from_ref(stored))? else { return Ok(()) };
    recent::take(tx, &selection)?;
    for segment in segments::holding(tx, &selection)? {
        let aged = segment.aged;
        segments::rewrite(tx, &[segment], aged, |_, mut groups| {
            groups.retain(|timed| timed.group.slice != stored.id);
            Ok(groups)
        })?;
    }
    Ok(())
}
