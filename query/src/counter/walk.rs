//! Goes through a counter's *segments* in the order of time, and judges each fall. A segment is successive
//! readings of which only a summary is known (ends, extremes and bounds on the falls), so results are intervals.
//!
//! The counter's *level* is its highest reading since it last started anew, and it grows by passing that
//! level. A small step back is a *dip*, and adds nothing until the counter passes the level again. A deep
//! fall waits for the next rise: it was a glitch if that comes back to the level, and a reset or a wrap if
//! the counter goes on from below.

use weir_cdm::policy::Resets;
use weir_cdm::time::{DAY, Time};

use super::segment::{Segment, Shape};
use super::{CounterMetric, highest_level_near, is_near};
use crate::interval::Interval;
use crate::number::Number;
use crate::source::CounterPolicy;

/// A counter that stays below its level for longer than this, and for more than [`MAX_DIP_READINGS`],
/// may have been set back for good.
pub const MAX_DIP_NANOS: i64 = DAY;
/// See [`MAX_DIP_NANOS`].
pub const MAX_DIP_READINGS: u64 = 100;

/// What some readings add to the metric. `T` is the caller's handle for their segment.
pub struct Contribution<T> {
    pub owner: T,
    pub amount: Interval,
    pub location: Location,
    /// How far rounding may have moved each reading that the amount is reckoned from.
    pub error: Number,
    /// How many such readings there are, beside the two at the ends of a stretch of growth.
    pub further_readings: u64,
}

/// Which of a segment's readings make a contribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    First,
    /// The first, and each that is higher than all before it.
    NewHighs,
    Anywhere,
}

/// A deep fall that is yet to be judged.
struct Fall<T> {
    /// The segment that begins with the lowest reading since the fall.
    owner: T,
    low: Number,
    error: Number,
    /// Whether the gateway took the fall for a reset.
    seen_as_reset: bool,
}

/// A small step back that the counter has yet to make up.
struct Dip<T> {
    lowest: Number,
    /// The highest reading since the lowest.
    highest: Number,
    /// The rises below the level. They are growth only if the counter was set back for good.
    climbs: Vec<(T, Number)>,
}

/// Bounds on the counter's level. They differ after readings whose order is not known.
#[derive(Default)]
struct Level {
    low: Number,
    high: Number,
}

impl Level {
    fn exactly(value: Number) -> Self {
        Self { low: value.clone(), high: value }
    }
}

/// The state of one pass over one counter, which yields the [`Contribution`]s to one metric.
pub struct Walk<T> {
    metric: CounterMetric,
    /// `None` if the store does not have the stream's policy.
    policy: Option<CounterPolicy>,
    /// The counter's range, as a gateway's record of a wrap shows it. It serves only for that fall, since
    /// it is too small if the store lacks the reading before.
    recorded_range: Option<Number>,
    previous: Option<Segment>,
    level: Level,
    /// How far rounding may have moved the level.
    level_error: Number,
    /// When the counter was last at its level.
    level_time: Time,
    /// How many readings have followed `level_time`.
    readings_below: u64,
    fall: Option<Fall<T>>,
    dip: Option<Dip<T>>,
    contributions: Vec<Contribution<T>>,
}

fn growth_above(value: &Number, level: &Number) -> Number {
    (value - level).max(Number::ZERO)
}

fn counted(least: u64, most: u64) -> Interval {
    let least = Number::from(i128::from(least));
    Interval::new(least.clone(), least, i128::from(most).into())
}

impl<T: Clone> Walk<T> {
    pub fn new(metric: CounterMetric, policy: Option<CounterPolicy>) -> Self {
        Self {
            metric,
            policy,
            recorded_range: None,
            previous: None,
            level: Default::default(),
            level_error: Number::ZERO,
            level_time: Time::MIN,
            readings_below: 0,
            fall: None,
            dip: None,
            contributions: Vec::new(),
        }
    }

    /// Takes the contributions that are settled.
    pub fn take_contributions(&mut self) -> Vec<Contribution<T>> {
        std::mem::take(&mut self.contributions)
    }

    /// Returns the segments whose contributions depend on readings that have yet to come.
    pub fn unsettled(&self) -> impl Iterator<Item = &T> {
        let climbs = self.dip.iter().flat_map(|dip| &dip.climbs).map(|(owner, _)| owner);
        self.fall.iter().map(|fall| &fall.owner).chain(climbs)
    }

    /// Returns whether the level is known, so that what was in doubt about the readings so far cannot widen later
    /// contributions.
    pub fn knows_level(&self) -> bool {
        self.level.low == self.level.high
    }

    /// Settles an open fall or dip with intervals that hold either outcome.
    pub fn finish(&mut self) {
        let certain = false;
        self.settle_fall(certain);
        self.give_up_dip();
    }

