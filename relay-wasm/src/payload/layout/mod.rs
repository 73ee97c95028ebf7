//! Finds the rows of a document. A row is one device's readings at one time: it has that time, dimensions (values
//! that identify the device) and fields (the readings). The keys `rows`, `root`, `time_field`, `dimensions`,
//! `extra_fields` and `split` of the policy, which is the stream's settings, say where to look. What is found is
//! written to the sink, which applies the rest of the policy.
//!
//! This file follows `rows` down to each row, and keeps track of what the values on the way offer to the rows
//! inside them. `row` writes a row, `columns` turns one that holds lines or arrays into several, and `times` finds
//! times.

mod columns;
mod paths;
mod row;
mod times;

use weir_cdm::cause::Cause;
use weir_cdm::policy::{MESSAGE_ID_FIELD, Policy};

use self::paths::{KeyUse, Paths, Role, RowStep};
use super::clock::RowTime;
use super::document::{Document, Node};
use super::sink::Sink;
use super::text::Raw;
use super::{MAX_VALUES, too_many_values};
use crate::Rejection;

/// The most visits to values that one message may cause. Every row visits again what it takes from around it.
const MAX_VISITS: usize = 10 * MAX_VALUES;

/// Where a policy expects things in a document, and scratch space for reading one.
pub struct Layout {
    paths: Paths,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    /// The indexes of the values that serve as something other than a field, from the outermost to the row's.
    consumed: Vec<usize>,
    /// A stack with a frame for each enclosing value. For each lookup, a frame holds the index of the nearest
    /// match so far. Searching again from every row would take quadratic time.
    inherited: Vec<Option<usize>>,
    /// The current field's name.
    name: String,
    /// The records in the current row's `split` fields.
    records: Document,
}

/// The reading of one document.
struct Walk<'a, 's> {
    paths: &'a Paths,
    buffers: &'a mut Buffers,
    sink: &'a mut Sink<'s>,
    top: Node<'a>,
    visits: usize,
    /// Whether a row has been found that has something to read.
    has_found_row: bool,
    /// Whether the walk has taken a step to every member or element of a value, so that there may be other rows.
    has_branched: bool,
}

/// What a part of a document says about the time of the rows in it.
#[derive(Clone, Copy)]
enum FoundTime<'a> {
    Missing,
    /// One time, which the document has as `text` under `key`.
    One {
        stamp: RowTime,
        key: &'a str,
        text: &'a str,
    },
    /// An array with a time for each element of the arrays beside it.
    Array(Node<'a>),
    /// An array of times that does not have the length of the values' array.
    Misaligned,
}

impl FoundTime<'_> {
    /// Returns this time, or `other` if it is missing.
    fn or(self, other: Self) -> Self {
        if matches!(self, Self::Missing) { other } else { self }
    }
}

/// A value that joins a row from outside it: a cell of a `split` field, or an element of an array beside the times.
#[derive(Clone, Copy)]
struct Cell<'a> {
    name: &'a str,
    value: Node<'a>,
}

/// The sources of one row.
#[derive(Clone, Copy)]
struct RowParts<'a> {
    /// Where paths are looked up, before the enclosing values.
    scopes: &'a [Node<'a>],
    /// The value that holds the row's fields, if it has one.
    root: Option<Node<'a>>,
    time: FoundTime<'a>,
    cells: &'a [Cell<'a>],
    /// Whether the arrays among the fields are left to `cells`.
    skips_arrays: bool,
    /// Whether this is the last of the rows that one part of the document stands for. Defaults go into that row
    /// only, as do the fields for which they stand in.
    is_last: bool,
}

impl Layout {
    pub fn new(policy: &Policy) -> Self {
        Self { paths: Paths::new(policy), buffers: Buffers::default() }
    }

    /// Returns whether the policy has any path that could lead to JSON inside a string.
    pub fn has_paths(&self) -> bool {
        self.paths.has_paths()
    }

