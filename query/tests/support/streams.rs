//! Generates random streams with the cases that are hard for the engine: extreme numbers, missing and late
//! readings, equal times, long pauses, and counters that are reset. It also generates calm streams, whose long
//! items leave most rows without a stored time.

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, SECOND, Time};

use super::stream::{MeasureKind, Row, TestMeasure, TestStream};

/// 2024-05-01T00:00:00Z.
pub const START: Time = 1_714_521_600 * SECOND;
const PERIOD: i64 = 10 * SECOND;
const PERIODS: i64 = 8;
const STATES: [&str; 4] = ["idle", "running", "run-down", "fault"];
const EXTREMES: [&str; 8] = ["0", "1e300", "-1e300", "1e-300", "-2.5e-300", "7", "-0.125", "3e150"];

pub fn generate(random: &mut Rng) -> TestStream {
    let with_threshold =
        |threshold: &str, measure| TestMeasure { threshold: Some(threshold.into()), ..measure };
    let measures = vec![
        with_threshold("1", TestMeasure::new("walk", MeasureKind::Gauge, Some("0.5"))),
        with_threshold("50", TestMeasure::new("float", MeasureKind::Gauge, Some("2"))),
        TestMeasure::new("sparse", MeasureKind::Gauge, Some("5% or 0.2")),
        TestMeasure::new("wild", MeasureKind::Gauge, [None, Some("1%"), Some("1")][random.usize(..3)]),
        TestMeasure::new("long", MeasureKind::Gauge, Some("3")),
        TestMeasure::new("energy", MeasureKind::Counter, Some("15")),
        TestMeasure::new("valve", MeasureKind::Flag, None),
        TestMeasure::new("mode", MeasureKind::State, None),
    ];
    let lateness = [0.0, 0.0, 0.1][random.usize(..3)];
    let mut rows = Vec::new();
    for (gateway, device) in [("north", "a"), ("north", "b"), ("south", "a")] {
        rows.extend(device_rows(random, gateway, device, lateness));
    }
    rows.sort_by_key(|row| row.arrival);
    TestStream { name: "plant".into(), period: PERIOD, measures, rows }
}

/// Returns one device's rows. `lateness` is the chance that a row arrives late.
fn device_rows(random: &mut Rng, gateway: &str, device: &str, lateness: f64) -> Vec<Row> {
    let tick = [1, 250, 500][random.usize(..3)];
    let presence = [0.1, 0.5][random.usize(..2)];
    let mut time = START + random.i64(0..3) * SECOND;
    let mut rows = Vec::new();
    let mut walk = random.i32(-150..150);
    let mut float = 48.0 + 4.0 * random.f64();
    let mut energy = 300;
    let mut valve = false;
    let mut mode = STATES[0];
    while time < START + PERIODS * PERIOD {
        let late = !rows.is_empty() && random.f64() < lateness;
        walk += random.i32(-25..=25);
        float += 2.0 * (random.f64() - 0.5);
        valve ^= random.u8(..8) == 0;
        if random.u8(..6) == 0 {
            mode = STATES[random.usize(..STATES.len())];
        }
        if !late {
            energy = if energy > 400 && random.u8(..25) == 0 {
                random.i32(0..3)
            } else {
                energy + random.i32(0..12)
            };
        }
        let often = |random: &mut Rng, chance: f64, text: String| {
            (rows.is_empty() || random.f64() < chance).then_some(text)
        };
        let sparse = random.i32(-3..40);
        let long = i64::MAX - random.i64(0..8);
        let wild = EXTREMES[random.usize(..EXTREMES.len())];
        let cells = vec![
            Some(format!("{walk}e-2")),
            often(random, 0.97, float.to_string()),
            often(random, presence, format!("{sparse}e-1")),
            often(random, 0.4, wild.into()),
            often(random, 0.9, long.to_string()),
            often(random, 0.9, energy.to_string()),
            often(random, 0.9, u8::from(valve).to_string()),
            often(random, 0.8, mode.into()),
        ];
        let delay = if late { random.i64(1..25_000) * MILLISECOND } else { 0 };
        rows.push(Row { gateway: gateway.into(), device: device.into(), time, arrival: time + delay, cells });
        let pause = match random.u8(..60) {
            0 => random.i64(5_000..25_000),
            1..8 => 0,
            _ => random.i64(300..1_300),
        };
        time += pause / tick * tick * MILLISECOND;
    }
    rows
}

