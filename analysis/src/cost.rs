//! What a file's messages cost to send: each on its own, in compressed batches, or as Weir's frames.
//!
//! A *frame* is a gateway's message of merged readings, normally one a period, and a *run* is one pass over the
//! file.
//!
//! Bytes are counted in two ways. *Packet* bytes are the MQTT packets alone, each with its topic in full.
//! *Billed* bytes are what a carrier charges for, with acknowledgements and every header. Monthly figures are always billed bytes.

use std::time::Duration;

use serde::Serialize;
use weir_cdm::billing::{Cadence, Link, Tariff, Transport, packet_size};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, SECOND, Time};
use weir_cdm::units::Span;

use crate::estimate::{Estimate, Estimator, Monthly, megabytes};
use crate::links::Links;

/// A batch that has grown past this is sent before its period ends.
const MAX_BATCH_BYTES: usize = 1 << 20;
const DEFLATE_LEVEL: u8 = 6;

/// Adds up a run's messages and frames. They have to be added in the order in which a gateway meets them.
pub struct CostMeter {
    tariff: Tariff,
    estimator: Estimator,
    period: Span,
    links: Links,
    frames: u64,
    frame_bytes: u64,
    bytes: ByTransport<u64>,
    /// `None` unless batches are measured.
    batch: Option<Batch>,
}

/// The messages of one period, as lines of text, before they are compressed.
struct Batch {
    period_start: Time,
    lines: Vec<u8>,
}

/// What a run costs.
#[derive(Clone, Copy)]
pub struct Cost {
    pub frames: u64,
    /// The frames as they are sent, without any header.
    pub frame_bytes: u64,
    /// Packet bytes, except for `weir_billed`.
    pub bytes: ByTransport<u64>,
    /// The run, scaled to a month.
    pub estimate: Estimate,
    links: Links,
}

/// One figure for each way of sending the same messages.
#[derive(Clone, Copy, Default, Serialize)]
pub struct ByTransport<T> {
    /// Each message published on its own.
    pub raw_mqtt: T,
    /// Each period's messages deflated and published together.
    pub compressed_batches: T,
    pub weir: T,
    /// Weir's frames in billed bytes. In monthly figures, which are all billed, this equals `weir`.
    pub weir_billed: T,
}

/// What Weir's bytes in a month are spent on, in megabytes.
#[derive(Serialize)]
pub struct MonthlyBreakdown {
    pub frames: f64,
    pub keep_alives: f64,
    pub reports: f64,
}

/// Weir's month on one link, in megabytes.
#[derive(Serialize)]
pub struct LinkMonth {
    pub total: f64,
    #[serde(flatten)]
    pub parts: MonthlyBreakdown,
    pub keep_alive: Span,
}

/// Weir's month on each link.
#[derive(Serialize)]
pub struct LinkMonths {
    pub mqtt: LinkMonth,
    pub udp: LinkMonth,
}

/// What the monthly figures assume.
#[derive(Clone, Copy, Serialize)]
pub struct MonthBasis {
    /// The length of time that was scaled to a month.
    pub covered_seconds: f64,
    /// The length of a break in the recording, which is not part of the time covered.
    pub left_out_seconds: f64,
    /// How often a silent connection is pinged.
    pub keep_alive: Span,
    pub transport: Transport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_every: Option<Span>,
}

impl CostMeter {
    /// Returns a meter that leaves compressed batches out, as compressing takes time.
    pub fn new(gateway: &str, policy: &Policy, links: Links) -> Self {
        Self {
            tariff: links.chosen().tariff(gateway, &policy.name, Cadence::of(policy), &[]),
            estimator: Estimator::new(gateway, policy, links),
            period: policy.period,
            links,
            frames: 0,
            frame_bytes: 0,
            bytes: ByTransport::default(),
            batch: None,
        }
    }

    /// Makes the meter measure compressed batches too.
    pub fn with_batches(self) -> Self {
        Self { batch: Some(Batch { period_start: Time::MIN, lines: Vec::new() }), ..self }
    }

    /// Adds a message. The frames that were cut before it arrived have to be added first.
    pub fn add_message(&mut self, arrival: Time, topic: &str, payload: &[u8]) {
        let period_start = time::floor(arrival, self.period.nanos());
        let is_finished =
            |batch: &Batch| period_start > batch.period_start || batch.lines.len() > MAX_BATCH_BYTES;
        if self.batch.as_ref().is_some_and(is_finished) {
            self.send_batch();
        }
        if let Some(batch) = &mut self.batch {
            batch.period_start = batch.period_start.max(period_start);
            for part in [topic.as_bytes(), b" ", payload, b"\n"] {
                batch.lines.extend(part);
            }
        }
        self.bytes.raw_mqtt += packet_size(topic, payload.len());
        self.estimator.add_message(arrival, topic, payload.len());
    }

