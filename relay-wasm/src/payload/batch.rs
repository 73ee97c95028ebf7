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
    /// All names and texts, end to end. The entries index into this.
    text: String,
    entries: Vec<TimedValue>,
}

struct TimedValue {
    stamp: RowTime,
    /// How many values of this name and time came before. Each needs a row of its own.
    repeat: usize,
    name: Range<usize>,
    /// A text is stored empty here. Its content lies in the batch's `text`, between the name and `end`.
    value: Raw<'static>,
    end: usize,
}

impl Batch {
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }

    pub fn add(&mut self, stamp: RowTime, name: &str, value: Raw<'_>) -> Result<(), Rejection> {
        if self.entries.len() == MAX_VALUES {
            return Err(too_many_values());
        }
        let start = self.text.len();
        // An overlong name is cut short, but stays long enough for the sink to refuse it.
        self.text.push_str(&name[..name.ceil_char_boundary(MAX_FIELD_NAME_BYTES + 1)]);
        let name = start..self.text.len();
        let value = match value {
            Raw::Number(number) => Raw::Number(number),
            Raw::Flag(flag) => Raw::Flag(flag),
            Raw::Absent => Raw::Absent,
            Raw::Refused => Raw::Refused,
            Raw::Text(text) => {
                self.text.push_str(text);
                Raw::Text("")
            }
        };
        self.entries.push(TimedValue { stamp, repeat: 0, name, value, end: self.text.len() });
        Ok(())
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
                let value = match entry.value {
                    Raw::Text(_) => Raw::Text(&text[entry.name.end..entry.end]),
                    value => value,
                };
                sink.field(&text[entry.name.clone()], value)?;
            }
            sink.end()?;
        }
        self.clear();
        Ok(())
    }
}