/// How the rows of a calm stream are spaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Regular,
    /// Each row is a little off its regular time.
    Jittered,
    /// Regular, but single rows and longer runs of them are left out.
    Gappy,
    /// Rows come in bursts that share a time.
    SameTime,
    /// Regular, but some rows arrive after their period was sent.
    Late,
}

impl Pace {
    pub const ALL: [Self; 5] = [Self::Regular, Self::Jittered, Self::Gappy, Self::SameTime, Self::Late];

    /// Returns one device's times, in milliseconds after the start.
    fn times(self, random: &mut Rng) -> Vec<i64> {
        let spacing = [250, 333, 500, 1_000][random.usize(..4)];
        let wobble = if self == Self::Jittered { [1, 15, spacing][random.usize(..3)] } else { 0 };
        let mut times = Vec::new();
        let mut time = random.i64(0..2) * random.i64(0..3_000);
        while time + wobble < PERIODS * PERIOD / MILLISECOND {
            times.push(time + random.i64(0..=wobble));
            time += match (self, random.u8(..40)) {
                (Self::Gappy, 0) => spacing * random.i64(3..30),
                (Self::Gappy, 1..3) => spacing * 2,
                (Self::SameTime, 0..20) => 0,
                (Self::SameTime, _) => spacing * 2,
                _ => spacing,
            };
        }
        times
    }
}

/// Returns a stream whose readings seldom leave their tolerance.
pub fn calm(pace: Pace, random: &mut Rng) -> TestStream {
    let measures = vec![
        TestMeasure::new("level", MeasureKind::Gauge, Some("1")),
        TestMeasure::new("sparse", MeasureKind::Gauge, Some("2")),
        TestMeasure::new("energy", MeasureKind::Counter, Some("40")),
        TestMeasure::new("valve", MeasureKind::Flag, None),
        TestMeasure::new("mode", MeasureKind::State, None),
    ];
    let mut rows = Vec::new();
    for (gateway, device) in [("north", "a"), ("north", "b"), ("south", "a")] {
        let mut level = random.i32(-150..150);
        let mut energy = 300;
        let mut valve = false;
        let mut mode = STATES[0];
        for (index, millis) in pace.times(random).into_iter().enumerate() {
            level += random.i32(-20..=20);
            energy += random.i32(0..5);
            valve ^= random.u8(..40) == 0;
            if random.u8(..30) == 0 {
                mode = STATES[random.usize(..STATES.len())];
            }
            let sparse = random.i32(0..25);
            let cells = vec![
                Some(format!("{level}e-2")),
                (index == 0 || random.u8(..3) == 0).then(|| format!("{sparse}e-1")),
                Some(energy.to_string()),
                Some(u8::from(valve).to_string()),
                Some(mode.into()),
            ];
            let time = START + millis * MILLISECOND;
            let is_late = pace == Pace::Late && random.u8(..12) == 0;
            let arrival = if is_late { time + 2 * PERIOD } else { time };
            rows.push(Row { gateway: gateway.into(), device: device.into(), time, arrival, cells });
        }
    }
    rows.sort_by_key(|row| row.arrival);
    TestStream { name: "plant".into(), period: PERIOD, measures, rows }
}

/// Returns the stream with its time stretched to a period of this length, and moved so that its fourth period ends at
/// `middle`.
pub fn stretched(mut stream: TestStream, period: i64, middle: Time) -> TestStream {
    let factor = period / stream.period;
    let old_middle = START + 4 * stream.period;
    for row in &mut stream.rows {
        for time in [&mut row.time, &mut row.arrival] {
            *time = middle + (*time - old_middle) * factor;
        }
    }
    TestStream { period: stream.period * factor, ..stream }
}
