//! Checks the aggregates of random counters, cut and delivered at random, against the reference model.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use fastrand::Rng;
use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::Resets;
use weir_cdm::time::{HOUR, MINUTE, SECOND, Time, floor, rfc3339};
use weir_query::{Cell, Number};

use super::meters::{Reading, Slice, frames, join_blocks, store, summed_up};
use crate::fixture::{answer, rows};
use crate::support::growth::{Step, steps};
use crate::support::memory::MemoryStore;
use crate::support::streams::START;

/// Returns the readings of a meter that dips, drops out, starts anew and wraps. Most end with no fall in
/// doubt.
fn history(random: &mut Rng, rollover: Option<i64>) -> Vec<Reading> {
    let range = rollover.unwrap_or(i64::MAX);
    let mut level = random.choice([0, 40, 900, 31_870]).unwrap() % range;
    let mut values = Vec::new();
    for _ in 0..random.usize(1..40) {
        let repeats = random.usize(1..4);
        match random.u8(..24) {
            0 | 1 => values.extend((0..repeats).map(|_| level - random.i64(0..=level / 50))),
            2 => values.extend(vec![0; repeats]),
            3 => values.extend(vec![random.i64(0..=level / 2); repeats]),
            4 => level = random.i64(0..3),
            5 => level = (level + random.i64(0..300)) % range,
            6..10 => {}
            _ => level = (level + random.i64(1..15)) % range,
        }
        values.push(level);
    }
    if random.u8(..4) > 0 {
        values.push(values.iter().max().unwrap() + 1);
    }
    let mut time = START + random.i64(0..60) * SECOND;
    let timed = values.into_iter().map(|value| {
        time += random.choice([1, 7, 20, 90]).unwrap() * SECOND;
        (time, value)
    });
    timed.collect()
}

/// Cuts readings into slices at random. With `late`, some readings are held back for the next slice.
fn cut_anywhere(random: &mut Rng, readings: &[Reading], late: bool) -> Vec<Slice> {
    let mut slices = vec![Slice { readings: Vec::new(), new_gateway: true }];
    let mut held = Vec::new();
    let cut_every = random.choice([2, 6, 100]).unwrap();
    for &reading in readings {
        if random.u8(..cut_every) == 0 {
            slices.push(Slice { readings: std::mem::take(&mut held), new_gateway: random.u8(..3) == 0 });
        }
        let is_late = late && random.u8(..8) == 0;
        if is_late { &mut held } else { &mut slices.last_mut().unwrap().readings }.push(reading);
    }
    slices.push(Slice { readings: held, new_gateway: false });
    slices
}

/// Checks the three aggregates in a window, with or without buckets. Returns whether every `increase` is exact.
fn check(
    store: &MemoryStore,
    truth: &[(Time, Step)],
    window: (Time, Time),
    bucket: Option<i64>,
    case: &str,
) -> bool {
    let key = bucket.map_or("device".into(), |width| format!("time_bucket('{}s', time)", width / SECOND));
    let from = rfc3339(window.0);
    let to = rfc3339(window.1);
    let sql = format!(
        "SELECT {key}, increase(n), falls(n), resets(n) FROM s WHERE time >= '{from}' AND time < '{to}' GROUP BY 1"
    );
    let mut expected: BTreeMap<String, [BigDecimal; 3]> = BTreeMap::new();
    for (time, step) in truth.iter().filter(|(time, _)| (window.0..window.1).contains(time)) {
        let sums =
            expected.entry(bucket.map_or("d".into(), |width| rfc3339(floor(*time, width)))).or_default();
        sums[0] += &step.growth;
        sums[1] += u8::from(step.fell);
        sums[2] += u8::from(step.reset);
    }
    let answer = answer(store, &sql);
    let mut exact = true;
    for (key, sums) in expected {
        let row = answer.rows.iter().find(|row| row[0] == Cell::Text(key.clone())).expect(case);
        for (cell, sum) in row[1..].iter().zip(&sums) {
            let Cell::Number(bounds) = cell else { panic!("{case}") };
            let sum: Option<Number> = sum.to_string().parse().ok();
            assert!(
                (&bounds.low..=&bounds.high).contains(&&sum),
                "{key}: {row:?} misses {sums:?}\n{sql}\n{case}"
            );
        }
        exact &= row[1].width() == Some(Number::ZERO);
    }
    exact
}

/// A generated meter, and the frames in which it is delivered.
struct Case {
    settings: String,
    detail: &'static str,
    resets: Resets,
    /// The readings that the frames hold.
    readings: Vec<Reading>,
    truth: Vec<(Time, Step)>,
    frames: Vec<(Catalogue, Frame)>,
    /// Some readings come after later ones.
    late: bool,
    /// The relay does not split its blocks at falls.
    joined: bool,
    /// Some frames never arrive.
    lossy: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    /// One gateway gets the readings in their order, and all its frames arrive.
    Orderly,
    Any,
}

const RAW: &str = "detail = 'raw'";
const LOSSLESS: &str = "";

