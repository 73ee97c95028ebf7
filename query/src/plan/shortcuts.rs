//! Decides how a query of one stream can be answered without reading every item in its window.
//!
//! There are three ways. The stored *totals* of whole periods answer sums, counts and extremes. A search from the
//! start of the window, or backwards from its end, answers whatever depends only on the earliest or the latest rows.
//! A query may use all three, each for some of its aggregates.

use super::{Aggregate, Field, Function, Pass, Plan, Side};
use crate::expr::Expr;

/// What a search looks for. It ends once no further row can matter to any of its goals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The rows that decide the aggregate at this index: `first`, `last`, `min(time)` or `max(time)`.
    Extreme(usize),
    /// One row of each device, for the aggregate at this index, such as `count(DISTINCT device)`.
    AnyRow(usize),
    /// One row of each group of GROUP BY, which shows that the group exists.
    Group,
    /// The rows that LIMIT or DISTINCT ON keeps of a listing in the order of time.
    Limit,
}

/// The ways in which a query is read. Counters and aggregates over time are in none, as they have their own scans.
#[derive(Default)]
pub struct Shortcuts {
    /// If totals are read, the indices of the aggregates that they answer. They also show which groups exist.
    pub totals: Option<Vec<usize>>,
    /// The goals of the search from the start of the window.
    pub earliest: Vec<Goal>,
    /// The goals of the search from the end of the window.
    pub latest: Vec<Goal>,
}

impl Goal {
    /// Returns the index of the aggregate that the goal serves, if it serves one.
    pub fn aggregate(self) -> Option<usize> {
        match self {
            Self::Extreme(index) | Self::AnyRow(index) => Some(index),
            Self::Group | Self::Limit => None,
        }
    }
}

impl Plan {
    /// Returns `None` if the pass needs a scan of all its items, or reads no stream.
    pub fn shortcuts(&self, pass: &Pass) -> Option<Shortcuts> {
        match &pass.sides[..] {
            [side] if side.stream.is_some() && self.grouped => self.shortcuts_of_groups(side, pass),
            [side] if side.stream.is_some() => self.shortcuts_of_listing(),
            _ => None,
        }
    }

    fn shortcuts_of_listing(&self) -> Option<Shortcuts> {
        // A device's search can end early only if all its rows compete with one another.
        let sort = &self.order
            [self.deciding_term().filter(|_| self.distinct_on.iter().all(|key| self.is_of_device(key)))?];
        let Expr::Slot(slot) = sort.expr else { return None };
        let mut shortcuts = Shortcuts::default();
        let goals = if sort.descending { &mut shortcuts.latest } else { &mut shortcuts.earliest };
        goals.push(Goal::Limit);
        matches!(self.slots[slot].field, Field::Time | Field::LastTime).then_some(shortcuts)
    }

    fn shortcuts_of_groups(&self, side: &Side, pass: &Pass) -> Option<Shortcuts> {
        // A search can end early only if all the rows of a device are in one group.
        let can_search = side.bucket_keys().is_empty();
        let can_total = side.row_filter.is_empty();
        if side.keys_vary || !(can_search || can_total) {
            return None;
        }
        let mut shortcuts = Shortcuts::default();
        let mut totalled = Vec::new();
        let mut of_any_row = Vec::new();
        for &index in &pass.aggregates {
            let aggregate = &self.aggregates[index];
            let Aggregate { function, argument, .. } = aggregate;
            let is_time = matches!(argument, Expr::Slot(slot) if Some(*slot) == side.time);
            match (function, is_time) {
                _ if function.has_own_scan() => {}
                (Function::First, _) | (Function::Min, true) if can_search => {
                    shortcuts.earliest.push(Goal::Extreme(index));
                }
                (Function::Last, _) | (Function::Max, true) if can_search => {
                    shortcuts.latest.push(Goal::Extreme(index));
                }
                (
                    Function::Distinct
                    | Function::Min
                    | Function::Max
                    | Function::MinText
                    | Function::MaxText,
                    _,
                ) if can_search && !self.varies(argument) => {
                    of_any_row.push(index);
                }
                _ if can_total && self.is_totalled(aggregate) => totalled.push(index),
                _ => return None,
            }
        }
        if pass.is_filtered && totalled.is_empty() && of_any_row.is_empty() {
            // Nothing has to be read to show which groups exist.
            return Some(shortcuts);
        }
        if !can_search || !totalled.is_empty() {
            shortcuts.totals = Some([totalled, of_any_row].concat());
            return Some(shortcuts);
        }
        shortcuts.earliest.extend(of_any_row.into_iter().map(Goal::AnyRow));
        // Without GROUP BY, the only group always exists.
        if !self.keys.is_empty() && !pass.is_filtered {
            let goals =
                if shortcuts.latest.is_empty() { &mut shortcuts.earliest } else { &mut shortcuts.latest };
            goals.push(Goal::Group);
        }
        Some(shortcuts)
    }

    /// Returns the slots of the measures that are the arguments of these aggregates, each once.
    pub fn measures_of(&self, aggregates: &[usize]) -> Vec<usize> {
        let arguments = aggregates.iter().map(|index| &self.aggregates[*index].argument);
        let mut measures: Vec<_> = arguments.filter_map(|argument| self.bare_measure(argument)).collect();
        measures.sort_unstable();
        measures.dedup();
        measures
    }
}
