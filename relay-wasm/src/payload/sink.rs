//! The last step of decoding, which all payload formats share. Each format writes rows to a [`Sink`]: a time,
//! dimensions (names and values that identify a device) and fields (its readings). The sink applies the policy,
//! which is the stream's settings: it names and filters fields, interprets text, fills in defaults and checks
//! times. The result goes into a [`Decoded`].

use weir_cdm::policy::{DecimalMark, Literal, Policy};
use weir_cdm::time::Time;
use weir_cdm::topic::{Level, TopicPattern};

use super::clock::{RowTime, TimeChecker};
use super::dimensions::Dimensions;
use super::last_times::LastTimes;
use super::names::{BARE_FIELD, FieldRule, FieldRules, NameTemplate};
use super::text::{self, Raw};
use super::{MAX_FIELD_NAME_BYTES, MAX_VALUES, too_many_values};
use crate::{Decoded, Event, Message, Rejection, Value};

/// The most bytes of names, dimensions and texts in one message's rows. Rows repeat their dimensions and
/// fields their paths, so a small payload can expand a great deal.
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// The part of a sink that lasts from one message to the next: the policy's settings, and buffers.
pub struct Mapping {
    topic: TopicPattern,
    /// Whether the whole topic is a dimension, because the named levels alone would not tell its devices
    /// apart.
    topic_is_dimension: bool,
    clock: TimeChecker,
    rules: Option<FieldRules>,
    template: Option<NameTemplate>,
    mark: DecimalMark,
    defaults: Vec<FieldDefault>,
    dedupe_by_time: bool,
    /// The warnings that have been given, and are not repeated.
    advice_given: Vec<&'static str>,
    dimensions: Dimensions,
    /// A buffer for the name that the template makes.
    name: String,
    /// With `dedupe_by_time`, the topic and dimensions of the row that gave `Sink::own_time`.
    device: String,
}

/// The value that a field takes in a row that lacks it.
struct FieldDefault {
    name: String,
    value: Literal,
    /// Whether the current row has had the field.
    seen: bool,
}

impl Mapping {
    pub fn new(policy: &Policy) -> Result<Self, String> {
        let levels = policy.topic.levels();
        let unnamed = policy.topic.names().next().is_none();
        let defaults =
            policy.defaults.iter().filter(|(name, _)| policy.dimension_names().all(|known| known != *name));
        Ok(Self {
            topic: policy.topic.clone(),
            topic_is_dimension: levels.contains(&Level::Rest) || (unnamed && levels.contains(&Level::Any)),
            clock: TimeChecker::new(policy)?,
            rules: FieldRules::new(policy),
            template: policy
                .measure_name
                .as_deref()
                .map(|text| NameTemplate::new(text, policy))
                .transpose()?,
            mark: policy.decimal_mark.unwrap_or(DecimalMark::Point),
            defaults: defaults
                .map(|(name, value)| FieldDefault { name: name.into(), value: value.clone(), seen: false })
                .collect(),
            dedupe_by_time: policy.dedupe_by_time.unwrap_or(false),
            advice_given: Vec::new(),
            dimensions: Dimensions::default(),
            name: String::new(),
            device: String::new(),
        })
    }
}

/// Takes the rows of one message: for each, its dimensions, [`Sink::begin`], its fields and [`Sink::end`].
pub struct Sink<'a> {
    pub message: &'a Message<'a>,
    mapping: &'a mut Mapping,
    row: RowWriter<'a>,
    /// Whether a time of this message has been checked for a zone offset. Only its first is.
    clock_watched: bool,
    /// With `dedupe_by_time`, the time of the last row that had one of its own.
    own_time: Option<Time>,
}

/// Writes rows to the output. It begins each at its first value, so that no row is empty.
struct RowWriter<'a> {
    out: &'a mut Decoded,
    arrival: Time,
    stamp: RowTime,
    /// Whether the current row has been begun in the output.
    begun: bool,
    /// The values written for this message.
    values: usize,
    /// The bytes that this message has used of [`MAX_EXPANDED_BYTES`].
    bytes: usize,
}

