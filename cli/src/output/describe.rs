//! One-line descriptions of those records of central's API that more than one command prints.

use weir_cdm::units::Size;
use weir_central::api::{AlarmEvent, BudgetKind, BudgetStatus, Sizing};

use super::{count, escape_controls, figure};

/// Describes the window that central chose for a query with `--window auto`.
pub fn window_sizing(sizing: &Sizing) -> String {
    format!(
        "sized to {}, at a distance of {}{}; {} of {} rows, which saves {:.1}% of the memory",
        sizing.window,
        figure(sizing.distance.unwrap_or(f64::INFINITY)),
        if sizing.met { "" } else { ", which is too far (a longer slide allows a longer window)" },
        count(sizing.window_rows),
        count(sizing.history_rows),
        100.0 * sizing.memory_saved
    )
}

/// Describes how much of a budget is spent, and where the budget was set.
pub fn spending(status: &BudgetStatus) -> String {
    let origin = match status.kind {
        BudgetKind::Config => "its config file has",
        BudgetKind::Central => "central gives it",
        BudgetKind::Pool => "the pool has",
    };
    format!(
        "{} of {} until {}; {origin} {}",
        Size(status.spent),
        Size(status.limit),
        status.to,
        status.budget.rounded()
    )
}

pub fn alarm_event(event: &AlarmEvent) -> String {
    let AlarmEvent { alarm, time, gateway, stream, measure, value, limit, .. } = event;
    let device: String = event.dimensions.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    let state = if event.raised { "raised" } else { "cleared" };
    let missed = if event.suppressed > 0 {
        format!("; the rate limit held {} back", event.suppressed)
    } else {
        String::new()
    };
    escape_controls(&format!(
        "{time} {alarm} {state} at {gateway} {stream}{device}: {measure} is {value} (limit {limit}){missed}"
    ))
}
