//! Generates the raw readings of a water utility: the streams `pump` and `level`, and the static table `sites`.

use std::ops::Range;

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, MINUTE, SECOND, Time};

use crate::support::stream::{MeasureKind, Row, TestMeasure, TestStream};

/// The columns of `sites`, and its rows. The last site has no readings.
pub const SITE_COLUMNS: [&str; 3] = ["site", "town", "max_flow"];
pub const SITES: [[&str; 3]; 3] =
    [["hilltop", "Leeds", "25"], ["valley", "York", "18.5"], ["quarry", "Hull", "40"]];

/// How a device's rows are spaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Regular,
    /// Each row is off its regular time by up to a fifth of the spacing.
    Jittered,
    /// Single rows and longer runs of them are left out.
    Gappy,
    /// Regular, but some rows arrive after their period was sent.
    Late,
}

impl Pace {
    pub const ALL: [Self; 4] = [Self::Regular, Self::Jittered, Self::Gappy, Self::Late];

    fn times(self, spans: &[Range<Time>], spacing: i64, random: &mut Rng) -> Vec<Time> {
        let mut times = Vec::new();
        for span in spans {
            let mut time = span.start;
            while time < span.end {
                let delay = if self == Self::Jittered { random.i64(0..spacing / 5 / MILLISECOND) } else { 0 };
                times.push(time + delay * MILLISECOND);
                time += match (self, random.u8(..24)) {
                    (Self::Gappy, 0) => spacing * random.i64(3..9),
                    (Self::Gappy, 1..4) => spacing * 2,
                    _ => spacing,
                };
            }
        }
        times
    }
}

pub struct Utility {
    pub pace: Pace,
    /// The `device` of each row is its site and its device, with a slash between them.
    pub streams: [TestStream; 2],
    pub now: Time,
}

fn time(text: &str) -> Time {
    format!("{text}:00Z").parse::<jiff::Timestamp>().unwrap().as_nanosecond().try_into().unwrap()
}

fn spans(ends: &[[&str; 2]]) -> Vec<Range<Time>> {
    ends.iter().map(|[start, end]| time(start)..time(end)).collect()
}

impl Utility {
    /// Returns a few hundred rows, from the twelve minutes around the end of 2026 in UTC. The period is three minutes.
    pub fn around_new_year(pace: Pace, random: &mut Rng) -> Self {
        let spans = spans(&[["2026-12-31T23:54", "2027-01-01T00:06"]]);
        let mut streams = [
            pump(3 * MINUTE, random, |random| pace.times(&spans, 10 * SECOND, random)),
            level(3 * MINUTE, random, |random| pace.times(&spans, 25 * SECOND, random)),
        ];
        if pace == Pace::Late {
            streams.iter_mut().for_each(|stream| delay_some_rows(stream, random));
        }
        Self { pace, streams, now: time("2027-01-01T12:00") }
    }

    /// Returns stretches of readings from the last weeks of 2026, with a period of 15 minutes. Pumps report every ten
    /// seconds, and tanks every five minutes.
    pub fn in_december(random: &mut Rng) -> Self {
        let pace = Pace::Regular;
        let of_pumps = spans(&[
            ["2026-11-29T11:45", "2026-11-29T12:15"],
            ["2026-12-26T23:30", "2026-12-27T00:30"],
            ["2026-12-28T11:45", "2026-12-28T12:45"],
        ]);
        let of_tanks = spans(&[
            ["2026-12-14T21:00", "2026-12-15T05:00"],
            ["2026-12-21T21:00", "2026-12-22T05:00"],
            ["2026-12-26T22:00", "2026-12-27T10:10"],
            ["2026-12-27T10:45", "2026-12-28T14:00"],
        ]);
        let streams = [
            pump(15 * MINUTE, random, |random| pace.times(&of_pumps, 10 * SECOND, random)),
            level(15 * MINUTE, random, |random| pace.times(&of_tanks, 5 * MINUTE, random)),
        ];
        Self { pace, streams, now: time("2026-12-29T12:00") }
    }
}

fn delay_some_rows(stream: &mut TestStream, random: &mut Rng) {
    for row in stream.rows.iter_mut().filter(|_| random.u8(..12) == 0) {
        row.arrival += 2 * stream.period;
    }
    stream.rows.sort_by_key(|row| row.arrival);
}

fn gauge(name: &str, tolerance: &str) -> TestMeasure {
    TestMeasure::new(name, MeasureKind::Gauge, Some(tolerance))
}

fn hundredths(number: i32) -> Option<String> {
    Some(format!("{:.2}", f64::from(number) / 100.0))
}

/// Each site has a gateway of its own.
fn row(site: &str, device: &str, time: Time, cells: Vec<Option<String>>) -> Row {
    Row { gateway: format!("{site}-gw"), device: format!("{site}/{device}"), time, arrival: time, cells }
}

fn stream(name: &str, period: i64, measures: Vec<TestMeasure>, mut rows: Vec<Row>) -> TestStream {
    rows.sort_by_key(|row| row.arrival);
    TestStream { name: name.into(), period, measures, rows }
}

/// Returns pumps that run and stop in turn. Some rows lack `flow`, `pressure` or `state`.
fn pump(period: i64, random: &mut Rng, times: impl Fn(&mut Rng) -> Vec<Time>) -> TestStream {
    let mut rows = Vec::new();
    for (site, device) in [("hilltop", "p1"), ("hilltop", "p2"), ("valley", "p1")] {
        let (mut is_running, mut rows_left) = (true, random.u32(10..25));
        let (mut usual_flow, mut pressure, mut total) = (random.i32(1500..3000), 400, 50_000);
        for time in times(random) {
            if rows_left == 0 {
                is_running = !is_running;
                rows_left = if is_running { random.u32(10..25) } else { random.u32(3..10) };
                usual_flow = random.i32(1500..3000);
            }
            rows_left -= 1;
            usual_flow += random.i32(-25..=25);
            pressure += random.i32(-6..=6);
            let flow = if is_running { usual_flow + random.i32(-50..=50) } else { 0 };
            total += flow / 100;
            let cells = vec![
                hundredths(flow).filter(|_| random.u8(..25) > 0),
                hundredths(pressure).filter(|_| random.u8(..4) > 0),
                hundredths(flow / 2 + random.i32(0..40)),
                Some(if is_running { "running" } else { "stopped" }.into()).filter(|_| random.u8(..30) > 0),
                hundredths(total),
            ];
            rows.push(row(site, device, time, cells));
        }
    }
    let measures = vec![
        gauge("flow", "1"),
        gauge("pressure", "0.1"),
        gauge("current", "0.5"),
        TestMeasure::new("state", MeasureKind::State, None),
        TestMeasure::new("total_m3", MeasureKind::Counter, Some("1")),
    ];
    stream("pump", period, measures, rows)
}

/// Returns tanks whose readings wander. Some rows lack `outflow`.
fn level(period: i64, random: &mut Rng, times: impl Fn(&mut Rng) -> Vec<Time>) -> TestStream {
    let mut rows = Vec::new();
    for site in ["hilltop", "valley"] {
        let (mut level, mut outflow) = (random.i32(380..420), random.i32(1700..2300));
        for time in times(random) {
            level += random.i32(-8..=8);
            outflow += random.i32(-90..=90);
            let cells = vec![hundredths(level), hundredths(outflow).filter(|_| random.u8(..8) > 0)];
            rows.push(row(site, "tank", time, cells));
        }
    }
    stream("level", period, vec![gauge("level", "0.1"), gauge("outflow", "1")], rows)
}
