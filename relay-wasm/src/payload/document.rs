//! A parsed JSON or CBOR payload as one flat list of values, in buffers that every message reuses. Both
//! formats are scanned into this form, so the code that finds readings in a payload is written only once.

use std::fmt::{Display, Write};
use std::ops::Range;

use weir_cdm::decimal::Decimal;

use super::text::Raw;
use super::{MAX_VALUES, too_many_values};
use crate::Rejection;

/// The type of a value in a document, with the value itself unless that is text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeKind {
    Object,
    Array,
    Number(Decimal),
    Flag(bool),
    Text,
    /// No value, as with `null` or `nan`.
    Absent,
    /// A value that is present but cannot become a reading, such as a number out of range or a CBOR byte string.
    /// It does not make the payload malformed.
    Refused,
}

/// Values in the order written. An object or array is followed by all that it contains. The JSON inside strings
/// comes after the payload's own values.
#[derive(Debug, Default)]
pub struct Document {
    /// The buffer that holds every key and spelling. The entries' ranges index into it.
    pub text: String,
    entries: Vec<Entry>,
    /// The strings that begin like a JSON object and cannot be read as one, by rising index, each with the cause.
    broken_json: Vec<(usize, Rejection)>,
}

#[derive(Debug)]
struct Entry {
    key: Range<usize>,
    /// Where the value's text is in the buffer; see [`Node::spelling`]. It is empty for an object or array.
    spelling: Range<usize>,
    kind: NodeKind,
    /// The index after the last entry inside this one.
    end: usize,
    /// For a string that holds JSON, the index of that JSON's outermost value. Otherwise the entry's own index.
    content: usize,
}

impl Document {
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
        self.broken_json.clear();
    }

    /// Appends `text` to the buffer, and returns its range there.
    pub fn keep(&mut self, text: impl Display) -> Range<usize> {
        let start = self.text.len();
        write!(self.text, "{text}").expect("a String takes any text");
        start..self.text.len()
    }

    /// Adds a value, and returns its index. An object or array must be closed after its contents are added.
    pub fn push(
        &mut self,
        key: Range<usize>,
        kind: NodeKind,
        spelling: Range<usize>,
    ) -> Result<usize, Rejection> {
        let index = self.entries.len();
        if index == MAX_VALUES {
            return Err(too_many_values());
        }
        self.entries.push(Entry { key, spelling, kind, end: index + 1, content: index });
        Ok(index)
    }

    /// Ends the object or array at `index`.
    pub fn close(&mut self, index: usize) {
        self.entries[index].end = self.entries.len();
    }

    /// Returns the outermost value. A payload must have been scanned without error.
    pub fn top(&self) -> Node<'_> {
        self.node(0)
    }

    /// Returns the number of values.
    pub fn value_count(&self) -> usize {
        self.entries.len()
    }

    /// Has `scan` add the JSON that the string at `index` holds, so that paths can lead into the string. If `scan`
    /// fails, the string stays mere text.
    pub fn embed(&mut self, index: usize, scan: impl FnOnce(&str, &mut Self) -> Result<(), Rejection>) {
        let source = self.node(index).written().to_owned();
        let content = self.entries.len();
        let text_length = self.text.len();
        match scan(&source, self) {
            Ok(()) => self.entries[index].content = content,
            Err(cause) => {
                self.entries.truncate(content);
                self.text.truncate(text_length);
                // Plenty of ordinary text begins with a bracket, such as a GUID in braces.
                let after_brace = source.trim_start().strip_prefix('{');
                if after_brace.is_some_and(|rest| rest.trim_start().starts_with('"')) {
                    self.broken_json.push((index, cause));
                }
            }
        }
    }

    /// Returns the value at `index`.
    pub fn node(&self, index: usize) -> Node<'_> {
        Node { document: self, index }
    }
}

