//! Aggregates over time. A reading stands until the next one of its series, for at most a set hold;
//! time beyond that is a gap and counts for nothing.

use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time};

use super::keys::Keys;
use super::members::Member;
use super::selector::Selector;
use super::{Context, Scan};
use crate::aggregate::Reach;
use crate::aggregate::portion::{Position, Volume};
use crate::answer::Wanted;
use crate::error::Result;
use crate::plan::{ALL_TIME, Side};
use crate::value::{Part, Value};

/// A run of rows that have, or may have, a reading of the series.
struct Holder {
    earliest: Position,
    latest: Position,
    present: bool,
    /// The least and the greatest that its hold can be.
    hold: (i64, i64),
    /// Its key among those without a bucket. None if the filter rejects it.
    key: Option<usize>,
    selected: bool,
    value: Value,
    blocks: Vec<Wanted>,
}

impl Holder {
    fn expiry(&self) -> Time {
        self.latest.0.saturating_add(self.hold.1)
    }

    fn has_surely_begun(&self, time: Time) -> bool {
        self.present && self.latest.0 <= time
    }
}

impl Scan<'_> {
    pub(super) fn fold_over_time(
        &mut self,
        side: &Side,
        member: &Member,
        aggregate: usize,
        measure: usize,
        hold: Option<i64>,
    ) -> Result<()> {
        let context = self.context;
        let Some(series) = member.series(&context.plan.slots[measure]).filter(|_| !side.window.is_empty())
        else {
            return Ok(());
        };
        let from = context.start_with_reading_before(series, side.window.start, hold)?;
        let (mut selector, mut keys, mut holders) =
            (Selector::timeless(context, side), Keys::default(), Vec::new());
        let argument = &context.plan.aggregates[aggregate].argument;
        context.sheets(side, member, from..side.window.end, |sheet| {
            let period = sheet.group.period.length;
            // Rolling up forgets the periods in which the readings were sent.
            let hold = hold.map_or((if sheet.placed { period } else { 0 }, period), |hold| (hold, hold));
            let blocks = match context.options.within {
                Some(_) => sheet.wanted(&[&side.deciding[..], &[measure]].concat(), false),
                None => Vec::new(),
            };
            for run in selector.runs(sheet, &mut self.slots, &mut keys)? {
                sheet.load(run.rows.start, false, &mut self.slots);
                let (absent, present) = (self.slots[measure].is_null(), !self.slots[measure].nullable);
                if absent {
                    continue;
                }
                sheet.load_selected(side, run.rows.start, run.times, false, &mut self.slots);
                let (earliest, latest) = sheet.positions(&run.rows, run.times);
                let value = Value { nullable: false, ..argument.eval(&self.slots).into_owned() };
                let (key, selected, blocks) = (run.group, run.volume.sure > 0, blocks.clone());
                holders.push(Holder { earliest, latest, present, hold, key, selected, value, blocks });
            }
            context.meter.check_room(size_of_val(&holders[..]))?;
            Ok(true)
        })?;
        holders.sort_by_key(|holder| holder.earliest);
        self.sweep(side, aggregate, &holders, &keys)
    }

    /// Walks the window in stretches within which the same holders may be the standing one.
    fn sweep(&mut self, side: &Side, aggregate: usize, holders: &[Holder], keys: &Keys) -> Result<()> {
        let end = side.window.end.min(self.context.options.now);
        let (mut time, mut waiting, mut active) = (side.window.start, holders.iter().peekable(), Vec::new());
        let mut bucket = 0..0;
        while time < end {
            self.context.meter.step()?;
            active.extend(std::iter::from_fn(|| waiting.next_if(|holder| holder.earliest.0 <= time)));
            let newest = active
                .iter()
                .filter(|holder| holder.has_surely_begun(time))
                .map(|holder| holder.earliest)
                .max();
            active.retain(|holder| Some(holder.latest) >= newest && time < holder.expiry());
            let mut next = waiting.peek().map_or(end, |holder| holder.earliest.0.min(end));
            if let Some(hold) = active.iter().map(|holder| holder.hold.0).min() {
                let covered_to = newest.map_or(time, |newest| newest.0.saturating_add(hold));
                if !bucket.contains(&time) {
                    bucket = side.bucket.as_ref().map_or(ALL_TIME, |(_, bucketing)| bucketing.around(time));
                }
                let events = active.iter().flat_map(|holder| [holder.latest.0, holder.expiry()]);
                next = events
                    .chain([covered_to, bucket.end])
                    .filter(|event| *event > time)
                    .fold(next, Time::min);
                let key_of = |key: usize| {
                    let mut key = keys.key(key).to_vec();
                    side.bucket
                        .iter()
                        .for_each(|(position, _)| key[*position] = Part::Number(bucket.start.into()));
                    key
                };
                let length = Volume::exactly(i128::from(next) - i128::from(time));
                self.fold_stretch(aggregate, &active, length.doubted_if(covered_to <= time), key_of)?;
            }
            time = next;
        }
        Ok(())
    }

    fn fold_stretch(
        &mut self,
        aggregate: usize,
        active: &[&Holder],
        length: Volume,
        key_of: impl Fn(usize) -> Vec<Part>,
    ) -> Result<()> {
        let mut keys: Vec<_> = active.iter().filter_map(|holder| holder.key).collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let own = active.iter().filter(|holder| holder.key == Some(key));
            let value = own.map(|holder| holder.value.clone()).reduce(|any, value| any.either(&value));
            let reach = Reach::anytime(value.unwrap_or(Value::NULL));
            let length =
                length.doubted_if(!active.iter().all(|holder| holder.selected && holder.key == Some(key)));
            let group = self.keys.intern(key_of(key), self.context.meter)?;
            self.folds.feed(group, aggregate, &reach, length)?;
            for holder in active.iter().filter(|_| length.maybe > 0 || !reach.value.is_settled()) {
                self.folds.doubt(group, aggregate, &holder.blocks, &reach)?;
            }
        }
        Ok(())
    }
}

impl Context<'_> {
    /// A time from which a scan meets the reading that stands at `start`, if one does.
    fn start_with_reading_before(&self, series: i64, start: Time, hold: Option<i64>) -> Result<Time> {
        // A reading may be at the end of a longest period, and then stand for another.
        let farthest = hold.unwrap_or(2 * Policy::LONGEST_PERIOD.nanos());
        let mut back = SECOND;
        loop {
            let (from, mut found) = (start.saturating_sub(back.min(farthest)), None);
            if back >= farthest || from == Time::MIN {
                return Ok(from);
            }
            self.visit(
                |visit| self.source.totals(series, from..start, visit),
                |summary| {
                    let period = summary.period;
                    found = found
                        .max((period.start.saturating_add(period.length) <= start).then_some(period.start));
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
