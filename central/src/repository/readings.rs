//! Totals, items and times: writing them and refining them.

use std::ops::ControlFlow;

use anyhow::Result;
use weir_cdm::frame::Stamp;
use weir_cdm::time::MILLISECOND;
use weir_query::source::{Block, Group, Summary};

use super::scans::{SUMMARY, read_summary};
use super::sql::{Params, params};
use super::{StoredSlice, Tables, blob};

/// Each block with its place among those of its series.
fn parts(blocks: &[Block]) -> impl Iterator<Item = (usize, &Block)> {
    blocks.chunk_by(|a, b| a.series == b.series).flat_map(|run| run.iter().enumerate())
}

/// Orders versions of one block, whichever arrived first.
fn fineness(block: &Block) -> impl Ord {
    (
        block.detail,
        std::cmp::Reverse(block.items.iter().map(|item| item.high - item.low).max()),
        block.items.len(),
    )
}

impl Tables {
    pub fn add_group(&self, source: i64, device: i64, group: &Group) -> Result<()> {
        let (period, length) = (group.period.start / MILLISECOND, group.period.length / MILLISECOND);
        let clock = blob::encode_clock(group.period, &group.clock);
        let row = params![source, device, period, group.slice, length, group.rows, clock];
        self.append("sequence", row.values()?)?;
        for (part, block) in parts(&group.blocks) {
            let Summary { exponent, rounded, total, .. } = block.summary;
            let row = params![
                source,
                block.series,
                period,
                group.slice,
                part,
                length,
                exponent,
                rounded,
                total.count,
                total.sum,
                total.min,
                total.max,
                blob::encode_items(block)
            ];
            self.append("total", row.values()?)?;
        }
        Ok(())
    }

    /// Scans look back this far for periods that reach into their window.
    pub fn note_period(&self, source: i64, length: i64) -> Result<()> {
        self.run(
            "UPDATE source SET longest_period = ?2 WHERE id = ?1 AND longest_period < ?2",
            params![source, length / MILLISECOND],
        )
        .map(drop)
    }

    /// Takes the blocks of `group` that are finer than those stored and have the same total.
    /// Says whether there were any.
    pub fn refine_group(&self, source: i64, device: i64, group: &Group) -> Result<bool> {
        let (period, length) = (group.period.start / MILLISECOND, group.period.length / MILLISECOND);
        let key = "source = ?1 AND device = ?2 AND period = ?3 AND slice = ?4";
        let stored = self.first::<(Vec<u8>,)>(
            &format!("SELECT clock FROM sequence WHERE {key} AND length = ?5 AND rows = ?6"),
            params![source, device, period, group.slice, length, group.rows],
        )?;
        let Some(clock) = stored
            .map(|(clock,)| blob::decode_clock(group.period, &clock))
            .transpose()?
            .and_then(|clock| merge_clocks(clock, &group.clock))
        else {
            return Ok(false);
        };
        let mut refined = false;
        for (part, block) in parts(&group.blocks) {
            let key = "source = ?1 AND series = ?2 AND period = ?3 AND slice = ?4 AND part = ?5";
            let mut is_finer = false;
            let values = params![source, block.series, period, group.slice, part];
            self.each(&format!("SELECT {SUMMARY}, items FROM total WHERE {key}"), values, |row| {
                let stored = blob::decode_items(block.series, read_summary(row)?, &row.get::<Vec<u8>>(8)?)?;
                is_finer = stored.summary == block.summary && fineness(block) > fineness(&stored);
                Ok(ControlFlow::Break(()))
            })?;
            if is_finer {
                self.run(
                    &format!("UPDATE total SET items = ?6 WHERE {key}"),
                    params![source, block.series, period, group.slice, part, blob::encode_items(block)],
                )?;
                refined = true;
            }
        }
        if refined {
            self.run(
                &format!("UPDATE sequence SET clock = ?5 WHERE {key}"),
                params![source, device, period, group.slice, blob::encode_clock(group.period, &clock)],
            )?;
        }
        Ok(refined)
    }

    pub(super) fn remove_readings(&self, stored: &StoredSlice) -> Result<()> {
        let Some((earliest, latest)) = stored.times else { return Ok(()) };
        let values = params![stored.source, stored.id, earliest / MILLISECOND - 1, latest / MILLISECOND];
        let within = "source = ?1 AND slice = ?2 AND period BETWEEN ?3 - (SELECT longest_period FROM source WHERE id = ?1) AND ?4";
        self.run(&format!("DELETE FROM total WHERE series IN (SELECT series.id FROM series JOIN device ON device.id = device WHERE source = ?1) AND {within}"), values)?;
        self.run(
            &format!(
                "DELETE FROM sequence WHERE device IN (SELECT id FROM device WHERE source = ?1) AND {within}"
            ),
            values,
        )
        .map(drop)
    }
}

/// Nothing if the two contradict each other.
fn merge_clocks(mut clock: Vec<Stamp>, other: &[Stamp]) -> Option<Vec<Stamp>> {
    clock.extend(other);
    clock.sort_by_key(|stamp| stamp.row);
    clock.dedup();
    clock.windows(2).all(|pair| pair[0].row < pair[1].row && pair[0].time <= pair[1].time).then_some(clock)
}
