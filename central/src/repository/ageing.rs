//! Retention: old items become totals, and old totals become hourly and then daily ones.

use std::ops::ControlFlow;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, Time};
use weir_query::source::Group;

use super::scans::Scan;
use super::sql::{Lock, params};
use super::{SourceRow, StoredSlice, Tables, is_retryable};
use crate::config::Retention;

/// What `slice.aged` says has been done to a slice's readings.
const TOTALS_ONLY: u8 = 1;
pub(super) const ROLLED_UP: u8 = 2;
/// Rolled up, and merged with its neighbours as far as it can be.
pub(super) const COMPACTED: u8 = 3;
/// Merged groups belong to no slice, and have these ids in the place of one.
const HOURLY: i64 = -1;
const DAILY: i64 = -2;

impl Tables {
    /// Does one small piece of what is due. Says whether there was any.
    pub fn age_some(&self, retention: &Retention, now: Time) -> Result<bool> {
        let before =
            |age: Option<weir_cdm::units::Span>| age.map_or(Time::MIN, |age| now.saturating_sub(age.nanos()));
        for (level, before) in [(ROLLED_UP, before(retention.totals)), (TOTALS_ONLY, before(retention.items))]
        {
            for current in 0..level {
                if let Some(stored) =
                    self.slices("aged = ? AND latest < ? LIMIT 1", params![current, before])?.pop()
                {
                    // Ingest may have replaced it before the lock was had.
                    if self.try_lock_source(stored.source)? && self.slice(stored.id)?.is_some() {
                        self.or_keep_detail(stored.source, || self.age_slice(&stored, level))?;
                        self.run("UPDATE slice SET aged = ? WHERE id = ?", params![level, stored.id])?;
                    }
                    return Ok(true);
                }
            }
        }
        let due = "SELECT device, period, source FROM sequence WHERE slice = -1 AND period < ? LIMIT 1";
        let Some((device, hour, source)) = self
            .first::<(i64, i64, i64)>(due, [before(retention.hourly).saturating_sub(HOUR) / MILLISECOND])?
        else {
            return Ok(retention.totals.is_some() && self.compact_some(before(retention.totals), now)?);
        };
        let start = hour * MILLISECOND;
        self.or_keep_detail(source, || {
            let groups = self.groups_of(source, device, HOURLY, start, start)?;
            groups.iter().try_for_each(|group| self.merge_into(source, device, group, &[(DAY, DAILY)]))
        })?;
        self.set_hour_aside(source, device, hour)?;
        Ok(true)
    }

    /// Runs one step of ageing. Readings that it fails on stay as they are, and hold up no others.
    fn or_keep_detail(&self, source: i64, step: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.attempt(step) {
            Err(error) if !is_retryable(&error) => {
                if let Some(SourceRow { gateway, stream, .. }) = self.source(source)? {
                    tracing::error!(
                        "retention passes over some readings of {stream} from {gateway}: {error:#}"
                    );
                }
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Keeps an hour that is still there from being found due again. Its id in the place of a slice's
    /// is lower than any other of that period, as late readings may make the same hour anew.
    fn set_hour_aside(&self, source: i64, device: i64, hour: i64) -> Result<()> {
        let sql = "SELECT min(slice) FROM sequence WHERE source = ? AND device = ? AND period = ?";
        let Some((Some(lowest),)) = self.first::<(Option<i64>,)>(sql, [source, device, hour])? else {
            return Ok(());
        };
        let values = [lowest.min(DAILY) - 1, source, device, hour, HOURLY];
        self.run("UPDATE total SET slice = ? WHERE source = ? AND series IN (SELECT id FROM series WHERE device = ?) AND period = ? AND slice = ?", values)?;
        self.run(
            "UPDATE sequence SET slice = ? WHERE source = ? AND device = ? AND period = ? AND slice = ?",
            values,
        )
        .map(drop)
    }

    pub(super) fn try_lock_source(&self, source: i64) -> Result<bool> {
        self.source(source)?.map_or(Ok(true), |source| self.try_lock(Lock::gateway(&source.gateway)))
    }

    fn age_slice(&self, stored: &StoredSlice, level: u8) -> Result<()> {
        let (earliest, latest) = stored.times.unwrap_or_default();
        for (device,) in self.all("SELECT id FROM device WHERE source = ?", [stored.source])? {
            for mut group in self.groups_of(stored.source, device, stored.id, earliest, latest)? {
                weir_query::age(&mut group);
                self.merge_into(
                    stored.source,
                    device,
                    &group,
                    if level == ROLLED_UP { &[(HOUR, HOURLY), (DAY, DAILY)] } else { &[] },
                )?;
            }
        }
        Ok(())
    }

    /// Moves a group into the first of the longer periods that holds it whole. If none does, it
    /// stays a group of its own.
    fn merge_into(&self, source: i64, device: i64, group: &Group, targets: &[(i64, i64)]) -> Result<()> {
        self.remove_group(source, device, group)?;
        for &(length, slice) in targets {
            let period = Period { start: time::floor(group.period.start, length), length };
            // The first and last hour and day that a time can be in reach out of its range.
            if period.start % length != 0 || period.start.checked_add(length).is_none() {
                continue;
            }
            let mut groups = self.groups_of(source, device, slice, period.start, period.start)?;
            groups.push(group.clone());
            if let Some(merged) = weir_query::roll_up(&groups, period) {
                let merged = Group { slice, ..merged };
                self.remove_group(source, device, &merged)?;
                self.note_period(source, length)?;
                return self.add_group(source, device, &merged);
            }
        }
        self.add_group(source, device, group)
    }

    /// A slice's groups that hold any time from `earliest` to `latest`, with all their blocks.
    fn groups_of(
        &self,
        source: i64,
        device: i64,
        slice: i64,
        earliest: Time,
        latest: Time,
    ) -> Result<Vec<Group>> {
        let series: Vec<i64> = self
            .all("SELECT id FROM series WHERE device = ? ORDER BY id", [device])?
            .into_iter()
            .map(|(id,)| id)
            .collect();
        let longest_period = self
            .first("SELECT longest_period FROM source WHERE id = ?", [source])?
            .map_or(0, |(length,)| length);
        let (scan, mut groups) = (
            Scan { tables: self, source, longest_period, window: earliest..latest.saturating_add(1) },
            Vec::new(),
        );
        scan.groups(device, &series, Some(slice), &mut |group| {
            groups.push(group);
            ControlFlow::Continue(())
        })?;
        Ok(groups)
    }

    fn remove_group(&self, source: i64, device: i64, group: &Group) -> Result<()> {
        let key = params![source, device, group.period.start / MILLISECOND, group.slice];
        self.run("DELETE FROM total WHERE source = ? AND series IN (SELECT id FROM series WHERE device = ?) AND period = ? AND slice = ?", key)?;
        self.run("DELETE FROM sequence WHERE source = ? AND device = ? AND period = ? AND slice = ?", key)
            .map(drop)
    }
}