impl Case {
    fn generate(random: &mut Rng, delivery: Delivery) -> Self {
        let rollover = random.choice([None, None, Some(1_000)]).unwrap();
        let resets = random.choice([Resets::Auto, Resets::Auto, Resets::Always, Resets::Never]).unwrap();
        let details =
            [RAW, LOSSLESS, "tolerance.n = 8", "tolerance.n = 8\ndetail = 'exact'", "detail = 'totals'"];
        let detail = random.choice(details).unwrap();
        let settings = format!(
            "{detail}\nperiod = '{}'\ncounters.n = {{ {} }}\nresets.n = '{}'",
            random.choice(["10s", "1m", "5m"]).unwrap(),
            rollover.map(|range| format!("rollover = {range}")).unwrap_or_default(),
            format!("{resets:?}").to_lowercase(),
        );
        let [late, joined, lossy] = [3, 3, 4].map(|odds| random.u8(..odds) == 0);
        let [late, lossy] = [late, lossy].map(|fault| fault && delivery == Delivery::Any);
        let history = history(random, rollover);
        let mut slices = cut_anywhere(random, &history, late);
        if delivery == Delivery::Orderly {
            slices.iter_mut().for_each(|slice| slice.new_gateway = false);
        }
        let mut delivered = Vec::new();
        let mut readings = Vec::new();
        for (slice, (catalogue, mut frame)) in slices.iter().zip(frames(&settings, &slices)) {
            if lossy && !slice.readings.contains(&history[history.len() - 1]) && random.u8(..4) == 0 {
                continue;
            }
            if joined {
                join_blocks(&mut frame);
            }
            delivered.push((catalogue, frame));
            readings.extend(&slice.readings);
        }
        random.shuffle(&mut delivered);
        readings.sort_unstable();
        let (times, values): (Vec<_>, Vec<_>) =
            readings.iter().map(|&(time, value): &Reading| (time, BigDecimal::from(value))).unzip();
        let truth = times.into_iter().zip(steps(&values, resets, rollover)).collect();
        Self { settings, detail, resets, readings, truth, frames: delivered, late, joined, lossy }
    }

    fn describe(&self) -> String {
        let Self { settings, late, joined, lossy, .. } = self;
        let in_seconds: Vec<_> =
            self.readings.iter().map(|(time, value)| ((time - START) / SECOND, value)).collect();
        format!("late {late}, joined {joined}, lossy {lossy}\n{settings}\n{in_seconds:?}")
    }

    /// Returns whether the readings leave no doubt about the growth.
    fn is_knowable(&self) -> bool {
        let ends_on_top =
            self.readings.iter().map(|reading| reading.1).max() == self.readings.last().map(|last| last.1);
        // A dip that a reset ends was never made up, so what the counter did during it stays in doubt.
        let has_open_dip =
            self.resets == Resets::Auto && climbs_in_a_dip_before_a_reset(&self.readings, &self.truth);
        ends_on_top && !has_open_dip && !self.lossy
    }
}

/// Returns the seeds to try, which `WEIR_SEED` and `WEIR_CASES` can change.
fn seeds() -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("WEIR_SEED", 0);
    first..first + number("WEIR_CASES", 400)
}

const ALL: (Time, Time) = (START, START + 24 * HOUR);

#[test]
fn the_result_does_not_depend_on_the_cuts() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let case = Case::generate(random, Delivery::Any);
        let Case { truth, detail, late, joined, .. } = &case;
        let sent = store(&case.settings, case.frames.clone());
        let aged = sent.clone().aged(Time::MAX);
        let rolled_up = aged.clone().rolled_up(10 * MINUTE, START + 20 * MINUTE).rolled_up(HOUR, Time::MAX);

        let end = truth[truth.len() - 1].0 + 1;
        for (name, store) in [("sent", &sent), ("aged", &aged), ("rolled up", &rolled_up)] {
            let text = format!("seed {seed}, {name}, {}", case.describe());
            let start = random.i64(START..end);
            let whole_is_exact = check(store, truth, ALL, None, &text);
            let parts_are_exact = [
                check(store, truth, ALL, Some(5 * MINUTE), &text),
                check(store, truth, (start, random.i64(start..=end)), None, &text),
                check(store, truth, (start, end), Some(45 * SECOND), &text),
            ];
            if !case.is_knowable() {
                continue;
            }
            let has_every_reading = name == "sent" && (*detail == RAW || *detail == LOSSLESS && !late);
            let hides_small_falls = name == "rolled up" && case.resets == Resets::Always;
            if has_every_reading || !late && !joined && !hides_small_falls {
                assert!(whole_is_exact, "{:?}\n{text}", rows(store, "SELECT increase(n) FROM s"));
                assert!(name == "rolled up" || parts_are_exact[0], "{text}");
            }
            if name == "sent" && *detail == RAW {
                assert_eq!(parts_are_exact, [true; 3], "{text}");
            }
        }
    }
}

#[test]
fn intervals_hold_over_roll_ups_that_only_add_the_tallies() {
    for seed in seeds() {
        // Such a roll-up may have kept no trace of a fall that is not in one gateway's unbroken tally.
        let case = Case::generate(&mut Rng::with_seed(seed), Delivery::Orderly);
        let summed = summed_up(&case.settings, case.frames.clone());
        for (name, store) in [("summed", summed.clone()), ("rolled up", summed.rolled_up(HOUR, Time::MAX))] {
            let text = format!("seed {seed}, {name}, {}", case.describe());
            check(&store, &case.truth, ALL, None, &text);
            check(&store, &case.truth, ALL, Some(HOUR), &text);
        }
    }
}

/// Returns whether the counter ever rises below its level and is then reset before it regains that level.
fn climbs_in_a_dip_before_a_reset(readings: &[Reading], truth: &[(Time, Step)]) -> bool {
    let mut level = readings[0].1;
    let mut has_climbed = false;
    for (pair, (_, step)) in readings.windows(2).zip(&truth[1..]) {
        let before = pair[0].1;
        let value = pair[1].1;
        if step.reset && has_climbed {
            return true;
        }
        if step.reset || value >= level {
            level = value;
            has_climbed = false;
        } else {
            has_climbed |= value > before;
        }
    }
    false
}
