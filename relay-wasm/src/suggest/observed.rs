//! Decodes a group's sampled messages under the suggested keys, and collects what each measure's values were.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;

use super::opaque::Delimited;
use super::patterns::TopicGroup;
use crate::payload::BuiltIn;
use crate::{Decoded, Decoder, Value};

const MAX_MEASURES: usize = 10_000;
const MAX_SERIES: usize = 50_000;
const MAX_READINGS_PER_SERIES: usize = 2_000;
const MAX_READINGS: usize = 2_000_000;
/// The number of a measure's texts that are looked at.
const MAX_TEXTS: usize = 64;
const MAX_TEXT_BYTES: usize = 128;

#[derive(Default)]
pub struct Observed {
    pub measures: BTreeMap<String, MeasureSample>,
    /// Why the last rejected message was rejected.
    pub last_rejection: Option<String>,
    series: usize,
    readings: usize,
}

#[derive(Default)]
pub struct MeasureSample {
    /// The numbers of each device, in the order of their arrival.
    pub series: BTreeMap<String, Vec<f64>>,
    /// The power of ten of the finest digit in any of the numbers. It is at most 0.
    pub exponent: i32,
    pub has_flags: bool,
    texts: Vec<String>,
}

impl Observed {
    /// Fails if the policy is not valid.
    pub fn of(group: &TopicGroup<'_>, policy_text: &str) -> Result<Self, String> {
        let policy = Policy::from_toml(policy_text).map_err(|error| error.0)?;
        let no_state = &[];
        let mut decoder = BuiltIn::open(&policy, no_state)?;
        let mut observed = Self::default();
        let mut messages: Vec<_> = group
            .members
            .iter()
            .flat_map(|topic| topic.sample.kept.iter().map(|kept| (topic.name, kept)))
            .collect();
        // A Sparkplug birth has to come before the data that follows it on another topic.
        messages.sort_by_key(|(_, kept)| kept.number);
        let mut decoded = Decoded::default();
        for (topic, kept) in messages {
            decoded.clear();
            match decoder.decode(&kept.on(topic), &mut decoded) {
                Ok(()) => observed.add(&decoded),
                Err(cause) => observed.last_rejection = Some(cause.0),
            }
        }
        Ok(observed)
    }

    fn add(&mut self, decoded: &Decoded) {
        for row in decoded.rows() {
            let device: String = row.dimensions().flat_map(|(_, value)| [value, "\0"]).collect();
            for (name, value) in row.fields() {
                if self.measures.len() == MAX_MEASURES && !self.measures.contains_key(name) {
                    continue;
                }
                let measure = self.measures.entry(name.into()).or_default();
                match value {
                    Value::Number(number) if self.readings < MAX_READINGS => {
                        let is_new = !measure.series.contains_key(&device);
                        if !is_new || (self.series < MAX_SERIES && device.len() <= 4 * MAX_TEXT_BYTES) {
                            self.series += usize::from(is_new);
                            self.readings += usize::from(measure.add_number(&device, number));
                        }
                    }
                    Value::Flag(_) => measure.has_flags = true,
                    Value::Text(text) if measure.texts.len() < MAX_TEXTS => {
                        measure.texts.push(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into());
                    }
                    Value::Number(_) | Value::Text(_) => {}
                }
            }
        }
    }
}

impl MeasureSample {
    /// Returns whether the number was kept.
    fn add_number(&mut self, device: &str, number: Decimal) -> bool {
        let series = self.series.entry(device.into()).or_default();
        let has_room = series.len() < MAX_READINGS_PER_SERIES;
        if has_room {
            series.push(number.to_f64());
            self.exponent = self.exponent.min(number.exponent());
        }
        has_room
    }

    /// Returns whether any value was text, which a tolerance would refuse.
    pub fn has_texts(&self) -> bool {
        !self.texts.is_empty()
    }

    pub fn is_only_text(&self) -> bool {
        self.series.is_empty() && !self.has_flags && self.has_texts()
    }

    /// Returns the layout of the texts, if they are all delimited numbers.
    pub fn delimited(&self) -> Option<Delimited> {
        let first = Delimited::of(self.texts.first()?)?;
        self.texts.iter().all(|text| Delimited::of(text).is_some()).then_some(first)
    }

    /// Returns the unit, if every value is a number followed by that unit, as in `21.5 °C`.
    pub fn unit_in_text(&self) -> Option<&str> {
        let mut units = self.texts.iter().map(|text| {
            let (number, unit) =
                text.split_at(text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c))?);
            let is_unit = unit.trim().chars().count() <= 6 && !unit.contains(|c: char| c.is_ascii_digit());
            // Text such as `3B` is more likely a label.
            let is_measured = number.contains('.') || unit.starts_with([' ', '%', '°']);
            (number.parse::<Decimal>().is_ok() && is_unit && is_measured).then_some(unit.trim())
        });
        let first = units.next()??;
        units.all(|unit| unit == Some(first)).then_some(first)
    }

    /// Returns whether the texts are long and hardly ever repeat, as with ids of messages and raw frames.
    pub fn never_repeats(&self) -> bool {
        let count = self.texts.len();
        let distinct = self.texts.iter().collect::<BTreeSet<_>>().len();
        count >= 10 && distinct * 10 >= count * 9 && self.texts.iter().all(|text| text.len() >= 12)
    }
}
