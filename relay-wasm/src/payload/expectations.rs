//! Works out from the policy whether a measure is meant to be a number, and in what unit. This decides what becomes
//! of text that arrives for it.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use weir_cdm::policy::Policy;

/// The cache is emptied when it holds this many fields.
const MAX_CACHED_FIELDS: usize = 8_192;

/// How firmly the policy says that a measure is a number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Numeric {
    Unstated,
    /// Only `*` matches the measure, and that matches every state too.
    Possible,
    /// It has a unit, a threshold or an alarm. Central may add the last two to any measure, so they must not cost a
    /// state its readings.
    Likely,
    /// A narrower glob matches it in a setting that is only for numbers. Text is reported, but is kept, because
    /// `temp*` also matches a state such as `temp_mode`.
    Implied,
    /// It is named in a setting that is only for numbers, so text is refused.
    Required,
}

/// What the policy says about the values of one measure.
pub struct Expectation {
    pub numeric: Numeric,
    pub unit: Option<String>,
}

impl Expectation {
    /// `field` is the name before any renaming, which `scale` and `offset` also accept.
    fn new(policy: &Policy, field: &str, name: &str) -> Self {
        let level = |key: &str, if_named: Numeric| match key {
            "*" => Numeric::Possible,
            _ if key == name || key == field => if_named,
            _ => if_named.min(Numeric::Implied),
        };
        let only_for_numbers = [
            policy
                .tolerance
                .entry(name)
                .filter(|(_, tolerance)| !tolerance.is_lossless())
                .map(|entry| entry.0),
            policy.resolution.entry(name).map(|entry| entry.0),
            policy.counters.entry(name).map(|entry| entry.0),
            policy.scale.entry(name).or(policy.scale.entry(field)).map(|entry| entry.0),
            policy.offset.entry(name).or(policy.offset.entry(field)).map(|entry| entry.0),
        ];
        let usually_for_numbers = [
            policy.tolerance.entry(name).map(|entry| entry.0),
            policy.units.entry(name).map(|entry| entry.0),
            policy.thresholds.entry(name).map(|entry| entry.0),
        ];
        let alarms =
            policy.alarms.iter().filter(|rule| rule.watches_measure(name)).map(|rule| &*rule.measure);
        let required = only_for_numbers.into_iter().flatten().map(|key| level(key, Numeric::Required));
        let likely =
            usually_for_numbers.into_iter().flatten().chain(alarms).map(|key| level(key, Numeric::Likely));
        Self {
            numeric: required.chain(likely).max().unwrap_or(Numeric::Unstated),
            unit: policy.units.get(name).filter(|unit| !unit.is_empty()).cloned(),
        }
    }
}

/// Works out each field's [`Expectation`], and caches it. Only text and flags need one, so numbers never pay for it.
pub struct Expectations {
    policy: Policy,
    known: HashMap<String, usize, FixedState>,
    list: Vec<Expectation>,
}

impl Expectations {
    pub fn new(policy: &Policy) -> Self {
        Self { policy: policy.clone(), known: HashMap::default(), list: Vec::new() }
    }

    /// Returns the expectation for `field`, whose name after any renaming is `name`.
    pub fn get(&mut self, field: &str, name: &str) -> &Expectation {
        let index = self.known.get(field).copied().unwrap_or_else(|| {
            if self.list.len() == MAX_CACHED_FIELDS {
                self.known.clear();
                self.list.clear();
            }
            self.known.insert(field.into(), self.list.len());
            self.list.push(Expectation::new(&self.policy, field, name));
            self.list.len() - 1
        });
        &self.list[index]
    }
}
