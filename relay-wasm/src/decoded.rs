//! The seam between reading payloads and merging readings.

use std::ops::Range;

use weir_cdm::alarm::Alarm;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

/// One MQTT message, as the gateway journalled it.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub arrival: Time,
    /// The broker replayed this from its retained messages.
    pub retain: bool,
}

/// Reads the payloads of one stream. A custom module is this trait and nothing else.
pub trait Decoder: Sized {
    /// `state` is what [`Decoder::state`] gave at the last cut. It is empty at first, and after a
    /// swap it may be another decoder's.
    fn open(policy: &Policy, state: &[u8]) -> Result<Self, String>;

    /// Adds the message's rows to `out`, which starts empty. After a rejection they are ignored.
    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection>;

    /// What the decoder has to remember over restarts and swaps.
    fn state(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// Why a message cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejection(pub String);

/// Something for the host to act on at once.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Rejected {
        topic: String,
        cause: String,
        /// The payload's first bytes.
        sample: Vec<u8>,
    },
    Warning {
        topic: String,
        advice: String,
    },
    /// A message for the devices' broker.
    Publish {
        topic: String,
        payload: Vec<u8>,
    },
    Alarm(Box<Alarm>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(Decimal),
    Flag(bool),
    Text(&'a str),
}

/// The rows of one message. It is reused, so that filling it allocates nothing.
#[derive(Debug, Default)]
pub struct Decoded {
    text: String,
    rows: Vec<RowStart>,
    dimensions: Vec<(Range<usize>, Range<usize>)>,
    fields: Vec<(Range<usize>, StoredValue)>,
    id: Option<Range<usize>>,
    /// Rows that were given the arrival time because their own was unusable.
    pub retimed_rows: u64,
    /// Fields that held no value.
    pub absent_values: u64,
    /// Fields that held a value which could not be used.
    pub refused_values: u64,
    /// Acted on even if the message is rejected.
    pub events: Vec<Event>,
}

#[derive(Debug)]
struct RowStart {
    time: Time,
    dimensions: usize,
    fields: usize,
}

#[derive(Debug)]
enum StoredValue {
    Number(Decimal),
    Flag(bool),
    Text(Range<usize>),
}

impl Decoded {
    /// Begins a row. The dimensions and fields that follow belong to it.
    pub fn row(&mut self, time: Time) {
        self.rows.push(RowStart { time, dimensions: self.dimensions.len(), fields: self.fields.len() });
    }

    pub fn dimension(&mut self, name: &str, value: &str) {
        let entry = (self.keep(name), self.keep(value));
        self.dimensions.push(entry);
    }

    pub fn field(&mut self, name: &str, value: Value<'_>) {
        let value = match value {
            Value::Number(number) => StoredValue::Number(number),
            Value::Flag(flag) => StoredValue::Flag(flag),
            Value::Text(text) => StoredValue::Text(self.keep(text)),
        };
        let name = self.keep(name);
        self.fields.push((name, value));
    }

    /// Sets the id by which a resend of this message is recognised.
    pub fn set_id(&mut self, id: &str) {
        self.id = Some(self.keep(id));
    }

    pub fn id(&self) -> Option<&str> {
        self.id.clone().map(|range| &self.text[range])
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().enumerate().map(|(index, start)| {
            let next = self.rows.get(index + 1);
            Row {
                time: start.time,
                text: &self.text,
                dimensions: &self.dimensions
                    [start.dimensions..next.map_or(self.dimensions.len(), |next| next.dimensions)],
                fields: &self.fields[start.fields..next.map_or(self.fields.len(), |next| next.fields)],
            }
        })
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.dimensions.clear();
        self.fields.clear();
        self.events.clear();
        self.id = None;
        (self.retimed_rows, self.absent_values, self.refused_values) = (0, 0, 0);
    }

    fn keep(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }
}

/// The values of one device at one time.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub time: Time,
    text: &'a str,
    dimensions: &'a [(Range<usize>, Range<usize>)],
    fields: &'a [(Range<usize>, StoredValue)],
}

impl<'a> Row<'a> {
    pub fn dimensions(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        self.dimensions.iter().map(move |(name, value)| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    pub fn fields(self) -> impl ExactSizeIterator<Item = (&'a str, Value<'a>)> {
        self.fields.iter().map(move |(name, value)| {
            let value = match value {
                StoredValue::Number(number) => Value::Number(*number),
                StoredValue::Flag(flag) => Value::Flag(*flag),
                StoredValue::Text(range) => Value::Text(&self.text[range.clone()]),
            };
            (&self.text[name.clone()], value)
        })
    }
}
