//! Suggests a measure's tolerance, the largest error that merging may add, from its sampled readings.
//!
//! A tolerance below the noise saves little, because the noise ends each merged item. So the noise of each series
//! is estimated from its second differences, which a trend does not affect, and by their median, which steps and
//! outliers do not. The tolerance starts just above that, within limits that keep it from hiding the signal.

use weir_cdm::decimal::Decimal;

use super::observed::MeasureSample;
use super::words;

/// A band this many standard deviations to each side holds 99% of normal noise.
const NOISE_DEVIATIONS: f64 = 2.5;
/// The median size of the second differences of normal noise, in standard deviations: 0.6745 × √6.
const MEDIAN_SECOND_DIFFERENCE: f64 = 1.652;
/// The second differences of white noise change sign 73% of the time, and those of a smooth signal seldom.
const MIN_NOISE_SIGN_CHANGES: f64 = 0.4;
/// No tolerance is above this fraction of the size of any of the measure's series.
const MAX_SHARE_OF_SIZE: f64 = 0.1;
/// The tolerance of a signal with no noise, as a fraction of its range.
const SMOOTH_SHARE_OF_RANGE: f64 = 0.01;
/// Series whose sizes differ by more than this factor may be different quantities.
const MAX_SIZE_RATIO: f64 = 3.0;
/// A tolerance is at most this many times what the quietest series needs.
const MAX_NOISE_RATIO: f64 = 5.0;
/// Whole numbers up to this are taken for codes, unless the measure is named as a quantity.
const MAX_SMALL_CODE: f64 = 16.0;

