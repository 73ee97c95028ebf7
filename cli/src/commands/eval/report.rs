//! What `weir eval` measures, and how it is shown.
//!
//! Each step of the test offers messages at one rate. A message is *consumed* when the gateway's relay module,
//! which decodes and merges it, takes it, and *shed* if the gateway drops it to keep up. The figures come from
//! the gateway's Prometheus metrics and from `/proc`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use weir_cdm::ledger::Ledger;
use weir_cdm::units::Size;

use super::rig::{Metrics, Rig};
use crate::output::chart::{Axis, Chart, Line, Panel};
use crate::output::report::Report;
use crate::output::{self, count, figure};

#[derive(Default, Serialize)]
pub struct Evaluation {
    pub steps: Vec<RateResult>,
    sent: u64,
    /// Central's count of rows.
    stored: u64,
    ledger: BTreeMap<&'static str, u64>,
}

/// What was measured at one rate.
#[derive(Serialize)]
pub struct RateResult {
    /// Messages a second that were offered.
    pub rate: u32,
    pub sent: u64,
    /// Messages a second that the module took while the rate was held.
    pub consumed_rate: f64,
    /// The mean of the time from a message's arrival until the relay module takes it.
    pub avg_lat_seconds: Option<f64>,
    /// An upper bound on the 99th percentile of that time.
    pub p99_seconds: Option<f64>,
    /// The CPU that was used while the rate was held, in cores.
    pub gateway_cpu: f64,
    pub central_cpu: f64,
    #[serde(flatten)]
    pub peaks: PeakMemory,
    /// How many messages the gateway dropped to keep up.
    pub shed: u64,
    /// Whether the gateway shed messages, or took fewer than 90% of those that were offered.
    pub saturated: bool,
}

/// The most resident memory that each process was seen to have, in bytes.
#[derive(Default, Serialize)]
pub struct PeakMemory {
    gateway_memory: u64,
    central_memory: u64,
}

impl PeakMemory {
    pub fn observe(&mut self, rig: &mut Rig) -> Result<()> {
        rig.check_running()?;
        self.gateway_memory = self.gateway_memory.max(rig.gateway.resident_bytes()?);
        self.central_memory = self.central_memory.max(rig.central.resident_bytes()?);
        Ok(())
    }
}

/// Returns the gateway's ledger, which counts messages by what became of them.
pub fn ledger(metrics: &Metrics) -> Ledger {
    Ledger::from_counts(
        Ledger::NAMES.map(|cause| metrics.sum("ledger_total", &format!("cause=\"{cause}\"")) as u64),
    )
}

/// Both figures are `None` if there were no messages.
pub struct Latency {
    /// The sum of the messages' latencies divided by their number. The report calls it AvgLat.
    pub mean_seconds: Option<f64>,
    /// The upper end of the histogram's bucket that holds the 99th percentile. `None` if that is unbounded.
    pub p99_seconds: Option<f64>,
}

/// Returns the latency of the messages that the gateway took between two scrapes.
pub fn latency(before: &Metrics, after: &Metrics) -> Latency {
    let increase = |name: &str, label: &str| after.sum(name, label) - before.sum(name, label);
    let messages = increase("latency_seconds_count", "");
    if messages <= 0.0 {
        return Latency { mean_seconds: None, p99_seconds: None };
    }
    let ends_past_p99 = after.samples("latency_seconds_bucket").filter_map(|(labels, _)| {
        let end = labels.split("le=\"").nth(1)?.split('"').next()?;
        let messages_within = increase("latency_seconds_bucket", &format!("le=\"{end}\""));
        if messages_within >= 0.99 * messages { end.parse().ok() } else { None }
    });
    Latency {
        mean_seconds: Some(increase("latency_seconds_sum", "") / messages),
        p99_seconds: ends_past_p99.reduce(f64::min).filter(|end| end.is_finite()),
    }
}

impl Evaluation {
    /// Adds a rate's result. `ledger` and `stored` are totals since the test began.
    pub fn add(&mut self, step: RateResult, ledger: Ledger, stored: u64) {
        self.sent += step.sent;
        self.stored = stored;
        self.ledger = Ledger::NAMES.into_iter().zip(ledger.counts()).collect();
        self.steps.push(step);
    }

    /// Returns the first rate at which the gateway fell behind.
    fn saturation(&self) -> Option<&RateResult> {
        self.steps.iter().find(|step| step.saturated)
    }
}