    /// Adds a frame as it is sent, given the watermark in its header.
    pub fn add_frame(&mut self, watermark: Time, sent: &[u8]) {
        self.frames += 1;
        self.frame_bytes += sent.len() as u64;
        self.bytes.weir += self.tariff.packet(sent.len());
        self.bytes.weir_billed += self.tariff.billed(sent.len());
        self.estimator.add_frame(watermark, sent);
    }

    pub fn finish(mut self) -> Cost {
        self.send_batch();
        Cost {
            frames: self.frames,
            frame_bytes: self.frame_bytes,
            bytes: self.bytes,
            estimate: self.estimator.finish(),
            links: self.links,
        }
    }

    fn send_batch(&mut self) {
        if let Some(batch) = &mut self.batch
            && !batch.lines.is_empty()
        {
            let size = miniz_oxide::deflate::compress_to_vec(&batch.lines, DEFLATE_LEVEL).len();
            self.bytes.compressed_batches += self.tariff.packet(size);
            self.estimator.add_batch(batch.period_start, size);
            batch.lines.clear();
        }
    }
}

impl Cost {
    pub fn megabytes_a_month(&self) -> ByTransport<f64> {
        ByTransport {
            raw_mqtt: self.estimate.raw.megabytes(),
            compressed_batches: self.estimate.batches.megabytes(),
            weir: self.estimate.weir.megabytes(),
            weir_billed: self.estimate.weir.megabytes(),
        }
    }

    pub fn monthly_breakdown(&self) -> MonthlyBreakdown {
        MonthlyBreakdown::of(self.estimate.weir)
    }

    pub fn link_months(&self) -> LinkMonths {
        let month = |monthly: Monthly, link: Link| LinkMonth {
            total: monthly.megabytes(),
            parts: MonthlyBreakdown::of(monthly),
            keep_alive: span(link.keep_alive),
        };
        LinkMonths {
            mqtt: month(self.estimate.over_mqtt, self.links.mqtt),
            udp: month(self.estimate.over_udp, self.links.udp),
        }
    }

    pub fn month_basis(&self) -> MonthBasis {
        let link = self.links.chosen();
        MonthBasis {
            covered_seconds: self.estimate.covered as f64 / SECOND as f64,
            left_out_seconds: self.estimate.left_out as f64 / SECOND as f64,
            keep_alive: span(link.keep_alive),
            transport: link.transport,
            send_every: link.send_every.map(span),
        }
    }
}

fn span(length: Duration) -> Span {
    Span::from_nanos(time::to_nanos(length))
}

impl MonthlyBreakdown {
    fn of(monthly: Monthly) -> Self {
        Self {
            frames: megabytes(monthly.data),
            keep_alives: megabytes(monthly.keep_alives),
            reports: megabytes(monthly.reports),
        }
    }
}

impl ByTransport<f64> {
    /// Returns how many times smaller a bill of `megabytes` is than the bill for raw MQTT.
    pub fn saving(&self, megabytes: f64) -> f64 {
        self.raw_mqtt / megabytes
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::MINUTE;

    use super::*;
    use crate::test_data::{START, policy};

    /// Returns the cost of the same message every second, and a frame of 40 bytes every minute.
    fn steady_cost(minutes: i64, with_batches: bool) -> Cost {
        let policy = Policy::from_toml(&policy("")).unwrap();
        let mut meter = CostMeter::new("local", &policy, Links::default());
        if with_batches {
            meter = meter.with_batches();
        }
        for minute in 0..minutes {
            let start = START + minute * MINUTE;
            for second in 0..60 {
                meter.add_message(start + second * SECOND, "tank/a", b"{\"level\":1}");
            }
            meter.add_frame(start + MINUTE, &[0; 40]);
        }
        meter.finish()
    }

    #[test]
    fn bytes_add_up_and_billing_adds_overhead() {
        let Cost { frames, bytes, .. } = steady_cost(10, false);
        assert_eq!(frames, 10);
        assert_eq!(bytes.raw_mqtt, 600 * packet_size("tank/a", 11));
        assert_eq!(bytes.weir, 10 * Tariff::new("local", "tank").packet(40));
        assert!(bytes.weir_billed > bytes.weir);
        assert_eq!(bytes.compressed_batches, 0);
    }

    #[test]
    fn each_period_is_one_compressed_batch() {
        let one = steady_cost(1, true).bytes;
        assert!(0 < one.compressed_batches && one.compressed_batches < one.raw_mqtt);
        assert_eq!(steady_cost(3, true).bytes.compressed_batches, 3 * one.compressed_batches);
    }

    #[test]
    fn a_month_does_not_depend_on_the_length_of_a_steady_file() {
        let short = steady_cost(10, false);
        let long = steady_cost(100, false);
        assert_eq!(short.month_basis().covered_seconds, 600.0);
        assert_eq!(short.monthly_breakdown().frames, long.monthly_breakdown().frames);
        let month = long.megabytes_a_month();
        assert_eq!(month.raw_mqtt, short.megabytes_a_month().raw_mqtt);
        assert!(month.saving(month.weir) > 10.0);
    }
}
