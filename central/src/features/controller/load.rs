//! How much a stream has to say, whatever it is steered to, as estimated from its frames.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_cdm::billing::Tariff;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Entry, Frame};
use weir_cdm::policy::Detail;
use weir_cdm::time::{HOUR, SECOND, Time};

use super::menu::Caps;
use super::{Site, Source, seconds};
use crate::api::GatewayState;

/// Items' bytes are taken to fall with this power of the tolerance. Each sample corrects what that gets wrong.
pub const ELASTICITY: f64 = 0.6;
/// Roughly what a packed frame takes without items, and each total in it.
pub const FRAME_BYTES: f64 = 25.0;
pub const TOTAL_BYTES: f64 = 7.0;
/// For a stream that has sent nothing but totals.
const GUESSED_ITEM_BYTES: f64 = 0.5;
const SAMPLE_FRAMES: u64 = 4;
const SHORTEST_SAMPLE: i64 = 20 * SECOND;
/// An estimate is the mean over this long, unless a sample is this many times off it.
const MEMORY: i64 = 6 * HOUR;
const JUMP: f64 = 2.5;

/// Running sums over a stream's stored frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// With acknowledgements, TLS and TCP/IP.
    pub billed: u64,
    frames: u64,
    series: u64,
    readings: u64,
    /// The frames' periods, in seconds.
    covered: f64,
    /// Of frames that have items: their bytes, their readings, and those times coarseness^-ELASTICITY.
    item_bytes: f64,
    item_readings: f64,
    fineness: f64,
    /// Where the first frame's period began, and the latest watermark.
    since: Time,
    until: Time,
}

impl Usage {
    pub fn add(&mut self, frame: &Frame, bytes: usize, tariff: &Tariff, now: Time) {
        let Frame { header, groups } = frame;
        let blocks = || groups.iter().flat_map(|group| &group.blocks);
        let readings: u64 = blocks().map(|block| u64::from(block.total.count)).sum();
        let period = groups.iter().map(|group| group.period.length).max().unwrap_or(0);
        // A gateway's clock may be far ahead, and be set right later.
        let watermark = header.watermark.min(now);
        if self.frames == 0 {
            self.since = watermark.saturating_sub(period);
        }
        self.until = self.until.max(watermark);
        self.billed += tariff.billed(bytes);
        self.frames += 1;
        self.series += blocks().map(|block| block.series).collect::<BTreeSet<_>>().len() as u64;
        self.readings += readings;
        self.covered += seconds(period);
        let names_series = header.additions.entries.iter().any(|entry| matches!(entry, Entry::Series { .. }));
        if !names_series && blocks().any(|block| block.detail != Detail::Totals) {
            self.item_bytes += (bytes as f64 - FRAME_BYTES - TOTAL_BYTES * blocks().count() as f64).max(0.0);
            self.item_readings += readings as f64;
            self.fineness += readings as f64
                * header.coarseness.map_or(1.0, Decimal::to_f64).clamp(1e-9, 1e9).powf(-ELASTICITY);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// In a frame.
    pub series: f64,
    /// A second.
    pub readings: f64,
    /// For each reading, at the policy's own tolerances.
    pub item_bytes: f64,
    /// A second, if most periods have none.
    pub sparse_frames: Option<f64>,
    /// It has not jumped in this round.
    pub is_steady: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gauge {
    pub load: Option<Load>,
    /// The time that the estimate is the mean of.
    age: i64,
    seen: Usage,
    /// When it last changed.
    read: Time,
}

impl Gauge {
    pub fn read(&mut self, site: &Site, source: &Source, now: Time) {
        self.load.iter_mut().for_each(|load| load.is_steady = true);
        let (policy, usage) = (&source.policy.0, source.usage);
        let report = site.report.streams.iter().find(|stream| stream.name == policy.name);
        // A backlog comes newest first, so until it is in, frames do not add up to the time that they span.
        let Some(report) = report.filter(|report| report.backlog_frames == 0 && !report.lagging) else {
            return;
        };
        let steering = site.record.steer.streams.get(&policy.name).cloned().unwrap_or_default();
        let period = steering.period.unwrap_or(policy.period).nanos();
        let from = if self.seen.frames == 0 { usage.since } else { self.seen.until };
        let (frames, elapsed) =
            (usage.frames.saturating_sub(self.seen.frames), usage.until.saturating_sub(from));
        let has_waited =
            now.saturating_sub(self.read) >= (SAMPLE_FRAMES as i64 * period).max(SHORTEST_SAMPLE);
        let is_enough =
            (frames >= SAMPLE_FRAMES && elapsed >= SHORTEST_SAMPLE) || elapsed >= HOUR || has_waited;
        if frames > 0 && elapsed > 0 && is_enough {
            let caps = Caps::new(source, &steering.ceilings);
            self.take(self.sample(usage, seconds(elapsed), policy.coarseness, &caps), elapsed);
            (self.seen, self.read) = (usage, now);
        } else if let Some(load) = &mut self.load
            && frames == 0
            && has_waited
            && report.idle
            && site.state == GatewayState::Online
            && load.readings > 1e-6
        {
            load.readings /= 2.0;
            (self.seen.until, self.read) = (self.seen.until.max(now - period), now);
        }
    }

    fn sample(&self, usage: Usage, elapsed: f64, own_coarseness: Option<Decimal>, caps: &Caps) -> Load {
        let count = |of: fn(&Usage) -> u64| of(&usage).saturating_sub(of(&self.seen)) as f64;
        let sum = |of: fn(&Usage) -> f64| of(&usage) - of(&self.seen);
        let (frames, item_readings) = (count(|usage| usage.frames), sum(|usage| usage.item_readings));
        let coarseness = (sum(|usage| usage.fineness) / item_readings).powf(-1.0 / ELASTICITY)
            / own_coarseness.map_or(1.0, Decimal::to_f64);
        let measured = sum(|usage| usage.item_bytes) / item_readings / caps.bytes(coarseness);
        Load {
            series: (count(|usage| usage.series) / frames).max(1.0),
            readings: count(|usage| usage.readings) / elapsed,
            item_bytes: if measured.is_finite() {
                measured
            } else {
                self.load.map_or(GUESSED_ITEM_BYTES, |load| load.item_bytes)
            },
            sparse_frames: (sum(|usage| usage.covered) < elapsed / 2.0).then_some(frames / elapsed),
            is_steady: false,
        }
    }

    fn take(&mut self, sample: Load, elapsed: i64) {
        let is_near = |load: &Load| (1.0 / JUMP..JUMP).contains(&(sample.readings / load.readings));
        let before = self.load.filter(is_near);
        self.age = before.map_or(0, |_| self.age.min(MEMORY)).saturating_add(elapsed);
        let weight = elapsed as f64 / self.age as f64;
        let mean =
            |of: fn(&Load) -> f64| of(&sample) * weight + before.as_ref().map_or(0.0, of) * (1.0 - weight);
        self.load = Some(Load {
            series: mean(|load| load.series),
            readings: mean(|load| load.readings),
            item_bytes: mean(|load| load.item_bytes),
            is_steady: before.is_some(),
            ..sample
        });
    }
}