    /// Takes the next segment, which makes at least one contribution, if only of zero.
    pub fn step(&mut self, owner: &T, segment: &Segment) {
        self.count_falls(owner, segment);
        if let Some(headroom) = &segment.tally.headroom {
            let before = match (&self.fall, &self.previous) {
                (None, Some(previous)) => &previous.last,
                (Some(_), _) => &self.level.low,
                (None, None) => &segment.first,
            };
            self.recorded_range = Some(headroom + before);
        }
        if self.previous.is_none() {
            self.level = Level::exactly(segment.first.clone());
            // The gateway knew an earlier reading, which the store does not have.
            if let Some(step) = segment.tally.step_before.clone() {
                let growth = Interval::new(Number::ZERO, step.clone(), step);
                self.add(CounterMetric::Increase, owner, growth, Location::First);
            }
        }
        self.level_error = (&self.level_error).max(&segment.error).clone();
        self.add(CounterMetric::Resets, owner, Interval::default(), Location::First);
        if !self.follow(owner, segment) {
            self.bound(owner, segment);
        }
        self.previous = Some(segment.clone());
    }

    fn resets(&self) -> Resets {
        self.policy.map_or(Resets::Auto, |policy| policy.resets)
    }

    /// Records a contribution, unless it is to another metric than this walk's.
    fn add(&mut self, metric: CounterMetric, owner: &T, amount: Interval, location: Location) {
        if metric == self.metric {
            let error =
                if metric == CounterMetric::Increase { self.level_error.clone() } else { Number::ZERO };
            let owner = owner.clone();
            self.contributions.push(Contribution { owner, amount, location, error, further_readings: 0 });
        }
    }

    /// Adds growth across resets, each of which brings in the rounding of two more readings.
    fn add_across_resets(&mut self, owner: &T, growth: Interval, location: Location, resets: u64) {
        self.add(CounterMetric::Increase, owner, growth, location);
        if let Some(added) = self.contributions.last_mut().filter(|_| self.metric == CounterMetric::Increase)
        {
            added.further_readings = 2 * resets;
        }
    }

    fn count_falls(&mut self, owner: &T, segment: &Segment) {
        let at_first =
            match &self.previous {
                Some(previous) if previous.ends_known && segment.ends_known => {
                    if segment.first < previous.last { counted(1, 1) } else { counted(0, 0) }
                }
                Some(previous) if segment.min < previous.max => counted(0, 1),
                _ => counted(0, 0),
            };
        self.add(CounterMetric::Falls, owner, at_first, Location::First);
        self.add(
            CounterMetric::Falls,
            owner,
            counted(segment.falls.min, segment.falls.max),
            Location::Anywhere,
        );
    }

    /// Follows a segment whose readings can be judged. Returns false if they cannot, in which case at most
    /// the fall that ended before the segment has been judged.
    fn follow(&mut self, owner: &T, segment: &Segment) -> bool {
        match self.resets() {
            Resets::Never if self.rollover().is_none() => {
                self.grow(owner, segment);
                true
            }
            Resets::Always if segment.shape != Shape::Rising || self.level.low < self.level.high => false,
            Resets::Always => {
                if segment.first < self.level.low {
                    self.begin_fall(owner, segment);
                    let certain = true;
                    self.settle_fall(certain);
                }
                self.grow(owner, segment);
                true
            }
            _ if segment.shape == Shape::Unknown => false,
            _ if self.level.low < self.level.high => self.follow_from_unknown_level(owner, segment),
            _ => self.follow_from_known_level(owner, segment),
        }
    }

    fn follow_from_known_level(&mut self, owner: &T, segment: &Segment) -> bool {
        let is_dropout = segment.shape == Shape::Dropouts;
        let lowest = if is_dropout { &segment.first } else { &segment.min };
        if let Some(fall) = &mut self.fall {
            fall.seen_as_reset |= segment.tally.reset;
            // The gateway's tally counts only if it was reckoned from the same level.
            let recovers_within = segment.tally.recovered
                && segment.first.sign().is_eq()
                && segment.tally.increase == &segment.max - &self.level.low;
            if is_near(&segment.first, &self.level.low) || is_dropout && recovers_within {
                self.fall = None;
                if recovers_within {
                    self.grow(owner, segment);
                    return true;
                }
            } else if segment.first > fall.low {
                let certain = true;
                self.settle_fall(certain);
            }
        }
        if is_near(lowest, &self.level.low) {
            self.grow(owner, segment);
            return true;
        }
        if segment.first > segment.min || is_dropout {
            return false;
        }
        // The segment begins with its lowest reading, which is far below the level.
        if self.resets() == Resets::Never && self.fall.is_none() && self.wrap_step(&segment.first).is_none() {
            self.grow(owner, segment);
            return true;
        }
        if self.fall.as_ref().is_none_or(|fall| segment.first < fall.low) {
            self.begin_fall(owner, segment);
        }
        if segment.min == segment.max {
            self.readings_below += segment.readings;
            self.add(CounterMetric::Increase, owner, Interval::default(), Location::First);
            return true;
        }
        if !is_near(&segment.max, &self.level.low) {
            let certain = true;
            self.settle_fall(certain);
        } else if segment.readings == 2 {
            self.fall = None;
        } else {
            return false;
        }
        self.grow(owner, segment);
        true
    }

