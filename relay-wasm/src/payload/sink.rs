//! The last step of decoding, which all payload formats share. Each format writes rows to a [`Sink`]: a time,
//! dimensions (names and values that identify a device) and fields (its readings). The sink applies the policy,
//! which is the stream's settings: it names and filters fields, interprets their values, fills in defaults and
//! checks times. The result goes into a [`Decoded`], with a note on each value that is left out.

use std::collections::BTreeSet;

use weir_cdm::cause::Cause;
use weir_cdm::policy::{DecimalMark, Literal, Policy};
use weir_cdm::time::rfc3339;
use weir_cdm::topic::{Level, TopicPattern};

use super::MAX_FIELD_NAME_BYTES;
use super::clock::{RowTime, TimeChecker};
use super::dimensions::Dimensions;
use super::learned_units::LearnedUnits;
use super::name_watch::NameWatch;
use super::names::{BARE_FIELD, FieldRules, NameTemplate};
use super::row_writer::{RetimingNote, RowWriter};
use super::text::{self, Raw};
use super::values::{ValueReader, Warn};
use crate::{Decoded, Event, Message, Rejection};

/// The most warnings about single measures that one decoder gives.
const MAX_MEASURE_WARNINGS: usize = 64;

/// The part of a sink that lasts from one message to the next: the policy's settings, and buffers.
pub struct Mapping {
    topic: TopicPattern,
    /// Whether the whole topic is a dimension, because the named levels alone would not tell its devices
    /// apart.
    topic_is_dimension: bool,
    clock: TimeChecker,
    /// The first path in `time_field`, if every row should have a time.
    expected_time: Option<String>,
    rules: Option<FieldRules>,
    template: Option<NameTemplate>,
    values: ValueReader,
    watch: NameWatch,
    defaults: Vec<FieldDefault>,
    /// The warnings that have been given, and are not repeated.
    advice_given: Vec<&'static str>,
    /// The measures whose values have drawn a warning.
    measures_warned_of: BTreeSet<String>,
    dimensions: Dimensions,
    /// A buffer for the name that the template makes.
    name: String,
    /// A buffer for a number that is written as text.
    spelled: String,
}

/// The value that a field takes in a row that lacks it.
struct FieldDefault {
    name: String,
    value: Literal,
    /// Whether the current row has had the field.
    seen: bool,
}

impl Mapping {
    pub fn new(policy: &Policy, units: LearnedUnits) -> Result<Self, String> {
        let levels = policy.topic.levels();
        let unnamed = policy.topic.names().next().is_none();
        let defaults =
            policy.defaults.iter().filter(|(name, _)| policy.dimension_names().all(|known| known != *name));
        let time_field = policy.time_field.as_ref().and_then(|paths| paths.0.first());
        Ok(Self {
            topic: policy.topic.clone(),
            topic_is_dimension: levels.contains(&Level::Rest) || (unnamed && levels.contains(&Level::Any)),
            clock: TimeChecker::new(policy)?,
            expected_time: time_field.filter(|_| policy.expects_times()).cloned(),
            rules: FieldRules::new(policy),
            template: policy
                .measure_name
                .as_deref()
                .map(|text| NameTemplate::new(text, policy))
                .transpose()?,
            values: ValueReader::new(policy, units),
            watch: NameWatch::new(policy),
            defaults: defaults
                .map(|(name, value)| FieldDefault { name: name.into(), value: value.clone(), seen: false })
                .collect(),
            advice_given: Vec::new(),
            measures_warned_of: BTreeSet::new(),
            dimensions: Dimensions::default(),
            name: String::new(),
            spelled: String::new(),
        })
    }

    /// Returns the units that have to be carried across a restart.
    pub fn learned_units(&self) -> &LearnedUnits {
        self.values.learned_units()
    }
}

/// Takes the rows of one message: for each, its dimensions, [`Sink::begin`], its fields and [`Sink::end`].
pub struct Sink<'a> {
    pub message: &'a Message<'a>,
    mapping: &'a mut Mapping,
    row: RowWriter<'a>,
    /// Whether a time of this message has been checked for a zone offset. Only its first is.
    clock_watched: bool,
}

