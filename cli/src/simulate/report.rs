//! What a simulation costs, beside the plain ways of sending the same messages.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_cdm::control::{self, Control};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time};
use weir_cdm::units::Size;
use weir_gateway::intake::packet_size;
use weir_mqtt::{Meter, Publication};

use super::errors::Errors;
use crate::output::{self, count};

const MONTH: f64 = 30.0 * DAY as f64;
const LARGEST_BATCH: usize = 1 << 20;

/// Each way's bytes as MQTT packets.
#[derive(Default)]
pub struct Bytes {
    topic: String,
    ack: u64,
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
        let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
        Self {
            topic: control::frame_topic(gateway, stream),
            ack: packet_size(&ack.topic(gateway), control::encode(&ack).len()),
            ..Self::default()
        }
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
        let packet = packet_size(&self.topic, size);
        self.frames += 1;
        self.weir += packet;
        self.billed += Meter::estimate(packet) + Meter::estimate(self.ack);
    }

    fn end_batch(&mut self) {
        if !self.batch.is_empty() {
            self.batches +=
                packet_size(&self.topic, miniz_oxide::deflate::compress_to_vec(&self.batch, 6).len());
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
            "{}: {} readings in {} frames\nmessages: {}\n\n{}With acknowledgements, TLS and TCP/IP, Weir comes to about {:.2} MB a month.\n\n{}",
            self.stream,
            count(self.readings),
            count(self.frames),
            output::ledger(|name| self.ledger[name]),
            output::table(&ways),
            monthly.weir_billed,
            output::table(&measures)
        )
    }
}
