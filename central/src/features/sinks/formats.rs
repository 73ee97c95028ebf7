//! Writes records as messages: JSON objects, lines of InfluxDB's line protocol, or a verbatim stream's own payloads.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::PAYLOAD_HEX_MEASURE;
use weir_cdm::time::rfc3339;

use super::record::{Dimensions, Field, Origin, Record};
use super::topics::{Topic, Topics, escape};
use crate::model::{SinkFormat, SinkValue};

/// The name under which totals give the length of their period.
const PERIOD_KEY: &str = "period_seconds";
/// The flag of a message with a value that may be further from the truth than the policy's tolerance.
const COARSE_KEY: &str = "weir_coarse";

/// One MQTT message, or one element of the body of an HTTP request.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Empty for an HTTP target.
    pub topic: String,
    pub payload: Vec<u8>,
    /// How many of its values are sent for the first time.
    pub readings: u64,
}

/// Some of the values of a record.
struct Portion<'a> {
    record: &'a Record,
    fields: Vec<&'a Field>,
}

/// A value as a format writes it.
enum Scalar<'a> {
    Number(Cow<'a, str>),
    Flag(bool),
    Text(&'a str),
}

/// Writes the messages of one source.
pub(super) struct Encoder<'a> {
    origin: &'a Origin<'a>,
    pub topics: Topics<'a>,
    /// Whether messages are a verbatim stream's payloads as they came.
    republishes: bool,
    /// By device and, where the topic depends on that, by measure.
    known_topics: HashMap<(i64, String), Rc<Topic>>,
}

impl<'a> Encoder<'a> {
    pub fn new(origin: &'a Origin<'a>) -> Self {
        let republishes = origin.is_mqtt && origin.sink.format == SinkFormat::Json && origin.is_verbatim();
        Self { origin, topics: Topics::new(origin), republishes, known_topics: HashMap::new() }
    }

    /// Returns whether devices with the same dimensions at different gateways have the same topic.
    pub fn shares_topics(&self) -> bool {
        self.origin.is_mqtt && self.origin.has_other_gateways && !self.topics.holds_gateway()
    }

