//! Generates simulated data sets for training the packed encoding. They cover what the recorded sets
//! lack, such as large fleets, irregular clocks and values with every digit of a double.

use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, SECOND, rfc3339};

use crate::Outcome;

/// The start of every data set: 2026-01-01T00:00:00Z.
const ORIGIN_SECONDS: i64 = 1_767_225_600;

/// The parameters of one data set.
struct Plan {
    name: &'static str,
    devices: usize,
    measures: usize,
    period_seconds: i64,
    periods: i64,
    /// The mean time between a device's rows.
    spacing_seconds: f64,
    clock: Clock,
    /// How many decimals are written. `None` writes all 17 digits of a double.
    decimals: Option<usize>,
    /// The size of a signal's movements, in tolerances.
    liveliness: f64,
}

/// How a device's rows are timed.
#[derive(Clone, Copy)]
enum Clock {
    /// Whole seconds, with a few rows lost.
    Steady,
    /// Milliseconds that scatter around a steady clock.
    Jittered,
    /// Each gap scatters.
    Drifting,
    /// Poisson arrivals.
    Random,
}

#[rustfmt::skip]
const PLANS: [Plan; 8] = [
    Plan { name: "fleet-sparse", devices: 400, measures: 3, period_seconds: 300, periods: 12, spacing_seconds: 600.0, clock: Clock::Random, decimals: Some(1), liveliness: 3.0 },
    Plan { name: "fleet-brief", devices: 600, measures: 2, period_seconds: 3600, periods: 2, spacing_seconds: 1200.0, clock: Clock::Steady, decimals: Some(2), liveliness: 2.0 },
    Plan { name: "fleet-jittered", devices: 200, measures: 4, period_seconds: 60, periods: 20, spacing_seconds: 20.0, clock: Clock::Jittered, decimals: Some(2), liveliness: 1.0 },
    Plan { name: "fleet-doubles", devices: 150, measures: 2, period_seconds: 60, periods: 30, spacing_seconds: 45.0, clock: Clock::Drifting, decimals: None, liveliness: 1.0 },
    Plan { name: "doubles", devices: 3, measures: 5, period_seconds: 60, periods: 80, spacing_seconds: 1.0, clock: Clock::Jittered, decimals: None, liveliness: 1.0 },
    Plan { name: "drifting", devices: 8, measures: 2, period_seconds: 300, periods: 80, spacing_seconds: 10.0, clock: Clock::Drifting, decimals: Some(1), liveliness: 0.4 },
    Plan { name: "lone", devices: 1, measures: 2, period_seconds: 300, periods: 600, spacing_seconds: 200.0, clock: Clock::Random, decimals: Some(1), liveliness: 2.0 },
    Plan { name: "quiet", devices: 4, measures: 2, period_seconds: 60, periods: 720, spacing_seconds: 10.0, clock: Clock::Steady, decimals: Some(1), liveliness: 0.01 },
];

/// Returns a number that is about normally distributed, with mean 0 and variance 1.
fn normal(random: &mut Rng) -> f64 {
    (0..4).map(|_| random.f64() - 0.5).sum::<f64>() * 3_f64.sqrt()
}

/// A random walk with momentum, noise and rare jumps. The mix of these depends on the measure.
struct Signal {
    level: f64,
    slope: f64,
    wander: f64,
    momentum: f64,
    noise: f64,
}

impl Signal {
    fn new(random: &mut Rng, measure: usize, liveliness: f64) -> Self {
        let size = liveliness * (0.5 + random.f64());
        let (wander, momentum, noise) =
            [(0.5, 0.0, 0.1), (0.1, 0.9, 0.0), (0.05, 0.0, 1.5), (0.1, 0.0, 0.2)][measure % 4];
        let level = 40.0 * (measure + 1) as f64 + 20.0 * normal(random);
        Self { level, slope: 0.0, wander: wander * size, momentum, noise: noise * size }
    }

    fn next(&mut self, random: &mut Rng) -> f64 {
        self.slope = self.momentum * self.slope + self.wander * normal(random);
        let jump = if random.u32(..150) == 0 { 30.0 * self.wander * normal(random) } else { 0.0 };
        self.level += self.slope + jump;
        self.level + self.noise * normal(random)
    }
}

fn tolerance(measure: usize) -> f64 {
    [0.5, 0.2, 2.0, 0.3, 7.0][measure % 5]
}

/// Returns the time and the CSV line of each row, in order of time.
fn rows(plan: &Plan, random: &mut Rng) -> Vec<(i64, String)> {
    let mut rows = Vec::new();
    for device in 0..plan.devices {
        let name =
            if plan.devices > 300 { format!("{:08x}", random.u32(..)) } else { format!("unit-{device:03}") };
        let mut signals: Vec<_> =
            (0..plan.measures).map(|measure| Signal::new(random, measure, plan.liveliness)).collect();
        let mut clock = random.f64() * plan.spacing_seconds;
        while clock < (plan.periods * plan.period_seconds) as f64 {
            let (seconds, gaps) = match plan.clock {
                Clock::Steady => (clock.floor(), if random.u32(..60) == 0 { 2.0 } else { 1.0 }),
                Clock::Jittered => (clock + 0.08 * random.f64(), 1.0),
                Clock::Drifting => (clock, 1.0 + 0.002 * normal(random)),
                Clock::Random => (clock, -(1.0 - random.f64()).ln()),
            };
            let time = ORIGIN_SECONDS * SECOND + (seconds * 1000.0) as i64 * MILLISECOND;
            let cells = signals.iter_mut().enumerate().map(|(measure, signal)| {
                let value = signal.next(random) * tolerance(measure);
                plan.decimals.map_or(value.to_string(), |decimals| format!("{value:.decimals$}"))
            });
            rows.push((time, format!("{},{name},{}\n", rfc3339(time), Vec::from_iter(cells).join(","))));
            clock += gaps * plan.spacing_seconds;
        }
    }
    rows.sort();
    rows
}

/// Writes `NAME.csv` and its policy `NAME.toml` into `folder`, for each plan.
pub fn write_all(folder: &Path, seed: u64) -> Outcome {
    const MEASURES: [&str; 5] = ["temperature", "humidity", "power", "level", "speed"];
    let mut random = Rng::with_seed(seed);
    std::fs::create_dir_all(folder)?;
    for plan in &PLANS {
        let measures = &MEASURES[..plan.measures];
        let mut policy = format!(
            "name = \"sim\"\ntopic = \"sdm/sim/{{device}}\"\nperiod = \"{}s\"\n",
            plan.period_seconds
        );
        for (index, measure) in measures.iter().enumerate() {
            writeln!(policy, "tolerance.{measure} = {}", tolerance(index))?;
        }
        let lines: String = rows(plan, &mut random).into_iter().map(|row| row.1).collect();
        let path = folder.join(plan.name);
        std::fs::write(path.with_extension("csv"), format!("time,device,{}\n{lines}", measures.join(",")))?;
        std::fs::write(path.with_extension("toml"), policy)?;
    }
    Ok(())
}
