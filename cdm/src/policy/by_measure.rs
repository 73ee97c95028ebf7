//! Settings that differ by measure.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

/// A table keyed by a measure's name or by a glob with `*` and `?`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ByMeasure<T>(BTreeMap<String, T>);

impl<T> Default for ByMeasure<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByMeasure<T> {
    /// The entry under the name itself, or else under the glob that spells out most of it.
    pub fn get(&self, measure: &str) -> Option<&T> {
        self.0.get(measure).or_else(|| {
            let matching = self.0.iter().filter(|(glob, _)| WildMatch::new(glob).matches(measure));
            matching
                .max_by_key(|(glob, _)| glob.chars().filter(|&c| c != '*').count())
                .map(|(_, value)| value)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }
}
