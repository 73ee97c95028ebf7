//! Policy settings that differ by measure, such as `tolerance.temperature` or `tolerance."flow_*"`.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

/// A table keyed by a measure's name or by a glob with `*` and `?`.
#[derive(Clone, Debug, PartialEq)]
pub struct ByMeasure<T>(BTreeMap<String, T>);

impl<T> Default for ByMeasure<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByMeasure<T> {
    /// Returns the value under the measure's own name, or else under the matching glob with the most
    /// characters other than `*`. Returns `None` if no key matches.
    pub fn get(&self, measure: &str) -> Option<&T> {
        self.entry(measure).map(|(_, value)| value)
    }

    /// As [`ByMeasure::get`], with the key that matched.
    pub fn entry(&self, measure: &str) -> Option<(&str, &T)> {
        let entry = self.0.get_key_value(measure).or_else(|| {
            let globs = self.0.iter().filter(|(key, _)| key.contains(['*', '?']));
            let matching = globs.filter(|(glob, _)| WildMatch::new(glob).matches(measure));
            matching.max_by_key(|(glob, _)| glob.chars().filter(|&c| c != '*').count())
        });
        entry.map(|(key, value)| (key.as_str(), value))
    }

    /// Returns every key and value, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Returns whether the table has no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the table with each value converted, and without the keys for which `convert` returns `None`.
    pub(super) fn filter_map<U>(self, convert: impl Fn(T) -> Option<U>) -> ByMeasure<U> {
        ByMeasure(self.0.into_iter().filter_map(|(key, value)| Some((key, convert(value)?))).collect())
    }
}

impl<T: DeserializeOwned> ByMeasure<T> {
    pub(super) fn from_table(table: toml::Table) -> Result<Self, String> {
        let mut entries = Self::default();
        table.into_iter().try_for_each(|(name, value)| entries.add(name, value))?;
        Ok(entries)
    }

    /// Adds an entry. TOML reads `ENERGY.Power = 1` as nested tables, which are joined into one name
    /// again.
    fn add(&mut self, name: String, value: toml::Value) -> Result<(), String> {
        match (value.clone().try_into(), value) {
            (Ok(_), _) if self.0.contains_key(&name) => Err(format!("\"{name}\" is given twice")),
            (Ok(entry), _) => {
                self.0.insert(name, entry);
                Ok(())
            }
            (Err(_), toml::Value::Table(table)) if !table.is_empty() => {
                table.into_iter().try_for_each(|(key, value)| self.add(format!("{name}.{key}"), value))
            }
            (Err(error), _) => Err(format!("for \"{name}\": {}", error.message())),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for ByMeasure<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_table(toml::Table::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