    /// Returns one message for each topic of some records of one device, which are sorted by time.
    pub fn messages(&mut self, records: &[Record]) -> Result<Vec<Message>> {
        let mut by_topic = BTreeMap::<String, (Rc<Topic>, Vec<Portion<'_>>)>::new();
        for record in records {
            let step = if self.topics.depends_on_measure() { 1 } else { record.fields.len().max(1) };
            for fields in record.fields.chunks(step) {
                let topic = self.topic(record.device, &fields[0].measure)?;
                let (_, portions) = by_topic.entry(topic.name.clone()).or_insert((topic, Vec::new()));
                match portions.last_mut().filter(|last| std::ptr::eq(last.record, record)) {
                    Some(last) => last.fields.extend(fields),
                    None => portions.push(Portion { record, fields: fields.iter().collect() }),
                }
            }
        }
        let mut messages = Vec::new();
        for (name, (topic, portions)) in by_topic {
            let fields = portions.iter().flat_map(|portion| &portion.fields);
            let readings = fields.filter(|field| !field.is_repeat).count() as u64;
            messages.push(Message { topic: name, payload: self.payload(&topic, &portions)?, readings });
        }
        Ok(messages)
    }

    fn topic(&mut self, device: i64, measure: &str) -> Result<Rc<Topic>> {
        if !self.origin.is_mqtt {
            return Ok(Rc::default());
        }
        let dimensions = self.origin.dimensions(device)?;
        let key = (device, if self.topics.depends_on_measure() { measure.into() } else { String::new() });
        Ok(self
            .known_topics
            .entry(key)
            .or_insert_with(|| self.topics.topic(dimensions, measure).into())
            .clone())
    }

    fn payload(&self, topic: &Topic, portions: &[Portion<'_>]) -> Result<Vec<u8>> {
        let Some(newest) = portions.last() else { return Ok(Vec::new()) };
        let dimensions = self.origin.dimensions(newest.record.device)?;
        Ok(match (self.origin.sink.format, &newest.fields[0].value) {
            (_, SinkValue::Text(payload)) if self.republishes => payload.clone().into(),
            (_, SinkValue::Binary(digits)) if self.republishes => hex::decode(digits)?,
            (SinkFormat::Json, _) => self.json(topic, dimensions, newest.record, portions)?.into(),
            (SinkFormat::Influx, _) => {
                let lines = portions.iter().map(|portion| self.line(dimensions, portion));
                lines.collect::<Result<Vec<_>>>()?.join("\n").into()
            }
        })
    }

    /// Returns one object with all the portions' values, and the time of the `newest` record.
    fn json(
        &self,
        topic: &Topic,
        dimensions: &Dimensions,
        newest: &Record,
        portions: &[Portion<'_>],
    ) -> Result<String> {
        let Origin { source, is_mqtt, has_other_gateways, .. } = *self.origin;
        let fields: Vec<&Field> =
            portions.iter().flat_map(|portion| portion.fields.iter().copied()).collect();
        let values = self.values(&fields);
        let mut labels: Vec<(Cow<'_, str>, Scalar<'_>)> = Vec::new();
        if !is_mqtt {
            labels.push(("stream".into(), Scalar::Text(&source.stream)));
        }
        if !is_mqtt || has_other_gateways && !self.topics.holds_gateway() {
            labels.push((
                "gateway".into(),
                Scalar::Text(newest.other_gateway.as_ref().unwrap_or(&source.gateway)),
            ));
        }
        labels.extend(period(newest).map(|seconds| (PERIOD_KEY.into(), Scalar::Number(seconds.into()))));
        for (name, _) in &mut labels {
            while dimensions.contains_key(name.as_ref()) || values.iter().any(|(other, _)| other == name) {
                name.to_mut().push('_');
            }
        }
        let unheld = dimensions.iter().filter(|(name, _)| !topic.held.contains(name));
        labels.extend(unheld.map(|(name, value)| (name.into(), Scalar::Text(value))));

        let mut text = format!("{{\"time\":\"{}\"", rfc3339(newest.moment.time));
        for (name, value) in labels.iter().chain(&values) {
            write!(text, ",{}:", Value::from(name.as_ref()))?;
            match value {
                Scalar::Number(digits) => text += digits,
                Scalar::Flag(is_set) => write!(text, "{is_set}")?,
                Scalar::Text(words) => write!(text, "{}", Value::from(*words))?,
            }
        }
        Ok(text + "}")
    }

    fn line(&self, dimensions: &Dimensions, Portion { record, fields }: &Portion<'_>) -> Result<String> {
        let source = self.origin.source;
        let seconds = period(record);
        let mut tags: BTreeMap<&str, &str> =
            dimensions.iter().map(|(name, value)| (&**name, &**value)).collect();
        tags.insert("gateway", record.other_gateway.as_ref().unwrap_or(&source.gateway));
        let mut period_key = PERIOD_KEY.to_owned();
        while dimensions.contains_key(&period_key) {
            period_key.push('_');
        }
        tags.extend(seconds.as_deref().map(|seconds| (&*period_key, seconds)));

        let mut line = line_name(&source.stream, &[',', ' ']);
        // Line protocol has no empty tags.
        for (name, value) in tags.into_iter().filter(|(name, value)| !name.is_empty() && !value.is_empty()) {
            write!(line, ",{}={}", line_key(name), line_key(value))?;
        }
        for (index, (name, value)) in self.values(fields).into_iter().enumerate() {
            write!(line, "{}{}=", if index == 0 { ' ' } else { ',' }, line_key(&name))?;
            // A measure may hold flags in one frame and numbers in the next, so both are floats.
            match value {
                Scalar::Number(digits) => line += &digits,
                Scalar::Flag(is_set) => write!(line, "{}", u8::from(is_set))?,
                Scalar::Text(words) => {
                    let escaped = words.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
                    write!(line, "\"{escaped}\"")?;
                }
            }
        }
        // A point replaces any other of its series with the same time.
        write!(line, " {}", record.moment.time.saturating_add(record.moment.repeat.into()))?;
        Ok(line)
    }

    /// Returns the names and values of an object or a line.
    fn values<'b>(&self, fields: &[&'b Field]) -> Vec<(Cow<'b, str>, Scalar<'b>)> {
        let mut values: Vec<_> = fields.iter().copied().flat_map(|field| self.scalars(field)).collect();
        if fields.iter().any(|field| field.is_coarse) {
            values.push((COARSE_KEY.into(), Scalar::Flag(true)));
        }
        values
    }

    /// Returns the names and values under which a field is written.
    fn scalars<'b>(&self, Field { measure, value, .. }: &'b Field) -> Vec<(Cow<'b, str>, Scalar<'b>)> {
        let is_text = matches!(value, SinkValue::Text(_) | SinkValue::Binary(_) | SinkValue::TextCount(_));
        let is_total = matches!(value, SinkValue::Totals(_) | SinkValue::TextCount(_));
        // A field of line protocol has one type for ever, and a period can have totals of both kinds.
        let needs_own_name = (is_total || self.origin.sink.format == SinkFormat::Influx)
            && self.origin.mixed_measures.get(measure).is_some_and(|was_text| *was_text != is_text);
        let name: Cow<'b, str> = match (needs_own_name, is_text) {
            (false, _) => measure.into(),
            (true, true) => format!("{measure}_text").into(),
            (true, false) => format!("{measure}_number").into(),
        };
        let part =
            |suffix: &str, digits: Cow<'b, str>| (format!("{name}_{suffix}").into(), Scalar::Number(digits));
        match value {
            SinkValue::Number(digits) => vec![(name, Scalar::Number(digits.into()))],
            SinkValue::Flag(is_set) => vec![(name, Scalar::Flag(*is_set))],
            SinkValue::Text(words) => vec![(name, Scalar::Text(words))],
            SinkValue::Binary(digits) => vec![(PAYLOAD_HEX_MEASURE.into(), Scalar::Text(digits))],
            SinkValue::TextCount(count) => vec![part("count", count.to_string().into())],
            SinkValue::Totals(totals) => {
                let mut parts = vec![
                    part("count", totals.count.to_string().into()),
                    part("sum", (&totals.sum).into()),
                    part("min", (&totals.min).into()),
                    part("max", (&totals.max).into()),
                ];
                parts.extend(totals.mean.as_ref().map(|mean| part("mean", mean.into())));
                parts
            }
        }
    }
}

/// Returns the length in seconds of the period that a record has the totals of.
fn period(record: &Record) -> Option<String> {
    record.moment.period_nanos.map(|nanos| Decimal::new(nanos.into(), -9).to_string())
}

fn line_key(text: &str) -> String {
    line_name(text, &[',', ' ', '='])
}

/// Escapes a name or a tag's value. Line protocol cannot escape a line end there, and its parsers disagree on
/// backslashes and quotes, so those are percent-encoded.
fn line_name(text: &str, separators: &[char]) -> String {
    let mut escaped = String::new();
    for letter in escape(text, |letter| letter.is_control() || matches!(letter, '\\' | '"')).chars() {
        if separators.contains(&letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}
