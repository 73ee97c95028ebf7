//! The rate, in bytes a second, at which to spend a budget so that it lasts until it is renewed.

use weir_cdm::control::Spending;
use weir_cdm::time::Time;
use weir_cdm::units::Budget;

use crate::model::controller::seconds;

/// Returns the rate that spends the plannable part of a budget evenly over a whole window.
pub(super) fn even_rate(budget: Budget) -> f64 {
    Spending::plannable(budget.bytes) / seconds(budget.length())
}

/// Returns `even_rate`, corrected so that `unspent_bytes` last for the rest of the budget's window.
///
/// Near the window's end, the smallest error would swing the plan. So a debt is always spread over at
/// least a tenth of a window, and a surplus over at least half of one.
pub(super) fn corrected_rate(even_rate: f64, unspent_bytes: f64, budget: Budget, now: Time) -> f64 {
    let seconds_left = seconds(budget.window(now).end - now);
    let surplus = unspent_bytes - even_rate * seconds_left;
    let window_seconds = seconds(budget.length());
    let min_spread = if surplus > 0.0 { window_seconds / 2.0 } else { window_seconds / 10.0 };
    even_rate + surplus / seconds_left.max(min_spread)
}
