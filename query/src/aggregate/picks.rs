//! Aggregates that take values of any type: first, last, COUNT(DISTINCT), and MIN and MAX of text.
//!
//! Readings are stored merged, so an [`Observation`] gives only the values that some readings may have, bounds
//! on their [`Position`] (a time, with fields that break ties), and whether any of them surely passes the
//! query's filter. Each result covers every outcome that the observations allow.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use weir_cdm::time::Time;

use super::portion::{End, Observation, Position};
use super::{Accumulator, Extent};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::{Scalar, Value, ValueSet};

/// Finds the first reading, or the last as the first in the reversed order.
pub struct First {
    reversed: bool,
    /// The values that may be the first, each with the earliest position that it may have.
    candidates: Vec<(Position, Value)>,
    /// Some reading surely comes no later than this, so no reading after it can be the first.
    cutoff: Option<Position>,
}

impl First {
    pub fn new(reversed: bool) -> Self {
        Self { reversed, candidates: Vec::new(), cutoff: None }
    }

    /// Returns the earliest and the latest position in the order being searched.
    fn oriented(&self, earliest: Position, latest: Position) -> (Position, Position) {
        // A bitwise NOT reverses the order of integers, and cannot overflow.
        let mirror = |Position { time, device, slice, row }| Position {
            time: !time,
            device: !device,
            slice: !slice,
            row: !row,
        };
        if self.reversed { (mirror(latest), mirror(earliest)) } else { (earliest, latest) }
    }

    fn may_be_first(&self, position: Position) -> bool {
        self.cutoff.is_none_or(|cutoff| position <= cutoff)
    }
}

impl Accumulator for First {
    fn observe(&mut self, observation: &Observation) -> usize {
        let (earliest, latest) = self.oriented(observation.earliest, observation.latest);
        if !self.may_be_first(earliest) {
            return 0;
        }
        let room = self.candidates.capacity();
        if observation.volume.sure > 0 && self.may_be_first(latest) {
            self.cutoff = Some(latest);
            self.candidates.retain(|(position, _)| *position <= latest);
        }
        self.candidates.push((earliest, observation.value.clone()));
        (self.candidates.capacity() - room) * (size_of::<Position>() + observation.value.bytes())
    }

    fn finish(&mut self) -> Value {
        self.candidates.sort_by_key(|(position, _)| *position);
        let value = self.candidates.iter().fold(Value::NULL, |known, (_, value)| known.either(value));
        Value { nullable: self.cutoff.is_none(), ..value }
    }

    fn depends_on(&self, extent: &Extent, _: &Interval) -> bool {
        self.may_be_first(self.oriented(extent.earliest, extent.latest).0)
    }

    fn horizon(&self) -> Option<Time> {
        self.cutoff.map(|cutoff| if self.reversed { !cutoff.time } else { cutoff.time })
    }
}

/// MIN or MAX of text.
pub struct TextExtreme {
    end: End,
    /// The texts that may be the extreme.
    candidates: BTreeSet<Rc<str>>,
    /// Some reading is surely at least this extreme.
    cutoff: Option<Rc<str>>,
}

impl TextExtreme {
    pub fn new(end: End) -> Self {
        Self { end, candidates: BTreeSet::new(), cutoff: None }
    }
}

impl Accumulator for TextExtreme {
    fn observe(&mut self, observation: &Observation) -> usize {
        let ValueSet::Text(words) = &observation.value.known else { return 0 };
        let end = self.end;
        let reaches = |word: &Rc<str>, cutoff: &Option<Rc<str>>| {
            cutoff.as_ref().is_none_or(|cutoff| if end == End::Low { word <= cutoff } else { word >= cutoff })
        };
        let before = self.candidates.len();
        let mildest = if end == End::Low { words.last() } else { words.first() };
        if observation.volume.sure > 0 && mildest.is_some_and(|word| reaches(word, &self.cutoff)) {
            self.cutoff = mildest.cloned();
            self.candidates.retain(|word| reaches(word, &self.cutoff));
        }
        self.candidates.extend(words.iter().filter(|word| reaches(word, &self.cutoff)).cloned());
        self.candidates.len().saturating_sub(before) * observation.value.bytes()
    }

    fn finish(&mut self) -> Value {
        Value::one_of(self.candidates.iter().cloned().collect()).or_null(self.cutoff.is_none())
    }
}

/// COUNT(DISTINCT).
#[derive(Default)]
pub struct Distinct {
    /// Each value that may occur, with whether it surely does.
    seen: BTreeMap<Scalar, bool>,
    /// How many readings are known only by a range, and so may each be a value of their own.
    unknown: i128,
    any_sure: bool,
}

impl Accumulator for Distinct {
    fn observe(&mut self, observation: &Observation) -> usize {
        self.any_sure |= observation.volume.sure > 0;
        let Some(scalars) = observation.value.scalars() else {
            self.unknown += observation.volume.most();
            return 0;
        };
        let mut grown = 0;
        let sure = observation.volume.sure > 0 && scalars.len() == 1;
        for scalar in scalars.into_iter().filter(|scalar| *scalar != Scalar::Null) {
            let entry = self.seen.entry(scalar);
            if let Entry::Vacant(new) = &entry {
                grown += size_of::<(Scalar, bool)>() + new.key().bytes();
            }
            *entry.or_default() |= sure;
        }
        grown
    }

    fn finish(&mut self) -> Value {
        let mut sure = self.seen.values().filter(|sure| **sure).count();
        if self.any_sure {
            sure = sure.max(1);
        }
        let [low, named] = [sure, self.seen.len()].map(|count| Number::from(count as i128));
        Interval::new(low, named.clone(), &named + &self.unknown.into()).into()
    }
}
