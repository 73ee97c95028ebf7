//! The interface between decoders, which know a payload format, and the relay, which compresses readings for the
//! server without knowing it. A [`Decoder`] reads a [`Message`] into the rows of a [`Decoded`]. A row has a time,
//! dimensions (names and values that identify a device) and fields (its readings).
//!
//! The host is the program that embeds the relay, usually a gateway, and a module is a relay and a decoder built
//! as WebAssembly. At each cut, normally once a period, the relay turns its rows into a frame for the server.

use std::ops::Range;

use weir_cdm::alarm::Alarm;
use weir_cdm::cause::{Cause, Effect};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

/// The longest name or unit of a measure, and the longest name or value of a dimension, that the relay
/// accepts.
pub const MAX_NAME_BYTES: usize = 256;
/// The most notes that are kept for one message. Further ones are only counted.
const MAX_NOTES: usize = 1_000;

/// One MQTT message, as the gateway recorded it on arrival.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The topic on which the message was published.
    pub topic: &'a str,
    /// The payload, exactly as it was received.
    pub payload: &'a [u8],
    /// When the gateway received the message, by the gateway's clock.
    pub arrival: Time,
    /// Whether a broker replayed this from its retained messages, so that it may have been delivered before.
    pub retain: bool,
}

/// Reads the payloads of one stream. A custom module needs to implement only this trait.
pub trait Decoder: Sized {
    /// Creates a decoder for `policy`, or returns a message that says why it cannot.
    ///
    /// `state` is what [`Decoder::state`] returned at the last cut. It is empty at first, and after the
    /// stream's module has been replaced it may come from another decoder.
    fn open(policy: &Policy, state: &[u8]) -> Result<Self, String>;

    /// Adds the message's rows to `out`, which starts empty. If this returns an error, the rows are ignored.
    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection>;

    /// Returns what the decoder has to remember across restarts and changes of module. Called at each cut.
    fn state(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// The reason why a message cannot be read, in words for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejection(pub String);

/// Something for the host to act on at once.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A message could not be read, and is counted as rejected in the next frame.
    Rejected {
        /// The message's topic.
        topic: String,
        /// Why the message was rejected.
        cause: String,
        /// The payload's first bytes.
        sample: Vec<u8>,
    },
    /// Something looks wrong with a device or the policy.
    Warning {
        /// The topic of the message that showed the problem.
        topic: String,
        /// What the operator can do about it.
        advice: String,
    },
    /// A message for the host to publish on the devices' broker.
    Publish {
        /// The topic to publish on.
        topic: String,
        /// The payload to publish.
        payload: Vec<u8>,
    },
    /// An alarm was raised or cleared. The host sends it to central without waiting for a frame.
    Alarm(Box<Alarm>),
}

/// The value of one field of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// An exact decimal number.
    Number(Decimal),
    /// A boolean, which is stored as 1 or 0.
    Flag(bool),
    /// A state, such as `"running"`.
    Text(&'a str),
}

/// The rows of one message. The caller reuses it, so that filling it seldom allocates.
#[derive(Debug, Default)]
pub struct Decoded {
    /// All names and texts, end to end. The ranges below index into this.
    text: String,
    rows: Vec<RowStart>,
    dimensions: Vec<(Range<usize>, Range<usize>)>,
    fields: Vec<(Range<usize>, StoredValue)>,
    /// The index in `fields` of each field that has a unit, rising, with that unit.
    units: Vec<(usize, Range<usize>)>,
    id: Option<Range<usize>>,
    notes: Vec<StoredNote>,
    /// How often each cause was noted, by its discriminant.
    cause_counts: [u64; Cause::ALL.len()],
    /// The number of rows that were given the arrival time because their own was unusable.
    pub retimed_rows: u64,
    /// The number of fields that held no value, such as `null`.
    pub absent_values: u64,
    /// The number of fields that held a value which could not be used.
    pub refused_values: u64,
    /// Events for the host. They are passed on even if the message is rejected.
    pub events: Vec<Event>,
}

/// A row's time, and the indexes of its first dimension and first field in a [`Decoded`].
#[derive(Debug)]
struct RowStart {
    time: Time,
    /// Whether the built-in decoder took the time from the payload.
    has_own_time: bool,
    dimensions: usize,
    fields: usize,
}

/// A note whose texts are ranges of the buffer in [`Decoded`].
#[derive(Debug)]
struct StoredNote {
    cause: Cause,
    field: Range<usize>,
    detail: Range<usize>,
}

/// A [`Value`] whose text is a range of the buffer in [`Decoded`].
#[derive(Debug)]
enum StoredValue {
    Number(Decimal),
    Flag(bool),
    Text(Range<usize>),
}

impl Decoded {
    /// Begins a row. The dimensions and fields that follow belong to it.
    pub fn row(&mut self, time: Time) {
        self.begin_row(time, false);
    }

