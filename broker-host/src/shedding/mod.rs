//! Load shedding: deciding which streams give way when the gateway is short of CPU time or memory.
//!
//! The `Shedder` takes time from the streams of low priority first, and then from the normal ones,
//! by giving each stream a `Throttle`. A throttled stream lags in its journal and loses nothing.
//! Messages are dropped only when a journal is about to overflow, by the intake's `Decimator`.
//!
//! The idea of shedding by what the data means is StreamShedder's, in Surdu's "Query optimization
//! in data stream processing", section 4.4.

mod decimator;
mod monitor;
mod notices;

use std::time::Duration;

pub(crate) use decimator::Decimator;
pub(crate) use monitor::{LoadDecision, LoadMonitor};
pub(crate) use notices::ShedNotices;
use weir_cdm::policy::Priority;

/// A stream always runs a little, so that it is seen to be alive.
const MIN_DUTY: f64 = 0.01;
/// A stream whose journal is this full is not throttled, because a full journal holds up every device.
const MAX_THROTTLED_FILL: f64 = 0.92;
/// Memory counts as short from when this fraction of its limit is in use.
const MEMORY_SHORT_ABOVE: f64 = 0.85;
/// Memory stays short until its use has fallen to this fraction of the limit.
const MEMORY_RECOVERED_AT: f64 = 0.75;
/// The memory limit is this many times the bytes of all open slices. A module holds up to some 4
/// bytes for each byte that its slice has in the journal, so slices take an eighth of the limit.
const MEMORY_PER_SLICE_BYTE: u64 = 32;
/// The shedder never asks for slices smaller than this.
const MIN_SLICE_BYTES: u64 = 256 << 10;

/// The limits past which the gateway sheds load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadLimits {
    /// In cores.
    pub cpu: Option<f64>,
    /// In resident bytes.
    pub memory: Option<u64>,
    /// How far a stream may be behind its journal. Streams of lower priority give way to keep it so.
    pub lag: Duration,
}

impl Default for LoadLimits {
    fn default() -> Self {
        Self { cpu: None, memory: None, lag: Duration::from_secs(10) }
    }
}

impl LoadLimits {
    /// Returns these limits, lowered to 90% of a cgroup's where that is less. The margin is there
    /// because the kernel stalls or kills a process that passes its cgroup's limits.
    pub(crate) fn within(self, cpu: Option<f64>, memory: Option<u64>) -> Self {
        Self {
            cpu: self.cpu.into_iter().chain(cpu.map(|cores| 0.9 * cores)).reduce(f64::min),
            memory: self.memory.into_iter().chain(memory.map(|bytes| bytes / 10 * 9)).min(),
            lag: self.lag,
        }
    }
}

/// What the process has used lately.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// In cores.
    pub cpu: f64,
    /// In resident bytes.
    pub memory: u64,
}

/// How well one stream keeps up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamLoad {
    pub priority: Priority,
    /// How long the oldest message that the worker has not read may have waited.
    pub lag: Duration,
    /// The fraction of the journal's capacity that is not merged yet.
    pub fill: f64,
}

/// How much time and memory a stream's worker may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Throttle {
    /// The fraction of the time that the worker may work.
    pub duty: f64,
    /// A slice is cut early once it has this many bytes in the journal.
    pub max_slice_bytes: u64,
    /// Whether the worker starts a new instance of its module after each cut, to give memory back.
    pub frees_memory: bool,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { duty: 1.0, max_slice_bytes: u64::MAX, frees_memory: false }
    }
}

/// A feedback controller of the duty of low and of normal streams. Critical ones are never slowed.
///
/// It acts on *pressure*: a measurement divided by its limit, so that more than 1 is too much.
#[derive(Debug)]
struct Shedder {
    low_duty: f64,
    normal_duty: f64,
    is_short_of_memory: bool,
}

impl Default for Shedder {
    fn default() -> Self {
        Self { low_duty: 1.0, normal_duty: 1.0, is_short_of_memory: false }
    }
}

impl Shedder {
    /// Takes one measurement, and returns a throttle for each of `streams`. Each call moves the
    /// duties by one step, so call it a few times a second while there is load.
    fn handle_load(&mut self, limits: LoadLimits, usage: Usage, streams: &[StreamLoad]) -> Vec<Throttle> {
        let memory_pressure = limits.memory.map_or(0.0, |limit| usage.memory as f64 / limit as f64);
        let threshold = if self.is_short_of_memory { MEMORY_RECOVERED_AT } else { MEMORY_SHORT_ABOVE };
        self.is_short_of_memory = memory_pressure > threshold;

        let cpu_pressure = limits.cpu.map_or(0.0, |limit| usage.cpu / limit);
        let on_low = cpu_pressure.max(lag_pressure(Priority::Low, limits, streams)).max(memory_pressure);
        let on_normal = cpu_pressure.max(lag_pressure(Priority::Normal, limits, streams));
        let has_low_stream = streams.iter().any(|stream| stream.priority == Priority::Low);
        // Normal streams give way only once the low ones have nothing left to give, and recover first.
        if on_normal > 1.0 && (self.low_duty <= MIN_DUTY || !has_low_stream) {
            self.low_duty = MIN_DUTY;
            self.normal_duty = lowered(self.normal_duty, on_normal);
        } else if on_low > 1.0 {
            self.low_duty = lowered(self.low_duty, on_low);
        }
        if self.normal_duty < 1.0 {
            self.normal_duty = raised(self.normal_duty, on_normal);
        } else {
            self.low_duty = raised(self.low_duty, on_low);
        }

        let max_slice_bytes = match limits.memory {
            Some(_) if self.is_short_of_memory => MIN_SLICE_BYTES,
            Some(limit) => (limit / MEMORY_PER_SLICE_BYTE / streams.len().max(1) as u64).max(MIN_SLICE_BYTES),
            None => u64::MAX,
        };
        let frees_memory = self.is_short_of_memory;
        streams
            .iter()
            .map(|stream| Throttle { duty: self.duty(stream), max_slice_bytes, frees_memory })
            .collect()
    }

    fn duty(&self, stream: &StreamLoad) -> f64 {
        match stream.priority {
            Priority::Low if stream.fill < MAX_THROTTLED_FILL => self.low_duty,
            Priority::Normal if stream.fill < MAX_THROTTLED_FILL => self.normal_duty,
            _ => 1.0,
        }
    }

    fn is_throttling(&self) -> bool {
        self.low_duty < 1.0 || self.normal_duty < 1.0
    }
}

/// Returns the pressure on streams of `priority` from the lag of those above them. It reaches 1 at
/// half of the limit, so that the limit itself is kept.
fn lag_pressure(priority: Priority, limits: LoadLimits, streams: &[StreamLoad]) -> f64 {
    let higher = streams.iter().filter(|stream| stream.priority > priority);
    higher.map(|stream| 2.0 * stream.lag.div_duration_f64(limits.lag)).fold(0.0, f64::max)
}

/// Returns the next duty under too much pressure. The higher the pressure, the larger the step.
fn lowered(duty: f64, pressure: f64) -> f64 {
    (duty / (pressure * pressure).clamp(1.1, 4.0)).max(MIN_DUTY)
}

/// Returns the next duty on the way back up. It rises slowly close to the limit, and not at all at it.
fn raised(duty: f64, pressure: f64) -> f64 {
    (duty * (0.95 / pressure).clamp(1.0, 1.5)).min(1.0)
}

#[cfg(test)]
mod tests;
