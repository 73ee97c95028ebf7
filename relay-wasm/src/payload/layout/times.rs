//! Finds the time of a row, or of the rows inside a value.

use weir_cdm::cause::Cause;
use weir_cdm::policy::TIME_KEYS;

use super::{Cell, FoundTime, Walk};
use crate::payload::clock::RowTime;
use crate::payload::document::Node;
use crate::payload::text::Raw;

/// Returns the place of a key in [`TIME_KEYS`], or `None` if it is not one of them.
pub fn rank(key: &str) -> Option<usize> {
    TIME_KEYS.iter().position(|known| known.eq_ignore_ascii_case(key))
}

impl Walk<'_, '_> {
    /// Returns the time from the first scope that has one. Its keys are consumed even if it is unusable.
    pub(super) fn find_time<'n>(&mut self, scopes: &[Node<'n>]) -> FoundTime<'n> {
        let paths = self.paths;
        for path in &paths.time_fields {
            for scope in scopes {
                let holds_times =
                    |node: &Node<'_>| node.is_scalar() || (scope.is_object() && is_flat_array(*node));
                let Some(node) = scope.find(path).filter(holds_times) else { continue };
                paths.time_watch.settle();
                self.buffers.consumed.push(node.index);
                return if node.is_array() { FoundTime::Array(node) } else { self.time_in(node.key(), node) };
            }
        }
        for &scope in scopes {
            let time = self.usual_time(scope);
            if !matches!(time, FoundTime::Missing) {
                return time;
            }
        }
        FoundTime::Missing
    }

    /// Returns the time under one of [`TIME_KEYS`]. Of several, the best believable one wins, and the others count
    /// as refused values. An array is taken only if it is alone, and has a believable time.
    fn usual_time<'n>(&mut self, scope: Node<'n>) -> FoundTime<'n> {
        let mut keys = [None; TIME_KEYS.len()];
        let mut array = None;
        for member in scope.children() {
            match rank(member.key()) {
                Some(rank) if member.is_scalar() => keys[rank] = keys[rank].or(Some(member)),
                Some(_) if is_flat_array(member) => array = array.or(Some(member)),
                _ => {}
            }
        }
        let mut best = FoundTime::Missing;
        for node in keys.into_iter().flatten() {
            self.buffers.consumed.push(node.index);
            let mut other = self.time_in(node.key(), node);
            if matches!(best, FoundTime::Missing) || (!self.is_believable(best) && self.is_believable(other))
            {
                std::mem::swap(&mut best, &mut other);
            }
            if let FoundTime::One { key, text, .. } = other {
                self.sink.note(Cause::ExtraTime, key, text);
            }
        }
        if let (FoundTime::Missing, Some(array)) = (best, array)
            && array.children().any(|node| self.is_believable(self.time_in("", node)))
        {
            self.buffers.consumed.push(array.index);
            return FoundTime::Array(array);
        }
        best
    }

    /// Returns the position of the cell that holds the time, if one does.
    pub(super) fn find_time_cell(&self, cells: &[Cell<'_>]) -> Option<usize> {
        let named = |path: &String| cells.iter().position(|cell| cell.name == path);
        let position = self.paths.time_fields.iter().find_map(named);
        if position.is_some() {
            self.paths.time_watch.settle();
        }
        position.or_else(|| cells.iter().position(|cell| rank(cell.name).is_some()))
    }

    /// Reads `node`, which is under `key`, as a time.
    pub(super) fn time_in<'n>(&self, key: &'n str, node: Node<'n>) -> FoundTime<'n> {
        self.read_time(key, node.raw(), node.written())
    }

    /// Reads `value`, which the document has as `text` under `key`, as a time.
    pub(super) fn read_time<'n>(&self, key: &'n str, value: Raw<'_>, text: &'n str) -> FoundTime<'n> {
        match self.sink.stamp(value) {
            RowTime::Missing => FoundTime::Missing,
            stamp => FoundTime::One { stamp, key, text },
        }
    }

    fn is_believable(&self, time: FoundTime<'_>) -> bool {
        matches!(time, FoundTime::One { stamp, .. } if self.sink.is_believable(stamp))
    }
}

fn is_flat_array(node: Node<'_>) -> bool {
    node.is_array() && node.children().all(Node::is_scalar)
}
