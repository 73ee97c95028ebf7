//! Writes a part of a document that stands for several rows: one with `split` fields, which may have several lines,
//! or one with arrays of values beside an array of times. Its other fields were sent once, so they go into one row,
//! the last.

use weir_cdm::cause::Cause;

use super::paths::{Role, SplitField};
use super::row::{FieldFilter, LeftOut};
use super::{Cell, FoundTime, RowParts, Walk};
use crate::Rejection;
use crate::payload::MAX_FIELD_NAME_BYTES;
use crate::payload::document::{Document, Node, NodeKind};
use crate::payload::names::BARE_FIELD;

/// An array with a value for each time.
struct Column<'a> {
    name: String,
    array: Node<'a>,
}

impl Walk<'_, '_> {
    /// Writes a row with the records in its `split` fields, and returns whether it has any such field.
    pub(super) fn write_with_records(&mut self, mut parts: RowParts<'_>) -> Result<bool, Rejection> {
        let paths = self.paths;
        let mut records = std::mem::take(&mut self.buffers.records);
        records.clear();
        let mut arrays = Vec::new();
        let mut has_records = false;
        for split in &paths.splits {
            let bare = parts.root.filter(|root| root.is_scalar() && split.path == BARE_FIELD);
            let found = bare.or_else(|| parts.scopes.iter().find_map(|scope| scope.find(&split.path)));
            let Some(node) = found.filter(|node| node.is_scalar()) else { continue };
            split.watch.settle();
            has_records = true;
            self.has_found_row = true;
            self.buffers.consumed.push(node.index);
            parts.root = parts.root.filter(|root| root.index != node.index);
            arrays.extend(self.scan_record(split, node, &mut records));
        }
        let mut last_cells = Vec::new();
        for index in arrays {
            let mut lines = records.node(index).children().peekable();
            while let Some(line) = lines.next() {
                let cells = line.children().map(|value| Cell { name: value.key(), value });
                if lines.peek().is_none() {
                    last_cells.extend(cells);
                } else {
                    let cells: Vec<_> = cells.collect();
                    self.write(RowParts { root: None, cells: &cells, is_last: false, ..parts })?;
                }
            }
        }
        self.write_at_times(RowParts { cells: &last_cells, ..parts })?;
        self.buffers.records = records;
        Ok(has_records)
    }

    /// Adds the records in `node` to `records`, and returns the index of their array. If there is none, this notes
    /// why and returns `None`.
    fn scan_record(&mut self, split: &SplitField, node: Node<'_>, records: &mut Document) -> Option<usize> {
        let text = node.written();
        if node.kind() == NodeKind::Absent || text.trim().is_empty() {
            self.sink.note(Cause::NoValue, &split.path, text);
            return None;
        }
        let outcome = split.scan(text, records).inspect_err(|Rejection(cause)| {
            self.sink.note(Cause::Misaligned, &split.path, text);
            if !split.has_failed.replace(true) {
                self.sink.warn(format!("\"{}\" cannot be split, and is left out: {cause}", split.path));
            }
        });
        outcome.ok()
    }

    /// Writes one row, or one for each time if the row's time is an array.
    pub(super) fn write_at_times(&mut self, parts: RowParts<'_>) -> Result<(), Rejection> {
        let FoundTime::Array(times) = parts.time else { return self.write(parts) };
        let length = times.children().count();
        self.visit(length)?;
        let mut columns = Vec::new();
        let mut are_lookups_aligned = true;
        let lookups = &self.paths.lookups;
        for (slot, lookup) in lookups.iter().enumerate() {
            let Some(node) = self.look_up(slot, parts.scopes) else { continue };
            if lookup.role == Role::ExtraField {
                self.find_columns(node.opened(), &lookup.name, &mut columns)?;
            } else if node.is_array() {
                are_lookups_aligned &= node.has_length(length);
                columns.push(Column { name: lookup.path.clone(), array: node });
            }
            self.buffers.consumed.push(node.index);
        }
        if let Some(root) = parts.root {
            self.find_columns(root, "", &mut columns)?;
        }

        let (aligned, misaligned): (Vec<_>, Vec<_>) =
            columns.iter().partition(|column| are_lookups_aligned && column.array.has_length(length));
        let filter = FieldFilter { left_out: Some(LeftOut::Misaligned), ..FieldFilter::default() };
        for column in misaligned {
            for value in column.array.children() {
                self.fields(&column.name, value, filter)?;
            }
        }
        let mut values: Vec<_> =
            aligned.iter().map(|column| (&*column.name, column.array.children())).collect();
        let mut cells = Vec::new();
        let mut last = RowParts { time: FoundTime::Missing, skips_arrays: true, ..parts };
        for (position, node) in times.children().enumerate() {
            cells.clear();
            cells.extend(
                values.iter_mut().filter_map(|(name, values)| Some(Cell { name, value: values.next()? })),
            );
            last.time = self.time_in(times.key(), node);
            if position + 1 < length && !cells.is_empty() {
                self.write(RowParts { root: None, cells: &cells, is_last: false, ..last })?;
            }
        }
        cells.extend(parts.cells);
        self.write(RowParts { cells: &cells, ..last })
    }

    /// Adds the arrays in or below `node`, whose path is `name`, to `columns`.
    fn find_columns<'n>(
        &mut self,
        node: Node<'n>,
        name: &str,
        columns: &mut Vec<Column<'n>>,
    ) -> Result<(), Rejection> {
        self.visit(1)?;
        if node.is_array() {
            self.visit(node.children().count())?;
            columns.push(Column { name: name.into(), array: node });
            return Ok(());
        }
        for child in node.children().filter(|child| !child.is_scalar() || child.holds_json()) {
            let dot = if name.is_empty() { "" } else { "." };
            let mut path = format!("{name}{dot}{}", child.key());
            // An overlong name is cut short, but stays long enough for the sink to refuse it.
            path.truncate(path.ceil_char_boundary(MAX_FIELD_NAME_BYTES + 1));
            if !self.buffers.consumed.contains(&child.index) {
                let child = if self.paths.names_field_in(&path) { child.opened() } else { child };
                self.find_columns(child, &path, columns)?;
            }
        }
        Ok(())
    }
}
