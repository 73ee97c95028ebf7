//! Applies the time window, WHERE and GROUP BY to a *stored group*, which is one device's rows in one period.
//! This is selection in "Processing Distributed Compound-Data Streams".
//!
//! Successive readings are stored merged into *items* that keep a range of values, and only *stamped* rows keep
//! their time exactly. A row may therefore only possibly pass the filter, or belong to one of several groups. Rows
//! whose spacing is known are divided at each edge in time, so that only those near it are in doubt. The result
//! is a list of [`RowRun`]s, each with a [`Volume`]: how many of its rows certainly count, and how many more may.
//! A plain "group" is one of GROUP BY, except in `view.group`.

use std::ops::Range;

use weir_cdm::frame::Kind;
use weir_cdm::time::Time;

use super::Context;
use super::group_view::{GroupView, Stretch};
use super::keys::{self, Keys};
use super::timed_rows::{Spacing, TimedRows};
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::expr::{Expr, Op, all_hold};
use crate::interval::Interval;
use crate::plan::{ALL_TIME, Plan, Side, TimeBuckets};
use crate::time_bounds::TimeBounds;
use crate::value::{Scalar, Value};

/// Successive rows that lie in one item of every measure. Rows that may belong to several groups
/// are in a run of each.
#[derive(Clone)]
pub struct RowRun {
    pub rows: Range<u32>,
    /// Bounds on the times of those of the rows that belong to the group.
    pub times: TimeBounds,
    /// What is known of the times of single rows.
    pub spacing: Option<Spacing>,
    /// The number of the query's group, or `None` if the filter rejects the rows.
    pub group: Option<usize>,
    /// How many of the rows belong to the group. Either all of them certainly do, or none does.
    pub volume: Volume,
}

impl RowRun {
    /// Returns the rows with bounds on their times, which hold for those that belong to the group.
    pub fn timed(&self) -> TimedRows {
        TimedRows { rows: self.rows.clone(), times: self.times, spacing: self.spacing }
    }
}

