//! Totals, items and times: writing them, refining them and scanning them.

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Row, params};
use weir_cdm::frame::{Period, Stamp, Total};
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{Block, Group, Summary, Visitor};

use super::{StoredSlice, Tables, blob};

const SUMMARY: &str = "period, length, exponent, rounded, count, sum, min, max";

fn wide(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| Value::Text(number.to_string()), Value::Integer)
}

fn read_wide(row: &Row, column: usize) -> Result<i128> {
    match row.get_ref(column)? {
        ValueRef::Integer(number) => Ok(number.into()),
        other => other.as_str()?.parse().context("a total in the store is damaged"),
    }
}

fn read_period(row: &Row) -> Result<Period> {
    Ok(Period {
        start: row.get::<_, i64>(0)?.saturating_mul(MILLISECOND),
        length: row.get::<_, i64>(1)?.saturating_mul(MILLISECOND),
    })
}

/// From a row that begins with [`SUMMARY`].
fn read_summary(row: &Row) -> Result<Summary> {
    let total = Total {
        count: row.get(4)?,
        sum: read_wide(row, 5)?,
        min: read_wide(row, 6)?,
        max: read_wide(row, 7)?,
    };
    Ok(Summary { period: read_period(row)?, exponent: row.get(2)?, rounded: row.get(3)?, total })
}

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
    pub fn add_group(&self, device: i64, group: &Group) -> Result<()> {
        let (period, length) = (group.period.start / MILLISECOND, group.period.length / MILLISECOND);
        self.run(
            "INSERT INTO sequence VALUES (?, ?, ?, ?, ?, ?)",
            params![
                device,
                period,
                group.slice,
                length,
                group.rows,
                blob::encode_clock(group.period, &group.clock)
            ],
        )?;
        let mut insert =
            self.0.prepare_cached("INSERT INTO total VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for (part, block) in parts(&group.blocks) {
            let Summary { exponent, rounded, total, .. } = block.summary;
            insert.execute(params![
                block.series,
                period,
                group.slice,
                part,
                length,
                exponent,
                rounded,
                total.count,
                wide(total.sum),
                wide(total.min),
                wide(total.max),
                blob::encode_items(block)
            ])?;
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
    pub fn refine_group(&self, device: i64, group: &Group) -> Result<bool> {
        let (period, length) = (group.period.start / MILLISECOND, group.period.length / MILLISECOND);
        let key = "device = ?1 AND period = ?2 AND slice = ?3";
        let stored = self.first::<(Vec<u8>,)>(
            &format!("SELECT clock FROM sequence WHERE {key} AND length = ?4 AND rows = ?5"),
            params![device, period, group.slice, length, group.rows],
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
            let key = "series = ?1 AND period = ?2 AND slice = ?3 AND part = ?4";
            let mut find =
                self.0.prepare_cached(&format!("SELECT {SUMMARY}, items FROM total WHERE {key}"))?;
            let mut rows = find.query(params![block.series, period, group.slice, part])?;
            let Some(row) = rows.next()? else { continue };
            let stored = blob::decode_items(block.series, read_summary(row)?, row.get_ref(8)?.as_blob()?)?;
            if stored.summary == block.summary && fineness(block) > fineness(&stored) {
                self.run(
                    &format!("UPDATE total SET items = ?5 WHERE {key}"),
                    params![block.series, period, group.slice, part, blob::encode_items(block)],
                )?;
                refined = true;
            }
        }
        if refined {
            self.run(
                &format!("UPDATE sequence SET clock = ?4 WHERE {key}"),
                params![device, period, group.slice, blob::encode_clock(group.period, &clock)],
            )?;
        }
        Ok(refined)
    }

    pub(super) fn remove_readings(&self, stored: &StoredSlice) -> Result<()> {
        let Some((earliest, latest)) = stored.times else { return Ok(()) };
        let values = params![stored.source, stored.id, earliest / MILLISECOND - 1, latest / MILLISECOND];
        let within =
            "slice = ?2 AND period BETWEEN ?3 - (SELECT longest_period FROM source WHERE id = ?1) AND ?4";
        self.run(&format!("DELETE FROM total WHERE series IN (SELECT series.id FROM series JOIN device ON device.id = device WHERE source = ?1) AND {within}"), values)?;
        self.run(
            &format!(
                "DELETE FROM sequence WHERE device IN (SELECT id FROM device WHERE source = ?1) AND {within}"
            ),
            values,
        )
        .map(drop)
    }

    /// Visits the rows of `select` whose period overlaps the window, in the order of the table's key.
    fn scan(
        &self,
        select: &str,
        id: i64,
        longest_period: i64,
        window: &Range<Time>,
        mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if window.is_empty() {
            return Ok(());
        }
        let (first, last) = (window.start.div_euclid(MILLISECOND), (window.end - 1).div_euclid(MILLISECOND));
        let mut statement = self.0.prepare_cached(&format!(
            "{select} = ?1 AND period > ?2 AND period <= ?3 AND period + length > ?4 ORDER BY period, slice"
        ))?;
        let mut rows = statement.query([id, first - longest_period, last, first])?;
        while let Some(row) = rows.next()?
            && visit(row)?.is_continue()
        {}
        Ok(())
    }

    pub(super) fn scan_totals(
        &self,
        series: i64,
        longest_period: i64,
        window: &Range<Time>,
        visit: Visitor<'_, Summary>,
    ) -> Result<()> {
        self.scan(
            &format!("SELECT {SUMMARY} FROM total WHERE series"),
            series,
            longest_period,
            window,
            |row| Ok(visit(read_summary(row)?)),
        )
    }

    pub(super) fn scan_row_counts(
        &self,
        device: i64,
        longest_period: i64,
        window: &Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<()> {
        self.scan(
            "SELECT period, length, rows FROM sequence WHERE device",
            device,
            longest_period,
            window,
            |row| Ok(visit((read_period(row)?, row.get(2)?))),
        )
    }

    pub(super) fn scan_groups(
        &self,
        device: i64,
        series: &[i64],
        only_slice: Option<i64>,
        longest_period: i64,
        window: &Range<Time>,
        visit: Visitor<'_, Group>,
    ) -> Result<()> {
        let mut find = self.0.prepare_cached(&format!(
            "SELECT {SUMMARY}, items FROM total WHERE series = ? AND period = ? AND slice = ? ORDER BY part"
        ))?;
        self.scan(
            "SELECT period, length, slice, rows, clock FROM sequence WHERE device",
            device,
            longest_period,
            window,
            |row| {
                let (period, slice) = (read_period(row)?, row.get(2)?);
                if only_slice.is_some_and(|only| only != slice) {
                    return Ok(ControlFlow::Continue(()));
                }
                let mut blocks = Vec::new();
                for &series in series {
                    let mut found = find.query([series, period.start / MILLISECOND, slice])?;
                    while let Some(block) = found.next()? {
                        blocks.push(blob::decode_items(
                            series,
                            read_summary(block)?,
                            block.get_ref(8)?.as_blob()?,
                        )?);
                    }
                }
                Ok(visit(Group {
                    slice,
                    period,
                    rows: row.get(3)?,
                    clock: blob::decode_clock(period, row.get_ref(4)?.as_blob()?)?,
                    blocks,
                }))
            },
        )
    }
}

/// Nothing if the two contradict each other.
fn merge_clocks(mut clock: Vec<Stamp>, other: &[Stamp]) -> Option<Vec<Stamp>> {
    clock.extend(other);
    clock.sort_by_key(|stamp| stamp.row);
    clock.dedup();
    clock.windows(2).all(|pair| pair[0].row < pair[1].row && pair[0].time <= pair[1].time).then_some(clock)
}