impl<'a> Sink<'a> {
    pub fn new(mapping: &'a mut Mapping, message: &'a Message<'a>, out: &'a mut Decoded) -> Self {
        mapping.dimensions.truncate(0);
        let row = RowWriter {
            out,
            arrival: message.arrival,
            stamp: RowTime::Missing,
            begun: false,
            values: 0,
            bytes: 0,
        };
        Self { message, mapping, row, clock_watched: false, own_time: None }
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
        let Message { topic, arrival, retain, .. } = *self.message;
        if let RowTime::At(time) = stamp
            && !retain
            && !self.clock_watched
        {
            self.clock_watched = true;
            if let Some(advice) = self.mapping.clock.watch_for_zone_offset(topic, time, arrival) {
                self.event(Event::Warning { topic: topic.into(), advice });
            }
        }
        self.row.stamp = self.mapping.clock.check(stamp, arrival);
        self.row.begun = false;
        for default in &mut self.mapping.defaults {
            default.seen = false;
        }
    }

    /// Adds a field to the row, unless the policy leaves it out. `path` is empty for a bare value.
    pub fn field(&mut self, path: &str, raw: Raw<'_>) -> Result<(), Rejection> {
        let Mapping { rules, template, mark, defaults, dimensions, name: scratch, .. } = &mut *self.mapping;
        let mut name = if path.is_empty() { BARE_FIELD } else { path };
        if let Some(template) = template {
            template.write(name, dimensions, scratch);
            // An overlong name is refused below, but is charged for the time that writing it took.
            self.row.charge(scratch.len().saturating_sub(MAX_FIELD_NAME_BYTES))?;
            name = scratch;
        }
        if name.len() > MAX_FIELD_NAME_BYTES {
            self.count(Raw::Refused);
            return Ok(());
        }
        let spelled;
        let value = match rules.as_mut().map(|rules| rules.get(name)) {
            None => interpreted(raw, *mark),
            // The policy leaves this field out.
            Some(None) => return Ok(()),
            Some(Some(rule)) => {
                name = &rule.name;
                match (raw, interpreted(raw, *mark)) {
                    (_, value) if is_sentinel(rule, raw, value) => Raw::Absent,
                    (Raw::Text(_), value) if rule.is_state && value != Raw::Absent => raw,
                    (Raw::Number(number), _) if rule.is_state => {
                        spelled = number.to_string();
                        Raw::Text(&spelled)
                    }
                    (_, value) => value,
                }
            }
        };
        if let Some(default) = defaults.iter_mut().find(|default| default.name == name) {
            default.seen = true;
        }
        self.row.put(name, value, dimensions, template.as_ref())?;
        if let Raw::Text(text) = value
            && *mark == DecimalMark::Point
            && text.contains(',')
            && text::local_number(text.trim(), DecimalMark::Comma).is_some()
        {
            self.advise_once("a value looks like a number with a decimal comma, and is kept as text; to read it as a number, set decimal_mark = \",\"");
        }
        Ok(())
    }

    /// Ends the row, and fills in the defaults of fields that it lacks. A row with no values gets no
    /// defaults.
    pub fn end(&mut self) -> Result<(), Rejection> {
        let Mapping { defaults, dimensions, template, dedupe_by_time, device, .. } = &mut *self.mapping;
        if !self.row.begun {
            return Ok(());
        }
        for default in defaults.iter().filter(|default| !default.seen) {
            self.row.put(&default.name, literal(&default.value), dimensions, template.as_ref())?;
        }
        if *dedupe_by_time && let RowTime::At(time) = self.row.stamp {
            device.clear();
            device.push_str(self.message.topic);
            dimensions.iter().for_each(|(_, value)| device.extend(["\0", value]));
            self.row.charge(device.len())?;
            self.own_time = Some(time);
        }
        Ok(())
    }

    /// With `dedupe_by_time`, sets the finished message's id from its time. If it has several rows, the last
    /// row's time stands for them all.
    pub fn identify_by_time(&mut self, last_times: &mut LastTimes) {
        let Some(time) = self.own_time else { return };
        if let Some(id) = last_times.id(&self.mapping.device, time, self.message.arrival, self.row.out.id()) {
            self.row.out.set_id(id);
        }
    }

