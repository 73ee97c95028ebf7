//! Reading all of the old tables in the order of their keys, and counting what they hold, for a migration.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};

use super::{EncodedBlock, EncodedGroup, SUMMARY_COLUMNS, read_summary};
use crate::database::{Integers, Reader, params};
use crate::repository::readings::keys::start_millis;

pub(crate) struct Tables<'a> {
    pub db: &'a Reader,
    /// What the tables' names end with.
    pub suffix: &'static str,
}

/// What a device's groups are sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupKey {
    pub start_millis: i64,
    pub slice: i64,
}

impl GroupKey {
    /// Returns the key before all the groups whose periods start at this time.
    pub const fn first_at(start_millis: i64) -> Self {
        Self { start_millis, slice: i64::MIN }
    }

    fn is_first(self) -> bool {
        self == Self::first_at(self.start_millis)
    }
}

impl EncodedGroup {
    pub(crate) fn key(&self) -> GroupKey {
        GroupKey { start_millis: start_millis(self.period), slice: self.slice }
    }
}

pub(crate) struct Device<'a> {
    pub source: i64,
    pub id: i64,
    pub series: &'a [i64],
}

/// Successive groups of a device, and the key at which the next page begins.
pub(crate) struct Page {
    pub groups: Vec<EncodedGroup>,
    pub next: GroupKey,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Counts {
    pub groups: u64,
    pub rows: u64,
    pub blocks: u64,
    pub readings: u64,
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { groups, rows, blocks, readings } = self;
        write!(out, "{rows} rows in {groups} groups and {readings} readings in {blocks} blocks")
    }
}

impl<'a> Tables<'a> {
    /// Returns `None` if the store's readings are not in the old tables.
    pub fn of(db: &'a Reader) -> Option<Self> {
        Some(Self { db, suffix: db.v1_suffix()? })
    }

    pub fn count_groups(&self) -> Result<u64> {
        Ok(self.db.first(&format!("SELECT count(*) FROM sequence{}", self.suffix), [])?.unwrap_or(0))
    }

    /// Reads both tables whole, so it also counts any row that no device or group leads to.
    pub fn counts(&self) -> Result<Counts> {
        let count = |table: &str, column: &str| -> Result<(u64, u64)> {
            let sql = format!("SELECT count(*), coalesce(sum({column}), 0) FROM {table}{}", self.suffix);
            self.db.first(&sql, [])?.context("a count has no result")
        };
        let (groups, rows) = count("sequence", "rows")?;
        let (blocks, readings) = count("total", "count")?;
        Ok(Counts { groups, rows, blocks, readings })
    }

    pub fn source_after(&self, source: i64) -> Result<Option<i64>> {
        self.db.first("SELECT id FROM source WHERE id > ? ORDER BY id LIMIT 1", [source])
    }

    pub fn series_by_device(&self, source: i64) -> Result<BTreeMap<i64, Vec<i64>>> {
        let sql = "SELECT device.id, series.id FROM device LEFT JOIN series ON series.device = device.id WHERE source = ?";
        let mut by_device = BTreeMap::<i64, Vec<i64>>::new();
        for (device, series) in self.db.all::<(i64, Option<i64>)>(sql, [source])? {
            by_device.entry(device).or_default().extend(series);
        }
        Ok(by_device)
    }

