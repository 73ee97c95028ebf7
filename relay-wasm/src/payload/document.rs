//! A JSON or CBOR payload as one flat list of values, in buffers that every message reuses.

use std::fmt::{Display, Write};
use std::ops::Range;

use weir_cdm::decimal::Decimal;

use super::text::Raw;
use super::{MOST_NAME_BYTES, MOST_VALUES, too_many_values};
use crate::Rejection;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Object,
    Array,
    Number(Decimal),
    Flag(bool),
    Text,
    Absent,
    /// A value that no reading can hold.
    Refused,
}

/// Values in the order written. An object or array is followed by all that it contains.
#[derive(Debug, Default)]
pub struct Document {
    /// What the entries' ranges refer to.
    pub text: String,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    key: Range<usize>,
    spelling: Range<usize>,
    kind: Kind,
    /// The index after the last entry inside this one.
    end: usize,
}

impl Document {
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }

    pub fn keep(&mut self, text: impl Display) -> Range<usize> {
        let start = self.text.len();
        write!(self.text, "{text}").expect("a String takes any text");
        start..self.text.len()
    }

    /// Adds a value, and gives the index by which an object or array is closed.
    pub fn push(
        &mut self,
        key: Range<usize>,
        kind: Kind,
        spelling: Range<usize>,
    ) -> Result<usize, Rejection> {
        let index = self.entries.len();
        if index == MOST_VALUES {
            return Err(too_many_values());
        }
        self.entries.push(Entry { key, spelling, kind, end: index + 1 });
        Ok(index)
    }

    pub fn close(&mut self, index: usize) {
        self.entries[index].end = self.entries.len();
    }

    /// The outermost value of a payload that was scanned without error.
    pub fn top(&self) -> Node<'_> {
        self.node(0)
    }

    fn node(&self, index: usize) -> Node<'_> {
        Node { document: self, index }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    document: &'a Document,
    /// The value's place in its document.
    pub index: usize,
}

impl<'a> Node<'a> {
    fn entry(self) -> &'a Entry {
        &self.document.entries[self.index]
    }

    /// Another value of the same document.
    pub fn at(self, index: usize) -> Self {
        self.document.node(index)
    }

    pub fn kind(self) -> Kind {
        self.entry().kind
    }

    pub fn is_object(self) -> bool {
        matches!(self.entry().kind, Kind::Object)
    }

    pub fn is_array(self) -> bool {
        matches!(self.entry().kind, Kind::Array)
    }

    pub fn is_scalar(self) -> bool {
        !self.is_object() && !self.is_array()
    }

    /// Empty for an array's element.
    pub fn key(self) -> &'a str {
        &self.document.text[self.entry().key.clone()]
    }

    /// A text, number or flag as it was written.
    pub fn spelling(self) -> Option<&'a str> {
        let written = matches!(self.kind(), Kind::Text | Kind::Number(_) | Kind::Flag(_));
        written.then(|| &self.document.text[self.entry().spelling.clone()])
    }

    /// A number, whether or not it is in quotes.
    pub fn number(self) -> Option<Decimal> {
        match self.kind() {
            Kind::Number(number) => Some(number),
            _ => self.spelling()?.trim().parse().ok(),
        }
    }

    pub fn raw(self) -> Raw<'a> {
        match self.kind() {
            Kind::Number(number) => Raw::Number(number),
            Kind::Flag(flag) => Raw::Flag(flag),
            Kind::Text => Raw::Text(&self.document.text[self.entry().spelling.clone()]),
            Kind::Absent => Raw::Absent,
            Kind::Object | Kind::Array | Kind::Refused => Raw::Refused,
        }
    }

    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let (mut next, end) = (self.index + 1, self.entry().end);
        std::iter::from_fn(move || {
            let child = (next < end).then(|| self.at(next))?;
            next = child.entry().end;
            Some(child)
        })
    }

    /// The member or element that one step of a path names.
    pub fn get(self, step: &str) -> Option<Self> {
        if self.is_array() {
            self.children().nth(step.parse().ok()?)
        } else {
            self.children().find(|child| child.key() == step)
        }
    }

    /// Follows a path whose steps are joined by dots. Keys may have dots of their own.
    pub fn find(self, path: &str) -> Option<Self> {
        if path.is_empty() {
            return Some(self);
        }
        if self.is_array() {
            let (step, rest) = path.split_once('.').unwrap_or((path, ""));
            return self.get(step)?.find(rest);
        }
        self.children().find_map(|child| match path.strip_prefix(child.key())? {
            "" => Some(child),
            rest => child.find(rest.strip_prefix('.')?),
        })
    }

    /// Visits each scalar in or below this value. `name` holds this value's path, and is left as it was.
    pub fn flatten(
        self,
        name: &mut String,
        skipped: &[usize],
        visit: &mut impl FnMut(&str, Raw<'a>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        if self.is_scalar() {
            return visit(name, self.raw());
        }
        let length = name.len();
        for (position, child) in self.children().enumerate() {
            if skipped.contains(&child.index) {
                continue;
            }
            // The name is too long to be accepted already, and would cost time to keep whole.
            if length <= MOST_NAME_BYTES {
                if length > 0 {
                    name.push('.');
                }
                if self.is_array() {
                    write!(name, "{position}").expect("a String takes any text");
                } else {
                    name.push_str(child.key());
                }
            }
            child.flatten(name, skipped, visit)?;
            name.truncate(length);
        }
        Ok(())
    }
}
