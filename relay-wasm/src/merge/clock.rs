//! Chooses the rows of a group (one device's readings in one period) whose times a frame carries as stamps.
//!
//! The items decide which stamps are required. A frame of version 2 also has the group's jitter, which says how
//! far the other rows are from even spacing between the stamps. One missed reading would make that as large as the
//! spacing, so regular rows get extra stamps on both sides of a few such breaks.

use weir_cdm::frame::{Group, Jitter, Stamp};
use weir_cdm::policy::Detail;
use weir_cdm::time::Time;

use super::Cadence;

/// A gap is a break if it differs from the usual spacing by more than the spacing divided by this.
const BREAK_DIVISOR: u64 = 4;
/// Rows are not regular, and get no extra stamps, if they have more breaks than this and one for each so many rows.
const BASE_BREAKS: usize = 2;
const ROWS_PER_FURTHER_BREAK: usize = 32;
/// Nor do those with fewer rows than this for each break, whose stamps would be much of their group's bytes.
const MIN_ROWS_PER_BREAK: usize = 8;

/// Sets the group's clock to the stamps that it must have. `times` holds the time of each row.
pub(crate) fn set_required_stamps(group: &mut Group, times: &[Time]) {
    group.clock = stamps(times, &group.required_stamps());
}

/// Returns the group's jitter, after adding stamps to its clock where a few make the jitter tight.
pub(crate) fn bound_times(group: &mut Group, times: &[Time], cadence: &Cadence) -> Jitter {
    let jitter = Jitter::of(times, &group.clock);
    let spacing_nanos = cadence.spacing_nanos.unsigned_abs();
    let tight = Jitter::at_least(spacing_nanos / BREAK_DIVISOR / 4);
    // Totals are sent to save bytes at the cost of detail.
    let is_detailed = group.blocks.iter().all(|block| block.detail != Detail::Totals);
    if jitter <= tight || group.clock.len() == times.len() || !is_detailed {
        return jitter;
    }
    let is_break = |&row: &usize| {
        (times[row] - times[row - 1]).abs_diff(cadence.spacing_nanos) > spacing_nanos / BREAK_DIVISOR
    };
    let max_breaks =
        (BASE_BREAKS + times.len() / ROWS_PER_FURTHER_BREAK).min(times.len() / MIN_ROWS_PER_BREAK);
    let breaks: Vec<_> = (1..times.len()).filter(is_break).take(max_breaks + 1).collect();
    if !(1..=max_breaks).contains(&breaks.len()) {
        return jitter;
    }
    let mut is_stamped = group.required_stamps();
    for row in breaks {
        is_stamped[row - 1..=row].fill(true);
    }
    let clock = stamps(times, &is_stamped);
    let with_breaks = Jitter::of(times, &clock);
    if clock.len() < times.len() && with_breaks > tight {
        return jitter;
    }
    group.clock = clock;
    with_breaks
}

fn stamps(times: &[Time], is_stamped: &[bool]) -> Vec<Stamp> {
    let rows = (0..).zip(times).zip(is_stamped).filter(|(_, is_stamped)| **is_stamped);
    rows.map(|((row, &time), _)| Stamp { row, time }).collect()
}