    /// Counts a value that is in no row, as absent if it is [`Raw::Absent`] and otherwise as refused.
    pub fn count(&mut self, raw: Raw<'_>) {
        self.row.count(raw);
    }

    pub fn event(&mut self, event: Event) {
        self.row.out.events.push(event);
    }

    /// Warns the operator, unless this decoder has given the same advice before.
    pub fn advise_once(&mut self, advice: &'static str) {
        if !self.mapping.advice_given.contains(&advice) {
            self.mapping.advice_given.push(advice);
            self.event(Event::Warning { topic: self.message.topic.into(), advice: advice.into() });
        }
    }
}

impl RowWriter<'_> {
    /// Writes one value, after the row's time and dimensions if it is the first. A name that a dimension or
    /// a reserved column has gains underscores.
    fn put(
        &mut self,
        name: &str,
        raw: Raw<'_>,
        dimensions: &Dimensions,
        template: Option<&NameTemplate>,
    ) -> Result<(), Rejection> {
        let (value, length) = match raw {
            Raw::Number(number) => (Value::Number(number), 0),
            Raw::Flag(flag) => (Value::Flag(flag), 0),
            Raw::Text(text) => (Value::Text(text), text.len()),
            Raw::Absent | Raw::Refused => {
                self.count(raw);
                return Ok(());
            }
        };
        let mut free_name = String::new();
        if dimensions.is_taken(name) {
            // Devices often repeat their topic's id in the payload. The dimension holds it already.
            if dimensions.get(name).is_some_and(|known| {
                raw == Raw::Text(known) || raw == text::interpret(known, DecimalMark::Point)
            }) {
                return Ok(());
            }
            free_name.push_str(name);
            while dimensions.is_taken(&free_name) {
                free_name.push('_');
            }
        }
        if !self.begun {
            self.begun = true;
            if self.stamp == RowTime::Unusable {
                self.out.retimed_rows += 1;
            }
            self.out.row(if let RowTime::At(time) = self.stamp { time } else { self.arrival });
            for (name, value) in
                dimensions.iter().filter(|(name, _)| !template.is_some_and(|it| it.uses(name)))
            {
                self.charge(name.len() + value.len() + 16)?;
                self.out.dimension(name, value);
            }
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(too_many_values());
        }
        self.charge(name.len() + length)?;
        self.out.field(if free_name.is_empty() { name } else { &free_name }, value);
        Ok(())
    }

    fn count(&mut self, raw: Raw<'_>) {
        match raw {
            Raw::Absent => self.out.absent_values += 1,
            _ => self.out.refused_values += 1,
        }
    }

    /// Charges `bytes` to the message, and rejects it if that passes [`MAX_EXPANDED_BYTES`].
    fn charge(&mut self, bytes: usize) -> Result<(), Rejection> {
        self.bytes += bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(Rejection(format!(
                "the names and dimensions of the payload's rows come to more than {MAX_EXPANDED_BYTES} bytes; send it in parts"
            )));
        }
        Ok(())
    }
}

fn interpreted(raw: Raw<'_>, mark: DecimalMark) -> Raw<'_> {
    match raw {
        Raw::Text(text) => text::interpret(text, mark),
        _ => raw,
    }
}

/// Returns whether a field's value, as written (`raw`) or as interpreted (`value`), stands for no reading.
fn is_sentinel(rule: &FieldRule, raw: Raw<'_>, value: Raw<'_>) -> bool {
    rule.sentinels.iter().any(|sentinel| match (sentinel, raw) {
        (Literal::Text(sentinel), Raw::Text(text)) if sentinel == text.trim() => true,
        // TOML cannot write integers past 63 bits except in quotes.
        _ => interpreted(literal(sentinel), DecimalMark::Point) == value,
    })
}

fn literal(value: &Literal) -> Raw<'_> {
    match value {
        Literal::Number(number) => Raw::Number(*number),
        Literal::Flag(flag) => Raw::Flag(*flag),
        Literal::Text(text) => Raw::Text(text),
    }
}
