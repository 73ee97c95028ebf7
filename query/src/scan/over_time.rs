//! Feeds `time_weighted_avg`, `integral` and `time_in_state`, which weight each reading by how long it is in force:
//! until the next reading of its series (one measure of one device), but for no longer than its *hold*.
//!
//! Readings are stored merged, so their values and times may be known only within bounds, and several readings
//! may be candidates for the one in force. Time is therefore cut into stretches with the same candidates, and
//! each stretch is fed with a value that covers them all. Its length is a [`Volume`], a count of nanoseconds
//! that certainly count (`sure`) and that only may (`maybe`). Time beyond every hold counts for nothing.

use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time};

use super::held_total::{HeldItem, HeldPortions, HeldTotals};
use super::held_value::{HeldValue, time_in_force};
use super::keys::{self, Keys};
use super::members::Member;
use super::selector::Selector;
use super::{Context, Scan};
use crate::aggregate::Extent;
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::plan::{ALL_TIME, Side};
use crate::source::Subject;
use crate::value::{Scalar, Value};

impl Scan<'_> {
    /// Feeds one aggregate with the values of one series, each weighted by the nanoseconds it is held.
    ///
    /// `side` has the query's time window, filters and keys for the stream. `member` is the device, with any
    /// rows of static tables joined to it. `aggregate` and `measure` index the plan's aggregates and slots.
    /// Without `hold_nanos`, the hold is the length of the period over which the reading was summarised.
    pub(super) fn fold_over_time(
        &mut self,
        side: &Side,
        member: &Member,
        aggregate: usize,
        measure: usize,
        hold_nanos: Option<i64>,
    ) -> Result<()> {
        let context = self.context;
        let Some(series) = member.series(&context.plan.slots[measure]).filter(|_| !side.window.is_empty())
        else {
            return Ok(());
        };
        let from = context.start_with_reading_before(series, side.window.start, hold_nanos)?;
        // A reading from before the window may be in force within it, so the window and the time buckets are
        // left for `sweep` to apply.
        let mut selector = Selector::timeless(context, side);
        let mut keys = Keys::default();
        let mut held_values = Vec::<HeldValue>::new();
        let argument = &context.plan.aggregates[aggregate].argument;
        context.visit_groups(side, member, from..side.window.end, |view| {
            let period = view.group.period.length;
            // Old data may be rolled up into longer periods, and is then no longer `placed`. The original period
            // is forgotten, so the default hold may be anything up to the longer one.
            let min_hold_nanos = hold_nanos.unwrap_or(if view.placed { period } else { 0 });
            let max_hold_nanos = hold_nanos.unwrap_or(period);
            // `within` is the width of interval that the caller asks for. Raw readings can help if they are of
            // the measure itself, or of the `deciding` measures, which the filter and the keys read.
            let with_times = false;
            let for_comparison = false;
            let blocks = match context.options.within {
                Some(_) => view.wanted(&[&side.deciding[..], &[measure]].concat(), with_times),
                None => Vec::new(),
            };
            let first_of_group = held_values.len();
            let runs = selector.runs(view, &mut self.slots, &mut keys)?;
            let column =
                view.column(measure).filter(|_| view.placed && context.plan.bare_measure(argument).is_some());
            let totals = column.map(|column| (column, HeldTotals::new(column, &runs)));
            for run in runs {
                view.load(run.rows.start, for_comparison, &mut self.slots);
                // The rows certainly lack a reading, certainly have one, or (if neither is set) may have one.
                let absent = self.slots[measure].is_null();
                let present = !self.slots[measure].nullable;
                if absent {
                    // A row without a reading does not end the hold of the previous one.
                    continue;
                }
                view.load_selected(side, run.rows.start, run.times, for_comparison, &mut self.slots);
                let (earliest, latest) = view.positions(&run.rows, run.times);
                // Whether there is a reading at all is left to `present`.
                self.slots[measure].nullable = false;
                let value = argument.eval(&self.slots).into_owned();
                let key = run.group;
                let selected = run.volume.sure > 0;
                let blocks = blocks.clone();
                let spaced = (run.spacing.is_some() && present && view.placed).then(|| run.timed());
                let held = HeldValue {
                    earliest,
                    latest,
                    spaced,
                    present,
                    min_hold_nanos,
                    max_hold_nanos,
                    key,
                    selected,
                    value,
                    item: totals.as_ref().and_then(|(column, totals)| totals.item(column, run.rows.start)),
                    blocks,
                };
                if !held_values[first_of_group..].last_mut().is_some_and(|previous| previous.absorb(&held)) {
                    held_values.push(held);
                }
            }
            // Fail if the list has outgrown the query's memory limit.
            context.meter.check_room(size_of_val(&held_values[..]))?;
            Ok(true)
        })?;
        held_values.sort_by_key(|held| held.earliest);
        self.sweep(side, aggregate, &held_values, &keys)
    }

    /// Sweeps the window, up to now, in stretches within which the same values may be the one in force. The
    /// values must be sorted by their earliest position.
    fn sweep(&mut self, side: &Side, aggregate: usize, held_values: &[HeldValue], keys: &Keys) -> Result<()> {
        let end = side.window.end.min(self.context.options.now);
        let mut time = side.window.start;
        let mut waiting = held_values.iter().peekable();
        let mut active = Vec::<&HeldValue>::new();
        // Expired values that may still be the newest, and so may have cut short the longer hold of another.
        let mut expired = Vec::<&HeldValue>::new();
        let longest_hold = held_values.iter().map(|held| held.max_hold_nanos).max().unwrap_or(0);
        let mut bucket = 0..0;
        let mut portions = HeldPortions::default();
        // The values of the bucket's keys, or `None` if the filter rejects the bucket.
        let mut bucket_keys = None;
        while time < end {
            self.context.meter.step()?;
            active.extend(std::iter::from_fn(|| waiting.next_if(|held| held.earliest.time <= time)));
            // A value that has certainly begun replaces every value that certainly came before it.
            let newest = active.iter().filter_map(|held| held.newest_by(time)).max();
            expired.extend(active.iter().filter(|held| held.expiry() <= time));
            expired.retain(|held| {
                Some(held.latest) >= newest && time < held.latest.time.saturating_add(longest_hold)
            });
            active.retain(|held| Some(held.latest) >= newest && time < held.expiry());
            let mut next = waiting.peek().map_or(end, |held| held.earliest.time.min(end));
            if !active.is_empty() {
                let holds = active.iter().chain(&expired).map(|held| held.min_hold_nanos);
                let hold_nanos = holds.fold(longest_hold, i64::min);
                if !bucket.contains(&time) {
                    bucket = side.bucket.as_ref().map_or(ALL_TIME, |buckets| buckets.around(time));
                    bucket_keys = (side.bucket.as_ref().is_none_or(|buckets| buckets.selects(time)))
                        .then(|| keys::of_bucket(self.context.plan, side, bucket.start, &self.slots))
                        .transpose()?;
                }
                let events = active.iter().flat_map(|held| [held.begun_by(), held.expiry()]);
                next = events.chain([bucket.end]).filter(|event| *event > time).fold(next, Time::min);
                let key_of = |key: usize| {
                    let mut key = keys.key(key).to_vec();
                    for (position, scalar) in side.bucket_keys().iter().zip(bucket_keys.iter().flatten()) {
                        key[*position] = scalar.clone();
                    }
                    key
                };
                let length = time_in_force(&active, time..next, hold_nanos, self.context.meter)?;
                if length.most() > 0 && bucket_keys.is_some() {
                    self.fold_stretch(aggregate, &active, length, next, &mut portions, key_of)?;
                }
            }
            time = next;
        }
        portions.flush(&mut self.accumulators, aggregate)
    }

    /// Feeds a stretch of `length` nanoseconds, in which any of the `active` values may be in force, to each
    /// group of GROUP BY that it may belong to. `key_of` turns a held value's `key` into the full key. The
    /// stretch ends at `end`, and waits in `portions` if a block's total applies to it.
    fn fold_stretch(
        &mut self,
        aggregate: usize,
        active: &[&HeldValue],
        length: Volume,
        end: Time,
        portions: &mut HeldPortions,
        key_of: impl Fn(usize) -> Vec<Scalar>,
    ) -> Result<()> {
        let mut keys: Vec<_> = active.iter().filter_map(|held| held.key).collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let own = active.iter().filter(|held| held.key == Some(key));
            let value = own.clone().map(|held| held.value.clone()).reduce(|any, value| any.either(&value));
            let extent = Extent::anytime(value.unwrap_or(Value::NULL));
            let length = length.doubted_if(!active.iter().all(|held| held.selected && held.key == Some(key)));
            let group = self.keys.intern(key_of(key), self.context.meter)?;
            match HeldItem::common(own.map(|held| held.item.as_ref()), end).zip(extent.value.interval()) {
                Some((item, value)) => {
                    if portions.is_of_other_block(&item) {
                        portions.flush(&mut self.accumulators, aggregate)?;
                    }
                    portions.add(group, item, value.clone(), length);
                }
                None => self.accumulators.feed(group, aggregate, &extent, length)?,
            }
            for held in active.iter().filter(|_| length.maybe > 0 || !extent.value.is_settled()) {
                self.accumulators.record_doubt(group, aggregate, &held.blocks, &extent)?;
            }
        }
        Ok(())
    }
}

impl Context<'_> {
    /// Returns a time from which a scan meets the reading that is in force at `start`, if there is one.
    pub(super) fn start_with_reading_before(
        &self,
        series: i64,
        start: Time,
        hold_nanos: Option<i64>,
    ) -> Result<Time> {
        // A reading may come at the end of a period of the greatest length, and then be held for another.
        let farthest = hold_nanos.unwrap_or(2 * Policy::MAX_PERIOD.nanos());
        let mut back = SECOND;
        loop {
            let from = start.saturating_sub(back.min(farthest));
            let mut found = None;
            if from == Time::MIN {
                return Ok(from);
            }
            if back >= farthest {
                // The device may have gone on reporting after this measure stopped.
                let end = self.source.latest_end(Subject::Series(series), start)?;
                return Ok(if end.is_some_and(|end| end > from) { from } else { start });
            }
            self.visit(
                |visit| self.source.totals(series, from..start, visit),
                |summary| {
                    let period = summary.period;
                    if period.start.saturating_add(period.length) <= start {
                        found = found.max(Some(period.start));
                    }
                    Ok(true)
                },
            )?;
            if let Some(found) = found {
                return Ok(found);
            }
            back = back.saturating_mul(8);
        }
    }
}
