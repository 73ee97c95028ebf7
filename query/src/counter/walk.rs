//! Goes through a counter's spans in the order of time, and judges each fall.
//!
//! The counter's level is its highest reading since it last started anew, and it grows by passing
//! that level. A deep fall waits for the next rise: it was a glitch if that comes back to the level,
//! and a reset or a wrap if the counter goes on from below.

use weir_cdm::policy::Resets;
use weir_cdm::time::{DAY, Time};

use super::span::{Shape, Span};
use super::{Metric, highest_level_near, is_near};
use crate::interval::Interval;
use crate::number::Number;
use crate::source::CounterPolicy;

/// A counter that stays below its level for longer than this, and for more than [`MAX_DIP_READINGS`],
/// may have been set back for good.
pub const MAX_DIP_TIME: i64 = DAY;
pub const MAX_DIP_READINGS: u64 = 100;

/// What some readings add to the metric. `T` is the caller's name for their span.
pub struct Contribution<T> {
    pub owner: T,
    pub amount: Interval,
    pub location: Location,
    /// How far rounding may have moved each reading that the amount is reckoned from.
    pub error: Number,
    /// How many readings those are, beside the two at the ends of a stretch of growth.
    pub further_readings: u64,
}

/// Which of a span's readings make a contribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    First,
    /// The first, and each that is higher than all before it.
    NewHighs,
    Anywhere,
}

