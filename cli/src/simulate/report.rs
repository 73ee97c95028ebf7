//! What a simulation costs, beside the plain ways of sending the same messages.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_cdm::billing::{Tariff, packet_size};
use weir_cdm::estimate::{Estimator, Monthly, megabytes};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};
use weir_cdm::units::{Budget, Size, Span};
use weir_gateway::budget::Counting;
use weir_gateway::simulation::Cut;
use weir_mqtt::Publication;

use super::errors::Errors;
use super::month::Basis;
use crate::output::{self, count};

const MAX_BATCH_BYTES: usize = 1 << 20;

/// Each way's bytes as MQTT packets, and what they would come to in a month.
pub struct Bytes {
    tariff: Tariff,
    estimator: Estimator,
    keep_alive: Span,
    period: i64,
    raw: u64,
    batches: u64,
    weir: u64,
    billed: u64,
    frames: u64,
    batch: Vec<u8>,
    /// The start of the period that `batch` is for.
    batch_period: Time,
}

impl Bytes {
    pub fn new(gateway: &str, policy: &Policy, keep_alive: Span) -> Self {
        Self {
            tariff: Tariff::new(gateway, &policy.name),
            estimator: Estimator::new(gateway, policy, keep_alive.nanos()),
            keep_alive,
            period: policy.period.nanos(),
            raw: 0,
            batches: 0,
            weir: 0,
            billed: 0,
            frames: 0,
            batch: Vec::new(),
            batch_period: Time::MIN,
        }
    }

    /// Call it after adding the frames that were cut before the message arrived.
    pub fn add_message(&mut self, message: &Publication, arrival: Time) {
        let period = time::floor(arrival, self.period);
        if period > self.batch_period || self.batch.len() > MAX_BATCH_BYTES {
            self.end_batch();
        }
        self.batch_period = self.batch_period.max(period);
        self.raw += packet_size(&message.topic, message.payload.len());
        self.estimator.add_message(arrival, &message.topic, message.payload.len());
        for part in [message.topic.as_bytes(), b" ", &message.payload, b"\n"] {
            self.batch.extend(part);
        }
    }

    pub fn add_frame(&mut self, cut: &Cut) {
        let size = cut.frame.len();
        self.frames += 1;
        self.weir += self.tariff.packet(size);
        self.billed += self.tariff.billed(size);
        self.estimator.add_frame(cut.raw.header.watermark, size);
    }

