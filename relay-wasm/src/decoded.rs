//! The interface between decoders, which know a payload format, and the relay, which compresses readings for the
//! server without knowing it. A [`Decoder`] reads a [`Message`] into the rows of a [`Decoded`]. A row has a time,
//! dimensions (names and values that identify a device) and fields (its readings).
//!
//! The host is the program that embeds the relay, usually a gateway, and a module is a relay and a decoder built
//! as WebAssembly. At each cut, normally once a period, the relay turns its rows into a frame for the server.

use std::ops::Range;

use weir_cdm::alarm::Alarm;
use weir_cdm::cause::{Cause, CauseCounts, Effect};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use crate::notes::{Note, Notes};

/// The longest name or unit of a measure, and the longest name or value of a dimension, that the relay
/// accepts.
pub const MAX_NAME_BYTES: usize = 256;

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

    /// Adds the message's rows to `out`, which starts empty. If this returns an error, the rows are ignored,
    /// and only the values that it has noted as refused are counted.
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
    notes: Notes,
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

    /// Gives the unit of the field that was added last. The first unit that comes for a measure is stored with it,
    /// unless the policy has one. An empty unit is ignored, and a long one is cut to [`MAX_NAME_BYTES`].
    pub fn unit(&mut self, unit: &str) {
        if let Some(field) = self.fields.len().checked_sub(1).filter(|_| !unit.is_empty()) {
            let unit = self.keep(&unit[..unit.floor_char_boundary(MAX_NAME_BYTES)]);
            self.units.pop_if(|(last, _)| *last == field);
            self.units.push((field, unit));
        }
    }

    /// Records that the value of `field` was left out, or that a row was retimed, and adds to the count that goes
    /// with the cause's [`Effect`]. `detail` is what the payload had, such as a status code, and may be empty.
    pub fn note(&mut self, cause: Cause, field: &str, detail: &str) {
        match cause.effect() {
            Effect::Absent => self.absent_values = self.absent_values.saturating_add(1),
            Effect::Refused => self.refused_values = self.refused_values.saturating_add(1),
            Effect::Retimed => self.retimed_rows = self.retimed_rows.saturating_add(1),
            _ => {}
        }
        self.notes.add(cause, field, detail);
    }

    /// Returns how often [`Decoded::note`] was called with this cause.
    pub fn count_of(&self, cause: Cause) -> u64 {
        self.noted().get(cause)
    }

    /// Returns the first 1,000 notes in order, and after those the first of each other cause.
    pub fn notes(&self) -> impl Iterator<Item = Note<'_>> {
        self.notes.iter()
    }

    /// Returns the counts of all notes.
    pub(crate) fn noted(&self) -> &CauseCounts {
        self.notes.counts()
    }

    /// Returns whether any value was left out or any row was retimed, with or without a note.
    pub(crate) fn has_causes(&self) -> bool {
        !self.notes.is_empty() || self.absent_values > 0 || self.refused_values > 0 || self.retimed_rows > 0
    }

    /// Gives the row with this index a time that is not its own.
    pub(crate) fn set_time(&mut self, row: usize, time: Time) {
        self.rows[row].time = time;
        self.rows[row].has_own_time = false;
    }

    /// Removes the fields at these rising `positions`, which count from the message's first field, and notes each
    /// under `cause`, whose effect must be [`Effect::Repeated`]. A row stays even if it loses all its fields.
    pub(crate) fn remove_fields(&mut self, positions: &[usize], cause: Cause) {
        for &position in positions {
            self.notes.add(cause, &self.text[self.fields[position].0.clone()], "");
        }
        let is_kept = |position: usize| positions.binary_search(&position).is_err();
        let moved = |position: usize| position - positions.partition_point(|&removed| removed < position);
        let mut next = 0..;
        self.fields.retain(|_| next.next().is_some_and(is_kept));
        self.units.retain(|&(field, _)| is_kept(field));
        self.units.iter_mut().for_each(|(field, _)| *field = moved(*field));
        self.rows.iter_mut().for_each(|row| row.fields = moved(row.fields));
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
                start,
                units: &self.units,
                text: &self.text,
                dimensions: &self.dimensions
                    [start.dimensions..next.map_or(self.dimensions.len(), |next| next.dimensions)],
                fields: &self.fields[start.fields..next.map_or(self.fields.len(), |next| next.fields)],
            }
        })
    }

    /// Removes all rows, notes, events, counts and the id, and keeps the allocations.
    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.dimensions.clear();
        self.fields.clear();
        self.units.clear();
        self.notes.clear();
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
    start: &'a RowStart,
    /// The units of all the message's fields.
    units: &'a [(usize, Range<usize>)],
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

    /// Returns the unit of the field at this index of [`Row::fields`], or `None` if the decoder gave none.
    #[inline]
    pub fn unit(self, index: usize) -> Option<&'a str> {
        if self.units.is_empty() || index >= self.fields.len() {
            return None;
        }
        let found =
            self.units.binary_search_by_key(&(self.first_field() + index), |(field, _)| *field).ok()?;
        Some(&self.text[self.units[found].1.clone()])
    }

    /// Returns whether the built-in decoder took the row's time from the payload.
    pub(crate) fn has_own_time(self) -> bool {
        self.start.has_own_time
    }

    /// Returns the position of the row's first field among all those of its message.
    pub(crate) fn first_field(self) -> usize {
        self.start.fields
    }
}
