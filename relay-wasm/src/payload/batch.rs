//! Sorts values that each have a time of their own into rows, a row being one device's readings at one time.
//! SenML, OPC UA and Sparkplug need this. The rows go to the sink, which applies the stream's settings to the
//! output of every payload format.

use std::ops::Range;

use super::clock::RowTime;
use super::sink::Sink;
use super::text::Raw;
use super::{MAX_FIELD_NAME_BYTES, MAX_VALUES, too_many_values};
use crate::Rejection;

/// Values of one device that are waiting to be written as rows.
#[derive(Default)]
pub struct Batch {
    /// All names, texts and units, end to end. The entries index into this.
    text: String,
    entries: Vec<TimedValue>,
}

struct TimedValue {
    stamp: RowTime,
    /// How many values of this name and time came before. Each needs a row of its own.
    repeat: usize,
    name: Range<usize>,
    /// A value that has a text is stored with an empty one, and its own lies at `text`.
    value: Raw<'static>,
    text: Range<usize>,
    unit: Range<usize>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }

    pub fn add(&mut self, stamp: RowTime, name: &str, value: Raw<'_>) -> Result<(), Rejection> {
        self.add_with_unit(stamp, name, value, "")
    }

    /// Adds a value. `unit` may be empty, and is ignored unless the value is a number.
    pub fn add_with_unit(
        &mut self,
        stamp: RowTime,
        name: &str,
        value: Raw<'_>,
        unit: &str,
    ) -> Result<(), Rejection> {
        if self.entries.len() == MAX_VALUES {
            return Err(too_many_values());
        }
        // An overlong name is cut short, but stays long enough for the sink to refuse it.
        let name = self.keep(&name[..name.ceil_char_boundary(MAX_FIELD_NAME_BYTES + 1)]);
        let unit = self.keep(if matches!(value, Raw::Number(_)) { unit } else { "" });
        let (value, text) = match value {
            Raw::Number(number) => (Raw::Number(number), ""),
            Raw::Flag(flag) => (Raw::Flag(flag), ""),
            Raw::Absent => (Raw::Absent, ""),
            Raw::Refused => (Raw::Refused, ""),
            Raw::Text(text) => (Raw::Text(""), text),
            Raw::State(text) => (Raw::State(""), text),
            Raw::LeftOut(cause, detail) => (Raw::LeftOut(cause, ""), detail),
        };
        let text = self.keep(text);
        self.entries.push(TimedValue { stamp, repeat: 0, name, value, text, unit });
        Ok(())
    }

    /// Appends `text` to the buffer, and returns its range there.
    fn keep(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }

    /// Writes a row for each time, earliest first, and empties the batch.
    pub fn flush(&mut self, sink: &mut Sink<'_>) -> Result<(), Rejection> {
        let Self { text, entries } = self;
        let time_and_name = |entry: &TimedValue| (entry.stamp, &text[entry.name.clone()]);
        // `name.start` grows with each value added, so it keeps the payload's order.
        entries.sort_unstable_by_key(|entry| (time_and_name(entry), entry.name.start));
        for same in entries.chunk_by_mut(|a, b| time_and_name(a) == time_and_name(b)) {
            for (repeat, entry) in same.iter_mut().enumerate() {
                entry.repeat = repeat;
            }
        }
        entries.sort_unstable_by_key(|entry| (entry.stamp, entry.repeat, entry.name.start));
        for row in entries.chunk_by(|a, b| (a.stamp, a.repeat) == (b.stamp, b.repeat)) {
            sink.begin(row[0].stamp);
            for entry in row {
                let own_text = &text[entry.text.clone()];
                let value = match entry.value {
                    Raw::Text(_) => Raw::Text(own_text),
                    Raw::State(_) => Raw::State(own_text),
                    Raw::LeftOut(cause, _) => Raw::LeftOut(cause, own_text),
                    value => value,
                };
                let name = &text[entry.name.clone()];
                match &text[entry.unit.clone()] {
                    "" => sink.field(name, value)?,
                    unit => sink.field_with_unit(name, value, unit)?,
                }
            }
            sink.end()?;
        }
        self.clear();
        Ok(())
    }
}
