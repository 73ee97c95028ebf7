//! One-line descriptions of those records of central's API that more than one command prints.

use std::collections::BTreeMap;

use weir_cdm::time::{DAY, SECOND};
use weir_cdm::units::{Size, Span};
use weir_central::api::{
    Acknowledgement, AlarmEvent, BudgetKind, BudgetStatus, HealthStatus, Payload, Sizing,
};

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
    let AlarmEvent { alarm, id, time, gateway, summary, suppressed, .. } = event;
    // A central of the first release gives no summary.
    let brief = || format!("{alarm} {} at {gateway}", if event.raised { "raised" } else { "cleared" });
    let mut line = format!("{time} {} [id {id}]", if summary.is_empty() { brief() } else { summary.clone() });
    if *suppressed > 0 {
        line += &format!("; the rate limit held {suppressed} back");
    }
    if let Some(Acknowledgement { time, note }) = &event.acknowledged {
        line += format!("; acknowledged at {time} {note}").trim_end();
    }
    if event.muted {
        line += "; muted";
    }
    escape_controls(&line)
}

/// Returns labels in the form in which `--to` takes them.
pub fn labels(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub fn payload(payload: &Payload) -> String {
    match payload {
        Payload::Text(text) => text.clone(),
        Payload::Hex(digits) => format!("0x{digits}"),
    }
}

pub fn health(health: &HealthStatus) -> String {
    let uptime = Span::from_nanos(
        i64::try_from(health.uptime_seconds).unwrap_or(0).saturating_mul(SECOND).min(36_500 * DAY),
    );
    let parts = [
        health.free_disk_bytes.map(|bytes| format!("free disk {}", Size(bytes))),
        health.free_memory_bytes.map(|bytes| format!("free memory {}", Size(bytes))),
        health.cpu_percent.map(|percent| format!("CPU {percent}%")),
        Some(format!("clock offset {:+} s", health.clock_offset_seconds)),
        Some(format!("uptime {uptime}")),
    ];
    format!("{}, at {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "), health.time)
}
