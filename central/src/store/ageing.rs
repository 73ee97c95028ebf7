//! Retention: old items become totals, and old totals become hourly and then daily ones.

use std::ops::ControlFlow;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, Time};
use weir_query::source::Group;

use super::scans::Scan;
use super::sql::{Lock, params};
use super::{StoredSlice, Tables};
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
                        self.age_slice(&stored, level)?;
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
        for group in self.groups_of(source, device, HOURLY, hour * MILLISECOND, hour * MILLISECOND)? {
            self.merge_into(source, device, &group, &[(DAY, DAILY)])?;
        }
        Ok(true)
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
        self.run("UPDATE slice SET aged = ? WHERE id = ?", params![level, stored.id]).map(drop)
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
        // An hour that its day cannot take must not be found due again.
        let slice = if group.slice == HOURLY { DAILY - 1 } else { group.slice };
        self.add_group(source, device, &Group { slice, ..group.clone() })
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
        let (scan, mut groups) =
            (Scan { tables: self, source, longest_period, window: earliest..latest + 1 }, Vec::new());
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