/// A deep fall that is yet to be judged.
struct Fall<T> {
    /// The span that begins with the lowest reading since the fall.
    owner: T,
    low: Number,
    error: Number,
    /// The gateway took it for a reset.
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

pub struct Walk<T> {
    metric: Metric,
    /// `None` if the store does not have the stream's policy.
    policy: Option<CounterPolicy>,
    /// The counter's range, as a gateway's record of a wrap shows it. It serves only for that fall, since
    /// it is too small if the store lacks the reading before.
    recorded_range: Option<Number>,
    previous: Option<Span>,
    /// Bounds on the level. They differ after readings whose order is not known.
    level: (Number, Number),
    level_error: Number,
    /// When the counter was last at its level, and how many readings have followed.
    level_time: Time,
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
    pub fn new(metric: Metric, policy: Option<CounterPolicy>) -> Self {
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

    /// Returns the spans whose contributions depend on readings that have yet to come.
    pub fn unsettled(&self) -> impl Iterator<Item = &T> {
        let climbs = self.dip.iter().flat_map(|dip| &dip.climbs).map(|(owner, _)| owner);
        self.fall.iter().map(|fall| &fall.owner).chain(climbs)
    }

    /// Settles what is open with intervals that hold either outcome.
    pub fn finish(&mut self) {
        self.settle_fall(false);
        self.give_up_dip();
    }

    /// Takes the next span. It makes at least one contribution, if only of zero.
    pub fn step(&mut self, owner: &T, span: &Span) {
        self.count_falls(owner, span);
        if let Some(headroom) = &span.tally.headroom {
            let before = match (&self.fall, &self.previous) {
                (None, Some(previous)) => &previous.last,
                (Some(_), _) => &self.level.0,
                (None, None) => &span.first,
            };
            self.recorded_range = Some(headroom + before);
        }
        if self.previous.is_none() {
            self.level = (span.first.clone(), span.first.clone());
            // The gateway knew an earlier reading, which the store does not have.
            if let Some(step) = span.tally.step_before.clone() {
                let growth = Interval::new(Number::ZERO, step.clone(), step);
                self.add(Metric::Increase, owner, growth, Location::First);
            }
        }
        self.level_error = (&self.level_error).max(&span.error).clone();
        self.add(Metric::Resets, owner, Interval::default(), Location::First);
        if !self.follow(owner, span) {
            self.bound(owner, span);
        }
        self.previous = Some(span.clone());
    }

    fn resets(&self) -> Resets {
        self.policy.map_or(Resets::Auto, |policy| policy.resets)
    }

    fn add(&mut self, metric: Metric, owner: &T, amount: Interval, location: Location) {
        if metric == self.metric {
            let error = if metric == Metric::Increase { self.level_error.clone() } else { Number::ZERO };
            let owner = owner.clone();
            self.contributions.push(Contribution { owner, amount, location, error, further_readings: 0 });
        }
    }

    /// Adds growth across resets, each of which brings in the rounding of two more readings.
    fn add_across_resets(&mut self, owner: &T, growth: Interval, location: Location, resets: u64) {
        self.add(Metric::Increase, owner, growth, location);
        if let Some(added) = self.contributions.last_mut().filter(|_| self.metric == Metric::Increase) {
            added.further_readings = 2 * resets;
        }
    }

    fn count_falls(&mut self, owner: &T, span: &Span) {
        let at_first = match &self.previous {
            Some(previous) if previous.ends_known && span.ends_known => {
                let fell = u64::from(span.first < previous.last);
                counted(fell, fell)
            }
            Some(previous) => counted(0, u64::from(span.min < previous.max)),
            None => counted(0, 0),
        };
        self.add(Metric::Falls, owner, at_first, Location::First);
        self.add(Metric::Falls, owner, counted(span.falls.0, span.falls.1), Location::Anywhere);
    }

    /// Follows a span whose readings can be judged. Returns false if they cannot, and then has judged
    /// at most the fall that ended before the span.
    fn follow(&mut self, owner: &T, span: &Span) -> bool {
        match self.resets() {
            Resets::Never if self.rollover().is_none() => {
                self.grow(owner, span);
                true
            }
            Resets::Always if span.shape != Shape::Rising || self.level.0 < self.level.1 => false,
            Resets::Always => {
                if span.first < self.level.0 {
                    self.begin_fall(owner, span);
                    self.settle_fall(true);
                }
                self.grow(owner, span);
                true
            }
            _ if span.shape == Shape::Unknown => false,
            _ if self.level.0 < self.level.1 => self.follow_from_unknown_level(owner, span),
            _ => self.follow_from_known_level(owner, span),
        }
    }

    fn follow_from_known_level(&mut self, owner: &T, span: &Span) -> bool {
        let is_dropout = span.shape == Shape::Dropouts;
        let lowest = if is_dropout { &span.first } else { &span.min };
        if let Some(fall) = &mut self.fall {
            fall.seen_as_reset |= span.tally.reset;
            // The gateway's tally counts only if it was reckoned from the same level.
            let recovers_within = span.tally.recovered
                && span.first.sign().is_eq()
                && span.tally.increase == &span.max - &self.level.0;
            if is_near(&span.first, &self.level.0) || is_dropout && recovers_within {
                self.fall = None;
                if recovers_within {
                    self.grow(owner, span);
                    return true;
                }
            } else if span.first > fall.low {
                self.settle_fall(true);
            }
        }
        if is_near(lowest, &self.level.0) {
            self.grow(owner, span);
            return true;
        }
        if span.first > span.min || is_dropout {
            return false;
        }
        // The span begins with its lowest reading, which is far below the level.
        if self.resets() == Resets::Never && self.fall.is_none() && self.wrap_step(&span.first).is_none() {
            self.grow(owner, span);
            return true;
        }
        if self.fall.as_ref().is_none_or(|fall| span.first < fall.low) {
            self.begin_fall(owner, span);
        }
        if span.min == span.max {
            self.readings_below += span.readings;
            self.add(Metric::Increase, owner, Interval::default(), Location::First);
            return true;
        }
        if !is_near(&span.max, &self.level.0) {
            self.settle_fall(true);
        } else if span.readings == 2 {
            self.fall = None;
        } else {
            return false;
        }
        self.grow(owner, span);
        true
    }

    fn follow_from_unknown_level(&mut self, owner: &T, span: &Span) -> bool {
        if is_near(&span.min, &self.level.1) {
            self.grow(owner, span);
            return true;
        }
        let Some(before) = self.previous.as_ref().filter(|previous| previous.ends_known) else {
            return false;
        };
        if span.shape != Shape::Rising || span.first < before.last {
            return false;
        }
        // A rise ends any fall, after which the level is near the readings.
        let has_risen = span.max > before.last && self.resets() == Resets::Auto;
        self.grow(owner, span);
        if has_risen {
            self.level.1 = highest_level_near(&span.max).min(self.level.1.clone());
        }
        true
    }

    /// Follows a span in which the counter does not start anew.
    fn grow(&mut self, owner: &T, span: &Span) {
        let (least, most) = (growth_above(&span.max, &self.level.1), growth_above(&span.max, &self.level.0));
        self.add(Metric::Increase, owner, Interval::new(least, most.clone(), most), Location::NewHighs);
        if self.resets() == Resets::Auto && self.level.0 == self.level.1 {
            self.follow_dip(owner, span);
        }
        if span.max >= self.level.1 {
            self.level_error = span.error.clone();
            (self.level_time, self.readings_below) =
                if span.last == span.max { (span.times.1, 0) } else { (span.times.0, span.readings) };
        } else {
            self.readings_below += span.readings;
        }
        self.level = ((&self.level.0).max(&span.max).clone(), (&self.level.1).max(&span.max).clone());
    }

    fn follow_dip(&mut self, owner: &T, span: &Span) {
        let level = self.level.0.clone();
        let is_made_up = span.max >= level;
        let is_overdue = self.readings_below > MAX_DIP_READINGS
            && span.times.0.saturating_sub(self.level_time) > MAX_DIP_TIME;
        let at = |value: &Number| Dip { lowest: value.clone(), highest: value.clone(), climbs: Vec::new() };
        if span.first < level && is_near(&span.first, &level) {
            let dip = self.dip.get_or_insert_with(|| at(&span.first));
            if span.first < dip.lowest {
                (dip.lowest, dip.highest) = (span.first.clone(), span.first.clone());
            }
        }
        if let Some(dip) = &mut self.dip {
            let climb = growth_above((&span.max).min(&level), &dip.highest);
            dip.highest += &climb;
            if is_overdue {
                self.give_up_dip();
                let estimate = if is_made_up { Number::ZERO } else { climb.clone() };
                self.add(
                    Metric::Increase,
                    owner,
                    Interval::new(Number::ZERO, estimate, climb),
                    Location::NewHighs,
                );
            } else if climb > Number::ZERO {
                dip.climbs.push((owner.clone(), climb));
            }
        }
        if is_made_up {
            self.dip = (span.last < span.max).then(|| at(&span.last));
        }
    }

    /// Settles the rises of a dip as growth that may or may not have been real.
    fn give_up_dip(&mut self) {
        let climbs = self.dip.as_mut().map(|dip| std::mem::take(&mut dip.climbs));
        for (owner, climb) in climbs.into_iter().flatten() {
            self.add(
                Metric::Increase,
                &owner,
                Interval::new(Number::ZERO, Number::ZERO, climb),
                Location::NewHighs,
            );
        }
    }

    fn begin_fall(&mut self, owner: &T, span: &Span) {
        let seen_as_reset = span.tally.reset || self.fall.as_ref().is_some_and(|fall| fall.seen_as_reset);
        let (low, error) = (span.first.clone(), span.error.clone());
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
                let longest_step = (&self.level.0 - &fall.low).divide(&3_i64.into()).1;
                Interval::new(from_zero.clone(), from_zero.clone(), longest_step.max(from_zero))
            }
        };
        if certain {
            self.give_up_dip();
            (self.dip, self.recorded_range) = (None, None);
            self.level = (fall.low.clone(), fall.low);
        } else {
            growth.low = Number::ZERO;
        }
        self.add_across_resets(&fall.owner, growth, Location::First, 1);
        let resets = Interval::new(i64::from(certain).into(), Number::ONE, Number::ONE);
        self.add(Metric::Resets, &fall.owner, resets, Location::First);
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
        let step = &(range - &self.level.0) + value;
        let fits = self.level.0 <= *range && step >= Number::ZERO && &step * &4_i64.into() <= *range;
        fits.then_some(step)
    }

