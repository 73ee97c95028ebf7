//! Applies the time window, WHERE and GROUP BY to a *stored group*, which is one device's rows in one period.
//! This is selection in "Processing Distributed Compound-Data Streams".
//!
//! Successive readings are stored merged into *items* that keep a range of values, and only *stamped* rows keep
//! their time. A row may therefore only possibly pass the filter, or belong to one of several groups. The result
//! is a list of [`RowRun`]s, each with a [`Volume`]: how many of its rows certainly count, and how many more may.
//! A plain "group" is one of GROUP BY, except in `view.group`.

use std::ops::Range;

use weir_cdm::frame::{Kind, Period};
use weir_cdm::time::Time;

use super::Context;
use super::group_view::{GroupView, TimedRows};
use super::keys::{self, Keys};
use crate::aggregate::portion::Volume;
use crate::bucket::Bucketing;
use crate::error::Result;
use crate::expr::{Expr, all_hold};
use crate::interval::Interval;
use crate::plan::{ALL_TIME, Side};
use crate::time_bounds::TimeBounds;
use crate::value::{Scalar, Value};

/// Successive rows that lie in one item of every measure. Rows that may belong to several groups
/// are in a run of each.
#[derive(Clone)]
pub struct RowRun {
    pub rows: Range<u32>,
    /// Bounds on the times of those of the rows that belong to the group.
    pub times: TimeBounds,
    /// The number of the query's group, or `None` if the filter rejects the rows.
    pub group: Option<usize>,
    /// How many of the rows belong to the group.
    pub volume: Volume,
}

/// Selects the rows of one member, which is a device with its joined static rows.
pub struct Selector<'a> {
    context: Context<'a>,
    side: &'a Side,
    window: Range<Time>,
    bucketing: Option<&'a Bucketing>,
    /// The current bucket of time.
    bucket: Range<Time>,
    /// The group of the current bucket, once it is known and if no other key varies.
    group: Option<usize>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(context: Context<'a>, side: &'a Side) -> Self {
        let bucketing = side.bucket.as_ref().map(|(_, bucketing)| bucketing);
        Self { context, side, window: side.window.clone(), bucketing, bucket: 0..0, group: None }
    }

    /// Returns a selector that ignores the window, and puts all time in one bucket.
    pub(super) fn timeless(context: Context<'a>, side: &'a Side) -> Self {
        Self { window: ALL_TIME, bucketing: None, ..Self::new(context, side) }
    }

    fn enter_bucket(&mut self, time: Time) {
        if !self.bucket.contains(&time) {
            self.bucket = self.bucketing.map_or(ALL_TIME, |bucketing| bucketing.around(time));
            self.group = None;
        }
    }

    /// Returns whether a period lies wholly in the window and in one bucket. The bucket of the period's start
    /// becomes the current one.
    pub fn holds_whole(&mut self, period: Period) -> bool {
        let end = period.start.saturating_add(period.length);
        self.enter_bucket(period.start);
        self.window.start <= period.start && end <= self.window.end && end <= self.bucket.end
    }

    /// Returns the group of the current bucket. No other key may vary between the member's rows.
    pub fn group(&mut self, slots: &[Value], keys: &mut Keys) -> Result<usize> {
        if let Some(group) = self.group {
            return Ok(group);
        }
        let plan = self.context.plan;
        let scalars =
            self.side.keys.iter().enumerate().map(|(position, key)| match self.bucket_scalar(position) {
                Some(scalar) => Ok(scalar),
                None => keys::only_scalar(plan, &plan.keys[*key], slots),
            });
        let group = keys.intern(scalars.collect::<Result<_>>()?, self.context.meter)?;
        Ok(*self.group.insert(group))
    }

    fn bucket_scalar(&self, position: usize) -> Option<Scalar> {
        let is_bucket = self.side.bucket.as_ref().is_some_and(|(bucket, _)| *bucket == position);
        is_bucket.then(|| Scalar::Number(self.bucket.start.into()))
    }

    /// Returns every group that the row in `slots` may belong to.
    fn groups(&self, view: &GroupView<'_>, slots: &[Value], keys: &mut Keys) -> Result<Vec<usize>> {
        let Context { plan, meter, .. } = self.context;
        let mut combinations = vec![Vec::new()];
        for (position, key) in self.side.keys.iter().map(|key| &plan.keys[*key]).enumerate() {
            let scalars = match self.bucket_scalar(position) {
                Some(scalar) => vec![scalar],
                None => keys::scalars(plan, key, slots)
                    .or_else(|error| either_flag(view, key, slots).ok_or(error))?,
            };
            meter.check_rows(combinations.len().saturating_mul(scalars.len()))?;
            combinations = (combinations.iter())
                .flat_map(|key| {
                    scalars.iter().map(move |scalar| [&key[..], std::slice::from_ref(scalar)].concat())
                })
                .collect();
        }
        combinations.into_iter().map(|key| keys.intern(key, meter)).collect()
    }

    /// Divides the rows that may lie in the window into runs, in the order of the rows.
    pub fn runs(
        &mut self,
        view: &GroupView<'_>,
        slots: &mut [Value],
        keys: &mut Keys,
    ) -> Result<Vec<RowRun>> {
        let mut runs = Vec::new();
        let mut row = 0;
        while row < view.group.rows {
            let stretch = view.stretch(row);
            let rows = row..stretch.end.max(row + 1);
            let mut from = stretch.times.first.max(self.window.start);
            let last = stretch.times.last.min(self.window.end - 1);
            // Measures matter here only if some are `deciding`, that is, read by the filter or the keys.
            if from <= last && !self.side.deciding.is_empty() {
                let for_comparison = true;
                view.load(row, for_comparison, slots);
            }
            row = rows.end;
            while from <= last {
                self.context.meter.step()?;
                self.enter_bucket(from);
                let times = TimeBounds { first: from, last: last.min(self.bucket.end - 1) };
                let volume = volume_within(&stretch, rows.len() as u32, times);
                self.classify(
                    view,
                    RowRun { rows: rows.clone(), times, group: None, volume },
                    slots,
                    keys,
                    &mut runs,
                )?;
                from = times.last + 1;
            }
            self.context.meter.check_room(size_of_val(&runs[..]))?;
        }
        Ok(runs)
    }

    /// Tests the filter on a run, and appends it to `runs`: once for each group that it may belong to, or
    /// without a group if it is rejected.
    fn classify(
        &mut self,
        view: &GroupView<'_>,
        run: RowRun,
        slots: &mut [Value],
        keys: &mut Keys,
        runs: &mut Vec<RowRun>,
    ) -> Result<()> {
        if let Some(time) = self.side.time.filter(|_| self.side.keys_vary || !self.side.row_filter.is_empty())
        {
            slots[time] = Interval::of_times(run.times).into();
        }
        let truth = all_hold(&self.side.row_filter, slots);
        let volume = run.volume.doubted_if(!truth.is_certain());
        if !truth.yes {
            runs.push(run);
        } else if self.side.keys_vary {
            let groups = self.groups(view, slots, keys)?;
            let volume = match groups.len() {
                1 => volume,
                many => Volume { sure: 0, maybe: volume.most(), expected: volume.mean() / many as f64 },
            };
            runs.extend(groups.into_iter().map(|group| RowRun { group: Some(group), volume, ..run.clone() }));
        } else {
            runs.push(RowRun { group: Some(self.group(slots, keys)?), volume, ..run });
        }
        Ok(())
    }
}

