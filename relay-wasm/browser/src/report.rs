//! Turns the figures of `weir_analysis` into the JSON that the playground's page reads. They compare two runs of
//! one file: one with readings merged lossily within a tolerance, and one with nothing lost. An aggregate over
//! merged readings is an interval that contains the true answer, and is reported beside that answer.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_analysis::aggregates::{AggregateComparison, AggregateRow};
use weir_analysis::comparison::{MeasureComparison, compare_measures};
use weir_analysis::direct_run::DirectRun;
use weir_analysis::links::Links;
use weir_analysis::memory_store::{ALL_TIME, MemoryStore};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_query::{Cell, Number};

use crate::messages::Messages;
use crate::{Result, error_text, to_milliseconds};

/// Returns what a run cost, how far its readings strayed, and which series can be plotted.
pub fn run_report(
    policy: &Policy,
    messages: &Messages,
    run: &DirectRun,
    merged: &MemoryStore,
    lossless: &MemoryStore,
) -> Result<String> {
    let cost = run.cost(policy, &messages.records, Links::default());
    let megabytes = cost.megabytes_a_month();
    let measures = compare_measures(merged, lossless).map_err(error_text)?;
    let catalogue = &merged.catalogue;
    let devices: Vec<_> = (0..catalogue.device_count()).map(|device| catalogue.dimensions(device)).collect();
    let example = &messages.records[0];
    let report = json!({
        "stream": policy.name,
        "period": to_milliseconds(policy.period.nanos()),
        "detail": policy.detail,
        "frames": cost.frames,
        "bytes": {"raw": cost.bytes.raw_mqtt, "weir": cost.bytes.weir},
        "monthly": {"raw": megabytes.raw_mqtt * 1e6, "weir": megabytes.weir * 1e6},
        "monthlyOverUdp": cost.estimate.over_udp.megabytes() * 1e6,
        "covered": to_milliseconds(cost.estimate.covered),
        "messages": merged.ledger.messages(),
        "ledger": Ledger::NAMES.into_iter().zip(merged.ledger.counts()).collect::<BTreeMap<_, _>>(),
        "measures": measures.iter().map(|measure| measure_json(policy, measure)).collect::<Vec<_>>(),
        "devices": devices,
        "series": (0..catalogue.series_count()).filter_map(|id| series_json(merged, id)).collect::<Vec<_>>(),
        "notes": messages.notes.iter().chain(&run.notices).collect::<Vec<_>>(),
        "example": {"topic": example.topic, "payload": example.payload},
    });
    Ok(report.to_string())
}

fn measure_json(policy: &Policy, measure: &MeasureComparison<'_>) -> Value {
    json!({
        "name": measure.name,
        "unit": measure.unit,
        "numeric": measure.numeric,
        "tolerance": policy.tolerance.get(measure.name).copied().unwrap_or_default().to_string(),
        "worstError": measure.accuracy.worst_error,
        "spread": measure.spread,
        "readings": measure.accuracy.readings,
        "items": measure.accuracy.items,
    })
}

/// Returns `None` for a series that cannot be plotted, because it is text or has no readings.
fn series_json(store: &MemoryStore, id: u32) -> Option<Value> {
    let info = store.catalogue.series(id);
    let readings = store.reading_count(id);
    if info.text || readings == 0 {
        return None;
    }
    let mut from = Time::MAX;
    let mut to = Time::MIN;
    for (group, _) in store.blocks(id, ALL_TIME) {
        from = from.min(group.clock.first()?.time);
        to = to.max(group.clock.last()?.time);
    }
    Some(json!({
        "id": id,
        "device": info.device,
        "measure": info.measure,
        "from": to_milliseconds(from),
        "to": to_milliseconds(to),
        "readings": readings,
    }))
}

/// Returns each aggregate's interval beside its true value. Numbers are strings, so that no digit is lost.
pub fn aggregates_report(comparison: &AggregateComparison) -> String {
    let rows: Vec<_> = comparison.rows.iter().map(aggregate_json).collect();
    json!({"sql": comparison.sql, "rows": rows}).to_string()
}

fn aggregate_json(row: &AggregateRow) -> Value {
    let text = |number: &Option<Number>| number.as_ref().map(Number::to_string);
    let answer = match &row.merged {
        Cell::Number(bounds) => {
            json!({"value": bounds.value.to_string(), "low": text(&bounds.low), "high": text(&bounds.high)})
        }
        _ => Value::Null,
    };
    let truth = match &row.lossless {
        Cell::Number(bounds) => Some(bounds.value.to_string()),
        _ => None,
    };
    json!({"name": row.function, "answer": answer, "truth": truth})
}