pub enum Advice {
    Tolerance(Decimal),
    /// The measure only grows, apart from resets.
    Counter,
    /// The measure should stay lossless, for this reason.
    Lossless(&'static str),
}

pub fn advise(name: &str, measure: &MeasureSample) -> Advice {
    let all: Vec<_> = measure.series.values().map(Vec::as_slice).collect();
    let moving: Vec<_> = all.iter().copied().filter(|series| steps(series).any(|step| step != 0.0)).collect();
    let is_whole = measure.exponent == 0;
    if words::is_identity_name(name)
        || (is_whole && words::is_code_name(name))
        || words::is_time_key(name) && size_of(&all) > 1e9
    {
        return Advice::Lossless("an id, a code or a time");
    }
    if is_counter(name, &all) {
        return Advice::Counter;
    }
    if measure.has_flags || measure.has_texts() {
        return Advice::Lossless("not always a number");
    }
    if moving.is_empty() {
        return Advice::Lossless("with no change to judge by");
    }
    let size = size_of(&all);
    if is_whole && (size <= 1.0 || (size <= MAX_SMALL_CODE && !words::is_quantity(name))) {
        return Advice::Lossless("a flag or a code");
    }
    let resolution = Decimal::new(1, measure.exponent).to_f64();
    let wanted = sorted(moving.iter().filter_map(|series| wanted_by(series, resolution)));
    let sizes = sorted(all.iter().map(|series| size_of(&[series])).filter(|&size| size > 0.0));
    let (Some(&quietest), Some(&smallest)) = (wanted.first(), sizes.first()) else {
        return Advice::Lossless("with too few changes to tell noise from signal");
    };
    let amount = if size > MAX_SIZE_RATIO * smallest {
        quietest
    } else {
        wanted[(wanted.len() - 1) / 2].min(MAX_NOISE_RATIO * quietest)
    };
    let smallest_step =
        moving.iter().flat_map(|series| steps(series)).map(f64::abs).filter(|&step| step > 0.0);
    let smallest_step = trimmed(smallest_step.fold(f64::INFINITY, f64::min));
    let limit = MAX_SHARE_OF_SIZE * smallest;
    match round_up(amount).zip(round_down(limit)).map(|(round, limit)| round.min(limit)) {
        // A band is two tolerances wide, and a narrower one than the smallest step would merge nothing.
        Some(tolerance) if smallest_step <= limit.min(2.0 * tolerance.to_f64()) => {
            Advice::Tolerance(tolerance)
        }
        _ => Advice::Lossless("in steps too large to be noise"),
    }
}

/// Returns whether every series only grows, apart from a few falls to near zero, and there is enough evidence.
fn is_counter(name: &str, all: &[&[f64]]) -> bool {
    let pairs = || all.iter().flat_map(|series| series.windows(2));
    let rises = pairs().filter(|pair| pair[1] > pair[0]).count();
    let falls = pairs().filter(|pair| pair[1] < pair[0]).count();
    let only_resets = pairs().all(|pair| pair[1] >= pair[0] || pair[1] <= pair[0] / 2.0);
    let min_rises = if words::is_counter_name(name) { 0 } else { 5 };
    let is_positive = all.iter().flat_map(|series| *series).all(|&value| value >= 0.0);
    rises >= min_rises && falls * 10 <= rises && only_resets && is_positive
}

/// Returns the tolerance that suits one series, or `None` if it changes too seldom to show any noise.
fn wanted_by(series: &[f64], resolution: f64) -> Option<f64> {
    let changes: Vec<_> = steps(series).collect();
    // A machine that is off, or a value that is held, says nothing about the noise while it runs.
    let in_motion = changes.windows(2).filter(|pair| pair[0] != 0.0 && pair[1] != 0.0);
    let bends: Vec<_> = in_motion.map(|pair| trimmed_difference(pair[1], pair[0])).collect();
    let values = sorted(series.iter().copied());
    let half_range = (values[values.len() - 1] - values[0]) / 2.0;
    if bends.len() < 2 || bends.len() * 10 < changes.len() {
        // The last digit of a coarse reading goes back and forth.
        let has_step = |sign: f64| changes.iter().any(|&step| trimmed(step * sign) == trimmed(resolution));
        return (has_step(1.0) && has_step(-1.0)).then_some(resolution.min(half_range));
    }
    let sign_changes = bends.windows(2).filter(|pair| pair[0] * pair[1] < 0.0).count();
    let amount = if sign_changes as f64 >= MIN_NOISE_SIGN_CHANGES * (bends.len() - 1) as f64 {
        let sizes = sorted(bends.iter().map(|bend| bend.abs()));
        NOISE_DEVIATIONS * sizes[sizes.len() / 2] / MEDIAN_SECOND_DIFFERENCE
    } else {
        let outliers = values.len() / 20;
        SMOOTH_SHARE_OF_RANGE * (values[values.len() - 1 - outliers] - values[outliers])
    };
    Some(amount.max(resolution).min(half_range))
}

fn steps(series: &[f64]) -> impl Iterator<Item = f64> {
    series.windows(2).map(|pair| pair[1] - pair[0])
}

/// Returns the largest size of any series, where a series' size is the 90th percentile of its absolute values
/// other than zero.
fn size_of(all: &[&[f64]]) -> f64 {
    let size = |series: &&[f64]| {
        let sizes = sorted(series.iter().map(|value| value.abs()).filter(|&size| size > 0.0));
        sizes.get(sizes.len() * 9 / 10).copied().unwrap_or(0.0)
    };
    all.iter().map(size).fold(0.0, f64::max)
}

fn sorted(numbers: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}

/// Rounds to six significant digits, which removes the error of subtracting binary floats.
pub fn trimmed(number: f64) -> f64 {
    format!("{number:.5e}").parse().unwrap_or(number)
}

/// Returns `a - b`, or 0 if they differ only by the error of binary floats.
fn trimmed_difference(a: f64, b: f64) -> f64 {
    if (a - b).abs() <= 1e-6 * a.abs() { 0.0 } else { a - b }
}

/// Returns the amount, and the round numbers from the power of ten below it to the one above. Returns `None` for
/// zero and for extreme sizes.
fn round_numbers_near(amount: f64) -> Option<(Decimal, [Decimal; 4])> {
    let amount = Decimal::from_f64(trimmed(amount)).filter(|_| (1e-12..1e15).contains(&amount))?;
    let exponent = amount.magnitude()? - 1;
    Some((amount, [1, 2, 5, 10].map(|digit| Decimal::new(digit, exponent))))
}

fn round_up(amount: f64) -> Option<Decimal> {
    let (amount, rounds) = round_numbers_near(amount)?;
    rounds.into_iter().find(|&round| round >= amount)
}

fn round_down(amount: f64) -> Option<Decimal> {
    let (amount, rounds) = round_numbers_near(amount)?;
    rounds.into_iter().rfind(|&round| round <= amount)
}
