//! Where every format writes its rows, and the policy is applied to them.

use weir_cdm::policy::{DecimalMark, Literal, Policy};
use weir_cdm::time::Time;
use weir_cdm::topic::{Level, TopicPattern};

use super::clock::{Clock, Stamp};
use super::dimensions::Dimensions;
use super::last_times::LastTimes;
use super::names::{BARE_FIELD, Rule, Rules, Template};
use super::text::{self, Raw};
use super::{MOST_NAME_BYTES, MOST_VALUES, too_many_values};
use crate::{Decoded, Event, Message, Rejection, Value};

/// Rows repeat their dimensions and fields their paths, so a small payload can spell out a great deal.
const MOST_TEXT_BYTES: usize = 8 << 20;

/// What lasts from one message to the next: the policy's keys, and buffers.
pub struct Mapping {
    topic: TopicPattern,
    /// The named levels alone would not keep apart all that the pattern matches.
    topic_is_dimension: bool,
    clock: Clock,
    rules: Option<Rules>,
    template: Option<Template>,
    mark: DecimalMark,
    /// Each with whether the row has had its key.
    defaults: Vec<(String, Literal, bool)>,
    dedupe_by_time: bool,
    advice_given: Vec<&'static str>,
    dimensions: Dimensions,
    name: String,
    /// With `dedupe_by_time`, the topic and dimensions of the row that gave `Sink::own_time`.
    device: String,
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
            clock: Clock::new(policy)?,
            rules: Rules::new(policy),
            template: policy.measure_name.as_deref().map(|text| Template::new(text, policy)).transpose()?,
            mark: policy.decimal_mark.unwrap_or(DecimalMark::Point),
            defaults: defaults.map(|(name, value)| (name.into(), value.clone(), false)).collect(),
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
    clock_watched: bool,
    own_time: Option<Time>,
}

/// Begins a row at its first value, so that none is empty.
struct RowWriter<'a> {
    out: &'a mut Decoded,
    arrival: Time,
    stamp: Stamp,
    begun: bool,
    values: usize,
    bytes: usize,
}

impl<'a> Sink<'a> {
    pub fn new(mapping: &'a mut Mapping, message: &'a Message<'a>, out: &'a mut Decoded) -> Self {
        mapping.dimensions.truncate(0);
        let row = RowWriter {
            out,
            arrival: message.arrival,
            stamp: Stamp::Missing,
            begun: false,
            values: 0,
            bytes: 0,
        };
        Self { message, mapping, row, clock_watched: false, own_time: None }
    }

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

    pub fn set_id(&mut self, id: &str) {
        if !id.is_empty() {
            self.row.out.set_id(id);
        }
    }

    pub fn stamp(&self, value: Raw<'_>) -> Stamp {
        self.mapping.clock.read(value, self.message.arrival)
    }

    pub fn is_believable(&self, stamp: Stamp) -> bool {
        matches!(self.mapping.clock.check(stamp, self.message.arrival), Stamp::At(_))
    }

    pub fn begin(&mut self, stamp: Stamp) {
        let Message { topic, arrival, retain, .. } = *self.message;
        if let Stamp::At(time) = stamp
            && !retain
            && !std::mem::replace(&mut self.clock_watched, true)
            && let Some(advice) = self.mapping.clock.watch(topic, time, arrival)
        {
            self.event(Event::Warning { topic: topic.into(), advice });
        }
        (self.row.stamp, self.row.begun) = (self.mapping.clock.check(stamp, arrival), false);
        self.mapping.defaults.iter_mut().for_each(|(_, _, seen)| *seen = false);
    }

    pub fn field(&mut self, path: &str, raw: Raw<'_>) -> Result<(), Rejection> {
        let Mapping { rules, template, mark, defaults, dimensions, name: scratch, .. } = &mut *self.mapping;
        let mut name = if path.is_empty() { BARE_FIELD } else { path };
        if let Some(template) = template {
            template.write(name, dimensions, scratch);
            // A name that is refused took time to write all the same.
            self.row.spend(scratch.len().saturating_sub(MOST_NAME_BYTES))?;
            name = scratch;
        }
        if name.len() > MOST_NAME_BYTES {
            self.count(Raw::Refused);
            return Ok(());
        }
        let spelled;
        let value = match rules.as_mut().map(|rules| rules.get(name)) {
            None => interpreted(raw, *mark),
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
        if let Some((_, _, seen)) = defaults.iter_mut().find(|(known, _, _)| known == name) {
            *seen = true;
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

    /// Ends the row. Defaults complete a row, and never make one out of nothing.
    pub fn end(&mut self) -> Result<(), Rejection> {
        let Mapping { defaults, dimensions, template, dedupe_by_time, device, .. } = &mut *self.mapping;
        if !self.row.begun {
            return Ok(());
        }
        for (name, value, _) in defaults.iter().filter(|(_, _, seen)| !seen) {
            self.row.put(name, literal(value), dimensions, template.as_ref())?;
        }
        if let (true, Stamp::At(time)) = (*dedupe_by_time, self.row.stamp) {
            device.clear();
            device.push_str(self.message.topic);
            dimensions.iter().for_each(|(_, value)| device.extend(["\0", value]));
            self.row.spend(device.len())?;
            self.own_time = Some(time);
        }
        Ok(())
    }

    /// Ends the message. Of a batch, the last row's time stands for the whole.
    pub fn identify_by_time(&mut self, last_times: &mut LastTimes) {
        let Some(time) = self.own_time else { return };
        if let Some(id) = last_times.id(&self.mapping.device, time, self.message.arrival, self.row.out.id()) {
            self.row.out.set_id(id);
        }
    }

    /// Accounts for a value that is part of no row.
    pub fn count(&mut self, raw: Raw<'_>) {
        self.row.count(raw);
    }

    pub fn event(&mut self, event: Event) {
        self.row.out.events.push(event);
    }

    pub fn advise_once(&mut self, advice: &'static str) {
        if !self.mapping.advice_given.contains(&advice) {
            self.mapping.advice_given.push(advice);
            self.event(Event::Warning { topic: self.message.topic.into(), advice: advice.into() });
        }
    }
}

impl RowWriter<'_> {
    fn put(
        &mut self,
        name: &str,
        raw: Raw<'_>,
        dimensions: &Dimensions,
        template: Option<&Template>,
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
        if !std::mem::replace(&mut self.begun, true) {
            self.out.retimed_rows += u64::from(self.stamp == Stamp::Unusable);
            self.out.row(if let Stamp::At(time) = self.stamp { time } else { self.arrival });
            for (name, value) in
                dimensions.iter().filter(|(name, _)| !template.is_some_and(|it| it.uses(name)))
            {
                self.spend(name.len() + value.len() + 16)?;
                self.out.dimension(name, value);
            }
        }
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(too_many_values());
        }
        self.spend(name.len() + length)?;
        self.out.field(if free_name.is_empty() { name } else { &free_name }, value);
        Ok(())
    }

    fn count(&mut self, raw: Raw<'_>) {
        match raw {
            Raw::Absent => self.out.absent_values += 1,
            _ => self.out.refused_values += 1,
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Rejection> {
        self.bytes += bytes;
        if self.bytes > MOST_TEXT_BYTES {
            return Err(Rejection(format!(
                "the names and dimensions of the payload's rows come to more than {MOST_TEXT_BYTES} bytes; send it in parts"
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

fn is_sentinel(rule: &Rule, raw: Raw<'_>, value: Raw<'_>) -> bool {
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
