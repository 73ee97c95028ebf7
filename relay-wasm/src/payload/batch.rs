//! Gathers values that each have a time of their own into rows.

use std::ops::Range;

use super::clock::Stamp;
use super::sink::Sink;
use super::text::Raw;
use super::{MOST_NAME_BYTES, MOST_VALUES, too_many_values};
use crate::Rejection;

#[derive(Default)]
pub struct Batch {
    text: String,
    entries: Vec<Entry>,
}

struct Entry {
    stamp: Stamp,
    /// How many values of this name and time came before. Each needs a row of its own.
    repeat: usize,
    name: Range<usize>,
    /// Its text, if it is one, follows the name.
    value: Raw<'static>,
    end: usize,
}

impl Batch {
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }

    pub fn add(&mut self, stamp: Stamp, name: &str, value: Raw<'_>) -> Result<(), Rejection> {
        if self.entries.len() == MOST_VALUES {
            return Err(too_many_values());
        }
        let start = self.text.len();
        // Enough of an overlong name for the sink to refuse it.
        self.text.push_str(&name[..name.ceil_char_boundary(MOST_NAME_BYTES + 1)]);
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
        self.entries.push(Entry { stamp, repeat: 0, name, value, end: self.text.len() });
        Ok(())
    }

    /// Writes a row for each time, earliest first, and empties the batch.
    pub fn flush(&mut self, sink: &mut Sink<'_>) -> Result<(), Rejection> {
        let Self { text, entries } = self;
        let series = |entry: &Entry| (entry.stamp, &text[entry.name.clone()]);
        entries.sort_unstable_by_key(|entry| (series(entry), entry.name.start));
        for same in entries.chunk_by_mut(|a, b| series(a) == series(b)) {
            same.iter_mut().enumerate().for_each(|(repeat, entry)| entry.repeat = repeat);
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