    /// Bounds what a span adds whose readings cannot be judged.
    fn bound(&mut self, owner: &T, span: &Span) {
        self.finish();
        let lowest_level = self.level.0.clone();
        let level = (&self.level.1).max(&span.max).clone();
        let may_fall_at_first = (if span.ends_known { &span.first } else { &span.min }) < &self.level.1;
        let falls = span.falls.1 + u64::from(may_fall_at_first);
        // A wrap adds at most a third of the level beyond what a reset adds.
        let was_seen_to_wrap = self.recorded_range.take().is_some();
        let may_wrap =
            was_seen_to_wrap || self.rollover().is_some() || self.policy.is_none() && !span.tally.reset;
        let wrap = if may_wrap { level.abs().divide(&3_i64.into()).1 } else { Number::ZERO };
        let from_bottom = growth_above(&span.max, (&span.min).min(&Number::ZERO));
        let mut most =
            &growth_above(&span.max, &lowest_level) + &(&(&from_bottom + &wrap) * &i128::from(falls).into());
        if span.tally.is_upper_bound {
            let at_first = if may_fall_at_first { span.first.abs() } else { &span.first - &lowest_level };
            let unseen_wraps = &wrap * &i128::from(falls).into();
            most = most.min(&(&span.tally.increase + &at_first) + &unseen_wraps);
        }
        let least = growth_above(&span.max, &self.level.1);
        // A counter that ends at its old level or above has most likely not been reset.
        let is_back = span.last >= self.level.1 && self.resets() != Resets::Always;
        let estimate = if is_back { least.clone() } else { span.tally.increase.clone() };
        self.add_across_resets(
            owner,
            Interval::new(least.clone(), estimate, most.max(least)),
            Location::Anywhere,
            falls,
        );
        self.add(Metric::Resets, owner, counted(0, falls), Location::Anywhere);

        let last = if span.ends_known { &span.last } else { &span.min };
        let is_last = self.resets() == Resets::Always && span.ends_known;
        self.level = (last.clone(), if is_last { last.clone() } else { level });
        (self.dip, self.level_time, self.readings_below) = (None, span.times.1, 0);
    }
}