    fn end_batch(&mut self) {
        if !self.batch.is_empty() {
            let size = miniz_oxide::deflate::compress_to_vec(&self.batch, 6).len();
            self.batches += self.tariff.packet(size);
            self.estimator.add_batch(self.batch_period, size);
            self.batch.clear();
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    stream: String,
    messages: u64,
    readings: u64,
    frames: u64,
    items: u64,
    bytes: Ways<u64>,
    /// With everything that is billed, for every way. So `weir` and `weir_billed` are equal.
    megabytes_a_month: Ways<f64>,
    weir_megabytes_a_month: Parts,
    month: Basis,
    measures: BTreeMap<String, Measure>,
    ledger: BTreeMap<&'static str, u64>,
    /// Raised and cleared.
    pub alarms: u64,
    /// Messages that `--on-overlap skip` left out. No other figure includes them.
    pub skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Kept>,
}

/// How a budget was kept.
#[derive(Serialize)]
pub struct Kept {
    pub budget: Budget,
    /// What accrued over the periods that have readings.
    pub allowed_bytes: u64,
    pub used_bytes: u64,
    #[serde(skip)]
    pub counting: Counting,
    pub coarsened_frames: u64,
    pub totals_only_frames: u64,
    pub longest_period: Span,
}

impl Kept {
    fn to_text(&self) -> String {
        let counted = match self.counting {
            Counting::Packets => {
                "That counts MQTT packets. A gateway also counts acknowledgements, TLS and TCP/IP, as --billed does."
            }
            Counting::Billed => {
                "That counts acknowledgements, TLS and TCP/IP too. A gateway also counts keep-alives and reports."
            }
        };
        format!(
            "\nbudget: {} used of the {} that {} gives ({:.0}%)\n{counted}\n{} frames were made coarser, {} of them down to totals. The longest period is {}.\n",
            Size(self.used_bytes),
            Size(self.allowed_bytes),
            self.budget,
            100.0 * self.used_bytes as f64 / self.allowed_bytes.max(1) as f64,
            count(self.coarsened_frames),
            count(self.totals_only_frames),
            self.longest_period,
        )
    }
}

#[derive(Serialize)]
struct Ways<T> {
    raw_mqtt: T,
    compressed_batches: T,
    weir: T,
    /// In bytes, the frames as a gateway's meter counts them: with acknowledgements, TLS and TCP/IP.
    weir_billed: T,
}

/// What Weir's month is spent on, in megabytes.
#[derive(Serialize)]
struct Parts {
    frames: f64,
    keep_alives: f64,
    reports: f64,
}

impl Parts {
    fn new(monthly: &Monthly) -> Self {
        Self {
            frames: megabytes(monthly.data),
            keep_alives: megabytes(monthly.keep_alives),
            reports: megabytes(monthly.reports),
        }
    }
}

#[derive(Serialize)]
struct Measure {
    tolerance: String,
    worst_error: f64,
    readings: u64,
    items: u64,
}

impl Report {
    pub fn new(policy: &Policy, mut bytes: Bytes, errors: Errors, ledger: Ledger) -> Self {
        bytes.end_batch();
        let estimate = bytes.estimator.estimate();
        for (name, _) in policy
            .tolerance
            .iter()
            .filter(|(name, _)| !name.contains(['*', '?']) && !errors.measures.contains_key(*name))
            .filter(|_| ledger.counted > 0)
        {
            eprintln!("note: the policy has a tolerance for {name:?}, but no reading has that name");
        }
        let measures = errors.measures.into_iter().map(|(name, seen)| {
            let tolerance = policy.tolerance.get(&name).copied().unwrap_or_default().to_string();
            (name, Measure { tolerance, worst_error: seen.worst, readings: seen.readings, items: seen.items })
        });
        let measures: BTreeMap<_, _> = measures.collect();
        Self {
            stream: policy.name.clone(),
            messages: ledger.messages(),
            readings: measures.values().map(|measure| measure.readings).sum(),
            frames: bytes.frames,
            items: measures.values().map(|measure| measure.items).sum(),
            bytes: Ways {
                raw_mqtt: bytes.raw,
                compressed_batches: bytes.batches,
                weir: bytes.weir,
                weir_billed: bytes.billed,
            },
            megabytes_a_month: Ways {
                raw_mqtt: estimate.raw.megabytes(),
                compressed_batches: estimate.batches.megabytes(),
                weir: estimate.weir.megabytes(),
                weir_billed: estimate.weir.megabytes(),
            },
            weir_megabytes_a_month: Parts::new(&estimate.weir),
            month: Basis::new(&estimate, bytes.keep_alive),
            measures,
            ledger: Ledger::NAMES.into_iter().zip(ledger.counts()).collect(),
            alarms: 0,
            skipped: 0,
            budget: None,
        }
    }

    pub fn to_text(&self) -> String {
        if self.readings == 0 && self.skipped > 0 {
            return format!("{}: the store has every reading already", self.stream);
        }
        let Self { bytes, megabytes_a_month: monthly, weir_megabytes_a_month: parts, .. } = self;
        let way = |name: &str, size: u64, megabytes: f64| {
            vec![
                name.into(),
                Size(size).to_string(),
                format!("{:.1}x", monthly.raw_mqtt / megabytes),
                format!("{megabytes:.2}"),
            ]
        };
        let ways = [
            ["", "MQTT bytes", "smaller bill", "MB a month"].map(String::from).into(),
            way("raw MQTT", bytes.raw_mqtt, monthly.raw_mqtt),
            way("deflated batches", bytes.compressed_batches, monthly.compressed_batches),
            way("Weir", bytes.weir, monthly.weir),
        ];
        let month = format!(
            "{}Weir spends {:.2} MB on frames, {:.2} MB on keep-alives and {:.2} MB on reports.",
            self.month.to_text(),
            parts.frames,
            parts.keep_alives,
            parts.reports
        );
        let mut measures =
            vec![["measure", "tolerance", "worst error", "readings", "items"].map(String::from).into()];
        for (name, measure) in &self.measures {
            let worst = format!("{:.3e}", measure.worst_error)
                .parse::<weir_cdm::decimal::Decimal>()
                .unwrap_or_default();
            measures.push(vec![
                name.clone(),
                measure.tolerance.clone(),
                worst.to_string(),
                count(measure.readings),
                count(measure.items),
            ]);
        }
        format!(
            "{}: {} readings in {} frames\nmessages: {}\n\n{}{month}\n{}{}\n{}",
            self.stream,
            count(self.readings),
            count(self.frames),
            output::ledger(|name| self.ledger[name]),
            output::table(&ways),
            if self.alarms > 0 {
                format!(
                    "Alarms were raised or cleared {} times, at a cost that is not included.\n",
                    count(self.alarms)
                )
            } else {
                String::new()
            },
            self.budget.as_ref().map(Kept::to_text).unwrap_or_default(),
            output::table(&measures)
        )
    }
}