    /// Returns pairs of the start of a device's first period at or after `from_millis` and the device, for those of the
    /// devices that have such a period.
    pub fn next_periods(&self, source: i64, devices: &[i64], from_millis: i64) -> Result<Vec<(i64, i64)>> {
        let sql = format!(
            "SELECT (SELECT period FROM sequence{} WHERE source = ?1 AND device = listed.id AND period >= ?2
                     ORDER BY period LIMIT 1), id
             FROM device AS listed WHERE id {}",
            self.suffix,
            self.db.in_list("?3")
        );
        let rows: Vec<(Option<i64>, i64)> =
            self.db.all(&sql, params![source, from_millis, Integers(devices)])?;
        Ok(rows.into_iter().filter_map(|(start, device)| Some((start?, device))).collect())
    }

    /// Returns at most `limit` groups from the start of a range of keys, with all their blocks. The page may reach past
    /// the end of the range.
    ///
    /// A page has either whole periods or a part of a single one. Both are plain ranges of the primary keys, so a clock
    /// that has stopped, and put any number of slices in one period, costs no more than another.
    pub fn page(&self, device: &Device<'_>, keys: Range<GroupKey>, limit: u64) -> Result<Page> {
        let Range { start, end } = keys;
        let (range, values, last_millis) = if start.is_first() {
            let last_millis = if end.is_first() { end.start_millis - 1 } else { end.start_millis };
            ("period BETWEEN ? AND ?", [start.start_millis, last_millis], last_millis)
        } else {
            ("period = ? AND slice >= ?", [start.start_millis, start.slice], start.start_millis)
        };
        let sql = format!(
            "SELECT period, length, slice, rows, clock FROM sequence{}
             WHERE source = ? AND device = ? AND {range} ORDER BY period, slice LIMIT ?",
            self.suffix
        );
        let mut groups: Vec<EncodedGroup> =
            self.db.all(&sql, params![device.source, device.id, values[0], values[1], limit])?;
        let mut next = GroupKey::first_at(last_millis + 1);
        if let Some(last) = groups.last().map(EncodedGroup::key).filter(|_| groups.len() as u64 == limit) {
            let in_earlier_periods =
                groups.partition_point(|group| group.key().start_millis < last.start_millis);
            if in_earlier_periods == 0 {
                next = GroupKey { slice: last.slice + 1, ..last };
            } else {
                groups.truncate(in_earlier_periods);
                next = GroupKey::first_at(last.start_millis);
            }
        }
        self.read_blocks(device, &mut groups)?;
        Ok(Page { groups, next })
    }

    /// Gives the groups of a page their blocks, sorted by series and part.
    fn read_blocks(&self, device: &Device<'_>, groups: &mut [EncodedGroup]) -> Result<()> {
        let keys: Vec<GroupKey> = groups.iter().map(EncodedGroup::key).collect();
        let Some((first, last)) = keys.first().zip(keys.last()) else { return Ok(()) };
        let mut range = "period BETWEEN ?3 AND ?4 AND slice BETWEEN ?5 AND ?6";
        let mut slices = [i64::MIN, i64::MAX];
        if first.start_millis == last.start_millis {
            range = "period = ?3 AND period = ?4 AND slice BETWEEN ?5 AND ?6";
            slices = [first.slice, last.slice];
        }
        // With an ORDER BY, PostgreSQL might read all of the source's series rather than sort.
        let sql = format!(
            "SELECT {SUMMARY_COLUMNS}, slice, items, series, part FROM total{} WHERE source = ?1 AND series {} AND {range}",
            self.suffix,
            self.db.in_list("?2")
        );
        let series = Integers(device.series);
        let values =
            params![device.source, series, first.start_millis, last.start_millis, slices[0], slices[1]];
        let mut blocks_by_group: Vec<Vec<(i64, EncodedBlock)>> = keys.iter().map(|_| Vec::new()).collect();
        self.db.each(&sql, values, |row| {
            if let Ok(index) = keys.binary_search(&GroupKey { start_millis: row.get(0)?, slice: row.get(8)? })
            {
                let block =
                    EncodedBlock { series: row.get(10)?, summary: read_summary(row)?, items: row.get(9)? };
                blocks_by_group[index].push((row.get(11)?, block));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for (group, mut blocks) in groups.iter_mut().zip(blocks_by_group) {
            blocks.sort_by_key(|(part, block)| (block.series, *part));
            group.blocks = blocks.into_iter().map(|(_, block)| block).collect();
        }
        Ok(())
    }
}
