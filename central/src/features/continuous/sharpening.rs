//! Sharpening: asks the controller for finer tolerances when a query's results miss its precision.
//!
//! The controller sets tolerances so that each reading meets the precision, but a sum of readings, or
//! a tolerance that is a percentage, can still be too wide. A miss halves the tolerances at once, as often
//! as it takes. A halving is undone only after a run of results that were far narrower than needed.

use anyhow::Result;
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::time::Time;
use weir_query::{Answer, Cell};

use crate::database::Transaction;
use crate::model::continuous::{Sharpening, StoredContinuousQuery};
use crate::repository::{continuous, controller};

const MAX_HALVINGS: u8 = Sharpening::MAX_HALVINGS;
/// A result is narrow if its widest interval is at most this part of the precision.
const NARROW: f64 = 0.25;
/// A halving is undone after this many narrow results in a row.
const NARROW_RESULTS_TO_UNDO: u8 = 10;

/// Updates a query's sharpening from the complete answer for the window that begins at `window_start`.
pub(super) fn take_result(
    tx: &Transaction<'_>,
    query: &StoredContinuousQuery,
    window_start: Time,
    answer: &Answer,
    now: Time,
) -> Result<()> {
    // A temporary query is a reader's, and may spend none of the gateways' bytes.
    let Some(precision) = query.definition.precision.filter(|_| !query.is_temporary()) else { return Ok(()) };
    // Times are left out, as no tolerance narrows them.
    let numbers = answer.rows.iter().flatten().filter(|cell| matches!(cell, Cell::Number(_)));
    let Some(widest) = numbers.filter_map(Cell::width).max() else { return Ok(()) };
    let widest = widest.to_decimal(Rounding::Up);
    let is_held_back =
        controller::conflicts(tx)?.iter().any(|conflict| conflict.queries.contains(&query.name));
    let next = next_state(query.sharpening, window_start, widest, precision, is_held_back, now);
    if next != query.sharpening {
        continuous::set_sharpening(tx, &query.name, next)?;
    }
    Ok(())
}

/// Returns the state after a complete result whose widest interval is `widest`.
/// `is_held_back` says that something else, such as a budget, keeps the query from its precision.
fn next_state(
    state: Sharpening,
    window_start: Time,
    widest: Decimal,
    precision: Decimal,
    is_held_back: bool,
    now: Time,
) -> Sharpening {
    if window_start < state.since {
        return state;
    }
    let ratio = widest.to_f64() / precision.to_f64();
    if widest > precision && !is_held_back && state.halvings < MAX_HALVINGS {
        let more = ratio.log2().ceil().clamp(1.0, MAX_HALVINGS.into()) as u8;
        Sharpening::new((state.halvings + more).min(MAX_HALVINGS), now)
    } else if widest > precision && !is_held_back && state.halvings == MAX_HALVINGS {
        // Even the finest tolerances were not enough, which the controller reports as a conflict.
        Sharpening::new(MAX_HALVINGS + 1, now)
    } else if widest <= precision && state.halvings > MAX_HALVINGS {
        Sharpening::new(MAX_HALVINGS, now)
    } else if ratio > NARROW || state.halvings == 0 {
        Sharpening { narrow_results: 0, ..state }
    } else if state.narrow_results + 1 < NARROW_RESULTS_TO_UNDO {
        Sharpening { narrow_results: state.narrow_results + 1, ..state }
    } else {
        Sharpening::new(state.halvings - 1, now)
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::SECOND;

    use super::*;

    #[test]
    fn a_miss_sharpens_at_once_and_only_a_run_of_narrow_results_undoes_it() {
        let precision = Decimal::new(8, 0);
        let after = |before: Sharpening, second: i64, widest: i128, is_held_back| {
            let time = second * SECOND;
            next_state(before, time, Decimal::new(widest, 0), precision, is_held_back, time)
        };
        let sharp = after(Sharpening::new(0, 0), 10, 40, false);
        assert_eq!(sharp.halvings, 3);
        assert_eq!(after(sharp, 11, 40, false), sharp);
        assert_eq!(after(sharp, 20, 40, true), sharp);
        let narrow = |results| (0..results).fold(sharp, |state, _| after(state, 20, 1, false)).halvings;
        assert_eq!([narrow(9), narrow(10)], [3, 2]);
        let hopeless = (2..9).fold(sharp, |state, step| after(state, step * 10, 1_000, false));
        assert_eq!(
            (hopeless.halvings, after(hopeless, 100, 8, false).halvings),
            (MAX_HALVINGS + 1, MAX_HALVINGS)
        );
    }
}
