//! Holds the dimensions of the row of readings being decoded: the names and values, such as `site=north`, that
//! say which device it is from. Each becomes a column of the stream's SQL table, so their names must not clash.

use std::ops::Range;

use weir_cdm::policy::RESERVED_COLUMNS;

/// A stack of dimensions. Those from the topic and the outer parts of a payload stay on it for all the
/// message's rows, and each row pushes and removes its own.
#[derive(Debug, Default)]
pub struct Dimensions {
    /// All names and values, end to end.
    text: String,
    /// The ranges of each name and value in `text`.
    entries: Vec<(Range<usize>, Range<usize>)>,
}

impl Dimensions {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Removes all but the first `length` dimensions.
    pub fn truncate(&mut self, length: usize) {
        if let Some((name, _)) = self.entries.get(length) {
            self.text.truncate(name.start);
            self.entries.truncate(length);
        }
    }

    /// Adds a dimension, unless it is there with the same value. A name that is taken gains underscores.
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

    /// Returns the value of the dimension `name`. Letter case is ignored, as it is in SQL.
    pub fn get(&self, name: &str) -> Option<&str> {
        let same = |(known, _): &&(Range<usize>, _)| {
            self.text.as_bytes()[known.clone()].eq_ignore_ascii_case(name.as_bytes())
        };
        self.entries.iter().find(same).map(|(_, value)| &self.text[value.clone()])
    }

    /// Returns whether `name` is already a column of the stream's table, as a dimension or a reserved name.
    pub fn is_taken(&self, name: &str) -> bool {
        RESERVED_COLUMNS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
            || self.get(name).is_some()
    }
}
