//! What a simulation costs, beside the plain ways of sending the same messages.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_cdm::billing::{Tariff, packet_size};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time};
use weir_cdm::units::{Budget, Size};
use weir_gateway::budget::Counting;
use weir_mqtt::Publication;

use super::errors::Errors;
use crate::output::{self, count};

const MONTH: f64 = 30.0 * DAY as f64;
const LARGEST_BATCH: usize = 1 << 20;

/// Each way's bytes as MQTT packets.
#[derive(Default)]
pub struct Bytes {
    tariff: Tariff,
    raw: u64,
    batches: u64,
    weir: u64,
    billed: u64,
    frames: u64,
    periods: u64,
    period: Option<Time>,
    batch: Vec<u8>,
}

impl Bytes {
    pub fn new(gateway: &str, stream: &str) -> Self {
        Self { tariff: Tariff::new(gateway, stream), ..Self::default() }
    }

    pub fn add_message(&mut self, message: &Publication, period: Time) {
        let is_new_period = self.period.replace(period) != Some(period);
        if is_new_period || self.batch.len() > LARGEST_BATCH {
            self.end_batch();
        }
        self.periods += u64::from(is_new_period);
        self.raw += packet_size(&message.topic, message.payload.len());
        [message.topic.as_bytes(), b" ", &message.payload, b"\n"]
            .into_iter()
            .for_each(|part| self.batch.extend(part));
    }

    pub fn add_frame(&mut self, size: usize) {
        self.frames += 1;
        self.weir += self.tariff.packet(size);
        self.billed += self.tariff.billed(size);
    }

    fn end_batch(&mut self) {
        if !self.batch.is_empty() {
            self.batches += self.tariff.packet(miniz_oxide::deflate::compress_to_vec(&self.batch, 6).len());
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
    /// For 30 days of periods like those that have readings.
    megabytes_a_month: Ways<f64>,
    measures: BTreeMap<String, Measure>,
    ledger: BTreeMap<&'static str, u64>,
    /// Raised and cleared.
    pub alarms: u64,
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
    pub longest_period: weir_cdm::units::Span,
}

impl Kept {
    fn to_text(&self) -> String {
        let counted = match self.counting {
            Counting::Packets => {
                "That counts MQTT packets. A gateway also counts acknowledgements, TLS and TCP/IP, as --billed does."
            }
            Counting::Billed => "That counts acknowledgements, TLS and TCP/IP too.",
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
    /// With acknowledgements, TLS and TCP/IP.
    weir_billed: T,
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
        let monthly = |size: u64| {
            (size as f64 * MONTH / (bytes.periods as f64 * policy.period.nanos() as f64) / 1e3).round() / 1e3
        };
        for (name, _) in policy
            .tolerance
            .iter()
            .filter(|(name, _)| !name.contains(['*', '?']) && !errors.measures.contains_key(*name))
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
                raw_mqtt: monthly(bytes.raw),
                compressed_batches: monthly(bytes.batches),
                weir: monthly(bytes.weir),
                weir_billed: monthly(bytes.billed),
            },
            measures,
            ledger: Ledger::NAMES.into_iter().zip(ledger.counts()).collect(),
            alarms: 0,
            budget: None,
        }
    }

    pub fn to_text(&self) -> String {
        let Self { bytes, megabytes_a_month: monthly, .. } = self;
        let way = |name: &str, size: u64, monthly: f64| {
            vec![
                name.into(),
                Size(size).to_string(),
                format!("{:.1}x", bytes.raw_mqtt as f64 / size as f64),
                format!("{monthly:.2}"),
            ]
        };
        let ways = [
            ["", "bytes", "smaller", "MB a month"].map(String::from).into(),
            way("raw MQTT", bytes.raw_mqtt, monthly.raw_mqtt),
            way("deflated batches", bytes.compressed_batches, monthly.compressed_batches),
            way("Weir", bytes.weir, monthly.weir),
        ];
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
            "{}: {} readings in {} frames\nmessages: {}\n\n{}With acknowledgements, TLS and TCP/IP, Weir comes to about {:.2} MB a month.\n{}{}\n{}",
            self.stream,
            count(self.readings),
            count(self.frames),
            output::ledger(|name| self.ledger[name]),
            output::table(&ways),
            monthly.weir_billed,
            if self.alarms > 0 {
                format!("Alarms were raised or cleared {} times.\n", count(self.alarms))
            } else {
                String::new()
            },
            self.budget.as_ref().map(Kept::to_text).unwrap_or_default(),
            output::table(&measures)
        )
    }
}
