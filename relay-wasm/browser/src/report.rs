//! What a run cost and how far it strayed, with the figures that `weir simulate` gives.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use weir_cdm::billing::{Tariff, packet_size};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::estimate::{DEFAULT_KEEP_ALIVE, Estimate, Estimator};
use weir_cdm::frame::Kind;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_query::source::Block;

use crate::cuts::Run;
use crate::messages::Messages;
use crate::store::Store;
use crate::{Result, milliseconds, plot};

/// The gateway that `weir simulate` names in its topics and its store.
pub const GATEWAY: &str = "local";
const ALL_TIME: std::ops::Range<Time> = Time::MIN..Time::MAX;
/// About as many readings of a series are enough to judge its spread by.
const SAMPLES: usize = 1_000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Measure<'a> {
    name: &'a str,
    unit: Option<&'a str>,
    /// Some of its readings are numbers, and not flags or text, so a tolerance applies.
    numeric: bool,
    tolerance: String,
    worst_error: f64,
    /// The width of the middle 98% of its readings, or of all if those are equal.
    spread: f64,
    readings: u64,
    items: u64,
    #[serde(skip)]
    samples: Vec<f64>,
}

pub fn write(
    policy: &Policy,
    messages: &Messages,
    run: &Run,
    merged: &Store,
    truth: &Store,
) -> Result<String> {
    let (records, period) = (&messages.records, policy.period.nanos());
    let raw: u64 = records.iter().map(|record| packet_size(&record.topic, record.payload.len())).sum();
    let tariff = Tariff::new(GATEWAY, &policy.name);
    let weir: u64 = run.frames.iter().map(|frame| tariff.packet(frame.len())).sum();
    let estimate = estimate(policy, messages, run);
    let catalogue = &merged.catalogue;
    let devices: Vec<_> = (0..catalogue.device_count()).map(|device| catalogue.dimensions(device)).collect();
    let report = json!({
        "stream": policy.name,
        "period": milliseconds(period),
        "detail": policy.detail,
        "frames": run.frames.len(),
        "bytes": {"raw": raw, "weir": weir},
        "monthly": {"raw": estimate.raw.megabytes() * 1e6, "weir": estimate.weir.megabytes() * 1e6},
        "covered": milliseconds(estimate.covered),
        "messages": merged.ledger.messages(),
        "ledger": Ledger::NAMES.into_iter().zip(merged.ledger.counts()).collect::<BTreeMap<_, _>>(),
        "measures": measures(policy, merged, truth)?,
        "devices": devices,
        "series": (0..catalogue.series_count()).filter_map(|id| drawable(merged, id)).collect::<Vec<_>>(),
        "notes": messages.notes.iter().chain(&run.notices).collect::<Vec<_>>(),
        "example": {"topic": records[0].topic, "payload": records[0].payload},
    });
    Ok(report.to_string())
}

fn estimate(policy: &Policy, messages: &Messages, run: &Run) -> Estimate {
    let mut estimator = Estimator::new(GATEWAY, policy, DEFAULT_KEEP_ALIVE);
    let mut taken = 0;
    // The run's last cut comes after its last message.
    for (cut, frame) in run.cuts.iter().zip(&run.frames) {
        for record in &messages.records[taken..cut.after] {
            estimator.add_message(record.time, &record.topic, record.payload.len());
        }
        estimator.add_frame(cut.request.watermark, frame.len());
        taken = cut.after;
    }
    estimator.estimate()
}

fn drawable(store: &Store, id: u32) -> Option<serde_json::Value> {
    let info = Some(store.catalogue.series(id)).filter(|info| !info.text)?;
    let (mut from, mut to, mut readings) = (Time::MAX, Time::MIN, 0);
    for (group, block) in store.blocks(id, ALL_TIME) {
        (from, to) = (from.min(group.clock.first()?.time), to.max(group.clock.last()?.time));
        readings += u64::from(block.summary.total.count);
    }
    let (from, to) = (milliseconds(from), milliseconds(to));
    (readings > 0).then(|| {
        json!({"id": id, "device": info.device, "measure": info.measure, "from": from, "to": to, "readings": readings})
    })
}

/// In the order in which the file has them.
fn measures<'a>(policy: &Policy, merged: &'a Store, truth: &Store) -> Result<Vec<Measure<'a>>> {
    let (mut measures, mut places) = (Vec::new(), BTreeMap::new());
    for id in 0..merged.catalogue.series_count() {
        let info = merged.catalogue.series(id);
        let place = *places.entry(info.measure).or_insert_with(|| {
            let tolerance = policy.tolerance.get(info.measure).copied().unwrap_or_default().to_string();
            measures.push(Measure { name: info.measure, unit: info.unit, tolerance, ..Measure::default() });
            measures.len() - 1
        });
        let count = |store: &Store| -> usize {
            store.blocks(id, ALL_TIME).map(|(_, block)| block.summary.total.count as usize).sum()
        };
        if count(merged) != count(truth) {
            return Err(format!("\"{}\" has other readings when nothing is merged", info.measure));
        }
        let measure = &mut measures[place];
        let mut raw = readings(truth, id);
        for (_, block) in merged.blocks(id, ALL_TIME) {
            measure.readings += u64::from(block.summary.total.count);
            measure.items += block.items.len() as u64;
            measure.numeric |= matches!(block.kind, Kind::Gauge | Kind::Counter(_));
            if !info.text {
                measure.worst_error = measure.worst_error.max(worst_error(block, &mut raw));
            }
        }
        if !info.text {
            let samples = readings(truth, id).step_by(count(truth) / SAMPLES + 1);
            measure.samples.extend(samples.map(|(units, exponent)| units as f64 * 10_f64.powi(exponent)));
        }
    }
    measures.iter_mut().for_each(|measure| measure.spread = spread(&mut measure.samples));
    Ok(measures)
}

/// Each as a number of units and their exponent.
fn readings(truth: &Store, series: u32) -> impl Iterator<Item = (i128, i32)> {
    truth.blocks(series, ALL_TIME).flat_map(|(_, block)| {
        let exponent = block.summary.exponent;
        block
            .items
            .iter()
            .flat_map(move |item| std::iter::repeat_n((item.low, exponent), item.count as usize))
    })
}

/// Takes the block's readings from `raw`. Digits that were rounded away count as half a unit.
fn worst_error(block: &Block, raw: &mut impl Iterator<Item = (i128, i32)>) -> f64 {
    let exponent = block.summary.exponent;
    let in_units = |(units, own): (i128, i32)| match own == exponent {
        true => Some(units),
        false => Decimal::new(units, own).to_units(exponent, Rounding::Nearest),
    };
    let mut worst = 0.0_f64;
    for (index, item) in block.items.iter().enumerate() {
        let above_low = plot::above_low(block, index);
        for reading in raw.take(item.count as usize).map(in_units) {
            worst =
                worst.max(reading.map_or(f64::MAX, |units| ((units - item.low) as f64 - above_low).abs()));
        }
    }
    (worst + if block.summary.rounded { 0.5 } else { 0.0 }) * plot::unit(block)
}

fn spread(samples: &mut [f64]) -> f64 {
    samples.sort_unstable_by(f64::total_cmp);
    let width = |left_out: usize| Some(samples.iter().nth_back(left_out)? - samples.get(left_out)?);
    width(samples.len() / 100).filter(|&width| width > 0.0).or(width(0)).unwrap_or_default()
}
