//! Writes one row to the sink: its dimensions, its time and its fields.

use std::fmt::Write;

use weir_cdm::cause::Cause;
use weir_cdm::policy::MESSAGE_ID_FIELD;

use super::paths::Role;
use super::{FoundTime, RowParts, Walk};
use crate::Rejection;
use crate::payload::MAX_FIELD_NAME_BYTES;
use crate::payload::clock::RowTime;
use crate::payload::document::{Node, NodeKind};
use crate::payload::quality::Quality;
use crate::payload::text::Raw;

/// Which of the values below a node are written as fields.
#[derive(Clone, Copy, Default)]
pub struct FieldFilter<'a> {
    /// Whether to pass over the values that serve as something else.
    pub skips_consumed: bool,
    pub skips_arrays: bool,
    /// Why the values are only counted, if they are.
    pub left_out: Option<LeftOut<'a>>,
}

/// Why all the values in a part of a row are left out.
#[derive(Clone, Copy)]
pub enum LeftOut<'a> {
    /// Their times are unknown.
    Misaligned,
    ForQuality(Quality<'a>),
}

impl<'a> Walk<'a, '_> {
    /// Writes the row, or the rows, in `row`. Paths are looked up in it, then in its root, and then in the values
    /// around it, from which `outer_time` is too.
    pub(super) fn row(&mut self, row: Node<'a>, outer_time: FoundTime<'a>) -> Result<(), Rejection> {
        let paths = self.paths;
        let consumed = self.buffers.consumed.len();
        let holds_fields = |path: &String| row.find(path).filter(|root| root.kind() != NodeKind::Absent);
        let root = if paths.roots.is_empty() { Some(row) } else { paths.roots.iter().find_map(holds_fields) };
        let root = root.map(Node::opened);
        if let Some(root) = root {
            if self.refuse_broken_json(root)? {
                return Ok(());
            }
            self.has_found_row = true;
        }
        let both = [row, root.unwrap_or(row)];
        let scopes = if both[1].index == row.index { &both[..1] } else { &both[..] };

        let top = self.top.index;
        let ids =
            scopes.iter().filter(|scope| scope.index != top).filter_map(|scope| scope.get(MESSAGE_ID_FIELD));
        self.buffers.consumed.extend(ids.map(|node| node.index));
        let time = self.find_time(scopes).or(outer_time);
        let parts = RowParts { scopes, root, time, cells: &[], skips_arrays: false, is_last: true };
        let has_records = if paths.splits.is_empty() {
            self.write_at_times(parts)?;
            false
        } else {
            self.write_with_records(parts)?
        };
        if root.is_none() && !has_records && self.quality(&parts) == Quality::Good {
            self.sink.note(Cause::NoValue, "root", "");
            paths.root_watch.report(self.top, self.sink);
        }
        self.buffers.consumed.truncate(consumed);
        Ok(())
    }

    /// Writes exactly one row.
    pub(super) fn write(&mut self, parts: RowParts<'_>) -> Result<(), Rejection> {
        let RowParts { scopes, root, mut time, cells, skips_arrays, is_last } = parts;
        let paths = self.paths;
        let consumed = self.buffers.consumed.len();
        let outer = self.sink.dimensions().len();
        for (slot, lookup) in paths.lookups_for(Role::Dimension) {
            let node = self.take_value(slot, &parts, Node::is_scalar);
            self.sink
                .dimensions()
                .push(&lookup.name, node.and_then(Node::spelling).unwrap_or(&lookup.default));
        }

        let time_cell = if cells.is_empty() { None } else { self.find_time_cell(cells) };
        if let Some(cell) = time_cell.map(|position| cells[position]) {
            time = self.time_in(cell.name, cell.value).or(time);
        }
        match time {
            FoundTime::One { stamp, key, text } => self.sink.begin_written(stamp, key, text),
            _ => self.sink.begin(RowTime::Missing),
        }

        let quality = self.quality(&parts);
        let left_out = match (time, quality) {
            (FoundTime::Misaligned, _) => Some(LeftOut::Misaligned),
            (_, Quality::NotGood(_)) => Some(LeftOut::ForQuality(quality)),
            (_, Quality::Good) => None,
        };
        let whole = FieldFilter { left_out, ..FieldFilter::default() };
        for (slot, lookup) in paths.lookups_for(Role::ExtraField) {
            if let Some(node) = self.look_up(slot, scopes) {
                lookup.watch.settle();
                self.buffers.consumed.push(node.index);
                self.fields(&lookup.name, node.opened(), FieldFilter { skips_arrays, ..whole })?;
            }
        }
        if let Some(root) = root {
            self.fields("", root, FieldFilter { skips_consumed: true, skips_arrays, left_out })?;
        } else if cells.is_empty() && quality != Quality::Good {
            // OPC UA sends no value beside a Bad status.
            self.sink.field("", quality.apply(Raw::Absent))?;
        }
        for (position, cell) in cells.iter().enumerate() {
            let is_taken = paths.lookups.iter().any(|it| it.role != Role::ExtraField && it.path == cell.name);
            if !is_taken && time_cell != Some(position) {
                self.fields(cell.name, cell.value, whole)?;
            }
        }
        if is_last {
            self.sink.end()?;
        }
        self.buffers.consumed.truncate(consumed);
        self.sink.dimensions().truncate(outer);
        Ok(())
    }

    /// Returns the row's value for the lookup in `slot`, if it has one that `is_usable`, and keeps that value from
    /// becoming a field.
    fn take_value<'n>(
        &mut self,
        slot: usize,
        parts: &RowParts<'n>,
        is_usable: fn(Node<'n>) -> bool,
    ) -> Option<Node<'n>>
    where
        'a: 'n,
    {
        let lookup = &self.paths.lookups[slot];
        let node = match parts.cells.iter().find(|cell| cell.name == lookup.path) {
            Some(cell) => cell.value,
            None => {
                let node = self.look_up(slot, parts.scopes).filter(|&node| is_usable(node))?;
                self.buffers.consumed.push(node.index);
                node
            }
        };
        lookup.watch.settle();
        Some(node)
    }

    /// Returns what the policy's `quality_field` says about the row's values.
    fn quality<'n>(&mut self, parts: &RowParts<'n>) -> Quality<'n>
    where
        'a: 'n,
    {
        let paths = self.paths;
        let mut quality = Quality::Good;
        for (slot, _) in paths.lookups_for(Role::Quality) {
            if let Some(stated) = self.take_value(slot, parts, |_| true) {
                paths.quality_watch.settle();
                quality = quality.and(paths.quality.judge(stated, self.sink));
            }
        }
        quality
    }

    /// Writes each scalar in or below `node` as a field, whose name is its dotted path after `prefix`.
    pub(super) fn fields(
        &mut self,
        prefix: &str,
        node: Node<'_>,
        filter: FieldFilter<'_>,
    ) -> Result<(), Rejection> {
        self.buffers.name.clear();
        self.buffers.name.push_str(prefix);
        self.flatten(node, filter)
    }

    /// Does the work of [`Walk::fields`]. The name buffer holds the path of `node`, and is restored on success.
    fn flatten(&mut self, mut node: Node<'_>, filter: FieldFilter<'_>) -> Result<(), Rejection> {
        self.visit(1)?;
        if node.holds_json() && self.paths.names_field_in(&self.buffers.name) {
            node = node.opened();
        }
        if node.is_scalar() {
            let raw = match (filter.left_out, node.kind()) {
                (Some(LeftOut::Misaligned), _) => Raw::LeftOut(Cause::Misaligned, node.written()),
                (Some(LeftOut::ForQuality(quality)), _) => quality.apply(node.raw()),
                (None, NodeKind::Absent) => Raw::LeftOut(Cause::NoValue, node.written()),
                (None, NodeKind::Refused) => Raw::LeftOut(Cause::Unsupported, node.written()),
                (None, _) => node.raw(),
            };
            return self.sink.field(&self.buffers.name, raw);
        }
        if filter.skips_arrays && node.is_array() {
            return Ok(());
        }
        let length = self.buffers.name.len();
        for (position, child) in node.children().enumerate() {
            if filter.skips_consumed && self.buffers.consumed.contains(&child.index) {
                continue;
            }
            let name = &mut self.buffers.name;
            // A name that is already too long will be refused, so no time is spent on extending it.
            if length <= MAX_FIELD_NAME_BYTES {
                if length > 0 {
                    name.push('.');
                }
                if node.is_array() {
                    write!(name, "{position}").expect("a String takes any text");
                } else {
                    name.push_str(child.key());
                }
            }
            self.flatten(child, filter)?;
            self.buffers.name.truncate(length);
        }
        Ok(())
    }
}
