//! Selection (Definition 3 of "Processing Distributed Compound-Data Streams"): which of a sheet's
//! rows count, in which group, and how surely.

use std::ops::Range;

use weir_cdm::frame::{Kind, Period};
use weir_cdm::time::Time;

use super::Context;
use super::keys::{self, Keys};
use super::sheet::{Sheet, Stretch};
use crate::aggregate::portion::Volume;
use crate::bucket::Bucketing;
use crate::error::Result;
use crate::expr::{Expr, all_hold};
use crate::interval::Interval;
use crate::plan::{ALL_TIME, Side};
use crate::value::{Part, Value};

/// Successive rows that lie in one item of every measure. Rows that may belong to several groups
/// are in a run of each.
#[derive(Clone)]
pub struct Run {
    pub rows: Range<u32>,
    /// The times of those rows that do belong to the group, both ends included.
    pub times: (Time, Time),
    /// None if the filter rejects the rows.
    pub group: Option<usize>,
    pub volume: Volume,
}

/// Selects the rows of one member.
pub struct Selector<'a> {
    context: Context<'a>,
    side: &'a Side,
    window: Range<Time>,
    bucketing: Option<&'a Bucketing>,
    /// The latest bucket, and its group if the bucket alone decides that.
    bucket: Range<Time>,
    group: Option<usize>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(context: Context<'a>, side: &'a Side) -> Self {
        let bucketing = side.bucket.as_ref().map(|(_, bucketing)| bucketing);
        Self { context, side, window: side.window.clone(), bucketing, bucket: 0..0, group: None }
    }

    /// Takes no notice of the window, and puts all time in one bucket.
    pub(super) fn timeless(context: Context<'a>, side: &'a Side) -> Self {
        Self { window: ALL_TIME, bucketing: None, ..Self::new(context, side) }
    }

    fn enter_bucket(&mut self, time: Time) {
        if !self.bucket.contains(&time) {
            self.bucket = self.bucketing.map_or(ALL_TIME, |bucketing| bucketing.around(time));
            self.group = None;
        }
    }

    /// Whether a period lies wholly in the window and in one bucket, which becomes the latest.
    pub fn holds_whole(&mut self, period: Period) -> bool {
        let end = period.start.saturating_add(period.length);
        self.enter_bucket(period.start);
        self.window.start <= period.start && end <= self.window.end && end <= self.bucket.end
    }

    /// The group of the latest bucket, where no other key varies.
    pub fn group(&mut self, slots: &[Value], keys: &mut Keys) -> Result<usize> {
        if let Some(group) = self.group {
            return Ok(group);
        }
        let plan = self.context.plan;
        let parts =
            self.side.keys.iter().enumerate().map(|(position, key)| match self.bucket_part(position) {
                Some(part) => Ok(part),
                None => keys::only_part(plan, &plan.keys[*key], slots),
            });
        let group = keys.intern(parts.collect::<Result<_>>()?, self.context.meter)?;
        Ok(*self.group.insert(group))
    }

    fn bucket_part(&self, position: usize) -> Option<Part> {
        let is_bucket = self.side.bucket.as_ref().is_some_and(|(bucket, _)| *bucket == position);
        is_bucket.then(|| Part::Number(self.bucket.start.into()))
    }

    /// Every group that the row in `slots` may belong to.
    fn groups(&self, sheet: &Sheet<'_>, slots: &[Value], keys: &mut Keys) -> Result<Vec<usize>> {
        let Context { plan, meter, .. } = self.context;
        let mut combinations = vec![Vec::new()];
        for (position, key) in self.side.keys.iter().map(|key| &plan.keys[*key]).enumerate() {
            let parts = match self.bucket_part(position) {
                Some(part) => vec![part],
                None => keys::parts(plan, key, slots)
                    .or_else(|error| either_flag(sheet, key, slots).ok_or(error))?,
            };
            meter.check_rows(combinations.len().saturating_mul(parts.len()))?;
            combinations = (combinations.iter())
                .flat_map(|key| parts.iter().map(move |part| [&key[..], std::slice::from_ref(part)].concat()))
                .collect();
        }
        combinations.into_iter().map(|key| keys.intern(key, meter)).collect()
    }

    /// In the order of rows.
    pub fn runs(&mut self, sheet: &Sheet<'_>, slots: &mut [Value], keys: &mut Keys) -> Result<Vec<Run>> {
        let (mut runs, mut row) = (Vec::new(), 0);
        while row < sheet.group.rows {
            let stretch = sheet.stretch(row);
            let rows = row..stretch.end.max(row + 1);
            let (mut from, last) =
                (stretch.times.0.max(self.window.start), stretch.times.1.min(self.window.end - 1));
            if from <= last && !self.side.deciding.is_empty() {
                sheet.load(row, true, slots);
            }
            row = rows.end;
            while from <= last {
                self.context.meter.step()?;
                self.enter_bucket(from);
                let times = (from, last.min(self.bucket.end - 1));
                let volume = share(&stretch, rows.len() as u32, times);
                self.judge(
                    sheet,
                    Run { rows: rows.clone(), times, group: None, volume },
                    slots,
                    keys,
                    &mut runs,
                )?;
                from = times.1 + 1;
            }
            self.context.meter.check_room(size_of_val(&runs[..]))?;
        }
        Ok(runs)
    }

    fn judge(
        &mut self,
        sheet: &Sheet<'_>,
        run: Run,
        slots: &mut [Value],
        keys: &mut Keys,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        if let Some(time) = self.side.time.filter(|_| self.side.keys_vary || !self.side.row_filter.is_empty())
        {
            slots[time] = Interval::of_times(run.times.0, run.times.1).into();
        }
        let truth = all_hold(&self.side.row_filter, slots);
        let volume = run.volume.doubted_if(!truth.is_certain());
        if !truth.yes {
            runs.push(run);
        } else if self.side.keys_vary {
            let groups = self.groups(sheet, slots, keys)?;
            let volume = match groups.len() {
                1 => volume,
                many => Volume { sure: 0, maybe: volume.most(), expected: volume.mean() / many as f64 },
            };
            runs.extend(groups.into_iter().map(|group| Run { group: Some(group), volume, ..run.clone() }));
        } else {
            runs.push(Run { group: Some(self.group(slots, keys)?), volume, ..run });
        }
        Ok(())
    }
}