impl<'a> Sink<'a> {
    pub fn new(mapping: &'a mut Mapping, message: &'a Message<'a>, out: &'a mut Decoded) -> Self {
        mapping.dimensions.truncate(0);
        Self { message, mapping, row: RowWriter::new(out, message.arrival), clock_watched: false }
    }

    /// Adds the dimensions that the message's topic gives.
    pub fn topic_dimensions(&mut self) {
        let Mapping { topic, dimensions, topic_is_dimension, .. } = &mut *self.mapping;
        topic.dimensions(self.message.topic).for_each(|(name, value)| dimensions.push(name, value));
        if *topic_is_dimension {
            dimensions.push("topic", self.message.topic);
        }
    }

    pub fn dimensions(&mut self) -> &mut Dimensions {
        &mut self.mapping.dimensions
    }

    /// Sets the message's id, unless `id` is empty.
    pub fn set_id(&mut self, id: &str) {
        if !id.is_empty() {
            self.row.out.set_id(id);
        }
    }

    /// Reads a value as a time.
    pub fn stamp(&self, value: Raw<'_>) -> RowTime {
        self.mapping.clock.read(value, self.message.arrival)
    }

    /// Returns whether a row with this stamp would keep its own time.
    pub fn is_believable(&self, stamp: RowTime) -> bool {
        matches!(self.mapping.clock.check(stamp, self.message.arrival), RowTime::At(_))
    }

    /// Starts a row, with the dimensions that have been pushed.
    pub fn begin(&mut self, stamp: RowTime) {
        self.begin_written(stamp, "", "");
    }

    /// As [`Sink::begin`], for a time that the payload has as `text` under `key`. Those go into the note if the
    /// row is retimed.
    pub fn begin_written(&mut self, stamp: RowTime, key: &str, text: &str) {
        let Message { topic, arrival, retain, .. } = *self.message;
        if let RowTime::At(time) = stamp
            && !retain
            && !self.clock_watched
        {
            self.clock_watched = true;
            if let Some(advice) = self.mapping.clock.watch_for_zone_offset(topic, time, arrival) {
                self.warn(advice);
            }
        }
        let Mapping { clock, expected_time, defaults, .. } = &mut *self.mapping;
        match (clock.check(stamp, arrival), expected_time) {
            (RowTime::At(time), _) => self.row.start(Some(time), None),
            (RowTime::Missing, None) => self.row.start(None, None),
            (RowTime::Missing, Some(path)) => {
                self.row.start(None, Some(RetimingNote::new(Cause::MissingTime, path, "")));
            }
            (RowTime::Unusable, _) => {
                let cause = clock.cause_of_retiming(stamp);
                let key = if key.is_empty() { "time" } else { key };
                let note = match stamp {
                    RowTime::At(time) if text.is_empty() => RetimingNote::new(cause, key, &rfc3339(time)),
                    _ => RetimingNote::new(cause, key, text),
                };
                self.row.start(None, Some(note));
            }
        }
        for default in defaults {
            default.seen = false;
        }
    }

    /// Adds a field to the row, unless the policy leaves it out. `path` is empty for a bare value.
    pub fn field(&mut self, path: &str, raw: Raw<'_>) -> Result<(), Rejection> {
        self.field_with_unit(path, raw, "")
    }