/// A reference to one value in a [`Document`].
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

    /// Returns the value at `index` in the same document.
    pub fn at(self, index: usize) -> Self {
        self.document.node(index)
    }

    pub fn kind(self) -> NodeKind {
        self.entry().kind
    }

    pub fn is_object(self) -> bool {
        matches!(self.entry().kind, NodeKind::Object)
    }

    pub fn is_array(self) -> bool {
        matches!(self.entry().kind, NodeKind::Array)
    }

    pub fn is_scalar(self) -> bool {
        !self.is_object() && !self.is_array()
    }

    /// Returns whether this is a string whose JSON has been scanned.
    pub fn holds_json(self) -> bool {
        self.entry().content != self.index
    }

    /// Returns the JSON inside this string if it has been scanned, and otherwise the value itself.
    pub fn opened(self) -> Self {
        self.at(self.entry().content)
    }

    /// Fails if this is a string that begins like a JSON object, and was found not to be one.
    pub fn check_embedded_json(self) -> Result<(), Rejection> {
        let broken = &self.document.broken_json;
        match broken.binary_search_by_key(&self.index, |(index, _)| *index) {
            Ok(position) => {
                Err(Rejection(format!("in the string \"{:.60}\": {}", self.key(), broken[position].1)))
            }
            Err(_) => Ok(()),
        }
    }

    /// Returns whether this has exactly `length` children. It looks at no more than one beyond that.
    pub fn has_length(self, length: usize) -> bool {
        self.children().take(length + 1).count() == length
    }

    /// Returns what the payload has for a scalar of any kind, which is empty if it has no form as text.
    pub fn written(self) -> &'a str {
        &self.document.text[self.entry().spelling.clone()]
    }

    /// Returns the value's key in its object, or an empty text if it is in none.
    pub fn key(self) -> &'a str {
        &self.document.text[self.entry().key.clone()]
    }

    /// Returns the text of a string, number or flag (boolean), and `None` for any other value. A number from JSON
    /// keeps the payload's own characters. CBOR is binary, so its numbers and flags are formatted when scanned.
    pub fn spelling(self) -> Option<&'a str> {
        let written = matches!(self.kind(), NodeKind::Text | NodeKind::Number(_) | NodeKind::Flag(_));
        written.then(|| &self.document.text[self.entry().spelling.clone()])
    }

    /// Returns the value as a number, whether or not it is in quotes.
    pub fn number(self) -> Option<Decimal> {
        match self.kind() {
            NodeKind::Number(number) => Some(number),
            _ => self.spelling()?.trim().parse().ok(),
        }
    }

    /// Returns the value as a [`Raw`], the form that a payload's named values (its fields) have before the
    /// stream's settings are applied to them. That holds only scalars, so an object or array is `Refused`.
    pub fn raw(self) -> Raw<'a> {
        match self.kind() {
            NodeKind::Number(number) => Raw::Number(number),
            NodeKind::Flag(flag) => Raw::Flag(flag),
            NodeKind::Text => Raw::Text(&self.document.text[self.entry().spelling.clone()]),
            NodeKind::Absent => Raw::Absent,
            NodeKind::Object | NodeKind::Array | NodeKind::Refused => Raw::Refused,
        }
    }

    /// Returns the members of an object or the elements of an array. A scalar has none.
    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let mut next = self.index + 1;
        let end = self.entry().end;
        std::iter::from_fn(move || {
            let child = (next < end).then(|| self.at(next))?;
            next = child.entry().end;
            Some(child)
        })
    }

    /// Returns the object's member with the key `step`, or the array's element at that position.
    pub fn get(self, step: &str) -> Option<Self> {
        let container = self.opened();
        if container.is_array() {
            container.children().nth(step.parse().ok()?)
        } else {
            container.children().find(|child| child.key() == step)
        }
    }

    /// Follows a path whose steps are joined by dots. Keys may have dots of their own, and a path may go
    /// on inside a string that holds JSON.
    pub fn find(self, path: &str) -> Option<Self> {
        if path.is_empty() {
            return Some(self);
        }
        if self.opened().is_array() {
            let (step, rest) = path.split_once('.').unwrap_or((path, ""));
            return self.get(step)?.find(rest);
        }
        self.opened().children().find_map(|child| match path.strip_prefix(child.key())? {
            "" => Some(child),
            rest => child.find(rest.strip_prefix('.')?),
        })
    }
}
