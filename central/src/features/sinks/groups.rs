//! Reads the groups that a batch is made of, and the other groups of their periods. A *group* is one device's rows in
//! one period of one slice.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{StoredGroup, TimedGroup};

use super::readings::{DeviceGroup, EarlierRows};
use super::record::{Origin, Record};
use super::totals::PeriodTotals;
use crate::database::Reader;
use crate::model::StoredSlice;
use crate::repository::readings::{Selection, by_source};
use crate::repository::sinks;

/// Returns the groups of slices, in the order of the slices and then by period and device.
pub(super) fn read_groups(db: &Reader, slices: &[StoredSlice]) -> Result<Vec<DeviceGroup>> {
    let mut groups = Vec::new();
    let Some(selection) = Selection::of_slices(db, slices)? else { return Ok(groups) };
    let indexes: HashMap<i64, usize> =
        slices.iter().enumerate().map(|(index, stored)| (stored.id, index)).collect();
    let is_wanted = |slice| indexes.contains_key(&slice);
    by_source::visit_groups(db, &selection, is_wanted, |device, timed| {
        let place = slices[indexes[&timed.group.slice]].slice.into();
        groups.push(DeviceGroup { device, place, timed })
    })?;
    groups.sort_by_key(|DeviceGroup { device, timed, .. }| {
        (indexes[&timed.group.slice], timed.group.period.start, *device)
    });
    Ok(groups)
}

/// Returns selections of all the groups of a source that have the periods of these groups.
fn same_periods(source: i64, groups: &[DeviceGroup]) -> Vec<Selection> {
    let mut periods: Vec<Period> = groups.iter().map(|group| group.timed.group.period).collect();
    periods.sort_unstable();
    periods.dedup_by_key(|period| period.start);
    // A sparse stream skips periods, and one selection for each would decode the same segment many times.
    let is_near =
        |one: &Period, next: &Period| next.start.abs_diff(one.start) / 64 <= one.length.unsigned_abs();
    let selection = |near: &[Period]| Selection {
        source,
        starts_millis: near[0].start / MILLISECOND..=near[near.len() - 1].start / MILLISECOND,
        slices: 0..=i64::MAX,
    };
    periods.chunk_by(is_near).map(selection).collect()
}

/// Counts the rows that slices with lower ids have in the same periods as these groups, and within their times.
pub(super) fn earlier_rows(db: &Reader, source: i64, groups: &[DeviceGroup]) -> Result<EarlierRows> {
    let ends = |group: &StoredGroup| Some(group.clock.first()?.time..=group.clock.last()?.time);
    let mut by_period = BTreeMap::<(Time, i64), Vec<_>>::new();
    for DeviceGroup { device, timed, .. } in groups {
        let own = ends(&timed.group).map(|times| (timed.group.slice, times));
        by_period.entry((timed.group.period.start, *device)).or_default().extend(own);
    }
    let mut earlier = EarlierRows::new();
    for selection in same_periods(source, groups) {
        let count = |device, other: TimedGroup| {
            let Some(other_times) = ends(&other.group) else { return };
            for (slice, times) in by_period.get(&(other.group.period.start, device)).into_iter().flatten() {
                if other.group.slice < *slice
                    && other_times.start() <= times.end()
                    && times.start() <= other_times.end()
                {
                    for row in other.reading_rows(&[]).filter(|row| times.contains(&row.time)) {
                        *earlier.entry((*slice, device, row.time)).or_default() += 1;
                    }
                }
            }
        };
        by_source::visit_groups(db, &selection, |_| true, count)?;
    }
    Ok(earlier)
}

/// Leaves out the periods whose earlier readings retention has merged into hours. Their totals would be only a part.
/// Returns the number of rows that it has left out.
pub(super) fn drop_rolled_up_periods(db: &Reader, source: i64, groups: &mut Vec<DeviceGroup>) -> Result<u64> {
    let times = |period: &Period| period.start..period.start.saturating_add(period.length);
    let mut periods: BTreeSet<Period> = groups.iter().map(|group| group.timed.group.period).collect();
    let start = periods.first().map_or(0, |period| period.start);
    if !sinks::has_rolled_up(db, source, start..Time::MAX)? {
        return Ok(0);
    }
    for period in periods.clone() {
        if sinks::has_rolled_up(db, source, times(&period))? {
            periods.remove(&period);
        }
    }
    let dropped = groups.extract_if(.., |group| !periods.contains(&group.timed.group.period));
    Ok(dropped.map(|group| u64::from(group.timed.group.rows)).sum())
}

/// Returns the whole totals of each period that the groups have readings in.
pub(super) fn totals(db: &Reader, origin: &Origin<'_>, groups: &[DeviceGroup]) -> Result<Vec<Record>> {
    let mut totals = PeriodTotals::new(groups.iter().map(|group| (group.timed.group.period, group.device)));
    for selection in same_periods(origin.source.id, groups) {
        by_source::visit_groups(db, &selection, |_| true, |device, timed| totals.add(device, &timed.group))?;
    }
    totals.into_records(origin)
}
