//! The dimensions of the row being read.

use std::ops::Range;

use weir_cdm::policy::RESERVED_COLUMNS;

/// A stack, so that the rows of a message share what its topic and envelope gave.
#[derive(Debug, Default)]
pub struct Dimensions {
    text: String,
    entries: Vec<(Range<usize>, Range<usize>)>,
}

impl Dimensions {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn truncate(&mut self, length: usize) {
        if let Some((name, _)) = self.entries.get(length) {
            self.text.truncate(name.start);
            self.entries.truncate(length);
        }
    }

    /// Adds a dimension, unless it repeats one. A name that is taken gains an underscore.
    pub fn push(&mut self, name: &str, value: &str) {
        if self.get(name) == Some(value) {
            return;
        }
        let start = self.text.len();
        self.text.push_str(name);
        while self.is_taken(&self.text[start..]) {
            self.text.push('_');
        }
        let middle = self.text.len();
        self.text.push_str(value);
        self.entries.push((start..middle, middle..self.text.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|(name, value)| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    /// Letter case is ignored, as it is in SQL.
    pub fn get(&self, name: &str) -> Option<&str> {
        let same = |(known, _): &&(Range<usize>, _)| {
            self.text.as_bytes()[known.clone()].eq_ignore_ascii_case(name.as_bytes())
        };
        self.entries.iter().find(same).map(|(_, value)| &self.text[value.clone()])
    }

    /// Whether the table has a column of this name for another purpose.
    pub fn is_taken(&self, name: &str) -> bool {
        RESERVED_COLUMNS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
            || self.get(name).is_some()
    }
}
