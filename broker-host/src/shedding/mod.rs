//! Giving way under load, by meaning (StreamShedder, in Surdu's "Query optimization in data stream
//! processing", section 4.4).
//!
//! The [`Shedder`] takes time from the streams of low priority, and then from the normal ones. They
//! lag in their journals and lose nothing. Only a journal about to overflow is thinned, by a [`Sieve`].

mod sieve;

pub use sieve::Sieve;
use weir_cdm::policy::Priority;
use weir_cdm::time::SECOND;

/// A stream always runs a little, so that it is seen to be alive.
const LEAST_DUTY: f64 = 0.01;
/// A stream whose journal is this full runs whatever the load: a full one holds up every device.
const MUST_RUN: f64 = 0.92;
/// Memory is short above this part of its limit, until it is below the second.
const MEMORY_SHORT: (f64, f64) = (0.85, 0.75);
/// A module holds up to some 4 bytes for each that its slice has in the journal.
const MEMORY_PER_SLICE_BYTE: u64 = 32;
const SMALLEST_SLICE: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadLimits {
    /// In cores.
    pub cpu: Option<f64>,
    /// Resident bytes.
    pub memory: Option<u64>,
    /// How far a stream may be behind before those of lower priority give way.
    pub lag: i64,
}

impl Default for LoadLimits {
    fn default() -> Self {
        Self { cpu: None, memory: None, lag: 10 * SECOND }
    }
}

impl LoadLimits {
    /// Under a cgroup's limits too, with a margin: the kernel stalls or kills whatever passes them.
    pub fn within(self, cpu: Option<f64>, memory: Option<u64>) -> Self {
        Self {
            cpu: self.cpu.into_iter().chain(cpu.map(|cores| 0.9 * cores)).reduce(f64::min),
            memory: self.memory.into_iter().chain(memory.map(|bytes| bytes / 10 * 9)).min(),
            lag: self.lag,
        }
    }
}

/// What the process used since the last look.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: f64,
    pub memory: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct StreamLoad {
    pub priority: Priority,
    pub lag: i64,
    /// The part of its journal that is not merged yet.
    pub fill: f64,
}

/// How a stream's worker is to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// The part of the time that it may work.
    pub duty: f64,
    /// In journal bytes.
    pub largest_slice: u64,
    /// It gives its module's memory back after each cut.
    pub lean: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { duty: 1.0, largest_slice: u64::MAX, lean: false }
    }
}

#[derive(Debug)]
pub struct Shedder {
    /// Of low and of normal streams.
    duties: [f64; 2],
    short_of_memory: bool,
}

impl Default for Shedder {
    fn default() -> Self {
        Self { duties: [1.0; 2], short_of_memory: false }
    }
}

impl Shedder {
    /// Call it a few times a second. Gives a pace for each stream.
    pub fn handle_load(&mut self, limits: LoadLimits, usage: Usage, streams: &[StreamLoad]) -> Vec<Pace> {
        let memory = limits.memory.map_or(0.0, |limit| usage.memory as f64 / limit as f64);
        self.short_of_memory = memory > if self.short_of_memory { MEMORY_SHORT.1 } else { MEMORY_SHORT.0 };
        let cpu = limits.cpu.map_or(0.0, |limit| usage.cpu / limit);
        // Others give way at half the limit, so that the limit itself is kept.
        let pressure_on = |class: usize| {
            let higher = streams.iter().filter(|stream| stream.priority as usize > class);
            let lag = higher.map(|stream| 2.0 * stream.lag as f64 / limits.lag as f64).fold(0.0, f64::max);
            cpu.max(lag).max(if class == 0 { memory } else { 0.0 })
        };
        let has = |class: usize| streams.iter().any(|stream| stream.priority as usize == class);
        let [low, normal] = &mut self.duties;
        let (on_low, on_normal) = (pressure_on(0), pressure_on(1));
        if on_normal > 1.0 && (*low <= LEAST_DUTY || !has(0)) {
            (*low, *normal) = (LEAST_DUTY, lowered(*normal, on_normal));
        } else if on_low > 1.0 {
            *low = lowered(*low, on_low);
        }
        if *normal < 1.0 {
            *normal = raised(*normal, on_normal);
        } else {
            *low = raised(*low, on_low);
        }
        let largest_slice = match limits.memory {
            Some(_) if self.short_of_memory => SMALLEST_SLICE,
            Some(limit) => (limit / MEMORY_PER_SLICE_BYTE / streams.len().max(1) as u64).max(SMALLEST_SLICE),
            None => u64::MAX,
        };
        let duty = |stream: &StreamLoad| {
            self.duties
                .get(stream.priority as usize)
                .copied()
                .filter(|_| stream.fill < MUST_RUN)
                .unwrap_or(1.0)
        };
        streams
            .iter()
            .map(|stream| Pace { duty: duty(stream), largest_slice, lean: self.short_of_memory })
            .collect()
    }
}

fn lowered(duty: f64, pressure: f64) -> f64 {
    (duty / (pressure * pressure).clamp(1.1, 4.0)).max(LEAST_DUTY)
}

/// Slowly when close to the limit, and not at all at it.
fn raised(duty: f64, pressure: f64) -> f64 {
    (duty * (0.95 / pressure).clamp(1.0, 1.5)).min(1.0)
}

#[cfg(test)]
mod tests;