    fn follow_from_unknown_level(&mut self, owner: &T, segment: &Segment) -> bool {
        if is_near(&segment.min, &self.level.high) {
            self.grow(owner, segment);
            return true;
        }
        let Some(before) = self.previous.as_ref().filter(|previous| previous.ends_known) else {
            return false;
        };
        if segment.shape != Shape::Rising || segment.first < before.last {
            return false;
        }
        // A rise ends any fall, after which the level is near the readings.
        let has_risen = segment.max > before.last && self.resets() == Resets::Auto;
        self.grow(owner, segment);
        if has_risen {
            self.level.high = highest_level_near(&segment.max).min(self.level.high.clone());
        }
        true
    }

    /// Follows a segment in which the counter does not start anew.
    fn grow(&mut self, owner: &T, segment: &Segment) {
        let least = growth_above(&segment.max, &self.level.high);
        let most = growth_above(&segment.max, &self.level.low);
        self.add(
            CounterMetric::Increase,
            owner,
            Interval::new(least, most.clone(), most),
            Location::NewHighs,
        );
        if self.resets() == Resets::Auto && self.level.low == self.level.high {
            self.follow_dip(owner, segment);
        }
        if segment.max >= self.level.high {
            self.level_error = segment.error.clone();
            if segment.last == segment.max {
                self.level_time = segment.times.last;
                self.readings_below = 0;
            } else {
                self.level_time = segment.times.first;
                self.readings_below = segment.readings;
            }
        } else {
            self.readings_below += segment.readings;
        }
        self.level = Level {
            low: (&self.level.low).max(&segment.max).clone(),
            high: (&self.level.high).max(&segment.max).clone(),
        };
    }

    /// Tracks the rises below the level, which count as possible growth once a dip has lasted too long.
    fn follow_dip(&mut self, owner: &T, segment: &Segment) {
        let level = self.level.low.clone();
        let is_made_up = segment.max >= level;
        let is_overdue = self.readings_below > MAX_DIP_READINGS
            && segment.times.first.saturating_sub(self.level_time) > MAX_DIP_NANOS;
        let at = |value: &Number| Dip { lowest: value.clone(), highest: value.clone(), climbs: Vec::new() };
        if segment.first < level && is_near(&segment.first, &level) {
            let dip = self.dip.get_or_insert_with(|| at(&segment.first));
            if segment.first < dip.lowest {
                dip.lowest = segment.first.clone();
                dip.highest = segment.first.clone();
            }
        }
        if let Some(dip) = &mut self.dip {
            let climb = growth_above((&segment.max).min(&level), &dip.highest);
            dip.highest += &climb;
            if is_overdue {
                self.give_up_dip();
                let estimate = if is_made_up { Number::ZERO } else { climb.clone() };
                self.add(
                    CounterMetric::Increase,
                    owner,
                    Interval::new(Number::ZERO, estimate, climb),
                    Location::NewHighs,
                );
            } else if climb > Number::ZERO {
                dip.climbs.push((owner.clone(), climb));
            }
        }
        if is_made_up {
            self.dip = (segment.last < segment.max).then(|| at(&segment.last));
        }
    }

    /// Settles the rises of a dip as growth that may or may not have been real.
    fn give_up_dip(&mut self) {
        let climbs = self.dip.as_mut().map(|dip| std::mem::take(&mut dip.climbs));
        for (owner, climb) in climbs.into_iter().flatten() {
            self.add(
                CounterMetric::Increase,
                &owner,
                Interval::new(Number::ZERO, Number::ZERO, climb),
                Location::NewHighs,
            );
        }
    }

    fn begin_fall(&mut self, owner: &T, segment: &Segment) {
        let seen_as_reset = segment.tally.reset || self.fall.as_ref().is_some_and(|fall| fall.seen_as_reset);
        let low = segment.first.clone();
        let error = segment.error.clone();
        self.fall = Some(Fall { owner: owner.clone(), low, error, seen_as_reset });
    }

