//! Aggregates that take values of any type: first, last and COUNT(DISTINCT).

use std::collections::BTreeMap;

use super::portion::{Position, Sighting};
use super::{Fold, Reach};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::{Part, Value};

/// The first reading, or the last as the first in the mirrored order.
pub struct First {
    mirrored: bool,
    /// Each with the earliest position that it may have.
    candidates: Vec<(Position, Value)>,
    /// Some reading surely comes no later than this.
    deadline: Option<Position>,
}

impl First {
    pub fn new(mirrored: bool) -> Self {
        Self { mirrored, candidates: Vec::new(), deadline: None }
    }

    fn oriented(&self, earliest: Position, latest: Position) -> (Position, Position) {
        let mirror = |(time, device, slice, row): Position| (!time, !device, !slice, !row);
        if self.mirrored { (mirror(latest), mirror(earliest)) } else { (earliest, latest) }
    }

    fn is_in_time(&self, position: Position) -> bool {
        self.deadline.is_none_or(|deadline| position <= deadline)
    }
}

impl Fold for First {
    fn see(&mut self, sighting: &Sighting) -> usize {
        let (earliest, latest) = self.oriented(sighting.earliest, sighting.latest);
        if !self.is_in_time(earliest) {
            return 0;
        }
        let room = self.candidates.capacity();
        if sighting.sure && self.is_in_time(latest) {
            self.deadline = Some(latest);
            self.candidates.retain(|(position, _)| *position <= latest);
        }
        self.candidates.push((earliest, sighting.value.clone()));
        (self.candidates.capacity() - room) * size_of::<(Position, Value)>()
    }

    fn finish(&mut self) -> Value {
        self.candidates.sort_by_key(|(position, _)| *position);
        let value = self.candidates.iter().fold(Value::NULL, |known, (_, value)| known.either(value));
        Value { nullable: self.deadline.is_none(), ..value }
    }

    fn depends_on(&self, reach: &Reach, _: &Interval) -> bool {
        self.is_in_time(self.oriented(reach.earliest, reach.latest).0)
    }
}

#[derive(Default)]
pub struct Distinct {
    /// Whether each value surely occurs.
    seen: BTreeMap<Part, bool>,
    /// How many readings are known only by a range, and so may each be a value of their own.
    unknown: i128,
    any_sure: bool,
}

impl Fold for Distinct {
    fn see(&mut self, sighting: &Sighting) -> usize {
        self.any_sure |= sighting.sure;
        let Some(parts) = sighting.value.parts() else {
            self.unknown += sighting.most;
            return 0;
        };
        let (before, sure) = (self.seen.len(), sighting.sure && parts.len() == 1);
        for part in parts.into_iter().filter(|part| *part != Part::Null) {
            *self.seen.entry(part).or_default() |= sure;
        }
        (self.seen.len() - before) * 2 * size_of::<(Part, bool)>()
    }

    fn finish(&mut self) -> Value {
        let sure = self.seen.values().filter(|sure| **sure).count().max(self.any_sure.into());
        let [low, named] = [sure, self.seen.len()].map(|count| Number::from(count as i128));
        Interval::new(low, named.clone(), &named + &self.unknown.into()).into()
    }
}