    /// Writes the document's rows to `sink`. `id` is the value that serves as the message's id, if any.
    pub fn read(
        &mut self,
        top: Node<'_>,
        id: Option<Node<'_>>,
        sink: &mut Sink<'_>,
    ) -> Result<(), Rejection> {
        let Self { paths, buffers } = self;
        let paths = &*paths;
        let top = top.opened();
        buffers.consumed.clear();
        buffers.consumed.extend(id.into_iter().chain(top.get(MESSAGE_ID_FIELD)).map(|node| node.index));
        buffers.inherited.clear();
        buffers.inherited.resize(paths.lookups.len(), None);
        let mut walk =
            Walk { paths, buffers, sink, top, visits: 0, has_found_row: false, has_branched: false };
        match paths.rows.as_deref() {
            Some(steps) => walk.descend(top, steps, FoundTime::Missing)?,
            None if is_batch(paths, top) => walk.descend(top, &[], FoundTime::Missing)?,
            None => walk.row(top, FoundTime::Missing)?,
        }
        if walk.has_found_row {
            paths.report_unmatched(top, sink);
        }
        Ok(())
    }
}

/// Returns whether the document is an array of rows, which it is if times or dimensions tell its objects apart. Any
/// other array is one row, whose fields are named by position.
fn is_batch(paths: &Paths, top: Node<'_>) -> bool {
    let is_row = |element: Node<'_>| {
        let dimensions = paths.lookups_for(Role::Dimension).map(|(_, lookup)| &lookup.path);
        element.children().any(|member| member.is_scalar() && times::rank(member.key()).is_some())
            || paths.time_fields.iter().chain(dimensions).any(|path| element.find(path).is_some())
    };
    top.is_array() && top.children().all(Node::is_object) && top.children().any(is_row)
}