/// Drops the rejected runs, and brings those of each group together.
pub fn by_group(runs: &mut Vec<Run>) -> impl Iterator<Item = (usize, &[Run])> {
    runs.retain(|run| run.group.is_some());
    runs.sort_by_key(|run| run.group);
    runs.chunk_by(|left, right| left.group == right.group).filter_map(|runs| Some((runs[0].group?, runs)))
}

/// How many of `count` rows of a stretch lie within `times`.
fn share(stretch: &Stretch, count: u32, times: (Time, Time)) -> Volume {
    if times == stretch.times {
        return Volume::exactly(count);
    }
    // The paper shares an item out by time. Its two stamped ends are counted on their own.
    let (first, last) = stretch.times;
    let covered = (times.1.saturating_add(1).min(last) - times.0) as f64 / (last - first) as f64;
    let stamped = f64::from(u8::from(times.0 == first) + u8::from(times.1 == last));
    let unstamped = f64::from(stretch.unstamped.max(1));
    let chance = (((unstamped + 2.0) * covered - stamped) / unstamped).clamp(0.0, 1.0);
    Volume { sure: 0, maybe: count.into(), expected: f64::from(count) * chance }
}

/// A flag known to lie from 0 to 1 is one of the two.
fn either_flag(sheet: &Sheet<'_>, key: &Expr, slots: &[Value]) -> Option<Vec<Part>> {
    let Expr::Slot(slot) = key else { return None };
    let flags = [0_i64, 1].map(|flag| Part::Number(flag.into()));
    (sheet.column(*slot)?.blocks.iter().all(|block| block.kind == Kind::Flag))
        .then(|| flags.into_iter().chain(slots[*slot].nullable.then_some(Part::Null)).collect())
}
