//! Merging a device's groups into hours and days, for retention. Nothing here does I/O.

use std::collections::BTreeMap;

use weir_cdm::frame::Period;
use weir_cdm::time::{self, DAY, HOUR};
use weir_query::source::TimedGroup;

/// A length of period that groups are rolled up into.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RollUp {
    length_nanos: i64,
    /// A rolled-up group belongs to no slice, and has this negative number in place of a slice's id.
    pub slice_id: i64,
}

pub(crate) const HOURLY: RollUp = RollUp { length_nanos: HOUR, slice_id: -1 };
pub(crate) const DAILY: RollUp = RollUp { length_nanos: DAY, slice_id: -2 };

impl RollUp {
    /// Returns the period that a group is rolled up into, or `None` if it does not fit.
    ///
    /// A short period that crosses the edge of an hour counts as an hour by itself. In a day, it would be merged with
    /// others that have whole hours between them, and neither those hours nor a counter's increase would stay exact.
    fn holding(self, period: Period) -> Option<Period> {
        let stays_apart = self == HOURLY && period.length < HOUR;
        self.unit_around(period).or(stays_apart.then_some(period))
    }

    /// Returns the hour or day that holds the whole of a period, if one does.
    fn unit_around(self, period: Period) -> Option<Period> {
        let length = self.length_nanos;
        let start = time::floor(period.start, length);
        // At either end of the range of `Time`, a whole hour or day cannot be represented.
        let end = start.checked_add(length).filter(|_| start % length == 0)?;
        (period.start.saturating_add(period.length) <= end).then_some(Period { start, length })
    }
}

/// Moves each group into the first of its targets whose period holds it whole. A group that no target holds stays as it
/// is.
pub(crate) fn merge(
    groups: Vec<TimedGroup>,
    targets_of: impl Fn(&TimedGroup) -> &'static [RollUp],
) -> Vec<TimedGroup> {
    let mut result = Vec::new();
    let mut by_target = BTreeMap::<(RollUp, Period), Vec<TimedGroup>>::new();
    for timed in groups {
        let mut targets = targets_of(&timed).iter();
        match targets.find_map(|target| Some((*target, target.holding(timed.group.period)?))) {
            Some(target) => by_target.entry(target).or_default().push(timed),
            None => result.push(timed),
        }
    }
    for ((target, period), groups) in by_target {
        let is_merged = matches!(&groups[..], [only] if only.group.slice == target.slice_id);
        match if is_merged { None } else { TimedGroup::roll_up(&groups, period) } {
            Some(mut merged) => {
                merged.group.slice = target.slice_id;
                result.push(merged);
            }
            None => result.extend(groups),
        }
    }
    result
}

/// Returns the target that a group is rolled up into already, if any.
pub(crate) fn present_target(timed: &TimedGroup) -> &'static [RollUp] {
    match timed.group.slice {
        slice if slice == HOURLY.slice_id => &[HOURLY],
        slice if slice == DAILY.slice_id => &[DAILY],
        _ => &[],
    }
}

/// Merges the rolled-up groups that have the same hour or day, as those of different segments may.
pub(super) fn merge_alike(groups: Vec<TimedGroup>) -> Vec<TimedGroup> {
    merge(groups, present_target)
}