/// Drops the rejected runs, and brings those of each group together.
pub fn by_group(runs: &mut Vec<RowRun>) -> impl Iterator<Item = (usize, &[RowRun])> {
    runs.retain(|run| run.group.is_some());
    runs.sort_by_key(|run| run.group);
    runs.chunk_by(|left, right| left.group == right.group).filter_map(|runs| Some((runs[0].group?, runs)))
}

/// Returns how many of `count` rows of `stretch` lie within `times`.
fn volume_within(stretch: &TimedRows, count: u32, times: TimeBounds) -> Volume {
    if times == stretch.times {
        return Volume::exactly(count);
    }
    // The estimate shares the rows out in proportion to time. The two stamped ends are counted on their own.
    let TimeBounds { first, last } = stretch.times;
    let covered = (times.last.saturating_add(1).min(last) - times.first) as f64 / (last - first) as f64;
    let mut stamped = 0.0;
    if times.first == first {
        stamped += 1.0;
    }
    if times.last == last {
        stamped += 1.0;
    }
    let unstamped = f64::from(stretch.unstamped.max(1));
    let chance = (((unstamped + 2.0) * covered - stamped) / unstamped).clamp(0.0, 1.0);
    Volume { sure: 0, maybe: count.into(), expected: f64::from(count) * chance }
}

/// Returns the keys 0 and 1, and NULL if that is possible, for a key that is a flag. A flag's band from 0 to
/// 1 holds only those two values. Returns `None` for any other key.
fn either_flag(view: &GroupView<'_>, key: &Expr, slots: &[Value]) -> Option<Vec<Scalar>> {
    let Expr::Slot(slot) = key else { return None };
    let flags = [0_i64, 1].map(|flag| Scalar::Number(flag.into()));
    (view.column(*slot)?.blocks.iter().all(|block| block.kind == Kind::Flag))
        .then(|| flags.into_iter().chain(slots[*slot].nullable.then_some(Scalar::Null)).collect())
}
