//! Generates policies and streams from a seed, with the values and times that are hardest to get right.

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, MINUTE, SECOND, Time};

pub const MEASURES: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Debug)]
pub struct Row {
    pub device: String,
    pub time: Time,
    pub fields: Vec<(&'static str, String)>,
}

impl Row {
    /// Returns the row as a line for the harness's decoder.
    pub fn payload(&self) -> String {
        self.fields.iter().fold(self.time.to_string(), |line, (name, value)| format!("{line} {name}={value}"))
    }
}

/// The rows that arrive before a cut, and the cut.
pub struct Slice {
    pub rows: Vec<Row>,
    pub watermark: Time,
    pub periodic: bool,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Returns random policy settings in TOML, apart from the detail, the coarseness and the encoding.
pub fn settings(random: &mut Rng) -> String {
    let mut lines = vec![
        pick(random, &["", "", "max_gap = \"4s\""]).to_owned(),
        pick(random, &["", "", "time_step = \"1s\"", "time_step = \"1ns\""]).to_owned(),
    ];
    for measure in MEASURES {
        let tolerances =
            ["0", "0.5", "0.03", "2", "700", "1e-9", "1e295", "1%", "30%", "0.001%", "2% or 0.4"];
        let tolerance = pick(random, &tolerances);
        lines.push(format!("tolerance.{measure} = \"{tolerance}\""));
        match random.u8(..10) {
            0 | 1 => {
                lines.push(format!("thresholds.{measure} = [20, 0, 0.30000001, -3.5, 1e200]"));
                lines.extend(random.bool().then(|| format!("resolution.{measure} = \"25%\"")));
            }
            2 => lines.push(format!("counters.{measure} = {{}}")),
            3 => lines.push(format!("counters.{measure} = {{ rollover = 64 }}")),
            4 if ["0.5", "2", "700"].contains(&tolerance) => {
                lines.push(format!("resolution.{measure} = 0.1"))
            }
            5 | 6 => lines.push(format!("resolution.{measure} = \"{}\"", pick(random, &["10%", "50%"]))),
            _ => {}
        }
    }
    lines.join("\n") + "\n"
}

/// One series' source of values.
struct Signal {
    /// Which arm of [`Signal::next`] writes the values.
    style: u8,
    level: f64,
    /// The probability that a row has this series.
    presence: f64,
}

impl Signal {
    fn new(random: &mut Rng) -> Self {
        Self {
            style: random.u8(..16),
            level: pick(random, &[0.0, 20.0, -4.0, 1e6]),
            presence: pick(random, &[1.0, 1.0, 0.9, 0.2]),
        }
    }

    fn next(&mut self, random: &mut Rng) -> String {
        self.level += random.f64() - 0.5;
        let sign = pick(random, &["", "-"]);
        match self.style {
            0 => format!("{:.2}", self.level),
            1 => format!("{:.0}", self.level),
            2 => self.level.to_string(),
            3 => format!("{:.6}", 0.054711 + 0.327927 * self.level.round()),
            4 => "21.5".into(),
            5 => (u64::MAX - random.u64(..5000)).to_string(),
            6 => format!("{sign}{}e{}", random.u32(..1000), random.i32(-320..305)),
            7 => format!("{sign}{}e{}", random.u32(..100_000), random.i32(-9..3)),
            8 => format!("{sign}1.{:037}", random.u128(..10_u128.pow(37))),
            9 => (self.level.round() % 2.0 == 0.0).to_string(),
            10 => pick(random, &["idle", "idle", "idle", "run", "Störung", ""]).into(),
            11 => pick(random, &["true", "false", "0.75", "20", "off", "1e30"]).into(),
            12 => pick(random, &["0", "0", "0.3", "0.30000001", "0.300000010000001", "20", "-3.5", "1e-30"])
                .into(),
            13 => format!("{:.3}", self.level + 40.0 * random.f64()),
            14 => ((self.level * 3.0).round() / f64::from(random.u8(3..5))).to_string(),
            _ => format!("{:.0}", self.level.abs() * 9.0 % 64.0),
        }
    }
}

/// A simulated device.
struct Device {
    name: String,
    /// The time of its next row, before jitter.
    clock: Time,
    spacing_nanos: i64,
    jitter_nanos: i64,
    signals: [Signal; MEASURES.len()],
}

/// Returns up to four slices of a minute each, from up to three devices. Each slice runs a little past its
/// watermark, and the last cut is not periodic, so that nothing stays held back.
pub fn slices(random: &mut Rng) -> Vec<Slice> {
    let origin = pick(random, &[0, -3 * MINUTE, 29_000_000 * MINUTE]);
    let mut devices: Vec<_> = (0..random.u8(1..4))
        .map(|device| {
            let spacing_nanos =
                pick(random, &[SECOND, 900 * MILLISECOND, 5 * SECOND, 25 * SECOND, 200 * SECOND]);
            let jitter_nanos =
                pick(random, &[1, 1, 2 * MILLISECOND, 20 * MILLISECOND, 3 * SECOND, 90 * SECOND]);
            let signals = MEASURES.map(|_| Signal::new(random));
            Device { name: format!("unit-{device}"), clock: origin, spacing_nanos, jitter_nanos, signals }
        })
        .collect();
    let count = random.i64(1..5);
    let slices = (1..=count).map(|index| {
        let watermark = origin + index * MINUTE;
        let mut rows = Vec::new();
        for Device { name, clock, spacing_nanos, jitter_nanos, signals } in &mut devices {
            while *clock < watermark + 6 * SECOND {
                let mut fields = Vec::new();
                for (measure, signal) in MEASURES.into_iter().zip(signals.iter_mut()) {
                    if random.f64() < signal.presence {
                        fields.push((measure, signal.next(random)));
                    }
                }
                let delay_nanos =
                    if *jitter_nanos == 2 * MILLISECOND { 30 * MILLISECOND * random.i64(0..4) } else { 0 };
                rows.push(Row {
                    device: name.clone(),
                    time: *clock + delay_nanos - random.i64(0..*jitter_nanos),
                    fields,
                });
                *clock += *spacing_nanos * pick(random, &[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 6]);
            }
        }
        Slice { rows, watermark, periodic: index < count && random.u8(..4) > 0 }
    });
    slices.collect()
}