    /// As [`Sink::field`], for a value whose format gives its unit. An empty `unit` is none.
    pub fn field_with_unit(&mut self, path: &str, raw: Raw<'_>, unit: &str) -> Result<(), Rejection> {
        let Mapping {
            rules,
            template,
            values,
            watch,
            defaults,
            dimensions,
            measures_warned_of,
            name: scratch,
            spelled,
            ..
        } = &mut *self.mapping;
        let mut field = if path.is_empty() { BARE_FIELD } else { path };
        if let Some(template) = template {
            template.write(field, dimensions, scratch);
            // An overlong name is refused below, but is charged for the time that writing it took.
            self.row.charge(scratch.len().saturating_sub(MAX_FIELD_NAME_BYTES))?;
            field = scratch;
        }
        if field.len() > MAX_FIELD_NAME_BYTES {
            self.row.out.note(Cause::OverLimit, field, "the name is too long");
            return Ok(());
        }
        let rule = match rules.as_mut().map(|rules| rules.get(field)) {
            // The policy leaves this field out.
            Some(None) => {
                watch.observe_excluded(field);
                return Ok(());
            }
            rule => rule.flatten(),
        };
        let name = rule.map_or(field, |rule| &rule.name);
        let reading = values.read(field, rule, raw, spelled);
        watch.observe(field, name, &reading);
        if let Some(default) = defaults.iter_mut().find(|default| default.name == name) {
            default.seen = true;
        }
        if self.row.put(name, reading.value, dimensions, template.as_ref())? {
            let unit = if reading.has_learned_unit { values.learned_units().get(name) } else { unit };
            // A scaled value is no longer in the unit in which it was sent.
            if !unit.is_empty() && rule.is_none_or(|rule| rule.scaling.is_none()) {
                self.row.charge(unit.len())?;
                self.row.out.unit(unit);
            }
        }
        if reading.warn == Warn::Never && matches!(reading.value, Raw::Number(_) | Raw::Flag(_)) {
            return Ok(());
        }
        let has_decimal_comma = match reading.value {
            Raw::Text(text) | Raw::LeftOut(Cause::NotANumber, text) => {
                values.decimal_mark() == DecimalMark::Point
                    && !matches!(raw, Raw::State(_))
                    && text.contains(',')
                    && text::local_number(text.trim(), DecimalMark::Comma).is_some()
            }
            _ => false,
        };
        if has_decimal_comma {
            self.advise_once("a value looks like a number with a decimal comma; to read it as a number, set decimal_mark = \",\"");
        } else if let Raw::LeftOut(Cause::Misaligned, _) = reading.value {
            self.advise_once("an array of values and the array of times beside it differ in length, so those values are left out; if the array is not meant to go with the times, list it in exclude");
        } else if reading.warn == Warn::Always
            && measures_warned_of.len() < MAX_MEASURE_WARNINGS
            && !measures_warned_of.contains(name)
            && let Some(advice) = values.advice(field, name, reading.value)
        {
            measures_warned_of.insert(name.into());
            self.warn(advice);
        }
        Ok(())
    }

    /// Adds a text to the row exactly as it is, whatever the policy says about names and values.
    pub fn untouched_field(&mut self, name: &str, text: &str) -> Result<(), Rejection> {
        self.row.put(name, Raw::Text(text), &self.mapping.dimensions, None).map(drop)
    }

    /// Ends the row by filling in the defaults of fields that it lacks. A row with no values gets no defaults, and
    /// nor does one for which this is not called.
    pub fn end(&mut self) -> Result<(), Rejection> {
        let Mapping { defaults, dimensions, template, .. } = &mut *self.mapping;
        if !self.row.has_values() {
            return Ok(());
        }
        for default in defaults.iter().filter(|default| !default.seen) {
            self.row.put(&default.name, text::literal(&default.value), dimensions, template.as_ref())?;
        }
        Ok(())
    }

    /// Ends a message that has been read without error.
    pub fn finish(mut self) {
        for advice in self.mapping.watch.end_message() {
            self.warn(advice);
        }
    }

    /// Records that the value of `field` is left out. `detail` is what the payload had.
    pub fn note(&mut self, cause: Cause, field: &str, detail: &str) {
        self.row.out.note(cause, field, detail);
    }

    pub fn event(&mut self, event: Event) {
        self.row.out.events.push(event);
    }

    /// Warns the operator. The caller sees to it that the warning is not repeated.
    pub fn warn(&mut self, advice: String) {
        self.event(Event::Warning { topic: self.message.topic.into(), advice });
    }

    /// Warns the operator, unless this decoder has given the same advice before.
    pub fn advise_once(&mut self, advice: &'static str) {
        if !self.mapping.advice_given.contains(&advice) {
            self.mapping.advice_given.push(advice);
            self.warn(advice.into());
        }
    }
}
