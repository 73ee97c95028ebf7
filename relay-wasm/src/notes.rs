//! Records which of a message's values were left out and which of its rows were retimed, and why.

use std::ops::Range;

use weir_cdm::cause::{Cause, CauseCounts};

/// The most notes that are kept for one message. Further ones are only counted, except the first of each cause.
const MAX_NOTES: usize = 1_000;
/// A note's field and detail are each cut to this length.
const MAX_TEXT_BYTES: usize = 256;

/// One value that was left out, or one row that was retimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note<'a> {
    /// Why this happened.
    pub cause: Cause,
    /// The name of the field. It may be empty.
    pub field: &'a str,
    /// What the payload had, such as a status code. It may be empty.
    pub detail: &'a str,
}

/// The notes on one message. It is reused, so that adding to it seldom allocates.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    /// All fields and details, end to end.
    text: String,
    list: Vec<StoredNote>,
    counts: CauseCounts,
}

/// A note whose texts are ranges of the buffer in [`Notes`].
#[derive(Debug)]
struct StoredNote {
    cause: Cause,
    field: Range<usize>,
    detail: Range<usize>,
}

impl Notes {
    pub fn add(&mut self, cause: Cause, field: &str, detail: &str) {
        if self.list.len() < MAX_NOTES || self.counts.get(cause) == 0 {
            let note = StoredNote { cause, field: self.keep(field), detail: self.keep(detail) };
            self.list.push(note);
        }
        self.counts.add(cause, 1);
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Returns the counts of all notes, including those that were not kept.
    pub fn counts(&self) -> &CauseCounts {
        &self.counts
    }

    pub fn iter(&self) -> impl Iterator<Item = Note<'_>> {
        self.list.iter().map(|note| Note {
            cause: note.cause,
            field: &self.text[note.field.clone()],
            detail: &self.text[note.detail.clone()],
        })
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.text.clear();
            self.list.clear();
            self.counts = CauseCounts::default();
        }
    }

    /// Appends the start of `text` to the buffer, and returns its range there.
    fn keep(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
        start..self.text.len()
    }
}