/// Selects the rows of one member, which is a device with its joined static rows.
pub struct Selector<'a> {
    context: Context<'a>,
    side: &'a Side,
    window: Range<Time>,
    buckets: Option<&'a TimeBuckets>,
    /// The comparisons and steps in the filter and the keys that depend on time alone. Each has edges in time,
    /// as the window and `buckets` do, but those are found by trying.
    time_terms: Vec<&'a Expr>,
    /// The current bucket of time.
    bucket: Range<Time>,
    /// Whether the current bucket passes the conditions that are constant within it.
    is_selected: bool,
    /// The values of the keys that are constant within the current bucket, once they are known.
    bucket_keys: Option<Vec<Scalar>>,
    /// The group of the current bucket, once it is known and if no other key varies.
    group: Option<usize>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(context: Context<'a>, side: &'a Side) -> Self {
        let mut time_terms = Vec::new();
        let keys =
            side.keys.iter().enumerate().filter(|(position, _)| !side.bucket_keys().contains(position));
        for expr in side.row_filter.iter().chain(keys.map(|(_, key)| &context.plan.keys[*key])) {
            find_time_terms(context.plan, expr, &mut time_terms);
        }
        Self {
            context,
            side,
            window: side.window.clone(),
            buckets: side.bucket.as_ref(),
            time_terms,
            bucket: 0..0,
            is_selected: true,
            bucket_keys: None,
            group: None,
        }
    }

    /// Returns a selector that ignores the window and the buckets. The keys of the buckets are NULL.
    pub(super) fn timeless(context: Context<'a>, side: &'a Side) -> Self {
        Self { window: ALL_TIME, buckets: None, ..Self::new(context, side) }
    }

    fn set_bucket(&mut self, bucket: Range<Time>) {
        self.is_selected = self.buckets.is_none_or(|buckets| buckets.selects(bucket.start));
        self.bucket = bucket;
        self.bucket_keys = None;
        self.group = None;
    }

    /// Makes the bucket of the first of the times the current one. It takes in the next buckets, up to the last of
    /// the times, for as long as they are alike, so that a row near such an edge is not in doubt.
    fn enter_bucket(&mut self, times: TimeBounds) -> Result<()> {
        if !self.bucket.contains(&times.first) {
            self.set_bucket(self.buckets.map_or(ALL_TIME, |buckets| buckets.around(times.first)));
        }
        while let Some(buckets) = self.buckets
            && self.bucket.end <= times.last
            && buckets.are_alike(times.first, self.bucket.end)
        {
            self.context.meter.step()?;
            self.bucket.end = buckets.around(self.bucket.end).end;
        }
        Ok(())
    }

    /// Makes a bucket the current one, and returns its group, or `None` if the filter rejects it. No other key may
    /// vary between the member's rows.
    pub fn group_of_bucket(
        &mut self,
        bucket: Range<Time>,
        slots: &[Value],
        keys: &mut Keys,
    ) -> Result<Option<usize>> {
        self.set_bucket(bucket);
        self.is_selected.then(|| self.group(slots, keys)).transpose()
    }

    /// Returns the group of all the member's rows, if it has a number yet. No key may vary between the rows.
    pub fn known_group(&mut self, slots: &[Value], keys: &Keys) -> Option<usize> {
        if self.group.is_none() {
            self.group = keys.number(&self.key(slots).ok()?);
        }
        self.group
    }

    /// Returns the group of the current bucket. No other key may vary between the member's rows.
    fn group(&mut self, slots: &[Value], keys: &mut Keys) -> Result<usize> {
        if let Some(group) = self.group {
            return Ok(group);
        }
        let group = keys.intern(self.key(slots)?, self.context.meter)?;
        Ok(*self.group.insert(group))
    }

    fn key(&mut self, slots: &[Value]) -> Result<Vec<Scalar>> {
        let (plan, side) = (self.context.plan, self.side);
        let scalars = side.keys.iter().enumerate().map(|(position, key)| {
            match self.bucket_scalar(position, slots)? {
                Some(scalar) => Ok(scalar),
                None => keys::only_scalar(plan, &plan.keys[*key], slots),
            }
        });
        scalars.collect()
    }

    /// Returns the value of the key at a position, if it is one that the bucket decides.
    fn bucket_scalar(&mut self, position: usize, slots: &[Value]) -> Result<Option<Scalar>> {
        let Some(index) = self.side.bucket_keys().iter().position(|own| *own == position) else {
            return Ok(None);
        };
        if self.buckets.is_some() && self.bucket_keys.is_none() {
            self.bucket_keys = Some(keys::of_bucket(self.context.plan, self.side, self.bucket.start, slots)?);
        }
        Ok(Some(self.bucket_keys.as_ref().map_or(Scalar::Null, |scalars| scalars[index].clone())))
    }

    /// Returns every group that the row in `slots` may belong to, with the chance that it does.
    fn groups(
        &mut self,
        view: &GroupView<'_>,
        slots: &[Value],
        keys: &mut Keys,
    ) -> Result<Vec<(usize, f64)>> {
        let Context { plan, meter, .. } = self.context;
        let mut combinations = vec![(Vec::new(), 1.0)];
        for (position, key) in self.side.keys.iter().map(|key| &plan.keys[*key]).enumerate() {
            let scalars = match self.bucket_scalar(position, slots)? {
                Some(scalar) => vec![scalar],
                None => keys::scalars(plan, key, slots)
                    .or_else(|error| either_flag(view, key, slots).ok_or(error))?,
            };
            meter.check_rows(combinations.len().saturating_mul(scalars.len()))?;
            if let [scalar] = &scalars[..] {
                combinations.iter_mut().for_each(|(key, _)| key.push(scalar.clone()));
                continue;
            }
            let shares = keys::shares(key, &scalars, slots);
            combinations = (combinations.iter())
                .flat_map(|(key, chance)| {
                    scalars.iter().zip(&shares).map(move |(scalar, share)| {
                        ([&key[..], std::slice::from_ref(scalar)].concat(), chance * share)
                    })
                })
                .collect();
        }
        combinations.into_iter().map(|(key, chance)| Ok((keys.intern(key, meter)?, chance))).collect()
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
            let timed = &stretch.timed;
            let mut from = timed.times.first.max(self.window.start);
            let last = timed.times.last.min(self.window.end - 1);
            // Measures matter here only if some are `deciding`, that is, read by the filter or the keys.
            if from <= last && !self.side.deciding.is_empty() {
                let for_comparison = true;
                view.load(row, for_comparison, slots);
            }
            row = timed.rows.end;
            let first_run = runs.len();
            let mut buckets_met = 0;
            while from <= last {
                self.context.meter.step()?;
                self.enter_bucket(TimeBounds { first: from, last })?;
                buckets_met += 1;
                let times = TimeBounds { first: from, last: last.min(self.bucket.end - 1) };
                from = times.last + 1;
                if timed.spacing.is_none() {
                    let volume = volume_of_unspaced(&stretch, times);
                    let run = RowRun { rows: timed.rows.clone(), times, spacing: None, group: None, volume };
                    self.classify(view, run, slots, keys, &mut runs)?;
                } else if times == timed.times {
                    self.select_spaced(view, timed, times, slots, keys, &mut runs)?;
                } else {
                    for rows in timed.ranges_within(times) {
                        self.select_spaced(view, &timed.part(rows), times, slots, keys, &mut runs)?;
                    }
                    // Buckets that lie between two rows are skipped.
                    from = timed.next_time(from).unwrap_or(Time::MAX);
                }
            }
            if buckets_met > 1 && self.buckets.is_some_and(|buckets| !buckets.is_plain()) {
                let of_stretch = runs.split_off(first_run);
                runs.extend(without_repeats(of_stretch));
            }
            self.context.meter.check_room(size_of_val(&runs[..]))?;
        }
        Ok(runs)
    }

    /// Classifies rows that all certainly, or all only possibly, lie within `limits`. They are halved for as long
    /// as that may decide one of the `time_terms`.
    fn select_spaced(
        &mut self,
        view: &GroupView<'_>,
        timed: &TimedRows,
        limits: TimeBounds,
        slots: &mut [Value],
        keys: &mut Keys,
        runs: &mut Vec<RowRun>,
    ) -> Result<()> {
        let rows = timed.rows.clone();
        let times = timed.times.clamped(limits);
        if self.has_undecided_term(times, slots) && timed.first_row().times != timed.last_row().times {
            self.context.meter.step()?;
            let middle = rows.start.midpoint(rows.end);
            self.select_spaced(view, &timed.part(rows.start..middle), limits, slots, keys, runs)?;
            return self.select_spaced(view, &timed.part(middle..rows.end), limits, slots, keys, runs);
        }
        let run =
            RowRun { rows, times, spacing: timed.spacing, group: None, volume: timed.volume_within(limits) };
        self.classify(view, run, slots, keys, runs)
    }

    fn has_undecided_term(&self, times: TimeBounds, slots: &mut [Value]) -> bool {
        let Some(time) = self.side.time.filter(|_| !self.time_terms.is_empty()) else { return false };
        slots[time] = Interval::of_times(times).into();
        self.time_terms.iter().any(|term| !term.eval(slots).is_settled())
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
        if !truth.yes || !self.is_selected {
            runs.push(run);
        } else if self.side.keys_vary {
            let groups = self.groups(view, slots, keys)?;
            let share = |chance: f64| match groups.len() {
                1 => volume,
                _ => Volume { sure: 0, maybe: volume.most(), expected: volume.mean() * chance },
            };
            runs.extend(groups.iter().map(|&(group, chance)| RowRun {
                group: Some(group),
                volume: share(chance),
                ..run.clone()
            }));
            self.context.meter.check_room(size_of_val(&runs[..]))?;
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

/// Joins the runs of one group that share rows. A row whose time is in doubt may lie in several buckets that have
/// the same keys, and must count only once.
fn without_repeats(mut runs: Vec<RowRun>) -> Vec<RowRun> {
    runs.sort_by_key(|run| (run.group, run.rows.start));
    runs.dedup_by(|next, run| {
        let overlap = next.group == run.group && next.rows.start < run.rows.end;
        if overlap {
            run.rows.end = run.rows.end.max(next.rows.end);
            run.times = run.times.hull(next.times);
            let count = run.rows.len() as u32;
            let expected = (run.volume.mean() + next.volume.mean()).min(count.into());
            run.volume = Volume { sure: 0, maybe: count.into(), expected };
        }
        overlap
    });
    runs.sort_by_key(|run| run.rows.start);
    runs
}

/// Adds the outermost comparisons and step functions in an expression that read the time and no measure.
fn find_time_terms<'a>(plan: &Plan, expr: &'a Expr, found: &mut Vec<&'a Expr>) {
    let Expr::Call(op, arguments) = expr else { return };
    // The ends of an interval are always settled, so they say nothing of whether halving would help.
    let is_term = (matches!(op, Op::Compare(_)) || op.is_step()) && !expr.reads_bounds();
    if !is_term || expr.reads(&mut |slot| plan.slots[slot].is_measure()) {
        arguments.iter().for_each(|argument| find_time_terms(plan, argument, found));
    } else if plan.varies(expr) {
        found.push(expr);
    }
}

/// Returns how many rows of a stretch lie within `times`, if each may be anywhere in the stretch.
fn volume_of_unspaced(stretch: &Stretch, times: TimeBounds) -> Volume {
    let count = stretch.timed.rows.len() as u32;
    if times == stretch.timed.times {
        return Volume::exactly(count);
    }
    // The estimate shares the rows out in proportion to time. The two stamped ends are counted on their own.
    let TimeBounds { first, last } = stretch.timed.times;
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
    let Expr::Slot(slot) = key.undeclared() else { return None };
    let flags = [0_i64, 1].map(|flag| Scalar::Number(flag.into()));
    (view.column(*slot)?.blocks.iter().all(|block| block.kind == Kind::Flag))
        .then(|| flags.into_iter().chain(slots[*slot].nullable.then_some(Scalar::Null)).collect())
}