impl<'a> Walk<'a, '_> {
    /// Follows `steps` down from `node`, and writes the rows at their end. `time` is from around `node`.
    fn descend(
        &mut self,
        node: Node<'a>,
        steps: &'a [RowStep],
        time: FoundTime<'a>,
    ) -> Result<(), Rejection> {
        let node = node.opened();
        if steps.is_empty() && !node.is_array() {
            return self.row(node, time);
        }
        let consumed = self.buffers.consumed.len();
        let inherited = self.buffers.inherited.len();
        // A path that begins with a position is meant for the rows or for the top, and not for an array in between.
        let time =
            if node.is_object() || node.index == self.top.index { self.enter(node).or(time) } else { time };
        match steps.split_first() {
            None => self.elements(node, time)?,
            Some((RowStep::Key(key), rest)) => match node.get(key) {
                Some(child) => self.descend(child, rest, time)?,
                None => self.miss_rows(node)?,
            },
            Some(_) if node.is_scalar() => self.miss_rows(node)?,
            Some((RowStep::Each(key_use), rest)) => self.each(node, key_use, rest, time)?,
        }
        self.buffers.consumed.truncate(consumed);
        self.buffers.inherited.truncate(inherited);
        Ok(())
    }

    /// Offers the dimensions and extra fields of an enclosing value to the rows in it, and returns its time.
    fn enter(&mut self, node: Node<'a>) -> FoundTime<'a> {
        let frame = self.push_frame();
        for (slot, lookup) in self.paths.lookups.iter().enumerate() {
            if let Some(found) = node.find(&lookup.path) {
                self.buffers.inherited[frame + slot] = Some(found.index);
                self.buffers.consumed.push(found.index);
            }
        }
        self.find_time(&[node])
    }

    /// Pushes a copy of the last frame of inherited values, and returns where it starts.
    fn push_frame(&mut self) -> usize {
        let frame = self.buffers.inherited.len();
        self.buffers.inherited.extend_from_within(frame - self.paths.lookups.len()..);
        frame
    }

    /// Returns the nearest match of the lookup in `slot`: in one of `scopes`, or else in an enclosing value.
    fn look_up<'n>(&self, slot: usize, scopes: &[Node<'n>]) -> Option<Node<'n>>
    where
        'a: 'n,
    {
        let lookups = &self.paths.lookups;
        let inherited = self.buffers.inherited[self.buffers.inherited.len() - lookups.len() + slot];
        let own = scopes.iter().find_map(|scope| scope.find(&lookups[slot].path));
        own.or(inherited.map(|index| self.top.at(index)))
    }

    /// Takes the step to every member or element of `node`.
    fn each(
        &mut self,
        node: Node<'a>,
        key_use: &'a KeyUse,
        rest: &'a [RowStep],
        outer_time: FoundTime<'a>,
    ) -> Result<(), Rejection> {
        self.has_branched = true;
        let outer = self.sink.dimensions().len();
        for (position, child) in node.children().enumerate() {
            if self.buffers.consumed.contains(&child.index) {
                continue;
            }
            let mut time = outer_time;
            match key_use {
                KeyUse::Dimension(name) if node.is_array() => {
                    self.sink.dimensions().push(name, &position.to_string());
                }
                KeyUse::Dimension(name) => self.sink.dimensions().push(name, child.key()),
                KeyUse::Time(name) if node.is_object() => {
                    self.paths.time_watch.settle();
                    time = self.read_time(name, Raw::Text(child.key()), child.key()).or(outer_time);
                }
                KeyUse::Time(_) | KeyUse::Dropped => {}
            }
            self.descend(child, rest, time)?;
            self.sink.dimensions().truncate(outer);
        }
        Ok(())
    }

    /// Writes a row for each element of `array`. If the time from around it is an array, the two are paired by
    /// position, and so are the dimensions and extra fields that are arrays.
    fn elements(&mut self, array: Node<'a>, time: FoundTime<'a>) -> Result<(), Rejection> {
        self.has_branched = true;
        let FoundTime::Array(times) = time else {
            return array.children().try_for_each(|element| self.row(element.opened(), time));
        };
        let length = array.children().count();
        let beside = (0..self.paths.lookups.len()).filter_map(|slot| Some((slot, self.look_up(slot, &[])?)));
        let beside: Vec<_> = beside.filter(|(_, node)| node.is_array()).collect();
        let is_aligned = times.has_length(length) && beside.iter().all(|(_, node)| node.has_length(length));
        let mut beside: Vec<_> = beside.into_iter().map(|(slot, node)| (slot, node.children())).collect();
        let mut each_time = times.children();
        let frame = self.push_frame();
        for element in array.children() {
            for (slot, values) in &mut beside {
                self.buffers.inherited[frame + *slot] = values.next().map(|value| value.index);
            }
            let time = match each_time.next() {
                Some(node) if is_aligned => self.time_in(times.key(), node),
                _ => FoundTime::Misaligned,
            };
            self.row(element.opened(), time)?;
        }
        self.buffers.inherited.truncate(frame);
        Ok(())
    }

    /// Reports that the path to the rows ends early, at `node`.
    fn miss_rows(&mut self, node: Node<'_>) -> Result<(), Rejection> {
        if !self.refuse_broken_json(node)? {
            self.sink.note(Cause::NoValue, "rows", "");
            self.paths.rows_watch.report(self.top, self.sink);
        }
        Ok(())
    }

    /// Refuses `node` if it is a string with a JSON object that cannot be read, and returns whether it is one. The
    /// whole message is rejected, unless it may have other rows.
    fn refuse_broken_json(&mut self, node: Node<'_>) -> Result<bool, Rejection> {
        match node.check_embedded_json() {
            Ok(()) => Ok(false),
            Err(_) if self.has_branched => {
                self.sink.note(Cause::Unsupported, node.key(), node.written());
                Ok(true)
            }
            Err(rejection) => Err(rejection),
        }
    }

    /// Counts visits to values, and rejects the message if they pass [`MAX_VISITS`].
    fn visit(&mut self, count: usize) -> Result<(), Rejection> {
        self.visits += count;
        if self.visits > MAX_VISITS { Err(too_many_values()) } else { Ok(()) }
    }
}