impl RateResult {
    fn shed_percent(&self) -> f64 {
        100.0 * self.shed as f64 / self.sent.max(1) as f64
    }
}

impl Report for Evaluation {
    fn to_text(&self) -> String {
        let header = [
            "offered/s",
            "consumed/s",
            "AvgLat ms",
            "p99 ms <=",
            "gateway CPU",
            "memory",
            "central CPU",
            "memory",
            "shed",
        ];
        let row = |step: &RateResult| {
            let milliseconds =
                |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| figure(seconds * 1e3));
            vec![
                count(step.rate.into()),
                figure(step.consumed_rate),
                milliseconds(step.avg_lat_seconds),
                milliseconds(step.p99_seconds),
                format!("{:.1}%", 100.0 * step.gateway_cpu),
                Size(step.peaks.gateway_memory).to_string(),
                format!("{:.1}%", 100.0 * step.central_cpu),
                Size(step.peaks.central_memory).to_string(),
                format!("{:.1}%", step.shed_percent()),
            ]
        };
        let rows: Vec<_> =
            [header.map(String::from).into()].into_iter().chain(self.steps.iter().map(row)).collect();
        let verdict = self.saturation().map_or("The gateway kept up at every rate.".into(), |step| {
            format!("The gateway fell behind at {} messages a second.", count(step.rate.into()))
        });
        format!(
            "{}\n{verdict}\nAll {} messages are accounted for. Central has {}, and the ledger says: {}.",
            output::table(&rows),
            count(self.sent),
            count(self.stored),
            output::ledger(|name| self.ledger[name])
        )
    }

    fn to_chart(&self) -> Chart {
        let line = |name: &str, value: fn(&RateResult) -> Option<f64>| Line {
            name: name.into(),
            points: self.steps.iter().filter_map(|step| Some((step.rate.into(), value(step)?))).collect(),
        };
        let latency = vec![
            line("AvgLat", |step| Some(step.avg_lat_seconds? * 1e3)),
            line("p99, at most", |step| Some(step.p99_seconds? * 1e3)),
        ];
        let shares = vec![
            line("gateway CPU", |step| Some(100.0 * step.gateway_cpu)),
            line("central CPU", |step| Some(100.0 * step.central_cpu)),
            line("messages shed", |step| Some(step.shed_percent())),
        ];
        let memory = vec![
            line("gateway", |step| Some(step.peaks.gateway_memory as f64 / 1e6)),
            line("central", |step| Some(step.peaks.central_memory as f64 / 1e6)),
        ];
        let panels = [
            (Axis::logarithmic("latency in ms"), latency),
            (Axis::linear("% of a core, or of messages"), shares),
            (Axis::linear("resident MB"), memory),
        ];
        Chart {
            title: "One gateway and central under a rising load".into(),
            x: Axis::logarithmic("messages offered a second"),
            mark: self.saturation().map(|step| ("falls behind".into(), step.rate.into())),
            panels: panels.map(|(y, lines)| Panel { y, lines, limit: None }).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(sum: f64, buckets: [u32; 3]) -> Metrics {
        let name = "weir_gateway_latency_seconds";
        let lines = ["0.001", "0.01", "+Inf"].into_iter().zip(buckets);
        let lines: String = lines
            .map(|(end, count)| format!("{name}_bucket{{stream=\"s\",le=\"{end}\"}} {count}\n"))
            .collect();
        Metrics(format!(
            "{lines}{name}_sum{{stream=\"s\"}} {sum}\n{name}_count{{stream=\"s\"}} {}\n",
            buckets[2]
        ))
    }

    #[test]
    fn latency_is_of_the_messages_between_two_scrapes() {
        let latency = |before: &Metrics, after: &Metrics| {
            let Latency { mean_seconds, p99_seconds } = latency(before, after);
            (mean_seconds, p99_seconds)
        };
        let before = scrape(100.0, [0, 0, 10]);
        assert_eq!(latency(&before, &scrape(100.5, [98, 99, 110])), (Some(0.005), Some(0.01)));
        assert_eq!(latency(&before, &scrape(100.5, [99, 99, 110])), (Some(0.005), Some(0.001)));
        assert_eq!(latency(&before, &scrape(150.0, [90, 90, 110])), (Some(0.5), None));
        assert_eq!(latency(&before, &before), (None, None));
    }
}