    /// Takes the open fall, if there is one, for a new start. Unless that is `certain`, it may also
    /// have been a glitch.
    fn settle_fall(&mut self, certain: bool) {
        let Some(fall) = self.fall.take() else { return };
        let from_zero = (&fall.low).max(&Number::ZERO).clone();
        let recorded_step =
            self.recorded_range.as_ref().and_then(|range| self.step_through(range, &fall.low));
        let mut growth = match (self.wrap_step(&fall.low), recorded_step) {
            (Some(step), _) => Interval::point(step),
            (None, Some(step)) if self.rollover().is_none() => Interval::point(step),
            // The gateway saw a wrap where the policy and the stored readings show a reset.
            (None, Some(step)) => Interval::point(step).hull(&Interval::point(from_zero)),
            (None, None) if self.policy.is_some() || fall.seen_as_reset => Interval::point(from_zero),
            // It may have been a wrap, whose step is at most a third of the fall.
            (None, None) => {
                let longest_step = (&self.level.low - &fall.low).divide(&3_i64.into()).high;
                Interval::new(from_zero.clone(), from_zero.clone(), longest_step.max(from_zero))
            }
        };
        if certain {
            self.give_up_dip();
            self.dip = None;
            self.recorded_range = None;
            self.level = Level::exactly(fall.low);
        } else {
            growth.low = Number::ZERO;
        }
        self.add_across_resets(&fall.owner, growth, Location::First, 1);
        let min_resets = if certain { Number::ONE } else { Number::ZERO };
        let resets = Interval::new(min_resets, Number::ONE, Number::ONE);
        self.add(CounterMetric::Resets, &fall.owner, resets, Location::First);
        self.level_error = (&self.level_error).max(&fall.error).clone();
    }

    fn rollover(&self) -> Option<Number> {
        self.policy?.rollover.map(Number::from)
    }

    /// Returns the step from the level to `value`, if the policy makes that fall a wrap.
    fn wrap_step(&self, value: &Number) -> Option<Number> {
        self.step_through(&self.rollover()?, value)
    }

    /// Returns the step from the level to `value` through a wrap at `range`, if that is at most a quarter
    /// of the range.
    fn step_through(&self, range: &Number, value: &Number) -> Option<Number> {
        let step = &(range - &self.level.low) + value;
        let fits = self.level.low <= *range && step >= Number::ZERO && &step * &4_i64.into() <= *range;
        fits.then_some(step)
    }

    /// Adds bounds on the contributions of a segment whose readings cannot be judged.
    fn bound(&mut self, owner: &T, segment: &Segment) {
        self.finish();
        let lowest_level = self.level.low.clone();
        let level = (&self.level.high).max(&segment.max).clone();
        let may_fall_at_first =
            (if segment.ends_known { &segment.first } else { &segment.min }) < &self.level.high;
        let falls = if may_fall_at_first { segment.falls.max + 1 } else { segment.falls.max };
        // A wrap adds at most a third of the level beyond what a reset adds.
        let was_seen_to_wrap = self.recorded_range.take().is_some();
        let may_wrap =
            was_seen_to_wrap || self.rollover().is_some() || self.policy.is_none() && !segment.tally.reset;
        let wrap = if may_wrap { level.abs().divide(&3_i64.into()).high } else { Number::ZERO };
        let from_bottom = growth_above(&segment.max, (&segment.min).min(&Number::ZERO));
        let mut most = &growth_above(&segment.max, &lowest_level)
            + &(&(&from_bottom + &wrap) * &i128::from(falls).into());
        if segment.tally.is_upper_bound {
            let at_first =
                if may_fall_at_first { segment.first.abs() } else { &segment.first - &lowest_level };
            let unseen_wraps = &wrap * &i128::from(falls).into();
            most = most.min(&(&segment.tally.increase + &at_first) + &unseen_wraps);
        }
        let least = growth_above(&segment.max, &self.level.high);
        // A counter that ends at its old level or above has most likely not been reset.
        let is_back = segment.last >= self.level.high && self.resets() != Resets::Always;
        let estimate = if is_back { least.clone() } else { segment.tally.increase.clone() };
        self.add_across_resets(
            owner,
            Interval::new(least.clone(), estimate, most.max(least)),
            Location::Anywhere,
            falls,
        );
        self.add(CounterMetric::Resets, owner, counted(0, falls), Location::Anywhere);

        let last = if segment.ends_known { &segment.last } else { &segment.min };
        let is_last = self.resets() == Resets::Always && segment.ends_known;
        self.level = Level { low: last.clone(), high: if is_last { last.clone() } else { level } };
        self.dip = None;
        self.level_time = segment.times.last;
        self.readings_below = 0;
    }
}