    /// Begins a row, and records whether `time` is from the payload rather than the arrival.
    pub(crate) fn begin_row(&mut self, time: Time, has_own_time: bool) {
        self.rows.push(RowStart {
            time,
            has_own_time,
            dimensions: self.dimensions.len(),
            fields: self.fields.len(),
        });
    }

    /// Adds a dimension to the current row. Together, a row's dimensions identify its device.
    pub fn dimension(&mut self, name: &str, value: &str) {
        let entry = (self.keep(name), self.keep(value));
        self.dimensions.push(entry);
    }

    /// Adds a reading of the measure `name` to the current row.
    pub fn field(&mut self, name: &str, value: Value<'_>) {
        let value = match value {
            Value::Number(number) => StoredValue::Number(number),
            Value::Flag(flag) => StoredValue::Flag(flag),
            Value::Text(text) => StoredValue::Text(self.keep(text)),
        };
        let name = self.keep(name);
        self.fields.push((name, value));
    }

    /// Gives the unit of the field that was added last. It is stored with a new measure, unless the policy has a
    /// unit for that measure.
    pub fn unit(&mut self, unit: &str) {
        if let Some(field) = self.fields.len().checked_sub(1) {
            let unit = self.keep(unit);
            self.units.push((field, unit));
        }
    }

    /// Records that the value of `field` was left out, or that a row was retimed, and adds to the count that goes
    /// with the cause's [`Effect`]. `detail` is what the payload had, such as a status code, and may be empty.
    pub fn note(&mut self, cause: Cause, field: &str, detail: &str) {
        match cause.effect() {
            Effect::Absent => self.absent_values += 1,
            Effect::Refused => self.refused_values += 1,
            Effect::Retimed => self.retimed_rows += 1,
            _ => {}
        }
        self.cause_counts[cause as usize] += 1;
        if self.notes.len() < MAX_NOTES {
            let field = self.keep(&field[..field.floor_char_boundary(MAX_NAME_BYTES)]);
            let detail = self.keep(&detail[..detail.floor_char_boundary(MAX_NAME_BYTES)]);
            self.notes.push(StoredNote { cause, field, detail });
        }
    }

    /// Returns how often [`Decoded::note`] was called with this cause.
    pub fn count_of(&self, cause: Cause) -> u64 {
        self.cause_counts[cause as usize]
    }

    /// Sets the id by which a resend of this message is recognised.
    pub fn set_id(&mut self, id: &str) {
        self.id = Some(self.keep(id));
    }

    /// Returns the id that [`Decoded::set_id`] set, or `None` if the message has none.
    pub fn id(&self) -> Option<&str> {
        self.id.clone().map(|range| &self.text[range])
    }

    /// Returns the rows in the order in which they were added.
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

    /// Removes all rows, events, counts and the id, and keeps the allocations.
    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.dimensions.clear();
        self.fields.clear();
        self.units.clear();
        self.notes.clear();
        self.cause_counts.fill(0);
        self.events.clear();
        self.id = None;
        self.retimed_rows = 0;
        self.absent_values = 0;
        self.refused_values = 0;
    }

    /// Appends `text` to the buffer, and returns its range there.
    fn keep(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }
}

/// The values of one device at one time.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// When the values were measured.
    pub time: Time,
    text: &'a str,
    dimensions: &'a [(Range<usize>, Range<usize>)],
    fields: &'a [(Range<usize>, StoredValue)],
}

impl<'a> Row<'a> {
    /// Returns the name and value of each dimension, in the order in which they were added.
    pub fn dimensions(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        self.dimensions.iter().map(move |(name, value)| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    /// Returns the name and value of each field, in the order in which they were added.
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
